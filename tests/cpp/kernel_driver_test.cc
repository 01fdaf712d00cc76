// The tile driver, with stages that record what they are asked for.
#include <gtest/gtest.h>

#include <numeric>
#include <vector>

#include "cpu/engine/driver.h"
#include "support/plans.h"

namespace tilefold::test {
namespace {

using cpu::StageCall;

// Each result is the sum of the sources from `reach` rows above it to `reach` rows below.
class RowSums final : public cpu::Stage {
 public:
  RowSums(int64_t height, int64_t reach) : height_(height), reach_(reach) {}

  Tile sources_of(const Tile& tile) const override {
    Tile sources = tile;
    sources[kHeight] = {greater(tile[kHeight].begin - reach_, 0),
                        lesser(tile[kHeight].end + reach_, height_)};
    return sources;
  }
  int64_t scratch_bytes(const Tile& /*tile*/, const Tile& /*sources*/) override { return 0; }
  int64_t element_bytes() const override { return sizeof(int); }

  void run(const StageCall& call) override {
    const Range rows = call.tile[kHeight];
    computed.push_back(rows);
    const auto at = [](const cpu::View& view, int64_t y, int64_t x) -> int& {
      return reinterpret_cast<int*>(view.data)[y * view.strides[kHeight] + x];
    };
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      for (int64_t x = 0; x < call.tile[kWidth].size(); ++x) {
        int sum = 0;
        for (int64_t row = greater(y - reach_, 0); row < lesser(y + reach_ + 1, height_); ++row) {
          sum += at(call.source.view, row - call.sources[kHeight].begin, x);
        }
        at(call.result.view, y - rows.begin, x) = sum;
      }
    }
  }

  std::vector<Range> computed;

 private:
  int64_t height_;
  int64_t reach_;
};

constexpr int64_t kRows = 24;
constexpr int64_t kColumns = 5;
constexpr TileSize kExtent{1, 1, kRows, kColumns, 1};

// With `transposed`, the driver must stage it.
cpu::Stager stager_of(std::vector<int>& values, bool transposed) {
  const Strided tensor{reinterpret_cast<std::byte*>(values.data()),
                       {0, 0, 0, transposed ? 1 : kColumns, transposed ? kRows : 1}};
  return {tensor, {1, 1, 1, kRows, kColumns}, Layout::channels_first, sizeof(int), kExtent};
}

TEST(Driver, ComputesAHaloOnce) {
  std::vector<int> source(kRows * kColumns, 1);
  std::vector<int> result(source.size());
  const cpu::Stager from = stager_of(source, false);
  const cpu::Stager to = stager_of(result, false);
  RowSums first(kRows, 0);
  RowSums second(kRows, 2);
  cpu::drive({.tiling = {kExtent, {1, 1, 8, kColumns, 1}}}, {&from, &to}, {},
             [&](const cpu::SweepPart& part) { part.through({&first, &second}); });
  EXPECT_EQ(first.computed, std::vector<Range>({{0, 10}, {10, 18}, {18, 24}}));
  EXPECT_EQ(result[0], 3);
  EXPECT_EQ(result[8 * kColumns], 5);
}

TEST(Driver, GivesAChainTheResultsOfItsStagesRunOneByOne) {
  const std::vector<int64_t> reaches{1, 3, 2};
  for (const bool transposed : {false, true}) {
    std::vector<int> source(kRows * kColumns);
    std::iota(source.begin(), source.end(), 0);
    std::vector<int> expected = source;
    for (const int64_t reach : reaches) {
      std::vector<int> before = expected;
      const cpu::Stager from = stager_of(before, transposed);
      const cpu::Stager to = stager_of(expected, transposed);
      RowSums stage(kRows, reach);
      cpu::drive({.tiling = {kExtent, kExtent}}, {&from, &to}, {},
                 [&](const cpu::SweepPart& part) { part.through({&stage}); });
    }
    for (const int64_t rows : {1, 2, 7, 24}) {
      for (const int64_t columns : {2, 5}) {
        std::vector<int> result(source.size());
        const cpu::Stager from = stager_of(source, transposed);
        const cpu::Stager to = stager_of(result, transposed);
        const cpu::Sweep sweep{
            .tiling = {kExtent, {1, 1, rows, columns, 1}},
            .cores = 3,
            .fastest_first = {kHeight, kWidth, kDepth, kPlanes, kChannels, cpu::kGroups},
            .tiles_per_task = 5};
        FreshThreads threads(3);
        cpu::drive(sweep, {&from, &to}, {.executor = &threads}, [&](const cpu::SweepPart& part) {
          RowSums first(kRows, reaches[0]);
          RowSums second(kRows, reaches[1]);
          RowSums third(kRows, reaches[2]);
          part.through({&first, &second, &third});
        });
        EXPECT_EQ(result, expected) << rows << "x" << columns;
      }
    }
  }
}

}  // namespace
}  // namespace tilefold::test
