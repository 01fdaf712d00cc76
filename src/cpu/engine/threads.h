// Dealing tasks to threads: tilefold's own, OpenMP's or the caller's.
#pragma once

#include <cstdint>
#include <functional>

#include "ops/integers.h"
#include "tilefold/plan.h"

namespace tilefold::cpu {

// Roughly what it costs to wake the other threads and wait for them.
inline constexpr double kWakeThreadsNs = 1250;

// How many cores are worth waking for work that takes one core this long.
int64_t useful_cores(double cost_ns, int64_t cores);

// Calls `body` with ranges that together cover [0, tasks) once, on at most `max_threads` threads.
// Each thread starts on its own contiguous share, so repeated calls find their data in the same
// core's cache, and then helps the others. The first exception is rethrown once all have stopped.
// While other threads have been coming late, the caller starts alone; see thread_account.h.
// Under an `InterruptionScope`, the threads pause between ranges for the interrupter's checks.
void parallel_for(int64_t tasks, int64_t max_threads, const RunOptions& options,
                  const std::function<void(Range)>& body);

}  // namespace tilefold::cpu
