#include "cpu/kernels/max_backward/scatter/planning.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/engine/driver.h"
#include "cpu/engine/lazy.h"
#include "cpu/kernels/max_backward/scatter/adding.h"
#include "cpu/kernels/max_backward/scatter/places.h"

namespace tilefold::cpu {
namespace {

constexpr int64_t kMaxKeptWindows = int64_t{1} << 16;  // In a line.
// The windows that go through the steps together, in the first-level cache.
constexpr int64_t kBatchWindows = 1536;

constexpr int64_t kLargestBatch = 4096;  // To hold a few whole streams.

// The most windows that cover one input, along each axis.
Sizes covers_of(const Work& work) {
  const auto& [depth, height, width] = *work.maps();
  return {depth.transpose().max_taps(), height.transpose().max_taps(),
          width.transpose().max_taps()};
}

// How a box of windows is cut into batches, and those into streams: see adding.h.
struct Batching {
  Batching(const TileSize& windows, const Sizes& covers) {
    // Neighbouring channels never share a place, so they are streams already.
    if (windows[kChannels] >= kScatterStreams || covers == Sizes{1, 1, 1}) return;
    int64_t length = windows[kChannels];
    int64_t behind = 1;
    for (int axis = kHeight; axis >= kPlanes; --axis) {
      behind += (covers[axis + 1 - kDepth] - 1) * length;
      length *= windows[axis + 1];
      const int64_t group = kScatterStreams * length;
      if (group > kLargestBatch) return;
      if (windows[axis] < kScatterStreams || (axis != kPlanes && 6 * behind > length)) continue;
      elements = greater(kBatchWindows / group, 1) * group;
      stream_length = length;
      lag = axis == kPlanes ? 0 : behind;
    }
  }

  int64_t elements = kBatchWindows;
  int64_t stream_length = 0;
  int64_t lag = 0;
};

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

// What the line of windows along the width takes in.
struct LineShape {
  LineShape(const Work& work, const Tiling& tiling) {
    const auto& [depth, height, width] = *work.maps();
    const auto is_whole = [&](int axis) { return tiling.size[axis] >= tiling.extent[axis]; };
    constexpr int64_t kShort = 64;
    if (is_whole(kChannels) && tiling.extent[kChannels] < 16) channels = tiling.extent[kChannels];
    const int64_t row = width.result_size * channels;
    const int64_t plane = saturating_product(row, height.result_size);
    has_rows = channels == tiling.extent[kChannels] && is_whole(kWidth) && width.step() == 1 &&
               row < kShort && plane <= kMaxKeptWindows;
    if (has_rows && plane < 4 * kShort && is_whole(kHeight) &&
        depth.source_size * depth.result_size == 1) {
      planes = lesser(kBatchWindows / plane, tiling.size[kPlanes]);
    }
    is_across = has_rows || channels > 1 || width.step() > 1;
  }

  WindowLine line(const AxisMaps& maps, Range columns) const {
    if (!is_across) return line_along(maps[2], columns);
    return line_across(maps, {{{0, planes}, {}, {0, maps[1].result_size}, columns, {0, channels}}},
                       has_rows);
  }

  int64_t planes = 1;
  int64_t channels = 1;
  bool has_rows = false;
  bool is_across = false;
};

struct ScatterTables {
  ScatterTables(const AxisMaps& maps, const LineShape& shape) {
    for (int slot = 0; slot < kMaxSpatialAxes; ++slot) {
      kept[slot] =
          lesser(maps[slot].result_size, kMaxKeptWindows / (slot == 2 ? shape.channels : 1));
      lines[slot] =
          slot == 2 ? shape.line(maps, {0, kept[slot]}) : line_along(maps[slot], {0, kept[slot]});
    }
  }

  Sizes kept{};
  std::array<WindowLine, kMaxSpatialAxes> lines;
  WindowLine one_row = line_along(AxisMap::identity(1), {0, 1});
};

struct ScatterTensors {
  Stager gradient;
  Stager indices;
  Stager result;
};

// This stage reaches the tensors itself, since it reads a tile's windows in batches.
class ScatterStage final : public Stage {
 public:
  ScatterStage(const Work& work, const LineShape& shape, const ScatterTables& tables,
               const ScatterTensors& tensors, Target target)
      : work_(work),
        shape_(shape),
        tables_(tables),
        tensors_(tensors),
        covers_(covers_of(work)),
        is_sparse_(scatter_sum_bytes(work) == 8 && work.dtype != DType::float64 &&
                   work.source_elements() < work.result_elements() / kSparse),
        sum_bytes_(is_sparse_ ? 4 : scatter_sum_bytes(work)),
        widens_(element_bytes() == 2 && sum_bytes_ > 2),
        add_(is_sparse_                  ? add_sparsely
             : covers_ == Sizes{1, 1, 1} ? mover_for(sum_bytes_)
                                         : adder_for(size_of(work.dtype), sum_bytes_)),
        find_places_(place_finder(target)),
        to_floats_(narrower(target)),
        widen_(Copier::widening(target, work.dtype)),
        narrow_(Copier::narrowing(target, work.dtype)) {}

  // The windows that cover the tile.
  Tile sources_of(const Tile& tile) const override {
    Tile covering = tile;
    for (int slot = 0; slot < kMaxSpatialAxes; ++slot) {
      const AxisMap& map = (*work_.maps())[slot];
      const Range own = tile[kDepth + slot];
      covering[kDepth + slot] = own.size() == map.source_size ? Range{0, map.result_size}
                                                              : map.transpose().sources_of(own);
    }
    return covering;
  }
  int64_t scratch_bytes(const Tile& tile, const Tile& /*windows*/) override {
    part_ = adds_in_place(tile) && !is_sparse_
                ? 0
                : lesser(product(extent_of(tile)), kMaxTileBytes / (is_sparse_ ? 8 : sum_bytes_));
    ScratchParts parts;
    batch_at_ = {parts.reserve(kLargestBatch * 4), parts.reserve(kLargestBatch * 8),
                 parts.reserve(kLargestBatch * 8), parts.reserve(kLargestBatch * 4)};
    sums_at_ = parts.reserve(part_ * sum_bytes_);
    floats_at_ = parts.reserve(sum_bytes_ > element_bytes() && sum_bytes_ == 8 ? part_ * 4 : 0);
    narrow_at_ = parts.reserve(widens_ ? part_ * 2 : 0);
    wide_at_ = parts.reserve(is_sparse_ ? part_ * 8 : 0);
    return parts.total();
  }
  int64_t element_bytes() const override { return size_of(work_.dtype); }

  void run(const StageCall& call) override {
    if (part_ == 0 || part_ == product(extent_of(call.tile)))
      return run_part(call.tile, call.sources, call.scratch);
    // The tile was planned for a dense tensor, and is too large for scratch.
    for_each_stretch(call.tile, part_,
                     [&](const Tile& part) { run_part(part, sources_of(part), call.scratch); });
  }

 private:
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
    double* wide;
    Tile tile;
    Range positions;
    int64_t cleared = 0;
  };

  bool adds_in_place(const Tile& tile) const {
    return element_bytes() == sum_bytes_ && unbroken(tensors_.result, tile, 0) != nullptr;
  }

  void run_part(const Tile& results, const Tile& covering, std::byte* scratch) const {
    const int64_t bytes = element_bytes();
    const int64_t count = product(extent_of(results));
    std::byte* const result = unbroken(tensors_.result, results, 0);
    const Batch batch{reinterpret_cast<int32_t*>(scratch + batch_at_[0]), scratch + batch_at_[1],
                      scratch + batch_at_[2], scratch + batch_at_[3]};
    Sums sums{result != nullptr && bytes == sum_bytes_ ? result : scratch + sums_at_,
              reinterpret_cast<double*>(scratch + wide_at_),
              results,
              {}};
    int64_t positions = 1;
    for (int axis = kDepth; axis <= kWidth; ++axis) {
      sums.positions.begin =
          sums.positions.begin * work_.result_size[axis - kDepth] + results[axis].begin;
      positions *= results[axis].size();
    }
    sums.positions.end = sums.positions.begin + positions;
    const Batching batching(extent_of(covering), covers_);
    for_each_stretch(covering, batching.elements,
                     [&](const Tile& windows) { add_batch(windows, batching, batch, sums); });
    clear_up_to(count, sums);

    std::byte* finished = sums.data;
    if (sum_bytes_ == 8 && bytes < 8) {
      finished = result != nullptr && bytes == 4 ? result : scratch + floats_at_;
      to_floats_(reinterpret_cast<const double*>(sums.data), count,
                 reinterpret_cast<float*>(finished));
    }
    if (widens_) {
      std::byte* const narrow = result != nullptr ? result : scratch + narrow_at_;
      narrow_(finished, narrow, {{count, 1, 1}});
      finished = narrow;
    }
    if (result == nullptr) tensors_.result.copy_out(results, finished);
  }

  void add_batch(const Tile& windows, const Batching& batching, const Batch& batch,
                 Sums& sums) const {
    const AxisMaps& maps = *work_.maps();
    PlacesCall call{
        .indices = reinterpret_cast<const int64_t*>(
            read(tensors_.indices, windows, kPlacesSlack, batch.indices)),
        .places = batch.places,
        .extent = extent_of(windows),
        .axes = {},
        .stretches = maps[shape_.has_rows ? 1 : 2].max_taps(),
        .stretch_stride = shape_.has_rows ? maps[1].step() * maps[2].source_size : maps[2].step(),
        .positions = sums.positions,
        .tile_channels = sums.tile[kChannels].size(),
        .first_place = windows[kChannels].begin - sums.tile[kChannels].begin};
    const int64_t plane_places = sums.positions.size() * call.tile_channels;
    call.first_place += (windows[kPlanes].begin - sums.tile[kPlanes].begin) * plane_places;
    if (!shape_.has_rows && maps[2].step() == 1) call.stretches = 1;
    const int64_t count = product(call.extent);
    std::array<WindowLine, kMaxSpatialAxes> listed;
    int64_t stride = 1;
    int64_t last_tap = 0;
    for (int slot = kMaxSpatialAxes - 1; slot >= 0; --slot) {
      const AxisMap& map = maps[slot];
      const Range outputs = windows[kDepth + slot];
      call.axes[slot] = {&tables_.lines[slot], outputs.begin, stride, map.step()};
      if (outputs.end > tables_.kept[slot]) {
        listed[slot] = slot == 2 ? shape_.line(maps, outputs) : line_along(map, outputs);
        call.axes[slot] = {&listed[slot], 0, stride, map.step()};
      }
      last_tap += (map.sources_of(outputs).end - 1) * stride;
      stride *= map.source_size;
    }
    const auto take_in = [&](int axis) {
      call.extent[kWidth] *= std::exchange(call.extent[axis], 1);
    };
    if (shape_.has_rows) {
      call.axes[2].skipped = windows[kHeight].begin * maps[2].result_size;
      call.axes[1] = {&tables_.one_row, 0, 0, 1};
      take_in(kHeight);
    }
    call.axes[2].skipped *= shape_.channels;
    if (shape_.channels > 1) take_in(kChannels);
    if (shape_.planes > 1) take_in(kPlanes);
    find_places_(call);

    const int64_t bytes = size_of(work_.dtype);
    const std::byte* const gradient = read(tensors_.gradient, windows, 0, batch.gradient);
    if (widens_) widen_(gradient, batch.floats, {{count, 1, 1}});
    const int64_t reached = clamped(last_tap + 1 - sums.positions.begin, 0, sums.positions.size());
    clear_up_to((windows[kPlanes].end - 1 - sums.tile[kPlanes].begin) * plane_places +
                    reached * call.tile_channels,
                sums);
    add_({.gradients = widens_ ? batch.floats : gradient,
          .places = call.places,
          .count = count,
          .sums = sums.data,
          .wide_sums = sums.wide,
          .stream_length = batching.stream_length,
          .lag = batching.lag,
          .next_indices = call.indices + count,
          .next_gradients = gradient + count * bytes});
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

  static constexpr int64_t kSparse = 12;  // Results for each window.

  const Work& work_;
  const LineShape& shape_;
  const ScatterTables& tables_;
  const ScatterTensors& tensors_;
  Sizes covers_;
  bool is_sparse_;
  int64_t sum_bytes_;
  bool widens_;  // The gradients have 16 bits, and the sums more.
  Adder add_;
  PlaceFinder find_places_;
  Narrower to_floats_;
  Copier widen_;
  Copier narrow_;

  // Of the present tile: how many results scratch holds, and the offsets of its parts.
  int64_t part_ = 0;
  std::array<int64_t, 4> batch_at_{};
  int64_t sums_at_ = 0;
  int64_t floats_at_ = 0;
  int64_t narrow_at_ = 0;
  int64_t wide_at_ = 0;
};

class ScatterKernel final : public Kernel {
 public:
  ScatterKernel(const Work& work, const Tiling& tiling, Target target, int64_t cores)
      : work_(work), sweep_{tiling, cores}, shape_(work, tiling), target_(target) {}

  void run(const Buffers& buffers, const RunOptions& options) const override {
    const TileSize& extent = sweep_.tiling.extent;
    const auto [depth, height, width] = work_.source_size;
    const TileSize windows{extent[kPlanes], depth, height, width, extent[kChannels]};
    const int64_t bytes = size_of(work_.dtype);
    const ScatterTensors tensors{
        {buffers.source, source_shape_of(work_), work_.layout, bytes, windows},
        {buffers.indices(), source_shape_of(work_), work_.layout, sizeof(int64_t), windows},
        {buffers.result, result_shape_of(work_), work_.layout, bytes, extent}};
    const ScatterTables& tables = tables_.get(*work_.maps(), shape_);
    drive(sweep_, {}, options, [&](const SweepPart& part) {
      ScatterStage stage(work_, shape_, tables, tensors, target_);
      part.through({&stage});
    });
  }

  int64_t table_bytes() const override {
    const auto [depth, height, width] = work_.source_size;
    const int64_t line = shape_.planes * (shape_.has_rows ? height : 1) * width * shape_.channels;
    return 16 * lesser(line, kMaxKeptWindows) + 8 * lesser(depth + height, 2 * kMaxKeptWindows);
  }

 private:
  Work work_;
  Sweep sweep_;
  LineShape shape_;
  Target target_;
  Lazy<ScatterTables> tables_;
};

}  // namespace

// Adding more floats than this in a row can miss the promised accuracy.
int64_t scatter_sum_bytes(const Work& work) {
  constexpr int64_t kMaxFloatTerms = 32;
  int64_t terms = 1;
  for (const int64_t cover : covers_of(work)) terms = saturating_product(terms, cover);
  if (terms == 1) return size_of(work.dtype);
  return terms > kMaxFloatTerms || work.dtype == DType::float64 ? sizeof(double) : sizeof(float);
}

std::shared_ptr<const Kernel> make_scatter_kernel(const Work& work, const Tiling& tiling,
                                                  Target target, int64_t cores) {
  return std::make_shared<ScatterKernel>(work, tiling, target, cores);
}

}  // namespace tilefold::cpu
