// Elements of any type as doubles and back, written apart from the library's conversions.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "tilefold/tensor.h"

namespace tilefold::test {

bool is_floating(DType dtype);

// These types also get exact coordinates: float32's would show in the result.
bool is_summed_in_float64(DType dtype);

// The nearest value that the type holds, ties to even. Integers saturate.
double round_to(DType dtype, double value);

// An element's bits are the low `size_of(dtype)` bytes. `encode` rounds first. Of a complex number,
// both see only the real part.
double decode(DType dtype, std::uint64_t bits);
std::uint64_t encode(DType dtype, double value);

// SplitMix64. Unlike the standard distributions, it gives the same values on every platform.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t bits() {
    std::uint64_t mixed = state_ += 0x9E3779B97F4A7C15U;
    mixed = (mixed ^ (mixed >> 30U)) * 0xBF58476D1CE4E5B9U;
    mixed = (mixed ^ (mixed >> 27U)) * 0x94D049BB133111EBU;
    return mixed ^ (mixed >> 31U);
  }
  // Both ends are included.
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(bits() % static_cast<std::uint64_t>(high - low + 1));
  }
  bool one_in(std::int64_t count) { return between(1, count) == 1; }
  // In [0, 1).
  double fraction() { return static_cast<double>(bits() >> 11U) * 0x1p-53; }
  template <class Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[bits() % values.size()];
  }

 private:
  std::uint64_t state_;
};

}  // namespace tilefold::test
