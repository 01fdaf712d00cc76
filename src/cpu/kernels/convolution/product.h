// The one micro-kernel of transposed convolution: a register-blocked matrix product.
//
//   result[row][column] = start + sum over terms of scalar[row][term] * vector[term][column]
//
// Lanes run along the columns, and each row broadcasts its scalars. Rows lie wherever their offsets
// say, and the terms come in segments, so neither operand is ever copied into a column buffer. With
// inputs as scalars and weights as vectors, lanes run along channels; the other way round, along
// positions. A result's bits depend on its segments alone, not on the block that it falls in.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cpu/engine/target.h"
#include "ops/integers.h"

namespace tilefold::cpu {
class Prefetcher;
}

namespace tilefold::cpu::convolution {

// `count` terms, the first at these offsets from the scalars of each row and from the vectors.
struct Segment {
  int64_t scalar = 0;
  int64_t vector = 0;
  int32_t count = 0;
  bool ends_block = false;  // The registers are added to the results, and start again from 0.
};

// The terms of one sum, in blocks short enough to keep float32's rounding errors small.
class Terms {
 public:
  Terms(int64_t block_length, int64_t scalar_step, int64_t vector_step)
      : block_length_(block_length), scalar_step_(scalar_step), vector_step_(vector_step) {}

  void clear() {
    segments_.clear();
    in_block_ = 0;
  }
  void add(int64_t scalar, int64_t vector, int64_t count) {
    for (int64_t done = 0; done < count; done += block_length_) {
      const int64_t length = lesser(count - done, block_length_);
      if (in_block_ + length > block_length_) {
        segments_.back().ends_block = true;
        in_block_ = 0;
      }
      Segment& segment = segments_.emplace_back();
      segment.scalar = scalar + done * scalar_step_;
      segment.vector = vector + done * vector_step_;
      segment.count = static_cast<int32_t>(length);
      in_block_ += length;
    }
  }

  Terms without_segments() const { return {block_length_, scalar_step_, vector_step_}; }
  std::span<const Segment> segments() const { return segments_; }
  // From one term of a segment to the next.
  int64_t scalar_step() const { return scalar_step_; }
  int64_t vector_step() const { return vector_step_; }

 private:
  int64_t block_length_;
  int64_t scalar_step_;
  int64_t vector_step_;
  std::vector<Segment> segments_;
  int64_t in_block_ = 0;
};

// All offsets and steps count elements.
template <class Lane>
struct Product {
  const Terms* terms = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  const Lane* scalars = nullptr;
  const int64_t* scalar_rows = nullptr;
  const Lane* vectors = nullptr;  // Read in whole vectors, so past the last column.
  Lane* results = nullptr;
  const int64_t* result_rows = nullptr;
  // A vector of starting values lies at start + row * start_row_step + column * start_column_step.
  // Null adds to what the results hold.
  const Lane* start = nullptr;
  int64_t start_row_step = 0;
  int64_t start_column_step = 0;
  Prefetcher* ahead = nullptr;  // Advanced by 1 for each multiply-add of a vector.
};

template <class Lane>
struct Multipliers {
  void (*broadcast)(const Product<Lane>&);
  // For depthwise layers: each column has its own scalar, next in memory to its neighbour's.
  void (*elementwise)(const Product<Lane>&);
  // The same two for any number of terms: they total the blocks in float64, and round once.
  void (*long_broadcast)(const Product<Lane>&);
  void (*long_elementwise)(const Product<Lane>&);
};

// For float and double, and any target but `scalar`.
template <class Lane>
Multipliers<Lane> multipliers_for(Target target);
template <>
Multipliers<float> multipliers_for(Target target);
template <>
Multipliers<double> multipliers_for(Target target);

// The shapes of the register blocks.
inline constexpr int kMaxBlockVectors = 4;
inline constexpr int kMaxBlockRows = 8;  // Each takes a general register.

constexpr int vector_registers(Target target) { return target == Target::avx2 ? 16 : 32; }

// Beside the sums there must be room for a term's vectors and one scalar.
constexpr int64_t block_rows(int registers, int64_t vectors) {
  return lesser(kMaxBlockRows, (registers - vectors - 1) / vectors);
}

// The widest block that has this many rows, or else the six that keep loads well below FMAs.
constexpr int64_t block_vectors(int registers, int64_t rows) {
  int64_t vectors = kMaxBlockVectors;
  while (block_rows(registers, vectors) < lesser(rows, 6)) --vectors;
  return vectors;
}

}  // namespace tilefold::cpu::convolution
