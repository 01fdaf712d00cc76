#include "support/notation.h"

#include <array>
#include <charconv>
#include <string_view>

#include "ops/messages.h"
#include "ops/options.h"
#include "ops/work.h"
#include "support/reference_axes.h"

namespace tilefold::test {
namespace {

std::string text(int64_t value) { return value == kKeepSize ? "None" : std::to_string(value); }
std::string text(Range range) { return text(range.begin) + ":" + text(range.end); }
std::string text(bool value) { return value ? "True" : "False"; }
std::string text(double value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

class Line {
 public:
  explicit Line(const Problem& problem) : axes_(spatial_axes(problem)) {
    line_.append(name_of(problem.op)).append(" ").append(to_string(problem.input_shape));
    if (!problem.weight_shape.empty()) word("weight_shape", to_string(problem.weight_shape));
    std::visit([this](const auto& op) { options(op); }, problem.op);
    list("output_region", problem.output_region);
    if (problem.direction == Direction::backward) line_ += " --backward";
    if (problem.layout == Layout::channels_last) line_ += " --layout channels_last";
    if (problem.dtype != DType::float32) line_.append(" --dtype ").append(name_of(problem.dtype));
  }

  const std::string& str() const { return line_; }

 private:
  void word(std::string_view name, std::string_view value) {
    line_.append(" ").append(name).append("=").append(value);
  }

  template <class Value>
  void option(std::string_view name, Value value, Value usual = {}) {
    if (value != usual) word(name, text(value));
  }

  template <class Choice>
  void choice(std::string_view name, Choice value, std::initializer_list<const char*> names) {
    if (value != Choice{}) word(name, names.begin()[static_cast<int>(value)]);
  }

  template <class Value>
  void list(std::string_view name, const PerAxis<Value>& values) {
    if (!values.given()) return;
    std::string joined = text(values[0]);
    for (int axis = 1; axis < lesser(axes_, kMaxSpatialAxes); ++axis) {
      joined.append("x").append(text(values[axis]));
    }
    word(name, joined);
  }

  void list(std::string_view name, const Reals& values) {
    std::string joined;
    for (const double value : values) joined.append(joined.empty() ? "" : "x").append(text(value));
    if (!joined.empty()) word(name, joined);
  }

  template <class Op>
  void window(const Op& op) {
    if constexpr (requires { op.stride; }) list("stride", op.stride);
    if (op.padding_after.given()) {
      PerAxis<Range> sides;
      for (int axis = 0; axis < lesser(axes_, kMaxSpatialAxes); ++axis) {
        sides.push_back({op.padding.value_or(axis, 0), op.padding_after[axis]});
      }
      list("padding", sides);
    } else {
      list("padding", op.padding);
    }
    choice("padding", op.auto_padding, {"", "same", "same_lower"});
    list("dilation", op.dilation);
  }

  void options(const AvgPool& op) {
    list("kernel_size", op.kernel_size);
    window(op);
    option("ceil_mode", op.ceil_mode);
    option("count_include_pad", op.count_include_pad, true);
    option("divisor_override", op.divisor_override);
  }

  void options(const AdaptiveAvgPool& op) { list("output_size", op.output_size); }

  void options(const MaxPool& op) {
    list("kernel_size", op.kernel_size);
    window(op);
    option("ceil_mode", op.ceil_mode);
    option("return_indices", op.return_indices);
    choice("index_format", op.index_format, {"plane", "tensor", "tensor_column_major"});
  }

  void options(const AdaptiveMaxPool& op) {
    list("output_size", op.output_size);
    option("return_indices", op.return_indices);
  }

  template <class Op>
  void resize(const Op& op) {
    list("size", op.size);
    list("scale_factor", op.scale_factor);
    std::string modes(names_of(Mode{})[static_cast<std::size_t>(op.mode)]);
    if constexpr (requires { op.modes; }) {
      if (op.modes.given()) modes.clear();
      for (int axis = 0; axis < op.modes.axes(); ++axis) {
        modes.append(names_of(Mode{})[static_cast<std::size_t>(op.modes[axis])]).append(",");
      }
    }
    if (modes != "nearest") word("mode", modes);
    option("align_corners", op.align_corners);
  }

  void options(const InterpolateConv& op) {
    resize(op);
    window(op);
    option("groups", op.groups, int64_t{1});
  }

  void options(const InterpolateTaps& op) {
    resize(op);
    list("kernel_size", op.kernel_size);
    window(op);
  }

  template <class Op>
    requires std::is_same_v<Op, InterpolateArgmax> || std::is_same_v<Op, InterpolateThreshold> ||
             std::is_same_v<Op, InterpolateLabels>
  void options(const Op& op) {
    resize(op);
    option("antialias", op.antialias);
    if constexpr (requires { op.dtype; }) word("dtype", name_of(op.dtype));
    if constexpr (requires { op.threshold; }) {
      option("threshold", op.threshold);
      option("packed", op.packed);
    }
  }

  void options(const InterpolateCrossEntropy& op) {
    resize(Interpolate{
        .size = op.size, .mode = op.mode, .align_corners = op.align_corners, .modes = op.modes});
    option("ignore_index", op.ignore_index, int64_t{-100});
    word("reduction", names_of(op.reduction)[static_cast<std::size_t>(op.reduction)]);
    option("label_smoothing", op.label_smoothing);
    word("target_dtype", name_of(op.target_dtype));
  }

  void options(const Interpolate& op) {
    resize(op);
    option("recompute_scale_factor", op.recompute_scale_factor);
    option("antialias", op.antialias);
    option("half_pixel_centers", op.half_pixel_centers);
    if (op.onnx) options(*op.onnx);
  }

  template <class Image>
    requires requires(Image op) { op.like; }
  void options(const Image& op) {
    list("size", op.size);
    word("mode", names_of(op.mode)[static_cast<std::size_t>(op.mode)]);
    word("like", names_of(op.like)[static_cast<std::size_t>(op.like)]);
    option("antialias", op.antialias, true);
    list("region", op.region);
    if constexpr (std::is_same_v<Image, ResizeImage>) {
      option("alpha", op.alpha);
    } else {
      list("crop", op.crop);
      option("pad", op.pad.value_or(-1), int64_t{-1});
      option("flip", op.flip);
      list("pad_to", op.pad_to);
      list("patches", op.patches);
    }
  }

  template <class AnyWarp>
    requires requires(AnyWarp op) { op.border; }
  void options(const AnyWarp& op) {
    list("size", op.size);
    if constexpr (requires { op.mode; })
      word("mode", names_of(op.mode)[static_cast<std::size_t>(op.mode)]);
    word("border", names_of(op.border)[static_cast<std::size_t>(op.border)]);
    option("fill", op.fill.value);
  }

  void options(const GridSample& op) {
    word("mode", names_of(op.mode)[static_cast<std::size_t>(op.mode)]);
    choice("padding_mode", op.padding_mode, {"zeros", "border", "reflection"});
    option("align_corners", op.align_corners);
    list("size", op.size);
  }

  void options(const OnnxResize& onnx) {
    option("onnx", true);
    choice("coordinate_transformation_mode", onnx.coordinate_transformation_mode,
           {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
            "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
    choice("nearest_mode", onnx.nearest_mode,
           {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
    choice("keep_aspect_ratio_policy", onnx.keep_aspect_ratio_policy,
           {"stretch", "not_larger", "not_smaller"});
    option("cubic_coeff_a", onnx.cubic_coeff_a, -0.75);
    option("exclude_outside", onnx.exclude_outside);
    option("fractional_length", onnx.fractional_length);
    list("roi_start", onnx.roi_start);
    list("roi_end", onnx.roi_end);
    option("extrapolation_value", onnx.extrapolation_value);
  }

  void options(const ConvTranspose& op) {
    window(op);
    list("output_padding", op.output_padding);
    option("groups", op.groups, int64_t{1});
    list("output_size", op.output_size);
  }

  int axes_;
  std::string line_;
};

}  // namespace

std::string notation(const Problem& problem) { return Line(problem).str(); }

}  // namespace tilefold::test
