// All that needs the CUDA toolkit. runtime.cu defines it, or no_runtime.cc in a build without nvcc.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "cuda/decision_program.h"
#include "cuda/kept_tables.h"
#include "cuda/lanes/launch_tables.h"
#include "cuda/lanes/program.h"
#include "cuda/workspace.h"
#include "plan/kernel.h"

namespace tilefold::cuda {

struct DeviceFigures {
  std::string name;
  int64_t cores;  // Multiprocessors.
  int64_t threads_per_core;
};

// By their indices. Empty without a driver.
const std::vector<DeviceFigures>& devices();
// The calling thread's. Needs some device.
int current_device();

// Throws `std::runtime_error`, with the cause, unless this build can use this device.
void require_device(std::string_view operator_name, int index);

struct Job {
  const portable::TaskSchedule& schedule;
  const portable::lanes::Program* program = nullptr;  // The owner of the schedule, if it has one.
  bool wide = false;                                  // The general bodies run with 64-bit indices.
  // Where the plan has these tables. With neither, the run fills them in the workspace.
  const portable::lanes::LaunchTables* carried = nullptr;
  KeptTables* kept = nullptr;
};

// Queues a job on a stream of the buffers' device, and never waits. The workspace has
// room for the schedule's tables and then the program's scratch.
void launch(const Job& job, const Buffers& buffers, const Workspace& workspace, void* stream);

// The same for a `ResizedDecision` or a `ResizedLoss`. `kept` may be null.
void launch_decision(const DecisionProgram& program, KeptTables* kept, const Buffers& buffers,
                     const Workspace& workspace, void* stream);

class ImageBatch;
void launch_images(const ImageBatch& batch, std::byte* workspace, void* stream);

}  // namespace tilefold::cuda
