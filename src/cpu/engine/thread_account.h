// Whether other threads have lately saved a calling thread time, or cost it time.
//
// On a busy machine a thread may have no core for milliseconds, and a run that waits for it takes
// that long, however small it is. So each parallel run is booked: the time that the other threads
// worked, less the time that the caller spent on starting and awaiting them. Once the balance is
// below zero, the caller works alone for many times the deficit, and then tries the threads again.
//
//   run of 0.2 ms     others worked   caller waited   balance   so
//   on idle cores     0.1 ms          0               +2.1 ms
//   a thread is late  0               4 ms            -1.9 ms   the next 30 ms of work are alone
//
// That span is counted in work, not on the clock, so it protects calls that come seldom too.
#pragma once

#include <chrono>
#include <functional>

namespace tilefold::cpu {

class ThreadAccount {
 public:
  using Duration = std::chrono::nanoseconds;
  using Task = std::function<void(int)>;

  // How much work the caller should still do alone.
  Duration time_alone() const { return time_alone_; }
  void book_alone(Duration worked);
  // `saved` is negative for a loss.
  void book_together(Duration saved);

  // Has `run` call the task of each worker, with the caller as worker 0, and books the outcome.
  void measure(const Task& task, const std::function<void(const Task&)>& run);

 private:
  // Enough to start the threads, or to wake them.
  static constexpr Duration kAllowance = std::chrono::milliseconds(1);

  Duration balance_ = kAllowance;
  Duration time_alone_{0};
  int penalty_ = 0;
};

}  // namespace tilefold::cpu
