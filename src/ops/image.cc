// Checks the options of `resize_image` and `preprocess`, and works out their sizes.
#include "ops/image.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/describe.h"
#include "ops/elements.h"
#include "ops/image_sizes.h"
#include "ops/operand_list.h"
#include "ops/options.h"

namespace tilefold {
namespace {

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
                 .input_size = spans[axis].inputs.size(),
                 .resized_size = sides[axis],
                 .start = spans[axis].start,
                 .step = step_of(options, axis, spans[axis], sides[axis], work),
                 .kept = {0, sides[axis]},
                 .source_origin = -spans[axis].inputs.begin};
    work.result_size[1 + axis] = resize.picture[axis] = sides[axis];
  }
  // Pillow 13 compares the sizes of the whole image, whatever the box.
  const int64_t lost_rows = resize.height.input_size - sides[0];
  const int64_t lost_columns = resize.width.input_size - sides[1];
  resize.height_first =
      options.like == ImageLibrary::pillow && lost_rows > greater(2 * lost_columns, 0);
  return resize;
}

// Keeps these positions of the picture so far. They may reach past its ends.
void keep(Range positions, ImageAxis& axis) {
  const int64_t offset = axis.kept.begin - axis.result_origin;
  const int64_t first = clamped(positions.begin + offset, axis.kept.begin, axis.kept.end);
  axis.kept = {first, clamped(positions.end + offset, first, axis.kept.end)};
  axis.result_origin = clamped(first - offset - positions.begin, 0, positions.size());
}

// Crops or pads the picture around its centre. `start_of(excess)` is where the new one starts.
void centre(const Sides& sides, ImageResize& resize, auto start_of) {
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t first = start_of(resize.picture[axis] - sides[axis]);
    keep({first, first + sides[axis]}, axis == 0 ? resize.height : resize.width);
  }
  resize.picture = sides;
}

void check_pad(const Preprocess& options, const Work& work) {
  if (!options.pad) return;
  if (!options.size.given() && !options.crop.given()) {
    fail(work.operator_name, "pad needs size, inside which it keeps the proportions, or crop");
  }
  if (*options.pad < 0 || *options.pad > UINT8_MAX) {
    fail(work.operator_name, "pad must be a grey level from 0 to 255, got {}", *options.pad);
  }
}

ImagePatches patches_of(const Preprocess& options, const Work& work) {
  const Reals& given = options.patches;
  if (given.size() == 0) return {};
  if (options.crop.given() || options.pad || options.pad_to.given()) {
    fail(work.operator_name, "patches takes the whole resized image, so no crop, pad or pad_to");
  }
  // A tile has whole blocks, and must fit a thread's memory.
  constexpr double kMost = 256;
  const auto is_count = [](double value) {
    return is_whole(value) && value >= 1 && value <= kMost;
  };
  if (given.size() != 3 || !std::ranges::all_of(given, is_count) || given[0] * given[1] > kMost) {
    fail(work.operator_name,
         "patches must be (side, merge, frames): positive whole numbers, with side * merge and "
         "frames at most 256; got {}",
         to_string(given));
  }
  return {static_cast<int32_t>(given[0]), static_cast<int32_t>(given[1]),
          static_cast<int32_t>(given[2])};
}

void describe_result(const Preprocess& options, const ImageResize& resize, Work& work) {
  const auto [height, width] = resize.picture;
  if (const int64_t side = resize.patches.side; side > 0) {
    work.result_size = {1, height / side * (width / side),
                        work.source_channels * resize.patches.frames * side * side};
    work.result_channels = 1;
    work.output_axes = OutputAxes::without_channels;
    return;
  }
  const Sides sides =
      options.pad_to.given() ? checked_sides(work, "pad_to", options.pad_to) : resize.picture;
  if (sides[0] < height || sides[1] < width) {
    fail(work.operator_name, "pad_to is {}x{}, but the image becomes {}x{}, which is larger",
         sides[0], sides[1], height, width);
  }
  work.result_size = {1, sides[0], sides[1]};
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
    const double mean = for_channel(work, "mean", options.mean, channel);
    resize.bias[channel] = (0 - mean) / deviation;
    if (work.dtype == DType::uint8 && (mean != 0 || deviation != 1)) {
      fail(work.operator_name, "uint8 pixels are not normalized; leave out mean and std");
    }
  }
}

// Keeps these positions of the picture, and makes the source only what they read.
void cut_out(Range positions, ImageAxis& axis, int slot, Work& work) {
  keep(positions, axis);
  const Range inputs = axis.kept.size() > 0 ? axis.inputs_of(axis.kept) : Range{0, 1};
  work.source_origin[slot] = inputs.begin - std::exchange(axis.source_origin, inputs.begin);
  work.source_size[slot] = inputs.size();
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
  const Spans spans = spans_of(options, work);
  const Sides sides = resized_sides(options, ImageRounding::torchvision, spans, work);
  ImageResize& resize = describe_resize(options, spans, sides, work);
  const auto is_untouched = [](const ImageAxis& axis) {
    return axis.only_shifts() && axis.resized_size == axis.input_size;
  };
  resize.premultiplies = options.alpha && options.mode != ImageFilter::nearest &&
                         !(is_untouched(resize.height) && is_untouched(resize.width));
  resize.unused_channel = options.unused_channel;
}

void describe(const Preprocess& options, const Problem& problem, Work& work) {
  read_image_shape(problem, work);
  if (!is_float(work.dtype) && work.dtype != DType::uint8) {
    fail<TypeError>(work.operator_name,
                    "dtype must be float16, bfloat16, float32, float64 or uint8, got {}",
                    name_of(work.dtype));
  }
  check_pad(options, work);
  const ImagePatches patches = patches_of(options, work);
  ResizeImage first{.size = options.size,
                    .mode = options.mode,
                    .shorter_side = options.shorter_side,
                    .box = options.box,
                    .like = options.like,
                    .antialias = options.antialias,
                    .region = options.region,
                    .longer_side = options.longer_side};
  const Spans spans = spans_of(first, work);
  if (!first.size.given() && !first.shorter_side && !first.longer_side && first.box.size() == 0) {
    first.size = {spans[0].inputs.size(), spans[1].inputs.size()};
  }
  const Sides sides = sides_in_area(options, patches.block(),
                                    resized_sides(first, options.rounding, spans, work), work);
  const bool fits_inside = options.pad && options.size.given();
  ImageResize& resize =
      describe_resize(first, spans, fits_inside ? fitted_inside(sides, spans) : sides, work);
  centre(sides, resize, [](int64_t excess) { return excess / 2; });
  if (options.crop.given()) {
    centre(checked_sides(work, "crop", options.crop), resize,
           [&](int64_t excess) { return crop_start(options, excess); });
  }
  resize.fill = static_cast<std::uint8_t>(options.pad.value_or(0));
  resize.flips = options.flip;
  resize.patches = patches;
  describe_result(options, resize, work);
  describe_normalization(options, work, resize);
}

void adopt(Preprocess& /*options*/, std::span<const NamedTensor> tensors, Problem& problem) {
  if (const ConstTensorView* output = find_tensor(tensors, kOutput)) problem.dtype = output->dtype;
}

void cut_out(ImageResize& resize, const Region& region, Work& work) {
  const auto [height, width] = resize.picture;
  Range rows{lesser(region[1].begin, height), lesser(region[1].end, height)};
  Range columns{lesser(region[2].begin, width), lesser(region[2].end, width)};
  if (resize.patches.side > 0) {
    if (region[1].size() * region[2].size() != product(work.result_size)) {
      fail(work.operator_name, "with patches, output_region must be the whole output");
    }
    rows = {0, height};
    columns = {0, width};
  }
  cut_out(rows, resize.height, 1, work);
  cut_out(resize.flips ? Range{width - columns.end, width - columns.begin} : columns, resize.width,
          2, work);
  resize.picture = {rows.size(), columns.size()};
}

}  // namespace tilefold
