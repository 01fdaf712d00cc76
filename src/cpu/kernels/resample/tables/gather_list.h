// The table of a gather pass, which is made to be built quickly.
//
// A plan cannot keep the tables of a very long row whose taps do not repeat, so each call builds
// them again. Compiling a `PermuteProgram` then takes many times as long as running it. This table
// is just the map written down: every result has the same number of consecutive taps, and those
// that it does not need have the weight -0. Resizing [a b c] linearly to 4 results gives:
//
//   firsts       0    0     1     1
//   weights 0    1    .375  .625  -0
//   weights 1    -0   .625  .375  1
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/kernels/resample/frame.h"
#include "cpu/kernels/resample/tables/lanes.h"

namespace tilefold::cpu {

// With channels, each element of the row is a result of its own.
struct GatherList {
  int64_t taps = 0;
  int64_t step = 1;               // From one tap to the next: the channels.
  int64_t pitch = 0;              // The lanes from one tap's weights to the next tap's.
  std::vector<LaneBlock> firsts;  // Integer lanes. All of a result's taps lie within the sources.
  std::vector<LaneBlock> weights;
};

// For the width, which must not be dilated.
GatherList gathers_for(const Frame& frame, Range results);

}  // namespace tilefold::cpu
