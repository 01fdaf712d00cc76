// Moving a box of scores, or of their gradients, between a tensor and scratch.
//
// In scratch they are float64 for that type, and else float32. A box's planes are its one sample.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/engine/target.h"
#include "plan/tiling.h"
#include "portable/any_tensor.h"

namespace tilefold::cpu::decision {

// To the order (depth, height, class, pitch). A row's last vector is filled up with zeros.
void copy_scores(Target target, const portable::AnyTensor& scores, const Tile& box, Range classes,
                 int64_t pitch, std::byte* to);

// Writes `part` of a `box` that has the order (depth, height, width, classes in whole vectors).
void write_gradients(Target target, const std::byte* from, const Tile& box, const Tile& part,
                     Range classes, const portable::AnyTensor& gradients);

}  // namespace tilefold::cpu::decision
