// A build without OpenMP: a run has the calling thread alone, unless the caller lends more.
#include <sched.h>

#include <algorithm>
#include <thread>

#include "cpu/engine/openmp.h"

namespace tilefold::cpu {

int allowed_cores() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
}

int openmp_team_size() { return 1; }

int default_threads() { return 1; }

void run_on_threads(int /*workers*/, int /*team*/, const std::function<void(int)>& task) {
  task(0);
}

}  // namespace tilefold::cpu
