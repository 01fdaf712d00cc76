// Copying between two arrays of any strides, in vectors wherever the strides allow it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/engine/target.h"

namespace tilefold::cpu {

// Reversing the channels of 100 RGB pixels is {{100, 3, 3}, {3, -1, 1}}, from the first blue byte.
struct StridedCopy {
  struct CopyAxis {
    int64_t count = 1;
    int64_t from_stride = 0;  // In bytes.
    int64_t to_stride = 0;
  };
  static constexpr int kMaxAxes = 8;

  void add(const CopyAxis& axis) {
    if (axis.count != 1) axes.at(axis_count++) = axis;
  }

  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  int64_t element_bytes = 0;
  std::array<CopyAxis, kMaxAxes> axes{};  // In any order. None is empty.
  int axis_count = 0;
};

// Writes only the elements. It may read what lies between elements less than two vectors apart.
// The target must have vectors.
void copy_strided(Target target, const StridedCopy& copy);

}  // namespace tilefold::cpu
