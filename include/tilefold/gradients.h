// The gradients of transposed convolution, on the CPU.
#pragma once

#include <optional>

#include "tilefold/plan.h"

namespace tilefold {

/// Where the gradients go. Those that are absent are not computed.
struct Gradients {
  std::optional<TensorView> input{};
  std::optional<TensorView> weight{};
  std::optional<TensorView> bias{};
};

/// From `gradient`, that of the output of `op` on this input and weight. It runs a plan with
/// `Direction::backward`, on the tensors "input" (the gradient), "saved_input" and "weight", whose
/// results are "output", "weight_gradient" and "bias_gradient".
void conv_transpose_backward(const ConvTranspose& op, const ConstTensorView& gradient,
                             const ConstTensorView& input, const ConstTensorView& weight,
                             const Gradients& gradients, const RunOptions& options = {},
                             const Platform& platform = {});

}  // namespace tilefold
