#include "cpu/kernels/convolution/positions.h"

#include <algorithm>

#include "cpu/kernels/convolution/phases.h"
#include "cpu/kernels/convolution/product.h"

namespace tilefold::cpu::convolution {
namespace {

// Phases that start in different cells make a plane longer by as much as they lie apart.
double lag(const LayerAxis& axis) {
  const int64_t last = axis.output_of(axis.phases - 1, 0);
  return Count(floor_divide(last, axis.stride) - floor_divide(-axis.pad, axis.stride));
}

// The figures of one size of tile, and the counts that follow from them.
class PositionsModel {
 public:
  PositionsModel(const Layer& layer, int64_t chunk, const TileSize& size)
      : layer_(layer),
        height_(layer.axes[1]),
        width_(layer.axes[2]),
        chunk_(Count(chunk)),
        chunks_(pieces(layer.inputs, chunk)),
        channels_(Count(size[kChannels])),
        phases_(Count(height_.phases) * Count(width_.phases)),
        box_{Count(size[kDepth]), Count(size[kHeight]), Count(size[kWidth])},
        rows_(pieces(box_[1], height_.stride)),
        cells_(pieces(box_[2], width_.stride)),
        has_whole_rows_(size[kWidth] >= width_.output),
        tiles_(Count(layer.batch * layer.groups) * pieces(layer.outputs, channels_)) {
    for (int index = 0; index < kMaxSpatialAxes; ++index) {
      const LayerAxis& axis = layer.axes[index];
      window_[index] = std::min<double>(reach_of(axis, box_[index]), Count(axis.input));
      tiles_ *= pieces(axis.output, box_[index]);
    }
    const double lanes = Count(layer.lanes);
    const double staged_rows = reach_of(height_, rows_ * Count(height_.stride));
    const double widest = reach_of(width_, cells_ * Count(width_.stride));
    pitch_ = has_whole_rows_ ? std::max(cells_, (widest + window_[2]) / 2) : widest;
    spread_ = lag(height_) * widest + lag(width_);
    const double planes = box_[0] * Count(height_.stride) * Count(width_.stride) * channels_;
    staged_ = chunk_ * (window_[0] * ((staged_rows + 1) * widest + lanes) + lanes);
    sums_ = planes * (rows_ * widest + 2 * spread_ + 3 * lanes);
  }

  Estimate estimate() const {
    const double tables =
        phases_ * (channels_ * (Count(layer_.lanes * layer_.lane_bytes) + 32) + 64) +
        2 * sizeof(CellRun) * box_[0];
    Estimate estimate{Cost(layer_.target), working_bytes() + tables};
    const Tally each_tile(estimate.cost, tiles_);
    each_tile.add(CostTerm::convolution_tile);
    each_tile.add(CostTerm::positions_row, phases_ * channels_);
    // The last tiles are smaller, so the rest counts for the share of a full tile that they
    // average.
    const Tally each_full_tile(estimate.cost, all_outputs() / written());
    count_products(each_full_tile.times(box_[0]));
    count_traffic(each_full_tile);
    count_copies(each_full_tile);
    count_packing(Tally(estimate.cost), layer_,
                  weights_per_channel() * Count(layer_.groups * layer_.outputs));
    return estimate;
  }

 private:
  double read() const { return Count(layer_.inputs) * window_[0] * window_[1] * window_[2]; }
  double written() const { return channels_ * box_[0] * box_[1] * box_[2]; }
  double all_outputs() const {
    return Count(layer_.batch * layer_.groups * layer_.outputs) *
           Count(layer_.product_of(&LayerAxis::output));
  }
  double weights_per_channel() const {
    return Count(layer_.product_of(&LayerAxis::taps)) * Count(layer_.inputs);
  }
  double working_bytes() const { return (staged_ + sums_) * Count(layer_.lane_bytes); }

  // For one slice of the depth.
  void count_products(const Tally& slice) const {
    const LayerAxis& depth = layer_.axes[0];
    const bool uneven_rows = height_.taps_of(height_.phases - 1) != height_.most_taps;
    const bool uneven_cells = width_.taps_of(width_.phases - 1) != width_.most_taps;
    const double bundles = (uneven_rows ? 2 : 1) * (uneven_cells ? 2 : 1);
    const double taps = Count(height_.taps) * Count(width_.taps);
    const double terms =
        useful_pairs(depth) / Count(depth.output) * taps * Count(layer_.inputs) * channels_;
    const double vectors = pieces((rows_ - 1) * pitch_ + cells_ + spread_ / bundles, layer_.lanes);
    const double adds = terms * vectors;
    slice.add(CostTerm::product_multiply_add, adds);
    const double rows = phases_ * channels_ / bundles;
    const int64_t widest =
        block_vectors(vector_registers(layer_.target),
                      static_cast<int64_t>(std::min<double>(rows, kMaxBlockRows)));
    const double strips = pieces(vectors, widest);
    slice.add(CostTerm::product_load, adds / std::min(rows, 6.0) + terms * strips);
    slice.add(CostTerm::product_block, chunks_ * bundles * pieces(rows, 6) * strips);
    slice.add(CostTerm::product_result_vector, vectors * chunks_ * phases_ * channels_);
    slice.add(CostTerm::product_call, 2 * chunks_ * bundles);
  }

  void count_traffic(const Tally& tile) const {
    const int64_t all_read = layer_.groups * layer_.inputs;
    count_memory(tile.times(chunks_), layer_, read() / chunks_,
                 contiguous_run(layer_, &LayerAxis::input, window_, chunk_, all_read),
                 Count(layer_.batch * all_read) * Count(layer_.product_of(&LayerAxis::input)));
    count_memory(
        tile, layer_, written(),
        contiguous_run(layer_, &LayerAxis::output, box_, channels_, layer_.groups * layer_.outputs),
        all_outputs());
    const double weights = weights_per_channel() * channels_;
    count_spills(tile, layer_, 2 * chunks_ * (staged_ + sums_), working_bytes());
    count_spills(tile, layer_, weights, weights * Count(layer_.lane_bytes) + working_bytes());
  }

  void count_copies(const Tally& tile) const {
    const double lanes = Count(layer_.lanes);
    const int64_t odd_outputs = width_.output % width_.stride;
    // Rows without a border join into one.
    const bool reads_join = has_whole_rows_ && pitch_ <= window_[2];
    const bool writes_join =
        has_whole_rows_ && pitch_ <= cells_ && height_.stride == 1 && odd_outputs == 0;
    const double read_row = reads_join ? window_[1] * window_[2] : window_[2];
    const double written_row = writes_join ? rows_ * cells_ : cells_;
    const Tally each_written_row = tile.times(box_[0] * box_[1] * cells_ / written_row);
    if (layer_.layout == Layout::channels_first) {
      count_row_copies(tile, layer_, read() / read_row, read_row);
      count_transposition(each_written_row.times(channels_), layer_, width_.stride, written_row);
    } else {
      // Part of a position's channels can only be moved in whole squares.
      count_transposition(tile.times(read() / read_row / chunk_), layer_,
                          layer_.groups == 1 ? chunk_ : std::max(chunk_, lanes), read_row);
      if (channels_ == Count(layer_.groups * layer_.outputs)) {
        count_transposition(each_written_row, layer_, channels_ * Count(width_.stride),
                            written_row);
      } else {
        const bool few = channels_ == 1 || channels_ * written_row <= kFewElements;
        const Tally each_place = each_written_row.times(Count(width_.stride));
        if (few) each_place.add(CostTerm::stage_element, channels_ * written_row);
        if (!few) count_transposition(each_place, layer_, std::max(channels_, lanes), written_row);
      }
    }
    tile.add(CostTerm::stage_element,
             channels_ * box_[0] * box_[1] * Count(odd_outputs) / pieces(width_.output, box_[2]));
    if (layer_.has_gaps()) count_row_copies(tile, layer_, 1, sums_);
  }

  const Layer& layer_;
  const LayerAxis& height_;
  const LayerAxis& width_;
  double chunk_;
  double chunks_;
  double channels_;
  double phases_;                   // Of the height and the width.
  std::array<double, 3> box_;       // Of outputs.
  std::array<double, 3> window_{};  // Of inputs.
  double rows_;                     // Of cells.
  double cells_;                    // In a row.
  bool has_whole_rows_;
  double tiles_;
  double pitch_ = 0;   // From one row of a staged plane to the next.
  double spread_ = 0;  // From the start of a plane's first phase to that of its last.
  double staged_ = 0;  // Lanes.
  double sums_ = 0;
};

}  // namespace

Admission admit_positions(const Layer& layer) {
  if (!phases_admits(layer)) return decline_large_tile();
  // A sum is listed as a segment for each tap or, with one input channel, for each row of taps.
  const int64_t segments =
      layer.product_of(&LayerAxis::most_taps) / (layer.inputs == 1 ? layer.axes[2].most_taps : 1);
  if (segments > kMaxSegments) {
    return decline("lists at most {} taps for an output, got {}", kMaxSegments, segments);
  }
  TileRules rules{.largest = output_extent(layer),
                  .smallest = {},
                  .unit = {1, 1, layer.axes[1].stride, layer.axes[2].stride, 1}};
  rules.largest[kPlanes] = 1;
  rules.smallest = rules.unit;
  // A strip of a chunk's inputs should stay in L1 while every output channel reads it.
  const int64_t chunk = chunk_channels(layer, 64);
  const auto choice = find_layer_tile(layer, rules, [&](const TileSize& size) {
    return PositionsModel(layer, chunk, size).estimate();
  });
  if (!choice) return decline_large_tile();
  return Admitted{facts_of(*choice, layer), make_positions_kernel(layer, *choice, chunk),
                  choice->cost.total_ns()};
}

}  // namespace tilefold::cpu::convolution
