// What a `Plan` holds.
#pragma once

#include <string>
#include <vector>

#include "ops/operand_list.h"
#include "plan/policy.h"

namespace tilefold {

struct detail::PlanData {
  Problem problem;
  Platform platform;
  std::string forced_template;
  Work work;
  std::vector<OperandInfo> operands;
  Device::Kind runs_on;
  Decision decision;             // Without a kernel if every result is empty.
  mutable bool has_run = false;  // Only through `std::atomic_ref`.
};

}  // namespace tilefold
