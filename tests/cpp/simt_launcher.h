// A launcher for the host that runs a block at a time, with its threads seated as on a device.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "portable/team.h"

namespace tilefold::test {

using Memory = std::vector<portable::Pack<std::byte, portable::kPackBytes>>;

// Filled with NaNs, so that reading what nothing wrote shows.
inline Memory memory_of(int64_t bytes) {
  Memory::value_type filler{};
  filler.lanes.fill(std::byte{0xFF});
  return Memory(ceil_divide(bytes, portable::kPackBytes), filler);
}

inline std::byte* bytes_of(Memory& memory) { return reinterpret_cast<std::byte*>(memory.data()); }

inline auto in_step(int threads) {
  return [threads](const auto& step) {
    for (int thread = 0; thread < threads; ++thread) step(thread);
  };
}

struct SerialLauncher {
  void tasks(const auto& body) const {
    for (int64_t task = 0; task < body.grid.tasks(); ++task) body(task);
  }

  template <class Body>
  void teams(const Body& body) const {
    std::vector<typename Body::Partial> partials(portable::kBlockThreads);
    for (int64_t block = 0; block < portable::team_blocks(body); ++block) {
      portable::run_block(body, block, partials.data(), in_step(portable::kBlockThreads));
    }
  }

  void blocks(const auto& body) const {
    ASSERT_LE(body.grid.shared_bytes, 48 << 10);
    for (int32_t block = 0; block < body.grid.blocks; ++block) {
      Memory shared = memory_of(body.grid.shared_bytes);
      body(block, bytes_of(shared), in_step(body.grid.threads));
    }
  }
};

}  // namespace tilefold::test
