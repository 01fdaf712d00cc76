#include "cpu/kernels/resample/tables/tables.h"

#include <algorithm>
#include <span>

namespace tilefold::cpu {
namespace {

double scale_of(const Frame& frame, int axis) { return axis == kWidth ? frame.scale : 1; }

TapList list_taps(const Frame& frame, int axis, Range results) {
  const Axis& along = frame.axis(axis);
  return cpu::list_taps(along.table(results), along.sources_of(results).begin,
                        scale_of(frame, axis));
}

TapList identity_taps(int64_t size) {
  TapList list;
  for (int64_t position = 0; position < size; ++position) {
    list.taps.push_back(make_tap(position, 1));
    list.end_result();
  }
  return list;
}

// The taps of two neighbouring axes seen as one, where the inner has `inner_sources` sources.
TapList flatten(const TapList& outer, const TapList& inner, int64_t inner_sources) {
  TapList flat;
  flat.starts.reserve(outer.results() * inner.results() + 1);
  flat.taps.reserve(outer.taps.size() * inner.taps.size());
  for (int64_t row = 0; row < outer.results(); ++row) {
    for (int64_t column = 0; column < inner.results(); ++column) {
      for (const Tap& down : outer.taps_of(row)) {
        for (const Tap& across : inner.taps_of(column)) {
          flat.taps.push_back(make_tap(down.position * inner_sources + across.position,
                                       down.weight64 * across.weight64));
        }
      }
      flat.end_result();
    }
  }
  return flat;
}

// Every result gets the same number of partials, some perhaps without taps, so that the extents
// between stages follow from the tile alone.
std::vector<TapList> in_stages(TapList list, int64_t max_taps) {
  std::vector<TapList> stages;
  const int64_t results = list.results();
  for (int stage = 0; partials_after(stage, max_taps) > 1; ++stage) {
    const int64_t partials = partials_after(stage, max_taps);
    const int64_t limit = stage == 0 ? kLeafTaps : kTreeTaps;
    TapList split;
    TapList gather;
    for (int64_t result = 0; result < results; ++result) {
      const int64_t count = std::ssize(list.taps_of(result));
      const int64_t used = ceil_divide(count, limit);
      for (int64_t partial = 0; partial < partials; ++partial) {
        const int64_t taken = partial < used ? count * (partial + 1) / used : count;
        split.starts.push_back(static_cast<int32_t>(list.starts[result] + taken));
        if (partial < used) gather.taps.push_back(make_tap(result * partials + partial, 1));
      }
      gather.end_result();
    }
    split.taps = std::move(list.taps);
    stages.push_back(std::move(split));
    list = std::move(gather);
  }
  stages.push_back(std::move(list));
  return stages;
}

PermuteProgram program_for(const Frame& frame, const Pass& pass, Range results, int64_t lanes) {
  TapList row = list_taps(frame, kWidth, results);
  int64_t sources = frame.axis(kWidth).sources_of(results).size() * frame.channels;
  if (frame.channels > 1) row = flatten(row, identity_taps(frame.channels), frame.channels);
  for (int axis = kHeight; axis >= pass.outer; --axis) {
    row = flatten(list_taps(frame, axis, {0, frame.axis(axis).result_size()}), row, sources);
    sources *= frame.axis(axis).source_size();
  }
  const bool whole = results.size() == frame.axis(kWidth).result_size();
  const int64_t rows = rows_per_group(frame, row.results(), whole, lanes);
  if (rows > 1) row = flatten(identity_taps(rows), row, sources);

  // Windows of two vectors cost more, and pay only where they save terms.
  const bool two_vectors = permutes_two_vectors(lanes * frame.lane_bytes());
  PermuteProgram program =
      compile_permutes(row, lanes, frame.lane_bytes(), two_vectors, diagonal_stride(frame, lanes));
  if (two_vectors && frame.axis(kWidth).sources_per_result() < 1.5) {
    PermuteProgram narrow = compile_permutes(row, lanes, frame.lane_bytes(), false);
    if (narrow.terms.size() * 3 <= program.terms.size() * 4) program = std::move(narrow);
  }
  program.rows_per_group = rows;
  return program;
}

WindowList windows_for(const Frame& frame, Range results, int64_t lanes) {
  const Axis& axis = frame.axis(kWidth);
  const TapTable table = axis.table(results);
  const int64_t origin = axis.sources_of(results).begin;
  WindowList list;
  list.uniform = table.weight_step == 0 && table.step == 1;
  list.is_one_short = axis.result_size() == 1 && axis.max_taps() <= kLeafTaps * lanes;
  constexpr int64_t kLongWindow = 1024;
  list.weighs_last = list.uniform && (axis.max_taps() >= kLongWindow || frame.source_is_lanes);
  int64_t weights = 0;
  for (const TapTable::Entry& entry : table.entries) {
    const int64_t count = entry.count == 0 ? 0 : (entry.count - 1) * table.step + 1;
    list.windows.push_back({static_cast<int32_t>(count == 0 ? 0 : entry.first - origin),
                            static_cast<int32_t>(count), static_cast<int32_t>(weights)});
    weights += list.uniform ? 1 : count;
  }
  list.weights = blocks_for(weights, frame.lane_bytes());
  for (size_t result = 0; result < table.entries.size(); ++result) {
    const TapTable::Entry& entry = table.entries[result];
    for (int64_t tap = 0; tap < (list.uniform ? 1 : entry.count); ++tap) {
      set_weight(list.weights, list.windows[result].weights_at + tap * table.step,
                 frame.lane_bytes(), table.weight(entry, tap) * frame.scale);
    }
  }
  return list;
}

RunList runs_for(const TapList& list) {
  const auto same = [](const Tap& one, const Tap& other) {
    return one.position == other.position && one.weight64 == other.weight64;
  };
  RunList runs;
  for (int64_t result = 0; result < list.results(); ++result) {
    const std::span<const Tap> taps = list.taps_of(result);
    if (result > 0 && std::ranges::equal(taps, list.taps_of(result - 1), same)) {
      ++runs.lengths.back();
      continue;
    }
    runs.taps.taps.insert(runs.taps.taps.end(), taps.begin(), taps.end());
    runs.taps.end_result();
    runs.lengths.push_back(1);
  }
  return runs;
}

template <class... Items>
int64_t bytes_of(const std::vector<Items>&... lists) {
  return static_cast<int64_t>((... + (lists.capacity() * sizeof(Items))));
}

}  // namespace

int64_t table_period(const Frame& frame, const Pass& pass, int axis) {
  const Axis& along = frame.axis(axis);
  // A sum's rounding depends on where the cuts lie.
  const bool has_cuts = pass.kind == Pass::Kind::slide && frame.reducer == Reducer::sum;
  return saturating_product(along.period(),
                            has_cuts ? along.block_taps() * along.tap_distance() : 1);
}

bool share_a_table(const Frame& frame, const Pass& pass, int axis, Range results, Range others) {
  return frame.axis(axis).repeats(results, others) &&
         (pass.kind != Pass::Kind::slide ||
          (others.begin - results.begin) % greater(table_period(frame, pass, axis), 1) == 0);
}

int64_t PassTable::bytes() const {
  int64_t total = sizeof(PassTable);
  for (const TapList& stage : stages) total += bytes_of(stage.starts, stage.taps);
  return total + bytes_of(program.starts, program.terms, program.patterns, program.first_diagonals,
                          windows.windows, windows.weights, runs.taps.starts, runs.taps.taps,
                          runs.lengths, slides.groups, slides.members, slides.source_weights,
                          ladder.rungs, ladder.source_lanes, ladder.result_lanes, gathers.firsts,
                          gathers.weights, stencil.rows, stencil.firsts, stencil.weights);
}

PassTable build_table(const Frame& frame, const Pass& pass, int axis, Range results,
                      int64_t lanes) {
  PassTable table;
  if (pass.kind == Pass::Kind::combine) {
    table.stages = in_stages(list_taps(frame, axis, results), frame.axis(axis).max_taps());
  } else if (pass.kind == Pass::Kind::dot) {
    table.windows = windows_for(frame, results, lanes);
  } else if (pass.kind == Pass::Kind::fill) {
    table.runs = runs_for(list_taps(frame, axis, results));
  } else if (pass.kind == Pass::Kind::slide) {
    table.slides = slides_for(frame, axis, results);
  } else if (pass.kind == Pass::Kind::ladder) {
    table.ladder = ladder_for(frame, results);
  } else if (pass.kind == Pass::Kind::gather) {
    table.gathers = gathers_for(frame, results);
  } else if (pass.kind == Pass::Kind::stencil) {
    table.stencil =
        stencil_table(frame, pass.stencil, axis, results, list_taps(frame, axis, results), lanes);
  } else if (axis == kWidth) {  // The width's program covers all the axes of its pass.
    table.program = program_for(frame, pass, results, lanes);
  }
  return table;
}

}  // namespace tilefold::cpu
