#include "plan/cache.h"

#include <pthread.h>

#include <list>
#include <mutex>
#include <unordered_map>

namespace tilefold {
namespace {

using PlanPointer = std::shared_ptr<const detail::PlanData>;

// Covers what usually differs between calls; equality decides the rest.
std::uint64_t hash_of(const Problem& problem) {
  std::uint64_t hash = problem.op.index();
  const auto mix = [&hash](auto value) {
    hash = (hash ^ static_cast<std::uint64_t>(value)) * 0x9E3779B97F4A7C15U;
  };
  for (const int64_t extent : problem.input_shape) mix(extent);
  for (const int64_t extent : problem.weight_shape) mix(extent);
  mix(problem.dtype);
  mix(problem.layout);
  mix(problem.direction);
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
    mix(problem.output_region[axis].begin);
    std::visit(
        [&](const auto& op) {
          if constexpr (requires { op.kernel_size; }) mix(op.kernel_size[axis]);
          if constexpr (requires { op.output_size; }) mix(op.output_size[axis]);
          if constexpr (requires { op.size; }) mix(op.size[axis]);
        },
        problem.op);
  }
  return hash;
}

int64_t table_bytes_of(const detail::PlanData& plan) {
  const auto& kernel = plan.decision.admitted.kernel;
  return kernel ? kernel->table_bytes() : 0;
}

struct Cache {
  std::mutex mutex;
  std::list<PlanPointer> newest_first;
  std::unordered_multimap<std::uint64_t, std::list<PlanPointer>::iterator> by_hash;
  int64_t table_bytes = 0;

  void drop_oldest() {
    const auto oldest = std::prev(newest_first.end());
    auto entry = by_hash.equal_range(hash_of((*oldest)->problem)).first;
    while (entry->second != oldest) ++entry;
    by_hash.erase(entry);
    table_bytes -= table_bytes_of(**oldest);
    newest_first.pop_back();
  }
};

// Never destroyed, since other threads may still plan while the process exits.
Cache& cache() {
  static Cache* const instance = [] {
    // A child process must not inherit the mutex locked.
    const auto unlock = [] { cache().mutex.unlock(); };
    pthread_atfork([] { cache().mutex.lock(); }, unlock, unlock);
    return new Cache;
  }();
  return *instance;
}

}  // namespace

PlanPointer find_cached_plan(const Problem& problem, const Platform& platform,
                             std::string_view forced_template) {
  Cache& plans = cache();
  const std::uint64_t hash = hash_of(problem);
  const std::scoped_lock lock(plans.mutex);
  const auto [first, last] = plans.by_hash.equal_range(hash);
  for (auto entry = first; entry != last; ++entry) {
    const PlanPointer& plan = *entry->second;
    if (plan->problem == problem && plan->platform == platform &&
        plan->forced_template == forced_template) {
      plans.newest_first.splice(plans.newest_first.begin(), plans.newest_first, entry->second);
      return plan;
    }
  }
  return nullptr;
}

void cache_plan(PlanPointer plan) {
  Cache& plans = cache();
  const std::uint64_t hash = hash_of(plan->problem);
  std::list<PlanPointer> entry{std::move(plan)};  // Allocated first, so a failure changes nothing.
  const std::scoped_lock lock(plans.mutex);
  plans.by_hash.emplace(hash, entry.begin());
  plans.table_bytes += table_bytes_of(*entry.front());
  plans.newest_first.splice(plans.newest_first.begin(), entry);
  while (std::ssize(plans.newest_first) > kMaxCachedPlans ||
         plans.table_bytes > kMaxCachedTableBytes) {
    plans.drop_oldest();
  }
}

}  // namespace tilefold
