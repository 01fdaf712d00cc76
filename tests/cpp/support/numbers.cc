#include "support/numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace tilefold::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52U);
}

// A 16-bit binary float, by IEEE 754's definition.
struct ShortFloat {
  unsigned fraction_bits;
  int bias;

  int exponent_of(double value) const {
    const auto field = static_cast<int>(std::bit_cast<std::uint64_t>(value) >> 52U & 0x7FFU);
    return std::max(field - 1023, 1 - bias);
  }
  double spacing(int exponent) const {
    return power_of_two(exponent - static_cast<int>(fraction_bits));
  }

  double round(double value) const {
    if (!std::isfinite(value)) return value;
    const double step = spacing(exponent_of(value));
    const double rounded = std::rint(value / step) * step;
    return std::abs(rounded) < power_of_two(bias + 1) ? rounded : std::copysign(kInfinity, value);
  }

  double decode(std::uint64_t bits) const {
    const std::uint64_t one = std::uint64_t{1} << fraction_bits;
    const auto field = static_cast<int>((bits & 0x7FFFU) >> fraction_bits);
    const std::uint64_t fraction = bits & (one - 1);
    const double sign = (bits & 0x8000U) != 0 ? -1 : 1;
    if (field == 2 * bias + 1) return fraction == 0 ? sign * kInfinity : std::nan("");
    return sign * static_cast<double>(field == 0 ? fraction : one + fraction) *
           spacing(std::max(field, 1) - bias);
  }

  std::uint64_t encode(double value) const {
    if (std::isnan(value)) return 0x7FFF;
    const std::uint64_t sign = std::signbit(value) ? 0x8000 : 0;
    const double size = std::min(std::abs(round(value)), power_of_two(bias + 1));
    const int exponent = exponent_of(size);
    return sign + (static_cast<std::uint64_t>(exponent + bias - 1) << fraction_bits) +
           static_cast<std::uint64_t>(size / spacing(exponent));
  }
};

constexpr ShortFloat kFloat16{.fraction_bits = 10, .bias = 15};
constexpr ShortFloat kBFloat16{.fraction_bits = 7, .bias = 127};

bool is_signed_integer(DType dtype) {
  return dtype == DType::int8 || dtype == DType::int16 || dtype == DType::int32 ||
         dtype == DType::int64;
}

bool is_single(DType dtype) { return dtype == DType::float32 || dtype == DType::complex64; }

}  // namespace

bool is_floating(DType dtype) {
  return dtype == DType::float32 || dtype == DType::float16 || dtype == DType::bfloat16 ||
         dtype == DType::float64;
}

bool is_summed_in_float64(DType dtype) { return dtype == DType::float64 || dtype == DType::int32; }

double round_to(DType dtype, double value) {
  if (is_single(dtype)) return static_cast<float>(value);
  if (dtype == DType::float64) return value;
  if (dtype == DType::float16) return kFloat16.round(value);
  if (dtype == DType::bfloat16) return kBFloat16.round(value);
  if (std::isnan(value)) return 0;
  const bool is_signed = is_signed_integer(dtype);
  const double limit =
      power_of_two(dtype == DType::boolean ? 1 : 8 * size_of(dtype) - (is_signed ? 1 : 0));
  const double largest = limit - std::max(1.0, limit * 0x1p-53);
  return std::clamp(std::rint(value), is_signed ? -limit : 0, largest);
}

double decode(DType dtype, std::uint64_t bits) {
  if (is_single(dtype)) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  if (dtype == DType::float64) return std::bit_cast<double>(bits);
  if (dtype == DType::float16) return kFloat16.decode(bits);
  if (dtype == DType::bfloat16) return kBFloat16.decode(bits);
  const auto unused = static_cast<unsigned>(64 - 8 * size_of(dtype));
  if (!is_signed_integer(dtype)) return static_cast<double>(bits << unused >> unused);
  return static_cast<double>(static_cast<std::int64_t>(bits << unused) >> unused);
}

std::uint64_t encode(DType dtype, double value) {
  if (is_single(dtype)) return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  if (dtype == DType::float64) return std::bit_cast<std::uint64_t>(value);
  if (dtype == DType::float16) return kFloat16.encode(value);
  if (dtype == DType::bfloat16) return kBFloat16.encode(value);
  const double whole = round_to(dtype, value);
  if (whole >= 0) return static_cast<std::uint64_t>(whole);
  const auto unused = static_cast<unsigned>(64 - 8 * size_of(dtype));
  return static_cast<std::uint64_t>(static_cast<std::int64_t>(whole)) << unused >> unused;
}

}  // namespace tilefold::test
