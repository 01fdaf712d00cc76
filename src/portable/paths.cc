#include "portable/paths.h"

#include <array>
#include <cstddef>
#include <variant>

#include "ops/elements.h"

namespace tilefold::portable {
namespace {

bool is_adaptive_transpose(const AxisMap& map) {
  return map.transposed && map.rule.kind == AxisRule::Kind::adaptive;
}

bool has_fast_paths(const Work& work) {
  const auto* sum = std::get_if<WeightedSum>(&work.kind);
  if (sum == nullptr || !is_float(work.dtype) || work.source_elements() == 0) return false;
  return work.spatial_axes <= 2 && is_adaptive_transpose(sum->maps[2]) &&
         (sum->maps[1].is_identity() || is_adaptive_transpose(sum->maps[1]));
}

}  // namespace

Path path_of(const Work& work) {
  if (!has_fast_paths(work)) return Path::general;
  const int64_t height = work.result_size[1];
  const int64_t width = work.result_size[2];
  const int64_t rows = work.source_size[1];
  const int64_t columns = work.source_size[2];
  const bool taller = rows > height;
  const bool two_short_windows = columns == 2 && width >= 2 && width <= 16;

  if (height == 1) return Path::one_row;
  if (taller && columns >= 2 && columns <= 4 && width >= (columns == 3 ? 24 : 32)) {
    return Path::segments;
  }
  if (rows >= 1024 * height && two_short_windows) return Path::tall_two_columns;
  if (taller && two_short_windows) return Path::row_per_thread;
  if (height == 2 && rows == kExactMultiple * height && columns <= width) {
    return Path::exact_multiple;
  }
  if (taller && columns <= width) return Path::columns_outer;
  if (height > rows && columns >= 4 * width) return Path::wide_gradient;
  return Path::general;
}

std::string_view name_of(Path path) {
  constexpr std::array<std::string_view, 8> kNames = {
      "one_row",        "segments",      "tall_two_columns", "row_per_thread",
      "exact_multiple", "columns_outer", "wide_gradient",    "general"};
  return kNames[static_cast<std::size_t>(path)];
}

std::string_view path_name(const Work& work) { return name_of(path_of(work)); }

}  // namespace tilefold::portable
