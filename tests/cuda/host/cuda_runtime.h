// CUDA's words for kernels, so that the host's compiler takes a .cu file as it is.
#pragma once

#include <cstddef>
#include <cstring>
#include <functional>

#include "cuda_runtime_api.h"
#include "fibers.h"

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __launch_bounds__(...)
// Unlike `static`, this may follow `extern`. All the fibers of a block run on one thread.
#define __shared__ thread_local

inline void __syncthreads() { on_host::meet_block(); }

// Every lane of the warp must take part, whatever the mask.
template <class Value>
Value __shfl_sync(unsigned /*mask*/, Value value, unsigned lane) {
  static_assert(sizeof(Value) <= 8);
  std::memcpy(&value, on_host::exchange(&value, sizeof(Value), lane), sizeof(Value));
  return value;
}
template <class Value>
Value __shfl_up_sync(unsigned mask, Value value, unsigned distance) {
  const unsigned lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane >= distance ? lane - distance : lane);
}
template <class Value>
Value __shfl_xor_sync(unsigned mask, Value value, unsigned bits) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ bits);
}

template <class Value>
Value __ldg(const Value* address) {
  return *address;
}
// NaN becomes 0.
inline float __saturatef(float value) { return value > 0 ? (value < 1 ? value : 1) : 0; }

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  std::size_t dynamicSmemBytes;
  cudaStream_t stream;
  void* attrs;
  unsigned numAttrs;
};

namespace on_host {
cudaError_t queue_kernel(const cudaLaunchConfig_t& config, std::size_t parameter_bytes,
                         const std::function<void()>& kernel);
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  return on_host::queue_kernel(*config, (0 + ... + sizeof(Parameters)),
                               [=] { kernel(arguments...); });
}
