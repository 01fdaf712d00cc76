// The templates of `resize_image` and `preprocess`. Both give the same bits: `fixed_point` with
// vectors, and `general` without.
#pragma once

#include "plan/policy.h"

namespace tilefold::cpu::image {

Admission admit_fixed_point(const Request& request);
Admission admit_general(const Request& request);

}  // namespace tilefold::cpu::image
