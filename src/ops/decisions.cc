// Resize, then decide: the arguments of argmax, threshold, labels and cross-entropy.
#include "ops/decisions.h"

#include <cmath>

#include "ops/describe.h"
#include "ops/operand_list.h"
#include "ops/resize.h"

namespace tilefold {
namespace {

template <class Options>
WeightedSum describe_resize(Interpolate resize, const Options& options, const Problem& problem,
                            Work& work) {
  resize.size = options.size;
  resize.align_corners = options.align_corners;
  resize.modes = options.modes;
  // Beside `modes`, each operator's `mode` must have its own default.
  if (!options.modes.given() || options.mode != Options{}.mode) resize.mode = options.mode;
  check_options(resize, work);
  read_input_shape(problem, work);
  return resize_sum(resize, work);
}

template <class Options>
WeightedSum describe_forward_resize(const Options& options, const Problem& problem, Work& work) {
  if (work.direction == Direction::backward) fail(work.operator_name, "has no backward pass");
  return describe_resize({.scale_factor = options.scale_factor, .antialias = options.antialias},
                         options, problem, work);
}

void reduce_classes(const Problem& problem, Work& work) {
  if (work.leading_axes == 0) {
    fail(work.operator_name, "input {} needs an axis of classes before its {} spatial axes",
         to_string(problem.input_shape), work.spatial_axes);
  }
  if (work.source_channels == 0) {
    fail(work.operator_name, "input {} has no classes", to_string(problem.input_shape));
  }
  work.result_channels = 1;
  work.output_axes = OutputAxes::without_channels;
}

int64_t largest_of(DType dtype) {
  const bool is_signed = dtype == DType::int8 || dtype == DType::int16 || dtype == DType::int32;
  const int bits = 8 * size_of(dtype) - (is_signed ? 1 : 0);
  return bits == 64 ? INT64_MAX : (int64_t{1} << bits) - 1;
}

// As NumPy and PyTorch do with a number that they compare an array to.
double rounded_to(DType dtype, double value) {
  if (dtype == DType::float64) return value;
  const auto single = static_cast<float>(value);
  if (dtype == DType::float16) return widen(narrow<Float16>(single));
  return dtype == DType::bfloat16 ? widen(narrow<BFloat16>(single)) : single;
}

}  // namespace

void describe(const InterpolateArgmax& options, const Problem& problem, Work& work) {
  const WeightedSum resize = describe_forward_resize(options, problem, work);
  reduce_classes(problem, work);
  if (!is_integer(options.dtype)) {
    fail<TypeError>(work.operator_name, "dtype must be an integer type, got {}",
                    name_of(options.dtype));
  }
  if (work.source_channels - 1 > largest_of(options.dtype)) {
    fail(work.operator_name, "dtype {} ends at {}, which is too narrow for {} classes",
         name_of(options.dtype), largest_of(options.dtype), work.source_channels);
  }
  work.kind = ResizedDecision{resize.maps, ResizedDecision::Rule::argmax, options.dtype};
}

void describe(const InterpolateThreshold& options, const Problem& problem, Work& work) {
  if (std::isnan(options.threshold))
    fail(work.operator_name, "threshold must be a number, got nan");
  work.kind = ResizedDecision{.resize = describe_forward_resize(options, problem, work).maps,
                              .rule = ResizedDecision::Rule::threshold,
                              .result_dtype = options.packed ? DType::uint8 : DType::boolean,
                              .threshold = rounded_to(work.dtype, options.threshold),
                              .packed = options.packed};
}

void describe(const InterpolateLabels& options, const Problem& problem, Work& work) {
  const WeightedSum resize = describe_forward_resize(options, problem, work);
  work.takes = ElementTypes::labels;
  if (resize.is_copy()) {
    work.kind = resize;  // A lone tap wins every vote.
    return;
  }
  ResizedDecision vote{resize.maps, ResizedDecision::Rule::vote, work.dtype};
  const WeightedSum nearest = resize_sum(
      {.size = options.size, .scale_factor = options.scale_factor, .mode = Mode::nearest_exact},
      work);
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) vote.nearest[axis] = nearest.maps[axis].rule;
  work.kind = vote;
}

void describe(const InterpolateCrossEntropy& options, const Problem& problem, Work& work) {
  if (!options.size.given()) fail(work.operator_name, "needs a target, or for a plan its size");
  if (!is_integer(options.target_dtype)) {
    fail<TypeError>(work.operator_name, "the target must hold classes, in an integer type, got {}",
                    name_of(options.target_dtype));
  }
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1)) {
    fail(work.operator_name, "label_smoothing must be from 0 to 1, got {}",
         options.label_smoothing);
  }
  const WeightedSum resize = describe_resize({}, options, problem, work);
  reduce_classes(problem, work);
  if (options.reduction != Reduction::none) work.output_axes = OutputAxes::none;
  work.kind = ResizedLoss{resize.maps, options.target_dtype, options.ignore_index,
                          options.reduction, options.label_smoothing};
}

void adopt(InterpolateCrossEntropy& options, std::span<const NamedTensor> tensors,
           Problem& problem) {
  const ConstTensorView* target = find_tensor(tensors, kTarget);
  if (target == nullptr) return;
  options.target_dtype = target->dtype;
  if (options.size.given()) return;
  const Shape& input = problem.input_shape;
  // As in PyTorch's loss, the first axis is the batch, unless the mode needs it for the classes.
  int axes = input.size() - 2;
  if (options.mode == Mode::bilinear || options.mode == Mode::bicubic) axes = 2;
  if (options.mode == Mode::trilinear || options.mode == Mode::tricubic) axes = 3;
  if (options.modes.axes() > 0) axes = options.modes.axes();
  if (axes < 1 || axes >= input.size() || target->shape.size() != input.size() - 1) {
    fail(name_of(problem.op),
         "input {} and target {} must have the axes (batch, classes, spatial...) and (batch, "
         "spatial...), with as many spatial axes as the mode takes",
         to_string(input), to_string(target->shape));
  }
  for (int axis = target->shape.size() - axes; axis < target->shape.size(); ++axis) {
    options.size.push_back(target->shape[axis]);
  }
}

Shape shape_without_channels(const Work& work, const Sizes& size) {
  Shape shape;
  if (work.leading_axes == 2) shape.push_back(work.batch);
  for (int axis = 0; axis < work.spatial_axes; ++axis) shape.push_back(size[slot_of(work, axis)]);
  return shape;
}

}  // namespace tilefold
