#include "cpu/kernels/resample/tables/sliding.h"

#include <algorithm>

#include "cpu/kernels/resample/schedule.h"

namespace tilefold::cpu {
namespace {

// The two factors of a pooling weight.
class Factors {
 public:
  Factors(const Frame& frame, int axis)
      : map_(frame.axis(axis).map()), scale_(axis == kWidth ? frame.scale : 1) {
    const bool averages = map_.rule.divisor != AxisRule::Divisor::one;
    // Dividing before adding keeps the mean of large values from overflowing.
    if (averages && !map_.transposed) divisor_ = static_cast<double>(frame.axis(axis).max_taps());
  }

  double of_source(int64_t source) const {
    return scale_ /
           (map_.transposed ? map_.rule.normalizer(source + map_.source_origin) : divisor_);
  }
  double of_result(int64_t result) const {
    return map_.transposed ? 1 : divisor_ / map_.rule.normalizer(result + map_.result_origin);
  }

 private:
  const AxisMap& map_;
  double scale_;
  double divisor_ = 1;
};

// A transposed run also lists the windows that have the result in a gap between dilated taps.
Run real_taps(const Axis& axis, int64_t result) {
  const AxisMap& map = axis.map();
  const Run run = map.run(result);
  if (!map.transposed || map.rule.dilation == 1) return run;
  const int64_t step = axis.tap_distance();
  for (int64_t skipped = 0; skipped < lesser(step, run.count); ++skipped) {
    if (map.weight(result, run.first + skipped) != 0) {
      return {run.first + skipped, ceil_divide(run.count - skipped, step)};
    }
  }
  return {run.first, 0};
}

std::vector<Ladder::Rung> rungs_for(int64_t taps, int64_t step, bool may_overlap) {
  std::vector<Ladder::Rung> rungs;
  const auto add = [&](bool reads_rest, bool writes_rest, int64_t pieces, int64_t first,
                       int64_t size, int64_t last_tap) {
    Ladder::Rung& rung = rungs.emplace_back(
        Ladder::Rung{reads_rest, writes_rest, static_cast<int>(pieces), {}, last_tap * step});
    for (int piece = 0; piece < pieces; ++piece) {
      rung.offsets[piece] = lesser(first + piece * size, taps - size) * step;
    }
  };
  int64_t size = 1;  // The line holds reductions of this many taps,
  int64_t done = 0;  // which follow this many in the rest.
  for (; 4 * size <= taps; size *= 4) {
    const int64_t digit = may_overlap ? 0 : taps / size % 4;
    if (digit > 0) add(done > 0, true, digit, 0, size, taps - 1);
    done += digit * size;
    add(false, false, 4, digit * size, size, done + 4 * size - 1);
  }
  if (size < taps) add(done > 0, false, ceil_divide(taps - done, size), 0, size, taps - 1);
  return rungs;
}

}  // namespace

SlideList slides_for(const Frame& frame, int axis, Range results) {
  const Axis& along = frame.axis(axis);
  const Range sources = along.sources_of(results);
  const Factors factors(frame, axis);
  SlideList list;
  list.step = along.tap_distance();
  const int64_t weights = along.map().transposed ? sources.size() : 1;
  for (int64_t source = sources.begin; source < sources.begin + weights; ++source) {
    list.source_weights.push_back(make_weight(factors.of_source(source)));
  }

  struct Placed {
    int32_t cut;
    SlideList::Member member;
  };
  std::vector<Placed> all;
  all.reserve(results.size());
  const int64_t block = along.block_taps();
  for (int64_t result = results.begin; result < results.end; ++result) {
    const Run run = real_taps(along, result);
    const int64_t tap = (run.first + along.source_origin()) / list.step;
    const int64_t before = lesser(round_up(tap, block) - tap, run.count);
    all.push_back(
        {static_cast<int32_t>(run.first + before * list.step - sources.begin),
         {static_cast<int32_t>(result - results.begin), static_cast<int32_t>(before),
          static_cast<int32_t>(run.count - before), make_weight(factors.of_result(result))}});
  }
  // Dilated windows interleave, and only those with the same taps share a cut.
  if (list.step > 1) std::ranges::stable_sort(all, {}, &Placed::cut);

  const int64_t most_members = slide_group_limit(along, results.size());
  int64_t members = 0;
  list.members.reserve(all.size());
  for (const auto& [cut, member] : all) {
    const bool joins = members > 0 && members < most_members && cut == list.groups.back().cut &&
                       member.before <= list.members.back().before &&
                       member.after >= list.members.back().after;
    if (!joins) list.groups.push_back({cut, 0});
    members = joins ? members + 1 : 1;
    list.members.push_back(member);
    list.groups.back().end = static_cast<int32_t>(list.members.size());
  }
  return list;
}

Ladder ladder_for(const Frame& frame, Range results) {
  const AxisMap& map = frame.axis(kWidth).map();
  const AxisRule& rule = map.rule;
  const Range sources = frame.axis(kWidth).sources_of(results);
  const int64_t channels = frame.channels;
  const int64_t reach = (rule.kernel - 1) * rule.dilation;
  const int64_t first_source = sources.begin + map.source_origin;
  const int64_t first_result = results.begin + map.result_origin;
  Ladder ladder;
  ladder.rungs = rungs_for(rule.kernel, rule.dilation * channels, frame.reducer != Reducer::sum);
  ladder.channels = channels;
  (map.transposed ? ladder.source_stride : ladder.result_stride) = rule.stride;
  // Backward, a window's gradient stands where the window ends, and each result looks ahead.
  const int64_t lead = map.transposed
                           ? first_source * rule.stride - rule.pad_before + reach - first_result
                           : first_source + rule.pad_before - first_result * rule.stride;
  const int64_t line = ladder_line(frame.axis(kWidth), results.size());
  const int64_t read = clamped(ceil_divide(line - lead, ladder.source_stride), 0, sources.size());
  ladder.line = line * channels;
  ladder.lead = read > 0 ? lead * channels : 0;
  ladder.sources = read * channels;

  const int64_t lane_bytes = frame.lane_bytes();
  if (frame.reducer == Reducer::indexed_maximum) {
    ladder.source_lanes = blocks_for(ladder.sources, lane_bytes);
    for (int64_t lane = 0; lane < ladder.sources; ++lane) {
      set_lane<int32_t>(ladder.source_lanes, lane, lane_bytes, lane / channels);
    }
  }
  if (frame.reducer != Reducer::sum) return ladder;
  const Factors factors(frame, kWidth);
  const auto lanes_of = [&](Range positions, double (Factors::*factor)(int64_t) const) {
    std::vector<LaneBlock> lanes = blocks_for(positions.size() * channels, lane_bytes);
    for (int64_t at = 0; at < positions.size(); ++at) {
      const double weight = (factors.*factor)(positions.begin + at);
      for (int64_t channel = 0; channel < channels; ++channel) {
        set_weight(lanes, at * channels + channel, lane_bytes, weight);
      }
    }
    return lanes;
  };
  ladder.source_lanes = lanes_of({sources.begin, sources.begin + read}, &Factors::of_source);
  ladder.result_lanes = lanes_of(results, &Factors::of_result);
  return ladder;
}

}  // namespace tilefold::cpu
