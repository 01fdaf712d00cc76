#include "cpu/kernels/convolution/panel_packer.h"

#include <array>
#include <cstring>

namespace tilefold::cpu::convolution {
namespace {

void pack_panel(const Layer& layer, const PanelOrder& order, const LayerView& weight, int64_t panel,
                std::byte* to) {
  const int64_t first_output = panel % order.count * order.width;
  const int64_t first_input = panel / order.count % order.chunks * order.chunk;
  const int64_t group = panel / order.count / order.chunks;
  const int64_t outputs = lesser(order.width, layer.outputs - first_output);
  // Spare lanes are multiplied too, and stray subnormals in them would be slow.
  if (outputs % layer.lanes != 0) std::memset(to, 0, order.size * layer.lane_bytes);
  const std::byte* from = layer.weight_lists_outputs_first
                              ? weight.at(first_input, group * layer.outputs + first_output)
                              : weight.at(group * layer.inputs + first_input, first_output);
  // Flipped taps are read forward and written backward, which vectors can do.
  std::array<CopyAxis, kMaxSpatialAxes> taps;
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
    CopyAxis& along = taps[axis];
    along = {layer.axes[axis].taps, weight.space[axis], order.tap_strides[axis]};
    if (along.from >= 0) continue;
    from += (along.extent - 1) * along.from * weight.element_bytes;
    to += (along.extent - 1) * along.to * layer.lane_bytes;
    along = {along.extent, -along.from, -along.to};
  }
  const CopyAxis inputs{lesser(order.chunk, layer.inputs - first_input), weight.outer, order.width};
  Copier::widening(layer.target, layer.dtype)(
      from, to, {taps[0], taps[1], taps[2], inputs, {outputs, weight.channel, 1}});
}

}  // namespace

PanelOrder::PanelOrder(const Layer& layer, const Panels& panels)
    : Panels(panels),
      chunks(ceil_divide(layer.inputs, chunk)),
      count(ceil_divide(layer.outputs, width)),
      tap_strides{layer.axes[1].taps * layer.axes[2].taps * chunk * width,
                  layer.axes[2].taps * chunk * width, chunk * width},
      size(layer.axes[0].taps * tap_strides[0]) {}

void pack_panels(const Layer& layer, const PanelOrder& order, const Strided& weight, Range panels,
                 void* to) {
  LayerView view = layer.weight_view(weight);
  if (order.depthwise) view.channel = weight.strides[0];
  for (int64_t index = 0; index < panels.size(); ++index) {
    pack_panel(layer, order, view, panels.begin + index,
               static_cast<std::byte*>(to) + index * order.size * layer.lane_bytes);
  }
}

bool packs_in_tiles(const Layer& layer, const PanelOrder& order, const Tiling& tiling) {
  const double panel_bytes = Count(order.size) * Count(layer.lane_bytes);
  constexpr double kMaxBytes = 5 << 18;
  if (order.depthwise || pieces(tiling.size[kChannels], order.width) * panel_bytes > kMaxBytes) {
    return false;
  }
  // The allocator takes a block of this size from the system each time, and its page faults then
  // cost as much as packing it several times.
  constexpr double kFreshBlockBytes = 32 << 20;
  const double all_bytes = Count(layer.groups * order.chunks * order.count) * panel_bytes;
  return tiling.count() / tiling.pieces(kChannels) <= (all_bytes < kFreshBlockBytes ? 1 : 4);
}

}  // namespace tilefold::cpu::convolution
