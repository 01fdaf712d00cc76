// Large windows, steep ratios, long rows and large views: the calls that small random problems
// miss.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <set>

#include "cpu/engine/copier.h"
#include "ops/integers.h"
#include "support/plans.h"
#include "support/problems.h"
#include "support/reference_axes.h"

namespace tilefold::test {
namespace {

std::string passes_of(const Plan& plan) {
  const auto found = std::ranges::find(plan.facts(), "passes", &Fact::name);
  return found != plan.facts().end() ? std::get<std::string>(found->value) : "";
}

// A plan for each schedule of each template, whatever its price, on each vector target.
std::vector<Plan> every_schedule(const Problem& problem) {
  constexpr int kMostSchedules = 9;
  std::vector<Plan> plans;
  for (const Plan& cheapest : every_plan(problem)) {
    std::set<std::string> seen;
    for (int index = 0; index < kMostSchedules && !passes_of(cheapest).empty(); ++index) {
      const std::string name = cheapest.template_name() + ":" + std::to_string(index);
      try {
        const Plan plan = make_plan(problem, cheapest.platform(), name);
        if (!seen.insert(passes_of(plan)).second) break;
        plans.push_back(plan);
      } catch (const std::invalid_argument&) {
        continue;  // That schedule needs too much memory.
      }
    }
  }
  return plans;
}

// The same plan with caches so small that it has many tiles.
Plan in_small_tiles(const Plan& plan, const std::string& name) {
  const Platform platform("cpu", {{"target", plan.platform().figure("target")},
                                  {"l1_bytes", int64_t{256}},
                                  {"l2_bytes", int64_t{2048}},
                                  {"cores", int64_t{7}}});
  return make_plan(plan.problem(), platform, name);
}

Problem overlapping_windows(Random& random) {
  const int axes = random.pick({1, 2, 2, 3});
  const int64_t longest = axes == 1 ? 300 : axes == 2 ? 30 : 11;
  const auto draw = [&]<class Pool>(Pool pool, Shape& shape) {
    for (int axis = 0; axis < axes; ++axis) {
      const int64_t input = random.between(longest / 2, longest);
      const int64_t dilation = random.pick({1, 1, 1, 2, 3});
      const int64_t kernel = random.between(6, input + 2);
      const int64_t span = (kernel - 1) * dilation + 1;
      const int64_t least = greater(span - input + 4, 0) / 2;
      shape.push_back(input);
      pool.kernel_size.push_back(kernel);
      pool.stride.push_back(random.pick({1, 1, 1, 2, 3}));
      pool.dilation.push_back(dilation);
      pool.padding.push_back(random.between(least, greater(span / 2, least)));
      pool.padding_after.push_back(random.between(least, span - 1));
    }
    pool.ceil_mode = random.one_in(3);
    return pool;
  };
  Problem problem{.op = {},
                  .input_shape = {random.pick({1, 2}), random.pick({1, 1, 3, axes == 3 ? 2 : 17})},
                  .dtype = kFloats[random.pick({0, 0, 1, 2, 3})],
                  .layout = random.pick({Layout::channels_first, Layout::channels_last})};
  if (random.one_in(2)) {
    problem.op = draw(MaxPool{.return_indices = random.one_in(2)}, problem.input_shape);
    if (random.one_in(3)) problem.dtype = static_cast<DType>(random.between(4, 11));
  } else {
    problem.op = draw(AvgPool{.count_include_pad = random.one_in(2)}, problem.input_shape);
    if (random.one_in(2)) problem.direction = Direction::backward;
  }
  return problem;
}

TEST(Extremes, OverlappingWindowsMatchTheReferenceInEverySchedule) {
  Random random(1);
  std::string passes;
  for (int round = 0; round < 150; ++round) {
    Problem problem = overlapping_windows(random);
    if (problem.direction == Direction::forward && random.one_in(5)) {
      problem.output_region = random_region(problem, random);
    }
    Example example(problem, random_trial(problem, random));
    for (const Plan& plan : every_schedule(problem)) {
      ASSERT_TRUE(example.check(plan));
      passes += passes_of(plan);
    }
    for (const Plan& plan : every_plan(problem)) {
      if (plan.template_name() == "simt") continue;
      ASSERT_TRUE(example.check(in_small_tiles(plan, plan.template_name())));
    }
  }
  for (const char* pass : {"slide D", "slide H", "slide W", "ladder W"}) {
    EXPECT_TRUE(cpu_targets().size() == 1 || passes.find(pass) != std::string::npos) << pass;
  }
}

TEST(Extremes, SlidingSumsKeepTheirAccuracyAndTheirBitsOnAnyCores) {
  for (const Direction direction : kDirections) {
    for (const Layout layout : kLayouts) {
      const Problem problem{AvgPool{.kernel_size = {1501}, .stride = 1, .padding = 750},
                            {1, layout == Layout::channels_last ? 9 : 1, 2600},
                            DType::float32,
                            layout,
                            direction};
      // Equal terms round the same way each time, which is the worst case for a running sum.
      const std::vector<double> tenths(element_count(problem.input_shape), 0.1);
      Example equal(problem, {.given = {.source = tenths}});
      for (const Plan& plan : every_schedule(problem)) ASSERT_TRUE(equal.check(plan));

      const Problem planes{AvgPool{.kernel_size = {41, 37}, .stride = 1, .padding = 18},
                           {1, layout == Layout::channels_last ? 17 : 1, 190, 150},
                           DType::float32,
                           layout,
                           direction};
      Example example(planes);
      ASSERT_TRUE(example.check(make_plan(planes, Platform("cpu", {{"cores", int64_t{1}}}))));
      const std::vector<std::uint64_t> bits = example.result().bits();
      ASSERT_TRUE(example.check(make_plan(planes, Platform("cpu", {{"cores", int64_t{23}}}))));
      EXPECT_EQ(example.result().bits(), bits);
    }
  }
}

TEST(Extremes, RowsOfFewPlanesMatchTheReferenceInEverySchedule) {
  Random random(2);
  int gathers = 0;
  for (int round = 0; round < 400; ++round) {
    Problem problem = random_problem(
        random.pick({Family::filter, Family::filter, Family::nearest, Family::onnx_resize,
                     Family::adaptive_avg_pool, Family::adaptive_max_pool, Family::max_pool}),
        random);
    for (int axis = 0; axis < problem.input_shape.size() - spatial_axes(problem); ++axis) {
      problem.input_shape[axis] = lesser(problem.input_shape[axis], 2);
    }
    Example example(problem, random_trial(problem, random));
    for (const Plan& plan : every_schedule(problem)) {
      ASSERT_TRUE(example.check(plan));
      gathers += passes_of(plan).find("gather") != std::string::npos ? 1 : 0;
    }
  }
  EXPECT_TRUE(cpu_targets().size() == 1 || gathers > 100) << gathers;
}

TEST(Extremes, LongRowsAtAnAperiodicRatioMatchTheReference) {
  Random random(5);
  for (const Mode mode : {Mode::linear, Mode::cubic}) {
    for (const Direction direction : kDirections) {
      for (const auto& [input, output] : {std::pair{50021, 70001}, std::pair{70001, 30011}}) {
        const Problem problem{
            Interpolate{.size = {output}, .mode = mode, .align_corners = random.one_in(2)},
            {1, random.pick({1, 2}), input},
            random.pick({DType::float32, DType::float64}),
            Layout::channels_last,
            direction};
        Example example(problem, {.values = Values::special});
        for (const Plan& plan : every_schedule(problem)) {
          if (passes_of(plan) != "gather W") continue;
          ASSERT_TRUE(example.check(plan));
        }
      }
    }
  }
}

TEST(Extremes, LongAntialiasedRowsMatchTheReference) {
  Random random(6);
  int gathers = 0;
  for (const Mode mode : {Mode::linear, Mode::cubic}) {
    for (const Direction direction : kDirections) {
      // At a whole ratio, some taps lie exactly on the curve's zeros.
      for (const int output : {65273, 23335, 11003}) {
        const Problem problem{Interpolate{.size = {output}, .mode = mode, .antialias = true},
                              {1, random.pick({1, 2}), 70005},
                              random.pick({DType::float32, DType::float64}),
                              Layout::channels_last,
                              direction};
        Example example(problem, {.values = Values::special});
        for (const Plan& plan : every_schedule(problem)) {
          if (passes_of(plan) != "gather W") continue;
          ASSERT_TRUE(example.check(plan));
          ++gathers;
        }
      }
    }
  }
  EXPECT_TRUE(cpu_targets().size() == 1 || gathers >= 12) << gathers;
}

TEST(Extremes, ManyRowsAreTakenInBandsWithNoneLeftOut) {
  // Bands of 16 rows or more are shortened by one, and a NaN has a maximum's block done again.
  for (const int64_t rows : {127, 128, 135, 141}) {
    for (const Operator& op : {Operator(MaxPool{.kernel_size = {3}, .stride = 2}),
                               Operator(AvgPool{.kernel_size = {3}, .stride = 2})}) {
      EXPECT_TRUE(check_every_plan({op, {1, rows, 67}}, {.values = Values::special}));
    }
  }
}

TEST(Extremes, DiagonalsReachNothingOutsideARow) {
  // Rows that share a vector, fill one, or end in a short one; windows that begin before the row.
  for (const int64_t width : {5, 14, 16, 35}) {
    for (const int stride : {1, 2}) {
      for (const auto& [side, dilation] : {std::pair{2, 1}, std::pair{5, 1}, std::pair{3, 2}}) {
        const Shape shape{1, 5, 6, width};
        const Trial trial{.values = Values::special};
        for (const bool indices : {false, true}) {
          const MaxPool op{.kernel_size = side,
                           .stride = stride,
                           .padding = side / 2,
                           .dilation = dilation,
                           .return_indices = indices};
          EXPECT_TRUE(check_every_plan({op, shape}, trial));
        }
        for (const Direction direction : kDirections) {
          const AvgPool op{.kernel_size = side, .stride = stride, .padding = side / 2};
          EXPECT_TRUE(check_every_plan(
              {op, shape, DType::bfloat16, Layout::channels_first, direction}, trial));
        }
      }
    }
  }
}

TEST(Extremes, PrefetchingTheNextTileChangesNoResult) {
  for (const std::string vendor : {"amd", "intel"}) {
    const Platform prefetching("cpu", {{"cores", int64_t{1}},
                                       {"l2_bytes", int64_t{1} << 20},
                                       {"l3_bytes", int64_t{1} << 20},
                                       {"vendor", vendor}});
    for (const Layout layout : kLayouts) {
      for (const Direction direction : {Direction::forward, Direction::backward}) {
        const Problem problem{AvgPool{.kernel_size = 3, .stride = 2, .padding = 1},
                              {1, 24, 131, 127},
                              DType::float32,
                              layout,
                              direction};
        EXPECT_TRUE(Example(problem).check(make_plan(problem, prefetching)));
      }
    }
  }
}

TEST(Extremes, MatchingIndicesGivesTheSameBitsInAnyTile) {
  const Platform many_tiles("cpu", {{"l2_bytes", int64_t{4096}}, {"cores", int64_t{29}}});
  for (const Shape& shape : {Shape{2, 9, 13, 21}, Shape{1, 83, 17, 9}, Shape{2, 37, 9, 10, 11}}) {
    for (const auto& [side, stride] : {std::pair{3, 1}, std::pair{3, 2}, std::pair{2, 5}}) {
      for (const Layout layout : kLayouts) {
        Problem problem{
            MaxPool{.kernel_size = side, .stride = stride, .padding = 1, .return_indices = true},
            shape, DType::float32, layout};
        const Trial trial{.given = {.indices = Example(problem).expected().indices}};
        problem.direction = Direction::backward;
        ASSERT_TRUE(check_every_plan(problem));
        if (cpu_targets().size() == 1) continue;
        Example example(problem, trial);
        ASSERT_TRUE(example.check(make_plan(problem, {}, "match")));
        const std::vector<std::uint64_t> bits = example.result().bits();
        ASSERT_TRUE(example.check(make_plan(problem, many_tiles, "match")));
        EXPECT_EQ(example.result().bits(), bits);
      }
    }
  }
}

TEST(Extremes, StreamsOfOverlappingWindowsKeepTheOrderOfTheirSums) {
  if (cpu_targets().size() == 1) GTEST_SKIP() << "scatter needs vectors";
  const Platform many_tiles(
      "cpu", {{"l1_bytes", int64_t{512}}, {"l2_bytes", int64_t{1024}}, {"cores", int64_t{29}}});
  for (const Shape& shape : {Shape{1, 9, 13, 11}, Shape{1, 1, 61, 203}, Shape{1, 2, 9, 20, 31}}) {
    Problem problem{MaxPool{.kernel_size = 3, .stride = 1, .padding = 1, .return_indices = true},
                    shape};
    // Unlike random indices, these are all valid, which is when streams are used.
    const Trial trial{.given = {.indices = Example(problem).expected().indices}};
    problem.direction = Direction::backward;
    Example example(problem, trial);
    ASSERT_TRUE(example.check(make_plan(problem, {}, "scatter")));
    const std::vector<std::uint64_t> bits = example.result().bits();
    ASSERT_TRUE(example.check(make_plan(problem, many_tiles, "scatter")));
    EXPECT_EQ(example.result().bits(), bits);
  }
}

TEST(Extremes, WindowsPastATilesMemoryMatchTheReference) {
  const Interpolate thumbnail{.size = {2, 3}, .mode = Mode::bicubic, .antialias = true};
  const Problem problems[] = {
      {thumbnail, {1, 1, 600, 700}},
      {Interpolate{.size = {2, 2, 2}, .mode = Mode::trilinear, .antialias = true},
       {1, 1, 70, 70, 90}},
      {Interpolate{.size = {3}, .mode = Mode::linear, .antialias = true}, {1, 1, 100003}},
      {.op = Interpolate{.size = {5}, .mode = Mode::cubic, .antialias = true},
       .input_shape = {1, 1, 30011},
       .direction = Direction::backward},
      {.op = MaxPool{.kernel_size = {31, 29}, .stride = 4},
       .input_shape = {1, 2, 70, 61},
       .direction = Direction::backward},
      {.op = MaxPool{.kernel_size = {31, 29}, .stride = 4},
       .input_shape = {1, 2, 70, 61},
       .dtype = DType::bfloat16,
       .layout = Layout::channels_last,
       .direction = Direction::backward},
      {AdaptiveMaxPool{{1, 1}, true}, {1, 1, 601, 701}},
      {AdaptiveMaxPool{{2, 1}, true}, {1, 3, 301, 201}, DType::int16, Layout::channels_last},
      {AdaptiveMaxPool{{3}, true}, {1, 1, 100004}, DType::float64},
  };
  for (const Problem& problem : problems) {
    for (const Strides strides : {Strides::dense, Strides::transposed}) {
      Example example(problem, {.values = Values::ties, .source = {strides}});
      for (const Plan& plan : every_plan(problem)) {
        if (plan.template_name() == "simt") continue;
        ASSERT_TRUE(example.check(plan));
      }
    }
  }
}

// Between values of 2^31, a float32 coordinate would be wrong by a thousand.
TEST(Extremes, Int32HasExactCoordinates) {
  for (const Layout layout : kLayouts) {
    const Interpolate resize{.size = {36, 12}, .mode = Mode::linear, .align_corners = true};
    EXPECT_TRUE(check_every_plan({resize, {2, 9, 18, 6}, DType::int32, layout}));
  }
}

TEST(Extremes, LargeViewsGiveTheBitsOfDenseArrays) {
  const Problem problems[] = {
      {Interpolate{.size = {13, 17}}, {1, 3, 200, 330}, DType::uint8, Layout::channels_last},
      {Interpolate{.size = {40, 300}, .mode = Mode::bilinear}, {1, 1, 310, 500}},
      {Interpolate{.size = {4, 6, 5}, .mode = Mode::trilinear}, {1, 2, 37, 41, 43}, DType::float16},
      {AvgPool{.kernel_size = {3, 3}, .stride = 2}, {3, 2, 150, 170}, DType::float64},
  };
  for (const Problem& problem : problems) {
    const Plan plan = make_plan(problem);
    Example dense(problem);
    ASSERT_TRUE(dense.check(plan));
    for (const Strides strides : {Strides::other_layout, Strides::cropped, Strides::sliced,
                                  Strides::flipped, Strides::transposed}) {
      Example view(problem, {.source = {strides}, .result = {strides}});
      ASSERT_TRUE(view.check(plan));
      EXPECT_EQ(view.result().bits(), dense.result().bits());
    }
  }
}

// An array of this shape with its axes in any order, and with any steps, gaps and directions.
struct RandomView {
  RandomView(const std::vector<int64_t>& counts, int64_t element_bytes, bool dense, Random& random)
      : strides(counts.size()) {
    std::vector<size_t> order(counts.size());
    std::iota(order.begin(), order.end(), 0);
    for (size_t at = order.size(); at > 1 && !dense && random.one_in(2); --at) {
      std::swap(order[random.between(0, 1) % order.size()], order[at - 1]);
    }
    int64_t stride = element_bytes;
    int64_t last = 0;
    for (const size_t axis : order) {
      if (!dense) stride *= random.pick({1, 1, 1, 1, 2, 3});
      const bool flipped = !dense && random.one_in(3);
      strides[axis] = flipped ? -stride : stride;
      (flipped ? first : last) += stride * (counts[axis] - 1);
      stride *= counts[axis] + (!dense && random.one_in(4) ? 1 : 0);
    }
    bytes = first + last + element_bytes;
  }

  std::vector<int64_t> strides;
  int64_t first = 0;
  int64_t bytes = 0;
};

TEST(Extremes, StridedCopiesMoveEachElementAndNothingElse) {
  Random random(3);
  for (int round = 0; round < 1200; ++round) {
    const int64_t element_bytes = random.pick({1, 2, 4, 8});
    std::vector<int64_t> counts;
    for (int64_t budget = 3000; counts.size() < 4 && budget > 1; budget /= counts.back()) {
      counts.push_back(lesser(random.pick<int64_t>({2, 3, 4, random.between(1, 70), 290}), budget));
    }
    const bool inward = !random.one_in(4);
    const RandomView from(counts, element_bytes, !inward, random);
    const RandomView to(counts, element_bytes, inward, random);
    const Tensor source(DType::uint8, {from.bytes}, {.guard_first = random.one_in(2)});
    auto* const bytes = static_cast<std::byte*>(source.view().data);
    for (int64_t at = 0; at < from.bytes; ++at) bytes[at] = static_cast<std::byte>(at % 251 + 1);

    std::vector<cpu::CopyAxis> axes;
    int64_t elements = 1;
    for (size_t axis = 0; axis < counts.size(); ++axis) {
      axes.push_back(
          {counts[axis], from.strides[axis] / element_bytes, to.strides[axis] / element_bytes});
      elements *= counts[axis];
    }
    std::vector<std::byte> expected(to.bytes + 64);
    for (int64_t element = 0; element < elements; ++element) {
      int64_t rest = element;
      int64_t read_at = from.first;
      int64_t written_at = to.first;
      for (size_t axis = 0; axis < counts.size(); rest /= counts[axis++]) {
        read_at += rest % counts[axis] * from.strides[axis];
        written_at += rest % counts[axis] * to.strides[axis];
      }
      std::memcpy(&expected[written_at], bytes + read_at, element_bytes);
    }
    for (const cpu::Target target : cpu::available_targets()) {
      if (target == cpu::Target::scalar) continue;
      std::vector<std::byte> result(expected.size());
      cpu::Copier::of_bits(target, element_bytes)(bytes + from.first, result.data() + to.first,
                                                  axes);
      ASSERT_TRUE(result == expected) << "in round " << round << " on " << cpu::name_of(target);
    }
  }
}

int64_t log_uniform(int64_t most, Random& random) {
  return static_cast<int64_t>(std::pow(static_cast<double>(most) + 1, random.fraction()));
}

// A small random problem, with sizes and windows of up to millions of elements.
Problem enlarged(Problem problem, Random& random) {
  const int axes = spatial_axes(problem);
  const int leading = problem.input_shape.size() - axes;
  const int64_t longest = axes == 1 ? 3'000'000 : axes == 2 ? 5000 : 300;
  for (int axis = 0; axis < leading; ++axis) {
    problem.input_shape[axis] = random.pick<int64_t>({1, 3, log_uniform(200, random)});
  }
  Extents outputs;
  Extents kernels;
  Extents strides;
  Extents paddings;
  Extents dilations;
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t input = random.pick({log_uniform(longest, random), random.between(1, longest)});
    problem.input_shape[leading + axis] = input;
    outputs.push_back(random.pick({log_uniform(longest, random), random.between(1, longest)}));
    // Overlapping windows past this length are a stated limit.
    const int64_t kernel = lesser(log_uniform(input, random), 30'000);
    const int64_t dilation =
        random.pick<int64_t>({1, 1, 1, 2, log_uniform(30'000 / kernel, random)});
    kernels.push_back(kernel);
    strides.push_back(random.pick<int64_t>({1, kernel, log_uniform(kernel, random)}));
    dilations.push_back(dilation);
    paddings.push_back(((kernel - 1) * dilation + 1) / 2);
  }
  std::visit(
      [&](auto& op) {
        if constexpr (requires { op.output_size; }) op.output_size = outputs;
        if constexpr (requires { op.onnx; }) {
          op.size = outputs;
          op.scale_factor = {};
          op.recompute_scale_factor = false;
        }
        if constexpr (requires { op.ceil_mode; }) {
          op.kernel_size = kernels;
          op.stride = strides;
          op.padding = paddings;
          op.dilation = dilations;
          op.padding_after = {};
          op.auto_padding = AutoPadding::none;
        }
      },
      problem.op);
  return problem;
}

// An axis of 2^40 results with 2^28 partial sums each: the sanitized build sees any overflow.
TEST(Extremes, PartialSumsOfAHugeAxisAreCountedWithoutOverflow) {
  const Problem problem{.op = AvgPool{.kernel_size = {3, 1},
                                      .stride = 1,
                                      .padding = {1, 0},
                                      .dilation = {(int64_t{1} << 31) + 1, 1}},
                        .input_shape = {1, 23, (int64_t{1} << 40) - 1, 39},
                        .layout = Layout::channels_last,
                        .direction = Direction::backward};
  for (const Platform& platform : cpu_targets())
    EXPECT_EQ(make_plan(problem, platform).output_shape(), problem.input_shape);
}

TEST(Extremes, NoLargeCallFallsToScalarCode) {
  Random random(4);
  int large = 0;
  for (int round = 0; round < 4000; ++round) {
    const auto family = static_cast<Family>(round % (static_cast<int>(Family::onnx_resize) + 1));
    Problem problem = random_problem(family, random);
    if (!random.one_in(4)) problem = enlarged(problem, random);
    const Platform& platform = cpu_targets()[round % greater(std::ssize(cpu_targets()) - 1, 1)];
    const Plan plan = make_plan(problem, platform);
    const int64_t elements =
        greater(element_count(plan.input_shape()), element_count(plan.output_shape()));
    if (elements <= 8192 || elements > int64_t{1} << 28) continue;
    ++large;
    EXPECT_TRUE(platform == cpu_targets().back() || plan.template_name() != "simt")
        << notation(problem) << "\n"
        << plan.explain();
  }
  EXPECT_GT(large, 2000);
}

}  // namespace
}  // namespace tilefold::test
