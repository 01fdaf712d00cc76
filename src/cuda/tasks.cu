// The kernels of the `simt` and `big_window` templates, and those that fill tables.
#include "cuda/launcher.cuh"
#include "portable/dispatch.h"

namespace tilefold::cuda {

template <class Element>
constexpr int kResidentBlocks<portable::SumWidth<Element>> = sizeof(Element) == 2 ? 2 : 4;
template <class Element, class Index, int kLanes>
constexpr int kResidentBlocks<portable::SumChannels<Element, Index, kLanes>> =
    portable::kIsWide<Index> ? 1 : (kLanes > 4 ? 3 : 4);
template <class Element, class Index, int kLanes>
constexpr int kResidentBlocks<portable::SumBigWindow<Element, Index, kLanes>> =
    portable::kIsWide<Index> || kLanes > 4 ? 2 : 4;
template <class Element, class Index, int kLanes>
constexpr int kResidentBlocks<portable::MaximumForward<Element, Index, kLanes>> =
    portable::kIsWide<Index> ? 1 : (kLanes > 4 ? 3 : 4);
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
