// A fortified `longjmp` refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "fibers.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "poison.h"

namespace {
constexpr std::size_t kGuardBytes = 256;
}

namespace tilefold::cuda {
thread_local uint4 shared_memory[(on_host::kMaxSharedBytes + kGuardBytes) / sizeof(uint4)];
}

namespace on_host {
namespace {

constexpr unsigned kWarpLanes = 32;
constexpr std::size_t kStackBytes = 128 << 10;

enum class Order { ascending, descending, shuffled };
Order order = Order::ascending;

enum class State { ready, at_shuffle, at_barrier, done };

struct Fiber {
  std::jmp_buf place{};
  const void* stack = nullptr;
  std::size_t stack_bytes = 0;
  State state = State::done;
  std::uint64_t offered = 0;
  std::uint64_t published = 0;  // What the lane offered to the last shuffle that is complete.
};

Fiber scheduler;
std::array<Fiber, kMaxBlockThreads> fibers;
const std::function<void()>* running_kernel = nullptr;

[[noreturn]] void stop(const char* fault) {
  std::fprintf(stderr, "block (%u, %u, %u): %s\n", blockIdx.x, blockIdx.y, blockIdx.z, fault);
  std::abort();
}

// AddressSanitizer must be told of each change of stack.
void leave_for([[maybe_unused]] const Fiber& next) {
#ifdef __SANITIZE_ADDRESS__
  static void* unused_frames = nullptr;
  __sanitizer_start_switch_fiber(&unused_frames, next.stack, next.stack_bytes);
#endif
}
void arrive_from([[maybe_unused]] Fiber& previous) {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(nullptr, &previous.stack, &previous.stack_bytes);
#endif
}

// `swapcontext` would make a system call each time.
void switch_fibers(Fiber& from, Fiber& to) {
  if (_setjmp(from.place) == 0) {
    leave_for(to);
    _longjmp(to.place, 1);
  }
  arrive_from(to);
}

void pause_at(State state) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = state;
  switch_fibers(fiber, scheduler);
}

// A fiber serves the same thread of every block of every launch.
void serve() {
  arrive_from(scheduler);
  while (true) {
    (*running_kernel)();
    pause_at(State::done);
  }
}

void resume(unsigned thread) {
  threadIdx = {thread, 0, 0};
  Fiber& fiber = fibers[thread];
  if (fiber.stack != nullptr) return switch_fibers(scheduler, fiber);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = std::malloc(kStackBytes);
  // Stacks that all ended at the same place in a page would share a few lines of the cache.
  context.uc_stack.ss_size = kStackBytes - thread % 64 * 320;
  makecontext(&context, serve, 0);
  fiber.stack = context.uc_stack.ss_sp;
  fiber.stack_bytes = kStackBytes;
  if (_setjmp(scheduler.place) == 0) {
    leave_for(fiber);
    setcontext(&context);
  }
  arrive_from(fiber);
}

std::vector<unsigned> in_order(unsigned count) {
  static std::minstd_rand random(1);
  std::vector<unsigned> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  if (order == Order::descending) std::ranges::reverse(indices);
  if (order == Order::shuffled) std::shuffle(indices.begin(), indices.end(), random);
  return indices;
}

// Returns whether some lane waits at a barrier.
bool run_warp(unsigned first, const std::vector<unsigned>& lane_order) {
  const std::span lanes(&fibers[first], std::min(kWarpLanes, blockDim.x - first));
  while (true) {
    for (const unsigned lane : lane_order) {
      if (lane < lanes.size() && lanes[lane].state != State::done) resume(first + lane);
    }
    const auto shuffling = std::ranges::count(lanes, State::at_shuffle, &Fiber::state);
    if (shuffling == 0) return std::ranges::count(lanes, State::at_barrier, &Fiber::state) > 0;
    if (shuffling != kWarpLanes) stop("only part of a warp reached a shuffle");
    for (Fiber& lane : lanes) lane.published = lane.offered;
  }
}

void run_block(std::size_t shared_bytes) {
  const std::span shared(reinterpret_cast<std::uint8_t*>(tilefold::cuda::shared_memory),
                         shared_bytes + kGuardBytes);
  const std::span guard = shared.last(kGuardBytes);
  std::ranges::fill(shared, 0xFF);
  ASAN_POISON_MEMORY_REGION(guard.data(), guard.size());
  for (Fiber& fiber : std::span(fibers).first(blockDim.x)) fiber.state = State::ready;
  for (bool waiting = true; waiting;) {
    waiting = false;
    const std::vector<unsigned> lane_order = in_order(kWarpLanes);
    for (const unsigned warp : in_order((blockDim.x + kWarpLanes - 1) / kWarpLanes)) {
      waiting |= run_warp(warp * kWarpLanes, lane_order);
    }
  }
  ASAN_UNPOISON_MEMORY_REGION(guard.data(), guard.size());
  if (std::ranges::count(guard, 0xFF) != kGuardBytes) stop("wrote past its shared memory");
}

}  // namespace

void take_next_order() { order = static_cast<Order>((static_cast<int>(order) + 1) % 3); }

void run_grid(dim3 grid, unsigned threads, std::size_t shared_bytes,
              const std::function<void()>& kernel) {
  running_kernel = &kernel;
  gridDim = grid;
  blockDim = threads;
  for (const unsigned block : in_order(grid.x * grid.y * grid.z)) {
    blockIdx = {block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y};
    run_block(shared_bytes);
  }
}

void meet_block() { pause_at(State::at_barrier); }

const void* exchange(const void* value, std::size_t bytes, unsigned lane) {
  std::memcpy(&fibers[threadIdx.x].offered, value, bytes);
  pause_at(State::at_shuffle);
  return &fibers[threadIdx.x / kWarpLanes * kWarpLanes + lane].published;
}

}  // namespace on_host
