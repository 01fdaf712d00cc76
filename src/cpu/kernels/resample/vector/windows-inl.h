// The passes for long windows: `dot` reduces them, and `fill` spreads a gradient over them.
#if defined(TILEFOLD_CPU_RESAMPLE_WINDOWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_CPU_RESAMPLE_WINDOWS_INL_H_
#undef TILEFOLD_CPU_RESAMPLE_WINDOWS_INL_H_
#else
#define TILEFOLD_CPU_RESAMPLE_WINDOWS_INL_H_
#endif

#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/kernels/resample/vector/reducers-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {

// Reduces one window to a vector whose lanes are yet to be reduced. A maximum here keeps any NaN,
// but not the order of ties.
template <bool kSums, bool kUniform, class Source>
struct WindowReducer {
  using Lane = LaneOf<Source>;
  using Values = Vector<Lane>;
  using Sums = Accumulator<kSums ? Reducer::sum : Reducer::maximum, Lane>;
  static constexpr int64_t kVectorLanes = kLanes<Lane>;
  static constexpr int64_t kStep = 4 * kVectorLanes;
  static constexpr int64_t kLeaf = kLeafTaps * kStep;

  static HWY_INLINE Values join(Values one, Values other) {
    return kSums ? hn::Add(one, other) : maximum_of(one, other);
  }

  static HWY_INLINE Values reduce(const Source* source, const WeightOf<Lane>* weights,
                                  int64_t count, std::uint64_t sign_bit) {
    if (count > kLeaf) return halves(source, weights, count, sign_bit);
    const Tag<Lane> tag;
    const auto uniform = hn::Set(Tag<WeightOf<Lane>>(), *weights);
    const auto add = [&](Sums& sums, int64_t at, Values tap) HWY_ATTR {
      if constexpr (kUniform) {
        sums.add(flipped(tap, sign_bit), uniform, sums.index);
      } else {
        const Values weight = hn::LoadU(tag, weights + at);
        sums.add_where(hn::Ne(weight, hn::Zero(tag)), tap, weight, sums.index);
      }
    };
    Sums total = Sums::start();
    int64_t at = 0;
    if (count >= kStep) {
      Sums parts[4] = {total, total, total, total};
      for (; at + kStep <= count; at += kStep) {
#pragma GCC unroll 4
        for (int part = 0; part < 4; ++part) {
          add(parts[part], at + part * kVectorLanes, load(source + at + part * kVectorLanes));
        }
      }
      total.value =
          join(join(parts[0].value, parts[1].value), join(parts[2].value, parts[3].value));
    }
    for (; at + kVectorLanes <= count; at += kVectorLanes) add(total, at, load(source + at));
    if (at < count) {
      const Values rest = load_first(source + at, count - at);
      add(total, at,
          kSums ? rest
                : hn::IfThenElse(hn::FirstN(tag, count - at), rest,
                                 flipped(Sums::neutral(), sign_bit)));
    }
    return total.value;
  }

  static HWY_NOINLINE Values halves(const Source* source, const WeightOf<Lane>* weights,
                                    int64_t count, std::uint64_t sign_bit) {
    const int64_t half = round_up(count / 2, kStep);
    const Values first = reduce(source, weights, half, sign_bit);
    return join(first,
                reduce(source + half, kUniform ? weights : weights + half, count - half, sign_bit));
  }
};

// A window's sum, weighed after adding. One that overflows this way is added again with half its
// weight applied first, where not even a mean of the largest values can round up to infinity.
template <class Source, class Lane = LaneOf<Source>>
HWY_INLINE Lane add_then_weigh(const Source* source, int64_t count, Lane weight) {
  const auto sum_with = [&](Lane each) HWY_ATTR {
    const auto lanes = WindowReducer<true, true, Source>::reduce(source, &each, count, 0);
    return hn::GetLane(hn::SumOfLanes(Tag<Lane>(), lanes));
  };
  const Lane sum = sum_with(1) * weight;
  if (HWY_LIKELY(std::isfinite(sum))) return sum;
  constexpr Lane kLargest = std::numeric_limits<Lane>::max();
  constexpr Lane kRounding = 1 + 16 * std::numeric_limits<Lane>::epsilon();
  const Lane half = sum_with(weight / 2);
  const bool fits = std::abs(half) <= kLargest / 2 * kRounding;
  return fits ? std::clamp(2 * half, -kLargest, kLargest) : 2 * half;
}

// The place of the first element that equals `maximum`, or of the last NaN.
template <class Source>
HWY_INLINE int64_t locate(const Source* source, int64_t count, LaneOf<Source> maximum) {
  using Lane = LaneOf<Source>;
  const Tag<Lane> tag;
  if constexpr (std::is_floating_point_v<Lane>) {
    if (std::isnan(maximum)) {
      while (!std::isnan(widen(source[--count]))) {
      }
      return count;
    }
  }
  for (int64_t at = 0;; at += kLanes<Lane>) {
    const auto values =
        at + kLanes<Lane> <= count ? load(source + at) : load_first(source + at, count - at);
    const auto lane = hn::FindFirstTrue(tag, hn::Eq(values, hn::Set(tag, maximum)));
    if (lane >= 0) return at + lane;
  }
}

// Takes a vector's worth of windows at a time, across rows, so that reducing their lanes costs
// three operations each.
template <class Streams>
class Dotter {
 public:
  static void run(const RowCall& call) {
    if constexpr (kSums) {
      if (!call.table->windows.uniform) return all_rows<false>(call);
      if (call.table->windows.weighs_last) return all_rows<true, true>(call);
    }
    if (call.table->windows.is_one_short) return short_rows(call);
    all_rows<true>(call);
  }

 private:
  using Lane = typename Streams::Lane;
  using Index = typename Streams::Index;
  using Source = typename Streams::Source;
  using Window = WindowList::Window;
  static constexpr int64_t kVectorLanes = Streams::kVectorLanes;
  static constexpr bool kSums = Streams::kReducer == Reducer::sum;

  static constexpr int kRows = kVectorLanes < 4 ? kVectorLanes : 4;

  struct Pending {
    const Source* row;
    const Window* window;
  };

  template <bool kUniform, bool kWeighsLast = false>
  static HWY_NOINLINE void all_rows(const RowCall& call) {
    using Reduce = WindowReducer<kSums, kUniform, Source>;
    const Streams streams(call.ends);
    const Loop rows = call.rows;
    const Window* const windows = call.table->windows.windows.data();
    const Window* const windows_end = windows + call.length;
    const auto* weights =
        reinterpret_cast<const WeightOf<Lane>*>(call.table->windows.weights.data());
    const bool rows_touch = rows.result_stride == call.length;
    Vector<Lane> partials[kVectorLanes];
    for (Vector<Lane>& partial : partials) partial = hn::Zero(Tag<Lane>());
    Pending pending[kVectorLanes];
    int64_t count = 0;
    for (int64_t row = 0; row < rows.count; ++row) {
      const Source* source = streams.source + row * rows.source_stride;
      const bool ends_run = !rows_touch || row + 1 == rows.count;
      for (const Window* window = windows; window != windows_end;) {
        if constexpr (kWeighsLast) {
          const Tag<Lane> tag;
          const Lane sum =
              add_then_weigh(source + window->first, window->count, weights[window->weights_at]);
          partials[count] = hn::IfThenElseZero(hn::FirstN(tag, 1), hn::Set(tag, sum));
        } else {
          partials[count] = Reduce::reduce(source + window->first, weights + window->weights_at,
                                           window->count, streams.ends.sign_bit);
        }
        if constexpr (!kSums) pending[count] = {source, window};
        ++window;
        streams.ends.report(1);
        if (++count == kVectorLanes || (ends_run && window == windows_end)) {
          finish(streams, partials, pending, count,
                 row * rows.result_stride + (window - windows) - count);
          count = 0;
        }
      }
    }
  }

  // Global pooling of small planes: all of a vector's windows walk their taps together.
  static HWY_NOINLINE void short_rows(const RowCall& call) {
    using Sums = typename WindowReducer<kSums, true, Source>::Sums;
    const Tag<Lane> tag;
    const Streams streams(call.ends);
    const Loop rows = call.rows;
    const Window* const window = call.table->windows.windows.data();
    const int64_t count = window->count;
    const auto weight =
        hn::Set(Tag<WeightOf<Lane>>(),
                *reinterpret_cast<const WeightOf<Lane>*>(call.table->windows.weights.data()));
    const int64_t together = rows.result_stride == 1 ? kVectorLanes : 1;
    for (int64_t row = 0; row < rows.count; row += together) {
      const int64_t present = lesser(rows.count - row, together);
      const Source* const first = streams.source + row * rows.source_stride;
      Vector<Lane> partials[kVectorLanes];
      Pending pending[kVectorLanes];
      for (int64_t quarter = 0; quarter < kVectorLanes; quarter += kRows) {
        const Source* from[kRows];
        Sums sums[kRows];
#pragma GCC unroll 4
        for (int slot = 0; slot < kRows; ++slot) {
          const Source* start = first + lesser(quarter + slot, present - 1) * rows.source_stride;
          if constexpr (!kSums) pending[quarter + slot] = {start, window};
          from[slot] = start + window->first;
          sums[slot] = Sums::start();
        }
        int64_t at = 0;
        for (; at + kVectorLanes <= count; at += kVectorLanes) {
#pragma GCC unroll 4
          for (int slot = 0; slot < kRows; ++slot)
            sums[slot].add(streams.read(from[slot] + at), weight, sums[slot].index);
        }
#pragma GCC unroll 4
        for (int slot = 0; slot < kRows; ++slot) {
          if (sizeof(Source) < sizeof(float) && at < count && at > 0) {
            // Narrow elements have no cheap partial load, so the last vector overlaps.
            sums[slot].add_where(hn::Not(hn::FirstN(tag, at + kVectorLanes - count)),
                                 streams.read(from[slot] + count - kVectorLanes), weight,
                                 sums[slot].index);
          } else if (at < count) {
            sums[slot].add_where(hn::FirstN(tag, count - at),
                                 streams.ordered(load_first(from[slot] + at, count - at)), weight,
                                 sums[slot].index);
          }
          partials[quarter + slot] = sums[slot].value;
        }
      }
      finish(streams, partials, pending, present, row * rows.result_stride);
      streams.ends.report(present);
    }
  }

  template <int64_t kCount>
  static HWY_INLINE Vector<Lane> fold(const Vector<Lane>* partials) {
    if constexpr (kCount == 1) {
      return *partials;
    } else {
      const Tag<Lane> tag;
      const auto low = fold<kCount / 2>(partials);
      const auto high = fold<kCount / 2>(partials + kCount / 2);
      return WindowReducer<kSums, true, Source>::join(hn::ConcatEven(tag, high, low),
                                                      hn::ConcatOdd(tag, high, low));
    }
  }

  static HWY_NOINLINE void finish(const Streams& streams, const Vector<Lane>* partials,
                                  const Pending* pending, int64_t count, int64_t place) {
    const Tag<Lane> tag;
    auto sums = Streams::Sums::start();
    sums.value = fold<kVectorLanes>(partials);
    if constexpr (!kSums) {
      // Without indices, only the sign of a zero shows which of the tied taps won.
      constexpr bool kFloats = Streams::Sums::kFloats;
      if (Streams::kIndexed || (kFloats && !hn::AllFalse(tag, hn::Eq(sums.value, hn::Zero(tag))))) {
        HWY_ALIGN Lane values[kVectorLanes];
        HWY_ALIGN Index indices[kVectorLanes] = {};
        hn::Store(streams.ordered(sums.value), tag, values);
        for (int64_t lane = 0; lane < count; ++lane) {
          if (!Streams::kIndexed && values[lane] != 0) continue;
          const auto [row, window] = pending[lane];
          if (window->count == 0) continue;  // A block past the end of its window.
          const int64_t winner =
              window->first + locate(row + window->first, window->count, values[lane]);
          if constexpr (kFloats) values[lane] = widen(row[winner]);
          indices[lane] = static_cast<Index>(streams.ends.index_origin + winner);
        }
        sums = {streams.ordered(hn::Load(tag, values)), hn::Load(Tag<Index>(), indices)};
      }
    }
    streams.write(sums, place, count);
  }
};

template <class Streams>
void fill_rows(const RowCall& call) {
  using Lane = typename Streams::Lane;
  constexpr int64_t kVectorLanes = Streams::kVectorLanes;
  const Tag<Lane> tag;
  const Streams streams(call.ends);
  const Loop rows = call.rows;
  const RunList& runs = call.table->runs;
  const Tap* const taps = runs.taps.taps.data();
  const int32_t* const starts = runs.taps.starts.data();
  const int32_t* const lengths = runs.lengths.data();
  const int64_t run_count = runs.taps.results();
  if (runs.taps.taps.size() == 1 && run_count == 1 && call.length >= kVectorLanes) {
    // The gradient of global pooling.
    const Tap tap = *taps;
    const int64_t last = call.length - kVectorLanes;
    for (int64_t row = 0; row < rows.count; ++row) {
      auto sums = Streams::Sums::start();
      sums.add(hn::Set(tag, widen(streams.source[row * rows.source_stride + tap.position])),
               hn::Set(tag, weight_of<Lane>(tap)), sums.index);
      const int64_t place = row * rows.result_stride;
      for (int64_t x = 0; x < last; x += kVectorLanes) streams.write(sums, place + x, kVectorLanes);
      streams.write(sums, place + last, kVectorLanes);
    }
    return;
  }
  const bool rows_touch = rows.result_stride == call.length;
  for (int64_t row = 0; row < rows.count; ++row) {
    const auto* source = streams.source + row * rows.source_stride;
    int64_t place = row * rows.result_stride;
    // A vector may spill into later runs, which overwrite it, but never past this.
    const int64_t limit = rows_touch ? rows.count * call.length : place + call.length;
    for (int64_t run = 0; run < run_count; ++run) {
      auto sums = Streams::Sums::start();
      for (const Tap* tap = taps + starts[run]; tap != taps + starts[run + 1]; ++tap) {
        sums.add(hn::Set(tag, widen(source[tap->position])), hn::Set(tag, weight_of<Lane>(*tap)),
                 sums.index);
      }
      const int64_t end = place + lengths[run];
      for (; place < end; place += kVectorLanes) streams.write(sums, place, limit - place);
      place = end;
      streams.ends.report(lengths[run]);
    }
  }
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
