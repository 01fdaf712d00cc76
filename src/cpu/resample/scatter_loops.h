// The loops of the `scatter` template over one tile.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "cpu/stager.h"
#include "ops/work.h"

namespace tilefold::cpu {

// Tells whether an index names a tap of a window, from its distance to the window's first tap.
//
// That distance becomes a code with the tap's number on each axis in a field of its own, and one
// subtraction compares all three fields with the window's counts.
class TapCodes {
 public:
  static constexpr int kFieldBits = 21;
  static constexpr int64_t kMaxTaps = int64_t{1} << (kFieldBits - 1);  // On an axis.

  static constexpr int64_t kMaxTableCodes = int64_t{1} << 17;

  explicit TapCodes(const AxisMaps& windows);

  // Whether every window is one unbroken stretch of its plane, so that distances need no code.
  static bool are_stretches(const AxisMaps& windows);
  std::uint64_t compute(std::uint64_t distance) const;
  // Empty if it would be too large.
  std::span<const std::uint64_t> table() const { return table_; }

  const Sizes& strides() const { return strides_; }
  const Sizes& steps() const { return steps_; }
  bool stretches() const { return stretches_; }

 private:
  Sizes strides_;
  Sizes steps_;
  bool stretches_;
  std::vector<std::uint64_t> table_;
};

struct ScatterTile {
  // Over the same box of windows. Gradients and sums are floats, or doubles if `doubles`.
  View gradient;
  View indices;
  std::array<std::span<const Run>, kMaxSpatialAxes> windows;
  View sums;        // Cleared. Its positions are one stretch of the plane,
  Range positions;  // namely this.
  bool doubles;
  bool double_sums;  // Even for float gradients.
};

void scatter_tile(const ScatterTile& tile, const TapCodes& codes);

}  // namespace tilefold::cpu
