// The `teams` template: many threads share one result's long window, as in team.h.
//
// The window's taps are numbered in row-major order and dealt round the team, so adjacent threads
// read adjacent addresses even in a 7x7 window. A huge window is first cut into *pieces*, each for
// a team in a block of its own, and a second launch merges their outcomes in a fixed order.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "cuda/lanes/reducers.h"
#include "portable/team.h"

namespace tilefold::portable::lanes {

// Task `piece * results + result` is one piece of one result's window.
struct PieceGrid {
  Grid<int32_t> places;
  Divider<int32_t> results;
  int32_t pieces;

  TILEFOLD_HOST_DEVICE int64_t tasks() const { return places.tasks() * pieces; }
};

template <class Reducer, class Operands>
TILEFOLD_HOST_DEVICE void store_at(const Operands& operands, const Point<int32_t>& point,
                                   const typename Reducer::Value& value) {
  Reducer::store(operands, operands.result.offset(point), operands.indices.offset(point), value);
}

// A maximum's reducer must keep indices, by which `merge` settles ties.
template <class Reducer, bool kPacked>
struct Teams {
  using Element = typename Reducer::Element;
  struct alignas(kPackBytes) Partial {
    typename Reducer::Value value;
  };
  static constexpr int kLanes = Reducer::kLanes;

  PieceGrid grid;
  Team team;
  LaneOperands<Element, kPacked> operands;
  SlabTables tables;
  std::array<int32_t, kMaxSpatialAxes> sources;
  Divider<int32_t> rows, columns;  // Of the largest window, by which taps are numbered.
  int32_t taps, piece_taps;
  bool uniform;       // All the taps of a result have the same weight.
  Partial* outcomes;  // One for each task, if there are several pieces.
  LaunchTables memory;

  TILEFOLD_HOST_DEVICE Partial partial(int64_t task, int member) const {
    auto piece = static_cast<int32_t>(task);
    const Point<int32_t> point = grid.places.locate(grid.results.peel(piece));
    const TableReader reader = memory.reader();
    const Window<int32_t> window{reader.run(tables.depth, point.z),
                                 reader.run(tables.height, point.y),
                                 reader.run(tables.width, point.x)};
    const Point<int32_t> corner{
        point.sample, point.channel, least(window.depth.first, sources[0] - 1),
        least(window.height.first, sources[1] - 1), least(window.width.first, sources[2] - 1)};
    const int32_t base = operands.source.offset(corner);
    const int32_t first_place = operands.first_place + place_of(corner);
    const float first_weight = weight_of(reader, point, {});
    const int32_t end = least((piece + 1) * piece_taps, taps);

    typename Reducer::Value value{};
    std::array<double, kLanes> total{};
    if constexpr (!Reducer::kWeighted) {
      std::array<float, kLanes> lowest;
      TILEFOLD_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) lowest[lane] = -INFINITY;
      value = Reducer::enter(to_elements<Element>(lowest), first_place);
    }
    TILEFOLD_KEEP_LOOP
    for (int32_t from = piece * piece_taps + member; from < end;
         from += kChunkTaps * team.members) {
      std::array<Lanes<Element>, kChunkTaps> loaded;
      std::array<float, kChunkTaps> weights;
      std::array<int32_t, kChunkTaps> places;
      TILEFOLD_UNROLL
      for (int slot = 0; slot < kChunkTaps; ++slot) {
        Point<int32_t> tap{0, 0, from + slot * team.members, 0, 0};
        const bool in_piece = tap.z < end;
        tap.x = columns.peel(tap.z);
        tap.y = rows.peel(tap.z);
        const bool inside = in_piece && tap.z < window.depth.count && tap.y < window.height.count &&
                            tap.x < window.width.count;
        loaded[slot] = operands.source.load(inside ? base + operands.source.offset(tap) : base);
        weights[slot] = !inside ? 0 : uniform ? first_weight : weight_of(reader, point, tap);
        places[slot] = first_place + place_of(tap);
      }
      TILEFOLD_UNROLL
      for (int slot = 0; slot < kChunkTaps; ++slot) {
        Reducer::add(value, Reducer::enter(loaded[slot], places[slot]), weights[slot]);
      }
      if constexpr (Reducer::kWeighted) {
        TILEFOLD_UNROLL
        for (int lane = 0; lane < kLanes; ++lane) total[lane] += value[lane];
        value = {};
      }
    }
    if constexpr (Reducer::kWeighted) {
      TILEFOLD_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) value[lane] = static_cast<float>(total[lane]);
    }
    return {value};
  }

  TILEFOLD_HOST_DEVICE static void merge(Partial& into, const Partial& other) {
    Reducer::merge(into.value, other.value);
  }

  TILEFOLD_HOST_DEVICE void finish(int64_t task, const Partial& outcome) const {
    if (grid.pieces > 1) {
      outcomes[task] = outcome;
    } else {
      store_at<Reducer>(operands, grid.places.locate(task), outcome.value);
    }
  }

 private:
  // Unsigned, since a tap outside the window may lie far beyond the plane.
  TILEFOLD_HOST_DEVICE std::uint32_t place_of(const Point<int32_t>& point) const {
    return static_cast<std::uint32_t>(point.z) * operands.place_steps[0] +
           static_cast<std::uint32_t>(point.y) * operands.place_steps[1] + point.x;
  }

  TILEFOLD_HOST_DEVICE float weight_of(TableReader reader, const Point<int32_t>& result,
                                       const Point<int32_t>& tap) const {
    if constexpr (!Reducer::kWeighted) return 1;
    return reader.weight(tables.depth, result.z, tap.z) *
           reader.weight(tables.height, result.y, tap.y) *
           reader.weight(tables.width, result.x, tap.x);
  }
};

// The second launch: a team for each result, with a member for each piece.
template <class Reducer, bool kPacked>
struct MergePieces {
  using Partial = typename Teams<Reducer, kPacked>::Partial;

  Grid<int32_t> grid;
  Team team;
  LaneOperands<typename Reducer::Element, kPacked> operands;
  const Partial* outcomes;

  TILEFOLD_HOST_DEVICE Partial partial(int64_t task, int member) const {
    return outcomes[member * grid.tasks() + task];
  }
  TILEFOLD_HOST_DEVICE static void merge(Partial& into, const Partial& other) {
    Reducer::merge(into.value, other.value);
  }
  TILEFOLD_HOST_DEVICE void finish(int64_t task, const Partial& outcome) const {
    store_at<Reducer>(operands, grid.locate(task), outcome.value);
  }
};

}  // namespace tilefold::portable::lanes
