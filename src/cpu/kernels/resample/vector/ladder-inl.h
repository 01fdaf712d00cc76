// The ladder pass: lays rows out in a line, climbs a `Ladder` there, and writes the results.
//
// Short rows go through it together, as one line in which neighbours share their padding. The
// workspace has two halves: the line, and then a sum's `rest` or a maximum's indices.
#if defined(TILEFOLD_CPU_RESAMPLE_LADDER_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_CPU_RESAMPLE_LADDER_INL_H_
#undef TILEFOLD_CPU_RESAMPLE_LADDER_INL_H_
#else
#define TILEFOLD_CPU_RESAMPLE_LADDER_INL_H_
#endif

#include <cstring>

#include "cpu/kernels/resample/vector/reducers-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {

// The work within the line, which is the same for all element types that share a lane type.
template <Reducer kReducer, class Lane>
struct LadderLine {
  using Sums = Accumulator<kReducer, Lane>;
  static constexpr int64_t kVectorLanes = kLanes<Lane>;

  Lane* line;
  int64_t half;  // From the line to the workspace's second half.

  // May write up to a vector past `end`.
  HWY_INLINE void pad(int64_t begin, int64_t end) const {
    for (int64_t x = begin; x < end; x += kVectorLanes) Sums::start().park(line + x, half);
  }

  HWY_NOINLINE void climb(const Ladder& ladder, int64_t length) const {
    for (const Ladder::Rung& rung : ladder.rungs) {
      std::array<const Lane*, 4> from{};
      int count = 0;
      if (rung.reads_rest) from[count++] = line + half;
      for (int piece = 0; piece < rung.pieces; ++piece) from[count++] = line + rung.offsets[piece];
      constexpr std::array kLoops{join<1>, join<2>, join<3>, join<4>};
      kLoops[count - 1](from, rung.writes_rest ? line + half : line, length - rung.reach, half);
    }
  }

  // Moves positions that lie `from_stride` apart so that they lie `to_stride` apart.
  HWY_NOINLINE void restride(int64_t from, int64_t from_stride, int64_t to, int64_t to_stride,
                             int64_t elements, int64_t channels) const {
    constexpr bool kIndexed = kReducer == Reducer::indexed_maximum;
    const auto move = [values = line, indices = line + half](int64_t source, int64_t result) {
      std::memmove(values + result, values + source, sizeof(Lane));
      if (kIndexed) std::memmove(indices + result, indices + source, sizeof(Lane));
    };
    if (channels == 1) {
      for (int64_t x = 0; x < elements; ++x) move(from + x * from_stride, to + x * to_stride);
      return;
    }
    for (int64_t x = 0; x < elements; x += channels) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        move(from + x * from_stride + channel, to + x * to_stride + channel);
      }
    }
  }

 private:
  // In place, which is safe since no piece lies before what it is joined into.
  template <int kPieces>
  static void join(const std::array<const Lane*, 4>& pieces, Lane* to, int64_t length,
                   int64_t half) {
    const std::array from = pieces;
    for (int64_t x = 0; x < length; x += kVectorLanes) {
      const auto piece = [&](int index) HWY_ATTR { return Sums::parked_at(from[index] + x, half); };
      Sums sums = piece(0);
      if constexpr (kPieces > 1) sums = sums.followed_by(piece(1));
      if constexpr (kPieces == 3) sums = sums.followed_by(piece(2));
      if constexpr (kPieces == 4) sums = sums.followed_by(piece(2).followed_by(piece(3)));
      sums.park(to + x, half);
    }
  }
};

template <class Streams>
void ladder_rows(const RowCall& call) {
  using Lane = typename Streams::Lane;
  using Index = typename Streams::Index;
  using Sums = typename Streams::Sums;
  constexpr int64_t kVectorLanes = Streams::kVectorLanes;
  constexpr bool kSums = Streams::kReducer == Reducer::sum;
  const Tag<Lane> tag;
  const Streams streams(call.ends);
  const Loop rows = call.rows;
  const int64_t results = call.length;
  const Ladder& ladder = call.table->ladder;
  const int64_t sources = ladder.sources;
  const auto* const source_lanes = reinterpret_cast<const Lane*>(ladder.source_lanes.data());
  const auto* const result_lanes = reinterpret_cast<const Lane*>(ladder.result_lanes.data());
  const LadderLine<Streams::kReducer, Lane> work{reinterpret_cast<Lane*>(call.workspace),
                                                 ladder_half(ladder.line)};

  const auto lay = [&](const auto* source, Lane* to) HWY_ATTR {
    const auto prepared = [&](Vector<Lane> values, int64_t x) HWY_ATTR {
      Sums taps(streams.ordered(values), Streams::all_lanes(streams.ends.index_origin));
      if constexpr (kSums) taps.value = hn::Mul(values, hn::Load(tag, source_lanes + x));
      if constexpr (Streams::kIndexed) {
        const auto* positions = reinterpret_cast<const Index*>(source_lanes);
        taps.index = hn::Add(taps.index, hn::Load(Tag<Index>(), positions + x));
      }
      return taps;
    };
    int64_t x = 0;
    for (; x + kVectorLanes <= sources; x += kVectorLanes)
      prepared(load(source + x), x).park(to + x, work.half);
    if (x < sources) prepared(load_first(source + x, sources - x), x).park(to + x, work.half);
  };

  const int64_t laid =
      greater((sources - ladder.channels) * ladder.source_stride + ladder.channels, 0);
  const int64_t pitch =
      round_up(greater(ladder.lead + laid, ladder.line - ladder.lead), kVectorLanes);
  const int64_t batch = 1 + greater(kLadderBatch - ladder.line, 0) / pitch;
  for (int64_t first = 0; first < rows.count; first += batch) {
    const int64_t count = lesser(batch, rows.count - first);
    const int64_t length = (count - 1) * pitch + ladder.line;
    work.pad(0, ladder.source_stride > 1 ? length + kVectorLanes : ladder.lead);
    for (int64_t row = 0; row < count; ++row) {
      const auto* source = streams.source + (first + row) * rows.source_stride;
      const int64_t start = row * pitch + ladder.lead;
      if (ladder.source_stride > 1) {
        lay(source, work.line + work.half);  // Only a sum goes backward, and its rest is free.
        work.restride(work.half, 1, start, ladder.source_stride, sources, ladder.channels);
      } else {
        lay(source, work.line + start);
        work.pad(start + sources, row + 1 < count ? start + pitch : length + kVectorLanes);
      }
    }
    work.climb(ladder, length);
    for (int64_t row = 0; row < count; ++row) {
      const int64_t start = row * pitch;
      if (ladder.result_stride > 1) {
        work.restride(start, ladder.result_stride, start, 1, results, ladder.channels);
      }
      const int64_t place = (first + row) * rows.result_stride;
      for (int64_t x = 0; x < results; x += kVectorLanes) {
        Sums sums = Sums::parked_at(work.line + start + x, work.half);
        if constexpr (kSums) sums.value = hn::Mul(sums.value, hn::Load(tag, result_lanes + x));
        streams.write(sums, place + x, results - x);
      }
      streams.ends.report(results);
    }
  }
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
