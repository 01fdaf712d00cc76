#include "cpu/convolution/positions.h"

#include <algorithm>

#include "cpu/convolution/phases.h"
#include "cpu/convolution/product.h"

namespace tilefold::cpu::convolution {
namespace {

Estimate estimate(const Layer& layer, int64_t chunk, const TileSize& size) {
  const auto& [depth, height, width] = layer.axes;
  const double channels = Count(size[kChannels]);
  const double lanes = Count(layer.lanes);
  const double lane_bytes = Count(layer.lane_bytes);
  const double inputs = Count(layer.inputs);
  const double chunks = pieces(inputs, chunk);
  const std::array<double, 3> box{Count(size[kDepth]), Count(size[kHeight]), Count(size[kWidth])};
  std::array<double, 3> window{};
  double tiles = Count(layer.batch * layer.groups) * pieces(layer.outputs, channels);
  for (int index = 0; index < kMaxSpatialAxes; ++index) {
    const Axis& axis = layer.axes[index];
    window[index] = std::min<double>(reach_of(axis, box[index]), Count(axis.input));
    tiles *= pieces(axis.output, box[index]);
  }

  // Phases that start in different cells make a plane longer by as much as they lie apart.
  const auto lag = [](const Axis& axis) {
    const int64_t last = axis.output_of(axis.phases - 1, 0);
    return Count(floor_divide(last, axis.stride) - floor_divide(-axis.pad, axis.stride)).value;
  };
  const double rows = pieces(box[1], height.stride);
  const double cells = pieces(box[2], width.stride);
  const double staged_rows = reach_of(height, rows * Count(height.stride));
  const double widest = reach_of(width, cells * Count(width.stride));
  const double pitch =
      box[2] >= Count(width.output) ? std::max(cells, (widest + window[2]) / 2) : widest;
  const double spread = lag(height) * widest + lag(width);
  const double phases = Count(height.phases) * Count(width.phases);
  const double planes = box[0] * Count(height.stride) * Count(width.stride) * channels;
  const double staged = Count(chunk) * (window[0] * ((staged_rows + 1) * widest + lanes) + lanes);
  const double sums = planes * (rows * widest + 2 * spread + 3 * lanes);
  const double working_bytes = (staged + sums) * lane_bytes;
  const double bytes = working_bytes + phases * (channels * (lanes * lane_bytes + 32) + 64) +
                       2 * sizeof(CellRun) * box[0];

  // Taps along a row load vectors that straddle cache lines, and few rows share each load.
  const bool uneven_rows = height.taps_of(height.phases - 1) != height.most_taps;
  const bool uneven_cells = width.taps_of(width.phases - 1) != width.most_taps;
  const double bundles = (uneven_rows ? 2 : 1) * (uneven_cells ? 2 : 1);
  const double sharing = std::min(phases * channels / bundles, 6.0);
  const double taps = Count(height.taps) * Count(width.taps);
  const bool shifted = taps > phases;
  const double inner = layer.inputs == 1 ? Count(width.most_taps) : Count(chunk);
  // With 16 registers a block reads only one cache line of each channel at a time.
  const double narrow_block = vector_registers(layer.target) < 32 ? 0.12 * Count(chunk) / 64 : 0;
  const double term_cycles =
      0.5 + narrow_block + (shifted ? 0.7 : 0.4) / sharing + 1 / (inner * sharing);
  const double vectors = pieces((rows - 1) * pitch + cells + spread / bundles, lanes);
  const double depth_taps = useful_pairs(depth) / Count(depth.output);
  const double slice_terms = depth_taps * taps * inputs * channels;
  double cycles = box[0] * (vectors * (slice_terms * term_cycles + 2 * chunks * phases * channels) +
                            0.5 * slice_terms + chunks * bundles * 200);

  const double read_run =
      contiguous_run(layer, &Axis::input, window, chunk, layer.groups * layer.inputs);
  const double read = inputs * window[0] * window[1] * window[2];
  const double written = channels * box[0] * box[1] * box[2];
  const double all_inputs =
      Count(layer.batch * layer.groups) * inputs * Count(layer.product_of(&Axis::input));
  const double all_outputs =
      Count(layer.batch * layer.groups * layer.outputs) * Count(layer.product_of(&Axis::output));
  cycles += memory_cycles(layer, read, read_run, all_inputs) +
            memory_cycles(
                layer, written,
                contiguous_run(layer, &Axis::output, box, channels, layer.groups * layer.outputs),
                all_outputs);
  // Rows without a border join into one.
  const double read_row =
      pitch <= window[2] && box[2] >= Count(width.output) ? window[1] * window[2] : window[2];
  const double written_row = pitch <= cells && height.stride == 1 && size[kWidth] >= width.output &&
                                     width.output % width.stride == 0
                                 ? rows * cells
                                 : cells;
  const double written_rows = box[0] * box[1] * cells / written_row;
  if (layer.layout == Layout::channels_first) {
    cycles += row_copy_cycles(layer, read / read_row, read_row) +
              channels * written_rows * transpose_cycles(layer, width.stride, written_row);
  } else {
    // Part of a position's channels can only be moved in whole squares.
    const double read_channels =
        layer.groups == 1 ? Count(chunk).value : std::max<double>(Count(chunk), lanes);
    const bool dense = channels == Count(layer.groups * layer.outputs);
    cycles += read / read_row / Count(chunk) * transpose_cycles(layer, read_channels, read_row);
    cycles += written_rows *
              (dense ? transpose_cycles(layer, channels * Count(width.stride), written_row)
                     : Count(width.stride) *
                           transpose_cycles(layer, std::max(channels, lanes), written_row));
  }
  if (width.output % width.stride != 0)
    cycles += 4 * channels * box[0] * box[1] * Count(width.output % width.stride) /
              pieces(width.output, box[2]);
  if (layer.has_gaps()) cycles += sums / 2;
  const double weights = Count(layer.product_of(&Axis::taps)) * inputs * channels;
  cycles += spill_cycles(layer, 2 * chunks * (staged + sums), working_bytes) +
            spill_cycles(layer, weights, weights * lane_bytes + working_bytes);

  const double all_weights = weights / channels * Count(layer.groups * layer.outputs);
  return {all_outputs / written * cycles + tiles * (1500 + 300 * chunks + 10 * phases * channels) +
              0.8 * all_weights + spill_cycles(layer, 2 * all_weights, all_weights * lane_bytes),
          bytes};
}

}  // namespace

Admission admit_positions(const Layer& layer) {
  if (!phases_admits(layer)) return decline_large_tile();
  TileRules rules{.largest = output_extent(layer),
                  .smallest = {},
                  .unit = {1, 1, layer.axes[1].stride, layer.axes[2].stride, 1}};
  rules.largest[kPlanes] = 1;
  rules.smallest = rules.unit;
  // A strip of a chunk's inputs should stay in L1 while every output channel reads it.
  const int64_t chunk = chunk_channels(layer, 64);
  const auto schedule = find_schedule(
      layer, rules, [&](const TileSize& size) { return estimate(layer, chunk, size); });
  if (!schedule) return decline_large_tile();
  return Admitted{schedule->facts(layer), make_positions_kernel(layer, *schedule, chunk),
                  schedule->cost_ns};
}

}  // namespace tilefold::cpu::convolution
