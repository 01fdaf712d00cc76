// An axis map's formula, evaluated for a range of results.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/axis_map.h"

namespace tilefold {

struct TapTable {
  struct Entry {
    int64_t first;  // In the map's sources.
    int64_t count;
    int64_t weights_at;  // Tap t has the weight `weights[weights_at + t * weight_step]`.
  };
  std::vector<Entry> entries;  // One for each result of the range.
  std::vector<double> weights;
  int64_t step = 1;
  int64_t weight_step = 1;  // 0 for uniform runs, whose tables stay small however long they are.

  double weight(const Entry& entry, int64_t tap) const {
    return weights[entry.weights_at + tap * weight_step];
  }
};

// Takes time in proportion to the table's size. Weights of 0 can remain.
TapTable build_tap_table(const AxisMap& map, Range results);

}  // namespace tilefold
