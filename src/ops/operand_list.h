// The tensors that a piece of work reads and writes, by name.
//
// Max pooling of 1x3x8x8 by 2, with indices, lists:
//
//   name      shape     type      written
//   input     1x3x8x8   float32   no
//   output    1x3x4x4   float32   yes
//   indices   1x3x4x4   int64     yes
//
// Plans check a call against this list, the C API and Python take its names, and Python allocates
// its results. So a new operand is a name here and a row in `operands_of`, and nothing else.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "ops/work.h"

namespace tilefold {

inline constexpr std::string_view kInput = "input";    // Backward, the output's gradient.
inline constexpr std::string_view kOutput = "output";  // Backward, the input's gradient.
inline constexpr std::string_view kWeight = "weight";
inline constexpr std::string_view kBias = "bias";
inline constexpr std::string_view kTarget = "target";
inline constexpr std::string_view kIndices = "indices";
inline constexpr std::string_view kMatrix = "matrix";
inline constexpr std::string_view kDisplacement = "displacement";
inline constexpr std::string_view kGrid = "grid";
// A backward pass reads these from the forward pass.
inline constexpr std::string_view kSavedIndices = "saved_indices";
inline constexpr std::string_view kSavedInput = "saved_input";
inline constexpr std::string_view kWeightGradient = "weight_gradient";
inline constexpr std::string_view kBiasGradient = "bias_gradient";
inline constexpr std::string_view kGridGradient = "grid_gradient";

inline constexpr int kMaxOperands = 8;

// The input comes first and what is written last, beginning with the output.
std::vector<OperandInfo> operands_of(const Work& work);

// Null if there is none of this name.
const ConstTensorView* find_tensor(std::span<const NamedTensor> tensors, std::string_view name);

// All of a call's problem that its tensors tell, which is all but the layout. A backward pass takes
// the input's shape from `input_shape` if that has axes.
Problem problem_of(const Operator& op, Direction direction, std::span<const NamedTensor> tensors,
                   const Shape& input_shape = {});

}  // namespace tilefold
