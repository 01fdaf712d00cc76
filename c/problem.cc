#include "problem.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <type_traits>
#include <vector>

#include "ops/messages.h"
#include "ops/options.h"
#include "ops/work.h"

namespace tilefold {
namespace {

// A visitor of options, which gives the value to the one of the wanted name.
class Setter {
 public:
  Setter(std::string_view subject, std::string_view wanted, const tilefold_problem::Value& value)
      : subject_(subject), wanted_(wanted), value_(value) {}

  void operator()(const char* name, auto&& option) {
    if (is_wanted(name)) read(option);
  }
  template <class Op>
  void operator()(const char* name, OutputSizeOption<Op> option) {
    (*this)(name, option.op.output_size);
  }
  template <class Op>
  void operator()(const char* name, PaddingOption<Op> option) {
    (*this)("padding_after", option.op.padding_after);
    if (!is_wanted(name)) return;
    const auto* text = std::get_if<std::string_view>(&value_);
    if (text != nullptr && *text != "same") refuse("'same' or integers");
    Extents padding;
    if (text == nullptr) read(padding);
    option.op.padding = padding;
    option.op.auto_padding = text != nullptr ? AutoPadding::same : AutoPadding::none;
  }
  template <class Op>
  void operator()(const char* name, ModeOption<Op> option) {
    if (!is_wanted(name)) return;
    set_modes(option, expect<std::string_view>("text"),
              [&](std::string_view item) { return choice_named<Mode>(item); });
  }
  // Setting any of ONNX's rules puts all of them in force.
  void operator()(const char* /*name*/, std::optional<OnnxResize>& option) {
    const bool found_before = found_;
    OnnxResize rules = option.value_or(OnnxResize{});
    visit_arguments(rules, *this);
    if (found_ && !found_before) option = rules;
  }

  void refuse_unless_found() const {
    if (found_) return;
    fail(subject_, "there is no option '{}'; it takes {}", wanted_, fmt::join(names_, ", "));
  }

 private:
  bool is_wanted(std::string_view name) {
    names_.push_back(name);
    found_ |= name == wanted_;
    return name == wanted_;
  }

  [[noreturn]] void refuse(std::string_view rule) const {
    const auto print = [](const auto& value) {
      if constexpr (requires { value.subspan(0); }) {
        return fmt::format("the list ({})", fmt::join(value, ", "));
      } else if constexpr (requires { value.substr(0); }) {
        return fmt::format("'{}'", value);
      } else {
        return fmt::format("{:#}", value);
      }
    };
    fail(subject_, "{} takes {}, got {}", wanted_, rule, std::visit(print, value_));
  }

  template <class Kind>
  Kind expect(std::string_view rule) const {
    if (!std::holds_alternative<Kind>(value_)) refuse(rule);
    return std::get<Kind>(value_);
  }

  template <class Enumeration>
  Enumeration choice_named(std::string_view name) const {
    const auto names = names_of(Enumeration{});
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) refuse(fmt::format("one of {}", fmt::join(names, ", ")));
    return static_cast<Enumeration>(found - names.begin());
  }

  // In these two, integers will do for reals.
  template <class Number>
  bool is_one() const {
    return std::holds_alternative<Number>(value_) || std::holds_alternative<std::int64_t>(value_);
  }
  template <class Number, class List>
  bool read_list(List& list, std::size_t most) const {
    const auto read_from = [&](const auto* values) {
      if (values == nullptr || values->size() > most) return false;
      list = List();
      for (const auto value : *values) list.push_back(static_cast<Number>(value));
      return true;
    };
    return read_from(std::get_if<std::span<const Number>>(&value_)) ||
           read_from(std::get_if<std::span<const std::int64_t>>(&value_));
  }

  void read(std::int64_t& option) const { option = expect<std::int64_t>("an integer"); }
  void read(std::optional<std::int64_t>& option) const {
    option = expect<std::int64_t>("an integer");
  }
  void read(double& option) const {
    const auto* integer = std::get_if<std::int64_t>(&value_);
    option = integer != nullptr ? static_cast<double>(*integer) : expect<double>("a number");
  }
  void read(bool& option) const {
    const auto flag = expect<std::int64_t>("0 or 1");
    if (flag != 0 && flag != 1) refuse("0 or 1");
    option = flag == 1;
  }
  void read(Direction& option) const {
    bool backward = false;
    read(backward);
    option = backward ? Direction::backward : Direction::forward;
  }
  void read(std::string& option) const { option = expect<std::string_view>("text"); }
  void read(Platform& option) const { option = Platform(expect<std::string_view>("text")); }
  void read(Shape& option) const {
    if (!read_list<std::int64_t>(option, Shape::kMaxRank)) refuse("a list of at most 5 integers");
  }
  void read(Reals& option) const {
    if (read_list<double>(option, 4)) return;
    if (!is_one<double>()) refuse("a number, or a list of at most 4");
    double for_all{};
    read(for_all);
    option = for_all;
  }
  template <class Number>
  void read(PerAxis<Number>& option) const {
    if (read_list<Number>(option, kMaxSpatialAxes)) return;
    if (!is_one<Number>()) {
      refuse(std::is_integral_v<Number> ? "an integer, or a list of at most 3"
                                        : "a number, or a list of at most 3");
    }
    Number for_all_axes{};
    read(for_all_axes);
    option = for_all_axes;
  }
  template <class Enumeration>
    requires std::is_enum_v<Enumeration>
  void read(Enumeration& option) const {
    option = choice_named<Enumeration>(expect<std::string_view>("text"));
  }

  std::string_view subject_;
  std::string_view wanted_;
  const tilefold_problem::Value& value_;
  std::vector<std::string_view> names_;
  bool found_ = false;
};

}  // namespace
}  // namespace tilefold

void tilefold_problem::set(std::string_view name, const Value& value) {
  tilefold::Setter setter(tilefold::name_of(problem.op), name, value);
  setter("input_shape", problem.input_shape);
  setter("weight_shape", problem.weight_shape);
  setter("dtype", problem.dtype);
  setter("layout", problem.layout);
  setter("backward", problem.direction);
  setter("platform", platform);
  setter("template", template_name);
  std::visit(
      [&](auto& options) {
        // The problem has a "dtype" too.
        const auto renamed = [&](const char* its_name, auto&& option) {
          setter(its_name == std::string_view("dtype") ? "output_dtype" : its_name, option);
        };
        tilefold::visit_arguments(options, renamed);
        tilefold::visit_extensions(options, setter);
      },
      problem.op);
  setter.refuse_unless_found();
}
