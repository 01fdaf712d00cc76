// Working memory for tiles.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "cpu/engine/threads.h"
#include "ops/integers.h"

namespace tilefold::cpu {

// What a thread may use beyond input and output: its scratch and the tables that it builds.
inline constexpr int64_t kMaxThreadBytes = int64_t{8} << 20;
// For each end of a tile, so that both can be staged beside the rest.
inline constexpr int64_t kMaxTileBytes = int64_t{3} << 19;

// The calling thread's one buffer, aligned to 64 bytes. It is kept between calls, so it stays in
// cache and costs no page faults. Asking for more than before loses its contents.
std::byte* thread_scratch(int64_t bytes);

// `parallel_for`, for tasks that take scratch and write results, and that may be run twice.
//
// A lack of memory must not leave the results half written. So the calling thread first sets aside
// enough scratch for any task, and if some thread then runs out, it does all the tasks itself.
void parallel_for_with_scratch(int64_t tasks, int64_t max_threads, const RunOptions& options,
                               const std::function<void(Range)>& body);

// Lays out parts of that buffer, each aligned and with room for loads that run past its end.
class ScratchParts {
 public:
  int64_t reserve(int64_t bytes) {
    constexpr int64_t kSlack = 192;
    const int64_t offset = total_;
    if (bytes > 0) total_ += (bytes + kSlack + 63) & -64;
    return offset;
  }
  int64_t total() const { return total_; }

 private:
  int64_t total_ = 0;
};

}  // namespace tilefold::cpu
