// From a schedule and its buffers to launches. The host and CUDA share all of it, and differ only
// in their *launcher*, which must finish one launch before it starts the next:
//
//   launcher.tasks(body)   calls `body(task)` for each of `body.grid.tasks()`
//
// A device's launcher has two more methods:
//
//   launcher.teams(body)   does the same for a body as in team.h, with a team for each task
//   launcher.blocks(body)  calls `body(block, shared, in_step)` for each of `body.grid.blocks`
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <type_traits>
#include <variant>

#include "portable/convolution.h"
#include "portable/fast_paths.h"
#include "portable/maximum.h"
#include "portable/staged_paths.h"
#include "portable/task_schedule.h"
#include "portable/team_sum.h"
#include "portable/weighted_sum.h"

namespace tilefold::portable {

// These call `visit` with a value of the element type.
template <class Visit>
void with_float(DType dtype, const Visit& visit) {
  if (dtype == DType::float32) visit(float{});
  if (dtype == DType::float16) visit(Float16{});
  if (dtype == DType::bfloat16) visit(BFloat16{});
  if (dtype == DType::float64) visit(double{});
}

template <class Visit>
void with_summed_integer(DType dtype, const Visit& visit) {
  if (dtype == DType::int8) visit(std::int8_t{});
  if (dtype == DType::uint8) visit(std::uint8_t{});
  if (dtype == DType::int16) visit(std::int16_t{});
  if (dtype == DType::uint16) visit(std::uint16_t{});
  if (dtype == DType::int32) visit(std::int32_t{});
}

template <class Visit>
void with_bits(DType dtype, const Visit& visit) {
  const int bytes = size_of(dtype);
  if (bytes == 1) visit(std::uint8_t{});
  if (bytes == 2) visit(std::uint16_t{});
  if (bytes == 4) visit(std::uint32_t{});
  if (bytes == 8) visit(std::uint64_t{});
}

// Picks the body for one slab whose tables are filled, and launches it.
template <class Index, class Launcher>
class SlabLaunch {
 public:
  SlabLaunch(const TaskSchedule& schedule, const Buffers& buffers, const Slab& slab,
             const std::byte* tables, const Launcher& launcher)
      : schedule_(schedule),
        work_(schedule.work),
        buffers_(buffers),
        slab_(slab),
        tables_(tables),
        launcher_(launcher) {}

  void operator()(const WeightedSum& sum) const {
    if (sum.is_copy() && schedule_.path == Path::general) {
      with_bits(work_.dtype, [&](auto bits) { copy<decltype(bits)>(sum); });
    } else if (!is_float(work_.dtype)) {
      with_summed_integer(work_.dtype, [&](auto element) {
        using Element = decltype(element);
        launcher_.tasks(SumChannels<Element, Index, 1>{grid(), operands<Element>(sum)});
      });
    } else {
      with_float(work_.dtype, [&](auto element) { add_up(operands<decltype(element)>(sum)); });
    }
  }

  void operator()(const Maximum& maximum) const {
    if (work_.direction == Direction::backward) {
      with_float(work_.dtype, [&](auto element) { maximum_backward<decltype(element)>(maximum); });
    } else if (is_float(work_.dtype)) {
      with_float(work_.dtype, [&](auto element) {
        maximum_forward(maximum, narrow<decltype(element)>(-INFINITY));
      });
    } else {
      const bool boolean = work_.dtype == DType::boolean;
      const std::uint64_t lowest = boolean ? 0 : bits_of(-INFINITY, work_.dtype);
      with_bits(work_.dtype,
                [&](auto bits) { maximum_forward(maximum, static_cast<decltype(bits)>(lowest)); });
    }
  }

  void operator()(const Convolution& convolution) const {
    with_float(work_.dtype, [&](auto element) { convolve<decltype(element)>(convolution); });
  }

  // Other kinds of work have bodies of their own, so no policy hands them to these.
  void operator()(const auto& /*other*/) const {
    throw std::logic_error("this kind of work has no task body");
  }

 private:
  static constexpr int kChannelAxis = 1;
  static constexpr int kWidthAxis = 4;
  static constexpr bool kOnDevice =
      requires(Launcher launcher, FillTables body) { launcher.teams(body); };
  static constexpr bool kHasTeams = kOnDevice && kIsWide<Index>;
  // On a device, the lane kernels take the calls that packs of floats would speed up.
  static constexpr bool kHasPacks = !kOnDevice && !kIsWide<Index>;

  Grid<Index> grid(TaskShape shape = {}) const { return {work_, slab_, shape}; }

  template <class Element>
  static TaskView<Element, Index> view(const Strided& tensor) {
    TaskView<Element, Index> view{tensor.data, {}};
    for (std::size_t axis = 0; axis < view.strides.size(); ++axis) {
      view.strides[axis] = static_cast<Index>(tensor.strides[axis]);
    }
    return view;
  }

  template <class Real>
  Tables<Real, Index> tables() const {
    return schedule_.tables_of<Real, Index>(slab_, tables_);
  }

  template <class Element>
  SumOperands<Element, Index> operands(const WeightedSum& sum) const {
    using Real = SumType<Element>;
    return {view<Element>(buffers_.source), view<Element>(buffers_.result), tables<Real>(),
            static_cast<Real>(sum.scale), static_cast<Real>(sum.fill)};
  }

  bool packs_channels(int lanes) const {
    return work_.result_channels % lanes == 0 && has_packs(buffers_.source, kChannelAxis, lanes) &&
           has_packs(buffers_.result, kChannelAxis, lanes);
  }
  bool packs_result_rows(int lanes) const {
    return slab_[2].begin % lanes == 0 && slab_[2].end % lanes == 0 &&
           has_packs(buffers_.result, kWidthAxis, lanes);
  }
  bool packs_source_rows(int lanes) const {
    return schedule_.layouts[2].map.step() == 1 && has_packs(buffers_.source, kWidthAxis, lanes);
  }

  template <class Bits>
  void copy(const WeightedSum& sum) const {
    // No lane kernel copies elements of 1 or 8 bytes.
    if constexpr (kHasPacks || (!kIsWide<Index> && (sizeof(Bits) == 1 || sizeof(Bits) == 8))) {
      constexpr int kLanes = kPackLanes<Bits>;
      if (packs_channels(kLanes)) return copy_packs<Bits, kLanes, 1>(sum);
      if (packs_result_rows(kLanes)) return copy_packs<Bits, 1, kLanes>(sum);
    }
    copy_packs<Bits, 1, 1>(sum);
  }

  template <class Bits, int kChannels, int kColumns>
  void copy_packs(const WeightedSum& sum) const {
    launcher_.tasks(Copy<Bits, Index, kChannels, kColumns>{
        grid({kChannels, kColumns}), view<Bits>(buffers_.source), view<Bits>(buffers_.result),
        tables<float>(), static_cast<Bits>(bits_of(sum.fill, work_.dtype))});
  }

  template <class Element>
  void add_up(const SumOperands<Element, Index>& operands) const {
    if constexpr (kHasTeams) {
      if (schedule_.team)
        return launcher_.teams(TeamSum<Element, Index>{grid(), operands, *schedule_.team});
    }
    if (schedule_.path != Path::general) {
      const bool packed = packs_result_rows(kPackLanes<Element>);
      const FastPaths<Element, Index> paths(schedule_.path, work_, slab_, operands, packed);
      if constexpr (kOnDevice) {
        if (needs_staging(schedule_.path, work_))
          return launcher_.blocks(StagedPaths(paths, work_, slab_));
      }
      return launcher_.tasks(paths);
    }
    if constexpr (kHasPacks) {
      constexpr int kLanes = kPackLanes<Element>;
      if (packs_channels(kLanes)) {
        return launcher_.tasks(SumChannels<Element, Index, kLanes>{grid({kLanes, 1}), operands});
      }
      if (packs_result_rows(kLanes) && schedule_.max_taps() <= kBlockTerms) {
        return launcher_.tasks(
            SumWidth<Element>{grid({1, kLanes}), operands, packs_source_rows(kLanes)});
      }
    }
    launcher_.tasks(SumChannels<Element, Index, 1>{grid(), operands});
  }

  template <class Element>
  void maximum_forward(const Maximum& maximum, Element lowest) const {
    if constexpr (kHasPacks && !std::is_integral_v<Element>) {
      constexpr int kLanes = kPackLanes<Element>;
      if (packs_channels(kLanes)) return maximum_of_packs<kLanes>(maximum, lowest);
    }
    maximum_of_packs<1>(maximum, lowest);
  }

  template <int kLanes, class Element>
  void maximum_of_packs(const Maximum& maximum, Element lowest) const {
    const MaximumForward<Element, Index, kLanes> body{grid({kLanes, 1}),
                                                      view<Element>(buffers_.source),
                                                      view<Element>(buffers_.result),
                                                      view<int64_t>(buffers_.indices()),
                                                      tables<float>(),
                                                      Numbering(maximum),
                                                      lowest,
                                                      schedule_.team.value_or(Team{})};
    if constexpr (kHasTeams && !std::is_integral_v<Element>) {
      if (schedule_.team) return launcher_.teams(body);
    }
    launcher_.tasks(body);
  }

  template <class Element>
  void maximum_backward(const Maximum& maximum) const {
    launcher_.tasks(MaximumBackward<Element, Index>{
        grid(), view<Element>(buffers_.source), view<Element>(buffers_.result),
        view<int64_t>(buffers_.indices()), tables<SumType<Element>>(), Numbering(maximum)});
  }

  template <class Element>
  void convolve(const Convolution& convolution) const {
    launcher_.tasks(Convolve<Element, Index>{
        grid(), view<Element>(buffers_.source), view<Element>(buffers_.result),
        view<Element>(buffers_[kWeight]), view<Element>(buffers_[kBias]),
        tables<SumType<Element>>(), KernelAxis<Index>(convolution, 0),
        KernelAxis<Index>(convolution, 1), KernelAxis<Index>(convolution, 2),
        static_cast<Index>(work_.source_channels / convolution.groups),
        Divider<Index>(static_cast<Index>(work_.result_channels / convolution.groups))});
  }

  const TaskSchedule& schedule_;
  const Work& work_;
  const Buffers& buffers_;
  Slab slab_;
  const std::byte* tables_;
  const Launcher& launcher_;
};

template <class Launcher>
void fill_tables(const TaskSchedule& schedule, int64_t slab, std::byte* tables, bool wide,
                 const Launcher& launcher) {
  for (const FillTables& pass : schedule.fills(slab, tables, wide)) {
    if (pass.grid.tasks() > 0) launcher.tasks(pass);
  }
}

template <class Launcher>
void run_slab(const TaskSchedule& schedule, const Buffers& buffers, bool wide, int64_t index,
              const std::byte* tables, const Launcher& launcher) {
  const Slab slab = schedule.slab(index);
  if (wide) {
    std::visit(SlabLaunch<int64_t, Launcher>(schedule, buffers, slab, tables, launcher),
               schedule.work.kind);
  } else {
    std::visit(SlabLaunch<int32_t, Launcher>(schedule, buffers, slab, tables, launcher),
               schedule.work.kind);
  }
}

// `tables` is `schedule.table_bytes` of the launcher's memory; its contents do not matter.
template <class Launcher>
void run_slabs(const TaskSchedule& schedule, const Buffers& buffers, std::byte* tables,
               const Launcher& launcher) {
  const bool wide = schedule.is_wide_for(buffers);
  for (int64_t slab = 0; slab < schedule.slabs(); ++slab) {
    fill_tables(schedule, slab, tables, wide, launcher);
    run_slab(schedule, buffers, wide, slab, tables, launcher);
  }
}

}  // namespace tilefold::portable
