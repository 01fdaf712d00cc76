#include "cuda/lanes/launch_tables.h"

namespace tilefold::portable::lanes {

Table Table::of(const TableLayout& layout, Range results) {
  constexpr int64_t kRunBytes = sizeof(Taps<int32_t>);
  constexpr int64_t kWeightBytes = sizeof(float);
  const auto wrapped = [](int64_t value) { return static_cast<std::uint32_t>(value); };
  return {.runs_at = wrapped(layout.runs_at / kRunBytes - results.begin),
          .weights_at = wrapped(layout.weights_at / kWeightBytes - results.begin * layout.pitch),
          .result_pitch = wrapped(layout.pitch),
          .tap_pitch = layout.form == Weights::listed ? 1U : 0U};
}

LaunchTables::LaunchTables(const TaskSchedule& schedule) {
  for (const FillTables& pass : schedule.fills(0, carried_.data(), false)) {
    for (int64_t task = 0; task < pass.grid.tasks(); ++task) pass(task);
  }
}

}  // namespace tilefold::portable::lanes
