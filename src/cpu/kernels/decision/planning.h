// The CPU's templates for a resize that is followed by a decision or a loss.
#pragma once

#include "plan/policy.h"

namespace tilefold::cpu::decision {

// Argmax, labels and the loss: see strips.h.
Admission admit_strips(const Request& request);
// Threshold: an ordinary resize in tiles, and an epilogue.
Admission admit_compare(const Request& request);
// Labels and argmax, one output at a time.
Admission admit_big_window(const Request& request);
// The device's bodies, in float64.
Admission admit_simt(const Request& request);

}  // namespace tilefold::cpu::decision
