// Each resize mode as an axis rule, with PyTorch's coordinates and borders or with ONNX's.
#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "ops/describe.h"
#include "ops/resize.h"

namespace tilefold {
namespace {

using Kind = AxisRule::Kind;
using Rounding = AxisRule::Rounding;
using Rule = Coordinates::Rule;

// Past these lengths float32 coordinates are visibly wrong, so they are no longer followed.
constexpr int64_t kLongestFloat32Filter = int64_t{1} << 16;
constexpr int64_t kLongestFloat32Nearest = int64_t{1} << 23;

Coordinates rational(int64_t inputs, int64_t outputs, int64_t halves, int64_t shift_halves) {
  return {.rule = Rule::rational,
          .numerator = 2 * inputs,
          .offset = halves * inputs + shift_halves * outputs,
          .denominator = 2 * outputs};
}

Coordinates affine(double slope, double shift, double divisor) {
  return {.rule = Rule::real, .slope = slope, .shift = shift, .divisor = divisor};
}

// (output + halves / 2) * inputs / outputs + shift_halves / 2, where neither is 0.
Coordinates precise(double inputs, double outputs, int64_t halves, int64_t shift_halves) {
  if (inputs == std::floor(inputs) && outputs == std::floor(outputs)) {
    return rational(static_cast<int64_t>(inputs), static_cast<int64_t>(outputs), halves,
                    shift_halves);
  }
  return affine(inputs, (real(halves) * inputs + real(shift_halves) * outputs) / 2, outputs);
}

// Exact for sizes, halvings, and factors such as 3 or 2.5; otherwise in float64. Only an exact map
// is seen to repeat, so that a long axis can share its tables.
Coordinates scaled(const ResizeAxis& axis, int64_t halves, int64_t shift_halves) {
  if (axis.factor == 0) return rational(axis.input, axis.output, halves, shift_halves);
  int exponent = 0;
  const bool halving = std::frexp(axis.factor, &exponent) == 0.5 && axis.factor < 1;
  if (halving) return precise(1 / axis.factor, 1, halves, shift_halves);
  for (int64_t inputs = 1; inputs <= 1024; inputs *= 2) {
    const double outputs = axis.factor * real(inputs);
    if (outputs == std::floor(outputs)) return precise(real(inputs), outputs, halves, shift_halves);
  }
  return precise(1, axis.factor, halves, shift_halves);
}

Coordinates corner_to_corner(const ResizeAxis& axis, int64_t halves, int64_t shift_halves) {
  if (axis.output == 1) return rational(0, 1, halves, shift_halves);
  return rational(axis.input - 1, axis.output - 1, halves, shift_halves);
}

float float32_step(const ResizeAxis& axis, bool align_corners) {
  if (align_corners) {
    if (axis.output == 1) return 0;
    return static_cast<float>(axis.input - 1) / static_cast<float>(axis.output - 1);
  }
  if (axis.factor != 0) return static_cast<float>(1 / axis.factor);
  return static_cast<float>(axis.input) / static_cast<float>(axis.output);
}

// PyTorch's float32 coordinates while the axis is at most `longest`, else precise ones.
Coordinates pytorch_coordinates(const ResizeAxis& axis, bool align_corners, int64_t halves,
                                int64_t shift_halves, Rule float32_rule, int64_t longest) {
  if (greater(axis.input, axis.output) > longest) {
    return align_corners ? corner_to_corner(axis, halves, shift_halves)
                         : scaled(axis, halves, shift_halves);
  }
  const float step = float32_step(axis, align_corners);
  int exponent = 0;
  // Nothing is rounded then, and in this form the map is seen to repeat.
  if (std::frexp(step, &exponent) == 0.5F) {
    return precise(std::max(step, 1.0F), std::max(1 / step, 1.0F), halves, shift_halves);
  }
  return {.rule = float32_rule,
          .step = step,
          .half = static_cast<float>(halves) / 2,
          .shift = real(shift_halves) / 2};
}

// A new curve also needs its own support and values in `Filter`.
Filter::Curve curve_of(Mode mode) {
  switch (mode) {
    case Mode::nearest:  // These three have no filter, and never read it.
    case Mode::nearest_exact:
    case Mode::area:
    case Mode::linear:
    case Mode::bilinear:
    case Mode::trilinear:
      return Filter::Curve::triangle;
    case Mode::cubic:
    case Mode::bicubic:
    case Mode::tricubic:
      return Filter::Curve::cubic;
    case Mode::lanczos:
      return Filter::Curve::lanczos;
    case Mode::spline:
      return Filter::Curve::spline;
  }
  throw std::invalid_argument("there is no such resize mode");
}

// A rule that leaves its axis alone says so in the one form that planners recognise.
AxisRule simplified(const AxisRule& rule) {
  const Coordinates& line = rule.coordinates;
  if (rule.input_size != rule.output_size || line.rule != Rule::rational ||
      line.numerator != line.denominator) {
    return rule;
  }
  const bool in_place =
      line.offset == 0 || (rule.kind == Kind::nearest && rule.rounding == Rounding::down &&
                           line.offset > 0 && line.offset < line.denominator);
  return in_place ? AxisMap::identity(rule.input_size).rule : rule;
}

Coordinates onnx_coordinates(const OnnxResize& onnx, const ResizeAxis& axis) {
  using Transformation = OnnxResize::Transformation;
  // The output's length before it is rounded down.
  const double length = axis.factor == 0 ? real(axis.output) : axis.factor * real(axis.input);
  const double steps = (onnx.fractional_length ? length : real(axis.output)) - 1;
  const double last = real(axis.input - 1);
  switch (onnx.coordinate_transformation_mode) {
    case Transformation::half_pixel:
      break;
    case Transformation::half_pixel_symmetric:
      if (length == real(axis.output)) break;
      return affine(1, (1 - axis.factor + length - real(axis.output)) / 2, axis.factor);
    case Transformation::pytorch_half_pixel:
      if (axis.output > 1) break;
      return rational(0, 1, 0, 0);
    case Transformation::align_corners:
      if (steps == real(axis.output - 1) || axis.output == 1) return corner_to_corner(axis, 0, 0);
      return affine(last, 0, steps);
    case Transformation::asymmetric:
      return scaled(axis, 0, 0);
    case Transformation::tf_half_pixel_for_nn:
      return scaled(axis, 1, 0);
    case Transformation::tf_crop_and_resize: {
      const double start = onnx.roi_start.value_or(axis.index, 0);
      const double end = onnx.roi_end.value_or(axis.index, 1);
      if (axis.output == 1) return affine(0, last * (start + end), 2);
      return affine(last * (end - start), last * start * steps, steps);
    }
  }
  return scaled(axis, 1, -1);
}

Rounding rounding_of(OnnxResize::Rounding rounding) {
  constexpr std::array kInOnnxOrder{Rounding::half_down, Rounding::half_up, Rounding::down,
                                    Rounding::up};
  return kInOnnxOrder.at(static_cast<size_t>(rounding));
}

}  // namespace

AxisRule pytorch_rule(const Interpolate& resize, const ResizeAxis& axis, DType dtype) {
  if (resize.mode == Mode::area) {
    return adaptive_rule(axis.input, axis.output, AxisRule::Divisor::real_taps);
  }
  AxisRule rule{.kind = Kind::nearest, .input_size = axis.input, .output_size = axis.output};
  const bool corners = resize.align_corners;
  if (is_nearest(resize.mode)) {
    const bool centred = resize.half_pixel_centers || resize.mode == Mode::nearest_exact;
    rule.rounding = corners ? Rounding::half_up : Rounding::down;
    rule.coordinates = pytorch_coordinates(axis, corners, centred ? 1 : 0, 0, Rule::float32_product,
                                           kLongestFloat32Nearest);
    return simplified(rule);
  }

  const bool in_float64 = dtype == DType::float64;
  if (resize.mode == Mode::spline) {
    // The curve falls by a factor of 3.7 with each input: to 1e-8 at 14, and to 1e-16 at 28.
    rule.kind = Kind::filter;
    rule.coordinates = corners ? corner_to_corner(axis, 0, 0) : scaled(axis, 1, -1);
    rule.filter = {.curve = curve_of(resize.mode),
                   .spline_radius = static_cast<std::uint8_t>(in_float64 ? 28 : 14)};
    return simplified(rule);
  }

  // PyTorch has only linear and cubic without antialiasing. Any other filter, such as Lanczos,
  // keeps antialiasing's coordinates and borders, which are Pillow's.
  const bool like_pillow = resize.antialias || !(is_linear(resize.mode) || is_cubic(resize.mode));
  if (axis.input == axis.output && (like_pillow || is_linear(resize.mode))) {
    return AxisMap::identity(axis.input).rule;
  }
  const int64_t halves = corners && !like_pillow ? 0 : 1;
  rule.kind = Kind::filter;
  rule.coordinates = pytorch_coordinates(axis, corners, halves, -halves,
                                         like_pillow ? Rule::float32_product : Rule::float32_fused,
                                         in_float64 ? 0 : kLongestFloat32Filter);
  rule.filter = {.curve = curve_of(resize.mode),
                 .cubic_coefficient = like_pillow ? -0.5 : -0.75,
                 .stretch = resize.antialias ? std::max(rule.coordinates.ratio(), 1.0) : 1,
                 .drops_outside = like_pillow,
                 .normalized = like_pillow};
  return simplified(rule);
}

AxisRule onnx_rule(const Interpolate& resize, const ResizeAxis& axis) {
  const OnnxResize onnx = resize.onnx.value_or(OnnxResize{});
  const double shrink = axis.factor == 0 ? real(axis.input) / real(axis.output) : 1 / axis.factor;
  return simplified({.kind = resize.mode == Mode::nearest ? Kind::nearest : Kind::filter,
                     .rounding = rounding_of(onnx.nearest_mode),
                     .empty_outside = onnx.coordinate_transformation_mode ==
                                      OnnxResize::Transformation::tf_crop_and_resize,
                     .input_size = axis.input,
                     .output_size = axis.output,
                     .coordinates = onnx_coordinates(onnx, axis),
                     .filter = {.curve = curve_of(resize.mode),
                                .cubic_coefficient = onnx.cubic_coeff_a,
                                .stretch = resize.antialias ? std::max(shrink, 1.0) : 1,
                                .drops_outside = onnx.exclude_outside,
                                .normalized = onnx.exclude_outside || resize.antialias}});
}

}  // namespace tilefold
