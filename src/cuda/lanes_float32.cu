#include "cuda/lanes.cuh"

namespace tilefold::cuda {

template void launch_lanes<float>(const portable::lanes::Launch&, std::byte*,
                                  const DeviceLauncher&);

}  // namespace tilefold::cuda
