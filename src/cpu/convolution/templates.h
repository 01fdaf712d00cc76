// The CPU's vector templates for transposed convolution.
#pragma once

#include <span>

#include "plan/policy.h"

namespace tilefold::cpu {

std::span<const Template> convolution_templates();

}  // namespace tilefold::cpu
