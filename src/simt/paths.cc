#include "simt/paths.h"

#include <array>
#include <cstddef>
#include <variant>

#include "ops/elements.h"

namespace tilefold::simt {
namespace {

// Windows that lie end to end are adaptive ones by another rule.
bool is_adaptive_transpose(const AxisMap& map) {
  if (map.is_identity()) return true;
  const AxisRule& rule = map.rule;
  const bool end_to_end = rule.kind == AxisRule::Kind::window && rule.kernel == rule.stride &&
                          rule.dilation == 1 && rule.pad_before == 0 &&
                          saturating_product(rule.kernel, rule.output_size) == rule.input_size;
  return map.transposed && (rule.kind == AxisRule::Kind::adaptive || end_to_end);
}

bool has_fast_paths(const Work& work) {
  const auto* sum = std::get_if<WeightedSum>(&work.kind);
  return sum != nullptr && work.direction == Direction::backward && is_float(work.dtype) &&
         work.source_elements() > 0 && work.source_size[0] == 1 && sum->maps[0].is_identity() &&
         is_adaptive_transpose(sum->maps[1]) && is_adaptive_transpose(sum->maps[2]);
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

}  // namespace tilefold::simt
