// Runs argmax, threshold, labels and the cross-entropy: by cells where it can, or by plain bodies.
#include "cuda/device_stream.cuh"
#include "cuda/kernels/argmax.cuh"
#include "cuda/kernels/cross_entropy.cuh"
#include "cuda/kernels/threshold.cuh"
#include "cuda/runtime.h"
#include "portable/decision/dispatch.h"

namespace tilefold::cuda {

template <template <class> class Body, class Real>
constexpr int kResidentBlocks<Body<ListedAxis<Real>>> = 1;

namespace {

bool can_run_cells(const Work& work, const Buffers& buffers) {
  if (work.direction == Direction::forward) return Scores::can_read(work, buffers.source);
  return Scores::can_read(work, buffers[kSavedInput]) &&
         AnyTensor(buffers.result, work.dtype).aligned();
}

void run_decision(const DecisionProgram& program, const Buffers& buffers, const std::byte* tables,
                  std::byte* scratch, const DeviceLauncher& launcher) {
  const Work& work = program.work;
  const auto* decision = std::get_if<ResizedDecision>(&work.kind);
  if (work.dtype == DType::float64) {
    portable::decision::run(work, listed_axes<double>(program, tables), buffers, scratch, launcher);
  } else if (!program.cells || !can_run_cells(work, buffers)) {
    portable::decision::run(work, listed_axes<float>(program, tables), buffers, scratch, launcher);
  } else if (decision == nullptr) {
    launch_cross_entropy(program, buffers, tables, scratch, launcher);
  } else if (decision->rule == ResizedDecision::Rule::argmax) {
    launch_argmax(program, buffers, tables, launcher);
  } else {
    launch_threshold(program, buffers, tables, launcher);
  }
}

}  // namespace

void launch_decision(const DecisionProgram& program, KeptTables* kept, const Buffers& buffers,
                     const Workspace& workspace, void* stream) {
  const DeviceLauncher launcher{program.work.operator_name, buffers.device.index,
                                static_cast<cudaStream_t>(stream)};
  const DeviceScope scope(launcher);
  std::byte* const scratch =
      program.scratch_bytes > 0 ? workspace.at(program.table_bytes) : nullptr;
  const auto fill = [&](std::byte* tables) {
    fill_listed_axes(program, tables, launcher);
    if (program.cells) fill_cell_axes(program, tables, launcher);
  };
  const auto run = [&](const std::byte* tables) {
    run_decision(program, buffers, tables, scratch, launcher);
  };
  if (use_kept_tables(kept, launcher, scope, std::cref(fill), std::cref(run))) return;
  fill(workspace.at(0));
  run(workspace.at(0));
}

}  // namespace tilefold::cuda
