// Choosing the tile of the `strips` template: of all that halving the axes gives, the cheapest.
#include "cpu/kernels/decision/planning.h"

#include <array>
#include <cmath>
#include <optional>
#include <vector>

#include "cpu/kernels/decision/epilogues.h"
#include "cpu/kernels/decision/strips.h"
#include "cpu/kernels/resample/planning/cost.h"
#include "cpu/kernels/resample/planning/templates.h"

namespace tilefold::cpu::decision {
namespace {

using Rule = ResizedDecision::Rule;

// For a stage's scratch, and as much again for the tile's tables, link and staged ends together.
// That leaves room for a tile that is larger than those measured.
constexpr int64_t kMaxScratchBytes = kMaxThreadBytes * 5 / 16;

double real(int64_t value) { return static_cast<double>(value); }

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

std::vector<Cut> cuts_of(const StripPlan& plan, int axis) {
  const bool in_strips = plan.work.direction == Direction::forward && axis == kMaxSpatialAxes - 1;
  const int64_t unit = in_strips ? plan.lanes : 1;
  const int64_t extent = plan.work.result_size[axis];
  std::vector<Cut> cuts;
  for (int64_t pieces = 1;; pieces *= 2) {
    const int64_t size = lesser(round_up(ceil_divide(extent, pieces), unit), extent);
    if (size <= kMaxScratchBytes && (cuts.empty() || cuts.back().size != size)) {
      cuts.push_back(cut_into(plan, axis, size));
    }
    if (size <= unit) return cuts;
  }
}

class TileChooser {
 public:
  TileChooser(const StripPlan& plan, const Machine& machine, bool votes)
      : plan_(plan), machine_(machine), votes_(votes) {
    for (int axis = 0; axis < kMaxSpatialAxes; ++axis) taps_[axis] = plan.maps()[axis].mean_taps();
  }

  // Nothing if the tile is past the limits.
  std::optional<int64_t> scratch_bytes(const Cuts& cuts) const {
    const auto& [depth, height, width] = cuts;
    const double sources = real(depth.sources) * real(height.sources) * real(width.sources);
    if (sources * real(plan_.block) > kMaxScratchBytes) return std::nullopt;
    // A link and a staged result for each place; for labels, also staged and sorted sources.
    double others = plan_.work.direction == Direction::backward
                        ? 0
                        : 20 * real(depth.size) * real(height.size) * real(width.size);
    if (votes_) others += 16 * sources;
    for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
      others += real(table_bytes(plan_.maps()[axis], cuts[axis].outputs));
    }
    if (others > kMaxScratchBytes) return std::nullopt;
    const auto box = [&](int64_t Cut::* size) {
      return Tile{Range{}, {0, depth.*size}, {0, height.*size}, {0, width.*size}, {}};
    };
    const int64_t bytes = StripScratch(plan_, box(&Cut::outputs), box(&Cut::sources)).bytes;
    return bytes <= kMaxScratchBytes ? std::optional(bytes) : std::nullopt;
  }

  double tiles(const Cuts& cuts) const {
    return real(plan_.tiling.extent[kPlanes]) * real(cuts[0].pieces) * real(cuts[1].pieces) *
           real(cuts[2].pieces);
  }

  Cost cost(const Cuts& cuts, int64_t scratch_bytes) const {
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
    const double link_bytes = backward ? 0 : 4 * real(depth.size * height.size * width.size);
    const double bytes = real(scratch_bytes) + link_bytes;
    if (bytes > real(machine_.l2_bytes) / 2) {
      tile.add(CostTerm::strip_spilled_vector,
               blocks * rounds * bytes / real(vector_bytes(machine_.target)));
    }
    return cost;
  }

 private:
  const StripPlan& plan_;
  const Machine& machine_;
  bool votes_;
  std::array<double, kMaxSpatialAxes> taps_{};
};

}  // namespace

Admission admit_strips(const Request& request) {
  const Work& work = request.work;
  const Machine machine(request.platform);
  const auto* decision = std::get_if<ResizedDecision>(&work.kind);
  if (decision != nullptr && decision->rule == Rule::threshold) return Declined{"does not compare"};
  if (machine.target == Target::scalar) return Declined{"the target has no vectors"};
  if (work.batch == 0) return Declined{"there is nothing to read"};
  if (classes_of(work) > INT32_MAX) return Declined{"numbers the classes in 32 bits"};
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

  // The cores have no say, so that the loss's sums are the same on any number of them. Instead
  // each call is charged for a few more tiles, as if some cores waited for the last ones.
  constexpr double kIdleTiles = 4;
  const TileChooser chooser(plan, machine, votes);
  const std::array cuts{cuts_of(plan, 0), cuts_of(plan, 1), cuts_of(plan, 2)};
  double least_ns = INFINITY;
  Cost cost;
  int64_t scratch_bytes = 0;
  int64_t best_block = 0;
  // Smaller blocks gain nothing, but may let a large window fit.
  constexpr int64_t kLeastUsualBlock = 128;
  do {
    for (const Cut& depth : cuts[0]) {
      for (const Cut& height : cuts[1]) {
        for (const Cut& width : cuts[2]) {
          const Cuts tile{depth, height, width};
          const std::optional<int64_t> bytes = chooser.scratch_bytes(tile);
          if (!bytes) continue;
          const Cost candidate = chooser.cost(tile, *bytes);
          const double ns = candidate.total_ns() * (1 + kIdleTiles / chooser.tiles(tile));
          if (ns >= least_ns) continue;
          least_ns = ns;
          cost = candidate;
          scratch_bytes = *bytes;
          best_block = plan.block;
          plan.tiling.size = {1, depth.size, height.size, width.size, 1};
        }
      }
    }
    plan.block =
        plan.block > 2 * plan.lanes ? round_up(plan.block / 2, plan.lanes) : plan.block / 2;
  } while (plan.block >= (scratch_bytes == 0 ? 1 : kLeastUsualBlock));
  plan.block = best_block;
  if (scratch_bytes == 0) {
    return decline("even its smallest tile needs more than {} bytes", kMaxScratchBytes);
  }

  plan.cores = useful_cores(cost.total_ns(), machine.cores);
  std::vector<Fact> facts;
  describe(plan.tiling, plan.cores, facts);
  if (plan.has_blocks()) facts.push_back({"classes_at_once", plan.block});
  describe_cost(cost, scratch_bytes, plan.cores, machine, facts);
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
  return admit_with_epilogue(
      {request.problem, resize, request.platform},
      std::make_shared<Epilogue>(Epilogue::comparing(target, resize.dtype, decision->threshold)));
}

}  // namespace tilefold::cpu::decision
