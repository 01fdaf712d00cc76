// What the library reads of its process and machine, its cache's limit, and interrupted runs.

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "cpu/engine/system.h"
#include "cpu/engine/threads.h"
#include "plan/interruption.h"
#include "support/plans.h"

namespace tilefold::test {
namespace {

class System : public ::testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root); }

  void write(const std::string& file, const std::string& text) const {
    const std::filesystem::path path = root + file;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text << '\n';
  }

  std::string root = ::testing::TempDir() + "tilefold-system-" + std::to_string(getpid());
};

TEST_F(System, TheTightestQuotaOfAGroupAndItsParentsCounts) {
  EXPECT_EQ(cpu::quota_cores(root), std::nullopt);
  write("/proc/self/cgroup", "0::/pods/ours");
  write("/sys/fs/cgroup/pods/ours/cpu.max", "max 100000");
  write("/sys/fs/cgroup/pods/theirs/cpu.max", "100000 100000");
  EXPECT_EQ(cpu::quota_cores(root), std::nullopt);
  write("/sys/fs/cgroup/pods/ours/cpu.max", "450000 100000");
  EXPECT_EQ(cpu::quota_cores(root), 5);
  write("/sys/fs/cgroup/pods/cpu.max", "100000 50000");
  EXPECT_EQ(cpu::quota_cores(root), 2);
  write("/sys/fs/cgroup/cpu.max", "1000 100000");
  EXPECT_EQ(cpu::quota_cores(root), 1);
}

TEST_F(System, AVersion1ContainerHasItsQuotaAtTheTop) {
  write("/proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/ours\n0::/");
  write("/sys/fs/cgroup/cpu/other/cpu.cfs_quota_us", "100000");
  write("/sys/fs/cgroup/cpu/other/cpu.cfs_period_us", "100000");
  write("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(cpu::quota_cores(root), std::nullopt);
  write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "300000");
  EXPECT_EQ(cpu::quota_cores(root), 3);
}

TEST_F(System, AQuotaIsFoundWhereverItsGroupIsMounted) {
  write("/proc/self/cgroup", "0::/pods/ours/job");
  write("/proc/self/mountinfo",
        "20 1 8:1 / / rw - ext4 /dev/root rw\n"
        "30 20 0:9 /pods/our /other rw - cgroup2 none rw\n"
        "31 20 0:9 /pods/ours /run/my\\040groups rw shared:4 master:1 - cgroup2 none rw");
  write("/other/cpu.max", "100000 100000");
  write("/run/my groups/pods/cpu.max", "100000 100000");
  EXPECT_EQ(cpu::quota_cores(root), std::nullopt);
  write("/run/my groups/cpu.max", "600000 100000");
  EXPECT_EQ(cpu::quota_cores(root), 6);
  write("/run/my groups/job/cpu.max", "400000 100000");
  EXPECT_EQ(cpu::quota_cores(root), 4);
}

TEST_F(System, Version1IsFoundByItsControllerBesideVersion2) {
  write("/proc/self/cgroup", "5:cpuset:/ours\n4:cpuacct,cpu:/ours\n0::/ours");
  write("/proc/self/mountinfo",
        "30 20 0:7 / /cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
        "31 20 0:8 / /cgroup/cpuacct,cpu rw - cgroup cgroup rw,cpuacct,cpu\n"
        "32 20 0:9 / /cgroup/unified rw - cgroup2 cgroup2 rw");
  write("/cgroup/cpuset/ours/cpu.cfs_quota_us", "100000");
  write("/cgroup/cpuset/ours/cpu.cfs_period_us", "100000");
  write("/cgroup/cpuacct,cpu/ours/cpu.cfs_quota_us", "300000");
  write("/cgroup/cpuacct,cpu/ours/cpu.cfs_period_us", "100000");
  EXPECT_EQ(cpu::quota_cores(root), 3);
  write("/cgroup/unified/ours/cpu.max", "200000 100000");
  EXPECT_EQ(cpu::quota_cores(root), 2);
}

#ifdef __linux__
TEST_F(System, TheProcessFlagsTellOfAFork) {
  write("/proc/self/stat", "7 (a) b) R 1 7 7 0 -1 4194304 98");
  EXPECT_FALSE(cpu::is_forked_process(root));
  write("/proc/self/stat", "7 (a) b) R 1 7 7 0 -1 4194368 98");
  EXPECT_TRUE(cpu::is_forked_process(root));
}

TEST_F(System, AForkIsFoundWithoutProcessFlags) {
  for (const char* status : {"7 (gvisor) R 1 7 7 0 0 0 0 0 0 0", ""}) {
    write("/proc/self/stat", status);
#ifdef __GLIBC__
    EXPECT_FALSE(cpu::is_forked_process(root));
#endif
    const pid_t child = fork();
    if (child == 0) _exit(cpu::is_forked_process(root) ? 0 : 1);
    int outcome = -1;
    waitpid(child, &outcome, 0);
    EXPECT_EQ(outcome, 0) << status;
  }
}
#endif

TEST_F(System, CacheSizesAreThoseOfData) {
  const std::array<std::array<std::string, 3>, 4> caches{{{"1", "Instruction", "128K"},
                                                          {"1", "Data", "64K"},
                                                          {"2", "Unified", "2048K"},
                                                          {"3", "Unified", ""}}};
  for (size_t index = 0; index < caches.size(); ++index) {
    const std::string cache = "/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index);
    write(cache + "/level", caches[index][0]);
    write(cache + "/type", caches[index][1]);
    write(cache + "/size", caches[index][2]);
  }
  EXPECT_EQ(cpu::data_cache_bytes(1, root), 64 << 10);
  EXPECT_EQ(cpu::data_cache_bytes(2, root), 2 << 20);
  EXPECT_EQ(cpu::data_cache_bytes(3, root), std::nullopt);
}

TEST(Cache, ForgetsPlansWhenClearedOrLimited) {
  const Problem problem{AvgPool{.kernel_size = {2}}, {1, 1, 8}};
  const auto is_kept = [&](const Plan& plan) {
    return &make_plan(problem, plan.platform()).problem() == &plan.problem();
  };
  const Plan first = make_plan(problem);
  EXPECT_TRUE(is_kept(first));
  clear_cache();
  EXPECT_FALSE(is_kept(first));
  EXPECT_TRUE(check(first));

  const Plan second = make_plan(problem);
  const int64_t usual = set_cache_limit(0);
  EXPECT_FALSE(is_kept(second));
  EXPECT_FALSE(is_kept(make_plan(problem)));
  EXPECT_EQ(set_cache_limit(usual), 0);
  EXPECT_TRUE(is_kept(make_plan(problem)));
}

struct Counter final : Interrupter {
  void check() override { ++checks; }
  std::atomic<int> checks = 0;
};

TEST(Interruption, EveryTaskRunsOnceAcrossPauses) {
  for (const int threads : {1, 3}) {
    FreshThreads lent(threads);
    Counter counter;
    const InterruptionScope scope(&counter);
    std::vector<int> runs(10007);
    cpu::parallel_for(std::ssize(runs), threads, {.executor = &lent}, [&](Range tasks) {
      if (counter.checks < 2) std::this_thread::sleep_for(std::chrono::milliseconds(20));
      for (int64_t task = tasks.begin; task < tasks.end; ++task) ++runs[task];
    });
    EXPECT_GE(counter.checks, 2);
    EXPECT_EQ(runs, std::vector<int>(runs.size(), 1));
  }
}

}  // namespace
}  // namespace tilefold::test
