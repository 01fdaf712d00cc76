// The kernels of argmax, threshold, labels and the cross-entropy.
#include "cuda/device_scope.cuh"
#include "cuda/launcher.cuh"
#include "cuda/runtime.h"
#include "portable/decision/dispatch.h"

namespace tilefold::cuda {

template <class Real>
constexpr int kResidentBlocks<portable::decision::Decide<Real>> = 1;
template <class Real>
constexpr int kResidentBlocks<portable::decision::Losses<Real>> = 1;
template <class Real>
constexpr int kResidentBlocks<portable::decision::LogSums<Real>> = 1;
template <class Real>
constexpr int kResidentBlocks<portable::decision::Gradient<Real>> = 1;

void launch_decision(const Work& work, const Buffers& buffers, std::byte* workspace, void* stream) {
  const DeviceLauncher launcher{work.operator_name, buffers.device.index,
                                static_cast<cudaStream_t>(stream)};
  const DeviceScope scope(launcher);
  if (work.dtype == DType::float64) {
    portable::decision::run<double>(work, buffers, workspace, launcher);
  } else {
    portable::decision::run<float>(work, buffers, workspace, launcher);
  }
}

}  // namespace tilefold::cuda
