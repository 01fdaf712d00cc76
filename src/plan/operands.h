// Checking a call's tensors against its plan, before anything is written.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "plan/kernel.h"

namespace tilefold {

// Those that are given, but the packed weight.
std::vector<NamedTensor> tensors_of(const Operands& operands);

// All of `Buffers` but the packed weight. The tensors must be on the first one's device. An operand
// named `replaced` must be absent.
Buffers bind_operands(const Work& work, std::span<const OperandInfo> operands,
                      std::span<const NamedTensor> tensors, std::string_view replaced = {});

std::string to_string(Device device);

// The layout to plan for: the output's, or if that has only one position, the input's.
Layout layout_of(const ConstTensorView& output, const ConstTensorView& input, int leading_axes);

}  // namespace tilefold
