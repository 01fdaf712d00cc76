// The sizes of `resize_image` and `preprocess`, rounded as the libraries that they equal do.
#pragma once

#include <array>
#include <cmath>
#include <string>
#include <string_view>

#include "ops/work.h"

namespace tilefold {

using Sides = std::array<int64_t, 2>;  // Height and width.

// The part of an axis that is resized.
struct Span {
  Range inputs;  // The region, or the whole axis.
  double start;  // Of the box, within those.
  double length;
};
using Spans = std::array<Span, 2>;

inline bool is_whole(double value) { return value == std::floor(value); }
// "(1, 2.5)"
std::string to_string(const Reals& values);

Sides checked_sides(const Work& work, std::string_view argument, const Extents& sides);

// From `region` and `box`.
Spans spans_of(const ResizeImage& options, const Work& work);

// From `size`, `shorter_side` and `longer_side`.
Sides resized_sides(const ResizeImage& options, ImageRounding rounding, const Spans& spans,
                    const Work& work);

// Multiples of `block` in about the same proportions, whose product is within `area`.
Sides sides_in_area(const Preprocess& options, int64_t block, const Sides& sides, const Work& work);

// The largest sides within a frame that have the proportions of the spans.
Sides fitted_inside(const Sides& frame, const Spans& spans);

// Where a centred crop starts in an axis that is longer by `excess`, which may be negative.
int64_t crop_start(const Preprocess& options, int64_t excess);

}  // namespace tilefold
