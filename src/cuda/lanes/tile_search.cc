#include "cuda/lanes/tile_search.h"

#include <cmath>
#include <optional>
#include <vector>

#include "cuda/lanes/launch.h"

namespace tilefold::portable::lanes {
namespace {

constexpr int64_t kTileThreads = 256;
// With more, shared memory would limit the threads, and leave the first pass too little cache.
constexpr int64_t kThreadSharedBytes = 128;
constexpr int64_t kMinPacks = 4;  // Of inner channels, side by side.

// Prices, in one thread's instructions.
constexpr double kStepPrice = 40;  // Setting a pass up, and waiting at its barrier.
constexpr double kItemPrice = 40;
constexpr double kTapPrice = 20;
constexpr double kBytePrice = 5;
constexpr double kBreakBytes = 64;  // Wasted at the ends of each stretch of adjacent addresses.

struct Extent {
  int64_t results, sources;
};

class Search {
 public:
  Search(const Program& program, int64_t device_threads)
      : program_(program),
        frame_(LaneFrame::planned(program.work())),
        order_(frame_.order()),
        results_(frame_.sizes(program.work().result_size)),
        sources_(frame_.sizes(program.work().source_size)),
        tiles_(std::get<Tiles>(program.form)) {
    tiles_.threads = kTileThreads;
    resident_blocks_ = static_cast<double>(device_threads) / 2 / tiles_.threads;
    for (int axis = 0; axis < kAxes; ++axis) {
      // Even cuts of the axis, each about half as large again as the last.
      for (int64_t wanted = 1; wanted < 2 * lesser(results_[axis], kMaxBoxItems);
           wanted += (wanted + 1) / 2) {
        const int64_t extent = even_extent(axis, wanted);
        if (!choices_[axis].empty() && choices_[axis].back().results == extent) continue;
        choices_[axis].push_back({extent, axis < kDepthAxis ? extent : span(axis, extent)});
      }
      set(axis, choices_[axis].front());
    }
  }

  std::optional<Tiles> best() {
    if (fits()) grow(kAxes - 1, true);
    return best_;
  }

 private:
  int64_t even_extent(int axis, int64_t wanted) const {
    // Inner channels are cut at cache lines.
    const int64_t size = results_[axis];
    if (axis == kGroupAxis && frame_.channels_last) {
      const int64_t line = frame_.across == LaneFrame::Across::packs ? kMinPacks : 32;
      return lesser(round_up(ceil_divide(size, ceil_divide(size, wanted)), line), size);
    }
    return ceil_divide(size, ceil_divide(size, wanted));
  }

  int64_t span(int axis, int64_t extent) const {
    const AxisMap& map = program_.schedule.layouts[axis - kDepthAxis].map;
    if (map.is_identity()) return extent;
    // `max_span` leaves room for rounding, and the real sources are often a row or two fewer.
    constexpr int64_t kMostMeasuredTiles = 64;
    if (program_.schedule.slabs() > 1 || map.result_size > kMostMeasuredTiles * extent) {
      return greater(extent == 1 ? program_.taps[axis - kDepthAxis] : map.max_span(extent), 1);
    }
    int64_t longest = 1;
    for (int64_t end = extent; end < map.result_size + extent; end += extent) {
      const int64_t last = lesser(end, map.result_size);
      longest = greater(longest, map.sources_of({last - extent, last}).size());
    }
    return longest;
  }

  void set(int axis, Extent extent) {
    tiles_.extents[axis] = extent.results;
    if (axis >= kDepthAxis) tiles_.spans[axis - kDepthAxis] = extent.sources;
  }

  bool fits() const {
    int64_t largest = 0;
    for_each_box(tiles_, program_.reducer, [&](int /*axis*/, const PerAxis5& box) {
      largest = greater(largest, volume(box));
    });
    return largest <= kMaxBoxItems && shared_bytes(tiles_, program_.reducer, frame_.lanes) <=
                                          kThreadSharedBytes * kTileThreads;
  }

  // Tries each extent of the axis at this place in memory, with each of the axes outside it. Planes
  // share nothing, so a tile takes several only once it is whole inside them.
  void grow(int place, bool whole_inside) {
    if (place < 0) return consider();
    const int axis = order_[place];
    for (const Extent extent : choices_[axis]) {
      set(axis, extent);
      if (!fits()) break;
      grow(place - 1, whole_inside && extent.results == results_[axis]);
      if (axis < kDepthAxis && !whole_inside) break;
    }
    set(axis, choices_[axis].front());
  }

  double moved_bytes(const PerAxis5& box, const PerAxis5& sizes) const {
    const bool packs = frame_.across == LaneFrame::Across::packs;
    double stretch = packs ? kPackBytes : static_cast<double>(kPackBytes) / frame_.lanes;
    for (int place = kAxes - 1; place >= 0; --place) {
      stretch *= static_cast<double>(box[order_[place]]);
      if (box[order_[place]] < sizes[order_[place]]) break;
    }
    return static_cast<double>(volume(box)) * kPackBytes * (1 + kBreakBytes / stretch);
  }

  void consider() {
    double price = kBytePrice * (moved_bytes(tiles_.extents, results_) +
                                 moved_bytes(source_box(tiles_), sources_));
    for_each_box(tiles_, program_.reducer, [&](int axis, const PerAxis5& box) {
      const int64_t taps = axis < 0 ? 1 : program_.taps[axis];
      price +=
          kStepPrice * tiles_.threads + static_cast<double>(round_up(volume(box), tiles_.threads)) *
                                            (kItemPrice + kTapPrice * static_cast<double>(taps));
    });
    double blocks = 1;
    for (int axis = 0; axis < kAxes; ++axis) {
      blocks *= static_cast<double>(ceil_divide(results_[axis], tiles_.extents[axis]));
    }
    // While the last blocks finish, half of the device waits.
    price *= blocks + resident_blocks_ / 2;
    if (price >= best_price_) return;
    best_price_ = price;
    best_ = tiles_;
  }

  const Program& program_;
  LaneFrame frame_;
  std::array<int, kAxes> order_;
  PerAxis5 results_, sources_;
  Tiles tiles_;
  double resident_blocks_ = 0;
  std::array<std::vector<Extent>, kAxes> choices_;
  std::optional<Tiles> best_;
  double best_price_ = INFINITY;
};

}  // namespace

bool choose_tile(Program& program, int64_t device_threads) {
  std::optional<Tiles> tiles = Search(program, device_threads).best();
  if (!tiles) return false;
  program.form = *tiles;
  return true;
}

}  // namespace tilefold::portable::lanes
