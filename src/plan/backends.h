// The platform of a call that names none.
#pragma once

#include "tilefold/platform.h"
#include "tilefold/tensor.h"

namespace tilefold {

// A GPU is planned with its own figures, even if it is not the calling thread's current one.
const Platform& platform_of_gpu(Device device);

}  // namespace tilefold
