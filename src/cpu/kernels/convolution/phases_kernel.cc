#include <algorithm>
#include <span>
#include <vector>

#include "cpu/engine/threads.h"
#include "cpu/kernels/convolution/kernel.h"
#include "cpu/kernels/convolution/panel_packer.h"

namespace tilefold::cpu::convolution {
namespace {

// Part of a tensor with its channels side by side, in the tensor itself or in scratch.
template <class Lane>
struct Block {
  Lane* data = nullptr;  // The first channel at `origin`, in the first sample.
  Sizes origin{};
  Sizes extent{};
  int64_t sample_stride = 0;
  Sizes strides{};

  explicit Block(const Tile& box)
      : origin{box[kDepth].begin, box[kHeight].begin, box[kWidth].begin},
        extent{box[kDepth].size(), box[kHeight].size(), box[kWidth].size()} {}

  void place(const LayerView& tensor, std::byte* first) {
    data = reinterpret_cast<Lane*>(first);
    sample_stride = tensor.outer;
    strides = tensor.space;
  }
  void place(Lane* scratch, int64_t pitch) {
    data = scratch;
    strides = {extent[1] * extent[2] * pitch, extent[2] * pitch, pitch};
    sample_stride = extent[0] * strides[0];
  }
};

// Calls `visit` with the runs of each phase in turn.
template <class Visit>
void for_each_phase(std::span<const CellRun> runs, const Visit& visit) {
  while (!runs.empty()) {
    size_t count = 1;
    while (count < runs.size() && runs[count].phase == runs[0].phase) ++count;
    visit(runs.first(count));
    runs = runs.subspan(count);
  }
}

template <class Lane>
class PhasesStage final : public LayerStage {
 public:
  PhasesStage(const Toolkit<Lane>& kit, const PanelOrder& order, const Buffers& buffers)
      : LayerStage(kit.layer, buffers),
        kit_(kit),
        order_(order),
        weight_(buffers[kWeight]),
        packed_(static_cast<const PackedLanes<Lane>*>(buffers.packed_weight)),
        terms_(layer_.block_length(), 1, order.width) {}

  Tile sources_of(const Tile& tile) const override {
    Tile sources = LayerStage::sources_of(tile);
    if (order_.depthwise) sources[kChannels] = tile[kChannels];
    return sources;
  }

  int64_t scratch_bytes(const Tile& tile, const Tile& sources) override {
    return arrays_for(tile, sources).bytes();
  }

  void run(const StageCall& call) override {
    const Tile& tile = call.tile;
    samples_ = tile[kPlanes];
    channels_ = channels_of(tile);
    for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
      layer_.axes[axis].find_runs(tile[kDepth + axis], runs_[axis]);
    }
    input_ = Block<Lane>(call.sources);
    output_ = Block<Lane>(tile);
    const auto [staged, sums, bias, panels] = arrays_for(tile, call.sources).in(call.scratch);

    std::byte* const first_source = locate(call.sources, call.source, source_);
    std::byte* const result = locate(tile, call.result, result_);
    if (writes_in_place()) {
      output_.place(result_, result);
    } else {
      output_.place(sums, channel_pitch(channels_.size(), layer_.lanes));
    }
    layer_.load_bias(kit_.widen, bias_, tile[kChannels], bias);
    if (layer_.has_gaps()) fill_with(bias);

    for (int64_t chunk = 0; chunk < order_.chunks; ++chunk) {
      const int64_t first_input = chunk * order_.chunk;
      chunk_inputs_ = lesser(order_.chunk, layer_.inputs - first_input);
      std::byte* const source =
          first_source + first_input * source_.channel * source_.element_bytes;
      staging_ = {source, call.sources, staged, channel_pitch(most_read(tile), layer_.lanes)};
      stages_each_part_ = order_.taps_at_once && !reads_in_place(tile);
      if (reads_in_place(tile)) {
        input_.place(source_, source);
      } else if (!stages_each_part_) {
        stage(call.sources);
      }
      ahead_ = look_ahead(call, {first_input, first_input + most_read(tile)}, !writes_in_place());
      start_ = chunk == 0 ? bias : nullptr;
      panels_ = find_panels(group_of(tile), chunk, panels);
      multiply_phases();
    }
    if (!writes_in_place()) write(result);
  }

 private:
  using Runs = std::span<const CellRun>;

  // Input channels at a time.
  int64_t most_read(const Tile& tile) const {
    return order_.depthwise ? tile[kChannels].size() : order_.chunk;
  }
  bool reads_in_place(const Tile& tile) const {
    return source_.holds<Lane>() && (source_.channel == 1 || most_read(tile) == 1);
  }
  bool writes_in_place() const { return result_.holds<Lane>() && result_.channel == 1; }

  int64_t panels_of(const Range& channels) const {
    return ceil_divide(channels.size(), order_.width);
  }

  // The weights of the tile's first channel. Without a packed weight, they are first packed into
  // `room`.
  const Lane* find_panels(int64_t group, int64_t chunk, Lane* room) const {
    const int64_t first = order_.number_of(group, chunk, channels_.begin);
    if (packed_ != nullptr) {
      return packed_->lanes() + first * order_.size + channels_.begin % order_.width;
    }
    pack_panels(layer_, order_, weight_, {first, first + panels_of(channels_)}, room);
    return room;
  }

  // The staged inputs, the sums, the bias and the panels.
  ScratchArrays<Lane, 4> arrays_for(const Tile& tile, const Tile& sources) const {
    const auto length = [&](const Tile& box, int64_t channels) {
      TileSize extent = extent_of(box);
      extent[kChannels] = channel_pitch(channels, layer_.lanes);
      return product(extent);
    };
    Tile staged = sources;
    for (int axis = 0; axis < kMaxSpatialAxes && order_.taps_at_once; ++axis) {
      const int64_t span =
          span_of_taps(layer_.axes[axis], (*order_.taps_at_once)[axis], tile[kDepth + axis].size());
      staged[kDepth + axis] = {0, lesser(span, sources[kDepth + axis].size())};
    }
    return {{reads_in_place(tile) ? 0 : length(staged, most_read(tile)),
             writes_in_place() ? 0 : length(tile, tile[kChannels].size()), tile[kChannels].size(),
             packed_ != nullptr ? 0 : panels_of(tile[kChannels]) * order_.size}};
  }

  // All or part of the chunk's window.
  void stage(const Tile& box) {
    input_ = Block<Lane>(box);
    input_.place(staging_.to, staging_.pitch);
    const std::byte* source = staging_.from;
    for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
      const int64_t skipped = input_.origin[axis] - staging_.window[kDepth + axis].begin;
      source += skipped * source_.space[axis] * source_.element_bytes;
    }
    const int64_t channels = order_.depthwise ? channels_.size() : chunk_inputs_;
    kit_.widen(source, input_.data,
               {{samples_.size(), source_.outer, input_.sample_stride},
                {input_.extent[0], source_.space[0], input_.strides[0]},
                {input_.extent[1], source_.space[1], input_.strides[1]},
                {input_.extent[2], source_.space[2], input_.strides[2]},
                {channels, source_.channel, 1}});
  }

  void fill_with(const Lane* bias) const {
    kit_.lane_copier()(bias, output_.data,
                       {{samples_.size(), 0, output_.sample_stride},
                        {output_.extent[0], 0, output_.strides[0]},
                        {output_.extent[1], 0, output_.strides[1]},
                        {output_.extent[2], 0, output_.strides[2]},
                        {channels_.size(), 1, 1}});
  }

  void write(std::byte* result) const {
    kit_.narrow(output_.data, result,
                {{samples_.size(), output_.sample_stride, result_.outer},
                 {output_.extent[0], output_.strides[0], result_.space[0]},
                 {output_.extent[1], output_.strides[1], result_.space[1]},
                 {output_.extent[2], output_.strides[2], result_.space[2]},
                 {channels_.size(), 1, result_.channel}});
  }

  // A phase is finished before the next begins, while its weights are in cache.
  void multiply_phases() {
    for_each_phase(runs_[0], [&](Runs depths) {
      for_each_phase(runs_[1], [&](Runs heights) {
        for_each_phase(runs_[2], [&](Runs widths) { multiply_phase(depths, heights, widths); });
      });
    });
  }

  void multiply_phase(Runs depths, Runs heights, Runs widths) {
    for (const CellRun& depth : depths) {
      for (const CellRun& height : heights) {
        for (const CellRun& width : widths) {
          if (order_.taps_at_once) {
            multiply_in_parts({depth, height, width});
          } else {
            multiply_runs({depth, height, width}, start_);
          }
        }
      }
    }
  }

  void multiply_in_parts(const std::array<CellRun, 3>& runs) {
    const Sizes& most = *order_.taps_at_once;
    Sizes counts{};
    for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
      counts[axis] = ceil_divide(runs[axis].taps.size(), most[axis]);
    }
    if (product(counts) == 0) return multiply_runs(runs, start_);
    for (int64_t index = 0; index < product(counts); ++index) {
      std::array<CellRun, 3> part = runs;
      Tile read = staging_.window;
      int64_t rest = index;
      for (int axis = kMaxSpatialAxes - 1; axis >= 0; rest /= counts[axis--]) {
        auto& [phase, cells, taps] = part[axis];
        taps.begin += rest % counts[axis] * most[axis];
        taps.end = lesser(taps.end, taps.begin + most[axis]);
        const int64_t step = layer_.axes[axis].step;
        read[kDepth + axis] = {cells.begin - (taps.end - 1) * step, cells.end - taps.begin * step};
      }
      if (stages_each_part_) stage(read);
      multiply_runs(part, index == 0 ? start_ : nullptr);
    }
  }

  void multiply_runs(const std::array<CellRun, 3>& runs, const Lane* start) {
    list_terms(runs);
    list_rows(runs);
    multiply_rows(start);
  }

  void list_terms(const std::array<CellRun, 3>& runs) {
    Sizes input_steps{};
    Sizes tap_steps{};
    int64_t first_tap = 0;
    for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
      input_steps[axis] = -layer_.axes[axis].step * input_.strides[axis];
      tap_steps[axis] = layer_.axes[axis].period * order_.tap_strides[axis];
      first_tap += (runs[axis].phase + runs[axis].taps.begin * layer_.axes[axis].period) *
                   order_.tap_strides[axis];
    }
    terms_.clear();
    for (int64_t z = 0; z < runs[0].taps.size(); ++z) {
      for (int64_t y = 0; y < runs[1].taps.size(); ++y) {
        for (int64_t x = 0; x < runs[2].taps.size(); ++x) {
          terms_.add(z * input_steps[0] + y * input_steps[1] + x * input_steps[2],
                     first_tap + z * tap_steps[0] + y * tap_steps[1] + x * tap_steps[2],
                     chunk_inputs_);
        }
      }
    }
  }

  // Each row starts at the input that its first tap reads. Rows without taps read nothing.
  void list_rows(const std::array<CellRun, 3>& runs) {
    const bool reads = !terms_.segments().empty();
    Sizes input_steps = reads ? input_.strides : Sizes{};
    Sizes output_steps{};
    int64_t first_input = 0;
    int64_t first_output = 0;
    rows_ = samples_.size();
    for (int index = 0; index < kMaxSpatialAxes; ++index) {
      const LayerAxis& axis = layer_.axes[index];
      const CellRun& run = runs[index];
      const int64_t input = axis.input_of(run.cells.begin, run.taps.begin);
      first_input += (input - input_.origin[index]) * input_steps[index];
      input_steps[index] *= run.cells.size() > 1 ? axis.input_stride : 0;
      first_output += (axis.output_of(run.phase, run.cells.begin) - output_.origin[index]) *
                      output_.strides[index];
      output_steps[index] = run.cells.size() > 1 ? axis.stride * output_.strides[index] : 0;
      rows_ *= run.cells.size();
    }
    if (std::ssize(offsets_) < 2 * rows_) offsets_.resize(2 * rows_);
    int64_t* input_rows = offsets_.data();
    int64_t* output_rows = input_rows + rows_;
    const int64_t width = runs[2].cells.size();
    for (int64_t sample = 0; sample < samples_.size(); ++sample) {
      for (int64_t z = 0; z < runs[0].cells.size(); ++z) {
        int64_t input = first_input + sample * input_.sample_stride + z * input_steps[0];
        int64_t output = first_output + sample * output_.sample_stride + z * output_steps[0];
        for (int64_t y = 0; y < runs[1].cells.size(); ++y) {
          for (int64_t x = 0; x < width; ++x) {
            *input_rows++ = input + x * input_steps[2];
            *output_rows++ = output + x * output_steps[2];
          }
          input += input_steps[1];
          output += output_steps[1];
        }
      }
    }
  }

  void multiply_rows(const Lane* start) const {
    // Short sums are bound by writing, so a few rows at a time get all their channels.
    const int64_t weight_bytes = std::ssize(terms_.segments()) * lesser(chunk_inputs_, 128) *
                                 channels_.size() * int64_t{sizeof(Lane)};
    const bool by_rows =
        channels_.size() > order_.width && weight_bytes <= layer_.cache_bytes() / 8;
    const int64_t batch = by_rows ? 48 : rows_;
    const auto multiply = order_.depthwise ? kit_.multiply.elementwise : kit_.multiply.broadcast;
    for (int64_t row = 0; row < rows_; row += batch) {
      const Lane* panel = panels_;
      for (int64_t column = 0; column < channels_.size(); column += order_.width) {
        multiply({.terms = &terms_,
                  .rows = lesser(batch, rows_ - row),
                  .columns = lesser(order_.width, channels_.size() - column),
                  .scalars = input_.data,
                  .scalar_rows = offsets_.data() + row,
                  .vectors = panel,
                  .results = output_.data + column,
                  .result_rows = offsets_.data() + rows_ + row,
                  .start = start == nullptr ? nullptr : start + column,
                  .start_row_step = 0,
                  .start_column_step = 1,
                  .ahead = ahead_});
        if (!order_.depthwise) panel += order_.size;
      }
    }
  }

  const Toolkit<Lane>& kit_;
  const PanelOrder& order_;
  const Strided& weight_;
  const PackedLanes<Lane>* packed_;

  // The tile.
  Range samples_;
  Range channels_;
  std::array<std::vector<CellRun>, 3> runs_;
  Block<Lane> input_{{}};
  Block<Lane> output_{{}};
  // The chunk.
  int64_t chunk_inputs_ = 0;
  struct {
    const std::byte* from;  // The first element of the window.
    Tile window;
    Lane* to;
    int64_t pitch;
  } staging_{};
  bool stages_each_part_ = false;
  Prefetcher* ahead_ = nullptr;
  const Lane* start_ = nullptr;
  const Lane* panels_ = nullptr;
  // The product.
  Terms terms_;
  int64_t rows_ = 0;
  std::vector<int64_t> offsets_;  // Of the rows' inputs, then of their outputs.
};

template <class Lane>
class KernelOfLanes final : public PhasesKernel {
 public:
  KernelOfLanes(const Layer& layer, const TileChoice& choice, const Panels& panels)
      : kit_(layer, choice), order_(layer, panels) {}

  void run(const Buffers& given, const RunOptions& options) const override {
    Buffers buffers = given;
    const auto packed = pack_for_run(buffers, options);
    drive_layer<PhasesStage<Lane>>(kit_, options, order_, buffers);
  }

  std::shared_ptr<const detail::Packing> pack(const Strided& weight) const override {
    return pack(weight, {.threads = 1});
  }

  std::shared_ptr<const detail::Packing> pack_for_run(Buffers& buffers,
                                                      const RunOptions& options) const override {
    if (buffers.packed_weight != nullptr ||
        packs_in_tiles(kit_.layer, order_, kit_.choice.tiling)) {
      return nullptr;
    }
    auto packed = pack(buffers[kWeight], options);
    buffers.packed_weight = packed.get();
    return packed;
  }

  std::unique_ptr<Stage> make_stage(const Buffers& buffers) const override {
    return std::make_unique<PhasesStage<Lane>>(kit_, order_, buffers);
  }

 private:
  std::shared_ptr<const detail::Packing> pack(const Strided& weight,
                                              const RunOptions& options) const {
    const int64_t panels = kit_.layer.groups * order_.chunks * order_.count;
    const int64_t lanes = saturating_product(panels, order_.size);
    auto packed = std::make_shared<const PackedLanes<Lane>>(lanes);
    const int64_t threads = useful_cores(0.1 * Count(lanes), kit_.choice.threads);
    parallel_for(panels, threads, options, [&](Range range) {
      pack_panels(kit_.layer, order_, weight, range, packed->lanes() + range.begin * order_.size);
    });
    return packed;
  }

  Toolkit<Lane> kit_;
  PanelOrder order_;
};

}  // namespace

std::shared_ptr<const PhasesKernel> make_phases_kernel(const Layer& layer, const TileChoice& choice,
                                                       const Panels& panels) {
  return make_kernel<KernelOfLanes, PhasesKernel>(layer, choice, panels);
}

}  // namespace tilefold::cpu::convolution
