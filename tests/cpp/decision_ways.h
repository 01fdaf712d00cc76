// How decision_test.cc runs a problem. The CPU's tests and the CUDA tests each define this.
#pragma once

#include <functional>

#include "support/tensor.h"
#include "tilefold/tilefold.h"

namespace tilefold::test {

// Runs the problem with each template that takes it, and calls `check` after each run.
void for_each_way(const Problem& problem, const Operands& operands, Tensor& output,
                  const std::function<void()>& check);

}  // namespace tilefold::test
