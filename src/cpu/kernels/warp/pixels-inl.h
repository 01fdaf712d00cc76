// The weighted sums of pixels, which have 2 to 4 adjacent channels.
//
// Each 16 bytes of a vector work on one result, with a lane for each channel. One load brings a
// pixel of floats, two pixels of 16 bits or four of bytes. For two results in RGB:
//
//   a tap          [ r  g  b  .  r' g' b' . ]
//   its weight     [ w  w  w  w  w' w' w' w']
//   stored         [ r  g  b  r' g' b'      ]
//
// The sums have the order of those in filters-inl.h, and so their bits.
#if defined(TILEFOLD_WARP_PIXELS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_WARP_PIXELS_INL_H_
#undef TILEFOLD_WARP_PIXELS_INL_H_
#else
#define TILEFOLD_WARP_PIXELS_INL_H_
#endif

#include "cpu/kernels/warp/filters-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE::warps {

// The permute that keeps the first 2, 3 or 4 of every four lanes.
HWY_INLINE Words first_of_four(int64_t kept) {
  alignas(64) static constexpr int32_t kKeptLanes[3][16]{
      {0, 1, 4, 5, 8, 9, 12, 13},
      {0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14},
      {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}};
  return hn::And(hn::Load(Tag<int32_t>(), kKeptLanes[kept - 2]),
                 splat(static_cast<int32_t>(kStep - 1)));
}

// Says which bytes of a load are the channels of the pixel that starts at its element `first`.
template <class Element>
HWY_INLINE Words bytes_of_pixel(int64_t first) {
  const Tag<int32_t> words;
  const Words element = hn::And(hn::Iota(words, 0), splat(3)) + splat(static_cast<int32_t>(first));
  // A byte of 0x80 picks 0.
  if constexpr (sizeof(Element) == 1) return element + splat(static_cast<int32_t>(0x80808000U));
  return element * splat(0x0202) + splat(static_cast<int32_t>(0x80800100U));
}

template <class Element>
HWY_INLINE Floats pixel_of(Floats loaded, Words bytes) {
  if constexpr (std::is_same_v<Element, float>) {
    return loaded;
  } else {
    const Words words = hn::TableLookupBytesOr0(hn::BitCast(Tag<int32_t>(), loaded), bytes);
    return as_floats<Element>(std::is_signed_v<Element> ? element_of<Element, 0>(words) : words);
  }
}

template <class Element, int kTaps, int kLayers>
bool filter_pixels_by(const Windows& windows, const Block& block, const std::byte* plane,
                      int64_t channels, const warp::Destination& to) {
  constexpr int64_t kSize = sizeof(Element);
  constexpr int64_t kResults = kStep / 4;
  constexpr int kTapsOfALoad = 4 / kSize;
  const Tag<int32_t> words;
  const Words stored_lanes = first_of_four(channels);
  const Words result_of_lane = hn::ShiftRight<2>(hn::Iota(words, 0));
  const Floats fill = splat(static_cast<float>(windows.warping.fill));
  const auto steps = windows.steps;
  const bool has_outside = block.has_outside;
  Words bytes[kTaps];
#pragma GCC unroll 4
  for (int x = 0; x < kTaps; ++x) bytes[x] = bytes_of_pixel<Element>(steps[2][x % kTapsOfALoad]);

  auto are_numbers = is_number(splat(0.F), splat(0.F));
  std::byte* row = to.data;
  for (int64_t first = 0; first < block.count; first += to.width, row += to.pitch) {
    const int64_t end = lesser(first + to.width, block.count);
    auto* place = reinterpret_cast<SumsOf<Element>*>(row);
    for (int64_t at = first; at < end; at += kResults, place += kResults * channels) {
      if (at % kStep == 0) fetch_ahead<kSize>(windows, block, plane, at);
      const auto spread = [&](const warp::List<float>& list)
                              HWY_ATTR { return permute(load(&list[at]), result_of_lane); };
      Floats columns[kTaps];
#pragma GCC unroll 4
      for (int x = 0; x < kTaps; ++x) columns[x] = splat(0.F);
      for (int z = 0; z < kLayers; ++z) {
#pragma GCC unroll 4
        for (int y = 0; y < kTaps; ++y) {
          Floats weight = spread(block.weights[1][y]);
          if constexpr (kLayers > 1) weight = weight * spread(block.weights[0][z]);
          const std::byte* const taps = plane + (steps[0][z] + steps[1][y]) * kSize;
          Floats loaded = weight;
#pragma GCC unroll 4
          for (int x = 0; x < kTaps; ++x) {
            const Places<kSize> from{taps + steps[2][x] * kSize, &block.offsets[at]};
            if (x % kTapsOfALoad == 0) loaded = fetch_quads<1>(from, 0);
            columns[x] = hn::MulAdd(pixel_of<Element>(loaded, bytes[x]), weight, columns[x]);
          }
        }
      }
      Floats sum = columns[0] * spread(block.weights[2][0]);
#pragma GCC unroll 3
      for (int x = 1; x < kTaps; ++x)
        sum = hn::MulAdd(columns[x], spread(block.weights[2][x]), sum);
      if (has_outside) sum = with_fill(sum, fill, spread(block.outside));
      sum = permute(sum, stored_lanes);
      if constexpr (!std::is_integral_v<Element>)
        are_numbers = hn::And(are_numbers, is_number(sum, sum));
      // The next store overwrites the lanes that are left over.
      const int64_t room = (end - at) * channels;
      HWY_LIKELY(room >= kStep) ? store(sum, place) : store_first(sum, room, place);
    }
  }
  return hn::AllTrue(Tag<float>(), are_numbers);
}

// One of the 8 bytes of each lane.
template <int kByte>
HWY_INLINE Floats byte_of(const WordPair& pair) {
  const Words words = kByte < 4 ? pair.low : pair.high;
  if constexpr (kByte % 4 == 0) return as_floats<std::uint8_t>(hn::And(words, splat(255)));
  constexpr auto kPick = static_cast<int32_t>(0x80808000U + kByte % 4);
  alignas(16) static constexpr int32_t kPicks[4]{kPick, kPick + 4, kPick + 8, kPick + 12};
  return as_floats<std::uint8_t>(
      hn::TableLookupBytesOr0(words, hn::LoadDup128(Tag<int32_t>(), kPicks)));
}

// The rounded sum of one channel, in the low byte of each word, below bits that are not 0.
template <int kChannels, int kChannel>
HWY_INLINE Words blend_channel(const WordPair& top, const WordPair& bottom, Floats fill,
                               const Block& block, int64_t at, bool has_fill) {
  constexpr int kRight = kChannels + kChannel;
  const Floats above = load(&block.weights[1][0][at]);
  const Floats below = load(&block.weights[1][1][at]);
  const Floats left = hn::MulAdd(byte_of<kChannel>(bottom), below, byte_of<kChannel>(top) * above);
  const Floats right = hn::MulAdd(byte_of<kRight>(bottom), below, byte_of<kRight>(top) * above);
  Floats sum =
      hn::MulAdd(right, load(&block.weights[2][1][at]), left * load(&block.weights[2][0][at]));
  if (has_fill) sum = hn::MulAdd(fill, load(&block.outside[at]), sum);
  return hn::BitCast(Tag<int32_t>(), sum + splat(0x1p23F));
}

// An image of bytes, linearly. One load brings both taps of a row, so here a lane is a result.
template <int kChannels>
bool filter_bytes(const Windows& windows, const Block& block, const std::byte* plane,
                  const warp::Destination& to) {
  const Tag<int32_t> words;
  const int64_t count = block.count;
  const int64_t next_row = windows.steps[1][1];
  const Floats fill = splat(static_cast<float>(windows.warping.fill));
  const bool has_fill = block.has_outside && windows.warping.fill != 0;
  alignas(16) static constexpr int32_t kThreeOfFourBytes[4]{0x04020100, 0x09080605, 0x0E0D0C0A, 0};
  Writer<std::array<std::byte, kChannels>> writer(to);
  for (int64_t at = 0; at < count; at += kStep, writer.advance()) {
    fetch_ahead<1>(windows, block, plane, at);
    const WordPair top = fetch_pair(Places<1>{plane, &block.offsets[at]});
    const WordPair bottom = fetch_pair(Places<1>{plane + next_row, &block.offsets[at]});
    const Words red = blend_channel<kChannels, 0>(top, bottom, fill, block, at, has_fill);
    const Words green = blend_channel<kChannels, 1>(top, bottom, fill, block, at, has_fill);
    const Words blue = blend_channel<kChannels, 2>(top, bottom, fill, block, at, has_fill);
    Words packed = hn::Or(hn::ShiftLeft<8>(green), hn::ShiftLeft<16>(blue));
    if constexpr (kChannels == 4) {
      const Words alpha = blend_channel<kChannels, 3>(top, bottom, fill, block, at, has_fill);
      packed = hn::Or(hn::Or(packed, hn::And(red, splat(255))), hn::ShiftLeft<24>(alpha));
    } else {
      packed = hn::TableLookupBytes(hn::Or(packed, red), hn::LoadDup128(words, kThreeOfFourBytes));
      packed = permute(packed, first_of_four(3));
    }
    if (HWY_LIKELY(writer.room() * kChannels >= 4 * kStep)) {
      hn::StoreU(packed, words, reinterpret_cast<int32_t*>(writer.place()));
    } else {
      HWY_ALIGN int32_t last[kStep];
      hn::Store(packed, words, last);
      conversions::copy_short(reinterpret_cast<const std::byte*>(last),
                              lesser(writer.room(), kStep) * kChannels,
                              reinterpret_cast<std::byte*>(writer.place()));
    }
  }
  return true;
}

template <class Element>
bool filter_pixels(const Windows& windows, const Block& block, const std::byte* plane,
                   int64_t channels, const warp::Destination& to) {
  const double fill = windows.warping.fill;
  if (std::is_same_v<Element, std::uint8_t> && windows.taps == 2 && windows.first_axis == 1 &&
      channels > 2 && windows.steps[2][1] == channels && fill >= 0 && fill <= 255) {
    return (channels == 3 ? filter_bytes<3> : filter_bytes<4>)(windows, block, plane, to);
  }
  constexpr std::array kLoops{filter_pixels_by<Element, 2, 2>, filter_pixels_by<Element, 4, 4>,
                              filter_pixels_by<Element, 2, 1>, filter_pixels_by<Element, 4, 1>};
  return kLoops[2 * windows.first_axis + windows.taps / 4](windows, block, plane, channels, to);
}

}  // namespace tilefold::cpu::HWY_NAMESPACE::warps
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
