// The permute pass: runs a `PermuteProgram` along rows, four at a time to share its loads.
#if defined(TILEFOLD_CPU_RESAMPLE_PERMUTE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_CPU_RESAMPLE_PERMUTE_INL_H_
#undef TILEFOLD_CPU_RESAMPLE_PERMUTE_INL_H_
#else
#define TILEFOLD_CPU_RESAMPLE_PERMUTE_INL_H_
#endif

#include "cpu/resample/reducers-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {

template <class Streams>
class Permuter {
 public:
  static void run(const RowCall& call) {
    if (call.table->program.two_vectors) {
      all_rows<true>(call);
    } else {
      all_rows<false>(call);
    }
  }

 private:
  using Lane = typename Streams::Lane;
  using Index = typename Streams::Index;
  using Sums = typename Streams::Sums;
  static constexpr int64_t kWidth = Streams::kWidth;
  static constexpr int kSlots = 4;

  HWY_INLINE explicit Permuter(const RowCall& call)
      : streams_(call.ends),
        length_(call.length),
        rows_(call.rows),
        starts_(call.table->program.starts.data()),
        terms_(call.table->program.terms.data()),
        patterns_(call.table->program.patterns.data()) {}

  template <bool kTwoVectors>
  static HWY_NOINLINE void all_rows(const RowCall& call) {
    const Permuter permuter(call);
    const int64_t count = call.rows.count;
    int64_t row = 0;
    for (; row + kSlots <= count; row += kSlots) permuter.rows<kSlots, kTwoVectors>(row);
    for (; row < count; ++row) permuter.rows<1, kTwoVectors>(row);
  }

  template <int kCount, bool kTwoVectors>
  HWY_INLINE void rows(int64_t first_row) const {
    const Tag<WeightOf<Lane>> weight_tag;
    const auto* source = streams_.source + first_row * rows_.source_stride;
    const int64_t result = first_row * rows_.result_stride;
    const PermuteProgram::Term* term = terms_;
    const int32_t* start = starts_;
    for (int64_t x = 0; x < length_; x += kWidth) {
      Sums sums[kCount];
#pragma GCC unroll 4
      for (int slot = 0; slot < kCount; ++slot) sums[slot] = Sums::start();
      for (const PermuteProgram::Term* end = terms_ + *++start; term != end;) {
        const int64_t offset = term->offset;
        Vector<Lane> low[kCount];
        Vector<Lane> high[kCount];
#pragma GCC unroll 4
        for (int slot = 0; slot < kCount; ++slot) {
          const auto* window = source + slot * rows_.source_stride + offset;
          low[slot] = load(window);
          high[slot] = kTwoVectors ? load(window + kWidth) : low[slot];
        }
        do {
          const LaneBlock* pattern = patterns_ + term->pattern;
          const auto lanes = hn::Load(Tag<Index>(), reinterpret_cast<const Index*>(pattern));
          const auto weight =
              hn::Load(weight_tag, reinterpret_cast<const WeightOf<Lane>*>(pattern + 1));
          const auto has_tap = hn::RebindMask(Tag<Lane>(), hn::Ne(weight, hn::Zero(weight_tag)));
          const auto index =
              hn::Add(lanes, Streams::all_lanes(streams_.ends.index_origin + offset));
#pragma GCC unroll 4
          for (int slot = 0; slot < kCount; ++slot) {
            const auto taps =
                kTwoVectors ? permute(low[slot], high[slot], lanes) : permute(low[slot], lanes);
            sums[slot].add_where(has_tap, taps, weight, index);
          }
        } while (++term != end && term->offset == offset);
      }
#pragma GCC unroll 4
      for (int slot = 0; slot < kCount; ++slot) {
        streams_.write(sums[slot], result + slot * rows_.result_stride + x, length_ - x);
      }
    }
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
