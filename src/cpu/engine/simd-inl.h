// Loads and stores that convert in registers, and all else that differs between Highway's
// versions and targets. Include it after highway.h, in a file that foreach_target.h repeats.
//
// Highway 1.0.3 has no partial loads or two-table permutes, truncates to bfloat16, and gets
// float16 wrong without the instruction; its masked loads and stores may touch the whole vector,
// which faults at a page's end and races between tiles. So kernels use only what is here for those.
#if defined(TILEFOLD_CPU_SIMD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_CPU_SIMD_INL_H_
#undef TILEFOLD_CPU_SIMD_INL_H_
#else
#define TILEFOLD_CPU_SIMD_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "cpu/engine/target.h"
#include "ops/elements.h"

// Kernels stand inside `#if TILEFOLD_VECTORS`, so that the fallback target compiles nothing.
#undef TILEFOLD_VECTORS
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || \
    (HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128)
#define TILEFOLD_VECTORS 1
#else
#define TILEFOLD_VECTORS 0
#endif

// The address of `function` as compiled for a vector `Target`.
#ifndef TILEFOLD_FOR_TARGET
#if HWY_ARCH_ARM_A64
#define TILEFOLD_FOR_TARGET(target, function) \
  (static_cast<void>(target), &HWY_STATIC_DISPATCH(function))
#elif HWY_ARCH_X86_64
#define TILEFOLD_FOR_TARGET(target, function)                              \
  ((target) == ::tilefold::cpu::Target::avx512 ? HWY_CHOOSE_AVX3(function) \
                                               : HWY_CHOOSE_AVX2(function))
#else
#error "tilefold supports x86-64 and arm64"
#endif
#endif

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <class Lane>
using Tag = hn::ScalableTag<Lane>;
template <class Lane>
using Vector = hn::Vec<Tag<Lane>>;
template <class Lane>
inline constexpr int64_t kLanes = static_cast<int64_t>(hn::MaxLanes(Tag<Lane>()));

// The lane type in which an element is worked on. Unsigned integers wider than a byte, and `Byte`,
// stand for bits that are only copied.
enum class Byte : std::uint8_t {};
template <class Element>
using LaneOf = std::conditional_t<
    std::is_same_v<Element, std::uint64_t>, std::uint64_t,
    std::conditional_t<std::is_same_v<Element, std::uint32_t> ||
                           std::is_same_v<Element, std::uint16_t> || std::is_same_v<Element, Byte>,
                       std::uint32_t, SumType<Element>>>;

namespace conversions {

using Words = Tag<std::uint32_t>;
using Halves = hn::Rebind<std::uint16_t, Words>;
using Bytes = hn::Rebind<std::uint8_t, Words>;

HWY_INLINE Vector<float> from_float16(hn::Vec<Halves> bits) {
#if HWY_TARGET == HWY_AVX3
  return Vector<float>{_mm512_cvtph_ps(bits.raw)};
#elif HWY_TARGET == HWY_AVX2
  return Vector<float>{_mm256_cvtph_ps(bits.raw)};
#else
  return Vector<float>(vcvt_f32_f16(vreinterpret_f16_u16(bits.raw)));
#endif
}

HWY_INLINE hn::Vec<Halves> to_float16(Vector<float> value) {
#if HWY_TARGET == HWY_AVX3
  return hn::Vec<Halves>{_mm512_cvtps_ph(value.raw, _MM_FROUND_TO_NEAREST_INT)};
#elif HWY_TARGET == HWY_AVX2
  return hn::Vec<Halves>{_mm256_cvtps_ph(value.raw, _MM_FROUND_TO_NEAREST_INT)};
#else
  return hn::Vec<Halves>(vreinterpret_u16_f16(vcvt_f16_f32(value.raw)));
#endif
}

// Both take words that fit. AVX-512 cuts any others to their lowest bits.
HWY_INLINE hn::Vec<Halves> to_halves(Vector<std::uint32_t> words) {
#if HWY_TARGET == HWY_AVX3
  return hn::Vec<Halves>{_mm512_cvtepi32_epi16(words.raw)};
#else
  return hn::DemoteTo(Halves(), hn::BitCast(Tag<int32_t>(), words));
#endif
}

HWY_INLINE hn::Vec<Bytes> to_bytes(Vector<std::uint32_t> words) {
#if HWY_TARGET == HWY_AVX3
  return hn::Vec<Bytes>{_mm512_cvtepi32_epi8(words.raw)};
#else
  return hn::DemoteTo(Bytes(), hn::BitCast(Tag<int32_t>(), words));
#endif
}

HWY_INLINE hn::Vec<Halves> to_bfloat16(Vector<float> value) {
  const Words words;
  const auto bits = hn::BitCast(words, value);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
  const auto rounded = hn::Add(hn::Add(bits, hn::Set(words, 0x7FFF)), odd);
  const auto is_nan = hn::RebindMask(words, hn::IsNaN(value));
  return to_halves(hn::ShiftRight<16>(hn::IfThenElse(is_nan, hn::Set(words, 0x7FC00000), rounded)));
}

// A vector of the element's own width, for storing.
template <class Element>
HWY_INLINE auto pack(Vector<LaneOf<Element>> value) {
  if constexpr (std::is_same_v<Element, Float16>) {
    return to_float16(value);
  } else if constexpr (std::is_same_v<Element, BFloat16>) {
    return to_bfloat16(value);
  } else if constexpr (std::is_same_v<Element, std::uint16_t>) {
    return to_halves(value);
  } else if constexpr (std::is_same_v<Element, Byte>) {
    return to_bytes(value);
  } else if constexpr (std::is_same_v<Element, std::uint8_t>) {
    const Tag<float> floats;
    // Not `Max`, whose answer for a NaN differs between targets.
    const auto positive = hn::IfThenElseZero(hn::Gt(value, hn::Zero(floats)), value);
    const auto limited = hn::Min(positive, hn::Set(floats, 255));
    // The sum has the rounded integer in its lowest bits.
    const auto bits = hn::BitCast(Words(), hn::Add(limited, hn::Set(floats, 0x1p23F)));
    return to_bytes(HWY_TARGET == HWY_AVX3 ? bits : hn::And(bits, hn::Set(Words(), 0xFF)));
  } else {
    return value;
  }
}

// Copies fewer than twice `kMove` bytes with at most two moves, which may overlap.
template <int kMove = 32>
HWY_INLINE void copy_short(const std::byte* from, int64_t bytes, std::byte* to) {
  if (bytes >= kMove) {
    const int64_t last = bytes & (kMove - 1);
    std::memcpy(to, from, kMove);
    std::memcpy(to + last, from + last, kMove);
  } else if constexpr (kMove > 1) {
    copy_short<kMove / 2>(from, bytes, to);
  }
}

}  // namespace conversions

// A whole vector of lanes. Pointers are aligned to an element, no more.
template <class Element>
HWY_INLINE Vector<LaneOf<Element>> load(const Element* from) {
  using namespace conversions;  // NOLINT(google-build-using-namespace)
  if constexpr (sizeof(Element) == 2) {
    const auto bits = hn::LoadU(Halves(), reinterpret_cast<const std::uint16_t*>(from));
    if constexpr (std::is_same_v<Element, Float16>) {
      return from_float16(bits);
    } else if constexpr (std::is_same_v<Element, BFloat16>) {
      return hn::BitCast(Tag<float>(), hn::ShiftLeft<16>(hn::PromoteTo(Words(), bits)));
    } else {
      return hn::PromoteTo(Words(), bits);
    }
  } else if constexpr (sizeof(Element) == 1) {
    const auto words =
        hn::PromoteTo(Words(), hn::LoadU(Bytes(), reinterpret_cast<const std::uint8_t*>(from)));
    if constexpr (std::is_same_v<Element, Byte>) {
      return words;
    } else {
      return hn::ConvertTo(Tag<float>(), hn::BitCast(Tag<int32_t>(), words));
    }
  } else {
    return hn::LoadU(Tag<Element>(), from);
  }
}

// Rounds to nearest, ties to even; uint8 saturates.
template <class Element>
HWY_INLINE void store(Vector<LaneOf<Element>> value, Element* to) {
  const auto packed = conversions::pack<Element>(value);
  const hn::DFromV<decltype(packed)> tag;
  hn::StoreU(packed, tag, reinterpret_cast<hn::TFromD<decltype(tag)>*>(to));
}

// Writes the first `count` lanes, from 0 to all of them, and touches nothing else.
template <class Element>
HWY_INLINE void store_first(Vector<LaneOf<Element>> value, int64_t count, Element* to) {
#if HWY_TARGET == HWY_AVX3
  const auto packed = conversions::pack<Element>(value);
  const auto mask = static_cast<__mmask16>(_bzhi_u32(0xFFFF, static_cast<unsigned>(count)));
  if constexpr (sizeof(Element) == 1) {
    _mm_mask_storeu_epi8(to, mask, packed.raw);
  } else if constexpr (sizeof(Element) == 2) {
    _mm256_mask_storeu_epi16(to, mask, packed.raw);
  } else if constexpr (sizeof(Element) == 4) {
    _mm512_mask_storeu_ps(to, mask, hn::BitCast(Tag<float>(), packed).raw);
  } else {
    _mm512_mask_storeu_pd(to, static_cast<__mmask8>(mask), hn::BitCast(Tag<double>(), packed).raw);
  }
#else
  HWY_ALIGN Element lanes[kLanes<LaneOf<Element>>];
  store(value, lanes);
  conversions::copy_short<sizeof(lanes)>(reinterpret_cast<const std::byte*>(lanes),
                                         count * int64_t{sizeof(Element)},
                                         reinterpret_cast<std::byte*>(to));
#endif
}

// Reads `count` elements, from 0 to a whole vector, and nothing else. The other lanes are 0.
template <class Element>
HWY_INLINE Vector<LaneOf<Element>> load_first(const Element* from, int64_t count) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if constexpr (sizeof(Element) >= 4) {
    const Tag<Element> tag;
    return hn::MaskedLoad(hn::FirstN(tag, static_cast<size_t>(count)), tag, from);
  }
#endif
  HWY_ALIGN Element lanes[kLanes<LaneOf<Element>>] = {};
#if HWY_TARGET == HWY_AVX3
  const auto mask = static_cast<__mmask16>(_bzhi_u32(0xFFFF, static_cast<unsigned>(count)));
  if constexpr (sizeof(Element) == 1) {
    _mm_store_si128(reinterpret_cast<__m128i*>(lanes), _mm_maskz_loadu_epi8(mask, from));
  } else {
    _mm256_store_si256(reinterpret_cast<__m256i*>(lanes), _mm256_maskz_loadu_epi16(mask, from));
  }
#else
  conversions::copy_short<sizeof(lanes)>(reinterpret_cast<const std::byte*>(from),
                                         count * int64_t{sizeof(Element)},
                                         reinterpret_cast<std::byte*>(lanes));
#endif
  return load(lanes);
}

// Lane numbers for the permutes: signed integers as wide as a lane.
template <class Lane>
using LaneIndex = hwy::MakeSigned<Lane>;

// Lane i of the result is lane `indices[i]` of `values`.
template <class Values>
HWY_INLINE Values permute(Values values, Vector<LaneIndex<hn::TFromV<Values>>> indices) {
  return hn::TableLookupLanes(values, hn::IndicesFromVec(hn::DFromV<Values>(), indices));
}

// The same, from the lanes of `low` followed by those of `high`.
template <class Values>
HWY_INLINE Values permute(Values low, Values high, Vector<LaneIndex<hn::TFromV<Values>>> indices) {
  using Lane = hn::TFromV<Values>;
  const Tag<Lane> tag;
#if HWY_TARGET == HWY_AVX3
  if constexpr (sizeof(Lane) == 4) {
    const Tag<float> floats;
    return hn::BitCast(
        tag, Vector<float>{_mm512_permutex2var_ps(hn::BitCast(floats, low).raw, indices.raw,
                                                  hn::BitCast(floats, high).raw)});
  } else {
    const Tag<double> doubles;
    return hn::BitCast(
        tag, Vector<double>{_mm512_permutex2var_pd(hn::BitCast(doubles, low).raw, indices.raw,
                                                   hn::BitCast(doubles, high).raw)});
  }
#else
  const auto last = hn::Set(Tag<LaneIndex<Lane>>(), kLanes<Lane> - 1);
  const auto within = hn::And(indices, last);
  return hn::IfThenElse(hn::RebindMask(tag, hn::Gt(indices, last)), permute(high, within),
                        permute(low, within));
#endif
}

#if HWY_TARGET == HWY_AVX2
// The even or the odd 4-byte lanes of `low` followed by `high`, with the second and third quarters
// swapped: a shuffle that stays within each half of a vector is far quicker than a permute.
template <bool kOdd, class Values>
HWY_INLINE Values every_other(Values low, Values high) {
  const Tag<float> floats;
  return hn::BitCast(hn::DFromV<Values>(), Vector<float>{_mm256_shuffle_ps(
                                               hn::BitCast(floats, low).raw,
                                               hn::BitCast(floats, high).raw, kOdd ? 0xDD : 0x88)});
}

template <class Values>
HWY_INLINE Values swap_middle_quarters(Values values) {
  return hn::BitCast(hn::DFromV<Values>(), Vector<double>{_mm256_permute4x64_pd(
                                               hn::BitCast(Tag<double>(), values).raw, 0xD8)});
}
#endif

// Where neither is NaN.
template <class Values>
HWY_INLINE auto is_number(Values one, Values other) {
  using Mask = hn::Mask<hn::DFromV<Values>>;
#if HWY_TARGET == HWY_AVX3
  if constexpr (sizeof(hn::TFromV<Values>) == 4) {
    return Mask{_mm512_cmp_ps_mask(one.raw, other.raw, _CMP_ORD_Q)};
  } else {
    return Mask{_mm512_cmp_pd_mask(one.raw, other.raw, _CMP_ORD_Q)};
  }
#elif HWY_TARGET == HWY_AVX2
  if constexpr (sizeof(hn::TFromV<Values>) == 4) {
    return Mask{_mm256_cmp_ps(one.raw, other.raw, _CMP_ORD_Q)};
  } else {
    return Mask{_mm256_cmp_pd(one.raw, other.raw, _CMP_ORD_Q)};
  }
#else
  return Mask{hn::And(hn::Eq(one, one), hn::Eq(other, other))};
#endif
}

// The later of two values if it is larger or NaN, else the earlier.
template <class Values>
HWY_INLINE Values larger(Values earlier, Values later) {
  const auto numbers = is_number(later, later);
#if HWY_TARGET == HWY_AVX3
  if constexpr (sizeof(hn::TFromV<Values>) == 4) {
    return Values{_mm512_mask_max_ps(later.raw, numbers.raw, later.raw, earlier.raw)};
  } else {
    return Values{_mm512_mask_max_pd(later.raw, numbers.raw, later.raw, earlier.raw)};
  }
#elif HWY_ARCH_X86
  return hn::IfThenElse(numbers, hn::Max(later, earlier), later);
#else
  return hn::IfThenElse(hn::AndNot(hn::Gt(later, earlier), numbers), earlier, later);
#endif
}

// `later` in the lanes of `where` in which it is larger. A tie or any NaN keeps `earlier`.
template <class Mask, class Values>
HWY_INLINE Values larger_where(Mask where, Values earlier, Values later) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (sizeof(hn::TFromV<Values>) == 4) {
    return Values{_mm512_mask_max_ps(earlier.raw, where.raw, later.raw, earlier.raw)};
  } else {
    return Values{_mm512_mask_max_pd(earlier.raw, where.raw, later.raw, earlier.raw)};
  }
#elif HWY_ARCH_X86
  // Making the other lanes NaN is cheaper than a blend.
  return hn::Max(hn::Or(later, hn::VecFromMask(hn::DFromV<Values>(), hn::Not(where))), earlier);
#else
  return hn::IfThenElse(hn::And(where, hn::Gt(later, earlier)), later, earlier);
#endif
}

// `sum + tap * weight` in the lanes of `where`. The others keep `sum` if their weight is -0.
template <class Mask, class Values>
HWY_INLINE Values add_product_where(Mask where, Values tap, Values weight, Values sum) {
#if HWY_TARGET == HWY_AVX3
  return hn::IfThenElse(where, hn::MulAdd(tap, weight, sum), sum);
#else
  return hn::MulAdd(hn::IfThenElseZero(where, tap), weight, sum);
#endif
}

// Transposes a square of lanes in place.
template <class Values>
HWY_INLINE void transpose(Values (&rows)[kLanes<hn::TFromV<Values>>]) {
  constexpr int64_t kSide = kLanes<hn::TFromV<Values>>;
  const hn::DFromV<Values> tag;
#pragma GCC unroll 4
  for (int64_t round = 1; round < kSide; round *= 2) {
    Values next[kSide];
#pragma GCC unroll 8
    for (int64_t pair = 0; pair < kSide / 2; ++pair) {
      next[pair] = hn::ConcatEven(tag, rows[2 * pair + 1], rows[2 * pair]);
      next[pair + kSide / 2] = hn::ConcatOdd(tag, rows[2 * pair + 1], rows[2 * pair]);
    }
#pragma GCC unroll 16
    for (int64_t row = 0; row < kSide; ++row) rows[row] = next[row];
  }
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
