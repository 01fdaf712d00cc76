#include "cuda/lanes/program.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <optional>

#include "cuda/lanes/launch.h"
#include "cuda/lanes/tile_search.h"
#include "ops/overloaded.h"

namespace tilefold::portable::lanes {
namespace {

using Kind = AxisRule::Kind;

// The roundings that one result may meet, besides that of the result itself.
// Each is half an ulp at most, which keeps the error under 2e-6.
constexpr int64_t kMaxRoundings = 31;

// A wave is the threads that a device runs at once: with these kernels' registers, half of its
// limit. Long strips share more rows, but leave fewer waves, the last of which is partly idle.
constexpr int64_t kStripWaves = 2;
constexpr int64_t kMaxStripRows = 16;
constexpr int64_t kMinStripRowBytes = 64;

constexpr int64_t kMaxPassStride = 32;  // Beyond this, the first pass has too few items.

constexpr int64_t kMinTeamTaps = 16;
constexpr int64_t kTeamWaves = 2;
constexpr int64_t kAdjacentMembers = 16;
constexpr int64_t kAdjacentGroups = 8;
constexpr int64_t kMemberTaps = 64;    // At most, if the team can grow.
constexpr int64_t kMinPieceTaps = 16;  // For each member.

int64_t result_items(const Work& work) {
  const LaneFrame frame = LaneFrame::planned(work);
  return frame.samples * frame.groups * product(work.result_size);
}

std::optional<std::string> why_no_lanes(const Work& work) {
  if (!work.reducer()) return "does not convolve";
  if (work.source_elements() == 0) return "needs a source that is not empty";
  const int bytes = size_of(work.dtype);
  if ((bytes != 2 && bytes != 4) || (!is_float(work.dtype) && *work.reducer() != Reducer::copy)) {
    return "takes floats of 2 or 4 bytes, and copies any type of those sizes";
  }
  for (const AxisMap& map : *work.maps()) {
    if (map.rule.dilation > 1) return "needs adjacent taps, with no dilation";
    if (map.rule.empty_outside || map.rule.coordinates.ratio() < 0)
      return "does not crop or mirror";
  }
  if (const auto* maximum = std::get_if<Maximum>(&work.kind)) {
    if (maximum->index_format != IndexFormat::plane) return "counts indices only within a plane";
    const int64_t plane =
        saturating_product(maximum->index_strides[2], maximum->windows[0].rule.input_size);
    if (plane > INT32_MAX) return "needs planes of fewer than 2^31 elements";
  }
  return std::nullopt;
}

// For a transposed resize, `max_taps` leaves room for rounding, which would cost a short run its
// kernel. Counting takes a sweep over the outputs.
int64_t longest_run(const AxisMap& map) {
  const AxisRule& rule = map.rule;
  const int64_t bound = greater(map.max_taps(), 1);
  const bool resizes = rule.kind == Kind::nearest || rule.kind == Kind::filter;
  if (!map.transposed || !resizes || bound > 8 * kChunkTaps || rule.output_size > 1 << 14) {
    return bound;
  }
  int64_t longest = 1;
  int64_t first = 0;
  for (int64_t output = 0; output < rule.output_size; ++output) {
    const int64_t input = rule.hull(output).low;
    while (first < output && rule.hull(first).high <= input) ++first;
    longest = greater(longest, output - first + 1);
  }
  return longest;
}

Sizes longest_runs(const Work& work) {
  Sizes taps;
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
    const AxisMap& map = (*work.maps())[axis];
    taps[axis] = longest_run(*work.reducer() == Reducer::winners ? map.transpose() : map);
  }
  return taps;
}

TaskSchedule schedule_of(const Work& work, const Limits& limits, Options options) {
  options.fast_paths = false;
  options.table_budget = limits.table_budget;
  options.narrow_runs = true;
  return {work, options};
}

// With the sum's scale.
std::optional<float> even_weight(const Work& work) {
  if (work.reducer() != Reducer::sum) return std::nullopt;
  const auto& sum = std::get<WeightedSum>(work.kind);
  double weight = sum.scale;
  for (const AxisMap& map : sum.maps) {
    const std::optional<double> factor = map.even_weight();
    if (!factor) return std::nullopt;
    weight *= *factor;
  }
  return static_cast<float>(weight);
}

constexpr const char* kTooLarge = "needs 32-bit offsets, and weights that fit a table";

int64_t power_of_two_up_to(int64_t value) {
  return static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(greater(value, 1))));
}

// Shrinking goes first, which leaves the others less to do, and from the outside in, so that
// adjacent threads read adjacent sources. A maximum goes from the inside out, or ties come out
// wrong.
std::vector<int> pass_order(const Work& work, Reducer reducer) {
  const AxisMaps& maps = *work.maps();
  const bool any_order = reducer == Reducer::sum || reducer == Reducer::copy;
  const auto goes_early = [&](int axis) {
    return any_order && maps[axis].result_size < maps[axis].source_size;
  };
  std::vector<int> order;
  for (const int axis : {0, 1, 2}) {
    if (goes_early(axis)) order.push_back(axis);
  }
  for (const int axis : {2, 1, 0}) {
    if (!goes_early(axis) && !maps[axis].is_identity()) order.push_back(axis);
  }
  if (order.empty()) order.push_back(2);
  return order;
}

int64_t roundings_in_tiles(Reducer reducer, const Sizes& taps) {
  if (reducer == Reducer::winners) return taps[2] + taps[0] * taps[1];
  int64_t roundings = 0;
  for (const int64_t count : taps) {
    if (reducer == Reducer::sum) {
      roundings += lesser(count, kChunkTaps) + ceil_divide(count, kChunkTaps);
    }
  }
  return roundings;
}

}  // namespace

int64_t value_bytes(Reducer reducer, int lanes) {
  const int64_t words = lanes * int64_t{sizeof(float)};
  if (reducer == Reducer::sum) return words;
  const bool has_places = reducer == Reducer::indexed_maximum || reducer == Reducer::winners;
  return kPackBytes + (has_places ? words : 0);
}

int64_t Program::scratch_bytes() const {
  const auto* pieces = std::get_if<Pieces>(&form);
  if (pieces == nullptr || pieces->count == 1) return 0;
  return pieces->count * LaneFrame::most_planes(work()) * product(work().result_size) *
         value_bytes(reducer, LaneFrame::planned(work()).lanes);
}

std::vector<Fact> Program::facts() const {
  const LaneFrame frame = LaneFrame::planned(work());
  constexpr std::array kAcross{"packs", "planes", "channels", "samples"};
  std::vector<Fact> facts = schedule.facts();
  facts.push_back({"lanes", int64_t{frame.used_lanes}});
  facts.push_back({"lanes_across", std::string(kAcross[static_cast<std::size_t>(frame.across)])});
  facts.push_back({"taps", std::vector(taps.begin(), taps.end())});
  int64_t block_threads = kBlockThreads;
  int64_t threads_per_task = 1;
  std::visit(
      Overloaded{[&](const Strips& strips) { facts.push_back({"strip_rows", strips.rows}); },
                 [&](const Tiles& tiles) {
                   facts.push_back(
                       {"tile", std::vector(tiles.extents.begin(), tiles.extents.end())});
                   facts.push_back({"shared_bytes", shared_bytes(tiles, reducer, frame.lanes)});
                   block_threads = tiles.threads;
                 },
                 [&](const Pieces& pieces) {
                   facts.push_back({"blocks_per_task", int64_t{pieces.count}});
                   threads_per_task = int64_t{pieces.team.members} * pieces.count;
                 }},
      form);
  facts.push_back({"block_threads", block_threads});
  facts.push_back({"threads_per_task", threads_per_task});
  return facts;
}

Offer offer_columns(const Work& work, const Limits& limits) {
  if (auto reason = why_no_lanes(work)) return *reason;
  const Reducer reducer = *work.reducer();
  const Sizes taps = longest_runs(work);
  const bool sums = reducer == Reducer::sum;
  const int64_t most = sums                          ? kChunkTaps
                       : reducer == Reducer::winners ? kMaxColumnWindows
                                                     : kMaxColumnMaximumTaps;
  if (std::ranges::max(taps) > most) {
    return fmt::format("takes at most {} taps on an axis, got {}", most, std::ranges::max(taps));
  }
  if (!sums && taps[0] > 1) return "takes no maximum across the depth";
  const bool is_maximum = reducer == Reducer::maximum || reducer == Reducer::indexed_maximum;
  const auto kept = static_cast<int>(std::max({taps[1], taps[2], int64_t{is_maximum ? 2 : 1}}));
  const std::optional<float> weight = even_weight(work);
  const TaskSchedule schedule =
      schedule_of(work, limits,
                  {.listed_weights = {taps[0], padded_taps(kept), padded_taps(kept)},
                   .unweighted = weight.has_value(),
                   .scaled_axis = 2});
  if (schedule.wide) return kTooLarge;

  const int64_t height = work.result_size[1];
  const int64_t rows =
      clamped(2 * result_items(work) / (kStripWaves * limits.device_threads), 1, kMaxStripRows);
  Program program{schedule, reducer, taps,
                  Strips{kept, ceil_divide(height, ceil_divide(height, rows)), weight}};
  const LaneFrame frame = LaneFrame::planned(work);
  const int64_t row_bytes =
      work.result_size[2] * (frame.channels_last ? work.result_channels : 1) * size_of(work.dtype);
  if (row_bytes < kMinStripRowBytes && height > 1) {
    program.drawback = fmt::format("rows of {} bytes are too short to store whole", row_bytes);
  } else if (work.source_size[1] == 1 && kept > 1) {
    program.drawback = "has no rows to walk down";
  }
  return program;
}

Offer offer_tiles(const Work& work, const Limits& limits) {
  if (auto reason = why_no_lanes(work)) return *reason;
  const Reducer reducer = *work.reducer();
  const Sizes taps = longest_runs(work);
  if (roundings_in_tiles(reducer, taps) > kMaxRoundings) {
    return fmt::format("would add {} taps too inaccurately", fmt::join(taps, "x"));
  }
  const auto padded = [&](int axis) -> int64_t {
    return padded_taps(static_cast<int>(lesser(taps[axis], kMaxBoxItems)));
  };
  const std::vector<int> order = pass_order(work, reducer);
  Program program{
      schedule_of(work, limits,
                  {.listed_weights = {padded(0), padded(1), padded(2)}, .scaled_axis = order[0]}),
      reducer, taps, Tiles{.order = order}};
  if (program.schedule.wide) return kTooLarge;
  if (!choose_tile(program, limits.device_threads)) {
    return fmt::format("has no room for {} taps in shared memory", fmt::join(taps, "x"));
  }
  const bool whole_rows = work.result_size[2] == 1;
  if (reducer != Reducer::winners && product(taps) >= kMinTeamTaps &&
      (whole_rows || (*work.maps())[order[0]].sources_per_result() > kMaxPassStride)) {
    program.drawback = "would give each thread a long run of its own";
  }
  return program;
}

Offer offer_teams(const Work& work, const Limits& limits) {
  if (auto reason = why_no_lanes(work)) return *reason;
  Reducer reducer = *work.reducer();
  if (reducer == Reducer::winners) return "takes a maximum only forward";
  if (reducer == Reducer::maximum) reducer = Reducer::indexed_maximum;
  const Sizes taps = longest_runs(work);
  const int64_t window = product(taps);
  if (window < kMinTeamTaps) return fmt::format("needs {} taps, got {}", kMinTeamTaps, window);
  const TaskSchedule schedule = schedule_of(work, limits, {.scaled_axis = 2});
  if (schedule.wide || window > INT32_MAX / 2) return kTooLarge;

  // Adjacent threads must read adjacent addresses: those of the taps, or of the inner channels.
  const LaneFrame frame = LaneFrame::planned(work);
  const int64_t adjacent_taps = taps[2] == work.source_size[2] ? window : taps[2];
  const int64_t fewest = frame.channels_last ? 1 : lesser(adjacent_taps, kAdjacentMembers);
  const int64_t side_by_side = frame.channels_last ? lesser(frame.groups, kAdjacentGroups) : 1;
  const int64_t spare_threads = kTeamWaves * limits.device_threads / 2 / result_items(work);
  const int64_t wanted = lesser(greater(spare_threads, window / kMemberTaps), window / kChunkTaps);
  const int64_t members =
      power_of_two_up_to(clamped(wanted, fewest, kBlockThreads / power_of_two_up_to(side_by_side)));
  const int64_t pieces = power_of_two_up_to(std::min(
      {spare_threads / members, window / (members * kMinPieceTaps), int64_t{kBlockThreads}}));
  return Program{
      schedule, reducer, taps,
      Pieces{{static_cast<int>(members), frame.channels_last}, static_cast<int>(pieces)}};
}

}  // namespace tilefold::portable::lanes
