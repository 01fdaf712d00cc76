// The vector half of the `scatter` template: from saved indices to places in a tile.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/engine/target.h"
#include "cpu/kernels/max_backward/scatter/windows.h"
#include "ops/work.h"
#include "plan/tiling.h"

namespace tilefold::cpu {

// Some of the windows of a line.
struct AxisWindows {
  const WindowLine* line;
  int64_t skipped;
  int64_t stride;  // Of the axis, in an index.
  int64_t step;
};

struct PlacesCall {
  const int64_t* indices;  // Dense, as are `places`.
  int32_t* places;
  TileSize extent;  // 1 on the axes that the width's line takes in.
  std::array<AxisWindows, kMaxSpatialAxes> axes;
  // With a line across axes: a window has at most this many stretches of taps, this far apart.
  int64_t stretches;
  int64_t stretch_stride;
  Range positions;  // The tile, which is one stretch of each of its planes.
  int64_t tile_channels;
  int64_t first_place;  // Of the first plane and channel of `extent`, at the first position.
};

// Gives each index its offset in the dense tile, or -1 unless it names both a tap of its own window
// and a position of the tile. A plane has fewer than 2^31 positions.
using PlaceFinder = void (*)(const PlacesCall&);
PlaceFinder place_finder(Target target);

using Narrower = void (*)(const double* from, int64_t count, float* to);
Narrower narrower(Target target);

}  // namespace tilefold::cpu
