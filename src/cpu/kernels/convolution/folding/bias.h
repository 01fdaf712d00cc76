// Adding a bias to rows whose channels lie side by side.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/engine/target.h"

namespace tilefold::cpu::folding {

// to[row * to_stride + i] = from[row * length + i] + bias[i], in floats or doubles. `from` may be
// `to`. Both it and the bias are read in whole vectors, so past their ends.
struct BiasCall {
  const std::byte* from;
  const std::byte* bias;
  std::byte* to;
  std::int64_t length;
  std::int64_t rows;
  std::int64_t to_stride;
};

using BiasAdder = void (*)(const BiasCall&);

// For any target but `scalar`.
BiasAdder bias_adder_for(Target target, std::int64_t lane_bytes);

}  // namespace tilefold::cpu::folding
