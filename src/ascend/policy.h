// The Ascend 950 back end: CANN's routing and tiling rules, whose plans run on the CPU.
#pragma once

#include <span>

#include "plan/policy.h"

namespace tilefold::ascend {

extern const Backend kBackend;

// Each operator's templates, by priority. The first that admits the work is used.
std::span<const Template> adaptive_backward_templates();
std::span<const Template> avg_pool_templates();
std::span<const Template> nearest_templates();
std::span<const Template> conv_transpose_templates();

}  // namespace tilefold::ascend
