// The tile driver: takes each tile of a result through a chain of stages. It deals the tiles to
// threads, lays out scratch, stages tensors that are not dense, and prefetches.
//
// From a tile of the last stage, `sources_of` leads back to what each earlier stage must compute.
// Those results stay in scratch, as dense boxes called *links*. Where a link's box overlaps that of
// the tile before, the overlap is kept, so a halo is computed once. With a matrix product before a
// linear doubling, in tiles of 8 rows:
//
//   tile       link's rows   kept     computed by the product
//   [0, 8)     [0, 5)                 [0, 5)
//   [8, 16)    [3, 9)        [3, 5)   [5, 9)
//   [16, 24)   [7, 13)       [7, 9)   [9, 13)
//
// An epilogue is one more stage: its sources are a finished float32 tile of the stage before.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <initializer_list>

#include "cpu/engine/scratch.h"
#include "cpu/engine/stage.h"

namespace tilefold::cpu {

// In `Sweep::fastest_first`, beside the axes of a tile.
inline constexpr int kGroups = kTileAxes;
inline constexpr int kMaxStages = 4;
// A link that must grow takes this many times what it needs, since a box at a border is smaller
// than the next.
inline constexpr double kLinkGrowth = 1.5;

// The tiles of the last stage, and their order.
struct Sweep {
  Tiling tiling;
  int64_t cores = 1;
  // The channels are this many times the tiling's, and no tile spans two groups of them.
  int64_t groups = 1;
  std::array<int, kTileAxes + 1> fastest_first{kChannels, kWidth,  kHeight,
                                               kDepth,    kPlanes, kGroups};
  // A thread takes this many tiles in a row, which lets them share their halos.
  int64_t tiles_per_task = 1;
  bool prefetches_source = false;
  bool prefetches_result = false;

  int64_t tiles() const { return groups * tiling.count(); }
};

// What the first stage reads and the last writes. Null leaves that tensor to the stage, which suits
// one that converts or transposes it piece by piece anyway.
struct ChainEnds {
  const Stager* source = nullptr;
  const Stager* result = nullptr;
  const Stager* indices = nullptr;  // Written beside the result.
};

using Chain = std::initializer_list<Stage*>;

// Some consecutive tiles of a sweep, for the thread that was dealt them.
struct SweepPart {
  const Sweep& sweep;
  const ChainEnds& ends;
  Range tiles;

  void through(Chain stages) const;
};

// Calls `body(part)` on any threads, and that makes its stages and passes them to that part:
//
//   drive(sweep, ends, options, [&](const SweepPart& part) {
//     ProductStage product(...);
//     ResampleStage resize(...);
//     part.through({&product, &resize});
//   });
template <class Body>
void drive(const Sweep& sweep, const ChainEnds& ends, const RunOptions& options, const Body& body) {
  const int64_t tiles = sweep.tiles();
  const int64_t each = sweep.tiles_per_task;
  const auto run_tasks = [&](Range tasks) {
    body(SweepPart{sweep, ends, {tasks.begin * each, lesser(tasks.end * each, tiles)}});
  };
  parallel_for_with_scratch(ceil_divide(tiles, each), sweep.cores, options, std::cref(run_tasks));
}

}  // namespace tilefold::cpu
