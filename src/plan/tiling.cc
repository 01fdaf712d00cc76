#include "plan/tiling.h"

namespace tilefold {

TileSize result_extent(const Work& work) {
  const auto [depth, height, width] = work.result_size;
  if (work.layout == Layout::channels_last) {
    return {work.batch, depth, height, width, work.result_channels};
  }
  return {work.batch * work.result_channels, depth, height, width, 1};
}

TileSize stretch_of(const TileSize& extent, int64_t elements) {
  TileSize tile{1, 1, 1, 1, 1};
  for (int axis = kChannels; axis >= kPlanes && elements > 0; --axis) {
    tile[axis] = ceil_divide(extent[axis], ceil_divide(extent[axis], elements));
    elements /= extent[axis];
  }
  return tile;
}

int64_t Tiling::count() const {
  int64_t tiles = 1;
  for (int axis = 0; axis < kTileAxes; ++axis) tiles *= pieces(axis);
  return tiles;
}

Tile Tiling::tile(int64_t index) const {
  Tile box;
  for (int axis = kTileAxes - 1; axis >= 0; --axis) {
    box[axis] = piece(axis, index % pieces(axis));
    index /= pieces(axis);
  }
  return box;
}

void describe(const Tiling& tiling, int64_t cores, std::vector<Fact>& facts) {
  const int64_t tiles = tiling.count();
  const int64_t valid = product(tiling.extent);
  const int64_t covered = saturating_product(tiles, product(tiling.size));
  const int64_t rounds = ceil_divide(tiles, cores);
  facts.push_back({"tile", std::vector<int64_t>(tiling.size.begin(), tiling.size.end())});
  facts.push_back({"tiles", tiles});
  facts.push_back({"padding", covered - valid});
  facts.push_back({"valid_rate", static_cast<double>(valid) / static_cast<double>(covered)});
  facts.push_back({"cores", lesser(cores, tiles)});
  facts.push_back({"core_use", static_cast<double>(tiles) / static_cast<double>(rounds * cores)});
}

}  // namespace tilefold
