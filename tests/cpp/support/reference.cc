#include "support/reference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "support/numbers.h"
#include "support/reference_axes.h"
#include "support/tensor.h"

namespace tilefold::test {
namespace {

using std::int64_t;
using Values = std::vector<double>;

// An operator on three axes, of which those that the problem lacks have length 1.
struct Geometry {
  std::array<Matrix, 3> matrices;
  std::array<int64_t, 3> inputs{1, 1, 1};
  std::array<int64_t, 3> outputs{1, 1, 1};
  int64_t planes = 1;
  Shape output_shape;

  int64_t input_plane() const { return inputs[0] * inputs[1] * inputs[2]; }
  int64_t output_plane() const { return outputs[0] * outputs[1] * outputs[2]; }

  // Calls `visit(input, terms)` for each tap of an output, in row-major order. Both positions are
  // within a plane.
  template <class Visit>
  void for_each_tap(int64_t output, const Visit& visit) const {
    for (const Term& z : matrices[0][output / outputs[2] / outputs[1]]) {
      for (const Term& y : matrices[1][output / outputs[2] % outputs[1]]) {
        for (const Term& x : matrices[2][output % outputs[2]]) {
          visit((z.input * inputs[1] + y.input) * inputs[2] + x.input, std::array{z, y, x});
        }
      }
    }
  }
};

// As in `convolution_taps`, a term's weight holds the number of a tap.
Matrix transposed_taps(const ConvTranspose& op, int axis, int64_t length, int64_t kernel) {
  const int64_t stride = op.stride.value_or(axis, 1);
  const int64_t dilation = op.dilation.value_or(axis, 1);
  const int64_t full =
      (length - 1) * stride + dilation * (kernel - 1) + op.output_padding.value_or(axis, 0) + 1;
  int64_t before = op.padding.value_or(axis, 0);
  int64_t outputs = full - before - op.padding_after.value_or(axis, before);
  if (op.output_size.given() || op.auto_padding != AutoPadding::none) {
    outputs = op.output_size.value_or(axis, length * stride);
    const int64_t total = std::max<int64_t>(full - outputs, 0);
    before = op.auto_padding == AutoPadding::same ? total / 2 : total - total / 2;
  }
  Matrix matrix(outputs);
  for (int64_t input = 0; input < length; ++input) {
    const int64_t cut_off = std::max<int64_t>((before - input * stride) / dilation, 0);
    for (int64_t tap = cut_off; tap < kernel; ++tap) {
      const int64_t output = input * stride - before + tap * dilation;
      if (output >= outputs) break;
      if (output >= 0) matrix[output].push_back({input, static_cast<double>(tap)});
    }
  }
  return matrix;
}

// The resize with which an `InterpolateConv` begins.
Problem resize_before(const Problem& problem) {
  Interpolate resize = resize_in(std::get<InterpolateConv>(problem.op));
  const auto listed = [&](const auto& option) {
    std::remove_cvref_t<decltype(option)> list;
    for (int axis = 0; axis < spatial_axes(problem) && option.given(); ++axis) {
      list.push_back(option[axis]);
    }
    return list;
  };
  resize.size = listed(resize.size);
  resize.scale_factor = listed(resize.scale_factor);
  return {resize, problem.input_shape, problem.dtype};
}

// Of an `InterpolateConv`, only the convolution.
Geometry geometry_of(const Problem& problem) {
  const int axes = spatial_axes(problem);
  const int leading = problem.input_shape.size() - axes;
  const Shape& weight = problem.weight_shape;
  const auto* transposed = std::get_if<ConvTranspose>(&problem.op);
  const auto* ordinary = std::get_if<InterpolateConv>(&problem.op);
  Geometry geometry;
  geometry.matrices.fill({{{0, weight.empty() ? 1.0 : 0.0}}});
  geometry.output_shape = problem.input_shape;
  if (transposed != nullptr) geometry.output_shape[leading - 1] = weight[1] * transposed->groups;
  if (ordinary != nullptr) geometry.output_shape[leading - 1] = weight[0];
  for (int axis = 0; axis < leading; ++axis) geometry.planes *= geometry.output_shape[axis];
  for (int axis = 0; axis < axes; ++axis) {
    const int slot = 3 - axes + axis;
    int64_t length = problem.input_shape[leading + axis];
    if (transposed != nullptr) {
      geometry.matrices[slot] = transposed_taps(*transposed, axis, length, weight[2 + axis]);
    } else if (ordinary != nullptr) {
      length = std::ssize(axis_matrix(resize_before(problem), axis));
      geometry.matrices[slot] = convolution_taps(*ordinary, axis, length, weight[2 + axis]);
    } else {
      geometry.matrices[slot] = axis_matrix(problem, axis);
    }
    geometry.inputs[slot] = length;
    geometry.outputs[slot] = std::ssize(geometry.matrices[slot]);
    geometry.output_shape[leading + axis] = geometry.outputs[slot];
  }
  return geometry;
}

// Applies the three matrices or their transposes, or does so with every weight's magnitude.
Values multiply(const Geometry& geometry, Values values, bool backward, bool absolute) {
  std::array<int64_t, 3> sizes = backward ? geometry.outputs : geometry.inputs;
  for (int axis = 0; axis < 3; ++axis) {
    int64_t outer = geometry.planes;
    int64_t inner = 1;
    for (int other = 0; other < axis; ++other) outer *= sizes[other];
    for (int other = axis + 1; other < 3; ++other) inner *= sizes[other];
    const int64_t old_size = sizes[axis];
    sizes[axis] = backward ? geometry.inputs[axis] : geometry.outputs[axis];
    Values next(outer * sizes[axis] * inner);
    for (int64_t slab = 0; slab < outer; ++slab) {
      for (int64_t output = 0; output < geometry.outputs[axis]; ++output) {
        for (const Term& term : geometry.matrices[axis][output]) {
          const int64_t from = (slab * old_size + (backward ? output : term.input)) * inner;
          const int64_t to = (slab * sizes[axis] + (backward ? term.input : output)) * inner;
          const double weight = absolute ? std::abs(term.weight) : term.weight;
          for (int64_t at = 0; at < inner; ++at) next[to + at] += weight * values[from + at];
        }
      }
    }
    values = std::move(next);
  }
  return values;
}

void weighted_sum(const Problem& problem, const Geometry& geometry, const Inputs& inputs,
                  Expected& expected) {
  const bool backward = problem.direction == Direction::backward;
  const auto* pool = std::get_if<AvgPool>(&problem.op);
  const auto* resize = std::get_if<Interpolate>(&problem.op);
  Values source = inputs.source;
  if (pool != nullptr && pool->divisor_override != 0) {
    for (double& value : source) value /= static_cast<double>(pool->divisor_override);
  }
  expected.values = multiply(geometry, source, backward, false);
  double largest = 0;
  for (double& value : source) {
    value = std::abs(value);
    if (std::isfinite(value)) largest = std::max(largest, value);
  }
  expected.magnitudes = multiply(geometry, source, backward, true);
  const bool sums_taps = std::holds_alternative<InterpolateTaps>(problem.op);
  if (!sums_taps && (resize == nullptr || resize->mode == Mode::area)) return;

  const bool nearest = !sums_taps && !resize->modes.given() &&
                       (resize->mode == Mode::nearest || resize->mode == Mode::nearest_exact);
  if (!nearest) {
    const int64_t longest = std::max(std::ranges::max(geometry.inputs), int64_t{16});
    expected.slack = 1e-14 * static_cast<double>(longest) * largest;
  }
  if (backward || sums_taps) return;
  const double fill = resize->onnx ? resize->onnx->extrapolation_value : 0;
  if (!nearest && fill == 0) return;
  for (int64_t at = 0; at < std::ssize(expected.values); ++at) {
    const int64_t start = at / geometry.output_plane() * geometry.input_plane();
    int64_t chosen = -1;
    geometry.for_each_tap(at % geometry.output_plane(),
                          [&](int64_t input, const auto&) { chosen = start + input; });
    if (nearest) expected.chosen.push_back(chosen);
    if (chosen < 0) expected.values[at] = fill;
  }
}

int64_t format_index(const Problem& problem, const Geometry& geometry, int64_t plane,
                     int64_t input) {
  const auto* pool = std::get_if<MaxPool>(&problem.op);
  if (input < 0 || pool == nullptr || pool->index_format == IndexFormat::plane) return input;
  const auto [depth, height, width] = geometry.inputs;
  if (pool->index_format == IndexFormat::tensor_column_major) {
    input = (input % width * height + input / width % height) * depth + input / width / height;
  }
  return plane * geometry.input_plane() + input;
}

void maximum(const Problem& problem, const Geometry& geometry, const Inputs& inputs,
             Expected& expected) {
  for (int64_t plane = 0; plane < geometry.planes; ++plane) {
    const int64_t start = plane * geometry.input_plane();
    for (int64_t output = 0; output < geometry.output_plane(); ++output) {
      int64_t winner = -1;
      double best = round_to(problem.dtype, -std::numeric_limits<double>::infinity());
      geometry.for_each_tap(output, [&](int64_t input, const auto&) {
        const double value = inputs.source[start + input];
        if (winner < 0 || value > best || std::isnan(value)) {
          winner = input;
          best = value;
        }
      });
      expected.values.push_back(best);
      expected.chosen.push_back(winner < 0 ? -1 : start + winner);
      expected.indices.push_back(format_index(problem, geometry, plane, winner));
    }
  }
  expected.magnitudes.resize(expected.values.size());
}

void maximum_backward(const Geometry& geometry, const Inputs& inputs, Expected& expected) {
  expected.values.resize(geometry.planes * geometry.input_plane());
  expected.magnitudes.resize(expected.values.size());
  for (int64_t at = 0; at < std::ssize(inputs.source); ++at) {
    const int64_t start = at / geometry.output_plane() * geometry.input_plane();
    geometry.for_each_tap(at % geometry.output_plane(), [&](int64_t input, const auto&) {
      if (input != inputs.indices[at]) return;
      expected.values[start + input] += inputs.source[at];
      expected.magnitudes[start + input] += std::abs(inputs.source[at]);
    });
  }
}

// `source` has the values that are convolved, and the magnitudes of what they were made from.
void convolution(const Problem& problem, const Geometry& geometry, const Expected& source,
                 const Inputs& inputs, Expected& expected) {
  const Shape& weight_shape = problem.weight_shape;
  const auto* ordinary = std::get_if<InterpolateConv>(&problem.op);
  const int64_t groups =
      ordinary != nullptr ? ordinary->groups : std::get<ConvTranspose>(problem.op).groups;
  const int64_t group_inputs = ordinary != nullptr ? weight_shape[1] : weight_shape[0] / groups;
  const int64_t group_outputs = ordinary != nullptr ? weight_shape[0] / groups : weight_shape[1];
  const int64_t taps = element_count(weight_shape) / (weight_shape[0] * weight_shape[1]);
  const int64_t input_step = ordinary != nullptr ? taps : group_outputs * taps;
  const int64_t output_step = ordinary != nullptr ? group_inputs * taps : taps;
  const int64_t kernel_width = weight_shape[weight_shape.size() - 1];
  const int64_t kernel_height = weight_shape.size() > 3 ? weight_shape[weight_shape.size() - 2] : 1;
  for (int64_t plane = 0; plane < geometry.planes; ++plane) {
    const int64_t channel = plane % (groups * group_outputs);
    const int64_t first_source = plane / group_outputs * group_inputs * geometry.input_plane();
    const int64_t first_weight = channel / group_outputs * group_inputs * group_outputs * taps +
                                 channel % group_outputs * output_step;
    for (int64_t output = 0; output < geometry.output_plane(); ++output) {
      double sum = inputs.bias.empty() ? 0 : inputs.bias[channel];
      double magnitude = std::abs(sum);
      geometry.for_each_tap(output, [&](int64_t input, const std::array<Term, 3>& terms) {
        const auto tap_on = [&](int axis) { return static_cast<int64_t>(terms[axis].weight); };
        const int64_t tap = (tap_on(0) * kernel_height + tap_on(1)) * kernel_width + tap_on(2);
        for (int64_t member = 0; member < group_inputs; ++member) {
          const int64_t at = first_source + member * geometry.input_plane() + input;
          const double weight = inputs.weight[first_weight + member * input_step + tap];
          sum += source.values[at] * weight;
          magnitude += std::abs(source.magnitudes[at] * weight);
        }
      });
      expected.values.push_back(sum);
      expected.magnitudes.push_back(magnitude);
    }
  }
}

// Calls `visit(input, weight, output)` with the elements of each product of a transposed
// convolution.
template <class Visit>
void for_each_product(const Problem& problem, const Geometry& geometry, const Visit& visit) {
  const Shape& shape = problem.weight_shape;
  const int64_t groups = std::get<ConvTranspose>(problem.op).groups;
  const int64_t inputs = shape[0] / groups;
  const int64_t taps = element_count(shape) / (shape[0] * shape[1]);
  const int64_t width = shape[shape.size() - 1];
  const int64_t height = shape.size() > 3 ? shape[shape.size() - 2] : 1;
  for (int64_t at = 0; at < geometry.planes * geometry.output_plane(); ++at) {
    const int64_t plane = at / geometry.output_plane();
    const int64_t first = plane / shape[1] * inputs;  // Counted over all samples.
    geometry.for_each_tap(
        at % geometry.output_plane(), [&](int64_t input, const std::array<Term, 3>& terms) {
          const auto tap_on = [&](int axis) { return static_cast<int64_t>(terms[axis].weight); };
          const int64_t tap = (tap_on(0) * height + tap_on(1)) * width + tap_on(2);
          for (int64_t channel = first; channel < first + inputs; ++channel) {
            visit(channel * geometry.input_plane() + input,
                  (channel % shape[0] * shape[1] + plane % shape[1]) * taps + tap, at);
          }
        });
  }
}

Expected zeros(const Shape& shape) {
  Expected expected;
  expected.shape = shape;
  expected.values = expected.magnitudes = Values(element_count(shape));
  return expected;
}

void add_term(Expected& expected, int64_t at, double term) {
  expected.values[at] += term;
  expected.magnitudes[at] += std::abs(term);
}

template <class Value>
void keep_only(const std::vector<int64_t>& positions, std::vector<Value>& values) {
  if (values.empty()) return;
  for (std::size_t at = 0; at < positions.size(); ++at) values[at] = values[positions[at]];
  values.resize(positions.size());
}

}  // namespace

bool is_max_pooling(const Operator& op) {
  return std::holds_alternative<MaxPool>(op) || std::holds_alternative<AdaptiveMaxPool>(op);
}

Shape reference_output_shape(const Problem& problem) { return geometry_of(problem).output_shape; }

std::vector<int64_t> crop(const PerAxis<Range>& region, int axes, Shape& shape) {
  std::vector<int64_t> positions{0};
  for (int axis = 0; axis < shape.size(); ++axis) {
    const int spatial = axis - (shape.size() - axes);
    const Range whole{0, shape[axis]};
    const Range kept = spatial < 0 ? whole : region.value_or(spatial, whole);
    std::vector<int64_t> longer;
    for (const int64_t position : positions) {
      for (int64_t index = kept.begin; index < kept.end; ++index) {
        longer.push_back(position * whole.end + index);
      }
    }
    positions = std::move(longer);
    shape[axis] = kept.size();
  }
  return positions;
}

Expected reference_weight_gradient(const Problem& problem, const Values& input,
                                   const Values& gradient) {
  Expected expected = zeros(problem.weight_shape);
  for_each_product(problem, geometry_of(problem), [&](int64_t at, int64_t weight, int64_t output) {
    add_term(expected, weight, input[at] * gradient[output]);
  });
  return expected;
}

Expected reference_bias_gradient(const Problem& problem, const Values& gradient) {
  const int64_t channels = problem.weight_shape[1] * std::get<ConvTranspose>(problem.op).groups;
  const int64_t plane = geometry_of(problem).output_plane();
  Expected expected = zeros({channels});
  for (int64_t at = 0; at < std::ssize(gradient); ++at)
    add_term(expected, at / plane % channels, gradient[at]);
  return expected;
}

Expected reference(const Problem& problem, const Inputs& inputs) {
  const Geometry geometry = geometry_of(problem);
  const bool backward = problem.direction == Direction::backward;
  Expected expected;
  expected.shape = backward ? problem.input_shape : geometry.output_shape;
  if (std::holds_alternative<ConvTranspose>(problem.op) && backward) {
    expected = zeros(problem.input_shape);
    for_each_product(problem, geometry, [&](int64_t input, int64_t weight, int64_t output) {
      add_term(expected, input, inputs.weight[weight] * inputs.source[output]);
    });
  } else if (std::holds_alternative<ConvTranspose>(problem.op)) {
    Expected source;
    source.values = source.magnitudes = inputs.source;
    convolution(problem, geometry, source, inputs, expected);
  } else if (std::holds_alternative<InterpolateConv>(problem.op)) {
    const Problem resize = resize_before(problem);
    Expected resized;
    weighted_sum(resize, geometry_of(resize), inputs, resized);
    convolution(problem, geometry, resized, inputs, expected);
    const int64_t terms = element_count(problem.weight_shape) / problem.weight_shape[0];
    expected.slack = resized.slack * static_cast<double>(terms);
  } else if (!is_max_pooling(problem.op)) {
    weighted_sum(problem, geometry, inputs, expected);
  } else if (backward) {
    maximum_backward(geometry, inputs, expected);
  } else {
    maximum(problem, geometry, inputs, expected);
  }
  if (problem.output_region.given()) {
    const auto positions = crop(problem.output_region, spatial_axes(problem), expected.shape);
    keep_only(positions, expected.values);
    keep_only(positions, expected.magnitudes);
    keep_only(positions, expected.chosen);
    keep_only(positions, expected.indices);
  }
  return expected;
}

}  // namespace tilefold::test
