// The one file that names the back ends.
#include <fmt/format.h>

#include <array>

#include "ascend/policy.h"
#include "cpu/policy.h"
#include "cuda/policy.h"
#include "ops/messages.h"
#include "plan/policy.h"

namespace tilefold {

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
