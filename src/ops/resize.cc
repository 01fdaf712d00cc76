// Resize: its arguments and output size. The rules are in resize_rules.cc.
#include "ops/resize.h"

#include <algorithm>
#include <cmath>

#include "ops/describe.h"
#include "ops/elements.h"

namespace tilefold {
namespace {

void check_onnx_options(const Interpolate& resize, const Work& work) {
  const OnnxResize& onnx = *resize.onnx;
  if (resize.mode != Mode::nearest && !is_linear(resize.mode) && !is_cubic(resize.mode)) {
    fail(work.operator_name, "ONNX's rules are for the modes nearest, linear and cubic");
  }
  if (resize.align_corners || resize.half_pixel_centers || resize.recompute_scale_factor) {
    fail(work.operator_name,
         "ONNX's rules replace align_corners, half_pixel_centers and recompute_scale_factor");
  }
  if (onnx.coordinate_transformation_mode == OnnxResize::Transformation::tf_crop_and_resize &&
      work.direction == Direction::backward) {
    fail(work.operator_name, "tf_crop_and_resize has no backward pass");
  }
  if (!std::isfinite(onnx.cubic_coeff_a)) {
    fail(work.operator_name, "cubic_coeff_a must be finite, got {}", onnx.cubic_coeff_a);
  }
  constexpr double kFarthestRegion = 1024;
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
    for (const double end : {onnx.roi_start[axis], onnx.roi_end[axis]}) {
      if (!(std::abs(end) <= kFarthestRegion)) {
        fail(work.operator_name, "roi must lie between -1024 and 1024, got {}", end);
      }
    }
  }
}

// The one factor that ONNX's aspect-ratio policy gives all axes, or 0.
double common_factor(const Interpolate& resize, const Work& work) {
  using AspectRatio = OnnxResize::AspectRatio;
  const AspectRatio policy =
      resize.onnx ? resize.onnx->keep_aspect_ratio_policy : AspectRatio::stretch;
  if (policy == AspectRatio::stretch || !resize.size.given()) return 0;
  double common = 0;
  for (int axis = 0; axis < work.spatial_axes; ++axis) {
    const double factor = static_cast<double>(checked(work, "size", resize.size[axis], 1)) /
                          static_cast<double>(work.source_size[slot_of(work, axis)]);
    if (axis == 0 || (factor < common) == (policy == AspectRatio::not_larger)) common = factor;
  }
  return common;
}

ResizeAxis resize_axis(const Interpolate& resize, const Work& work, int axis) {
  const int64_t input = work.source_size[slot_of(work, axis)];
  const double common = common_factor(resize, work);
  if (resize.size.given() && common == 0) {
    return {axis, input, checked(work, "size", resize.size[axis], 1), 0};
  }
  const double factor = common != 0 ? common : resize.scale_factor[axis];
  if (!(factor > 0) || std::isinf(factor)) {
    fail(work.operator_name, "scale_factor must be positive and finite, got {}", factor);
  }
  const double output = std::floor(static_cast<double>(input) * factor + (common != 0 ? 0.5 : 0));
  if (output < 1 || output > static_cast<double>(kMaxExtent)) {
    fail(work.operator_name, "scale_factor {} turns size {} into {}, which is not from 1 to 2^40",
         factor, input, output);
  }
  return {axis, input, static_cast<int64_t>(output), resize.recompute_scale_factor ? 0 : factor};
}

bool takes_antialias(Mode mode) {
  return is_linear(mode) || is_cubic(mode) || mode == Mode::lanczos;
}
bool takes_align_corners(Mode mode) { return mode != Mode::area && mode != Mode::nearest_exact; }

bool any_mode(const Interpolate& resize, bool (*test)(Mode)) {
  for (int axis = 0; axis < greater(resize.modes.axes(), 1); ++axis) {
    if (test(resize.modes.value_or(axis, resize.mode))) return true;
  }
  return false;
}

// With that axis's mode, and only the options that it takes.
Interpolate on_axis(Interpolate resize, int axis) {
  resize.mode = resize.modes.value_or(axis, resize.mode);
  resize.antialias = resize.antialias && takes_antialias(resize.mode);
  resize.align_corners = resize.align_corners && takes_align_corners(resize.mode);
  return resize;
}

}  // namespace

bool is_nearest(const Interpolate& resize) {
  return !any_mode(resize, [](Mode mode) { return !is_nearest(mode); });
}

void check_options(const Interpolate& resize, const Work& work) {
  if (resize.size.given() == resize.scale_factor.given()) {
    fail(work.operator_name, "give either size or scale_factor, got {}",
         resize.size.given() ? "both" : "neither");
  }
  if (resize.recompute_scale_factor && resize.size.given()) {
    fail(work.operator_name, "recompute_scale_factor goes with scale_factor, not with size");
  }
  if (resize.modes.given() && (resize.mode != Mode::nearest || resize.onnx)) {
    fail(work.operator_name, "modes takes the place of mode, and not with ONNX's rules");
  }
  const bool aligns = any_mode(resize, takes_align_corners);
  const bool has_area = any_mode(resize, [](Mode mode) { return mode == Mode::area; });
  if (resize.align_corners && (resize.half_pixel_centers || (!aligns && !has_area))) {
    fail(work.operator_name, "align_corners and half_pixel_centers{} exclude each other",
         resize.half_pixel_centers ? "" : ", which mode nearest-exact implies,");
  }
  if (resize.align_corners && !aligns) {
    fail(work.operator_name, "mode area takes no align_corners");
  }
  if (resize.antialias && !any_mode(resize, takes_antialias)) {
    fail(work.operator_name, "antialias is for the linear, cubic and lanczos modes");
  }
  if (resize.onnx) check_onnx_options(resize, work);
}

void describe(const Interpolate& resize, const Problem& problem, Work& work) {
  check_options(resize, work);
  read_input_shape(problem, work);
  work.takes = is_nearest(resize) ? ElementTypes::any : ElementTypes::summed;
  Work summed = work;  // The coordinates are as precise as the sums.
  summed.dtype = sum_dtype(work.dtype);
  work.kind = resize_sum(resize, summed);
}

WeightedSum resize_sum(const Interpolate& resize, const Work& work) {
  const OnnxResize onnx = resize.onnx.value_or(OnnxResize{});
  WeightedSum sum;
  for (int index = 0; index < work.spatial_axes; ++index) {
    const ResizeAxis axis = resize_axis(resize, work, index);
    const AxisRule rule = resize.onnx ? onnx_rule(resize, axis)
                                      : pytorch_rule(on_axis(resize, index), axis, work.dtype);
    sum.maps[slot_of(work, index)] = AxisMap::of(rule);
    if (rule.empty_outside) sum.fill = onnx.extrapolation_value;
  }
  return sum;
}

}  // namespace tilefold
