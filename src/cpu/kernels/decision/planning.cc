// Choosing the tile of the `strips` template: what each costs, for the engine's search.
#include "cpu/kernels/decision/planning.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <optional>
#include <vector>

#include "cpu/engine/tile_search.h"
#include "cpu/kernels/decision/epilogues.h"
#include "cpu/kernels/decision/packing.h"
#include "cpu/kernels/decision/strips.h"
#include "cpu/kernels/resample/planning/templates.h"

namespace tilefold::cpu::decision {
namespace {

using Rule = ResizedDecision::Rule;

// The limit on a stage's scratch, and also on the tile's tables, link and staged ends together. The
// rest of a thread's memory allows for a tile that is larger than the ones measured.
constexpr int64_t kMaxScratchBytes = kMaxThreadBytes * 5 / 16;

// One way to cut an axis.
struct Cut {
  int64_t size;
  int64_t pieces;
  int64_t outputs;  // About the most that a piece resizes, and that it reads.
  int64_t sources;
};
using Cuts = std::array<Cut, kMaxSpatialAxes>;

// From the pieces at both ends and a few in the middle. The maps' own bounds are so loose for short
// pieces that a volume's smallest tile would seem many times its size.
Cut cut_into(const StripPlan& plan, int axis, int64_t size) {
  const int64_t extent = plan.work.result_size[axis];
  Cut cut{size, ceil_divide(extent, size), 0, 0};
  const int64_t middle = cut.pieces / 2;
  int64_t measured = -1;
  for (const int64_t index :
       {int64_t{0}, middle - 2, middle - 1, middle, middle + 1, cut.pieces - 1}) {
    if (index <= measured || index >= cut.pieces) continue;
    measured = index;
    const Range piece{index * size, lesser((index + 1) * size, extent)};
    cut.outputs = greater(cut.outputs, plan.outputs_for(axis, piece).size());
    cut.sources = greater(cut.sources, plan.sources_for(axis, piece).size());
  }
  return cut;
}

class StripModel {
 public:
  StripModel(const StripPlan& plan, const Machine& machine, bool votes)
      : plan_(plan), machine_(machine), votes_(votes) {
    for (int axis = 0; axis < kMaxSpatialAxes; ++axis) taps_[axis] = plan.maps()[axis].mean_taps();
  }

  Estimate estimate(const TileSize& size) {
    Cuts cuts;
    for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
      const auto [known, is_new] = known_[axis].try_emplace(size[kDepth + axis]);
      if (is_new) known->second = cut_into(plan_, axis, size[kDepth + axis]);
      cuts[axis] = known->second;
    }
    const double bytes = scratch_bytes(cuts);
    return {cost(cuts, bytes), bytes};
  }

 private:
  // Past the limit, the answer is only a rough figure.
  double scratch_bytes(const Cuts& cuts) const {
    const auto& [depth, height, width] = cuts;
    const double sources = real(depth.sources) * real(height.sources) * real(width.sources);
    // A link and a staged result for each place; for labels, also staged and sorted sources.
    double others = plan_.work.direction == Direction::backward
                        ? 0
                        : 20 * real(depth.size) * real(height.size) * real(width.size);
    if (votes_) others += 16 * sources;
    for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
      others += real(table_bytes(plan_.maps()[axis], cuts[axis].outputs));
    }
    const double rough = std::max(others, sources * real(plan_.block * plan_.lane_bytes()));
    if (rough > kMaxScratchBytes) return rough;
    const auto box = [&](int64_t Cut::* size) {
      return Tile{Range{}, {0, depth.*size}, {0, height.*size}, {0, width.*size}, {}};
    };
    return real(StripScratch(plan_, box(&Cut::outputs), box(&Cut::sources)).bytes);
  }

  double tiles(const Cuts& cuts) const {
    return real(plan_.tiling.extent[kPlanes]) * real(cuts[0].pieces) * real(cuts[1].pieces) *
           real(cuts[2].pieces);
  }

  Cost cost(const Cuts& cuts, double scratch_bytes) const {
    const auto& [depth, height, width] = cuts;
    const bool backward = plan_.work.direction == Direction::backward;
    Cost cost(machine_.target);
    const Tally tile(cost, tiles(cuts));
    const double blocks = real(ceil_divide(plan_.classes, plan_.block));
    tile.add(CostTerm::strip_tile, blocks);
    // In blocks, the backward pass needs a round of its own for the softmax's sums.
    const double rounds = backward && plan_.has_blocks() ? 1.6 : 1;
    const Tally each_class = tile.times(real(plan_.classes) * rounds);
    const double source_vectors = real(ceil_divide(width.sources, plan_.lanes));
    const Tally source_rows = each_class.times(real(depth.sources) * real(height.sources));
    source_rows.add(CostTerm::strip_source_row);
    source_rows.add(CostTerm::strip_source_vector, source_vectors);

    const double strips = real(ceil_divide(width.outputs, plan_.lanes));
    const double pairs = std::ceil(taps_[2] / 2);
    const Tally slice_rows = each_class.times(real(depth.outputs) * real(height.sources));
    const Tally vectors = each_class.times(real(depth.outputs) * real(height.outputs) * strips);
    const bool gathers = plan_.maps()[2].sources_per_result() > 2;
    (votes_ ? source_rows : slice_rows)
        .add(gathers ? CostTerm::strip_gathered_pair : CostTerm::strip_pair, strips * pairs);
    if (votes_) {
      vectors.add(CostTerm::strip_vote_tap, taps_[0] * taps_[1] * 2 * pairs);
    } else {
      vectors.add(CostTerm::strip_tap, std::fmax(taps_[1], 2));
      if (depth.sources > 1) slice_rows.add(CostTerm::strip_tap, source_vectors * taps_[0]);
    }
    if (std::holds_alternative<ResizedLoss>(plan_.work.kind)) {
      vectors.add(CostTerm::strip_exponential);
    }
    if (backward) {
      vectors.add(CostTerm::strip_tap, 2 * taps_[1]);
      slice_rows.add(CostTerm::strip_pair, strips * (1 + pairs * taps_[0]));
    }
    const double link_bytes =
        backward ? 0 : 4 * real(depth.size) * real(height.size) * real(width.size);
    const double bytes = scratch_bytes + link_bytes;
    if (bytes > real(machine_.l2_bytes) / 2) {
      tile.add(CostTerm::strip_spilled_vector,
               blocks * rounds * bytes / real(vector_bytes(machine_.target)));
    }
    return cost;
  }

  const StripPlan& plan_;
  const Machine& machine_;
  bool votes_;
  std::array<double, kMaxSpatialAxes> taps_{};
  std::array<std::map<int64_t, Cut>, kMaxSpatialAxes> known_;
};

}  // namespace

Admission admit_strips(const Request& request) {
  const Work& work = request.work;
  const Machine machine(request.platform);
  const auto* decision = std::get_if<ResizedDecision>(&work.kind);
  if (decision != nullptr && decision->rule == Rule::threshold) return Declined{"does not compare"};
  if (machine.target == Target::scalar) return Declined{"the target has no vectors"};
  if (work.batch == 0) return Declined{"there is nothing to read"};
  const Sizes& scores = work.direction == Direction::forward ? work.source_size : work.result_size;
  if (std::max({classes_of(work), scores[0], scores[1]}) > INT32_MAX)
    return Declined{"numbers classes and rows in 32 bits"};
  const bool votes = decision != nullptr && decision->rule == Rule::vote;
  const auto [depths, heights, widths] = work.result_size;
  StripPlan plan{
      .work = work,
      .target = machine.target,
      .lanes = vector_bytes(machine.target) / (work.dtype == DType::float64 ? 8 : 4),
      .classes = votes ? 1 : classes_of(work),
      .block = votes ? 1 : classes_of(work),
      .tiling = {{work.batch * (votes ? work.result_channels : 1), depths, heights, widths, 1}},
      .cores = 1};

  // The cores have no say, so that the loss's sums are the same on any number of them.
  TileRules rules{.largest = plan.tiling.extent,
                  .most_bytes = kMaxScratchBytes,
                  .patience = 2,
                  .idle_tiles = 4};
  rules.largest[kPlanes] = 1;
  if (work.direction == Direction::forward) rules.unit[kWidth] = plan.lanes;
  rules.smallest[kWidth] = lesser(rules.unit[kWidth], widths);
  StripModel model(plan, machine, votes);
  std::optional<TileChoice> best;
  int64_t best_block = 0;
  // Smaller blocks gain nothing, but may let a large window fit.
  constexpr int64_t kLeastUsualBlock = 128;
  do {
    const auto found = find_tile(rules, machine.cores, request.alternative,
                                 [&](const TileSize& size) { return model.estimate(size); });
    if (found && (!best || found->cost.total_ns() < best->cost.total_ns())) {
      best = found;
      best_block = plan.block;
    }
    plan.block =
        plan.block > 2 * plan.lanes ? round_up(plan.block / 2, plan.lanes) : plan.block / 2;
  } while (plan.block >= (best ? kLeastUsualBlock : 1));
  if (!best) return decline("even its smallest tile needs more than {} bytes", kMaxScratchBytes);
  plan.block = best_block;
  plan.tiling = best->tiling;
  plan.cores = best->threads;
  const Cost& cost = best->cost;

  std::vector<Fact> facts;
  describe(plan.tiling, plan.cores, facts);
  if (plan.has_blocks()) facts.push_back({"classes_at_once", plan.block});
  describe_cost(cost, static_cast<int64_t>(best->tile_bytes), plan.cores, machine, facts);
  facts.push_back({"index_bits", int64_t{64}});
  const auto make_kernel = decision == nullptr ? make_loss_kernel
                           : votes             ? make_labels_kernel
                                               : make_argmax_kernel;
  return Admitted{std::move(facts), make_kernel(plan), cost.total_ns()};
}

Admission admit_compare(const Request& request) {
  const auto* decision = std::get_if<ResizedDecision>(&request.work.kind);
  if (decision == nullptr || decision->rule != Rule::threshold)
    return Declined{"only takes a threshold"};
  const Target target = target_of(request.platform);
  if (target == Target::scalar) return Declined{"the target has no vectors"};
  Work resize = request.work;
  resize.kind = WeightedSum{decision->resize};
  resize.result_size[2] = decision->resize[2].result_size;
  EpilogueMaker epilogue = [compare =
                                Epilogue::comparing(target, resize.dtype, decision->threshold)](
                               const Strided& /*result*/, const TileSize& /*extent*/) {
    return std::make_unique<Epilogue>(compare);
  };
  if (decision->packed) epilogue = packing_epilogue(target, request.work);
  return admit_with_epilogue({request.problem, resize, request.platform}, epilogue);
}

}  // namespace tilefold::cpu::decision
