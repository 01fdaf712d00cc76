#include "cpu/kernels/convolution/folding/kernel.h"

#include <optional>

#include "cpu/kernels/convolution/folding/copy_stages.h"
#include "cpu/kernels/resample/running/pipeline.h"

namespace tilefold::cpu::folding {
namespace {

class ChainKernel final : public Kernel {
 public:
  ChainKernel(const Work& work, const ChainPlan& plan)
      : order_(plan.order),
        layer_(plan.layer),
        sweep_(plan.sweep),
        repeats_(plan.repeats),
        resized_tensor_(order_ == Order::folded ? result_shape_of(work) : source_shape_of(work)),
        products_(convolution::make_phases_kernel(layer_, plan.products, plan.panels)),
        resize_(plan.resize, layer_.target) {}

  void run(const Buffers& given, const RunOptions& options) const override {
    Buffers buffers = given;
    const auto packed = products_->pack_for_run(buffers, options);
    resize_.tables();
    if (order_ == Order::folded) {
      run_folded(buffers, options);
    } else {
      run_plain(buffers, options);
    }
  }

  std::shared_ptr<const detail::Packing> pack(const Strided& weight) const override {
    return products_->pack(weight);
  }

  int64_t table_bytes() const override { return resize_.table_bytes(); }

 private:
  void run_folded(const Buffers& buffers, const RunOptions& options) const {
    const std::optional<Stager> result =
        buffers[kBias].data == nullptr ? direct_access(buffers.result) : std::nullopt;
    Buffers without_bias = buffers;  // The bias comes last, since padding drops some taps.
    without_bias.set(kBias, {});
    drive(sweep_, {.result = result ? &*result : nullptr}, options, [&](const SweepPart& part) {
      const std::unique_ptr<Stage> products = products_->make_stage(without_bias);
      ResampleStage folded_map(resize_);
      if (result) return part.through({products.get(), &folded_map});
      StoreStage store(layer_, buffers.result, buffers[kBias]);
      part.through({products.get(), &folded_map, &store});
    });
  }

  void run_plain(const Buffers& buffers, const RunOptions& options) const {
    const std::optional<Stager> source =
        repeats_ == 1 ? direct_access(buffers.source) : std::nullopt;
    drive(sweep_, {.source = source ? &*source : nullptr}, options, [&](const SweepPart& part) {
      ResampleStage resize(resize_);
      const std::unique_ptr<Stage> convolve = products_->make_stage(buffers);
      if (source) return part.through({&resize, convolve.get()});
      LoadStage load(layer_, buffers.source, repeats_);
      part.through({&load, &resize, convolve.get()});
    });
  }

  // The resize reads or writes its tensor itself if that is laid out like a link.
  std::optional<Stager> direct_access(const Strided& tensor) const {
    const auto& [batch, channels, depth, height, width] = resized_tensor_;
    const bool permutes =
        resize_.pipeline().schedule.pass_over(kWidth)->kind != Pass::Kind::combine;
    const bool is_dense = (channels == 1 || tensor.strides[1] == 1) &&
                          (width == 1 || tensor.strides[4] == channels) &&
                          (height == 1 || tensor.strides[3] == width * channels);
    if (!is_dense || size_of(layer_.dtype) != layer_.lane_bytes ||
        (permutes && layer_.groups > 1)) {
      return std::nullopt;
    }
    return Stager(tensor, resized_tensor_, Layout::channels_last, layer_.lane_bytes,
                  {batch, depth, height, width, channels});
  }

  Order order_;
  convolution::Layer layer_;
  Sweep sweep_;
  int64_t repeats_;
  TileSize resized_tensor_;  // The shape of the one that the resize is next to.
  std::shared_ptr<const convolution::PhasesKernel> products_;
  PipelineRunner resize_;
};

}  // namespace

std::shared_ptr<const Kernel> make_kernel(const Work& work, const ChainPlan& plan) {
  return std::make_shared<ChainKernel>(work, plan);
}

}  // namespace tilefold::cpu::folding
