// Long windows with equal weights: a team of threads for each, in place of one thread.
//
// A window's rows are cut into groups of taps, which are dealt round the team. Each member adds up
// its groups, and the members' sums are then added pairwise, so the order of summation is fixed.
#pragma once

#include <array>
#include <cstdint>

#include "simt/weighted_sum.h"

namespace tilefold::simt {

inline constexpr int kBlockThreads = 256;

struct Team {
  int members = 1;  // A power of two, up to `kBlockThreads`.
  // Adjacent threads take adjacent channels of one tap, and not adjacent groups of a row.
  bool across_channels = false;
};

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
    const Index rows_a_turn = team.members / groups;
    const Index groups_a_turn = team.members % groups;

    BlockedSum<Real, kLanes> sum;
    TILEFOLD_KEEP_LOOP
    for (Index layer = 0; layer < window.depth.count; ++layer) {
      const Index z = tables.depth.source(window.depth, layer);
      Index group = member % groups;
      TILEFOLD_KEEP_LOOP
      for (Index row = member / groups; row < window.height.count; row += rows_a_turn) {
        const Index y = tables.height.source(window.height, row);
        add_group(sum, weight, operands.row(point, z, y), window.width, group);
        group += groups_a_turn;
        if (group >= groups) {
          group -= groups;
          ++row;
        }
      }
    }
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

// One block's share of the tasks. `in_step(step)` calls `step(thread)` for each thread of the
// block, and returns when all have finished. `partials` has a slot for each thread.
template <class Body, class InStep>
TILEFOLD_HOST_DEVICE void run_block(const Body& body, int64_t block,
                                    typename Body::Partial* partials, const InStep& in_step) {
  const int members = body.team.members;
  const int tasks = kBlockThreads / members;
  const bool across = body.team.across_channels;
  const int member_pitch = across ? tasks : 1;
  const auto member_of = [&](int thread) { return across ? thread / tasks : thread % members; };
  const auto task_of = [&](int thread) {
    return block * tasks + (across ? thread % tasks : thread / members);
  };

  in_step([&](int thread) {
    const bool busy = task_of(thread) < body.grid.tasks();
    partials[thread] =
        busy ? body.partial(task_of(thread), member_of(thread)) : typename Body::Partial{};
  });
  TILEFOLD_KEEP_LOOP
  for (int half = members / 2; half > 0; half /= 2) {
    in_step([&](int thread) {
      if (member_of(thread) >= half) return;
      Body::merge(partials[thread], partials[thread + half * member_pitch]);
    });
  }
  in_step([&](int thread) {
    if (member_of(thread) != 0 || task_of(thread) >= body.grid.tasks()) return;
    body.finish(task_of(thread), partials[thread]);
  });
}

}  // namespace tilefold::simt
