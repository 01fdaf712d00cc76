// The code that only a device can run: two kernels that call task bodies, and their launches.
#include <cuda_runtime.h>

#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "cuda/runtime.h"
#include "simt/dispatch.h"

namespace tilefold::cuda {

using simt::kBlockThreads;

// The blocks that must fit on a multiprocessor, which caps a thread's registers. Left to itself,
// ptxas spills a few to fit one block more.
template <class Body>
constexpr int kResidentBlocks = 4;
template <class Element>
constexpr int kResidentBlocks<simt::SumWidth<Element>> = sizeof(Element) == 2 ? 2 : 4;
template <class Element, class Index, int kLanes>
constexpr int kResidentBlocks<simt::SumChannels<Element, Index, kLanes>> =
    simt::kIsWide<Index> ? 1 : (kLanes > 4 ? 3 : 4);
template <class Element, class Index, int kLanes>
constexpr int kResidentBlocks<simt::SumBigWindow<Element, Index, kLanes>> =
    simt::kIsWide<Index> || kLanes > 4 ? 2 : 4;
template <class Element, class Index, int kLanes>
constexpr int kResidentBlocks<simt::MaximumForward<Element, Index, kLanes>> =
    simt::kIsWide<Index> ? 1 : (kLanes > 4 ? 3 : 4);
template <template <class, class> class Body, class Element>
constexpr int kResidentBlocks<Body<Element, int64_t>> = 1;
template <>
constexpr int kResidentBlocks<simt::FillTables> = 1;

// As a grid constant, a body is read where it lies and not copied to each thread's stack.
template <class Body>
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks<Body>)
    run_tasks(const __grid_constant__ Body body) {
  const int64_t threads = int64_t{gridDim.x} * kBlockThreads;
  TILEFOLD_KEEP_LOOP
  for (int64_t task = int64_t{blockIdx.x} * kBlockThreads + threadIdx.x; task < body.grid.tasks();
       task += threads) {
    body(task);
  }
}

// The loop's bounds are the same for a whole block, so all its threads reach every barrier.
template <class Body>
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks<Body>)
    run_teams(const __grid_constant__ Body body, int64_t blocks) {
  __shared__ typename Body::Partial partials[kBlockThreads];
  TILEFOLD_KEEP_LOOP
  for (int64_t block = blockIdx.x; block < blocks; block += gridDim.x) {
    simt::run_block(body, block, partials, [](const auto& step) {
      step(static_cast<int>(threadIdx.x));
      __syncthreads();
    });
  }
}

namespace {

// Plenty for any device, and far below the limit on a grid. The kernels loop over the rest.
constexpr int64_t kMaxBlocks = int64_t{1} << 20;

void check(cudaError_t status, std::string_view operator_name, int index) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Reported here, so not again by the caller's next check.
  throw std::runtime_error(std::string(operator_name) +
                           ": cannot run on cuda:" + std::to_string(index) + ": " +
                           cudaGetErrorString(status) + " (" + cudaGetErrorName(status) + ")");
}

// Makes a device the current one for as long as it lives.
class DeviceLauncher {
 public:
  DeviceLauncher(std::string_view operator_name, int index, cudaStream_t stream)
      : operator_name_(operator_name), index_(index), stream_(stream) {
    check(cudaGetDevice(&previous_), operator_name_, index_);
    if (previous_ != index_) check(cudaSetDevice(index_), operator_name_, index_);
  }
  DeviceLauncher(const DeviceLauncher&) = delete;
  DeviceLauncher& operator=(const DeviceLauncher&) = delete;
  // Another error is already on its way if the device has not been restored by now.
  ~DeviceLauncher() {
    if (previous_ != index_) cudaSetDevice(previous_);
  }

  void restore_device() {
    const int previous = std::exchange(previous_, index_);
    if (previous != index_) check(cudaSetDevice(previous), operator_name_, index_);
  }

  template <class Body>
  void tasks(const Body& body) const {
    start(run_tasks<Body>, ceil_divide(body.grid.tasks(), kBlockThreads), body);
  }

  template <class Body>
  void teams(const Body& body) const {
    const int64_t blocks = simt::team_blocks(body);
    start(run_teams<Body>, blocks, body, blocks);
  }

 private:
  template <class... Arguments>
  void start(void (*kernel)(Arguments...), int64_t blocks, Arguments... arguments) const {
    static_assert((sizeof(Arguments) + ...) <= 4096, "the limit on a kernel's parameters");
    void* addresses[] = {&arguments...};
    check(cudaLaunchKernel(reinterpret_cast<const void*>(kernel),
                           dim3(static_cast<unsigned>(lesser(blocks, kMaxBlocks))),
                           dim3(kBlockThreads), addresses, 0, stream_),
          operator_name_, index_);
  }

  std::string_view operator_name_;
  int index_;
  int previous_ = 0;
  cudaStream_t stream_;
};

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
  if (status != cudaSuccess) cudaGetLastError();
  return devices;
}

}  // namespace

std::optional<DeviceFigures> read_device() {
  static const std::vector<DeviceFigures> devices = read_devices();
  if (devices.empty()) return std::nullopt;
  int index = 0;
  check(cudaGetDevice(&index), "platform", index);
  if (index >= std::ssize(devices)) return std::nullopt;
  return devices[index];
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
}

void launch(const simt::Schedule& schedule, const Buffers& buffers, std::byte* tables,
            void* stream) {
  DeviceLauncher launcher(schedule.work.operator_name, buffers.device.index,
                          static_cast<cudaStream_t>(stream));
  simt::run_slabs(schedule, buffers, tables, launcher);
  launcher.restore_device();
}

}  // namespace tilefold::cuda
