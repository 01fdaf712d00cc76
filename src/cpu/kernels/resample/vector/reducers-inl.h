// Reducers: how a pass takes one more tap into a vector of results.
#if defined(TILEFOLD_CPU_RESAMPLE_REDUCERS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_CPU_RESAMPLE_REDUCERS_INL_H_
#undef TILEFOLD_CPU_RESAMPLE_REDUCERS_INL_H_
#else
#define TILEFOLD_CPU_RESAMPLE_REDUCERS_INL_H_
#endif

#include <limits>

#include "cpu/engine/simd-inl.h"
#include "cpu/kernels/resample/vector/primitives.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {

// The float type of a lane's size, in which tables keep their weights.
template <class Lane>
using WeightOf = hwy::MakeFloat<Lane>;

template <class Lane, class AnyTap>
HWY_INLINE WeightOf<Lane> weight_of(const AnyTap& tap) {
  if constexpr (sizeof(Lane) == sizeof(float)) {
    return tap.weight32;
  } else {
    return tap.weight64;
  }
}

template <class Values>
HWY_INLINE Values maximum_of(Values earlier, Values later) {
  if constexpr (std::is_floating_point_v<hn::TFromV<Values>>) {
    return larger(earlier, later);
  } else {
    return hn::Max(earlier, later);
  }
}

// Signed integers are compared as unsigned ones, with their sign bit flipped.
template <class Values>
HWY_INLINE Values flipped(Values values, std::uint64_t sign_bit) {
  using Lane = hn::TFromV<Values>;
  if constexpr (std::is_floating_point_v<Lane>) {
    return values;
  } else {
    return hn::Xor(values, hn::Set(Tag<Lane>(), static_cast<Lane>(sign_bit)));
  }
}

// An integer of 16 bits that is summed, where a plain one would stand for bits.
template <class Integer>
struct Whole {
  Integer value;
};

template <class Element>
HWY_INLINE auto load_lanes(const Element* from) {
  return load(from);
}

template <class Integer>
HWY_INLINE Vector<float> load_lanes(const Whole<Integer>* from) {
  const Tag<int32_t> words;
  return hn::ConvertTo(
      Tag<float>(),
      hn::PromoteTo(words, hn::LoadU(hn::Rebind<Integer, Tag<int32_t>>(), &from->value)));
}

// Makes the bits of a 16-bit result, where `store` cannot or would take longer.
template <Reducer kReducer, class Values, class Element>
HWY_INLINE Values to_store(Values values, const Element* /*type*/) {
  return values;
}

// A NaN that comes from bfloat16 has no bits in its lower half, so rounding leaves it a NaN. And a
// maximum has none there at all.
template <Reducer kReducer>
HWY_INLINE Vector<std::uint32_t> to_store(Vector<float> values, const BFloat16* /*type*/) {
  const Tag<std::uint32_t> words;
  auto bits = hn::BitCast(words, values);
  if constexpr (kReducer == Reducer::sum) {
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
    bits = hn::Add(hn::Add(bits, hn::Set(words, 0x7FFF)), odd);
  }
  return hn::ShiftRight<16>(bits);
}

template <Reducer kReducer, class Integer>
HWY_INLINE Vector<std::uint32_t> to_store(Vector<float> values, const Whole<Integer>* /*type*/) {
  using Limits = std::numeric_limits<Integer>;
  const Tag<float> floats;
  const Tag<std::uint32_t> words;
  const auto inside =
      hn::Clamp(values, hn::Set(floats, Limits::min()), hn::Set(floats, Limits::max()));
  // The sum has the rounded integer in its lowest bits.
  const auto bits = hn::BitCast(words, hn::Add(inside, hn::Set(floats, 0x1.8p23F)));
  return hn::And(bits, hn::Set(words, 0xFFFF));
}

// A vector of results in the making. Only `indexed_maximum` uses indices, and only `sum` weights;
// the compiler drops the work of computing them for the others.
template <Reducer kReducer, class Lane>
struct Accumulator {
  using Values = Vector<Lane>;
  using Weights = Vector<WeightOf<Lane>>;
  using Indices = Vector<LaneIndex<Lane>>;
  using Mask = hn::Mask<Tag<Lane>>;

  static constexpr bool kFloats = std::is_floating_point_v<Lane>;

  Values value;
  Indices index;

  // GCC compiles an implicit constructor without the target's attributes, which fails on NEON.
  HWY_INLINE Accumulator() {}
  HWY_INLINE Accumulator(Values values, Indices indices) : value(values), index(indices) {}

  static HWY_INLINE Values neutral() {
    if constexpr (kReducer == Reducer::sum || !kFloats) {
      return hn::Zero(Tag<Lane>());
    } else {
      return hn::Set(Tag<Lane>(), -std::numeric_limits<Lane>::infinity());
    }
  }

  // A negative index means "no tap yet".
  static HWY_INLINE Accumulator start() { return {neutral(), hn::Set(Tag<LaneIndex<Lane>>(), -1)}; }

  // In a workspace, the indices lie `distance` lanes after their values.
  static HWY_INLINE Accumulator parked_at(const Lane* from, int64_t distance) {
    if constexpr (kReducer != Reducer::indexed_maximum) return {load(from), start().index};
    return {load(from), hn::BitCast(Tag<LaneIndex<Lane>>(), load(from + distance))};
  }

  HWY_INLINE void park(Lane* to, int64_t distance) const {
    store(value, to);
    if constexpr (kReducer == Reducer::indexed_maximum) {
      store(hn::BitCast(Tag<Lane>(), index), to + distance);
    }
  }

  // The reduction of these taps and then those of `later`.
  HWY_INLINE Accumulator followed_by(const Accumulator& later) const {
    if constexpr (kReducer == Reducer::sum) return {hn::Add(value, later.value), index};
    Accumulator both = *this;
    both.add(later.value, hn::Zero(Tag<WeightOf<Lane>>()), later.index);
    return both;
  }

  HWY_INLINE void add(Values tap, Weights weight, Indices tap_index) {
    if constexpr (kReducer == Reducer::sum) {
      value = hn::MulAdd(tap, weight, value);
    } else if constexpr (kReducer == Reducer::maximum) {
      value = maximum_of(value, tap);
    } else {
      take_if(wins(tap), tap, tap_index);
    }
  }

  // The other lanes stay as they are, whatever `tap` holds there.
  HWY_INLINE void add_where(Mask has_tap, Values tap, Weights weight, Indices tap_index) {
    if constexpr (kReducer == Reducer::sum) {
      value = add_product_where(has_tap, tap, weight, value);
    } else if constexpr (kReducer == Reducer::copy) {
      value = hn::IfThenElse(has_tap, tap, value);
    } else if constexpr (kReducer == Reducer::maximum) {
      value = maximum_of(value, hn::IfThenElse(has_tap, tap, neutral()));
    } else {
      take_if(hn::And(has_tap, wins(tap)), tap, tap_index);
    }
  }

 private:
  // The first tap wins even if it is -infinity.
  HWY_INLINE Mask wins(Values tap) const {
    const auto is_first = hn::Lt(index, hn::Zero(Tag<LaneIndex<Lane>>()));
    Mask is_larger = hn::Gt(tap, value);
    if constexpr (kFloats) is_larger = hn::Or(is_larger, hn::IsNaN(tap));
    return hn::Or(is_larger, hn::RebindMask(Tag<Lane>(), is_first));
  }

  HWY_INLINE void take_if(Mask taken, Values tap, Indices tap_index) {
    value = hn::IfThenElse(taken, tap, value);
    index = hn::IfThenElse(hn::RebindMask(Tag<LaneIndex<Lane>>(), taken), tap_index, index);
  }
};

// A call's ends, with their types. Kernels keep it by value, where stores cannot alias it.
template <Reducer kKind, class From, class To>
struct Streams {
  using Source = From;
  using Result = To;
  static constexpr Reducer kReducer = kKind;
  static constexpr bool kIndexed = kKind == Reducer::indexed_maximum;
  using Lane = LaneOf<Source>;
  using Index = LaneIndex<Lane>;
  using Sums = Accumulator<kKind, Lane>;
  static constexpr int64_t kVectorLanes = kLanes<Lane>;
  // Whether a pass along rows can have these ends. A maximum takes the width first, so that pass
  // never reads lanes to write a narrower type.
  static constexpr bool kMapsRows = kKind == Reducer::sum || sizeof(Source) <= sizeof(Result);

  HWY_INLINE explicit Streams(const Ends& given)
      : source(reinterpret_cast<const Source*>(given.source)),
        result(reinterpret_cast<Result*>(given.result)),
        ends(given) {}

  static HWY_INLINE Vector<Index> all_lanes(int64_t index) {
    return hn::Set(Tag<Index>(), static_cast<Index>(index));
  }

  // From lanes as they are stored to lanes as they are reduced, and back.
  HWY_INLINE Vector<Lane> ordered(Vector<Lane> values) const {
    return kKind == Reducer::copy ? values : flipped(values, ends.sign_bit);
  }
  HWY_INLINE Vector<Lane> read(const Source* from) const { return ordered(load(from)); }

  // The index that the source at this place brings with it, plus `own`.
  HWY_INLINE Vector<Index> index_at(int64_t place, Vector<Index> own) const {
    if (!kIndexed || ends.source_indices == nullptr) return own;
    return hn::Add(
        own, hn::LoadU(Tag<Index>(), reinterpret_cast<const Index*>(ends.source_indices) + place));
  }

  HWY_INLINE void write_first(Vector<Lane> values, int64_t place, int64_t count) const {
    store_first(to_store<kKind>(ordered(values), result), count,
                reinterpret_cast<Stored*>(result + place));
  }

  // Writes the first `count` lanes, and their indices.
  HWY_INLINE void write(const Sums& sums, int64_t place, int64_t count) const {
    if (HWY_LIKELY(count >= kVectorLanes)) {
      store(to_store<kKind>(ordered(sums.value), result),
            reinterpret_cast<Stored*>(result + place));
    } else {
      write_first(sums.value, place, count);
    }
    if constexpr (kIndexed) write_indices(sums.index, place, lesser(count, kVectorLanes));
  }

  // The same for a block of vectors, each at `place_of(slot)`.
  template <int kCount, class PlaceOf>
  HWY_INLINE void write_all(const Sums (&sums)[kCount], PlaceOf place_of, int64_t count) const {
    if (HWY_LIKELY(count >= kVectorLanes)) {
#pragma GCC unroll 8
      for (int slot = 0; slot < kCount; ++slot) write(sums[slot], place_of(slot), kVectorLanes);
      ends.report(kCount * kVectorLanes);
    } else {
#pragma GCC unroll 8
      for (int slot = 0; slot < kCount; ++slot) write(sums[slot], place_of(slot), count);
      ends.report(kCount * count);
    }
  }

  const Source* source;
  Result* result;
  Ends ends;

 private:
  using Stored = std::conditional_t<sizeof(Result) == 2 && !std::is_same_v<Result, Float16>,
                                    std::uint16_t, Result>;

  template <class Indices>
  static HWY_INLINE void write_bits(Indices indices, int64_t count, std::byte* to) {
    using Bits = hwy::MakeUnsigned<hn::TFromV<Indices>>;
    if (count >= kLanes<Bits>) {
      store(hn::BitCast(Tag<Bits>(), indices), reinterpret_cast<Bits*>(to));
    } else if (count > 0) {
      store_first(hn::BitCast(Tag<Bits>(), indices), count, reinterpret_cast<Bits*>(to));
    }
  }

  HWY_INLINE void write_indices(Vector<Index> indices, int64_t place, int64_t count) const {
    if constexpr (sizeof(Index) < sizeof(int64_t)) {
      if (ends.final_indices) {
        const Tag<int64_t> wide;
        const hn::Half<Tag<Index>> half;
        std::byte* to = ends.result_indices + place * sizeof(int64_t);
        write_bits(hn::PromoteTo(wide, hn::LowerHalf(half, indices)), count, to);
        write_bits(hn::PromoteTo(wide, hn::UpperHalf(half, indices)), count - kVectorLanes / 2,
                   to + sizeof(indices));
        return;
      }
    }
    write_bits(indices, count, ends.result_indices + place * sizeof(Index));
  }
};

// Calls `fill` with each entry of a table, and a null pointer to that entry's type of `Streams`.
// Maxima compare integers in integer lanes, and need only their size.
template <Reducer kReducer, class Fill>
void for_each_streams(DType dtype, PrimitiveTable& table, Fill fill) {
  const auto all_ends = [&]<class Element>(Element) {
    using Lane = LaneOf<Element>;
    fill(static_cast<Streams<kReducer, Element, Element>*>(nullptr), table[0][0]);
    fill(static_cast<Streams<kReducer, Element, Lane>*>(nullptr), table[0][1]);
    fill(static_cast<Streams<kReducer, Lane, Element>*>(nullptr), table[1][0]);
    fill(static_cast<Streams<kReducer, Lane, Lane>*>(nullptr), table[1][1]);
  };
  if (dtype == DType::float32) all_ends(float{});
  if (dtype == DType::float16) all_ends(Float16{});
  if (dtype == DType::bfloat16) all_ends(BFloat16{});
  if (dtype == DType::float64) all_ends(double{});
  if constexpr (kReducer == Reducer::sum) {
    if (dtype == DType::uint8) all_ends(std::uint8_t{});
  } else if (!is_float(dtype)) {
    if (size_of(dtype) == 1) all_ends(Byte{});
    if (size_of(dtype) == 2) all_ends(std::uint16_t{});
    if (size_of(dtype) == 4) all_ends(std::uint32_t{});
    if (size_of(dtype) == 8) all_ends(std::uint64_t{});
  }
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
