// The vector templates for a resize followed by a convolution: one for each order of the two.
//
// A resize mixes positions and each tap of a convolution mixes channels, so they commute. Doubling
// and then 3x3 takes 36 multiply-adds for a low pixel and a pair of channels; with the products
// first it takes 9. In exchange each tap's image is resized, which few input channels, or a resize
// that does not enlarge, cannot pay for.
#pragma once

#include "plan/policy.h"

namespace tilefold::cpu::folding {

// The products at the low resolution, then the folded map.
Admission admit_folded(const Request& request);
// The resize, then the convolution, a tile at a time.
Admission admit_plain(const Request& request);

// The plain body, for what the two refuse.
Admission admit_general(const Request& request);

}  // namespace tilefold::cpu::folding
