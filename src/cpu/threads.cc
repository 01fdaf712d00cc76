#include "cpu/threads.h"

#include <omp.h>
#include <pthread.h>

#include <atomic>
#include <exception>
#include <vector>

namespace tilefold::cpu {
namespace {

// libgomp hangs in a parallel region after a fork, whoever started its threads before.
std::atomic<bool> forked{false};
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

// One thread's tasks, on a cache line of its own.
struct alignas(64) Share {
  std::atomic<int64_t> next;
  int64_t end;
};

class Dealer {
 public:
  Dealer(int64_t tasks, int workers, const std::function<void(Range)>& body)
      : body_(body), shares_(workers), batch_(ceil_divide(tasks, workers * kBatchesPerShare)) {
    for (int worker = 0; worker < workers; ++worker) {
      shares_[worker].next = multiply_divide(tasks, worker, 0, workers).whole;
      shares_[worker].end = multiply_divide(tasks, worker + 1, 0, workers).whole;
    }
  }

  void work(int worker) noexcept {
    try {
      for (size_t turn = 0; turn < shares_.size(); ++turn) {
        drain(shares_[(worker + turn) % shares_.size()]);
      }
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  static constexpr int64_t kBatchesPerShare = 16;

  void drain(Share& share) {
    while (share.next.load(std::memory_order_relaxed) < share.end &&
           !failed_.load(std::memory_order_relaxed)) {
      const int64_t begin = share.next.fetch_add(batch_, std::memory_order_relaxed);
      if (begin < share.end) body_({begin, lesser(begin + batch_, share.end)});
    }
  }

  const std::function<void(Range)>& body_;
  std::vector<Share> shares_;
  int64_t batch_;
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
};

int64_t threads_at_hand(const RunOptions& options) {
  if (options.executor != nullptr) {
    const int lent = options.executor->threads();
    return options.threads > 0 ? lesser(lent, options.threads) : lent;
  }
  if (forked || omp_in_parallel() != 0) return 1;
  return options.threads > 0 ? options.threads : omp_get_max_threads();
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
  const int64_t team = wanted > 1 ? threads_at_hand(options) : 1;
  const auto workers = static_cast<int>(lesser(wanted, team));
  if (workers <= 1) {
    body({0, tasks});
    return;
  }
  Dealer dealer(tasks, workers, body);
  if (options.executor != nullptr) {
    options.executor->run(workers, [&dealer](int worker) { dealer.work(worker); });
  } else {
    // libgomp ends the threads that a smaller team leaves out, so the team keeps its full size.
#pragma omp parallel num_threads(static_cast<int>(team))
    if (omp_get_thread_num() < workers) dealer.work(omp_get_thread_num());
  }
  dealer.rethrow();
}

}  // namespace tilefold::cpu
