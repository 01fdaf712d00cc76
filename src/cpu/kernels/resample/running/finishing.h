// What a few calls need after their passes, and what no inner loop should pay for: the fill value
// in results that have no taps, and indices that are not counted within a plane.
#pragma once

#include "ops/work.h"
#include "plan/kernel.h"

namespace tilefold::cpu {

bool needs_finishing(const Work& work);
void finish_results(const Work& work, const Buffers& buffers);

}  // namespace tilefold::cpu
