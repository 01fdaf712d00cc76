// A policy: a platform's templates, each of which admits a piece of work or says why not.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "ops/work.h"
#include "plan/kernel.h"
#include "plan/tiling.h"
#include "tilefold/plan.h"

namespace tilefold {

// Valid, and with some result that is not empty.
struct Request {
  const Problem& problem;
  const Work& work;
  const Platform& platform;
  // Set by forcing a template as "rows:3". A CPU template then takes that one of its schedules and
  // tiles, whatever its price, and reports its counts, so that prices can be fitted and checked.
  std::optional<int> alternative{};
  // On the axes of `result_extent(work)`, for the CPU's pooling and resize. This is how another
  // platform's plan runs there, and how tests try odd tilings.
  std::optional<TileSize> tile{};
};

struct Admitted {
  std::vector<Fact> facts;
  std::shared_ptr<const Kernel> kernel;  // Cheap to make: tables wait for the first run.
  // The estimated time on one core, for policies that take the cheapest template. The choice then
  // cannot depend on the number of cores, and so neither can a result's bits.
  double cost_ns = 0;
};

struct Declined {
  std::string reason;
};

using Admission = std::variant<Admitted, Declined>;

template <class... Values>
Declined decline(fmt::format_string<Values...> reason, Values&&... values) {
  return {fmt::format(reason, std::forward<Values>(values)...)};
}

struct Template {
  enum class Standing : std::uint8_t {
    tuned,
    plain,
    // Plain, and its price leaves out its tables and cache misses, so that holds only for small
    // calls. A larger one takes this template only if no other admits it.
    last_resort,
  };
  std::string_view name;
  Admission (*admit)(const Request&);
  Standing standing = Standing::tuned;
};

enum class Choice : std::uint8_t { first_admitted, cheapest };

struct Decision {
  std::string template_name;
  std::vector<Refusal> refusals;
  Admitted admitted;
  bool is_tuned = true;
};

// A non-empty `forced` names the only template to ask; if it declines or is not in the list, this
// throws. Otherwise some template must admit the work.
Decision choose(std::span<const Template> templates, Choice choice, const Request& request,
                std::string_view forced);

struct Backend {
  std::string_view name;
  Device::Kind runs_on;
  // The platform's figures before `overrides` replace some of them; defaults may follow from
  // overrides. Throws on values that the back end cannot plan with.
  std::vector<Fact> (*figures)(const std::vector<Fact>& overrides);
  Decision (*decide)(const Request& request, std::string_view forced_template);
  // Optional. Throws for calls that the back end does not take, even if their result is empty.
  void (*check)(const Problem& problem, const Work& work) = nullptr;
};

// Throws if there is none of this name. Defined in backends.cc, the one file that names them.
const Backend& backend_named(std::string_view name);

// A platform's whole-number figure; 0 if it is unknown. `Platform` has checked that overrides have
// the default's type, and that numbers are in [0, 2^40].
int64_t integer_figure(const Platform& platform, std::string_view name);

// The last override of this name, or null.
const Fact::Value* find_override(const std::vector<Fact>& overrides, std::string_view name);

}  // namespace tilefold
