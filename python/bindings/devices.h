// Running on a GPU, with the stream and the allocator of an array's library.
#pragma once

#include <cstddef>
#include <functional>

#include "arrays.h"

namespace tilefold::python {

// Whether the plan is known to need a workspace on every run.
bool always_needs_workspace(const Plan& plan);

// Calls `run` with the current stream of the array's device, and without the interpreter's lock.
// Unless `always_needed`, a workspace is allocated only once `run` has missed it.
void run_on_gpu(const Array& array, std::size_t workspace_bytes, bool always_needed,
                const std::function<void(const RunOptions&)>& run);

// Returns when the current stream of the array's device has finished its work.
void wait_for_stream(const Array& array);

}  // namespace tilefold::python
