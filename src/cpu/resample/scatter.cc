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
// An index, its place, and a gradient both as it is and as a float.
constexpr int64_t kBytesPerWindow = 18;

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
        double_sums_(needs_double_sums(work)),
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

  void run_tile(const Tile& results, const Tensors& tensors) const {
    PlacesCall call{};
    Tile covering = results;
    std::array<WindowTable, kMaxSpatialAxes> listed;
    int64_t positions = 1;
    int64_t stride = 1;
    for (int slot = kMaxSpatialAxes - 1; slot >= 0; --slot) {
      const AxisMap& map = (*work_.maps())[slot];
      const Range own = results[kDepth + slot];
      const Range outputs = own.size() == map.source_size ? Range{0, map.result_size}
                                                          : map.transpose().sources_of(own);
      covering[kDepth + slot] = outputs;
      const bool kept = outputs.end <= kMaxKeptWindows;
      if (!kept) listed[slot] = {map, outputs};
      const WindowTable& table = kept ? tensors.tables.windows[slot] : listed[slot];
      const int64_t skipped = kept ? outputs.begin : 0;
      call.axes[slot] = {&table.firsts[skipped], &table.counts[skipped], stride, map.step(),
                         map.max_taps()};
      call.positions.begin += own.begin * stride;
      positions *= own.size();
      stride *= map.source_size;
    }
    call.positions.end = call.positions.begin + positions;
    call.extent = extent_of(covering);

    const int64_t bytes = size_of(work_.dtype);
    const bool converts = bytes < int64_t{sizeof(float)};
    const int64_t lane_bytes = greater(bytes, sizeof(float));
    const int64_t window_count = product(call.extent);
    const int64_t result_count = product(extent_of(results));
    ScratchParts parts;
    const int64_t places_at = parts.reserve(window_count * int64_t{sizeof(int32_t)});
    const int64_t floats_at = parts.reserve(converts ? window_count * lane_bytes : 0);
    const int64_t doubles_at = parts.reserve(double_sums_ ? result_count * 2 * lane_bytes : 0);
    const int64_t sums_at = parts.reserve(result_count * lane_bytes);
    const int64_t gradient_at = parts.reserve(window_count * bytes);
    const int64_t indices_at = parts.reserve(window_count * int64_t{sizeof(int64_t)});
    const int64_t result_at = parts.reserve(converts ? result_count * bytes : 0);
    std::byte* const scratch = thread_scratch(parts.total());

    call.indices = reinterpret_cast<const int64_t*>(
        read(tensors.indices, covering, kPlacesSlack, scratch + indices_at));
    call.places = reinterpret_cast<int32_t*>(scratch + places_at);
    if (window_count > 0) find_places_(call);
    const std::byte* gradient =
        read(tensors.gradient, covering, converts ? kConverterSlack : 0, scratch + gradient_at);
    if (converts) {
      convert(converters_[0][1], tensors.tables, gradient, window_count, scratch + floats_at);
      gradient = scratch + floats_at;
    }

    std::byte* const result = unbroken(tensors.result, results, 0);
    std::byte* sums = result != nullptr && !converts ? result : scratch + sums_at;
    if (double_sums_) {
      auto* const doubles = reinterpret_cast<double*>(scratch + doubles_at);
      std::fill_n(doubles, result_count, 0.0);
      add_up<float, double>(gradient, call.places, window_count, scratch + doubles_at);
      std::copy_n(doubles, result_count, reinterpret_cast<float*>(sums));
    } else {
      std::memset(sums, 0, result_count * lane_bytes);
      const auto add = lane_bytes == sizeof(float) ? add_up<float, float> : add_up<double, double>;
      add(gradient, call.places, window_count, sums);
    }
    if (converts) {
      std::byte* const narrow = result != nullptr ? result : scratch + result_at;
      convert(converters_[1][0], tensors.tables, sums, result_count, narrow);
      sums = narrow;
    }
    if (result == nullptr) tensors.result.copy_out(results, sums);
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
    const OuterTap whole{.offset = 0, .index = 0, .weight32 = 1, .weight64 = 1};
    converter.combine(
        {{.source = from, .result = to}, count, Loop{}, Loop{}, &tables.one_tap, &whole, 1});
  }

  static constexpr int64_t kConverterSlack = 16;

  Work work_;
  Tiling tiling_;
  int64_t cores_;
  bool double_sums_;
  PlaceFinder find_places_;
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
  }
  if (product(work.result_size) > INT32_MAX) {
    return Declined{"keeps indices in 32 bits, and a plane is larger"};
  }

  const TileSize extent = result_extent(work);
  const int64_t lane_bytes = work.dtype == DType::float64 ? 8 : 4;
  const auto windows = static_cast<double>(work.source_elements());
  const double bytes = windows * (size_of(work.dtype) + 8) +
                       static_cast<double>(work.result_elements() * size_of(work.dtype));
  constexpr double kCyclesPerWindow = 2;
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
  facts.push_back({"index_bits", int64_t{32}});
  return Admitted{std::move(facts),
                  std::make_shared<ScatterKernel>(work, tiling, machine.target, cores), cost_ns};
}

}  // namespace tilefold::cpu
