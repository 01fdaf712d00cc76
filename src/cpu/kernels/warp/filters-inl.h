// The weighted sums over a block's windows.
//
// Each of a window's columns is summed over its rows first, and then the columns are. Every loop
// that fetches for one lane at a time keeps that order, so they all give the same bits.
#if defined(TILEFOLD_WARP_FILTERS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_WARP_FILTERS_INL_H_
#undef TILEFOLD_WARP_FILTERS_INL_H_
#else
#define TILEFOLD_WARP_FILTERS_INL_H_
#endif

#include "cpu/kernels/warp/fetch-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE::warps {

template <class Element>
using SumsOf = std::conditional_t<std::is_same_v<Element, std::uint8_t>, Element, float>;

// Steps through a `Destination`, a vector of results at a time.
template <class Sum>
class Writer {
 public:
  HWY_INLINE explicit Writer(const warp::Destination& to)
      : row_(to.data), width_(to.width), pitch_(to.pitch) {}

  HWY_INLINE Sum* place(int64_t offset = 0) const {
    return reinterpret_cast<Sum*>(row_ + offset) + column_;
  }
  // Results, up to the end of the row.
  HWY_INLINE int64_t room() const { return width_ - column_; }
  HWY_INLINE void put(Floats values, int64_t offset = 0) const {
    HWY_LIKELY(room() >= kStep) ? store(values, place(offset))
                                : store_first(values, room(), place(offset));
  }
  HWY_INLINE void advance() {
    column_ += kStep;
    if (column_ < width_) return;
    column_ = 0;
    row_ += pitch_;
  }

 private:
  std::byte* row_;
  int64_t width_;
  int64_t pitch_;
  int64_t column_ = 0;
};

// An image's only layer has the weight 1.
HWY_INLINE Floats layer_weight(const Windows& windows, const Block& block, int z, int64_t at) {
  return windows.first_axis == 0 ? load(&block.weights[0][z][at]) : splat(1.F);
}

HWY_INLINE Floats with_fill(Floats sum, Floats fill, Floats outside) {
  return hn::IfThenElse(hn::Eq(outside, splat(0.F)), sum, hn::MulAdd(fill, outside, sum));
}

HWY_INLINE Floats with_fill(Floats sum, Floats fill, const Block& block, int64_t at) {
  return block.has_outside ? with_fill(sum, fill, load(&block.outside[at])) : sum;
}

template <class Element, int kTaps, Along kAlong>
bool filter(const Windows& windows, const Block& block, const std::byte* plane,
            const warp::Destination& to) {
  constexpr bool kAdjacent = kAlong == Along::width;
  // Four adjacent floats are summed as they lie, and transposed once at the end.
  constexpr bool kInQuads = kAdjacent && kTaps * sizeof(Element) == 16;
  const Floats fill = splat(static_cast<float>(windows.warping.fill));
  const int64_t count = block.count;
  auto are_numbers = is_number(splat(0.F), splat(0.F));
  Writer<SumsOf<Element>> writer(to);
  for (int64_t at = 0; at < count; at += kStep, writer.advance()) {
    fetch_ahead<sizeof(Element)>(windows, block, plane, at);
    Floats columns[kTaps];
#pragma GCC unroll 4
    for (int x = 0; x < kTaps; ++x) columns[x] = splat(0.F);
    Words corners[8];
    if constexpr (kAlong == Along::depth)
      fetch_corners<Element, kAlong, 8>(windows, plane, &block.offsets[at], corners);
    for (int z = 0; z < (kAlong == Along::depth ? 2 : windows.depth_taps); ++z) {
      const Floats layer = layer_weight(windows, block, z, at);
      const std::byte* const layer_start = plane + windows.steps[0][z] * int64_t{sizeof(Element)};
#pragma GCC unroll 2
      for (int y = 0; y < kTaps; ++y) {
        const Floats weight = layer * load(&block.weights[1][y][at]);
        const std::byte* row = layer_start + windows.steps[1][y] * int64_t{sizeof(Element)};
        if constexpr (kInQuads) {
          const Places<sizeof(Element)> from{row, &block.offsets[at]};
          columns[0] = hn::MulAdd(fetch_quads(from, 0), hn::Broadcast<0>(weight), columns[0]);
          columns[1] = hn::MulAdd(fetch_quads(from, 1), hn::Broadcast<1>(weight), columns[1]);
          columns[2] = hn::MulAdd(fetch_quads(from, 2), hn::Broadcast<2>(weight), columns[2]);
          columns[3] = hn::MulAdd(fetch_quads(from, 3), hn::Broadcast<3>(weight), columns[3]);
        } else {
          Words taps[kTaps];
          if constexpr (kAlong == Along::depth) {
            taps[0] = corners[4 * z + 2 * y];
            taps[1] = corners[4 * z + 2 * y + 1];
          } else {
            fetch_row<Element, kTaps, kAdjacent>(windows, row, &block.offsets[at], taps);
          }
#pragma GCC unroll 4
          for (int x = 0; x < kTaps; ++x)
            columns[x] = hn::MulAdd(as_floats<Element>(taps[x]), weight, columns[x]);
        }
      }
    }
    if constexpr (kInQuads) transpose_quads(columns);
    Floats sum = columns[0] * load(&block.weights[2][0][at]);
#pragma GCC unroll 3
    for (int x = 1; x < kTaps; ++x)
      sum = hn::MulAdd(columns[x], load(&block.weights[2][x][at]), sum);
    if constexpr (!std::is_integral_v<Element>)
      are_numbers = hn::And(are_numbers, is_number(sum, sum));
    writer.put(with_fill(sum, fill, block, at));
  }
  return hn::AllTrue(Tag<float>(), are_numbers);
}

// Linear windows of adjacent floats: their pairs are summed as they lie, and a vector's weights
// stay in registers for several channels.
template <int kRows>
bool filter_pairs(const Windows& windows, const Block& block, const std::byte* plane,
                  int64_t channels, const warp::Destination& to) {
  constexpr int64_t kSize = sizeof(float);
  const Floats fill = splat(static_cast<float>(windows.warping.fill));
  const int64_t count = block.count;
  const int64_t next_channel = windows.array.tensor.strides[1] * kSize;
  const int64_t next_result = to.channel_stride;
  const int64_t next_row = windows.steps[1][1] * kSize;
  const int64_t next_layer = windows.steps[0][1] * kSize;
  auto are_numbers = is_number(splat(0.F), splat(0.F));
  Writer<float> writer(to);
  for (int64_t at = 0; at < count; at += kStep, writer.advance()) {
    Zipped weights[kRows];
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      Floats weight = load(&block.weights[1][row % 2][at]);
      if constexpr (kRows == 4) weight = weight * load(&block.weights[0][row / 2][at]);
      weights[row] = zip(weight, weight);
    }
    for (int64_t channel = 0; channel < channels; ++channel) {
      const std::byte* const first = plane + channel * next_channel;
      fetch_ahead<kSize>(windows, block, first, at);
      Zipped columns{splat(0.F), splat(0.F)};
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row) {
        const Places<kSize> from{first + row / 2 * next_layer + row % 2 * next_row,
                                 &block.offsets[at]};
        columns = add_product(fetch_zipped(from), weights[row], columns);
      }
      const Floats sum = hn::MulAdd(unzip<1>(columns), load(&block.weights[2][1][at]),
                                    unzip<0>(columns) * load(&block.weights[2][0][at]));
      are_numbers = hn::And(are_numbers, is_number(sum, sum));
      writer.put(with_fill(sum, fill, block, at), channel * next_result);
    }
  }
  return hn::AllTrue(Tag<float>(), are_numbers);
}

template <class Element>
bool filter_any(const Windows& windows, const Block& block, const std::byte* plane,
                int64_t channels, const warp::Destination& to) {
  constexpr bool kIsFloat = std::is_same_v<Element, float>;
  const bool in_pairs = kIsFloat && windows.taps == 2 && windows.is_adjacent;
  using enum Along;
  constexpr Along kWidthOrNone = kIsFloat ? none : width;  // Adjacent floats go in pairs instead.
  constexpr std::array kLinear{filter<Element, 2, none>, filter<Element, 2, kWidthOrNone>,
                               filter<Element, 2, depth>};
  const Along along = adjacent_axis<Element>(windows, block);
  const auto loop = windows.taps == 2 ? kLinear[static_cast<size_t>(along)]
                    : along == width  ? filter<Element, 4, width>
                                      : filter<Element, 4, none>;
  const auto pairs = windows.first_axis == 0 ? filter_pairs<4> : filter_pairs<2>;
  const int64_t next_channel = windows.array.tensor.strides[1] * int64_t{sizeof(Element)};
  const int64_t group = in_pairs ? warp::kPlanesAtOnce : 1;
  bool are_numbers = true;
  for (int64_t channel = 0; channel < channels; channel += group) {
    const std::byte* const first = plane + channel * next_channel;
    warp::Destination part = to;
    part.data += channel * to.channel_stride;
    are_numbers &= in_pairs ? pairs(windows, block, first, lesser(group, channels - channel), part)
                            : loop(windows, block, first, part);
  }
  return are_numbers;
}

inline void round_to_bytes(const float* values, int64_t count, std::byte* bytes) {
  for (int64_t at = 0; at < count; at += kStep)
    store(load(values + at), reinterpret_cast<std::uint8_t*>(bytes) + at);
}

inline void sharpen(float* line, int64_t count, int64_t step, float middle, float side) {
#pragma GCC unroll 2
  for (int64_t at = 0; at < count; at += kStep) {
    const Floats sides = load(line + at) + load(line + at + 2 * step);
    store(hn::MulAdd(sides, splat(side), load(line + at + step) * splat(middle)), line + at);
  }
}

}  // namespace tilefold::cpu::HWY_NAMESPACE::warps
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
