// Checking a call's tensors against its plan, before anything is written.
#pragma once

#include "plan/kernel.h"
#include "plan/plan_data.h"

namespace tilefold {

// All of `Buffers` but the packed weight.
Buffers bind_operands(const detail::PlanData& plan, const Operands& operands);

Strided bind_weight(const detail::PlanData& plan, const ConstTensorView& weight);

}  // namespace tilefold
