// Along the channels a chain of two stages: one narrows a tile's saved indices to 32 bits, and one
// matches them. Strips do both at once.
#include "cpu/engine/driver.h"
#include "cpu/engine/lazy.h"
#include "cpu/kernels/max_backward/match/loops.h"
#include "cpu/kernels/max_backward/match/planning.h"

namespace tilefold::cpu::match {
namespace {

struct MatchTables {
  explicit MatchTables(const MatchPlan& plan) {
    for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
      covers[axis].resize(plan.covers[axis].result_size);
      for (int64_t at = 0; Run& run : covers[axis]) run = plan.covers[axis].run(at++);
    }
    if (plan.runs_along_channels()) return;
    const AxisMap& height = plan.covers[1];
    strips.top =
        height.source_origin * height.rule.stride - height.rule.pad_before - height.result_origin;
    for (const Run& run : covers[2]) {
      strips.firsts.push_back(static_cast<int32_t>(run.first));
      strips.counts.push_back(static_cast<int32_t>(run.count));
    }
    strips.firsts.resize(strips.firsts.size() + plan.lanes, strips.firsts.back());
    strips.counts.resize(strips.firsts.size());
  }

  Covers covers;
  StripTables strips;
};

class NarrowStage final : public Stage {
 public:
  explicit NarrowStage(const Loops& loops) : loops_(loops) {}

  Tile sources_of(const Tile& tile) const override { return tile; }
  int64_t scratch_bytes(const Tile& /*tile*/, const Tile& /*sources*/) override { return 0; }
  int64_t element_bytes() const override { return sizeof(int32_t); }

  void run(const StageCall& call) override {
    const auto* const from = reinterpret_cast<const int64_t*>(call.source.view.data);
    auto* const to = reinterpret_cast<int32_t*>(call.result.view.data);
    for_each_stretch(call.source.view, [&](int64_t offset, int64_t done, int64_t count) {
      loops_.narrow(from + offset, count, to + done);
    });
  }

 private:
  const Loops& loops_;
};

// The driver hands this stage the indices, and the stage reads the same windows' gradients
// itself.
class MatchStage final : public Stage {
 public:
  MatchStage(const MatchPlan& plan, const MatchTables& tables, const Loops& loops,
             const Stager& gradients)
      : plan_(plan), tables_(tables), loops_(loops), gradients_(gradients) {}

  Tile sources_of(const Tile& tile) const override {
    Tile windows = tile;
    for (const int axis : {kDepth, kHeight}) {
      const Run last = tables_.covers[axis - kDepth][tile[axis].end - 1];
      windows[axis] = {tables_.covers[axis - kDepth][tile[axis].begin].first,
                       last.first + last.count};
    }
    windows[kWidth] = {0, plan_.covers[2].source_size};
    return windows;
  }
  int64_t scratch_bytes(const Tile& tile, const Tile& windows) override {
    return (product(extent_of(windows)) + source_slack(tile, windows) + 1) * element_bytes();
  }
  int64_t source_slack(const Tile& /*tile*/, const Tile& /*windows*/) const override {
    return plan_.runs_along_channels() && plan_.tiling.extent[kChannels] < plan_.lanes ? plan_.lanes
                                                                                       : 0;
  }
  int64_t element_bytes() const override { return gradients_.element_bytes(); }

  void run(const StageCall& call) override {
    View gradients = gradients_.in_place(call.sources, source_slack(call.tile, call.sources));
    if (gradients.data == nullptr) {
      gradients = {call.scratch, gradients.extent, dense_strides(gradients.extent)};
      gradients_.copy_in(call.sources, gradients.data);
    }
    loops_.match({tables_.covers, tables_.strips, call.tile, call.sources, gradients,
                  call.source.view, call.result.view});
  }

 private:
  const MatchPlan& plan_;
  const MatchTables& tables_;
  const Loops& loops_;
  const Stager& gradients_;
};

class MatchKernel final : public Kernel {
 public:
  MatchKernel(const Work& work, const MatchPlan& plan)
      : source_shape_(source_shape_of(work)),
        result_shape_(result_shape_of(work)),
        layout_(work.layout),
        element_bytes_(size_of(work.dtype)),
        plan_(plan),
        loops_(plan.runs_along_channels() ? along_channels(plan.target, work.dtype)
                                          : in_strips(plan.target, work.dtype, plan.strip_shape)) {}

  void run(const Buffers& buffers, const RunOptions& options) const override {
    TileSize windows = plan_.tiling.extent;
    for (int axis = kDepth; axis <= kWidth; ++axis) {
      windows[axis] = plan_.covers[axis - kDepth].source_size;
    }
    const Stager gradients(buffers.source, source_shape_, layout_, element_bytes_, windows);
    const Stager indices(buffers.indices(), source_shape_, layout_, sizeof(int64_t), windows);
    const Stager result(buffers.result, result_shape_, layout_, element_bytes_,
                        plan_.tiling.extent);
    const MatchTables& tables = tables_.get(plan_);
    drive({plan_.tiling, plan_.cores}, {&indices, &result}, options, [&](const SweepPart& part) {
      NarrowStage narrow(loops_);
      MatchStage match(plan_, tables, loops_, gradients);
      plan_.runs_along_channels() ? part.through({&narrow, &match}) : part.through({&match});
    });
  }

  int64_t table_bytes() const override {
    const auto [planes, depth, height, width, channels] = plan_.tiling.extent;
    return 2 * (depth + height + width) * int64_t{sizeof(Run)};
  }

 private:
  TileSize source_shape_;
  TileSize result_shape_;
  Layout layout_;
  int64_t element_bytes_;
  MatchPlan plan_;
  Loops loops_;
  Lazy<MatchTables> tables_;
};

}  // namespace

std::shared_ptr<const Kernel> make_kernel(const Work& work, const MatchPlan& plan) {
  return std::make_shared<MatchKernel>(work, plan);
}

}  // namespace tilefold::cpu::match
