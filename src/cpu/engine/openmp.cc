// libgomp keeps a pool of threads for each thread that has opened a parallel region. `fork` copies
// the forking thread's record of its pool but not the pool's threads, so the child's next region
// waits for them forever, whichever library opens it. Hence:
//
// - Before a fork, the pool is ended. Parent and child each start a new one when they need it.
// - If tilefold is loaded only after a fork, it is too late for that, and nothing tells whether
//   there was a pool. The surviving thread then runs on tilefold's own pool.
#include "cpu/engine/openmp.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <cstdlib>

#include "cpu/engine/machine.h"
#include "cpu/engine/pool.h"
#include "cpu/engine/system.h"

namespace tilefold::cpu {
namespace {

// A runtime that came into the process together with tilefold has no pool from before a fork.
bool may_have_missed_a_fork() noexcept {
  return load_position(reinterpret_cast<const void*>(&omp_get_max_threads)) <
             load_position(reinterpret_cast<const void*>(&default_threads)) &&
         is_forked_process();
}

bool main_pool_may_be_dead = may_have_missed_a_fork();
thread_local bool forks_with_doubtful_pool = false;

// The thread that survives a fork is the child's main thread.
bool own_pool_may_be_dead() { return main_pool_may_be_dead && is_main_thread(); }

void before_fork() {
  forks_with_doubtful_pool = own_pool_may_be_dead();
  // Ending a dead pool would hang too. Pausing fails inside a parallel region, where runs are
  // serial anyway.
  if (!forks_with_doubtful_pool) omp_pause_resource_all(omp_pause_soft);
}

void after_fork_in_child() { main_pool_may_be_dead = forks_with_doubtful_pool; }

[[maybe_unused]] const int kForkHandlers =
    pthread_atfork(before_fork, nullptr, after_fork_in_child);

// Unless told otherwise, OpenMP keeps for good the number of cores that it found on loading.
// NOLINTNEXTLINE(concurrency-mt-unsafe): nothing here changes the environment.
const int kUnchosenTeamSize = std::getenv("OMP_NUM_THREADS") == nullptr ? omp_get_num_procs() : 0;

}  // namespace

int allowed_cores() { return omp_get_num_procs(); }

int openmp_team_size() { return omp_get_max_threads(); }

int default_threads() {
  const int size = openmp_team_size();
  return size == kUnchosenTeamSize ? available_cores() : size;
}

void run_on_threads(int workers, int team, const std::function<void(int)>& task) {
  if (omp_in_parallel() != 0) return task(0);
  // Where OpenMP has bound the caller to one core, threads that it starts would all share that.
  const bool shares = team > 0 || omp_get_proc_bind() != omp_proc_bind_false;
  if (!shares || own_pool_may_be_dead()) {
    return run_on_pool(std::min(workers, omp_get_thread_limit()), task);
  }
#pragma omp parallel num_threads(team > 0 ? team : default_threads())
  if (const int worker = omp_get_thread_num(); worker < workers) task(worker);
}

}  // namespace tilefold::cpu
