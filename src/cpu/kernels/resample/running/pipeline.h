// Running a pipeline: the runner holds its tables and loops, and its stage takes one tile through
// the passes.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "cpu/engine/driver.h"
#include "cpu/engine/lazy.h"
#include "cpu/engine/target.h"
#include "cpu/kernels/resample/running/piece_tables.h"
#include "cpu/kernels/resample/running/source_reader.h"

namespace tilefold::cpu {

class PipelineRunner {
 public:
  PipelineRunner(const Pipeline& pipeline, Target target);

  const Pipeline& pipeline() const { return pipeline_; }
  // Call it before threads start, so that only one builds the tables.
  const PlanTables& tables() const { return tables_.get(pipeline_); }
  int64_t table_bytes() const {
    const PlanTables* built = tables_.if_built();
    return built != nullptr ? built->bytes() : estimate_table_bytes(pipeline_);
  }
  // The stagers have the frame's extents. All threads share the epilogue, so it keeps no state.
  void run(const ChainEnds& ends, const RunOptions& options, Stage* epilogue = nullptr) const;

 private:
  friend class ResampleStage;

  Pipeline pipeline_;
  PrimitiveTable primitives_;
  Lazy<PlanTables> tables_;
};

// It takes any tile, but builds tables on the way for those that are not of the pipeline's tiling.
// Planes and channels are only counted, so the box may lie anywhere on those axes.
class ResampleStage final : public Stage {
 public:
  // With `source`, the stage reads that tensor itself.
  explicit ResampleStage(const PipelineRunner& runner, const Stager* source = nullptr);

  Tile sources_of(const Tile& tile) const override;
  int64_t scratch_bytes(const Tile& tile, const Tile& sources) override;
  int64_t source_slack(const Tile& tile, const Tile& sources) const override;
  int64_t element_bytes() const override { return frame_.result_bytes(); }
  void run(const StageCall& call) override;

 private:
  // Passes write to two buffers in turn. The sliced ones have two more, for all but their last.
  struct ScratchLayout {
    TileSize tile{};  // The extents that it is for.
    TileSize sources{};
    std::array<int64_t, 4> values_at{};
    std::array<int64_t, 4> indices_at{};
    int64_t workspace_at = 0;
    int64_t staged_at = 0;
    int64_t bytes = 0;
    int64_t elements_written = 0;  // By all the passes.
  };

  int buffer_of(int pass) const { return pass % 2 + (pass + 1 < slicing_.passes ? 2 : 0); }
  TileData results_of(int pass, const TileSize& before, const StageCall& call) const;
  void run_leading(const Tile& sources, const TileData& result, const Pieces& pieces,
                   const StageCall& call);
  void run_one(int pass, const Pieces& pieces, const TileData& source, const TileData& result,
               const StageCall& call) const;
  int64_t slack_for(const TileSize& tile, const TileSize& sources) const;
  const ScratchLayout& layout_for(const TileSize& tile, const TileSize& sources);
  int64_t slices_together(const TileSize& sources) const;
  int64_t group_rows(const Pass& permute, const TileSize& tile) const;
  const Primitives& primitives_of(int pass) const;

  const Pipeline& pipeline_;
  const Frame& frame_;
  const PrimitiveTable& primitives_;
  Slicing slicing_;
  PieceFinder finder_;
  std::optional<SourceReader> reader_;
  ScratchLayout layout_;
};

}  // namespace tilefold::cpu
