// A call's tensors copied to the current device: a GPU, or the stand-in of host/.
#pragma once

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <list>
#include <memory>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include "support/tensor.h"
#include "tilefold/tilefold.h"

#if __has_include("fibers.h")
#include "fibers.h"
#endif

namespace tilefold::test {

inline void must(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

using DeviceMemory = std::unique_ptr<void, decltype(&cudaFree)>;

inline DeviceMemory allocate(size_t bytes) {
  void* memory = nullptr;
  must(cudaMalloc(&memory, bytes));
  return {memory, cudaFree};
}

// A tensor's bytes on the device, with the same strides and alignment. The allocation ends with
// the tensor, so that a sanitizer sees an access past the end.
class Mirror {
 public:
  explicit Mirror(const ConstTensorView& view) : view_(view) {
    const int64_t element_bytes = size_of(view.dtype);
    bytes_ = element_count(view.shape) == 0 ? 0 : element_bytes;
    for (int axis = 0; bytes_ > 0 && axis < view.shape.size(); ++axis) {
      const int64_t reach = view.strides[axis] * (view.shape[axis] - 1) * element_bytes;
      bytes_ += std::abs(reach);
      if (reach < 0) origin_ -= reach;
    }
    host_ = static_cast<std::byte*>(const_cast<void*>(view.data)) - origin_;
    const size_t skew = reinterpret_cast<std::uintptr_t>(host_) % 16;
    memory_ = allocate(skew + bytes_);
    device_ = static_cast<std::byte*>(memory_.get()) + skew;
    before_.assign(host_, host_ + bytes_);
    restore();
  }

  TensorView view(Device device) const {
    return {device_ + origin_, view_.dtype, view_.shape, view_.strides, device};
  }
  void restore() const {
    must(cudaMemcpy(device_, before_.data(), bytes_, cudaMemcpyHostToDevice));
  }
  // To the tensor on the host.
  std::span<const std::byte> copy_back() const {
    must(cudaMemcpy(host_, device_, bytes_, cudaMemcpyDeviceToHost));
    return {host_, before_.size()};
  }

 private:
  ConstTensorView view_;
  int64_t bytes_ = 0;
  int64_t origin_ = 0;  // From the lowest address to the element at index 0.
  std::byte* host_ = nullptr;
  std::byte* device_ = nullptr;
  std::vector<std::byte> before_;
  DeviceMemory memory_{nullptr, cudaFree};
};

// With a workspace, and a stream that waits for no other.
class DeviceCall {
 public:
  DeviceCall(Plan its_plan, const Operands& on_host)
      : plan(std::move(its_plan)),
        operands(on_host),
        workspace_(allocate(plan.workspace_bytes() + 1)) {
    Device device{Device::Kind::cuda};
    must(cudaGetDevice(&device.index));
    const auto read = [&](const auto& view) { return read_.emplace_back(view).view(device); };
    const auto written = [&](const auto& view) { return written_.emplace_back(view).view(device); };
    operands.input = read(operands.input);
    operands.output = written(operands.output);
    for (auto* operand : {&operands.weight, &operands.bias, &operands.saved_indices,
                          &operands.target, &operands.saved_input}) {
      if (*operand) *operand = read(**operand);
    }
    if (operands.indices) operands.indices = written(*operands.indices);
    must(cudaDeviceSynchronize());
    must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    // A workspace may lie at any address.
    options = {.stream = stream,
               .workspace = static_cast<std::byte*>(workspace_.get()) + 1,
               .workspace_bytes = plan.workspace_bytes()};
  }
  DeviceCall(const DeviceCall&) = delete;
  ~DeviceCall() { cudaStreamDestroy(stream); }

  // Waits for the stream, and copies the results to the host's tensors. Returns their bytes.
  std::vector<std::byte> fetch() {
    must(cudaStreamSynchronize(stream));
    std::vector<std::byte> bytes;
    for (const Mirror& mirror : written_) {
      const std::span result = mirror.copy_back();
      bytes.insert(bytes.end(), result.begin(), result.end());
    }
    return bytes;
  }

  // The stand-in orders the blocks and threads differently from one such run to the next.
  std::vector<std::byte> run_in_next_order() {
#if __has_include("fibers.h")
    on_host::take_next_order();
#endif
    plan.run(operands, options);
    return fetch();
  }

  // Both runs must give the same bits.
  ::testing::AssertionResult run_twice() {
    const std::vector<std::byte> first = run_in_next_order();
    for (const Mirror& mirror : written_) mirror.restore();
    must(cudaDeviceSynchronize());
    if (run_in_next_order() == first) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "two runs differ:\n" << plan.explain();
  }

  Plan plan;
  Operands operands;
  cudaStream_t stream = nullptr;
  RunOptions options;

 private:
  DeviceMemory workspace_;
  std::list<Mirror> read_, written_;
};

}  // namespace tilefold::test
