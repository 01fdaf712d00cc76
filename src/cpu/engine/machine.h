// The "cpu" platform's figures, read from this machine.
#pragma once

#include <vector>

#include "tilefold/platform.h"

namespace tilefold::cpu {

// The cores that the calling thread may run on, within the container's quota. Both can change, so
// the answer is a few milliseconds old at most, and the quota a second.
int available_cores();

// "cores", "target", "vector_bytes", "l1_bytes", "l2_bytes", "l3_bytes" and "vendor". A cache size
// that the system does not tell is unknown. The environment variable TILEFOLD_TARGET sets the
// default target.
std::vector<Fact> machine_figures(const std::vector<Fact>& overrides);

}  // namespace tilefold::cpu
