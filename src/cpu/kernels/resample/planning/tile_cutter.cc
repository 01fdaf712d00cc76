#include "cpu/kernels/resample/planning/tile_cutter.h"

#include <algorithm>
#include <cmath>

#include "cpu/kernels/resample/tables/tables.h"

namespace tilefold::cpu {
namespace {

constexpr int64_t kRowsAtOnce = 8;  // What the primitives work on together.

bool is_allowed(const Footprint& needs) {
  return greater(needs.staged_bytes, needs.result_bytes) <= kMaxTileBytes &&
         needs.scratch_bytes + needs.staged_bytes <= 2 * kMaxTileBytes &&
         needs.table_taps <= kMaxTableTaps;
}

}  // namespace

TileCutter::TileCutter(const Frame& frame, const Schedule& schedule, const TileSize& least,
                       int64_t lanes, const Machine& machine, int64_t row_elements)
    : frame_(frame),
      schedule_(schedule),
      machine_(machine),
      lanes_(lanes),
      extent_(frame.result_extent()),
      least_(least) {
  const Pass& across = *schedule.pass_over(kWidth);
  const bool wants_rows = across.kind == Pass::Kind::permute;
  const bool rows_are_planes = extent_[kHeight] == 1 || across.outer < kWidth;
  const double sources_per_result = std::max(frame.axis(kWidth).sources_per_result(), 1.0);
  efficient_ = {
      wants_rows && rows_are_planes ? kRowsAtOnce : 1, halo_floor(kDepth),
      greater(halo_floor(kHeight), wants_rows ? kRowsAtOnce : 1),
      greater(halo_floor(kWidth),
              static_cast<int64_t>(real(row_elements / frame.channels) / sources_per_result)),
      extent_[kChannels]};
  if (schedule.transposes()) efficient_[kWidth] = greater(halo_floor(kWidth), 4 * lanes);
  if (across.kind == Pass::Kind::stencil) efficient_[kHeight] = kMaxStencilBand;
  for (int axis = 0; axis < kTileAxes; ++axis) {
    least_[axis] = lesser(least_[axis], extent_[axis]);
    efficient_[axis] = clamped(efficient_[axis], least_[axis], extent_[axis]);
  }
}

// Neighbouring tiles share a halo of sources. The first pass only reads the halo again, but a later
// or a sliding pass has it computed again. Then the tile keeps enough results to make the halo a
// small part.
int64_t TileCutter::halo_floor(int axis) const {
  const Pass* pass = schedule_.pass_over(axis);
  if (pass == nullptr || (pass == schedule_.begin() && !pass->slides())) return 1;
  const Axis& along = frame_.axis(axis);
  const double ratio = std::max(along.sources_per_result(), 0x1p-20);
  const double shared = std::max(along.mean_taps() * real(along.step()) - ratio, 0.0);
  constexpr double kSourcesPerShared = 6;
  return static_cast<int64_t>(std::min(kSourcesPerShared * shared / ratio, 0x1p40)) + 1;
}

double TileCutter::load(const TileSize& tile, const Budget& budget) const {
  const Footprint needs = footprint_of(frame_, schedule_, tile, lanes_);
  return std::max(
      {real(needs.scratch_bytes) / real(budget.scratch_bytes),
       real(greater(needs.touched_bytes, needs.result_bytes)) / real(budget.stream_bytes),
       real(needs.staged_bytes) / real(kMaxTileBytes),
       real(needs.table_taps) / real(budget.table_taps)});
}

bool TileCutter::is_within_limits(const TileSize& tile) const {
  return is_allowed(footprint_of(frame_, schedule_, tile, lanes_));
}

// Goes down from a tile, each time by the cut that saves the most memory for the time that it
// costs, and returns the cheapest tile on that way that is within the limits.
std::optional<TileSize> TileCutter::cheapest_within(TileSize tile) const {
  struct Step {
    TileSize tile;
    Footprint needs;
    double ns;

    double bulk() const {
      return real(needs.scratch_bytes) + real(needs.staged_bytes) + real(needs.result_bytes) +
             real(needs.table_taps) * real(kMaxTileBytes / kMaxTableTaps);
    }
  };
  const auto step_to = [&](const TileSize& size) {
    return Step{size, footprint_of(frame_, schedule_, size, lanes_),
                cost_of(frame_, schedule_, size, lanes_, machine_).total_ns()};
  };
  if (!is_within_limits(least_)) return std::nullopt;
  std::optional<Step> best;
  for (Step at = step_to(tile);;) {
    if (is_allowed(at.needs)) {
      if (!best || at.ns < best->ns) best = at;
      constexpr double kPastTheBest = 1.25;
      if (at.ns > kPastTheBest * best->ns || at.bulk() <= real(machine_.l2_bytes) / 2) break;
    }
    std::optional<Step> next;
    double least_price = 0;
    for (int axis = 0; axis < kTileAxes; ++axis) {
      tile = at.tile;
      // Far from the limits, the steps are longer.
      const int64_t parts = at.bulk() > 256 * real(kMaxTileBytes) ? 8 : 2;
      tile[axis] = rounded(axis, ceil_divide(tile[axis], parts), least_[axis]);
      if (tile[axis] >= at.tile[axis]) tile[axis] = greater(at.tile[axis] / 2, least_[axis]);
      if (tile[axis] >= at.tile[axis]) continue;
      const Step step = step_to(tile);
      constexpr double kAnyCut = 0.01;
      const double price =
          (std::log(step.ns / at.ns) + kAnyCut) / std::max(std::log(at.bulk() / step.bulk()), 1e-3);
      if (next && price >= least_price) continue;
      next = step;
      least_price = price;
    }
    if (!next) break;
    at = *next;
  }
  return best ? best->tile : least_;
}

// At most `size`: a multiple of what the primitives take at once, that cuts the axis evenly.
int64_t TileCutter::rounded(int axis, int64_t size, int64_t floor) const {
  // On a long axis, pieces of whole periods can all share one table.
  constexpr int64_t kLongAxis = 16384;
  if (axis == kWidth && extent_[axis] > kLongAxis) {
    const int64_t period = table_period(frame_, *schedule_.pass_over(axis), axis);
    if (period > 0 && period <= size && lanes_ % period != 0) {
      return lesser(greater(size / period * period, round_up(floor, period)), extent_[axis]);
    }
  }
  const bool along_lanes = axis >= kWidth || (axis == kPlanes && schedule_.transposes());
  int64_t unit = 1;
  if (along_lanes && size >= lanes_) {
    unit = size >= kRowsAtOnce * lanes_ ? kRowsAtOnce * lanes_ : lanes_;
  } else if (size >= kRowsAtOnce) {
    unit = size >= 8 * kRowsAtOnce ? 16 : kRowsAtOnce;
  } else if (size >= kRowsAtOnce / 2) {
    unit = kRowsAtOnce / 2;
  }
  const int64_t pieces = ceil_divide(extent_[axis], greater(size & -unit, 1));
  return clamped((ceil_divide(extent_[axis], pieces) + unit - 1) & -unit, floor, extent_[axis]);
}

// Returns whether the tile then fits.
bool TileCutter::cut(TileSize& tile, int axis, int64_t floor, const Budget& budget) const {
  if (tile[axis] <= floor) return false;
  for (;;) {
    const double excess = load(tile, budget);
    if (excess <= 1) return true;
    if (tile[axis] <= floor) return false;
    constexpr double kLeastStep = 1.125;
    const int64_t smaller =
        rounded(axis, static_cast<int64_t>(real(tile[axis]) / std::max(excess, kLeastStep)), floor);
    if (smaller >= tile[axis]) return false;
    tile[axis] = smaller;
  }
}

std::optional<TileSize> TileCutter::for_one_core() const {
  const int64_t l2_share = clamped(machine_.l2_bytes / 4, 1, kMaxTileBytes);
  const Budget near{clamped(machine_.l1_bytes * 2, 1, l2_share), l2_share, kMaxTableTaps / 2};
  const Budget second_level{l2_share, kMaxTileBytes, kMaxTableTaps};
  TileSize tile = extent_;
  // Transposed rows that lie half a page or more apart would crowd into the same sets of the cache.
  constexpr int64_t kMostTransposedPlanes = 496;
  if (schedule_.transposes()) tile[kPlanes] = lesser(tile[kPlanes], kMostTransposedPlanes);
  for (const int axis : {kPlanes, kDepth, kHeight, kWidth}) {
    if (!cut(tile, axis, efficient_[axis], near)) continue;
    // A row that is merely filled was cut only to shrink its table, and more planes need no larger
    // table.
    if (axis == kWidth && schedule_.size() == 1 && schedule_[0].kind == Pass::Kind::fill) {
      tile[kPlanes] = extent_[kPlanes];
      cut(tile, kPlanes, 1, near);
    }
    return tile;
  }
  if (load(tile, second_level) <= 1) return tile;
  const auto has_long_windows = [](const Pass& pass) { return pass.slides() || pass.stage > 0; };
  if (std::ranges::any_of(schedule_, has_long_windows)) {
    // The first round may have cut the first pass's axis too finely for its halo.
    const int first_axis = schedule_[0].outer;
    if (first_axis < kWidth) tile[first_axis] = extent_[first_axis];
    return cheapest_within(tile);
  }
  if (cut(tile, kChannels, greater(8 * lanes_, least_[kChannels]), second_level)) return tile;
  for (const int axis : {kDepth, kHeight, kWidth}) {
    if (cut(tile, axis, greater(efficient_[axis] / 2, least_[axis]), second_level)) return tile;
  }
  return is_within_limits(tile) ? tile : cheapest_within(tile);
}

TileSize TileCutter::shared_among(int64_t cores, TileSize tile) const {
  if (cores == 1) return tile;
  const auto cut_to = [&](int64_t wanted, const TileSize& floors) {
    for (int axis = 0; axis < kTileAxes; ++axis) {
      const int64_t tiles = Tiling{extent_, tile}.count();
      if (tiles >= wanted || tiles % cores == 0) return;
      if (tile[axis] <= floors[axis]) continue;
      const int64_t other_pieces = tiles / ceil_divide(extent_[axis], tile[axis]);
      const int64_t size = ceil_divide(extent_[axis], ceil_divide(wanted, other_pieces));
      tile[axis] = lesser(tile[axis], rounded(axis, size, floors[axis]));
    }
  };
  constexpr int64_t kTilesPerCore = 4;
  cut_to(kTilesPerCore * cores, efficient_);
  TileSize floors = least_;
  floors[kChannels] = greater(lanes_, least_[kChannels]);
  if (Tiling{extent_, tile}.count() < cores) cut_to(cores, floors);
  return tile;
}

}  // namespace tilefold::cpu
