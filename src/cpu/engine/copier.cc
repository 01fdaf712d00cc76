#include "cpu/engine/copier.h"

#include <cstdlib>

#include "cpu/engine/copy_loops.h"
#include "ops/elements.h"

namespace tilefold::cpu {

Copier Copier::of_bits(Target target, int64_t element_bytes) {
  return {bit_loops(target), element_bytes, element_bytes};
}

Copier Copier::widening(Target target, DType dtype) {
  return {lane_loops(target, dtype, true), size_of(dtype), size_of(sum_dtype(dtype))};
}

Copier Copier::narrowing(Target target, DType dtype) {
  return {lane_loops(target, dtype, false), size_of(sum_dtype(dtype)), size_of(dtype)};
}

void Copier::operator()(const void* from, void* to, std::span<const CopyAxis> axes) const {
  Copy copy{static_cast<const std::byte*>(from), static_cast<std::byte*>(to), from_bytes_};
  for (CopyAxis axis : axes) {
    if (axis.extent == 0) return;
    if (axis.extent == 1) continue;
    if (axis.to < 0) {
      copy.from += (axis.extent - 1) * axis.from * from_bytes_;
      copy.to += (axis.extent - 1) * axis.to * to_bytes_;
      axis = {axis.extent, -axis.from, -axis.to};
    }
    int at = copy.axis_count++;
    for (; at > 0 && copy.axes[at - 1].to > axis.to; --at) copy.axes.at(at) = copy.axes[at - 1];
    copy.axes.at(at) = axis;
  }
  for (int index = copy.axis_count - 1; index > 0; --index) {
    CopyAxis& inner = copy.axes[index - 1];
    if (copy.axes[index].from == inner.extent * inner.from &&
        copy.axes[index].to == inner.extent * inner.to) {
      inner.extent *= take_axis(copy, index).extent;
    }
  }
  loops_(copy);
}

}  // namespace tilefold::cpu
