// A grid's threads on the host: blocks run one after another, and a block's threads are fibers.
//
// A fiber runs until a barrier, a shuffle or its end. A warp runs as far as it can before the next
// warp starts, so a missing barrier lets one warp overtake the others, and changes the result.
#pragma once

#include <cstddef>
#include <functional>

struct dim3 {
  unsigned x, y, z;
  // NOLINTNEXTLINE(google-explicit-constructor): as in CUDA.
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) noexcept : x(x), y(y), z(z) {}
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace on_host {

inline constexpr unsigned kMaxBlockThreads = 1024;
inline constexpr std::size_t kMaxSharedBytes = 48 << 10;

// A grid's blocks, a block's warps and a warp's lanes run in ascending, descending or shuffled
// order. This moves on to the next of the three.
void take_next_order();

// Blocks have one axis. Dynamic shared memory starts as NaNs. Aborts where a GPU would hang or
// fault: if only part of a warp reaches a shuffle, or a block writes past its shared memory.
void run_grid(dim3 grid, unsigned threads, std::size_t shared_bytes,
              const std::function<void()>& kernel);

// These two are for a kernel's threads.
void meet_block();
// Offers up to 8 bytes to the warp, and returns those that `lane` offered.
const void* exchange(const void* value, std::size_t bytes, unsigned lane);

}  // namespace on_host
