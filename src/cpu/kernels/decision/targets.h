// Reading a loss's targets on the CPU.
#pragma once

#include <cstdint>

#include "ops/work.h"
#include "plan/kernel.h"
#include "portable/any_tensor.h"

namespace tilefold::cpu::decision {

using portable::AnyTensor;

// Calls `body` with a value of the C++ type for an integer `dtype`. Bool is a byte.
template <class Body>
void with_integer(DType dtype, const Body& body) {
  if (dtype == DType::int64) return body(int64_t{});
  if (dtype == DType::uint64) return body(std::uint64_t{});
  if (dtype == DType::int32) return body(int32_t{});
  if (dtype == DType::uint32) return body(std::uint32_t{});
  if (dtype == DType::int16) return body(std::int16_t{});
  if (dtype == DType::uint16) return body(std::uint16_t{});
  if (dtype == DType::int8) return body(std::int8_t{});
  body(std::uint8_t{});
}

// `count` targets along the width.
void read_targets(const AnyTensor& target, const std::byte* first, int64_t count, int64_t* to);

// Throws for the first target that is neither a class nor ignored. Returns the total weight of the
// others, which a mean divides by.
double check_targets(const Work& work, const Buffers& buffers, int64_t cores,
                     const RunOptions& options);

}  // namespace tilefold::cpu::decision
