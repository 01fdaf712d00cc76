// The arithmetic of task bodies, with the device's own instructions where it has them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "ops/elements.h"
#include "ops/integers.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#ifdef __CUDA_ARCH__
// A loop over lanes must be unrolled, or its arrays leave the registers.
#define TILEFOLD_UNROLL _Pragma("unroll")
#define TILEFOLD_KEEP_LOOP _Pragma("unroll 1")
#else
#define TILEFOLD_UNROLL
#define TILEFOLD_KEEP_LOOP
#endif

namespace tilefold::portable {

template <class Element>
TILEFOLD_HOST_DEVICE SumType<Element> to_sum(Element value) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<Element, Float16>) return __half2float(__ushort_as_half(value.bits));
#endif
  return widen(value);
}

template <class Element>
TILEFOLD_HOST_DEVICE Element to_element(SumType<Element> value) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<Element, Float16>) return {__half_as_ushort(__float2half_rn(value))};
  if constexpr (std::is_same_v<Element, BFloat16>) {
    return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
  }
#endif
  return narrow<Element>(value);
}

// A device rounds two 16-bit elements in less time than it takes for one.
template <class Element, std::size_t kLanes>
TILEFOLD_HOST_DEVICE std::array<Element, kLanes> to_elements(
    const std::array<float, kLanes>& values) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(Element) == 2) {
    std::array<std::uint32_t, kLanes / 2> pairs;
    TILEFOLD_UNROLL
    for (std::size_t pair = 0; pair < pairs.size(); ++pair) {
      const float2 both{values[2 * pair], values[2 * pair + 1]};
      pairs[pair] = std::is_same_v<Element, Float16>
                        ? same_bits<std::uint32_t>(__float22half2_rn(both))
                        : same_bits<std::uint32_t>(__float22bfloat162_rn(both));
    }
    return same_bits<std::array<Element, kLanes>>(pairs);
  } else {
    return values;
  }
#else
  std::array<Element, kLanes> elements;
  for (std::size_t lane = 0; lane < kLanes; ++lane) elements[lane] = narrow<Element>(values[lane]);
  return elements;
#endif
}

// The upper half of the product.
TILEFOLD_HOST_DEVICE inline std::uint32_t multiply_high(std::uint32_t a, std::uint32_t b) {
#ifdef __CUDA_ARCH__
  return __umulhi(a, b);
#else
  return static_cast<std::uint32_t>(std::uint64_t{a} * b >> 32U);
#endif
}

// Not fused on the host, where that is a library call on a baseline x86-64.
template <class Real>
TILEFOLD_HOST_DEVICE Real multiply_add(Real a, Real b, Real addend) {
#ifdef __CUDA_ARCH__
  return fma(a, b, addend);
#else
  return a * b + addend;
#endif
}

// On a device this is one predicated instruction. Given an `if`, the compiler would branch, and
// move the load of `value` behind the branch, where it waits for the taps before it.
TILEFOLD_HOST_DEVICE inline float multiply_add_unless_zero(float weight, float value, float sum) {
#ifdef __CUDA_ARCH__
  asm("{ .reg .pred p; setp.neu.f32 p, %1, 0f00000000; @p fma.rn.f32 %0, %1, %2, %0; }"
      : "+f"(sum)
      : "f"(weight), "f"(value));
  return sum;
#else
  return weight == 0 ? sum : multiply_add(weight, value, sum);
#endif
}

// The most terms that are added in float32 one after another. With the roundings of the weights,
// the scale and the result that makes 33 half-ulps, which is under 2e-6.
inline constexpr int kBlockTerms = 25;

// Sums of any length, one for each lane: blocks in `Real`, and their total in float64.
template <class Real, int kLanes = 1>
class BlockedSum {
 public:
  // Adds `weight * value(lane)` to each lane.
  template <class Value>
  TILEFOLD_HOST_DEVICE void add_lanes(Real weight, const Value& value) {
    if (terms_ == kBlockTerms) {
      TILEFOLD_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) {
        total_[lane] += block_[lane];
        block_[lane] = 0;
      }
      terms_ = 0;
      has_total_ = true;
    }
    TILEFOLD_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      block_[lane] = multiply_add(weight, value(lane), block_[lane]);
    }
    ++terms_;
  }

  TILEFOLD_HOST_DEVICE void add(Real weight, Real value) {
    add_lanes(weight, [value](int) { return value; });
  }

  TILEFOLD_HOST_DEVICE double total(int lane = 0) const { return total_[lane] + block_[lane]; }

  // Most sums are one block, and skip float64, to and from which a device converts slowly.
  TILEFOLD_HOST_DEVICE std::array<Real, kLanes> rounded() const {
    if (!has_total_) return block_;
    std::array<Real, kLanes> sums;
    TILEFOLD_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] = static_cast<Real>(total(lane));
    return sums;
  }

 private:
  std::array<double, kLanes> total_{};
  std::array<Real, kLanes> block_{};
  int terms_ = 0;
  bool has_total_ = false;
};

}  // namespace tilefold::portable
