// Running one pass over a tile: the loops around a vector primitive.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/engine/stage.h"
#include "cpu/kernels/resample/vector/primitives.h"

namespace tilefold::cpu {

// From this many positions, global pooling's gradient is computed once and copied to the others.
inline constexpr int64_t kWorthRepeating = 8;

// For one axis of a tile.
struct Piece {
  Range sources;
  const PassTable* table = nullptr;
};
using Pieces = std::array<Piece, kTileAxes>;

// `workspace` has the pass's `workspace_bytes`.
void run_pass(const Pass& pass, const Frame& frame, const Primitives& primitives,
              const Pieces& pieces, const TileData& source, const TileData& result,
              std::byte* workspace, Prefetcher* ahead);

}  // namespace tilefold::cpu
