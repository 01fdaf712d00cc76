#include "devices.h"

#include <algorithm>

#include "cuda/workspace.h"
#include "interpreter.h"

namespace tilefold::python {
namespace {

nb::object devices_function(const char* name) {
  return nb::module_::import_("tilefold._devices").attr(name);
}

// For a tensor this runs no Python code, which would take longer than a small kernel.
void* current_stream(const Array& array) {
  const nb::handle torch = imported_module("torch");
  const bool is_tensor = torch.is_valid() && nb::isinstance(array.object, torch.attr("Tensor"));
  const nb::handle names = is_tensor ? imported_module("tilefold._torch_private") : nb::handle();
  const nb::object stream = names.is_valid() ? names.attr("cuda_stream")(array.view.device.index)
                                             : devices_function("current_stream")(array.object);
  return PyLong_AsVoidPtr(stream.ptr());
}

}  // namespace

bool always_needs_workspace(const Plan& plan) {
  const auto fact = std::ranges::find(plan.facts(), cuda::kAlwaysNeedsWorkspace, &Fact::name);
  return fact != plan.facts().end() && std::get<bool>(fact->value);
}

void run_on_gpu(const Array& array, std::size_t workspace_bytes, bool always_needed,
                const std::function<void(const RunOptions&)>& run) {
  RunOptions options{.stream = current_stream(array)};
  if (!always_needed) {
    try {
      const ReleasedInterpreter released;
      return run(options);
    } catch (const cuda::MissingWorkspace&) {  // NOLINT(bugprone-empty-catch): retried below.
    }
  }
  // The library's allocator reuses a workspace only for later work on the same stream.
  const nb::object workspace = devices_function("workspace")(array.object, workspace_bytes);
  options.workspace = PyLong_AsVoidPtr(nb::object(workspace[0]).ptr());
  options.workspace_bytes = workspace_bytes;
  const ReleasedInterpreter released;
  run(options);
}

void wait_for_stream(const Array& array) { devices_function("wait_for_stream")(array.object); }

}  // namespace tilefold::python
