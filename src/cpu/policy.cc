// The CPU policy: of the templates that admit a piece of work, the cheapest.
#include "cpu/policy.h"

#include <algorithm>
#include <array>

#include "cpu/convolution/templates.h"
#include "cpu/decision/planning.h"
#include "cpu/folding/general.h"
#include "cpu/folding/templates.h"
#include "cpu/gradients/templates.h"
#include "cpu/image/templates.h"
#include "cpu/machine.h"
#include "cpu/match/planning.h"
#include "cpu/resample/planning/templates.h"
#include "cpu/scatter/planning.h"
#include "cpu/simt_template.h"
#include "ops/overloaded.h"

namespace tilefold::cpu {
namespace {

struct TiledTemplate {
  Template own_tile;
  Admission (*admit)(const Request&, const GivenTile&);
};

template <auto kAdmit>
constexpr TiledTemplate tiled(std::string_view name) {
  return {{name, [](const Request& request) { return kAdmit(request, std::nullopt); }}, kAdmit};
}

Admission admit_simt(const Request& request, const GivenTile& /*tile*/) {
  return simt::admit(request);
}

// Of two with the same price, the earlier is taken.
constexpr std::array kResamplingTemplates{
    tiled<admit_gather_all_hw>("gather_all_hw"),
    tiled<admit_gather_cut_h>("gather_cut_h"),
    tiled<admit_rows>("rows"),
    tiled<admit_channels_last>("channels_last"),
    tiled<admit_small_window>("small_window"),
    tiled<admit_big_window>("big_window"),
    tiled<match::admit>("match"),
    tiled<admit_scatter>("scatter"),
    tiled<admit_simt>("simt"),
};

std::vector<Template> resampling_templates() {
  std::vector<Template> templates;
  templates.reserve(kResamplingTemplates.size());
  for (const TiledTemplate& row : kResamplingTemplates) templates.push_back(row.own_tile);
  return templates;
}

std::vector<Template> templates_for_convolution() {
  const std::span<const Template> vectorized = convolution_templates();
  std::vector<Template> templates(vectorized.begin(), vectorized.end());
  templates.push_back({"simt", simt::admit});
  return templates;
}

// The price of `simt` leaves out its tables and its cache misses, so it holds only for small calls.
Decision avoid_simt(std::vector<Template> templates, const Request& request, Decision by_price) {
  static constexpr int64_t kSmallCall = 8192;
  const auto admits = [&](const Template& other) {
    return std::holds_alternative<Admitted>(other.admit(request));
  };
  if (greater(request.work.source_elements(), request.work.result_elements()) <= kSmallCall ||
      std::none_of(templates.begin(), templates.end() - 1, admits)) {
    return by_price;
  }
  templates.back().admit = [](const Request&) -> Admission {
    return decline("is the last resort for a call of more than {} elements", kSmallCall);
  };
  return choose(templates, Choice::cheapest, request, {});
}

Decision decide(const Request& request, std::string_view forced_template) {
  static const std::vector<Template> for_resampling = resampling_templates();
  static const std::vector<Template> for_convolution = templates_for_convolution();
  static constexpr std::array kForResizedConvolution{Template{"folded", folding::admit_folded},
                                                     Template{"plain", folding::admit_plain},
                                                     Template{"general", folding::admit_general}};
  using Templates = std::span<const Template>;
  const Templates templates = std::visit(
      Overloaded{
          [](const OneOf<WeightedSum, Maximum> auto&) { return Templates(for_resampling); },
          [](const ImageResize&) { return image::templates(); },
          [](const OneOf<ResizedDecision, ResizedLoss> auto&) { return decision::templates(); },
          [&](const Convolution&) {
            const bool forward = request.work.direction == Direction::forward;
            return forward ? Templates(for_convolution) : gradients::templates();
          },
          [](const ResizedConvolution&) { return Templates(kForResizedConvolution); }},
      request.work.kind);
  Decision decision = choose(templates, Choice::cheapest, request, forced_template);
  const bool resamples = request.work.maps() != nullptr;
  if (!resamples || !forced_template.empty() || decision.template_name != "simt") return decision;
  return avoid_simt({templates.begin(), templates.end()}, request, std::move(decision));
}

}  // namespace

const Backend kBackend{
    .name = "cpu", .runs_on = Device::Kind::cpu, .figures = machine_figures, .decide = decide};

Admission admit_with_tile(std::string_view template_name, const Request& request,
                          const std::optional<TileSize>& tile) {
  for (const TiledTemplate& row : kResamplingTemplates) {
    if (row.own_tile.name == template_name) return row.admit(request, tile);
  }
  return decline("the CPU has no template {}", template_name);
}

}  // namespace tilefold::cpu
