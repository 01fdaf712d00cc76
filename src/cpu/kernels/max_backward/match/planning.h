// The `match` template: max pooling's backward pass over small windows, in whole vectors.
//
// Each result compares its own position with the saved index of every window that covers it, and
// adds the gradients of those that match. With windows of 3 at a stride of 2, on 5 positions:
//
//   position               0    1    2       3    4
//   windows over it        a    a    a, b    b    b
//   their saved indices    2    2    2, 2    2    2
//   result                 0    0    a + b   0    0
//
// The time grows with the size of a window, where that of `scatter` does not. But nothing is
// cleared first, and no index is used as an address, so none needs checking.
#pragma once

#include <array>

#include "cpu/engine/target.h"
#include "plan/policy.h"

namespace tilefold::cpu::match {

// Over one position. Adding more floats in a row can miss the promised accuracy.
inline constexpr int64_t kMaxCovers = 32;

// The windows, along the height, for which lanes can run along a row. At most `covers` may lie over
// a column.
struct StripShape {
  int rows;
  int stride;
  int covers;
};
inline constexpr std::array<StripShape, 3> kStripShapes{{{2, 2, 1}, {3, 2, 2}, {3, 1, 3}}};

struct MatchPlan {
  AxisMaps covers;  // The windows, transposed.
  Tiling tiling;    // Tiles have whole rows.
  Target target;
  int64_t lanes;
  int64_t cores = 1;
  int strip_shape = -1;  // Of `kStripShapes`.

  bool runs_along_channels() const { return strip_shape < 0; }
};

Admission admit(const Request& request);

std::shared_ptr<const Kernel> make_kernel(const Work& work, const MatchPlan& plan);

}  // namespace tilefold::cpu::match
