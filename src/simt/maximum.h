// Max pooling, forward and backward: a task for each result.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "simt/tables.h"

namespace tilefold::simt {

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

// Integers of both signs share a body: flipping the sign bit makes their order the unsigned one.
template <class Element, class Index>
struct MaximumForward {
  Grid<Index> grid;
  View<Element, Index> source, result;
  View<int64_t, Index> indices;  // Without data if none are wanted.
  Tables<float, Index> tables;
  Numbering numbering;
  Element lowest;  // For an integer, that is its sign bit, if it has one.

  TILEFOLD_HOST_DEVICE void operator()(int64_t task) const {
    const Point<Index> point = grid.locate(task);
    const Window<Index> window = tables.window(point);
    Element best = lowest;
    auto best_key = key(lowest);
    Point<Index> winner{point.sample, point.channel, window.depth.first, window.height.first,
                        window.width.first};
    Point<Index> tap = winner;
    TILEFOLD_KEEP_LOOP
    for (Index layer = 0; layer < window.depth.count; ++layer) {
      tap.z = tables.depth.source(window.depth, layer);
      TILEFOLD_KEEP_LOOP
      for (Index row = 0; row < window.height.count; ++row) {
        tap.y = tables.height.source(window.height, row);
        TILEFOLD_KEEP_LOOP
        for (Index column = 0; column < window.width.count; ++column) {
          tap.x = tables.width.source(window.width, column);
          const Element value = source.load(source.offset(tap));
          if (!beats(key(value), best_key)) continue;
          best = value;
          best_key = key(value);
          winner = tap;
        }
      }
    }
    result.store(result.offset(point), best);
    if (indices.data == nullptr) return;
    indices.store(indices.offset(point), window.empty() ? -1 : numbering.of(winner));
  }

 private:
  TILEFOLD_HOST_DEVICE auto key(Element value) const {
    if constexpr (std::is_integral_v<Element>) {
      return static_cast<Element>(value ^ lowest);
    } else {
      return to_sum(value);
    }
  }

  template <class Key>
  TILEFOLD_HOST_DEVICE static bool beats(Key challenger, Key holder) {
    if constexpr (std::is_integral_v<Key>) {
      return challenger > holder;
    } else {
      return challenger > holder || std::isnan(challenger);
    }
  }
};

// Indices are only compared, never followed, so none can cause a wild access. The tables are those
// of the transposed windows, whose weights are 0 between dilated taps.
template <class Element, class Index>
struct MaximumBackward {
  using Real = SumType<Element>;
  Grid<Index> grid;
  View<Element, Index> source, result;
  View<int64_t, Index> indices;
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
    result.store(result.offset(point), to_element<Element>(sum.rounded()));
  }
};

}  // namespace tilefold::simt
