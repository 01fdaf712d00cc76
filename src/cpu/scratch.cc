#include "cpu/scratch.h"

#include <vector>

namespace tilefold::cpu {

std::byte* thread_scratch(int64_t bytes) {
  struct alignas(64) Line {
    std::byte bytes[64];
  };
  thread_local std::vector<Line> lines;
  const auto needed = static_cast<size_t>(ceil_divide(greater(bytes, 1), sizeof(Line)));
  if (lines.size() < needed) {
    lines = std::vector<Line>();  // Frees the old buffer before the new one exists.
    lines.resize(needed);
  }
  return reinterpret_cast<std::byte*>(lines.data());
}

}  // namespace tilefold::cpu
