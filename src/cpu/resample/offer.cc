#include "cpu/resample/offer.h"

#include "cpu/resample/tile_search.h"
#include "cpu/threads.h"

namespace tilefold::cpu {
namespace {

// A pass along rows cannot cut what it takes as one row.
TileSize least_for(const Schedule& schedule, TileSize least) {
  const Pass& across = *schedule.pass_over(kWidth);
  if (across.kind == Pass::Kind::combine) return least;
  for (int axis = across.outer < kWidth ? across.outer : kChannels; axis <= kChannels; ++axis) {
    least[axis] = kWholeAxis;
  }
  return least;
}

// A given tile is kept, but for the channels of a row.
std::optional<TileSize> adopt(TileSize tile, const TileSize& extent, const TileSize& least) {
  if (least[kChannels] == kWholeAxis) tile[kChannels] = kWholeAxis;
  for (int axis = 0; axis < kTileAxes; ++axis) {
    tile[axis] = clamped(tile[axis], 1, extent[axis]);
    if (least[axis] == kWholeAxis && tile[axis] < extent[axis]) return std::nullopt;
  }
  return tile;
}

}  // namespace

Setting::Setting(const Request& request, const std::optional<TileSize>& given_tile)
    : work(request.work),
      machine(request.platform),
      frame(make_frame(work, given_tile ? Regrouping::keep_axes : Regrouping::simplest)),
      lanes(vector_bytes(machine.target) / frame.lane_bytes()),
      tile(given_tile) {}

std::optional<Offer> best_offer(const Setting& setting, const Frame& frame,
                                std::span<const Schedule> schedules, const TileSize& least) {
  const TileSize extent = frame.result_extent();
  const Schedule* best = nullptr;
  TileSize best_tile{};
  Cost best_cost;
  for (const Schedule& schedule : schedules) {
    const TileSize own_least = least_for(schedule, least);
    const TileSearch search(frame, schedule, own_least, setting.lanes, setting.machine);
    const std::optional<TileSize> tile =
        setting.tile ? adopt(*setting.tile, extent, own_least) : search.for_one_core();
    if (!tile || (setting.tile && !search.is_within_limits(*tile))) continue;
    const Cost cost = cost_of(frame, schedule, *tile, setting.lanes, setting.machine);
    if (best != nullptr && cost.total_ns() >= best_cost.total_ns()) continue;
    best = &schedule;
    best_tile = *tile;
    best_cost = cost;
  }
  if (best == nullptr) return std::nullopt;

  // Only now do the cores count: they cut tiles, and change no sum.
  const int64_t cores = useful_cores(best_cost.total_ns(), setting.machine.cores);
  if (!setting.tile) {
    best_tile = TileSearch(frame, *best, least_for(*best, least), setting.lanes, setting.machine)
                    .shared_among(cores, best_tile);
  }
  return Offer{{{frame, *best, {extent, best_tile}, setting.lanes}, cores}, best_cost};
}

std::vector<Fact> facts_of(const Offer& offer, const Machine& machine) {
  const Recipe& recipe = offer.round.recipe;
  const int64_t scratch =
      footprint_of(recipe.frame, recipe.schedule, recipe.tiling.size, recipe.lanes).scratch_bytes;
  std::vector<Fact> facts;
  facts.reserve(20);
  facts.push_back({"passes", recipe.schedule.to_string()});
  describe(recipe.tiling, offer.round.cores, facts);
  facts.push_back({"scratch_bytes", scratch});
  facts.push_back(
      {"scratch_use", static_cast<double>(scratch) / static_cast<double>(machine.l2_bytes)});
  facts.push_back({"index_bits", int64_t{64}});
  facts.push_back({"memory_ns", offer.cost.memory_ns});
  facts.push_back({"compute_ns", offer.cost.compute_ns});
  facts.push_back({"cache_ns", offer.cost.cache_ns});
  facts.push_back({"overhead_ns", offer.cost.overhead_ns});
  facts.push_back({"wake_threads_ns", offer.round.cores > 1 ? kWakeThreadsNs : 0.0});
  return facts;
}

Admission admit_cheapest(const Setting& setting, std::span<const Schedule> schedules,
                         const TileSize& least) {
  const std::optional<Offer> offer = best_offer(setting, setting.frame, schedules, least);
  if (!offer) {
    return decline("{} tile needs more than {} bytes or {} table entries",
                   setting.tile ? "the given" : "even its smallest", kMaxTileBytes, kMaxTableTaps);
  }
  return Admitted{facts_of(*offer, setting.machine),
                  make_kernel(setting.work, setting.machine.target, offer->round),
                  offer->cost.total_ns()};
}

}  // namespace tilefold::cpu
