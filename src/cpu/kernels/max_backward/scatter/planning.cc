#include "cpu/kernels/max_backward/scatter/planning.h"

#include <algorithm>

#include "cpu/engine/scratch.h"
#include "cpu/engine/tile_search.h"

namespace tilefold::cpu {
namespace {

constexpr int64_t kMaxBytesInPlace = int64_t{64} << 20;

// The bytes of a tile that pass through scratch, where the tensors are dense.
int64_t scratch_bytes(const Work& work, const Tiling& tiling, int64_t sum_bytes) {
  const bool in_place =
      sum_bytes == size_of(work.dtype) && tiling.size[kChannels] == tiling.extent[kChannels];
  return in_place ? 0 : product(tiling.size) * sum_bytes;
}

Cost scatter_cost(const Work& work, const Tiling& tiling, int64_t sum_bytes,
                  const Machine& machine) {
  // A window that covers several tiles is visited by each.
  double visits = real(tiling.extent[kPlanes] * tiling.extent[kChannels]);
  for (int slot = 0; slot < kMaxSpatialAxes; ++slot) {
    const AxisMap& map = (*work.maps())[slot];
    const int64_t pieces = tiling.pieces(kDepth + slot);
    const int64_t size = tiling.size[kDepth + slot];
    const int64_t span =
        pieces == 1 ? map.result_size
                    : map.transpose().sources_of(tiling.piece(kDepth + slot, pieces / 2)).size();
    const int64_t shared =
        greater(span - static_cast<int64_t>(real(size) / map.sources_per_result()), 0);
    visits *= real(map.result_size + (pieces - 1) * shared);
  }
  const double results = real(work.result_elements());
  const double windows = real(work.source_elements());
  const double bytes = windows * (size_of(work.dtype) + 8) + results * size_of(work.dtype);
  const double channels = real(tiling.size[kChannels]);
  const bool stages = tiling.size[kChannels] < tiling.extent[kChannels];
  const int64_t scratch = scratch_bytes(work, tiling, sum_bytes);
  Cost cost(machine.target);
  if (bytes > real(machine.l2_bytes)) cost.add(CostTerm::memory_byte, bytes);
  cost.add(CostTerm::scatter_cleared_vector,
           results * real(sum_bytes) / vector_bytes(machine.target));
  cost.add(CostTerm::scatter_window, windows);
  cost.add(CostTerm::scatter_shared_window, std::max(visits - windows, 0.0));
  if (stages) {
    cost.add(CostTerm::scatter_staged_element, 2 * visits + results);
    cost.add(CostTerm::scatter_staged_run, (2 * visits + results) / channels);
  }
  const double vectors = results * real(sum_bytes) / vector_bytes(machine.target);
  count_spills(Tally(cost), vectors, scratch, machine);
  // A row of windows adds at random places of all the rows that it covers.
  const auto& [depth, height, width] = *work.maps();
  const double open_bytes = real(depth.max_taps()) * real(height.max_taps()) *
                            real(tiling.size[kWidth]) * channels * real(sum_bytes);
  if (channels > 1 && open_bytes > 2 * real(machine.l1_bytes)) {
    cost.add(CostTerm::vector_beyond_l1, windows * (1 - 2 * real(machine.l1_bytes) / open_bytes));
  }
  cost.add(CostTerm::scatter_tile, real(tiling.count()));
  return cost;
}

// Whole planes, or bands of them. Where bands would be thin beside the windows, fewer channels.
TileChoice choose_tile(const Request& request, int64_t sum_bytes, const Machine& machine) {
  const Work& work = request.work;
  const TileSize extent = result_extent(work);
  std::vector<TileChoice> choices;
  for (const int64_t channels : {extent[kChannels], int64_t{64}, int64_t{32}, int64_t{16}}) {
    if (!choices.empty() && channels >= extent[kChannels]) continue;
    const bool in_place = channels == extent[kChannels] && sum_bytes == size_of(work.dtype);
    TileRules rules{.largest = extent,
                    .most_bytes = real(in_place ? kMaxBytesInPlace : kMaxTileBytes),
                    .outermost_first = true,
                    .patience = 1.3};
    rules.largest[kChannels] = channels;
    const auto choice =
        find_tile(rules, machine.cores, request.alternative, [&](const TileSize& size) {
          return Estimate{scatter_cost(work, {extent, size}, sum_bytes, machine),
                          real(product(size)) * real(sum_bytes)};
        });
    if (choice) choices.push_back(*choice);
  }
  if (request.alternative) return choices[*request.alternative % choices.size()];
  return std::ranges::min(choices, {},
                          [](const TileChoice& choice) { return choice.cost.total_ns(); });
}

}  // namespace

Admission admit_scatter(const Request& request) {
  const Work& work = request.work;
  if (work.reducer() != Reducer::winners) {
    return Declined{"is for the backward pass of max pooling"};
  }
  const Machine machine(request.platform);
  if (machine.target == Target::scalar) return Declined{"the target has no vectors"};
  if (product(work.result_size) > INT32_MAX) {
    return Declined{"keeps indices in 32 bits, and a plane is larger"};
  }

  const int64_t sum_bytes = scatter_sum_bytes(work);
  auto [tiling, cores, cost, tile_bytes] = choose_tile(request, sum_bytes, machine);
  if (request.tile) {
    tiling.size =
        stretch_of(tiling.extent, lesser(product(*request.tile), kMaxTileBytes / sum_bytes));
  }

  std::vector<Fact> facts;
  describe(tiling, cores, facts);
  describe_cost(cost, scratch_bytes(work, tiling, sum_bytes), cores, machine, facts);
  if (request.alternative) cost.describe_counts(facts);
  facts.push_back({"index_bits", int64_t{32}});
  return Admitted{std::move(facts), make_scatter_kernel(work, tiling, machine.target, cores),
                  cost.total_ns()};
}

}  // namespace tilefold::cpu
