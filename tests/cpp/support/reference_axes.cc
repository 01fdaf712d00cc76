#include "support/reference_axes.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "support/numbers.h"

namespace tilefold::test {
namespace {

using std::int64_t;

double real(int64_t value) { return static_cast<double>(value); }
float single(int64_t value) { return static_cast<float>(value); }
int64_t floor_of(double value) { return static_cast<int64_t>(std::floor(value)); }

int64_t input_length(const Problem& problem, int axis) {
  return problem.input_shape[problem.input_shape.size() - spatial_axes(problem) + axis];
}

template <class Pool>
Matrix windows(const Pool& pool, int axis, int64_t length) {
  const int64_t kernel = pool.kernel_size[axis];
  const int64_t stride = pool.stride.value_or(axis, kernel);
  const int64_t dilation = pool.dilation.value_or(axis, 1);
  const int64_t span = dilation * (kernel - 1) + 1;
  int64_t before = pool.padding.value_or(axis, 0);
  int64_t after = pool.padding_after.value_or(axis, before);
  int64_t outputs = (length + stride - 1) / stride;
  if (pool.auto_padding == AutoPadding::none) {
    const double steps = real(length + before + after - span) / real(stride);
    outputs = floor_of(pool.ceil_mode ? std::ceil(steps) : steps) + 1;
    if (pool.ceil_mode && (outputs - 1) * stride >= length + before) --outputs;
  } else {
    const int64_t total = std::max<int64_t>((outputs - 1) * stride + span - length, 0);
    before = pool.auto_padding == AutoPadding::same ? total / 2 : total - total / 2;
    after = total - before;
  }
  Matrix matrix(outputs);
  for (int64_t output = 0; output < outputs; ++output) {
    int64_t padded_taps = 0;
    for (int64_t tap = 0; tap < kernel; ++tap) {
      const int64_t input = output * stride - before + tap * dilation;
      if (input < length + after) ++padded_taps;
      if (input >= 0 && input < length) matrix[output].push_back({input, 1});
    }
    if constexpr (std::is_same_v<Pool, AvgPool>) {
      if (pool.divisor_override != 0) continue;
      const int64_t divisor = pool.count_include_pad ? padded_taps : std::ssize(matrix[output]);
      for (Term& term : matrix[output]) term.weight /= real(divisor);
    }
  }
  return matrix;
}

Matrix adaptive_windows(int64_t length, int64_t outputs, bool averages) {
  if (outputs == kKeepSize) outputs = length;
  Matrix matrix(outputs);
  for (int64_t output = 0; output < outputs; ++output) {
    const int64_t begin = output * length / outputs;
    const int64_t end = ((output + 1) * length + outputs - 1) / outputs;
    for (int64_t input = begin; input < end; ++input) {
      matrix[output].push_back({input, averages ? 1 / real(end - begin) : 1});
    }
  }
  return matrix;
}

// An interpolating curve, and how it meets the borders.
struct Curve {
  int radius = 1;  // 1: a triangle. 2: Keys' cubic. 3: Lanczos.
  double cubic_a = -0.75;
  double stretch = 1;
  bool drops_outside = false;
  bool normalizes = false;

  double at(double offset) const {
    const double v = std::abs(offset / stretch);
    if (v == 0) return 1;
    if (v >= radius || v == std::floor(v)) return 0;
    if (radius == 1) return 1 - v;
    if (radius == 3) return sinc(v) * sinc(v / 3);
    if (v < 1) return (cubic_a + 2) * v * v * v - (cubic_a + 3) * v * v + 1;
    // Multiplied out, this would cancel to 0 near the double root, and hide an infinity.
    return cubic_a * (v - 1) * std::pow(2 - v, 2);
  }

  std::vector<Term> terms(double centre, int64_t length) const {
    std::vector<Term> row;
    double total = 0;
    const double reach = radius * stretch;
    for (int64_t tap = floor_of(centre - reach); tap <= floor_of(centre + reach); ++tap) {
      const int64_t input = std::clamp<int64_t>(tap, 0, length - 1);
      if (drops_outside && input != tap) continue;
      if (row.empty() || row.back().input != input) row.push_back({input, 0});
      row.back().weight += at(real(tap) - centre);
      total += at(real(tap) - centre);
    }
    for (Term& term : row) term.weight /= normalizes && total != 0 ? total : 1;
    std::erase_if(row, [](const Term& term) { return term.weight == 0; });
    return row;
  }

  static double sinc(double v) { return std::sin(std::numbers::pi * v) / (std::numbers::pi * v); }
};

bool is_nearest(Mode mode) { return mode == Mode::nearest || mode == Mode::nearest_exact; }

int radius_of(Mode mode) {
  if (mode == Mode::cubic || mode == Mode::bicubic || mode == Mode::tricubic) return 2;
  return mode == Mode::lanczos ? 3 : 1;
}

// A resize takes `inputs / outputs` steps on the input for each output. Keeping the two apart makes
// positions that are whole or halves come out exactly.
struct Ratio {
  double inputs;
  double outputs;

  double position(double output, double shift = 0) const {
    return (output * inputs + shift * outputs) / outputs;
  }
};

Matrix pytorch_resize(Interpolate resize, int axis, int64_t length, DType dtype) {
  resize.mode = resize.modes.value_or(axis, resize.mode);
  if (resize.mode == Mode::nearest_exact) resize.align_corners = false;
  const double factor = resize.scale_factor.value_or(axis, 0);
  const int64_t outputs = resize.size.value_or(axis, floor_of(real(length) * factor));
  if (resize.mode == Mode::area) return adaptive_windows(length, outputs, true);

  Ratio ratio{real(length), real(outputs)};
  float step = single(length) / single(outputs);
  if (resize.align_corners) {
    ratio = outputs == 1 ? Ratio{0, 1} : Ratio{real(length - 1), real(outputs - 1)};
    step = static_cast<float>(ratio.inputs) / static_cast<float>(ratio.outputs);
  } else if (resize.scale_factor.given() && !resize.recompute_scale_factor) {
    ratio = {1, factor};
    step = static_cast<float>(1 / factor);
  }

  Matrix matrix(outputs);
  const int64_t longest = std::max(length, outputs);
  if (is_nearest(resize.mode)) {
    const float half = resize.mode == Mode::nearest_exact || resize.half_pixel_centers ? 0.5 : 0;
    for (int64_t output = 0; output < outputs; ++output) {
      const double position = longest > (1 << 23) ? ratio.position(real(output) + half)
                                                  : (single(output) + half) * step;
      const int64_t input = floor_of(position + (resize.align_corners ? 0.5 : 0));
      matrix[output] = {{std::min(input, length - 1), 1}};
    }
    return matrix;
  }

  const bool exact = is_summed_in_float64(dtype) || longest > (1 << 16);
  // Lanczos has antialiasing's coordinates and borders even where it is not stretched.
  const bool filters = resize.antialias || resize.mode == Mode::lanczos;
  Curve curve{.radius = radius_of(resize.mode), .drops_outside = filters, .normalizes = filters};
  if (outputs == length && (curve.radius == 1 || filters)) {
    return adaptive_windows(length, length, true);
  }
  if (resize.antialias) {
    curve.cubic_a = -0.5;
    curve.stretch = std::max(exact ? ratio.position(1) : step, 1.0);
  }
  for (int64_t output = 0; output < outputs; ++output) {
    const float middle = single(output) + 0.5F;
    double centre = 0;
    if (resize.align_corners && !filters) {
      centre = exact ? ratio.position(real(output)) : single(output) * step;
    } else if (exact) {
      centre = ratio.position(real(output) + 0.5, -0.5);
    } else {
      centre = filters ? double{middle * step} - 0.5 : std::fmaf(step, middle, -0.5F);
    }
    matrix[output] = curve.terms(centre, length);
  }
  return matrix;
}

double onnx_position(const OnnxResize& onnx, int axis, Ratio ratio, double length, double outputs,
                     double output) {
  using Transformation = OnnxResize::Transformation;
  const double spanned = onnx.fractional_length ? length * ratio.outputs / ratio.inputs : outputs;
  const double half_pixel = ratio.position(output + 0.5, -0.5);
  switch (onnx.coordinate_transformation_mode) {
    case Transformation::half_pixel:
      return half_pixel;
    case Transformation::half_pixel_symmetric:
      // From the centre, so that a position which is a whole number comes out as one.
      return ratio.position(output + 0.5 - outputs / 2.0) + (length - 1) / 2;
    case Transformation::pytorch_half_pixel:
      return outputs == 1 ? 0 : half_pixel;
    case Transformation::align_corners:
      return outputs == 1 ? 0 : output * (length - 1) / (spanned - 1);
    case Transformation::asymmetric:
      return ratio.position(output);
    case Transformation::tf_half_pixel_for_nn:
      return ratio.position(output + 0.5);
    case Transformation::tf_crop_and_resize:
      break;
  }
  const double start = onnx.roi_start.value_or(axis, 0) * (length - 1);
  const double end = onnx.roi_end.value_or(axis, 1) * (length - 1);
  return outputs == 1 ? (start + end) / 2 : start + output * (end - start) / (spanned - 1);
}

int64_t onnx_round(OnnxResize::Rounding rounding, double position) {
  using Rounding = OnnxResize::Rounding;
  if (rounding == Rounding::round_prefer_floor) return -floor_of(0.5 - position);
  if (rounding == Rounding::round_prefer_ceil) return floor_of(position + 0.5);
  return rounding == Rounding::floor ? floor_of(position) : -floor_of(-position);
}

Matrix onnx_resize(const Problem& problem, const Interpolate& resize, const OnnxResize& onnx,
                   int axis) {
  const int64_t length = input_length(problem, axis);
  Ratio ratio{1, resize.scale_factor.value_or(axis, 0)};
  int64_t outputs = floor_of(real(length) * ratio.outputs);
  if (resize.size.given()) {
    ratio = {real(length), real(resize.size[axis])};
    for (int other = 0; other < spatial_axes(problem); ++other) {
      const Ratio asked{real(input_length(problem, other)), real(resize.size[other])};
      const auto policy = asked.position(1) > ratio.position(1)
                              ? OnnxResize::AspectRatio::not_larger
                              : OnnxResize::AspectRatio::not_smaller;
      if (onnx.keep_aspect_ratio_policy == policy) ratio = asked;
    }
    outputs = floor_of(real(length) * ratio.outputs / ratio.inputs + 0.5);
  }
  const Curve curve{.radius = radius_of(resize.mode),
                    .cubic_a = onnx.cubic_coeff_a,
                    .stretch = resize.antialias ? std::max(ratio.position(1), 1.0) : 1,
                    .drops_outside = onnx.exclude_outside,
                    .normalizes = onnx.exclude_outside || resize.antialias};
  const bool crops =
      onnx.coordinate_transformation_mode == OnnxResize::Transformation::tf_crop_and_resize;
  Matrix matrix(outputs);
  for (int64_t output = 0; output < outputs; ++output) {
    const double position =
        onnx_position(onnx, axis, ratio, real(length), real(outputs), real(output));
    if (crops && (position < 0 || position > real(length - 1))) continue;
    if (is_nearest(resize.mode)) {
      const int64_t input = onnx_round(onnx.nearest_mode, position);
      matrix[output] = {{std::clamp<int64_t>(input, 0, length - 1), 1}};
    } else {
      matrix[output] = curve.terms(position, length);
    }
  }
  return matrix;
}

Matrix interleaved_taps(const InterpolateTaps& op, int axis, int64_t length, DType dtype) {
  const int64_t kernel = op.kernel_size[axis];
  const Matrix resize = pytorch_resize(resize_in(op), axis, length / kernel, dtype);
  Matrix matrix = convolution_taps(op, axis, std::ssize(resize), kernel);
  for (std::vector<Term>& row : matrix) {
    std::vector<Term> terms;
    for (const Term& tap : row) {
      for (const Term& term : resize[tap.input]) {
        terms.push_back({term.input * kernel + static_cast<int64_t>(tap.weight), term.weight});
      }
    }
    std::ranges::sort(terms, {}, &Term::input);
    row = terms;
  }
  return matrix;
}

}  // namespace

int spatial_axes(const Problem& problem) {
  const int axes = std::visit(
      [&](const auto& op) {
        if constexpr (requires { op.groups; }) {
          return problem.weight_shape.size() - 2;
        } else if constexpr (std::is_same_v<decltype(op), const InterpolateTaps&>) {
          return op.kernel_size.axes();
        } else if constexpr (requires { op.kernel_size; }) {
          return std::max({op.kernel_size.axes(), op.stride.axes(), op.padding.axes(),
                           op.padding_after.axes(), op.dilation.axes()});
        } else if constexpr (
            requires { op.reduction; } || requires { op.border; } ||
            requires { op.padding_mode; }) {
          return op.size.axes();
        } else if constexpr (requires { op.like; }) {
          return 2;
        } else if constexpr (requires { op.mode; }) {
          if (op.mode == Mode::bilinear || op.mode == Mode::bicubic) return 2;
          if (op.mode == Mode::trilinear || op.mode == Mode::tricubic) return 3;
          return std::max(op.size.axes(), op.scale_factor.axes());
        } else {
          return op.output_size.axes();
        }
      },
      problem.op);
  return axes > 0 ? axes : problem.input_shape.size() - 2;
}

Matrix axis_matrix(const Problem& problem, int axis) {
  const int64_t length = input_length(problem, axis);
  if (const auto* pool = std::get_if<AvgPool>(&problem.op)) return windows(*pool, axis, length);
  if (const auto* pool = std::get_if<MaxPool>(&problem.op)) return windows(*pool, axis, length);
  if (const auto* pool = std::get_if<AdaptiveAvgPool>(&problem.op)) {
    return adaptive_windows(length, pool->output_size[axis], true);
  }
  if (const auto* pool = std::get_if<AdaptiveMaxPool>(&problem.op)) {
    return adaptive_windows(length, pool->output_size[axis], false);
  }
  if (const auto* taps = std::get_if<InterpolateTaps>(&problem.op)) {
    return interleaved_taps(*taps, axis, length, problem.dtype);
  }
  const auto& resize = std::get<Interpolate>(problem.op);
  if (resize.onnx) return onnx_resize(problem, resize, *resize.onnx, axis);
  return pytorch_resize(resize, axis, length, problem.dtype);
}

}  // namespace tilefold::test
