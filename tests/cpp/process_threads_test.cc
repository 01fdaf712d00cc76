// tilefold's own pool, and what a caller does when other threads come late.

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "cpu/engine/pool.h"
#include "cpu/engine/thread_account.h"

namespace tilefold::test {
namespace {

using std::chrono::milliseconds;

TEST(Pool, EveryWorkerComesToACallerThatWaitsAndIsAwaited) {
  for (const int workers : {2, 5, 3}) {
    std::atomic<int> arrived = 0;
    std::vector<int> runs(workers);
    cpu::run_on_pool(workers, [&](int worker) {
      ++arrived;
      while (arrived < workers) std::this_thread::yield();
      if (worker != 0) std::this_thread::sleep_for(milliseconds(2));
      ++runs[worker];
    });
    EXPECT_EQ(runs, std::vector<int>(workers, 1));
  }
}

TEST(Pool, ARunEndsWithoutLateWorkersAndTheyNeverEnterIt) {
  constexpr int kRuns = 5000;
  constexpr int kWorkers = 8;
  std::atomic<int> entries = 0;
  for (int run = 0; run < kRuns; ++run) {
    cpu::run_on_pool(kWorkers, [&](int /*worker*/) { ++entries; });
    const int before = entries;
    if (run % 500 == 0) std::this_thread::sleep_for(milliseconds(1));
    ASSERT_EQ(entries, before);
  }
  EXPECT_GE(entries, kRuns);
  EXPECT_LT(entries, kRuns * kWorkers);
}

TEST(Pool, ThreadsEndWhenRecentRunsNeedFewerAndWithTheirCaller) {
  static std::atomic<int> alive = 0;
  struct Life {
    Life() { ++alive; }
    ~Life() { --alive; }
  };
  std::thread([] {
    cpu::run_on_pool(6, [](int /*worker*/) {
      thread_local const Life life;
      while (alive < 6) std::this_thread::yield();
    });
    for (int run = 0; run < 600; ++run) cpu::run_on_pool(3, [](int /*worker*/) {});
    EXPECT_EQ(alive, 3);
  }).join();
  EXPECT_EQ(alive, 0);
}

TEST(Pool, ARunInsideARunStaysOnItsThread) {
  cpu::run_on_pool(3, [](int /*worker*/) {
    cpu::run_on_pool(3, [](int inner) {
      EXPECT_EQ(inner, 0);
      std::this_thread::sleep_for(milliseconds(2));
    });
  });
}

TEST(ThreadAccount, SavingsExcuseAStrayDelayButNotALastingOne) {
  cpu::ThreadAccount account;
  account.book_together(std::chrono::hours(1));
  account.book_together(-milliseconds(4));
  EXPECT_EQ(account.time_alone().count(), 0);

  // However the delays fall, they add little to the time spent alone.
  for (const auto delay : {milliseconds(1), milliseconds(4), milliseconds(30)}) {
    cpu::ThreadAccount::Duration alone{0};
    constexpr int kDelays = 1000;
    for (int count = 0; count < kDelays; ++count) {
      account.book_together(-delay);
      alone += account.time_alone();
      account.book_alone(account.time_alone());
    }
    EXPECT_GT(alone, 10 * kDelays * delay);
  }

  account.book_together(-std::chrono::hours(1));
  EXPECT_LE(account.time_alone(), std::chrono::seconds(1));
}

TEST(ThreadAccount, AWorkerWithoutACoreSavesNothing) {
  cpu::ThreadAccount account;
  account.measure([](int worker) { std::this_thread::sleep_for(milliseconds(10 * worker)); },
                  [](const auto& task) {
                    task(0);
                    task(1);
                  });
  EXPECT_GT(account.time_alone().count(), 0);
}

}  // namespace
}  // namespace tilefold::test
