// Tiles: a result cut into equal boxes, with smaller ones at the far ends.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "ops/work.h"
#include "tilefold/platform.h"

namespace tilefold {

// Extents, or a box of indices, in the order of memory. Channels-first, `planes` runs over batch
// and channels together and `channels` is 1. Channels-last, `planes` runs over the batch.
enum TileAxis : std::uint8_t { kPlanes, kDepth, kHeight, kWidth, kChannels };
inline constexpr int kTileAxes = 5;
using TileSize = std::array<int64_t, kTileAxes>;
using Tile = std::array<Range, kTileAxes>;

constexpr int64_t product(const TileSize& size) {
  return size[0] * size[1] * size[2] * size[3] * size[4];
}

// The result's extents in that order.
TileSize result_extent(const Work& work);

// The tile of at most this many elements that is one stretch of memory, and cuts evenly.
TileSize stretch_of(const TileSize& extent, int64_t elements);

struct Tiling {
  TileSize extent{};
  TileSize size{};  // At least 1; it may exceed the extent, and the excess is padding.

  int64_t pieces(int axis) const { return ceil_divide(extent[axis], size[axis]); }
  Range piece(int axis, int64_t index) const {
    return {index * size[axis], lesser((index + 1) * size[axis], extent[axis])};
  }
  int64_t count() const;
  // Numbered with the last axis fastest.
  Tile tile(int64_t index) const;
};

// Adds what every tiled CPU plan reports: "tile", "tiles", "padding", "valid_rate", "cores" and
// "core_use".
void describe(const Tiling& tiling, int64_t cores, std::vector<Fact>& facts);

}  // namespace tilefold
