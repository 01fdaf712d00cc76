// The loops that keep small windows in registers: the stencil pass, and the strips of `match`.
// They are forced here, whatever their price.

#include <gtest/gtest.h>

#include <array>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/plans.h"
#include "support/problems.h"

namespace tilefold::test {
namespace {

// On each target, with the usual tiles and then with far smaller ones.
std::vector<std::array<Plan, 2>> stencil_plans(const Problem& problem) {
  std::vector<std::array<Plan, 2>> plans;
  for (const Platform& platform : cpu_targets()) {
    if (platform == cpu_targets().back()) continue;
    const Platform small("cpu", {{"target", platform.figure("target")},
                                 {"l1_bytes", int64_t{256}},
                                 {"l2_bytes", int64_t{2048}},
                                 {"cores", int64_t{5}}});
    for (int number = 0; number < 12; ++number) {
      const std::string name = "rows:" + std::to_string(number);
      std::optional<Plan> plan;
      try {
        plan = make_plan(problem, platform, name);
      } catch (const std::invalid_argument&) {
        continue;  // Another schedule, which has no tile that fits.
      }
      if (!std::get<std::string>(fact(*plan, "passes")).starts_with("stencil")) continue;
      plans.push_back({*plan, make_plan(problem, small, name)});
      break;
    }
  }
  return plans;
}

::testing::AssertionResult check_stencils(const Problem& problem, const Trial& trial) {
  const auto plans = stencil_plans(problem);
  if (plans.size() + 1 < cpu_targets().size())
    return ::testing::AssertionFailure() << "no stencil for " << make_plan(problem).explain();
  Example example(problem, trial);
  for (const auto& [usual, in_small_tiles] : plans) {
    if (auto verdict = example.check(usual); !verdict) return verdict;
    const std::vector<std::uint64_t> bits = example.result().bits();
    if (auto verdict = example.check(in_small_tiles); !verdict) return verdict;
    // Which of several NaNs a sum keeps is up to the compiler.
    if (trial.values != Values::special && example.result().bits() != bits)
      return ::testing::AssertionFailure() << "the tiles change the bits of " << usual.explain();
  }
  return ::testing::AssertionSuccess();
}

// Rows that are shorter than a vector, that end in an overlapping one, and that fill several bands.
const std::vector<Shape>& planes() {
  static const std::vector<Shape> kShapes{
      {2, 3, 12, 13}, {1, 2, 14, 32}, {1, 3, 13, 35}, {1, 1, 75, 66}, {1, 1, 12, 1100}};
  return kShapes;
}

Trial any_trial(const Problem& problem, Values values, Random& random) {
  Trial trial = random.one_in(2) ? random_trial(problem, random) : Trial{};
  trial.values = values;
  trial.source.guard_first = random.one_in(2);
  return trial;
}

TEST(SmallWindows, EveryStencilMatchesTheReferenceInAnyTile) {
  constexpr Direction kBackward = Direction::backward;
  const auto linear = [](double scale) {
    return Interpolate{.scale_factor = scale, .mode = Mode::bilinear};
  };
  struct Call {
    Operator op;
    Direction direction = Direction::forward;
  };
  std::vector<Call> calls{
      {.op = AvgPool{.kernel_size = 3, .stride = 1, .padding = 1, .count_include_pad = false}},
      {.op = AvgPool{.kernel_size = 3, .stride = 1}, .direction = kBackward},
      {.op = AvgPool{.kernel_size = {4, 5}, .stride = 1, .padding = 2}},
      {.op = AvgPool{.kernel_size = 2, .ceil_mode = true}},
      {.op = AvgPool{.kernel_size = 2}, .direction = kBackward},
      {.op = AvgPool{.kernel_size = 3, .stride = 2, .padding = 1}},
      {.op = AvgPool{.kernel_size = 3, .stride = 2, .padding = 1}, .direction = kBackward},
      {.op = AvgPool{.kernel_size = 2, .stride = 3}, .direction = kBackward},
      {.op = linear(2), .direction = kBackward},
      {.op = linear(1.3)},
      {.op = linear(3)},
      {.op = Interpolate{.scale_factor = 1.7, .mode = Mode::bicubic, .align_corners = true}}};
  for (const bool indices : {false, true}) {
    for (const auto& [side, stride] : {std::pair{2, 1}, {3, 1}, {5, 1}, {2, 2}, {3, 2}}) {
      calls.push_back({.op = MaxPool{.kernel_size = side,
                                     .stride = stride,
                                     .padding = (side - 1) / 2,
                                     .ceil_mode = true,
                                     .return_indices = indices}});
    }
  }
  Random random(1);
  for (const auto& [op, direction] : calls) {
    for (const Shape& shape : planes()) {
      for (const Values values : {Values::random, Values::special, Values::ties}) {
        const Problem problem{op, shape, kFloats[random.between(0, 2)], Layout::channels_first,
                              direction};
        ASSERT_TRUE(check_stencils(problem, any_trial(problem, values, random)));
      }
    }
  }
}

TEST(SmallWindows, AStencilIsFollowedByTheDepth) {
  Random random(2);
  for (const Operator& op :
       {Operator(MaxPool{.kernel_size = 3, .stride = 2, .padding = 1, .return_indices = true}),
        Operator(MaxPool{.kernel_size = 2}),
        Operator(AvgPool{.kernel_size = 3, .stride = 1, .padding = 1}),
        Operator(Interpolate{.scale_factor = 2, .mode = Mode::trilinear})}) {
    for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16}) {
      const Problem problem{op, {1, 2, 7, 11, 37}, dtype};
      for (const Values values : {Values::special, Values::ties})
        ASSERT_TRUE(check_stencils(problem, any_trial(problem, values, random)));
    }
  }
}

TEST(SmallWindows, AStencilTakesAFewChannelsInsideARow) {
  Random random(5);
  for (const Operator& op : {Operator(MaxPool{.kernel_size = 3, .stride = 1, .padding = 1}),
                             Operator(MaxPool{.kernel_size = 5, .stride = 1}),
                             Operator(AvgPool{.kernel_size = 3, .stride = 1, .padding = 1})}) {
    for (const Shape& shape : {Shape{2, 3, 40, 9}, Shape{1, 2, 9, 8}, Shape{2, 7, 11, 300}}) {
      for (const Values values : {Values::special, Values::ties}) {
        const Problem problem{op, shape, kFloats[random.between(0, 2)], Layout::channels_last};
        ASSERT_TRUE(check_stencils(problem, any_trial(problem, values, random)));
      }
    }
  }
}

TEST(SmallWindows, AStencilRoundsAndSaturatesIntegers) {
  Random random(3);
  for (const Operator& op :
       {Operator(AvgPool{.kernel_size = 2}),
        Operator(AvgPool{.kernel_size = 3, .stride = 2, .divisor_override = -2}),
        Operator(AvgPool{.kernel_size = 3, .stride = 1, .padding = 1}),
        Operator(Interpolate{.scale_factor = 1.5, .mode = Mode::bicubic})}) {
    for (const DType dtype : {DType::uint8, DType::uint16, DType::int16}) {
      for (const Shape& shape : planes()) {
        const Problem problem{op, shape, dtype};
        ASSERT_TRUE(check_stencils(problem, any_trial(problem, Values::random, random)));
      }
    }
  }
}

TEST(SmallWindows, StripsOfMatchTakeAnyIndices) {
  Random random(4);
  std::vector<Shape> shapes = planes();
  shapes.push_back({1, 2, 5, 9, 21});
  for (const Shape& shape : shapes) {
    for (const auto& [side, stride] : {std::pair{2, 2}, {3, 2}, {3, 1}}) {
      for (const int padding : {0, 1}) {
        MaxPool pool{.kernel_size = side,
                     .stride = stride,
                     .padding = padding,
                     .ceil_mode = random.one_in(2),
                     .return_indices = true};
        if (shape.size() == 5) {
          pool.kernel_size = {2, side, side};
          pool.stride = {2, stride, stride};
        }
        Problem problem{pool, shape, kFloats[random.between(0, 2)]};
        const Trial true_indices{.given = {.indices = Example(problem).expected().indices}};
        problem.direction = Direction::backward;
        ASSERT_TRUE(check_every_plan(problem, true_indices));
        ASSERT_TRUE(check_every_plan(problem, any_trial(problem, Values::special, random)));
      }
    }
  }
}

}  // namespace
}  // namespace tilefold::test
