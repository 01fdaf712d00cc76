// Runs the plain bodies of src/portable on the CPU's threads.
//
// A *body* is a small struct with a count of tasks, `grid.tasks()`, and a call operator that does
// one of them. A GPU gives each task a thread. Here each thread takes ranges of tasks.
#pragma once

#include "cpu/engine/cost.h"
#include "cpu/engine/threads.h"
#include "plan/policy.h"

namespace tilefold::cpu {

struct TaskLauncher {
  int64_t cores;
  const RunOptions& options;

  template <class Body>
  void tasks(const Body& body) const {
    parallel_for(body.grid.tasks(), cores, options, [&body](Range tasks) {
      for (int64_t task = tasks.begin; task < tasks.end; ++task) body(task);
    });
  }
};

using PlainRun = void (*)(const Work& work, const Buffers& buffers, const TaskLauncher& launcher);

// A template that needs no tile and no tables: each run calls `run`.
Admitted admit_plain(const Request& request, const Cost& cost, PlainRun run);

// The `PlainRun` of one body that is made from the work and the buffers.
template <class Body>
void run_body(const Work& work, const Buffers& buffers, const TaskLauncher& launcher) {
  launcher.tasks(Body(work, buffers));
}

}  // namespace tilefold::cpu
