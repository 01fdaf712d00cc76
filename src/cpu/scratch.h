// Working memory for tiles.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/integers.h"

namespace tilefold::cpu {

// What a thread may use beyond input and output: its scratch and the tables that it builds.
inline constexpr int64_t kMaxThreadBytes = int64_t{8} << 20;

// The calling thread's one buffer, aligned to 64 bytes. It is kept between calls, so it stays in
// cache and costs no page faults. Asking for more than before loses its contents.
std::byte* thread_scratch(int64_t bytes);

}  // namespace tilefold::cpu
