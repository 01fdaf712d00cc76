#include "cpu/kernels/convolution/planning.h"

#include <algorithm>
#include <cmath>

#include "cpu/engine/threads.h"
#include "cpu/kernels/convolution/lookahead.h"

namespace tilefold::cpu::convolution {
namespace {

// Large servers report the sum of their slices, which is more than any one core can use.
constexpr int64_t kUsableL3Bytes = int64_t{32} << 20;

}  // namespace

std::vector<Fact> facts_of(const TileChoice& choice, const Layer& layer) {
  const auto& [tiling, threads, cost, tile_bytes] = choice;
  Tiling shown = tiling;
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
    shown.extent[kDepth + layer.axes[axis].tensor_axis] = tiling.extent[kDepth + axis];
    shown.size[kDepth + layer.axes[axis].tensor_axis] = tiling.size[kDepth + axis];
  }
  if (layer.groups > 1) {
    shown.extent[kChannels] = layer.groups * round_up(layer.outputs, tiling.size[kChannels]);
  }
  std::vector<Fact> facts;
  describe(shown, threads, facts);
  facts.push_back({"scratch_bytes", static_cast<int64_t>(tile_bytes)});
  cost.describe(threads, facts);
  if (layer.alternative) cost.describe_counts(facts);
  facts.push_back({"index_bits", int64_t{64}});
  facts.push_back({"phases", layer.product_of(&LayerAxis::phases)});
  return facts;
}

TileSize output_extent(const Layer& layer) {
  const auto& [depth, height, width] = layer.axes;
  return {layer.batch, depth.output, height.output, width.output, layer.outputs};
}

std::optional<TileChoice> find_layer_tile(
    const Layer& layer, TileRules rules, const std::function<Estimate(const TileSize&)>& estimate) {
  rules.extent = output_extent(layer);
  rules.groups = layer.groups;
  rules.most_bytes = kMaxLayerTileBytes;
  return find_tile(rules, layer.cores, layer.alternative, estimate);
}

Declined decline_large_tile() {
  return decline("its smallest tile needs more than {} bytes of scratch", kMaxLayerTileBytes);
}

double window_elements(const Layer& layer) {
  double elements = 1;
  for (const LayerAxis& axis : layer.axes) {
    elements *= std::min<double>(reach_of(axis, 1), Count(axis.input));
  }
  return elements;
}

int64_t chunk_channels(const Layer& layer, int64_t most) {
  const double window_bytes = window_elements(layer) * Count(layer.lane_bytes);
  const auto fitting = static_cast<int64_t>(kWideWindowBytes / window_bytes);
  // Each chunk's sum is rounded once, so accuracy limits the number of chunks.
  const int64_t least = greater(ceil_divide(layer.inputs, kMaxProducts), fitting > 0 ? 16 : 1);
  const int64_t limit = greater(lesser(most, fitting), least);
  if (layer.inputs <= limit) return layer.inputs;
  const int64_t even = ceil_divide(layer.inputs, ceil_divide(layer.inputs, limit));
  return even > 8 ? round_up(even, 16) : even;
}

double pieces(Count extent, Count size) {
  // Without SSE4.1, `std::ceil` is a call, and this is most of what planning does.
  const auto whole = static_cast<double>(static_cast<int64_t>(std::min(extent / size, 0x1p62)));
  return whole * size < extent ? whole + 1 : whole;
}

double useful_pairs(const LayerAxis& axis) {
  const double taps = Count(axis.taps);
  return std::min(Count(axis.input) * taps, pieces(axis.output, axis.stride) * taps);
}

double reach_of(const LayerAxis& axis, Count outputs) {
  return pieces(
      (outputs - 1) * Count(axis.input_stride) + Count((axis.taps - 1) * axis.dilation + 1),
      axis.stride);
}

void count_transposition(const Tally& tally, const Layer& layer, Count rows, Count columns) {
  const double lanes = Count(layer.lanes);
  if (rows <= 1) return count_row_copies(tally, layer, 1, columns);
  if (columns <= 1 || rows * columns <= kFewElements) {
    return tally.add(CostTerm::stage_element, rows * columns);
  }
  if (2 * rows <= lanes) {
    tally.add(CostTerm::stage_permute, pieces(columns, lanes) * rows * (1 + rows));
    if (columns < lanes) tally.add(CostTerm::stage_partial_vector, 2 * rows);
    return;
  }
  const double vectors = pieces(rows, lanes) * pieces(columns, lanes) * lanes;
  tally.add(CostTerm::stage_transposed_vector, vectors);
  if (std::min<double>(rows, columns) < lanes) tally.add(CostTerm::stage_partial_vector, vectors);
}

void count_layout_change(const Tally& tally, const Layer& layer, int64_t LayerAxis::* extent,
                         const std::array<double, 3>& box, Count positions, Count channels) {
  const double run = contiguous_run(layer, extent, box, 1, 1);
  const Tally each_run = tally.times(positions / run);
  // In the tensor, the positions of small whole planes take turns as few channels do in scratch.
  if (run < channels && run >= Count(layer.product_of(extent))) {
    return count_transposition(each_run, layer, run, channels);
  }
  count_transposition(each_run, layer, channels, run);
}

void count_row_copies(const Tally& tally, const Layer& layer, Count rows, Count length) {
  tally.add(CostTerm::copy_vector, rows * pieces(length, layer.lanes));
}

double contiguous_run(const Layer& layer, int64_t LayerAxis::* extent,
                      const std::array<double, 3>& box, Count channels, Count all_channels) {
  const bool last = layer.layout == Layout::channels_last;
  double run = last ? channels.value : 1;
  if (last && channels < all_channels) return run;
  for (int axis = kMaxSpatialAxes - 1; axis >= 0; --axis) {
    run *= box[axis];
    if (box[axis] < Count(layer.axes[axis].*extent)) return run;
  }
  return last ? run : run * channels;
}

void count_memory(const Tally& tally, const Layer& layer, Count elements, Count run,
                  Count tensor_elements) {
  if (!layer.is_distant(tensor_elements)) return;
  const double element_bytes = size_of(layer.dtype);
  tally.add(CostTerm::memory_byte, elements * element_bytes);
  const double runs = elements / std::max(run.value, 4.0);
  tally.add(CostTerm::memory_run, runs);
  // The last cache is shared with the other tensor, and with other cores' work.
  const int64_t last_cache =
      layer.l3_bytes == 0 ? kUsableL3Bytes : lesser(layer.l3_bytes, kUsableL3Bytes);
  if (tensor_elements * element_bytes < 0.4 * Count(last_cache)) return;
  tally.add(CostTerm::waited_run, runs);
  if (is_fetched_ahead(layer, elements, run)) return;
  tally.add(CostTerm::waited_byte, elements * element_bytes);
}

void count_packing(const Tally& tally, const Layer& layer, Count lanes) {
  tally.add(CostTerm::packed_weight, lanes);
  count_spills(tally, layer, 2 * lanes, lanes * Count(layer.lane_bytes));
}

void count_spills(const Tally& tally, const Layer& layer, Count lanes, Count bytes) {
  // The tensors' own lines pass through the cache too.
  const double missed = 1 - 0.4 * Count(layer.cache_bytes()) / bytes;
  if (missed > 0) tally.add(CostTerm::product_spilled_vector, missed * lanes / Count(layer.lanes));
}

}  // namespace tilefold::cpu::convolution
