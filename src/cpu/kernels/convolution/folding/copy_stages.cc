#include "cpu/kernels/convolution/folding/copy_stages.h"

#include <cstring>

namespace tilefold::cpu::folding {

using convolution::Layer;

CopyStage::CopyStage(const Layer& layer, const Strided& tensor)
    : layer_(layer),
      tensor_(layer.view(tensor)),
      widen_(Copier::widening(layer.target, layer.dtype)),
      narrow_(Copier::narrowing(layer.target, layer.dtype)) {}

void LoadStage::run(const StageCall& call) {
  const auto& [data, extent, strides] = call.result.view;
  const Range channels = call.tile[kChannels];
  Tile box = call.tile;
  for (int64_t first = 0; first < lesser(repeats_, channels.size()); ++first) {
    box[kChannels].begin = (channels.begin + first) / repeats_;
    widen_(tensor_.at(box), data + first * layer_.lane_bytes,
           {{extent[kPlanes], tensor_.outer, strides[kPlanes]},
            {extent[kDepth], tensor_.space[0], strides[kDepth]},
            {extent[kHeight], tensor_.space[1], strides[kHeight]},
            {extent[kWidth], tensor_.space[2], strides[kWidth]},
            {ceil_divide(channels.size() - first, repeats_), tensor_.channel, repeats_}});
  }
}

StoreStage::StoreStage(const Layer& layer, const Strided& result, const Strided& bias)
    : CopyStage(layer, result),
      bias_(bias),
      add_bias_(bias_adder_for(layer.target, layer.lane_bytes)) {}

// The bias is repeated until it ends with a whole vector, unless it is long anyway.
int64_t StoreStage::bias_copies(int64_t channels) const {
  return channels % layer_.lanes == 0 || channels > 8 * layer_.lanes ? 1 : layer_.lanes;
}

int64_t StoreStage::scratch_bytes(const Tile& tile, const Tile& /*sources*/) {
  const int64_t channels = tile[kChannels].size();
  return (channels * bias_copies(channels) + layer_.lanes) * layer_.lane_bytes;
}

void StoreStage::run(const StageCall& call) {
  const View& sums = call.source.view;
  const auto& [data, extent, strides] = sums;
  if (bias_.data != nullptr) {
    layer_.load_bias(widen_, bias_, call.tile[kChannels], call.scratch);
    const bool holds_lanes =
        layer_.lane_bytes == sizeof(double) ? tensor_.holds<double>() : tensor_.holds<float>();
    if (holds_lanes && tensor_.channel == 1 && extent[kChannels] >= layer_.lanes) {
      return add_bias_into_result(call.tile, sums, call.scratch);
    }
    add_bias_in_link(sums, call.scratch);
  }
  narrow_(data, tensor_.at(call.tile),
          {{extent[kPlanes], strides[kPlanes], tensor_.outer},
           {extent[kDepth], strides[kDepth], tensor_.space[0]},
           {extent[kHeight], strides[kHeight], tensor_.space[1]},
           {extent[kWidth], strides[kWidth], tensor_.space[2]},
           {extent[kChannels], 1, tensor_.channel}});
}

// No two tiles overlap, so the link's contents are not needed again.
void StoreStage::add_bias_in_link(const View& sums, std::byte* bias) const {
  const int64_t channels = sums.extent[kChannels];
  const int64_t length = channels * bias_copies(channels);
  for (int64_t filled = channels; filled < length; filled *= 2) {
    std::memcpy(bias + filled * layer_.lane_bytes, bias, filled * layer_.lane_bytes);
  }
  const int64_t rows = product(sums.extent) / length;
  std::byte* const rest = sums.data + rows * length * layer_.lane_bytes;
  add_bias_({sums.data, bias, sums.data, length, rows, length});
  add_bias_({rest, bias, rest, product(sums.extent) % length, 1, 0});
}

void StoreStage::add_bias_into_result(const Tile& tile, const View& sums,
                                      const std::byte* bias) const {
  const std::byte* row = sums.data;
  for (int64_t sample = tile[kPlanes].begin; sample < tile[kPlanes].end; ++sample) {
    for (int64_t z = tile[kDepth].begin; z < tile[kDepth].end; ++z) {
      for (int64_t y = tile[kHeight].begin; y < tile[kHeight].end; ++y) {
        add_bias_({row, bias, tensor_.at(sample, tile[kChannels].begin, {z, y, tile[kWidth].begin}),
                   sums.extent[kChannels], sums.extent[kWidth], tensor_.space[2]});
        row += sums.strides[kHeight] * layer_.lane_bytes;
      }
    }
  }
}

}  // namespace tilefold::cpu::folding
