// The permute pass: runs a `PermuteProgram` along rows, several at a time to share its loads.
#if defined(TILEFOLD_CPU_RESAMPLE_PERMUTE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_CPU_RESAMPLE_PERMUTE_INL_H_
#undef TILEFOLD_CPU_RESAMPLE_PERMUTE_INL_H_
#else
#define TILEFOLD_CPU_RESAMPLE_PERMUTE_INL_H_
#endif

#include "cpu/kernels/resample/vector/reducers-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {

template <class Streams>
class Permuter {
 public:
  static void run(const RowCall& call) {
    if constexpr (permutes_two_vectors(kVectorLanes * sizeof(Lane))) {
      if (call.table->program.two_vectors) return all_rows<Form::two_vectors>(call);
    }
    if constexpr (has_diagonals(kVectorLanes, sizeof(Lane))) {
      if (call.table->program.stride != 0) return all_rows<Form::diagonals>(call);
    }
    all_rows<Form::one_vector>(call);
  }

 private:
  enum class Form : std::uint8_t { one_vector, two_vectors, diagonals };
  using Term = PermuteProgram::Term;
  using Lane = typename Streams::Lane;
  using Index = typename Streams::Index;
  using Sums = typename Streams::Sums;
  static constexpr int64_t kVectorLanes = Streams::kVectorLanes;
  static constexpr int kWide = HWY_TARGET == HWY_AVX2 || Streams::kIndexed ? 4 : 8;

  HWY_INLINE explicit Permuter(const RowCall& call)
      : streams_(call.ends),
        length_(call.length),
        rows_(call.rows),
        stride_(call.table->program.stride),
        first_diagonals_(call.table->program.first_diagonals.data()),
        starts_(call.table->program.starts.data()),
        terms_(call.table->program.terms.data()),
        patterns_(call.table->program.patterns.data()) {}

  // A last block overlaps the one before, where that is cheaper than smaller blocks.
  template <Form kForm>
  static HWY_INLINE void all_rows(const RowCall& call) {
    const int64_t count = call.rows.count;
    int64_t done = 0;
    if (kWide > 4 && count >= kWide) {
      done = count % kWide > 4 ? count : count - count % kWide;
      blocks<kWide, kForm>(call, {0, done});
    }
    if (count >= 4 && count - done > 1) {
      const int64_t end = count % 4 > 1 ? count : count - count % 4;
      blocks<4, kForm>(call, {done, end});
      done = end;
    }
    if (done < count) blocks<1, kForm>(call, {done, count});
  }

  // The hardware's prefetcher loses track of neighbouring rows that are walked at once. So a block
  // takes one row from each of several bands, and each band is one stream through memory.
  template <int kCount, Form kForm>
  static HWY_NOINLINE void blocks(const RowCall& call, Range rows) {
    const Permuter permuter(call);
    int64_t band = rows.size() / kCount;
    // Bands that lie a multiple of a page apart would crowd into the same sets of the cache.
    if (kCount > 1 && band >= 16 && band % 2 == 0) --band;
    for (int64_t next = 0; next * kCount < rows.size(); ++next) {
      const int64_t apart = next < band ? band : 1;
      const int64_t row =
          rows.begin + (next < band ? next : lesser(next * kCount, rows.size() - kCount));
      if (permuter.block<kCount, kForm>(row, apart)) continue;
      for (int64_t again = row; again < row + kCount * apart; again += apart) {
        blocks<1, kForm>(call, {again, again + 1});
      }
    }
  }

  // One vector of results in each row of a block. A maximum over several rows looks for NaN in each
  // window instead of each tap.
  template <int kCount>
  struct Column {
    static constexpr bool kHasty =
        Streams::kReducer == Reducer::maximum && Sums::kFloats && kCount > 1;

    Sums sums[kCount];
    Vector<Lane> low[kCount];
    Vector<Lane> high[kCount];
    typename Sums::Mask numbers;

    HWY_INLINE Column() : numbers(hn::FirstN(Tag<Lane>(), kVectorLanes)) {}
  };

  // Returns false if a hasty maximum met a NaN, and the rows are then done again one at a time.
  template <int kCount, Form kForm>
  HWY_INLINE bool block(int64_t first_row, int64_t apart) const {
    constexpr bool kTwoVectors = kForm == Form::two_vectors;
    const int64_t source_stride = apart * rows_.source_stride;
    const int64_t result_stride = apart * rows_.result_stride;
    const auto* source = streams_.source + first_row * rows_.source_stride;
    const int64_t result = first_row * rows_.result_stride;
    const Term* term = terms_;
    Column<kCount> column;
    for (int64_t x = 0, vector = 0; x < length_; x += kVectorLanes, ++vector) {
#pragma GCC unroll 8
      for (int slot = 0; slot < kCount; ++slot) column.sums[slot] = Sums::start();
      const Term* const end =
          terms_ + (kForm == Form::diagonals ? first_diagonals_[vector] : starts_[vector + 1]);
      while (term != end) {
        const int64_t offset = term->offset;
        load_windows<kTwoVectors>(source + offset, source_stride, column);
        do {
          add(*term, column, [&](int slot, Vector<Index> lanes) HWY_ATTR {
            return kTwoVectors ? permute(column.low[slot], column.high[slot], lanes)
                               : permute(column.low[slot], lanes);
          });
        } while (++term != end && term->offset == offset);
      }
#if HWY_TARGET == HWY_AVX2
      if constexpr (kForm == Form::diagonals) {
        add_diagonals(term, terms_ + starts_[vector + 1], source, source_stride, column);
      }
#endif
      streams_.write_all(
          column.sums, [&](int slot) { return result + slot * result_stride + x; }, length_ - x);
    }
    return !Column<kCount>::kHasty || hn::AllTrue(Tag<Lane>(), column.numbers);
  }

#if HWY_TARGET == HWY_AVX2
  template <int kCount>
  HWY_INLINE void add_diagonals(const Term*& term, const Term* end,
                                const typename Streams::Source* source, int64_t source_stride,
                                Column<kCount>& column) const {
    if (stride_ == 1) {
      for (; term != end; ++term) {
        load_windows<false>(source + term->offset, source_stride, column);
        add(*term, column, [&](int slot, Vector<Index>) HWY_ATTR { return column.low[slot]; });
      }
      return;
    }
    while (term != end) {
      const int64_t offset = term->offset;
      load_windows<true>(source + offset, source_stride, column);
      add(*term, column, [&](int slot, Vector<Index>) HWY_ATTR {
        return every_other<false>(column.low[slot], column.high[slot]);
      });
      if (++term == end || term->offset != offset + 1) continue;
      add(*term++, column, [&](int slot, Vector<Index>) HWY_ATTR {
        return every_other<true>(column.low[slot], column.high[slot]);
      });
    }
#pragma GCC unroll 8
    for (Sums& sums : column.sums) {
      sums = {swap_middle_quarters(sums.value), swap_middle_quarters(sums.index)};
    }
  }
#endif

  template <bool kTwoVectors, int kCount>
  HWY_INLINE void load_windows(const typename Streams::Source* window, int64_t source_stride,
                               Column<kCount>& column) const {
    auto& [sums, low, high, numbers] = column;
#pragma GCC unroll 8
    for (int slot = 0; slot < kCount; ++slot) {
      low[slot] = streams_.read(window + slot * source_stride);
      high[slot] =
          kTwoVectors ? streams_.read(window + slot * source_stride + kVectorLanes) : low[slot];
      if constexpr (Column<kCount>::kHasty && kTwoVectors) {
        numbers = hn::And(numbers, is_number(low[slot], high[slot]));
      } else if constexpr (Column<kCount>::kHasty) {
        if (slot % 2 == 1) numbers = hn::And(numbers, is_number(low[slot - 1], low[slot]));
      }
    }
  }

  // `taps_of(slot, lanes)` brings each lane of that row its tap.
  template <int kCount, class TapsOf>
  HWY_INLINE void add(const Term& term, Column<kCount>& column, const TapsOf& taps_of) const {
    const Tag<WeightOf<Lane>> weight_tag;
    const LaneBlock* pattern = patterns_ + term.pattern;
    const auto lanes = hn::Load(Tag<Index>(), reinterpret_cast<const Index*>(pattern));
    const auto weight = hn::Load(weight_tag, reinterpret_cast<const WeightOf<Lane>*>(pattern + 1));
    const auto has_tap = hn::RebindMask(Tag<Lane>(), hn::Ne(weight, hn::Zero(weight_tag)));
    const auto index = hn::Add(lanes, Streams::all_lanes(streams_.ends.index_origin + term.offset));
#pragma GCC unroll 8
    for (int slot = 0; slot < kCount; ++slot) {
      Sums& sums = column.sums[slot];
      if constexpr (Column<kCount>::kHasty) {
        sums.value = larger_where(has_tap, sums.value, taps_of(slot, lanes));
      } else {
        sums.add_where(has_tap, taps_of(slot, lanes), weight, index);
      }
    }
  }

  Streams streams_;
  int64_t length_;
  Loop rows_;
  int64_t stride_;
  const int32_t* first_diagonals_;
  const int32_t* starts_;
  const Term* terms_;
  const LaneBlock* patterns_;
};

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
