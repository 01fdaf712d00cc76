// The vector half of the `scatter` template: from saved indices to places in a tile.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/target.h"
#include "ops/work.h"
#include "plan/tiling.h"

namespace tilefold::cpu {

// The elements past their ends that `find_places` may read of its arrays, and write of `places`.
inline constexpr int64_t kPlacesSlack = 16;

// The windows of one axis that cover part of a tile.
struct AxisWindows {
  const int32_t* firsts;
  const int32_t* counts;  // At least 1.
  int64_t stride;         // Of the axis, in an index.
  int64_t step;
  int64_t max_taps;
};

struct PlacesCall {
  const int64_t* indices;  // Dense, as are `places`.
  int32_t* places;
  TileSize extent;
  std::array<AxisWindows, kMaxSpatialAxes> axes;
  Range positions;  // The tile, which is one stretch of each of its planes.
  int64_t tile_channels;
  int64_t first_place;  // Of the first plane and channel of `extent`, at the first position.
};

// Gives each index its offset in the dense tile, or -1 unless it names both a tap of its own window
// and a position of the tile. A plane has fewer than 2^31 positions.
using PlaceFinder = void (*)(const PlacesCall&);
PlaceFinder place_finder(Target target);

}  // namespace tilefold::cpu
