// How a thread reads and writes its lanes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda/lanes/lane_frame.h"
#include "portable/grid.h"

namespace tilefold::portable::lanes {

template <class Element>
using Lanes = std::array<Element, kPackLanes<Element>>;

// With `kPacked`, the lanes are adjacent and aligned; otherwise each has its own start.
template <class Element, int kLanes, bool kPacked>
class LaneView {
 public:
  using Values = std::array<Element, kLanes>;

  LaneView(const LaneFrame& frame, const Strided& tensor)
      : used_lanes_((1U << frame.used_lanes) - 1) {
    if (tensor.data == nullptr) return;
    for (int lane = 0; lane < std::ssize(starts_); ++lane) {
      starts_[lane] = tensor.data + frame.lane_offset(tensor, lane) * int64_t{sizeof(Element)};
    }
    const PerAxis5 framed = frame.strides_of(tensor);
    for (int axis = 0; axis < kAxes; ++axis) strides[axis] = static_cast<int32_t>(framed[axis]);
  }

  TILEFOLD_HOST_DEVICE bool exists() const { return starts_[0] != nullptr; }

  TILEFOLD_HOST_DEVICE int32_t offset(const Point<int32_t>& point) const {
    return point.sample * strides[0] + point.channel * strides[1] + point.z * strides[2] +
           point.y * strides[3] + point.x * strides[4];
  }

  TILEFOLD_HOST_DEVICE Values load(int32_t offset) const {
    Accesses accesses;
    TILEFOLD_UNROLL
    for (int access = 0; access < kAccesses; ++access) {
      accesses[access] = read_only<Access>(address(access, offset));
    }
    return same_bits<Values>(accesses);
  }

  TILEFOLD_HOST_DEVICE void store(int32_t offset, const Values& values) const {
    const auto accesses = same_bits<Accesses>(values);
    TILEFOLD_UNROLL
    for (int access = 0; access < kAccesses; ++access) {
      if (kPacked || access == 0 || (used_lanes_ >> access & 1U) != 0) {
        write(address(access, offset), true, accesses[access]);
      }
    }
  }

  std::array<int32_t, kAxes> strides{};

 private:
  using Access = Pack<Element, kPacked ? kPackLanes<Element> : 1>;
  static constexpr int kAccesses = sizeof(Values) / sizeof(Access);
  using Accesses = std::array<Access, kAccesses>;

  TILEFOLD_HOST_DEVICE std::byte* address(int access, int32_t offset) const {
    std::byte* start = kPacked ? starts_[0] + access * kPackBytes : starts_[kPacked ? 0 : access];
    return start + offset * static_cast<std::ptrdiff_t>(sizeof(Element));
  }

  std::array<std::byte*, kPacked ? 1 : kLanes> starts_{};
  std::uint32_t used_lanes_;  // A bit for each, which a device tests all at once.
};

// The tensors of one launch.
template <class Element, bool kPacked>
struct LaneOperands {
  static constexpr int kLanes = kPackLanes<Element>;
  LaneView<Element, kLanes, kPacked> source, result;
  LaneView<int64_t, kLanes, kPacked> indices;
  // An index of max pooling is this, plus the steps times the source's depth, height and width.
  int32_t first_place;
  std::array<int32_t, kMaxSpatialAxes> place_steps;
};

TILEFOLD_HOST_DEVICE constexpr int32_t least(int32_t a, int32_t b) { return a < b ? a : b; }
TILEFOLD_HOST_DEVICE constexpr int32_t most(int32_t a, int32_t b) { return a > b ? a : b; }

// A run that can be read with any number of taps: those past its end repeat its last source. Even
// an empty run then names a source, whose weight is 0.
struct PaddedRun {
  int32_t first, last;

  TILEFOLD_HOST_DEVICE PaddedRun(int32_t start, int32_t count, int32_t sources)
      : first(least(start, sources - 1)), last(first + most(count - 1, 0)) {}
  TILEFOLD_HOST_DEVICE int32_t source(int32_t tap) const { return least(first + tap, last); }
};

}  // namespace tilefold::portable::lanes
