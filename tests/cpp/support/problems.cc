#include "support/problems.h"

#include <algorithm>

#include "support/reference_axes.h"

namespace tilefold::test {
namespace {

using Lengths = std::vector<int64_t>;

// At most `limit`: mostly short, and often next to a multiple of a vector's lanes.
int64_t random_length(int64_t limit, Random& random) {
  const int64_t length =
      random.pick({random.between(1, 4), random.between(1, 20),
                   8 * random.between(1, 8) + random.between(-1, 1), random.between(1, limit)});
  return length <= limit ? length : random.between(1, limit);
}

// One for each axis, with a product of at most `budget`.
Lengths random_lengths(int axes, int64_t budget, Random& random) {
  Lengths lengths(axes);
  const int64_t first = random.one_in(3) ? random.between(0, axes - 1) : axes - 1;
  for (int turn = 0; turn < axes; ++turn) {
    int64_t& length = lengths[(first + turn) % axes];
    length = random_length(std::min<int64_t>(budget, 300), random);
    budget /= length;
  }
  return lengths;
}

Extents extents(const Lengths& lengths) {
  Extents list;
  for (const int64_t length : lengths) list.push_back(length);
  return list;
}

template <class Pool>
Pool random_windows(const Lengths& inputs, Random& random) {
  Pool pool;
  const bool same = random.one_in(10);
  const bool per_side = random.one_in(4);
  const bool dilated = random.one_in(4);
  if (same) pool.auto_padding = random.pick({AutoPadding::same, AutoPadding::same_lower});
  pool.ceil_mode = !same && random.one_in(3);
  for (const int64_t input : inputs) {
    const int64_t dilation = dilated ? random.between(1, 3) : 1;
    const int64_t kernel =
        random.pick<int64_t>({1, 2, 3, 3, random.between(1, 7), random.between(1, input), input});
    const int64_t span = (kernel - 1) * dilation + 1;
    pool.kernel_size.push_back(kernel);
    pool.stride.push_back(random.pick<int64_t>({1, 2, kernel, random.between(1, kernel + 9)}));
    if (dilated) pool.dilation.push_back(dilation);
    if (same) continue;
    const int64_t missing = std::max<int64_t>(span - input, 0);
    const int64_t least = (missing + 1) / 2;
    const int64_t before =
        std::max(least, random.pick<int64_t>({0, span / 2, random.between(0, span - 1)}));
    pool.padding.push_back(before);
    if (per_side) pool.padding_after.push_back(random.between(least, span - 1));
  }
  return pool;
}

// Eighths are exact in binary, so a position that should be whole is, however it is computed.
void choose_size(Interpolate& resize, const Lengths& inputs, const Lengths& outputs,
                 Random& random) {
  if (!random.one_in(3)) {
    resize.size = extents(outputs);
    return;
  }
  for (std::size_t axis = 0; axis < inputs.size(); ++axis) {
    const int64_t eighths = ceil_divide(8 * outputs[axis], inputs[axis]);
    resize.scale_factor.push_back(static_cast<double>(eighths) / 8);
  }
  resize.recompute_scale_factor = !resize.onnx && random.one_in(4);
}

OnnxResize random_onnx_rules(int axes, bool backward, Random& random) {
  OnnxResize onnx;
  onnx.coordinate_transformation_mode =
      static_cast<OnnxResize::Transformation>(random.between(0, backward ? 5 : 6));
  onnx.nearest_mode = static_cast<OnnxResize::Rounding>(random.between(0, 3));
  onnx.cubic_coeff_a = random.pick({-0.75, -0.5});
  onnx.exclude_outside = random.one_in(2);
  onnx.fractional_length = random.one_in(2);
  if (onnx.coordinate_transformation_mode == OnnxResize::Transformation::tf_crop_and_resize) {
    for (int axis = 0; axis < axes; ++axis) {
      onnx.roi_start.push_back(static_cast<double>(random.between(-2, 6)) / 8);
      onnx.roi_end.push_back(static_cast<double>(random.between(2, 10)) / 8);
    }
    onnx.extrapolation_value = random.pick({0.0, 10.0});
  }
  return onnx;
}

Interpolate random_resize(Family family, const Lengths& inputs, const Lengths& outputs,
                          bool backward, Random& random) {
  Interpolate resize;
  if (family == Family::nearest) {
    const int64_t variant = random.between(0, 4);
    resize.mode = variant == 1 ? Mode::nearest_exact : Mode::nearest;
    resize.align_corners = variant == 2;
    resize.half_pixel_centers = variant == 3;
  } else if (family == Family::filter) {
    resize.mode = random.pick(
        {Mode::linear, Mode::linear, Mode::cubic, Mode::cubic, Mode::area, Mode::lanczos});
    resize.align_corners = resize.mode != Mode::area && random.one_in(3);
    resize.antialias = resize.mode != Mode::area && random.one_in(2);
  } else {
    resize.mode = random.pick({Mode::nearest, Mode::linear, Mode::cubic});
    resize.antialias = resize.mode != Mode::nearest && random.one_in(3);
    resize.onnx = random_onnx_rules(static_cast<int>(inputs.size()), backward, random);
  }
  choose_size(resize, inputs, outputs, random);
  return resize;
}

ConvTranspose random_convolution(const Lengths& inputs, int64_t& channels, Shape& weight_shape,
                                 Random& random) {
  ConvTranspose op{.groups = random.pick<int64_t>({1, 1, 2, channels})};
  channels = round_up(channels, op.groups);
  weight_shape = {channels, random_length(greater(34 / op.groups, 1), random)};
  for (const int64_t input : inputs) {
    const int64_t kernel = random.between(1, 4);
    const int64_t stride = random.between(1, 3);
    const int64_t dilation = random.pick({1, 1, 2});
    const int64_t full = (input - 1) * stride + (kernel - 1) * dilation + 1;
    weight_shape.push_back(kernel);
    op.stride.push_back(stride);
    op.dilation.push_back(dilation);
    op.padding.push_back(random.between(0, lesser((full - 1) / 2, 4)));
    op.output_padding.push_back(random.between(0, greater(stride, dilation) - 1));
  }
  return op;
}

DType random_dtype(Family family, bool backward, Random& random) {
  if (!backward && random.one_in(3)) {
    if (family == Family::nearest) return static_cast<DType>(random.between(4, 13));
    if (family == Family::filter) {
      return random.pick(
          {DType::uint8, DType::uint8, DType::int8, DType::uint16, DType::int16, DType::int32});
    }
    if (family == Family::max_pool || family == Family::adaptive_max_pool) {
      return static_cast<DType>(random.between(4, 11));
    }
  }
  return random.pick(
      {DType::float32, DType::float32, DType::float16, DType::bfloat16, DType::float64});
}

Arrangement random_arrangement(Strides last_choice, Random& random) {
  const int64_t strides = random.one_in(3) ? 0 : random.between(0, static_cast<int>(last_choice));
  return {.strides = static_cast<Strides>(strides),
          .misaligned = random.one_in(6),
          .guard_first = random.one_in(2)};
}

}  // namespace

Problem random_problem(Family family, Random& random) {
  const bool convolution = family == Family::conv_transpose;
  const bool backward = !convolution && random.one_in(2);
  const int axes = random.pick({1, 2, 2, 2, 3});
  const int64_t leading = random.pick({2, 2, 2, 1, convolution ? 1 : 0});
  const int64_t batch = leading == 2 ? random.pick({1, 1, 2, 3}) : 1;
  int64_t channels = leading > 0 ? random_length(70, random) : 1;
  const int64_t budget = convolution ? 40 : 6000 / (batch * channels);
  const Lengths inputs = random_lengths(axes, budget, random);
  Lengths outputs = random_lengths(axes, budget, random);
  if (random.one_in(3)) {
    for (int axis = 0; axis < axes; ++axis) {
      outputs[axis] = greater(inputs[axis] * random.pick({0, 1, 2, 4, 4}) / 2, 1);
    }
  }

  Problem problem{.op = {},
                  .input_shape = {},
                  .dtype = random_dtype(family, backward, random),
                  .layout = random.pick({Layout::channels_first, Layout::channels_last}),
                  .direction = backward ? Direction::backward : Direction::forward};
  if (family == Family::avg_pool) {
    auto pool = random_windows<AvgPool>(inputs, random);
    pool.count_include_pad = random.one_in(2);
    pool.divisor_override = random.pick({0, 0, 0, 1, 5, -3});
    problem.op = pool;
  } else if (family == Family::max_pool) {
    auto pool = random_windows<MaxPool>(inputs, random);
    pool.return_indices = !backward && random.one_in(2);
    if (pool.return_indices && random.one_in(3)) {
      pool.index_format = random.pick({IndexFormat::tensor, IndexFormat::tensor_column_major});
    }
    problem.op = pool;
  } else if (family == Family::adaptive_avg_pool) {
    problem.op = AdaptiveAvgPool{extents(outputs)};
  } else if (family == Family::adaptive_max_pool) {
    problem.op = AdaptiveMaxPool{extents(outputs), !backward && random.one_in(2)};
  } else if (convolution) {
    problem.op = random_convolution(inputs, channels, problem.weight_shape, random);
  } else {
    problem.op = random_resize(family, inputs, outputs, backward, random);
  }
  if (leading == 2) problem.input_shape.push_back(batch);
  if (leading > 0) problem.input_shape.push_back(channels);
  for (const int64_t length : inputs) problem.input_shape.push_back(length);
  return problem;
}

Trial random_trial(const Problem& problem, Random& random) {
  Trial trial{.seed = random.bits(),
              .values = random.pick({Values::random, Values::ties, Values::special}),
              .source = random_arrangement(Strides::expanded, random),
              .result = random_arrangement(Strides::transposed, random),
              .others = random_arrangement(Strides::expanded, random),
              .bias = random.one_in(2)};
  // Whether a stretched curve is 0 or 1e-17 at a float64 position is up to rounding, and so then is
  // the reach of an infinity.
  const auto* resize = std::get_if<Interpolate>(&problem.op);
  if (resize != nullptr && resize->antialias && trial.values == Values::special &&
      (problem.dtype == DType::float64 || resize->onnx)) {
    trial.values = Values::random;
  }
  return trial;
}

PerAxis<Range> random_region(const Problem& problem, Random& random) {
  const Shape shape = reference_output_shape(problem);
  PerAxis<Range> region;
  for (int axis = shape.size() - spatial_axes(problem); axis < shape.size(); ++axis) {
    const int64_t begin = random.between(0, shape[axis] - 1);
    region.push_back({begin, random.between(begin + 1, shape[axis])});
  }
  return region;
}

}  // namespace tilefold::test
