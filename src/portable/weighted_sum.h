// The `general` path of a weighted sum, and copies.
//
// A task writes one result, or 16 bytes of them along the channels or the width. All three forms
// add the same terms in the same order, so alignment never changes a result's bits.
#pragma once

#include <array>
#include <cstdint>

#include "portable/tables.h"

namespace tilefold::portable {

template <class Element, class Index>
struct SumOperands {
  using Real = SumType<Element>;
  TaskView<Element, Index> source, result;
  Tables<Real, Index> tables;
  Real scale, fill;

  TILEFOLD_HOST_DEVICE Index row(const Point<Index>& point, Index z, Index y) const {
    return source.plane(point) + z * source.strides[2] + y * source.strides[3];
  }
  TILEFOLD_HOST_DEVICE Element finish(Real sum, bool empty = false) const {
    return to_element<Element>(empty ? fill : sum * scale);
  }
};

// One position, and `kLanes` adjacent channels that share its taps.
template <class Element, class Index, int kLanes>
struct SumChannels {
  using Real = SumType<Element>;
  Grid<Index> grid;
  SumOperands<Element, Index> operands;

  TILEFOLD_HOST_DEVICE void operator()(int64_t task) const {
    const Point<Index> point = grid.locate(task);
    const auto& width = operands.tables.width;
    const Window<Index> window = operands.tables.window(point);
    BlockedSum<Real, kLanes> sum;
    operands.tables.for_each_row(point, window, [&](Index z, Index y, Real row_weight) {
      const Index row = operands.row(point, z, y);
      TILEFOLD_KEEP_LOOP
      for (Index tap = 0; tap < window.width.count; ++tap) {
        const Real weight = row_weight * width.weight(point.x, tap);
        if (weight == 0) continue;
        const auto pack = operands.source.template load_pack<kLanes>(
            row + width.source(window.width, tap) * operands.source.strides[4]);
        sum.add_lanes(weight, [&](int lane) { return to_sum(pack.lanes[lane]); });
      }
    });
    const auto sums = sum.rounded();
    Pack<Element, kLanes> pack;
    TILEFOLD_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      pack.lanes[lane] = operands.finish(sums[lane], window.empty());
    }
    operands.result.store_pack(operands.result.offset(point), pack);
  }
};

// A pack of adjacent results in one row, none of which has more than `kBlockTerms` taps.
template <class Element>
struct SumWidth {
  using Index = int32_t;
  using Real = SumType<Element>;
  static constexpr int kLanes = kPackLanes<Element>;
  using Sums = std::array<Real, kLanes>;
  using Runs = std::array<Taps<Index>, kLanes>;

  Grid<Index> grid;
  SumOperands<Element, Index> operands;
  bool source_has_packs;  // Its rows are dense and aligned, and taps are adjacent.

  TILEFOLD_HOST_DEVICE void operator()(int64_t task) const {
    const Point<Index> point = grid.locate(task);
    const Window<Index> window = operands.tables.window(point);
    Runs runs;
    TILEFOLD_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      runs[lane] = operands.tables.width.taps(point.x + lane);
    }
    const Index packs = packs_covered(runs);
    Sums sums{};
    operands.tables.for_each_row(point, window, [&](Index z, Index y, Real weight) {
      const Index row = operands.row(point, z, y);
      if (packs == 1) {
        add_packs<1>(sums, point.x, row + runs[0].first, weight);
      } else if (packs == 2) {
        add_packs<2>(sums, point.x, row + runs[0].first, weight);
      } else {
        add_runs(sums, point.x, row, runs, weight);
      }
    });
    Pack<Element, kLanes> pack;
    TILEFOLD_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      const Window<Index> own{window.depth, window.height, runs[lane]};
      pack.lanes[lane] = operands.finish(sums[lane], own.empty());
    }
    operands.result.store_pack(operands.result.offset(point), pack);
  }

 private:
  // How many whole packs the runs cover if they are equally long and lie end to end; otherwise 0.
  TILEFOLD_HOST_DEVICE Index packs_covered(const Runs& runs) const {
    const Index count = runs[0].count;
    bool regular = source_has_packs && runs[0].first % kLanes == 0;
    TILEFOLD_UNROLL
    for (int lane = 1; lane < kLanes; ++lane) {
      regular &= runs[lane].count == count && runs[lane].first - runs[0].first == lane * count;
    }
    return regular ? count : 0;
  }

  template <int kTaps>
  TILEFOLD_HOST_DEVICE void add_packs(Sums& sums, Index x, Index offset, Real row_weight) const {
    TILEFOLD_UNROLL
    for (int part = 0; part < kTaps; ++part) {
      const auto pack = operands.source.template load_pack<kLanes>(offset + part * kLanes);
      TILEFOLD_UNROLL
      for (int slot = 0; slot < kLanes; ++slot) {
        const int lane = (part * kLanes + slot) / kTaps;
        const Real weight = row_weight * operands.tables.width.weight(x + lane, slot % kTaps);
        if (weight != 0) sums[lane] = multiply_add(weight, to_sum(pack.lanes[slot]), sums[lane]);
      }
    }
  }

  // Lanes are the inner loop, so that a thread has a load in flight for each.
  TILEFOLD_HOST_DEVICE void add_runs(Sums& sums, Index x, Index row, const Runs& runs,
                                     Real row_weight) const {
    const auto& width = operands.tables.width;
    bool more = true;
    TILEFOLD_KEEP_LOOP
    for (Index tap = 0; more; ++tap) {
      more = false;
      TILEFOLD_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) {
        if (tap >= runs[lane].count) continue;
        more |= tap + 1 < runs[lane].count;
        const Real weight = row_weight * width.weight(x + lane, tap);
        const Real value = to_sum(
            operands.source.load(row + width.source(runs[lane], tap) * operands.source.strides[4]));
        sums[lane] = weight != 0 ? multiply_add(weight, value, sums[lane]) : sums[lane];
      }
    }
  }
};

// Nearest: the bits of `kChannels` adjacent channels, or of `kColumns` adjacent results in a row.
template <class Bits, class Index, int kChannels, int kColumns>
struct Copy {
  Grid<Index> grid;
  TaskView<Bits, Index> source, result;
  Tables<float, Index> tables;
  Bits fill;

  TILEFOLD_HOST_DEVICE void operator()(int64_t task) const {
    const Point<Index> point = grid.locate(task);
    Window<Index> window = tables.window(point);
    Pack<Bits, kChannels * kColumns> pack;
    if constexpr (kColumns == 1) {
      TILEFOLD_UNROLL
      for (int lane = 0; lane < kChannels; ++lane) pack.lanes[lane] = fill;
      if (!window.empty()) pack = source.template load_pack<kChannels>(offset(point, window));
    } else {
      TILEFOLD_UNROLL
      for (int lane = 0; lane < kColumns; ++lane) {
        window.width = tables.width.taps(point.x + lane);
        pack.lanes[lane] = window.empty() ? fill : source.load(offset(point, window));
      }
    }
    result.store_pack(result.offset(point), pack);
  }

 private:
  TILEFOLD_HOST_DEVICE Index offset(const Point<Index>& point, const Window<Index>& window) const {
    return source.offset(
        {point.sample, point.channel, window.depth.first, window.height.first, window.width.first});
  }
};

}  // namespace tilefold::portable
