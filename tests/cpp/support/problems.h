// Valid problems and trials, drawn at random.
#pragma once

#include <cstdint>

#include "support/check.h"

namespace tilefold::test {

enum class Family : std::uint8_t {
  avg_pool,
  adaptive_avg_pool,
  max_pool,
  adaptive_max_pool,
  nearest,
  filter,  // Linear, cubic, area and Lanczos resize, with and without antialiasing.
  onnx_resize,
  conv_transpose,
};

// Of any rank, type, layout and direction that the family takes, and small enough for a
// millisecond.
Problem random_problem(Family family, Random& random);

// Any values, strides and alignment.
Trial random_trial(const Problem& problem, Random& random);

// A part of a forward pooling or resize's output that is not empty.
PerAxis<Range> random_region(const Problem& problem, Random& random);

}  // namespace tilefold::test
