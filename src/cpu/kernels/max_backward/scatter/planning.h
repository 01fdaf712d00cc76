// The `scatter` template: max pooling's backward pass.
//
// A tile of the result is cleared, then visits the windows that cover it in row-major order and
// adds each gradient whose index names one of its window's taps inside the tile. So every write
// stays in the tile, whatever the indices hold, and the order of additions is fixed.
#pragma once

#include "cpu/engine/target.h"
#include "plan/policy.h"

namespace tilefold::cpu {

Admission admit_scatter(const Request& request);

// The size of the floats in which gradients are added, or only moved if no windows overlap.
int64_t scatter_sum_bytes(const Work& work);

// The tiles have one stretch of each of their planes.
std::shared_ptr<const Kernel> make_scatter_kernel(const Work& work, const Tiling& tiling,
                                                  Target target, int64_t cores);

}  // namespace tilefold::cpu
