// What the tests of the convolution templates share.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "cpu/engine/target.h"
#include "support/check.h"

namespace tilefold::test {

inline constexpr std::array<std::string_view, 5> kConvolutionTemplates{"phases", "n2h", "depthwise",
                                                                       "positions", "few_inputs"};
inline constexpr std::array kLayouts{Layout::channels_first, Layout::channels_last};
inline constexpr std::array kFloats{DType::float32, DType::float16, DType::bfloat16,
                                    DType::float64};

inline Problem convolution(const Shape& input, const Shape& weight, const ConvTranspose& op = {}) {
  return {.op = op, .input_shape = input, .weight_shape = weight};
}

// The same plans on any machine that has the target.
inline Platform cpu_with(cpu::Target target, std::int64_t cores = 2,
                         const Fact::Value& l2_bytes = std::int64_t{1} << 20) {
  return Platform(
      "cpu", {{"target", std::string(name_of(target))}, {"cores", cores}, {"l2_bytes", l2_bytes}});
}

inline std::vector<cpu::Target> vector_targets() {
  std::vector<cpu::Target> targets = cpu::available_targets();
  targets.pop_back();
  return targets;
}

// Empty if the plan can be made.
inline std::string error_of(const Problem& problem, const Platform& platform = {},
                            std::string_view template_name = {}) {
  try {
    make_plan(problem, platform, template_name);
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  return {};
}

// A plan for each vector template that admits the problem, on each target.
inline std::vector<Plan> vector_plans(const Problem& problem, std::int64_t cores = 2) {
  std::vector<Plan> plans;
  for (const cpu::Target target : vector_targets()) {
    for (const std::string_view name : kConvolutionTemplates) {
      const std::string error = error_of(problem, cpu_with(target, cores), name);
      if (error.empty()) plans.push_back(make_plan(problem, cpu_with(target, cores), name));
      EXPECT_TRUE(error.empty() || error.find("refuses") != std::string::npos) << error;
    }
  }
  return plans;
}

class ConvolutionTest : public ::testing::Test {
 protected:
  void SetUp() override {
    if (vector_targets().empty()) GTEST_SKIP() << "this machine has no vector target";
  }
};

}  // namespace tilefold::test
