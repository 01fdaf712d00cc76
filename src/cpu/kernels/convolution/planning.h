// How a convolution template finds its tile: what they share in pricing one.
//
// No sum's order depends on the tile, so the number of cores may change the tile freely. It does
// not change the price by which templates are compared.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "cpu/engine/tile_search.h"
#include "cpu/kernels/convolution/layer.h"
#include "plan/tiling.h"

namespace tilefold::cpu::convolution {

// Leaves room, within a thread's 8 MiB, for the list of a sum's terms.
inline constexpr double kMaxLayerTileBytes = 3 << 20;
inline constexpr int64_t kMaxSegments = int64_t{1} << 16;  // In that list.

// Tiles have the axes (samples, the layer's three, output channels of a group).
TileSize output_extent(const Layer& layer);

// The engine's search, for the layer's result, groups and cores.
std::optional<TileChoice> find_layer_tile(const Layer& layer, TileRules rules,
                                          const std::function<Estimate(const TileSize&)>& estimate);
std::vector<Fact> facts_of(const TileChoice& choice, const Layer& layer);

Declined decline_large_tile();

// How much of an input channel lies between the first and the last tap of one output.
double window_elements(const Layer& layer);
// Beyond this, scratch holds the windows of too few channels.
inline constexpr double kWideWindowBytes = 128 << 10;

// How many input channels to take at a time: equal chunks of at most `most`, and fewer where the
// taps of a single output span much of the input.
int64_t chunk_channels(const Layer& layer, int64_t most);

// Rows an odd number of vectors apart do not crowd into the same sets of the cache.
inline int64_t spread_pitch(int64_t length, int64_t lanes) {
  return (ceil_divide(length, lanes) | 1) * lanes;
}

// Terms of the estimates, for any type that converts to double.
struct Count {
  template <class Number>
  Count(Number number) : value(static_cast<double>(number)) {}  // NOLINT(google-explicit-*)
  operator double() const { return value; }                     // NOLINT(google-explicit-*)
  double value;
};

double pieces(Count extent, Count size);
// The pairs of an input and a tap that reach an output, roughly.
double useful_pairs(const LayerAxis& axis);
// The most inputs that this many outputs would read if the input had no ends.
double reach_of(const LayerAxis& axis, Count outputs);
// Moving a matrix through a `Copier` that transposes it, or that copies rows of this length. A few
// `rows` are cheap, since at one end their elements take turns in one stretch of memory.
void count_transposition(const Tally& tally, const Layer& layer, Count rows, Count columns);
void count_row_copies(const Tally& tally, const Layer& layer, Count rows, Count length);
// Moving so many positions, in boxes of this size, between a channels-first tensor and
// channels-last scratch.
void count_layout_change(const Tally& tally, const Layer& layer, int64_t LayerAxis::* extent,
                         const std::array<double, 3>& box, Count positions, Count channels);
// How many elements lie together in memory, of a box in a dense tensor of the layer's layout.
double contiguous_run(const Layer& layer, int64_t LayerAxis::* extent,
                      const std::array<double, 3>& box, Count channels, Count all_channels);
// Reading or writing this many elements of a tensor of `tensor_elements`, in runs of `run`.
void count_memory(const Tally& tally, const Layer& layer, Count elements, Count run,
                  Count tensor_elements);
// Packing a weight into this many lanes.
void count_packing(const Tally& tally, const Layer& layer, Count lanes);
// Passing over this many lanes of a working set of `bytes`, beyond the time it takes from L2.
void count_spills(const Tally& tally, const Layer& layer, Count lanes, Count bytes);

}  // namespace tilefold::cpu::convolution
