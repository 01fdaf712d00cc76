// Fixed-point sums in vectors. A *block* is 16 bytes of a vector: shuffles and packing are cheap
// only within one.
#if defined(TILEFOLD_CPU_IMAGE_SUMS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_CPU_IMAGE_SUMS_INL_H_
#undef TILEFOLD_CPU_IMAGE_SUMS_INL_H_
#else
#define TILEFOLD_CPU_IMAGE_SUMS_INL_H_
#endif

#include "cpu/engine/simd-inl.h"
#include "cpu/kernels/image/primitives.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE::pixels {

using image::kBlockBytes;
using image::Pass;
using image::Patch;
using image::Window;
using image::WindowTable;

using Words = Vector<int32_t>;
using Bytes = Vector<std::uint8_t>;
inline constexpr Tag<int32_t> kWords;
inline constexpr Tag<std::uint8_t> kBytes;
inline constexpr int64_t kWordLanes = kLanes<int32_t>;

// In each lane, the sum of the products of its two 16-bit halves.
HWY_INLINE Words multiply_pairs(Words pixels, Words weights) {
#if HWY_TARGET == HWY_AVX3
  return Words{_mm512_madd_epi16(pixels.raw, weights.raw)};
#elif HWY_TARGET == HWY_AVX2
  return Words{_mm256_madd_epi16(pixels.raw, weights.raw)};
#else
  const int16x8_t one = vreinterpretq_s16_s32(pixels.raw);
  const int16x8_t other = vreinterpretq_s16_s32(weights.raw);
  return Words(
      vpaddq_s32(vmull_s16(vget_low_s16(one), vget_low_s16(other)), vmull_high_s16(one, other)));
#endif
}

// Clipped to [0, 255]. Each block has that block's four lanes of `a`, then those of `b`, and so on.
HWY_INLINE Bytes pack_blocks(Words a, Words b, Words c, Words d) {
#if HWY_TARGET == HWY_AVX3
  return Bytes{
      _mm512_packus_epi16(_mm512_packs_epi32(a.raw, b.raw), _mm512_packs_epi32(c.raw, d.raw))};
#elif HWY_TARGET == HWY_AVX2
  return Bytes{
      _mm256_packus_epi16(_mm256_packs_epi32(a.raw, b.raw), _mm256_packs_epi32(c.raw, d.raw))};
#else
  return Bytes(vqmovun_high_s16(vqmovun_s16(vqmovn_high_s32(vqmovn_s32(a.raw), b.raw)),
                                vqmovn_high_s32(vqmovn_s32(c.raw), d.raw)));
#endif
}

template <bool kSplit>
struct PairWeights {
  static constexpr int64_t kWordsEach = kSplit ? 2 : 1;

  HWY_INLINE static PairWeights at(const int32_t* words) {
    return {hn::Set(kWords, words[0]), hn::Set(kWords, words[kWordsEach - 1])};
  }
  Words high;  // Unused unless the weights are split.
  Words low;
};

template <bool kSplit>
struct Sum {
  // NOLINTNEXTLINE(modernize-use-equals-default): GCC gives a defaulted one the wrong target.
  HWY_INLINE Sum() {}
  HWY_INLINE void start(Words pixels, PairWeights<kSplit> weights, Words half) {
    high = multiply_pairs(pixels, weights.high);
    low = hn::Add(half, multiply_pairs(pixels, weights.low));
  }
  HWY_INLINE void add(Words pixels, PairWeights<kSplit> weights) {
    if constexpr (kSplit) high = hn::Add(high, multiply_pairs(pixels, weights.high));
    low = hn::Add(low, multiply_pairs(pixels, weights.low));
  }
  HWY_INLINE Words shifted(int shift) const {
    const Words total = kSplit ? hn::Add(hn::ShiftLeft<image::kLowWeightBits>(high), low) : low;
#if HWY_ARCH_X86
    return hn::Shr(total, hn::Set(kWords, shift));  // One operation, where a common count is two.
#else
    return hn::ShiftRightSame(total, shift);
#endif
  }
  Words high;
  Words low;
};

}  // namespace tilefold::cpu::HWY_NAMESPACE::pixels
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
