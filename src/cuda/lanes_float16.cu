#include "cuda/lanes.cuh"

namespace tilefold::cuda {

template void launch_lanes<Float16>(const portable::lanes::Launch&, std::byte*,
                                    const DeviceLauncher&);

}  // namespace tilefold::cuda
