// The pass down the height: lanes run along the rows, whatever their channels.
#if defined(TILEFOLD_CPU_IMAGE_HEIGHT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_CPU_IMAGE_HEIGHT_INL_H_
#undef TILEFOLD_CPU_IMAGE_HEIGHT_INL_H_
#else
#define TILEFOLD_CPU_IMAGE_HEIGHT_INL_H_
#endif

#include <array>
#include <cstring>

#include "cpu/kernels/image/sums-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE::pixels {

// Two rows' bytes as pairs of 16-bit pixels, in the order that `pack_blocks` undoes.
HWY_INLINE void pair_rows(const std::uint8_t* upper, const std::uint8_t* lower, Words (&pairs)[4]) {
  const Bytes zero = hn::Zero(kBytes);
  const Bytes one = hn::LoadU(kBytes, upper);
  const Bytes other = hn::LoadU(kBytes, lower);
  const Bytes front = hn::InterleaveLower(kBytes, one, other);
  const Bytes back = hn::InterleaveUpper(kBytes, one, other);
  pairs[0] = hn::BitCast(kWords, hn::InterleaveLower(kBytes, front, zero));
  pairs[1] = hn::BitCast(kWords, hn::InterleaveUpper(kBytes, front, zero));
  pairs[2] = hn::BitCast(kWords, hn::InterleaveLower(kBytes, back, zero));
  pairs[3] = hn::BitCast(kWords, hn::InterleaveUpper(kBytes, back, zero));
}

// One row of the result. `kPairs` is the window's number of pairs, or 0 for any.
template <bool kSplit, int kPairs>
HWY_NOINLINE void sum_rows(const Pass& pass, const Window& window,
                           std::uint8_t* HWY_RESTRICT result) {
  using Weights = PairWeights<kSplit>;
  const int64_t pairs = kPairs > 0 ? kPairs : (window.taps + 1) / 2;
  const int64_t stride = pass.source.row_stride;
  // An odd last tap is paired with itself, since the next row may not exist.
  const int64_t last_stride = window.taps % 2 == 0 ? stride : 0;
  const int64_t last = greater(pass.result.row_bytes() - kLanes<std::uint8_t>, 0);
  const std::uint8_t* const first_row = pass.source.row(window.first - pass.first_input);
  const int32_t* const words = &pass.table.words[window.words];
  const int shift = pass.table.shift;
  const Words half = hn::Set(kWords, 1 << (shift - 1));

  // The last vector overlaps the one before.
  for (int64_t at = 0;; at = lesser(at + kLanes<std::uint8_t>, last)) {
    const std::uint8_t* row = first_row + at + 2 * (pairs - 1) * stride;
    Words pixels[4];
    Sum<kSplit> sums[4];
    pair_rows(row, row + last_stride, pixels);
    const Weights weights = Weights::at(words + (pairs - 1) * Weights::kWordsEach);
#pragma GCC unroll 4
    for (int part = 0; part < 4; ++part) sums[part].start(pixels[part], weights, half);
    row = first_row + at;
    for (int64_t pair = 0; pair < pairs - 1; ++pair, row += 2 * stride) {
      pair_rows(row, row + stride, pixels);
      const Weights next = Weights::at(words + pair * Weights::kWordsEach);
#pragma GCC unroll 4
      for (int part = 0; part < 4; ++part) sums[part].add(pixels[part], next);
    }
    hn::StoreU(pack_blocks(sums[0].shifted(shift), sums[1].shifted(shift), sums[2].shifted(shift),
                           sums[3].shifted(shift)),
               kBytes, result + at);
    if (at == last) return;
  }
}

template <bool kSplit>
void resize_height_as(const Pass& pass) {
  const int64_t bytes = pass.result.row_bytes();
  for (int64_t y = 0; y < pass.result.rows; ++y) {
    const Window& window = pass.table.windows[pass.positions.begin + y];
    const auto sum = window.taps <= 2   ? sum_rows<kSplit, 1>
                     : window.taps <= 4 ? sum_rows<kSplit, 2>
                                        : sum_rows<kSplit, 0>;
    if (bytes >= kLanes<std::uint8_t>) {
      sum(pass, window, pass.result.row(y));
    } else {
      std::array<std::uint8_t, kLanes<std::uint8_t>> vector;
      sum(pass, window, vector.data());
      std::memcpy(pass.result.row(y), vector.data(), bytes);
    }
  }
}

inline void resize_height(const Pass& pass) {
  if (pass.result.row_bytes() < kLanes<std::uint8_t> && !pass.source.has_slack) {
    image::scalar_primitives().resize_height(pass);
  } else if (pass.table.is_split) {
    resize_height_as<true>(pass);
  } else {
    resize_height_as<false>(pass);
  }
}

}  // namespace tilefold::cpu::HWY_NAMESPACE::pixels
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
