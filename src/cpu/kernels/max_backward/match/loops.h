// The vector loops of the `match` template. Strides are in elements.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cpu/engine/stager.h"
#include "cpu/engine/target.h"

namespace tilefold::cpu::match {

// The vectors of one pixel that go through their windows together.
inline constexpr int kTogether = 4;

// For each position of an axis, the windows that cover it.
using Covers = std::array<std::vector<Run>, kMaxSpatialAxes>;

// What strips read in place of the covers of the width, with a vector's room after the last column.
struct StripTables {
  std::vector<int32_t> firsts;
  std::vector<int32_t> counts;
  int64_t top = 0;  // The first row of the first windows, before it is cut to the plane.
};

struct MatchCall {
  const Covers& covers;
  const StripTables& strips;
  const Tile& tile;  // Of whole rows.
  const Tile& windows;
  View gradients;  // These two start at the first of `windows`.
  View indices;    // int64 for strips, and otherwise int32, from `narrow`.
  View result;
};

struct Loops {
  // An index that no position can have becomes INT32_MAX.
  void (*narrow)(const int64_t* from, int64_t count, int32_t* to);
  void (*match)(const MatchCall&);
};

// For float32, float16 and bfloat16.
Loops along_channels(Target target, DType dtype);
// These need no `narrow`.
Loops in_strips(Target target, DType dtype, int shape);

}  // namespace tilefold::cpu::match
