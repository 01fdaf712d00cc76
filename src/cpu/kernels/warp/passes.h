// The three passes of a warp over its results, in blocks or with the plain body.
#pragma once

#include "cpu/engine/driver.h"
#include "cpu/kernels/warp/block.h"
#include "ops/elements.h"

namespace tilefold::cpu::warp {

// Of the element with this number, in row-major order.
inline Sizes index_in(const WarpBox& box, int64_t number) {
  const int64_t row = number / box[2].size();
  return {box[0].begin + row / box[1].size(), box[1].begin + row % box[1].size(),
          box[2].begin + number % box[2].size()};
}

inline int64_t volume_of(const WarpBox& box) {
  return box[0].size() * box[1].size() * box[2].size();
}

// One pass over some samples of one call.
struct Pass {
  const Work& work;
  const Buffers& buffers;
  const RunOptions& options;
  const WarpCoordinates& coordinates;
  const WarpedArray& array;
  Range samples;
  WarpBox box;  // Of the forward pass's results.
  int64_t cores;

  int64_t channels() const { return work.source_channels; }
  bool has_adjacent_channels() const { return array.tensor.strides[1] == 1; }
  // Then lanes run along the channels.
  bool has_many_channels() const {
    return has_adjacent_channels() && channels() >= 8 && is_float(array.dtype);
  }
};

inline Pass with_array(const Pass& pass, const WarpedArray& array, Range samples,
                       const WarpBox& box) {
  return {pass.work, pass.buffers, pass.options, pass.coordinates, array, samples, box, pass.cores};
}

// What `blocks` has planned. A tile has the axes (samples, depth, height, width, channels).
struct Blocking {
  Target target;
  TileSize tile;
};

// A block is at most this wide. A narrow one reads a compact part of a rotated input.
int64_t widest_block(const Warping& warping);
// The shape of the blocks that a box is cut into.
Sizes block_shape(const Sizes& box, int64_t widest);
// The most channels that a tile may have.
inline constexpr int64_t kMostChannels = 64;

// Reads `array`, and writes the result.
void sample_in_blocks(const Pass& pass, const Blocking& blocking);
void sample_plainly(const Pass& pass);
// Reads the gradient, and overwrites `array` with the input's. A thread has whole planes, and adds
// to each in an order that is always the same.
void scatter_in_blocks(const Pass& pass, const Blocking& blocking);
void scatter_plainly(const Pass& pass);
// Reads the gradient and `array`, and writes the grid's gradient.
void differentiate_in_blocks(const Pass& pass, const Blocking& blocking);
void differentiate_plainly(const Pass& pass);

// What the blocks leave to the plain body.
void differentiate_one(const Pass& pass, int64_t sample, const Sizes& index);
void clear_planes(const WarpedArray& array, int64_t sample, Range channels);

}  // namespace tilefold::cpu::warp
