// The kernels of the `simt` template, and the kernel that fills tables.
#include "cuda/launcher.cuh"
#include "portable/dispatch.h"

namespace tilefold::cuda {

template <class Element>
constexpr int kResidentBlocks<portable::SumChannels<Element, int64_t, 1>> = 1;
template <class Element>
constexpr int kResidentBlocks<portable::MaximumForward<Element, int64_t, 1>> = 1;
template <template <class, class> class Body, class Element>
constexpr int kResidentBlocks<Body<Element, int64_t>> = 1;
template <>
constexpr int kResidentBlocks<portable::FillTables> = 1;

void launch_fill(const portable::FillTables& pass, const DeviceLauncher& launcher) {
  launcher.tasks(pass);
}

void launch_tasks(const portable::TaskSchedule& schedule, const Buffers& buffers, bool wide,
                  int64_t slab, const std::byte* tables, const DeviceLauncher& launcher) {
  portable::run_slab(schedule, buffers, wide, slab, tables, launcher);
}

}  // namespace tilefold::cuda
