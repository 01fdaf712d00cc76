// What the system says of this process and its machine. Tests pass a made-up `root` file system.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace tilefold::cpu {

// How many cores the tightest CPU quota of this process's control groups can keep busy, rounded up.
std::optional<int64_t> quota_cores(const std::string& root = "");

// The size of the first core's data cache at `level`, from 1 to 3.
std::optional<int64_t> data_cache_bytes(int level, const std::string& root = "");

// The same from glibc or macOS, which need no file system.
std::optional<int64_t> c_library_cache_bytes(int level);

bool is_main_thread() noexcept;

// The next two find a fork that libgomp has missed. Off Linux they say that there was none.

// Whether this process came from a `fork` with no `exec` after it; true if nothing tells.
bool is_forked_process(const std::string& root = "") noexcept;

// How many of the process's programs and libraries were loaded before the one that holds `code`.
int load_position(const void* code) noexcept;

}  // namespace tilefold::cpu
