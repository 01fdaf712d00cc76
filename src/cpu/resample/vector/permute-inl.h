// The permute pass: runs a `PermuteProgram` along rows, several at a time to share its loads.
#if defined(TILEFOLD_CPU_RESAMPLE_PERMUTE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_CPU_RESAMPLE_PERMUTE_INL_H_
#undef TILEFOLD_CPU_RESAMPLE_PERMUTE_INL_H_
#else
#define TILEFOLD_CPU_RESAMPLE_PERMUTE_INL_H_
#endif

#include "cpu/resample/vector/reducers-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {

template <class Streams>
class Permuter {
 public:
  static void run(const RowCall& call) {
    if constexpr (permutes_two_vectors(kVectorLanes * sizeof(Lane))) {
      if (call.table->program.two_vectors) return all_rows<true>(call);
    }
    all_rows<false>(call);
  }

 private:
  using Lane = typename Streams::Lane;
  using Index = typename Streams::Index;
  using Sums = typename Streams::Sums;
  static constexpr int64_t kVectorLanes = Streams::kVectorLanes;
  static constexpr int kWide = HWY_TARGET == HWY_AVX2 || Streams::kIndexed ? 4 : 8;

  HWY_INLINE explicit Permuter(const RowCall& call)
      : streams_(call.ends),
        length_(call.length),
        rows_(call.rows),
        starts_(call.table->program.starts.data()),
        terms_(call.table->program.terms.data()),
        patterns_(call.table->program.patterns.data()) {}

  // A last block overlaps the one before, where that is cheaper than smaller blocks.
  template <bool kTwoVectors>
  static HWY_INLINE void all_rows(const RowCall& call) {
    const int64_t count = call.rows.count;
    int64_t done = 0;
    if (kWide > 4 && count >= kWide) {
      done = count % kWide > 4 ? count : count - count % kWide;
      blocks<kWide, kTwoVectors>(call, {0, done});
    }
    if (count >= 4 && count - done > 1) {
      const int64_t end = count % 4 > 1 ? count : count - count % 4;
      blocks<4, kTwoVectors>(call, {done, end});
      done = end;
    }
    if (done < count) blocks<1, kTwoVectors>(call, {done, count});
  }

  // The hardware's prefetcher loses track of neighbouring rows that are walked at once. So a block
  // takes one row from each of several bands, and each band is one stream through memory.
  template <int kCount, bool kTwoVectors>
  static HWY_NOINLINE void blocks(const RowCall& call, Range rows) {
    const Permuter permuter(call);
    int64_t band = rows.size() / kCount;
    // Bands that lie a multiple of a page apart would crowd into the same sets of the cache.
    if (kCount > 1 && band >= 16 && band % 2 == 0) --band;
    for (int64_t next = 0; next * kCount < rows.size(); ++next) {
      const int64_t apart = next < band ? band : 1;
      const int64_t row =
          rows.begin + (next < band ? next : lesser(next * kCount, rows.size() - kCount));
      if (permuter.block<kCount, kTwoVectors>(row, apart)) continue;
      for (int64_t again = row; again < row + kCount * apart; again += apart) {
        blocks<1, kTwoVectors>(call, {again, again + 1});
      }
    }
  }

  // A maximum over several rows looks for NaN in each window instead of each tap. If it finds one
  // it returns false, and the rows are done again one at a time.
  template <int kCount, bool kTwoVectors>
  HWY_INLINE bool block(int64_t first_row, int64_t apart) const {
    const int64_t source_stride = apart * rows_.source_stride;
    const int64_t result_stride = apart * rows_.result_stride;
    constexpr bool kHasty = Streams::kReducer == Reducer::maximum && Sums::kFloats && kCount > 1;
    const Tag<WeightOf<Lane>> weight_tag;
    const auto* source = streams_.source + first_row * rows_.source_stride;
    const int64_t result = first_row * rows_.result_stride;
    const PermuteProgram::Term* term = terms_;
    const int32_t* start = starts_;
    auto numbers = hn::FirstN(Tag<Lane>(), kVectorLanes);
    for (int64_t x = 0; x < length_; x += kVectorLanes) {
      Sums sums[kCount];
#pragma GCC unroll 8
      for (int slot = 0; slot < kCount; ++slot) sums[slot] = Sums::start();
      for (const PermuteProgram::Term* end = terms_ + *++start; term != end;) {
        const int64_t offset = term->offset;
        const auto* window = source + offset;
        Vector<Lane> low[kCount];
        Vector<Lane> high[kCount];
#pragma GCC unroll 8
        for (int slot = 0; slot < kCount; ++slot) {
          low[slot] = streams_.read(window + slot * source_stride);
          high[slot] =
              kTwoVectors ? streams_.read(window + slot * source_stride + kVectorLanes) : low[slot];
          if constexpr (kHasty && kTwoVectors) {
            numbers = hn::And(numbers, is_number(low[slot], high[slot]));
          } else if constexpr (kHasty) {
            if (slot % 2 == 1) numbers = hn::And(numbers, is_number(low[slot - 1], low[slot]));
          }
        }
        do {
          const LaneBlock* pattern = patterns_ + term->pattern;
          const auto lanes = hn::Load(Tag<Index>(), reinterpret_cast<const Index*>(pattern));
          const auto weight =
              hn::Load(weight_tag, reinterpret_cast<const WeightOf<Lane>*>(pattern + 1));
          const auto has_tap = hn::RebindMask(Tag<Lane>(), hn::Ne(weight, hn::Zero(weight_tag)));
          const auto index =
              hn::Add(lanes, Streams::all_lanes(streams_.ends.index_origin + offset));
#pragma GCC unroll 8
          for (int slot = 0; slot < kCount; ++slot) {
            const auto taps =
                kTwoVectors ? permute(low[slot], high[slot], lanes) : permute(low[slot], lanes);
            if constexpr (kHasty) {
              sums[slot].value = larger_where(has_tap, sums[slot].value, taps);
            } else {
              sums[slot].add_where(has_tap, taps, weight, index);
            }
          }
        } while (++term != end && term->offset == offset);
      }
      streams_.write_all(
          sums, [&](int slot) { return result + slot * result_stride + x; }, length_ - x);
    }
    return !kHasty || hn::AllTrue(Tag<Lane>(), numbers);
  }

  Streams streams_;
  int64_t length_;
  Loop rows_;
  const int32_t* starts_;
  const PermuteProgram::Term* terms_;
  const LaneBlock* patterns_;
};

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
