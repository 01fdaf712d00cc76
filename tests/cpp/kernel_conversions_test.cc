// The scalar and vector conversions, on every target, against IEEE 754's definition: all 65,536 bit
// patterns of each 16-bit float, and both sides of every tie between them.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernel_conversions_test.cc"
#include <hwy/foreach_target.h>  // Keep above highway.h.
#include <hwy/highway.h>

#include "cpu/engine/simd-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {

// Whole vectors and then a partial one, as in a kernel's row.
template <class From, class To>
void convert_row(const From* from, int64_t count, To* to) {
  int64_t at = 0;
  for (; at + kLanes<float> <= count; at += kLanes<float>) store(load(from + at), to + at);
  store_first(load_first(from + at, count - at), count - at, to + at);
}

template <class Element>
void convert_as(bool narrows, const void* from, int64_t count, void* to) {
  if (narrows)
    return convert_row(static_cast<const float*>(from), count, static_cast<Element*>(to));
  convert_row(static_cast<const Element*>(from), count, static_cast<float*>(to));
}

void convert_vectors(DType dtype, bool narrows, const void* from, int64_t count, void* to) {
  if (dtype == DType::float16) convert_as<Float16>(narrows, from, count, to);
  if (dtype == DType::bfloat16) convert_as<BFloat16>(narrows, from, count, to);
  if (dtype == DType::uint8) convert_as<std::uint8_t>(narrows, from, count, to);
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <numeric>

#include "support/numbers.h"
#include "support/tensor.h"

namespace tilefold::cpu {
namespace {

using test::Tensor;
using Bits = std::vector<std::uint64_t>;

template <class Element>
void convert_scalars(bool narrows, const void* from, int64_t count, void* to) {
  for (int64_t at = 0; at < count; ++at) {
    if (narrows) {
      static_cast<Element*>(to)[at] = narrow<Element>(static_cast<const float*>(from)[at]);
    } else {
      static_cast<float*>(to)[at] = widen(static_cast<const Element*>(from)[at]);
    }
  }
}

class Conversions : public ::testing::TestWithParam<DType> {
 protected:
  // Converts between float32 and the test's type, and expects each value to be rounded once.
  static void check(bool narrows, const Bits& bits, const test::Arrangement& arrangement = {}) {
    const DType dtype = GetParam();
    const DType result_type = narrows ? dtype : DType::float32;
    const int64_t count = std::ssize(bits);
    Tensor source(narrows ? DType::float32 : dtype, {count}, arrangement);
    Tensor result(result_type, {count}, arrangement);
    source.set_bits(bits);
    const std::vector<double> exact = source.values();
    const void* from = source.view().data;
    void* to = result.view().data;
    for (const Target target : available_targets()) {
      result.erase();
      if (target != Target::scalar) {
        TILEFOLD_FOR_TARGET(target, convert_vectors)(dtype, narrows, from, count, to);
      } else if (dtype == DType::float16) {
        convert_scalars<Float16>(narrows, from, count, to);
      } else if (dtype == DType::bfloat16) {
        convert_scalars<BFloat16>(narrows, from, count, to);
      } else {
        convert_scalars<std::uint8_t>(narrows, from, count, to);
      }
      const Bits converted = result.bits();
      for (int64_t at = 0; at < count; ++at) {
        const bool right = std::isnan(exact[at]) && test::is_floating(result_type)
                               ? std::isnan(test::decode(result_type, converted[at]))
                               : converted[at] == test::encode(result_type, exact[at]);
        ASSERT_TRUE(right) << name_of(target) << std::hex << ": " << bits[at] << " became "
                           << converted[at];
      }
      ASSERT_TRUE(result.only_elements_written()) << name_of(target);
    }
  }

  static Bits all_patterns() {
    Bits patterns(std::size_t{1} << (8U * size_of(GetParam())));
    std::iota(patterns.begin(), patterns.end(), 0);
    return patterns;
  }
};

INSTANTIATE_TEST_SUITE_P(Elements, Conversions,
                         ::testing::Values(DType::float16, DType::bfloat16, DType::uint8),
                         [](const auto& dtype) { return std::string(name_of(dtype.param)); });

TEST_P(Conversions, WidenEveryPatternExactly) { check(false, all_patterns()); }

TEST_P(Conversions, NarrowToNearestWithTiesToEven) {
  // NaNs whose payload is only in the bits that narrowing drops, and the extremes of float32.
  Bits floats{0x7F800001, 0xFF800001, 0x7FFFFFFF, 0xFFFFFFFF, 0x7F7FFFFF, 0xFF7FFFFF,
              0x7F800000, 0xFF800000, 0x00000001, 0x80000001, 0xBF000000, 0xC3800000};
  for (const std::uint64_t pattern : all_patterns()) {
    const double value = test::decode(GetParam(), pattern);
    floats.push_back(test::encode(DType::float32, value));
    if (!std::isfinite(value)) continue;
    // Past the largest value, the spacing goes on as it was.
    double spacing = test::decode(GetParam(), pattern + 1) - value;
    if (std::isinf(spacing) || GetParam() == DType::uint8) {
      spacing = GetParam() == DType::uint8 ? 1 : value - test::decode(GetParam(), pattern - 1);
    }
    const std::uint64_t tie = test::encode(DType::float32, value + spacing / 2);
    floats.insert(floats.end(), {tie - 1, tie, tie + 1});
  }
  check(true, floats);
}

TEST_P(Conversions, PartialVectorsTouchOnlyTheirElements) {
  test::Random random(1);
  for (Bits bits; bits.size() <= 33; bits.push_back(random.bits() >> 32U)) {
    for (const bool guard_first : {false, true}) {
      check(true, bits, {.guard_first = guard_first});
      check(false, bits, {.guard_first = guard_first});
    }
  }
}

}  // namespace
}  // namespace tilefold::cpu
#endif
