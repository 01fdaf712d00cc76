// The reference's rules for one axis: every operator as an explicit sparse matrix.
#pragma once

#include <cstdint>
#include <vector>

#include "tilefold/plan.h"

namespace tilefold::test {

struct Term {
  std::int64_t input;
  double weight;
};

// A row for each output. Its terms have rising inputs, and none has the weight 0.
using Matrix = std::vector<std::vector<Term>>;

int spatial_axes(const Problem& problem);

// For a pooling or resize, on spatial axis `axis`. Max pooling's weights are 1.
Matrix axis_matrix(const Problem& problem, int axis);

}  // namespace tilefold::test
