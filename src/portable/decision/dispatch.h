// Runs a `ResizedDecision` or a `ResizedLoss` with any launcher.
#pragma once

#include <variant>

#include "portable/decision/decide.h"
#include "portable/decision/loss.h"

namespace tilefold::portable::decision {

template <class Real>
int64_t workspace_bytes(const Work& work) {
  return std::holds_alternative<ResizedLoss>(work.kind) ? loss_workspace_bytes<Real>(work) : 0;
}

// The workspace is aligned to 8 bytes.
template <class Axis, class Launcher>
void run(const Work& work, const Axes<Axis>& resize, const Buffers& buffers, std::byte* workspace,
         const Launcher& launcher) {
  const auto* decision = std::get_if<ResizedDecision>(&work.kind);
  if (decision == nullptr) return run_loss(work, resize, buffers, workspace, launcher);
  launcher.tasks(Decide<Axis>(work, *decision, resize, buffers));
}

}  // namespace tilefold::portable::decision
