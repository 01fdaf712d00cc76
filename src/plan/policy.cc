#include "plan/policy.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "ops/messages.h"

namespace tilefold {
namespace {

// Takes the ":3" off "rows:3". Anything but a number stays part of the name.
std::optional<int> take_alternative(std::string_view& name) {
  const size_t colon = name.find(':');
  if (colon == std::string_view::npos) return std::nullopt;
  std::uint16_t number = 0;
  const char* last = name.data() + name.size();
  const auto [end, error] = std::from_chars(name.data() + colon + 1, last, number);
  if (error != std::errc() || end != last) return std::nullopt;
  name = name.substr(0, colon);
  return number;
}

Decision choose_forced(std::span<const Template> templates, Request request,
                       std::string_view forced) {
  request.alternative = take_alternative(forced);
  std::string reason;
  std::vector<std::string_view> names;
  for (const Template& candidate : templates) {
    names.push_back(candidate.name);
    if (candidate.name != forced) continue;
    Admission admission = candidate.admit(request);
    if (auto* admitted = std::get_if<Admitted>(&admission)) {
      return {std::string(forced),
              {},
              std::move(*admitted),
              candidate.standing == Template::Standing::tuned};
    }
    reason = std::get<Declined>(admission).reason;
  }
  if (!reason.empty()) fail(request.work.operator_name, "template {} refuses: {}", forced, reason);
  fail(request.work.operator_name, "platform {} has no template '{}' for this call; it has {}",
       request.platform.name(), forced, fmt::join(names, ", "));
}

}  // namespace

Decision choose(std::span<const Template> templates, Choice choice, const Request& request,
                std::string_view forced) {
  if (!forced.empty()) return choose_forced(templates, request, forced);
  std::vector<Admission> admissions;
  admissions.reserve(templates.size());
  Admitted* best = nullptr;
  for (const Template& candidate : templates) {
    auto* admitted = std::get_if<Admitted>(&admissions.emplace_back(candidate.admit(request)));
    if (admitted == nullptr) continue;
    const bool is_better = best == nullptr || admitted->cost_ns < best->cost_ns;
    constexpr int64_t kSmallCall = 8192;
    if (is_better && best != nullptr && candidate.standing == Template::Standing::last_resort &&
        greater(request.work.source_elements(), request.work.result_elements()) > kSmallCall) {
      admissions.back() =
          decline("is the last resort for a call of more than {} elements", kSmallCall);
    } else if (is_better) {
      best = admitted;
    }
    if (choice == Choice::first_admitted) break;
  }
  if (best == nullptr) throw std::logic_error("a policy's last template must admit everything");

  Decision decision{.template_name = {}, .refusals = {}, .admitted = std::move(*best)};
  decision.refusals.reserve(admissions.size());
  for (size_t index = 0; index < admissions.size(); ++index) {
    std::string name(templates[index].name);
    const auto* admitted = std::get_if<Admitted>(&admissions[index]);
    if (admitted == best) {
      decision.template_name = std::move(name);
      decision.is_tuned = templates[index].standing == Template::Standing::tuned;
    } else if (admitted != nullptr) {
      decision.refusals.push_back(
          {std::move(name), fmt::format("admits it, but at an estimated {:.2f} times the time",
                                        admitted->cost_ns / decision.admitted.cost_ns)});
    } else {
      decision.refusals.push_back(
          {std::move(name), std::move(std::get<Declined>(admissions[index]).reason)});
    }
  }
  return decision;
}

int64_t integer_figure(const Platform& platform, std::string_view name) {
  const auto* value = std::get_if<int64_t>(&platform.figure(name));
  return value != nullptr ? *value : 0;
}

const Fact::Value* find_override(const std::vector<Fact>& overrides, std::string_view name) {
  const auto found = std::ranges::find(overrides.rbegin(), overrides.rend(), name, &Fact::name);
  return found != overrides.rend() ? &found->value : nullptr;
}

}  // namespace tilefold
