#include "cpu/resample/scatter.h"

#include <algorithm>
#include <cstring>

#include "cpu/lazy.h"
#include "cpu/resample/primitives.h"
#include "cpu/resample/scatter_places.h"
#include "cpu/resample/tile_search.h"
#include "cpu/scratch.h"
#include "cpu/stager.h"
#include "cpu/threads.h"

namespace tilefold::cpu {
namespace {

constexpr int64_t kMaxKeptWindows = int64_t{1} << 17;  // On an axis.
// The windows that go through the steps together, in the first-level cache.
constexpr int64_t kBatchWindows = 1536;

struct WindowTable {
  WindowTable() = default;
  WindowTable(const AxisMap& map, Range outputs)
      : firsts(outputs.size() + kPlacesSlack), counts(firsts.size()) {
    for (int64_t output = 0; output < outputs.size(); ++output) {
      const Run run = map.run(outputs.begin + output);
      firsts[output] = static_cast<int32_t>(run.first);
      counts[output] = static_cast<int32_t>(run.count);
    }
  }

  std::vector<int32_t> firsts;
  std::vector<int32_t> counts;
};

// In the order of the windows, which no tiling changes.
template <class Gradient, class Sum>
void add_up(const std::byte* gradients, const int32_t* places, int64_t count, std::byte* sums) {
  const auto* from = reinterpret_cast<const Gradient*>(gradients);
  auto* to = reinterpret_cast<Sum*>(sums);
#pragma GCC unroll 8
  for (int64_t window = 0; window < count; ++window) {
    const int64_t place = places[window];
    if (place >= 0) [[likely]] {
      to[place] += from[window];
    }
  }
}

// Cuts a box into stretches of at most this many elements, and visits them in order.
template <class Visit>
void for_each_stretch(const Tile& box, int64_t elements, const Visit& visit) {
  const TileSize extent = extent_of(box);
  if (product(extent) == 0) return;
  const Tiling stretches{extent, stretch_of(extent, elements)};
  for (int64_t index = 0, end = stretches.count(); index < end; ++index) {
    Tile stretch = stretches.tile(index);
    for (int axis = 0; axis < kTileAxes; ++axis) {
      stretch[axis].begin += box[axis].begin;
      stretch[axis].end += box[axis].begin;
    }
    visit(stretch);
  }
}

struct ScatterTables {
  explicit ScatterTables(const AxisMaps& maps) {
    for (int slot = 0; slot < kMaxSpatialAxes; ++slot) {
      windows[slot] = {maps[slot], {0, lesser(maps[slot].result_size, kMaxKeptWindows)}};
    }
    one_tap.taps.push_back(make_tap(0, 1));
    one_tap.end_result();
  }

  std::array<WindowTable, kMaxSpatialAxes> windows;
  TapList one_tap;
};

class ScatterKernel : public Kernel {
 public:
  ScatterKernel(const Work& work, const Tiling& tiling, Target target, int64_t cores)
      : work_(work),
        tiling_(tiling),
        cores_(cores),
        sum_bytes_(scatter_sum_bytes(work)),
        find_places_(place_finder(target)),
        converters_(sum_primitives(target, work.dtype)) {}

  void run(const Buffers& buffers, const RunOptions& options) const override {
    const auto [depth, height, width] = work_.source_size;
    const TileSize windows{tiling_.extent[kPlanes], depth, height, width,
                           tiling_.extent[kChannels]};
    const int64_t bytes = size_of(work_.dtype);
    const Tensors tensors{
        {buffers.source, source_shape_of(work_), work_.layout, bytes, windows},
        {buffers.indices, source_shape_of(work_), work_.layout, sizeof(int64_t), windows},
        {buffers.result, result_shape_of(work_), work_.layout, bytes, tiling_.extent},
        tables_.get(*work_.maps())};
    parallel_for(tiling_.count(), cores_, options, [this, &tensors](Range tiles) {
      for (int64_t tile = tiles.begin; tile < tiles.end; ++tile)
        run_tile(tiling_.tile(tile), tensors);
    });
  }

  int64_t table_bytes() const override {
    int64_t bytes = 0;
    for (const int64_t windows : work_.source_size) {
      bytes += lesser(windows, kMaxKeptWindows) * 2 * int64_t{sizeof(int32_t)};
    }
    return bytes;
  }

 private:
  struct Tensors {
    Stager gradient;
    Stager indices;
    Stager result;
    const ScatterTables& tables;
  };

  // A thread's scratch for one batch of windows.
  struct Batch {
    int32_t* places;
    std::byte* indices;
    std::byte* gradient;
    std::byte* floats;
  };

  // A tile's sums, which are cleared just ahead of the windows so that they are still in cache.
  struct Sums {
    std::byte* data;
    Tile tile;
    Range positions;
    int64_t cleared = 0;
  };

  // A tile that is too large for scratch, in a tensor that is not dense, is cut again.
  void run_tile(const Tile& results, const Tensors& tensors) const {
    const int64_t bytes = size_of(work_.dtype);
    const int64_t count = product(extent_of(results));
    std::byte* const result = unbroken(tensors.result, results, 0);
    const bool in_place = result != nullptr && bytes == sum_bytes_;
    if (!in_place && count * sum_bytes_ > kMaxTileBytes) {
      for_each_stretch(results, kMaxTileBytes / sum_bytes_,
                       [&](const Tile& part) { run_tile(part, tensors); });
      return;
    }
    ScratchParts parts;
    const std::array batch_at{parts.reserve(kBatchWindows * 4), parts.reserve(kBatchWindows * 8),
                              parts.reserve(kBatchWindows * 8), parts.reserve(kBatchWindows * 4)};
    const int64_t sums_at = parts.reserve(in_place ? 0 : count * sum_bytes_);
    const int64_t floats_at = parts.reserve(sum_bytes_ > bytes && sum_bytes_ == 8 ? count * 4 : 0);
    const int64_t narrow_at = parts.reserve(bytes == 2 ? count * bytes : 0);
    std::byte* const scratch = thread_scratch(parts.total());
    const Batch batch{reinterpret_cast<int32_t*>(scratch + batch_at[0]), scratch + batch_at[1],
                      scratch + batch_at[2], scratch + batch_at[3]};

    Sums sums{in_place ? result : scratch + sums_at, results, {}};
    Tile covering = results;
    int64_t positions = 1;
    for (int slot = 0; slot < kMaxSpatialAxes; ++slot) {
      const AxisMap& map = (*work_.maps())[slot];
      const Range own = results[kDepth + slot];
      covering[kDepth + slot] = own.size() == map.source_size ? Range{0, map.result_size}
                                                              : map.transpose().sources_of(own);
      sums.positions.begin = sums.positions.begin * map.source_size + own.begin;
      positions *= own.size();
    }
    sums.positions.end = sums.positions.begin + positions;
    for_each_stretch(covering, kBatchWindows,
                     [&](const Tile& windows) { add_batch(windows, tensors, batch, sums); });
    clear_up_to(count, sums);

    std::byte* finished = sums.data;
    if (sum_bytes_ == 8 && bytes < 8) {
      finished = result != nullptr && bytes == 4 ? result : scratch + floats_at;
      std::copy_n(reinterpret_cast<const double*>(sums.data), count,
                  reinterpret_cast<float*>(finished));
    }
    if (bytes == 2) {
      std::byte* const narrow = result != nullptr ? result : scratch + narrow_at;
      convert(converters_[1][0], tensors.tables, finished, count, narrow);
      finished = narrow;
    }
    if (result == nullptr) tensors.result.copy_out(results, finished);
  }

  void add_batch(const Tile& windows, const Tensors& tensors, const Batch& batch,
                 Sums& sums) const {
    PlacesCall call{.indices = reinterpret_cast<const int64_t*>(
                        read(tensors.indices, windows, kPlacesSlack, batch.indices)),
                    .places = batch.places,
                    .extent = extent_of(windows),
                    .axes = {},
                    .positions = sums.positions,
                    .tile_channels = sums.tile[kChannels].size(),
                    .first_place = windows[kChannels].begin - sums.tile[kChannels].begin};
    const int64_t plane_places = sums.positions.size() * call.tile_channels;
    call.first_place += (windows[kPlanes].begin - sums.tile[kPlanes].begin) * plane_places;
    std::array<WindowTable, kMaxSpatialAxes> listed;
    int64_t stride = 1;
    int64_t last_tap = 0;
    for (int slot = kMaxSpatialAxes - 1; slot >= 0; --slot) {
      const AxisMap& map = (*work_.maps())[slot];
      const Range outputs = windows[kDepth + slot];
      const bool kept = outputs.end <= kMaxKeptWindows;
      if (!kept) listed[slot] = {map, outputs};
      const WindowTable& table = kept ? tensors.tables.windows[slot] : listed[slot];
      const int64_t skipped = kept ? outputs.begin : 0;
      call.axes[slot] = {&table.firsts[skipped], &table.counts[skipped], stride, map.step(),
                         map.max_taps()};
      last_tap += (map.sources_of(outputs).end - 1) * stride;
      stride *= map.source_size;
    }
    find_places_(call);

    const int64_t count = product(call.extent);
    const int64_t bytes = size_of(work_.dtype);
    const std::byte* gradient =
        read(tensors.gradient, windows, bytes == 2 ? kConverterSlack : 0, batch.gradient);
    if (bytes == 2) {
      convert(converters_[0][1], tensors.tables, gradient, count, batch.floats);
      gradient = batch.floats;
    }
    const int64_t reached = clamped(last_tap + 1 - sums.positions.begin, 0, sums.positions.size());
    clear_up_to((windows[kPlanes].end - 1 - sums.tile[kPlanes].begin) * plane_places +
                    reached * call.tile_channels,
                sums);
    const auto add = bytes == 8        ? add_up<double, double>
                     : sum_bytes_ == 8 ? add_up<float, double>
                                       : add_up<float, float>;
    add(gradient, call.places, count, sums.data);
  }

  void clear_up_to(int64_t end, Sums& sums) const {
    if (end <= sums.cleared) return;
    std::memset(sums.data + sums.cleared * sum_bytes_, 0, (end - sums.cleared) * sum_bytes_);
    sums.cleared = end;
  }

  // Null unless the tensor stores the tile as one dense block.
  static std::byte* unbroken(const Stager& tensor, const Tile& tile, int64_t slack) {
    const View view = tensor.in_place(tile, slack);
    const TileSize dense = dense_strides(view.extent);
    for (int axis = 0; axis < kTileAxes; ++axis) {
      if (view.extent[axis] > 1 && view.strides[axis] != dense[axis]) return nullptr;
    }
    return view.data;
  }

  static const std::byte* read(const Stager& tensor, const Tile& tile, int64_t slack,
                               std::byte* scratch) {
    if (const std::byte* in_place = unbroken(tensor, tile, slack)) return in_place;
    tensor.copy_in(tile, scratch);
    return scratch;
  }

  // A sum of one tap converts between an element type and floats.
  static void convert(const Primitives& converter, const ScatterTables& tables,
                      const std::byte* from, int64_t count, std::byte* to) {
    converter.combine(
        {{.source = from, .result = to}, count, Loop{}, Loop{}, &tables.one_tap, nullptr, 1});
  }

  static constexpr int64_t kConverterSlack = 16;

  Work work_;
  Tiling tiling_;
  int64_t cores_;
  int64_t sum_bytes_;
  PlaceFinder find_places_;
  PrimitiveTable converters_;
  Lazy<ScatterTables> tables_;
};

}  // namespace

// Adding more floats than this in a row can miss the promised accuracy.
int64_t scatter_sum_bytes(const Work& work) {
  constexpr int64_t kMaxFloatTerms = 32;
  int64_t terms = 1;
  for (const AxisMap& map : *work.maps()) {
    terms = saturating_product(terms, map.transpose().max_taps());
  }
  return terms > kMaxFloatTerms || work.dtype == DType::float64 ? sizeof(double) : sizeof(float);
}

std::shared_ptr<const Kernel> make_scatter_kernel(const Work& work, const Tiling& tiling,
                                                  Target target, int64_t cores) {
  return std::make_shared<ScatterKernel>(work, tiling, target, cores);
}

}  // namespace tilefold::cpu
