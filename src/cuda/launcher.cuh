// The three kernels that call task bodies, and the launcher that queues them on a stream.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <string_view>
#include <type_traits>

#include "cuda/lanes/launch.h"
#include "portable/team.h"

namespace tilefold::cuda {

using portable::kBlockThreads;

// As many bytes as the launch asked for. The host's stand-in can check only this kind.
extern __shared__ uint4 shared_memory[];

// The blocks that must fit on a multiprocessor, which caps a thread's registers. Left to itself,
// ptxas spills a few to fit one block more. A file that launches a body may say otherwise for it.
template <class Body>
constexpr int kResidentBlocks = 4;

// Calls `step(thread)` on each thread of the block, and returns when all have finished.
struct InStep {
  template <class Step>
  __device__ void operator()(const Step& step) const {
    step(static_cast<int>(threadIdx.x));
    __syncthreads();
  }
};

// As a grid constant, a body is read where it lies and not copied to each thread's stack.
template <class Body>
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks<Body>)
    run_tasks(const __grid_constant__ Body body, int64_t first_block) {
  const int64_t task = (first_block + blockIdx.x) * kBlockThreads + threadIdx.x;
  if (task < body.grid.tasks()) body(task);
}

template <class Body>
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks<Body>)
    run_teams(const __grid_constant__ Body body, int64_t first_block) {
  auto* const partials = reinterpret_cast<typename Body::Partial*>(shared_memory);
  portable::run_block(body, first_block + blockIdx.x, partials, InStep());
}

template <class Body>
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks<Body>)
    run_blocks(const __grid_constant__ Body body, int64_t first_block) {
  body(static_cast<int32_t>(first_block + blockIdx.x), reinterpret_cast<std::byte*>(shared_memory),
       InStep());
}

// Throws `std::runtime_error`, with the cause, unless the status is success.
void check(cudaError_t status, std::string_view operator_name, int device);

// The device must be the current one.
struct DeviceLauncher {
  std::string_view operator_name;
  int device;
  cudaStream_t stream;

  void check(cudaError_t status) const { cuda::check(status, operator_name, device); }

  // Whether the stream's work goes into a graph.
  bool is_captured() const {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    check(cudaStreamIsCapturing(stream, &status));
    return status != cudaStreamCaptureStatusNone;
  }

  template <class... Parameters>
  void launch(void (*kernel)(Parameters...), dim3 blocks, int threads, int shared_bytes,
              const std::type_identity_t<Parameters>&... arguments) const {
    static_assert((0 + ... + sizeof(Parameters)) <= 4096, "the limit on a kernel's parameters");
    cudaLaunchConfig_t config{};
    config.gridDim = blocks;
    config.blockDim = dim3(threads);
    config.dynamicSmemBytes = shared_bytes;
    config.stream = stream;
    check(cudaLaunchKernelEx(&config, kernel, arguments...));
  }

  template <class Body>
  void tasks(const Body& body) const {
    start(run_tasks<Body>, body, ceil_divide(body.grid.tasks(), kBlockThreads));
  }

  template <class Body>
  void teams(const Body& body) const {
    start(run_teams<Body>, body, portable::team_blocks(body), kBlockThreads,
          kBlockThreads * sizeof(typename Body::Partial));
  }

  template <class Body>
  void blocks(const Body& body) const {
    start(run_blocks<Body>, body, body.grid.blocks, body.grid.threads, body.grid.shared_bytes);
  }

 private:
  template <class Body>
  void start(void (*kernel)(Body, int64_t), const Body& body, int64_t blocks,
             int threads = kBlockThreads, int shared_bytes = 0) const {
    constexpr int64_t kMaxBlocks = INT32_MAX;  // In a grid.
    for (int64_t first = 0; first < blocks; first += kMaxBlocks) {
      launch(kernel, static_cast<unsigned>(lesser(blocks - first, kMaxBlocks)), threads,
             shared_bytes, body, first);
    }
  }
};

// Each is defined in a file of its own, so that they compile side by side.
void launch_fill(const portable::FillTables& pass, const DeviceLauncher& launcher);
void launch_tasks(const portable::TaskSchedule& schedule, const Buffers& buffers, bool wide,
                  int64_t slab, const std::byte* tables, const DeviceLauncher& launcher);
template <class Element>
void launch_lanes(const portable::lanes::Launch& launch, std::byte* scratch,
                  const DeviceLauncher& launcher);

}  // namespace tilefold::cuda
