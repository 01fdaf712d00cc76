// The caller's stream, as kept_tables.h needs it.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "cuda/device_scope.cuh"
#include "cuda/kept_tables.h"
#include "cuda/launcher.cuh"
#include "cuda/stream.h"

namespace tilefold::cuda {

// For a stream of the current context that is not being captured in a graph.
class DeviceStream final : public Stream {
 public:
  DeviceStream(const DeviceLauncher& launcher, std::uint64_t context_id)
      : launcher_(launcher), context_id_(context_id) {
    launcher.check(cudaStreamGetId(launcher.stream, &id_));
    // In any other mode, allocating or asking an event would spoil another stream's capture.
    launcher.check(cudaThreadExchangeStreamCaptureMode(&other_mode_));
  }
  DeviceStream(const DeviceStream&) = delete;
  DeviceStream& operator=(const DeviceStream&) = delete;
  ~DeviceStream() override { cudaThreadExchangeStreamCaptureMode(&other_mode_); }

  std::uint64_t context_id() const override { return context_id_; }
  std::uint64_t id() const override { return id_; }

  // From the device's pool, since `cudaFree` would wait for the whole device.
  std::byte* allocate(int64_t bytes) const override {
    void* memory = nullptr;
    const bool allocated = succeeds(cudaMallocAsync(&memory, bytes, launcher_.stream));
    return allocated ? static_cast<std::byte*>(memory) : nullptr;
  }
  void free(std::byte* memory) const noexcept override {
    succeeds(cudaFreeAsync(memory, launcher_.stream));
  }

  Event new_event() const override {
    cudaEvent_t event = nullptr;
    launcher_.check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    return event;
  }
  void destroy(Event event) const noexcept override { succeeds(cudaEventDestroy(handle(event))); }
  void record(Event event) const override {
    launcher_.check(cudaEventRecord(handle(event), launcher_.stream));
  }
  void queue_behind(Event event) const override {
    launcher_.check(cudaStreamWaitEvent(launcher_.stream, handle(event)));
  }
  bool has_passed(Event event) const noexcept override {
    return succeeds(cudaEventQuery(handle(event)));
  }

 private:
  static cudaEvent_t handle(Event event) { return static_cast<cudaEvent_t>(event); }

  // A failure is taken back, so that the caller's next check does not report it.
  static bool succeeds(cudaError_t status) {
    if (status != cudaSuccess) cudaGetLastError();
    return status == cudaSuccess;
  }

  const DeviceLauncher& launcher_;
  std::uint64_t context_id_;
  unsigned long long id_ = 0;
  cudaStreamCaptureMode other_mode_ = cudaStreamCaptureModeRelaxed;
};

// Runs on a plan's own tables. False, with nothing queued, if the run must fill its workspace.
inline bool use_kept_tables(KeptTables* kept, const DeviceLauncher& launcher,
                            const DeviceScope& scope, const KeptTables::Kernels& fill,
                            const KeptTables::Kernels& run) {
  // A graph may outlive the plan, so a graph must not read the plan's memory.
  return kept != nullptr && !launcher.is_captured() &&
         kept->use(DeviceStream(launcher, scope.context_id(launcher)), fill, run);
}

}  // namespace tilefold::cuda
