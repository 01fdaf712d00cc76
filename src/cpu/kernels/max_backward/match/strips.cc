// The loops of `match` whose lanes run along a row.
//
// A strip of columns, one vector wide, walks down the rows of windows that cover a band. It brings
// each column its windows once, and matches them with all their rows, whose sums stay in registers.
#include <algorithm>
#include <utility>

#include "cpu/kernels/max_backward/match/loops.h"
#include "cpu/kernels/max_backward/match/planning.h"
#include "cpu/kernels/resample/tables/stencil.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/max_backward/match/strips.cc"
#include <hwy/foreach_target.h>

#include "cpu/engine/fetch_ahead.h"
#include "cpu/kernels/max_backward/match/adding-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {
namespace {

using match::MatchCall;
using Floats = Vector<float>;
using Words = Vector<int32_t>;
constexpr int64_t kFloats = kLanes<float>;

HWY_INLINE Words all_lanes(int64_t value) {
  return hn::Set(Tag<int32_t>(), static_cast<int32_t>(value));
}

// Lane i gets the index in `lanes[i]` of two vectors of int64, or -1 if that needs over 32 bits.
class IndexPicker {
 public:
  HWY_INLINE explicit IndexPicker(Words lanes) : order_(lanes) {
#if HWY_TARGET == HWY_AVX2
    const Words middle = hn::And(hn::Xor(lanes, hn::ShiftRight<1>(lanes)), all_lanes(2));
    order_ = hn::Xor(lanes, hn::Or(middle, hn::ShiftLeft<1>(middle)));
#elif HWY_TARGET == HWY_AVX3
    order_ = hn::Add(lanes, lanes);
#endif
  }

  HWY_INLINE Words operator()(Words earlier, Words later) const {
    const Tag<int32_t> tag;
#if HWY_TARGET == HWY_AVX3
    const Words high = permute(earlier, later, hn::Or(order_, all_lanes(1)));
    return hn::IfThenElse(hn::Eq(high, hn::Zero(tag)), permute(earlier, later, order_),
                          all_lanes(-1));
#else
#if HWY_TARGET == HWY_AVX2
    const Words low = every_other<false>(earlier, later);
    const Words high = every_other<true>(earlier, later);
#else
    const Words low = hn::ConcatEven(tag, later, earlier);
    const Words high = hn::ConcatOdd(tag, later, earlier);
#endif
    return permute(hn::Or(low, hn::VecFromMask(tag, hn::Not(hn::Eq(high, hn::Zero(tag))))), order_);
#endif
  }

 private:
  Words order_;
};

// One strip of one band.
template <class Element>
struct Strip {
  const Element* gradients;  // Both are of the first window that the strip loads.
  const int64_t* indices;
  int64_t readable;  // From there to the end of the tile's windows.
  int64_t window_rows;
  int64_t pitch;  // Of those.
  int64_t above;  // How far the first windows reach above the band.
  int64_t rows;
  int64_t length;    // Of a row of results.
  int64_t position;  // Of the band's first result in the strip.
  Element* results;
  int64_t ahead;  // The rows of windows that it fetches ahead, since the hardware does not follow
                  // columns.
};

template <class Element, int kRows, int kStride, int kCovers>
class StripMatcher {
 public:
  static void run(const MatchCall& call) {
    const Tile tile = call.tile;
    const auto& [depth, height, width] = call.covers;
    const int32_t* const firsts = call.strips.firsts.data();
    const int32_t* const counts = call.strips.counts.data();
    const int64_t length = std::ssize(width);
    const int64_t band = stencil_band(tile[kHeight].size(), 4 * length * int64_t{sizeof(float)});
    const auto offset = [](const View& view, int64_t plane, int64_t z, int64_t y) {
      return plane * view.strides[kPlanes] + z * view.strides[kDepth] + y * view.strides[kHeight];
    };
    Strip<Element> strip;
    strip.length = length;
    strip.pitch = call.indices.extent[kWidth];
    constexpr int64_t kLeastAhead = 512;
    strip.ahead = ceil_divide(greater(band, kLeastAhead / length), kStride);
    for (int64_t plane = 0; plane < tile[kPlanes].size(); ++plane) {
      for (int64_t z = tile[kDepth].begin; z < tile[kDepth].end; ++z) {
        for (int64_t top = tile[kHeight].begin; top < tile[kHeight].end; top += band) {
          strip.rows = lesser(band, tile[kHeight].end - top);
          const Run last = height[top + strip.rows - 1];
          const int64_t first = height[top].first;
          strip.window_rows = depth[z].count > 0 ? last.first + last.count - first : 0;
          strip.above = strip.window_rows > 0 ? top - (call.strips.top + first * kStride) : 0;
          const int64_t slice = depth[z].first - call.windows[kDepth].begin;
          const int64_t row = first - call.windows[kHeight].begin;
          const auto left_in = [&](const View& view) {
            return offset(view, view.extent[kPlanes] - 1 - plane, view.extent[kDepth] - 1 - slice,
                          view.extent[kHeight] - row);
          };
          const int64_t readable = lesser(left_in(call.gradients), left_in(call.indices));
          const auto* const gradients = reinterpret_cast<const Element*>(call.gradients.data) +
                                        offset(call.gradients, plane, slice, row);
          const auto* const indices = reinterpret_cast<const int64_t*>(call.indices.data) +
                                      offset(call.indices, plane, slice, row);
          auto* const results =
              reinterpret_cast<Element*>(call.result.data) +
              offset(call.result, plane, z - tile[kDepth].begin, top - tile[kHeight].begin);
          for (int64_t next = 0; next < length; next += kFloats) {
            // A row's last vector overlaps the one before, which is cheaper than a partial store.
            const int64_t x = clamped(length - kFloats, 0, next);
            strip.gradients = gradients + firsts[x];
            strip.indices = indices + firsts[x];
            strip.readable = readable - firsts[x];
            strip.position = (z * std::ssize(height) + top) * length + x;
            strip.results = results + x;
            const bool is_plain =
                (strip.window_rows - 1) * strip.pitch + kReach <= strip.readable &&
                (length >= kFloats || HWY_TARGET == HWY_AVX3);
            is_plain ? walk<true>(strip, firsts + x, counts + x)
                     : walk_carefully(strip, firsts + x, counts + x);
          }
        }
      }
    }
  }

 private:
  static constexpr int64_t kReach = kFloats + kCovers - 1;  // The windows that a strip loads.

  // For the tile's last windows, and for rows that are shorter than a vector.
  static HWY_NOINLINE void walk_carefully(Strip<Element> strip, const int32_t* firsts,
                                          const int32_t* counts) {
    walk<false>(strip, firsts, counts);
  }

  template <bool kPlain>
  static HWY_INLINE void walk(const Strip<Element>& strip, const int32_t* firsts,
                              const int32_t* counts) {
    const Tag<float> floats;
    const Tag<int32_t> words;
    const int64_t length = strip.length;
    const Words lanes = hn::Sub(hn::LoadU(words, firsts), all_lanes(*firsts));
    const Words covers = hn::LoadU(words, counts);
    const IndexPicker pick(lanes);
    Words positions = hn::Add(hn::Iota(words, 0), all_lanes(strip.position - strip.above * length));

    Floats sums[kRows];  // Of the rows from the one at `place` on.
#pragma GCC unroll 3
    for (Floats& sum : sums) sum = hn::Zero(floats);
    int64_t place = -strip.above * length;
    const int64_t end = strip.rows * length;
    const auto finish_row = [&]() HWY_ATTR __attribute__((always_inline)) {
      if (HWY_LIKELY(static_cast<std::uint64_t>(place) < static_cast<std::uint64_t>(end))) {
        Element* const to = strip.results + place;
        prefetch_near(to, strip.ahead * kStride * length);
        kPlain&& HWY_TARGET != HWY_AVX3 ? store(sums[0], to)
                                        : store_first(sums[0], lesser(length, kFloats), to);
      }
      place += length;
#pragma GCC unroll 2
      for (int row = 1; row < kRows; ++row) sums[row - 1] = sums[row];
      sums[kRows - 1] = hn::Zero(floats);
    };

    for (int64_t at = 0; at < strip.window_rows * strip.pitch; at += strip.pitch) {
      const Element* gradients = strip.gradients + at;
      const int64_t* indices = strip.indices + at;
      prefetch_near(gradients, strip.ahead * strip.pitch);
      prefetch_near(indices, strip.ahead * strip.pitch);
      if constexpr (kFloats / kStride > 8) prefetch_near(indices + 8, strip.ahead * strip.pitch);
      Element last_gradients[kReach];
      int64_t last_indices[kReach];
      if (!kPlain && at + kReach > strip.readable) {
        const int64_t left = clamped(strip.readable - at, 0, kReach);
        std::fill(std::copy_n(gradients, left, last_gradients), std::end(last_gradients),
                  Element{});
        std::fill(std::copy_n(indices, left, last_indices), std::end(last_indices), 0);
        gradients = last_gradients;
        indices = last_indices;
      }
#pragma GCC unroll 3
      for (int cover = 0; cover < kCovers; ++cover) {
        const auto* halves = reinterpret_cast<const int32_t*>(indices + cover);
        const Words index = pick(hn::LoadU(words, halves), hn::LoadU(words, halves + kFloats));
        const Words distance = hn::Sub(index, positions);
        const Floats gradient =
            hn::IfThenElseZero(hn::RebindMask(floats, hn::Gt(covers, all_lanes(cover))),
                               permute(load(gradients + cover), lanes));
#pragma GCC unroll 3
        for (int row = 0; row < kRows; ++row) {
          sums[row] = add_where_equal(distance, all_lanes(row * length), gradient, sums[row]);
        }
      }
      positions = hn::Add(positions, all_lanes(kStride * length));
#pragma GCC unroll 2
      for (int row = 0; row < kStride; ++row) finish_row();
    }
#pragma GCC unroll 1
    for (int64_t left = end - place; left > 0; left -= length) finish_row();
  }
};

template <class Element>
auto loop_for(int shape) {
  return [shape]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    using match::kStripShapes;
    return std::array{StripMatcher<Element, kStripShapes[kIndex].rows, kStripShapes[kIndex].stride,
                                   kStripShapes[kIndex].covers>::run...}
        .at(shape);
  }(std::make_index_sequence<match::kStripShapes.size()>());
}

}  // namespace

match::Loops strip_loops(DType dtype, int shape) {
  return {nullptr, dtype == DType::float16    ? loop_for<Float16>(shape)
                   : dtype == DType::bfloat16 ? loop_for<BFloat16>(shape)
                                              : loop_for<float>(shape)};
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#if HWY_ONCE
namespace tilefold::cpu::match {
Loops in_strips(Target target, DType dtype, int shape) {
  return TILEFOLD_FOR_TARGET(target, strip_loops)(dtype, shape);
}
}  // namespace tilefold::cpu::match
#endif
