// The task bodies, on the host, in each of the ways in which a device may come to run them.

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <limits>

#include "cpu/kernels/simt_template.h"
#include "plan/cache.h"
#include "portable/task_schedule.h"
#include "simt_problems.h"

namespace tilefold::test {
namespace {

using portable::Options;

Admitted admit(const Problem& problem, const Options& options = {}) {
  return cpu::admit_simt_with({problem, make_work(problem), Platform()}, options);
}

std::vector<std::uint64_t> checked_bits(Example& example, const Problem& problem,
                                        const Options& options = {}) {
  EXPECT_TRUE(example.check(*admit(problem, options).kernel));
  return example.result().bits();
}

template <class Index>
void expect_divides(Index divisor, Random& random) {
  constexpr Index kMax = std::numeric_limits<Index>::max();
  const portable::Divider<Index> divider(divisor);
  const Index last = kMax / divisor * divisor;
  const auto some = static_cast<Index>(random.bits() % (kMax / divisor) + 1) * divisor;
  for (const Index dividend :
       {Index{0}, Index{1}, divisor - 1, divisor, some - 1, some, last - 1, last, kMax}) {
    Index quotient = dividend;
    ASSERT_EQ(divider.peel(quotient), dividend % divisor) << dividend << " / " << divisor;
    ASSERT_EQ(quotient, dividend / divisor) << dividend << " / " << divisor;
  }
}

template <class Index>
void expect_divides_at_edges() {
  Random random(1);
  for (Index divisor = 1; divisor <= 3000; ++divisor) expect_divides(divisor, random);
  for (int shift = 1; shift < std::numeric_limits<Index>::digits; ++shift) {
    const Index power = Index{1} << shift;
    for (const Index divisor : {power - 1, power, power + 1, power - 1 + power}) {
      expect_divides(divisor, random);
    }
    for (int trial = 0; trial < 100; ++trial) {
      expect_divides<Index>(power + static_cast<Index>(random.bits() % power), random);
    }
  }
}

TEST(Divider, AgreesWithDivisionIn32Bits) { expect_divides_at_edges<int32_t>(); }
TEST(Divider, AgreesWithDivisionIn64Bits) { expect_divides_at_edges<int64_t>(); }

TEST(FastPaths, AreChosenByTheirConditions) {
  for (const PathCase& entry : kPathCases) {
    const Problem problem = entry.problem(DType::float32, Layout::channels_first);
    const Fact::Value path = std::string(entry.path);
    EXPECT_EQ(fact(make_plan(problem, {}, "simt"), "path"), path) << notation(problem);
    EXPECT_EQ(fact(make_plan(problem, Platform("cuda"), "simt"), "path"), path);
    // A device has tuned kernels for all of them.
    EXPECT_NE(make_plan(problem, Platform("cuda")).template_name(), "simt") << notation(problem);
  }
}

TEST(FastPaths, ServeOnlyTheBackwardPassOfAdaptiveAveragesInAPlane) {
  const auto path = [](const Operator& op, const Shape& shape, Direction direction) {
    return portable::path_name(make_work({.op = op, .input_shape = shape, .direction = direction}));
  };
  EXPECT_EQ(path(AdaptiveAvgPool{{7}}, {2, 3, 9}, Direction::backward), "one_row");
  EXPECT_EQ(path(AdaptiveAvgPool{{7}}, {2, 3, 9}, Direction::forward), "general");
  EXPECT_EQ(path(AdaptiveMaxPool{{7}}, {2, 3, 9}, Direction::backward), "general");
  EXPECT_EQ(path(AdaptiveAvgPool{{2, 7, 4}}, {2, 3, 5, 1, 9}, Direction::backward), "general");
}

TEST(FastPaths, MatchTheReferenceInEveryTypeLayoutAndIndexWidth) {
  Random random(2);
  for (const PathCase& entry : kPathCases) {
    for (const DType dtype : kFloats) {
      for (const Layout layout : kLayouts) {
        const Problem problem = entry.problem(dtype, layout);
        Example example(problem, random_trial(problem, random));
        checked_bits(example, problem);
        checked_bits(example, problem, {.wide = true, .table_budget = 100});
      }
    }
  }
}

TEST(FastPaths, MatchTheGeneralPath) {
  for (const PathCase& entry : kPathCases) {
    const Problem problem = entry.problem(DType::float32, Layout::channels_first);
    Example example(problem, {.values = Values::positive});
    const auto fast = checked_bits(example, problem);
    const auto general = checked_bits(example, problem, {.fast_paths = false});
    for (size_t at = 0; at < fast.size(); ++at) {
      const double wanted = decode(problem.dtype, general[at]);
      ASSERT_NEAR(decode(problem.dtype, fast[at]), wanted, 2e-6 * wanted) << notation(problem);
    }
  }
}

TEST(FastPaths, KeepTheirAccuracyOverLongRuns) {
  for (const PathCase& entry : {PathCase{"one_row", 1, 1, 30001, 1},
                                {"one_row", 1, 1, 1, 30001},
                                {"tall_two_columns", 2, 3, 20001, 2},
                                {"wide_gradient", 2, 1, 1, 30001}}) {
    const Problem problem = entry.problem(DType::float32, Layout::channels_first);
    EXPECT_EQ(portable::path_name(make_work(problem)), entry.path);
    const std::vector<double> tenths(6 * entry.rows * entry.columns, 0.1);
    Example example(problem, {.given = {.source = tenths}});
    checked_bits(example, problem);
  }
}

// The least budget leaves no room for listed weights, so it reaches the formulas.
TEST(Bodies, MatchTheReferenceWithAnyIndexWidthAndSlabs) {
  Random random(3);
  int with_slabs = 0;
  int with_formulas = 0;
  for (const Family family : kSimtFamilies) {
    for (int round = 0; round < 150; ++round) {
      const Problem problem = random_problem(family, random);
      const Work work = make_work(problem);
      if (work.result_elements() == 0) continue;
      Example example(problem, random_trial(problem, random));
      checked_bits(example, problem);
      checked_bits(example, problem, {.wide = true});
      const Options small{.table_budget = random.pick({4, 50, 200})};
      checked_bits(example, problem, small);
      const portable::TaskSchedule schedule(work, small);
      with_slabs += schedule.slabs() > 1 ? 1 : 0;
      with_formulas += schedule.layouts[2].form == portable::Weights::formula ? 1 : 0;
    }
  }
  EXPECT_GT(with_slabs, 100);
  EXPECT_GT(with_formulas, 20);
}

TEST(Bodies, GiveTheSameBitsWithPacksAndWithout) {
  for (const Problem& problem : packed_problems()) {
    Example example(problem);
    const auto packed = checked_bits(example, problem);
    EXPECT_EQ(checked_bits(example, problem, {.wide = true}), packed) << notation(problem);
    EXPECT_EQ(checked_bits(example, problem, {.table_budget = 600}), packed) << notation(problem);
    Example special(problem, {.values = Values::special});
    checked_bits(special, problem);
  }
}

TEST(Bodies, CopyPacksOfAnyElementSizeAndFillWhatLiesOutside) {
  const OnnxResize crop{
      .coordinate_transformation_mode = OnnxResize::Transformation::tf_crop_and_resize,
      .roi_start = -0.3,
      .roi_end = 1.2,
      .extrapolation_value = 7};
  for (const DType dtype : {DType::int8, DType::float16, DType::uint32, DType::int64}) {
    for (const Layout layout : kLayouts) {
      const Problem problem{
          Interpolate{.size = {6, 32}, .onnx = crop}, {1, 16, 4, 9}, dtype, layout};
      Example example(problem);
      checked_bits(example, problem);
    }
  }
}

TEST(Bodies, ReachElementsBeyond32BitOffsets) {
  constexpr int64_t kStride = (int64_t{1} << 31) + 1;
  constexpr size_t kBytes = kStride + 2;
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  auto* input = static_cast<std::uint8_t*>(memory);
  input[1] = 3;
  input[kStride] = 9;
  std::array<std::uint8_t, 2> output{};
  make_plan({MaxPool{.kernel_size = {2}}, {2, 2}, DType::uint8}, {}, "simt")
      .run({input, DType::uint8, {2, 2}, {kStride, 1}}, {output.data(), DType::uint8, {2, 1}});
  munmap(memory, kBytes);
  EXPECT_EQ(output, (std::array<std::uint8_t, 2>{3, 9}));
}

TEST(Schedules, Use64BitsOnlyForLargeTensors) {
  const auto bits = [](int64_t width) {
    const Problem problem{AvgPool{.kernel_size = {2}}, {2, 1 << 10, width}};
    return std::get<int64_t>(fact(make_plan(problem, Platform("cuda")), "index_bits"));
  };
  EXPECT_EQ(bits((1 << 20) - 1), 32);
  EXPECT_EQ(bits(1 << 20), 64);
}

TEST(Schedules, KeepTablesSmallOnHugeAxes) {
  constexpr int64_t kHuge = 3'000'000'000;
  for (const auto& [input, output] : std::vector<std::pair<int64_t, int64_t>>{
           {kHuge, 1}, {1, kHuge}, {kHuge, kHuge / 3}, {kHuge, 200'000}}) {
    for (const Direction direction : kDirections) {
      const Interpolate resize{.size = {output}, .mode = Mode::lanczos, .antialias = true};
      const Problem problem{.op = resize, .input_shape = {1, 1, input}, .direction = direction};
      EXPECT_LE(make_plan(problem, Platform("cuda")).workspace_bytes(), (2 << 20) + 1024);
    }
  }
}

Platform h100() {
  return Platform("cuda", {{"cores", int64_t{132}}, {"threads_per_core", int64_t{2048}}});
}

int64_t threads_of(const Plan& plan) { return std::get<int64_t>(fact(plan, "threads_per_task")); }

TEST(CudaPolicy, GivesLongWindowsOfEqualWeightsATeamInTheGeneralBodies) {
  const auto threads = [](const Problem& problem) {
    return threads_of(make_plan(problem, h100(), "simt"));
  };
  const AdaptiveAvgPool global{{1, 1}};
  EXPECT_EQ(threads({global, {64, 256, 56, 56}}), 32);
  EXPECT_EQ(threads({global, {2, 256, 56, 56}}), 256);
  EXPECT_EQ(threads({global, {2, 256, 56, 56}, DType::float64, Layout::channels_last}), 64);
  EXPECT_EQ(threads({global, {64, 2048, 7, 7}}), 1);
  const AdaptiveMaxPool largest{{1, 1}};
  EXPECT_EQ(threads({largest, {2, 8, 56, 56}}), 256);
  EXPECT_EQ(threads({largest, {2, 8, 56, 56}, DType::int8}), 1);
  EXPECT_EQ(
      threads({.op = largest, .input_shape = {2, 8, 56, 56}, .direction = Direction::backward}), 1);
  EXPECT_EQ(threads({AvgPool{.kernel_size = {13, 13}, .stride = 1}, {8, 64, 56, 56}}), 1);
  const Interpolate thumbnail{.size = {2, 2}, .mode = Mode::bilinear, .antialias = true};
  EXPECT_EQ(threads({thumbnail, {1, 3, 99, 99}}), 1);
}

TEST(CudaPolicy, GivesEachClassOfCallsItsTemplate) {
  const auto chosen = [](const Problem& problem) {
    return make_plan(problem, h100()).template_name();
  };
  const Shape shape{64, 64, 56, 56};
  const AdaptiveAvgPool global{{1, 1}};
  const MaxPool halving{.kernel_size = {2, 2}};
  EXPECT_EQ(chosen({halving, shape}), "columns");
  EXPECT_EQ(chosen({.op = halving, .input_shape = shape, .direction = Direction::backward}),
            "columns");
  EXPECT_EQ(chosen({AvgPool{.kernel_size = {13, 13}, .stride = 1}, shape}), "tiles");
  EXPECT_EQ(chosen({global, {64, 2048, 7, 7}}), "teams");
  EXPECT_EQ(chosen({.op = Interpolate{.size = {999, 999}, .mode = Mode::bilinear},
                    .input_shape = {1, 3, 4, 4},
                    .direction = Direction::backward}),
            "teams");
  EXPECT_EQ(chosen({global, shape, DType::float64}), "simt");
  EXPECT_EQ(chosen({MaxPool{.kernel_size = {2, 2}, .dilation = 2}, shape}), "simt");
}

TEST(CudaPolicy, GivesAHugeWindowManyBlocks) {
  const Plan plan = make_plan({AdaptiveAvgPool{{1, 1}}, {1, 3, 4000, 4000}}, h100());
  EXPECT_EQ(threads_of(plan), 256 * portable::kBlockThreads);
}

TEST(CudaPolicy, PassesSmallTablesAndCountsLargerOnesInTheCache) {
  const auto expect_in = [](const char* place, int64_t size, DType dtype = DType::float32) {
    const Problem problem{Interpolate{.size = {size}, .mode = Mode::linear}, {1, 4, 9}, dtype};
    const Plan plan = make_plan(problem, h100());
    EXPECT_EQ(std::get<std::string>(fact(plan, "tables_in")), place) << notation(problem);
    const int64_t bytes = std::get<int64_t>(fact(plan, "table_bytes"));
    EXPECT_GE(plan.workspace_bytes(), bytes);
    EXPECT_EQ(find_cached_plan(problem, h100(), {})->decision.admitted.kernel->table_bytes(),
              std::string_view(place) == "plan" ? bytes : 0);
  };
  expect_in("parameters", 128);
  expect_in("plan", 128, DType::float64);
  expect_in("plan", 200);
  expect_in("plan", 100'000);
  expect_in("workspace", 1'000'000);
}

TEST(CudaPolicy, RefusesToRunOnADeviceThatIsNotThere) {
  const Problem problem{AvgPool{.kernel_size = {2}}, {1, 1, 4}};
  Example example(problem);
  Operands operands = example.operands();
  const Plan plan = make_plan(problem, Platform("cuda"));
  EXPECT_THROW(plan.run(operands), std::invalid_argument);
  operands.input.device = {Device::Kind::cuda, 4096};
  EXPECT_THROW(plan.run(operands), std::invalid_argument);
  operands.output.device = operands.input.device;
  EXPECT_THROW(plan.run(operands), std::runtime_error);
  EXPECT_TRUE(example.result().is_erased());
}

}  // namespace
}  // namespace tilefold::test
