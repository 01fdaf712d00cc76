// Runs a `ResizedDecision` or a `ResizedLoss` with any launcher, summing in `Real`.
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
template <class Real, class Launcher>
void run(const Work& work, const Buffers& buffers, std::byte* workspace, const Launcher& launcher) {
  if (std::holds_alternative<ResizedLoss>(work.kind))
    return run_loss<Real>(work, buffers, workspace, launcher);
  launcher.tasks(Decide<Real>(work, buffers));
}

}  // namespace tilefold::portable::decision
