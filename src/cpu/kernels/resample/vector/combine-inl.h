// The combine pass: each result is a few whole runs of the source, weighted and reduced.
//
// Several vectors go at a time, to share the work of walking the taps. They lie side by side in a
// long run. What is left of each run, or all of a short one, is done afterwards as a strip, whose
// vectors may come from several repeats.
#if defined(TILEFOLD_CPU_RESAMPLE_COMBINE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_CPU_RESAMPLE_COMBINE_INL_H_
#undef TILEFOLD_CPU_RESAMPLE_COMBINE_INL_H_
#else
#define TILEFOLD_CPU_RESAMPLE_COMBINE_INL_H_
#endif

#include "cpu/kernels/resample/vector/reducers-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {

template <class Streams>
class Combiner {
 public:
  static void run(const CombineCall& call) {
    if (call.outer_taps != nullptr) {
      all_runs<true>(call);
    } else {
      all_runs<false>(call);
    }
  }

 private:
  using Lane = typename Streams::Lane;
  using Sums = typename Streams::Sums;
  static constexpr int64_t kVectorLanes = Streams::kVectorLanes;
  static constexpr int kWide = Streams::kIndexed ? 4 : 8;

  using Source = typename Streams::Source;

  // Where each vector of a block lies. With pointers, a tap needs no arithmetic for each.
  template <int kCount>
  struct Slots {
    const Source* source[kCount];
    int64_t result[kCount];
  };

  template <bool kFused>
  static HWY_INLINE void all_runs(const CombineCall& call) {
    int64_t x = call.length / (kWide * kVectorLanes) * (kWide * kVectorLanes);
    if (x > 0) wide_blocks<kFused>(call, x);
    if constexpr (kWide > 4 && !kFused) {
      // Two strips would each visit every other stretch of memory.
      if (call.length - x > 5 * kVectorLanes)
        return strip<kWide, false>(call, x, kWide, {0, call.repeats.count});
    }
    for (; x < call.length; x += 4 * kVectorLanes) {
      const int64_t vectors = ceil_divide(call.length - x, kVectorLanes);
      const int side_by_side = vectors > 2 ? 4 : static_cast<int>(vectors);
      const int64_t shared = call.repeats.count & -(4 / side_by_side);
      if (shared > 0) strip<4, kFused>(call, x, side_by_side, {0, shared});
      if (shared == call.repeats.count) continue;
      if (side_by_side == 2) {
        strip<2, kFused>(call, x, 2, {shared, call.repeats.count});
      } else {
        strip<1, kFused>(call, x, 1, {shared, call.repeats.count});
      }
    }
  }

  template <bool kFused>
  static HWY_NOINLINE void wide_blocks(const CombineCall& call, int64_t length) {
    const Combiner combiner(call);
    const Loop repeats = call.repeats;
    const Loop line = call.line;
    Slots<kWide> slots;
#pragma GCC unroll 8
    for (int slot = 0; slot < kWide; ++slot) {
      slots.source[slot] = combiner.streams_.source + slot * kVectorLanes;
      slots.result[slot] = slot * kVectorLanes;
    }
    for (int64_t repeat = 0; repeat < repeats.count; ++repeat) {
      const int64_t source = repeat * repeats.source_stride;
      int64_t result = repeat * repeats.result_stride;
      for (int64_t output = 0; output < line.count; ++output, result += line.result_stride) {
        const Tap* const first = combiner.taps_ + combiner.starts_[output];
        const Tap* const end = combiner.taps_ + combiner.starts_[output + 1];
        for (int64_t x = 0; x < length; x += kWide * kVectorLanes) {
          combiner.block<kWide, kFused>(first, end, source + x, result + x, slots, kVectorLanes);
        }
      }
    }
  }

  template <int kCount, bool kFused>
  static HWY_NOINLINE void strip(const CombineCall& call, int64_t x, int side_by_side,
                                 Range repeats) {
    const Combiner combiner(call);
    const Loop strides = call.repeats;
    const Loop line = call.line;
    const int64_t length = call.length;
    const int shift = __builtin_ctz(side_by_side);
    Slots<kCount> slots;
#pragma GCC unroll 8
    for (int slot = 0; slot < kCount; ++slot) {
      // A run's last vector overlaps the one before, which is cheaper than a partial store.
      const int64_t along =
          clamped(length - kVectorLanes, 0, x + (slot & (side_by_side - 1)) * kVectorLanes);
      slots.source[slot] =
          combiner.streams_.source + along + (slot >> shift) * strides.source_stride;
      slots.result[slot] = along + (slot >> shift) * strides.result_stride;
    }
    for (int64_t repeat = repeats.begin; repeat < repeats.end; repeat += kCount >> shift) {
      const int64_t source = repeat * strides.source_stride;
      int64_t result = repeat * strides.result_stride;
      const Tap* first = combiner.taps_;
      for (int64_t output = 0; output < line.count; ++output, result += line.result_stride) {
        const Tap* const end = combiner.taps_ + combiner.starts_[output + 1];
        combiner.block<kCount, kFused>(first, end, source, result, slots, length);
        first = end;
      }
    }
  }

  HWY_INLINE explicit Combiner(const CombineCall& call)
      : streams_(call.ends),
        tap_stride_(call.line.source_stride),
        starts_(call.taps->starts.data()),
        taps_(call.taps->taps.data()),
        outer_(call.outer_taps),
        outer_count_(call.outer_count) {}

  template <int kCount, bool kFused>
  HWY_INLINE void block(const Tap* first, const Tap* end, int64_t source, int64_t result,
                        const Slots<kCount>& slots, int64_t valid_lanes) const {
    const Tag<WeightOf<Lane>> weights;
    Sums sums[kCount];
#pragma GCC unroll 8
    for (int slot = 0; slot < kCount; ++slot) sums[slot] = Sums::start();
    for (int64_t outer = 0; outer < (kFused ? outer_count_ : 1); ++outer) {
      const int64_t origin = kFused ? source + outer_[outer].offset : source;
      const int64_t first_index = kFused ? outer_[outer].index : streams_.ends.index_origin;
      const WeightOf<Lane> outer_weight = kFused ? weight_of<Lane>(outer_[outer]) : 1;
      for (const Tap* tap = first; tap != end; ++tap) {
        const int64_t place = origin + tap->position * tap_stride_;
        const auto weight = hn::Set(weights, outer_weight * weight_of<Lane>(*tap));
        const auto index =
            Streams::all_lanes(first_index + tap->position * streams_.ends.index_stride);
#pragma GCC unroll 8
        for (int slot = 0; slot < kCount; ++slot) {
          const Source* from = slots.source[slot] + place;
          sums[slot].add(streams_.read(from), weight,
                         streams_.index_at(from - streams_.source, index));
        }
      }
    }
    streams_.write_all(sums, [&](int slot) { return result + slots.result[slot]; }, valid_lanes);
  }

  Streams streams_;
  int64_t tap_stride_;
  const int32_t* starts_;
  const Tap* taps_;
  const OuterTap* outer_;
  int64_t outer_count_;
};

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
