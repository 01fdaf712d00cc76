// A rectangle of pixels in a tensor or in scratch.
#pragma once

#include <cstdint>
#include <cstdlib>

#include "ops/integers.h"
#include "tilefold/plan.h"

namespace tilefold::cpu::image {

inline constexpr int64_t kSlackBytes = 64;

// Strides are in bytes, and of any sign. For 100 pixels in a row:
//
//                              row_stride   pixel_stride   channel_stride
//   RGB, interleaved           300          3              1
//   RGB in Pillow's memory     400          4              1
//   BGR seen as RGB            300          3              -1
//   RGB, planar, in scratch    300          1              100
struct Patch {
  std::uint8_t* data = nullptr;
  int64_t rows = 0;
  int64_t width = 0;
  int64_t channels = 0;
  int64_t row_stride = 0;
  int64_t pixel_stride = 0;
  int64_t channel_stride = 0;
  const int32_t* row_list = nullptr;  // If there is one, the patch has only these rows of `data`.
  bool has_slack = false;             // A load may run `kSlackBytes` past a row.

  static Patch in_scratch(void* scratch, int64_t rows, int64_t width, int64_t channels,
                          bool is_planar) {
    return {.data = static_cast<std::uint8_t*>(scratch),
            .rows = rows,
            .width = width,
            .channels = channels,
            .row_stride = width * channels,
            .pixel_stride = is_planar ? 1 : channels,
            .channel_stride = is_planar ? width : 1,
            .has_slack = true};
  }

  std::uint8_t* row(int64_t y) const {
    return data + (row_list != nullptr ? row_list[y] : y) * row_stride;
  }

  Patch part(Range some_rows, Range columns) const {
    Patch part = *this;
    part.rows = some_rows.size();
    part.width = columns.size();
    part.data += columns.begin * pixel_stride;
    if (row_list != nullptr) {
      part.row_list += some_rows.begin;
    } else {
      part.data += some_rows.begin * row_stride;
    }
    return part;
  }

  Patch some_channels(int64_t first, int64_t count) const {
    Patch part = *this;
    part.data += first * channel_stride;
    part.channels = count;
    return part;
  }

  Patch mirrored() const {
    Patch mirror = *this;
    mirror.data += (width - 1) * pixel_stride;
    mirror.pixel_stride = -pixel_stride;
    return mirror;
  }

  // A row is one stretch of memory, with each pixel's channels in order.
  bool is_interleaved(int64_t element_bytes = 1) const {
    return pixel_stride == channels * element_bytes &&
           (channels == 1 || channel_stride == element_bytes);
  }
  // A row of each channel is one stretch of memory.
  bool is_planar(int64_t element_bytes = 1) const { return pixel_stride == element_bytes; }

  // From a pixel's first channel to its lowest byte, and from that to one past its highest.
  int64_t lowest_byte() const { return lesser((channels - 1) * channel_stride, 0); }
  int64_t pixel_bytes() const { return (channels - 1) * std::abs(channel_stride) + 1; }
  int64_t row_bytes() const { return (width - 1) * std::abs(pixel_stride) + pixel_bytes(); }
};

}  // namespace tilefold::cpu::image
