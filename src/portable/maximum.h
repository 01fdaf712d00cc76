// Max pooling, forward and backward.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "portable/tables.h"
#include "portable/team.h"

namespace tilefold::portable {

// The number by which an index names an input.
struct Numbering {
  std::array<int64_t, 5> strides;
  int64_t origin;  // The number of the first input that this work sees.

  explicit Numbering(const Maximum& maximum)
      : strides(maximum.index_strides),
        origin(maximum.windows[0].source_origin * strides[2] +
               maximum.windows[1].source_origin * strides[3] +
               maximum.windows[2].source_origin * strides[4]) {}

  template <class Index>
  TILEFOLD_HOST_DEVICE int64_t of(const Point<Index>& input) const {
    return origin + input.sample * strides[0] + input.channel * strides[1] + input.z * strides[2] +
           input.y * strides[3] + input.x * strides[4];
  }
};

// One position, and `kLanes` adjacent channels, by one thread or by a team.
//
// Integers of both signs share a body: flipping the sign bit makes their order the unsigned one.
template <class Element, class Index, int kLanes>
struct MaximumForward {
  // Each lane's winner so far, and its place among the window's taps in row-major order.
  struct Partial {
    std::array<Element, kLanes> values;
    std::array<Index, kLanes> places;
  };

  Grid<Index> grid;
  TaskView<Element, Index> source, result;
  TaskView<int64_t, Index> indices;  // Without data if none are wanted.
  Tables<float, Index> tables;
  Numbering numbering;
  Element lowest;  // An integer's sign bit, or 0 if it has no sign.
  Team team;

  TILEFOLD_HOST_DEVICE void operator()(int64_t task) const {
    const Point<Index> point = grid.locate(task);
    const Window<Index> window = tables.window(point);
    Partial best = no_winner();
    TILEFOLD_KEEP_LOOP
    for (Index layer = 0; layer < window.depth.count; ++layer) {
      TILEFOLD_KEEP_LOOP
      for (Index row = 0; row < window.height.count; ++row) {
        TILEFOLD_KEEP_LOOP
        for (Index column = 0; column < window.width.count; ++column) {
          challenge(best, point, window, layer, row, column);
        }
      }
    }
    store(point, window, best);
  }

  TILEFOLD_HOST_DEVICE Partial partial(int64_t task, int member) const {
    const Point<Index> point = grid.locate(task);
    const Window<Index> window = tables.window(point);
    Partial best = no_winner();
    if (window.empty()) return best;
    for_each_share(team, member, window, [&](Index layer, Index row, Index column) {
      challenge(best, point, window, layer, row, column);
    });
    return best;
  }

  // The later tap challenges the earlier, as it would for one thread. A place is 0 without a
  // winner.
  TILEFOLD_HOST_DEVICE void merge(Partial& into, const Partial& other) const {
    TILEFOLD_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      const bool replaces = other.places[lane] >= into.places[lane]
                                ? beats(other.values[lane], into.values[lane])
                                : !beats(into.values[lane], other.values[lane]);
      if (!replaces) continue;
      into.values[lane] = other.values[lane];
      into.places[lane] = other.places[lane];
    }
  }

  TILEFOLD_HOST_DEVICE void finish(int64_t task, const Partial& best) const {
    const Point<Index> point = grid.locate(task);
    store(point, tables.window(point), best);
  }

 private:
  TILEFOLD_HOST_DEVICE Partial no_winner() const {
    Partial best{};
    TILEFOLD_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) best.values[lane] = lowest;
    return best;
  }

  TILEFOLD_HOST_DEVICE Point<Index> tap(const Point<Index>& point, const Window<Index>& window,
                                        Index layer, Index row, Index column) const {
    return {point.sample, point.channel, tables.depth.source(window.depth, layer),
            tables.height.source(window.height, row), tables.width.source(window.width, column)};
  }

  TILEFOLD_HOST_DEVICE bool beats(Element challenger, Element holder) const {
    if constexpr (std::is_integral_v<Element>) {
      return (challenger ^ lowest) > (holder ^ lowest);
    } else {
      return to_sum(challenger) > to_sum(holder) || std::isnan(to_sum(challenger));
    }
  }

  TILEFOLD_HOST_DEVICE void challenge(Partial& best, const Point<Index>& point,
                                      const Window<Index>& window, Index layer, Index row,
                                      Index column) const {
    const auto pack =
        source.template load_pack<kLanes>(source.offset(tap(point, window, layer, row, column)));
    const Index place = (layer * window.height.count + row) * window.width.count + column;
    TILEFOLD_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      if (!beats(pack.lanes[lane], best.values[lane])) continue;
      best.values[lane] = pack.lanes[lane];
      best.places[lane] = place;
    }
  }

  TILEFOLD_HOST_DEVICE void store(const Point<Index>& point, const Window<Index>& window,
                                  const Partial& best) const {
    result.store_pack(result.offset(point), Pack<Element, kLanes>{best.values});
    if (indices.data == nullptr) return;
    TILEFOLD_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      Point<Index> own = point;
      own.channel += lane;
      indices.store(indices.offset(own),
                    window.empty() ? -1 : number_of(own, window, best.places[lane]));
    }
  }

  TILEFOLD_HOST_DEVICE int64_t number_of(const Point<Index>& point, const Window<Index>& window,
                                         Index place) const {
    const Index rows = place / window.width.count;
    return numbering.of(tap(point, window, rows / window.height.count, rows % window.height.count,
                            place % window.width.count));
  }
};

// Indices are only compared, never followed, so none can cause a wild access. The tables are those
// of the transposed windows, whose weights are 0 between dilated taps.
template <class Element, class Index>
struct MaximumBackward {
  using Real = SumType<Element>;
  Grid<Index> grid;
  TaskView<Element, Index> source, result;
  TaskView<int64_t, Index> indices;
  Tables<Real, Index> tables;
  Numbering numbering;

  TILEFOLD_HOST_DEVICE void operator()(int64_t task) const {
    const Point<Index> point = grid.locate(task);
    const Window<Index> window = tables.window(point);
    const int64_t number = numbering.of(point);
    BlockedSum<Real> sum;
    tables.for_each_row(point, window, [&](Index z, Index y, Real /*weight*/) {
      TILEFOLD_KEEP_LOOP
      for (Index tap = 0; tap < window.width.count; ++tap) {
        const Point<Index> output{point.sample, point.channel, z, y, window.width.first + tap};
        if (indices.load(indices.offset(output)) != number) continue;
        if (tables.width.weight(point.x, tap) == 0) continue;
        sum.add(1, to_sum(source.load(source.offset(output))));
      }
    });
    result.store(result.offset(point), to_element<Element>(sum.rounded()[0]));
  }
};

}  // namespace tilefold::portable
