// The CPU policy: each kind of work's templates. Of those that admit a call, the cheapest is taken,
// and of two with the same price the earlier.
#include "cpu/policy.h"

#include <array>

#include "cpu/engine/machine.h"
#include "cpu/kernels/convolution/few_inputs.h"
#include "cpu/kernels/convolution/folding/templates.h"
#include "cpu/kernels/convolution/gradients/templates.h"
#include "cpu/kernels/convolution/phases.h"
#include "cpu/kernels/convolution/positions.h"
#include "cpu/kernels/decision/planning.h"
#include "cpu/kernels/image/templates.h"
#include "cpu/kernels/max_backward/match/planning.h"
#include "cpu/kernels/max_backward/scatter/planning.h"
#include "cpu/kernels/resample/planning/templates.h"
#include "cpu/kernels/simt_template.h"
#include "cpu/kernels/warp/templates.h"
#include "ops/overloaded.h"

namespace tilefold::cpu {
namespace {

using convolution::admit_layer;
using gradients::admit_all;
using Standing = Template::Standing;
using Templates = std::span<const Template>;

constexpr Template kResampling[]{
    {"gather_all_hw", admit_gather_all_hw},
    {"gather_cut_h", admit_gather_cut_h},
    {"rows", admit_rows},
    {"channels_last", admit_channels_last},
    {"small_window", admit_small_window},
    {"big_window", admit_big_window},
    {"match", match::admit},
    {"scatter", admit_scatter},
    {"simt", admit_simt, Standing::last_resort},
};
constexpr Template kConvolution[]{
    {"phases", admit_layer<convolution::admit_phases>},
    {"n2h", admit_layer<convolution::admit_n2h>},
    {"depthwise", admit_layer<convolution::admit_depthwise>},
    {"positions", admit_layer<convolution::admit_positions>},
    {"few_inputs", admit_layer<convolution::admit_few_inputs>},
    {"simt", admit_simt, Standing::plain},
};
constexpr Template kGradients[]{
    {"phases", admit_all<admit_layer<convolution::admit_phases>>},
    {"n2h", admit_all<admit_layer<convolution::admit_n2h>>},
    {"depthwise", admit_all<admit_layer<convolution::admit_depthwise>>},
    {"general", admit_all<gradients::admit_general>, Standing::plain},
};
constexpr Template kResizedConvolution[]{
    {"folded", folding::admit_folded},
    {"plain", folding::admit_plain},
    {"general", folding::admit_general, Standing::plain},
};
constexpr Template kDecisions[]{
    {"strips", decision::admit_strips},
    {"compare", decision::admit_compare},
    {"big_window", decision::admit_big_window},
    {"simt", decision::admit_simt, Standing::last_resort},
};
constexpr Template kImages[]{
    {"fixed_point", image::admit_fixed_point},
    {"general", image::admit_general, Standing::plain},
};
constexpr Template kWarps[]{
    {"blocks", warp::admit_blocks},
    {"general", warp::admit_general, Standing::plain},
};

Templates templates_for(const Work& work) {
  const bool forward = work.direction == Direction::forward;
  return std::visit(
      Overloaded{
          [](const OneOf<WeightedSum, Maximum> auto&) { return Templates(kResampling); },
          [&](const Convolution&) {
            return forward ? Templates(kConvolution) : Templates(kGradients);
          },
          [](const ResizedConvolution&) { return Templates(kResizedConvolution); },
          [](const OneOf<ResizedDecision, ResizedLoss> auto&) { return Templates(kDecisions); },
          [](const ImageResize&) { return Templates(kImages); },
          [](const Warping&) { return Templates(kWarps); }},
      work.kind);
}

Decision decide(const Request& request, std::string_view forced_template) {
  return choose(templates_for(request.work), Choice::cheapest, request, forced_template);
}

}  // namespace

const Backend kBackend{
    .name = "cpu", .runs_on = Device::Kind::cpu, .figures = machine_figures, .decide = decide};

Admission admit_named(std::string_view template_name, const Request& request) {
  for (const Template& candidate : templates_for(request.work)) {
    if (candidate.name == template_name) return candidate.admit(request);
  }
  return decline("the CPU has no template {}", template_name);
}

}  // namespace tilefold::cpu
