// The weights of Pillow and PyTorch, to the last bit. A weight that lies on a tie is rounded by the
// error of its float64 operations, so their order is part of the definition. It is that of the two
// libraries' builds for x86-64, where PyTorch's compiler fuses multiply-adds and Pillow's does not.
#include "ops/image_weights.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>

namespace tilefold {
namespace {

constexpr int kMaxShift = 22;

double radius_of(ImageFilter filter) {
  constexpr std::array kRadii{0.0, 0.5, 1.0, 1.0, 2.0, 3.0};
  return kRadii[static_cast<std::size_t>(filter)];
}

double sinc(double x) {
  const double angle = x * std::numbers::pi;
  return x == 0 ? 1 : std::sin(angle) / angle;
}

// Keys' cubic, at a distance below 2.
double cubic(const ImageAxis& axis, double x) {
  if (axis.like != ImageLibrary::torch) {
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4);
  }
  const double a = axis.antialias ? -0.5 : -0.75;
  if (x < 1) return std::fma(std::fma(a + 2, x, -a - 3) * x, x, 1);
  return std::fma(std::fma(std::fma(a, x, -5 * a), x, 8 * a), x, -4 * a);
}

double filter_at(const ImageAxis& axis, double offset) {
  const double x = std::abs(offset);
  // Of two inputs on the box's ends, the later is inside.
  if (axis.filter == ImageFilter::box) return x < 0.5 || offset == 0.5 ? 1 : 0;
  if (x >= radius_of(axis.filter)) return 0;
  if (axis.filter == ImageFilter::bilinear) return 1 - x;
  if (axis.filter == ImageFilter::bicubic) return cubic(axis, x);
  if (axis.filter == ImageFilter::lanczos) return sinc(x) * sinc(x / 3);
  // Hamming's window, whose constants Pillow has in float32.
  return x == 0 ? 1 : sinc(x) * (double{0.54F} + double{0.46F} * std::cos(x * std::numbers::pi));
}

// With antialiasing, input i has its centre at i + 0.5, and the filter widens as the axis shrinks.
double centre_of(const ImageAxis& axis, int64_t position) {
  return axis.start + (real(position) + 0.5) * axis.step;
}

// Without, input i lies at i, and a position is some fraction past one of them.
struct Place {
  int64_t input;
  double fraction;
};

Place place_of(const ImageAxis& axis, int64_t position) {
  double place = axis.align_corners ? axis.step * real(position)
                                    : std::fma(axis.step, real(position) + 0.5, -0.5);
  if (axis.filter == ImageFilter::bilinear) place = std::max(place, 0.0);
  // PyTorch takes the floor in float32.
  const auto floor = static_cast<int64_t>(std::floor(static_cast<float>(place)));
  const int64_t input = lesser(floor, axis.input_size - 1);
  return {input, std::clamp(place - real(input), 0.0, 1.0)};
}

Range window_of(const ImageAxis& axis, int64_t position) {
  Range window;
  if (axis.filter == ImageFilter::nearest) {
    // Wide enough for both libraries' rounding.
    window = {static_cast<int64_t>(axis.start + real(position) * axis.step) - 1,
              static_cast<int64_t>(centre_of(axis, position)) + 2};
  } else if (axis.antialias) {
    const double centre = centre_of(axis, position);
    const double radius = radius_of(axis.filter) * std::max(axis.step, 1.0);
    window = {static_cast<int64_t>(std::floor(centre - radius + 0.5)),
              static_cast<int64_t>(std::floor(centre + radius + 0.5))};
  } else {
    const int64_t next = place_of(axis, position).input + 1;
    const auto radius = static_cast<int64_t>(radius_of(axis.filter));
    window = {next - radius, next + radius};
  }
  const int64_t first = clamped(window.begin, 0, axis.input_size - 1);
  return {first, clamped(window.end, first + 1, axis.input_size)};
}

// Both return the largest weight that they have met, from which PyTorch takes its precision.

// Inputs off the edge are left out, and the others' weights add up to 1.
double weigh_widened(const ImageAxis& axis, int64_t position, Range window,
                     std::span<double> weights) {
  const double centre = centre_of(axis, position);
  const double narrowing = 1 / std::max(axis.step, 1.0);
  double total = 0;
  for (int64_t input = window.begin; input < window.end; ++input) {
    total += weights[input - window.begin] =
        filter_at(axis, (real(input) - centre + 0.5) * narrowing);
  }
  for (double& weight : weights) weight /= total != 0 ? total : 1;
  return std::ranges::max(weights);
}

// An input off the edge gives its weight to the last one inside.
double weigh_fixed(const ImageAxis& axis, int64_t position, Range window,
                   std::span<double> weights) {
  const auto [input, fraction] = place_of(axis, position);
  const auto radius = static_cast<int64_t>(radius_of(axis.filter));
  double largest = 0;
  for (int64_t offset = 1 - radius; offset <= radius; ++offset) {
    double& weight = weights[clamped(input + offset, window.begin, window.end - 1) - window.begin];
    weight += filter_at(axis, real(offset) - fraction);
    largest = std::max(largest, weight);
  }
  return largest;
}

int32_t to_fixed_point(double weight, int shift) {
  return static_cast<int32_t>(weight * real(int64_t{1} << shift) + std::copysign(0.5, weight));
}

std::vector<Range> nearest_inputs(const ImageAxis& axis) {
  std::vector<Range> inputs;
  inputs.reserve(axis.kept.size());
  // Pillow walks from one position to the next, so its rounding errors add up.
  double walked = axis.start + axis.step / 2;
  for (int64_t position = 0; position < axis.kept.end; ++position) {
    const double place = axis.like == ImageLibrary::torch
                             ? static_cast<float>(position) * static_cast<float>(axis.step)
                             : walked;
    const int64_t input = lesser(static_cast<int64_t>(place), axis.input_size - 1);
    if (position >= axis.kept.begin) {
      inputs.push_back({input - axis.source_origin, input - axis.source_origin + 1});
    }
    walked += axis.step;
  }
  return inputs;
}

}  // namespace

bool ImageAxis::only_shifts() const { return step == 1 && start == std::floor(start); }

Range ImageAxis::inputs_of(Range positions) const {
  if (only_shifts()) {
    const auto first = static_cast<int64_t>(start);
    return {first + positions.begin, first + positions.end};
  }
  return {window_of(*this, positions.begin).begin, window_of(*this, positions.end - 1).end};
}

ImageWeights::ImageWeights(const ImageAxis& axis) : shift(kMaxShift) {
  if (axis.filter == ImageFilter::nearest) {
    inputs = nearest_inputs(axis);
    return;
  }
  // PyTorch's precision depends on the positions that are cropped away too.
  const bool is_torch = axis.like == ImageLibrary::torch;
  const Range positions = is_torch ? Range{0, axis.resized_size} : axis.kept;
  std::vector<double> exact;
  double largest = 0;
  inputs.reserve(axis.kept.size());
  exact.reserve(axis.kept.size() * (window_of(axis, axis.resized_size / 2).size() + 1));
  for (int64_t position = positions.begin; position < positions.end; ++position) {
    const Range window = window_of(axis, position);
    const std::size_t earlier = exact.size();
    exact.resize(earlier + window.size());
    const auto weigh = axis.antialias ? weigh_widened : weigh_fixed;
    largest = std::max(largest, weigh(axis, position, window, std::span(exact).subspan(earlier)));
    if (position >= axis.kept.begin && position < axis.kept.end) {
      inputs.push_back({window.begin - axis.source_origin, window.end - axis.source_origin});
    } else {
      exact.resize(earlier);
    }
  }
  while (is_torch && to_fixed_point(largest, shift) > INT16_MAX) --shift;
  weights.resize(exact.size());
  std::ranges::transform(exact, weights.begin(),
                         [&](double weight) { return to_fixed_point(weight, shift); });
}

}  // namespace tilefold
