// A fuzzer of problem, plan and run. It draws a valid call, and then often spoils some of its
// shapes, arguments or platform figures. The call must be refused with `std::invalid_argument`, or
// give the reference's result.
//
// FUZZ_SECONDS says how long it runs, and FUZZ_SEED repeats one round. Each round first writes its
// seed and call to fuzz_plans.last, which is what a crash or a hang leaves behind.

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <iostream>
#include <map>
#include <random>

#include "ops/work.h"
#include "support/plans.h"
#include "support/problems.h"

namespace tilefold::test {
namespace {

constexpr unsigned kHangSeconds = 120;
constexpr int64_t kMostElements = 100000;

// Replaces one part of a problem with a value that may well be invalid.
class Spoiler {
 public:
  explicit Spoiler(Random& random) : random_(random) {}

  // The reference's loops are too plain for huge windows and factors.
  bool used_extremes() const { return used_extremes_; }

  void spoil(Problem& problem) {
    if (random_.one_in(2)) return std::visit([&](auto& op) { spoil_options(op); }, problem.op);
    spoil_one(problem.input_shape, problem.input_shape, problem.weight_shape, problem.dtype,
              problem.direction);
  }

  int64_t number() {
    if (random_.one_in(2)) return random_.between(-1, 12);
    used_extremes_ = true;
    if (random_.one_in(6)) return random_.pick({INT64_MAX, INT64_MIN, INT64_MIN + 1});
    return (int64_t{1} << random_.pick<int64_t>({31, 32, 40, random_.between(4, 62)})) +
           random_.between(-1, 1);
  }

 private:
  template <class... Parts>
  void spoil_one(Parts&... parts) {
    int64_t countdown = random_.between(0, sizeof...(parts) - 1);
    ((countdown-- == 0 ? change(parts) : void()), ...);
  }

  void spoil_options(AvgPool& op) {
    spoil_one(op.kernel_size, op.stride, op.padding, op.padding_after, op.dilation, op.ceil_mode,
              op.divisor_override);
  }
  void spoil_options(MaxPool& op) {
    spoil_one(op.kernel_size, op.stride, op.padding, op.padding_after, op.dilation, op.ceil_mode);
  }
  void spoil_options(AdaptiveAvgPool& op) { change(op.output_size); }
  void spoil_options(AdaptiveMaxPool& op) { change(op.output_size); }
  void spoil_options(Interpolate& op) {
    spoil_one(op.size, op.scale_factor, op.mode, op.align_corners, op.half_pixel_centers);
  }
  void spoil_options(auto& decision) { spoil_one(decision.size, decision.mode); }
  void spoil_options(ResizeImage& op) { change(op.size); }
  void spoil_options(WarpLabels& op) { change(op.size); }
  void spoil_options(GridSample& op) { change(op.size); }
  void spoil_options(Preprocess& op) { spoil_one(op.size, op.crop); }
  void spoil_options(ConvTranspose& op) {
    spoil_one(op.stride, op.padding, op.padding_after, op.output_padding, op.groups, op.dilation,
              op.output_size);
  }
  void spoil_options(InterpolateConv& op) {
    spoil_one(op.size, op.scale_factor, op.mode, op.padding, op.dilation, op.groups);
  }
  void spoil_options(InterpolateTaps& op) {
    spoil_one(op.size, op.scale_factor, op.mode, op.kernel_size, op.padding, op.dilation);
  }

  void change(bool& flag) { flag = !flag; }
  void change(int64_t& value) { value = number(); }
  void change(double& factor) {
    used_extremes_ = true;
    factor =
        random_.pick({0.0, -1.0, 1e-300, 1e300, HUGE_VAL, std::nan(""), 9 * random_.fraction()});
  }
  void change(DType& dtype) { dtype = static_cast<DType>(random_.between(0, 13)); }
  void change(Mode& mode) { mode = static_cast<Mode>(random_.between(0, 9)); }
  void change(Direction& direction) { direction = kDirections[random_.between(0, 1)]; }
  void change(Shape& shape) {
    if (!shape.empty()) shape[static_cast<int>(random_.between(0, shape.size() - 1))] = number();
  }
  template <class Value>
  void change(PerAxis<Value>& list) {
    const int64_t axes =
        list.axes() > 0 && !random_.one_in(8) ? list.axes() : random_.between(1, 3);
    const int64_t changed = random_.between(0, axes - 1);
    PerAxis<Value> spoiled;
    for (int axis = 0; axis < axes; ++axis) {
      Value value = list.value_or(axis, 1);
      if (axis == changed) change(value);
      spoiled.push_back(value);
    }
    list = spoiled;
  }

  Random& random_;
  bool used_extremes_ = false;
};

Platform random_platform(Random& random) {
  const Platform usual(random.pick({"cpu", "cpu", "cpu", "cpu", "cuda", "ascend950"}));
  std::vector<Fact> figures;
  for (const Fact& figure : usual.figures()) {
    if (figure.name == "target") {
      const int64_t target = random.between(0, std::ssize(cpu_targets()) - 1);
      figures.push_back({figure.name, cpu_targets()[target].figure("target")});
    } else if (!std::holds_alternative<std::string>(figure.value) && random.one_in(5)) {
      figures.push_back(
          {figure.name, random.pick<Fact::Value>({std::monostate(), Spoiler(random).number(),
                                                  int64_t{1} << random.between(0, 24)})});
    }
  }
  return Platform(usual.name(), figures);
}

bool is_small(const Shape& shape) {
  int64_t elements = 1;
  for (const int64_t extent : shape) elements = saturating_product(elements, greater(extent, 1));
  return elements <= kMostElements;
}

// Without a reference, the guard pages and the sanitizers still watch.
void run_unchecked(const Plan& plan, const RunOptions& options) {
  const Problem& problem = plan.problem();
  const Tensor input(problem.dtype, plan.input_shape());
  const Tensor output(problem.dtype, plan.output_shape());
  std::optional<Tensor> other;
  Operands operands{.input = input.view(), .output = output.view()};
  const Work work = make_work(problem);
  const auto* maximum = std::get_if<Maximum>(&work.kind);
  if (!problem.weight_shape.empty()) {
    operands.weight = other.emplace(problem.dtype, problem.weight_shape).view();
  } else if (maximum != nullptr && problem.direction == Direction::backward) {
    operands.saved_indices = other.emplace(DType::int64, plan.input_shape()).view();
  } else if (maximum != nullptr && maximum->with_indices) {
    operands.indices = other.emplace(DType::int64, plan.output_shape()).view();
  }
  plan.run(operands, options);
  EXPECT_TRUE(output.only_elements_written());
}

// Says how far the call got.
const char* fuzz(std::uint64_t seed) {
  Random random(seed);
  const auto family = static_cast<Family>(random.between(0, 7));
  Problem problem = random_problem(family, random);
  Spoiler spoiler(random);
  const int spoiled_parts = random.pick({0, 0, 1, 1, 2, 3});
  for (int part = 0; part < spoiled_parts; ++part) spoiler.spoil(problem);
  if (spoiled_parts == 0 && family != Family::conv_transpose &&
      problem.direction == Direction::forward && random.one_in(4)) {
    problem.output_region = random_region(problem, random);
  }
  const std::string call = "FUZZ_SEED=" + std::to_string(seed) + ": " + notation(problem);
  std::ofstream("fuzz_plans.last") << call << '\n';
  SCOPED_TRACE(call);

  std::optional<Plan> plan;
  Platform platform;
  try {
    platform = random_platform(random);
  } catch (const std::invalid_argument&) {
    return "bad platform";
  }
  try {
    plan = make_plan(problem, platform);
    const std::vector<std::string> names = templates_of(*plan);
    if (random.one_in(2)) {
      plan = make_plan(problem, platform, names[random.between(0, std::ssize(names) - 1)]);
    }
  } catch (const std::invalid_argument& error) {
    EXPECT_TRUE(plan || spoiled_parts > 0 || platform.name() != "cpu") << error.what();
    if (!plan) return "refused";
  }
  EXPECT_FALSE(plan->explain().empty());
  if (platform.name() == "cuda" || !is_small(plan->input_shape()) ||
      !is_small(plan->output_shape()) || !is_small(problem.weight_shape)) {
    return "planned only";
  }

  FreshThreads lent(3);
  const RunOptions options{.executor = random.one_in(2) ? &lent : nullptr,
                           .threads = random.pick({0, 1, 2})};
  EXPECT_NO_THROW({
    if (spoiler.used_extremes()) {
      run_unchecked(*plan, options);
    } else {
      EXPECT_TRUE(check(*plan, random_trial(problem, random), options));
    }
  });
  return spoiler.used_extremes() ? "run" : "run and compared";
}

TEST(Fuzz, ACallIsRefusedOrGivesTheReferenceResult) {
  if (const char* seed = std::getenv("FUZZ_SEED")) {
    std::cout << fuzz(std::stoull(seed)) << '\n';
    return;
  }
  const char* seconds = std::getenv("FUZZ_SECONDS");
  const auto end = std::chrono::steady_clock::now() +
                   std::chrono::seconds(seconds != nullptr ? std::stoll(seconds) : 10);
  Random seeds(std::random_device{}());
  std::map<std::string, int64_t> outcomes;
  std::pair<std::clock_t, std::uint64_t> slowest;
  while (std::chrono::steady_clock::now() < end && !HasFailure()) {
    alarm(kHangSeconds);
    const std::uint64_t seed = seeds.bits();
    const std::clock_t start = std::clock();
    ++outcomes[fuzz(seed)];
    slowest = std::max(slowest, {std::clock() - start, seed});
  }
  alarm(0);
  for (const auto& [outcome, count] : outcomes) std::cout << outcome << ": " << count << '\n';
  std::cout << "slowest: FUZZ_SEED=" << slowest.second << ", "
            << slowest.first * 1000 / CLOCKS_PER_SEC << " ms\n";
  EXPECT_GT(outcomes["run and compared"], 0);
}

}  // namespace
}  // namespace tilefold::test
