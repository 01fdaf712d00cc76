// The fast paths of adaptive average pooling's backward pass.
//
// Of the windows that cover a result on one axis, all but the first and the last lie inside it and
// so weigh 1. Every path rests on that: two edge weights, and a plain sum between them. They differ
// in which axis that sum runs down, and in how many results share it.
//
//   path              a task writes       the plain sum                   then
//   one_row           a result or a pack  a whole column, with no edges   across the columns
//   exact_multiple    a result or a pack  12 rows, with no edges          across the columns
//   columns_outer     a result or a pack  down a column                   across the columns
//   segments          a run of equals     down a column                   across the columns
//   tall_two_columns  a result            down a column                   left, right or both
//   row_per_thread    a row               down both columns, once         left, right or both
//   wide_gradient     a result or a pack  along a row                     down the rows
#pragma once

#include <array>
#include <cstdint>

#include "portable/paths.h"
#include "portable/weighted_sum.h"

namespace tilefold::portable {

// Up to four windows, and the columns that neighbours share.
inline constexpr int kMaxSegments = 7;

template <class Element, class Index>
class FastPaths {
 public:
  using Real = SumType<Element>;

  // `packed` says that the slab's rows are whole, aligned packs.
  FastPaths(Path path, const Work& work, const Slab& slab,
            const SumOperands<Element, Index>& operands, bool packed)
      : grid(work, tasks_of(path, work, slab), {.width = lanes_of(path, packed)}),
        operands_(operands),
        path_(path),
        lanes_(lanes_of(path, packed)),
        rows_(static_cast<Index>(work.source_size[1])),
        width_(static_cast<Index>(work.result_size[2])),
        begin_(static_cast<Index>(slab[2].begin)),
        end_(static_cast<Index>(slab[2].end)) {
    if (path != Path::segments) return;
    const int64_t columns = work.source_size[2];
    for (int64_t bound = 0; bound < 2 * columns; ++bound) {
      const int64_t edge = (bound + 1) / 2 * work.result_size[2];
      const int64_t x = bound % 2 == 0 ? ceil_divide(edge, columns) : edge / columns;
      bounds_[bound] = static_cast<Index>(clamped(x, begin_, end_));
    }
  }

  TILEFOLD_HOST_DEVICE void operator()(int64_t task) const {
    const Point<Index> point = grid.locate(task);
    if (path_ == Path::segments) return write_segment(point);
    if (path_ == Path::row_per_thread) return write_row(point);
    write_lanes(point);
  }

  // `segments` and `row_per_thread` in two steps, for staged_paths.h: a task's sums, and one result
  // from them.
  using Sums = std::array<Real, 2>;

  TILEFOLD_HOST_DEVICE Sums sums_of(int64_t task) const {
    Point<Index> point = grid.locate(task);
    if (path_ == Path::row_per_thread) return halves(point);
    const bool is_empty = bounds_[point.x] == bounds_[point.x + 1];
    point.x = bounds_[point.x];
    return {is_empty ? 0 : columns_outer(point)};
  }

  TILEFOLD_HOST_DEVICE void write_from(const Sums& sums, const Point<Index>& point) const {
    store(point, path_ == Path::segments ? sums[0] : from_halves(sums, point.x));
  }

  // Which of its row's tasks a result belongs to.
  TILEFOLD_HOST_DEVICE Index place_in_row(Index x) const {
    Index place = 0;
    while (path_ == Path::segments && x >= bounds_[place + 1]) ++place;
    return place;
  }

  Grid<Index> grid;

 private:
  static constexpr int kLanes = kPackLanes<Element>;

  // Tall columns are few and long, so each keeps a thread to itself.
  static int lanes_of(Path path, bool packed) {
    const bool single =
        path == Path::segments || path == Path::row_per_thread || path == Path::tall_two_columns;
    return packed && !single ? kLanes : 1;
  }

  // Where a task writes several results, the grid's width counts tasks.
  static Slab tasks_of(Path path, const Work& work, Slab slab) {
    if (path == Path::segments) slab[2] = {0, 2 * work.source_size[2] - 1};
    if (path == Path::row_per_thread) slab[2] = {0, 1};
    return slab;
  }

  TILEFOLD_HOST_DEVICE Index row_stride() const { return operands_.source.strides[3]; }
  TILEFOLD_HOST_DEVICE Index column_stride() const { return operands_.source.strides[4]; }
  TILEFOLD_HOST_DEVICE Real at(Index offset) const { return to_sum(operands_.source.load(offset)); }

  TILEFOLD_HOST_DEVICE void store(const Point<Index>& point, Real sum, Index count = 1) const {
    const Element value = operands_.finish(sum);
    const Index first = operands_.result.offset(point);
    TILEFOLD_KEEP_LOOP
    for (Index x = 0; x < count; ++x) {
      operands_.result.store(first + x * operands_.result.strides[4], value);
    }
  }

  TILEFOLD_HOST_DEVICE void write_segment(Point<Index> point) const {
    const Index end = bounds_[point.x + 1];
    point.x = bounds_[point.x];
    if (point.x < end) store(point, columns_outer(point), end - point.x);
  }

  TILEFOLD_HOST_DEVICE void write_row(Point<Index> point) const {
    const Sums sums = halves(point);
    TILEFOLD_KEEP_LOOP
    for (point.x = begin_; point.x < end_; ++point.x) store(point, from_halves(sums, point.x));
  }

  // Results are shifted into the pack: one copy of the paths' code, and the pack stays in
  // registers.
  TILEFOLD_HOST_DEVICE void write_lanes(Point<Index> point) const {
    const Index offset = operands_.result.offset(point);
    Pack<Element, kLanes> pack{};
    TILEFOLD_KEEP_LOOP
    for (const Index end = point.x + lanes_; point.x < end; ++point.x) {
      TILEFOLD_UNROLL
      for (int lane = 1; lane < kLanes; ++lane) pack.lanes[lane - 1] = pack.lanes[lane];
      pack.lanes[kLanes - 1] = operands_.finish(sum_at(point));
    }
    if (lanes_ == 1) return operands_.result.store(offset, pack.lanes[kLanes - 1]);
    operands_.result.store_pack(offset, pack);
  }

  TILEFOLD_HOST_DEVICE Real sum_at(const Point<Index>& point) const {
    switch (path_) {
      case Path::one_row:
        return across_columns(point, [&](Index column) {
          return rows_ == 1 ? at(column) : plain_sum(column, row_stride(), rows_);
        });
      case Path::exact_multiple:
        return across_columns(point, [&](Index column) {
          const Index top = column + point.y * kExactMultiple * row_stride();
          return plain_sum(top, row_stride(), kExactMultiple);
        });
      case Path::tall_two_columns:
        return left_and_right(point.x, [&](Index side) { return half(point, side); });
      case Path::wide_gradient:
        return down_rows(point);
      default:
        return columns_outer(point);
    }
  }

  // Four at a time, which is also a block of the sum.
  TILEFOLD_HOST_DEVICE Real plain_sum(Index first, Index stride, Index count) const {
    const auto term = [&](Index index) { return at(first + index * stride); };
    Real rest = 0;
    Index index = 0;
    TILEFOLD_KEEP_LOOP
    for (; index < count % 4; ++index) rest += term(index);
    if (index == count) return rest;
    double total = rest;
    TILEFOLD_KEEP_LOOP
    for (; index < count; index += 4) {
      total += (term(index) + term(index + 1)) + (term(index + 2) + term(index + 3));
    }
    return static_cast<Real>(total);
  }

  // One result's taps on one axis, along the line that starts at `line`.
  TILEFOLD_HOST_DEVICE Real edged_sum(const AxisTable<Real, Index>& table, Index result, Index line,
                                      Index stride) const {
    const Taps<Index> run = table.taps(result);
    const Real* edges = table.weights_of(result);
    const Index first = line + run.first * stride;
    const Real sum = edges[0] * at(first);
    if (run.count == 1) return sum;
    return multiply_add(edges[1], at(first + (run.count - 1) * stride),
                        sum + plain_sum(first + stride, stride, run.count - 2));
  }

  // The weighted sum of `reduce(line)` over the lines that cover a result on one axis.
  template <class Reduce>
  TILEFOLD_HOST_DEVICE Real across(const AxisTable<Real, Index>& table, Index result, Index plane,
                                   Index stride, const Reduce& reduce) const {
    const Taps<Index> run = table.taps(result);
    const Real* edges = table.weights_of(result);
    const auto line = [&](Index tap) { return reduce(plane + (run.first + tap) * stride); };
    const Real first = edges[0] * line(0);
    if (run.count == 1) return first;
    double total = first;
    TILEFOLD_KEEP_LOOP
    for (Index tap = 1; tap < run.count; ++tap) {
      total += (tap == run.count - 1 ? edges[1] : 1) * line(tap);
    }
    return static_cast<Real>(total);
  }

  template <class Reduce>
  TILEFOLD_HOST_DEVICE Real across_columns(const Point<Index>& point, const Reduce& reduce) const {
    return across(operands_.tables.width, point.x, operands_.source.plane(point), column_stride(),
                  reduce);
  }

  TILEFOLD_HOST_DEVICE Real down_column(Index y, Index column) const {
    return edged_sum(operands_.tables.height, y, column, row_stride());
  }

  TILEFOLD_HOST_DEVICE Real columns_outer(const Point<Index>& point) const {
    return across_columns(point, [&](Index column) { return down_column(point.y, column); });
  }

  TILEFOLD_HOST_DEVICE Real down_rows(const Point<Index>& point) const {
    return across(operands_.tables.height, point.y, operands_.source.plane(point), row_stride(),
                  [&](Index row) {
                    return edged_sum(operands_.tables.width, point.x, row, column_stride());
                  });
  }

  // What one of two columns gives each result in its window. Both windows have the same weight.
  TILEFOLD_HOST_DEVICE Real half(const Point<Index>& point, Index side) const {
    return operands_.tables.width.weights[0] *
           down_column(point.y, operands_.source.plane(point) + side * column_stride());
  }

  TILEFOLD_HOST_DEVICE Sums halves(const Point<Index>& point) const {
    return {half(point, 0), half(point, 1)};
  }

  TILEFOLD_HOST_DEVICE Real from_halves(const Sums& sums, Index x) const {
    return left_and_right(x, [&](Index side) { return side == 0 ? sums[0] : sums[1]; });
  }

  // Only the middle of an odd width is in both windows.
  template <class Half>
  TILEFOLD_HOST_DEVICE Real left_and_right(Index x, const Half& half_of) const {
    const Index last = x < width_ / 2 ? 0 : 1;
    Real sum = 0;
    TILEFOLD_KEEP_LOOP
    for (Index side = x < (width_ + 1) / 2 ? 0 : 1; side <= last; ++side) sum += half_of(side);
    return sum;
  }

  SumOperands<Element, Index> operands_;
  Path path_;
  Index lanes_, rows_, width_;
  Index begin_, end_;  // The slab's columns.
  std::array<Index, kMaxSegments + 1> bounds_{};
};

}  // namespace tilefold::portable
