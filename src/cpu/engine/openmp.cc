// libgomp keeps a pool of threads for each thread that has opened a parallel region. `fork` copies
// the forking thread's record of its pool but not the pool's threads, so the child's next region
// waits for them forever, whichever library opens it. Hence:
//
// - Before a fork, the pool is ended. Parent and child each start a new one when they need it.
// - If tilefold is loaded only after a fork, it is too late for that, and nothing tells whether
//   there was a pool. The surviving thread then leaves its regions to a new thread, the deputy.
#include "cpu/engine/openmp.h"

#include <omp.h>
#include <pthread.h>
#include <semaphore.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "cpu/engine/machine.h"
#include "cpu/engine/system.h"

namespace tilefold::cpu {
namespace {

// libgomp ends the threads that a smaller team leaves out, and starting them again costs far more
// than waking them. So a team grows at once, but shrinks only after many calls that needed less.
int size_for_recent_calls(int workers) {
  constexpr int kRecentCalls = 256;
  thread_local int size = 0;
  thread_local int most_needed = 0;
  thread_local int calls = 0;
  size = std::max(size, workers);
  most_needed = std::max(most_needed, workers);
  if (++calls == kRecentCalls) {
    size = most_needed;
    most_needed = calls = 0;
  }
  return size;
}

struct Region {
  int first_worker;
  int workers;
  int team;
  const std::function<void(int)>* task;

  void open() const {
#pragma omp parallel num_threads(team - first_worker)
    if (const int worker = first_worker + omp_get_thread_num(); worker < workers) (*task)(worker);
  }
};

// A thread that opens regions for one other thread. It lasts as long as the process.
class Deputy {
 public:
  // Null if no thread can be started.
  static Deputy* start() {
    auto deputy = std::make_unique<Deputy>();
    sem_init(&deputy->asked_, 0, 0);
    sem_init(&deputy->finished_, 0, 0);
    pthread_t thread{};
    if (pthread_create(&thread, nullptr, serve, deputy.get()) != 0) return nullptr;
    pthread_detach(thread);
    return deputy.release();
  }

  // The caller is the first worker, and so is not idle while the deputy wakes.
  void run(int workers, int team, const std::function<void(int)>& task) {
    region_ = {.first_worker = 1, .workers = workers, .team = team, .task = &task};
    sem_post(&asked_);
    task(0);
    wait_for(finished_);
  }

 private:
  static void wait_for(sem_t& semaphore) {
    while (sem_wait(&semaphore) != 0) continue;  // A signal ends the wait early.
  }

  static void* serve(void* self) {
    for (auto& deputy = *static_cast<Deputy*>(self);;) {
      wait_for(deputy.asked_);
      deputy.region_.open();
      sem_post(&deputy.finished_);
    }
  }

  sem_t asked_{};
  sem_t finished_{};
  Region region_{};
};

// A runtime that came into the process together with tilefold has no pool from before a fork.
bool main_pool_may_be_dead = load_position(reinterpret_cast<const void*>(&omp_get_max_threads)) <
                                 load_position(reinterpret_cast<const void*>(&default_threads)) &&
                             is_forked_process();
Deputy* main_deputy = nullptr;
thread_local bool forks_with_doubtful_pool = false;

// The thread that survives a fork is the child's main thread.
bool own_pool_may_be_dead() { return main_pool_may_be_dead && is_main_thread(); }

void before_fork() {
  forks_with_doubtful_pool = own_pool_may_be_dead();
  // Ending a dead pool would hang too. Pausing fails inside a parallel region, where runs are
  // serial anyway.
  if (!forks_with_doubtful_pool) omp_pause_resource_all(omp_pause_soft);
}

void after_fork_in_child() {
  main_pool_may_be_dead = forks_with_doubtful_pool;
  main_deputy = nullptr;
}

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

void run_on_openmp(int workers, int team, const std::function<void(int)>& task) {
  if (team == 0) team = size_for_recent_calls(workers);
  if (omp_in_parallel() != 0) {
    task(0);
  } else if (!own_pool_may_be_dead()) {
    Region{.first_worker = 0, .workers = workers, .team = team, .task = &task}.open();
  } else {
    if (main_deputy == nullptr) main_deputy = Deputy::start();
    if (main_deputy == nullptr) return task(0);
    main_deputy->run(workers, team, task);
  }
}

}  // namespace tilefold::cpu
