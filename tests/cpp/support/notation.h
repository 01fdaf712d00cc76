// A problem as the line that `tilefold explain` takes, for failure messages.
#pragma once

#include <string>

#include "tilefold/plan.h"

namespace tilefold::test {

// "max_pool 8x64x112x112 kernel_size=3x3 stride=2x2 --layout channels_last". Options that only C++
// has are written in the same style.
std::string notation(const Problem& problem);

}  // namespace tilefold::test
