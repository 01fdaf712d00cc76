// The lane kernels, on the host, a block at a time and with their threads seated as on a device.

#include <gtest/gtest.h>

#include <map>
#include <optional>

#include "cuda/lanes/dispatch.h"
#include "portable/dispatch.h"
#include "simt_launcher.h"
#include "simt_problems.h"

namespace tilefold::test {
namespace {

namespace lanes = portable::lanes;

class LaneKernel final : public Kernel {
 public:
  LaneKernel(lanes::Program program, bool carries)
      : program_(std::move(program)), carries_(carries) {}

  void run(const Buffers& buffers, const RunOptions& /*options*/) const override {
    const portable::TaskSchedule& schedule = program_.schedule;
    ASSERT_FALSE(schedule.is_wide_for(buffers));
    Memory tables = memory_of(schedule.table_bytes);
    Memory scratch = memory_of(program_.scratch_bytes());
    const SerialLauncher launcher;
    for (int64_t slab = 0; slab < schedule.slabs(); ++slab) {
      portable::fill_tables(schedule, slab, bytes_of(tables), false, launcher);
      const lanes::LaunchTables memory =
          carries_ ? lanes::LaunchTables(schedule) : lanes::LaunchTables(bytes_of(tables));
      const lanes::Launch launch(program_, buffers, slab, memory);
      lanes::with_element_type(program_, [&](auto element) {
        lanes::run_lanes<decltype(element)>(launch, bytes_of(scratch), launcher);
      });
    }
  }

 private:
  lanes::Program program_;
  bool carries_;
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
                                        const lanes::Limits& limits, bool may_carry = true) {
  const lanes::Offer offer = form.offer(make_work(problem), limits);
  const auto* program = std::get_if<lanes::Program>(&offer);
  if (program == nullptr) return {};
  const bool carries = may_carry && lanes::LaunchTables::can_carry(program->schedule);
  EXPECT_TRUE(example.check(LaneKernel(*program, carries))) << form.name;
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

TEST(Lanes, GiveTheSameBitsInEveryFrameWhereverTheTablesLie) {
  for (const Problem& problem : lane_problems()) {
    Example dense(problem);
    Example cropped(problem, {.source = {Strides::cropped}, .result = {Strides::sliced}});
    int forms = 0;
    for (const Form& form : kForms) {
      const auto bits = checked_bits(form, problem, dense, kLargeDevice);
      ASSERT_EQ(checked_bits(form, problem, cropped, kLargeDevice, false), bits)
          << notation(problem);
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

TEST(Lanes, ListNoWeightsWhereAllTapsShareOne) {
  const auto weight = [](const Operator& op, Direction direction = Direction::forward) {
    const Problem problem{.op = op, .input_shape = {1, 4, 12, 12}, .direction = direction};
    Example example(problem, {.values = Values::special});
    checked_bits(kForms[0], problem, example, kSmallDevice);
    const auto program =
        std::get<lanes::Program>(lanes::offer_columns(make_work(problem), kSmallDevice));
    const std::optional<float> even = std::get<lanes::Strips>(program.form).even_weight;
    for (const portable::TableLayout& layout : program.schedule.layouts) {
      EXPECT_EQ(layout.form == portable::Weights::none, even.has_value()) << notation(problem);
    }
    return even;
  };
  for (const Direction direction : kDirections) {
    EXPECT_EQ(weight(AvgPool{.kernel_size = {3, 3}, .stride = 1, .padding = 1}, direction),
              1.0F / 9);
    // Backward, no window covers the gaps.
    EXPECT_EQ(weight(AvgPool{.kernel_size = {2, 2}, .stride = 5}, direction), 0.25F);
    EXPECT_EQ(weight(AvgPool{.kernel_size = {2, 2}, .divisor_override = -8}, direction), -0.125F);
    EXPECT_EQ(weight(AdaptiveAvgPool{{6, 3}}, direction), 0.125F);
    EXPECT_EQ(weight(AdaptiveAvgPool{{5, 6}}, direction), std::nullopt);
    EXPECT_EQ(weight(AvgPool{.kernel_size = {3, 3}, .stride = 2, .ceil_mode = true}, direction),
              std::nullopt);
    EXPECT_EQ(
        weight(AvgPool{.kernel_size = {3, 3}, .padding = 1, .count_include_pad = false}, direction),
        std::nullopt);
  }
  EXPECT_EQ(weight(Interpolate{.size = {30, 7}}, Direction::backward), 1.0F);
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
