#include "ops/options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "ops/messages.h"
#include "ops/work.h"

namespace tilefold {
namespace {

class Hasher {
 public:
  explicit Hasher(std::uint64_t seed) : hash_(seed) {}
  std::uint64_t hash() const { return hash_; }

  template <class Option>
  void operator()(const char* /*name*/, const Option& option) {
    mix(option);
  }
  void mix_options(const auto& op) {
    visit_arguments(op, *this);
    visit_extensions(op, *this);
  }

 private:
  template <class Value>
    requires std::is_scalar_v<Value>
  void mix(Value value) {
    hash_ = (hash_ ^ std::hash<Value>{}(value)) * 0x9E3779B97F4A7C15U;
  }
  template <class Value>
  void mix(const PerAxis<Value>& values) {
    if (!values.given()) return;
    for (int axis = 0; axis < kMaxSpatialAxes; ++axis) mix(values[axis]);
  }
  template <class Op>
  void mix(PaddingOption<Op> option) {
    mix(option.op.padding);
    mix(option.op.padding_after);
  }
  template <class Op>
  void mix(OutputSizeOption<Op> option) {
    mix(option.op.output_size);
  }
  template <class Op>
  void mix(ModeOption<Op> option) {
    mix(option.op.mode);
    mix(option.op.modes);
  }
  void mix(const Reals& values) {
    for (const double value : values) mix(value);
  }
  void mix(std::optional<int64_t> value) { mix(value.value_or(-1)); }
  template <class Group>
  void mix(const std::optional<Group>& group) {
    if (group) mix_options(*group);
  }

  std::uint64_t hash_;
};

}  // namespace

std::vector<std::string_view> split_at_commas(std::string_view list) {
  std::vector<std::string_view> items;
  while (items.empty() || !list.empty()) {
    const std::string_view item = list.substr(0, list.find(','));
    list.remove_prefix(std::min(list.find_first_not_of(", ", item.size()), list.size()));
    const std::size_t first = std::min(item.find_first_not_of(' '), item.size());
    items.push_back(item.substr(first, item.find_last_not_of(' ') + 1 - first));
  }
  return items;
}

const std::array<Operator, std::variant_size_v<Operator>>& all_operators() {
  static const auto kAll = []<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::array{Operator(std::in_place_index<kIndex>)...};
  }(std::make_index_sequence<std::variant_size_v<Operator>>{});
  return kAll;
}

const Operator& operator_named(std::string_view name) {
  for (const Operator& op : all_operators())
    if (name_of(op) == name) return op;
  std::vector<std::string_view> names;
  for (const Operator& op : all_operators()) names.push_back(name_of(op));
  fail("plan", "there is no operator '{}'; there are {}", name, fmt::join(names, ", "));
}

Signature signature_of_any(const Operator& op) {
  return std::visit([](const auto& options) { return signature_of(options); }, op);
}

std::string_view name_of(const Operator& op) { return signature_of_any(op).name; }

std::uint64_t hash_of(const Operator& op) {
  Hasher hasher(op.index());
  std::visit([&](const auto& options) { hasher.mix_options(options); }, op);
  return hasher.hash();
}

}  // namespace tilefold
