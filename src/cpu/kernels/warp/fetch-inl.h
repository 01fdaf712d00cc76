// Loads from a different place for each lane.
//
// On x86 a plain load and a blend for each lane beat the gather instructions, and one load brings
// all of a window's adjacent taps. Loads are wider than those only in a block that `has_room`.
#if defined(TILEFOLD_WARP_FETCH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_WARP_FETCH_INL_H_
#undef TILEFOLD_WARP_FETCH_INL_H_
#else
#define TILEFOLD_WARP_FETCH_INL_H_
#endif

#include "cpu/engine/fetch_ahead.h"
#include "cpu/engine/simd-inl.h"
#include "cpu/kernels/warp/block.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE::warps {

using warp::Block;
using warp::kPitch;
using warp::Windows;
using Floats = Vector<float>;
using Words = Vector<int32_t>;
inline constexpr int64_t kStep = kLanes<float>;

HWY_INLINE Floats splat(float value) { return hn::Set(Tag<float>(), value); }
HWY_INLINE Words splat(int32_t value) { return hn::Set(Tag<int32_t>(), value); }
HWY_INLINE Vector<double> splat(double value) { return hn::Set(Tag<double>(), value); }

template <class Value>
HWY_INLINE Value value_at(const std::byte* address) {
  Value value;
  std::memcpy(&value, address, sizeof(Value));
  return value;
}

// Lane i lies `at[i] * kScale` bytes after `base`.
template <int64_t kScale>
struct Places {
  const std::byte* base;
  const int32_t* at;

  HWY_INLINE const std::byte* operator[](int lane) const { return base + at[lane] * kScale; }
};

struct WordPair {
  Words low;
  Words high;
};

#if HWY_ARCH_X86
template <int kBytes>
HWY_INLINE __m256i everywhere(const std::byte* address) {
  if constexpr (kBytes == 1) return _mm256_set1_epi8(value_at<char>(address));
  if constexpr (kBytes == 2) return _mm256_set1_epi16(value_at<std::int16_t>(address));
  if constexpr (kBytes == 4) return _mm256_castps_si256(_mm256_set1_ps(value_at<float>(address)));
  if constexpr (kBytes == 8) return _mm256_castpd_si256(_mm256_set1_pd(value_at<double>(address)));
}

template <int kMask>
HWY_INLINE __m256i blend(__m256i one, __m256i other) {
  return _mm256_blend_epi32(one, other, kMask);
}

template <int kBytes, int kMask, class From>
HWY_INLINE __m256i fetch_two(const From& from, int lane) {
  return blend<kMask>(everywhere<kBytes>(from[lane]), everywhere<kBytes>(from[lane + 1]));
}

template <int kBytes, class From>
HWY_INLINE __m256i fetch_eight(const From& from, int lane) {
  return blend<0xF0>(
      blend<0xCC>(fetch_two<kBytes, 0xAA>(from, lane), fetch_two<kBytes, 0xAA>(from, lane + 2)),
      blend<0xCC>(fetch_two<kBytes, 0xAA>(from, lane + 4),
                  fetch_two<kBytes, 0xAA>(from, lane + 6)));
}

// The 8 bytes of each of the lanes `lane`, `lane + 1`, `lane + 4` and `lane + 5`.
template <class From>
HWY_INLINE __m256i fetch_four_pairs(const From& from, int lane) {
  return blend<0xF0>(fetch_two<8, 0xCC>(from, lane), fetch_two<8, 0xCC>(from, lane + 4));
}

template <int kApart, class From>
HWY_INLINE __m256i fetch_two_quads(const From& from, int lane) {
  return _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(from[lane + kApart]),
                             reinterpret_cast<const __m128i*>(from[lane]));
}
#endif

#if HWY_TARGET == HWY_AVX3
HWY_INLINE Words join_halves(__m256i low, __m256i high) {
  return hn::Combine(Tag<int32_t>(), hn::Vec256<int32_t>{high}, hn::Vec256<int32_t>{low});
}
#endif

// Each lane gets up to 4 bytes at its low end. What lies above them is not defined.
template <int kBytes, class From>
HWY_INLINE Words fetch(const From& from) {
#if HWY_TARGET == HWY_AVX3
  return join_halves(fetch_eight<kBytes>(from, 0), fetch_eight<kBytes>(from, 8));
#elif HWY_TARGET == HWY_AVX2
  return Words{fetch_eight<kBytes>(from, 0)};
#else
  using Bits = hwy::SignedFromSize<kBytes>;
  return Words(int32x4_t{value_at<Bits>(from[0]), value_at<Bits>(from[1]), value_at<Bits>(from[2]),
                         value_at<Bits>(from[3])});
#endif
}

// Two values for each lane, in the order that `InterleaveLower` and `InterleaveUpper` leave them.
struct Zipped {
  // GCC compiles an implicit constructor without the target's attributes, which fails on NEON.
  HWY_INLINE Zipped() {}
  HWY_INLINE Zipped(Floats its_lower, Floats its_upper) : lower(its_lower), upper(its_upper) {}

  Floats lower;
  Floats upper;
};

HWY_INLINE Zipped zip(Floats first, Floats second) {
  return {hn::InterleaveLower(Tag<float>(), first, second),
          hn::InterleaveUpper(Tag<float>(), first, second)};
}

template <int kWhich>
HWY_INLINE Floats unzip(const Zipped& pairs) {
#if HWY_TARGET == HWY_AVX3
  return Floats{_mm512_shuffle_ps(pairs.lower.raw, pairs.upper.raw, kWhich == 1 ? 0xDD : 0x88)};
#elif HWY_TARGET == HWY_AVX2
  return every_other<kWhich == 1>(pairs.lower, pairs.upper);
#else
  return Floats(kWhich == 1 ? vuzp2q_f32(pairs.lower.raw, pairs.upper.raw)
                            : vuzp1q_f32(pairs.lower.raw, pairs.upper.raw));
#endif
}

// 8 bytes for each lane.
template <class From>
HWY_INLINE Zipped fetch_zipped(const From& from) {
#if HWY_TARGET == HWY_AVX3
  const Words lower = join_halves(fetch_four_pairs(from, 0), fetch_four_pairs(from, 8));
  const Words upper = join_halves(fetch_four_pairs(from, 2), fetch_four_pairs(from, 10));
#elif HWY_TARGET == HWY_AVX2
  const Words lower{fetch_four_pairs(from, 0)};
  const Words upper{fetch_four_pairs(from, 2)};
#else
  const Words lower(vcombine_s32(value_at<int32x2_t>(from[0]), value_at<int32x2_t>(from[1])));
  const Words upper(vcombine_s32(value_at<int32x2_t>(from[2]), value_at<int32x2_t>(from[3])));
#endif
  return {hn::BitCast(Tag<float>(), lower), hn::BitCast(Tag<float>(), upper)};
}

template <class From>
HWY_INLINE WordPair fetch_pair(const From& from) {
  const Zipped pairs = fetch_zipped(from);
  return {hn::BitCast(Tag<int32_t>(), unzip<0>(pairs)),
          hn::BitCast(Tag<int32_t>(), unzip<1>(pairs))};
}

HWY_INLINE Zipped add_product(const Zipped& one, const Zipped& other, const Zipped& sum) {
  return {hn::MulAdd(one.lower, other.lower, sum.lower),
          hn::MulAdd(one.upper, other.upper, sum.upper)};
}

inline bool has_room(const Windows& windows, const Block& block) {
  const Tag<int32_t> words;
  Words most = hn::Load(words, block.offsets.data());
  for (int64_t at = kStep; at < block.count; at += kStep)
    most = hn::Max(most, hn::Load(words, &block.offsets[at]));
  return hn::AllTrue(words, hn::Lt(most, splat(static_cast<int32_t>(windows.roomy_end))));
}

// The axis along which one load takes a window's taps.
enum class Along : std::uint8_t { none, width, depth };

template <class Element>
HWY_INLINE Along adjacent_axis(const Windows& windows, const Block& block) {
  const bool is_deep = windows.taps == 2 && windows.steps[0][1] == 1;
  if (!windows.is_adjacent && !is_deep) return Along::none;
  // Two single bytes are loaded as a word, which takes no shuffle.
  if (windows.taps * sizeof(Element) == 2 && !has_room(windows, block)) return Along::none;
  return windows.is_adjacent ? Along::width : Along::depth;
}

// Asks for the lines that a later block will read in place of this vector's windows.
template <int64_t kSize>
HWY_INLINE void fetch_ahead(const Windows& windows, const Block& block, const std::byte* plane,
                            int64_t at) {
  if (block.to_next == 0) return;
  const auto first = reinterpret_cast<std::uintptr_t>(plane) + block.to_next * kSize;
  const auto last = first + windows.last_row * kSize;
#pragma GCC unroll 4
  for (int64_t lane = at; lane < at + kStep; lane += 4) {
    prefetch_line(last + block.offsets[lane] * kSize);
    if (windows.first_axis == 0) prefetch_line(first + block.offsets[lane + 2] * kSize);
  }
}

// Each 16 bytes of the vector get those of one lane, from `lane` on. At 4 apart, that is one of
// their own 4 lanes.
template <int kApart = 4, class From>
HWY_INLINE Floats fetch_quads(const From& from, int lane) {
#if HWY_TARGET == HWY_AVX3
  const Words words = join_halves(fetch_two_quads<kApart>(from, lane),
                                  fetch_two_quads<kApart>(from, lane + 2 * kApart));
#elif HWY_TARGET == HWY_AVX2
  const Words words{fetch_two_quads<kApart>(from, lane)};
#else
  const Words words(value_at<int32x4_t>(from[lane]));
#endif
  return hn::BitCast(Tag<float>(), words);
}

// Within each 16 bytes.
HWY_INLINE void transpose_quads(Floats (&rows)[4]) {
  const Tag<float> floats;
  const Tag<double> pairs;
  const auto a = hn::BitCast(pairs, hn::InterleaveLower(floats, rows[0], rows[1]));
  const auto b = hn::BitCast(pairs, hn::InterleaveLower(floats, rows[2], rows[3]));
  const auto c = hn::BitCast(pairs, hn::InterleaveUpper(floats, rows[0], rows[1]));
  const auto d = hn::BitCast(pairs, hn::InterleaveUpper(floats, rows[2], rows[3]));
  rows[0] = hn::BitCast(floats, hn::InterleaveLower(pairs, a, b));
  rows[1] = hn::BitCast(floats, hn::InterleaveUpper(pairs, a, b));
  rows[2] = hn::BitCast(floats, hn::InterleaveLower(pairs, c, d));
  rows[3] = hn::BitCast(floats, hn::InterleaveUpper(pairs, c, d));
}

// The element at place `kIndex` of each word, with its sign or with zeros above it.
template <class Element, int kIndex>
HWY_INLINE Words element_of(Words words) {
  constexpr int kBits = 8 * sizeof(Element);
  if constexpr (kBits == 32) {
    return words;
  } else if constexpr (std::is_signed_v<Element>) {
    return hn::ShiftRight<32 - kBits>(hn::ShiftLeft<32 - kBits*(kIndex + 1)>(words));
  } else {
    return hn::And(hn::ShiftRight<kBits * kIndex>(words), splat((1 << kBits) - 1));
  }
}

// The taps of one row of each lane's window, as `element_of` gives them.
template <class Element, int kTaps, bool kAdjacent>
HWY_INLINE void fetch_row(const Windows& windows, const std::byte* row, const int32_t* at,
                          Words (&taps)[kTaps]) {
  constexpr int64_t kSize = sizeof(Element);
  constexpr int64_t kBytes = kTaps * kSize;
  const Places<kSize> from{row, at};
  if constexpr (!kAdjacent) {
#pragma GCC unroll 4
    for (int tap = 0; tap < kTaps; ++tap) {
      const Places<kSize> each{row + windows.steps[2][tap] * kSize, at};
      taps[tap] = element_of<Element, 0>(fetch<kSize>(each));
    }
  } else if constexpr (kBytes == 16) {
    Floats quads[4]{fetch_quads(from, 0), fetch_quads(from, 1), fetch_quads(from, 2),
                    fetch_quads(from, 3)};
    transpose_quads(quads);
#pragma GCC unroll 4
    for (int tap = 0; tap < kTaps; ++tap) taps[tap] = hn::BitCast(Tag<int32_t>(), quads[tap]);
  } else if constexpr (kBytes == 8) {
    const WordPair pair = fetch_pair(from);
    taps[0] = element_of<Element, 0>(pair.low);
    taps[kTaps / 2] = element_of<Element, 0>(pair.high);
    if constexpr (kTaps == 4) {
      taps[1] = element_of<Element, 1>(pair.low);
      taps[3] = element_of<Element, 1>(pair.high);
    }
  } else {
    const Words words = fetch<4>(from);
    taps[0] = element_of<Element, 0>(words);
    taps[1] = element_of<Element, 1>(words);
    if constexpr (kTaps == 4) {
      taps[2] = element_of<Element, 2>(words);
      taps[3] = element_of<Element, 3>(words);
    }
  }
}

// The 4 or 8 taps of each lane's linear window, in row-major order.
template <class Element, Along kAlong, int kCorners>
HWY_INLINE void fetch_corners(const Windows& windows, const std::byte* plane, const int32_t* at,
                              Words* corners) {
  constexpr bool kDeep = kAlong == Along::depth;
  const auto& steps = windows.steps;
#pragma GCC unroll 4
  for (int row = 0; row < kCorners / 2; ++row) {
    const int64_t step =
        kDeep ? steps[1][row / 2] + steps[2][row % 2] : steps[0][row / 2] + steps[1][row % 2];
    Words pair[2];
    fetch_row<Element, 2, kAlong != Along::none>(windows, plane + step * int64_t{sizeof(Element)},
                                                 at, pair);
    corners[kDeep ? row : 2 * row] = pair[0];
    corners[kDeep ? row + 4 : 2 * row + 1] = pair[1];
  }
}

template <class Element>
HWY_INLINE Floats as_floats(Words taps) {
  if constexpr (std::is_same_v<Element, Float16>) {
    return conversions::from_float16(
        conversions::to_halves(hn::BitCast(Tag<std::uint32_t>(), taps)));
  } else if constexpr (std::is_same_v<Element, BFloat16>) {
    return hn::BitCast(Tag<float>(), hn::ShiftLeft<16>(taps));
  } else if constexpr (std::is_same_v<Element, float>) {
    return hn::BitCast(Tag<float>(), taps);
  } else {
    return hn::ConvertTo(Tag<float>(), taps);
  }
}

}  // namespace tilefold::cpu::HWY_NAMESPACE::warps
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
