// A warp, one result at a time and in float64: the plain body.
//
// It serves what the vector kernel refuses, and the single results that the kernel leaves to it:
// those with a NaN beside a weight of 0, a tied vote, or a grid entry that is not finite.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "ops/work.h"
#include "plan/kernel.h"

namespace tilefold::portable {

using WarpPoint = std::array<double, kMaxSpatialAxes>;
using WarpBox = std::array<Range, kMaxSpatialAxes>;

inline constexpr double kWarpCubicCoefficient = -0.75;

// Whether a warp to this type has its weights in float64, and its coordinates unrounded.
bool is_wide(const Warping& warping, DType dtype);

// For the types that a weighted sum takes. Integers are rounded and saturated.
double read_real(const std::byte* element, DType dtype);
void write_real(double value, std::byte* element, DType dtype);

// What the taps read, or backward add to: the input, its spline coefficients, or their gradients.
struct WarpedArray {
  Strided tensor;  // Its first element is that of `held`.
  DType dtype = DType::float32;
  WarpBox domain;  // The border rule applies outside it.
  WarpBox held;    // The part of the domain that is in memory.

  std::byte* plane(int64_t sample, int64_t channel) const {
    return tensor.data +
           (sample * tensor.strides[0] + channel * tensor.strides[1]) * size_of(dtype);
  }
};

// On (z, y, x, 1), for images too.
struct WarpMatrix {
  std::array<std::array<double, 4>, 4> rows{};

  bool is_affine() const {
    return rows[3][0] == 0 && rows[3][1] == 0 && rows[3][2] == 0 && rows[3][3] == 1;
  }
  // NaN behind a perspective's horizon.
  WarpPoint operator()(const WarpPoint& point) const;
};

// The two entries of a displacement around one result, along one axis.
struct FieldTaps {
  int64_t first;
  double fraction;  // The second's weight. If it is 0, there may be no second.
};

// Where each result lies in the input.
class WarpCoordinates {
 public:
  WarpCoordinates(const Work& work, const Buffers& buffers);

  const Warping& warping() const { return warping_; }
  // 1 for an image, which has no depth.
  int first_axis() const { return first_axis_; }
  WarpMatrix matrix(int64_t sample) const;
  FieldTaps field_taps(int axis, int64_t result) const;
  const Strided& field() const { return field_; }
  // Of the displacement along `axis`.
  const std::byte* field_entry(int64_t sample, int axis, const Sizes& index) const;
  // With the strides of (sample, component, z, y, x), and the components in the order x, y, z.
  const Strided& grid() const { return grid_; }
  const Strided& grid_gradient() const { return grid_gradient_; }
  // A grid entry g is the coordinate (g + 1) * scale + shift.
  double grid_scale(int axis) const;
  double grid_shift() const { return warping_.align_corners ? 0 : -0.5; }
  // PyTorch's roundings decide which pixel is the nearest, and for images it fuses these two steps.
  bool fuses_grid() const { return first_axis_ == 1; }

  // Without a grid, it takes the sample's matrix.
  WarpPoint at(const WarpMatrix& matrix, int64_t sample, const Sizes& index) const;
  // The least and the greatest coordinates of a sample without a grid. They may be infinite.
  std::array<WarpPoint, 2> bounds(int64_t sample) const;

 private:
  double displacement_at(int64_t sample, int axis, const std::array<FieldTaps, 3>& taps) const;

  const Warping& warping_;
  DType dtype_;
  int first_axis_;
  Strided matrix_;
  Strided field_;
  Strided grid_;
  Strided grid_gradient_;
};

// Of an element of a tensor on the five axes of `Work`.
inline std::byte* address_in(const Strided& tensor, int64_t element_bytes, int64_t sample,
                             int64_t channel, const Sizes& index) {
  const auto& strides = tensor.strides;
  return tensor.data +
         element_bytes * (sample * strides[0] + channel * strides[1] + index[0] * strides[2] +
                          index[1] * strides[3] + index[2] * strides[4]);
}

// The input of the forward pass, or a tensor of its shape.
WarpedArray warped_array(const Work& work, const Strided& tensor);

// The taps around one coordinate, with the border rule applied. They serve any plane of the array.
class WarpTaps {
 public:
  WarpTaps(const Work& work, const WarpedArray& array, const WarpPoint& point);

  double sum(const std::byte* plane) const;
  // Writes one element, whatever the filter.
  void write(const std::byte* plane, std::byte* result) const;
  // The backward passes: adds to a plane of float32 or float64, or to the derivatives by the
  // coordinate.
  void scatter(double gradient, std::byte* plane) const;
  void add_slopes(double gradient, const std::byte* plane, WarpPoint& slopes) const;

 private:
  // Only those inside the array.
  struct Axis {
    int count = 0;
    std::array<int64_t, 4> offsets;  // In bytes.
    std::array<double, 4> weights;
    std::array<double, 4> slopes;
    int64_t nearest = 0;  // An offset too.
  };

  void locate(int axis, double coordinate);
  template <class Visit>
  void for_each(Visit visit) const;
  std::uint64_t vote(const std::byte* plane) const;

  const Warping& warping_;
  const WarpedArray& array_;
  DType result_dtype_;
  int first_axis_;
  int64_t element_bytes_;
  std::array<Axis, kMaxSpatialAxes> axes_;
  double outside_ = 0;  // The weight of `fill`.
  bool nearest_is_outside_ = false;
  std::array<bool, kMaxSpatialAxes> gives_nan_{};  // By PyTorch's rule for a grid.
  bool has_gradient_ = true;
};

}  // namespace tilefold::portable
