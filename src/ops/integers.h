// Integer arithmetic that the maps, planners and task bodies share.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define TILEFOLD_HOST_DEVICE __host__ __device__
#else
#define TILEFOLD_HOST_DEVICE
#endif

namespace tilefold {

using std::int32_t;
using std::int64_t;

// `std::min` and `std::max` take references, which device code cannot bind to a constant.
TILEFOLD_HOST_DEVICE constexpr int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
TILEFOLD_HOST_DEVICE constexpr int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }
TILEFOLD_HOST_DEVICE constexpr int64_t clamped(int64_t value, int64_t low, int64_t high) {
  return lesser(greater(value, low), high);
}

// For estimates and coordinates.
constexpr double real(int64_t value) { return static_cast<double>(value); }

// Both take a numerator of either sign and a positive divisor.
TILEFOLD_HOST_DEVICE constexpr int64_t floor_divide(int64_t numerator, int64_t divisor) {
  return numerator / divisor - (numerator % divisor < 0 ? 1 : 0);
}
TILEFOLD_HOST_DEVICE constexpr int64_t ceil_divide(int64_t numerator, int64_t divisor) {
  return numerator / divisor + (numerator % divisor > 0 ? 1 : 0);
}

TILEFOLD_HOST_DEVICE constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_divide(value, multiple) * multiple;
}

struct Quotient {
  int64_t whole;
  int64_t remainder;  // In [0, divisor).
};

// (a * b + offset) / divisor, exactly, even where the product passes 64 bits. The quotient and
// the divisor must be below 2^50.
TILEFOLD_HOST_DEVICE inline Quotient multiply_divide(int64_t a, int64_t b, int64_t offset,
                                                     int64_t divisor) {
  // The estimate is off by a few at most, so the remainder is small and survives wrapping.
  const double estimate =
      (static_cast<double>(a) * static_cast<double>(b) + static_cast<double>(offset)) /
      static_cast<double>(divisor);
  auto whole = static_cast<int64_t>(estimate);
  using Wrapping = std::uint64_t;
  auto remainder = static_cast<int64_t>(
      static_cast<Wrapping>(a) * static_cast<Wrapping>(b) + static_cast<Wrapping>(offset) -
      static_cast<Wrapping>(whole) * static_cast<Wrapping>(divisor));
  for (; remainder < 0; remainder += divisor) --whole;
  for (; remainder >= divisor; remainder -= divisor) ++whole;
  return {whole, remainder};
}

// The product of two non-negative numbers, or INT64_MAX if it is larger.
inline int64_t saturating_product(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

}  // namespace tilefold
