// Max pooling's backward pass, in the `columns` and `tiles` templates.
//
// Each result looks at the winners of the windows that cover it, and adds the gradients of those
// whose index names it. Indices are only compared, never followed, so none can cause a wild access.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda/lanes/columns.h"
#include "cuda/lanes/tile.h"

namespace tilefold::portable::lanes {

// One window's gradient and index in each lane. Indices are cut to 32 bits.
template <class Element>
struct Winner {
  static constexpr int kLanes = kPackLanes<Element>;
  static constexpr int32_t kNowhere = -1;
  Lanes<Element> gradients;
  std::array<int32_t, kLanes> places;

  // A window that does not `count` names no result.
  template <class Operands>
  TILEFOLD_HOST_DEVICE static Winner load(const Operands& operands, int32_t offset,
                                          int32_t index_offset, bool counts = true) {
    const auto indices = operands.indices.load(index_offset);
    Winner winner{operands.source.load(offset), {}};
    TILEFOLD_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      const bool fits = indices[lane] >> 32 == 0;
      winner.places[lane] = counts && fits ? static_cast<int32_t>(indices[lane]) : kNowhere;
    }
    return winner;
  }

  TILEFOLD_HOST_DEVICE void add_to(std::array<float, kLanes>& sum, int32_t place,
                                   bool counts = true) const {
    TILEFOLD_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      if (counts && places[lane] == place) sum[lane] += to_sum(gradients[lane]);
    }
  }
};

// At most `kTaps` windows cover a result across the height or the width, and one across the depth.
// Their winners stay in registers as the thread walks down.
template <class Element, bool kPacked, int kTaps>
struct ColumnWinners {
  using Row = std::array<Winner<Element>, kTaps>;

  StripGrid grid;
  LaneOperands<Element, kPacked> operands;
  SlabTables tables;
  std::array<int32_t, kMaxSpatialAxes> sources;
  LaunchTables memory;

  TILEFOLD_HOST_DEVICE void operator()(int64_t task) const {
    const Point<int32_t> top = grid.locate(task);
    const TableReader reader = memory.reader();
    const Taps<int32_t> layers = reader.run(tables.depth, top.z);
    const Taps<int32_t> across = reader.run(tables.width, top.x);
    const PaddedRun columns(across.first, across.count, sources[2]);
    const int32_t windows = layers.count * across.count;
    const auto read_row = [&](int32_t y) {
      Row row;
      TILEFOLD_UNROLL
      for (int tap = 0; tap < kTaps; ++tap) {
        const Point<int32_t> window{top.sample, top.channel, least(layers.first, sources[0] - 1), y,
                                    columns.source(tap)};
        row[tap] = Winner<Element>::load(operands, operands.source.offset(window),
                                         operands.indices.offset(window), tap < windows);
      }
      return row;
    };

    int32_t offset = operands.result.offset(top);
    KeptRows<Row, kTaps> kept;
    const int32_t end = grid.end_of(top);
    TILEFOLD_KEEP_LOOP
    for (int32_t y = top.y; y != end; ++y, offset += operands.result.strides[3]) {
      const Taps<int32_t> rows = reader.run(tables.height, y);
      kept.move_to(rows.first, sources[1], read_row);
      const int32_t place = top.z * operands.place_steps[0] + y * operands.place_steps[1] + top.x;
      std::array<float, kPackLanes<Element>> sum{};
      TILEFOLD_UNROLL
      for (int tap = 0; tap < kTaps * kTaps; ++tap) {
        kept.rows[tap / kTaps][tap % kTaps].add_to(sum, place, tap / kTaps < rows.count);
      }
      operands.result.store(offset, to_elements<Element>(sum));
    }
  }
};

// A block first puts the winners of all windows that cover its tile into shared memory.
template <class Element, bool kPacked>
struct TileWinners {
  TileGrid grid;
  LaneOperands<Element, kPacked> operands;
  Gathering gathering;
  LaunchTables memory;

  template <class InStep>
  TILEFOLD_HOST_DEVICE void operator()(int32_t block, std::byte* shared,
                                       const InStep& in_step) const {
    auto& origins = *reinterpret_cast<Origins*>(shared);
    in_step([&](int thread) { grid.find_origins(memory.reader(), block, thread, origins); });
    in_step([&](int thread) { stage(origins, shared, thread); });
    in_step([&](int thread) { gather(origins, shared, thread); });
  }

 private:
  using Sum = Summing<Element>;

  TILEFOLD_HOST_DEVICE void stage(const Origins& origins, std::byte* shared, int thread) const {
    const int32_t gradient_base = operands.source.offset(Origins::point(origins.source));
    const int32_t index_base = operands.indices.offset(Origins::point(origins.source));
    TILEFOLD_KEEP_LOOP
    for (int32_t item = thread; item < gathering.sources.items; item += grid.threads) {
      const Quotients quotients = gathering.sources.divide(item);
      gathering.stage.store(
          shared, item,
          Winner<Element>::load(operands, gathering.gradient(quotients, gradient_base),
                                gathering.indices(quotients, index_base)));
    }
  }

  TILEFOLD_HOST_DEVICE void gather(const Origins& origins, const std::byte* shared,
                                   int thread) const {
    const TableReader reader = memory.reader();
    const Point<int32_t> corner = Origins::point(origins.result);
    const int32_t result_base = operands.result.offset(corner);
    const auto& steps = gathering.steps;
    const int32_t stage_base = -(origins.source[2] * steps[0] + origins.source[3] * steps[1] +
                                 origins.source[4] * steps[2]);
    TILEFOLD_KEEP_LOOP
    for (int32_t item = thread; item < gathering.results.items; item += grid.threads) {
      const Quotients quotients = gathering.results.divide(item);
      const int32_t z = gathering.z(quotients, corner.z);
      const int32_t y = gathering.y(quotients, corner.y);
      const int32_t x = gathering.x(quotients, corner.x);
      const Taps<int32_t> layers =
          gathering.deep ? reader.run(grid.axes[2].table, z) : Taps<int32_t>{z, 1};
      const Taps<int32_t> rows = reader.run(grid.axes[3].table, y);
      const Taps<int32_t> columns = reader.run(grid.axes[4].table, x);
      const int32_t place = z * operands.place_steps[0] + y * operands.place_steps[1] + x;
      const int32_t first = gathering.plane(quotients, stage_base) + layers.first * steps[0] +
                            rows.first * steps[1] + columns.first * steps[2];

      typename Sum::Value sum{};
      TILEFOLD_KEEP_LOOP
      for (int32_t layer = 0; layer < layers.count; ++layer) {
        TILEFOLD_KEEP_LOOP
        for (int32_t row = 0; row < rows.count; ++row) {
          const int32_t line = first + layer * steps[0] + row * steps[1];
          if (gathering.by_rows) {
            typename Sum::Value block{};
            add_row(block, shared, line, columns.count, place);
            Sum::merge(sum, block);
          } else {
            add_row(sum, shared, line, columns.count, place);
          }
        }
      }
      operands.result.store(gathering.result(quotients, result_base), to_elements<Element>(sum));
    }
  }

  TILEFOLD_HOST_DEVICE void add_row(typename Sum::Value& sum, const std::byte* shared, int32_t line,
                                    int32_t count, int32_t place) const {
    TILEFOLD_KEEP_LOOP
    for (int32_t column = 0; column < count; ++column) {
      gathering.stage.load<Winner<Element>>(shared, line + column * gathering.steps[2])
          .add_to(sum, place);
    }
  }
};

}  // namespace tilefold::portable::lanes
