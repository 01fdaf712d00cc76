// For loops that know what they will soon read or write, and whose order the hardware cannot guess.
#pragma once

#include <cstdint>

namespace tilefold::cpu {

// Into the second-level cache. Fetches into the first would take its few miss buffers from the
// loads.
[[gnu::always_inline]] inline void prefetch_line(std::uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past the end of the tensor.
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

// Asks for the line that lies this many elements after `from`, in the first-level cache.
template <class Element>
[[gnu::always_inline]] inline void prefetch_near(const Element* from, std::int64_t ahead) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(from) + ahead * sizeof(Element);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past the end of the tensor.
  __builtin_prefetch(reinterpret_cast<const void*>(address));
}

}  // namespace tilefold::cpu
