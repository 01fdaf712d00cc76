#include "cpu/kernels/convolution/few_inputs.h"

#include <algorithm>
#include <vector>

#include "cpu/kernels/convolution/kernel.h"

namespace tilefold::cpu::convolution {
namespace {

constexpr int64_t kMaxPositions = 64;
constexpr int64_t kMaxInputs = 4096;  // A longer sum would have too many of these short blocks.

int64_t positions_of(const Layer& layer) {
  return layer.batch * layer.product_of(&LayerAxis::input);
}

// The rows of the weight that are read side by side: as many streams as prefetchers can follow,
// and twice that once the arithmetic takes longer than the reading.
int64_t chunk_of(const Layer& layer) {
  return lesser(positions_of(layer) <= 12 ? 16 : 32, layer.inputs);
}

// The weight's rows often lie a multiple of 4 KiB apart, and then evict each other from the cache.
// If several blocks of positions read them, a copy is faster.
bool rereads_weight(const Layer& layer) { return positions_of(layer) > 3 * int64_t{kMaxBlockRows}; }

// A tile has all positions, and some of a group's channels.
template <class Lane>
class FewInputsStage final : public LayerStage {
 public:
  FewInputsStage(const Toolkit<Lane>& kit, const Buffers& buffers)
      : LayerStage(kit.layer, buffers),
        kit_(kit),
        positions_(positions_of(layer_)),
        taps_(layer_.product_of(&LayerAxis::taps)),
        weight_(layer_.weight_view(buffers[kWeight])) {}

  int64_t scratch_bytes(const Tile& tile, const Tile& /*sources*/) override {
    return fit(tile).bytes();
  }

  void run(const StageCall& call) override {
    const auto [inputs, staged, products, sums, bias] = fit(call.tile).in(call.scratch);
    stage_inputs(inputs);
    multiply(inputs, staged, products);
    layer_.load_bias(kit_.widen, bias_, call.tile[kChannels], bias);
    for (int64_t row = 0; row < layer_.batch * layer_.product_of(&LayerAxis::output); ++row) {
      std::copy_n(bias, channels_.size(), sums + row * channels_.size());
    }
    add_to_outputs(products, staged, sums);
    write(sums, call.tile[kChannels].begin);
  }

 private:
  ScratchArrays<Lane, 5> fit(const Tile& tile) {
    group_ = group_of(tile);
    channels_ = channels_of(tile);
    by_tap_ = weight_.channel == 1 && channels_.size() >= layer_.lanes;
    channel_stride_ = by_tap_ ? 1 : taps_;
    tap_stride_ = by_tap_ ? channels_.size() : 1;
    columns_ = channels_.size() * taps_;
    pitch_ = spread_pitch(columns_, layer_.lanes);
    return {{positions_ * layer_.inputs, chunk_of(layer_) * pitch_, positions_ * pitch_,
             layer_.batch * layer_.product_of(&LayerAxis::output) * channels_.size(),
             channels_.size()}};
  }

  void stage_inputs(Lane* to) const {
    const auto& [depth, height, width] = layer_.axes;
    const int64_t row = width.input * layer_.inputs;
    kit_.widen(source_.at(0, group_ * layer_.inputs), to,
               {{layer_.batch, source_.outer, depth.input * height.input * row},
                {depth.input, source_.space[0], height.input * row},
                {height.input, source_.space[1], row},
                {width.input, source_.space[2], layer_.inputs},
                {layer_.inputs, source_.channel, 1}});
  }

  // Whether the weight's rows are runs of whole vectors, in the order of the columns.
  bool reads_in_place() const {
    if (!weight_.holds<Lane>() || rereads_weight(layer_)) return false;
    int64_t dense = by_tap_ ? layer_.outputs : 1;
    for (int axis = kMaxSpatialAxes - 1; axis >= 0; --axis) {
      if (layer_.axes[axis].taps > 1 && weight_.space[axis] != dense) return false;
      dense *= layer_.axes[axis].taps;
    }
    if (by_tap_) return channels_.size() % layer_.lanes == 0;
    return columns_ % layer_.lanes == 0 && (channels_.size() == 1 || weight_.channel == taps_);
  }

  void multiply(const Lane* inputs, Lane* staged, Lane* products) const {
    const auto& [depth, height, width] = layer_.axes;
    const bool in_place = reads_in_place();
    const int64_t chunk = chunk_of(layer_);
    const int64_t runs = in_place && by_tap_ ? taps_ : 1;
    if (!in_place && columns_ % layer_.lanes != 0) std::fill_n(staged, chunk * pitch_, Lane{0});
    std::fill_n(products, positions_ * pitch_, Lane{0});
    std::array<int64_t, kMaxPositions> input_rows{};
    std::array<int64_t, kMaxPositions> product_rows{};
    for (int64_t row = 0; row < positions_; ++row) {
      input_rows[row] = row * layer_.inputs;
      product_rows[row] = row * pitch_;
    }
    Terms terms(chunk, 1, in_place ? weight_.outer : pitch_);
    for (int64_t first = 0; first < layer_.inputs; first += chunk) {
      const int64_t count = lesser(chunk, layer_.inputs - first);
      const std::byte* weights = weight_.at(group_ * layer_.inputs + first, channels_.begin);
      if (!in_place) {
        kit_.widen(weights, staged,
                   {{count, weight_.outer, pitch_},
                    {channels_.size(), weight_.channel, channel_stride_},
                    {depth.taps, weight_.space[0], height.taps * width.taps * tap_stride_},
                    {height.taps, weight_.space[1], width.taps * tap_stride_},
                    {width.taps, weight_.space[2], tap_stride_}});
      }
      const Lane* vectors = in_place ? reinterpret_cast<const Lane*>(weights) : staged;
      Prefetcher ahead;
      const bool fetches = (!in_place || runs > 1) && aim_at_rows(first + chunk, ahead);
      terms.clear();
      terms.add(first, 0, count);
      for (int64_t run = 0; run < runs; ++run) {
        kit_.multiply.broadcast({.terms = &terms,
                                 .rows = positions_,
                                 .columns = runs == 1 ? columns_ : channels_.size(),
                                 .scalars = inputs,
                                 .scalar_rows = input_rows.data(),
                                 .vectors = vectors + run * layer_.outputs,
                                 .results = products + run * tap_stride_,
                                 .result_rows = product_rows.data(),
                                 .ahead = fetches ? &ahead : nullptr});
      }
    }
  }

  // Unless the weight is read in place in long runs, the hardware does not see the next chunk come.
  bool aim_at_rows(int64_t first, Prefetcher& ahead) const {
    const int64_t chunk = chunk_of(layer_);
    const int64_t rows = lesser(chunk, layer_.inputs - first);
    const double weights = Count(layer_.groups * layer_.inputs) * Count(layer_.outputs * taps_);
    if (rows <= 0 || !layer_.is_distant(weights)) return false;
    const Sizes taps{layer_.axes[0].taps, layer_.axes[1].taps, layer_.axes[2].taps};
    LayerView rest = weight_;
    rest.data = weight_.at(group_ * layer_.inputs + first, channels_.begin);
    fetch_box(ahead, rest, {rows, taps[0], taps[1], taps[2], channels_.size()});
    ahead.start(positions_ * chunk * ceil_divide(columns_, layer_.lanes));
    return true;
  }

  void add_to_outputs(const Lane* products, Lane* spare, Lane* sums) const {
    const auto& [depth, height, width] = layer_.axes;
    const int64_t channels = channels_.size();
    const int64_t sample = layer_.product_of(&LayerAxis::output) * channels;
    const Copier copy = kit_.lane_copier();
    for (int64_t row = 0; row < positions_; ++row) {
      const Lane* by_tap = products + row * pitch_;
      if (!by_tap_) {
        copy(by_tap, spare, {{channels, taps_, 1}, {taps_, 1, channels}});
        by_tap = spare;
      }
      const int64_t line = row / width.input;
      const int64_t plane = line / height.input;
      add_taps({plane % depth.input, line % height.input, row % width.input}, by_tap,
               sums + plane / depth.input * sample);
    }
  }

  void add_taps(const Sizes& input, const Lane* products, Lane* sums) const {
    const auto& [depth, height, width] = layer_.axes;
    const int64_t channels = channels_.size();
    for (int64_t k = 0; k < depth.taps; ++k) {
      const int64_t z = depth.output_of(k, input[0]);
      for (int64_t j = 0; j < height.taps; ++j) {
        const int64_t y = height.output_of(j, input[1]);
        for (int64_t i = 0; i < width.taps; ++i, products += channels) {
          const int64_t x = width.output_of(i, input[2]);
          if (z < 0 || y < 0 || x < 0) continue;
          if (z >= depth.output || y >= height.output || x >= width.output) continue;
          Lane* to = sums + ((z * height.output + y) * width.output + x) * channels;
          for (int64_t channel = 0; channel < channels; ++channel) to[channel] += products[channel];
        }
      }
    }
  }

  void write(const Lane* sums, int64_t first_output) const {
    const auto& [depth, height, width] = layer_.axes;
    const int64_t row = width.output * channels_.size();
    kit_.narrow(sums, result_.at(0, first_output),
                {{layer_.batch, depth.output * height.output * row, result_.outer},
                 {depth.output, height.output * row, result_.space[0]},
                 {height.output, row, result_.space[1]},
                 {width.output, channels_.size(), result_.space[2]},
                 {channels_.size(), 1, result_.channel}});
  }

  const Toolkit<Lane>& kit_;
  int64_t positions_;
  int64_t taps_;
  LayerView weight_;

  // The tile.
  int64_t group_ = 0;
  Range channels_;
  // The columns are [tap][channel], as in a channels-last weight, not the reverse.
  bool by_tap_ = false;
  int64_t channel_stride_ = 0;
  int64_t tap_stride_ = 0;
  int64_t columns_ = 0;
  int64_t pitch_ = 0;
};

template <class Lane>
class FewInputsKernel : public Kernel {
 public:
  FewInputsKernel(const Layer& layer, const TileChoice& choice) : kit_(layer, choice) {}

  void run(const Buffers& buffers, const RunOptions& options) const override {
    drive_layer<FewInputsStage<Lane>>(kit_, options, buffers);
  }

 private:
  Toolkit<Lane> kit_;
};

Estimate estimate(const Layer& layer, Count channels) {
  const double positions = Count(positions_of(layer));
  const double inputs = Count(layer.inputs);
  const double chunk = Count(chunk_of(layer));
  const double taps = Count(layer.product_of(&LayerAxis::taps));
  const double outputs = Count(layer.batch) * Count(layer.product_of(&LayerAxis::output));
  const double lanes = Count(layer.lanes);
  const double vectors = pieces(channels * taps, lanes);
  const double columns = (vectors + 1) * lanes;
  const double lane_bytes = Count(layer.lane_bytes);
  const double working_bytes = (positions + chunk) * columns * lane_bytes;
  const double bytes = working_bytes + (positions * inputs + (outputs + 1) * channels) * lane_bytes;

  const double run = layer.layout == Layout::channels_last ? channels.value : channels * taps;
  Estimate estimate{Cost(layer.target), bytes};
  const Tally tile(estimate.cost, Count(layer.groups) * pieces(layer.outputs, channels));
  tile.add(CostTerm::convolution_tile);
  const bool by_tap = layer.layout == Layout::channels_last && !rereads_weight(layer);
  tile.add(CostTerm::product_call, (1 + (by_tap ? taps : 1)) * inputs / chunk);
  tile.add(CostTerm::product_block, inputs / chunk * pieces(vectors, 2) * pieces(positions, 6));
  tile.add(CostTerm::product_multiply_add, inputs * vectors * positions);
  tile.add(CostTerm::product_load, inputs * vectors * (pieces(positions, 6) + positions / 2));
  tile.add(CostTerm::product_result_vector, inputs / chunk * vectors * positions);
  count_memory(tile.times(inputs / chunk), layer, chunk * channels * taps, run,
               inputs * taps * Count(layer.groups * layer.outputs));
  if (rereads_weight(layer)) count_row_copies(tile, layer, inputs, channels * taps);
  count_spills(tile, layer, positions * columns * inputs / chunk, working_bytes);
  count_transposition(tile, layer, positions, inputs);
  count_transposition(tile.times(positions), layer, taps, channels);
  tile.add(CostTerm::few_inputs_run, positions * taps + outputs);
  return estimate;
}

}  // namespace

Admission admit_few_inputs(const Layer& layer) {
  if (positions_of(layer) > kMaxPositions) {
    return decline("needs at most {} input positions, got {}", kMaxPositions, positions_of(layer));
  }
  if (layer.inputs > kMaxInputs) {
    return decline("needs at most {} input channels a group, got {}", kMaxInputs, layer.inputs);
  }
  TileRules rules{output_extent(layer), output_extent(layer), {1, 1, 1, 1, layer.lanes}};
  rules.smallest[kChannels] = layer.lanes;
  const auto choice = find_layer_tile(
      layer, rules, [&](const TileSize& size) { return estimate(layer, size[kChannels]); });
  if (!choice) return decline_large_tile();
  return Admitted{facts_of(*choice, layer), make_kernel<FewInputsKernel>(layer, *choice),
                  choice->cost.total_ns()};
}

}  // namespace tilefold::cpu::convolution
