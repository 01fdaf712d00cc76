// The loops for many adjacent channels, forward and backward. Their lanes run along the channels of
// one result, so each tap is a plain load.
#if defined(TILEFOLD_WARP_CHANNELS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_WARP_CHANNELS_INL_H_
#undef TILEFOLD_WARP_CHANNELS_INL_H_
#else
#define TILEFOLD_WARP_CHANNELS_INL_H_
#endif

#include "cpu/kernels/warp/fetch-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE::warps {

// One result's taps, without those of weight 0.
struct TapsOfResult {
  std::array<int64_t, 64> offsets;
  std::array<float, 64> weights;
  int count;
};

template <int kTaps>
HWY_INLINE TapsOfResult taps_of(const Windows& windows, const Block& block, int64_t lane) {
  TapsOfResult taps;
  int count = 0;
  for (int z = 0; z < windows.depth_taps; ++z) {
    const float layer = windows.first_axis == 0 ? block.weights[0][z][lane] : 1;
#pragma GCC unroll 2
    for (int y = 0; y < kTaps; ++y) {
      const int64_t row = block.offsets[lane] + windows.steps[0][z] + windows.steps[1][y];
      const float weight = layer * block.weights[1][y][lane];
#pragma GCC unroll 4
      for (int x = 0; x < kTaps; ++x) {
        const float product = weight * block.weights[2][x][lane];
        taps.offsets[count] = row + windows.steps[2][x];
        taps.weights[count] = product;
        // A branch, so that the next places need not wait for this weight.
        if (__builtin_expect_with_probability(product != 0, true, 0.999)) ++count;
      }
    }
  }
  taps.count = count;
  return taps;
}

template <class Element, int kTaps>
void filter_channels_by(const Windows& windows, const Block& block, const std::byte* plane,
                        int64_t channels, float* values) {
  const auto* const first = reinterpret_cast<const Element*>(plane);
  const auto fill = static_cast<float>(windows.warping.fill);
  for (int64_t lane = 0; lane < block.count; ++lane, values += channels) {
    const auto& [offsets, weights, count] = taps_of<kTaps>(windows, block, lane);
    const float outside = block.has_outside ? block.outside[lane] : 0;
    const Floats start = splat(outside != 0 ? outside * fill : 0);
    int64_t at = 0;
    for (; at + 4 * kStep <= channels; at += 4 * kStep) {
      Floats sums[4]{start, start, start, start};
      for (int tap = 0; tap < count; ++tap) {
#pragma GCC unroll 4
        for (int part = 0; part < 4; ++part) {
          sums[part] = hn::MulAdd(load(first + offsets[tap] + at + part * kStep),
                                  splat(weights[tap]), sums[part]);
        }
      }
#pragma GCC unroll 4
      for (int part = 0; part < 4; ++part) store(sums[part], values + at + part * kStep);
    }
    for (; at < channels; at += kStep) {
      const int64_t left = channels - at;
      Floats sum = start;
      for (int tap = 0; tap < count; ++tap) {
        const Floats value = left >= kStep ? load(first + offsets[tap] + at)
                                           : load_first(first + offsets[tap] + at, left);
        sum = hn::MulAdd(value, splat(weights[tap]), sum);
      }
      store(sum, values + at);
    }
  }
}

template <class Element>
void filter_channels(const Windows& windows, const Block& block, const std::byte* plane,
                     int64_t channels, float* values) {
  const auto loop =
      windows.taps == 2 ? filter_channels_by<Element, 2> : filter_channels_by<Element, 4>;
  loop(windows, block, plane, channels, values);
}

template <int kTaps>
void scatter_channels_by(const Windows& windows, const Block& block, const float* gradients,
                         int64_t channels, std::byte* plane) {
  for (int64_t lane = 0; lane < block.count; ++lane, gradients += channels) {
    const auto& [offsets, weights, count] = taps_of<kTaps>(windows, block, lane);
    for (int tap = 0; tap < count; ++tap) {
      float* const sums = reinterpret_cast<float*>(plane) + offsets[tap];
      const Floats weight = splat(weights[tap]);
      int64_t at = 0;
      for (; at + kStep <= channels; at += kStep)
        store(hn::MulAdd(load(gradients + at), weight, load(sums + at)), sums + at);
      if (const int64_t left = channels - at; left > 0) {
        store_first(hn::MulAdd(load(gradients + at), weight, load_first(sums + at, left)), left,
                    sums + at);
      }
    }
  }
}

inline void scatter_channels(const Windows& windows, const Block& block, const float* gradients,
                             int64_t channels, std::byte* plane) {
  constexpr std::array kLoops{scatter_channels_by<1>, scatter_channels_by<2>,
                              scatter_channels_by<4>};
  kLoops[windows.taps / 2](windows, block, gradients, channels, plane);
}

// The products of two runs, yet to be summed across the lanes.
template <class Element>
HWY_INLINE Floats products_of(const float* one, const Element* other, int64_t count) {
  Floats sums = splat(0.F);
  int64_t at = 0;
  for (; at + kStep <= count; at += kStep)
    sums = hn::MulAdd(load(one + at), load(other + at), sums);
  if (at == count) return sums;
  return hn::MulAdd(load_first(one + at, count - at), load_first(other + at, count - at), sums);
}

template <class Element>
void add_channel_slopes(const Windows& windows, const Block& block, const float* gradients,
                        int64_t channels, const std::byte* plane, float* slopes) {
  const bool has_depth = windows.first_axis == 0;
  for (int64_t lane = 0; lane < block.count; ++lane, gradients += channels) {
    const Element* const window = reinterpret_cast<const Element*>(plane) + block.offsets[lane];
    Floats by_axis[3]{splat(0.F), splat(0.F), splat(0.F)};
    for (int z = 0; z < windows.depth_taps; ++z) {
      const float layer = has_depth ? block.weights[0][z][lane] : 1;
      for (int y = 0; y < windows.taps; ++y) {
        const Element* const row = window + windows.steps[0][z] + windows.steps[1][y];
        Floats value = splat(0.F);
        Floats slope = splat(0.F);
        for (int x = 0; x < windows.taps; ++x) {
          const Floats products = products_of(gradients, row + windows.steps[2][x], channels);
          value = hn::MulAdd(products, splat(block.weights[2][x][lane]), value);
          slope = hn::MulAdd(products, splat(block.slopes[2][x][lane]), slope);
        }
        const float weight = block.weights[1][y][lane];
        by_axis[2] = hn::MulAdd(slope, splat(layer * weight), by_axis[2]);
        by_axis[1] = hn::MulAdd(value, splat(layer * block.slopes[1][y][lane]), by_axis[1]);
        if (has_depth)
          by_axis[0] = hn::MulAdd(value, splat(block.slopes[0][z][lane] * weight), by_axis[0]);
      }
    }
#pragma GCC unroll 3
    for (int axis = 0; axis < 3; ++axis) {
      if (axis >= windows.first_axis)
        slopes[axis * kPitch + lane] += hn::GetLane(hn::SumOfLanes(Tag<float>(), by_axis[axis]));
    }
  }
}

}  // namespace tilefold::cpu::HWY_NAMESPACE::warps
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
