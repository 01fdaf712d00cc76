// What a schedule costs with a given tile: counts that follow the loops of its passes.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/engine/cost.h"
#include "cpu/engine/target.h"
#include "cpu/kernels/resample/schedule.h"
#include "tilefold/platform.h"

namespace tilefold::cpu {

// What one tile needs.
struct Footprint {
  int64_t scratch_bytes;  // Between passes.
  int64_t source_bytes;
  int64_t touched_bytes;  // Those in the cache lines that the first pass reads.
  int64_t staged_bytes;   // The part of those that is in scratch at once, if they must be staged.
  int64_t result_bytes;
  int64_t table_taps;  // In the largest table of a piece.
};

Footprint footprint_of(const Frame& frame, const Schedule& schedule, const TileSize& tile,
                       int64_t lanes);
// The arithmetic and the scratch of one tile, without the memory at its ends.
void count_passes(const Tally& each_tile, const Frame& frame, const Schedule& schedule,
                  const TileSize& tile, const TileSize& sources, int64_t scratch_bytes,
                  int64_t lanes, const Machine& machine);
// The whole call on one core.
Cost cost_of(const Frame& frame, const Schedule& schedule, const TileSize& tile, int64_t lanes,
             const Machine& machine);

}  // namespace tilefold::cpu
