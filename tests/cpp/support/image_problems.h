// Random calls of `ResizeImage` and `Preprocess`, for the tests of the CPU and of CUDA.
#pragma once

#include <functional>

#include "support/numbers.h"
#include "support/plans.h"
#include "tilefold/tilefold.h"

namespace tilefold::test {

// `side()` draws the length of a result.
inline Problem random_image_problem(const Shape& shape, const std::function<int64_t()>& side,
                                    Random& random) {
  const Extents size{random.one_in(8) ? shape[2] : side(), side()};
  const auto like =
      random.pick({ImageLibrary::pillow, ImageLibrary::pillow_12, ImageLibrary::torch});
  const bool is_torch = like == ImageLibrary::torch;
  const auto mode =
      is_torch ? random.pick({ImageFilter::nearest, ImageFilter::bilinear, ImageFilter::bicubic})
               : static_cast<ImageFilter>(random.between(0, 5));
  const bool antialias = !is_torch || random.one_in(2);
  const auto drawn = [&](int64_t least, int64_t most) {
    return static_cast<double>(random.between(least, most));
  };
  Reals region;
  if (random.one_in(3)) {
    const int64_t top = random.between(0, shape[2] - 1);
    const int64_t left = random.between(0, shape[3] - 1);
    region = {drawn(top, top), drawn(left, left), drawn(1, shape[2] - top),
              drawn(1, shape[3] - left)};
  }
  if (random.one_in(3)) {
    const bool alpha = shape[1] % 2 == 0 && random.one_in(2);
    return {ResizeImage{.size = size,
                        .mode = mode,
                        .like = like,
                        .antialias = antialias,
                        .alpha = alpha,
                        .region = region},
            shape, DType::uint8};
  }
  Preprocess steps{.size = size,
                   .mode = mode,
                   .flip = random.one_in(2),
                   .like = like,
                   .antialias = antialias,
                   .region = region};
  if (random.one_in(4)) {
    steps.size = {};
    if (random.one_in(2)) steps.longer_side = side();
    steps.patches = {random.pick({1.0, 3.0, 14.0, 17.0}), drawn(1, 2), drawn(1, 2)};
  } else {
    if (random.one_in(3)) steps.pad = 114;
    if (random.one_in(2)) steps.crop = {side(), side()};
    const Extents& picture = steps.crop.given() ? steps.crop : size;
    if (random.one_in(3))
      steps.pad_to = {picture[0] + random.between(0, 9), picture[1] + random.between(0, 20)};
  }
  if (random.one_in(5)) return {steps, shape, DType::uint8};
  steps.mean = 0.45;
  steps.std = 0.225;
  return {steps, shape, kFloats[random.between(0, 3)]};
}

// Some part of the output. Patches have none but the whole.
inline PerAxis<Range> random_output_region(const Problem& problem, Random& random) {
  const Shape shape = make_plan(problem).output_shape();
  if (shape.size() == 3) return {Range{0, shape[1]}, Range{0, shape[2]}};
  PerAxis<Range> region;
  for (int axis = 2; axis < 4; ++axis) {
    const int64_t first = random.between(0, shape[axis] - 1);
    region.push_back({first, random.between(first + 1, shape[axis])});
  }
  return region;
}

}  // namespace tilefold::test
