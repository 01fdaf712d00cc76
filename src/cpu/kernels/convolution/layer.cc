#include "cpu/kernels/convolution/layer.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace tilefold::cpu::convolution {
namespace {

LayerAxis make_backward_axis(const Work& work, int index) {
  const auto& convolution = std::get<Convolution>(work.kind);
  const int64_t taps = convolution.kernel[index];
  const int64_t dilation = taps == 1 ? 1 : convolution.dilation[index];
  return {.tensor_axis = index,
          .input = work.source_size[index],
          .output = work.result_size[index],
          .kernel = taps,
          .taps = taps,
          .dilation = dilation,
          .step = dilation,
          .most_taps = taps,
          .input_stride = work.result_size[index] == 1 ? 1 : convolution.stride[index],
          .input_origin = (taps - 1) * dilation - convolution.pad_before[index]};
}

LayerAxis make_axis(const Work& work, int index) {
  if (work.direction == Direction::backward) return make_backward_axis(work, index);
  const auto& convolution = std::get<Convolution>(work.kind);
  LayerAxis axis{.tensor_axis = index,
                 .input = work.source_size[index],
                 .output = work.result_size[index],
                 .kernel = convolution.kernel[index],
                 .stride = convolution.stride[index],
                 .dilation = convolution.dilation[index],
                 .pad = convolution.pad_before[index]};
  // Padding can cut off most of a kernel. One tap stays even if none reaches an output.
  const int64_t kernel = convolution.kernel[index];
  const int64_t last_start = (axis.input - 1) * axis.stride - axis.pad;
  axis.first_tap = clamped(ceil_divide(-last_start, axis.dilation), 0, kernel - 1);
  const int64_t end = ceil_divide(axis.output + axis.pad, axis.dilation);
  axis.taps = clamped(end, axis.first_tap + 1, kernel) - axis.first_tap;
  axis.pad -= axis.first_tap * axis.dilation;

  // One tap has no use for a dilation, nor one input for a stride: take those that are simplest.
  if (axis.taps == 1) axis.dilation = 1;
  if (axis.input == 1) axis.stride = axis.taps * axis.dilation;

  const int64_t common = std::gcd(axis.stride, axis.dilation);
  axis.period = axis.stride / common;
  axis.step = axis.dilation / common;
  axis.phases = lesser(axis.period, axis.taps);
  axis.most_taps = ceil_divide(axis.taps, axis.period);
  return axis;
}

bool is_idle(const LayerAxis& axis) { return axis.input == 1 && axis.output == 1; }

}  // namespace

Range LayerAxis::reach(Range outputs) const {
  const int64_t first = outputs.begin * input_stride + input_origin + pad;
  const int64_t last = first + (outputs.size() - 1) * input_stride;
  return {ceil_divide(first - (taps - 1) * dilation, stride), floor_divide(last, stride) + 1};
}

Range LayerAxis::window(Range outputs) const {
  const Range reached = reach(outputs);
  return {clamped(reached.begin, 0, input), clamped(reached.end, 0, input)};
}

void LayerAxis::find_runs(Range outputs, std::vector<CellRun>& runs) const {
  runs.clear();
  for (int64_t phase = 0; phase < phases; ++phase) {
    const int64_t count = taps_of(phase);
    const int64_t end = ceil_divide(outputs.end - output_of(phase, 0), stride);
    for (int64_t cell = ceil_divide(outputs.begin - output_of(phase, 0), stride); cell < end;) {
      // Tap t joins once the first tap is at input t * step, and leaves `input` inputs later.
      const int64_t at = input_of(cell, 0);
      const int64_t joined = at < 0 ? 0 : lesser(at / step + 1, count);
      const int64_t left = at < input ? 0 : lesser((at - input) / step + 1, count);
      const auto cell_at = [&](int64_t first) {
        return input_stride == 1 ? first - input_origin
                                 : ceil_divide(first - input_origin, input_stride);
      };
      int64_t next = end;
      if (joined < count) next = lesser(next, cell_at(joined * step));
      if (left < count) next = lesser(next, cell_at(left * step + input));
      runs.push_back({phase, {cell, next}, {left, joined}});
      cell = next;
    }
  }
}

bool Layer::has_gaps() const {
  return std::ranges::any_of(axes, [](const LayerAxis& axis) { return axis.phases < axis.stride; });
}

LayerView Layer::view(const Strided& tensor) const {
  LayerView result{tensor.data, size_of(dtype), tensor.strides[0], tensor.strides[1]};
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
    result.space[axis] = tensor.strides[2 + axes[axis].tensor_axis];
  }
  return result;
}

LayerView Layer::weight_view(const Strided& weight) const {
  LayerView result = view(weight);
  if (flips_taps) {
    result.data = result.at(0, 0, {axes[0].kernel - 1, axes[1].kernel - 1, axes[2].kernel - 1});
    for (int64_t& stride : result.space) stride = -stride;
  }
  result.data = result.at(0, 0, {axes[0].first_tap, axes[1].first_tap, axes[2].first_tap});
  if (weight_lists_outputs_first) std::swap(result.outer, result.channel);
  return result;
}

void Layer::load_bias(const Copier& widen, const Strided& bias, Range channels, void* to) const {
  std::memset(to, 0, round_up(channels.size(), lanes) * lane_bytes);
  if (bias.data == nullptr) return;
  widen(view(bias).at(0, channels.begin), to, {{channels.size(), bias.strides[1], 1}});
}

std::variant<Layer, Declined> make_layer(const Request& request) {
  const Work& work = request.work;
  const Target target = target_of(request.platform);
  if (target == Target::scalar) return decline("needs a vector target");
  if (work.source_elements() == 0) return decline("needs an input that is not empty");

  const int64_t groups = std::get<Convolution>(work.kind).groups;
  const int64_t lane_bytes = work.dtype == DType::float64 ? 8 : 4;
  Layer layer{.batch = work.batch,
              .groups = groups,
              .inputs = work.source_channels / groups,
              .outputs = work.result_channels / groups,
              .axes = {make_axis(work, 0), make_axis(work, 1), make_axis(work, 2)},
              .dtype = work.dtype,
              .layout = work.layout,
              .weight_lists_outputs_first = work.direction == Direction::backward,
              .flips_taps = work.direction == Direction::backward,
              .target = target,
              .lanes = vector_bytes(target) / lane_bytes,
              .lane_bytes = lane_bytes,
              .l2_bytes = integer_figure(request.platform, "l2_bytes"),
              .l3_bytes = integer_figure(request.platform, "l3_bytes"),
              .cores = greater(integer_figure(request.platform, "cores"), 1),
              .alternative = request.alternative};
  for (const int axis : {1, 2, 1}) {
    if (is_idle(layer.axes[axis])) std::swap(layer.axes[axis], layer.axes[axis - 1]);
  }
  constexpr int64_t kMaxTerms = int64_t{1} << 32;  // Keeps the sizes of panels from overflowing.
  if (layer.terms() > kMaxTerms) {
    return decline("sums at most {} products for an output, got {}", kMaxTerms, layer.terms());
  }
  return layer;
}

}  // namespace tilefold::cpu::convolution
