// The `columns` template: a thread walks down a strip of one column of the result.
//
// It reduces each row of sources across the width once, and keeps the last `kTaps` outcomes in
// registers. A result is then a reduction of those. So a 3x3 window at stride 1 takes 3 loads, not
// 9, and a bilinear doubling takes 1, not 4. The width's taps are read once for the whole strip.
#pragma once

#include <array>
#include <cstdint>

#include "cuda/lanes/reducers.h"

namespace tilefold::portable::lanes {

// Numbers the strips so that adjacent threads touch adjacent addresses.
struct StripGrid {
  // Channels-last, only `near_groups` groups lie inside the width, so that a block spans enough
  // columns for them to share their loads in its cache.
  Divider<int32_t> near_groups, width, strips, depth, far_groups;
  int32_t rows;  // In a strip.
  std::array<int32_t, kMaxSpatialAxes> origin;
  int32_t end_row;
  int64_t count;

  TILEFOLD_HOST_DEVICE int64_t tasks() const { return count; }

  // The strip's first result.
  TILEFOLD_HOST_DEVICE Point<int32_t> locate(int64_t task) const {
    auto rest = static_cast<int32_t>(task);
    Point<int32_t> point{};
    point.channel = near_groups.peel(rest);
    point.x = origin[2] + width.peel(rest);
    point.y = origin[1] + strips.peel(rest) * rows;
    point.z = origin[0] + depth.peel(rest);
    point.channel += far_groups.peel(rest) * near_groups.divisor();
    point.sample = rest;
    return point;
  }
  TILEFOLD_HOST_DEVICE int32_t end_of(const Point<int32_t>& top) const {
    return least(top.y + rows, end_row);
  }
};

// What a thread has made of `kRows` consecutive rows of sources.
template <class Row, int kRows>
struct KeptRows {
  std::array<Row, kRows> rows{};
  int32_t next = 0;  // The source row after them.

  // Calls `read(row)` for those from `first` on that it lacks. Past the end, the last row stands
  // in.
  template <class Read>
  TILEFOLD_HOST_DEVICE void move_to(int32_t first, int32_t source_rows, const Read& read) {
    TILEFOLD_KEEP_LOOP
    for (next = most(next, first); next < first + kRows; ++next) {
      TILEFOLD_UNROLL
      for (int row = 1; row < kRows; ++row) rows[row - 1] = rows[row];
      rows[kRows - 1] = read(least(next, source_rows - 1));
    }
  }
};

// No run across the height or the width has more than `kTaps` taps.
template <class Reducer, bool kPacked, int kTaps>
struct Columns {
  using Element = typename Reducer::Element;
  using Value = typename Reducer::Value;

  StripGrid grid;
  LaneOperands<Element, kPacked> operands;
  SlabTables tables;
  std::array<int32_t, kMaxSpatialAxes> sources;
  bool deep;          // A sum with several taps across the depth.
  float even_weight;  // For `Averaging`.
  LaunchTables memory;

  TILEFOLD_HOST_DEVICE void operator()(int64_t task) const {
    const Point<int32_t> top = grid.locate(task);
    const TableReader reader = memory.reader();
    const Taps<int32_t> layers = reader.run(tables.depth, top.z);
    const Taps<int32_t> across = reader.run(tables.width, top.x);
    const PaddedRun columns(across.first, across.count, sources[2]);
    const int32_t layer = least(layers.first, sources[0] - 1);
    const int32_t plane = operands.source.offset({top.sample, top.channel, layer, 0, 0});
    const int32_t plane_place = operands.first_place + layer * operands.place_steps[0];
    auto weights = weights_for<Reducer, kTaps>(reader, tables.width, top.x);
    if constexpr (Reducer::kEven) {
      TILEFOLD_UNROLL
      for (int tap = 0; tap < kTaps; ++tap) {
        weights[tap] = tap == 0 || tap < across.count ? even_weight : 0;
      }
    }
    // `Averaging` takes a row's first tap unasked, so a column with no sources must add no rows.
    const int32_t most_rows = layers.count > 0 && across.count > 0 ? kTaps : 0;

    const auto reduce_row = [&](int32_t offset, int32_t row) {
      std::array<Lanes<Element>, kTaps> taps;
      TILEFOLD_UNROLL
      for (int tap = 0; tap < kTaps; ++tap) {
        taps[tap] = operands.source.load(offset + row * operands.source.strides[3] +
                                         columns.source(tap) * operands.source.strides[4]);
      }
      return reduce<Reducer, kTaps>(weights, [&](int tap) {
        return Reducer::enter(taps[tap],
                              plane_place + row * operands.place_steps[1] + columns.source(tap));
      });
    };
    if constexpr (Reducer::kWeighted) {
      if (deep) {
        return walk(reader, top, most_rows, [&](int32_t row) {
          Value sum{};
          TILEFOLD_KEEP_LOOP
          for (int32_t tap = 0; tap < layers.count; ++tap) {
            Reducer::add(sum, reduce_row(plane + tap * operands.source.strides[2], row),
                         Reducer::kEven ? 1 : reader.weights<1>(tables.depth, top.z, tap)[0]);
          }
          return sum;
        });
      }
      const float layer_weight = Reducer::kEven ? 1 : reader.weight(tables.depth, top.z, 0);
      TILEFOLD_UNROLL
      for (int tap = 0; tap < kTaps; ++tap) weights[tap] *= layer_weight;
    }
    walk(reader, top, most_rows, [&](int32_t row) { return reduce_row(plane, row); });
  }

 private:
  template <class ReduceRow>
  TILEFOLD_HOST_DEVICE void walk(TableReader reader, const Point<int32_t>& top, int32_t most_rows,
                                 const ReduceRow& reduce_row) const {
    int32_t offset = operands.result.offset(top);
    int32_t index_offset = operands.indices.offset(top);
    KeptRows<Value, kTaps> kept;
    const int32_t end = grid.end_of(top);
    TILEFOLD_KEEP_LOOP
    for (int32_t y = top.y; y != end; ++y) {
      const Taps<int32_t> rows = reader.run(tables.height, y);
      auto weights = weights_for<Reducer, kTaps>(reader, tables.height, y);
      kept.move_to(rows.first, sources[1], reduce_row);
      Value value;
      if constexpr (Reducer::kEven) {
        value = Reducer::total(kept.rows, least(rows.count, most_rows));
      } else {
        if constexpr (!Reducer::kWeighted) {
          TILEFOLD_UNROLL
          for (int tap = 1; tap < kTaps; ++tap) weights[tap] = tap < rows.count ? 1 : 0;
        }
        value = reduce<Reducer, kTaps>(weights, [&](int tap) { return kept.rows[tap]; });
      }
      Reducer::store(operands, offset, index_offset, value);
      offset += operands.result.strides[3];
      index_offset += operands.indices.strides[3];
    }
  }
};

}  // namespace tilefold::portable::lanes
