// A side that lies on a whole number or a half is rounded by the error of its float64 operations,
// so these have the order of the libraries' own.
#include "ops/image_sizes.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "ops/messages.h"

namespace tilefold {
namespace {

int64_t checked_side(const Work& work, std::string_view argument, double side) {
  if (!(side >= 1 && side <= real(kMaxImageSide))) {
    fail(work.operator_name, "{} must be from 1 to 2^20 pixels, got {:.0f}", argument, side);
  }
  return static_cast<int64_t>(side);
}

Range inputs_in_region(const Reals& region, int axis, const Work& work) {
  const int64_t side = work.source_size[1 + axis];
  if (region.size() == 0) return {0, side};
  const double first = region[axis];
  const double end = first + region[2 + axis];
  if (region.size() != 4 || !std::ranges::all_of(region, is_whole) || first < 0 || !(first < end) ||
      end > real(side)) {
    fail(work.operator_name,
         "region must be (top, left, height, width) in whole pixels, not empty and within the "
         "image's {}x{}; got {}",
         work.source_size[1], work.source_size[2], to_string(region));
  }
  return {static_cast<int64_t>(first), static_cast<int64_t>(end)};
}

struct SideLengths {
  double shorter;
  double longer;
};

SideLengths scaled_as_torchvision(const ResizeImage& options, SideLengths old) {
  SideLengths sides = old;
  if (options.shorter_side) {
    const double shorter = real(*options.shorter_side);
    sides = {shorter,
             old.shorter == old.longer ? shorter : std::floor(shorter * old.longer / old.shorter)};
    if (!options.longer_side || sides.longer <= real(*options.longer_side)) return sides;
  }
  const double longer = real(*options.longer_side);
  return {std::floor(longer * sides.shorter / sides.longer), longer};
}

// A longer side alone is SAM's rule, and both sides are DETR's.
SideLengths scaled_as_transformers(const ResizeImage& options, SideLengths old) {
  if (!options.longer_side) return scaled_as_torchvision(options, old);
  const double most = real(*options.longer_side);
  if (!options.shorter_side) return {std::floor(old.shorter * (most / old.longer) + 0.5), most};
  double exact = real(*options.shorter_side);
  if (old.longer / old.shorter * exact > most) exact = most * old.shorter / old.longer;
  const double shorter = std::nearbyint(exact);
  return {shorter,
          std::floor(shorter == old.shorter ? old.longer : exact * old.longer / old.shorter)};
}

}  // namespace

std::string to_string(const Reals& values) {
  return fmt::format("({})", fmt::join(values.begin(), values.end(), ", "));
}

Sides checked_sides(const Work& work, std::string_view argument, const Extents& sides) {
  return {checked_side(work, argument, real(sides[0])),
          checked_side(work, argument, real(sides[1]))};
}

Spans spans_of(const ResizeImage& options, const Work& work) {
  const Reals& box = options.box;
  Spans spans;
  for (int axis = 0; axis < 2; ++axis) {
    const Range inputs = inputs_in_region(options.region, axis, work);
    spans[axis] = {inputs, 0, real(inputs.size())};
  }
  if (box.size() == 0) return spans;
  if (box.size() != 4) {
    fail(work.operator_name, "box must be (left, top, right, bottom), got {} numbers", box.size());
  }
  for (int axis = 0; axis < 2; ++axis) {
    // Pillow keeps a box, and its length, in float32.
    const auto first = static_cast<float>(box[1 - axis]);
    const auto last = static_cast<float>(box[3 - axis]);
    if (!(first >= 0 && first < last && last <= spans[axis].length)) {
      fail(work.operator_name,
           "box must be (left, top, right, bottom), not empty and within (0, 0, {}, {}); got {}",
           spans[1].inputs.size(), spans[0].inputs.size(), to_string(box));
    }
    spans[axis].start = first;
    spans[axis].length = last - first;
  }
  return spans;
}

Sides resized_sides(const ResizeImage& options, ImageRounding rounding, const Spans& spans,
                    const Work& work) {
  if (options.size.given() == (options.shorter_side || options.longer_side)) {
    fail(work.operator_name, "give either size or {}, got {}",
         options.longer_side ? "longer_side" : "shorter_side",
         options.size.given() ? "both" : "neither, and no longer_side");
  }
  if (options.size.given()) return checked_sides(work, "size", options.size);
  checked_side(work, "shorter_side", real(options.shorter_side.value_or(1)));
  checked_side(work, "longer_side", real(options.longer_side.value_or(1)));
  const int longer = spans[0].length > spans[1].length ? 0 : 1;
  const SideLengths old{spans[1 - longer].length, spans[longer].length};
  const SideLengths scaled = rounding == ImageRounding::transformers
                                 ? scaled_as_transformers(options, old)
                                 : scaled_as_torchvision(options, old);
  Sides sides;
  sides[longer] = checked_side(work, "the longer side", std::max(scaled.longer, 1.0));
  sides[1 - longer] = greater(static_cast<int64_t>(scaled.shorter), 1);
  return sides;
}

// Qwen2-VL's rule: the nearest multiples; or if those miss the area, rounded towards its inside.
Sides sides_in_area(const Preprocess& options, int64_t block, const Sides& sides,
                    const Work& work) {
  const bool has_area = options.area.size() > 0;
  if (options.size.given()) {
    if (has_area) fail(work.operator_name, "give either size or area, got both");
    if (sides[0] % block == 0 && sides[1] % block == 0) return sides;
    fail(work.operator_name, "size must be whole blocks of patches, so multiples of {}; got {}x{}",
         block, sides[0], sides[1]);
  }
  const double fewest = has_area ? options.area[0] : 0;
  const double most = has_area ? options.area[1] : HUGE_VAL;
  if (has_area && !(options.area.size() == 2 && fewest >= 0 && fewest <= most && most >= 1)) {
    fail(work.operator_name, "area must be (the fewest pixels, the most), got {}",
         to_string(options.area));
  }
  const double unit = real(block);
  const auto nearest = [&](int axis) { return std::nearbyint(real(sides[axis]) / unit); };
  const double rounded_pixels = nearest(0) * nearest(1) * unit * unit;
  const double pixels = real(sides[0] * sides[1]);
  const auto side = [&](int axis) {
    double blocks = nearest(axis);
    if (rounded_pixels > most) {
      blocks = std::floor(real(sides[axis]) / std::sqrt(pixels / most) / unit);
    } else if (rounded_pixels < fewest) {
      blocks = std::ceil(real(sides[axis]) * std::sqrt(fewest / pixels) / unit);
    }
    return checked_side(work, "each resized side", std::max(blocks, 1.0) * unit);
  };
  return {side(0), side(1)};
}

Sides fitted_inside(const Sides& frame, const Spans& spans) {
  const double zoom = std::min(real(frame[0]) / spans[0].length, real(frame[1]) / spans[1].length);
  return {greater(std::llrint(spans[0].length * zoom), 1),
          greater(std::llrint(spans[1].length * zoom), 1)};
}

// torchvision rounds half a pixel of a crop to even, and transformers down. Half a pixel of padding
// goes last, except in the processors of transformers that resize with Pillow.
int64_t crop_start(const Preprocess& options, int64_t excess) {
  if (options.rounding == ImageRounding::torchvision) return excess / 2 + (excess % 4 == 3 ? 1 : 0);
  return options.like == ImageLibrary::torch ? excess / 2 : floor_divide(excess, 2);
}

}  // namespace tilefold
