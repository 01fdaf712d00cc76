#include "cpu/kernels/resample/planning/templates.h"

#include <algorithm>
#include <cmath>

#include "cpu/kernels/resample/planning/candidates.h"
#include "cpu/kernels/resample/planning/offer.h"
#include "cpu/kernels/resample/planning/tile_cutter.h"

namespace tilefold::cpu {
namespace {

using Kind = Pass::Kind;
using Refused = std::optional<Declined>;

constexpr TileSize kAnyTile{1, 1, 1, 1, 1};

// A window of more elements is cut into blocks, which threads can share.
constexpr int64_t kLargestWindow = int64_t{1} << 15;
// An axis of more taps is cut into blocks too if its weights differ, since a table must list every
// weight.
constexpr int64_t kLongestFilter = int64_t{1} << 14;
// Channels past this many are cut by tiles instead.
constexpr int64_t kChannelsInAWindow = 64;

bool is_copy(const Work& work) { return work.reducer() == Reducer::copy; }

// What none of these templates takes.
Refused refuse_work(const Request& request) {
  const Work& work = request.work;
  if (target_of(request.platform) == Target::scalar) return Declined{"the target has no vectors"};
  if (work.source_elements() == 0) return Declined{"there is nothing to read"};
  if (work.reducer() == Reducer::winners) return Declined{"does not follow indices"};
  if (work.reducer() != Reducer::indexed_maximum) return std::nullopt;
  int64_t plane = 1;
  for (const AxisMap& map : *work.maps()) plane = saturating_product(plane, map.rule.input_size);
  if (plane > INT32_MAX) return Declined{"keeps indices in 32 bits, and a plane is larger"};
  return std::nullopt;
}

int64_t window_elements(const Frame& frame) {
  int64_t elements = lesser(frame.channels, kChannelsInAWindow);
  for (const Axis& axis : frame.axes) elements = saturating_product(elements, axis.max_taps());
  return elements;
}

// Large windows that hardly overlap. Without blocks, too few threads would have work.
bool wants_blocks(const Frame& frame) {
  double overlap = 1;
  for (const Axis& axis : frame.axes) {
    overlap *= std::clamp(axis.mean_taps() * static_cast<double>(axis.result_size()) /
                              static_cast<double>(axis.source_size()),
                          1.0, 0x1p20);
  }
  constexpr double kMostOverlap = 2;
  return window_elements(frame) > kLargestWindow && overlap <= kMostOverlap &&
         std::ranges::all_of(frame.axes, &Axis::has_uniform_runs);
}

// Float64 can add more terms in a row, and its spline has 56.
int64_t most_permute_taps(const Frame& frame) {
  return frame.dtype == DType::float64 ? 2 * kMaxPermuteTaps : kMaxPermuteTaps;
}

// A pass that takes lanes along a row holds all of the row's channels.
Refused refuse_rows(const FramedRequest& framed) {
  const Frame& frame = framed.frame;
  if (frame.channels > 2 * framed.lanes) {
    return decline("takes at most {} channels inside a row, got {}", 2 * framed.lanes,
                   frame.channels);
  }
  if (frame.axis(kWidth).can_slide()) return std::nullopt;
  if (frame.axis(kWidth).max_taps() > most_permute_taps(frame)) {
    return decline("takes at most {} taps along a row unless windows overlap, got {}",
                   most_permute_taps(frame), frame.axis(kWidth).max_taps());
  }
  if (frame.reducer == Reducer::indexed_maximum && frame.channels > 1) {
    return Declined{"makes indices only with the channels outside a row"};
  }
  return std::nullopt;
}

std::vector<Schedule> row_schedules(const Frame& frame) {
  const Axis& width = frame.axis(kWidth);
  const bool permutes = width.max_taps() <= most_permute_taps(frame) &&
                        (frame.reducer != Reducer::indexed_maximum || frame.channels == 1);
  std::vector<Schedule> schedules;
  if (permutes) schedules = schedules_for(frame, Kind::permute);
  const auto add = [&](Kind across) {
    const std::vector<Schedule> more = schedules_for(frame, across);
    schedules.insert(schedules.end(), more.begin(), more.end());
  };
  if (const std::optional<Schedule> stencil = stencil_schedule(frame))
    schedules.push_back(*stencil);
  if (width.can_slide()) add(Kind::ladder);
  // Where taps lie far apart, a vector would load little else, so each is fetched by itself.
  constexpr double kFarApart = 8;
  // A slide in a single lane also serves windows that are too long for a ladder's line.
  const bool outgrows_ladder = width.can_slide() && width.max_taps() > kLargestWindow;
  if (width.sources_per_result() >= kFarApart * width.mean_taps() || outgrows_ladder)
    add(Kind::combine);
  // Compiling permutes pays if the plan can keep them, and if they serve more than a few rows.
  constexpr int64_t kFewRows = 8;
  constexpr int64_t kLongRow = 16384;
  const TileSize extent = frame.result_extent();
  const bool has_few_rows = extent[kPlanes] * extent[kDepth] * extent[kHeight] < kFewRows;
  if (permutes && width.map().rule.dilation == 1 && !width.is_folded() &&
      (has_few_rows || width.result_size() > kLongRow)) {
    add(Kind::gather);
  }
  return schedules;
}

Admission admit_unblocked(const FramedRequest& framed, std::span<const Schedule> schedules,
                          const TileSize& least) {
  if (wants_blocks(framed.frame) && !framed.tile) {
    return decline("a window of {} elements is too large for one tile",
                   window_elements(framed.frame));
  }
  return admit_cheapest(framed, schedules, least);
}

Admission admit_along_rows(const FramedRequest& framed, const TileSize& least,
                           bool whole_planes_at_once) {
  if (Refused refused = refuse_rows(framed)) return *refused;
  std::vector<Schedule> schedules = row_schedules(framed.frame);
  // A fused pass numbers its sources from the plane's start, which a cut-out does not have.
  const bool miscounts = framed.frame.reducer == Reducer::indexed_maximum && framed.is_cut_out;
  const bool has_whole_planes = std::ranges::all_of(framed.frame.axes, [](const Axis& axis) {
    return axis.span(axis.result_size()) == axis.source_size();
  });
  if (!whole_planes_at_once || !has_whole_planes || miscounts) {
    std::erase_if(schedules, [](const Schedule& schedule) {
      return schedule[0].kind == Kind::permute && schedule[0].outer < kWidth;
    });
  }
  return admit_unblocked(framed, schedules, least);
}

// Cuts the outermost axes first, so that a window's blocks follow each other in row-major order.
Frame blocks_of(Frame frame) {
  int64_t inside = window_elements(frame);
  for (Axis& axis : frame.axes) {
    if (inside <= kLargestWindow) break;
    inside /= axis.max_taps();
    if (axis.max_taps() > 1) axis = axis.in_blocks(greater(kLargestWindow / inside, 1));
  }
  frame.result_is_lanes = true;
  return frame;
}

// For a sum, whose blocks may come in any order.
Frame blocks_of_long_filters(Frame frame) {
  for (Axis& axis : frame.axes) {
    if (axis.max_taps() > kLongestFilter && !axis.is_folded())
      axis = axis.in_blocks(kLongestFilter);
  }
  frame.result_is_lanes = true;
  return frame;
}

Frame totals_of(const Frame& blocks) {
  Frame frame = blocks;
  for (Axis& axis : frame.axes) {
    axis = Axis(AxisMap::of({.input_size = axis.result_size(),
                             .output_size = axis.result_size() / axis.blocks(),
                             .kernel = axis.blocks(),
                             .stride = axis.blocks()}));
  }
  frame.scale = 1;
  frame.index_strides = {};
  frame.source_is_lanes = true;
  frame.result_is_lanes = false;
  return frame;
}

// A block's share of a mean of tiny values would be subnormal. So the first round of a global
// mean multiplies by this power of 2, which makes a share about as large as the mean, and the
// second divides by it.
double gain_between_rounds(const Frame& blocks) {
  const Axis& width = blocks.axis(kWidth);
  const bool is_one_window = width.result_size() == width.blocks() &&
                             blocks.axis(kDepth).is_identity() &&
                             blocks.axis(kHeight).is_identity();
  if (blocks.reducer != Reducer::sum || !is_one_window || !width.has_uniform_runs()) return 1;
  const double share = std::abs(width.table({0, 1}).weights[0] * blocks.scale) *
                       static_cast<double>(width.max_taps());
  return std::exp2(std::ilogb(std::clamp(1 / share, 1.0, static_cast<double>(width.blocks()))));
}

std::vector<Schedule> window_schedules(const Frame& frame) {
  const Axis& width = frame.axis(kWidth);
  const bool sums = frame.reducer == Reducer::sum;
  // A maximum's dot has no way to skip the sources between dilated taps.
  // Nor does it read the indices of partial results.
  const bool reads_indices = frame.reducer == Reducer::indexed_maximum && frame.source_is_lanes;
  if (frame.channels > 1 || (!sums && width.step() > 1) || reads_indices)
    return schedules_for(frame, Kind::combine);
  const bool spreads = sums && width.sources_per_result() < 1 && width.max_taps() <= kLeafTaps;
  return schedules_for(frame, spreads ? Kind::fill : Kind::dot);
}

Admission admit_blocked(FramedRequest framed, Frame blocks) {
  if (framed.epilogue) return Declined{"needs a second round of tiles"};
  framed.tile.reset();  // Tiles of blocks are not tiles of the result.
  int64_t partial_bytes =
      blocks.lane_bytes() * (blocks.reducer == Reducer::indexed_maximum ? 2 : 1);
  partial_bytes = saturating_product(partial_bytes, blocks.planes * blocks.channels);
  for (const Axis& axis : blocks.axes) {
    partial_bytes = saturating_product(partial_bytes,
                                       saturating_product(axis.map().result_size, axis.blocks()));
  }
  constexpr int64_t kMaxPartialBytes = int64_t{3} << 20;
  if (partial_bytes > kMaxPartialBytes) {
    return decline("its blocks' partial results need {} bytes, more than {}", partial_bytes,
                   kMaxPartialBytes);
  }
  Frame totals = totals_of(blocks);
  const double gain = gain_between_rounds(blocks);
  blocks.scale *= gain;
  totals.scale /= gain;
  std::optional<Pipeline> first = best_offer(framed, blocks, window_schedules(blocks), kAnyTile);
  const std::optional<Pipeline> second =
      best_offer(framed, totals, window_schedules(totals), kAnyTile);
  if (!first || !second) return Declined{"even a block of a window is too large for a tile"};
  first->cost += second->cost;
  std::vector<Fact> facts = facts_of(*first, framed);
  facts.push_back(
      {"blocks_per_window", product(blocks.result_extent()) / product(totals.result_extent())});
  return Admitted{std::move(facts),
                  make_blocked_kernel(framed.work, framed.machine.target, *first, *second,
                                      retiler_for(framed, kAnyTile)),
                  first->cost.total_ns()};
}

Admission gather_all_hw(const FramedRequest& framed) {
  return admit_along_rows(framed, {1, kWholeAxis, kWholeAxis, kWholeAxis, kWholeAxis}, true);
}

Admission gather_cut_h(const FramedRequest& framed) {
  return admit_along_rows(framed, kAnyTile, false);
}

Admission rows(const FramedRequest& framed) {
  // A stencil reads and writes 16-bit integers itself, which always beats converting them.
  if (framed.frame.dtype != framed.work.dtype && size_of(framed.work.dtype) == 2 &&
      !framed.epilogue) {
    FramedRequest unconverted = framed;
    unconverted.frame.dtype = framed.work.dtype;
    if (const std::optional<Schedule> schedule = stencil_schedule(unconverted.frame))
      return admit_cheapest(unconverted, {&*schedule, 1}, kAnyTile);
  }
  return admit_along_rows(framed, kAnyTile, true);
}

Admission channels_last(const FramedRequest& framed) {
  if (framed.work.layout != Layout::channels_last && framed.frame.channels == 1) {
    return Declined{"the channels are not innermost"};
  }
  return admit_unblocked(framed, schedules_for(framed.frame, Kind::combine), kAnyTile);
}

Admission small_window(const FramedRequest& framed) {
  const Frame& frame = framed.frame;
  if (frame.reducer == Reducer::indexed_maximum) return Declined{"makes no indices"};
  if (frame.channels > 2 * framed.lanes)
    return decline("{} channels already fill the lanes", frame.channels);
  std::vector<Schedule> schedules = schedules_for(frame, Kind::combine);
  for (Schedule& schedule : schedules) schedule = between_transpositions(schedule);
  return admit_unblocked(framed, schedules, {framed.lanes, 1, 1, 1, kWholeAxis});
}

Admission big_window(const FramedRequest& framed) {
  if (is_copy(framed.work)) return Declined{"each result has one tap"};
  const Frame& frame = framed.frame;
  const bool blocks_first = wants_blocks(frame);
  const auto admit = [&](bool in_blocks) {
    if (!in_blocks) return admit_cheapest(framed, window_schedules(frame), kAnyTile);
    const bool uniform = std::ranges::all_of(frame.axes, &Axis::has_uniform_runs);
    return admit_blocked(framed, uniform ? blocks_of(frame) : blocks_of_long_filters(frame));
  };
  Admission admission = admit(blocks_first);
  const bool has_other_way = window_elements(frame) > kLongestFilter;
  return std::holds_alternative<Declined>(admission) && has_other_way ? admit(!blocks_first)
                                                                      : admission;
}

Admission admit(Admission (*offer)(const FramedRequest&), const Request& request,
                const EpilogueMaker& epilogue = nullptr) {
  if ((offer == gather_all_hw || offer == gather_cut_h) && !is_copy(request.work))
    return Declined{"copies one tap, and this work has sums or maxima"};
  if (Refused refused = refuse_work(request)) return *refused;
  return offer(FramedRequest(request, epilogue));
}

}  // namespace

Admission admit_gather_all_hw(const Request& request) { return admit(gather_all_hw, request); }
Admission admit_gather_cut_h(const Request& request) { return admit(gather_cut_h, request); }
Admission admit_rows(const Request& request) { return admit(rows, request); }
Admission admit_channels_last(const Request& request) { return admit(channels_last, request); }
Admission admit_small_window(const Request& request) { return admit(small_window, request); }
Admission admit_big_window(const Request& request) { return admit(big_window, request); }

Admission admit_with_epilogue(const Request& request, const EpilogueMaker& epilogue) {
  Admission best = Declined{"no vector template takes the resize in one round of tiles"};
  for (const auto offer :
       {gather_all_hw, gather_cut_h, rows, channels_last, small_window, big_window}) {
    Admission admission = admit(offer, request, epilogue);
    const auto* admitted = std::get_if<Admitted>(&admission);
    const auto* earlier = std::get_if<Admitted>(&best);
    if (admitted != nullptr && (earlier == nullptr || admitted->cost_ns < earlier->cost_ns))
      best = std::move(admission);
  }
  return best;
}

}  // namespace tilefold::cpu
