// Checks the options of `resize_image` and `preprocess`, and works out their sizes.
#include "ops/image.h"

#include <algorithm>
#include <cmath>

#include "ops/describe.h"
#include "ops/elements.h"
#include "ops/operand_list.h"
#include "ops/options.h"

namespace tilefold {
namespace {

using Sides = std::array<int64_t, 2>;  // Height and width.

// The part of an axis that is resized.
struct Span {
  double start;
  double length;
};
using Spans = std::array<Span, 2>;

int64_t checked_side(const Work& work, std::string_view argument, double side) {
  if (!(side >= 1 && side <= real(kMaxImageSide))) {
    fail(work.operator_name, "{} must be from 1 to 2^20 pixels, got {:.0f}", argument, side);
  }
  return static_cast<int64_t>(side);
}

Sides checked_sides(const Work& work, std::string_view argument, const Extents& sides) {
  return {checked_side(work, argument, real(sides[0])),
          checked_side(work, argument, real(sides[1]))};
}

void read_image_shape(const Problem& problem, Work& work) {
  work.takes = ElementTypes::any;  // Each operator has a check of its own.
  read_input_shape(problem, work);
  if (work.source_channels < 1 || work.source_channels > kMaxImageChannels) {
    fail(work.operator_name,
         "an image has 1 to 4 channels, but {} has {}; is channel_axis the right one?",
         to_string(problem.input_shape), work.source_channels);
  }
  checked_sides(work, "each side of the image", {work.source_size[1], work.source_size[2]});
  if (work.direction == Direction::backward) {
    fail(work.operator_name, "has no backward pass; interpolate has one");
  }
}

void check_library(const ResizeImage& options, const Work& work) {
  const std::string_view name = work.operator_name;
  const std::string_view mode = names_of(options.mode)[static_cast<std::size_t>(options.mode)];
  const bool is_nearest = options.mode == ImageFilter::nearest;
  const bool has_torch_options = options.align_corners || options.scale_factor.given();
  if (has_torch_options && (options.like != ImageLibrary::torch || is_nearest)) {
    fail(name, "align_corners and scale_factor are for PyTorch's filters");
  }
  if (options.like != ImageLibrary::torch) {
    if (options.antialias || is_nearest) return;
    fail(name, "Pillow has no {} without antialias; PyTorch has, with like=\"torch\"", mode);
  }
  if (options.box.size() != 0)
    fail(name, "PyTorch takes no box; slice the image, or be like Pillow");
  if (options.mode == ImageFilter::box || options.mode == ImageFilter::hamming) {
    fail(name, "PyTorch has no mode {}; Pillow has", mode);
  }
  if (options.mode == ImageFilter::lanczos && !options.antialias) {
    fail(name, "PyTorch has no lanczos without antialias");
  }
}

// Pillow keeps a box, and its length, in float32.
Span span_of(const Reals& box, int axis, const Work& work) {
  const double side = real(work.source_size[1 + axis]);
  if (box.size() == 0) return {0, side};
  if (box.size() != 4) {
    fail(work.operator_name, "box must be (left, top, right, bottom), got {} numbers", box.size());
  }
  const auto first = static_cast<float>(box[1 - axis]);
  const auto last = static_cast<float>(box[3 - axis]);
  if (!(first >= 0 && first < last && last <= side)) {
    fail(work.operator_name,
         "box must be (left, top, right, bottom), not empty and within (0, 0, {}, {}); got ({}, "
         "{}, {}, {})",
         work.source_size[2], work.source_size[1], box[0], box[1], box[2], box[3]);
  }
  return {first, last - first};
}

Spans spans_of(const Reals& box, const Work& work) {
  return {span_of(box, 0, work), span_of(box, 1, work)};
}

// The longer side is rounded down, as in torchvision.
Sides resized_sides(const ResizeImage& options, const Spans& spans, const Work& work) {
  if (options.size.given() == options.shorter_side.has_value()) {
    fail(work.operator_name, "give either size or shorter_side, got {}",
         options.size.given() ? "both" : "neither");
  }
  if (options.size.given()) return checked_sides(work, "size", options.size);
  const int64_t side = checked_side(work, "shorter_side", real(*options.shorter_side));
  const int longer = spans[0].length >= spans[1].length ? 0 : 1;
  Sides sides{side, side};
  if (spans[0].length == spans[1].length) return sides;
  sides[longer] =
      checked_side(work, "the longer side",
                   std::floor(real(side) * spans[longer].length / spans[1 - longer].length));
  return sides;
}

double step_of(const ResizeImage& options, int axis, Span span, int64_t side, const Work& work) {
  if (options.like == ImageLibrary::torch && span.length == real(side)) return 1;
  if (options.align_corners) return side > 1 ? (span.length - 1) / real(side - 1) : 0;
  if (!options.scale_factor.given()) return span.length / real(side);
  const double factor = options.scale_factor[axis];
  if (std::floor(factor * span.length) != real(side)) {
    fail(work.operator_name, "the output size is not the one that the scale factors give");
  }
  return 1 / factor;
}

// Describes the whole resize, with nothing cropped.
ImageResize& describe_resize(const ResizeImage& options, const Spans& spans, const Sides& sides,
                             Work& work) {
  check_library(options, work);
  ImageResize& resize = work.kind.emplace<ImageResize>();
  for (int axis = 0; axis < 2; ++axis) {
    ImageAxis& described = axis == 0 ? resize.height : resize.width;
    described = {.filter = options.mode,
                 .like = options.like,
                 .antialias = options.antialias,
                 .align_corners = options.align_corners,
                 .input_size = work.source_size[1 + axis],
                 .resized_size = sides[axis],
                 .start = spans[axis].start,
                 .step = step_of(options, axis, spans[axis], sides[axis], work),
                 .kept = {0, sides[axis]}};
    work.result_size[1 + axis] = sides[axis];
  }
  // Pillow 13 compares the sizes of the whole image, whatever the box.
  const int64_t lost_rows = work.source_size[1] - sides[0];
  const int64_t lost_columns = work.source_size[2] - sides[1];
  resize.height_first =
      options.like == ImageLibrary::pillow && lost_rows > greater(2 * lost_columns, 0);
  return resize;
}

// As in torchvision, half a pixel to crop is rounded to even, and half a pixel to pad goes last.
void centre(ImageAxis& axis, int64_t side) {
  const int64_t excess = axis.resized_size - side;
  if (excess < 0) {
    axis.result_origin = -excess / 2;
  } else {
    const int64_t first = excess / 2 + (excess % 4 == 3 ? 1 : 0);
    axis.kept = {first, first + side};
  }
}

Sides fitted_inside(const Sides& frame, const Spans& spans) {
  const double zoom = std::min(real(frame[0]) / spans[0].length, real(frame[1]) / spans[1].length);
  return {greater(std::llrint(spans[0].length * zoom), 1),
          greater(std::llrint(spans[1].length * zoom), 1)};
}

double for_channel(const Work& work, std::string_view argument, const Reals& values, int channel) {
  if (values.size() != 1 && values.size() != work.source_channels) {
    fail(work.operator_name, "{} has {} values, but the image has {} channels", argument,
         values.size(), work.source_channels);
  }
  const double value = values[values.size() == 1 ? 0 : channel];
  if (!std::isfinite(value)) fail(work.operator_name, "{} must be finite, got {}", argument, value);
  return value;
}

void describe_normalization(const Preprocess& options, const Work& work, ImageResize& resize) {
  for (int channel = 0; channel < work.source_channels; ++channel) {
    const double deviation = for_channel(work, "std", options.std, channel);
    if (deviation == 0) fail(work.operator_name, "std must not be 0");
    resize.scale[channel] = 1 / (255 * deviation);
    resize.bias[channel] = (0 - for_channel(work, "mean", options.mean, channel)) / deviation;
  }
}

void cut_out(Range region, ImageAxis& axis, int64_t& source_size) {
  const int64_t offset = axis.kept.begin - axis.result_origin;
  const int64_t first = clamped(region.begin + offset, axis.kept.begin, axis.kept.end);
  axis.kept = {first, clamped(region.end + offset, first, axis.kept.end)};
  axis.result_origin = clamped(first - offset - region.begin, 0, region.size());
  const Range inputs = axis.kept.size() > 0 ? axis.inputs_of(axis.kept) : Range{0, 1};
  axis.source_origin = inputs.begin;
  source_size = inputs.size();
}

}  // namespace

void describe(const ResizeImage& options, const Problem& problem, Work& work) {
  read_image_shape(problem, work);
  if (work.dtype != DType::uint8) {
    fail<TypeError>(work.operator_name, "takes uint8 pixels, got {}; interpolate takes floats",
                    name_of(work.dtype));
  }
  const int64_t channels = work.source_channels;
  if (options.alpha && channels % 2 != 0) {
    fail(work.operator_name, "alpha needs 2 or 4 channels, but the image has {}", channels);
  }
  if (options.unused_channel && (channels != 4 || options.alpha)) {
    fail(work.operator_name, "unused_channel needs 4 channels and no alpha");
  }
  const Spans spans = spans_of(options.box, work);
  ImageResize& resize = describe_resize(options, spans, resized_sides(options, spans, work), work);
  const auto is_untouched = [](const ImageAxis& axis) {
    return axis.only_shifts() && axis.resized_size == axis.input_size;
  };
  resize.premultiplies = options.alpha && options.mode != ImageFilter::nearest &&
                         !(is_untouched(resize.height) && is_untouched(resize.width));
  resize.unused_channel = options.unused_channel;
}

void describe(const Preprocess& options, const Problem& problem, Work& work) {
  const std::string_view name = work.operator_name;
  read_image_shape(problem, work);
  if (!is_float(work.dtype)) {
    fail<TypeError>(name, "dtype must be float16, bfloat16, float32 or float64, got {}",
                    name_of(work.dtype));
  }
  ResizeImage first{.size = options.size,
                    .mode = options.mode,
                    .shorter_side = options.shorter_side,
                    .box = options.box,
                    .like = options.like,
                    .antialias = options.antialias};
  if (options.pad) {
    if (!options.size.given()) fail(name, "pad needs size, inside which it keeps the proportions");
    if (options.crop.given()) fail(name, "give either crop or pad: each sets the result's size");
    if (*options.pad < 0 || *options.pad > UINT8_MAX) {
      fail(name, "pad must be a grey level from 0 to 255, got {}", *options.pad);
    }
  }
  if (!options.size.given() && !options.shorter_side && options.box.size() == 0) {
    first.size = {work.source_size[1], work.source_size[2]};
  }
  const Spans spans = spans_of(options.box, work);
  const Sides sides = resized_sides(first, spans, work);
  const Sides frame = options.crop.given() ? checked_sides(work, "crop", options.crop) : sides;
  ImageResize& resize =
      describe_resize(first, spans, options.pad ? fitted_inside(frame, spans) : sides, work);
  centre(resize.height, frame[0]);
  centre(resize.width, frame[1]);
  work.result_size = {1, frame[0], frame[1]};
  resize.fill = static_cast<std::uint8_t>(options.pad.value_or(0));
  resize.flips = options.flip;
  describe_normalization(options, work, resize);
}

void adopt(Preprocess& /*options*/, std::span<const NamedTensor> tensors, Problem& problem) {
  if (const ConstTensorView* output = find_tensor(tensors, kOutput)) problem.dtype = output->dtype;
}

void cut_out(ImageResize& resize, const Region& region, Work& work) {
  const auto& [depth, rows, columns] = region;
  const int64_t width = work.result_size[2];
  cut_out(rows, resize.height, work.source_size[1]);
  cut_out(resize.flips ? Range{width - columns.end, width - columns.begin} : columns, resize.width,
          work.source_size[2]);
  work.source_origin = {0, resize.height.source_origin, resize.width.source_origin};
}

}  // namespace tilefold
