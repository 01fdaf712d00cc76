// The inner loops of an image's resize: one set for each vector target, and a scalar one.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/engine/target.h"
#include "cpu/kernels/image/patch.h"
#include "cpu/kernels/image/tables.h"

namespace tilefold::cpu::image {

// A pass along one axis. Both patches have the same size on the other.
struct Pass {
  const WindowTable& table;
  Range positions;      // Of the result.
  int64_t first_input;  // Of the source.
  Patch source;
  Patch result;
  std::byte* scratch;
  Patch next;  // The width's pass fetches these rows into the cache as it reads the source.
};

// Along the width, vectors take their pixels from loads of this size.
inline constexpr int64_t kBlockBytes = 16;
constexpr int64_t pixels_per_block(int64_t channels) {
  return channels > 2 ? 4 : kBlockBytes / channels;
}
// So many results of each row wait in scratch, and are written together.
inline constexpr int64_t kPendingPixels = 16;

// How many vectors of rows go through the width's pass together, so that about four sums are open.
constexpr int64_t row_vectors(int64_t channels) { return channels > 2 ? 1 : 4 / channels; }

// How many inputs of those rows are transposed at a time: what fits the first-level cache, but
// enough that the overlap from one time to the next is a small part.
constexpr int64_t transposed_inputs(const WindowTable& table, int64_t lanes, int64_t width) {
  return round_up(lesser(greater(2560 / lanes, 4 * table.longest), width), 2) + 2 * kBlockBytes;
}
constexpr int64_t pending_bytes(int64_t lanes) { return kPendingPixels * 4 * lanes * 4; }
constexpr int64_t width_scratch_bytes(int64_t transposed, int64_t lanes) {
  return pending_bytes(lanes) + transposed / 2 * 4 * lanes * 4;
}

struct Primitives {
  int64_t lanes = 0;  // Of 32 bits; 0 for the scalar set.

  // The rows that `resize_width` takes at most.
  int64_t band_rows(int64_t channels) const { return greater(lanes * row_vectors(channels), 1); }

  // Rough: it only tells vectors from scalars, and how many cores are worth waking. Reading and
  // writing a value costs about as much as 4 taps.
  double cost_ns(double values, int64_t taps) const {
    return values * static_cast<double>(taps + 4) * (lanes > 0 ? 0.02 : 1);
  }

  // The source passes `suits_width_pass`. The result's channels are adjacent, and a byte between
  // its pixels becomes 0.
  void (*resize_width)(const Pass&) = nullptr;
  // Both patches are interleaved.
  void (*resize_height)(const Pass&) = nullptr;
  void (*copy)(const Patch& from, const Patch& to) = nullptr;
  // Both work in place, on interleaved pixels whose last channel is alpha.
  void (*premultiply)(const Patch&) = nullptr;
  void (*unpremultiply)(const Patch&) = nullptr;
  // to = from * scale + bias, by channel.
  void (*normalize)(const Patch& from, const double* scale, const double* bias, DType dtype,
                    const Patch& to) = nullptr;
};

inline bool suits_width_pass(const Patch& source) {
  return source.pixel_bytes() <= source.pixel_stride &&
         source.pixel_stride * pixels_per_block(source.channels) <= kBlockBytes &&
         (source.has_slack || source.row_bytes() >= kBlockBytes);
}

// The scalar loops take any strides, so the vector ones leave to them what is left over.
const Primitives& scalar_primitives();
Primitives vector_primitives(Target target);

}  // namespace tilefold::cpu::image
