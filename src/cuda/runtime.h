// All that needs the CUDA toolkit. runtime.cu defines it, or no_runtime.cc in a build without nvcc.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "plan/kernel.h"
#include "simt/schedule.h"

namespace tilefold::cuda {

struct DeviceFigures {
  std::string name;
  int64_t cores;  // Multiprocessors.
  int64_t threads_per_core;
};

// Of the calling thread's current device, if there is one.
std::optional<DeviceFigures> read_device();

// Throws `std::runtime_error`, with the cause, unless this build can use this device.
void require_device(std::string_view operator_name, int index);

// Queues the work on a stream of the buffers' device. It neither waits nor allocates.
void launch(const simt::Schedule& schedule, const Buffers& buffers, std::byte* tables,
            void* stream);

}  // namespace tilefold::cuda
