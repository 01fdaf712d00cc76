// All that tilefold asks of OpenMP, whose threads it shares with the rest of the process.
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

// Calls `task(0)` to `task(workers - 1)` side by side; a thread limit may leave out all but the
// first. `team` is the number of threads to wake, or 0 for no more than recent calls have needed.
void run_on_openmp(int workers, int team, const std::function<void(int)>& task);

}  // namespace tilefold::cpu
