// The scalar half of the `scatter` template: adds a batch of gradients at their places.
//
// Overlapping windows often name the same place, and each such addition must wait for the one
// before. So four *streams* of windows take turns, such as four planes or four rows. Rows share
// places, so each keeps `lag` windows behind the one above. For two rows and a lag of 2, the
// turns would be:
//
//   row 0   1  2  3  5  7  9
//   row 1   4  6  8  10 11 12
//
// Two windows that can share a place are still added in row-major order, which no tiling changes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tilefold::cpu {

inline constexpr int64_t kScatterStreams = 4;

struct AddingCall {
  const std::byte* gradients;
  const int32_t* places;  // -1 for a gradient that adds nothing.
  int64_t count;
  std::byte* sums;
  double* wide_sums;      // Only for `add_sparsely`.
  int64_t stream_length;  // 0 for a single stream.
  int64_t lag;            // At most a third of that.
  // Where the next batch is likely to read. Adding leaves the memory bus idle, so it fetches them.
  const int64_t* next_indices;
  const std::byte* next_gradients;
};

using Adder = void (*)(const AddingCall&);

// Gradients are floats, or doubles if `gradient_bytes` is 8.
Adder adder_for(int64_t gradient_bytes, int64_t sum_bytes);
// Adds in float64 where there are far fewer windows than places, and so without clearing or
// rounding all the places: `sums` are floats, and a wide sum counts only where its float is not 0.
void add_sparsely(const AddingCall& call);
// For windows that do not overlap, whose gradients are only moved, whatever their type.
Adder mover_for(int64_t gradient_bytes);

}  // namespace tilefold::cpu
