#include "cpu/resample/scatter.h"

#include <algorithm>
#include <cstring>

#include "cpu/lazy.h"
#include "cpu/resample/primitives.h"
#include "cpu/resample/scatter_loops.h"
#include "cpu/resample/tile_search.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

namespace tilefold::cpu {
namespace {

constexpr int64_t kMaxKeptWindows = int64_t{1} << 15;  // On an axis.
// An index, and a gradient both as it is and as a float.
constexpr int64_t kBytesPerWindow = 16;

std::vector<Run> list_windows(const AxisMap& map, Range outputs) {
  std::vector<Run> windows;
  windows.reserve(outputs.size());
  for (int64_t output = outputs.begin; output < outputs.end; ++output)
    windows.push_back(map.run(output));
  return windows;
}

// Adding more floats than this in a row can miss the promised accuracy.
bool needs_double_sums(const Work& work) {
  constexpr int64_t kMaxFloatTerms = 32;
  int64_t terms = 1;
  for (const AxisMap& map : *work.maps()) {
    terms = saturating_product(terms, map.transpose().max_taps());
  }
  return terms > kMaxFloatTerms && work.dtype != DType::float64;
}

struct ScatterTables {
  explicit ScatterTables(const AxisMaps& maps) : codes(maps) {
    for (int slot = 0; slot < kMaxSpatialAxes; ++slot) {
      windows[slot] =
          list_windows(maps[slot], {0, lesser(maps[slot].result_size, kMaxKeptWindows)});
    }
    one_tap.taps.push_back(make_tap(0, 1));
    one_tap.end_result();
  }

  TapCodes codes;
  std::array<std::vector<Run>, kMaxSpatialAxes> windows;
  TapList one_tap;
};

class ScatterKernel : public Kernel {
 public:
  ScatterKernel(const Work& work, const Tiling& tiling, Target target, int64_t cores)
      : work_(work),
        tiling_(tiling),
        cores_(cores),
        double_sums_(needs_double_sums(work)),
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
    for (const int64_t windows : work_.source_size)
      bytes += lesser(windows, kMaxKeptWindows) * int64_t{sizeof(Run)};
    return bytes + lesser(product(work_.result_size), TapCodes::kMaxTableCodes) *
                       int64_t{sizeof(std::uint64_t)};
  }

 private:
  struct Tensors {
    Stager gradient;
    Stager indices;
    Stager result;
    const ScatterTables& tables;
  };

  void run_tile(const Tile& results, const Tensors& tensors) const {
    const AxisMaps& maps = *work_.maps();
    const int64_t bytes = size_of(work_.dtype);
    const bool converts = bytes < int64_t{sizeof(float)};
    const int64_t lane_bytes = converts ? int64_t{sizeof(float)} : bytes;
    ScatterTile tile{};
    tile.doubles = work_.dtype == DType::float64;
    tile.double_sums = double_sums_;
    Tile covering = results;
    std::array<std::vector<Run>, kMaxSpatialAxes> listed;
    int64_t positions = 1;
    for (int slot = 0; slot < kMaxSpatialAxes; ++slot) {
      const Range own = results[kDepth + slot];
      const Range outputs = own.size() == maps[slot].source_size
                                ? Range{0, maps[slot].result_size}
                                : maps[slot].transpose().sources_of(own);
      covering[kDepth + slot] = outputs;
      const std::span kept(tensors.tables.windows[slot]);
      if (outputs.end > std::ssize(kept)) listed[slot] = list_windows(maps[slot], outputs);
      tile.windows[slot] = outputs.end > std::ssize(kept)
                               ? listed[slot]
                               : kept.subspan(outputs.begin, outputs.size());
      tile.positions.begin += own.begin * tensors.tables.codes.strides()[slot];
      positions *= own.size();
    }
    tile.positions.end = tile.positions.begin + positions;

    const int64_t window_count = product(extent_of(covering));
    const int64_t result_count = product(extent_of(results));
    ScratchParts parts;
    const std::array at{parts.reserve(window_count * bytes),
                        parts.reserve(window_count * int64_t{sizeof(int64_t)}),
                        parts.reserve(result_count * lane_bytes),
                        parts.reserve(converts ? window_count * lane_bytes : 0),
                        parts.reserve(converts ? result_count * bytes : 0),
                        parts.reserve(double_sums_ ? result_count * int64_t{sizeof(double)} : 0)};
    std::byte* const scratch = thread_scratch(parts.total());
    tile.gradient = unbroken(tensors.gradient, covering, converts ? kConverterSlack : 0);
    if (tile.gradient.data == nullptr)
      tile.gradient = staged(tensors.gradient, covering, scratch + at[0]);
    tile.indices = tensors.indices.in_place(covering, 0);
    if (tile.indices.data == nullptr)
      tile.indices = staged(tensors.indices, covering, scratch + at[1]);
    if (converts) {
      convert(converters_[0][1], tensors.tables, tile.gradient.data, window_count, scratch + at[3]);
      tile.gradient.data = scratch + at[3];
    }

    const View result = unbroken(tensors.result, results, 0);
    const bool sums_in_place = result.data != nullptr && !converts;
    std::byte* const sums = sums_in_place ? result.data : scratch + at[2];
    tile.sums = {double_sums_ ? scratch + at[5] : sums, result.extent, result.strides};
    std::memset(tile.sums.data, 0, result_count * (double_sums_ ? sizeof(double) : lane_bytes));
    scatter_tile(tile, tensors.tables.codes);
    if (double_sums_) {
      std::copy_n(reinterpret_cast<const double*>(tile.sums.data), result_count,
                  reinterpret_cast<float*>(sums));
    }
    std::byte* finished = sums;
    if (converts) {
      finished = result.data != nullptr ? result.data : scratch + at[4];
      convert(converters_[1][0], tensors.tables, sums, result_count, finished);
    }
    if (result.data == nullptr) tensors.result.copy_out(results, finished);
  }

  // The tile with dense strides, which has data only if the tensor stores it so.
  static View unbroken(const Stager& tensor, const Tile& tile, int64_t slack) {
    View view = tensor.in_place(tile, slack);
    const TileSize dense = dense_strides(view.extent);
    for (int axis = 0; axis < kTileAxes; ++axis) {
      if (view.extent[axis] > 1 && view.strides[axis] != dense[axis]) view.data = nullptr;
    }
    view.strides = dense;
    return view;
  }

  static View staged(const Stager& tensor, const Tile& tile, std::byte* scratch) {
    tensor.copy_in(tile, scratch);
    return {scratch, extent_of(tile), dense_strides(extent_of(tile))};
  }

  // A sum of one tap converts between an element type and floats.
  static void convert(const Primitives& converter, const ScatterTables& tables,
                      const std::byte* from, int64_t count, std::byte* to) {
    const OuterTap whole{.offset = 0, .index = 0, .weight32 = 1, .weight64 = 1};
    converter.combine(
        {{.source = from, .result = to}, count, Loop{}, Loop{}, &tables.one_tap, &whole, 1});
  }

  static constexpr int64_t kConverterSlack = 16;

  Work work_;
  Tiling tiling_;
  int64_t cores_;
  bool double_sums_;
  PrimitiveTable converters_;
  Lazy<ScatterTables> tables_;
};

// How many windows cover a tile, at most.
int64_t windows_over(const AxisMaps& maps, const TileSize& tile) {
  int64_t windows = tile[kPlanes] * tile[kChannels];
  for (int slot = 0; slot < kMaxSpatialAxes; ++slot) {
    windows = saturating_product(windows, maps[slot].transpose().max_span(tile[kDepth + slot]));
  }
  return windows;
}

// The tile of at most this many results that is one stretch of memory.
TileSize stretch_of(const TileSize& extent, int64_t results) {
  TileSize tile{1, 1, 1, 1, 1};
  for (int axis = kChannels; axis >= kPlanes && results > 0; --axis) {
    tile[axis] = ceil_divide(extent[axis], ceil_divide(extent[axis], results));
    results /= extent[axis];
  }
  return tile;
}

}  // namespace

Admission admit_scatter(const Request& request, const GivenTile& given) {
  const Work& work = request.work;
  if (!std::holds_alternative<Maximum>(work.kind) || work.direction != Direction::backward) {
    return Declined{"is for the backward pass of max pooling"};
  }
  const Machine machine(request.platform);
  if (machine.target == Target::scalar) return Declined{"the target has no vectors"};
  const AxisMaps& maps = *work.maps();
  for (const AxisMap& map : maps) {
    if (map.step() > map.source_size)
      return Declined{"with a dilation beyond the input's size, a window can have no taps"};
    if (map.max_taps() >= TapCodes::kMaxTaps && !TapCodes::are_stretches(maps)) {
      return decline("takes fewer than {} taps on an axis, got {}", TapCodes::kMaxTaps,
                     map.max_taps());
    }
  }

  const TileSize extent = result_extent(work);
  const int64_t lane_bytes = work.dtype == DType::float64 ? 8 : 4;
  const auto windows = static_cast<double>(work.source_elements());
  const double bytes = windows * (size_of(work.dtype) + 8) +
                       static_cast<double>(work.result_elements() * size_of(work.dtype));
  constexpr double kCyclesPerWindow = 4;
  const double cost_ns =
      (bytes / kMemoryBytesPerCycle + windows * kCyclesPerWindow + 500) * kNsPerCycle;
  const int64_t cores = useful_cores(cost_ns, machine.cores);

  // Whole planes are visited once and should stay in the first-level cache between clearing and
  // adding. Parts of planes share windows with their neighbours, so they are larger.
  const int64_t plane = product(extent) / extent[kPlanes];
  int64_t results = clamped(plane, machine.l1_bytes / 2 / lane_bytes, kMaxTileBytes);
  results = lesser(results, lesser(machine.l2_bytes / 4, kMaxTileBytes) / lane_bytes);
  if (cores > 1) results = lesser(results, ceil_divide(product(extent), 2 * cores));
  if (given) results = lesser(product(*given), kMaxTileBytes / lane_bytes);
  TileSize tile = stretch_of(extent, results);
  while (windows_over(maps, tile) > kMaxTileBytes / kBytesPerWindow) {
    if (product(tile) == 1) return Declined{"too many windows cover one input"};
    tile = stretch_of(extent, product(tile) / 2);
  }

  const Tiling tiling{extent, tile};
  const int64_t scratch = size_of(work.dtype) < lane_bytes ? product(tile) * lane_bytes : 0;
  std::vector<Fact> facts;
  describe(tiling, cores, facts);
  facts.push_back({"scratch_bytes", scratch});
  facts.push_back(
      {"scratch_use", static_cast<double>(scratch) / static_cast<double>(machine.l2_bytes)});
  facts.push_back({"index_bits", int64_t{64}});
  return Admitted{std::move(facts),
                  std::make_shared<ScatterKernel>(work, tiling, machine.target, cores), cost_ns};
}

}  // namespace tilefold::cpu
