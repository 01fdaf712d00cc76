// The copier: moves a box of elements from one set of strides to another, converting on the way.
//
// This is all that kernels know of strides and alignment that do not suit them. Staging a tile,
// packing a weight and writing a result are each one such copy. Reversing the channels of 100 RGB
// pixels has the axes {{100, 3, 3}, {3, -1, 1}}, from the first blue byte.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>

#include "cpu/engine/target.h"
#include "ops/integers.h"
#include "tilefold/tensor.h"

namespace tilefold::cpu {

// The strides count elements.
struct CopyAxis {
  int64_t extent = 1;
  int64_t from = 0;
  int64_t to = 0;
};

inline constexpr int kMaxCopyAxes = 8;
// A transposition of at most this many floats is faster one by one than in vectors.
inline constexpr int64_t kFewElements = 16;

struct Copy;

// The target must have vectors.
class Copier {
 public:
  // Moves elements of 1, 2, 4 or 8 bytes as they are. It may read what lies between elements that
  // are less than two vectors apart.
  static Copier of_bits(Target target, int64_t element_bytes);
  // From a float type, int8, int16, uint16 or int32 to its `sum_dtype`, and back. Integers are
  // rounded to nearest even and saturated. One row of integers may also be converted in place, if
  // they lie at the end of the sums' memory for widening, and at its start for narrowing.
  static Copier widening(Target target, DType dtype);
  static Copier narrowing(Target target, DType dtype);

  // The axes come in any order. Neither pointer need be aligned.
  void operator()(const void* from, void* to, std::span<const CopyAxis> axes) const;
  void operator()(const void* from, void* to, std::initializer_list<CopyAxis> axes) const {
    (*this)(from, to, std::span(axes));
  }

  using Loops = void (*)(Copy& copy);

 private:
  Copier(Loops loops, int64_t from_bytes, int64_t to_bytes)
      : loops_(loops), from_bytes_(from_bytes), to_bytes_(to_bytes) {}

  Loops loops_;
  int64_t from_bytes_;
  int64_t to_bytes_;
};

}  // namespace tilefold::cpu
