#include <algorithm>
#include <atomic>
#include <limits>
#include <tuple>
#include <vector>

#include "cpu/engine/threads.h"
#include "cpu/kernels/convolution/kernel.h"
#include "cpu/kernels/convolution/phases.h"
#include "cpu/kernels/convolution/positions.h"

namespace tilefold::cpu::convolution {
namespace {

// The weight is packed as [group][chunk][output][tap][input in chunk].
struct ChunkOrder {
  ChunkOrder(const Layer& layer, int64_t inputs)
      : chunk(inputs),
        chunks(ceil_divide(layer.inputs, chunk)),
        tap_strides{layer.axes[1].taps * layer.axes[2].taps * chunk, layer.axes[2].taps * chunk,
                    chunk},
        output_stride(layer.axes[0].taps * tap_strides[0]),
        size(layer.outputs * output_stride) {}

  int64_t chunk;
  int64_t chunks;
  Sizes tap_strides;
  int64_t output_stride;
  int64_t size;  // Of a chunk.
};

// Cell q of a phase is output (q + lag) * stride + place.
struct Phase {
  int64_t first_tap = 0;
  int64_t lag = 0;
  int64_t place = 0;
};

// The phases of an axis that have equally many taps, and so read the same inputs in each cell.
struct Bundle {
  int64_t taps = 0;
  std::vector<Phase> phases;  // The lag never falls.
};

std::vector<Bundle> bundles_of(const LayerAxis& axis) {
  std::vector<Bundle> bundles;
  for (int64_t phase = 0; phase < axis.phases; ++phase) {
    if (bundles.empty() || bundles.back().taps != axis.taps_of(phase)) {
      bundles.push_back({axis.taps_of(phase), {}});
    }
    const int64_t output = axis.output_of(phase, 0);
    const int64_t lag = floor_divide(output, axis.stride);
    bundles.back().phases.push_back({phase, lag, output - lag * axis.stride});
  }
  return bundles;
}

// A tile along height or width.
struct Span {
  int64_t cells = 0;
  int64_t origin = 0;  // Where the input with the number of the first cell is staged.
  int64_t before = 0;  // Zeros, inputs, and zeros again.
  int64_t inputs = 0;
  int64_t after = 0;

  Span() = default;
  Span(const LayerAxis& axis, Range outputs) : cells(ceil_divide(outputs.size(), axis.stride)) {
    const Range reach = axis.reach({outputs.begin, outputs.begin + cells * axis.stride});
    origin = outputs.begin / axis.stride - reach.begin;
    before = clamped(0, reach.begin, reach.end) - reach.begin;
    after = reach.end - clamped(axis.input, reach.begin, reach.end);
    inputs = reach.size() - before - after;
  }
  bool operator==(const Span&) const = default;
};

// A tile in scratch: inputs as [channel][depth][plane], and sums as
// [depth][place in height][place in width][channel][plane]. All planes have one pitch.
struct TileShape {
  Span height;
  Span width;
  int64_t input_depth = 0;
  int64_t depth = 0;
  int64_t channels = 0;

  bool operator==(const TileShape&) const = default;
};

// The rows of one product: the channels of a bundle of each axis.
struct Rows {
  int64_t height_taps = 0;
  int64_t width_taps = 0;
  int64_t first = 0;  // In the tables of rows.
  int64_t count = 0;
  int64_t input = 0;  // What the first tap reads in the first column, in a staged plane.
  int64_t columns = 0;
};

template <class Lane>
class PositionsStage final : public LayerStage {
 public:
  PositionsStage(const Toolkit<Lane>& kit, const ChunkOrder& order, const Buffers& buffers,
                 const Lane* weights)
      : LayerStage(kit.layer, buffers),
        kit_(kit),
        order_(order),
        weights_(weights),
        height_bundles_(bundles_of(layer_.axes[1])),
        width_bundles_(bundles_of(layer_.axes[2])) {}

  int64_t scratch_bytes(const Tile& tile, const Tile& sources) override {
    fit(tile, sources);
    return arrays_.bytes();
  }

  // The borders of zeros last from tile to tile, so it must be the only stage of its chain.
  void run(const StageCall& call) override {
    const Tile& tile = call.tile;
    fit(tile, call.sources);
    if (staged_ == nullptr) place(call.scratch);
    layer_.axes[0].find_runs(tile[kDepth], depth_runs_);
    spread_bias(tile[kChannels]);

    for (int64_t chunk = 0; chunk < order_.chunks; ++chunk) {
      const int64_t first_input = chunk * order_.chunk;
      const int64_t inputs = lesser(order_.chunk, layer_.inputs - first_input);
      stage(source_.at(call.sources) + first_input * source_.channel * source_.element_bytes,
            inputs);
      const Lane* weights = weights_ + (group_of(tile) * order_.chunks + chunk) * order_.size +
                            channels_of(tile).begin * order_.output_stride;
      ahead_ = look_ahead(call, {first_input, first_input + order_.chunk}, true);
      for (const CellRun& run : depth_runs_) {
        for (const Rows& rows : products_) {
          list_terms(run, rows, inputs);
          multiply(run, rows, weights, chunk == 0, call.sources[kDepth].begin, tile[kDepth].begin);
        }
      }
    }
    write(tile);
  }

 private:
  void fit(const Tile& tile, const Tile& sources) {
    const TileShape shape{Span(layer_.axes[1], tile[kHeight]), Span(layer_.axes[2], tile[kWidth]),
                          sources[kDepth].size(), tile[kDepth].size(), tile[kChannels].size()};
    if (shape != shape_) lay_out(shape);
  }

  void place(std::byte* scratch) {
    std::tie(staged_, sums_, starts_, biases_) = std::tuple_cat(arrays_.in(scratch));
    std::fill_n(staged_, arrays_.lengths[0], Lane{0});
  }

  void lay_out(const TileShape& shape) {
    shape_ = shape;
    const Span& height = shape.height;
    const Span& width = shape.width;
    const int64_t lanes = layer_.lanes;
    // The zeros before a row also serve as the zeros after the row above.
    pitch_ = greater(width.cells, width.inputs + greater(width.before, width.after));
    input_plane_ =
        round_up((height.before + height.inputs + height.after) * pitch_ + width.before, lanes);
    input_channel_ = spread_pitch(shape.input_depth * input_plane_, lanes);

    const auto lags = [](const std::vector<Bundle>& bundles) {
      return bundles.back().phases.back().lag - bundles.front().phases.front().lag;
    };
    const int64_t spread = lags(height_bundles_) * pitch_ + lags(width_bundles_);
    const int64_t length = (height.cells - 1) * pitch_ + width.cells;
    margin_ = round_up(spread, lanes);
    sum_plane_ = spread_pitch(margin_ + round_up(length + spread, lanes) + spread, lanes);
    sum_slice_ = layer_.axes[1].stride * layer_.axes[2].stride * shape.channels * sum_plane_;

    const int64_t rows = layer_.axes[1].phases * layer_.axes[2].phases * shape.channels;
    const int64_t staged = order_.chunk * input_channel_ + lanes;
    arrays_ = {{staged, shape.depth * sum_slice_, rows * lanes, shape.channels}};
    staged_ = nullptr;

    products_.clear();
    weight_rows_.clear();
    sum_rows_.clear();
    for (const Bundle& heights : height_bundles_) {
      for (const Bundle& widths : width_bundles_) add_product(heights, widths, length);
    }
    // A lone input channel would make segments of one term, so they run along the taps instead.
    const LayerAxis& along = layer_.axes[2];
    terms_ = layer_.inputs == 1 ? Terms(layer_.block_length(), along.period, -along.step)
                                : Terms(layer_.block_length(), 1, input_channel_);
  }

  // Each row is written as much earlier as its phase lags less, which lines the planes up.
  void add_product(const Bundle& heights, const Bundle& widths, int64_t length) {
    const int64_t least_lag = heights.phases.front().lag * pitch_ + widths.phases.front().lag;
    const int64_t most_lag = heights.phases.back().lag * pitch_ + widths.phases.back().lag;
    const int64_t first = std::ssize(sum_rows_);
    for (const Phase& y : heights.phases) {
      for (const Phase& x : widths.phases) {
        const int64_t tap = y.first_tap * order_.tap_strides[1] + x.first_tap * order_.chunk;
        const int64_t plane = (y.place * layer_.axes[2].stride + x.place) * shape_.channels;
        const int64_t start = margin_ + y.lag * pitch_ + x.lag - most_lag;
        for (int64_t channel = 0; channel < shape_.channels; ++channel) {
          weight_rows_.push_back(channel * order_.output_stride + tap);
          sum_rows_.push_back((plane + channel) * sum_plane_ + start);
        }
      }
    }
    products_.push_back({.height_taps = heights.taps,
                         .width_taps = widths.taps,
                         .first = first,
                         .count = std::ssize(sum_rows_) - first,
                         .input = shape_.height.origin * pitch_ + shape_.width.origin - most_lag,
                         .columns = round_up(length + most_lag - least_lag, layer_.lanes)});
  }

  void spread_bias(Range channels) {
    layer_.load_bias(kit_.widen, bias_, channels, biases_);
    for (int64_t row = 0; row < std::ssize(sum_rows_); row += shape_.channels) {
      for (int64_t channel = 0; channel < shape_.channels; ++channel) {
        std::fill_n(starts_ + (row + channel) * layer_.lanes, layer_.lanes, biases_[channel]);
      }
    }
    if (!layer_.has_gaps()) return;
    for (Lane* plane = sums_; plane < sums_ + shape_.depth * sum_slice_;) {
      for (int64_t channel = 0; channel < shape_.channels; ++channel) {
        plane = std::fill_n(plane, sum_plane_, biases_[channel]);
      }
    }
  }

  void stage(const std::byte* source, int64_t inputs) const {
    if (shape_.height.inputs == 0 || shape_.input_depth == 0) return;
    kit_.widen(source, staged_ + shape_.height.before * pitch_ + shape_.width.before,
               {{inputs, source_.channel, input_channel_},
                {shape_.input_depth, source_.space[0], input_plane_},
                {shape_.height.inputs, source_.space[1], pitch_},
                {shape_.width.inputs, source_.space[2], 1}});
  }

  // From the slice of input that the run's first tap in depth reads.
  void list_terms(const CellRun& run, const Rows& rows, int64_t inputs) {
    const auto& [depth, height, width] = layer_.axes;
    const bool along_taps = layer_.inputs == 1;
    terms_.clear();
    for (int64_t z = 0; z < run.taps.size(); ++z) {
      const int64_t tap = (run.phase + (run.taps.begin + z) * depth.period) * order_.tap_strides[0];
      for (int64_t y = 0; y < rows.height_taps; ++y) {
        const int64_t weight = tap + y * height.period * order_.tap_strides[1];
        const int64_t input = rows.input - z * depth.step * input_plane_ - y * height.step * pitch_;
        for (int64_t x = 0; x < (along_taps ? 1 : rows.width_taps); ++x) {
          terms_.add(weight + x * width.period * order_.chunk, input - x * width.step,
                     along_taps ? rows.width_taps : inputs);
        }
      }
    }
  }

  void multiply(const CellRun& run, const Rows& rows, const Lane* weights, bool first_chunk,
                int64_t first_input, int64_t first_output) const {
    const LayerAxis& depth = layer_.axes[0];
    for (int64_t cell = run.cells.begin; cell < run.cells.end; ++cell) {
      const int64_t input = cell - run.taps.begin * depth.step - first_input;
      kit_.multiply.broadcast(
          {.terms = &terms_,
           .rows = rows.count,
           .columns = rows.columns,
           .scalars = weights,
           .scalar_rows = weight_rows_.data() + rows.first,
           .vectors = staged_ + (run.taps.size() > 0 ? input * input_plane_ : 0),
           .results = sums_ + (depth.output_of(run.phase, cell) - first_output) * sum_slice_,
           .result_rows = sum_rows_.data() + rows.first,
           .start = first_chunk ? starts_ + rows.first * layer_.lanes : nullptr,
           .start_row_step = layer_.lanes,
           .start_column_step = 0,
           .ahead = ahead_});
    }
  }

  // The whole cells of an axis, and then what the output has of one more.
  struct Part {
    int64_t first_cell;
    int64_t cells;
    int64_t places;
  };
  static std::array<Part, 2> parts_of(Range outputs, int64_t stride) {
    const int64_t whole = outputs.size() / stride;
    return {Part{0, whole, stride}, Part{whole, 1, outputs.size() - whole * stride}};
  }

  void write(const Tile& tile) const {
    const int64_t height_stride = layer_.axes[1].stride;
    const int64_t width_stride = layer_.axes[2].stride;
    const int64_t place = shape_.channels * sum_plane_;
    for (const Part& y : parts_of(tile[kHeight], height_stride)) {
      for (const Part& x : parts_of(tile[kWidth], width_stride)) {
        if (y.places == 0 || x.places == 0) continue;
        const Sizes origin{tile[kDepth].begin, tile[kHeight].begin + y.first_cell * height_stride,
                           tile[kWidth].begin + x.first_cell * width_stride};
        kit_.narrow(sums_ + margin_ + y.first_cell * pitch_ + x.first_cell,
                    result_.at(tile[kPlanes].begin, tile[kChannels].begin, origin),
                    {{shape_.depth, sum_slice_, result_.space[0]},
                     {y.cells, pitch_, height_stride * result_.space[1]},
                     {y.places, width_stride * place, result_.space[1]},
                     {x.cells, 1, width_stride * result_.space[2]},
                     {x.places, place, result_.space[2]},
                     {shape_.channels, sum_plane_, result_.channel}});
      }
    }
  }

  const Toolkit<Lane>& kit_;
  const ChunkOrder& order_;
  const Lane* weights_;
  const std::vector<Bundle> height_bundles_;
  const std::vector<Bundle> width_bundles_;

  // Kept from tile to tile while the shape stays the same.
  TileShape shape_;
  int64_t pitch_ = 0;
  int64_t input_plane_ = 0;
  int64_t input_channel_ = 0;
  int64_t margin_ = 0;  // Before the first cell of a plane of sums.
  int64_t sum_plane_ = 0;
  int64_t sum_slice_ = 0;
  ScratchArrays<Lane, 4> arrays_;
  Lane* staged_ = nullptr;  // Null until these four have their places.
  Lane* sums_ = nullptr;
  Lane* starts_ = nullptr;  // For each row, a vector filled with its bias.
  Lane* biases_ = nullptr;
  std::vector<Rows> products_;
  std::vector<int64_t> weight_rows_;
  std::vector<int64_t> sum_rows_;

  std::vector<CellRun> depth_runs_;
  Terms terms_{1, 0, 0};
  Prefetcher* ahead_ = nullptr;
};

template <class Lane>
bool all_finite(const Lane* values, int64_t count) {
  // No early exit, so that the compiler can vectorise it.
  int strange = 0;
  for (int64_t index = 0; index < count; ++index) {
    strange |= std::abs(values[index]) <= std::numeric_limits<Lane>::max() ? 0 : 1;
  }
  return strange == 0;
}

// A weight that is not finite, packed for the kernel that takes over.
struct Handover : detail::Packing {
  std::shared_ptr<const Kernel> kernel;
  std::shared_ptr<const detail::Packing> packed;
};

template <class Lane>
class PositionsKernel : public Kernel {
 public:
  PositionsKernel(const Layer& layer, const TileChoice& choice, int64_t chunk)
      : kit_(layer, choice), order_(layer, chunk) {}

  void run(const Buffers& buffers, const RunOptions& options) const override {
    const auto fresh = buffers.packed_weight == nullptr ? pack(buffers[kWeight], options) : nullptr;
    const detail::Packing* packed = fresh ? fresh.get() : buffers.packed_weight;
    if (const auto* handover = dynamic_cast<const Handover*>(packed)) {
      Buffers handed = buffers;
      handed.packed_weight = handover->packed.get();
      handover->kernel->run(handed, options);
      return;
    }
    const Lane* weights = static_cast<const PackedLanes<Lane>*>(packed)->lanes();
    drive_layer<PositionsStage<Lane>>(kit_, options, order_, buffers, weights);
  }

  std::shared_ptr<const detail::Packing> pack(const Strided& weight) const override {
    return pack(weight, {.threads = 1});
  }

 private:
  std::shared_ptr<const detail::Packing> pack(const Strided& weight,
                                              const RunOptions& options) const {
    const Layer& layer = kit_.layer;
    const int64_t chunks = layer.groups * order_.chunks;
    const int64_t lanes = saturating_product(chunks, order_.size);
    auto packed = std::make_shared<const PackedLanes<Lane>>(lanes);
    const LayerView view = layer.weight_view(weight);
    std::atomic<bool> finite = true;
    const int64_t threads = useful_cores(0.2 * Count(lanes), kit_.choice.threads);
    parallel_for(chunks, threads, options, [&](Range range) {
      for (int64_t chunk = range.begin; chunk < range.end; ++chunk) {
        Lane* const to = packed->lanes() + chunk * order_.size;
        pack_chunk(view, chunk, to);
        if (!all_finite(to, order_.size)) finite = false;
      }
    });
    if (finite) return packed;
    packed.reset();
    auto handover = std::make_shared<Handover>();
    handover->kernel = std::get<Admitted>(admit_phases(layer)).kernel;
    handover->packed = handover->kernel->pack(weight);
    return handover;
  }

  void pack_chunk(const LayerView& weight, int64_t chunk, Lane* to) const {
    const Layer& layer = kit_.layer;
    const int64_t first_input = chunk % order_.chunks * order_.chunk;
    const int64_t inputs = lesser(order_.chunk, layer.inputs - first_input);
    if (inputs < order_.chunk) std::fill_n(to, order_.size, Lane{0});
    kit_.widen(weight.at(chunk / order_.chunks * layer.inputs + first_input, 0), to,
               {{layer.outputs, weight.channel, order_.output_stride},
                {layer.axes[0].taps, weight.space[0], order_.tap_strides[0]},
                {layer.axes[1].taps, weight.space[1], order_.tap_strides[1]},
                {layer.axes[2].taps, weight.space[2], order_.tap_strides[2]},
                {inputs, weight.outer, 1}});
  }

  Toolkit<Lane> kit_;
  ChunkOrder order_;
};

}  // namespace

std::shared_ptr<const Kernel> make_positions_kernel(const Layer& layer, const TileChoice& choice,
                                                    int64_t chunk) {
  return make_kernel<PositionsKernel>(layer, choice, chunk);
}

}  // namespace tilefold::cpu::convolution
