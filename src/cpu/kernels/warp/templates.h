// The CPU's templates for warp, warp_labels and grid_sample.
#pragma once

#include "plan/policy.h"

namespace tilefold::cpu::warp {

// Vectors over blocks of results: see block.h.
Admission admit_blocks(const Request& request);
// The plain body, in float64.
Admission admit_general(const Request& request);

}  // namespace tilefold::cpu::warp
