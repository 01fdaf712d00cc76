// From a block's coordinates to its windows and weights: the border rule, and the filters' curves.
#if defined(TILEFOLD_WARP_WINDOWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_WARP_WINDOWS_INL_H_
#undef TILEFOLD_WARP_WINDOWS_INL_H_
#else
#define TILEFOLD_WARP_WINDOWS_INL_H_
#endif

#include "cpu/kernels/warp/coordinates-inl.h"
#include "ops/coordinates.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE::warps {

// The sum of a coordinate and `kWarpSplitter` has the whole part in its upper word, beside this,
// and the fraction in its lower word. Any coordinate past 2^19, or NaN, gives a whole part past
// 2^19.
inline constexpr int32_t kSplitterWord = 0x41380000;

struct Split {
  Words whole;
  Floats fraction;  // A multiple of 2^-24.
};

// With one tap, `whole` is the nearest element. It is counted from `origin`.
template <int kTaps>
HWY_INLINE Split split(Doubles lower, Doubles upper, Words origin, bool halves_to_even) {
  const Tag<int32_t> words;
  const Doubles splitter = splat(kWarpSplitter + kWarpHalfStep + (kTaps == 1 ? 0.5 : 0));
  const Words one = hn::BitCast(words, hn::Add(lower, splitter));
  const Words other = hn::BitCast(words, hn::Add(upper, splitter));
  const auto low = hn::BitCast(Tag<std::uint32_t>(), hn::ConcatEven(words, other, one));
  const Words fraction = hn::BitCast(words, hn::ShiftRight<8>(low));
  Words whole = hn::ConcatOdd(words, other, one);
  if (kTaps == 1 && halves_to_even)
    whole = hn::IfThenElse(hn::Eq(fraction, splat(0)), hn::And(whole, splat(~1)), whole);
  return {hn::Sub(whole, hn::Add(origin, splat(kSplitterWord))),
          hn::Mul(hn::ConvertTo(Tag<float>(), fraction), splat(0x1p-24F))};
}

template <int kTaps, class Reals>
HWY_INLINE void weigh(Reals t, bool is_spline, Reals (&weights)[kTaps]) {
  constexpr double kA = portable::kWarpCubicCoefficient;
  const auto all = [](double value)
                       HWY_ATTR { return splat(static_cast<hn::TFromV<Reals>>(value)); };
  const Reals s = hn::Sub(all(1), t);
  if constexpr (kTaps == 1) {
    weights[0] = all(1);
  } else if constexpr (kTaps == 2) {
    weights[0] = s;
    weights[1] = t;
  } else if (is_spline) {
    weights[0] = s * s * (s * all(1.0 / 6));
    weights[1] = hn::MulAdd(t * t, hn::MulAdd(t, all(0.5), all(-1)), all(2.0 / 3));
    weights[2] = hn::MulAdd(s * s, hn::MulAdd(s, all(0.5), all(-1)), all(2.0 / 3));
    weights[3] = t * t * (t * all(1.0 / 6));
  } else {
    const Reals both = s * t * all(kA);
    weights[0] = both * s;
    weights[1] = s * hn::MulAdd(t, hn::MulAdd(t, all(-kA - 2), all(1)), all(1));
    weights[2] = t * hn::MulAdd(s, hn::MulAdd(s, all(-kA - 2), all(1)), all(1));
    weights[3] = both * t;
  }
}

// Only a grid has a gradient, and it takes no spline.
template <int kTaps>
HWY_INLINE void differentiate(Floats t, Floats (&slopes)[kTaps]) {
  constexpr auto kA = static_cast<float>(portable::kWarpCubicCoefficient);
  if constexpr (kTaps == 1) {
    slopes[0] = splat(0.F);
  } else if constexpr (kTaps == 2) {
    slopes[0] = splat(-1.F);
    slopes[1] = splat(1.F);
  } else {
    const Floats s = hn::Sub(splat(1.F), t);
    slopes[0] = s * hn::MulAdd(t, splat(-3 * kA), splat(kA));
    slopes[1] = t * hn::MulAdd(t, splat(3 * (kA + 2)), splat(-2 * (kA + 3)));
    slopes[2] = s * hn::MulAdd(s, splat(-3 * (kA + 2)), splat(2 * (kA + 3)));
    slopes[3] = t * hn::MulAdd(s, splat(3 * kA), splat(-kA));
  }
}

// Stands for a coordinate that is not finite. No other is left so far out by `fold`.
inline constexpr double kNowhere = -200;

struct Folded {
  Doubles value;
  Doubles slope;
};

// As `fold_coordinate` in portable/warp_taps.cc.
HWY_INLINE Folded fold(Doubles given, const Windows& windows, Range domain) {
  const Warping& warping = windows.warping;
  Doubles value = given;
  Doubles slope = splat(1.0);
  const double high = real(domain.end - 1);
  if (warping.reflects()) {
    const double margin = warping.border == Border::reflect ? 0.5 : 0;
    const double period = 2 * (high + 2 * margin);
    const Doubles turns = hn::Floor((value + splat(margin)) * splat(period > 0 ? 1 / period : 0));
    value = period > 0 ? hn::NegMulAdd(turns, splat(period), value) : splat(0.0);
    const auto returns = hn::Gt(value, splat(high + margin));
    value = hn::IfThenElse(returns, splat(2 * (high + margin)) - value, value);
    slope = hn::IfThenElse(returns, splat(-1.0), slope);
  }
  const double reach = warping.border == Border::constant || windows.taps == 4 ? 3 : 0;
  const Doubles least = splat(real(domain.begin) - reach);
  const Doubles most = splat(high + reach);
  const auto is_within = hn::And(hn::Gt(value, least), hn::Lt(value, most));
  return {hn::IfThenElse(hn::Eq(given - given, splat(0.0)), hn::Clamp(value, least, most),
                         splat(kNowhere)),
          hn::IfThenElseZero(is_within, slope)};
}

// The total is exactly 1 only where all the taps along some axis are outside.
HWY_INLINE void add_outside(Floats weight, hn::Mask<Tag<float>> is_all, int64_t at, Block& block) {
  if (!block.has_outside) block.outside.fill(0);
  block.has_outside = true;
  const Floats one = splat(1.F);
  const Floats earlier = load(&block.outside[at]);
  const Floats sum = hn::MulAdd(one - earlier, weight, earlier);
  const Floats partial = hn::IfThenElse(hn::Eq(sum, one), splat(1 - 0x1p-24F), sum);
  store(hn::IfThenElse(hn::Or(is_all, hn::Eq(earlier, one)), one, partial), &block.outside[at]);
}

// Moves each tap's value to the place in the window that it was folded onto.
template <int kTaps>
HWY_INLINE void store_folded(const Floats (&values)[kTaps], const Words (&places)[kTaps],
                             int64_t at, std::array<warp::List<float>, 4>& lists) {
#pragma GCC unroll 4
  for (int place = 0; place < kTaps; ++place) {
    Floats sum = splat(0.F);
#pragma GCC unroll 4
    for (int tap = 0; tap < kTaps; ++tap) {
      const auto is_here = hn::RebindMask(Tag<float>(), hn::Eq(places[tap], splat(place)));
      sum = sum + hn::IfThenElseZero(is_here, values[tap]);
    }
    store(sum, &lists[place][at]);
  }
}

// One vector of results with the whole border rule. Returns where their windows start.
template <int kTaps>
HWY_NOINLINE Words fold_windows(const Windows& windows, int axis, int64_t at, Block& block) {
  const Tag<float> floats;
  const Warping& warping = windows.warping;
  const Range domain = windows.array.domain[axis];
  const Range held = windows.array.held[axis];
  const Folded lower = fold(load(&block.coordinates[axis][at]), windows, domain);
  const Folded upper = fold(load(&block.coordinates[axis][at + kLanes<double>]), windows, domain);
  const auto [whole, fraction] = split<kTaps>(lower.value, upper.value, splat(0), warping.has_grid);
  Floats weights[kTaps];
  Floats slopes[kTaps];
  weigh(fraction, warping.filter == Warping::Filter::spline, weights);
  differentiate(fraction, slopes);

  const Words low = splat(static_cast<int32_t>(domain.begin));
  const Words high = splat(static_cast<int32_t>(domain.end - 1));
  const Words repeated = splat(warping.border == Border::reflect ? 1 : 0);
  const auto is_nowhere = hn::Eq(whole, splat(static_cast<int32_t>(kNowhere)));
  auto is_all_fill = hn::RebindMask(floats, hn::Eq(whole, whole));
  Floats outside = splat(0.F);
  Words places[kTaps];
  Words first = splat(static_cast<int32_t>(greater(held.size() - kTaps, 0)));
#pragma GCC unroll 4
  for (int tap = 0; tap < kTaps; ++tap) {
    Words index = whole + splat(tap - (kTaps == 4 ? 1 : 0));
    const auto is_fill = hn::RebindMask(
        floats, warping.border == Border::constant ? hn::Or(hn::Lt(index, low), hn::Gt(index, high))
                                                   : is_nowhere);
    is_all_fill = hn::And(is_all_fill, is_fill);
    outside = outside + hn::IfThenElseZero(is_fill, weights[tap]);
    weights[tap] = hn::IfThenZeroElse(is_fill, weights[tap]);
    slopes[tap] = hn::IfThenZeroElse(is_fill, slopes[tap]);
    if (warping.reflects()) {
      index = hn::Max(index, hn::Neg(index) - repeated);
      index = hn::Min(index, high + high + repeated - index);
    }
    places[tap] = hn::Clamp(index - splat(static_cast<int32_t>(held.begin)), splat(0),
                            splat(static_cast<int32_t>(held.size() - 1)));
    first = hn::Min(first, places[tap]);
  }
#pragma GCC unroll 4
  for (int tap = 0; tap < kTaps; ++tap) places[tap] = places[tap] - first;
  store_folded(weights, places, at, block.weights[axis]);
  if (windows.has_slopes) {
    const hn::Half<Tag<float>> half;
    const Floats sign =
        hn::Combine(floats, hn::DemoteTo(half, upper.slope), hn::DemoteTo(half, lower.slope));
#pragma GCC unroll 4
    for (int tap = 0; tap < kTaps; ++tap) slopes[tap] = slopes[tap] * sign;
    store_folded(slopes, places, at, block.slopes[axis]);
  }
  if (!hn::AllTrue(floats, hn::Eq(outside, splat(0.F))))
    add_outside(outside, is_all_fill, at, block);
  return first;
}

// The same for a constant border around a whole axis of `length` elements, where the taps that
// are outside are only dropped. It has the same bits, and small arrays need it for most vectors.
template <int kTaps, bool kSlopes>
HWY_INLINE Words cut_windows(const Split& given, int64_t length, bool is_spline, int axis,
                             int64_t at, Block& block) {
  const Tag<float> floats;
  const Words first = hn::Clamp(given.whole, splat(0), splat(static_cast<int32_t>(length - kTaps)));
  Floats values[kTaps];
  weigh(given.fraction, is_spline, values);
  auto is_all_fill = hn::FirstN(floats, kStep);
  Floats outside = splat(0.F);
  Words places[kTaps];
#pragma GCC unroll 4
  for (int tap = 0; tap < kTaps; ++tap) {
    places[tap] = given.whole - first + splat(tap);
    const auto is_fill = hn::RebindMask(
        floats, hn::Or(hn::Lt(places[tap], splat(0)), hn::Gt(places[tap], splat(kTaps - 1))));
    is_all_fill = hn::And(is_all_fill, is_fill);
    outside = outside + hn::IfThenElseZero(is_fill, values[tap]);
  }
  store_folded(values, places, at, block.weights[axis]);
  if constexpr (kSlopes) {
    differentiate(given.fraction, values);
    store_folded(values, places, at, block.slopes[axis]);
  }
  add_outside(outside, is_all_fill, at, block);
  return first;
}

template <int kTaps, bool kSlopes>
void find_windows_along(const Windows& windows, int axis, Block& block) {
  const Tag<int32_t> words;
  const Warping& warping = windows.warping;
  const Range held = windows.array.held[axis];
  const Range domain = windows.array.domain[axis];
  const bool is_spline = warping.filter == Warping::Filter::spline;
  const bool is_constant = warping.border == Border::constant;
  const bool is_cut = is_constant && held == domain && held.size() >= kTaps;
  const bool has_grid = warping.has_grid;
  const bool is_first = axis == windows.first_axis;
  // On the first element itself, the border rule already decides a slope, and a mirrored half.
  const bool first_is_special = !is_constant && (kSlopes || kTaps == 1);
  const Words before = splat(first_is_special ? 0 : -1);
  const Words after = splat(static_cast<int32_t>(held.size() - kTaps + 1));
  const Words origin = splat(static_cast<int32_t>(held.begin + (kTaps == 4 ? 1 : 0)));
  const Words stride = splat(static_cast<int32_t>(windows.array.tensor.strides[2 + axis]));
  const double* coordinates = block.coordinates[axis].data();
  float* const weight_lists = block.weights[axis][0].data();
  float* const slope_lists = block.slopes[axis][0].data();

  const int64_t count = block.count;
  for (int64_t at = 0; at < count; at += kStep) {
    auto [first, fraction] = split<kTaps>(
        load(coordinates + at), load(coordinates + at + kLanes<double>), origin, has_grid);
    if (HWY_LIKELY(hn::AllTrue(words, hn::And(hn::Gt(first, before), hn::Lt(first, after))))) {
      Floats values[kTaps];
      weigh(fraction, is_spline, values);
#pragma GCC unroll 4
      for (int tap = 0; tap < kTaps; ++tap) store(values[tap], weight_lists + tap * kPitch + at);
      if constexpr (kSlopes) {
        differentiate(fraction, values);
#pragma GCC unroll 4
        for (int tap = 0; tap < kTaps; ++tap) store(values[tap], slope_lists + tap * kPitch + at);
      }
    } else if (is_cut) {
      first =
          cut_windows<kTaps, kSlopes>({first, fraction}, held.size(), is_spline, axis, at, block);
    } else {
      first = fold_windows<kTaps>(windows, axis, at, block);
    }
    const Words offset = hn::Mul(first, stride);
    hn::Store(is_first ? offset : offset + hn::Load(words, &block.offsets[at]), words,
              &block.offsets[at]);
  }
}

inline void find_windows(const Windows& windows, Block& block) {
  const bool slopes = windows.has_slopes;
  const auto along = windows.taps == 1 ? find_windows_along<1, false>
                     : windows.taps == 2
                         ? (slopes ? find_windows_along<2, true> : find_windows_along<2, false>)
                     : slopes ? find_windows_along<4, true>
                              : find_windows_along<4, false>;
  block.has_outside = false;
  for (int axis = windows.first_axis; axis < 3; ++axis) {
    // The lanes past the end repeat the last result, so that they need no care.
    double* const end = &block.coordinates[axis][block.count];
    const Doubles last = splat(end[-1]);
    store(last, end);
    store(last, end + kLanes<double>);
    along(windows, axis, block);
  }
  block.is_all_outside = block.has_outside;
  for (int64_t at = 0; at < block.count && block.is_all_outside; at += kStep)
    block.is_all_outside = hn::AllTrue(Tag<float>(), hn::Eq(load(&block.outside[at]), splat(1.F)));
}

// The least and the greatest coordinate of a block. Rounding keeps the order of what it rounds, so
// these are exactly those of two corners. Either may be NaN.
HWY_INLINE std::array<double, 2> extremes_of(const std::array<double, 4>& row,
                                             const warp::WarpBox& box) {
  std::array<double, 2> extremes;
#pragma GCC unroll 2
  for (const bool greatest : {false, true}) {
    const auto corner = [&](int axis) {
      return real((row[axis] > 0) == greatest ? box[axis].end - 1 : box[axis].begin);
    };
    extremes[greatest ? 1 : 0] = hn::GetLane(Line(row, corner(0), corner(1)).at(splat(corner(2))));
  }
  return extremes;
}

template <int kFirstAxis, int kTaps>
bool find_plain_windows_by(const Windows& windows, const WarpMatrix& shared, Block& block) {
  const WarpMatrix matrix = shared;  // A copy cannot alias the lists.
  const Warping& warping = windows.warping;
  warp::WarpBox box = block.box;
  for (int axis = 0; axis < 3; ++axis) {
    box[axis].begin += warping.output_origin[axis];
    box[axis].end += warping.output_origin[axis];
  }
  bool is_inside = box[2].size() % kStep == 0;
  block.has_outside = block.is_all_outside = false;
  Words origins[3];
  Words strides[3];
#pragma GCC unroll 3
  for (int axis = kFirstAxis; axis < 3; ++axis) {
    constexpr int64_t kMargin = (kTaps + 1) / 2;
    const auto [least, greatest] = extremes_of(matrix.rows[axis], box);
    const Range held = windows.array.held[axis];
    const Range domain = windows.array.domain[axis];
    is_inside &= least >= real(held.begin + kMargin) && greatest < real(held.end - kMargin);
    block.is_all_outside |=
        warping.border == Border::constant &&
        (greatest < real(domain.begin - 1 - kMargin) || least > real(domain.end + kMargin));
    origins[axis] = splat(static_cast<int32_t>(held.begin + (kTaps == 4 ? 1 : 0)));
    strides[axis] = splat(static_cast<int32_t>(windows.array.tensor.strides[2 + axis]));
  }
  if (block.is_all_outside || !is_inside) return block.is_all_outside;

  const bool is_spline = warping.filter == Warping::Filter::spline;
  const Doubles half_step = splat(real(kLanes<double>));
  const Doubles first_x = hn::Iota(Tag<double>(), 0) + splat(real(box[2].begin));
  int64_t at = 0;
  for (int64_t z = box[0].begin; z < box[0].end; ++z) {
    for (int64_t y = box[1].begin; y < box[1].end; ++y) {
      Line lines[3];
#pragma GCC unroll 3
      for (int axis = kFirstAxis; axis < 3; ++axis)
        lines[axis] = Line(matrix.rows[axis], real(z), real(y));
      Doubles x = first_x;
      for (const int64_t end = at + box[2].size(); at < end; at += kStep) {
        const Doubles later_x = x + half_step;
        Words offset = splat(0);
#pragma GCC unroll 3
        for (int axis = kFirstAxis; axis < 3; ++axis) {
          const auto [first, fraction] =
              split<kTaps>(lines[axis].at(x), lines[axis].at(later_x), origins[axis], false);
          Floats weights[kTaps];
          weigh(fraction, is_spline, weights);
#pragma GCC unroll 4
          for (int tap = 0; tap < kTaps; ++tap) store(weights[tap], &block.weights[axis][tap][at]);
          offset = offset + hn::Mul(first, strides[axis]);
        }
        hn::Store(offset, Tag<int32_t>(), &block.offsets[at]);
        x = later_x + half_step;
      }
    }
  }
  return true;
}

inline bool find_plain_windows(const Windows& windows, const WarpMatrix& matrix, Block& block) {
  constexpr std::array kLoops{find_plain_windows_by<0, 1>, find_plain_windows_by<0, 2>,
                              find_plain_windows_by<0, 4>, find_plain_windows_by<1, 1>,
                              find_plain_windows_by<1, 2>, find_plain_windows_by<1, 4>};
  return kLoops[3 * windows.first_axis + windows.taps / 2](windows, matrix, block);
}

}  // namespace tilefold::cpu::HWY_NAMESPACE::warps
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
