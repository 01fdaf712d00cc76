#include "cpu/machine.h"

#include <fmt/format.h>
#include <omp.h>
#include <unistd.h>

#include <cstdlib>

#include "cpu/target.h"
#include "ops/messages.h"
#include "plan/policy.h"

namespace tilefold::cpu {
namespace {

Fact::Value cache_bytes(int level_name) {
  const int64_t bytes = sysconf(level_name);
  return bytes > 0 ? Fact::Value(bytes) : Fact::Value();
}

Target chosen_target(const std::vector<Fact>& overrides) {
  const std::vector<Target> targets = available_targets();
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing here changes the environment.
  const char* from_environment = std::getenv("TILEFOLD_TARGET");
  std::string wanted = from_environment != nullptr ? from_environment : "";
  if (const Fact::Value* given = find_override(overrides, "target")) {
    wanted =
        std::holds_alternative<std::string>(*given) ? std::get<std::string>(*given) : "unknown";
  } else if (wanted.empty()) {
    return targets.front();
  }
  std::vector<std::string_view> names;
  for (const Target target : targets) {
    if (name_of(target) == wanted) return target;
    names.push_back(name_of(target));
  }
  fail("platform", "target '{}' does not run here; this machine has {}", wanted,
       fmt::join(names, ", "));
}

}  // namespace

std::vector<Fact> machine_figures(const std::vector<Fact>& overrides) {
  // Asking for cache sizes can trap to a hypervisor, which is slow.
  static const std::array caches{cache_bytes(_SC_LEVEL1_DCACHE_SIZE),
                                 cache_bytes(_SC_LEVEL2_CACHE_SIZE),
                                 cache_bytes(_SC_LEVEL3_CACHE_SIZE)};
  constexpr int64_t kMaxCores = 65536;
  if (const Fact::Value* given = find_override(overrides, "cores")) {
    const auto* cores = std::get_if<int64_t>(given);
    if (cores == nullptr || *cores < 1 || *cores > kMaxCores) {
      fail("platform", "cores must be from 1 to {}, got {}", kMaxCores,
           cores != nullptr ? *cores : 0);
    }
  }
  const Target target = chosen_target(overrides);
  return {{"cores", int64_t{omp_get_num_procs()}},
          {"target", std::string(name_of(target))},
          {"vector_bytes", int64_t{vector_bytes(target)}},
          {"l1_bytes", caches[0]},
          {"l2_bytes", caches[1]},
          {"l3_bytes", caches[2]}};
}

}  // namespace tilefold::cpu
