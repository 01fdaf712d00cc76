#include "cpu/kernels/resample/running/pipeline.h"

namespace tilefold::cpu {
namespace {

PrimitiveTable primitives_for(const Frame& frame, Target target) {
  constexpr std::array kInReducerOrder{sum_primitives, maximum_primitives,
                                       indexed_maximum_primitives, copy_primitives};
  PrimitiveTable table =
      kInReducerOrder.at(static_cast<size_t>(frame.reducer))(target, frame.dtype);
  add_long_primitives(target, frame.reducer, frame.dtype, table);
  add_stencil_primitives(target, frame.reducer, frame.dtype, table);
  return table;
}

// The part of some data that lies where `part` does in `whole`, on the axes that they differ in.
TileData part_of(TileData data, const Tile& whole, const Tile& part) {
  for (int axis = 0; axis < kTileAxes; ++axis) {
    if (part[axis] == whole[axis]) continue;
    const int64_t before = (part[axis].begin - whole[axis].begin) * data.view.strides[axis];
    data.view.data += before * data.element_bytes;
    data.indices += before * data.index_bytes;
    data.view.extent[axis] = part[axis].size();
  }
  return data;
}

}  // namespace

PipelineRunner::PipelineRunner(const Pipeline& pipeline, Target target)
    : pipeline_(pipeline), primitives_(primitives_for(pipeline.frame, target)) {}

void PipelineRunner::run(const ChainEnds& ends, const RunOptions& options, Stage* epilogue) const {
  const bool has_all_tables = tables().has_all();
  Sweep sweep{.tiling = pipeline_.tiling,
              .cores = pipeline_.cores,
              .prefetches_source = pipeline_.prefetches_source && has_all_tables,
              .prefetches_result = pipeline_.prefetches_result};
  // A table that is built on the way should serve all planes before it is dropped.
  if (!has_all_tables) sweep.fastest_first = {kChannels, kPlanes, kDepth, kHeight, kWidth, kGroups};
  const bool reads_itself = pipeline_.has_large_sources || !ends.source->is_dense();
  const ChainEnds driven{reads_itself ? nullptr : ends.source, ends.result, ends.indices};
  drive(sweep, driven, options, [&](const SweepPart& part) {
    ResampleStage stage(*this, reads_itself ? ends.source : nullptr);
    if (epilogue != nullptr) return part.through({&stage, epilogue});
    part.through({&stage});
  });
}

ResampleStage::ResampleStage(const PipelineRunner& runner, const Stager* source)
    : pipeline_(runner.pipeline_),
      frame_(pipeline_.frame),
      primitives_(runner.primitives_),
      slicing_(pipeline_.schedule.slicing(frame_)),
      finder_(pipeline_, runner.tables_.if_built()) {
  if (source != nullptr) reader_.emplace(*source, frame_, pipeline_.schedule[0]);
}

Tile ResampleStage::sources_of(const Tile& tile) const {
  Tile sources = tile;
  for (int axis = kDepth; axis <= kWidth; ++axis) {
    sources[axis] = finder_.sources_of(axis, tile[axis]);
  }
  return sources;
}

int64_t ResampleStage::scratch_bytes(const Tile& tile, const Tile& sources) {
  return layout_for(extent_of(tile), extent_of(sources)).bytes;
}

int64_t ResampleStage::source_slack(const Tile& tile, const Tile& sources) const {
  return slack_for(extent_of(tile), extent_of(sources));
}

int64_t ResampleStage::slack_for(const TileSize& tile, const TileSize& sources) const {
  using Kind = Pass::Kind;
  const Pass& first = pipeline_.schedule[0];
  if (first.kind == Kind::dot || first.kind == Kind::fill || first.kind == Kind::ladder ||
      first.kind == Kind::stencil)
    return 0;
  if (first.kind == Kind::gather) return 2 * pipeline_.lanes;
  if (first.kind == Kind::permute) {
    // The last vector of a short group of rows also loads for the rows that it lacks.
    const int64_t lacking = group_rows(first, tile) - 1;
    return 2 * pipeline_.lanes + lacking * dense_strides(sources)[first.outer - 1];
  }
  const int64_t run = first.inner == kWidth || sources[kChannels] < frame_.channels
                          ? sources[kChannels]
                          : sources[kWidth] * sources[kChannels];
  return first.has_lanes_inside() && run >= pipeline_.lanes ? 0 : pipeline_.lanes;
}

void ResampleStage::run(const StageCall& call) {
  Pieces pieces;
  for (int axis = kDepth; axis <= kWidth; ++axis) {
    pieces[axis] = {call.sources[axis], finder_.table_of(axis, call.tile[axis])};
  }
  TileSize extent = extent_of(call.sources);
  const ScratchLayout& layout = layout_for(call.result.view.extent, extent);
  if (call.ahead != nullptr) call.ahead->start(layout.elements_written);

  const int leading = static_cast<int>(greater(slicing_.passes, 1));
  TileData data;
  for (int pass = 0; pass < leading; ++pass, extent = data.view.extent) {
    data = results_of(pass, extent, call);
  }
  if (slicing_.passes == 0) {
    run_leading(call.sources, data, pieces, call);
  } else {
    const Range all = call.sources[slicing_.axis];
    const int64_t step = greater(slices_together(layout.sources), 1);
    for (int64_t slice = all.begin; slice < all.end; slice += step) {
      Tile slices = call.sources;
      // The last columns overlap those before, since fewer than a vector's could not be read in
      // place.
      const int64_t first = slicing_.axis == kWidth ? lesser(slice, all.end - step) : slice;
      slices[slicing_.axis] = {first, lesser(first + step, all.end)};
      run_leading(slices, part_of(data, call.sources, slices), pieces, call);
    }
  }
  for (int pass = leading; pass < pipeline_.schedule.size(); ++pass) {
    const TileData next = results_of(pass, data.view.extent, call);
    run_one(pass, pieces, data, next, call);
    data = next;
  }
}

// Where neighbours in depth are neighbours in memory, only many slices are quick to transpose.
int64_t ResampleStage::slices_together(const TileSize& sources) const {
  const int64_t usual = slicing_.at_once(sources);
  if (slicing_.axis != kDepth || !reader_ || reader_->fastest_axis() != kDepth) return usual;
  const int64_t slice_bytes = product(sources) / greater(sources[kDepth], 1) * frame_.lane_bytes();
  constexpr int64_t kTogether = 16;
  int64_t slices = kStagedPieceBytes / greater(slice_bytes, 1);
  if (slices > kTogether) slices &= -kTogether;
  return greater(lesser(slices, sources[kDepth]), usual);
}

// The first pass, or all the sliced ones, over these of the tile's sources.
void ResampleStage::run_leading(const Tile& sources, const TileData& result, const Pieces& pieces,
                                const StageCall& call) {
  TileData data = slicing_.passes > 0 ? results_of(0, extent_of(sources), call) : result;
  const auto first_pass = [&](const Tile& piece, const View& view) {
    TileData source{view, frame_.source_bytes()};
    if (frame_.source_indices_at != 0) {
      source.indices = view.data + frame_.source_indices_at;
      source.index_bytes = frame_.lane_bytes();
    }
    run_one(0, pieces, source, part_of(data, sources, piece), call);
  };
  if (reader_) {
    const auto slack_of = [&](const Tile& piece) { return source_slack(call.tile, piece); };
    reader_->read(call.tile, sources, call.scratch + layout_.staged_at, std::cref(slack_of),
                  std::cref(first_pass));
  } else {
    first_pass(sources, part_of(call.source, call.sources, sources).view);
  }
  for (int pass = 1; pass < slicing_.passes; ++pass) {
    const TileData next =
        pass + 1 < slicing_.passes ? results_of(pass, data.view.extent, call) : result;
    run_one(pass, pieces, data, next, call);
    data = next;
  }
}

// Where a pass writes, given the extent of what it reads.
TileData ResampleStage::results_of(int pass, const TileSize& before, const StageCall& call) const {
  if (pass + 1 == pipeline_.schedule.size()) return call.result;
  const TileSize extent =
      extent_after(pipeline_.schedule[pass], frame_, before, layout_.tile, pipeline_.lanes);
  const bool indexed = frame_.reducer == Reducer::indexed_maximum;
  return {{call.scratch + layout_.values_at[buffer_of(pass)], extent, dense_strides(extent)},
          frame_.carried_bytes(),
          indexed ? call.scratch + layout_.indices_at[buffer_of(pass)] : nullptr,
          indexed ? frame_.lane_bytes() : 0};
}

void ResampleStage::run_one(int pass, const Pieces& pieces, const TileData& source,
                            const TileData& result, const StageCall& call) const {
  run_pass(pipeline_.schedule[pass], frame_, primitives_of(pass), pieces, source, result,
           call.scratch + layout_.workspace_at, call.ahead);
}

const ResampleStage::ScratchLayout& ResampleStage::layout_for(const TileSize& tile,
                                                              const TileSize& sources) {
  if (tile == layout_.tile && sources == layout_.sources) return layout_;
  const Schedule& schedule = pipeline_.schedule;
  layout_ = {.tile = tile, .sources = sources};
  std::array<int64_t, 4> bytes{};
  int64_t workspace = 0;
  TileSize extent = sources;
  for (int index = 0; index < schedule.size(); ++index) {
    workspace = greater(workspace, workspace_bytes(schedule[index], frame_, tile, pipeline_.lanes));
    extent = extent_after(schedule[index], frame_, extent, tile, pipeline_.lanes);
    layout_.elements_written += product(extent);
    if (index + 1 == schedule.size()) break;
    TileSize held = extent;
    if (index + 1 < slicing_.passes) held[slicing_.axis] = slices_together(sources);
    const Pass& next = schedule[index + 1];
    const int64_t lacking = next.kind == Pass::Kind::permute ? group_rows(next, tile) - 1 : 0;
    const int64_t elements = product(held) + lacking * extent[kWidth] * extent[kChannels];
    int64_t& most = bytes[buffer_of(index)];
    most = greater(most, greater(elements, 1) * frame_.carried_bytes());
  }
  const bool indexed = frame_.reducer == Reducer::indexed_maximum;
  ScratchParts parts;
  for (size_t buffer = 0; buffer < bytes.size(); ++buffer) {
    layout_.values_at[buffer] = parts.reserve(bytes[buffer]);
    layout_.indices_at[buffer] = parts.reserve(indexed ? bytes[buffer] : 0);
  }
  layout_.workspace_at = parts.reserve(workspace);
  if (reader_) {
    const int64_t slack = slack_for(tile, sources) + pipeline_.lanes;  // Enough for any piece.
    layout_.staged_at = parts.reserve(reader_->scratch_bytes(sources, slack));
  }
  layout_.bytes = parts.total();
  return layout_;
}

// What the pass's program will have, found without building it.
int64_t ResampleStage::group_rows(const Pass& permute, const TileSize& tile) const {
  int64_t length = frame_.channels;
  for (int axis = permute.outer; axis <= kWidth; ++axis) length *= tile[axis];
  const bool whole = tile[kWidth] == frame_.axis(kWidth).result_size();
  return rows_per_group(frame_, length, whole, pipeline_.lanes);
}

const Primitives& ResampleStage::primitives_of(int pass) const {
  const bool from_lanes = pass > 0 || frame_.source_is_lanes;
  const bool to_lanes = pass + 1 < pipeline_.schedule.size() || frame_.result_is_lanes;
  return primitives_[from_lanes ? 1 : 0][to_lanes ? 1 : 0];
}

}  // namespace tilefold::cpu
