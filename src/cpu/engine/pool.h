// tilefold's own threads, for runs that need not share OpenMP's.
//
// An OpenMP region ends when every thread has come to it, which takes milliseconds for a thread
// that has no core. Here the caller only offers the work. When it has run out of tasks, it takes
// back the offers that nobody has accepted, and waits only for the threads that are at work.
#pragma once

#include <functional>

namespace tilefold::cpu {

// Calls `task(0)`, and beside it those of `task(1)` to `task(workers - 1)` whose threads come
// before it returns. Each calling thread has its own pool, which ends with it, and before it forks.
void run_on_pool(int workers, const std::function<void(int)>& task);

}  // namespace tilefold::cpu
