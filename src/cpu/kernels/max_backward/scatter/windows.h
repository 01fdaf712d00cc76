// Max pooling's windows as the backward pass reads them: a vector's worth at a time.
#pragma once

#include <cstdint>
#include <vector>

#include "plan/tiling.h"

namespace tilefold::cpu {

// The elements past their ends that `find_places` may read of its arrays, and write of `places`.
inline constexpr int64_t kPlacesSlack = 16;

// A line of windows. It runs along one axis or, where rows are too short to fill vectors, along
// the channels, columns, rows and even planes together.
struct WindowLine {
  std::vector<int32_t> firsts;  // The first tap: its position on one axis, or in a plane.
  std::vector<int32_t> counts;  // Of the taps on that axis, or of neighbouring ones in a row.
  // Empty along one axis.
  std::vector<int32_t> lengths;  // From the first tap to the last.
  std::vector<int32_t> origins;  // The place of the window's plane and channel at position 0.
};

WindowLine line_along(const AxisMap& map, Range windows);

// Of the box, the depth does not count. With `has_rows` false, nor does the height.
WindowLine line_across(const AxisMaps& maps, const Tile& box, bool has_rows);

}  // namespace tilefold::cpu
