// Tap tables: what bodies read in place of a map's formula, and the bodies that fill them.
//
// The tables of a launch cover one slab of the result, so their size is bounded however long the
// axes are. They are filled where they are read, on the host or on the device.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "ops/axis_map.h"
#include "portable/grid.h"

namespace tilefold::portable {

// What a table holds for each result, besides its run.
enum class Weights : std::uint8_t {
  none,
  uniform,  // The weight of all its taps.
  edges,    // Its first and its last tap's; those between weigh 1.
  listed,   // Every tap's.
  formula,  // Too many taps to list. Forward, the reciprocal of their normalizer.
};

template <class Index>
struct alignas(2 * sizeof(Index)) Taps {
  Index first, count;
};

// Not inlined: it is large, and rarely called.
__attribute__((noinline)) TILEFOLD_HOST_DEVICE inline double formula_weight(const AxisMap& map,
                                                                            int64_t result,
                                                                            int64_t source,
                                                                            double reciprocal) {
  if (map.transposed) return map.weight(result, source);
  return map.rule.raw_weight(result + map.result_origin, source + map.source_origin) * reciprocal;
}

template <class Real, class Index>
struct AxisTable {
  const Taps<Index>* runs;
  const Real* weights;
  const AxisMap* formula;  // Null unless the weights are `Weights::formula`.
  Index origin;            // The first result in the table.
  Index step;
  Index result_pitch, tap_pitch;  // In `weights`.

  TILEFOLD_HOST_DEVICE Taps<Index> taps(Index result) const { return runs[result - origin]; }
  TILEFOLD_HOST_DEVICE Index source(Taps<Index> run, Index tap) const {
    return run.first + tap * step;
  }
  TILEFOLD_HOST_DEVICE const Real* weights_of(Index result) const {
    return weights + (result - origin) * result_pitch;
  }
  TILEFOLD_HOST_DEVICE Real weight(Index result, Index tap) const {
    const Real stored = weights_of(result)[tap * tap_pitch];
    if constexpr (kIsWide<Index>) {
      if (formula != nullptr) {
        return static_cast<Real>(
            formula_weight(*formula, result, source(taps(result), tap), stored));
      }
    }
    return stored;
  }
};

// The runs of one result on all three axes.
template <class Index>
struct Window {
  Taps<Index> depth, height, width;

  TILEFOLD_HOST_DEVICE bool empty() const {
    return depth.count == 0 || height.count == 0 || width.count == 0;
  }
};

template <class Real, class Index>
struct Tables {
  AxisTable<Real, Index> depth, height, width;

  TILEFOLD_HOST_DEVICE Window<Index> window(const Point<Index>& result) const {
    return {depth.taps(result.z), height.taps(result.y), width.taps(result.x)};
  }

  // Calls `visit(z, y, weight)` for each row of sources that has a weight, in order.
  template <class Visit>
  TILEFOLD_HOST_DEVICE void for_each_row(const Point<Index>& result, const Window<Index>& window,
                                         const Visit& visit) const {
    TILEFOLD_KEEP_LOOP
    for (Index layer = 0; layer < window.depth.count; ++layer) {
      const Real layer_weight = depth.weight(result.z, layer);
      TILEFOLD_KEEP_LOOP
      for (Index row = 0; row < window.height.count; ++row) {
        const Real weight = layer_weight * height.weight(result.y, row);
        if (weight == 0) continue;
        visit(depth.source(window.depth, layer), height.source(window.height, row), weight);
      }
    }
  }
};

// One axis's table while it is written. Its types are run-time values, so that the formulas are
// compiled once.
struct TableWriter {
  AxisMap map;
  Weights form = Weights::none;
  int64_t pitch = 0;
  double scale = 1;
  Range results;
  Range normalized;  // The sources whose normalizers are kept.
  void* runs = nullptr;
  void* weights = nullptr;
  double* normalizers = nullptr;
  AxisMap* formula = nullptr;
  bool wide = false;
  bool float64 = false;

  TILEFOLD_HOST_DEVICE void write_normalizer(int64_t entry) const {
    normalizers[entry] = map.rule.normalizer(normalized.begin + entry + map.source_origin);
  }

  TILEFOLD_HOST_DEVICE void write_result(int64_t entry) const {
    const int64_t result = results.begin + entry;
    const Run run = map.run(result);
    if (wide) {
      static_cast<Taps<int64_t>*>(runs)[entry] = {run.first, run.count};
    } else {
      static_cast<Taps<int32_t>*>(runs)[entry] = {static_cast<int32_t>(run.first),
                                                  static_cast<int32_t>(run.count)};
    }
    if (form == Weights::none) return;
    const double normalizer = map.transposed ? 1 : map.rule.normalizer(result + map.result_origin);
    if (form == Weights::formula) {
      if (entry == 0) *formula = map;
      write_weight(entry, 1 / normalizer);
      return;
    }
    TILEFOLD_KEEP_LOOP
    for (int64_t slot = 0; slot < pitch; ++slot) {
      const int64_t tap = form == Weights::edges ? slot * (run.count - 1) : slot;
      const bool exists = tap >= 0 && tap < run.count;
      write_weight(entry * pitch + slot,
                   exists ? weight(result, run.first + tap * map.step(), normalizer) : 0);
    }
  }

 private:
  TILEFOLD_HOST_DEVICE double weight(int64_t result, int64_t source, double normalizer) const {
    int64_t output = result + map.result_origin;
    int64_t input = source + map.source_origin;
    if (map.transposed) {
      output = source + map.source_origin;
      input = result + map.result_origin;
      normalizer = normalizers != nullptr ? normalizers[source - normalized.begin]
                                          : map.rule.normalizer(output);
    }
    return map.rule.raw_weight(output, input) / normalizer * scale;
  }

  TILEFOLD_HOST_DEVICE void write_weight(int64_t slot, double value) const {
    if (float64) {
      static_cast<double*>(weights)[slot] = value;
    } else {
      static_cast<float*>(weights)[slot] = static_cast<float>(value);
    }
  }
};

// One pass over the three tables. A backward antialiasing filter needs one for its normalizers
// before the one for its results.
struct FillTables {
  struct Counts {
    std::array<int64_t, kMaxSpatialAxes> of_axis{};
    TILEFOLD_HOST_DEVICE int64_t tasks() const { return of_axis[0] + of_axis[1] + of_axis[2]; }
  };
  Counts grid;
  std::array<TableWriter, kMaxSpatialAxes> writers;
  bool normalizers = false;

  TILEFOLD_HOST_DEVICE void operator()(int64_t task) const {
    int axis = 0;
    for (; task >= grid.of_axis[axis]; ++axis) task -= grid.of_axis[axis];
    if (normalizers) {
      writers[axis].write_normalizer(task);
    } else {
      writers[axis].write_result(task);
    }
  }
};

}  // namespace tilefold::portable
