// The template for a few input positions against a large weight, as in streaming audio.
//
// The time goes into reading the weight, so it is read once, where it lies, and never packed: the
// inputs are the rows of a product whose columns are the weight's output channels and taps, in the
// order of memory. Each product of an input and a tap is then added to the output that it reaches.
#pragma once

#include "cpu/kernels/convolution/layer.h"

namespace tilefold::cpu::convolution {

Admission admit_few_inputs(const Layer& layer);

}  // namespace tilefold::cpu::convolution
