#include "cpu/engine/thread_account.h"

#include <algorithm>
#include <atomic>
#include <ctime>

namespace tilefold::cpu {
namespace {

using Duration = ThreadAccount::Duration;
using std::chrono::steady_clock;

// Savings up to this much excuse a stray delay on an idle machine.
constexpr Duration kMostBalance = std::chrono::milliseconds(8);
// The caller goes alone for so many times a deficit: at first the least, and while the threads keep
// losing, up to the most. A try costs more than it shows, since OpenMP's threads spin on after it.
constexpr int kLeastPenalty = 16;
constexpr int kMostPenalty = 128;
// So that the threads come back soon after a load has gone, or a stopped process has resumed.
constexpr Duration kLongestAlone = std::chrono::seconds(1);
// One long delay is no load: a virtual machine's host takes a core away now and then.
constexpr Duration kLongestAtFirst = std::chrono::milliseconds(30);

Duration own_processor_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

// How long the task ran, less any long spell in which its thread had no core. Processor time takes
// a system call, so it is read only about once in `kLongSpell`.
Duration time_at_work(const ThreadAccount::Task& task, int worker) {
  constexpr Duration kLongSpell = std::chrono::microseconds(250);
  thread_local steady_clock::time_point read_at;
  thread_local Duration reading;
  const auto start = steady_clock::now();
  if (start - read_at > kLongSpell) {
    read_at = start;
    reading = own_processor_time();
  }
  task(worker);
  const Duration passed = steady_clock::now() - start;
  return passed < kLongSpell ? passed : std::min(passed, own_processor_time() - reading);
}

}  // namespace

void ThreadAccount::book_alone(Duration worked) {
  time_alone_ = std::max(time_alone_ - worked, Duration(0));
}

void ThreadAccount::book_together(Duration saved) {
  balance_ = std::min(balance_ + saved, kMostBalance);
  if (balance_ == kMostBalance) penalty_ = 0;
  if (balance_ >= Duration(0)) return;
  const Duration longest = penalty_ == 0 ? kLongestAtFirst : kLongestAlone;
  penalty_ = std::clamp(2 * penalty_, kLeastPenalty, kMostPenalty);
  time_alone_ = std::min(-balance_ * penalty_, longest);
  balance_ = std::min(-balance_, kAllowance);
}

void ThreadAccount::measure(const Task& task, const std::function<void(const Task&)>& run) {
  std::atomic<Duration::rep> worked = 0;
  const auto timed = [&](int worker) {
    if (worker != 0) {
      worked += time_at_work(task, worker).count();
      return;
    }
    const auto start = steady_clock::now();
    task(0);
    worked += Duration(steady_clock::now() - start).count();
  };
  const auto start = steady_clock::now();
  run(std::cref(timed));
  book_together(Duration(worked) - (steady_clock::now() - start));
}

}  // namespace tilefold::cpu
