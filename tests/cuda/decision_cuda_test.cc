// The device's side of decision_test.cc, and what only a device does.
#include <gtest/gtest.h>

#include <cmath>

#include "decision_ways.h"
#include "device_call.h"
#include "simt_problems.h"

namespace tilefold::test {

void for_each_way(const Problem& problem, const Operands& operands, Tensor& output,
                  const std::function<void()>& check) {
  SCOPED_TRACE(notation(problem));
  for (const std::string_view name : admitting(problem, Platform("cuda"), {"cells", "simt"})) {
    SCOPED_TRACE(name);
    output.erase();
    ASSERT_TRUE(DeviceCall(make_plan(problem, Platform("cuda"), name), operands).run_twice());
    ASSERT_TRUE(output.only_elements_written());
    ASSERT_NO_FATAL_FAILURE(check());
  }
}

namespace {

Tensor random_tensor(DType dtype, const Shape& shape, int64_t values, int channel_axis) {
  Random random(1);
  Tensor tensor(dtype, shape, {}, Layout::channels_first, channel_axis);
  std::vector<double> drawn(tensor.size());
  for (double& value : drawn) value = static_cast<double>(random.between(0, values - 1));
  tensor.set_values(drawn);
  return tensor;
}

TEST(Cells, TakeResizesOfTwoTapsAndLeaveTheRest) {
  const auto chosen = [](const Operator& op, DType dtype = DType::bfloat16) {
    return make_plan({op, {8, 150, 128, 128}, dtype}, Platform("cuda")).template_name();
  };
  EXPECT_EQ(chosen(InterpolateArgmax{.size = {512, 512}}), "cells");
  EXPECT_EQ(chosen(InterpolateThreshold{.size = {1080, 100}}), "cells");
  EXPECT_EQ(chosen(InterpolateCrossEntropy{.size = {513, 513}, .align_corners = true}), "cells");
  EXPECT_EQ(chosen(InterpolateArgmax{.size = {512, 512}}, DType::float64), "simt");
  EXPECT_EQ(chosen(InterpolateArgmax{.size = {512, 512}, .mode = Mode::cubic}), "simt");
  EXPECT_EQ(chosen(InterpolateLabels{.size = {512, 512}}, DType::uint8), "simt");
}

// Several bands in a cell, more warps than one block adds at once, and strips of 2 and 16 rows.
TEST(Cells, MatchTheCpuOnALargerLoss) {
  const Tensor scores = random_tensor(DType::float32, {1, 3, 19, 37}, 5, 1);
  const Tensor target = random_tensor(DType::int64, {1, 310, 450}, 3, -1);
  Tensor one(DType::float32, {});
  one.set_values({1});
  for (const Direction direction : kDirections) {
    const bool forward = direction == Direction::forward;
    const Problem problem{.op = InterpolateCrossEntropy{.size = {310, 450}},
                          .input_shape = scores.view().shape,
                          .direction = direction};
    Tensor result(DType::float32, forward ? Shape{} : problem.input_shape);
    Operands operands{
        .input = (forward ? scores : one).view(), .output = result.view(), .target = target.view()};
    if (!forward) operands.saved_input = scores.view();
    make_plan(problem).run(operands);
    const std::vector<double> wanted = result.values();
    for (const int64_t threads : {1, 2048}) {
      result.erase();
      const Plan plan = make_plan(problem, Platform("cuda", {{"threads_per_core", threads}}));
      ASSERT_TRUE(DeviceCall(plan, operands).run_twice());
      const std::vector<double> values = result.values();
      for (size_t index = 0; index < values.size(); ++index) {
        ASSERT_NEAR(values[index], wanted[index], forward ? 1e-5 : 1e-8);
      }
    }
  }
}

TEST(Decision, ABadTargetMakesTheLossAndTheGradientsThatItReachesNan) {
  const Tensor scores = random_tensor(DType::float32, {1, 3, 4}, 5, 1);
  Tensor target(DType::int64, {1, 8}, {}, Layout::channels_first, -1);
  target.set_values({3, 1, 2, -100, 2, 0, 0, 1});
  Problem problem{InterpolateCrossEntropy{.size = {8}, .reduction = Reduction::sum}, {1, 3, 4}};
  Tensor loss(DType::float32, {});
  for_each_way(problem, {.input = scores.view(), .output = loss.view(), .target = target.view()},
               loss, [&] { EXPECT_TRUE(std::isnan(loss.values()[0])); });

  loss.set_values({1});
  problem.direction = Direction::backward;
  Tensor gradient(DType::float32, problem.input_shape);
  const Operands backward{.input = loss.view(),
                          .output = gradient.view(),
                          .target = target.view(),
                          .saved_input = scores.view()};
  for_each_way(problem, backward, gradient, [&] {
    const std::vector<double> slopes = gradient.values();
    for (size_t index = 0; index < slopes.size(); ++index) {
      EXPECT_EQ(std::isnan(slopes[index]), index % 4 == 0);
    }
  });
}

}  // namespace
}  // namespace tilefold::test
