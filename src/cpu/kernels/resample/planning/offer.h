// From a template's schedules to its offer: the cheapest one, with a tile, a price and its reasons.
#pragma once

#include <optional>
#include <span>

#include "cpu/kernels/resample/planning/cost.h"
#include "cpu/kernels/resample/running/kernels.h"
#include "plan/policy.h"

namespace tilefold::cpu {

// A request with its frame and machine, from which all the vector templates for pooling and resize
// start.
struct FramedRequest {
  explicit FramedRequest(const Request& request, EpilogueMaker last_stage = nullptr);

  const Work& work;
  Machine machine;
  Frame frame;
  int64_t lanes;
  bool is_cut_out;               // By an `output_region`.
  std::optional<TileSize> tile;  // Set when another planner, such as Ascend's, has chosen the tile.
  std::optional<int> alternative;  // See `Request`.
  EpilogueMaker epilogue;
};

inline constexpr int64_t kWholeAxis = INT64_MAX;

// `least` has the smallest tile size that the template allows on each axis. There is no offer if
// every schedule needs too much memory for that.
std::optional<Pipeline> best_offer(const FramedRequest& framed, const Frame& frame,
                                   std::span<const Schedule> schedules, const TileSize& least);

std::vector<Fact> facts_of(const Pipeline& pipeline, const FramedRequest& framed);

Retiler retiler_for(const FramedRequest& framed, const TileSize& least);

Admission admit_cheapest(const FramedRequest& framed, std::span<const Schedule> schedules,
                         const TileSize& least);

}  // namespace tilefold::cpu
