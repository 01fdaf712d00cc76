// The work of `resize_image` and `preprocess`: a resize of 8-bit pixels in the integer arithmetic
// of Pillow or PyTorch, of which some part is kept, placed in the result and normalized.
//
// Each axis is a pass of its own, whose sums are rounded and clipped to 8 bits. So unlike in a
// weighted sum, the order of the passes and the last bit of every weight show in the result.
#pragma once

#include <array>
#include <cstdint>

#include "ops/integers.h"
#include "tilefold/plan.h"

namespace tilefold {

inline constexpr int64_t kMaxImageSide = int64_t{1} << 20;
inline constexpr int kMaxImageChannels = 4;

using Levels = std::array<double, kMaxImageChannels>;  // One for each channel.

// A width of 500 that is resized to 341, and cropped to 224, has a `step` of 1.466 and keeps the
// positions [58, 282). Cropped to 400 instead, it keeps [0, 341) at a `result_origin` of 29.
struct ImageAxis {
  ImageFilter filter = ImageFilter::bicubic;
  ImageLibrary like = ImageLibrary::pillow;
  bool antialias = true;
  bool align_corners = false;
  int64_t input_size = 1;
  int64_t resized_size = 1;
  double start = 0;  // Of the box, in inputs.
  double step = 1;   // Inputs for each resized position.
  Range kept;
  int64_t result_origin = 0;
  // The input at which the source starts. It is positive if the source is only a part, and negative
  // if the inputs are only a `region` of the source.
  int64_t source_origin = 0;

  // Then position i is input `start + i`, and the axis needs no pass.
  bool only_shifts() const;
  // The inputs that these resized positions may read. Both ends grow with the positions.
  Range inputs_of(Range positions) const;
};

// With a side of 14 and a merge of 2, a picture of 28x56 has two blocks, and its patches become
// these rows of the result:
//
//   0 1 4 5
//   2 3 6 7
//
// A row has each channel's 14 * 14 values, `frames` times over.
struct ImagePatches {
  int32_t side = 0;  // 0 if the result is the picture itself.
  int32_t merge = 1;
  int32_t frames = 1;

  int64_t block() const { return side > 0 ? side * merge : 1; }
};

struct ImageResize {
  ImageAxis height;
  ImageAxis width;
  bool height_first = false;
  bool premultiplies = false;   // By the last channel before the passes, and undoes it after.
  bool unused_channel = false;  // The last of four, which a pass may set to 0.
  bool flips = false;           // The whole picture, left to right.
  std::uint8_t fill = 0;        // The picture's pixels outside the kept part.
  // Its height and width. It lies at the top left of the result, any rest of which is 0.
  std::array<int64_t, 2> picture{};
  ImagePatches patches;
  // A float result is pixel * scale + bias, by channel.
  Levels scale{};
  Levels bias{};
};

}  // namespace tilefold
