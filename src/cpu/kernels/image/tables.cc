#include "cpu/kernels/image/tables.h"

#include <algorithm>
#include <span>

#include "ops/image_weights.h"

namespace tilefold::cpu::image {
namespace {

int32_t pair_of(int32_t first, int32_t second) {
  return static_cast<int32_t>((static_cast<std::uint32_t>(first) & 0xFFFFU) |
                              static_cast<std::uint32_t>(second) << 16U);
}

void add_window(Range inputs, std::span<const int32_t> weights, int64_t alignment,
                WindowTable& table) {
  Range taps = inputs;
  const auto weight_of = [&](int64_t input) {
    return input >= inputs.begin && input < inputs.end ? weights[input - inputs.begin] : 0;
  };
  while (taps.size() > 1 && weight_of(taps.begin) == 0) ++taps.begin;
  while (taps.size() > 1 && weight_of(taps.end - 1) == 0) --taps.end;
  taps.begin &= -alignment;
  table.windows.push_back({static_cast<int32_t>(inputs.begin & -alignment),
                           static_cast<int32_t>(inputs.end), static_cast<int32_t>(taps.begin),
                           static_cast<int32_t>(taps.size()),
                           static_cast<int32_t>(table.words.size())});
  for (int64_t input = taps.begin; input < taps.end; input += 2) {
    const int32_t first = weight_of(input);
    const int32_t second = weight_of(input + 1);
    if (table.is_split) {
      constexpr int32_t kLow = (1 << kLowWeightBits) - 1;
      table.words.push_back(pair_of(first >> kLowWeightBits, second >> kLowWeightBits));
      table.words.push_back(pair_of(first & kLow, second & kLow));
    } else {
      table.words.push_back(pair_of(first, second));
    }
  }
}

WindowTable table_of(const ImageAxis& axis, int64_t alignment) {
  WindowTable table;
  if (axis.only_shifts() && axis.filter != ImageFilter::nearest) return table;
  const ImageWeights plain(axis);
  table.shift = plain.shift;
  table.is_split = std::ranges::any_of(
      plain.weights, [](int32_t weight) { return weight != static_cast<std::int16_t>(weight); });
  table.windows.reserve(plain.inputs.size());
  table.words.reserve((plain.weights.size() / 2 + plain.inputs.size()) * (table.is_split ? 2 : 1));
  std::span<const int32_t> weights = plain.weights;
  for (const Range inputs : plain.inputs) {
    if (axis.filter == ImageFilter::nearest) {
      const auto input = static_cast<int32_t>(inputs.begin);
      table.windows.push_back({input, input + 1, input, 1, 0});
      continue;
    }
    add_window(inputs, weights, alignment, table);
    weights = weights.subspan(inputs.size());
    table.longest = greater(table.longest, inputs.size() + alignment - 1);
  }
  return table;
}

std::vector<int32_t> renumber_rows(std::vector<Window>& windows) {
  std::vector<int32_t> rows;
  for (Window& window : windows) {
    const int32_t next = rows.empty() ? 0 : rows.back() + 1;
    for (int32_t row = std::max(window.begin, next); row < window.end; ++row) rows.push_back(row);
    const int32_t skipped = window.end - static_cast<int32_t>(rows.size());
    window.begin -= skipped;
    window.end -= skipped;
    window.first -= skipped;
  }
  return rows;
}

}  // namespace

ImageTables::ImageTables(const ImageResize& resize)
    : height(table_of(resize.height, 1)), width(table_of(resize.width, 2)) {
  const bool skips_rows =
      height.longest > 0 && resize.height.step > static_cast<double>(height.longest);
  if (skips_rows && !resize.height.antialias) used_rows = renumber_rows(height.windows);
}

int64_t ImageTables::bytes() const {
  return static_cast<int64_t>(
      (height.windows.capacity() + width.windows.capacity()) * sizeof(Window) +
      (height.words.capacity() + width.words.capacity() + used_rows.capacity()) * sizeof(int32_t));
}

}  // namespace tilefold::cpu::image
