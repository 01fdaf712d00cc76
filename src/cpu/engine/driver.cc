#include "cpu/engine/driver.h"

#include <cstring>
#include <span>

namespace tilefold::cpu {
namespace {

// Counts through a sweep's tiles, as an odometer does.
class Cursor {
 public:
  Cursor(const Sweep& sweep, int64_t index) : sweep_(sweep) {
    for (const int axis : sweep.fastest_first) {
      const bool is_cut = axis != kGroups && sweep.tiling.size[axis] < sweep.tiling.extent[axis];
      counts_[axis] = axis == kGroups ? sweep.groups : is_cut ? sweep.tiling.pieces(axis) : 1;
      if (counts_[axis] == 1) continue;
      digits_[axis] = index % counts_[axis];
      index /= counts_[axis];
    }
  }

  Tile tile() const {
    Tile tile;
    for (int axis = 0; axis < kTileAxes; ++axis) {
      tile[axis] = sweep_.tiling.piece(axis, digits_[axis]);
    }
    const int64_t earlier = digits_[kGroups] * sweep_.tiling.extent[kChannels];
    tile[kChannels] = {tile[kChannels].begin + earlier, tile[kChannels].end + earlier};
    return tile;
  }

  // The first tile follows the last.
  void advance() {
    for (const int axis : sweep_.fastest_first) {
      if (++digits_[axis] < counts_[axis]) return;
      digits_[axis] = 0;
    }
  }

 private:
  const Sweep& sweep_;
  std::array<int64_t, kTileAxes + 1> counts_;
  std::array<int64_t, kTileAxes + 1> digits_{};
};

// What is new in a box that has moved on from `known`, along one axis.
Tile beyond(const Tile& known, Tile box) {
  int moved = 0;
  for (int axis = 0; axis < kTileAxes; ++axis) moved += box[axis] != known[axis] ? 1 : 0;
  for (int axis = 0; axis < kTileAxes && moved <= 1; ++axis) {
    const bool moves = moved == 0 || box[axis] != known[axis];
    if (moves && box[axis].begin >= known[axis].begin) {
      box[axis].begin = clamped(known[axis].end, box[axis].begin, box[axis].end);
    }
  }
  return box;
}

// The results of a stage that is not the last.
struct Link {
  Tile held{};           // What the buffer has from the tile before.
  int64_t capacity = 0;  // In bytes. It never shrinks, so that the buffer stays in its place.
  int64_t offset = 0;    // In scratch.
  Range kept;            // The elements of `held` that begin the next box.

  // Returns the rest of `box`, which must be computed. An overlap is kept only if it is one stretch
  // of memory: along the outermost axis that has any length.
  Tile missing_from(const Tile& box) {
    kept = {};
    int axis = kPlanes;
    while (axis < kChannels && box[axis] == held[axis] && box[axis].size() == 1) ++axis;
    int64_t slice = 1;
    for (int inner = axis + 1; inner < kTileAxes; ++inner) {
      if (box[inner] != held[inner]) return box;
      slice *= box[inner].size();
    }
    if (box[axis].begin < held[axis].begin || box[axis].begin >= held[axis].end) return box;
    Tile missing = box;
    missing[axis].begin = lesser(held[axis].end, box[axis].end);
    kept = {(box[axis].begin - held[axis].begin) * slice,
            (missing[axis].begin - held[axis].begin) * slice};
    return missing;
  }
};

// One thread's way through tiles.
class TileDriver {
 public:
  TileDriver(const SweepPart& part, std::span<Stage* const> stages)
      : sweep_(part.sweep),
        ends_(part.ends),
        stages_(stages),
        last_(static_cast<int>(stages.size()) - 1) {}

  // Sizes the links for a tile with halos on all sides, so that scratch seldom has to grow.
  void expect_middle_tile() {
    Tile middle;
    for (int axis = 0; axis < kTileAxes; ++axis) {
      const bool has_halo = axis >= kDepth && axis <= kWidth;
      middle[axis] = sweep_.tiling.piece(axis, has_halo ? (sweep_.tiling.pieces(axis) - 1) / 2 : 0);
    }
    prepare(middle);
  }

  void run(const Tile& tile, const Tile& next_tile) {
    while (!prepare(tile)) {
      for (Link& link : links_) link.held = {};
    }
    std::byte* const scratch = thread_scratch(reserved_bytes_);
    TileData source = source_;
    TileData result = result_;
    if (stages_source_) {
      source.view = dense_view(scratch + source_at_, sources_[0]);
      ends_.source->copy_in(sources_[0], source.view.data);
    }
    if (stages_result_) {
      result.view = dense_view(scratch + result_at_, tile);
      if (ends_.indices != nullptr) result.indices = scratch + indices_at_;
    }
    for (int index = first_; index < last_; ++index) {
      Link& link = links_[index];
      const int64_t bytes = stages_[index]->element_bytes();
      std::byte* const buffer = scratch + link.offset;
      if (link.kept.begin > 0) {
        std::memmove(buffer, buffer + link.kept.begin * bytes, link.kept.size() * bytes);
      }
      if (product(extent_of(tiles_[index])) > 0) {
        const TileData rest{dense_view(buffer + link.kept.size() * bytes, tiles_[index]), bytes};
        stages_[index]->run(
            {tiles_[index], sources_[index], source, rest, scratch + stage_at_, nullptr});
      }
      link.held = sources_[index + 1];
      source = {dense_view(buffer, link.held), bytes};
    }
    stages_[last_]->run({tile, sources_[last_], source, result, scratch + stage_at_,
                         aim_at(next_tile), &next_tile});
    if (stages_result_) {
      ends_.result->copy_out(tile, result.view.data);
      if (ends_.indices != nullptr) ends_.indices->copy_out(tile, result.indices);
    }
  }

 private:
  // Finds each stage's boxes, and their places in scratch. False if a buffer had to grow, which
  // loses what the links hold.
  bool prepare(const Tile& tile) {
    bool grew = false;
    int64_t stage_bytes = 0;
    int64_t slack = 0;
    bool reads_source = false;
    tiles_[last_] = tile;
    for (first_ = last_;; --first_) {
      Stage& stage = *stages_[first_];
      const Tile& sources = sources_[first_] = stage.sources_of(tiles_[first_]);
      stage_bytes = greater(stage_bytes, stage.scratch_bytes(tiles_[first_], sources));
      slack = stage.source_slack(tiles_[first_], sources);
      reads_source = first_ == 0;
      if (reads_source) break;
      Link& link = links_[first_ - 1];
      const int64_t bytes =
          (product(extent_of(sources)) + slack + 1) * stages_[first_ - 1]->element_bytes();
      if (bytes > link.capacity) {
        link.capacity = static_cast<int64_t>(kLinkGrowth * static_cast<double>(bytes));
        grew = true;
      }
      tiles_[first_ - 1] = link.missing_from(sources);
      if (product(extent_of(tiles_[first_ - 1])) > 0) continue;
      --first_;  // This stage only has its link moved, and earlier stages have nothing to do.
      break;
    }

    ScratchParts parts;
    for (int index = 0; index < last_; ++index) {
      links_[index].offset = parts.reserve(links_[index].capacity);
    }
    stage_at_ = parts.reserve(stage_bytes);
    stages_source_ = false;
    if (reads_source && ends_.source != nullptr) find_source(slack, parts);
    if (ends_.result != nullptr) find_result(tile, parts);
    grew = grew || parts.total() > reserved_bytes_;
    reserved_bytes_ = greater(reserved_bytes_, parts.total());
    return !grew || last_ == 0;
  }

  void find_source(int64_t slack, ScratchParts& parts) {
    source_ = {ends_.source->in_place(sources_[0], slack), ends_.source->element_bytes()};
    stages_source_ = source_.view.data == nullptr;
    if (!stages_source_) return;
    source_at_ = parts.reserve((product(source_.view.extent) + slack + 1) * source_.element_bytes);
  }

  void find_result(const Tile& tile, ScratchParts& parts) {
    result_ = {ends_.result->in_place(tile, 0), ends_.result->element_bytes()};
    stages_result_ = result_.view.data == nullptr;
    if (ends_.indices != nullptr) {
      result_.indices = ends_.indices->in_place(tile, 0).data;
      result_.index_bytes = ends_.indices->element_bytes();
      stages_result_ = stages_result_ || result_.indices == nullptr;
    }
    if (!stages_result_) return;
    result_at_ = parts.reserve(product(result_.view.extent) * result_.element_bytes);
    indices_at_ = parts.reserve(product(result_.view.extent) * result_.index_bytes);
  }

  // At a tile's results, and at what it adds to the sources of this one.
  Prefetcher* aim_at(const Tile& tile) {
    if (!sweep_.prefetches_source && !sweep_.prefetches_result) return nullptr;
    ahead_.clear();
    for (const Stager* written : {ends_.result, ends_.indices}) {
      if (!sweep_.prefetches_result || written == nullptr) continue;
      ahead_.add(written->in_place(tile, 0), written->element_bytes());
    }
    if (sweep_.prefetches_source && ends_.source != nullptr) {
      Tile box = tile;
      for (int index = last_; index >= 0; --index) box = stages_[index]->sources_of(box);
      ahead_.add(ends_.source->in_place(beyond(sources_[0], box), 0),
                 ends_.source->element_bytes());
    }
    return &ahead_;
  }

  const Sweep& sweep_;
  const ChainEnds& ends_;
  std::span<Stage* const> stages_;
  int last_;
  std::array<Link, kMaxStages - 1> links_;
  int64_t reserved_bytes_ = 0;
  Prefetcher ahead_;

  // Of the current tile.
  int first_ = 0;  // The first stage with something to do.
  std::array<Tile, kMaxStages> tiles_;
  std::array<Tile, kMaxStages> sources_;
  TileData source_;  // In the tensors, if they can be used in place.
  TileData result_;
  bool stages_source_ = false;
  bool stages_result_ = false;
  int64_t stage_at_ = 0;  // Offsets in scratch.
  int64_t source_at_ = 0;
  int64_t result_at_ = 0;
  int64_t indices_at_ = 0;
};

}  // namespace

void SweepPart::through(Chain stages) const {
  TileDriver driver(*this, stages);
  if (stages.size() > 1) driver.expect_middle_tile();
  Cursor cursor(sweep, tiles.begin);
  Tile tile = cursor.tile();
  for (int64_t index = tiles.begin; index < tiles.end; ++index) {
    cursor.advance();
    const Tile next_tile = cursor.tile();
    driver.run(tile, next_tile);
    tile = next_tile;
  }
}

}  // namespace tilefold::cpu
