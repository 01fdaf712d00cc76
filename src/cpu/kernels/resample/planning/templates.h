// The CPU's vector templates for pooling and resize.
#pragma once

#include "cpu/engine/stage.h"
#include "plan/policy.h"

namespace tilefold::cpu {

Admission admit_gather_all_hw(const Request& request);
Admission admit_gather_cut_h(const Request& request);
Admission admit_rows(const Request& request);
Admission admit_channels_last(const Request& request);
Admission admit_small_window(const Request& request);
Admission admit_big_window(const Request& request);

// The cheapest of all these templates that is one round of tiles, with `epilogue` as each tile's
// last stage.
Admission admit_with_epilogue(const Request& request, const EpilogueMaker& epilogue);

}  // namespace tilefold::cpu
