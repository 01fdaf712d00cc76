// An image's weights as the inner loops read them.
//
// Vector units multiply two 16-bit pixels by two 16-bit weights and add the products, in each
// 32-bit lane. So taps go in pairs. The weights (a, b, c, d) on inputs 5 to 8 become
//
//   down the height    first = 5    (a, b) (c, d)
//   along the width    first = 4    (0, a) (b, c) (d, 0)
//
// because the width's inputs are paired once for all positions, from an even one. Pillow's weights
// have 22 bits, and are *split*: each pair is two words, for the high bits and for the low.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/image.h"

namespace tilefold::cpu::image {

inline constexpr int kLowWeightBits = 11;

struct Window {
  int32_t begin;  // Of the inputs that it may read. Both grow from one window to the next.
  int32_t end;
  int32_t first;  // Of the taps, which leave out weights of 0 at both ends.
  int32_t taps;
  int32_t words;  // Where its pairs start.
};

struct WindowTable {
  std::vector<Window> windows;  // For each kept position. Empty if the axis needs no pass.
  std::vector<int32_t> words;
  int shift = 0;
  bool is_split = false;
  int64_t longest = 0;  // Of the windows.

  Range inputs_of(Range positions) const {
    return {windows[positions.begin].begin, windows[positions.end - 1].end};
  }
  int32_t weight(const Window& window, int64_t tap) const {
    const auto half = [&](int64_t word) {
      return static_cast<std::int16_t>(words[window.words + word] >> (tap % 2 * 16));
    };
    if (!is_split) return half(tap / 2);
    return half(tap / 2 * 2) * (1 << kLowWeightBits) + half(tap / 2 * 2 + 1);
  }
};

struct ImageTables {
  explicit ImageTables(const ImageResize& resize);
  int64_t bytes() const;

  WindowTable height;
  WindowTable width;
  // A shrink without antialiasing skips rows, and their width need not be resized. Then these are
  // the others, and the height's windows count in this list.
  std::vector<int32_t> used_rows;
};

}  // namespace tilefold::cpu::image
