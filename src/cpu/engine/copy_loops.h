// What the copier hands to its loops: those of copy_bits.cc, or those of copy_lanes.cc.
#pragma once

#include <array>

#include "cpu/engine/copier.h"

namespace tilefold::cpu {

// The axes are in the order of the destination, innermost first, and merged where they can be.
// Those past `axis_count` have the extent 1.
struct Copy {
  void add(const CopyAxis& axis) {
    if (axis.extent != 1) axes.at(axis_count++) = axis;
  }

  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  int64_t element_bytes = 0;  // Of the source.
  std::array<CopyAxis, kMaxCopyAxes> axes{};
  int axis_count = 0;
};

inline CopyAxis take_axis(Copy& copy, int index) {
  if (index >= copy.axis_count) return {};
  const CopyAxis taken = copy.axes[index];
  for (--copy.axis_count; index < copy.axis_count; ++index) copy.axes[index] = copy.axes[index + 1];
  copy.axes[copy.axis_count] = {};
  return taken;
}

// Counts through the positions of a copy's axes, the first one fastest.
class Odometer {
 public:
  // It leaves out the axes before `first`.
  explicit Odometer(const Copy& copy, int first = 0) : copy_(copy), first_(first) {}

  // False after the last.
  [[gnu::always_inline]] bool advance() {
    for (int index = first_; index < copy_.axis_count; ++index) {
      const CopyAxis& axis = copy_.axes[index];
      const bool carries = ++digits_[index] == axis.extent;
      from += (carries ? 1 - axis.extent : 1) * axis.from;
      to += (carries ? 1 - axis.extent : 1) * axis.to;
      if (!carries) return true;
      digits_[index] = 0;
    }
    return false;
  }

  int64_t from = 0;
  int64_t to = 0;

 private:
  const Copy& copy_;
  int first_;
  std::array<int64_t, kMaxCopyAxes> digits_{};
};

Copier::Loops bit_loops(Target target);
Copier::Loops lane_loops(Target target, DType dtype, bool widens);

}  // namespace tilefold::cpu
