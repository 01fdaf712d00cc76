// A stand-in for CUDA's runtime, that is as unkind as CUDA's rules allow.
// It has two devices, and a third for which the build has no code.
//
// Queued work runs only when something waits for it, but memory is freed as early as its stream
// allows. Memory starts as NaNs, ends at a page that faults, and faults once it is freed. Streams
// never wait for the default stream. One host thread at a time may call this file.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "cuda.h"
#include "cuda_runtime.h"
#include "poison.h"

using Step = std::function<void()>;

struct CUgraph_st {
  std::vector<Step> steps;
};

struct CUstream_st {
  int device = 0;
  unsigned long long id = 0;
  std::vector<Step> steps{};
  std::size_t finished = 0;
  CUgraph_st* capture = nullptr;

  void queue(Step step) {
    (capture != nullptr ? capture->steps : steps).push_back(std::move(step));
  }
  void run_until(std::size_t count) {
    while (finished < count) std::exchange(steps[finished++], nullptr)();
  }
  void finish() { run_until(steps.size()); }
};

struct CUevent_st {
  CUstream_st* stream = nullptr;
  std::size_t steps = 0;  // That the stream had queued when the event was recorded.
};

struct CUctx_st {
  int device;
};

namespace {

constexpr int kDevices = 3;
constexpr int kDeviceWithoutCode = 2;
CUctx_st contexts[kDevices] = {{0}, {1}, {2}};
thread_local std::vector<CUcontext> context_stack;
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
int captures = 0;

// The first are the devices' default streams. A destroyed stream stays, since its work goes on.
std::deque<CUstream_st>& streams() {
  static std::deque<CUstream_st> all{{0, 0}, {1, 1}};
  return all;
}

int current_device() { return context_stack.empty() ? 0 : context_stack.back()->device; }

CUstream_st& stream_of(cudaStream_t stream) {
  return stream != nullptr ? *stream : streams()[current_device()];
}

bool would_spoil_a_capture() {
  return captures > 0 && capture_mode != cudaStreamCaptureModeRelaxed;
}

template <class Value>
cudaError_t give(Value* result, std::type_identity_t<Value> value) {
  *result = value;
  return cudaSuccess;
}

std::map<void*, std::span<std::byte>> allocations;

// The addresses stay reserved, so that no later allocation hides a stale pointer.
void release(void* memory) {
  const std::span pages = allocations.at(memory);
  allocations.erase(memory);
  constexpr int kInPlace = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
  if (mmap(pages.data(), pages.size(), PROT_NONE, kInPlace, -1, 0) == MAP_FAILED) std::abort();
}

template <class Value>
CUresult answer(Value* result, std::type_identity_t<Value> value) {
  *result = value;
  return CUDA_SUCCESS;
}
CUresult find_device(CUdevice* device, int index) { return answer(device, index); }
CUresult get_context(CUcontext* context) {
  return answer(context, context_stack.empty() ? nullptr : context_stack.back());
}
CUresult get_device(CUdevice* device) { return answer(device, current_device()); }
CUresult retain_context(CUcontext* context, CUdevice device) {
  return answer(context, &contexts[device]);
}
CUresult release_context(CUdevice /*device*/) { return CUDA_SUCCESS; }
CUresult push_context(CUcontext context) {
  context_stack.push_back(context);
  return CUDA_SUCCESS;
}
CUresult pop_context(CUcontext* context) {
  get_context(context);
  context_stack.pop_back();
  return CUDA_SUCCESS;
}
CUresult get_context_id(CUcontext /*current*/, unsigned long long* id) {
  return answer(id, current_device());
}

}  // namespace

cudaError_t on_host::queue_kernel(const cudaLaunchConfig_t& config, std::size_t parameter_bytes,
                                  const std::function<void()>& kernel) {
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  const auto within = [](unsigned count, unsigned most) { return count >= 1 && count <= most; };
  if (!within(grid.x, INT32_MAX) || !within(grid.y, UINT16_MAX) || !within(grid.z, UINT16_MAX) ||
      !within(block.x, kMaxBlockThreads) || block.y != 1 || block.z != 1 ||
      config.dynamicSmemBytes > kMaxSharedBytes || parameter_bytes > 4096) {
    return cudaErrorInvalidConfiguration;
  }
  CUstream_st& stream = stream_of(config.stream);
  if (stream.device != current_device()) return cudaErrorInvalidResourceHandle;
  stream.queue([=] { run_grid(grid, block.x, config.dynamicSmemBytes, kernel); });
  return cudaSuccess;
}

const char* cudaGetErrorName(cudaError_t /*status*/) { return "in the stand-in runtime"; }
const char* cudaGetErrorString(cudaError_t status) {
  if (status == cudaErrorInvalidConfiguration) return "a launch is past the limits";
  if (status == cudaErrorInvalidDevice) return "invalid device ordinal";
  if (status == cudaErrorInvalidResourceHandle) return "a stream is of another device";
  if (status == cudaErrorStreamCaptureUnsupported) return "a call would spoil a capture";
  return "an error";
}
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaDriverGetVersion(int* version) { return give(version, CUDART_VERSION); }

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned /*flags*/) {
  const auto address = [](auto* typed) { return reinterpret_cast<void*>(typed); };
  std::map<std::string_view, void*> functions{
      {"cuDeviceGet", address(find_device)},
      {"cuCtxGetCurrent", address(get_context)},
      {"cuCtxGetDevice", address(get_device)},
      {"cuDevicePrimaryCtxRetain", address(retain_context)},
      {"cuDevicePrimaryCtxRelease", address(release_context)},
      {"cuCtxPushCurrent", address(push_context)},
      {"cuCtxPopCurrent", address(pop_context)},
      {"cuCtxGetId", address(get_context_id)}};
  return give(function, functions[name]);
}

cudaError_t cudaGetDeviceCount(int* count) { return give(count, kDevices); }
cudaError_t cudaGetDevice(int* device) { return give(device, current_device()); }
cudaError_t cudaSetDevice(int device) {
  context_stack = {&contexts[device]};
  return cudaSuccess;
}
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return give(properties, {"the host", device == 0 ? 132 : 108, 2048, 9, 0});
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* /*attributes*/, void (* /*kernel*/)()) {
  return current_device() == kDeviceWithoutCode ? cudaErrorNoKernelImageForDevice : cudaSuccess;
}
cudaError_t cudaDeviceSynchronize() {
  for (CUstream_st& stream : streams()) {
    if (stream.device == current_device()) stream.finish();
  }
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  if (would_spoil_a_capture()) return cudaErrorStreamCaptureUnsupported;
  const std::size_t page = getpagesize();
  const std::size_t usable = (bytes + page - 1) / page * page;
  auto* const pages = static_cast<std::byte*>(
      mmap(nullptr, usable + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(pages, usable, PROT_READ | PROT_WRITE);
  std::memset(pages, 0xFF, usable);
  *memory = pages + (usable - bytes) / 16 * 16;
  ASAN_POISON_MEMORY_REGION(pages, usable);
  ASAN_UNPOISON_MEMORY_REGION(*memory, bytes);
  allocations[*memory] = {pages, usable + page};
  return cudaSuccess;
}
cudaError_t cudaFree(void* memory) {
  cudaDeviceSynchronize();
  release(memory);
  return cudaSuccess;
}
cudaError_t cudaMallocAsync(void** memory, std::size_t bytes, cudaStream_t /*stream*/) {
  return cudaMalloc(memory, bytes);
}
cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  stream_of(stream).finish();
  release(memory);
  return cudaSuccess;
}
cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind /*kind*/) {
  stream_of(nullptr).finish();
  if (bytes > 0) std::memcpy(to, from, bytes);
  return cudaSuccess;
}
// Only from pageable memory, which CUDA reads at once, but which a graph would read too late.
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  if (stream_of(stream).capture != nullptr) return cudaErrorStreamCaptureUnsupported;
  const auto* const first = static_cast<const std::byte*>(from);
  stream_of(stream).queue([to, staged = std::vector(first, first + bytes)] {
    std::memcpy(to, staged.data(), staged.size());
  });
  return cudaSuccess;
}
cudaError_t cudaMemsetAsync(void* memory, int byte, std::size_t bytes, cudaStream_t stream) {
  stream_of(stream).queue([=] { std::memset(memory, byte, bytes); });
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  streams().push_back({current_device(), streams().size()});
  return give(stream, &streams().back());
}
cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) { return cudaSuccess; }
cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long* id) {
  return give(id, stream_of(stream).id);
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  stream_of(stream).finish();
  return cudaSuccess;
}
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event) {
  if (event->stream != nullptr) {
    stream_of(stream).queue([recorded = *event] { recorded.stream->run_until(recorded.steps); });
  }
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return give(event, new CUevent_st);
}
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return give(event, {&stream_of(stream), stream_of(stream).steps.size()});
}
cudaError_t cudaEventQuery(cudaEvent_t event) {
  if (would_spoil_a_capture()) return cudaErrorStreamCaptureUnsupported;
  const bool passed = event->stream == nullptr || event->stream->finished >= event->steps;
  return passed ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  ++captures;
  return give(&stream->capture, new CUgraph_st);
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  --captures;
  return give(graph, std::exchange(stream->capture, nullptr));
}
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return give(status, stream_of(stream).capture != nullptr ? cudaStreamCaptureStatusActive
                                                           : cudaStreamCaptureStatusNone);
}
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return cudaSuccess;
}
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, std::nullptr_t /*nodes*/, std::size_t* count) {
  return give(count, graph->steps.size());
}
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph, unsigned /*flags*/) {
  return give(instance, new CUgraph_st(*graph));
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  for (const Step& step : instance->steps) stream_of(stream).queue(step);
  return cudaSuccess;
}
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) { return cudaGraphDestroy(instance); }
cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}
