// The last resort: the bodies of portable/decision, in float64.
#include <vector>

#include "cpu/engine/plain_kernel.h"
#include "cpu/kernels/decision/planning.h"
#include "cpu/kernels/decision/targets.h"
#include "portable/decision/dispatch.h"
#include "portable/decision/formula_axis.h"

namespace tilefold::cpu::decision {
namespace {

void run_bodies(const Work& work, const Buffers& buffers, const TaskLauncher& launcher) {
  if (buffers[kTarget].data != nullptr)
    check_targets(work, buffers, launcher.cores, launcher.options);
  std::vector<std::byte> workspace(portable::decision::workspace_bytes<double>(work));
  portable::decision::run(work, portable::decision::formula_axes(work), buffers, workspace.data(),
                          launcher);
}

}  // namespace

Admission admit_simt(const Request& request) {
  const Work& work = request.work;
  const bool is_loss = std::holds_alternative<ResizedLoss>(work.kind);
  const bool backward = work.direction == Direction::backward;
  double taps = 1;
  for (const AxisMap& map : *work.maps()) taps *= map.mean_taps();
  // A place of a packed result is several flags.
  if (const auto* decision = std::get_if<ResizedDecision>(&work.kind); decision && decision->packed)
    taps *= kFlagsPerByte;
  const auto places =
      static_cast<double>(backward ? work.source_elements() : work.result_elements());
  const double scores =
      static_cast<double>(work.batch * classes_of(work)) *
      static_cast<double>(product(backward ? work.source_size : work.result_size));
  Cost cost(target_of(request.platform));
  // Backward, every tap's place finds its target's scores again.
  const Tally tally(cost, backward ? 1 + taps : 1);
  tally.add(CostTerm::simt_decision_place, places);
  tally.add(CostTerm::simt_decision_tap, scores * (is_loss ? taps + 4 : taps));
  return admit_plain(request, cost, run_bodies);
}

}  // namespace tilefold::cpu::decision
