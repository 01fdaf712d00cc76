// The coefficients of the cubic B-spline through one sample, for the box that its results read.
//
// They are the input, continued by the border rule, through the inverse of the filter (1, 4, 1) / 6
// along each axis. With z = sqrt(3) - 2, that inverse is the product of the three-tap filters
//
//   (z^d, 1 + z^2d, z^d) / (1 + z^d)^2,   with the taps d apart, for d = 1, 2, 4, 8, ...
//
// Four of them reach 15 elements and leave 1e-9; float64 takes five. Unlike a recursive filter,
// they give a coefficient the same bits in any box, and take a NaN no further than their reach.
#pragma once

#include <cstdlib>
#include <memory>
#include <optional>
#include <vector>

#include "cpu/kernels/warp/passes.h"

namespace tilefold::cpu::warp {

class Spline {
 public:
  // The pass has one sample, and its array is the input or the input's gradient. `target` has no
  // vectors if the plain body serves.
  Spline(const Pass& pass, Target target);

  // Float32, or float64 where the input is summed in that.
  const WarpedArray& coefficients() const { return coefficients_; }
  void compute();
  // The adjoint: from the coefficients' gradient, which it spoils, to the input's.
  void write_gradient();

 private:
  struct Repeat {
    int64_t row;
    int64_t source;  // Negative for `fill`.
  };

  void filter(int axis, bool is_adjoint);
  template <class Real, int64_t kColumns>
  void filter_axis(int axis, bool is_adjoint);
  std::vector<Repeat> margins_of(int axis) const;
  template <class Real>
  void sharpen(Real* line, int64_t length, int64_t width) const;
  // The element of the input that an index stands for, or none for `fill`.
  std::optional<int64_t> source_of(int axis, int64_t index) const;

  const Pass& pass_;
  Target target_;
  decltype(Primitives::sharpen) vector_sharpen_;
  int64_t reach_;
  WarpedArray coefficients_;
  WarpBox inputs_;  // What the coefficients depend on.
  WarpBox stored_;  // The buffer's box, which also holds what lies between the passes.
  Strided buffer_;
  std::unique_ptr<std::byte, decltype(&std::free)> memory_{nullptr, std::free};
};

}  // namespace tilefold::cpu::warp
