// Chooses the extents of the `tiles` template's tile. They never change a result's bits.
#pragma once

#include <cstdint>

#include "cuda/lanes/program.h"

namespace tilefold::portable::lanes {

// Completes the program's `Tiles`, whose order is set. False if even one result does not fit.
bool choose_tile(Program& program, int64_t device_threads);

}  // namespace tilefold::portable::lanes
