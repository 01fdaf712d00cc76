// The exponential and the logarithm, on just the ranges that a softmax needs.
//
// Unlike Highway's own they keep NaN, never give a subnormal, and take half the instructions.
#if defined(TILEFOLD_CPU_DECISION_EXPONENTIAL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_CPU_DECISION_EXPONENTIAL_INL_H_
#undef TILEFOLD_CPU_DECISION_EXPONENTIAL_INL_H_
#else
#define TILEFOLD_CPU_DECISION_EXPONENTIAL_INL_H_
#endif

#include <array>
#include <limits>
#include <numbers>

#include "cpu/engine/simd-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {

// For x <= 0, as 2^n * exp(r) with |r| <= ln(2) / 2. It is 0 where it would be below about the
// square root of the least normal number, so that no product with it is subnormal, which is slow.
template <class Values>
HWY_INLINE Values exponential(Values x) {
  using Real = hn::TFromV<Values>;
  using Bits = hwy::MakeUnsigned<Real>;
  using Limits = std::numeric_limits<Real>;
  const Tag<Real> tag;
  constexpr bool kIsDouble = sizeof(Real) == sizeof(double);
  constexpr int kDegree = kIsDouble ? 13 : 6;
  constexpr Real kLeast = kIsDouble ? -400 : -50;
  // Adding this rounds to a whole number, and leaves n plus the exponent's bias in the lowest bits.
  constexpr Real kRounder =
      Real(1.5) * Real(Bits{1} << (Limits::digits - 1)) + (Limits::max_exponent - 1);
  const auto shifted =
      hn::MulAdd(x, hn::Set(tag, std::numbers::log2e_v<Real>), hn::Set(tag, kRounder));
  const auto n = hn::Sub(shifted, hn::Set(tag, kRounder));
  // The error of ln(2) grows with n, but far more slowly than the result shrinks.
  const auto r = hn::NegMulAdd(n, hn::Set(tag, std::numbers::ln2_v<Real>), x);
  constexpr auto kTaylor = [] {
    std::array<double, kDegree + 1> terms{1};
    for (int power = 1; power <= kDegree; ++power) terms[power] = terms[power - 1] / power;
    return terms;
  }();
  auto series = hn::Set(tag, static_cast<Real>(kTaylor[kDegree]));
#pragma GCC unroll 16
  for (int power = kDegree - 1; power >= 0; --power) {
    series = hn::MulAdd(series, r, hn::Set(tag, static_cast<Real>(kTaylor[power])));
  }
  const auto scale =
      hn::BitCast(tag, hn::ShiftLeft<Limits::digits - 1>(hn::BitCast(Tag<Bits>(), shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(tag, kLeast)), hn::Mul(series, scale));
}

// For finite x >= 1, as n * ln(2) + 2 * atanh((m - 1) / (m + 1)) with m from sqrt(1/2) to sqrt(2).
template <class Values>
HWY_INLINE Values logarithm(Values x) {
  using Real = hn::TFromV<Values>;
  using Bits = hwy::MakeSigned<Real>;
  const Tag<Real> tag;
  const Tag<Bits> bits;
  constexpr int kFractionBits = std::numeric_limits<Real>::digits - 1;
  constexpr int kTerms = sizeof(Real) == sizeof(double) ? 11 : 5;
  const auto one = hn::Set(tag, 1);
  const auto least = hn::BitCast(bits, hn::Set(tag, std::numbers::sqrt2_v<Real> / 2));
  const auto n = hn::ShiftRight<kFractionBits>(hn::Sub(hn::BitCast(bits, x), least));
  const auto m = hn::BitCast(tag, hn::Sub(hn::BitCast(bits, x), hn::ShiftLeft<kFractionBits>(n)));
  const auto ratio = hn::Div(hn::Sub(m, one), hn::Add(m, one));
  const auto square = hn::Mul(ratio, ratio);
  auto series = hn::Zero(tag);
#pragma GCC unroll 16
  for (int term = kTerms - 1; term >= 0; --term) {
    series = hn::MulAdd(series, square, hn::Set(tag, Real(2) / static_cast<Real>(2 * term + 1)));
  }
  const auto result = hn::MulAdd(hn::ConvertTo(tag, n), hn::Set(tag, std::numbers::ln2_v<Real>),
                                 hn::Mul(series, ratio));
  return hn::IfThenElse(is_number(x, x), result, x);
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
