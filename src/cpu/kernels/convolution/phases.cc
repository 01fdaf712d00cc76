#include "cpu/kernels/convolution/phases.h"

#include <algorithm>

#include "cpu/kernels/convolution/lookahead.h"
#include "cpu/kernels/convolution/product.h"

namespace tilefold::cpu::convolution {
namespace {

// The products that the taps of one output are then cut into.
double tap_parts(const Layer& layer, const Sizes& taps_at_once) {
  double parts = 1;
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
    parts *= pieces(layer.axes[axis].taps_inside(), taps_at_once[axis]);
  }
  return parts;
}

// As few taps as make few enough parts. None if the window is narrow, or no parts would do.
std::optional<Sizes> choose_taps_at_once(const Layer& layer) {
  if (window_elements(layer) * Count(layer.lane_bytes) <= kWideWindowBytes) return std::nullopt;
  for (int64_t span = 1; span <= kMaxSegments; span *= 2) {
    Sizes taps{};
    int64_t room = span;
    for (int index = kMaxSpatialAxes - 1; index >= 0; --index) {
      const LayerAxis& axis = layer.axes[index];
      taps[index] = lesser((room - 1) / axis.step + 1, axis.taps_inside());
      room /= span_of_taps(axis, taps[index], 1);
    }
    const int64_t most_parts = span < kMaxSegments / 4 ? kMaxProducts / 4 : kMaxProducts;
    if (tap_parts(layer, taps) <= Count(most_parts)) return taps;
  }
  return std::nullopt;
}

// The figures of one size of tile, and the counts that follow from them.
class TileModel {
 public:
  TileModel(const Layer& layer, const Panels& panels, const TileSize& size)
      : layer_(layer),
        panels_(panels),
        samples_(Count(size[kPlanes])),
        channels_(Count(size[kChannels])),
        vectors_(pieces(channels_, layer.lanes)),
        chunks_(pieces(layer.inputs, panels.chunk)),
        read_channels_(panels.depthwise ? channels_ : Count(panels.chunk).value),
        all_vectors_(Count(layer.groups) * pieces(layer.outputs, layer.lanes)),
        all_rows_(Count(layer.batch) * Count(layer.product_of(&LayerAxis::output))),
        tiles_(Count(layer.groups) * pieces(layer.batch, samples_) *
               pieces(layer.outputs, channels_)) {
    for (int index = 0; index < kMaxSpatialAxes; ++index) {
      const LayerAxis& axis = layer.axes[index];
      const double box = box_[index] = Count(size[kDepth + index]);
      window_[index] = std::min<double>(reach_of(axis, box), Count(axis.input));
      if (panels.taps_at_once) {
        const int64_t span =
            span_of_taps(axis, (*panels.taps_at_once)[index], size[kDepth + index]);
        window_[index] = std::min<double>(window_[index], Count(span));
      }
      const double count = pieces(axis.output, box);
      phase_taps_ *= Count(axis.taps_inside());
      tiles_ *= count;
      products_ *= std::min(box, Count(axis.phases) * (1 + 2 * Count(axis.most_taps - 1) / count));
      runs_ += std::min(box, Count(axis.phases) * Count(2 * axis.most_taps + 1));
    }
    if (panels.taps_at_once) {
      parts_ = tap_parts(layer, *panels.taps_at_once);
      stagings_ = parts_ * Count(layer.product_of(&LayerAxis::phases));
    }
    read_rows_ = samples_ * window_[0] * window_[1] * window_[2];
    written_rows_ = samples_ * box_[0] * box_[1] * box_[2];
  }

  double scratch_bytes() const {
    const auto pitch = [&](double count) {
      return Count(channel_pitch(static_cast<int64_t>(count), layer_.lanes));
    };
    const double lanes = (layer_.reads_link ? 0 : read_rows_ * pitch(read_channels_)) +
                         (layer_.writes_link ? 0 : written_rows_ * pitch(channels_)) + channels_;
    return lanes * Count(layer_.lane_bytes) + 32 * written_rows_ + 2 * sizeof(CellRun) * runs_;
  }

  Estimate estimate() const {
    Estimate estimate{Cost(layer_.target), scratch_bytes()};
    const Tally once(estimate.cost);
    count_arithmetic(once);
    count_products(once.times(tiles_));
    // The last tiles are smaller, so copies count for the share of a full tile that they average.
    const Tally each_full_tile = once.times(all_outputs() / (written_rows_ * channels_));
    count_traffic(each_full_tile);
    count_copies(each_full_tile);
    const double weights = Count(layer_.product_of(&LayerAxis::taps)) * Count(layer_.inputs) *
                           all_vectors_ * Count(layer_.lanes);
    if (written_rows_ < all_rows_) {
      count_packing(once, layer_, weights);
    } else {
      once.add(CostTerm::packed_weight, weights);  // A tile that has all rows packs for itself.
    }
    return estimate;
  }

 private:
  double all_outputs() const { return all_rows_ * Count(layer_.groups) * Count(layer_.outputs); }
  double sum_lanes() const { return written_rows_ * vectors_ * Count(layer_.lanes); }
  double working_bytes() const {
    const double panel = phase_taps_ * Count(panels_.chunk) *
                         std::min<double>(Count(panels_.width), vectors_ * Count(layer_.lanes));
    return (read_rows_ * read_channels_ + sum_lanes() + panel / 2) * Count(layer_.lane_bytes);
  }

  void count_arithmetic(const Tally& tally) const {
    double pairs = Count(layer_.batch);
    for (const LayerAxis& axis : layer_.axes) pairs *= useful_pairs(axis);
    const double adds = pairs * Count(layer_.inputs) * all_vectors_;
    if (panels_.depthwise) {
      tally.add(CostTerm::product_elementwise_add, adds);
    } else {
      tally.add(CostTerm::product_multiply_add, adds);
      tally.add(CostTerm::product_load, adds * Count(layer_.lanes) / Count(panels_.width));
    }
    const Tally each_row = tally.times(all_rows_ * chunks_ * parts_);
    each_row.add(CostTerm::product_result_vector, all_vectors_);
    const double panels =
        pieces(layer_.outputs, panels_.depthwise ? 2 * layer_.lanes : panels_.width);
    each_row.add(CostTerm::product_block,
                 Count(layer_.groups) * panels / (panels_.depthwise ? 4 : 6));
    if (layer_.outputs % layer_.lanes == 0) return;
    each_row.add(CostTerm::product_partial_vector, Count(layer_.groups));
    if (panels_.depthwise) tally.add(CostTerm::product_partial_vector, pairs);
  }

  // Each product reads its weights once more than its rows pay for.
  void count_products(const Tally& tile) const {
    const double tap_vectors = Count(layer_.inputs) * vectors_;
    tile.add(CostTerm::convolution_tile);
    const Tally product = tile.times(products_);
    product.add(CostTerm::product_load, phase_taps_ * tap_vectors);
    product.add(CostTerm::product_call, chunks_ * parts_ * (1 + pieces(channels_, panels_.width)));
    const double taps =
        std::min<double>(Count(layer_.product_of(&LayerAxis::taps)), products_ * phase_taps_);
    const double weights = taps * tap_vectors * Count(layer_.lanes);
    count_spills(tile, layer_, weights, weights * Count(layer_.lane_bytes) + working_bytes());
  }

  void count_traffic(const Tally& tile) const {
    const double all_read =
        Count(panels_.depthwise ? layer_.outputs : layer_.groups * layer_.inputs);
    const double staged = read_rows_ * read_channels_;
    if (!layer_.reads_link) {
      count_memory(tile.times(chunks_ * stagings_), layer_, staged,
                   contiguous_run(layer_, &LayerAxis::input, window_, read_channels_, all_read),
                   Count(layer_.batch) * Count(layer_.product_of(&LayerAxis::input)) * all_read);
    }
    if (!layer_.writes_link) {
      const double written = written_rows_ * channels_;
      double run = contiguous_run(layer_, &LayerAxis::output, box_, channels_,
                                  layer_.groups * layer_.outputs);
      // Written in place, a phase at a time, the positions are apart unless they have been fetched.
      const bool skips = layer_.layout == Layout::channels_last && layer_.axes[2].stride > 1;
      if (skips && !is_fetched_ahead(layer_, written, run)) run = channels_;
      count_memory(tile, layer_, written, run, all_outputs());
    }
    const double passes = (panels_.depthwise ? 1 : pieces(channels_, panels_.width)) *
                          Count(layer_.product_of(&LayerAxis::phases));
    count_spills(tile, layer_, chunks_ * (staged * passes + 2 * sum_lanes()), working_bytes());
  }

  void count_copies(const Tally& tile) const {
    const Tally reading = tile.times(layer_.reads_link ? 0 : stagings_);
    const Tally writing = tile.times(layer_.writes_link ? 0 : 1);
    if (layer_.layout != Layout::channels_last) {
      count_layout_change(reading, layer_, &LayerAxis::input, window_, chunks_ * read_rows_,
                          read_channels_);
      count_layout_change(writing, layer_, &LayerAxis::output, box_, written_rows_, channels_);
    } else if (size_of(layer_.dtype) != layer_.lane_bytes) {
      count_row_copies(reading, layer_, chunks_ * read_rows_, read_channels_);
      count_row_copies(writing, layer_, written_rows_, channels_);
    }
    if (layer_.has_gaps()) count_row_copies(tile, layer_, written_rows_, channels_);
  }

  const Layer& layer_;
  const Panels& panels_;
  double samples_;
  double channels_;
  double vectors_;  // The vectors that hold a tile's channels.
  double chunks_;
  double read_channels_;  // At a time.
  double all_vectors_;    // The vectors of all groups' outputs at one position.
  double all_rows_;       // The positions of all samples.
  double tiles_;
  std::array<double, 3> box_{};     // Of outputs.
  std::array<double, 3> window_{};  // Of inputs.
  double read_rows_ = 0;
  double written_rows_ = 0;
  double phase_taps_ = 1;  // The most taps of one output.
  double parts_ = 1;       // The products that one output's taps are cut into.
  double stagings_ = 1;    // How often a chunk of inputs is copied to scratch.
  double products_ = 1;    // One for each combination of the axes' runs.
  double runs_ = 0;        // A bound, summed over the axes.
};

Admission admit(const Layer& layer, const Panels& panels, Range samples) {
  const auto choice =
      find_layer_tile(layer, tile_rules(layer, panels, samples),
                      [&](const TileSize& size) { return estimate_phases(layer, panels, size); });
  if (!choice) return decline_large_tile();
  return Admitted{facts_of(*choice, layer), make_phases_kernel(layer, *choice, panels),
                  choice->cost.total_ns()};
}

// What a tile of a few whole samples keeps in cache: a chunk of their inputs, a panel of their
// outputs, and the weights of one phase between the two. INT64_MAX if that overflows.
int64_t n2h_working_bytes(const Layer& layer, const Panels& panels) {
  const auto add = [](int64_t a, int64_t b) { return a > INT64_MAX - b ? INT64_MAX : a + b; };
  const int64_t sample =
      add(saturating_product(layer.product_of(&LayerAxis::input), panels.chunk),
          saturating_product(layer.product_of(&LayerAxis::output), panels.width));
  const int64_t weights = layer.product_of(&LayerAxis::most_taps) * panels.chunk * panels.width;
  return saturating_product(add(saturating_product(sample, lesser(layer.batch, 4)), weights),
                            layer.lane_bytes);
}

}  // namespace

Panels make_panels(const Layer& layer, bool depthwise) {
  const std::optional<Sizes> taps_at_once = choose_taps_at_once(layer);
  if (depthwise) return {true, 1, round_up(layer.outputs, layer.lanes), taps_at_once};
  const int64_t vectors = ceil_divide(layer.outputs, layer.lanes);
  const int64_t widest = block_vectors(vector_registers(layer.target), kMaxBlockRows - 2);
  // A phase's part of a panel is read once for every few rows, so it must stay in L2.
  const int64_t chunk = clamped(1024 / layer.product_of(&LayerAxis::most_taps), 32, 256);
  const int64_t width = ceil_divide(vectors, ceil_divide(vectors, widest)) * layer.lanes;
  if (!taps_at_once) return {.chunk = chunk_channels(layer, chunk), .width = width};
  const auto most_chunks = static_cast<int64_t>(kMaxProducts / tap_parts(layer, *taps_at_once));
  // Enough channels for the product's loop, unless even a part's taps span much of the input.
  int64_t span_bytes = layer.lane_bytes;
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
    span_bytes *= span_of_taps(layer.axes[axis], (*taps_at_once)[axis], 1);
  }
  const int64_t fitting = clamped(static_cast<int64_t>(kWideWindowBytes) / span_bytes, 1, 128);
  const int64_t chunks = lesser(ceil_divide(layer.inputs, fitting), most_chunks);
  return {false, ceil_divide(layer.inputs, chunks), width, taps_at_once};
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

Estimate estimate_phases(const Layer& layer, const Panels& panels, const TileSize& size) {
  return TileModel(layer, panels, size).estimate();
}

Admission admit_phases(const Layer& layer) { return admit(layer, make_panels(layer), {1, 1}); }

bool phases_admits(const Layer& layer) {
  const Panels panels = make_panels(layer);
  return TileModel(layer, panels, tile_rules(layer, panels, {1, 1}).smallest).scratch_bytes() <=
         kMaxLayerTileBytes;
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
  Layer swapped = layer;
  std::swap(swapped.groups, swapped.outputs);
  return admit(swapped, make_panels(swapped, true), {1, layer.batch});
}

}  // namespace tilefold::cpu::convolution
