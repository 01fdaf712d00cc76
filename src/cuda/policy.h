// The CUDA back end. Planning needs neither a device nor the toolkit.
#pragma once

#include "plan/policy.h"

namespace tilefold::cuda {

extern const Backend kBackend;

}  // namespace tilefold::cuda
