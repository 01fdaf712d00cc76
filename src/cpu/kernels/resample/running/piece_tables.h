// The tables of a tiling's pieces. A plan keeps them up to a budget; the rest, on very long axes,
// are built when a tile needs them.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "cpu/engine/cost.h"
#include "cpu/kernels/resample/running/passes.h"

namespace tilefold::cpu {

inline constexpr int64_t kMaxPlanTableBytes = int64_t{3} << 20;

// All that planning decides about one sweep over a tensor: its regrouped axes, the passes, the
// tiles and the threads. Planning ends with a pipeline, and running needs nothing else.
struct Pipeline {
  Frame frame;
  Schedule schedule;
  Tiling tiling;
  int64_t lanes = 0;               // Elements in a vector.
  int64_t cores = 1;               // That share the tiles.
  Cost cost{};                     // Of all tiles, on one core.
  bool has_large_sources = false;  // A tile's are too large to stage at once.
  bool prefetches_source = false;
  bool prefetches_result = false;
};

class PlanTables {
 public:
  explicit PlanTables(const Pipeline& pipeline);

  // Null if it was not kept.
  const Piece* find(int axis, int64_t index) const {
    return index < std::ssize(pieces_[axis]) ? &pieces_[axis][index] : nullptr;
  }
  bool has_all() const { return has_all_; }
  int64_t bytes() const { return bytes_; }

 private:
  std::array<std::vector<Piece>, kTileAxes> pieces_;
  std::deque<PassTable> tables_;
  bool has_all_ = true;
  int64_t bytes_ = 0;
};

// One thread's way to the tables, which remembers the last one that it had to build on each axis.
class PieceFinder {
 public:
  // `kept` is null before a plan's first run.
  PieceFinder(const Pipeline& pipeline, const PlanTables* kept)
      : pipeline_(pipeline), kept_(kept) {}

  // Both are for kDepth, kHeight and kWidth.
  Range sources_of(int axis, Range results) const;
  // Null if the axis has no pass. The table lasts until the next call for that axis.
  const PassTable* table_of(int axis, Range results);

 private:
  struct Built {
    Range results;
    PassTable table;
  };

  const Piece* kept_piece(int axis, Range results) const;

  const Pipeline& pipeline_;
  const PlanTables* kept_;
  std::array<std::unique_ptr<Built>, kTileAxes> built_;
};

// Roughly what `PlanTables` will hold.
int64_t estimate_table_bytes(const Pipeline& pipeline);

}  // namespace tilefold::cpu
