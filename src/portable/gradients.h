// The gradients of transposed convolution in float64, with a task for each result.
//
// The weight's gradient correlates the input with the output's gradient:
//
//   result[g * inputs + e, c, j] = the sum over samples n and positions i of
//                                  x[n, g * inputs + e, i] * gradient[n, g * outputs + c, at(i, j)]
//
// where at(i, j) = i * stride - pad_before + j * dilation, leaving out what is off the edge. The
// bias's gradient is the same with one tap and an input of ones. The input's gradient takes the
// weight in place of x, and sums over c and j.
#pragma once

#include "portable/any_tensor.h"

namespace tilefold::portable {

TILEFOLD_HOST_DEVICE inline Range overlap(Range one, Range other) {
  const int64_t begin = greater(one.begin, other.begin);
  return {begin, greater(lesser(one.end, other.end), begin)};
}

struct Correlation {
  // Both take the work of the backward pass.
  static Correlation for_weight(const Work& work) {
    const auto& geometry = std::get<Convolution>(work.kind);
    return {work.dtype,
            work.batch,
            work.result_channels / geometry.groups,
            work.source_channels / geometry.groups,
            work.result_size,
            work.source_size,
            geometry};
  }
  static Correlation for_bias(const Work& work) {
    return {work.dtype,       work.batch,       1, work.source_channels,
            work.source_size, work.source_size, {}};
  }

  TILEFOLD_HOST_DEVICE int64_t at(int axis, int64_t position, int64_t tap) const {
    return position * geometry.stride[axis] - geometry.pad_before[axis] +
           tap * geometry.dilation[axis];
  }
  TILEFOLD_HOST_DEVICE Sizes at(const Sizes& position, const Sizes& tap) const {
    return {at(0, position[0], tap[0]), at(1, position[1], tap[1]), at(2, position[2], tap[2])};
  }
  // The positions at which a tap meets the gradient.
  TILEFOLD_HOST_DEVICE Range positions_of(int axis, int64_t tap) const {
    const int64_t first = at(axis, 0, tap);
    return overlap({ceil_divide(-first, geometry.stride[axis]),
                    ceil_divide(gradient_size[axis] - first, geometry.stride[axis])},
                   {0, input_size[axis]});
  }
  // The taps that meet the gradient at a position.
  TILEFOLD_HOST_DEVICE Range taps_of(int axis, int64_t position) const {
    const int64_t first = at(axis, position, 0);
    const Range all{0, geometry.kernel[axis]};
    if (first >= 0 && at(axis, position, all.end - 1) < gradient_size[axis]) return all;
    return overlap({ceil_divide(-first, geometry.dilation[axis]),
                    ceil_divide(gradient_size[axis] - first, geometry.dilation[axis])},
                   all);
  }

  DType dtype = DType::float32;
  int64_t batch = 1;
  int64_t inputs = 1;  // Channels of a group.
  int64_t outputs = 1;
  Sizes input_size{};
  Sizes gradient_size{};
  Convolution geometry;
};

struct CorrelationBuffers {
  Strided input;
  Strided gradient;
  Strided result;
};

struct InputGradient {
  Correlation layer;
  Places grid;
  AnyTensor gradient, weight, result;

  InputGradient(const Work& work, const Buffers& buffers)
      : layer(Correlation::for_weight(work)),
        grid{work.batch * work.result_channels, work.result_size},
        gradient(buffers.source, work.dtype),
        weight(buffers[kWeight], work.dtype),
        result(buffers.result, work.dtype) {}

  TILEFOLD_HOST_DEVICE void operator()(int64_t task) const {
    Sizes position;
    const int64_t plane = grid.locate(task, position);
    const int64_t sample = plane / (layer.geometry.groups * layer.inputs);
    const int64_t channel = plane % (layer.geometry.groups * layer.inputs);
    const int64_t first = channel / layer.inputs * layer.outputs;
    double sum = 0;
    for_each_index({layer.taps_of(0, position[0]), layer.taps_of(1, position[1]),
                    layer.taps_of(2, position[2])},
                   [&](const Sizes& tap) {
                     for (int64_t output = 0; output < layer.outputs; ++output) {
                       sum += weight.load(channel, output, tap) *
                              gradient.load(sample, first + output, layer.at(position, tap));
                     }
                   });
    result.set_real(result.at(sample, channel, position), sum);
  }
};

struct Correlate {
  Correlation layer;
  Places grid;
  AnyTensor input, gradient, result;

  Correlate(const Correlation& correlation, const CorrelationBuffers& buffers)
      : layer(correlation),
        grid{layer.geometry.groups * layer.inputs * layer.outputs, layer.geometry.kernel},
        input(buffers.input, layer.dtype),
        gradient(buffers.gradient, layer.dtype),
        result(buffers.result, layer.dtype) {}

  TILEFOLD_HOST_DEVICE void operator()(int64_t task) const {
    Sizes tap;
    const int64_t pair = grid.locate(task, tap);
    const int64_t channel = pair / layer.outputs;
    const int64_t output = pair % layer.outputs;
    const int64_t read = channel / layer.inputs * layer.outputs + output;
    const std::array positions{layer.positions_of(0, tap[0]), layer.positions_of(1, tap[1]),
                               layer.positions_of(2, tap[2])};
    double sum = 0;
    for (int64_t sample = 0; sample < layer.batch; ++sample) {
      for_each_index(positions, [&](const Sizes& position) {
        sum += input.load(sample, channel, position) *
               gradient.load(sample, read, layer.at(position, tap));
      });
    }
    result.set_real(result.at(channel, output, tap), sum);
  }
};

}  // namespace tilefold::portable
