// Choosing a schedule's tile. Most calls come this way, and pricing tile after tile as the engine's
// search does would take longer than many of them.
//
// Axes are cut from the outermost inward, so a tile is one long stretch of memory where it can be.
// The first round of cuts aims at about the first-level cache but stops short of wasting work on
// halos and part-filled vectors; the second aims at the second-level cache; the last only at the
// limits. Where windows are so large that every cut wastes much, the cost model picks the cuts.
#pragma once

#include <optional>

#include "cpu/engine/scratch.h"
#include "cpu/kernels/resample/planning/cost.h"

namespace tilefold::cpu {

// With `kMaxTileBytes` this keeps a thread within `kMaxThreadBytes`. A staged piece of the source
// and the scratch between passes may have twice a tile's bytes together.
inline constexpr int64_t kMaxTableTaps = int64_t{3} << 14;

class TileCutter {
 public:
  // `least` has the smallest size that the template allows on each axis. Rows are cut to
  // fewer than `row_elements` only at need, since short pieces disturb the hardware's prefetcher.
  TileCutter(const Frame& frame, const Schedule& schedule, const TileSize& least, int64_t lanes,
             const Machine& machine, int64_t row_elements = 2048);

  // None if even the smallest tile is past the limits.
  std::optional<TileSize> for_one_core() const;
  // Cuts a tile further, so that the cores finish together.
  TileSize shared_among(int64_t cores, TileSize tile) const;
  bool is_within_limits(const TileSize& tile) const;

 private:
  struct Budget {
    int64_t scratch_bytes;
    int64_t stream_bytes;  // Each of source and result.
    int64_t table_taps;
  };

  double load(const TileSize& tile, const Budget& budget) const;
  std::optional<TileSize> cheapest_within(TileSize tile) const;
  bool cut(TileSize& tile, int axis, int64_t floor, const Budget& budget) const;
  int64_t rounded(int axis, int64_t size, int64_t floor) const;
  int64_t halo_floor(int axis) const;

  const Frame& frame_;
  const Schedule& schedule_;
  const Machine& machine_;
  int64_t lanes_;
  TileSize extent_;
  TileSize least_;
  TileSize efficient_;  // Smaller sizes waste work.
};

}  // namespace tilefold::cpu
