// Tasks, and the memory that they touch.
//
// A *body* is a plain struct with a `grid` and a call operator that takes a task's number. Tasks
// are numbered in the result's order of memory, so neighbouring threads touch neighbouring
// addresses.
//
// Every body exists for two index types. The 32-bit ones are tuned: they assume small offsets,
// listed weights and, on a device, aligned elements. The 64-bit ones assume nothing.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "ops/work.h"
#include "portable/access.h"
#include "portable/arithmetic.h"
#include "portable/divider.h"

namespace tilefold::portable {

template <class Index>
inline constexpr bool kIsWide = sizeof(Index) == sizeof(int64_t);

// The widest access that a CUDA thread can make, and the elements that it holds.
inline constexpr int kPackBytes = 16;
template <class Element>
inline constexpr int kPackLanes = kPackBytes / sizeof(Element);

template <class Element, int kLanes>
struct [[gnu::may_alias]] alignas(sizeof(Element) * kLanes) Pack {
  std::array<Element, kLanes> lanes;
};

template <class Index>
struct Point {
  Index sample, channel, z, y, x;
};

// The part of the result's spatial axes that one launch covers.
using Slab = std::array<Range, kMaxSpatialAxes>;

// The adjacent results that one task writes.
struct TaskShape {
  int64_t channels = 1;
  int64_t width = 1;
};

template <class Index>
class Grid {
 public:
  // The shape must divide the channels and the slab's width.
  Grid(const Work& work, const Slab& slab, TaskShape shape = {})
      : channels_(static_cast<Index>(work.result_channels / shape.channels)),
        depth_(static_cast<Index>(slab[0].size())),
        height_(static_cast<Index>(slab[1].size())),
        width_(static_cast<Index>(slab[2].size() / shape.width)),
        origin_{static_cast<Index>(slab[0].begin), static_cast<Index>(slab[1].begin),
                static_cast<Index>(slab[2].begin)},
        channel_step_(static_cast<Index>(shape.channels)),
        width_step_(static_cast<Index>(shape.width)),
        channels_last_(work.layout == Layout::channels_last),
        tasks_(work.batch * channels_.divisor() * depth_.divisor() * height_.divisor() *
               width_.divisor()) {}

  TILEFOLD_HOST_DEVICE int64_t tasks() const { return tasks_; }

  // The task's first result.
  TILEFOLD_HOST_DEVICE Point<Index> locate(int64_t task) const {
    auto rest = static_cast<Index>(task);
    Point<Index> point{};
    if (channels_last_) point.channel = channels_.peel(rest) * channel_step_;
    point.x = origin_[2] + width_.peel(rest) * width_step_;
    point.y = origin_[1] + height_.peel(rest);
    point.z = origin_[0] + depth_.peel(rest);
    if (!channels_last_) point.channel = channels_.peel(rest) * channel_step_;
    point.sample = rest;
    return point;
  }

 private:
  Divider<Index> channels_, depth_, height_, width_;
  std::array<Index, kMaxSpatialAxes> origin_;
  Index channel_step_, width_step_;
  bool channels_last_;
  int64_t tasks_;
};

// A tensor. Offsets count elements; a pack's must be a multiple of its lanes.
template <class Element, class Index>
struct TaskView {
  std::byte* data;
  std::array<Index, 5> strides;

  TILEFOLD_HOST_DEVICE Index plane(const Point<Index>& point) const {
    return point.sample * strides[0] + point.channel * strides[1];
  }
  TILEFOLD_HOST_DEVICE Index offset(const Point<Index>& point) const {
    return plane(point) + point.z * strides[2] + point.y * strides[3] + point.x * strides[4];
  }

  template <int kLanes>
  TILEFOLD_HOST_DEVICE Pack<Element, kLanes> load_pack(Index offset) const {
    return read<Pack<Element, kLanes>>(address(offset), is_aligned());
  }
  template <int kLanes>
  TILEFOLD_HOST_DEVICE void store_pack(Index offset, const Pack<Element, kLanes>& pack) const {
    write(address(offset), is_aligned(), pack);
  }
  TILEFOLD_HOST_DEVICE Element load(Index offset) const { return load_pack<1>(offset).lanes[0]; }
  TILEFOLD_HOST_DEVICE void store(Index offset, Element value) const {
    store_pack<1>(offset, {{value}});
  }

 private:
  TILEFOLD_HOST_DEVICE std::byte* address(Index offset) const {
    return data + offset * static_cast<std::ptrdiff_t>(sizeof(Element));
  }
  TILEFOLD_HOST_DEVICE bool is_aligned() const {
    return !kIsWide<Index> || reinterpret_cast<std::uintptr_t>(data) % sizeof(Element) == 0;
  }
};

}  // namespace tilefold::portable
