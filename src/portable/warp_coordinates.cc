// Where a warp's results lie in its input.
#include <cmath>
#include <limits>

#include "portable/warp.h"

namespace tilefold::portable {
namespace {

// A grid is bound with its last axis, the components (x, y, z), in the last of the five places.
Strided regrouped_grid(const Work& work, const Strided& bound) {
  const int axes = work.spatial_axes;
  const auto& strides = bound.strides;
  return {bound.data,
          {strides[3 - axes], strides[4], axes == 3 ? strides[1] : 0, strides[2], strides[3]}};
}

}  // namespace

WarpPoint WarpMatrix::operator()(const WarpPoint& point) const {
  const auto times = [&](const std::array<double, 4>& row) {
    return row[3] + row[0] * point[0] + row[1] * point[1] + row[2] * point[2];
  };
  if (is_affine()) return {times(rows[0]), times(rows[1]), times(rows[2])};
  const double divisor = times(rows[3]) > 0 ? times(rows[3]) : NAN;
  return {times(rows[0]) / divisor, times(rows[1]) / divisor, times(rows[2]) / divisor};
}

WarpCoordinates::WarpCoordinates(const Work& work, const Buffers& buffers)
    : warping_(std::get<Warping>(work.kind)),
      dtype_(work.dtype),
      first_axis_(kMaxSpatialAxes - work.spatial_axes),
      matrix_(buffers[kMatrix]),
      field_(buffers[kDisplacement]),
      grid_(regrouped_grid(work, buffers[kGrid])),
      grid_gradient_(regrouped_grid(work, buffers[kGridGradient])) {}

WarpMatrix WarpCoordinates::matrix(int64_t sample) const {
  WarpMatrix matrix;
  matrix.rows[3][3] = 1;
  if (warping_.has_grid) return matrix;
  for (int row = first_axis_; row < (warping_.square_matrix ? 4 : 3); ++row) {
    for (int column = first_axis_; column < 4; ++column) {
      const Sizes index{sample, row - first_axis_, column - first_axis_};
      matrix.rows[row][column] =
          read_real(address_in(matrix_, sizeof(double), 0, 0, index), DType::float64);
    }
  }
  return matrix;
}

FieldTaps WarpCoordinates::field_taps(int axis, int64_t result) const {
  const int64_t entries = warping_.displacement_size[axis];
  const int64_t results = warping_.output_size[axis];
  if (entries == results) return {result, 0};
  const Quotient place = multiply_divide(result, entries - 1, 0, results - 1);
  return {place.whole, real(place.remainder) / real(results - 1)};
}

const std::byte* WarpCoordinates::field_entry(int64_t sample, int axis, const Sizes& index) const {
  return address_in(field_, size_of(warping_.displacement_dtype), sample, axis - first_axis_,
                    index);
}

double WarpCoordinates::displacement_at(int64_t sample, int axis,
                                        const std::array<FieldTaps, 3>& taps) const {
  double sum = 0;
  for (int corner = 0; corner < 8; ++corner) {
    double weight = 1;
    Sizes index;
    for (int along = 0; along < kMaxSpatialAxes; ++along) {
      const int step = corner >> along & 1;
      weight *= step == 1 ? taps[along].fraction : 1 - taps[along].fraction;
      index[along] = taps[along].first + step;
    }
    if (weight != 0)
      sum += weight * read_real(field_entry(sample, axis, index), warping_.displacement_dtype);
  }
  return sum;
}

double WarpCoordinates::grid_scale(int axis) const {
  return real(warping_.input_size[axis] - (warping_.align_corners ? 1 : 0)) / 2;
}

WarpPoint WarpCoordinates::at(const WarpMatrix& matrix, int64_t sample, const Sizes& index) const {
  WarpPoint point{};
  if (warping_.has_grid) {
    for (int axis = first_axis_; axis < kMaxSpatialAxes; ++axis) {
      const double entry =
          read_real(address_in(grid_, size_of(dtype_), sample, 2 - axis, index), dtype_);
      const auto unnormalized = [&]<class Real>(Real value) -> double {
        const auto scale = static_cast<Real>(grid_scale(axis));
        const auto shift = static_cast<Real>(grid_shift());
        return fuses_grid() ? std::fma(value + 1, scale, shift) : (value + 1) * scale + shift;
      };
      point[axis] =
          dtype_ == DType::float64 ? unnormalized(entry) : unnormalized(static_cast<float>(entry));
    }
    return point;
  }
  for (int axis = first_axis_; axis < kMaxSpatialAxes; ++axis)
    point[axis] = real(index[axis] + warping_.output_origin[axis]);
  if (warping_.has_displacement()) {
    const std::array taps{field_taps(0, index[0]), field_taps(1, index[1]),
                          field_taps(2, index[2])};
    for (int axis = first_axis_; axis < kMaxSpatialAxes; ++axis)
      point[axis] += displacement_at(sample, axis, taps);
  }
  return matrix(point);
}

std::array<WarpPoint, 2> WarpCoordinates::bounds(int64_t sample) const {
  constexpr double kFar = std::numeric_limits<double>::infinity();
  constexpr std::array<WarpPoint, 2> kEverywhere{{{-kFar, -kFar, -kFar}, {kFar, kFar, kFar}}};
  std::array<WarpPoint, 2> results{};
  const Sizes& entries = warping_.displacement_size;
  for (int axis = first_axis_; axis < kMaxSpatialAxes; ++axis) {
    double least = 0;
    double most = 0;
    for (int64_t row = 0; row < entries[0] * entries[1]; ++row) {
      const std::byte* first = field_entry(sample, axis, {row / entries[1], row % entries[1], 0});
      const int64_t step = field_.strides[4] * size_of(warping_.displacement_dtype);
      for (int64_t x = 0; x < entries[2]; ++x) {
        const double entry = read_real(first + x * step, warping_.displacement_dtype);
        least = entry < least ? entry : least;
        most = entry > most ? entry : most;
      }
    }
    results[0][axis] = real(warping_.output_origin[axis]) + least;
    results[1][axis] = real(warping_.output_origin[axis] + warping_.output_size[axis] - 1) + most;
  }
  // In front of the horizon, the image of a box is the hull of the images of its corners.
  const WarpMatrix transform = matrix(sample);
  std::array bounds{kEverywhere[1], kEverywhere[0]};
  for (int corner = 0; corner < 8; ++corner) {
    const WarpPoint point = transform(
        {results[corner & 1][0], results[corner >> 1 & 1][1], results[corner >> 2 & 1][2]});
    for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
      if (!std::isfinite(point[axis])) return kEverywhere;
      bounds[0][axis] = std::fmin(bounds[0][axis], point[axis]);
      bounds[1][axis] = std::fmax(bounds[1][axis], point[axis]);
    }
  }
  return bounds;
}

}  // namespace tilefold::portable
