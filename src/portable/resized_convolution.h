// A resize followed by a convolution, in float64: a task for a block of one group's outputs at one
// position. It resizes the inputs that each tap meets, a block of channels at a time.
#pragma once

#include <array>

#include "portable/any_tensor.h"

namespace tilefold::portable {

struct ResizeAndConvolve {
  static constexpr int64_t kBlock = 64;
  using Block = std::array<double, kBlock>;

  ResizedConvolution geometry;
  int64_t inputs;  // Channels of a group.
  int64_t outputs;
  Places grid;
  AnyTensor source, weight, bias, result;

  ResizeAndConvolve(const Work& work, const Buffers& buffers)
      : geometry(std::get<ResizedConvolution>(work.kind)),
        inputs(work.source_channels / geometry.groups),
        outputs(work.result_channels / geometry.groups),
        grid{work.batch * geometry.groups * ceil_divide(outputs, kBlock), work.result_size},
        source(buffers.source, work.dtype),
        weight(buffers[kWeight], work.dtype),
        bias(buffers[kBias], work.dtype),
        result(buffers.result, work.dtype) {}

  TILEFOLD_HOST_DEVICE void operator()(int64_t task) const {
    Sizes position;
    const int64_t plane = grid.locate(task, position);
    const int64_t blocks = ceil_divide(outputs, kBlock);
    const int64_t sample = plane / blocks / geometry.groups;
    const int64_t group = plane / blocks % geometry.groups;
    const int64_t first_output = group * outputs + plane % blocks * kBlock;
    const int64_t count = lesser(kBlock, (group + 1) * outputs - first_output);
    Block sums{};
    const auto [depth, height, width] = geometry.kernel;
    for_each_index({{{0, depth}, {0, height}, {0, width}}}, [&](const Sizes& tap) {
      Sizes resized;
      for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
        resized[axis] =
            position[axis] + tap[axis] * geometry.dilation[axis] - geometry.pad_before[axis];
        if (resized[axis] < 0 || resized[axis] >= geometry.resize[axis].result_size) return;
      }
      for (int64_t first = 0; first < inputs; first += kBlock) {
        const Range channels{group * inputs + first,
                             group * inputs + lesser(first + kBlock, inputs)};
        const Block values = resize(sample, channels, resized);
        for (int64_t output = 0; output < count; ++output) {
          for (int64_t index = 0; index < channels.size(); ++index) {
            sums[output] += values[index] * weight.load(first_output + output, first + index, tap);
          }
        }
      }
    });
    for (int64_t output = 0; output < count; ++output) {
      const double start = bias.given() ? bias.load(0, first_output + output, {}) : 0;
      result.set_real(result.at(sample, first_output + output, position), start + sums[output]);
    }
  }

 private:
  TILEFOLD_HOST_DEVICE Block resize(int64_t sample, Range channels, const Sizes& resized) const {
    std::array<Range, kMaxSpatialAxes> taps;
    for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
      const auto [first, count] = geometry.resize[axis].run(resized[axis]);
      taps[axis] = {first, first + count};
    }
    Block values{};
    for_each_index(taps, [&](const Sizes& tap) {
      double share = 1;
      for (int axis = 0; axis < kMaxSpatialAxes; ++axis)
        share *= geometry.resize[axis].weight(resized[axis], tap[axis]);
      for (int64_t index = 0; index < channels.size() && share != 0; ++index) {
        values[index] += share * source.load(sample, channels.begin + index, tap);
      }
    });
    return values;
  }
};

}  // namespace tilefold::portable
