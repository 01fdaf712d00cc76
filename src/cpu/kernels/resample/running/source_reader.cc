#include "cpu/kernels/resample/running/source_reader.h"

#include <algorithm>

namespace tilefold::cpu {

namespace {

// A transposed piece must be long on two axes.
int64_t piece_elements(const Stager& source) {
  return (source.fastest_axis() < kWidth ? 2 : 1) * kStagedPieceBytes / source.element_bytes();
}

}  // namespace

int64_t SourceReader::scratch_bytes(const TileSize& sources, int64_t slack) const {
  const int64_t bytes = source_.element_bytes();
  const int64_t piece = greater(product(least_piece(first_, sources)), piece_elements(source_));
  return (lesser(product(sources), piece) + slack + 1) * bytes;
}

TileSize SourceReader::piece_size(const TileSize& sources) const {
  TileSize size = least_piece(first_, sources);
  const int64_t budget = piece_elements(source_);
  const auto grow = [&](int axis, int64_t wanted) {
    int64_t fits = budget / (product(size) / size[axis]);
    constexpr int64_t kTogether = 16;  // Rows or lanes.
    if (fits < wanted && fits > kTogether) fits &= -kTogether;
    size[axis] = greater(lesser(fits, wanted), size[axis]);
  };
  if (source_.fastest_axis() < kWidth) {
    const TileSize box = source_.efficient_box();
    const int fastest = source_.fastest_axis();
    grow(fastest, lesser(box[fastest], sources[fastest]));
    for (int axis = kPlanes; axis < kWidth; ++axis) grow(axis, lesser(box[axis], sources[axis]));
  }
  for (int axis = kChannels; axis >= kPlanes; --axis) grow(axis, sources[axis]);
  return size;
}

Selection SourceReader::select(const Tile& tile, const Tile& sources) {
  Selection selection;
  for (int axis = kDepth; axis <= kWidth; ++axis) {
    const Axis& along = frame_.axis(axis);
    const bool skips_half =
        along.sources_per_result() >= 1.9 * static_cast<double>(along.max_taps());
    // Listing a result's taps takes as long as copying this many elements.
    constexpr int64_t kWorthListing = 256;
    if (!skips_half || along.map().transposed || along.blocks() > 1 || along.is_folded() ||
        product(extent_of(sources)) < kWorthListing * tile[axis].size()) {
      continue;
    }
    std::vector<int64_t>& positions = positions_[axis];
    if (listed_for_[axis] != tile[axis]) {
      listed_for_[axis] = tile[axis];
      positions.clear();
      for (int64_t result = tile[axis].begin; result < tile[axis].end; ++result) {
        const Run run = along.map().run(result);
        for (int64_t tap = 0; tap < run.count; ++tap) {
          positions.push_back(run.first + tap * along.step());
        }
      }
      // Dilated windows interleave, a mirrored axis runs backward, and a border is read again.
      if (!std::ranges::is_sorted(positions)) std::ranges::sort(positions);
      positions.erase(std::unique(positions.begin(), positions.end()), positions.end());
    }
    selection[axis] = positions;
  }
  return selection;
}

void SourceReader::read(const Tile& tile, const Tile& sources, std::byte* scratch,
                        const std::function<int64_t(const Tile&)>& slack_of,
                        const std::function<void(const Tile&, const View&)>& visit) {
  const TileSize extent = extent_of(sources);
  if (product(extent) == 0) return visit(sources, {scratch, extent, dense_strides(extent)});
  const int dense_from = first_.kind == Pass::Kind::permute ? first_.outer : kWidth;
  const auto visit_in_place = [&](const Tile& box) {
    const View view = source_.in_place_by_rows(box, slack_of(box), dense_from);
    if (view.data != nullptr) visit(box, view);
    return view.data != nullptr;
  };
  if (visit_in_place(sources)) return;
  const Tiling pieces{extent, piece_size(extent)};
  for (int64_t index = 0, count = pieces.count(); index < count; ++index) {
    Tile piece = pieces.tile(index);
    for (int axis = 0; axis < kTileAxes; ++axis) {
      piece[axis] = {sources[axis].begin + piece[axis].begin,
                     sources[axis].begin + piece[axis].end};
    }
    if (count > 1 && visit_in_place(piece)) continue;
    source_.copy_in(piece, select(tile, sources), scratch);
    visit(piece, {scratch, extent_of(piece), dense_strides(extent_of(piece))});
  }
}

}  // namespace tilefold::cpu
