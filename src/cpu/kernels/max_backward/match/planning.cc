#include "cpu/kernels/max_backward/match/planning.h"

#include <algorithm>
#include <cmath>

#include "cpu/engine/scratch.h"
#include "cpu/engine/tile_search.h"
#include "cpu/kernels/max_backward/match/loops.h"
#include "cpu/kernels/resample/tables/stencil.h"

namespace tilefold::cpu::match {
namespace {

// This keeps the tables under a few MiB.
constexpr int64_t kLongestAxis = int64_t{1} << 15;

int strip_shape_for(const MatchPlan& plan) {
  const AxisRule& height = plan.covers[1].rule;
  // The windows over a vector of columns must themselves fit a vector.
  if (plan.tiling.extent[kChannels] > 1 || plan.covers[0].max_taps() > 1 ||
      height.kind != AxisRule::Kind::window || plan.covers[2].sources_per_result() > 1)
    return -1;
  const auto* const shape = std::ranges::find_if(kStripShapes, [&](const StripShape& each) {
    return height.kernel == each.rows && height.stride == each.stride &&
           plan.covers[2].max_taps() <= each.covers;
  });
  return shape == kStripShapes.end() ? -1 : static_cast<int>(shape - kStripShapes.begin());
}

double windows_of(const MatchPlan& plan, const TileSize& tile) {
  double windows = real(tile[kPlanes]) * real(tile[kChannels]);
  for (int axis = kDepth; axis <= kWidth; ++axis) {
    windows *= real(plan.covers[axis - kDepth].max_span(tile[axis]));
  }
  return windows;
}

// Either end of a tile, as if it were staged; a window has an int64 index.
double bytes_of(const MatchPlan& plan, const TileSize& tile) {
  return std::max(windows_of(plan, tile) * 8, real(product(tile)) * 4);
}

// The cost model knows nothing of caches, so a tile is held to a part of the second-level cache.
TileRules rules_for(const MatchPlan& plan, const Machine& machine) {
  TileRules rules{
      .largest = plan.tiling.extent, .smallest = plan.tiling.extent, .outermost_first = true};
  TileSize& smallest = rules.smallest;
  smallest[kPlanes] = 1;
  // Thinner tiles would narrow most indices several times over.
  const bool is_deep = plan.covers[0].max_taps() > 1;
  smallest[kDepth] = lesser(smallest[kDepth], is_deep ? 4 : 1);
  smallest[kHeight] = lesser(smallest[kHeight], !plan.runs_along_channels() ? 16 : is_deep ? 4 : 1);
  rules.most_bytes =
      std::min(std::max(real(machine.l2_bytes) / 4, bytes_of(plan, smallest)), real(kMaxTileBytes));
  if (bytes_of(plan, smallest) > rules.most_bytes) smallest[kDepth] = smallest[kHeight] = 1;
  return rules;
}

Cost cost_of(const Work& work, const MatchPlan& plan, const TileSize& tile,
             const Machine& machine) {
  const auto [planes, depth, height, width, channels] = plan.tiling.extent;
  const double lanes = real(plan.lanes);
  const double tiles = real(Tiling{plan.tiling.extent, tile}.count());
  // The driver keeps a halo along the outermost axis that has any length.
  const bool keeps_halo = tile[kPlanes] == 1 && (tile[kDepth] == 1 || tile[kHeight] == height);
  const double windows = real(work.source_elements());
  const double narrowed =
      keeps_halo ? windows
                 : windows_of(plan, tile) * real(work.result_elements()) / real(product(tile));
  Cost cost(machine.target);
  cost.add(CostTerm::match_tile, tiles + 1);
  const double bytes = windows * 8 + (windows + real(work.result_elements())) * size_of(work.dtype);
  if (bytes > real(machine.l2_bytes)) cost.add(CostTerm::memory_byte, bytes);

  const Tally row(cost, real(planes) * real(depth) * real(height));
  const double window_rows = plan.covers[0].mean_taps() * plan.covers[1].mean_taps();
  const AxisMap& across = plan.covers[2];
  if (plan.runs_along_channels()) {
    const int64_t vectors = ceil_divide(channels, plan.lanes);
    const Tally vector = row.times(real(width * (vectors + (vectors % kTogether == 3 ? 1 : 0))));
    cost.add(CostTerm::match_narrowed_vector, narrowed / lanes);
    row.add(CostTerm::match_row);
    vector.add(CostTerm::match_vector);
    vector.add(CostTerm::match_tap_vector, window_rows * across.mean_taps());
    return cost;
  }
  const auto [rows, stride, covers] = kStripShapes.at(plan.strip_shape);
  const double bands =
      real(ceil_divide(height, stencil_band(tile[kHeight], 4 * width * int64_t{sizeof(float)})));
  const double rows_of_windows =
      real(plan.covers[1].source_size) + bands * (plan.covers[1].mean_taps() - 1);
  const Tally strip(cost, real(planes) * real(depth) * real(ceil_divide(width, plan.lanes)));
  strip.add(CostTerm::stencil_strip, bands);
  strip.add(CostTerm::stencil_vector, real(height));
  strip.add(CostTerm::match_term_vector, rows_of_windows * covers * (rows + 3) / 4);
  return cost;
}

}  // namespace

Admission admit(const Request& request) {
  const Work& work = request.work;
  if (work.reducer() != Reducer::winners)
    return Declined{"is for the backward pass of max pooling"};
  const Machine machine(request.platform);
  if (machine.target == Target::scalar) return Declined{"the target has no vectors"};
  if (work.dtype == DType::float64) return Declined{"takes floats of 2 or 4 bytes"};
  if (work.source_elements() == 0) return Declined{"there is nothing to read"};
  MatchPlan plan{.covers = *work.maps(),
                 .tiling = {result_extent(work)},
                 .target = machine.target,
                 .lanes = vector_bytes(machine.target) / int64_t{sizeof(float)}};
  int64_t covers = 1;
  for (AxisMap& map : plan.covers) {
    if (map.rule.dilation > 1) return Declined{"takes no dilation"};
    map = map.transpose();
    covers = saturating_product(covers, map.max_taps());
  }
  if (covers > kMaxCovers) {
    return decline("takes at most {} windows over a position, got {}", kMaxCovers, covers);
  }
  if (std::ranges::max(work.result_size) > kLongestAxis || product(work.result_size) >= INT32_MAX) {
    return Declined{"its tables would be too large"};
  }
  plan.strip_shape = strip_shape_for(plan);

  const auto choice = find_tile(
      rules_for(plan, machine), machine.cores, request.alternative, [&](const TileSize& size) {
        return Estimate{cost_of(work, plan, size, machine), bytes_of(plan, size)};
      });
  if (!choice) return Declined{"even one row is too large for a tile"};
  TileSize& tile = plan.tiling.size = choice->tiling.size;
  for (int axis = kPlanes; request.tile && axis < kWidth; ++axis) {
    tile[axis] = clamped((*request.tile)[axis], 1, tile[axis]);
  }
  plan.cores = choice->threads;
  const Cost& cost = choice->cost;

  std::vector<Fact> facts;
  describe(plan.tiling, plan.cores, facts);
  describe_cost(cost,
                plan.runs_along_channels() ? static_cast<int64_t>(4 * windows_of(plan, tile)) : 0,
                plan.cores, machine, facts);
  if (request.alternative) cost.describe_counts(facts);
  facts.push_back({"index_bits", int64_t{32}});
  return Admitted{std::move(facts), make_kernel(work, plan), cost.total_ns()};
}

}  // namespace tilefold::cpu::match
