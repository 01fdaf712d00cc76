// From a program and its buffers to launches. The launcher is a device's: see portable/dispatch.h.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <variant>

#include "cuda/lanes/columns.h"
#include "cuda/lanes/launch.h"
#include "cuda/lanes/passes.h"
#include "cuda/lanes/teams.h"
#include "cuda/lanes/winners.h"

namespace tilefold::portable::lanes {

template <class Element, bool kPacked, class Launcher>
class LaneLaunch {
 public:
  LaneLaunch(const Launch& launch, std::byte* scratch, const Launcher& launcher)
      : launch_(launch), program_(launch.program), scratch_(scratch), launcher_(launcher) {}

  void operator()(const Strips& strips) const {
    const Reducer reducer = program_.reducer;
    if (strips.even_weight) return columns<Averaging<Element>, 1, kChunkTaps>(strips);
    if (reducer == Reducer::sum) return columns<Sum, 1, kChunkTaps>(strips);
    if (reducer == Reducer::maximum) return columns<Plain, 2, kMaxColumnMaximumTaps>(strips);
    if (reducer == Reducer::indexed_maximum) {
      return columns<Indexed, 2, kMaxColumnMaximumTaps>(strips);
    }
    if (reducer == Reducer::winners) {
      return strips.taps == 1 ? column_winners<1>(strips)
                              : column_winners<kMaxColumnWindows>(strips);
    }
    if constexpr (kCopies) columns<Plain, 1, 1>(strips);
  }

  void operator()(const Tiles& tiles) const {
    const TileLaunch tiling(launch_, tiles);
    if (program_.reducer == Reducer::winners) {
      return launcher_.blocks(TileWinners<Element, kPacked>{tiling.grid(), operands(),
                                                            tiling.gathering(), launch_.memory});
    }
    if (program_.reducer == Reducer::sum) return passes<Sum>(tiling);
    if (program_.reducer == Reducer::indexed_maximum) return passes<Indexed>(tiling);
    passes<Plain>(tiling);
  }

  void operator()(const Pieces& pieces) const {
    if (program_.reducer == Reducer::sum) return teams<Sum>(pieces);
    teams<Indexed>(pieces);
  }

 private:
  using Sum = Summing<Element>;
  using Plain = Choosing<Element, false>;
  using Indexed = Choosing<Element, true>;
  // One 16-bit type copies for all.
  static constexpr bool kCopies = !std::is_same_v<Element, BFloat16>;

  static std::array<int32_t, kMaxSpatialAxes> narrowed(const Sizes& sizes) {
    return {static_cast<int32_t>(sizes[0]), static_cast<int32_t>(sizes[1]),
            static_cast<int32_t>(sizes[2])};
  }

  LaneOperands<Element, kPacked> operands() const {
    return {{launch_.frame, launch_.buffers.source},
            {launch_.frame, launch_.buffers.result},
            {launch_.frame, launch_.buffers.indices()},
            static_cast<int32_t>(launch_.first_place()),
            narrowed(launch_.place_steps())};
  }

  template <class Reducer, int kTaps, int kMostTaps>
  void columns(const Strips& strips) const {
    if constexpr (kTaps < kMostTaps) {
      if (strips.taps > kTaps) return columns<Reducer, kTaps + 1, kMostTaps>(strips);
    }
    launcher_.tasks(Columns<Reducer, kPacked, kTaps>{
        strip_grid(launch_, strips), operands(), launch_.tables,
        narrowed(program_.work().source_size), program_.taps[0] > 1, strips.even_weight.value_or(1),
        launch_.memory});
  }

  template <int kTaps>
  void column_winners(const Strips& strips) const {
    launcher_.tasks(ColumnWinners<Element, kPacked, kTaps>{
        strip_grid(launch_, strips), operands(), launch_.tables,
        narrowed(program_.work().source_size), launch_.memory});
  }

  template <class Reducer>
  void passes(const TileLaunch& tiling) const {
    const auto [first, middle, last] = tiling.passes();
    launcher_.blocks(
        Passes<Reducer, kPacked>{tiling.grid(), operands(), first, middle, last, launch_.memory});
  }

  template <class Reducer>
  void teams(const Pieces& pieces) const {
    using Body = Teams<Reducer, kPacked>;
    Work framed = program_.work();
    framed.batch = launch_.frame.samples;
    framed.result_channels = launch_.frame.groups;
    const Grid<int32_t> places(framed, launch_.slab);
    const auto [depth, rows, columns] = narrowed(program_.taps);
    const int32_t taps = depth * rows * columns;
    const auto is_listed = [](const TableLayout& table) { return table.form == Weights::listed; };
    auto* outcomes = reinterpret_cast<typename Body::Partial*>(scratch_);
    launcher_.teams(Body{
        .grid = {places, Divider<int32_t>(static_cast<int32_t>(places.tasks())), pieces.count},
        .team = pieces.team,
        .operands = operands(),
        .tables = launch_.tables,
        .sources = narrowed(framed.source_size),
        .rows = Divider<int32_t>(rows),
        .columns = Divider<int32_t>(columns),
        .taps = taps,
        .piece_taps =
            static_cast<int32_t>(round_up(ceil_divide(taps, pieces.count), pieces.team.members)),
        .uniform = std::ranges::none_of(program_.schedule.layouts, is_listed),
        .outcomes = outcomes,
        .memory = launch_.memory});
    if (pieces.count == 1) return;
    launcher_.teams(MergePieces<Reducer, kPacked>{places, {pieces.count}, operands(), outcomes});
  }

  const Launch& launch_;
  const Program& program_;
  std::byte* scratch_;
  const Launcher& launcher_;
};

// Runs one slab whose tables are filled, as elements of this type: see `with_element_type`.
template <class Element, class Launcher>
void run_lanes(const Launch& launch, std::byte* scratch, const Launcher& launcher) {
  if (launch.frame.across == LaneFrame::Across::packs) {
    std::visit(LaneLaunch<Element, true, Launcher>(launch, scratch, launcher), launch.program.form);
  } else {
    std::visit(LaneLaunch<Element, false, Launcher>(launch, scratch, launcher),
               launch.program.form);
  }
}

}  // namespace tilefold::portable::lanes
