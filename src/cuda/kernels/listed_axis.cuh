// An axis of a decision's resize, as tables in the device's memory.
#pragma once

#include "cuda/decision_program.h"
#include "cuda/launcher.cuh"
#include "portable/tables.h"

namespace tilefold::cuda {

// An `Axis` of portable/decision/taps.h.
template <class Sum>
struct ListedAxis {
  using Real = Sum;
  using Runs = const portable::Taps<int64_t>*;

  struct Taps {
    Run run;
    const Real* weights;
    int step;  // 0 if the taps share one weight.

    __host__ __device__ Real weight(int64_t tap) const { return weights[tap * step]; }
  };

  Runs runs;
  const Real* weights;
  Runs other_runs;
  int64_t pitch;

  ListedAxis(const DecisionProgram::AxisLayout& layout, const std::byte* tables)
      : runs(reinterpret_cast<Runs>(tables + layout.runs_at)),
        weights(reinterpret_cast<const Real*>(tables + layout.weights_at)),
        other_runs(reinterpret_cast<Runs>(tables + layout.other_runs_at)),
        pitch(layout.pitch) {}

  __host__ __device__ Taps taps(int64_t result) const {
    return {{runs[result].first, runs[result].count}, weights + result * pitch, pitch > 1 ? 1 : 0};
  }
  __host__ __device__ Run readers(int64_t source) const {
    return {other_runs[source].first, other_runs[source].count};
  }
  __host__ __device__ int64_t favourite(int64_t result) const {
    const auto [first, count] = runs[result];
    return clamped(other_runs[result].first, first, first + count - 1);
  }
};

template <class Real>
std::array<ListedAxis<Real>, kMaxSpatialAxes> listed_axes(const DecisionProgram& program,
                                                          const std::byte* tables) {
  const auto& [depth, height, width] = program.layouts;
  return {{{depth, tables}, {height, tables}, {width, tables}}};
}

inline void fill_listed_axes(const DecisionProgram& program, std::byte* tables,
                             const DeviceLauncher& launcher) {
  portable::FillTables taps;
  portable::FillTables others;
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
    const AxisMap& map = (*program.work.maps())[axis];
    const DecisionProgram::AxisLayout& layout = program.layouts[axis];
    taps.grid.of_axis[axis] = map.result_size;
    taps.writers[axis] = {.map = map,
                          .form = portable::Weights::listed,
                          .pitch = layout.pitch,
                          .results = {0, map.result_size},
                          .normalized = {},
                          .runs = tables + layout.runs_at,
                          .weights = tables + layout.weights_at,
                          .wide = true,
                          .float64 = program.work.dtype == DType::float64};
    const std::optional<AxisMap> other = program.other_map(axis);
    if (!other) continue;
    others.grid.of_axis[axis] = other->result_size;
    others.writers[axis] = {.map = *other,
                            .results = {0, other->result_size},
                            .normalized = {},
                            .runs = tables + layout.other_runs_at,
                            .wide = true};
  }
  launch_fill(taps, launcher);
  launch_fill(others, launcher);
}

}  // namespace tilefold::cuda
