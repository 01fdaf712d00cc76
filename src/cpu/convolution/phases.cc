#include "cpu/convolution/phases.h"

#include <algorithm>

#include "cpu/convolution/product.h"

namespace tilefold::cpu::convolution {
namespace {

Panels make_panels(const Layer& layer) {
  const int64_t vectors = ceil_divide(layer.outputs, layer.lanes);
  const int64_t widest = block_vectors(vector_registers(layer.target), kMaxBlockRows - 2);
  // A phase's part of a panel is read once for every few rows, so it must stay in L2.
  const int64_t chunk = clamped(1024 / layer.product_of(&Axis::most_taps), 32, 256);
  return {.chunk = chunk_channels(layer, chunk),
          .width = ceil_divide(vectors, ceil_divide(vectors, widest)) * layer.lanes};
}

Estimate estimate(const Layer& layer, const Panels& panels, const TileSize& size) {
  const double samples = Count(size[kPlanes]);
  const double channels = Count(size[kChannels]);
  const double inputs = Count(layer.inputs);
  const double lanes = Count(layer.lanes);
  const double lane_bytes = Count(layer.lane_bytes);
  double tiles =
      Count(layer.groups) * pieces(layer.batch, samples) * pieces(layer.outputs, channels);
  double pairs = Count(layer.batch);
  double products = 1;  // Of a tile: one for each combination of the axes' runs.
  double runs = 0;      // A bound, summed over the axes.
  double phases = 0;
  std::array<double, 3> box{};
  std::array<double, 3> window{};
  for (int index = 0; index < kMaxSpatialAxes; ++index) {
    const Axis& axis = layer.axes[index];
    box[index] = Count(size[kDepth + index]);
    window[index] = std::min<double>(reach_of(axis, box[index]), Count(axis.input));
    const double count = pieces(axis.output, box[index]);
    const double axis_runs =
        std::min(box[index], Count(axis.phases) * (1 + 2 * Count(axis.most_taps - 1) / count));
    tiles *= count;
    pairs *= useful_pairs(axis);
    products *= axis_runs;
    runs += std::min(box[index], Count(axis.phases) * Count(2 * axis.most_taps + 1));
    phases += Count(axis.phases);
  }
  const double positions = box[0] * box[1] * box[2];
  const double window_positions = window[0] * window[1] * window[2];
  const double vectors = pieces(channels, lanes);
  const double chunks = pieces(inputs, panels.chunk);
  const double read_channels = panels.depthwise ? channels : Count(panels.chunk).value;
  const double staged = samples * window_positions * read_channels;
  const double sums = samples * positions * vectors * lanes;
  const double phase_taps = Count(layer.product_of(&Axis::most_taps));
  const double taps = Count(layer.product_of(&Axis::taps));
  const double panel =
      phase_taps * Count(panels.chunk) * std::min<double>(Count(panels.width), vectors * lanes);
  const auto pitch = [&](double count) {
    return Count(channel_pitch(static_cast<int64_t>(count), layer.lanes));
  };
  const double scratch =
      samples * (window_positions * pitch(read_channels) + positions * pitch(channels));
  const double bytes =
      (scratch + channels) * lane_bytes + 32 * samples * positions + 2 * sizeof(CellRun) * runs;
  const double working_bytes = (staged + sums + panel / 2) * lane_bytes;

  // The last tiles are smaller, so most terms count for the share of a full tile that they average.
  const double all_outputs = Count(layer.batch) * Count(layer.product_of(&Axis::output)) *
                             Count(layer.groups) * Count(layer.outputs);
  const double full_tiles = all_outputs / (samples * positions * channels);
  const double all_vectors = Count(layer.groups) * pieces(layer.outputs, lanes);
  const double term_cycles = panels.depthwise ? 1.3 : 0.5 + 0.2 * lanes / Count(panels.width);
  const double rows = Count(layer.batch) * Count(layer.product_of(&Axis::output));
  double cycles = pairs * (inputs * term_cycles + 0.3) * all_vectors;
  cycles +=
      rows * chunks * (2 * all_vectors + 4 * Count(layer.groups) * pieces(layer.outputs, channels));
  if (layer.outputs % layer.lanes != 0) {
    cycles += rows * chunks * Count(layer.groups) * partial_vector_cycles(layer);
  }

  // Each product reads its weights once more than its rows pay for.
  const double tile_weights = std::min(taps, products * phase_taps) * inputs * vectors * lanes;
  const double product_cycles = phase_taps * (inputs * vectors + 8 * chunks) +
                                chunks * (100 + 120 * pieces(channels, panels.width));
  cycles += tiles * (800 + 200 * phases + products * product_cycles +
                     spill_cycles(layer, tile_weights, tile_weights * lane_bytes + working_bytes));

  const bool last = layer.layout == Layout::channels_last;
  const bool in_place = last && size_of(layer.dtype) == layer.lane_bytes;
  const double all_read =
      panels.depthwise ? Count(layer.outputs) : Count(layer.groups * layer.inputs);
  double moves = memory_cycles(
      layer, staged * chunks,
      contiguous_run(layer, &Axis::input, window, panels.depthwise ? channels : inputs, all_read),
      Count(layer.batch) * Count(layer.product_of(&Axis::input)) * all_read);
  moves += memory_cycles(
      layer, samples * positions * channels,
      contiguous_run(layer, &Axis::output, box, channels, layer.groups * layer.outputs),
      all_outputs);
  const double passes = panels.depthwise ? 1 : pieces(channels, panels.width);
  moves += spill_cycles(
      layer, chunks * (staged * passes * Count(layer.product_of(&Axis::phases)) + 2 * sums),
      working_bytes);
  if (!last) {
    const double read_run = contiguous_run(layer, &Axis::input, window, 1, 1);
    const double written_run = contiguous_run(layer, &Axis::output, box, 1, 1);
    moves += samples * (chunks * window_positions / read_run *
                            transpose_cycles(layer, read_channels, read_run) +
                        positions / written_run * transpose_cycles(layer, channels, written_run));
  } else if (!in_place) {
    moves += row_copy_cycles(layer, samples * chunks * window_positions, read_channels) +
             row_copy_cycles(layer, samples * positions, channels);
  }
  if (layer.has_gaps()) moves += row_copy_cycles(layer, samples * positions, channels);
  cycles += full_tiles * moves;

  const double weights = taps * inputs * all_vectors * lanes;
  cycles += 0.5 * weights + 100 * Count(layer.groups) +
            spill_cycles(layer, 2 * weights, weights * lane_bytes);
  return {cycles, bytes};
}

TileRules tile_rules(const Layer& layer, const Panels& panels, Range samples) {
  TileRules rules{.largest = output_extent(layer), .smallest = {}, .unit = {1, 1, 1, 1, 1}};
  rules.unit[kChannels] = panels.depthwise ? layer.lanes : panels.width;
  rules.smallest = rules.unit;
  rules.smallest[kChannels] = lesser(rules.unit[kChannels], layer.outputs);
  rules.smallest[kPlanes] = samples.begin;
  rules.largest[kPlanes] = samples.end;
  return rules;
}

// A tile holds from `samples.begin` to `samples.end` samples, both included.
Admission admit(const Layer& layer, const Panels& panels, Range samples) {
  const auto schedule =
      find_schedule(layer, tile_rules(layer, panels, samples),
                    [&](const TileSize& size) { return estimate(layer, panels, size); });
  if (!schedule) return decline_large_tile();
  return Admitted{schedule->facts(layer), make_phases_kernel(layer, *schedule, panels),
                  schedule->cost_ns};
}

// What a tile of a few whole samples keeps in cache: a chunk of their inputs, a panel of their
// outputs, and the weights of one phase between the two. INT64_MAX if that overflows.
int64_t n2h_working_bytes(const Layer& layer, const Panels& panels) {
  const auto add = [](int64_t a, int64_t b) { return a > INT64_MAX - b ? INT64_MAX : a + b; };
  const int64_t sample = add(saturating_product(layer.product_of(&Axis::input), panels.chunk),
                             saturating_product(layer.product_of(&Axis::output), panels.width));
  const int64_t weights = layer.product_of(&Axis::most_taps) * panels.chunk * panels.width;
  return saturating_product(add(saturating_product(sample, lesser(layer.batch, 4)), weights),
                            layer.lane_bytes);
}

}  // namespace

Admission admit_phases(const Layer& layer) { return admit(layer, make_panels(layer), {1, 1}); }

bool phases_admits(const Layer& layer) {
  const Panels panels = make_panels(layer);
  return estimate(layer, panels, tile_rules(layer, panels, {1, 1}).smallest).bytes <= kMaxTileBytes;
}

Admission admit_n2h(const Layer& layer) {
  if (layer.batch < 2) return decline("needs a batch of 2 or more");
  const Panels panels = make_panels(layer);
  const int64_t required = n2h_working_bytes(layer, panels);
  if (required > layer.l2_bytes) {
    return decline("its working set needs {} bytes of cache, and {} are available{}", required,
                   layer.l2_bytes, layer.l2_bytes == 0 ? " (l2_bytes is unknown or 0)" : "");
  }
  Admission admission = admit(layer, panels, {2, layer.batch});
  if (auto* admitted = std::get_if<Admitted>(&admission)) {
    admitted->facts.push_back({"required_cache_bytes", required});
    admitted->facts.push_back({"available_cache_bytes", layer.l2_bytes});
  }
  return admission;
}

Admission admit_depthwise(const Layer& layer) {
  if (layer.inputs != 1 || layer.outputs != 1) {
    return decline("needs 1 input and 1 output channel a group, got {} and {}", layer.inputs,
                   layer.outputs);
  }
  Layer folded = layer;
  std::swap(folded.groups, folded.outputs);
  const Panels panels{.depthwise = true, .chunk = 1, .width = round_up(layer.groups, layer.lanes)};
  return admit(folded, panels, {1, layer.batch});
}

}  // namespace tilefold::cpu::convolution
