#include "cpu/kernels/decision/strips.h"

namespace tilefold::cpu::decision {

Range StripPlan::outputs_for(int axis, Range piece) const {
  if (work.direction == Direction::forward) return piece;
  const AxisMap& map = maps()[axis];
  const Range readers = map.transpose().sources_of(piece);
  if (readers.size() <= 0) return {};
  const int64_t unit = axis == kMaxSpatialAxes - 1 ? lanes : 1;
  return {readers.begin / unit * unit, lesser(round_up(readers.end, unit), map.result_size)};
}

Tile StripPlan::outputs_for(Tile tile) const {
  for (int axis = kDepth; axis <= kWidth; ++axis)
    tile[axis] = outputs_for(axis - kDepth, tile[axis]);
  return tile;
}

Range StripPlan::sources_for(int axis, Range piece) const {
  const Range sources = maps()[axis].sources_of(outputs_for(axis, piece));
  if (work.direction == Direction::forward) return sources;
  if (sources.size() == 0) return piece;
  return {lesser(sources.begin, piece.begin), greater(sources.end, piece.end)};
}

StripScratch::StripScratch(const StripPlan& plan, const Tile& outputs, const Tile& source_box)
    : pitch(plan.pitch_of(source_box[kWidth].size())) {
  const TileSize sources = extent_of(source_box);
  const auto* decision = std::get_if<ResizedDecision>(&plan.work.kind);
  const bool votes = decision != nullptr && decision->rule == ResizedDecision::Rule::vote;
  const bool backward = plan.work.direction == Direction::backward;
  const int64_t rows = sources[kDepth] * sources[kHeight];
  const int64_t vectors = plan.block * plan.lanes;
  ScratchParts parts;
  const auto reserve = [&](bool needed, int64_t lanes) {
    return parts.reserve(needed ? lanes * plan.lane_bytes() : 0);
  };
  const int64_t tag_bytes = plan.ring_rows() * int64_t{sizeof(int64_t)};
  box = reserve(true, rows * plan.block * pitch);
  slice = reserve(!votes && sources[kDepth] > 1, sources[kHeight] * plan.block * pitch);
  ring = reserve(!votes, plan.ring_rows() * vectors);
  ring_tags = parts.reserve(tag_bytes);
  row = reserve(!votes, vectors);
  classes = reserve(!votes, 2 * plan.block + 1);
  winners = reserve(!votes, sources[kHeight] * pitch);
  taps = reserve(votes, rows * (3 + 2 * pairs_of(plan.maps()[2])) * plan.lanes);
  carried = reserve(plan.has_blocks(), outputs[kDepth].size() * outputs[kHeight].size() *
                                           round_up(outputs[kWidth].size(), plan.lanes) *
                                           kCarriedVectors);
  const int64_t padded_classes = round_up(plan.block, plan.lanes);
  gradient_ring = reserve(backward, plan.ring_rows() * padded_classes * plan.lanes);
  gradient_tags = parts.reserve(tag_bytes);
  gradient = reserve(backward, rows * sources[kWidth] * padded_classes);
  bytes = parts.total();
}

int64_t StripKernel::table_bytes() const {
  int64_t bytes = 0;
  for (const AxisMap& map : plan_.maps()) bytes += kept_table_bytes(map);
  return bytes;
}

Sweep StripKernel::sweep() const {
  if (plan_.is_double()) {
    tables<double>();
  } else {
    tables<float>();
  }
  Sweep sweep{.tiling = plan_.tiling, .cores = plan_.cores};
  // A table that is built on the way should serve all samples before it is dropped.
  if (kept_table_bytes(plan_.maps()[2]) == 0) {
    sweep.fastest_first = {kChannels, kPlanes, kDepth, kHeight, kWidth, kGroups};
  }
  return sweep;
}

Stager StripKernel::result_stager(const Strided& result, DType dtype) const {
  TileSize shape = result_shape_of(plan_.work);
  const auto* decision = std::get_if<ResizedDecision>(&plan_.work.kind);
  const bool has_channels = decision != nullptr && decision->rule == ResizedDecision::Rule::vote;
  if (!has_channels) std::swap(shape[0], shape[1]);
  return {result, shape, Layout::channels_first, size_of(dtype), plan_.tiling.extent};
}

}  // namespace tilefold::cpu::decision
