// A warp's border rule and filters, for one coordinate.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "portable/access.h"
#include "portable/warp.h"

namespace tilefold::portable {
namespace {

using WarpFilter = Warping::Filter;

template <class Visit>
auto with_summed_type(DType dtype, Visit visit) {
  if (dtype == DType::float64) return visit(double{});
  if (dtype == DType::float32) return visit(float{});
  if (dtype == DType::int32) return visit(int32_t{});
  if (dtype == DType::float16) return visit(Float16{});
  if (dtype == DType::bfloat16) return visit(BFloat16{});
  if (dtype == DType::int16) return visit(std::int16_t{});
  if (dtype == DType::uint16) return visit(std::uint16_t{});
  return dtype == DType::int8 ? visit(std::int8_t{}) : visit(std::uint8_t{});
}

struct FoldedCoordinate {
  double value;
  double slope;  // By the coordinate before folding: 1, -1 or 0.
};

// Every filter is symmetric, so reflecting the coordinate is as good as reflecting the array. The
// taps are then at most two places outside.
FoldedCoordinate fold_coordinate(double value, const Warping& warping, Range domain) {
  const double low = real(domain.begin);
  const double high = real(domain.end - 1);
  double slope = 1;
  if (warping.reflects()) {
    const double margin = warping.border == Border::reflect ? 0.5 : 0;
    const double period = 2 * (high + 2 * margin);
    if (period == 0) return {0, 0};
    value = std::fmod(value, period);
    if (value < -margin) value += period;
    if (value >= period - margin) value -= period;
    if (value > high + margin) {
      value = 2 * (high + margin) - value;
      slope = -1;
    }
  }
  const double reach = warping.border == Border::constant || warping.taps() == 4 ? 3 : 0;
  if (value <= low - reach) return {low - reach, 0};
  return value >= high + reach ? FoldedCoordinate{high + reach, 0} : FoldedCoordinate{value, slope};
}

struct FilterWeights {
  std::array<double, 4> weights;
  std::array<double, 4> slopes;
};

FilterWeights filter_weights(WarpFilter filter, double t) {
  constexpr double kA = kWarpCubicCoefficient;
  const double s = 1 - t;
  if (filter == WarpFilter::nearest) return {{1}, {}};
  if (filter == WarpFilter::spline) {
    return {{s * s * s / 6, 2.0 / 3 - t * t * (1 - t / 2), 2.0 / 3 - s * s * (1 - s / 2),
             t * t * t / 6},
            {}};
  }
  if (filter != WarpFilter::cubic) return {{s, t}, {-1, 1}};
  return {{kA * t * s * s, s * (1 + t - (kA + 2) * t * t), t * (1 + s - (kA + 2) * s * s),
           kA * s * t * t},
          {kA * s * (1 - 3 * t), t * (3 * (kA + 2) * t - 2 * (kA + 3)),
           -s * (3 * (kA + 2) * s - 2 * (kA + 3)), -kA * t * (1 - 3 * s)}};
}

}  // namespace

bool is_wide(const Warping& warping, DType dtype) {
  const bool is_sum = warping.taps() > 1 && warping.filter != WarpFilter::vote;
  return (is_sum ? sum_dtype(dtype) : dtype) == DType::float64;
}

double read_real(const std::byte* element, DType dtype) {
  return with_summed_type(dtype, [&]<class Element>(Element) -> double {
    return widen(read<Element>(element, false));
  });
}

void write_real(double value, std::byte* element, DType dtype) {
  with_summed_type(dtype, [&]<class Element>(Element) {
    // Rounding to float32 first could move an integer's sum onto a half.
    if constexpr (std::is_integral_v<Element>) value = std::rint(value);
    write(element, false, narrow<Element>(static_cast<SumType<Element>>(value)));
  });
}

WarpedArray warped_array(const Work& work, const Strided& tensor) {
  const auto& warping = std::get<Warping>(work.kind);
  WarpedArray array{tensor, work.dtype, {}, {}};
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
    const int64_t origin = warping.input_origin[axis];
    array.domain[axis] = {0, warping.whole_input_size[axis]};
    array.held[axis] = {origin, origin + warping.input_size[axis]};
  }
  return array;
}

WarpTaps::WarpTaps(const Work& work, const WarpedArray& array, const WarpPoint& point)
    : warping_(std::get<Warping>(work.kind)),
      array_(array),
      result_dtype_(work.dtype),
      first_axis_(kMaxSpatialAxes - work.spatial_axes),
      element_bytes_(size_of(array.dtype)) {
  axes_[0] = {1, {0}, {1}, {0}};
  for (int axis = first_axis_; axis < kMaxSpatialAxes; ++axis) locate(axis, point[axis]);
}

void WarpTaps::locate(int axis, double coordinate) {
  Axis& taps = axes_[axis];
  taps.count = 0;
  const Range domain = array_.domain[axis];
  const int count = warping_.taps();
  const bool is_constant = warping_.border == Border::constant;
  if (!std::isfinite(coordinate)) {
    // These are the answers of PyTorch's CPU kernels, which differ between images and volumes.
    const bool is_image = first_axis_ == 1;
    if (!warping_.has_grid || is_constant || count == 4) {
      gives_nan_[axis] = warping_.has_grid && (count == 4 || (count == 2 && is_image));
      outside_ = 1;
      nearest_is_outside_ = true;
      return;
    }
    if (std::isnan(coordinate) || warping_.reflects()) {
      coordinate = is_image ? 0 : real(domain.end - 1);
      has_gradient_ = has_gradient_ && is_image;
    }
  }

  const FoldedCoordinate folded = fold_coordinate(coordinate, warping_, domain);
  auto whole = static_cast<int64_t>(std::floor(folded.value));
  double fraction = folded.value - real(whole);
  if (!is_wide(warping_, result_dtype_)) {
    // To a multiple of 2^-24, as in the vector kernel, so that both see the same halves.
    constexpr double kRounder = 0x1p28;
    fraction = fraction + kRounder - kRounder;
  }
  const bool half_goes_down = warping_.has_grid && whole % 2 == 0;
  const int64_t nearest = whole + (fraction > 0.5 || (fraction == 0.5 && !half_goes_down) ? 1 : 0);

  const auto is_fill = [&](int64_t index) {
    return is_constant && (index < domain.begin || index >= domain.end);
  };
  const auto offset_of = [&](int64_t index) {
    const int64_t repeated = warping_.border == Border::reflect ? 1 : 0;
    if (warping_.reflects() && index < 0) index = -repeated - index;
    if (warping_.reflects() && index >= domain.end) index = 2 * domain.end - 2 + repeated - index;
    const Range held = array_.held[axis];
    return clamped(index - held.begin, 0, held.size() - 1) * array_.tensor.strides[2 + axis] *
           element_bytes_;
  };
  nearest_is_outside_ = nearest_is_outside_ || is_fill(nearest);
  taps.nearest = offset_of(nearest);

  const FilterWeights filter = filter_weights(warping_.filter, fraction);
  const int64_t first = count == 1 ? nearest : whole + 1 - count / 2;
  double outside = 0;
  for (int tap = 0; tap < count; ++tap) {
    if (is_fill(first + tap)) {
      outside += filter.weights[tap];
      continue;
    }
    taps.offsets[taps.count] = offset_of(first + tap);
    taps.weights[taps.count] = filter.weights[tap];
    taps.slopes[taps.count++] = filter.slopes[tap] * folded.slope;
  }
  outside_ = taps.count == 0 ? 1 : outside_ + (1 - outside_) * outside;
}

// Calls `visit(offset, weight)` for each tap whose weight is not 0.
template <class Visit>
void WarpTaps::for_each(Visit visit) const {
  const auto& [depth, height, width] = axes_;
  for (int z = 0; z < depth.count; ++z) {
    for (int y = 0; y < height.count; ++y) {
      for (int x = 0; x < width.count; ++x) {
        const double weight = depth.weights[z] * height.weights[y] * width.weights[x];
        if (weight != 0) visit(depth.offsets[z] + height.offsets[y] + width.offsets[x], weight);
      }
    }
  }
}

double WarpTaps::sum(const std::byte* plane) const {
  if (gives_nan_[0] || gives_nan_[1] || gives_nan_[2]) return NAN;
  double total = outside_ != 0 ? outside_ * warping_.fill : 0;
  const DType dtype = array_.dtype;
  for_each(
      [&](int64_t offset, double weight) { total += weight * read_real(plane + offset, dtype); });
  return total;
}

std::uint64_t WarpTaps::vote(const std::byte* plane) const {
  const DType dtype = array_.dtype;
  const bool is_signed = dtype == DType::int8 || dtype == DType::int16 || dtype == DType::int32 ||
                         dtype == DType::int64;
  // A key has a label's bits at its top, and sorts as the labels do.
  const int shift = 64 - 8 * static_cast<int>(element_bytes_);
  const std::uint64_t sign = is_signed ? std::uint64_t{1} << 63 : 0;
  const std::uint64_t fill = warping_.fill_bits << shift ^ sign;
  const auto key_at = [&](int64_t offset) {
    std::uint64_t bits = 0;
    for (int64_t byte = 0; byte < element_bytes_; ++byte)
      bits |= std::to_integer<std::uint64_t>(plane[offset + byte]) << 8 * byte;
    return bits << shift ^ sign;
  };
  std::array<std::uint64_t, 9> keys{fill};
  std::array<double, 9> totals{outside_};
  int count = 1;
  for_each([&](int64_t offset, double weight) {
    keys[count] = key_at(offset);
    const auto place = std::ranges::find(keys, keys[count]) - keys.begin();
    totals[place] += weight;
    count += place == count ? 1 : 0;
  });
  const std::uint64_t favourite =
      nearest_is_outside_ ? fill : key_at(axes_[0].nearest + axes_[1].nearest + axes_[2].nearest);
  // Equal totals may have been rounded differently.
  const double tied = *std::ranges::max_element(totals) - 1e-14;
  std::uint64_t winner = UINT64_MAX;
  for (int index = 0; index < count; ++index) {
    if (totals[index] < tied) continue;
    if (keys[index] == favourite) return (favourite ^ sign) >> shift;
    winner = std::min(winner, keys[index]);
  }
  return (winner ^ sign) >> shift;
}

void WarpTaps::write(const std::byte* plane, std::byte* result) const {
  if (warping_.filter == WarpFilter::vote) {
    const std::uint64_t label = vote(plane);
    std::memcpy(result, &label, element_bytes_);
  } else if (warping_.filter != WarpFilter::nearest) {
    write_real(sum(plane), result, result_dtype_);
  } else if (nearest_is_outside_) {
    std::memcpy(result, &warping_.fill_bits, element_bytes_);
  } else {
    std::memcpy(result, plane + axes_[0].nearest + axes_[1].nearest + axes_[2].nearest,
                element_bytes_);
  }
}

void WarpTaps::scatter(double gradient, std::byte* plane) const {
  if (!has_gradient_) return;
  const DType dtype = array_.dtype;
  for_each([&](int64_t offset, double weight) {
    write_real(read_real(plane + offset, dtype) + weight * gradient, plane + offset, dtype);
  });
}

void WarpTaps::add_slopes(double gradient, const std::byte* plane, WarpPoint& slopes) const {
  if (!has_gradient_) return;
  const auto nans = std::ranges::count(gives_nan_, true);
  for (int axis = first_axis_; axis < kMaxSpatialAxes; ++axis) {
    // A linear slope does not depend on its own axis's coordinate.
    if (nans > (warping_.taps() == 2 && gives_nan_[axis] ? 1 : 0)) slopes[axis] = NAN;
    WarpTaps derivative = *this;
    derivative.axes_[axis].weights = axes_[axis].slopes;
    derivative.for_each([&](int64_t offset, double weight) {
      slopes[axis] += gradient * weight * read_real(plane + offset, array_.dtype);
    });
  }
}

}  // namespace tilefold::portable
