// Premultiplied alpha, rounded as in Pillow. The loops are simple enough for the compiler to
// vectorize, and are inlined so that it does so for each target.
#pragma once

#include <cstdint>
#include <cstring>

#include "cpu/kernels/image/patch.h"

namespace tilefold::cpu::image {

struct Premultiply {
  // colour * alpha / 255, to the nearest.
  [[gnu::always_inline]] static int32_t apply(int32_t colour, int32_t alpha) {
    const int32_t product = colour * alpha + 128;
    return (product + (product >> 8)) >> 8;
  }
};

struct Unpremultiply {
  // 255 * colour / alpha, rounded down; a clear pixel keeps its colour. Up to 255, a quotient that
  // is not whole lies 1/255 or more from one that is, so float32 rounds none across.
  [[gnu::always_inline]] static int32_t apply(int32_t colour, int32_t alpha) {
    const int32_t divisor = alpha + (alpha == 0 ? 255 : 0);
    const auto quotient =
        static_cast<int32_t>(static_cast<float>(255 * colour) / static_cast<float>(divisor));
    return quotient < 255 ? quotient : 255;
  }
};

template <class Change, class Pixel>
[[gnu::always_inline]] inline void change_row(std::uint8_t* row, int64_t width) {
  constexpr unsigned kAlphaBit = 8 * (sizeof(Pixel) - 1);
  for (int64_t x = 0; x < width; ++x) {
    Pixel pixel = 0;
    std::memcpy(&pixel, row + x * sizeof(Pixel), sizeof(Pixel));
    const std::uint32_t alpha = pixel >> kAlphaBit;
    std::uint32_t changed = alpha << kAlphaBit;
    for (unsigned bit = 0; bit < kAlphaBit; bit += 8) {
      const auto colour = static_cast<int32_t>(pixel >> bit & 0xFFU);
      changed |= static_cast<std::uint32_t>(Change::apply(colour, static_cast<int32_t>(alpha)))
                 << bit;
    }
    pixel = static_cast<Pixel>(changed);
    std::memcpy(row + x * sizeof(Pixel), &pixel, sizeof(Pixel));
  }
}

template <class Change>
[[gnu::always_inline]] inline void change_colours(const Patch& patch) {
  for (int64_t y = 0; y < patch.rows; ++y) {
    if (patch.channels == 2) {
      change_row<Change, std::uint16_t>(patch.row(y), patch.width);
    } else {
      change_row<Change, std::uint32_t>(patch.row(y), patch.width);
    }
  }
}

}  // namespace tilefold::cpu::image
