#include "support/plans.h"

#include <algorithm>
#include <thread>

#include "cpu/engine/target.h"

namespace tilefold::test {

const std::vector<Platform>& cpu_targets() {
  static const std::vector<Platform> kPlatforms = [] {
    std::vector<Platform> platforms;
    for (const cpu::Target target : cpu::available_targets()) {
      platforms.push_back(Platform("cpu", {{"target", std::string(cpu::name_of(target))}}));
    }
    return platforms;
  }();
  return kPlatforms;
}

std::vector<std::string> templates_of(const Plan& plan) {
  std::vector<std::string> names{plan.template_name()};
  for (const Refusal& refusal : plan.refusals()) names.push_back(refusal.template_name);
  return names;
}

std::vector<Plan> every_plan(const Problem& problem) {
  std::vector<Plan> plans;
  for (const Platform& platform : cpu_targets()) {
    const Plan chosen = make_plan(problem, platform);
    if (element_count(chosen.output_shape()) == 0) return {chosen};
    for (const std::string& name : templates_of(chosen)) {
      const bool is_scalar = name == "simt" || name == "general";
      if (is_scalar && platform != cpu_targets().back()) continue;
      try {
        plans.push_back(make_plan(problem, platform, name));
      } catch (const std::invalid_argument&) {
        if (name == chosen.template_name()) throw;
      }
    }
  }
  return plans;
}

::testing::AssertionResult check_every_plan(const Problem& problem, const Trial& trial) {
  try {
    const std::vector<Plan> plans = every_plan(problem);
    if (plans.empty()) throw std::logic_error("no template admits it");
    Example example(problem, trial);
    for (const Plan& plan : plans) {
      ::testing::AssertionResult verdict = example.check(plan);
      if (!verdict) return verdict;
    }
  } catch (const std::exception& error) {
    return ::testing::AssertionFailure() << notation(problem) << " threw: " << error.what();
  }
  return ::testing::AssertionSuccess();
}

void FreshThreads::run(int count, const std::function<void(int)>& task) {
  EXPECT_LE(count, threads_);
  std::vector<std::jthread> workers;
  workers.reserve(count);
  for (int index = 0; index < count; ++index) workers.emplace_back(std::cref(task), index);
  started_ += count;
}

}  // namespace tilefold::test
