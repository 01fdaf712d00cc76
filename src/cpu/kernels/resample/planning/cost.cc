#include "cpu/kernels/resample/planning/cost.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/kernels/resample/running/piece_tables.h"
#include "plan/policy.h"

namespace tilefold::cpu {
namespace {

double elements(const TileSize& extent, int first = kPlanes, int last = kChannels) {
  double count = 1;
  for (int axis = first; axis <= last; ++axis) count *= real(extent[axis]);
  return count;
}

int64_t whole(double value) { return static_cast<int64_t>(std::min(value, 0x1p60)); }

TileSize sources_for(const Frame& frame, const TileSize& tile) {
  TileSize sources = tile;
  for (int axis = kDepth; axis <= kWidth; ++axis) sources[axis] = frame.axis(axis).span(tile[axis]);
  return sources;
}

// How many separate stretches of memory a box of a tensor is.
double segments(const TileSize& box, const TileSize& extent) {
  int axis = kChannels;
  while (axis > kPlanes && box[axis] == extent[axis]) --axis;
  return elements(box, kPlanes, axis - 1);
}

// Without SSE4.1, `std::ceil` is a call.
double pieces(double extent, double size) {
  const auto floor = real(whole(extent / size));
  return floor * size < extent ? floor + 1 : floor;
}

// Of a gather list, away from the borders.
int64_t gathered_taps(const Axis& axis) {
  const bool is_exact =
      axis.is_filter() && axis.map().rule.coordinates.rule == Coordinates::Rule::rational;
  return is_exact ? lesser(whole(pieces(axis.mean_taps(), 1)), axis.max_taps()) : axis.max_taps();
}

// The share of the source's cache lines that a first pass reads.
double touched_share(const Frame& frame, const Pass& first) {
  constexpr double kLineBytes = 64;
  double share = 1;
  double step_bytes = real(frame.channels * frame.source_bytes());
  const bool transposes = first.kind == Pass::Kind::transpose_in;
  for (int index = kWidth; index >= first.outer && !transposes; --index) {
    const Axis& axis = frame.axis(index);
    const double read = axis.mean_taps() * real(axis.step()) + kLineBytes / step_bytes;
    if (index <= first.inner && read < axis.sources_per_result())
      share *= read / axis.sources_per_result();
    step_bytes *= real(axis.source_size());
  }
  return share;
}

// Such a pass loads whole vectors past its last source, so a tensor's last tile is staged for it.
bool overreads(const Frame& frame, const Pass& first, const TileSize& sources, int64_t lanes) {
  if (first.kind == Pass::Kind::permute || first.kind == Pass::Kind::gather) return true;
  const bool whole_rows = first.inner < kWidth && sources[kChannels] == frame.channels;
  return first.has_lanes_inside() &&
         elements(sources, whole_rows ? kWidth : kChannels) < real(lanes);
}

// Counts one pass over one tile, from what it reads to what it writes.
class PassCounter {
 public:
  PassCounter(const Frame& frame, const Pass& pass, const TileSize& before, const TileSize& after,
              int64_t lanes)
      : frame_(frame), pass_(pass), before_(before), after_(after), lanes_(real(lanes)) {}

  void count(const Tally& tally) const {
    switch (pass_.kind) {
      case Pass::Kind::combine:
        return combine(tally);
      case Pass::Kind::permute:
        return permute(tally);
      case Pass::Kind::dot:
        return dot(tally);
      case Pass::Kind::fill:
        return fill(tally);
      case Pass::Kind::slide:
        return slide(tally);
      case Pass::Kind::ladder:
        return ladder(tally);
      case Pass::Kind::gather:
        return gather(tally);
      case Pass::Kind::stencil:
        return stencil(tally);
      case Pass::Kind::transpose_in:
      case Pass::Kind::transpose_out:
        return transpose(tally);
    }
  }

  // The windows that one tap of a vector of results lies in.
  double windows_per_tap() const {
    const double window =
        lanes_ * (permutes_two_vectors(whole(lanes_) * frame_.lane_bytes()) ? 2 : 1);
    const double row = elements(after_, kWidth);
    const double source_row = elements(before_, kWidth);
    const double across = source_row / row;
    const double in_a_row = pieces((std::min(row, lanes_) - 1) * across + 1, window);
    const double outer =
        elements(before_, pass_.outer, kHeight) / elements(after_, pass_.outer, kHeight);
    // Where a vector of results passes from one row to the next, its sources jump.
    const double crossings = pass_.outer < kWidth || row < lanes_ ? (lanes_ - 1) / row : 0;
    const double by_rows = in_a_row + crossings * (row < lanes_ ? in_a_row : 1);
    const double span = (lanes_ - 1) * across + crossings * (std::max(outer, 1.0) - 1) * source_row;
    const double by_span = crossings > 0 ? std::max(span / window + 0.5, 1.0) : in_a_row;
    return std::min({by_rows, by_span, lanes_});
  }

  // The permutes of one vector of results: between those of its mean lane and of its busiest.
  double terms_per_vector() const { return (busiest_taps() + taps()) / 2 * windows_per_tap(); }

  double busiest_taps() const {
    double most = 1;
    for (int axis = pass_.outer; axis <= kWidth; ++axis) {
      most *=
          std::min(real(frame_.axis(axis).max_taps()), pieces(frame_.axis(axis).mean_taps(), 1));
    }
    return most;
  }

 private:
  double vectors(double length) const { return pieces(length, lanes_); }
  bool has_masks() const { return whole(lanes_) * frame_.lane_bytes() == 64; }

  double taps() const {
    if (pass_.stage > 0) return real(before_[pass_.inner]) / real(after_[pass_.inner]);
    double taps = 1;
    for (int axis = pass_.outer; axis <= pass_.inner; ++axis) taps *= frame_.axis(axis).mean_taps();
    if (pass_.kind != Pass::Kind::combine) return taps;
    return taps / real(partials_after(0, frame_.axis(pass_.inner).max_taps()));
  }

  // A maximum takes more operations a tap than a sum, and more again with indices.
  void add_comparisons(const Tally& tally, double tap_vectors) const {
    if (frame_.reducer == Reducer::maximum) tally.add(CostTerm::maximum_tap_vector, tap_vectors);
    if (frame_.reducer == Reducer::indexed_maximum) {
      tally.add(CostTerm::indexed_tap_vector, tap_vectors);
    }
  }

  void combine(const Tally& tally) const {
    const double length = elements(after_, pass_.inner + 1);
    const double run = vectors(length);
    const Tally line = tally.times(elements(after_, kPlanes, pass_.inner));
    tally.add(CostTerm::combine_call, elements(after_, pass_.outer, pass_.inner - 1));
    const AxisMap& map = frame_.axis(pass_.inner).map();
    if (pass_.outer == kWidth && map.transposed && map.is_global() &&
        after_[kWidth] >= kWorthRepeating) {
      tally.add(CostTerm::combine_call, elements(after_, kPlanes, kHeight));
      tally.add(CostTerm::fill_vector, elements(after_) / lanes_);
      return;
    }
    if (frame_.reducer == Reducer::copy) {
      line.add(CostTerm::copy_run);
      line.add(CostTerm::copy_vector,
               vectors(length * real(frame_.source_bytes()) / real(frame_.lane_bytes())));
      return;
    }
    const double wide = real(whole(length / (8 * lanes_)));
    const double rest = run - 8 * wide;
    const bool shares = elements(after_, kPlanes, pass_.outer - 1) >= 4;
    const double strips = rest <= 2 && shares                      ? rest / 4
                          : rest > 5 && pass_.outer == pass_.inner ? 1
                                                                   : pieces(rest, 4);
    const double all_taps = taps();
    const Tally block = line.times(wide + strips);
    block.add(CostTerm::combine_block);
    block.add(CostTerm::combine_tap, all_taps);
    if (pass_.outer < pass_.inner) {
      block.add(CostTerm::combine_outer_tap, all_taps / frame_.axis(pass_.inner).mean_taps());
    }
    const Tally vector = line.times(run + (rest == 3 || rest == 7 ? 1 : 0));
    vector.add(CostTerm::combine_vector);
    vector.add(CostTerm::combine_tap_vector, all_taps);
    if (run * lanes_ != length) vector.add(CostTerm::unaligned_tap_vector, all_taps);
    add_comparisons(vector, all_taps);
    if (length < lanes_ && !has_masks()) line.add(CostTerm::partial_vector);
  }

  void permute(const Tally& tally) const {
    const auto length = whole(elements(after_, pass_.outer));
    const bool is_whole = after_[kWidth] == frame_.axis(kWidth).result_size();
    const double group = real(rows_per_group(frame_, length, is_whole, whole(lanes_)));
    const double groups = elements(after_, kPlanes, pass_.outer - 1) / group;
    const int64_t stride = diagonal_stride(frame_, whole(lanes_));
    const double diagonals = diagonals_per_vector(stride, group);
    // With diagonals, only a row's first vector has permutes, where its windows are cut off.
    const double cut_off = std::max(real(frame_.axis(kWidth).max_taps() - stride), 0.0) / 2;
    const double terms =
        diagonals > 0 ? cut_off * real(stride) / vectors(real(length) * group) : terms_per_vector();
    const Tally column = tally.times(vectors(real(length) * group));
    const Tally block = column.times(groups < 4 ? pieces(groups, 1) : pieces(groups, 8));
    block.add(CostTerm::permute_block);
    block.add(CostTerm::permute_term, terms + diagonals);
    constexpr double kLinesOfAPattern = 2;
    constexpr double kNearLines = 512;  // A first-level cache.
    if (distinct_vectors() * (terms + diagonals) * kLinesOfAPattern > kNearLines) {
      block.add(CostTerm::vector_beyond_l1, 2 * kLinesOfAPattern * (terms + diagonals));
    }
    const Tally vector = column.times(groups < 4 ? groups : 4 * pieces(groups - 1, 4));
    vector.add(CostTerm::permute_vector);
    if (diagonals > 0) {
      vector.add(stride == 1 ? CostTerm::diagonal_vector : CostTerm::paired_diagonal_vector,
                 diagonals);
    } else {
      vector.add(CostTerm::permute_load,
                 windows_per_tap() * taps() / frame_.axis(kWidth).mean_taps());
    }
    vector.add(CostTerm::permute_term_vector, terms);
    if (!has_masks() && length * whole(group) % whole(lanes_) != 0) {
      tally.add(CostTerm::permute_partial_vector, groups);
    }
    if (frame_.reducer == Reducer::indexed_maximum) add_comparisons(vector, terms + diagonals);
  }

  // The vectors of a row that have patterns of their own, because a filter's weights keep changing.
  double distinct_vectors() const {
    const Axis& width = frame_.axis(kWidth);
    if (!width.is_filter()) return 1;
    const double all = vectors(elements(after_, kWidth));
    return width.period() > 0 ? std::min(all, real(width.period()) * real(frame_.channels)) : all;
  }

  // 0 if the program takes permutes instead. `group` rows are flattened into one.
  double diagonals_per_vector(int64_t stride, double group) const {
    if (stride == 0) return 0;
    const Axis& width = frame_.axis(kWidth);
    const double row = elements(after_, kWidth);
    const double drift = std::abs(width.sources_per_result() - real(stride)) *
                         (std::min(row, lanes_) - 1) / real(frame_.channels);
    const double along = std::min(real(width.max_taps()), pieces(width.mean_taps(), 1)) + drift;
    // A diagonal goes on into the next row only if the sources keep its pace.
    const bool keeps_pace =
        elements(before_, pass_.outer) == real(stride) * elements(after_, pass_.outer);
    const bool crosses_rows = (group > 1 || pass_.outer < kWidth) && !keeps_pace;
    const double crossings = (lanes_ - real(std::gcd(whole(row), whole(lanes_)))) / row;
    const double per_tap = along * (crosses_rows ? 1 + crossings : 1);
    if (per_tap > real(most_diagonals_per_tap(stride) * width.max_taps())) return 0;
    return per_tap * taps() / width.mean_taps();
  }

  void dot(const Tally& tally) const {
    const Axis& axis = frame_.axis(kWidth);
    const Tally window = tally.times(elements(after_));
    window.add(frame_.reducer == Reducer::indexed_maximum ? CostTerm::dot_indexed_window
               : axis.result_size() == 1                  ? CostTerm::dot_only_window
                                                          : CostTerm::dot_window);
    const double run = vectors(taps() * real(axis.step()));
    window.add(CostTerm::dot_vector, run);
    add_comparisons(window, run);
  }

  void fill(const Tally& tally) const {
    const Axis& axis = frame_.axis(kWidth);
    const double results = elements(after_);
    tally.add(CostTerm::fill_vector, results / lanes_);
    if (axis.map().is_global() && real(after_[kWidth]) >= lanes_) return;
    const double breaks = axis.sources_per_result() * (axis.max_taps() > 1 ? 2 : 1);
    const double runs = std::max(results * (axis.is_filter() ? 1 : std::min(breaks, 1.0)),
                                 elements(after_, kPlanes, kHeight));
    tally.add(CostTerm::fill_run, runs);
  }

  void slide(const Tally& tally) const {
    const Axis& axis = frame_.axis(pass_.inner);
    const double length = elements(after_, pass_.inner + 1);
    const double strips =
        pieces(vectors(length) * elements(after_, kPlanes, pass_.inner - 1), kSlideVectors);
    const Tally line = tally.times(strips * kSlideVectors);
    const double results = real(after_[pass_.inner]);
    // Each group walks about a window's taps to each side of its cut.
    const double groups = results / real(slide_group_limit(axis, after_[pass_.inner]));
    const double taps = (groups + 0.5) * axis.mean_taps() + results * axis.sources_per_result();
    line.add(CostTerm::slide_tap_vector, taps);
    line.add(CostTerm::slide_vector, results);
    add_comparisons(line, taps + results);
    if (length < lanes_ && !has_masks()) line.add(CostTerm::partial_vector, results);
  }

  void ladder(const Tally& tally) const {
    const Axis& axis = frame_.axis(kWidth);
    const AxisRule& rule = axis.map().rule;
    const Tally row = tally.times(elements(after_, kPlanes, kHeight));
    const double line = real(ladder_line(axis, after_[kWidth])) * real(frame_.channels);
    // A rung joins 4 pieces, and a sum's rest about 2 more. Later rungs have less of the line left.
    const double rungs = std::log2(real(rule.kernel)) / 2 + 0.25;
    const double loads = rungs * (frame_.reducer == Reducer::sum ? 6 : 4) *
                         vectors(0.75 * line + 0.25 * elements(after_, kWidth));
    row.add(CostTerm::ladder_row);
    row.add(CostTerm::ladder_vector, vectors(line) + vectors(elements(after_, kWidth)));
    row.add(CostTerm::ladder_piece_vector, loads);
    add_comparisons(row, loads);
    if (rule.stride == 1) return;
    row.add(CostTerm::ladder_moved_element,
            elements(axis.map().transposed ? before_ : after_, kWidth));
  }

  void gather(const Tally& tally) const {
    const Axis& axis = frame_.axis(kWidth);
    const Tally vector =
        tally.times(elements(after_, kPlanes, kHeight) * vectors(elements(after_, kWidth)));
    const double taps = real(gathered_taps(axis));
    vector.add(CostTerm::gather_vector);
    vector.add(CostTerm::gather_tap_vector, taps);
    add_comparisons(vector, taps);
    const double spread = axis.sources_per_result() * (lanes_ - 1) + real(frame_.channels);
    if (spread > 2 * lanes_) vector.add(CostTerm::gather_fetched_element, taps * lanes_);
  }

  void stencil(const Tally& tally) const {
    const auto [stride, taps] = pass_.stencil;
    const double length = elements(after_, kWidth);
    const double rows = real(after_[kHeight]);
    const int64_t row_bytes =
        whole(length) * frame_.result_bytes() +
        whole(elements(before_, kWidth)) * greater(stride, 1) * frame_.source_bytes();
    const double bands = pieces(rows, real(stencil_band(after_[kHeight], row_bytes)));
    const double source_rows =
        rows * frame_.axis(kHeight).sources_per_result() + bands * real(taps - greater(stride, 1));
    const Tally strip = tally.times(elements(after_, kPlanes, kDepth) * vectors(length));
    strip.add(CostTerm::stencil_strip, bands);
    strip.add(CostTerm::stencil_vector, rows);
    strip.add(CostTerm::stencil_tap_vector, source_rows * taps);
    if (frame_.reducer == Reducer::indexed_maximum)
      add_comparisons(strip, (source_rows + rows) * taps);
    if (length < lanes_ && !has_masks()) strip.add(CostTerm::permute_partial_vector, rows);
  }

  void transpose(const Tally& tally) const {
    const bool inward = pass_.kind == Pass::Kind::transpose_in;
    const TileSize& planar = inward ? before_ : after_;
    const bool cut =
        planar[kWidth] < (inward ? frame_.source_extent() : frame_.result_extent())[kWidth];
    const double run = elements(planar, cut ? kWidth : kDepth);
    const double squares =
        vectors(real(planar[kPlanes])) * vectors(run) * elements(planar, kDepth) / run;
    tally.add(inward ? CostTerm::transpose_in_vector : CostTerm::transpose_out_vector,
              squares * lanes_);
  }

  const Frame& frame_;
  const Pass& pass_;
  const TileSize& before_;
  const TileSize& after_;
  double lanes_;
};

// The taps that a pass lists for these results of an axis, in units of a `Tap`'s bytes.
double listed_taps(const Frame& frame, const Pass& pass, int axis, int64_t count) {
  const Axis& along = frame.axis(axis);
  const double results = real(count);
  const double channels = real(frame.channels);
  const double sources = real(along.span(count));
  if (pass.kind == Pass::Kind::slide) return 4 * results + (along.map().transposed ? sources : 0);
  if (pass.kind == Pass::Kind::ladder) return (results + sources) * channels / 2;
  if (pass.kind == Pass::Kind::stencil && axis == kWidth)
    return results * channels * (pass.stencil.taps + 1) / 4;
  if (pass.kind == Pass::Kind::gather) return results * channels * real(along.max_taps() + 1) / 2;
  if (pass.kind != Pass::Kind::dot) return results * (along.mean_taps() + 1);
  const bool one_weight = along.step() == 1 && along.has_uniform_runs();
  return results * (one_weight ? 2 : along.mean_taps() * real(along.step()) + 1);
}

// The bytes that a plan keeps for each result along the width.
double table_bytes(const Frame& frame, const Pass& pass, const TileSize& tile, int64_t lanes) {
  const Axis& width = frame.axis(kWidth);
  const double channels = real(frame.channels);
  const double lane_bytes = real(frame.lane_bytes());
  const double listed = 4 + width.mean_taps() * sizeof(Tap);
  switch (pass.kind) {
    case Pass::Kind::permute: {
      const TileSize sources = sources_for(frame, tile);
      const Pass along_rows{.kind = pass.kind};
      // Terms share their patterns, unless the weights keep changing.
      const double pattern_bytes =
          width.is_filter() || width.is_folded() ? 2.5 * sizeof(LaneBlock) : 1;
      // Compiling what does not fit is so slow that the estimate must not be too low.
      const PassCounter counter(frame, along_rows, sources, tile, lanes);
      return counter.busiest_taps() * counter.windows_per_tap() *
             (sizeof(PermuteProgram::Term) + pattern_bytes) * channels / real(lanes);
    }
    case Pass::Kind::gather:
      return real(gathered_taps(width) + 1) * channels * lane_bytes;
    case Pass::Kind::stencil:
      return (pass.stencil.taps + 1) * channels * lane_bytes;
    case Pass::Kind::dot:
      return sizeof(WindowList::Window) + (listed_taps(frame, pass, kWidth, 1) - 1) * lane_bytes;
    case Pass::Kind::fill:
      return listed * (width.is_filter() ? 1 : std::min(2 * width.sources_per_result(), 1.0));
    case Pass::Kind::slide:
      return sizeof(SlideList::Member) + sizeof(Weight);
    case Pass::Kind::ladder:
      return 2 * channels * lane_bytes;
    default:
      return listed;
  }
}

// The tables that the plan cannot keep are built again in every call. Building the others once
// counts a little, which tells only where a long table serves few rows.
void count_tables(const Frame& frame, const Schedule& schedule, const TileSize& tile, int64_t lanes,
                  Cost& cost) {
  constexpr double kCallsOfAPlan = 256;
  const Axis& width = frame.axis(kWidth);
  const int64_t size = tile[kWidth];
  const Pass& pass = *schedule.pass_over(kWidth);
  const bool repeats = size * 3 <= width.result_size() &&
                       share_a_table(frame, pass, kWidth, {size, 2 * size}, {2 * size, 3 * size});
  const double results = real(repeats ? 3 * size : width.result_size());
  const double kept =
      std::min(real(kMaxPlanTableBytes) / table_bytes(frame, pass, tile, lanes), results);
  const Tally result(cost, results - kept + kept / kCallsOfAPlan);
  const double channels = real(frame.channels);
  if (pass.kind == Pass::Kind::permute) {
    result.add(CostTerm::compiled_tap, width.mean_taps() * channels);
  } else if (pass.kind == Pass::Kind::gather) {
    // Backward, the weights are scattered one by one.
    result.add(CostTerm::gathered_tap,
               (width.mean_taps() + 1) * (width.map().transposed ? 1 + channels : channels));
  } else {
    const bool one_weight = pass.kind == Pass::Kind::dot && width.has_uniform_runs();
    result.add(CostTerm::listed_tap, one_weight || pass.slides() ? 1 : width.mean_taps());
  }
}

}  // namespace

Footprint footprint_of(const Frame& frame, const Schedule& schedule, const TileSize& tile,
                       int64_t lanes) {
  const bool indexed = frame.reducer == Reducer::indexed_maximum;
  TileSize extent = sources_for(frame, tile);
  const double sources = elements(extent);
  const double staged =
      std::max(elements(least_piece(schedule[0], extent)) * real(frame.source_bytes()),
               std::min(sources * real(frame.source_bytes()), real(kStagedPieceBytes)));
  const Slicing slicing = schedule.slicing(frame);
  const double slice_share = real(slicing.at_once(extent)) / real(greater(extent[slicing.axis], 1));
  std::array<double, 4> between{};
  int64_t workspace = 0;
  double table_taps = 0;
  for (int index = 0; index < schedule.size(); ++index) {
    const Pass& pass = schedule[index];
    extent = extent_after(pass, frame, extent, tile, lanes);
    workspace = greater(workspace, workspace_bytes(pass, frame, tile, lanes));
    if (index + 1 < schedule.size()) {
      const bool is_slice = index + 1 < slicing.passes;
      double& most = between[index % 2 + (is_slice ? 2 : 0)];
      most = std::max(most, elements(extent) * (is_slice ? slice_share : 1));
    }
    double flattened = real(frame.channels);
    for (int axis = pass.outer; axis <= pass.inner; ++axis) {
      const double taps = listed_taps(frame, pass, axis, tile[axis]);
      flattened *= taps;
      table_taps = std::max(table_taps, pass.kind == Pass::Kind::permute ? flattened : taps);
    }
  }
  const double carried = between[0] + between[1] + between[2] + between[3];
  return {.scratch_bytes =
              whole(carried * real(frame.carried_bytes()) * (indexed ? 2 : 1) + real(workspace)),
          .source_bytes = whole(sources * real(frame.source_bytes())),
          .touched_bytes =
              whole(sources * real(frame.source_bytes()) * touched_share(frame, schedule[0])),
          .staged_bytes = whole(staged),
          .result_bytes = whole(elements(tile) * real(frame.result_bytes() + (indexed ? 8 : 0))),
          .table_taps = whole(table_taps)};
}

void count_passes(const Tally& each_tile, const Frame& frame, const Schedule& schedule,
                  const TileSize& tile, const TileSize& sources, int64_t scratch_bytes,
                  int64_t lanes, const Machine& machine) {
  TileSize before = sources;
  for (const Pass& pass : schedule) {
    const TileSize after = extent_after(pass, frame, before, tile, lanes);
    const PassCounter counter(frame, pass, before, after, lanes);
    counter.count(each_tile);
    if (&pass + 1 != schedule.end()) {
      count_spills(each_tile, elements(after) / real(lanes), scratch_bytes, machine);
    }
    before = after;
  }
}

Cost cost_of(const Frame& frame, const Schedule& schedule, const TileSize& tile, int64_t lanes,
             const Machine& machine) {
  const Footprint footprint = footprint_of(frame, schedule, tile, lanes);
  const TileSize sources = sources_for(frame, tile);
  const double tiles = elements(frame.result_extent()) / elements(tile);
  Cost cost(machine.target);
  const Tally each_tile(cost, tiles);
  count_passes(each_tile, frame, schedule, tile, sources, footprint.scratch_bytes, lanes, machine);

  const double read = tiles * real(footprint.touched_bytes);
  const double written = tiles * real(footprint.result_bytes);
  const double fresh = std::min(read, elements(frame.source_extent()) * real(frame.source_bytes()));
  if (fresh + written > real(machine.l2_bytes)) {
    cost.add(CostTerm::memory_byte, fresh + written);
    each_tile.add(CostTerm::memory_run,
                  segments(sources, frame.source_extent()) + segments(tile, frame.result_extent()));
  }
  // Eight large planes at once leave no room for the next tile to be prefetched.
  const bool flattens = schedule[0].kind == Pass::Kind::permute && schedule[0].outer < kWidth;
  if (flattens && fresh + written > real(machine.l3_bytes) / 2 &&
      8 * elements(sources, schedule[0].outer) * real(frame.source_bytes()) >
          real(machine.l2_bytes) / 4) {
    cost.add(CostTerm::waited_byte, fresh);
  }
  count_tables(frame, schedule, tile, lanes, cost);
  if (overreads(frame, schedule[0], sources, lanes)) {
    cost.add(CostTerm::copy_vector, real(footprint.staged_bytes) / vector_bytes(machine.target));
  }
  cost.add(CostTerm::tile, tiles + 1);
  cost.add(CostTerm::pass, (tiles + 1) * schedule.size());
  return cost;
}

}  // namespace tilefold::cpu
