// Devices, and the steps of a run: its tables, and then its kernels.
#include <cuda_runtime.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "cuda/device_scope.cuh"
#include "cuda/device_stream.cuh"
#include "cuda/launcher.cuh"
#include "cuda/runtime.h"

namespace tilefold::cuda {

void check(cudaError_t status, std::string_view operator_name, int device) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Reported here, so not again by the caller's next check.
  throw std::runtime_error(std::string(operator_name) +
                           ": cannot run on cuda:" + std::to_string(device) + ": " +
                           cudaGetErrorString(status) + " (" + cudaGetErrorName(status) + ")");
}

namespace {

void launch_program(const portable::lanes::Program& program, const Buffers& buffers, int64_t index,
                    const portable::lanes::LaunchTables& tables, std::byte* scratch,
                    const DeviceLauncher& launcher) {
  const portable::lanes::Launch launch(program, buffers, index, tables);
  portable::lanes::with_element_type(
      program, [&](auto element) { launch_lanes<decltype(element)>(launch, scratch, launcher); });
}

// A failure here only means that plans use the profile; `require_device` reports its cause.
std::vector<DeviceFigures> read_devices() {
  std::vector<DeviceFigures> devices;
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  for (int index = 0; status == cudaSuccess && index < count; ++index) {
    cudaDeviceProp properties{};
    status = cudaGetDeviceProperties(&properties, index);
    if (status != cudaSuccess) break;
    devices.push_back(
        {properties.name, properties.multiProcessorCount, properties.maxThreadsPerMultiProcessor});
  }
  if (status == cudaSuccess) return devices;
  cudaGetLastError();
  return {};
}

__global__ void probe() {}

// Only the driver knows whether it can load our code: a build may have no PTX, or the driver may be
// too old to compile it. All kernels are built for the same architectures, so one stands for all.
void require_code(std::string_view operator_name, int index) {
  const DeviceScope scope(DeviceLauncher{operator_name, index, nullptr});
  cudaFuncAttributes attributes{};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, probe);
  if (status == cudaSuccess) return;
  cudaGetLastError();
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), operator_name, index);
  throw std::runtime_error(
      std::string(operator_name) + ": cannot run on cuda:" + std::to_string(index) +
      ": this build's code does not load on sm_" +
      std::to_string(10 * properties.major + properties.minor) + " (" + cudaGetErrorString(status) +
      "); build it again with CMAKE_CUDA_ARCHITECTURES");
}

}  // namespace

const std::vector<DeviceFigures>& devices() {
  static const std::vector<DeviceFigures> all = read_devices();
  return all;
}

int current_device() {
  int index = 0;
  check(cudaGetDevice(&index), "platform", index);
  return index;
}

void require_device(std::string_view operator_name, int index) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  int driver = 0;
  // CUDA's own message for a missing driver speaks of versions.
  if (status != cudaSuccess && cudaDriverGetVersion(&driver) == cudaSuccess && driver == 0) {
    cudaGetLastError();
    throw std::runtime_error(std::string(operator_name) + ": cannot run on cuda:" +
                             std::to_string(index) + ": this machine has no CUDA driver");
  }
  check(status, operator_name, index);
  if (index < 0 || index >= count) check(cudaErrorInvalidDevice, operator_name, index);

  // Asking takes the device's context, so it is done once. Devices past the last bit ask each time.
  static std::atomic<std::uint64_t> have_code = 0;
  const std::uint64_t bit = index < 64 ? std::uint64_t{1} << index : 0;
  if ((have_code & bit) != 0) return;
  require_code(operator_name, index);
  have_code |= bit;
}

void launch(const Job& job, const Buffers& buffers, const Workspace& workspace, void* stream) {
  const portable::TaskSchedule& schedule = job.schedule;
  const DeviceLauncher launcher{schedule.work.operator_name, buffers.device.index,
                                static_cast<cudaStream_t>(stream)};
  const DeviceScope scope(launcher);
  const bool has_scratch = job.program != nullptr && job.program->scratch_bytes() > 0;
  std::byte* const scratch = has_scratch ? workspace.at(schedule.table_bytes) : nullptr;
  if (job.carried != nullptr) {
    return launch_program(*job.program, buffers, 0, *job.carried, scratch, launcher);
  }

  const auto fill = [&](std::byte* tables, int64_t slab = 0) {
    for (const portable::FillTables& pass : schedule.fills(slab, tables, job.wide)) {
      launch_fill(pass, launcher);
    }
  };
  const auto run = [&](const std::byte* tables, int64_t slab = 0) {
    if (job.program != nullptr) {
      launch_program(*job.program, buffers, slab, portable::lanes::LaunchTables(tables), scratch,
                     launcher);
    } else {
      launch_tasks(schedule, buffers, job.wide, slab, tables, launcher);
    }
  };
  if (use_kept_tables(job.kept, launcher, scope, std::cref(fill), std::cref(run))) return;
  for (int64_t slab = 0; slab < schedule.slabs(); ++slab) {
    fill(workspace.at(0), slab);
    run(workspace.at(0), slab);
  }
}

}  // namespace tilefold::cuda
