// The CPU's side of decision_test.cc: every template and target.
#include <gtest/gtest.h>

#include <cmath>

#include "decision_ways.h"
#include "support/plans.h"

namespace tilefold::test {

void for_each_way(const Problem& problem, const Operands& operands, Tensor& output,
                  const std::function<void()>& check) {
  SCOPED_TRACE(notation(problem));
  for (const Plan& plan : every_plan(problem)) {
    SCOPED_TRACE(plan.explain());
    output.erase();
    plan.run(operands);
    ASSERT_TRUE(output.only_elements_written());
    ASSERT_NO_FATAL_FAILURE(check());
  }
}

TEST(Decision, ABadTargetIsRefused) {
  Tensor scores(DType::float32, {1, 3, 2, 2});
  scores.set_values(std::vector<double>(12, 1));
  Tensor target(DType::int64, {1, 2, 3}, {}, Layout::channels_first, -1);
  target.set_values({0, 1, 2, -100, 3, 0});
  Tensor loss(DType::float32, {});
  loss.erase();
  const Operands operands{.input = scores.view(), .output = loss.view(), .target = target.view()};
  EXPECT_THROW(run(InterpolateCrossEntropy{}, operands), std::invalid_argument);
  EXPECT_TRUE(loss.is_erased());

  target.set_values({0, 1, 2, -100, 2, 0});
  run(InterpolateCrossEntropy{}, operands);
  EXPECT_NEAR(loss.values()[0], std::log(3.0), 1e-6);
}

}  // namespace tilefold::test
