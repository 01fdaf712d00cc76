#include "cpu/convolution/templates.h"

#include <array>

#include "cpu/convolution/few_inputs.h"
#include "cpu/convolution/phases.h"
#include "cpu/convolution/positions.h"

namespace tilefold::cpu {
namespace {
using convolution::Layer;

template <Admission (*kAdmit)(const Layer&)>
Admission admit(const Request& request) {
  auto layer = convolution::make_layer(request);
  if (auto* declined = std::get_if<Declined>(&layer)) return std::move(*declined);
  return kAdmit(std::get<Layer>(layer));
}

constexpr std::array kTemplates{
    Template{"phases", admit<convolution::admit_phases>},
    Template{"n2h", admit<convolution::admit_n2h>},
    Template{"depthwise", admit<convolution::admit_depthwise>},
    Template{"positions", admit<convolution::admit_positions>},
    Template{"few_inputs", admit<convolution::admit_few_inputs>},
};

}  // namespace

std::span<const Template> convolution_templates() { return kTemplates; }

}  // namespace tilefold::cpu
