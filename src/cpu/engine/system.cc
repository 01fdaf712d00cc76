#include "cpu/engine/system.h"

#include <pthread.h>

#ifdef __APPLE__
#include <sys/sysctl.h>
#else
#include <link.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <array>
#include <charconv>
#include <fstream>
#include <span>
#include <sstream>
#include <vector>

#include "ops/integers.h"

namespace tilefold::cpu {
namespace {

// Version 2 writes "<quota or max> <period>"; version 1 has a file for each, and -1 for no quota.
std::optional<int64_t> quota_of_group(const std::string& directory, bool version_2) {
  int64_t quota = 0;
  int64_t period = 0;
  if (version_2) {
    std::ifstream(directory + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(directory + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(directory + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return {};
  return ceil_divide(quota, period);
}

bool lists_cpu(const std::string& controllers) {
  return ("," + controllers + ",").find(",cpu,") != std::string::npos;
}

// A path of mountinfo, which writes a space as \040. The result never ends in a slash.
std::string read_path(std::istream& fields) {
  constexpr size_t kDigits = 3;
  std::string path;
  fields >> path;
  for (size_t at = 0; at + kDigits < path.size(); ++at) {
    if (path[at] != '\\') continue;
    int code = 0;
    std::from_chars(&path[at + 1], &path[at + 1 + kDigits], code, 8);
    path.replace(at, 1 + kDigits, 1, static_cast<char>(code));
  }
  return path == "/" ? "" : path;
}

// The control group `top` and the groups below it appear in `directory`.
struct GroupMount {
  bool version_2;
  std::string top;
  std::string directory;
};

// The mounts that can hold a CPU quota, or the usual ones if the system lists none.
std::vector<GroupMount> group_mounts(const std::string& root) {
  std::vector<GroupMount> mounts;
  std::ifstream table(root + "/proc/self/mountinfo");
  // "37 36 0:33 /docker/ours /sys/fs/cgroup/cpu rw,relatime shared:9 - cgroup cgroup rw,cpu"
  for (std::string line; std::getline(table, line);) {
    const bool version_2 = line.find(" - cgroup2 ") != std::string::npos;
    const bool version_1 = line.find(" - cgroup ") != std::string::npos;
    if (!version_2 && !(version_1 && lists_cpu(line.substr(line.rfind(' ') + 1)))) continue;
    std::istringstream fields(line);
    std::string skipped;
    fields >> skipped >> skipped >> skipped;
    mounts.push_back({version_2, read_path(fields), read_path(fields)});
  }
  if (!mounts.empty()) return mounts;
  return {{true, "", "/sys/fs/cgroup"}, {false, "", "/sys/fs/cgroup/cpu"}};
}

// A host can have thousands of mounts, so they are read once. The list is never destroyed, since a
// daemon thread may still be in a call at exit.
const std::vector<GroupMount>& own_group_mounts() {
  static const auto* const mounts = new std::vector(group_mounts(""));
  return *mounts;
}

}  // namespace

std::optional<int64_t> quota_cores(const std::string& root) {
  const std::vector<GroupMount> mounts = root.empty() ? own_group_mounts() : group_mounts(root);
  std::optional<int64_t> tightest;
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string group;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, group)) {
    const bool version_2 = controllers.empty();
    if (!version_2 && !lists_cpu(controllers)) continue;
    for (const GroupMount& mount : mounts) {
      if (mount.version_2 != version_2 || !(group + "/").starts_with(mount.top + "/")) continue;
      const std::string directory = root + mount.directory;
      std::string path = group.substr(mount.top.size());
      // A parent's quota binds too, and a container may see its own group as the topmost.
      for (size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
        path.resize(end);
        const auto cores = quota_of_group(directory + path, version_2);
        if (cores && (!tightest || *cores < *tightest)) tightest = cores;
      }
    }
  }
  return tightest;
}

std::optional<int64_t> data_cache_bytes(int level, const std::string& root) {
  for (int index = 0;; ++index) {
    const std::string cache =
        root + "/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index);
    int its_level = 0;
    std::string type;
    int64_t kibibytes = 0;
    if (!(std::ifstream(cache + "/level") >> its_level)) return {};
    std::ifstream(cache + "/type") >> type;
    std::ifstream(cache + "/size") >> kibibytes;
    if (its_level == level && type != "Instruction" && kibibytes > 0) return kibibytes << 10;
  }
}

std::optional<int64_t> c_library_cache_bytes([[maybe_unused]] int level) {
  int64_t bytes = 0;
#ifdef __APPLE__
  constexpr std::array kNames{"hw.l1dcachesize", "hw.l2cachesize", "hw.l3cachesize"};
  size_t size = sizeof(bytes);
  sysctlbyname(kNames.at(level - 1), &bytes, &size, nullptr, 0);
#elif defined(__GLIBC__)
  constexpr std::array kNames{_SC_LEVEL1_DCACHE_SIZE, _SC_LEVEL2_CACHE_SIZE, _SC_LEVEL3_CACHE_SIZE};
  bytes = sysconf(kNames.at(level - 1));
#endif
  return bytes > 0 ? std::optional(bytes) : std::nullopt;
}

#ifdef __APPLE__

bool is_main_thread() noexcept { return pthread_main_np() != 0; }
bool is_forked_process(const std::string& /*root*/) noexcept { return false; }
int load_position(const void* /*code*/) noexcept { return 0; }

#else

bool is_main_thread() noexcept { return syscall(SYS_gettid) == getpid(); }

namespace {

// While `pthread_once` runs its function, glibc keeps 1 + 4 * (the forks since `exec`) in the
// control word, so that a child can take over from a thread that it has lost.
bool c_library_may_have_forked() noexcept {
#ifdef __GLIBC__
  thread_local pthread_once_t control;
  thread_local pthread_once_t while_running;
  control = PTHREAD_ONCE_INIT;
  pthread_once(&control, [] { while_running = control; });
  return while_running != 1;
#else
  return true;
#endif
}

}  // namespace

bool is_forked_process(const std::string& root) noexcept {
  constexpr unsigned kForkedWithoutExec = 0x40;  // The kernel's PF_FORKNOEXEC.
  constexpr int kFieldsBeforeFlags = 6;
  std::string status;
  std::getline(std::ifstream(root + "/proc/self/stat"), status, '\0');
  // The fields follow the program's name, which is in parentheses and may hold anything.
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string skipped;
  for (int field = 0; field < kFieldsBeforeFlags; ++field) fields >> skipped;
  unsigned flags = 0;
  fields >> flags;
  // gVisor writes 0 for every process.
  return flags == 0 ? c_library_may_have_forked() : (flags & kForkedWithoutExec) != 0;
}

int load_position(const void* code) noexcept {
  struct Search {
    std::uintptr_t address;
    int position;
  } search{reinterpret_cast<std::uintptr_t>(code), 0};
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t /*size*/, void* state) {
        auto& [address, position] = *static_cast<Search*>(state);
        for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
          const std::uintptr_t offset = address - object->dlpi_addr - segment.p_vaddr;
          if (segment.p_type == PT_LOAD && offset < segment.p_memsz) return 1;
        }
        ++position;
        return 0;
      },
      &search);
  return search.position;
}

#endif

}  // namespace tilefold::cpu
