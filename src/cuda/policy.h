// The CUDA back end. Planning needs neither a device nor the toolkit.
#pragma once

#include "plan/policy.h"

namespace tilefold::cuda {

extern const Backend kBackend;

// With this device's own figures, whichever device is the current one.
const Platform& platform_of(int device);

}  // namespace tilefold::cuda
