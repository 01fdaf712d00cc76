// The slide pass: runs a `SlideList`, with lanes along whatever lies inside its axis.
//
// A strip of a few vectors goes down the whole axis. For each group it walks back from the cut and
// parks the suffixes, and then walks forward from the cut and joins each prefix to its suffix.
#if defined(TILEFOLD_CPU_RESAMPLE_SLIDE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_CPU_RESAMPLE_SLIDE_INL_H_
#undef TILEFOLD_CPU_RESAMPLE_SLIDE_INL_H_
#else
#define TILEFOLD_CPU_RESAMPLE_SLIDE_INL_H_
#endif

#include "cpu/kernels/resample/vector/reducers-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {

template <class Streams>
class Slider {
 public:
  static void run(const SlideCall& call) {
    const Loop repeats = call.repeats;
    int64_t repeat = 0;
    int64_t x = 0;
    while (repeat < repeats.count) {
      Slots slots;
      for (int slot = 0; slot < kCount; ++slot) {
        // A run's last vector overlaps the one before, and slots past the end do the last again.
        const bool is_past = repeat == repeats.count;
        const int64_t along = clamped(call.length - kVectorLanes, 0, x);
        slots.source[slot] =
            is_past ? slots.source[slot - 1] : repeat * repeats.source_stride + along;
        slots.result[slot] =
            is_past ? slots.result[slot - 1] : repeat * repeats.result_stride + along;
        x += kVectorLanes;
        if (is_past || x < call.length) continue;
        x = 0;
        ++repeat;
      }
      strip(call, slots);
    }
  }

 private:
  using Lane = typename Streams::Lane;
  using Index = typename Streams::Index;
  using Sums = typename Streams::Sums;
  static constexpr int64_t kVectorLanes = Streams::kVectorLanes;
  static constexpr int kCount = kSlideVectors;
  static constexpr bool kSums = Streams::kReducer == Reducer::sum;
  static constexpr int64_t kParkedLanes = kCount * kVectorLanes * (Streams::kIndexed ? 2 : 1);

  struct Slots {
    int64_t source[kCount];
    int64_t result[kCount];
  };

  // The reduction of the taps on one side of a cut. A sum moves its recent taps into `settled`
  // after every few, and carries on from that addition's rounding error, so that its own error does
  // not grow with its length.
  struct Running {
    static constexpr int64_t kRecentTaps = 8;

    HWY_INLINE Running() {
#pragma GCC unroll 4
      for (int slot = 0; slot < kCount; ++slot) recent[slot] = settled[slot] = Sums::start();
    }

    HWY_INLINE void count_tap() {
      ++taps;
      if constexpr (kSums) {
        if (taps % kRecentTaps != 0) return;
#pragma GCC unroll 4
        for (int slot = 0; slot < kCount; ++slot) {
          const auto sum = hn::Add(settled[slot].value, recent[slot].value);
          const auto error = hn::Sub(recent[slot].value, hn::Sub(sum, settled[slot].value));
          settled[slot].value = sum;
          recent[slot].value = hn::IfThenElseZero(hn::IsFinite(error), error);
        }
      }
    }

    HWY_INLINE Sums total(int slot) const {
      return kSums ? settled[slot].followed_by(recent[slot]) : recent[slot];
    }

    Sums recent[kCount];
    Sums settled[kCount];
    int64_t taps = 0;
  };

  static HWY_NOINLINE void strip(const SlideCall& call, const Slots& given) {
    const Streams streams(call.ends);
    const Slots slots = given;
    const Loop line = call.line;
    const int64_t length = call.length;
    const int64_t step = call.list->step;
    const Weight* const weights = call.list->source_weights.data();
    const int64_t weight_step = call.list->source_weights.size() > 1 ? 1 : 0;
    const SlideList::Member* const members = call.list->members.data();
    Lane* const parked = reinterpret_cast<Lane*>(call.workspace);

    const auto take = [&](Running& running, int64_t position, auto is_earlier) HWY_ATTR {
      const auto own =
          Streams::all_lanes(streams.ends.index_origin + position * streams.ends.index_stride);
#pragma GCC unroll 4
      for (int slot = 0; slot < kCount; ++slot) {
        const int64_t place = slots.source[slot] + position * line.source_stride;
        const Sums tap(streams.read(streams.source + place), streams.index_at(place, own));
        Sums& recent = running.recent[slot];
        if constexpr (kSums) {
          const Lane weight = weight_of<Lane>(weights[position * weight_step]);
          recent.add(tap.value, hn::Set(Tag<Lane>(), weight), own);
        } else {
          recent = is_earlier ? tap.followed_by(recent) : recent.followed_by(tap);
        }
      }
      running.count_tap();
    };

    int64_t begin = 0;
    for (const auto [cut, end] : call.list->groups) {
      Running suffix;
      for (int64_t at = end - 1; at >= begin; --at) {
        while (suffix.taps < members[at].before) {
          take(suffix, cut - (suffix.taps + 1) * step, std::true_type());
        }
        Lane* const to = parked + (at - begin) * kParkedLanes;
#pragma GCC unroll 4
        for (int slot = 0; slot < kCount; ++slot) {
          suffix.total(slot).park(to + slot * kVectorLanes, kCount * kVectorLanes);
        }
      }
      Running prefix;
      for (int64_t at = begin; at < end; ++at) {
        const SlideList::Member member = members[at];
        while (prefix.taps < member.after) {
          take(prefix, cut + prefix.taps * step, std::false_type());
        }
        const Lane* const from = parked + (at - begin) * kParkedLanes;
        Sums sums[kCount];
#pragma GCC unroll 4
        for (int slot = 0; slot < kCount; ++slot) {
          sums[slot] = Sums::parked_at(from + slot * kVectorLanes, kCount * kVectorLanes)
                           .followed_by(prefix.total(slot));
          if constexpr (kSums) {
            sums[slot].value =
                hn::Mul(sums[slot].value, hn::Set(Tag<Lane>(), weight_of<Lane>(member.weight)));
          }
        }
        const int64_t result = member.result * line.result_stride;
        streams.write_all(sums, [&](int slot) { return result + slots.result[slot]; }, length);
      }
      begin = end;
    }
  }
};

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
