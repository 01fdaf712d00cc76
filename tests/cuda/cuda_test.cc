// CUDA plans against the reference, on a GPU or on the stand-in of host/. Without a device, the
// tests are all skipped, or fail if TILEFOLD_REQUIRE_GPU is set.

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>
#include <list>
#include <stdexcept>
#include <string_view>
#include <thread>
#include <vector>

#include "cuda/runtime.h"
#include "cuda/workspace.h"
#include "device_call.h"
#include "plan/backends.h"
#include "simt_problems.h"

namespace tilefold::test {
namespace {

// A base class, so that the example exists before the call that copies its tensors.
struct WithExample {
  Example example;
};

struct DeviceRun : WithExample, DeviceCall {
  explicit DeviceRun(const Problem& problem, const Trial& trial = {},
                     std::string_view template_name = {})
      : WithExample{Example(problem, trial)},
        DeviceCall(make_plan(problem, Platform("cuda"), template_name), example.operands()) {}

  void drop_plan() { plan = make_plan({AvgPool{.kernel_size = {1}}, {1, 1, 1}}); }

  ::testing::AssertionResult check() {
    run_in_next_order();
    return example.verify() << plan.explain();
  }
  ::testing::AssertionResult check_twice() {
    const ::testing::AssertionResult repeats = run_twice();
    return repeats ? example.verify() << plan.explain() : repeats;
  }
};

std::vector<std::string_view> lane_templates(const Problem& problem) {
  return admitting(problem, Platform("cuda"), {"columns", "tiles", "teams"});
}

// With tables that the launch carries, and with some that the plan keeps.
Problem resize_to(int64_t width) {
  return {Interpolate{.size = {9, width}, .mode = Mode::bicubic}, {2, 8, 5, 7}};
}
constexpr int64_t kCarriedWidth = 16;
constexpr int64_t kKeptWidth = 1000;

TEST(Cuda, LeavesTheWorkspaceAloneWhereThePlanHasTheTables) {
  for (const int64_t width : {kCarriedWidth, kKeptWidth}) {
    DeviceRun run(resize_to(width));
    const size_t bytes = run.options.workspace_bytes;
    must(cudaMemsetAsync(run.options.workspace, 0xFF, bytes, run.stream));
    EXPECT_TRUE(run.check());
    std::vector<std::uint8_t> workspace(bytes);
    must(cudaMemcpy(workspace.data(), run.options.workspace, bytes, cudaMemcpyDeviceToHost));
    EXPECT_EQ(workspace, std::vector<std::uint8_t>(bytes, 0xFF));
  }
}

TEST(Cuda, SharesAPlansTablesAmongStreamsAndKeepsThemForItsQueuedRuns) {
  std::list<DeviceRun> runs;
  for (int64_t index = 0; index < 12; ++index) runs.emplace_back(resize_to(kKeptWidth + index / 3));
  clear_cache();
  for (DeviceRun& run : runs) {
    run.plan.run(run.operands, run.options);
    run.drop_plan();
  }
  for (DeviceRun& run : runs) {
    run.fetch();
    EXPECT_TRUE(run.example.verify());
  }
}

TEST(Cuda, RunsEveryLaneTemplateOnRandomProblems) {
  Random random(2);
  for (const Family family : kSimtFamilies) {
    for (int round = 0; round < 100 && family != Family::conv_transpose; ++round) {
      const Problem problem = random_lane_problem(family, random);
      const Trial trial = aligned(random_trial(problem, random));
      for (const std::string_view name : lane_templates(problem)) {
        ASSERT_TRUE(DeviceRun(problem, trial, name).check_twice());
      }
    }
  }
}

TEST(Cuda, RunsLanesWithTheSameBitsInEveryFrame) {
  for (const Problem& problem : lane_problems()) {
    for (const std::string_view name : lane_templates(problem)) {
      DeviceRun dense(problem, {}, name);
      DeviceRun cropped(problem, {.source = {Strides::cropped}, .result = {Strides::sliced}}, name);
      ASSERT_TRUE(dense.check());
      ASSERT_TRUE(cropped.check());
      ASSERT_EQ(dense.example.result().bits(), cropped.example.result().bits());
    }
  }
}

TEST(Cuda, KeepsTiesNansAndInfinitiesInTheirPlace) {
  for (const Problem& problem : lane_problems()) {
    for (const std::string_view name : lane_templates(problem)) {
      ASSERT_TRUE(DeviceRun(problem, {.values = Values::special}, name).check());
      ASSERT_TRUE(DeviceRun(problem, {.values = Values::ties}, name).check());
    }
  }
}

TEST(Cuda, MatchesTheReferenceOnRandomProblems) {
  Random random(1);
  for (const Family family : kSimtFamilies) {
    for (int round = 0; round < 200; ++round) {
      const Problem problem = random_problem(family, random);
      ASSERT_TRUE(DeviceRun(problem, random_trial(problem, random)).check_twice());
    }
  }
}

TEST(Cuda, RunsEveryFastPath) {
  for (const PathCase& entry : kPathCases) {
    for (const DType dtype : kFloats) {
      for (const Layout layout : kLayouts) {
        ASSERT_TRUE(DeviceRun(entry.problem(dtype, layout), {}, "simt").check());
        ASSERT_TRUE(DeviceRun(entry.problem(dtype, layout)).check());
      }
    }
  }
}

TEST(Cuda, RunsPacksAndTeamsWithTheSameBitsAtAnyAlignment) {
  for (const std::vector<Problem>& problems : {packed_problems(), long_window_problems()}) {
    for (const Problem& problem : problems) {
      const std::string_view name = "simt";
      DeviceRun aligned(problem, {}, name);
      DeviceRun misaligned(problem,
                           {.source = {.misaligned = true}, .result = {.misaligned = true}}, name);
      ASSERT_TRUE(aligned.check());
      ASSERT_TRUE(misaligned.check());
      ASSERT_EQ(aligned.example.result().bits(), misaligned.example.result().bits());
      ASSERT_TRUE(DeviceRun(problem, {.values = Values::special}, name).check());
      ASSERT_TRUE(DeviceRun(problem, {.values = Values::ties}, name).check());
    }
  }
}

TEST(Cuda, RunsLongAxesInSlabsAndByFormula) {
  const Interpolate doubled{.scale_factor = {2}, .mode = Mode::linear};
  const Interpolate shrunk{.size = {1}, .mode = Mode::linear, .antialias = true};
  for (const Direction direction : kDirections) {
    for (const Interpolate& op : {doubled, shrunk}) {
      const Problem problem{.op = op, .input_shape = {1, 1, 300'000}, .direction = direction};
      EXPECT_TRUE(DeviceRun(problem).check());
      EXPECT_TRUE(DeviceRun(problem, {}, "simt").check());
    }
  }
}

TEST(Cuda, CanBeCapturedInAGraphThatOutlivesThePlan) {
  for (const int64_t width : {kCarriedWidth, kKeptWidth}) {
    ASSERT_TRUE(DeviceRun(resize_to(width)).check());
    DeviceRun run(resize_to(width));
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t instance = nullptr;
    DeviceRun beside(resize_to(width + 2 * kKeptWidth));
    must(cudaStreamBeginCapture(run.stream, cudaStreamCaptureModeGlobal));
    run.plan.run(run.operands, run.options);
    beside.plan.run(beside.operands, beside.options);  // Its allocation must not spoil the capture.
    must(cudaStreamEndCapture(run.stream, &graph));
    run.fetch();
    EXPECT_TRUE(run.example.result().is_erased());
    size_t launches = 0;
    must(cudaGraphGetNodes(graph, nullptr, &launches));
    EXPECT_EQ(launches, width == kCarriedWidth ? 1 : 2);

    run.drop_plan();
    clear_cache();
    EXPECT_TRUE(DeviceRun(resize_to(kKeptWidth + 1)).check());
    must(cudaGraphInstantiate(&instance, graph, 0));
    must(cudaGraphLaunch(instance, run.stream));
    run.fetch();
    EXPECT_TRUE(run.example.verify());
    must(cudaGraphExecDestroy(instance));
    must(cudaGraphDestroy(graph));
  }
}

TEST(Cuda, RunsOnAThreadThatHasChosenNoDevice) {
  DeviceRun run({AvgPool{.kernel_size = {2, 2}}, {1, 2, 4, 4}});
  std::jthread([&] { run.plan.run(run.operands, run.options); }).join();
  run.fetch();
  EXPECT_TRUE(run.example.verify());
}

TEST(Cuda, RefusesAWorkspaceThatIsTooSmall) {
  DeviceRun run({AvgPool{.kernel_size = {2, 2}}, {1, 2, 4, 4}});
  --run.options.workspace_bytes;
  EXPECT_THROW(run.plan.run(run.operands, run.options), std::invalid_argument);
  run.fetch();
  EXPECT_TRUE(run.example.result().is_erased());
}

TEST(Cuda, NeedsAWorkspaceOnlyForARunThatUsesIt) {
  for (const int64_t width : {kCarriedWidth, kKeptWidth}) {
    DeviceRun usual(resize_to(width));
    EXPECT_EQ(fact(usual.plan, "always_needs_workspace"), Fact::Value(false));
    usual.options = {.stream = usual.stream};
    EXPECT_TRUE(usual.check());

    DeviceRun misaligned(resize_to(width), {.source = {.misaligned = true}});
    EXPECT_THROW(misaligned.plan.run(misaligned.operands, {.stream = misaligned.stream}),
                 cuda::MissingWorkspace);
    misaligned.fetch();
    EXPECT_TRUE(misaligned.example.result().is_erased());
  }
}

TEST(Cuda, PlansEachDeviceWithItsOwnFigures) {
  int devices = 0;
  must(cudaGetDeviceCount(&devices));
  for (int index = 0; index < devices; ++index) {
    cudaDeviceProp properties{};
    must(cudaGetDeviceProperties(&properties, index));
    EXPECT_EQ(platform_of_gpu({Device::Kind::cuda, index}).figure("cores"),
              Fact::Value(int64_t{properties.multiProcessorCount}));
  }
}

TEST(Cuda, RefusesADeviceForWhichTheBuildHasNoCode) {
  cudaDeviceProp properties{};
  must(cudaGetDeviceProperties(&properties, 0));
  if (std::string_view(properties.name) != "the host") GTEST_SKIP() << "needs the stand-in";
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_NO_THROW(cuda::require_device("avg_pool", 1));
    EXPECT_THROW(cuda::require_device("avg_pool", 2), std::runtime_error);
  }
}

TEST(Cuda, RunsOnTheOperandsDeviceAndKeepsTheCurrentOne) {
  int devices = 0;
  must(cudaGetDeviceCount(&devices));
  if (devices < 2) GTEST_SKIP() << "needs two GPUs";
  must(cudaSetDevice(1));
  DeviceRun run({AvgPool{.kernel_size = {2, 2}}, {1, 2, 4, 4}});
  must(cudaSetDevice(0));
  EXPECT_TRUE(run.check());
  int current = -1;
  must(cudaGetDevice(&current));
  EXPECT_EQ(current, 0);
}

}  // namespace
}  // namespace tilefold::test

int main(int argc, char** argv) {
  ::testing::InitGoogleTest(&argc, argv);
  int devices = 0;
  const cudaError_t status = cudaGetDeviceCount(&devices);
  if (status == cudaSuccess && devices > 0) return RUN_ALL_TESTS();
  const bool required = std::getenv("TILEFOLD_REQUIRE_GPU") != nullptr;
  std::cout << (required ? "[  FAILED  ]" : "[  SKIPPED ]")
            << " no GPU: " << cudaGetErrorString(status) << '\n';
  return required ? EXIT_FAILURE : EXIT_SUCCESS;
}
