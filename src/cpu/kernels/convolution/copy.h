// Copies a box of elements from one set of strides to another, converting on the way.
//
// This is all that convolution knows of element types, layouts and alignment: packing a weight,
// staging an input and writing a tile are each one such copy. Axes that are contiguous on both
// sides are merged, and what remains is copied as rows, transposed in registers, or, when one side
// of the transposition is only a few elements long, interleaved with permutes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "cpu/engine/target.h"
#include "ops/integers.h"
#include "tilefold/tensor.h"

namespace tilefold::cpu::convolution {

// Strides count elements.
struct CopyAxis {
  int64_t extent = 1;
  int64_t from = 0;
  int64_t to = 0;
};

// A transposition of at most this many elements is faster one by one than in vectors.
inline constexpr int64_t kFewElements = 16;

// The three innermost axes of a copy. `first` has the smallest stride in the destination. If the
// source has stride 1 along another axis, that one is `second`.
struct CopyCore {
  CopyAxis first;
  CopyAxis second;
  CopyAxis third;
};

class Copier {
 public:
  using Routine = void (*)(const std::byte* from, std::byte* to, const CopyCore& core);

  Copier(Routine routine, int from_bytes, int to_bytes)
      : routine_(routine), from_bytes_(from_bytes), to_bytes_(to_bytes) {}

  // At most six axes, in any order. Neither pointer need be aligned.
  void operator()(const void* from, void* to, std::initializer_list<CopyAxis> axes) const;

 private:
  Routine routine_;
  int from_bytes_;
  int to_bytes_;
};

struct Copiers {
  Copier widen;   // From the element type to the type of the sums.
  Copier narrow;  // Back again.
};

// For the float types, and any target but `scalar`.
Copiers copiers_for(Target target, DType dtype);

}  // namespace tilefold::cpu::convolution
