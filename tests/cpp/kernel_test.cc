// The kernel tester: every CPU template, on every instruction set of this machine, against the
// reference. Templates come from the policy, so a new one is tested as soon as it is listed there.

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <utility>

#include "cpu/policy.h"
#include "ops/work.h"
#include "support/plans.h"
#include "support/problems.h"

namespace tilefold::test {
namespace {

// Both sides of each multiple of 4, 8 and 16 lanes at which a loop changes its form.
constexpr std::array<int64_t, 22> kEdges = {1,  2,  3,  4,  5,  7,  8,  9,  15,  16,  17,
                                            31, 32, 33, 47, 49, 63, 64, 65, 127, 129, 257};

// An operator for planes of a given size.
struct Row {
  const char* name;
  Operator (*op)(int64_t height, int64_t width);
};

constexpr Row kRows[] = {
    {"average_2_by_2",
     [](int64_t, int64_t) -> Operator {
       return AvgPool{.kernel_size = {2, 2}, .ceil_mode = true};
     }},
    {"average_sliding",
     [](int64_t, int64_t) -> Operator {
       return AvgPool{.kernel_size = {3, 3}, .stride = 1, .padding = 1};
     }},
    {"average_of_real_taps",
     [](int64_t, int64_t) -> Operator {
       return AvgPool{.kernel_size = {3, 7},
                      .stride = {2, 5},
                      .padding = {1, 3},
                      .ceil_mode = true,
                      .count_include_pad = false};
     }},
    {"average_with_gaps",
     [](int64_t, int64_t) -> Operator {
       return AvgPool{.kernel_size = {1, 3},
                      .stride = {2, 7},
                      .padding = {0, 2},
                      .dilation = 2,
                      .divisor_override = -3};
     }},
    {"average_global", [](int64_t, int64_t) -> Operator { return AdaptiveAvgPool{{1, 1}}; }},
    {"average_pyramid", [](int64_t, int64_t) -> Operator { return AdaptiveAvgPool{{2, 3}}; }},
    {"average_tall_to_flat",
     [](int64_t, int64_t width) -> Operator { return AdaptiveAvgPool{{2, width * 3 / 2 + 1}}; }},
    {"nearest_doubled",
     [](int64_t, int64_t) -> Operator { return Interpolate{.scale_factor = {2, 2}}; }},
    {"nearest_enlarged",
     [](int64_t, int64_t) -> Operator {
       return Interpolate{.scale_factor = {1.2, 1.7}, .mode = Mode::nearest_exact};
     }},
    {"nearest_shrunk",
     [](int64_t, int64_t width) -> Operator { return Interpolate{.size = {3, width / 5 + 1}}; }},
    {"linear_doubled",
     [](int64_t, int64_t) -> Operator {
       return Interpolate{.scale_factor = 2, .mode = Mode::bilinear};
     }},
    {"linear_shrunk",
     [](int64_t height, int64_t width) -> Operator {
       return Interpolate{
           .size = {height, width / 3 + 1}, .mode = Mode::bilinear, .align_corners = true};
     }},
    {"cubic",
     [](int64_t height, int64_t width) -> Operator {
       return Interpolate{.size = {height + 2, width + 3}, .mode = Mode::bicubic};
     }},
    {"antialiased",
     [](int64_t, int64_t width) -> Operator {
       return Interpolate{.size = {2, width / 4 + 1}, .mode = Mode::lanczos, .antialias = true};
     }},
    {"maximum_2_by_2",
     [](int64_t, int64_t) -> Operator {
       return MaxPool{.kernel_size = {2, 2}, .ceil_mode = true};
     }},
    {"maximum_with_indices",
     [](int64_t, int64_t) -> Operator {
       return MaxPool{.kernel_size = {3, 3}, .stride = 2, .padding = 1, .return_indices = true};
     }},
    {"maximum_dilated",
     [](int64_t, int64_t) -> Operator {
       return MaxPool{
           .kernel_size = {2, 2}, .stride = 1, .padding = 1, .dilation = 2, .return_indices = true};
     }},
    {"maximum_wide",
     [](int64_t, int64_t) -> Operator {
       return MaxPool{.kernel_size = {5, 13}, .stride = 1, .padding = {2, 6}};
     }},
    {"maximum_global", [](int64_t, int64_t) -> Operator { return AdaptiveMaxPool{{1, 1}, true}; }},
};

// The row's operator on these shapes, in both layouts and directions.
std::vector<Problem> problems_of(const Row& row, const std::vector<Shape>& shapes) {
  std::vector<Problem> problems;
  for (const Shape& shape : shapes) {
    for (const Layout layout : kLayouts) {
      for (const Direction direction : kDirections) {
        problems.push_back({row.op(shape[2], shape[3]), shape, DType::float32, layout, direction});
      }
    }
  }
  return problems;
}

// Widths, and then numbers of channels, around each edge.
std::vector<Shape> edge_shapes() {
  std::vector<Shape> shapes;
  shapes.reserve(2 * kEdges.size());
  for (const int64_t edge : kEdges) shapes.push_back({1, 3, 4, edge});
  for (const int64_t edge : kEdges) shapes.push_back({edge < 16 ? 2 : 1, edge, 3, 4});
  return shapes;
}

class EveryRow : public ::testing::TestWithParam<Row> {};

INSTANTIATE_TEST_SUITE_P(Kernels, EveryRow, ::testing::ValuesIn(kRows),
                         [](const auto& row) { return row.param.name; });

TEST_P(EveryRow, MatchesTheReferenceAroundEachVectorEdge) {
  Random random(1);
  for (Problem problem : problems_of(GetParam(), edge_shapes())) {
    ASSERT_TRUE(check_every_plan(problem));
    problem.dtype = kFloats[random.between(1, 3)];
    const Arrangement side{.guard_first = random.one_in(2)};
    ASSERT_TRUE(check_every_plan(problem, {.source = side, .result = side, .others = side}));
  }
}

TEST_P(EveryRow, KeepsNanAndInfinityToTheirWindowsAndBreaksTiesInOrder) {
  Random random(2);
  for (Problem problem : problems_of(GetParam(), {{1, 2, 7, 41}, {1, 19, 5, 6}})) {
    for (const DType dtype : kFloats) {
      problem.dtype = dtype;
      Trial trial = random_trial(problem, random);
      for (const Values values : {Values::special, Values::ties}) {
        ASSERT_TRUE(check_every_plan(problem, {.seed = trial.seed, .values = values}));
      }
      ASSERT_TRUE(check_every_plan(problem, trial));
    }
  }
}

TEST_P(EveryRow, HoldsOnPlanesThatNeedSeveralTiles) {
  for (const Problem& problem : problems_of(GetParam(), {{1, 1, 9, 4099}, {1, 5, 131, 37}})) {
    ASSERT_TRUE(check_every_plan(problem));
  }
}

TEST(Kernels, TheTableReachesEveryTemplateOnEveryVectorTarget) {
  std::map<std::pair<std::string, std::string>, int> plans;
  const auto target = [](const Plan& plan) {
    return std::get<std::string>(plan.platform().figure("target"));
  };
  for (const Row& row : kRows) {
    for (const Problem& problem : problems_of(row, edge_shapes())) {
      for (const Plan& plan : every_plan(problem)) {
        ++plans[{plan.template_name(), target(plan)}];
        if (plan.platform() == cpu_targets().back()) continue;
        for (const std::string& name : templates_of(make_plan(problem, plan.platform()))) {
          if (name != "simt") plans.try_emplace({name, target(plan)}, 0);
        }
      }
    }
  }
  EXPECT_GT((plans[{"simt", "scalar"}]), 0);
  for (const auto& [way, count] : plans) EXPECT_GT(count, 0) << way.first << " on " << way.second;
}

TEST(Kernels, TheCheckNoticesAWrongValueAndAStrayWrite) {
  const Plan plan = make_plan({AvgPool{.kernel_size = {2}}, {1, 2, 6}});
  Example example(plan.problem(), {.values = Values::positive, .result = {Strides::sliced}});
  EXPECT_FALSE(example.verify());
  auto* result = static_cast<float*>(example.operands().output.data);
  for (const int at : {0, 1}) {
    ASSERT_TRUE(example.check(plan));
    result[at] *= 1 + 3e-6F;
    EXPECT_FALSE(example.verify());
  }
}

TEST(Kernels, LongWindowsKeepThePromisedAccuracy) {
  const Interpolate thumbnail{.size = {1, 2}, .mode = Mode::bilinear, .antialias = true};
  const Problem problems[] = {
      {AdaptiveAvgPool{{1}}, {1, 2, 150001}},
      {AdaptiveAvgPool{{2, 1}}, {1, 1, 100003, 2}},
      {AdaptiveAvgPool{{1, 1, 1}}, {1, 1, 40001, 2, 2}},
      {AdaptiveAvgPool{{1, 2}}, {1, 17, 90, 131}},
      {AvgPool{.kernel_size = {20001}, .stride = 7001, .padding = 9000}, {1, 3, 40000}},
      {thumbnail, {1, 1, 3, 40000}},
      {thumbnail, {1, 1, 40000, 3}},
      {.op = Interpolate{.size = {2, 60001}},
       .input_shape = {1, 2, 1, 2},
       .direction = Direction::backward},
      {.op = Interpolate{.size = {60001, 2}, .mode = Mode::bilinear},
       .input_shape = {1, 2, 2, 1},
       .direction = Direction::backward},
      {.op = AdaptiveMaxPool{{60001}}, .input_shape = {1, 2, 1}, .direction = Direction::backward},
  };
  for (Problem problem : problems) {
    for (const Layout layout : kLayouts) {
      problem.layout = layout;
      // Equal terms round the same way each time, which is the worst case for a running sum.
      Trial trial{.values = Values::positive};
      if (layout == Layout::channels_last) {
        const bool forward = problem.direction == Direction::forward;
        const Shape source = forward ? problem.input_shape : reference_output_shape(problem);
        trial.given.source.assign(element_count(source), 0.1);
      }
      EXPECT_TRUE(check_every_plan(problem, trial));
    }
  }
}

// The partial sums of a tall window would not fit scratch in all the columns of a wide one.
TEST(Kernels, ATinyThumbnailKeepsItsChannelsTogether) {
  const Interpolate thumbnail{.size = {3, 2}, .mode = Mode::lanczos, .antialias = true};
  const Problem large{thumbnail, {1, 3, 2700, 3900}, DType::uint8, Layout::channels_last};
  if (cpu_targets().size() > 1) {
    const Plan plan = make_plan(large, Platform("cpu", {{"cores", int64_t{1}}}));
    EXPECT_EQ(std::get<std::vector<int64_t>>(fact(plan, "tile")).back(), 3);
  }
  for (const Layout layout : kLayouts) {
    const Problem problem{Interpolate{.size = {1, 2}, .mode = Mode::bilinear, .antialias = true},
                          {1, layout == Layout::channels_last ? 3 : 1, 900,
                           layout == Layout::channels_last ? 851 : 2411},
                          DType::float32,
                          layout};
    EXPECT_TRUE(check_every_plan(problem));
    EXPECT_TRUE(check_every_plan(problem, {.source = {Strides::flipped}}));
  }
}

TEST(Kernels, CoordinatesTurnExactOnLongAxes) {
  for (const int64_t length : {65536, 65537}) {
    for (const Direction direction : kDirections) {
      EXPECT_TRUE(check_every_plan({.op = Interpolate{.size = {length}, .mode = Mode::cubic},
                                    .input_shape = {1, 1, 44100},
                                    .direction = direction}));
    }
  }
}

TEST(Kernels, AnInfinityPassesThroughTheLeastWeight) {
  // In float32, output 10 lies just off input 0, so input 2 has a weight near 1e-16.
  const Problem problem{Interpolate{.size = {63}, .mode = Mode::cubic}, {1, 1, 3}};
  const Trial trial{.given = {.source = {1, 1, std::numeric_limits<double>::infinity()}}};
  EXPECT_TRUE(std::isinf(Example(problem, trial).expected().values[10]));
  EXPECT_TRUE(check_every_plan(problem, trial));
}

class EveryFamily : public ::testing::TestWithParam<Family> {};

INSTANTIATE_TEST_SUITE_P(Kernels, EveryFamily,
                         ::testing::Values(Family::avg_pool, Family::adaptive_avg_pool,
                                           Family::max_pool, Family::adaptive_max_pool,
                                           Family::nearest, Family::filter, Family::onnx_resize));

TEST_P(EveryFamily, MatchesTheReferenceOnRandomProblemsAndStrides) {
  Random random(3);
  for (int round = 0; round < 300; ++round) {
    const Problem problem = random_problem(GetParam(), random);
    ASSERT_TRUE(check_every_plan(problem, random_trial(problem, random)));
  }
}

TEST_P(EveryFamily, ComputesAnyRegionOfTheOutputFromItsRegionOfTheInput) {
  Random random(4);
  for (int round = 0; round < 120; ++round) {
    Problem problem = random_problem(GetParam(), random);
    if (problem.direction == Direction::backward) continue;
    problem.output_region = random_region(problem, random);
    ASSERT_TRUE(check_every_plan(problem, random_trial(problem, random)));
  }
}

TEST_P(EveryFamily, TakesAnyTile) {
  Random random(5);
  int admitted = 0;
  for (int round = 0; round < 100; ++round) {
    const Problem problem = random_problem(GetParam(), random);
    const Work work = make_work(problem);
    Example example(problem, random_trial(problem, random));
    for (const Plan& plan : every_plan(problem)) {
      TileSize tile = result_extent(work);
      for (int64_t& size : tile) size = random.pick({size, random.between(1, size + 1)});
      const Admission admission =
          cpu::admit_named(plan.template_name(), {problem, work, plan.platform(), {}, tile});
      if (std::holds_alternative<Declined>(admission)) continue;
      ++admitted;
      ASSERT_TRUE(example.check(*std::get<Admitted>(admission).kernel))
          << "with the tile " << ::testing::PrintToString(tile) << " in place of that of\n"
          << plan.explain();
    }
  }
  EXPECT_GT(admitted, 50);
}

}  // namespace
}  // namespace tilefold::test
