// Runs a `ResizedDecision` or a `ResizedLoss` with any launcher, summing in `Real`.
#pragma once

#include <stdexcept>
#include <variant>

#include "ops/overloaded.h"
#include "simt/decision/decide.h"
#include "simt/decision/loss.h"

namespace tilefold::simt::decision {

template <class Real>
int64_t workspace_bytes(const Work& work) {
  return std::holds_alternative<ResizedLoss>(work.kind) ? loss_workspace_bytes<Real>(work) : 0;
}

// The workspace is aligned to 8 bytes.
template <class Real, class Launcher>
void run(const Work& work, const Buffers& buffers, std::byte* workspace, const Launcher& launcher) {
  std::visit(
      Overloaded{[&](const ResizedLoss&) { run_loss<Real>(work, buffers, workspace, launcher); },
                 [&](const ResizedDecision&) { launcher.tasks(Decide<Real>(work, buffers)); },
                 [](const OneOf<WeightedSum, Maximum, Convolution, ResizedConvolution,
                                ImageResize> auto&) {
                   throw std::logic_error("this kind of work makes no decision");
                 }},
      work.kind);
}

}  // namespace tilefold::simt::decision
