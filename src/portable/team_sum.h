// A team's sum of a long window with equal weights, for what the lane kernels do not take.
#pragma once

#include <cstdint>

#include "portable/team.h"
#include "portable/weighted_sum.h"

namespace tilefold::portable {

template <class Element, class Index>
struct TeamSum {
  using Real = SumType<Element>;
  using Partial = double;

  Grid<Index> grid;
  SumOperands<Element, Index> operands;
  Team team;

  TILEFOLD_HOST_DEVICE Partial partial(int64_t task, int member) const {
    const Point<Index> point = grid.locate(task);
    const auto& [depth, height, width] = operands.tables;
    const Window<Index> window = operands.tables.window(point);
    if (window.empty()) return 0;
    const Real weight =
        depth.weights_of(point.z)[0] * height.weights_of(point.y)[0] * width.weights_of(point.x)[0];
    BlockedSum<Real> sum;
    for_each_share(team, member, window, [&](Index layer, Index row, Index column) {
      const Index offset = operands.row(point, depth.source(window.depth, layer),
                                        height.source(window.height, row)) +
                           width.source(window.width, column) * operands.source.strides[4];
      sum.add(weight, to_sum(operands.source.load(offset)));
    });
    return sum.total();
  }

  TILEFOLD_HOST_DEVICE static void merge(Partial& into, Partial other) { into += other; }

  TILEFOLD_HOST_DEVICE void finish(int64_t task, Partial total) const {
    const Point<Index> point = grid.locate(task);
    const bool empty = operands.tables.window(point).empty();
    operands.result.store(operands.result.offset(point),
                          operands.finish(static_cast<Real>(total), empty));
  }
};

}  // namespace tilefold::portable
