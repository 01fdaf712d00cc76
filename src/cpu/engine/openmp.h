// All that tilefold asks of OpenMP: its limits, and the threads that PyTorch uses too.
#pragma once

#include <functional>

namespace tilefold::cpu {

// The cores that the calling thread may run on. OpenMP knows them even where it has bound that
// thread to one.
int allowed_cores();

// How many threads OpenMP gives the calling thread's parallel regions, PyTorch's among them.
int openmp_team_size();

// How many threads a run may use if its caller sets no limit.
int default_threads();

// Calls `task(0)` to `task(workers - 1)` side by side; all but the first may be left out.
// `team` is the number of OpenMP's threads to wake, or 0 for those of tilefold's own pool.
void run_on_threads(int workers, int team, const std::function<void(int)>& task);

}  // namespace tilefold::cpu
