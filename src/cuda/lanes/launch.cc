#include "cuda/lanes/launch.h"

#include <algorithm>
#include <utility>

#include "portable/maximum.h"

namespace tilefold::portable::lanes {
namespace {

// See `StripGrid`. They are whole cache lines of 8 packs.
constexpr int64_t kMaxNearGroups = 32;

int32_t small(int64_t value) { return static_cast<int32_t>(value); }

Divider<int32_t> divider(int64_t value) { return Divider<int32_t>(small(value)); }

PerAxis5 without(PerAxis5 strides, int axis) {
  strides[axis] = 0;
  return strides;
}

}  // namespace

int64_t shared_bytes(const Tiles& tiles, Reducer reducer, int lanes) {
  int64_t staged = 0;
  int64_t previous = 0;
  for_each_box(tiles, reducer, [&](int /*axis*/, const PerAxis5& box) {
    staged += std::exchange(previous, lesser(volume(box), INT32_MAX));
  });
  return int64_t{sizeof(Origins)} + staged * value_bytes(reducer, lanes);
}

Launch::Launch(const Program& program, const Buffers& buffers, int64_t slab_index,
               const LaunchTables& memory)
    : program(program),
      buffers(buffers),
      frame(LaneFrame::of(program.work(), buffers)),
      slab(program.schedule.slab(slab_index)),
      tables{Table::of(program.schedule.layouts[0], slab[0]),
             Table::of(program.schedule.layouts[1], slab[1]),
             Table::of(program.schedule.layouts[2], slab[2])},
      memory(memory) {}

Sizes Launch::place_steps() const {
  const auto* maximum = std::get_if<Maximum>(&program.work().kind);
  if (maximum == nullptr) return {};
  return {maximum->index_strides[2], maximum->index_strides[3], maximum->index_strides[4]};
}

int64_t Launch::first_place() const {
  const auto* maximum = std::get_if<Maximum>(&program.work().kind);
  return maximum == nullptr ? 0 : Numbering(*maximum).origin;
}

StripGrid strip_grid(const Launch& launch, const Strips& strips) {
  const LaneFrame& frame = launch.frame;
  const Slab& slab = launch.slab;
  int64_t near_groups = frame.channels_last ? frame.groups : 1;
  if (frame.across == LaneFrame::Across::packs) {
    for (int64_t groups = 8; groups <= kMaxNearGroups && frame.groups > kMaxNearGroups;
         groups += 8) {
      if (frame.groups % groups == 0) near_groups = groups;
    }
  }
  const int64_t strip_count = ceil_divide(slab[1].size(), strips.rows);
  return {.near_groups = divider(near_groups),
          .width = divider(slab[2].size()),
          .strips = divider(strip_count),
          .depth = divider(slab[0].size()),
          .far_groups = divider(frame.groups / near_groups),
          .rows = small(strips.rows),
          .origin = {small(slab[0].begin), small(slab[1].begin), small(slab[2].begin)},
          .end_row = small(slab[1].end),
          .count = frame.samples * frame.groups * slab[0].size() * strip_count * slab[2].size()};
}

TileLaunch::TileLaunch(const Launch& launch, const Tiles& planned)
    : launch_(launch),
      order_(launch.frame.order()),
      ranges_{Range{0, launch.frame.samples}, Range{0, launch.frame.groups}, launch.slab[0],
              launch.slab[1], launch.slab[2]},
      tiles_(planned) {
  // A slab, or the frame of a view, can be smaller than the tile.
  for (int axis = 0; axis < kAxes; ++axis) {
    tiles_.extents[axis] = lesser(tiles_.extents[axis], ranges_[axis].size());
  }
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
    if (launch.program.schedule.layouts[axis].map.is_identity()) {
      tiles_.spans[axis] = tiles_.extents[kDepthAxis + axis];
    }
  }
}

TileGrid TileLaunch::grid() const {
  const Program& program = launch_.program;
  const PerAxis5 sources = launch_.frame.sizes(program.work().source_size);
  TileGrid grid{.axes = {},
                .blocks = 1,
                .threads = tiles_.threads,
                .shared_bytes = small(shared_bytes(tiles_, program.reducer, launch_.frame.lanes))};
  for (int place = kAxes - 1; place >= 0; --place) {
    const int axis = order_[place];
    const int64_t extent = tiles_.extents[axis];
    const int64_t count = ceil_divide(ranges_[axis].size(), extent);
    grid.axes[axis] = {.inner_tiles = divider(grid.blocks),
                       .tiles = divider(count),
                       .begin = small(ranges_[axis].begin),
                       .last_begin = small(ranges_[axis].end - extent),
                       .extent = small(extent),
                       .last_source_begin = small(sources[axis] - source_box(tiles_)[axis]),
                       .table = axis < kDepthAxis ? Table{} : table(axis)};
    grid.blocks *= count;
  }
  return grid;
}

std::array<Pass, kMaxSpatialAxes> TileLaunch::passes() const {
  const Program& program = launch_.program;
  const Sizes steps = launch_.place_steps();
  const PerAxis5 places{0, 0, steps[0], steps[1], steps[2]};
  std::array<Pass, kMaxSpatialAxes> passes;
  std::size_t count = 0;
  PerAxis5 strides = strides_of(launch_.buffers.source);
  Stage from{.start = sizeof(Origins)};
  for_each_pass(tiles_, [&](int spatial_axis, const PerAxis5& box) {
    const int axis = kDepthAxis + spatial_axis;
    const Stage to{
        small(from.start + from.items * value_bytes(program.reducer, launch_.frame.lanes)),
        small(volume(box))};
    passes[count++] = {.box = box_of(box),
                       .axis = axis,
                       .taps = small(program.taps[spatial_axis]),
                       .table = table(axis),
                       .span = small(tiles_.spans[spatial_axis]),
                       .step = small(strides[axis]),
                       .position = coordinate(box, axis),
                       .source = project(box, without(strides, axis)),
                       .place = project(box, without(places, axis)),
                       .place_step = small(places[axis]),
                       .result = project(box, strides_of(launch_.buffers.result)),
                       .indices = project(box, strides_of(launch_.buffers.indices())),
                       .from = from,
                       .to = to};
    strides = dense_strides(box);
    from = to;
  });
  if (count == 2) std::swap(passes[1], passes[2]);
  return passes;
}

Gathering TileLaunch::gathering() const {
  const Program& program = launch_.program;
  const PerAxis5 sources = source_box(tiles_);
  const PerAxis5& results = tiles_.extents;
  const PerAxis5 staged = dense_strides(sources);
  return {.sources = box_of(sources),
          .results = box_of(results),
          .stage = {sizeof(Origins), small(volume(sources))},
          .gradient = project(sources, strides_of(launch_.buffers.source)),
          .indices = project(sources, strides_of(launch_.buffers.indices())),
          .z = coordinate(results, 2),
          .y = coordinate(results, 3),
          .x = coordinate(results, 4),
          .plane = project(results, {staged[0], staged[1], 0, 0, 0}),
          .result = project(results, strides_of(launch_.buffers.result)),
          .steps = {small(staged[2]), small(staged[3]), small(staged[4])},
          .deep = !program.schedule.layouts[0].map.is_identity(),
          .by_rows = product(program.taps) > kBlockTerms};
}

Box TileLaunch::box_of(const PerAxis5& extents) const {
  Box box{.items = small(volume(extents))};
  const PerAxis5 inside = dense_strides(extents);
  for (int place = 0; place < kAxes - 1; ++place) {
    box.reciprocals[place] = ceil_divide(int64_t{1} << 31, inside[order_[place]]);
  }
  return box;
}

Projection TileLaunch::project(const PerAxis5& extents, const PerAxis5& strides) const {
  Projection projection;
  for (int place = 0; place < kAxes; ++place) {
    const int64_t wrapped =
        place + 1 < kAxes ? extents[order_[place + 1]] * strides[order_[place + 1]] : 0;
    projection.factors[place] = static_cast<std::uint32_t>(strides[order_[place]] - wrapped);
  }
  return projection;
}

Projection TileLaunch::coordinate(const PerAxis5& extents, int axis) const {
  PerAxis5 strides{};
  strides[axis] = 1;
  return project(extents, strides);
}

PerAxis5 TileLaunch::dense_strides(const PerAxis5& extents) const {
  PerAxis5 strides;
  int64_t inside = 1;
  for (int place = kAxes - 1; place >= 0; --place) {
    strides[order_[place]] = inside;
    inside *= extents[order_[place]];
  }
  return strides;
}

PerAxis5 TileLaunch::strides_of(const Strided& tensor) const {
  return launch_.frame.strides_of(tensor);
}

const Table& TileLaunch::table(int axis) const {
  const auto& tables = launch_.tables;
  return axis == kDepthAxis ? tables.depth : axis == kDepthAxis + 1 ? tables.height : tables.width;
}

}  // namespace tilefold::portable::lanes
