// A block's weighted sums in float64, for arrays of float64 and int32.
//
// Vectors apply the border rule and find each tap's place and weight. The sums are scalar, since a
// vector holds too few doubles to pay for fetching them one by one.
#if defined(TILEFOLD_WARP_WIDE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_WARP_WIDE_INL_H_
#undef TILEFOLD_WARP_WIDE_INL_H_
#else
#define TILEFOLD_WARP_WIDE_INL_H_
#endif

#include "cpu/kernels/warp/windows-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE::warps {

// Of some results, along one axis. A tap that is outside has the weight 0.
template <int kTaps>
struct WideTaps {
  static constexpr int64_t kResults = 32;

  HWY_ALIGN double weights[kTaps][kResults];
  HWY_ALIGN int32_t offsets[kTaps][kResults];

  // For one vector of them. Returns the weight of `fill`, given that along the earlier axes.
  HWY_INLINE Doubles locate(const Windows& windows, int axis, Doubles coordinate, int64_t lane,
                            Doubles earlier) {
    const Warping& warping = windows.warping;
    const Range domain = windows.array.domain[axis];
    const Range held = windows.array.held[axis];
    const Doubles one = splat(1.0);
    const Doubles value = fold(coordinate, windows, domain).value;
    Doubles index = hn::Floor(value);
    Doubles each[kTaps];
    weigh(value - index, warping.filter == Warping::Filter::spline, each);
    if (kTaps == 1) index = index + hn::IfThenElseZero(hn::Ge(value - index, splat(0.5)), one);
    if (kTaps == 4) index = index - one;

    const Doubles high = splat(real(domain.end - 1));
    const Doubles repeated = splat(warping.border == Border::reflect ? 1.0 : 0.0);
    auto is_all_fill = hn::Eq(one, one);
    Doubles outside = splat(0.0);
#pragma GCC unroll 4
    for (int tap = 0; tap < kTaps; ++tap, index = index + one) {
      const auto is_fill =
          warping.border == Border::constant
              ? hn::Or(hn::Lt(index, splat(real(domain.begin))), hn::Gt(index, high))
              : hn::Eq(value, splat(kNowhere));
      is_all_fill = hn::And(is_all_fill, is_fill);
      outside = outside + hn::IfThenElseZero(is_fill, each[tap]);
      store(hn::IfThenZeroElse(is_fill, each[tap]), &weights[tap][lane]);
      Doubles place = index;
      if (warping.reflects()) {
        place = hn::Max(place, hn::Neg(place) - repeated);
        place = hn::Min(place, high + high + repeated - place);
      }
      place = hn::Clamp(place - splat(real(held.begin)), splat(0.0), splat(real(held.size() - 1)));
      const hn::Rebind<int32_t, Tag<double>> words;
      hn::StoreU(hn::DemoteTo(words, place * splat(real(windows.array.tensor.strides[2 + axis]))),
                 words, &offsets[tap][lane]);
    }
    return hn::IfThenElse(is_all_fill, one, hn::MulAdd(one - earlier, outside, earlier));
  }
};

// Over the taps of the axes from `kAxis` on. With `kCareful`, it skips those of weight 0.
template <class Element, int kAxis, bool kCareful, int kTaps>
HWY_INLINE double wide_sum(const WideTaps<kTaps> (&axes)[3], int64_t lane, const std::byte* from) {
  if constexpr (kAxis == 3) {
    return value_at<Element>(from);
  } else {
    double sum = -0.0;  // Adding to this changes nothing, not even the sign of a zero.
    for (int tap = 0; tap < kTaps; ++tap) {
      const double weight = axes[kAxis].weights[tap][lane];
      if (kCareful && weight == 0) continue;
      const int64_t bytes = axes[kAxis].offsets[tap][lane] * int64_t{sizeof(Element)};
      sum += weight * wide_sum<Element, kAxis + 1, kCareful>(axes, lane, from + bytes);
    }
    return sum;
  }
}

template <class Element, int kFirstAxis, int kTaps>
void filter_wide_by(const Windows& windows, const Block& block, const std::byte* plane,
                    int64_t channels, double* sums) {
  constexpr int64_t kResults = WideTaps<kTaps>::kResults;
  const double fill = windows.warping.fill;
  const int64_t next_channel = windows.array.tensor.strides[1] * int64_t{sizeof(Element)};
  const int64_t ahead = block.to_next * int64_t{sizeof(Element)};
  WideTaps<kTaps> axes[3];
  HWY_ALIGN double outside[kResults];
  for (int64_t at = 0; at < block.count; at += kResults) {
    const int64_t count = lesser(block.count - at, kResults);
    for (int64_t lane = 0; lane < count; lane += kLanes<double>) {
      Doubles share = splat(0.0);
      for (int axis = kFirstAxis; axis < 3; ++axis) {
        const Doubles coordinate = load(&block.coordinates[axis][at + lane]);
        share = axes[axis].locate(windows, axis, coordinate, lane, share);
      }
      store(share, outside + lane);
    }
    for (int64_t lane = 0; lane < count; ++lane) {
      int64_t last = 0;
      for (int axis = kFirstAxis; axis < 3; ++axis) last += axes[axis].offsets[kTaps - 1][lane];
      for (int64_t channel = 0; channel < channels; ++channel) {
        const std::byte* const from = plane + channel * next_channel;
        prefetch_line(reinterpret_cast<std::uintptr_t>(from) + last * sizeof(Element) + ahead);
        double& sum = sums[channel * kPitch + at + lane];
        if constexpr (kTaps == 1) {  // Bits are copied.
          sum =
              outside[lane] != 0 ? fill : value_at<Element>(from + last * int64_t{sizeof(Element)});
          continue;
        }
        sum = wide_sum<Element, kFirstAxis, false>(axes, lane, from);
        if (HWY_UNLIKELY(std::isnan(sum)))
          sum = wide_sum<Element, kFirstAxis, true>(axes, lane, from);
        if (outside[lane] != 0) sum += outside[lane] * fill;
      }
    }
  }
}

template <class Element>
void filter_wide(const Windows& windows, const Block& block, const std::byte* plane,
                 int64_t channels, double* sums) {
  constexpr std::array kLoops{filter_wide_by<Element, 0, 1>, filter_wide_by<Element, 0, 2>,
                              filter_wide_by<Element, 0, 4>, filter_wide_by<Element, 1, 1>,
                              filter_wide_by<Element, 1, 2>, filter_wide_by<Element, 1, 4>};
  kLoops[3 * windows.first_axis + windows.taps / 2](windows, block, plane, channels, sums);
}

}  // namespace tilefold::cpu::HWY_NAMESPACE::warps
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
