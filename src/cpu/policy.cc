// The CPU policy: of the templates that admit a piece of work, the cheapest.
#include "cpu/policy.h"

#include "cpu/convolution/templates.h"
#include "cpu/machine.h"
#include "simt/host.h"

namespace tilefold::cpu {
namespace {

std::vector<Template> resampling_templates() { return {{"simt", simt::admit}}; }

std::vector<Template> templates_for_convolution() {
  const std::span<const Template> vectorized = convolution_templates();
  std::vector<Template> templates(vectorized.begin(), vectorized.end());
  templates.push_back({"simt", simt::admit});
  return templates;
}

Decision decide(const Request& request, std::string_view forced_template) {
  static const std::vector<Template> for_resampling = resampling_templates();
  static const std::vector<Template> for_convolution = templates_for_convolution();
  const bool convolves = std::holds_alternative<Convolution>(request.work.kind);
  return choose(convolves ? for_convolution : for_resampling, Choice::cheapest, request,
                forced_template);
}

}  // namespace

const Backend kBackend{
    .name = "cpu", .runs_on = Device::Kind::cpu, .figures = machine_figures, .decide = decide};

Admission admit_with_tile(std::string_view template_name, const Request& request,
                          const std::optional<TileSize>& /*tile*/) {
  for (const Template& candidate : resampling_templates()) {
    if (candidate.name == template_name) return candidate.admit(request);
  }
  return decline("the CPU has no template {}", template_name);
}

}  // namespace tilefold::cpu
