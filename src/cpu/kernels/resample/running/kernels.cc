#include "cpu/kernels/resample/running/kernels.h"

#include <cmath>

#include "cpu/kernels/resample/running/finishing.h"
#include "cpu/kernels/resample/running/pipeline.h"

namespace tilefold::cpu {
namespace {

constexpr int64_t kPartialsSlack = 32;  // Elements that a pass may load past the last.

int64_t partials_bytes(const Pipeline& blocks) {
  return (product(blocks.tiling.extent) + kPartialsSlack) * blocks.frame.lane_bytes();
}

// Each tile converts its halo again, so a tile should be no thinner than its halo. And only the
// hardware prefetches the integers, for which it needs long rows.
void suit_conversion(const Frame& frame, TileSize& least) {
  constexpr int64_t kLongRow = 4096;
  constexpr int64_t kMostSlices = 32;  // More would leave no room for the halo.
  least[kDepth] = lesser(least[kDepth], kMostSlices);
  least[kWidth] = greater(least[kWidth], kLongRow / frame.channels);
  const Axis& height = frame.axis(kHeight);
  const double halo = height.mean_taps() / std::max(height.sources_per_result(), 0x1p-20);
  least[kHeight] = greater(least[kHeight], std::llround(halo / 2));
}

struct Retiled {
  Retiled(const Retiler& retile, const Pipeline& pipeline, const TileSize& least, Target target)
      : runner(retile(pipeline, least), target) {}
  PipelineRunner runner;
};

class PipelineKernel : public Kernel {
 public:
  PipelineKernel(const Work& work, Target target, const Pipeline& first, const Pipeline* second,
                 Retiler retile, EpilogueMaker epilogue = nullptr)
      : source_shape_(source_shape_of(work)),
        result_shape_(result_shape_of(work)),
        dtype_(work.dtype),
        layout_(work.layout),
        target_(target),
        first_(first, target),
        retile_(std::move(retile)),
        epilogue_(std::move(epilogue)) {
    if (second != nullptr) second_ = std::make_unique<PipelineRunner>(*second, target);
    if (needs_finishing(work)) unfinished_ = std::make_unique<Work>(work);
  }

  void run(const Buffers& buffers, const RunOptions& options) const override {
    const Frame& frame = first_.pipeline().frame;
    const TileSize& result_extent = (second_ ? *second_ : first_).pipeline().tiling.extent;
    const int64_t element_bytes = size_of(dtype_);
    Stager source(buffers.source, source_shape_, layout_, element_bytes, frame.source_extent());
    const auto epilogue = epilogue_ ? epilogue_(buffers.result, result_extent) : nullptr;
    if (epilogue && epilogue->element_bytes() == 0) {
      return first_for(source, source).run({&source}, options, epilogue.get());
    }
    Stager result(buffers.result, result_shape_, layout_,
                  epilogue ? epilogue->element_bytes() : element_bytes, result_extent);
    if (frame.dtype != dtype_) {
      source.convert_integers(dtype_);
      result.convert_integers(dtype_);
    }
    std::optional<Stager> indices;
    if (frame.reducer == Reducer::indexed_maximum) {
      indices.emplace(buffers.indices(), result_shape_, layout_, sizeof(int64_t), result_extent);
    }
    const ChainEnds ends{&source, &result, indices ? &*indices : nullptr};
    if (second_) {
      run_blocked(ends, options);
    } else {
      first_for(source, result).run(ends, options, epilogue.get());
    }
    if (unfinished_) finish_results(*unfinished_, buffers);
  }

  int64_t table_bytes() const override {
    int64_t bytes = first_.table_bytes() + (second_ ? second_->table_bytes() : 0);
    for (const Lazy<Retiled>& retiled : retiled_) {
      if (const Retiled* built = retiled.if_built()) bytes += built->runner.table_bytes();
    }
    return bytes;
  }

 private:
  const PipelineRunner& first_for(const Stager& source, const Stager& result) const {
    if (!retile_ || (source.is_dense() && result.is_dense())) return first_;
    const bool for_source = source.fastest_axis() < kWidth;
    const Stager& tensor = for_source ? source : result;
    const Pipeline& pipeline = first_.pipeline();
    const bool converts = pipeline.frame.dtype != dtype_;
    if (tensor.fastest_axis() == kWidth && !converts) return first_;
    TileSize least = tensor.efficient_box();
    for (int axis = kDepth; axis <= kWidth && for_source; ++axis) {
      const double ratio = std::max(pipeline.frame.axis(axis).sources_per_result(), 0x1p-20);
      least[axis] =
          least[axis] == 1 ? 1 : std::llround(std::ceil(static_cast<double>(least[axis]) / ratio));
    }
    if (converts) suit_conversion(pipeline.frame, least);
    return retiled_[tensor.fastest_axis()].get(retile_, pipeline, least, target_).runner;
  }

  void run_blocked(const ChainEnds& ends, const RunOptions& options) const {
    const Pipeline& blocks = first_.pipeline();
    const bool indexed = ends.indices != nullptr;
    std::vector<std::byte> memory(partials_bytes(blocks) * (indexed ? 2 : 1));
    // With planes to spare, so that no tile is staged for its slack and parted from its indices.
    TileSize extent = blocks.tiling.extent;
    extent[kPlanes] += kPartialsSlack;
    const auto stager_at = [&](int64_t offset) {
      return Stager({memory.data() + offset, dense_strides(extent)}, extent, Layout::channels_first,
                    blocks.frame.lane_bytes(), extent);
    };
    const Stager partials = stager_at(0);
    const Stager indices = stager_at(indexed ? partials_bytes(blocks) : 0);
    first_for(*ends.source, partials)
        .run({ends.source, &partials, indexed ? &indices : nullptr}, options);
    second_->run({&partials, ends.result, ends.indices}, options);
  }

  TileSize source_shape_;
  TileSize result_shape_;
  DType dtype_;
  Layout layout_;
  Target target_;
  PipelineRunner first_;
  std::unique_ptr<const PipelineRunner> second_;
  Retiler retile_;
  EpilogueMaker epilogue_;
  std::array<Lazy<Retiled>, kWidth + 1> retiled_;  // By the axis that is fastest in memory.
  std::unique_ptr<const Work> unfinished_;
};

}  // namespace

std::shared_ptr<const Kernel> make_kernel(const Work& work, Target target, const Pipeline& pipeline,
                                          Retiler retile, EpilogueMaker epilogue) {
  return std::make_shared<PipelineKernel>(work, target, pipeline, nullptr, std::move(retile),
                                          std::move(epilogue));
}

std::shared_ptr<const Kernel> make_blocked_kernel(const Work& work, Target target,
                                                  const Pipeline& blocks, Pipeline totals,
                                                  Retiler retile) {
  if (totals.frame.reducer == Reducer::indexed_maximum) {
    totals.frame.source_indices_at = partials_bytes(blocks);
  }
  return std::make_shared<PipelineKernel>(work, target, blocks, &totals, std::move(retile));
}

}  // namespace tilefold::cpu
