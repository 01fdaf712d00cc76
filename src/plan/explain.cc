// A plan in words.
#include <fmt/format.h>

#include <algorithm>

#include "ops/messages.h"
#include "plan/plan_data.h"

namespace tilefold {
namespace {

struct ValueText {
  std::string operator()(std::monostate /*unknown*/) const { return "unknown"; }
  std::string operator()(bool value) const { return value ? "yes" : "no"; }
  std::string operator()(int64_t value) const { return fmt::to_string(value); }
  std::string operator()(double value) const {
    return value < 1000 ? fmt::format("{:.4g}", value) : fmt::format("{:.1f}", value);
  }
  std::string operator()(const std::string& value) const { return value; }
  std::string operator()(const std::vector<int64_t>& sizes) const {
    return fmt::format("{}", fmt::join(sizes, "x"));
  }
};

}  // namespace

std::string Plan::explain() const {
  const Work& work = data_->work;
  std::string text =
      fmt::format("{}{} {} -> {}, {}, {}\n", work.operator_name,
                  work.direction == Direction::backward ? " backward" : "",
                  to_string(input_shape()), to_string(output_shape()), name_of(work.dtype),
                  work.layout == Layout::channels_last ? "channels_last" : "channels_first");
  std::vector<std::string> figures;
  for (const Fact& figure : platform().figures()) {
    figures.push_back(figure.name + "=" + std::visit(ValueText(), figure.value));
  }
  text += fmt::format("platform: {} ({})\n", platform().name(), fmt::join(figures, ", "));
  text += fmt::format("template: {}{}\n", template_name(),
                      data_->forced_template.empty() ? "" : " (forced)");

  size_t width = 0;
  for (const Fact& fact : facts()) width = std::max(width, fact.name.size());
  for (const Fact& fact : facts()) {
    text += fmt::format("  {:<{}}  {}\n", fact.name, width, std::visit(ValueText(), fact.value));
  }
  for (const Refusal& refusal : refusals()) {
    text += fmt::format("not {}: {}\n", refusal.template_name, refusal.reason);
  }
  text.pop_back();
  return text;
}

}  // namespace tilefold
