// The templates whose lanes run along channels: one kernel, tiled in three ways.
//
// The outputs of a tile that have the same phase and the same taps inside the input are the rows of
// one product, wherever they lie. So borders need neither padding nor masks, and only the products
// of the definition are ever formed. Tensors that are channels-last and of the sums' type are used
// where they lie; of any other, a tile at a time passes through scratch.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "cpu/engine/stage.h"
#include "cpu/kernels/convolution/layer.h"
#include "cpu/kernels/convolution/planning.h"

namespace tilefold::cpu::convolution {

// A tile lies inside one sample.
Admission admit_phases(const Layer& layer);
// Whether `admit_phases` would admit the layer, without the search for a tile.
bool phases_admits(const Layer& layer);
// The batch is one more axis of the image, so a tile spans many small samples.
Admission admit_n2h(const Layer& layer);
// One channel a group. Lanes run along the groups, each with an input of its own.
Admission admit_depthwise(const Layer& layer);

// The weight is packed as [group][chunk][panel][tap][input in chunk][output in panel].
struct Panels {
  bool depthwise = false;  // The layer then has one group, one input, and the groups as outputs.
  int64_t chunk = 1;       // Input channels that are staged and summed at a time.
  int64_t width = 1;       // Output channels: whole vectors.
  // Where one output's taps lie too far apart to stage all between them, a product takes only this
  // many along each axis, and its inputs are staged for it alone.
  std::optional<Sizes> taps_at_once{};
};

// The inputs along an axis that `taps` taps of one phase read for this many outputs.
inline int64_t span_of_taps(const LayerAxis& axis, int64_t taps, int64_t outputs) {
  return ceil_divide(outputs, axis.stride) + (taps - 1) * axis.step;
}

// From one position to the next in scratch. Few channels stay dense, which interleaves fastest.
inline int64_t channel_pitch(int64_t channels, int64_t lanes) {
  if (2 * channels <= lanes) return channels;
  return channels < 8 * lanes ? round_up(channels, lanes) : spread_pitch(channels, lanes);
}

// A depthwise layer must already have its groups as outputs.
Panels make_panels(const Layer& layer, bool depthwise = false);
// A tile holds from `samples.begin` to `samples.end` samples, both included.
TileRules tile_rules(const Layer& layer, const Panels& panels, Range samples);
Estimate estimate_phases(const Layer& layer, const Panels& panels, const TileSize& size);

// It runs alone, or lends its stage to a chain.
class PhasesKernel : public Kernel {
 public:
  // Gives `buffers` a packed weight that lives as long as the answer, unless it has one or the
  // tiles will pack their own parts.
  [[nodiscard]] virtual std::shared_ptr<const detail::Packing> pack_for_run(
      Buffers& buffers, const RunOptions& options) const = 0;
  // The stage refers to `buffers`.
  virtual std::unique_ptr<Stage> make_stage(const Buffers& buffers) const = 0;
};

std::shared_ptr<const PhasesKernel> make_phases_kernel(const Layer& layer, const TileChoice& choice,
                                                       const Panels& panels);

}  // namespace tilefold::cpu::convolution
