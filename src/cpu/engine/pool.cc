#include "cpu/engine/pool.h"

#include <pthread.h>
#include <strings.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <memory>
#include <new>
#include <thread>
#include <vector>

namespace tilefold::cpu {
namespace {

using std::chrono::microseconds;
using std::chrono::steady_clock;

// NOLINTNEXTLINE(concurrency-mt-unsafe): nothing here changes the environment.
const char* const kWaitPolicy = std::getenv("OMP_WAIT_POLICY");
const bool kMaySpin = kWaitPolicy == nullptr || strcasecmp(kWaitPolicy, "passive") != 0;

// Waking a thread takes longer than many runs, so one that waits stays awake for a while.
constexpr microseconds kWorkersPatience{2000};
constexpr microseconds kCallersPatience{200};

// False if the condition still does not hold after that long.
template <class Condition>
bool spin_until(microseconds patience, const Condition& holds) {
  for (const auto end = steady_clock::now() + patience; !holds();) {
    if (!kMaySpin || steady_clock::now() >= end) return false;
  }
  return true;
}

// Every so often, a worker that has no task gives its core to whoever else wants it. So on a busy
// machine it loses the core between two runs, where nobody waits for it, and seldom within a task.
void yield_if_due() {
  constexpr microseconds kBetweenYields{50};
  thread_local steady_clock::time_point due;
  if (!kMaySpin || steady_clock::now() < due) return;
  std::this_thread::yield();
  due = steady_clock::now() + kBetweenYields;
}

thread_local bool is_in_pool_run = false;

// One thread. Its methods are for the thread that owns the pool.
class alignas(64) PoolWorker {
 public:
  explicit PoolWorker(int index) : thread_([this, index] { serve(index); }) {}
  PoolWorker(const PoolWorker&) = delete;
  PoolWorker& operator=(const PoolWorker&) = delete;
  ~PoolWorker() {
    tell(kDismissed);
    thread_.join();
  }

  void offer(const std::function<void(int)>& task) {
    task_ = &task;
    tell(kOffered);
  }

  void withdraw() { change(kOffered, kIdle); }

  void await() {
    if (spin_until(kCallersPatience, [&] { return state_ != kWorking; })) return;
    if (change(kWorking, kAwaited)) state_.wait(kAwaited);
  }

 private:
  // In `kAsleep` the worker sleeps, and in `kAwaited` the owner does.
  enum State : std::uint32_t { kIdle, kAsleep, kOffered, kWorking, kAwaited, kDismissed };

  bool change(std::uint32_t from, State to) { return state_.compare_exchange_strong(from, to); }

  void tell(State state) {
    const std::uint32_t before = state_.exchange(state);
    if (before == kAsleep || before == kAwaited) state_.notify_all();
  }

  void serve(int index) {
    is_in_pool_run = true;
    const auto has_news = [&] {
      yield_if_due();
      return state_ != kIdle;
    };
    while (state_ != kDismissed) {
      if (change(kOffered, kWorking)) {
        (*task_)(index);
        tell(kIdle);
      }
      if (spin_until(kWorkersPatience, has_news)) continue;
      if (change(kIdle, kAsleep)) state_.wait(kAsleep);
    }
  }

  std::atomic<std::uint32_t> state_{kIdle};
  const std::function<void(int)>* task_ = nullptr;
  std::thread thread_;
};

class Pool {
 public:
  void run(int helpers, const std::function<void(int)>& task) {
    resize_for(helpers);
    const auto end = workers_.begin() + std::min<std::ptrdiff_t>(helpers, std::ssize(workers_));
    std::for_each(workers_.begin(), end, [&](auto& worker) { worker->offer(task); });
    is_in_pool_run = true;
    task(0);
    is_in_pool_run = false;
    std::for_each(workers_.begin(), end, [](auto& worker) { worker->withdraw(); });
    std::for_each(workers_.begin(), end, [](auto& worker) { worker->await(); });
  }

  void clear() { workers_.clear(); }

 private:
  // A thread keeps megabytes of scratch, but starting one is slow. So the pool grows at once, and
  // shrinks only after many runs that needed less.
  void resize_for(int helpers) {
    constexpr int kRecentRuns = 256;
    most_needed_ = std::max(most_needed_, helpers);
    if (++runs_ == kRecentRuns) {
      while (std::ssize(workers_) > most_needed_) workers_.pop_back();
      most_needed_ = runs_ = 0;
    }
    try {
      while (std::ssize(workers_) < helpers) {
        workers_.push_back(std::make_unique<PoolWorker>(static_cast<int>(workers_.size()) + 1));
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
    }
  }

  std::vector<std::unique_ptr<PoolWorker>> workers_;
  int most_needed_ = 0;
  int runs_ = 0;
};

// Null if there is none, and none is wanted or can be made.
// Not a `thread_local`: glibc aborts if it has no memory to register one's destructor.
Pool* own_pool(bool wanted) {
  static pthread_key_t key;
  static const bool kHasKey =
      pthread_key_create(&key, [](void* pool) { delete static_cast<Pool*>(pool); }) == 0;
  if (!kHasKey) return nullptr;
  if (wanted && pthread_getspecific(key) == nullptr) {
    Pool* const pool = new (std::nothrow) Pool;
    if (pthread_setspecific(key, pool) != 0) delete pool;
  }
  return static_cast<Pool*>(pthread_getspecific(key));
}

// A child has only the thread that forked, and none of that thread's workers.
void end_own_pool() {
  Pool* const pool = own_pool(false);
  if (pool != nullptr && !is_in_pool_run) pool->clear();
}

[[maybe_unused]] const int kPoolForkHandler = pthread_atfork(end_own_pool, nullptr, nullptr);

}  // namespace

void run_on_pool(int workers, const std::function<void(int)>& task) {
  Pool* const pool = is_in_pool_run ? nullptr : own_pool(true);
  if (pool == nullptr) return task(0);
  pool->run(workers - 1, task);
}

}  // namespace tilefold::cpu
