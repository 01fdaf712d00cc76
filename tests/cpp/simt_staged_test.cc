// The two fast paths that a device runs through shared memory.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>
#include <vector>

#include "portable/dispatch.h"
#include "simt_launcher.h"
#include "simt_problems.h"

namespace tilefold::test {
namespace {

// It compiles only the bodies that these tests reach.
struct StagingLauncher {
  void tasks(const portable::FillTables& body) const { SerialLauncher().tasks(body); }
  void tasks(const auto& /*body*/) const { FAIL() << "not staged"; }
  void teams(const auto& /*body*/) const { FAIL() << "not staged"; }

  void blocks(const auto& body) const {
    if (writers == portable::kBlockThreads) return SerialLauncher().blocks(body);
    Memory shared = memory_of(body.grid.shared_bytes);
    int threads = portable::kBlockThreads;
    body(0, bytes_of(shared),
         [&](const auto& step) { in_step(std::exchange(threads, writers))(step); });
  }

  // With fewer than all, only these threads of the first block take the second step.
  int writers = portable::kBlockThreads;
};

class StagedKernel final : public Kernel {
 public:
  StagedKernel(const Problem& problem, const portable::Options& options,
               StagingLauncher launcher = {})
      : schedule_(make_work(problem), options), launcher_(launcher) {}

  void run(const Buffers& buffers, const RunOptions& /*options*/) const override {
    Memory tables = memory_of(schedule_.table_bytes);
    portable::run_slabs(schedule_, buffers, bytes_of(tables), launcher_);
  }

 private:
  portable::TaskSchedule schedule_;
  StagingLauncher launcher_;
};

std::vector<Problem> staged_problems(DType dtype) {
  std::vector<Problem> problems;
  for (const Layout layout : kLayouts) {
    for (const PathCase& entry : kPathCases) {
      if (entry.path != "segments" && entry.path != "row_per_thread") continue;
      problems.push_back(entry.problem(dtype, layout));
    }
    // Several blocks, and the most channels that a row may hold.
    problems.push_back(
        {AdaptiveAvgPool{{5, 4}}, {2, 31, 2, 35}, dtype, layout, Direction::backward});
    problems.push_back(
        {AdaptiveAvgPool{{50, 2}}, {3, 3, 40, 5}, dtype, layout, Direction::backward});
  }
  return problems;
}

// The sign of a NaN depends on the order in which a compiler hands a sum its operands.
std::vector<std::uint64_t> bits_with_one_nan(const Example& example, DType dtype) {
  std::vector<std::uint64_t> bits = example.result().bits();
  std::ranges::replace_if(
      bits, [&](auto one) { return std::isnan(decode(dtype, one)); }, UINT64_MAX);
  return bits;
}

TEST(StagedPaths, GiveTheBitsOfThePlainOnes) {
  Random random(7);
  for (const DType dtype : kFloats) {
    for (const Problem& problem : staged_problems(dtype)) {
      Example example(problem, random_trial(problem, random));
      ASSERT_TRUE(example.check(make_plan(problem, {}, "simt")));
      const auto plain = bits_with_one_nan(example, dtype);
      for (const portable::Options& options :
           {portable::Options{}, {.wide = true, .table_budget = 100}}) {
        ASSERT_TRUE(example.check(StagedKernel(problem, options)));
        ASSERT_EQ(bits_with_one_nan(example, dtype), plain) << notation(problem);
      }
    }
  }
}

TEST(StagedPaths, HaveAWarpWriteAdjacentResults) {
  constexpr int kWarp = 32;
  for (const Problem& problem : staged_problems(DType::float32)) {
    Example example(problem, {.values = Values::positive});
    const Buffers buffers = example.buffers();
    const std::span results(reinterpret_cast<float*>(buffers.result.data),
                            make_work(problem).result_elements());
    std::ranges::fill(results, 0.0F);
    StagedKernel(problem, {}, {.writers = kWarp}).run(buffers, {});
    for (size_t at = 0; at < std::min<size_t>(results.size(), 2 * kWarp); ++at) {
      ASSERT_EQ(results[at] != 0, at < kWarp) << at << " in " << notation(problem);
    }
  }
}

}  // namespace
}  // namespace tilefold::test
