// The arithmetic of task bodies, with the device's own instructions where it has them.
#pragma once

#include <array>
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

namespace tilefold::simt {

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

// Not fused on the host, where that is a library call on a baseline x86-64.
template <class Real>
TILEFOLD_HOST_DEVICE Real multiply_add(Real a, Real b, Real addend) {
#ifdef __CUDA_ARCH__
  return fma(a, b, addend);
#else
  return a * b + addend;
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

}  // namespace tilefold::simt
