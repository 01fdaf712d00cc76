// Each operator lists its options once, for a visitor that either reads or writes them.
#include "operators.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <type_traits>
#include <variant>
#include <vector>

#include "ops/messages.h"

namespace tilefold::python {
namespace {

template <std::size_t kCount>
using Names = std::array<std::string_view, kCount>;

// In the order of each enumeration.
constexpr Names<6> kOperatorNames{"avg_pool",          "adaptive_avg_pool", "max_pool",
                                  "adaptive_max_pool", "interpolate",       "conv_transpose"};
constexpr Names<10> names_of(Mode /*tag*/) {
  return {"nearest", "nearest-exact", "linear",   "bilinear", "trilinear",
          "cubic",   "bicubic",       "tricubic", "area",     "lanczos"};
}
constexpr Names<3> names_of(AutoPadding /*tag*/) { return {"none", "same", "same_lower"}; }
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

// Three members that one argument sets.
struct Padding {
  Extents& before;
  Extents& after;
  AutoPadding& automatic;
};

template <class Op>
Padding padding_of(Op& op) {
  return {op.padding, op.padding_after, op.auto_padding};
}

// Extents in which None keeps an axis as it is.
struct OutputSize {
  Extents& extents;
};

void visit_arguments(AvgPool& op, auto& visit) {
  visit("kernel_size", op.kernel_size);
  visit("stride", op.stride);
  visit("padding", padding_of(op));
  visit("ceil_mode", op.ceil_mode);
  visit("count_include_pad", op.count_include_pad);
  visit("divisor_override", op.divisor_override);
}
void visit_arguments(AdaptiveAvgPool& op, auto& visit) {
  visit("output_size", OutputSize{op.output_size});
}
void visit_arguments(MaxPool& op, auto& visit) {
  visit("kernel_size", op.kernel_size);
  visit("stride", op.stride);
  visit("padding", padding_of(op));
  visit("dilation", op.dilation);
  visit("ceil_mode", op.ceil_mode);
  visit("return_indices", op.return_indices);
}
void visit_arguments(AdaptiveMaxPool& op, auto& visit) {
  visit("output_size", OutputSize{op.output_size});
  visit("return_indices", op.return_indices);
}
void visit_arguments(Interpolate& op, auto& visit) {
  visit("size", op.size);
  visit("scale_factor", op.scale_factor);
  visit("mode", op.mode);
  visit("align_corners", op.align_corners);
  visit("recompute_scale_factor", op.recompute_scale_factor);
  visit("antialias", op.antialias);
  visit("half_pixel_centers", op.half_pixel_centers);
}
void visit_arguments(ConvTranspose& op, auto& visit) {
  visit("stride", op.stride);
  visit("padding", padding_of(op));
  visit("output_padding", op.output_padding);
  visit("groups", op.groups);
  visit("dilation", op.dilation);
}

void visit_extensions(AvgPool& op, auto& visit) {
  visit("auto_padding", op.auto_padding);
  visit("dilation", op.dilation);
}
void visit_extensions(AdaptiveAvgPool& /*op*/, auto& /*visit*/) {}
void visit_extensions(MaxPool& op, auto& visit) {
  visit("auto_padding", op.auto_padding);
  visit("index_format", op.index_format);
}
void visit_extensions(AdaptiveMaxPool& /*op*/, auto& /*visit*/) {}
void visit_extensions(Interpolate& op, auto& visit) { visit("onnx", op.onnx); }
void visit_extensions(ConvTranspose& op, auto& visit) {
  visit("auto_padding", op.auto_padding);
  visit("output_size", op.output_size);
}

void visit_attributes(OnnxResize& onnx, auto& visit) {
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

// An empty sequence is an absent option, as in PyTorch's `stride=[]`.
template <class Value>
PerAxis<Value> read_per_axis(const Argument& argument, Value (*read_one)(const Argument&)) {
  const auto items = items_of(argument.value);
  if (!items) return read_one(argument);
  if (items->size() > kMaxSpatialAxes)
    throw std::invalid_argument(argument.complaint("for at most 3 spatial axes"));
  PerAxis<Value> values;
  for (const nb::handle item : *items) values.push_back(read_one(argument.with(item)));
  return values;
}

std::int64_t read_output_size(const Argument& argument) {
  return argument.value.is_none() ? kKeepSize : read_integer(argument);
}

template <int kSide>
std::int64_t read_padding_side(const Argument& argument) {
  const auto sides = items_of(argument.value);
  if (!sides) return read_integer(argument);
  if (sides->size() != 2)
    throw std::invalid_argument(argument.complaint("an integer or (before, after) on each axis"));
  return read_integer(argument.with((*sides)[kSide]));
}

// Takes each option from the next positional argument, or else from the named ones.
class Reader {
 public:
  Reader(std::string_view subject, const nb::tuple& positional, const nb::dict& named)
      : subject_(subject), positional_(positional), named_(named) {}

  void operator()(const char* name, auto&& option) {
    nb::handle value;
    if (visited_ < positional_.size()) {
      value = PyTuple_GET_ITEM(positional_.ptr(), visited_);
    } else if (named_used_ < named_.size()) {
      value = PyDict_GetItemString(named_.ptr(), name);
      named_used_ += value.is_valid() ? 1 : 0;
    }
    names_.at(visited_++) = name;
    if (value.is_valid() && !value.is_none()) read({subject_, name, value}, option);
  }

  void refuse_leftovers() const {
    if (positional_.size() > visited_) fail<TypeError>(subject_, "too many arguments");
    if (named_used_ == named_.size()) return;
    const std::vector<std::string_view> known(names_.begin() + positional_.size(),
                                              names_.begin() + visited_);
    for (const auto [key, value] : named_) {
      const std::string_view name = read_text({subject_, "an argument's name", key});
      if (std::ranges::find(known, name) == known.end())
        fail<TypeError>(subject_, "there is no argument '{}'; it takes {}", name,
                        fmt::join(known, ", "));
    }
  }

 private:
  static void read(const Argument& argument, bool& option) { option = read_flag(argument); }
  static void read(const Argument& argument, double& option) { option = read_real(argument); }
  static void read(const Argument& argument, std::int64_t& option) {
    option = read_integer(argument);
  }
  static void read(const Argument& argument, Extents& option) {
    option = read_per_axis(argument, read_integer);
  }
  static void read(const Argument& argument, PerAxis<double>& option) {
    option = read_per_axis(argument, read_real);
  }
  static void read(const Argument& argument, OutputSize option) {
    option.extents = read_per_axis(argument, read_output_size);
  }
  static void read(const Argument& argument, Padding option) {
    if (nb::isinstance<nb::str>(argument.value)) {
      if (read_text(argument) != "same")
        throw std::invalid_argument(argument.complaint("'same', an integer or a tuple"));
      option.automatic = AutoPadding::same;
      return;
    }
    const Extents before = read_per_axis(argument, read_padding_side<0>);
    const Extents after = read_per_axis(argument, read_padding_side<1>);
    // A plain 0 is the default, which automatic padding may still replace.
    if (before != Extents(0)) option.before = before;
    if (after != before) option.after = after;
  }
  template <class Enumeration>
    requires std::is_enum_v<Enumeration>
  static void read(const Argument& argument, Enumeration& option) {
    static constexpr auto kNames = names_of(Enumeration{});
    option = static_cast<Enumeration>(read_choice(argument, kNames));
  }
  static void read(const Argument& argument, std::optional<OnnxResize>& option) {
    const nb::tuple nothing;
    const auto attributes = nb::cast<nb::dict>(argument.value);
    Reader reader(argument.subject, nothing, attributes);
    visit_attributes(option.emplace(), reader);
    reader.refuse_leftovers();
  }

  std::string_view subject_;
  const nb::tuple& positional_;
  const nb::dict& named_;
  std::array<const char*, 16> names_{};  // Room for the longest list of options.
  std::size_t visited_ = 0;
  std::size_t named_used_ = 0;
};

// Gives each option the value from which `Reader` would make it.
class Writer {
 public:
  void operator()(const char* name, auto&& option) { options_[name] = write(option); }
  nb::dict options() const { return options_; }

 private:
  template <class Value>
  static nb::object per_axis(const PerAxis<Value>& option, auto write_axis) {
    if (!option.given()) return nb::none();
    if (option.axes() == 0) return write_axis(0);
    nb::list values;
    for (int axis = 0; axis < option.axes(); ++axis) values.append(write_axis(axis));
    return nb::tuple(values);
  }

  template <class Value>
  static nb::object write(Value option) {
    if constexpr (std::is_enum_v<Value>) {
      return to_python(names_of(option)[static_cast<std::size_t>(option)]);
    } else {
      return nb::cast(option);
    }
  }
  template <class Value>
  static nb::object write(PerAxis<Value> option) {
    return per_axis(option, [&](int axis) { return nb::cast(option[axis]); });
  }
  static nb::object write(OutputSize option) {
    return per_axis(option.extents, [&](int axis) -> nb::object {
      if (option.extents[axis] == kKeepSize) return nb::none();
      return nb::int_(option.extents[axis]);
    });
  }
  static nb::object write(Padding option) {
    if (option.automatic != AutoPadding::none) return nb::str("same");
    if (!option.before.given()) return nb::int_(0);
    if (!option.after.given()) return write(option.before);
    return per_axis(option.before, [&](int axis) -> nb::object {
      return nb::make_tuple(option.before[axis], option.after[axis]);
    });
  }
  static nb::object write(std::optional<OnnxResize> option) {
    if (!option) return nb::none();
    Writer writer;
    visit_attributes(*option, writer);
    return writer.options();
  }

  nb::dict options_;
};

}  // namespace

Operator read_operator(std::string_view name, const nb::tuple& positional, const nb::dict& named) {
  static const std::array<Operator, kOperatorNames.size()> kDefaults{
      AvgPool{}, AdaptiveAvgPool{}, MaxPool{}, AdaptiveMaxPool{}, Interpolate{}, ConvTranspose{}};
  const auto* const found = std::ranges::find(kOperatorNames, name);
  if (found == kOperatorNames.end())
    fail("plan", "there is no operator '{}'; there are {}", name, fmt::join(kOperatorNames, ", "));
  Operator op = kDefaults[found - kOperatorNames.begin()];
  Reader reader(name, positional, named);
  std::visit([&](auto& options) { visit_arguments(options, reader); }, op);
  reader.refuse_leftovers();
  return op;
}

Operator extended(Operator op, const nb::dict& extensions) {
  const nb::tuple nothing;
  Reader reader(kOperatorNames[op.index()], nothing, extensions);
  std::visit([&](auto& options) { visit_extensions(options, reader); }, op);
  reader.refuse_leftovers();
  return op;
}

nb::dict arguments_of(Operator op) {
  Writer writer;
  std::visit([&](auto& options) { visit_arguments(options, writer); }, op);
  return writer.options();
}

nb::dict extensions_of(Operator op) {
  Writer writer;
  std::visit([&](auto& options) { visit_extensions(options, writer); }, op);
  return writer.options();
}

}  // namespace tilefold::python
