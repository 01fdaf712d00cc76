// The combine pass: each result is a few whole runs of the source, weighted and reduced.
//
// Four vectors go at a time, to share the work of walking the taps. They lie side by side in a
// long run, and in four repeats of a short one.
#if defined(TILEFOLD_CPU_RESAMPLE_COMBINE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_CPU_RESAMPLE_COMBINE_INL_H_
#undef TILEFOLD_CPU_RESAMPLE_COMBINE_INL_H_
#else
#define TILEFOLD_CPU_RESAMPLE_COMBINE_INL_H_
#endif

#include "cpu/resample/reducers-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {

template <class Streams>
class Combiner {
 public:
  static void run(const CombineCall& call) {
    const Combiner combiner(call);
    const Loop repeats = call.repeats;
    int64_t repeat = 0;
    if (call.length < kShortRun && call.length % (kSlots * kWidth) != 0) {
      for (; repeat + kSlots <= repeats.count; repeat += kSlots) {
        combiner.short_runs(repeat * repeats.source_stride, repeat * repeats.result_stride,
                            repeats);
      }
    }
    for (; repeat < repeats.count; ++repeat) {
      combiner.long_runs(repeat * repeats.source_stride, repeat * repeats.result_stride);
    }
  }

 private:
  using Lane = typename Streams::Lane;
  using Sums = typename Streams::Sums;
  static constexpr int64_t kWidth = Streams::kWidth;
  static constexpr int kSlots = 4;
  static constexpr int64_t kShortRun = 2 * kSlots * kWidth;

  HWY_INLINE explicit Combiner(const CombineCall& call)
      : streams_(call.ends),
        length_(call.length),
        line_(call.line),
        starts_(call.taps->starts.data()),
        taps_(call.taps->taps.data()),
        outer_(call.outer_taps),
        outer_end_(call.outer_taps + call.outer_count) {}

  HWY_INLINE void long_runs(int64_t source, int64_t result) const {
    constexpr Loop kSideBySide{kSlots, kWidth, kWidth};
    for (int64_t output = 0; output < line_.count; ++output, result += line_.result_stride) {
      const Tap* first = taps_ + starts_[output];
      const Tap* end = taps_ + starts_[output + 1];
      int64_t x = 0;
      for (; x + kSlots * kWidth <= length_; x += kSlots * kWidth) {
        block<kSlots>(first, end, source + x, result + x, kSideBySide, kWidth);
      }
      for (; x < length_; x += kWidth) {
        block<1>(first, end, source + stepped_back(x), result + stepped_back(x), kSideBySide,
                 length_);
      }
    }
  }

  HWY_INLINE void short_runs(int64_t source, int64_t result, const Loop& slots) const {
    for (int64_t output = 0; output < line_.count; ++output, result += line_.result_stride) {
      const Tap* first = taps_ + starts_[output];
      const Tap* end = taps_ + starts_[output + 1];
      for (int64_t x = 0; x < length_; x += kWidth) {
        block<kSlots>(first, end, source + stepped_back(x), result + stepped_back(x), slots,
                      length_);
      }
    }
  }

  // A run's last vector overlaps the one before, which is cheaper than a partial store.
  HWY_INLINE int64_t stepped_back(int64_t x) const {
    return lesser(x, greater(length_ - kWidth, 0));
  }

  template <int kCount>
  HWY_INLINE void block(const Tap* first, const Tap* end, int64_t source, int64_t result,
                        const Loop& slots, int64_t valid_lanes) const {
    const Tag<WeightOf<Lane>> weights;
    Sums sums[kCount];
#pragma GCC unroll 4
    for (int slot = 0; slot < kCount; ++slot) sums[slot] = Sums::start();
    for (const OuterTap* outer = outer_; outer != outer_end_; ++outer) {
      const auto outer_weight = hn::Set(weights, weight_of<Lane>(*outer));
      for (const Tap* tap = first; tap != end; ++tap) {
        const int64_t place = source + outer->offset + tap->position * line_.source_stride;
        const auto weight = hn::Mul(outer_weight, hn::Set(weights, weight_of<Lane>(*tap)));
        const auto index =
            Streams::all_lanes(outer->index + tap->position * streams_.ends.index_stride);
#pragma GCC unroll 4
        for (int slot = 0; slot < kCount; ++slot) {
          const int64_t from = place + slot * slots.source_stride;
          sums[slot].add(load(streams_.source + from), weight, streams_.index_at(from, index));
        }
      }
    }
#pragma GCC unroll 4
    for (int slot = 0; slot < kCount; ++slot) {
      streams_.write(sums[slot], result + slot * slots.result_stride, valid_lanes);
    }
  }

  Streams streams_;
  int64_t length_;
  Loop line_;
  const int32_t* starts_;
  const Tap* taps_;
  const OuterTap* outer_;
  const OuterTap* outer_end_;
};

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
