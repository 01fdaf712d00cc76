// A warp: each result is the input at a coordinate of its own, so there are no axis maps.
//
// It has three independent parts. The *coordinates* come from a matrix, perhaps after a
// displacement, or from a grid. The *border* says what lies outside the input. The *filter* weighs
// the taps around a coordinate. Matrix, displacement and grid are operands, so one plan serves all.
#pragma once

#include <array>
#include <cstdint>

#include "ops/integers.h"
#include "tilefold/plan.h"

namespace tilefold {

struct Work;

struct Warping {
  using Sizes = std::array<int64_t, kMaxSpatialAxes>;
  enum class Filter : std::uint8_t {
    nearest,
    linear,
    cubic,
    spline,  // The cubic B-spline, over coefficients that are computed from the input.
    vote,    // The value whose linear taps have the largest total weight.
  };
  Filter filter = Filter::linear;
  Border border = Border::constant;
  double fill = 0;
  std::uint64_t fill_bits = 0;  // As an element of the input's type.

  // A grid also brings PyTorch's rules for halves, and for coordinates that are not finite.
  bool has_grid = false;
  bool align_corners = false;

  bool square_matrix = false;
  bool batched_matrix = false;
  Sizes displacement_size{};
  bool batched_displacement = false;
  DType displacement_dtype = DType::float32;

  // Of the forward pass, in both directions. The origins are 0 unless it is a `WarpChunk`.
  Sizes input_size{1, 1, 1};
  Sizes output_size{1, 1, 1};
  Sizes whole_input_size{1, 1, 1};
  Sizes input_origin{};
  Sizes output_origin{};

  bool has_displacement() const { return displacement_size != Sizes{}; }
  bool reflects() const { return border == Border::reflect || border == Border::mirror; }
  // Along one axis.
  int taps() const {
    return filter == Filter::nearest                             ? 1
           : filter == Filter::cubic || filter == Filter::spline ? 4
                                                                 : 2;
  }
};

// For a work whose kind is `Warping`.
Shape matrix_shape(const Work& work);
Shape displacement_shape(const Work& work);
Shape grid_shape(const Work& work);

}  // namespace tilefold
