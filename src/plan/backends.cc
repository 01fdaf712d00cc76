// The one file that names the back ends.
#include "plan/backends.h"

#include <fmt/format.h>

#include <array>
#include <atomic>

#include "ascend/policy.h"
#include "cpu/engine/machine.h"
#include "cpu/policy.h"
#include "cuda/policy.h"
#include "ops/messages.h"
#include "plan/policy.h"

namespace tilefold {

Platform::Platform() {
  // One for each number of cores seen so far. Nothing is locked or freed, so that neither a fork
  // nor the process's exit can catch another thread in here.
  struct Known {
    int cores;
    Platform platform;
    const Known* next;
  };
  static std::atomic<const Known*> newest{nullptr};
  const int cores = cpu::available_cores();
  const Known* known = newest;
  while (known != nullptr && known->cores != cores) known = known->next;
  if (known == nullptr) {
    auto* added = new Known{cores, Platform("cpu", {{"cores", int64_t{cores}}}), newest};
    while (!newest.compare_exchange_weak(added->next, added)) continue;
    known = added;
  }
  data_ = known->platform.data_;
}

const Platform& platform_of_gpu(Device device) { return cuda::platform_of(device.index); }

const Backend& backend_named(std::string_view name) {
  static constexpr std::array kBackends{
      &cpu::kBackend,
      &cuda::kBackend,
      &ascend::kBackend,
  };
  std::vector<std::string_view> names;
  for (const Backend* backend : kBackends) {
    if (backend->name == name) return *backend;
    names.push_back(backend->name);
  }
  fail("platform", "there is no '{}'; there are {}", name, fmt::join(names, ", "));
}

}  // namespace tilefold
