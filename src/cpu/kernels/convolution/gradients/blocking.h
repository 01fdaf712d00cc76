// How a correlation is cut up. Its sums run over all positions of all samples, so they are long:
// registers hold 128 terms, a tile's float32 sums take 32 *boxes* of positions, and float64 totals
// take the rest. A small weight has too few tiles for the threads, so the boxes are also dealt into
// *slabs*, whose results are added in order. Nothing here depends on the threads, so no bit does.
//
// A weight of 256x128x4x4 against 64 samples of 8x8 is cut like this:
//
//   tile   86 inputs x 16 taps x 64 outputs    3 x 2 of them
//   box    4 samples x 8 x 8 positions         16 of them, in 2 slabs
#pragma once

#include <optional>

#include "cpu/engine/target.h"
#include "plan/tiling.h"
#include "portable/gradients.h"

namespace tilefold::cpu::gradients {

using portable::Correlation;

inline constexpr int64_t kBoxesPerTotal = 32;

struct Blocking {
  // One channel a group. It then counts as one group and one input, with the groups as outputs.
  bool depthwise = false;
  int64_t groups = 1;
  // Of one group, on the axes (slabs, 1, 1, inputs, outputs).
  Tiling tiles;
  Tiling boxes;    // On the axes (samples, depth, height, width, 1).
  Sizes window{};  // The most of the gradient that a box meets.
  Target target = Target::scalar;
  int64_t threads = 1;

  int64_t slabs() const { return tiles.extent[kPlanes]; }
};

// None without vectors, or if even one channel's taps are too many or too far apart for a tile.
std::optional<Blocking> choose_blocking(const Correlation& correlation, const Platform& platform);

}  // namespace tilefold::cpu::gradients
