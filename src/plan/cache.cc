#include "plan/cache.h"

#include <pthread.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include <list>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "ops/messages.h"
#include "ops/options.h"
#include "tilefold/cache.h"

namespace tilefold {
namespace {

using PlanPointer = std::shared_ptr<const detail::PlanData>;

std::uint64_t hash_of(const Problem& problem) {
  std::uint64_t hash = tilefold::hash_of(problem.op);
  const auto mix = [&hash](auto value) {
    hash = (hash ^ static_cast<std::uint64_t>(value)) * 0x9E3779B97F4A7C15U;
  };
  for (const int64_t extent : problem.input_shape) mix(extent);
  for (const int64_t extent : problem.weight_shape) mix(extent);
  mix(problem.dtype);
  mix(problem.layout);
  mix(problem.direction);
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) mix(problem.output_region[axis].begin);
  return hash;
}

struct Entry {
  PlanPointer plan;
  int64_t bytes;
};

using Entries = std::list<Entry>;

int64_t bytes_of(const detail::PlanData& plan) {
  // A plan's description, facts and kernel, and what the PyTorch integration remembers about the
  // call.
  constexpr int64_t kBytesWithoutTables = int64_t{32} << 10;
  const auto& kernel = plan.decision.admitted.kernel;
  return kBytesWithoutTables + (kernel ? kernel->table_bytes() : 0);
}

struct Cache {
  std::mutex mutex;
  Entries newest_first;
  std::unordered_multimap<std::uint64_t, Entries::iterator> by_hash;
  int64_t bytes = 0;
  int64_t limit = int64_t{64} << 20;

  // Freeing a plan can be slow, so the caller lets go of `dropped` after the mutex.
  void shrink_to(int64_t wanted_bytes, Entries& dropped) {
    while (bytes > wanted_bytes) {
      const auto oldest = std::prev(newest_first.end());
      auto entry = by_hash.equal_range(hash_of(oldest->plan->problem)).first;
      while (entry->second != oldest) ++entry;
      by_hash.erase(entry);
      bytes -= oldest->bytes;
      dropped.splice(dropped.end(), newest_first, oldest);
    }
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
    const PlanPointer& plan = entry->second->plan;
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
  const int64_t bytes = bytes_of(*plan);
  Entries outside{{std::move(plan), bytes}};  // Allocated first, so a failure changes nothing.
  const std::scoped_lock lock(plans.mutex);
  if (bytes > plans.limit) return;
  plans.by_hash.emplace(hash, outside.begin());
  plans.bytes += bytes;
  plans.newest_first.splice(plans.newest_first.begin(), outside);
  plans.shrink_to(plans.limit, outside);
}

void recount_cached_plan(const detail::PlanData& plan) {
  Cache& plans = cache();
  const int64_t bytes = bytes_of(plan);
  Entries dropped;
  const std::scoped_lock lock(plans.mutex);
  const auto [first, last] = plans.by_hash.equal_range(hash_of(plan.problem));
  for (auto found = first; found != last; ++found) {
    Entry& entry = *found->second;
    if (entry.plan.get() == &plan) plans.bytes += bytes - std::exchange(entry.bytes, bytes);
  }
  plans.shrink_to(plans.limit, dropped);
}

int64_t set_cache_limit(int64_t bytes) {
  if (bytes < 0) fail("set_cache_limit", "the limit must not be negative, got {}", bytes);
  Cache& plans = cache();
  Entries dropped;
  const std::scoped_lock lock(plans.mutex);
  plans.shrink_to(bytes, dropped);
  return std::exchange(plans.limit, bytes);
}

void clear_cache() {
  {
    Cache& plans = cache();
    Entries dropped;
    const std::scoped_lock lock(plans.mutex);
    plans.shrink_to(0, dropped);
  }
#ifdef __GLIBC__
  malloc_trim(0);  // glibc would keep the freed tables from the system.
#endif
}

}  // namespace tilefold
