// Average and max pooling, with fixed and adaptive windows.
#include "ops/describe.h"

namespace tilefold {
namespace {

using Divisor = AxisRule::Divisor;

template <class Pool>
AxisRule window_rule(const Pool& pool, const Work& work, int axis, Divisor divisor) {
  const int64_t input = work.source_size[slot_of(work, axis)];
  const int64_t kernel = checked(work, "kernel_size", pool.kernel_size[axis], 1);
  const int64_t stride = checked(work, "stride", pool.stride.value_or(axis, kernel), 1);
  const int64_t dilation = checked(work, "dilation", pool.dilation.value_or(axis, 1), 1);
  const int64_t window = dilated_window(work, kernel, dilation);
  const Padding padding =
      padding_of(work, axis, pool.padding, pool.padding_after, pool.auto_padding,
                 (ceil_divide(input, stride) - 1) * stride + window - input);
  if (greater(padding.before, padding.after) >= window) {
    fail(work.operator_name, "padding {} must be less than the window's span, {}",
         greater(padding.before, padding.after), window);
  }

  const int64_t room = input + padding.before + padding.after - window;
  int64_t output = (pool.ceil_mode ? ceil_divide(room, stride) : floor_divide(room, stride)) + 1;
  if (pool.ceil_mode && (output - 1) * stride >= input + padding.before) --output;
  if (output < 1) {
    fail(work.operator_name,
         "kernel_size {} spans {}, more than spatial axis {} has with its padding ({}), so the "
         "output would be empty",
         kernel, window, axis, room + window);
  }
  return {.divisor = divisor,
          .input_size = input,
          .output_size = output,
          .kernel = kernel,
          .stride = stride,
          .dilation = kernel == 1 ? 1 : dilation,
          .pad_before = padding.before,
          .pad_after = padding.after};
}

template <class Pool>
AxisMaps fixed_windows(const Pool& pool, const Problem& problem, Work& work, Divisor divisor) {
  if (!pool.kernel_size.given()) fail(work.operator_name, "kernel_size is required");
  read_input_shape(problem, work);
  AxisMaps maps;
  for (int axis = 0; axis < work.spatial_axes; ++axis) {
    maps[slot_of(work, axis)] = AxisMap::of(window_rule(pool, work, axis, divisor));
  }
  return maps;
}

// As in PyTorch, only the average takes an empty output.
AxisMaps adaptive_windows(const Extents& output_size, const Problem& problem, Work& work,
                          Divisor divisor) {
  const bool averages = divisor != Divisor::one;
  if (!output_size.given()) fail(work.operator_name, "output_size is required");
  read_input_shape(problem, work);
  AxisMaps maps;
  for (int axis = 0; axis < work.spatial_axes; ++axis) {
    const int64_t input = work.source_size[slot_of(work, axis)];
    const int64_t output = output_size[axis] == kKeepSize
                               ? input
                               : checked(work, "output_size", output_size[axis], averages ? 0 : 1);
    maps[slot_of(work, axis)] = AxisMap::of(adaptive_rule(input, output, divisor));
  }
  return maps;
}

Maximum maximum_of(const AxisMaps& windows, bool return_indices, IndexFormat format,
                   const Work& work) {
  const bool backward = work.direction == Direction::backward;
  if (backward && format != IndexFormat::plane) {
    fail(work.operator_name, "the backward pass takes only indices within a plane");
  }
  const auto [depth, height, width] = work.source_size;
  // Sizes are not yet known to be within the limits.
  const int64_t plane = saturating_product(saturating_product(depth, height), width);
  const int64_t sample = saturating_product(plane, work.source_channels);
  std::array<int64_t, 5> strides{0, 0, saturating_product(height, width), width, 1};
  if (format == IndexFormat::tensor_column_major) {
    strides = {0, 0, 1, depth, saturating_product(depth, height)};
  }
  if (format != IndexFormat::plane) {
    strides[0] = sample;
    strides[1] = plane;
  }
  return {.windows = windows,
          .with_indices = return_indices || backward,
          .index_format = format,
          .index_strides = strides};
}

}  // namespace

void describe(const AvgPool& pool, const Problem& problem, Work& work) {
  work.takes = ElementTypes::summed;
  const bool overridden = pool.divisor_override != 0;
  const Divisor counted = pool.count_include_pad ? Divisor::padded_taps : Divisor::real_taps;
  work.kind =
      WeightedSum{.maps = fixed_windows(pool, problem, work, overridden ? Divisor::one : counted),
                  .scale = overridden ? 1 / static_cast<double>(pool.divisor_override) : 1};
}

void describe(const AdaptiveAvgPool& pool, const Problem& problem, Work& work) {
  work.takes = ElementTypes::summed;
  work.kind =
      WeightedSum{.maps = adaptive_windows(pool.output_size, problem, work, Divisor::real_taps)};
}

void describe(const MaxPool& pool, const Problem& problem, Work& work) {
  work.takes = ElementTypes::ordered;
  const AxisMaps windows = fixed_windows(pool, problem, work, Divisor::one);
  work.kind = maximum_of(windows, pool.return_indices, pool.index_format, work);
}

void describe(const AdaptiveMaxPool& pool, const Problem& problem, Work& work) {
  work.takes = ElementTypes::ordered;
  const AxisMaps windows = adaptive_windows(pool.output_size, problem, work, Divisor::one);
  work.kind = maximum_of(windows, pool.return_indices, IndexFormat::plane, work);
}

}  // namespace tilefold
