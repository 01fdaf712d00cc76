// Reads a tile's sources for its first pass, where the driver's one copy of them would not do.
//
// The sources of a large window can be far more than scratch holds, and a view may be slow to copy
// while most of it goes unused. So the reader hands them over where they lie if it can, and
// otherwise copies them piece by piece, without the rows and columns that no tap reads.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

#include "cpu/engine/stager.h"
#include "cpu/kernels/resample/schedule.h"

namespace tilefold::cpu {

// One for each thread.
class SourceReader {
 public:
  SourceReader(const Stager& source, const Frame& frame, const Pass& first)
      : source_(source), frame_(frame), first_(first) {}

  int fastest_axis() const { return source_.fastest_axis(); }
  // For the sources of a tile, or any part of them.
  int64_t scratch_bytes(const TileSize& sources, int64_t slack) const;
  // Calls `visit(piece, its view)` for pieces that make up `sources`, and that the first pass can
  // take by themselves. `slack_of(piece)` is how far that pass may load past one.
  void read(const Tile& tile, const Tile& sources, std::byte* scratch,
            const std::function<int64_t(const Tile&)>& slack_of,
            const std::function<void(const Tile&, const View&)>& visit);

 private:
  TileSize piece_size(const TileSize& sources) const;
  Selection select(const Tile& tile, const Tile& sources);

  const Stager& source_;
  const Frame& frame_;
  const Pass& first_;
  Tile listed_for_{};
  std::array<std::vector<int64_t>, kTileAxes> positions_;
};

}  // namespace tilefold::cpu
