// The vector loops of the `match` template. Strides are in elements.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cpu/engine/stager.h"
#include "cpu/engine/target.h"
#include "cpu/kernels/resample/tables/tables.h"

namespace tilefold::cpu::match {

// The vectors that go through their windows together: of as many planes, or of one pixel.
inline constexpr int kTogether = 4;

// For each position of an axis, the windows that cover it.
using Covers = std::array<std::vector<Run>, kMaxSpatialAxes>;

// How to reach the windows of a row's elements, where its channels do not fill a vector.
struct RowProgram {
  PermuteProgram permutes;  // Every tap has the weight +0, so only a skipped lane has a bit set.
  std::vector<int32_t> columns;  // Of each element, with a vector's room after the last.
};

struct MatchCall {
  const Covers& covers;
  const RowProgram* program;  // Null where lanes run along the channels.
  const Tile& tile;           // Of whole rows.
  const Tile& windows;
  View gradients;  // These two start at the first of `windows`, and have a vector's room after.
  View indices;    // int32, from `narrow`.
  View result;
};

struct Loops {
  // An index that no position can have becomes INT32_MAX.
  void (*narrow)(const int64_t* from, int64_t count, int32_t* to);
  void (*match)(const MatchCall&);
};

// For float32, float16 and bfloat16.
Loops loops_for(Target target, DType dtype);

}  // namespace tilefold::cpu::match
