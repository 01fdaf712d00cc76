#include "cpu/kernels/resample/running/piece_tables.h"

#include <algorithm>

namespace tilefold::cpu {

PlanTables::PlanTables(const Pipeline& pipeline) {
  // Pieces whose length is no multiple of the map's period repeat in a short cycle.
  constexpr size_t kLongestCycle = 8;
  for (int axis = kDepth; axis <= kWidth; ++axis) {
    const Axis& along = pipeline.frame.axis(axis);
    const Pass* pass = pipeline.schedule.pass_over(axis);
    if (pass == nullptr) continue;
    std::deque<std::pair<Range, const PassTable*>> recent;
    for (int64_t index = 0; index < pipeline.tiling.pieces(axis); ++index) {
      if (bytes_ > kMaxPlanTableBytes) {
        has_all_ = false;
        break;
      }
      const Range results = pipeline.tiling.piece(axis, index);
      auto twin = std::ranges::find_if(recent, [&](const auto& earlier) {
        return share_a_table(pipeline.frame, *pass, axis, earlier.first, results);
      });
      if (twin == recent.end()) {
        bytes_ +=
            tables_.emplace_back(build_table(pipeline.frame, *pass, axis, results, pipeline.lanes))
                .bytes();
        if (recent.size() == kLongestCycle) recent.pop_back();
        recent.emplace_front(results, &tables_.back());
        twin = recent.begin();
      }
      pieces_[axis].push_back({along.sources_of(results), twin->second});
      bytes_ += sizeof(Piece);
    }
  }
}

const Piece* PieceFinder::kept_piece(int axis, Range results) const {
  const int64_t index = results.begin == 0 ? 0 : results.begin / pipeline_.tiling.size[axis];
  const bool is_piece = kept_ != nullptr && pipeline_.tiling.piece(axis, index) == results;
  return is_piece ? kept_->find(axis, index) : nullptr;
}

Range PieceFinder::sources_of(int axis, Range results) const {
  if (const Piece* piece = kept_piece(axis, results)) return piece->sources;
  if (pipeline_.schedule.pass_over(axis) == nullptr) return results;
  return pipeline_.frame.axis(axis).sources_of(results);
}

const PassTable* PieceFinder::table_of(int axis, Range results) {
  if (const Piece* piece = kept_piece(axis, results)) return piece->table;
  const Pass* pass = pipeline_.schedule.pass_over(axis);
  if (pass == nullptr) return nullptr;
  std::unique_ptr<Built>& built = built_[axis];
  if (!built || !share_a_table(pipeline_.frame, *pass, axis, built->results, results)) {
    built.reset();  // Never two at once.
    built = std::make_unique<Built>(
        Built{results, build_table(pipeline_.frame, *pass, axis, results, pipeline_.lanes)});
  }
  return &built->table;
}

int64_t estimate_table_bytes(const Pipeline& pipeline) {
  double taps = 0;
  for (const Pass& pass : pipeline.schedule) {
    const bool flattens = pass.kind == Pass::Kind::permute;
    double flattened = flattens ? static_cast<double>(pipeline.frame.channels) : 0;
    for (int axis = pass.outer; axis <= pass.inner; ++axis) {
      const Axis& along = pipeline.frame.axis(axis);
      const double own =
          static_cast<double>(along.result_size()) * (pass.slides() ? 2 : along.mean_taps() + 1);
      flattened *= own;
      if (!flattens && pass.stage == 0) taps += own;
    }
    taps += flattened;
  }
  return static_cast<int64_t>(
      std::min(taps * sizeof(Tap), static_cast<double>(kMaxPlanTableBytes)));
}

}  // namespace tilefold::cpu
