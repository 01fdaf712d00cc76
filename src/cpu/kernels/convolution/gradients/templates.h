// The templates for the gradients of a transposed convolution. They differ in the input's gradient.
//
// That gradient is an ordinary convolution with a stride: a layer of one phase, whose cells step
// through the output's gradient by the stride. So the kernel of convolution/phases.h computes it.
#pragma once

#include "plan/policy.h"

namespace tilefold::cpu::gradients {

// The input's gradient by its plain body.
Admission admit_general(const Request& request);

// Adds the gradients of the weight and the bias to a template for the input's.
Admission with_parameters(const Request& request, Admission (*admit_input)(const Request&));

template <Admission (*kAdmitInput)(const Request&)>
Admission admit_all(const Request& request) {
  return with_parameters(request, kAdmitInput);
}

}  // namespace tilefold::cpu::gradients
