// Threads change neither a result's bits nor each other's calls.

#include <gtest/gtest.h>

#include "support/plans.h"
#include "support/problems.h"

namespace tilefold::test {
namespace {

// Each is large enough to be worth several threads.
std::vector<Problem> large_problems() {
  const Problem forward[] = {
      {AvgPool{.kernel_size = {3, 3}, .stride = 2, .padding = 1}, {2, 19, 45, 67}},
      {AdaptiveAvgPool{{3, 5}}, {7, 150, 7, 9}},
      {AdaptiveAvgPool{{1, 1}}, {1, 1, 500, 601}},
      {AdaptiveAvgPool{{2, 3}}, {1, 20, 70, 81}},
      {Interpolate{.size = {130, 171}}, {1, 6, 50, 61}},
      {Interpolate{.size = {40, 50}, .mode = Mode::bicubic, .antialias = true}, {1, 3, 150, 170}},
      {MaxPool{.kernel_size = {3, 3}, .stride = 1, .return_indices = true}, {1, 17, 50, 60}},
  };
  std::vector<Problem> problems;
  for (Problem problem : forward) {
    for (const Layout layout : kLayouts) {
      for (const Direction direction : kDirections) {
        problem.layout = layout;
        problem.direction = direction;
        problems.push_back(problem);
      }
    }
  }
  return problems;
}

Platform with_cores(const Platform& platform, int64_t cores) {
  return Platform("cpu", {{"target", platform.figure("target")}, {"cores", cores}});
}

TEST(Threads, DoNotChangeTheTemplate) {
  for (const Problem& problem : large_problems()) {
    for (const Platform& target : cpu_targets()) {
      for (const int64_t cores : {2, 7, 64}) {
        EXPECT_EQ(make_plan(problem, with_cores(target, cores)).template_name(),
                  make_plan(problem, with_cores(target, 1)).template_name())
            << notation(problem) << " on " << cores << " cores";
      }
    }
  }
}

TEST(Threads, DoNotChangeTheBits) {
  FreshThreads seven(7);
  const std::pair<int64_t, RunOptions> runs[] = {
      {1, {.threads = 1}}, {2, {.threads = 2}}, {7, {.threads = 1}}, {7, {.executor = &seven}}};
  for (const Problem& problem : large_problems()) {
    Example example(problem);
    for (const Plan& plan : every_plan(problem)) {
      ASSERT_TRUE(example.check(plan));
      const std::vector<std::uint64_t> bits = example.result().bits();
      for (const auto& [cores, options] : runs) {
        example.erase();
        make_plan(problem, with_cores(plan.platform(), cores), plan.template_name())
            .run(example.operands(), options);
        ASSERT_TRUE(example.result().bits() == bits) << cores << " cores:\n" << plan.explain();
      }
    }
  }
  EXPECT_GT(seven.started(), 0) << "no plan used the lent threads";
}

// The tests of sharing use no OpenMP, so that ThreadSanitizer can judge them.
void on_many_threads(const std::function<void(int)>& body) { FreshThreads(6).run(6, body); }

TEST(Sharing, ManyThreadsStartOnOneFreshPlan) {
  FreshThreads lent(3);
  Random random(1);
  for (const Problem& problem : large_problems()) {
    if (!random.one_in(3)) continue;
    const Plan plan = make_plan(problem, with_cores(cpu_targets().front(), 3));
    std::vector<Example> examples;
    examples.reserve(3);
    for (std::uint64_t seed = 0; seed < 3; ++seed) examples.emplace_back(problem, Trial{seed});
    FreshThreads(3).run(
        3, [&](int caller) { EXPECT_TRUE(examples[caller].check(plan, {.executor = &lent})); });
  }
  EXPECT_GT(lent.started(), 0);
}

TEST(Sharing, ManyThreadsPlanAndRunTheSameProblems) {
  FreshThreads lent(2);
  on_many_threads([&](int caller) {
    Random random(caller % 2);
    for (int round = 0; round < 64; ++round) {
      const Problem problem = random_problem(static_cast<Family>(round % 8), random);
      EXPECT_TRUE(check(make_plan(problem), random_trial(problem, random), {.executor = &lent}));
    }
  });
}

TEST(Sharing, PlansOutliveTheirPlaceInTheCache) {
  const auto problem_of = [](int64_t length) {
    return Problem{AvgPool{.kernel_size = {2}}, {1, 1, 2 * length}};
  };
  const Plan oldest = make_plan(problem_of(9));
  on_many_threads([&](int caller) {
    for (int64_t round = 0; round < 2000; ++round) {
      const int64_t length = 10 + round * (caller + 1);
      ASSERT_EQ(make_plan(problem_of(length)).output_shape(), (Shape{1, 1, length}));
    }
  });
  EXPECT_TRUE(check(oldest, {}, {.threads = 1}));
}

}  // namespace
}  // namespace tilefold::test
