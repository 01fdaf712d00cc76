// The pass along the width. A band of rows is transposed, so that each lane has a row: every lane
// then takes the same weight, and the sums need no shuffles, for any ratio and any channels.
//
// With 4 lanes, where R1 is the red of input 1, the rows' first four pixels become six vectors:
//
//            row 0      row 1      row 2      row 3
//   pair 0   (R0, R1)   (R0, R1)   (R0, R1)   (R0, R1)
//            (G0, G1)   ...
//            (B0, B1)
//   pair 1   (R2, R3)
//            (G2, G3)
//            (B2, B3)
//
// Finished sums wait in scratch until 16 pixels can be transposed back.
#if defined(TILEFOLD_CPU_IMAGE_WIDTH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_CPU_IMAGE_WIDTH_INL_H_
#undef TILEFOLD_CPU_IMAGE_WIDTH_INL_H_
#else
#define TILEFOLD_CPU_IMAGE_WIDTH_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/kernels/image/sums-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE::pixels {

// Block b of the vector is row 4 * b, from `offset` on.
template <class Lanes>
HWY_INLINE hn::Vec<Lanes> load_blocks(Lanes tag, std::uint8_t* const* rows, int64_t offset) {
  if constexpr (hn::MaxLanes(Lanes()) == kBlockBytes) {
    return hn::LoadU(tag, rows[0] + offset);
  } else {
    const hn::Half<Lanes> half;
    return hn::Combine(tag, load_blocks(half, rows + hn::MaxLanes(Lanes()) / 8, offset),
                       load_blocks(half, rows, offset));
  }
}

template <class Lanes>
HWY_INLINE void store_blocks(hn::Vec<Lanes> bytes, Lanes tag, std::uint8_t* const* rows,
                             int64_t offset) {
  if constexpr (hn::MaxLanes(Lanes()) == kBlockBytes) {
    hn::StoreU(bytes, tag, rows[0] + offset);
  } else {
    const hn::Half<Lanes> half;
    store_blocks(hn::LowerHalf(half, bytes), half, rows, offset);
    store_blocks(hn::UpperHalf(half, bytes), half, rows + hn::MaxLanes(Lanes()) / 8, offset);
  }
}

// The 4x4 words of each block.
HWY_INLINE void transpose_blocks(Words (&words)[4]) {
  const Tag<int64_t> wide;
  const auto front01 = hn::BitCast(wide, hn::InterleaveLower(kWords, words[0], words[1]));
  const auto front23 = hn::BitCast(wide, hn::InterleaveLower(kWords, words[2], words[3]));
  const auto back01 = hn::BitCast(wide, hn::InterleaveUpper(kWords, words[0], words[1]));
  const auto back23 = hn::BitCast(wide, hn::InterleaveUpper(kWords, words[2], words[3]));
  words[0] = hn::BitCast(kWords, hn::InterleaveLower(wide, front01, front23));
  words[1] = hn::BitCast(kWords, hn::InterleaveUpper(wide, front01, front23));
  words[2] = hn::BitCast(kWords, hn::InterleaveLower(wide, back01, back23));
  words[3] = hn::BitCast(kWords, hn::InterleaveUpper(wide, back01, back23));
}

// A band that is not full repeats its last row, which is then also written more than once.
using BandRows = std::array<std::uint8_t*, 4 * kWordLanes>;

inline BandRows rows_of(const Patch& patch, int64_t count) {
  BandRows rows;
  for (int64_t y = 0; y < count; ++y) {
    rows[y] = patch.row(lesser(y, patch.rows - 1)) + patch.lowest_byte();
  }
  return rows;
}

template <int kChannels>
class BandReader {
 public:
  static constexpr int64_t kRowVectors = image::row_vectors(kChannels);
  static constexpr int64_t kPairWords = kRowVectors * kChannels * kWordLanes;

  BandReader(const Patch& source, const Patch& next)
      : rows_(rows_of(source, kRowVectors * kWordLanes)),
        next_band_(rows_of(next, kRowVectors * kWordLanes)),
        width_(source.width),
        pixel_stride_(source.pixel_stride),
        last_offset_(source.has_slack ? INT64_MAX : source.row_bytes() - kBlockBytes) {
    // Each word gets one channel of four pixels, in the order 0, 2, 1, 3. Its even bytes are then
    // the first pair, and its odd bytes the second.
    for (int64_t byte = 0; byte < kUsedWords * 4; ++byte) {
      const int64_t pixel = byte / 4 / kChannels * 4 + byte % 2 * 2 + byte % 4 / 2;
      const int64_t channel = byte / 4 % kChannels;
      order_[byte] = static_cast<std::uint8_t>(
          pixel * pixel_stride_ + channel * source.channel_stride - source.lowest_byte());
    }
  }

  // `pairs` has the inputs `held`, and gets up to `capacity` inputs from `first` on. Returns the
  // new range.
  HWY_NOINLINE Range slide(Range held, int64_t first, int64_t capacity, int32_t* pairs) const {
    const int64_t kept = greater(held.end - first, 0);
    const int32_t* const shared = pairs + (held.size() - kept) / 2 * kPairWords;
    for (int64_t at = 0; at < kept / 2 * kPairWords; at += kWordLanes) {
      hn::Store(hn::Load(kWords, shared + at), kWords, pairs + at);
    }
    const int64_t end = first + kept + (capacity - kept) / kBlockPixels * kBlockPixels;
    transpose({first + kept, lesser(end, width_)}, pairs + kept / 2 * kPairWords);
    return {first, end};
  }

 private:
  static constexpr int64_t kBlockPixels = image::pixels_per_block(kChannels);
  static constexpr int64_t kUsedWords = kBlockPixels * kChannels / 4;

  // May go on to the end of a block.
  HWY_INLINE void transpose(Range inputs, int32_t* pairs) const {
    const Bytes order = hn::LoadDup128(kBytes, order_);
    const int64_t block_step = kBlockPixels * pixel_stride_;
    const int64_t end = inputs.end * pixel_stride_;
    const int64_t whole_end = lesser(end - 1, last_offset_) + 1;
    for (int64_t vector = 0; vector < kRowVectors; ++vector) {
      std::array<std::uint8_t*, kWordLanes> rows;
      std::copy_n(&rows_[vector * kWordLanes], kWordLanes, rows.begin());
      int32_t* to = pairs + vector * kChannels * kWordLanes;
      std::size_t turn = 0;
      int64_t offset = inputs.begin * pixel_stride_;
      for (; offset < whole_end; offset += block_step, to += kBlockPixels / 2 * kPairWords) {
        transpose_block(rows.data(), offset, order, to);
        // A cache line has four blocks, so each turn fetches for a quarter of the rows.
        for (int64_t row = 0; row < kWordLanes / 4; ++row) {
          __builtin_prefetch(next_band_[vector * kWordLanes + turn + row] + offset, 0, 2);
        }
        turn = (turn + kWordLanes / 4) % kWordLanes;
      }
      // The last loads start early, to end with the row. What they lack has weights of 0.
      for (; offset < end; offset += block_step, to += kBlockPixels / 2 * kPairWords) {
        const auto early = static_cast<std::uint8_t>(offset - last_offset_);
        transpose_block(rows.data(), last_offset_, hn::Add(order, hn::Set(kBytes, early)), to);
      }
    }
  }

  HWY_INLINE static void transpose_block(std::uint8_t* const* rows, int64_t offset, Bytes order,
                                         int32_t* to) {
    Words words[4];
#pragma GCC unroll 4
    for (int row = 0; row < 4; ++row) {
      words[row] =
          hn::BitCast(kWords, hn::TableLookupBytes(load_blocks(kBytes, rows + row, offset), order));
    }
    transpose_blocks(words);
#pragma GCC unroll 4
    for (int word = 0; word < kUsedWords; ++word) {
      int32_t* const first = to + word / kChannels * 2 * kPairWords + word % kChannels * kWordLanes;
      const auto odd = hn::ShiftRight<8>(hn::BitCast(Tag<std::uint16_t>(), words[word]));
      hn::Store(hn::And(words[word], hn::Set(kWords, 0x00FF00FF)), kWords, first);
      hn::Store(hn::BitCast(kWords, odd), kWords, first + kPairWords);
    }
  }

  BandRows rows_;
  BandRows next_band_;
  int64_t width_;
  int64_t pixel_stride_;
  int64_t last_offset_;
  alignas(kBlockBytes) std::uint8_t order_[kBlockBytes] = {};
};

// Writes 16 vectors of sums as 16 bytes in each of their rows.
HWY_INLINE void write_block(const int32_t* sums, std::uint8_t* const* rows, int64_t offset) {
  alignas(kBlockBytes) static constexpr std::uint8_t kByRow[kBlockBytes] = {
      0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  const Bytes by_row = hn::LoadDup128(kBytes, kByRow);
  Words words[4];
#pragma GCC unroll 4
  for (int word = 0; word < 4; ++word, sums += 4 * kWordLanes) {
    const Bytes packed = pack_blocks(hn::Load(kWords, sums), hn::Load(kWords, sums + kWordLanes),
                                     hn::Load(kWords, sums + 2 * kWordLanes),
                                     hn::Load(kWords, sums + 3 * kWordLanes));
    words[word] = hn::BitCast(kWords, hn::TableLookupBytes(packed, by_row));
  }
  transpose_blocks(words);
#pragma GCC unroll 4
  for (int row = 0; row < 4; ++row) {
    store_blocks(hn::BitCast(kBytes, words[row]), kBytes, rows + row, offset);
  }
}

HWY_NOINLINE inline void write_sums(const int32_t* sums, int64_t count, std::uint8_t* const* rows,
                                    int64_t offset) {
  for (; count >= kBlockBytes; count -= kBlockBytes, offset += kBlockBytes) {
    write_block(sums, rows, offset);
    sums += kBlockBytes * kWordLanes;
  }
  if (count == 0) return;
  std::uint8_t blocks[kWordLanes][kBlockBytes];
  std::array<std::uint8_t*, kWordLanes> block_rows;
  for (int64_t row = 0; row < kWordLanes; ++row) block_rows[row] = blocks[row];
  write_block(sums, block_rows.data(), 0);
  for (int64_t row = 0; row < kWordLanes; ++row) {
    conversions::copy_short<kBlockBytes / 2>(reinterpret_cast<const std::byte*>(blocks[row]), count,
                                             reinterpret_cast<std::byte*>(rows[row] + offset));
  }
}

template <int kChannels, bool kSplit>
void resize_band(const Pass& pass) {
  using Reader = BandReader<kChannels>;
  using Weights = PairWeights<kSplit>;
  constexpr int64_t kSums = Reader::kRowVectors * kChannels;
  constexpr int64_t kVectorWords = image::kPendingPixels * kChannels * kWordLanes;
  const Reader reader(pass.source, pass.next);
  const BandRows results = rows_of(pass.result, Reader::kRowVectors * kWordLanes);
  const int64_t result_stride = pass.result.pixel_stride;
  auto* const pending = reinterpret_cast<int32_t*>(pass.scratch);
  auto* const pairs = reinterpret_cast<int32_t*>(pass.scratch + image::pending_bytes(kWordLanes));
  const int64_t capacity = image::transposed_inputs(pass.table, kWordLanes, pass.source.width);
  const int32_t* const all_words = pass.table.words.data();
  const Window* window = &pass.table.windows[pass.positions.begin];
  const int64_t first_input = pass.first_input;
  const int shift = pass.table.shift;
  const Words half = hn::Set(kWords, 1 << (shift - 1));

  if (result_stride > kChannels) std::memset(pending, 0, image::pending_bytes(kWordLanes));
  Range transposed;
  for (int64_t done = 0; done < pass.result.width; done += image::kPendingPixels) {
    const int64_t count = lesser(pass.result.width - done, image::kPendingPixels);
    int32_t* to = pending;
    for (const Window* end = window + count; window < end; ++window) {
      if (window->end - first_input > transposed.end) [[unlikely]] {
        transposed = reader.slide(transposed, window->begin - first_input, capacity, pairs);
      }
      const int32_t* from =
          pairs + (window->first - first_input - transposed.begin) * (Reader::kPairWords / 2);
      const int32_t* words = all_words + window->words;
      Sum<kSplit> sums[kSums];
#pragma GCC unroll 8
      for (int sum = 0; sum < kSums; ++sum) {
        sums[sum].start(hn::Load(kWords, from + sum * kWordLanes), Weights::at(words), half);
      }
      for (int32_t taps = window->taps; taps > 2; taps -= 2) {
        from += Reader::kPairWords;
        words += Weights::kWordsEach;
        const Weights weights = Weights::at(words);
#pragma GCC unroll 8
        for (int sum = 0; sum < kSums; ++sum) {
          sums[sum].add(hn::Load(kWords, from + sum * kWordLanes), weights);
        }
      }
#pragma GCC unroll 8
      for (int sum = 0; sum < kSums; ++sum) {
        hn::Store(sums[sum].shifted(shift), kWords,
                  to + sum / kChannels * kVectorWords + sum % kChannels * kWordLanes);
      }
      to += result_stride * kWordLanes;
    }
    for (int64_t vector = 0; vector < Reader::kRowVectors; ++vector) {
      write_sums(pending + vector * kVectorWords, count * result_stride,
                 &results[vector * kWordLanes], done * result_stride);
    }
  }
}

inline void resize_width(const Pass& pass) {
  constexpr std::array kWhole{resize_band<1, false>, resize_band<2, false>, resize_band<3, false>,
                              resize_band<4, false>};
  constexpr std::array kSplit{resize_band<1, true>, resize_band<2, true>, resize_band<3, true>,
                              resize_band<4, true>};
  (pass.table.is_split ? kSplit : kWhole)[pass.source.channels - 1](pass);
}

}  // namespace tilefold::cpu::HWY_NAMESPACE::pixels
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
