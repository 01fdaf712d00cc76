#include "cpu/kernels/convolution/gradients/correlation.h"

#include <algorithm>

#include "cpu/kernels/convolution/kernel.h"

namespace tilefold::cpu::gradients {
namespace {

using portable::CorrelationBuffers;
using portable::overlap;
using Tensor = convolution::LayerView;

Tensor tensor_of(const Strided& tensor, DType dtype) {
  const auto& [outer, channel, depth, height, width] = tensor.strides;
  return {tensor.data, size_of(dtype), outer, channel, {depth, height, width}};
}

// Where sums go, on the weight's axes, and how they get there.
struct Destination {
  Tensor tensor;
  int64_t slab_stride;
  Copier copy;

  // The sums lie as [input][tap][output], with the inputs `pitch` apart.
  void write(const void* sums, int64_t pitch, const Sizes& kernel, int64_t slab, Range inputs,
             Range outputs) const {
    const int64_t tap = outputs.size();
    copy(sums, tensor.at(inputs.begin, outputs.begin) + slab * slab_stride * tensor.element_bytes,
         {{inputs.size(), pitch, tensor.outer},
          {kernel[0], kernel[1] * kernel[2] * tap, tensor.space[0]},
          {kernel[1], kernel[2] * tap, tensor.space[1]},
          {kernel[2], tap, tensor.space[2]},
          {outputs.size(), 1, tensor.channel}});
  }
};

// The micro-kernel's rows are input channels, and its terms are positions. The gradient is staged
// channels-last, so a row of undilated taps with all their outputs is one run of columns.
template <class Lane>
class CorrelationStage final : public Stage {
 public:
  CorrelationStage(const Correlation& correlation, const Blocking& blocking,
                   const CorrelationBuffers& buffers, const Destination& destination)
      : correlation_(correlation),
        blocking_(blocking),
        destination_(destination),
        kernel_(correlation.geometry.kernel),
        input_(tensor_of(buffers.input, correlation.dtype)),
        gradient_(tensor_of(buffers.gradient, correlation.dtype)),
        widen_(Copier::widening(blocking.target, correlation.dtype)),
        multiply_(convolution::multipliers_for<Lane>(blocking.target)),
        lanes_(vector_bytes(blocking.target) / int64_t{sizeof(Lane)}),
        stages_input_(blocking.depthwise || !input_.holds<Lane>()) {}

  // The stage reads the input and the gradient itself, one box of positions at a time.
  Tile sources_of(const Tile& tile) const override { return tile; }
  int64_t scratch_bytes(const Tile& tile, const Tile& /*sources*/) override {
    return fit(tile).bytes();
  }
  int64_t element_bytes() const override { return destination_.tensor.element_bytes; }

  void run(const StageCall& call) override {
    const auto [sums, wide, staged_input, staged_gradient] = fit(call.tile).in(call.scratch);
    auto* const totals = reinterpret_cast<double*>(wide);
    const int64_t count = inputs_.size() * pitch_;
    const bool is_long = boxes_.size() > kBoxesPerTotal;
    if (is_long) std::fill_n(totals, count, 0.0);
    int64_t box = boxes_.begin;
    do {
      std::fill_n(sums, count, Lane{0});
      for (const int64_t end = lesser(box + kBoxesPerTotal, boxes_.end); box < end; ++box) {
        add_box(box, staged_input, staged_gradient, sums);
      }
      if (is_long) std::transform(sums, sums + count, totals, totals, std::plus<double>());
    } while (box < boxes_.end);
    if (is_long) std::copy_n(totals, count, sums);
    const int64_t first = outputs_.begin % blocking_.tiles.extent[kChannels];
    destination_.write(sums, pitch_, kernel_, call.tile[kPlanes].begin, inputs_,
                       {first, first + outputs_.size()});
  }

 private:
  // Consecutive positions of a row that have the same taps.
  struct RowRun {
    Range positions;
    Range taps;
  };

  // The sums, their totals, and a box of the input and of the gradient.
  convolution::ScratchArrays<Lane, 4> fit(const Tile& tile) {
    const Tiling& boxes = blocking_.boxes;
    const int64_t first =
        tile[kChannels].begin / blocking_.tiles.extent[kChannels] * correlation_.inputs;
    inputs_ = {first + tile[kWidth].begin, first + tile[kWidth].end};
    outputs_ = tile[kChannels];
    boxes_ = {boxes.count() * tile[kPlanes].begin / blocking_.slabs(),
              boxes.count() * tile[kPlanes].end / blocking_.slabs()};
    pitch_ = convolution::spread_pitch(product(kernel_) * outputs_.size(), lanes_);
    const int64_t sums = inputs_.size() * pitch_;
    return {{sums,
             boxes_.size() > kBoxesPerTotal ? sums * int64_t{sizeof(double)} / int64_t{sizeof(Lane)}
                                            : 0,
             stages_input_ ? product(boxes.size) * input_pitch() : 0,
             boxes.size[kPlanes] * product(blocking_.window) * outputs_.size() + lanes_}};
  }

  Range read_inputs() const { return blocking_.depthwise ? outputs_ : inputs_; }
  int64_t input_pitch() const { return convolution::spread_pitch(read_inputs().size(), lanes_); }

  // Returns the copy, which starts at the box's first element.
  Tensor stage(const Tensor& tensor, const Tile& box, int64_t pitch, Lane* to) const {
    const auto [samples, depth, height, width, channels] = extent_of(box);
    const TileSize strides = dense_strides({samples, depth, height, width, pitch});
    widen_(tensor.at(box), to,
           {{samples, tensor.outer, strides[kPlanes]},
            {depth, tensor.space[0], strides[kDepth]},
            {height, tensor.space[1], strides[kHeight]},
            {width, tensor.space[2], strides[kWidth]},
            {channels, tensor.channel, 1}});
    return {reinterpret_cast<std::byte*>(to),
            sizeof(Lane),
            strides[kPlanes],
            1,
            {strides[kDepth], strides[kHeight], strides[kWidth]}};
  }

  // What a box of positions meets of the gradient.
  Tile window_of(const Tile& box) const {
    Tile window = box;
    for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
      const Range positions = box[kDepth + axis];
      window[kDepth + axis] =
          overlap({correlation_.at(axis, positions.begin, 0),
                   correlation_.at(axis, positions.end - 1, kernel_[axis] - 1) + 1},
                  {0, correlation_.gradient_size[axis]});
    }
    window[kChannels] = outputs_;
    return window;
  }

  Tile box_at(int64_t index) const {
    Tile box = blocking_.boxes.tile(index);
    box[kChannels] = read_inputs();
    return box;
  }

  // Staging only waits for memory, so the next box is fetched during this one's products.
  void fetch_after(int64_t index) {
    ahead_.clear();
    if (index + 1 == boxes_.end) return;
    const Tile next = box_at(index + 1);
    for (auto [tensor, box] : {std::pair(input_, next), std::pair(gradient_, window_of(next))}) {
      if (product(extent_of(box)) == 0) continue;
      tensor.data = tensor.at(box);
      convolution::fetch_box(ahead_, tensor, extent_of(box));
    }
    const int64_t positions = product(extent_of(box_at(index))) / read_inputs().size();
    ahead_.start(positions * inputs_.size() * product(kernel_) * outputs_.size() / lanes_ * 3 / 4);
  }

  void add_box(int64_t index, Lane* staged_input, Lane* staged_gradient, Lane* sums) {
    const Tile box = box_at(index);
    const Tile window = window_of(box);
    if (product(extent_of(window)) == 0) return;
    fetch_after(index);
    Tensor input = input_;
    input.data = input_.at(box);
    if (stages_input_) input = stage(input_, box, input_pitch(), staged_input);
    const Tensor gradient = stage(gradient_, window, outputs_.size(), staged_gradient);

    runs_.clear();
    for (int64_t x = box[kWidth].begin; x < box[kWidth].end; ++x) {
      const Range taps = correlation_.taps_of(2, x);
      if (!runs_.empty() && runs_.back().taps == taps) {
        runs_.back().positions.end = x + 1;
      } else if (taps.size() > 0) {
        runs_.push_back({{x, x + 1}, taps});
      }
    }
    const int64_t step = correlation_.geometry.stride[2] * gradient.space[2];
    convolution::Terms terms(kBlockLength, input.space[2], step);
    for (int64_t row = 0; row < kernel_[0] * kernel_[1]; ++row) {
      for (const RowRun& run : runs_) {
        list_terms(box, window, input, gradient,
                   {row / kernel_[1], row % kernel_[1], run.taps.begin}, run.positions, terms);
        if (terms.segments().empty()) continue;
        multiply(input, gradient, terms, run.taps.size(),
                 sums + (row * kernel_[2] + run.taps.begin) * outputs_.size());
      }
    }
  }

  // The positions of the box at which this tap meets the gradient, within these columns.
  void list_terms(const Tile& box, const Tile& window, const Tensor& input, const Tensor& gradient,
                  const Sizes& tap, Range columns, convolution::Terms& terms) const {
    const Range layers = overlap(box[kDepth], correlation_.positions_of(0, tap[0]));
    const Range rows = overlap(box[kHeight], correlation_.positions_of(1, tap[1]));
    terms.clear();
    for (int64_t sample = 0; sample < box[kPlanes].size(); ++sample) {
      for (int64_t z = layers.begin; z < layers.end; ++z) {
        for (int64_t y = rows.begin; y < rows.end; ++y) {
          const Sizes position{z, y, columns.begin};
          int64_t in_input = sample * input.outer;
          int64_t in_gradient = sample * gradient.outer;
          for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
            in_input += (position[axis] - box[kDepth + axis].begin) * input.space[axis];
            in_gradient +=
                (correlation_.at(axis, position[axis], tap[axis]) - window[kDepth + axis].begin) *
                gradient.space[axis];
          }
          if (!blocking_.depthwise) terms.add(in_input, in_gradient, columns.size());
          // An elementwise product has the taps as rows, and one term to a segment.
          for (int64_t x = 0; blocking_.depthwise && x < columns.size(); ++x) {
            terms.add(in_gradient + x * terms.vector_step(), in_input + x * terms.scalar_step(), 1);
          }
        }
      }
    }
  }

  void multiply(const Tensor& input, const Tensor& gradient, const convolution::Terms& terms,
                int64_t taps, Lane* sums) {
    const int64_t outputs = outputs_.size();
    const int64_t tap_step = correlation_.geometry.dilation[2] * outputs;
    const int64_t rows = blocking_.depthwise ? taps : inputs_.size();
    offsets_.resize(2 * rows);
    for (int64_t row = 0; row < rows; ++row) {
      offsets_[row] = row * (blocking_.depthwise ? tap_step : input.channel);
      offsets_[rows + row] = row * (blocking_.depthwise ? outputs : pitch_);
    }
    convolution::Product<Lane> product{.terms = &terms,
                                       .rows = rows,
                                       .columns = outputs,
                                       .scalars = reinterpret_cast<const Lane*>(input.data),
                                       .scalar_rows = offsets_.data(),
                                       .vectors = reinterpret_cast<const Lane*>(gradient.data),
                                       .results = sums,
                                       .result_rows = offsets_.data() + rows,
                                       .ahead = &ahead_};
    if (blocking_.depthwise) {
      std::swap(product.scalars, product.vectors);
      return multiply_.elementwise(product);
    }
    if (tap_step == outputs) product.columns *= std::exchange(taps, 1);
    for (; taps > 0; --taps, product.vectors += tap_step, product.results += outputs) {
      multiply_.broadcast(product);
    }
  }

  static constexpr int64_t kBlockLength = 128;

  const Correlation& correlation_;
  const Blocking& blocking_;
  const Destination& destination_;
  const Sizes& kernel_;
  const Tensor input_;
  const Tensor gradient_;
  const Copier widen_;
  const convolution::Multipliers<Lane> multiply_;
  const int64_t lanes_;
  const bool stages_input_;

  // The tile. Channels are counted over all groups.
  Range inputs_;
  Range outputs_;
  Range boxes_;
  int64_t pitch_ = 0;  // From one input's sums to the next's.
  Prefetcher ahead_;
  std::vector<RowRun> runs_;
  std::vector<int64_t> offsets_;  // Of the rows' scalars, then of their sums.
};

template <class Lane>
void correlate_in_lanes(const Correlation& correlation, const Blocking& blocking,
                        const CorrelationBuffers& buffers, const RunOptions& options) {
  Destination result{tensor_of(buffers.result, correlation.dtype), 0,
                     Copier::narrowing(blocking.target, correlation.dtype)};
  if (blocking.depthwise) result.tensor.channel = result.tensor.outer;
  const auto sum_into = [&](const Destination& destination) {
    drive({blocking.tiles, blocking.threads, blocking.groups}, {}, options,
          [&](const SweepPart& part) {
            CorrelationStage<Lane> stage(correlation, blocking, buffers, destination);
            part.through({&stage});
          });
  };
  if (blocking.slabs() == 1) return sum_into(result);

  const Sizes& kernel = correlation.geometry.kernel;
  const int64_t rows = blocking.groups * correlation.inputs;
  const int64_t outputs = blocking.tiles.extent[kChannels];
  const auto [slab, pitch, depth, height, width] =
      dense_strides({blocking.slabs(), rows, kernel[0], kernel[1], kernel[2] * outputs});
  const convolution::PackedLanes<Lane> slabs(blocking.slabs() * slab);
  const DType lanes = sizeof(Lane) == sizeof(double) ? DType::float64 : DType::float32;
  sum_into({{reinterpret_cast<std::byte*>(slabs.lanes()),
             sizeof(Lane),
             pitch,
             1,
             {depth, height, outputs}},
            slab,
            Copier::narrowing(blocking.target, lanes)});
  parallel_for(rows, blocking.threads, options, [&, slab = slab, pitch = pitch](Range inputs) {
    Lane* const sums = slabs.lanes() + inputs.begin * pitch;
    for (int64_t next = 1; next < blocking.slabs(); ++next) {
      std::transform(sums, sums + inputs.size() * pitch, sums + next * slab, sums,
                     std::plus<Lane>());
    }
    result.write(sums, pitch, kernel, 0, inputs, {0, outputs});
  });
}

}  // namespace

void correlate(const Correlation& correlation, const Blocking& blocking,
               const CorrelationBuffers& buffers, const RunOptions& options) {
  const auto run =
      correlation.dtype == DType::float64 ? correlate_in_lanes<double> : correlate_in_lanes<float>;
  run(correlation, blocking, buffers, options);
}

}  // namespace tilefold::cpu::gradients
