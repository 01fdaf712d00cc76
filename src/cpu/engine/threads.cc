#include "cpu/engine/threads.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <vector>

#include "cpu/engine/openmp.h"
#include "cpu/engine/thread_account.h"
#include "plan/interruption.h"

namespace tilefold::cpu {
namespace {

using Clock = Interrupter::Clock;

// One thread's tasks, on a cache line of its own.
struct alignas(64) Share {
  std::atomic<int64_t> next;
  int64_t end;
  int64_t batch;  // How many tasks that thread takes at once, from any share.
};

class Dealer {
 public:
  Dealer(int64_t tasks, int workers, const std::function<void(Range)>& body, bool pauses)
      : body_(body),
        shares_(workers),
        largest_batch_(ceil_divide(tasks, workers * kBatchesPerShare)),
        pauses_(pauses) {
    for (int worker = 0; worker < workers; ++worker) {
      shares_[worker].next = multiply_divide(tasks, worker, 0, workers).whole;
      shares_[worker].end = multiply_divide(tasks, worker + 1, 0, workers).whole;
      shares_[worker].batch = pauses ? 1 : largest_batch_;
    }
  }

  // If the dealer pauses, this returns soon after `deadline`, and a later call goes on from there.
  void work(int worker, Clock::time_point deadline) noexcept {
    try {
      for (size_t turn = 0; turn < shares_.size(); ++turn) {
        Share& share = shares_[(worker + turn) % shares_.size()];
        if (!drain(share, shares_[worker].batch, deadline)) return;
      }
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  bool has_tasks() const {
    for (const Share& share : shares_) {
      if (share.next.load(std::memory_order_relaxed) < share.end) return true;
    }
    return false;
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  static constexpr int64_t kBatchesPerShare = 16;
  // A task takes from nanoseconds to milliseconds, so batches grow until they last this long.
  static constexpr std::chrono::milliseconds kLongBatch{2};
  static constexpr int64_t kGrowth = 4;

  // False if it is time to pause.
  bool drain(Share& share, int64_t& batch, Clock::time_point deadline) {
    while (share.next.load(std::memory_order_relaxed) < share.end &&
           !failed_.load(std::memory_order_relaxed)) {
      const int64_t begin = share.next.fetch_add(batch, std::memory_order_relaxed);
      if (begin >= share.end) break;
      const Clock::time_point started = pauses_ ? Clock::now() : Clock::time_point();
      body_({begin, lesser(begin + batch, share.end)});
      if (!pauses_) continue;
      const Clock::time_point now = Clock::now();
      batch = now - started < kLongBatch ? lesser(batch * kGrowth, largest_batch_)
                                         : ceil_divide(batch, 2);
      if (now >= deadline) return false;
    }
    return true;
  }

  const std::function<void(Range)>& body_;
  std::vector<Share> shares_;
  int64_t largest_batch_;
  bool pauses_;
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
};

int64_t threads_at_hand(const RunOptions& options) {
  if (options.executor != nullptr) {
    const int lent = options.executor->threads();
    return options.threads > 0 ? lesser(lent, options.threads) : lent;
  }
  return options.threads > 0 ? options.threads : default_threads();
}

}  // namespace

int64_t useful_cores(double cost_ns, int64_t cores) {
  const double worthwhile = cost_ns / (2 * kWakeThreadsNs);
  return worthwhile < static_cast<double>(cores) ? greater(static_cast<int64_t>(worthwhile), 1)
                                                 : cores;
}

void parallel_for(int64_t tasks, int64_t max_threads, const RunOptions& options,
                  const std::function<void(Range)>& body) {
  if (tasks <= 0) return;
  const int64_t wanted = lesser(tasks, max_threads);
  const auto workers =
      static_cast<int>(wanted > 1 ? clamped(threads_at_hand(options), 1, wanted) : 1);
  Interrupter* const interrupter = InterruptionScope::current();
  if (workers == 1 && interrupter == nullptr) {
    body({0, tasks});
    return;
  }
  thread_local ThreadAccount account;
  const auto goes_alone = [&] {
    return workers > 1 && options.executor == nullptr && account.time_alone().count() > 0;
  };
  Dealer dealer(tasks, workers, body, interrupter != nullptr || goes_alone());
  Clock::time_point deadline = Clock::time_point::max();
  const std::function<void(int)> task = [&](int worker) { dealer.work(worker, deadline); };
  // Checks come between parallel regions, so that a signal handler may fork or start another run.
  do {
    if (interrupter != nullptr) {
      interrupter->check_if_due();
      deadline = interrupter->deadline();
    }
    if (workers == 1) {
      task(0);
    } else if (options.executor != nullptr) {
      options.executor->run(workers, task);
    } else if (goes_alone()) {
      const Clock::time_point start = Clock::now();
      dealer.work(0, std::min<Clock::time_point>(deadline, start + account.time_alone()));
      account.book_alone(Clock::now() - start);
    } else {
      account.measure(task,
                      [&](const auto& timed) { run_on_threads(workers, options.threads, timed); });
    }
    dealer.rethrow();
  } while (dealer.has_tasks());
}

}  // namespace tilefold::cpu
