// The gradient of a transposed convolution's weight or bias in vectors. portable/gradients.h has
// the formula.
#pragma once

#include "cpu/kernels/convolution/gradients/blocking.h"

namespace tilefold::cpu::gradients {

void correlate(const Correlation& correlation, const Blocking& blocking,
               const portable::CorrelationBuffers& buffers, const RunOptions& options);

}  // namespace tilefold::cpu::gradients
