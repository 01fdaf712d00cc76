// All that is decided about an argmax, a threshold, a vote or a loss before any data is seen.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "ops/work.h"

namespace tilefold::cuda {

// Where a resize has at most two taps on each axis, a *cell* is the results between the same two
// sources. Enlarging 3 sources to 6, linearly:
//
//   result    0     1     2     3     4     5
//   first     0     0     0     1     1     2      so the cells start at 0, 3 and 5
//   before    1     .75   .25   .75   .25   1
//   after     0     .25   .75   .25   .75   0
struct alignas(16) Blend {
  int32_t first;
  float before;  // The weight of source `first`. It is never 0.
  float after;   // The weight of the next source. If it is 0, that source must contribute nothing.
};

// What the loss's gradient needs of one target. The gradient for the resized score s of class c is
//
//   (own + even * the sum of all class weights) * 2^(s * log2(e) - log2_sum)
//     - (c == target ? own : 0) - even * the weight of c.
struct alignas(16) SavedTarget {
  float log2_sum;
  int32_t target;
  float own;
  float even;
};

inline constexpr int kCellThreads = 128;    // In a block.
inline constexpr int kBandRows = 4;         // Results that a thread holds at once, in one column.
inline constexpr int kForwardClasses = 4;   // Classes that a thread reads at once.
inline constexpr int kGradientClasses = 8;  // Classes whose gradient a thread sums.

// How the kernels of the `cells` template share out their work.
struct CellTiling {
  int64_t columns = 1;         // Threads along a row: one for each result, or each packed byte.
  int64_t bands = 1;           // Threads that share one column of a cell.
  int64_t channel_groups = 1;  // Threads that share a threshold's channels.
  int64_t strip_rows = 1;      // Rows of the gradient that a thread walks down.
  int64_t forward_threads = 0;
  int64_t gradient_threads = 0;
};

struct DecisionProgram {
  // Places are in bytes from the start of the tables.
  struct AxisLayout {
    int64_t pitch = 1;  // Weights for each result; 1 if a result's taps share their weight.
    int64_t runs_at = 0;
    int64_t weights_at = 0;
    int64_t other_runs_at = 0;  // Those of `other_map`.
    int64_t blends_at = 0;
    int64_t starts_at = 0;
  };

  DecisionProgram(const Work& work, const std::optional<CellTiling>& cells);

  // For a gradient, the results that read each source. For a vote, each result's favourite source.
  std::optional<AxisMap> other_map(int axis) const;

  Work work;
  std::optional<CellTiling> cells;
  std::array<AxisLayout, kMaxSpatialAxes> layouts;
  int64_t table_bytes = 0;
  int64_t scratch_bytes = 0;
};

}  // namespace tilefold::cuda
