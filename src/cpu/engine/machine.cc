#include "cpu/engine/machine.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <ctime>

#include "cpu/engine/openmp.h"
#include "cpu/engine/system.h"
#include "cpu/engine/target.h"
#include "ops/messages.h"
#include "plan/policy.h"

namespace tilefold::cpu {
namespace {

constexpr int64_t kMaxCores = 65536;

#ifdef CLOCK_MONOTONIC_COARSE
constexpr clockid_t kCoarseClock = CLOCK_MONOTONIC_COARSE;
#else
constexpr clockid_t kCoarseClock = CLOCK_MONOTONIC_RAW_APPROX;  // macOS's name.
#endif

// glibc knows no sizes on arm64, and some virtual machines show none in sysfs.
Fact::Value cache_bytes(int level) {
  if (const auto bytes = data_cache_bytes(level)) return *bytes;
  if (const auto bytes = c_library_cache_bytes(level)) return *bytes;
  return {};
}

std::string vendor() {
#ifdef __x86_64__
  __builtin_cpu_init();  // A plan may be made before the runtime's own constructors have run.
  if (__builtin_cpu_is("intel")) return "intel";
  if (__builtin_cpu_is("amd")) return "amd";
#endif
  return "other";
}

int64_t quota_in(std::time_t second) {
  static std::atomic<std::time_t> read_in{-1};
  static std::atomic<int64_t> cores{kMaxCores};
  if (read_in != second) {
    cores = quota_cores().value_or(kMaxCores);
    read_in = second;
  }
  return cores;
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

int available_cores() {
  // Every run asks for the cores. This clock costs no system call, and moves on every few
  // milliseconds.
  timespec now{};
  clock_gettime(kCoarseClock, &now);
  thread_local struct {
    timespec time;
    int cores;
  } last{};
  if (last.cores == 0 || now.tv_nsec != last.time.tv_nsec || now.tv_sec != last.time.tv_sec) {
    last = {now, static_cast<int>(std::min<int64_t>(allowed_cores(), quota_in(now.tv_sec)))};
  }
  return last.cores;
}

std::vector<Fact> machine_figures(const std::vector<Fact>& overrides) {
  // Asking for cache sizes can trap to a hypervisor, which is slow.
  static const std::array caches{cache_bytes(1), cache_bytes(2), cache_bytes(3)};
  if (const Fact::Value* given = find_override(overrides, "cores")) {
    const auto* cores = std::get_if<int64_t>(given);
    if (cores == nullptr || *cores < 1 || *cores > kMaxCores) {
      fail("platform", "cores must be from 1 to {}, got {}", kMaxCores,
           cores != nullptr ? *cores : 0);
    }
  }
  const Target target = chosen_target(overrides);
  return {{"cores", int64_t{available_cores()}},
          {"target", std::string(name_of(target))},
          {"vector_bytes", int64_t{vector_bytes(target)}},
          {"l1_bytes", caches[0]},
          {"l2_bytes", caches[1]},
          {"l3_bytes", caches[2]},
          {"vendor", vendor()}};
}

}  // namespace tilefold::cpu
