// A team's sum of a long window with equal weights.
#pragma once

#include <array>
#include <cstdint>

#include "portable/team.h"
#include "portable/weighted_sum.h"

namespace tilefold::portable {

template <class Element, class Index, int kLanes>
struct SumBigWindow {
  using Real = SumType<Element>;
  using Partial = std::array<double, kLanes>;
  static constexpr int kGroup = kPackLanes<Element>;

  Grid<Index> grid;
  SumOperands<Element, Index> operands;
  Team team;
  bool source_has_packs;  // Its rows are dense and aligned, and taps are adjacent.

  TILEFOLD_HOST_DEVICE Partial partial(int64_t task, int member) const {
    const Point<Index> point = grid.locate(task);
    const auto& tables = operands.tables;
    const Window<Index> window = tables.window(point);
    if (window.empty()) return {};
    const Real weight = tables.depth.weights_of(point.z)[0] * tables.height.weights_of(point.y)[0] *
                        tables.width.weights_of(point.x)[0];
    const Index groups =
        team.across_channels ? window.width.count : (window.width.count - 1) / kGroup + 1;

    BlockedSum<Real, kLanes> sum;
    for_each_share(team, member, window, groups, [&](Index layer, Index row, Index group) {
      const Index z = tables.depth.source(window.depth, layer);
      const Index y = tables.height.source(window.height, row);
      add_group(sum, weight, operands.row(point, z, y), window.width, group);
    });
    Partial totals;
    TILEFOLD_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) totals[lane] = sum.total(lane);
    return totals;
  }

  TILEFOLD_HOST_DEVICE static void merge(Partial& into, const Partial& other) {
    TILEFOLD_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) into[lane] += other[lane];
  }

  TILEFOLD_HOST_DEVICE void finish(int64_t task, const Partial& totals) const {
    const Point<Index> point = grid.locate(task);
    const bool empty = operands.tables.window(point).empty();
    Pack<Element, kLanes> pack;
    TILEFOLD_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      pack.lanes[lane] = operands.finish(static_cast<Real>(totals[lane]), empty);
    }
    operands.result.store_pack(operands.result.offset(point), pack);
  }

 private:
  TILEFOLD_HOST_DEVICE void add_group(BlockedSum<Real, kLanes>& sum, Real weight, Index row,
                                      Taps<Index> run, Index group) const {
    const auto& source = operands.source;
    const Index size = team.across_channels ? 1 : kGroup;
    const Index first = group * size;
    const Index count = run.count - first < size ? run.count - first : size;
    if constexpr (kLanes == 1 && !kIsWide<Index>) {
      if (source_has_packs && count == kGroup && run.first % kGroup == 0) {
        const auto pack = source.template load_pack<kGroup>(row + run.first + first);
        TILEFOLD_UNROLL
        for (int tap = 0; tap < kGroup; ++tap) sum.add(weight, to_sum(pack.lanes[tap]));
        return;
      }
    }
    TILEFOLD_KEEP_LOOP
    for (Index tap = first; tap < first + count; ++tap) {
      const auto pack = source.template load_pack<kLanes>(
          row + operands.tables.width.source(run, tap) * source.strides[4]);
      sum.add_lanes(weight, [&](int lane) { return to_sum(pack.lanes[lane]); });
    }
  }
};

}  // namespace tilefold::portable
