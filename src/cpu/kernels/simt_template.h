// The `simt` template on the CPU: the task bodies that CUDA launches, dealt to threads.
#pragma once

#include "plan/policy.h"

namespace tilefold::portable {
struct Options;
}

namespace tilefold::cpu {

// Admits all pooling, resize and transposed convolution.
Admission admit_simt(const Request& request);

// For tests and benchmarks: without the fast paths, with tiny slabs, as CUDA would run it, ...
Admitted admit_simt_with(const Request& request, const portable::Options& options);

}  // namespace tilefold::cpu
