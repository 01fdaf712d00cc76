#include "cpu/kernels/resample/planning/offer.h"

#include <algorithm>

#include "cpu/engine/threads.h"
#include "cpu/kernels/resample/planning/tile_cutter.h"

namespace tilefold::cpu {
namespace {

// A pass whose lanes run along a row reads the row as one run of memory. So a tile must keep all
// its channels, and any outer axes that the pass flattens into it.
TileSize least_for(const Schedule& schedule, TileSize least) {
  const Pass& across = *schedule.pass_over(kWidth);
  if (across.has_lanes_inside()) return least;
  const bool flattens = across.kind == Pass::Kind::permute && across.outer < kWidth;
  for (int axis = flattens ? across.outer : kChannels; axis <= kChannels; ++axis) {
    least[axis] = kWholeAxis;
  }
  return least;
}

// Fits a tile from another planner to the schedule: it may gain all the channels, but is refused if
// it cuts another axis that must be whole.
std::optional<TileSize> adopt(TileSize tile, const TileSize& extent, const TileSize& least) {
  if (least[kChannels] == kWholeAxis) tile[kChannels] = kWholeAxis;
  for (int axis = 0; axis < kTileAxes; ++axis) {
    tile[axis] = clamped(tile[axis], 1, extent[axis]);
    if (least[axis] == kWholeAxis && tile[axis] < extent[axis]) return std::nullopt;
  }
  return tile;
}

// Whether whole cache lines of the source go unread.
bool skips_lines(const Frame& frame) {
  auto step_bytes = static_cast<double>(frame.channels * frame.source_bytes());
  for (int index = kWidth; index >= kDepth; --index) {
    const Axis& axis = frame.axis(index);
    const double skipped = axis.sources_per_result() - axis.mean_taps();
    if (skipped > 0.25 * axis.mean_taps() && skipped * step_bytes >= 64) return true;
    step_bytes *= static_cast<double>(axis.source_size());
  }
  return false;
}

// Prefetching pays beyond the last cache. Passes over long windows stream well by themselves.
bool is_worth_prefetching(const Frame& frame, const Schedule& schedule, const Machine& machine) {
  // Two tiles that share a smaller cache are so short that they lose more than prefetching gains.
  constexpr int64_t kLeastL2Bytes = int64_t{1} << 20;
  if (machine.l2_bytes < kLeastL2Bytes) return false;
  const Pass::Kind across = schedule.pass_over(kWidth)->kind;
  if (across == Pass::Kind::dot || across == Pass::Kind::fill) return false;
  if (schedule.size() == 1 && across == Pass::Kind::stencil) return false;  // It fetches by itself.
  if (frame.axis(kWidth).map().transposed && frame.axis(kWidth).map().is_global()) return false;
  const int64_t source =
      skips_lines(frame) ? 0 : product(frame.source_extent()) * frame.source_bytes();
  const int64_t result = product(frame.result_extent()) * frame.result_bytes();
  // Only results are fetched there, and a lone permute pass already writes eight streams at once.
  const bool only_permutes = schedule.size() == 1 && across == Pass::Kind::permute;
  if (machine.streams_sources && (result < source / 2 || only_permutes)) return false;
  return source + result >= machine.l3_bytes / 8 * 7;
}

// The next tile's source or result is prefetched only if it fits the second-level cache beside the
// present tile.
void choose_prefetches(const Machine& machine, Pipeline& pipeline) {
  const Frame& frame = pipeline.frame;
  const int64_t source = product(frame.source_extent()) * frame.source_bytes();
  const int64_t result = product(frame.result_extent()) * frame.result_bytes();
  if (!is_worth_prefetching(frame, pipeline.schedule, machine) ||
      source + result < pipeline.cores * machine.l2_bytes) {
    return;
  }
  const Footprint tile =
      footprint_of(frame, pipeline.schedule, pipeline.tiling.size, pipeline.lanes);
  const int64_t room = machine.l2_bytes / 8 * 3;
  pipeline.prefetches_source = !machine.streams_sources && source >= result / 8 &&
                               tile.source_bytes <= room && !skips_lines(frame);
  pipeline.prefetches_result = result >= source / 8 && tile.result_bytes <= room;
}

// The alternatives are each schedule with its own tile, and then with the tiles that it would get
// on machines whose caches are smaller or larger by these factors.
constexpr std::array kCacheFactors{1.0, 0.25, 4.0};

Machine with_caches_times(double factor, Machine machine) {
  for (int64_t* bytes : {&machine.l1_bytes, &machine.l2_bytes}) {
    *bytes = greater(static_cast<int64_t>(factor * static_cast<double>(*bytes)), 1);
  }
  return machine;
}

void narrow_to_alternative(size_t alternative, std::span<const Schedule>& schedules,
                           Machine& machine) {
  const double factor = kCacheFactors[alternative / schedules.size() % kCacheFactors.size()];
  schedules = schedules.subspan(alternative % schedules.size(), 1);
  machine = with_caches_times(factor, machine);
}

bool has_large_sources(const Pipeline& pipeline) {
  int64_t bytes = pipeline.frame.source_bytes();
  for (int axis = 0; axis < kTileAxes; ++axis) {
    const int64_t size = pipeline.tiling.size[axis];
    const bool is_mapped = axis >= kDepth && axis <= kWidth;
    bytes = saturating_product(bytes, is_mapped ? pipeline.frame.axis(axis).span(size) : size);
  }
  // Copying all of a tile that is mostly unread would take far longer than its passes.
  constexpr int64_t kQuickCopy = 16384;
  return bytes > (skips_lines(pipeline.frame) ? kQuickCopy : kStagedPieceBytes);
}

}  // namespace

FramedRequest::FramedRequest(const Request& request, EpilogueMaker last_stage)
    : work(request.work),
      machine(request.platform),
      frame(make_frame(work, request.tile ? Regrouping::keep_axes : Regrouping::simplest)),
      lanes(vector_bytes(machine.target) / frame.lane_bytes()),
      is_cut_out(request.problem.output_region.given()),
      tile(request.tile),
      alternative(request.alternative),
      epilogue(std::move(last_stage)) {}

std::optional<Pipeline> best_offer(const FramedRequest& framed, const Frame& frame,
                                   std::span<const Schedule> schedules, const TileSize& least) {
  const TileSize extent = frame.result_extent();
  Machine tiled_for = framed.machine;
  if (framed.alternative) narrow_to_alternative(*framed.alternative, schedules, tiled_for);
  const Schedule* best = nullptr;
  TileSize best_tile{};
  Cost best_cost;
  for (const Schedule& schedule : schedules) {
    const TileSize own_least = least_for(schedule, least);
    const TileCutter search(frame, schedule, own_least, framed.lanes, tiled_for);
    const auto price = [&](const TileSize& size) {
      const Cost cost = cost_of(frame, schedule, size, framed.lanes, framed.machine);
      if (best == nullptr || cost.total_ns() < best_cost.total_ns()) {
        best = &schedule;
        best_tile = size;
        best_cost = cost;
      }
      return cost.total_ns();
    };
    const std::optional<TileSize> tile =
        framed.tile ? adopt(*framed.tile, extent, own_least) : search.for_one_core();
    if (!tile || (framed.tile && !search.is_within_limits(*tile))) continue;
    const double ns = price(*tile);

    // Fewer tiles often save more in setting up than their scratch loses in the caches. But the
    // next tile can only be prefetched if it is small.
    constexpr double kWithinReach = 1.4;
    if (framed.tile || framed.alternative || *tile == extent ||
        ns > kWithinReach * best_cost.total_ns() ||
        is_worth_prefetching(frame, schedule, framed.machine)) {
      continue;
    }
    const Machine larger = with_caches_times(kCacheFactors.back(), framed.machine);
    if (const auto size =
            TileCutter(frame, schedule, own_least, framed.lanes, larger).for_one_core()) {
      price(*size);
    }
  }
  if (best == nullptr) return std::nullopt;

  // Only now do the cores count: they cut tiles, and change no sum.
  const int64_t cores = useful_cores(best_cost.total_ns(), framed.machine.cores);
  if (!framed.tile) {
    best_tile = TileCutter(frame, *best, least_for(*best, least), framed.lanes, framed.machine)
                    .shared_among(cores, best_tile);
  }
  // An epilogue that packs columns into bytes is slow where two tiles share a byte. Tiles whose
  // lanes run along the width have whole bytes anyway.
  if (framed.epilogue && frame.channels > 1 && best_tile[kWidth] < extent[kWidth]) {
    TileSize even = best_tile;
    even[kWidth] = clamped(even[kWidth] & -kFlagsPerByte, kFlagsPerByte, extent[kWidth]);
    if (TileCutter(frame, *best, least, framed.lanes, framed.machine).is_within_limits(even))
      best_tile = even;
  }
  Pipeline pipeline{frame, *best, {extent, best_tile}, framed.lanes, cores, best_cost};
  pipeline.has_large_sources = has_large_sources(pipeline);
  choose_prefetches(framed.machine, pipeline);
  return pipeline;
}

std::vector<Fact> facts_of(const Pipeline& pipeline, const FramedRequest& framed) {
  const int64_t scratch =
      footprint_of(pipeline.frame, pipeline.schedule, pipeline.tiling.size, pipeline.lanes)
          .scratch_bytes;
  std::vector<Fact> facts;
  facts.reserve(20);
  facts.push_back({"passes", pipeline.schedule.to_string()});
  describe(pipeline.tiling, pipeline.cores, facts);
  describe_cost(pipeline.cost, scratch, pipeline.cores, framed.machine, facts);
  if (framed.alternative) pipeline.cost.describe_counts(facts);
  facts.push_back({"index_bits", int64_t{64}});
  return facts;
}

Retiler retiler_for(const FramedRequest& framed, const TileSize& least) {
  if (framed.tile) return nullptr;
  return [least, machine = framed.machine](const Pipeline& planned, TileSize wanted) {
    Pipeline pipeline = planned;
    const TileSize own_least = least_for(pipeline.schedule, least);
    // Short rows of the source leave room for many.
    constexpr double kRowBytes = 1024;
    const double shrinking =
        std::clamp(pipeline.frame.axis(kWidth).sources_per_result(), 0.125, 1.0);
    const auto row_elements =
        static_cast<int64_t>(kRowBytes / shrinking) / pipeline.frame.carried_bytes();
    // A tile that suits the copy may leave so little room on its other axes that its halos cost
    // more than any copy. Then half the wanted size is tried.
    constexpr double kSlowCopyNs = 4;
    const double most_ns =
        1.5 * planned.cost.total_ns() +
        kSlowCopyNs * static_cast<double>(product(pipeline.frame.source_extent()) +
                                          product(pipeline.tiling.extent));
    while (wanted != own_least) {
      for (int axis = 0; axis < kTileAxes; ++axis)
        wanted[axis] = greater(wanted[axis], own_least[axis]);
      const TileCutter search(pipeline.frame, pipeline.schedule, wanted, pipeline.lanes, machine,
                              row_elements);
      const std::optional<TileSize> tile = search.for_one_core();
      if (!tile) break;
      if (cost_of(pipeline.frame, pipeline.schedule, *tile, pipeline.lanes, machine).total_ns() <=
          most_ns) {
        pipeline.tiling.size = search.shared_among(pipeline.cores, *tile);
        pipeline.has_large_sources = has_large_sources(pipeline);
        pipeline.prefetches_source = pipeline.prefetches_result = false;
        break;
      }
      for (int axis = 0; axis < kTileAxes; ++axis)
        wanted[axis] =
            greater(lesser(wanted[axis], pipeline.tiling.extent[axis]) / 2, own_least[axis]);
    }
    return pipeline;
  };
}

Admission admit_cheapest(const FramedRequest& framed, std::span<const Schedule> schedules,
                         const TileSize& least) {
  const std::optional<Pipeline> offer = best_offer(framed, framed.frame, schedules, least);
  if (!offer) {
    return decline("{} tile needs more than {} bytes or {} table entries",
                   framed.tile ? "the given" : "even its smallest", kMaxTileBytes, kMaxTableTaps);
  }
  return Admitted{facts_of(*offer, framed),
                  make_kernel(framed.work, framed.machine.target, *offer,
                              retiler_for(framed, least), framed.epilogue),
                  offer->cost.total_ns()};
}

}  // namespace tilefold::cpu
