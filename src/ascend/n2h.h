// N2H: a transposed convolution of many one-row samples, rewritten as one image with a row for each
// sample, so that a matrix tile can span many of them. Eleven rules say when CANN does this.
#pragma once

#include <optional>
#include <string>

#include "ascend/profile.h"

namespace tilefold::ascend {

struct BrokenRule {
  int number;
  std::string reason;
};

// The first rule that refuses a convolution. A plan's weight always has the input's type, but
// CANN's need not.
std::optional<BrokenRule> first_broken_rule(const Work& work, DType weight_dtype,
                                            const Platform& platform);

}  // namespace tilefold::ascend
