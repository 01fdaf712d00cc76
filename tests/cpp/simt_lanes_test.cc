// The lane kernels, on the host, a block at a time and with their threads seated as on a device.

#include <gtest/gtest.h>

#include <map>

#include "simt/dispatch.h"
#include "simt/lanes/dispatch.h"
#include "simt_problems.h"

namespace tilefold::test {
namespace {

namespace lanes = simt::lanes;

using Memory = std::vector<simt::Pack<std::byte, simt::kPackBytes>>;

// Filled with NaNs, so that reading what nothing wrote shows.
Memory memory_of(int64_t bytes) {
  Memory::value_type filler{};
  filler.lanes.fill(std::byte{0xFF});
  return Memory(ceil_divide(bytes, simt::kPackBytes), filler);
}

std::byte* bytes_of(Memory& memory) { return reinterpret_cast<std::byte*>(memory.data()); }

auto in_step(int threads) {
  return [threads](const auto& step) {
    for (int thread = 0; thread < threads; ++thread) step(thread);
  };
}

struct SerialLauncher {
  void tasks(const auto& body) const {
    for (int64_t task = 0; task < body.grid.tasks(); ++task) body(task);
  }

  template <class Body>
  void teams(const Body& body) const {
    std::vector<typename Body::Partial> partials(simt::kBlockThreads);
    for (int64_t block = 0; block < simt::team_blocks(body); ++block) {
      simt::run_block(body, block, partials.data(), in_step(simt::kBlockThreads));
    }
  }

  void blocks(const auto& body) const {
    ASSERT_LE(body.grid.shared_bytes, 48 << 10);
    for (int32_t block = 0; block < body.grid.blocks; ++block) {
      Memory shared = memory_of(body.grid.shared_bytes);
      body(block, bytes_of(shared), in_step(body.grid.threads));
    }
  }
};

class LaneKernel final : public Kernel {
 public:
  explicit LaneKernel(lanes::Program program) : program_(std::move(program)) {}

  void run(const Buffers& buffers, const RunOptions& /*options*/) const override {
    const simt::TaskSchedule& schedule = program_.schedule;
    ASSERT_FALSE(schedule.is_wide_for(buffers));
    Memory tables = memory_of(schedule.table_bytes);
    Memory scratch = memory_of(program_.scratch_bytes());
    const SerialLauncher launcher;
    for (int64_t slab = 0; slab < schedule.slabs(); ++slab) {
      simt::fill_tables(schedule, slab, bytes_of(tables), false, launcher);
      const lanes::Launch launch(program_, buffers, slab, bytes_of(tables));
      lanes::with_element_type(program_, [&](auto element) {
        lanes::run_lanes<decltype(element)>(launch, bytes_of(scratch), launcher);
      });
    }
  }

 private:
  lanes::Program program_;
};

struct Form {
  std::string_view name;
  lanes::Offer (*offer)(const Work&, const lanes::Limits&);
};

constexpr Form kForms[] = {{"columns", lanes::offer_columns},
                           {"tiles", lanes::offer_tiles},
                           {"teams", lanes::offer_teams}};

// A small device gets long strips and large tiles; a large one, small tiles and many pieces.
constexpr lanes::Limits kSmallDevice{.device_threads = 1};
constexpr lanes::Limits kLargeDevice{.device_threads = 1 << 18};

// The result's bits, or nothing if the form declines.
std::vector<std::uint64_t> checked_bits(const Form& form, const Problem& problem, Example& example,
                                        const lanes::Limits& limits) {
  const lanes::Offer offer = form.offer(make_work(problem), limits);
  const auto* program = std::get_if<lanes::Program>(&offer);
  if (program == nullptr) return {};
  EXPECT_TRUE(example.check(LaneKernel(*program))) << form.name;
  return example.result().bits();
}

TEST(Lanes, MatchTheReferenceOnRandomProblems) {
  Random random(6);
  std::map<std::string_view, int> runs;
  for (const Family family : kSimtFamilies) {
    for (int round = 0; round < 250 && family != Family::conv_transpose; ++round) {
      const Problem problem = random_lane_problem(family, random);
      if (make_work(problem).result_elements() == 0) continue;
      Example example(problem, aligned(random_trial(problem, random)));
      const lanes::Limits limits{.device_threads = random.pick({1, 64, 1 << 18}),
                                 .table_budget = random.pick({1 << 20, 1 << 20, 100})};
      for (const Form& form : kForms) {
        runs[form.name] += checked_bits(form, problem, example, limits).empty() ? 0 : 1;
      }
      ASSERT_FALSE(HasFailure());
    }
  }
  for (const Form& form : kForms) EXPECT_GT(runs[form.name], 50) << form.name;
}

TEST(Lanes, GiveTheSameBitsInEveryFrame) {
  for (const Problem& problem : lane_problems()) {
    Example dense(problem);
    Example cropped(problem, {.source = {Strides::cropped}, .result = {Strides::sliced}});
    int forms = 0;
    for (const Form& form : kForms) {
      const auto bits = checked_bits(form, problem, dense, kLargeDevice);
      ASSERT_EQ(checked_bits(form, problem, cropped, kLargeDevice), bits) << notation(problem);
      forms += bits.empty() ? 0 : 1;
    }
    EXPECT_GT(forms, 0) << notation(problem);
  }
}

TEST(Lanes, KeepTiesNansAndInfinitiesInTheirPlace) {
  for (const Problem& problem : lane_problems()) {
    for (const Values values : {Values::ties, Values::special}) {
      Example example(problem, {.values = values});
      const lanes::Limits& limits = values == Values::ties ? kLargeDevice : kSmallDevice;
      for (const Form& form : kForms) checked_bits(form, problem, example, limits);
      ASSERT_FALSE(HasFailure());
    }
  }
}

TEST(Lanes, KeepTheirAccuracyOverLongWindows) {
  for (const int64_t side : {40, 700}) {
    const Problem problem{AdaptiveAvgPool{{1, 1}}, {1, 1, side, side}};
    const std::vector<double> tenths(side * side, 0.1);
    Example example(problem, {.given = {.source = tenths}});
    EXPECT_EQ(checked_bits(kForms[1], problem, example, kLargeDevice).empty(), side == 700);
    EXPECT_FALSE(checked_bits(kForms[2], problem, example, kSmallDevice).empty());
    EXPECT_FALSE(checked_bits(kForms[2], problem, example, kLargeDevice).empty());
  }
}

}  // namespace
}  // namespace tilefold::test
