// The taps of a range of results along one axis, listed for a kernel's loops.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ops/tap_table.h"

namespace tilefold::cpu {

// In both precisions, so that the tables need no type of their own.
struct Tap {
  int32_t position;
  float weight32;
  double weight64;

  template <class Real>
  Real weight() const {
    if constexpr (sizeof(Real) == sizeof(double)) return weight64;
    return weight32;
  }
};

inline Tap make_tap(int64_t position, double weight) {
  return {static_cast<int32_t>(position), static_cast<float>(weight), weight};
}

// Result r has the taps from `starts[r]` up to `starts[r + 1]`, in rising order of position.
struct TapList {
  std::vector<int32_t> starts{0};
  std::vector<Tap> taps;

  int64_t results() const { return std::ssize(starts) - 1; }
  std::span<const Tap> taps_of(int64_t result) const {
    return {taps.data() + starts[result], taps.data() + starts[result + 1]};
  }
  void end_result() { starts.push_back(static_cast<int32_t>(taps.size())); }
};

// Positions count from `origin`. Taps of weight 0 are left out, so that they never meet a NaN.
inline TapList list_taps(const TapTable& table, int64_t origin = 0, double scale = 1) {
  TapList list;
  list.starts.reserve(table.entries.size() + 1);
  list.taps.reserve(table.weights.size());
  for (const TapTable::Entry& entry : table.entries) {
    for (int64_t tap = 0; tap < entry.count; ++tap) {
      const double weight = table.weight(entry, tap) * scale;
      if (weight != 0)
        list.taps.push_back(make_tap(entry.first + tap * table.step - origin, weight));
    }
    list.end_result();
  }
  return list;
}

}  // namespace tilefold::cpu
