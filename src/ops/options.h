// The one table of operators: each one's name, and its options by name.
//
// Whatever must know every option walks this table with a visitor, and names none itself: Python's
// bindings (and through them the call notation, ONNX and PyTorch's schemas), the count of spatial
// axes, and the cache's key. For `MaxPool{.kernel_size = 3}`, `visit_arguments` calls
//
//   visit("kernel_size", op.kernel_size), visit("stride", op.stride), ...
//
// and the type of the second parameter says what kind of value the option takes.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tilefold/operators.h"

namespace tilefold {

// Which of its channels a weight lists first, if the operator takes one.
enum class WeightOrder : std::uint8_t { none, inputs_first, outputs_first };

struct Signature {
  std::string_view name;
  WeightOrder weight = WeightOrder::none;
};

constexpr Signature signature_of(const AvgPool& /*op*/) { return {"avg_pool"}; }
constexpr Signature signature_of(const AdaptiveAvgPool& /*op*/) { return {"adaptive_avg_pool"}; }
constexpr Signature signature_of(const MaxPool& /*op*/) { return {"max_pool"}; }
constexpr Signature signature_of(const AdaptiveMaxPool& /*op*/) { return {"adaptive_max_pool"}; }
constexpr Signature signature_of(const Interpolate& /*op*/) { return {"interpolate"}; }
constexpr Signature signature_of(const ConvTranspose& /*op*/) {
  return {"conv_transpose", WeightOrder::inputs_first};
}
constexpr Signature signature_of(const InterpolateConv& /*op*/) {
  return {"interpolate_conv", WeightOrder::outputs_first};
}
constexpr Signature signature_of(const InterpolateTaps& /*op*/) { return {"interpolate_taps"}; }
constexpr Signature signature_of(const InterpolateArgmax& /*op*/) { return {"interpolate_argmax"}; }
constexpr Signature signature_of(const InterpolateThreshold& /*op*/) {
  return {"interpolate_threshold"};
}
constexpr Signature signature_of(const InterpolateLabels& /*op*/) { return {"interpolate_labels"}; }
constexpr Signature signature_of(const InterpolateCrossEntropy& /*op*/) {
  return {"interpolate_cross_entropy"};
}
constexpr Signature signature_of(const ResizeImage& /*op*/) { return {"resize_image"}; }
constexpr Signature signature_of(const Preprocess& /*op*/) { return {"preprocess"}; }
constexpr Signature signature_of(const Warp& /*op*/) { return {"warp"}; }
constexpr Signature signature_of(const WarpLabels& /*op*/) { return {"warp_labels"}; }
constexpr Signature signature_of(const GridSample& /*op*/) { return {"grid_sample"}; }

// One option that sets the members `padding`, `padding_after` and `auto_padding`.
template <class Op>
struct PaddingOption {
  Op& op;
};

// One option that sets the member `output_size`, in which an axis may be `kKeepSize`.
template <class Op>
struct OutputSizeOption {
  Op& op;
};

// One option that sets the member `mode`, or with several names `modes`.
template <class Op>
struct ModeOption {
  Op& op;
};

template <class Op, class Plain>
concept MaybeConst = std::same_as<std::remove_const_t<Op>, Plain>;

// The *arguments* are those of the operator's Python function, in its order.

template <MaybeConst<AvgPool> Op>
void visit_arguments(Op& op, auto& visit) {
  visit("kernel_size", op.kernel_size);
  visit("stride", op.stride);
  visit("padding", PaddingOption<Op>{op});
  visit("ceil_mode", op.ceil_mode);
  visit("count_include_pad", op.count_include_pad);
  visit("divisor_override", op.divisor_override);
}
template <MaybeConst<AdaptiveAvgPool> Op>
void visit_arguments(Op& op, auto& visit) {
  visit("output_size", OutputSizeOption<Op>{op});
}
template <MaybeConst<MaxPool> Op>
void visit_arguments(Op& op, auto& visit) {
  visit("kernel_size", op.kernel_size);
  visit("stride", op.stride);
  visit("padding", PaddingOption<Op>{op});
  visit("dilation", op.dilation);
  visit("ceil_mode", op.ceil_mode);
  visit("return_indices", op.return_indices);
}
template <MaybeConst<AdaptiveMaxPool> Op>
void visit_arguments(Op& op, auto& visit) {
  visit("output_size", OutputSizeOption<Op>{op});
  visit("return_indices", op.return_indices);
}
template <MaybeConst<Interpolate> Op>
void visit_arguments(Op& op, auto& visit) {
  visit("size", op.size);
  visit("scale_factor", op.scale_factor);
  visit("mode", ModeOption<Op>{op});
  visit("align_corners", op.align_corners);
  visit("recompute_scale_factor", op.recompute_scale_factor);
  visit("antialias", op.antialias);
  visit("half_pixel_centers", op.half_pixel_centers);
}
template <MaybeConst<ConvTranspose> Op>
void visit_arguments(Op& op, auto& visit) {
  visit("stride", op.stride);
  visit("padding", PaddingOption<Op>{op});
  visit("output_padding", op.output_padding);
  visit("groups", op.groups);
  visit("dilation", op.dilation);
}
template <MaybeConst<InterpolateConv> Op>
void visit_arguments(Op& op, auto& visit) {
  visit("size", op.size);
  visit("scale_factor", op.scale_factor);
  visit("mode", op.mode);
  visit("align_corners", op.align_corners);
  visit("padding", PaddingOption<Op>{op});
  visit("dilation", op.dilation);
  visit("groups", op.groups);
}
template <MaybeConst<InterpolateTaps> Op>
void visit_arguments(Op& op, auto& visit) {
  visit("size", op.size);
  visit("scale_factor", op.scale_factor);
  visit("mode", op.mode);
  visit("align_corners", op.align_corners);
  visit("kernel_size", op.kernel_size);
  visit("padding", PaddingOption<Op>{op});
  visit("dilation", op.dilation);
}
template <class Op>
  requires MaybeConst<Op, InterpolateArgmax> || MaybeConst<Op, InterpolateThreshold> ||
           MaybeConst<Op, InterpolateLabels>
void visit_arguments(Op& op, auto& visit) {
  visit("size", op.size);
  visit("scale_factor", op.scale_factor);
  visit("mode", ModeOption<Op>{op});
  visit("align_corners", op.align_corners);
  visit("antialias", op.antialias);
  if constexpr (MaybeConst<Op, InterpolateArgmax>) visit("dtype", op.dtype);
  if constexpr (MaybeConst<Op, InterpolateThreshold>) {
    visit("threshold", op.threshold);
    visit("packed", op.packed);
  }
}
// The last two are for plans. The function finds them in its target.
template <MaybeConst<InterpolateCrossEntropy> Op>
void visit_arguments(Op& op, auto& visit) {
  visit("mode", ModeOption<Op>{op});
  visit("align_corners", op.align_corners);
  visit("ignore_index", op.ignore_index);
  visit("reduction", op.reduction);
  visit("label_smoothing", op.label_smoothing);
  visit("size", op.size);
  visit("target_dtype", op.target_dtype);
}
template <MaybeConst<ResizeImage> Op>
void visit_arguments(Op& op, auto& visit) {
  visit("size", op.size);
  visit("mode", op.mode);
  visit("shorter_side", op.shorter_side);
  visit("box", op.box);
  visit("like", op.like);
  visit("antialias", op.antialias);
  visit("alpha", op.alpha);
  visit("region", op.region);
  visit("longer_side", op.longer_side);
}
template <MaybeConst<Preprocess> Op>
void visit_arguments(Op& op, auto& visit) {
  visit("size", op.size);
  visit("mode", op.mode);
  visit("shorter_side", op.shorter_side);
  visit("box", op.box);
  visit("crop", op.crop);
  visit("pad", op.pad);
  visit("flip", op.flip);
  visit("like", op.like);
  visit("antialias", op.antialias);
  visit("mean", op.mean);
  visit("std", op.std);
  visit("region", op.region);
  visit("longer_side", op.longer_side);
  visit("rounding", op.rounding);
  visit("area", op.area);
  visit("pad_to", op.pad_to);
  visit("patches", op.patches);
}
// Those after `fill` are for plans. The functions find them in their operands.
template <class Op>
  requires MaybeConst<Op, Warp> || MaybeConst<Op, WarpLabels>
void visit_arguments(Op& op, auto& visit) {
  visit("size", op.size);
  if constexpr (MaybeConst<Op, Warp>) visit("mode", op.mode);
  visit("border", op.border);
  visit("fill", op.fill.value);
  visit("square_matrix", op.operands.square_matrix);
  visit("batched_matrix", op.operands.batched_matrix);
  visit("displacement_size", op.operands.displacement_size);
  visit("batched_displacement", op.operands.batched_displacement);
  visit("displacement_dtype", op.operands.displacement_dtype);
}
// The last is for plans. The function finds it in its grid.
template <MaybeConst<GridSample> Op>
void visit_arguments(Op& op, auto& visit) {
  visit("mode", op.mode);
  visit("padding_mode", op.padding_mode);
  visit("align_corners", op.align_corners);
  visit("size", op.size);
}
template <MaybeConst<OnnxResize> Rules>
void visit_arguments(Rules& onnx, auto& visit) {
  visit("coordinate_transformation_mode", onnx.coordinate_transformation_mode);
  visit("nearest_mode", onnx.nearest_mode);
  visit("keep_aspect_ratio_policy", onnx.keep_aspect_ratio_policy);
  visit("cubic_coeff_a", onnx.cubic_coeff_a);
  visit("exclude_outside", onnx.exclude_outside);
  visit("fractional_length", onnx.fractional_length);
  visit("roi_start", onnx.roi_start);
  visit("roi_end", onnx.roi_end);
  visit("extrapolation_value", onnx.extrapolation_value);
}

// The *extensions* are the struct's other members, which ONNX, Pillow, PyTorch and Dask need.
template <class Op>
void visit_extensions(Op& op, auto& visit) {
  if constexpr (requires { op.auto_padding; }) visit("auto_padding", op.auto_padding);
  if constexpr (MaybeConst<Op, AvgPool>) visit("dilation", op.dilation);
  if constexpr (MaybeConst<Op, MaxPool>) visit("index_format", op.index_format);
  if constexpr (MaybeConst<Op, Interpolate>) visit("onnx", op.onnx);
  if constexpr (MaybeConst<Op, ConvTranspose>) visit("output_size", op.output_size);
  if constexpr (MaybeConst<Op, ResizeImage>) {
    visit("unused_channel", op.unused_channel);
    visit("scale_factor", op.scale_factor);
    visit("align_corners", op.align_corners);
  }
  if constexpr (requires { op.chunk; }) {
    visit("whole_input_size", op.chunk.whole_input_size);
    visit("input_origin", op.chunk.input_origin);
    visit("output_origin", op.chunk.output_origin);
  }
}

// The names of each enumeration's values, in its order.
template <std::size_t kCount>
using Names = std::array<std::string_view, kCount>;

constexpr Names<2> names_of(Layout /*tag*/) { return {"channels_first", "channels_last"}; }
inline auto names_of(DType /*tag*/) {
  Names<static_cast<std::size_t>(DType::complex64) + 1> names;
  for (std::size_t index = 0; index < names.size(); ++index) {
    names[index] = name_of(static_cast<DType>(index));
  }
  return names;
}
constexpr Names<11> names_of(Mode /*tag*/) {
  return {"nearest", "nearest-exact", "linear", "bilinear", "trilinear", "cubic",
          "bicubic", "tricubic",      "area",   "lanczos",  "spline"};
}
constexpr Names<6> names_of(ImageFilter /*tag*/) {
  return {"nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"};
}
constexpr Names<3> names_of(ImageLibrary /*tag*/) { return {"pillow", "pillow-12", "torch"}; }
constexpr Names<2> names_of(ImageRounding /*tag*/) { return {"torchvision", "transformers"}; }
constexpr Names<4> names_of(Border /*tag*/) { return {"constant", "edge", "reflect", "mirror"}; }
constexpr Names<3> names_of(GridMode /*tag*/) { return {"bilinear", "nearest", "bicubic"}; }
constexpr Names<3> names_of(GridPadding /*tag*/) { return {"zeros", "border", "reflection"}; }
constexpr Names<3> names_of(AutoPadding /*tag*/) { return {"none", "same", "same_lower"}; }
constexpr Names<3> names_of(Reduction /*tag*/) { return {"none", "mean", "sum"}; }
constexpr Names<3> names_of(IndexFormat /*tag*/) {
  return {"plane", "tensor", "tensor_column_major"};
}
constexpr Names<7> names_of(OnnxResize::Transformation /*tag*/) {
  return {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
          "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"};
}
constexpr Names<4> names_of(OnnxResize::Rounding /*tag*/) {
  return {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"};
}
constexpr Names<3> names_of(OnnxResize::AspectRatio /*tag*/) {
  return {"stretch", "not_larger", "not_smaller"};
}

// The items of a list as users type it, such as "linear, nearest" or "linear,".
std::vector<std::string_view> split_at_commas(std::string_view list);

// From one name, or with commas from a name for each axis. `mode_named` throws if there is none.
template <class Op>
void set_modes(ModeOption<Op> option, std::string_view text, const auto& mode_named) {
  PerAxis<Mode> modes;
  for (const std::string_view name : split_at_commas(text)) modes.push_back(mode_named(name));
  const bool is_list = text.find(',') != std::string_view::npos;
  option.op.mode = is_list ? Op{}.mode : modes[0];
  option.op.modes = is_list ? modes : PerAxis<Mode>{};
}

// The operator of this name, with every option at its default. Throws if there is none.
const Operator& operator_named(std::string_view name);

// Every operator, with its defaults, in the order of `Operator`.
const std::array<Operator, std::variant_size_v<Operator>>& all_operators();

Signature signature_of_any(const Operator& op);

// Equal operators have equal hashes.
std::uint64_t hash_of(const Operator& op);

}  // namespace tilefold
