#include "cpu/engine/integer_rows.h"

#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/engine/integer_rows.cc"
#include <hwy/foreach_target.h>

#include "cpu/engine/simd-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {
namespace {

// `convert` takes whole vectors, and `convert_one` what is left.
template <class From, class To, int64_t kStep>
HWY_INLINE void convert_row(const std::byte* from, int64_t count, std::byte* to, auto convert,
                            auto convert_one) {
  int64_t at = 0;
  for (; at + kStep <= count; at += kStep) {
    const auto values =
        convert(hn::LoadU(hn::FixedTag<From, kStep>(), reinterpret_cast<const From*>(from) + at));
    hn::StoreU(values, hn::FixedTag<To, kStep>(), reinterpret_cast<To*>(to) + at);
  }
  for (; at < count; ++at) {
    From value{};
    std::memcpy(&value, from + at * sizeof(From), sizeof(From));
    const To converted = convert_one(value);
    std::memcpy(to + at * sizeof(To), &converted, sizeof(To));
  }
}

template <class Integer>
void widen_row(const std::byte* from, int64_t count, std::byte* to) {
  using Real = SumType<Integer>;
  const auto convert = [](auto integers) HWY_ATTR {
    if constexpr (std::is_same_v<Real, double>) {
      return hn::PromoteTo(Tag<double>(), integers);
    } else {
      return hn::ConvertTo(Tag<float>(), hn::PromoteTo(Tag<int32_t>(), integers));
    }
  };
  convert_row<Integer, Real, kLanes<Real>>(from, count, to, convert, widen<Integer>);
}

template <class Integer>
void narrow_row(const std::byte* from, int64_t count, std::byte* to) {
  using Real = SumType<Integer>;
  using Limits = std::numeric_limits<Integer>;
  const auto convert = [](Vector<Real> sums) HWY_ATTR {
    const Tag<Real> reals;
    const hn::Rebind<Integer, Tag<Real>> integers;
    const auto inside =
        hn::Clamp(sums, hn::Set(reals, Limits::min()), hn::Set(reals, Limits::max()));
    if constexpr (std::is_same_v<Real, double>) {
      return hn::DemoteTo(integers, hn::Round(inside));
    } else {
      return hn::DemoteTo(integers, hn::NearestInt(inside));
    }
  };
  convert_row<Real, Integer, kLanes<Real>>(from, count, to, convert, narrow<Integer>);
}

}  // namespace

IntegerRows integer_rows_for(DType dtype) {
  if (dtype == DType::int8) return {widen_row<std::int8_t>, narrow_row<std::int8_t>};
  if (dtype == DType::int16) return {widen_row<std::int16_t>, narrow_row<std::int16_t>};
  if (dtype == DType::uint16) return {widen_row<std::uint16_t>, narrow_row<std::uint16_t>};
  return {widen_row<int32_t>, narrow_row<int32_t>};
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace tilefold::cpu {
IntegerRows integer_rows(Target target, DType dtype) {
  return TILEFOLD_FOR_TARGET(target, integer_rows_for)(dtype);
}
}  // namespace tilefold::cpu
#endif
