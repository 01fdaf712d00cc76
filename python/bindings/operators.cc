// Visitors of the table in ops/options.h, which read options, write them, or name their kinds.
#include "operators.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "ops/messages.h"
#include "ops/options.h"
#include "ops/work.h"

namespace tilefold::python {
namespace {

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
      value = positional_[visited_];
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
  static void read(const Argument& argument, std::optional<std::int64_t>& option) {
    option = read_integer(argument);
  }
  static void read(const Argument& argument, Reals& option) {
    // A mean is often an array or a tensor, shaped to broadcast against an image.
    const nb::handle given = argument.value;
    const bool is_array = !nb::isinstance<nb::tuple>(given) && !nb::isinstance<nb::float_>(given) &&
                          nb::hasattr(given, "flatten");
    const nb::object value =
        is_array ? given.attr("flatten")().attr("tolist")() : nb::borrow(given);
    const nb::tuple items = items_of(value).value_or(nb::make_tuple(value));
    if (items.empty() || items.size() > 4)
      throw std::invalid_argument(argument.complaint("1 to 4 numbers"));
    option = {};
    for (const nb::handle item : items) option.push_back(read_real(argument.with(item)));
  }
  static void read(const Argument& argument, DType& option) { option = read_dtype(argument); }
  static void read(const Argument& argument, Extents& option) {
    option = read_per_axis(argument, read_integer);
  }
  static void read(const Argument& argument, PerAxis<double>& option) {
    option = read_per_axis(argument, read_real);
  }
  template <class Op>
  static void read(const Argument& argument, OutputSizeOption<Op> option) {
    option.op.output_size = read_per_axis(argument, read_output_size);
  }
  template <class Op>
  static void read(const Argument& argument, PaddingOption<Op> option) {
    if (nb::isinstance<nb::str>(argument.value)) {
      if (read_text(argument) != "same")
        throw std::invalid_argument(argument.complaint("'same', an integer or a tuple"));
      option.op.auto_padding = AutoPadding::same;
      return;
    }
    const Extents before = read_per_axis(argument, read_padding_side<0>);
    const Extents after = read_per_axis(argument, read_padding_side<1>);
    // A plain 0 is the default, which automatic padding may still replace.
    if (before != Extents(0)) option.op.padding = before;
    if (after != before) option.op.padding_after = after;
  }
  // Commas may join the names, since PyTorch's schemas and the call notation need one string.
  template <class Op>
  static void read(const Argument& argument, ModeOption<Op> option) {
    const auto read_mode = [](const Argument& name) {
      Mode mode{};
      read(name, mode);
      return mode;
    };
    if (!nb::isinstance<nb::str>(argument.value)) {
      option.op.modes = read_per_axis<Mode>(argument, read_mode);
      return;
    }
    const std::string_view text = read_text(argument);
    set_modes(option, text, [&](std::string_view name) {
      return name == text ? read_mode(argument) : read_mode(argument.with(to_python(name)));
    });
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
    visit_arguments(option.emplace(), reader);
    reader.refuse_leftovers();
  }

  std::string_view subject_;
  const nb::tuple& positional_;
  const nb::dict& named_;
  std::array<const char*, 24> names_{};  // Room for the longest list of options.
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
  template <class Op>
  static nb::object write(OutputSizeOption<Op> option) {
    return per_axis(option.op.output_size, [&](int axis) -> nb::object {
      if (option.op.output_size[axis] == kKeepSize) return nb::none();
      return nb::int_(option.op.output_size[axis]);
    });
  }
  template <class Op>
  static nb::object write(PaddingOption<Op> option) {
    if (option.op.auto_padding != AutoPadding::none) return nb::str("same");
    if (!option.op.padding.given()) return nb::int_(0);
    if (!option.op.padding_after.given()) return write(option.op.padding);
    return per_axis(option.op.padding, [&](int axis) -> nb::object {
      return nb::make_tuple(option.op.padding[axis], option.op.padding_after[axis]);
    });
  }
  static nb::object write(DType option) { return to_python(name_of(option)); }
  static nb::object write(std::optional<std::int64_t> option) {
    return option ? nb::cast(*option) : nb::none();
  }
  template <class Op>
  static nb::object write(ModeOption<Op> option) {
    const PerAxis<Mode>& modes = option.op.modes;
    if (!modes.given()) return write(option.op.mode);
    std::string names;
    for (int axis = 0; axis < modes.axes(); ++axis)
      names.append(names_of(Mode{})[static_cast<std::size_t>(modes[axis])]).append(",");
    if (modes.axes() > 1) names.pop_back();
    return to_python(names);
  }
  static nb::object write(const Reals& option) {
    if (option.size() <= 1) return option.size() == 1 ? nb::cast(option[0]) : nb::none();
    nb::list values;
    for (const double value : option) values.append(value);
    return nb::tuple(values);
  }
  static nb::object write(std::optional<OnnxResize> option) {
    if (!option) return nb::none();
    Writer writer;
    visit_arguments(*option, writer);
    return writer.options();
  }

  nb::dict options_;
};

// "extents" (integers), "factors" (reals), "output_size" (integers or None) and "padding" (integers
// or pairs; also "same") take one value for all axes, or one for each. "reals" takes one to four
// numbers, and the other kinds one value.
const char* kind_of(bool /*option*/) { return "flag"; }
const char* kind_of(std::int64_t /*option*/) { return "integer"; }
const char* kind_of(std::optional<std::int64_t> /*option*/) { return "integer"; }
template <class Op>
const char* kind_of(ModeOption<Op> /*option*/) {
  return "choice";
}
const char* kind_of(const Reals& /*option*/) { return "reals"; }
const char* kind_of(double /*option*/) { return "real"; }
const char* kind_of(DType /*option*/) { return "dtype"; }
const char* kind_of(const Extents& /*option*/) { return "extents"; }
const char* kind_of(const PerAxis<double>& /*option*/) { return "factors"; }
template <class Op>
const char* kind_of(PaddingOption<Op> /*option*/) {
  return "padding";
}
template <class Op>
const char* kind_of(OutputSizeOption<Op> /*option*/) {
  return "output_size";
}
template <class Enumeration>
  requires std::is_enum_v<Enumeration>
const char* kind_of(Enumeration /*option*/) {
  return "choice";
}

}  // namespace

Operator read_operator(std::string_view name, const nb::tuple& positional, const nb::dict& named) {
  Operator op = operator_named(name);
  Reader reader(name, positional, named);
  std::visit([&](auto& options) { visit_arguments(options, reader); }, op);
  reader.refuse_leftovers();
  return op;
}

Operator extended(Operator op, const nb::dict& extensions) {
  const nb::tuple nothing;
  Reader reader(name_of(op), nothing, extensions);
  std::visit([&](auto& options) { visit_extensions(options, reader); }, op);
  reader.refuse_leftovers();
  return op;
}

nb::dict arguments_of(const Operator& op) {
  Writer writer;
  std::visit([&](auto& options) { visit_arguments(options, writer); }, op);
  return writer.options();
}

nb::dict extensions_of(const Operator& op) {
  Writer writer;
  std::visit([&](auto& options) { visit_extensions(options, writer); }, op);
  return writer.options();
}

nb::dict option_kinds() {
  nb::dict operators;
  for (const Operator& op : all_operators()) {
    nb::dict kinds;
    const auto note = [&](const char* name, const auto& option) { kinds[name] = kind_of(option); };
    std::visit([&](const auto& options) { visit_arguments(options, note); }, op);
    operators[to_python(name_of(op))] = kinds;
  }
  return operators;
}

nb::dict weight_orders() {
  nb::dict orders;
  for (const Operator& op : all_operators()) {
    const auto [name, weight] = signature_of_any(op);
    if (weight == WeightOrder::none) continue;
    orders[to_python(name)] =
        weight == WeightOrder::inputs_first ? "inputs_first" : "outputs_first";
  }
  return orders;
}

}  // namespace tilefold::python
