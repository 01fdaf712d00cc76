// Integers to floats and back, for weighted sums whose vector loops take only floats and uint8.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/engine/target.h"
#include "tilefold/tensor.h"

namespace tilefold::cpu {

// The floats are of `sum_dtype`, and aligned. Both functions go forward, so they also work in
// place: with the integers at the end of the floats' memory for `widen`, and at its start for
// `narrow`.
struct IntegerRows {
  using Convert = void (*)(const std::byte* from, int64_t count, std::byte* to);
  Convert widen = nullptr;
  Convert narrow = nullptr;  // To nearest even, saturated.
};

// For int8, int16, uint16 and int32, on a target with vectors.
IntegerRows integer_rows(Target target, DType dtype);

}  // namespace tilefold::cpu
