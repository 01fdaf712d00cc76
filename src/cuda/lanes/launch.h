// From a program's tile and one launch's tensors to the numbers that the kernels read.
#pragma once

#include <cstdint>

#include "cuda/lanes/columns.h"
#include "cuda/lanes/program.h"
#include "cuda/lanes/tile.h"

namespace tilefold::portable::lanes {

inline int64_t volume(const PerAxis5& box) {
  int64_t items = 1;
  for (const int64_t extent : box) items = saturating_product(items, extent);
  return items;
}

inline PerAxis5 source_box(const Tiles& tiles) {
  return {tiles.extents[0], tiles.extents[1], tiles.spans[0], tiles.spans[1], tiles.spans[2]};
}

// Calls `visit(axis, box)` with each pass's spatial axis and what it writes. The last writes the
// tile.
template <class Visit>
void for_each_pass(const Tiles& tiles, const Visit& visit) {
  PerAxis5 box = source_box(tiles);
  for (const int axis : tiles.order) {
    box[kDepthAxis + axis] = tiles.extents[kDepthAxis + axis];
    visit(axis, box);
  }
}

// The same for the steps of any reducer. Those of `Reducer::winners` have the axis -1.
template <class Visit>
void for_each_box(const Tiles& tiles, Reducer reducer, const Visit& visit) {
  if (reducer != Reducer::winners) return for_each_pass(tiles, visit);
  visit(-1, source_box(tiles));
  visit(-1, tiles.extents);
}

int64_t shared_bytes(const Tiles& tiles, Reducer reducer, int lanes);

// One slab of one run.
struct Launch {
  const Program& program;
  const Buffers& buffers;
  LaneFrame frame;
  Slab slab;
  SlabTables tables;
  const LaunchTables& memory;

  // The buffers must suit 32-bit bodies.
  Launch(const Program& program, const Buffers& buffers, int64_t slab_index,
         const LaunchTables& memory);

  // Of max pooling's indices; zeros for a sum.
  Sizes place_steps() const;
  int64_t first_place() const;
};

StripGrid strip_grid(const Launch& launch, const Strips& strips);

class TileLaunch {
 public:
  TileLaunch(const Launch& launch, const Tiles& planned);

  TileGrid grid() const;
  std::array<Pass, kMaxSpatialAxes> passes() const;  // The first, the middle and the last.
  Gathering gathering() const;

 private:
  Box box_of(const PerAxis5& extents) const;
  Projection project(const PerAxis5& extents, const PerAxis5& strides) const;
  Projection coordinate(const PerAxis5& extents, int axis) const;
  PerAxis5 dense_strides(const PerAxis5& extents) const;
  PerAxis5 strides_of(const Strided& tensor) const;
  const Table& table(int axis) const;

  const Launch& launch_;
  std::array<int, kAxes> order_;
  std::array<Range, kAxes> ranges_;
  Tiles tiles_;
};

}  // namespace tilefold::portable::lanes
