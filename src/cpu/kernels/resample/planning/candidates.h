// The schedules that each kind of template can choose from.
#pragma once

#include <optional>
#include <vector>

#include "cpu/kernels/resample/schedule.h"

namespace tilefold::cpu {

// The width is mapped by a pass of kind `across`, before the other axes, after them, or together
// with them. A maximum never maps it after them, or its ties would come out wrong. Where
// windows overlap widely, there are also schedules in which `combine` gives way to `slide`.
std::vector<Schedule> schedules_for(const Frame& frame, Pass::Kind across);

// None unless a stencil pass can take the height and the width.
std::optional<Schedule> stencil_schedule(const Frame& frame);

Schedule between_transpositions(const Schedule& schedule);

}  // namespace tilefold::cpu
