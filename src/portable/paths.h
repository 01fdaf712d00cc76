// Which path of the `simt` template serves a piece of work.
//
// Seven are for the backward pass of adaptive average pooling in one or two dimensions, on shapes
// that are strongly stretched or squeezed. fast_paths.h holds their bodies.
#pragma once

#include <cstdint>
#include <string_view>

#include "ops/work.h"

namespace tilefold::portable {

enum class Path : std::uint8_t {
  one_row,
  segments,
  tall_two_columns,
  row_per_thread,
  exact_multiple,
  columns_outer,
  wide_gradient,
  general,
};

// The rows of the gradient that `exact_multiple` adds for each row of its result.
inline constexpr int kExactMultiple = 12;

Path path_of(const Work& work);
std::string_view name_of(Path path);
std::string_view path_name(const Work& work);

}  // namespace tilefold::portable
