#include "cpu/kernels/resample/planning/candidates.h"

#include "cpu/kernels/resample/tables/stencil.h"

namespace tilefold::cpu {
namespace {

bool keeps_order(const Frame& frame) {
  return frame.reducer == Reducer::maximum || frame.reducer == Reducer::indexed_maximum;
}

// The taps of the axes from `outer` to `inner` together, or 0 if one pass cannot take them.
int64_t fused_taps(const Frame& frame, int outer, int inner) {
  int64_t taps = 1;
  for (int axis = outer; axis <= inner; ++axis) {
    if (frame.axis(axis).max_taps() > kLeafTaps) return 0;
    taps *= frame.axis(axis).max_taps();
  }
  return taps <= kMaxFusedTaps ? taps : 0;
}

// Builds schedules in which the axes that can slide do, or in which none does.
class Builder {
 public:
  Builder(const Frame& frame, bool slides) : frame_(frame), slides_(slides) {}

  void add_both_orders(Pass::Kind across, std::vector<Schedule>& schedules) const {
    Schedule& width_first = schedules.emplace_back();
    add_axis(kWidth, across, width_first);
    add_depth_and_height(width_first);
    if (keeps_order(frame_) || (!frame_.needs_pass(kDepth) && !frame_.needs_pass(kHeight))) return;
    Schedule& width_last = schedules.emplace_back();
    add_depth_and_height(width_last);
    add_axis(kWidth, across, width_last);
  }

  Schedule after_stencil(StencilShape shape) const {
    Schedule schedule;
    schedule.push_back({Pass::Kind::stencil, kHeight, kWidth, 0, shape});
    add_axis(kDepth, Pass::Kind::combine, schedule);
    return schedule;
  }

 private:
  bool slides(int axis) const { return slides_ && frame_.axis(axis).can_slide(); }

  void add_axis(int axis, Pass::Kind kind, Schedule& schedule) const {
    if (!frame_.needs_pass(axis)) return;
    if (kind == Pass::Kind::combine && slides(axis)) kind = Pass::Kind::slide;
    const int stages = kind == Pass::Kind::combine ? stages_for(frame_.axis(axis).max_taps()) : 1;
    for (int stage = 0; stage < stages; ++stage) schedule.push_back({kind, axis, axis, stage});
  }

  void add_depth_and_height(Schedule& schedule) const {
    const Axis& depth = frame_.axis(kDepth);
    const Axis& height = frame_.axis(kHeight);
    constexpr double kWorthFusing = 5;
    if (frame_.needs_pass(kDepth) && frame_.needs_pass(kHeight) &&
        fused_taps(frame_, kDepth, kHeight) != 0 &&
        depth.mean_taps() * height.mean_taps() <= kWorthFusing) {
      schedule.push_back({Pass::Kind::combine, kDepth, kHeight});
      return;
    }
    const bool depth_first =
        !keeps_order(frame_) && depth.sources_per_result() > height.sources_per_result();
    add_axis(depth_first ? kDepth : kHeight, Pass::Kind::combine, schedule);
    add_axis(depth_first ? kHeight : kDepth, Pass::Kind::combine, schedule);
  }

  const Frame& frame_;
  bool slides_;
};

}  // namespace

std::vector<Schedule> schedules_for(const Frame& frame, Pass::Kind across) {
  std::vector<Schedule> schedules;
  schedules.reserve(3);
  Builder(frame, false).add_both_orders(across, schedules);
  if (frame.axis(kDepth).can_slide() || frame.axis(kHeight).can_slide() ||
      (across == Pass::Kind::combine && frame.axis(kWidth).can_slide())) {
    Builder(frame, true).add_both_orders(across, schedules);
  }
  const int outer = frame.needs_pass(kDepth) ? kDepth : kHeight;
  const bool fuses = across == Pass::Kind::combine || across == Pass::Kind::permute;
  if (fuses && frame.needs_pass(outer) && fused_taps(frame, outer, kWidth) != 0) {
    schedules.emplace_back().push_back({across, outer, kWidth});
  }
  return schedules;
}

std::optional<Schedule> stencil_schedule(const Frame& frame) {
  const std::optional<StencilShape> shape = stencil_for(frame);
  return shape ? std::optional(Builder(frame, true).after_stencil(*shape)) : std::nullopt;
}

Schedule between_transpositions(const Schedule& schedule) {
  Schedule wrapped;
  wrapped.push_back({Pass::Kind::transpose_in});
  for (const Pass& pass : schedule) wrapped.push_back(pass);
  wrapped.push_back({Pass::Kind::transpose_out});
  return wrapped;
}

}  // namespace tilefold::cpu
