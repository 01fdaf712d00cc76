// A block's part in the gradients of a warp's input and of its grid, in float32.
#if defined(TILEFOLD_WARP_GRADIENTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_WARP_GRADIENTS_INL_H_
#undef TILEFOLD_WARP_GRADIENTS_INL_H_
#else
#define TILEFOLD_WARP_GRADIENTS_INL_H_
#endif

#include "cpu/kernels/warp/filters-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE::warps {

// A gradient that is not finite must not cross a weight of 0.
HWY_INLINE Floats weighted(Floats gradient, Floats weight) {
  return hn::IfThenZeroElse(hn::Eq(weight, splat(0.F)), gradient * weight);
}

// Adds `kRun` adjacent terms at each result's offset.
template <int kRun>
HWY_INLINE void add_terms(const Block& block, const float* terms, std::byte* row) {
  const hn::CappedTag<float, kRun> run;
  const int64_t count = block.count;
  // Neighbours' runs overlap, and a load that overlaps a recent store in part has to wait for it.
  constexpr int64_t kApart = 8;
  for (int64_t first = 0; first < kApart; ++first) {
#pragma GCC unroll 4
    for (int64_t lane = first; lane < count; lane += kApart) {
      float* const to = reinterpret_cast<float*>(row) + block.offsets[lane];
      if constexpr (kRun == 1) {  // The intrinsics for one float want it aligned.
        const float sum = value_at<float>(reinterpret_cast<std::byte*>(to)) + terms[lane];
        std::memcpy(to, &sum, sizeof(sum));
      } else {
        hn::StoreU(hn::LoadU(run, to) + hn::LoadU(run, terms + lane * kRun), run, to);
      }
    }
  }
}

inline void scatter(const Windows& windows, const Block& block, const float* gradients,
                    std::byte* plane) {
  HWY_ALIGN std::array<float, 4 * kPitch> terms;
  const int run = windows.is_adjacent ? windows.taps : 1;
  const int64_t count = block.count;
  for (int z = 0; z < windows.depth_taps; ++z) {
    for (int y = 0; y < windows.taps; ++y) {
      for (int x = 0; x < windows.taps; x += run) {
        for (int64_t at = 0; at < count; at += kStep) {
          const Floats gradient = load(gradients + at);
          const Floats row = layer_weight(windows, block, z, at) * load(&block.weights[1][y][at]);
          const float* columns = &block.weights[2][x][at];
          const Floats first = weighted(gradient, row * load(columns));
          if (run == 1) {
            store(first, &terms[at]);
          } else if (run == 2) {
            hn::StoreInterleaved2(first, weighted(gradient, row * load(columns + kPitch)),
                                  Tag<float>(), &terms[2 * at]);
          } else {
            hn::StoreInterleaved4(first, weighted(gradient, row * load(columns + kPitch)),
                                  weighted(gradient, row * load(columns + 2 * kPitch)),
                                  weighted(gradient, row * load(columns + 3 * kPitch)),
                                  Tag<float>(), &terms[4 * at]);
          }
        }
        const int64_t tap = windows.steps[0][z] + windows.steps[1][y] + windows.steps[2][x];
        std::byte* const start = plane + tap * int64_t{sizeof(float)};
        if (run == 1) add_terms<1>(block, terms.data(), start);
        if (run == 2) add_terms<2>(block, terms.data(), start);
        if (run == 4) add_terms<4>(block, terms.data(), start);
      }
    }
  }
}

inline bool are_finite(const float* values, int64_t count) {
  Floats zero_if_finite = splat(0.F);
  for (int64_t at = 0; at < count; at += kStep) {
    const Floats some =
        at + kStep <= count ? load(values + at) : load_first(values + at, count - at);
    zero_if_finite = hn::Or(zero_if_finite, some * splat(0.F));
  }
  return hn::AllTrue(Tag<float>(), is_number(zero_if_finite, zero_if_finite));
}

// One layer of linear windows of adjacent floats. `squares` has the four weights of each result,
// where `transpose_quads` leaves them.
HWY_INLINE void scatter_squares(const Block& block, const float* squares, const float* gradients,
                                float* layer, int64_t next_row) {
  const hn::Full128<float> four;
  const hn::Half<decltype(four)> two;
  const int64_t count = block.count;
  for (int64_t first = 0; first < kStep; ++first) {
    const float* square = squares + first % 4 * kStep + first / 4 * 4;
#pragma GCC unroll 2
    for (int64_t lane = first; lane < count; lane += kStep, square += 4 * kStep) {
      float* const top = layer + block.offsets[lane];
      const auto before = hn::Combine(four, hn::LoadU(two, top + next_row), hn::LoadU(two, top));
      const auto sums = hn::MulAdd(hn::Set(four, gradients[lane]), hn::Load(four, square), before);
      hn::StoreU(hn::UpperHalf(two, sums), two, top + next_row);
      hn::StoreU(hn::LowerHalf(two, sums), two, top);
    }
  }
}

inline void scatter_any(const Windows& windows, const Block& block,
                        const warp::Gradients& gradients, std::byte* plane) {
  // With one row, the lower pair is the upper one again. Its weights are 0, and it is stored first.
  const bool has_squares = windows.taps == 2 && windows.is_adjacent;
  HWY_ALIGN float squares[2][4 * warp::kBlockResults];
  for (int z = 0; has_squares && z < windows.depth_taps; ++z) {
    for (int64_t at = 0; at < block.count; at += kStep) {
      Floats corners[4];
#pragma GCC unroll 4
      for (int corner = 0; corner < 4; ++corner) {
        corners[corner] = layer_weight(windows, block, z, at) *
                          load(&block.weights[1][corner / 2][at]) *
                          load(&block.weights[2][corner % 2][at]);
      }
      transpose_quads(corners);
#pragma GCC unroll 4
      for (int part = 0; part < 4; ++part) store(corners[part], &squares[z][4 * at + part * kStep]);
    }
  }
  for (int64_t channel = 0; channel < gradients.channels; ++channel) {
    const float* const values = gradients.data + channel * gradients.channel_stride;
    float* const sums = reinterpret_cast<float*>(plane) + channel * windows.array.tensor.strides[1];
    if (!has_squares || !are_finite(values, block.count)) {
      scatter(windows, block, values, reinterpret_cast<std::byte*>(sums));
      continue;
    }
    for (int64_t at = 0; at < block.count && block.to_next != 0; at += kStep)
      fetch_ahead<sizeof(float)>(windows, block, reinterpret_cast<std::byte*>(sums), at);
    for (int z = 0; z < windows.depth_taps; ++z)
      scatter_squares(block, squares[z], values, sums + windows.steps[0][z], windows.steps[1][1]);
  }
}

// Each tap of `kRows` rows of the windows, times the gradient, summed over the channels.
template <class Element, int kTaps, int kRows, bool kAdjacent>
HWY_INLINE void correlate(const Windows& windows, const Block& block,
                          const warp::Gradients& gradients, const std::byte* row, int64_t at,
                          Floats (&products)[kRows][kTaps]) {
  constexpr int64_t kSize = sizeof(Element);
  const int64_t next_channel = windows.array.tensor.strides[1] * kSize;
  const float* gradient = gradients.data + at;
  if constexpr (kRows == 2) {
    const int64_t next_row = windows.steps[1][1] * kSize;
    Zipped top{splat(0.F), splat(0.F)};
    Zipped bottom = top;
    for (int64_t channel = 0; channel < gradients.channels; ++channel) {
      const Floats values = load(gradient + channel * gradients.channel_stride);
      const Zipped twice = zip(values, values);
      const std::byte* const first = row + channel * next_channel;
      fetch_ahead<kSize>(windows, block, first, at);
      top = add_product(fetch_zipped(Places<kSize>{first, &block.offsets[at]}), twice, top);
      bottom = add_product(fetch_zipped(Places<kSize>{first + next_row, &block.offsets[at]}), twice,
                           bottom);
    }
    products[0][0] = unzip<0>(top);
    products[0][1] = unzip<1>(top);
    products[1][0] = unzip<0>(bottom);
    products[1][1] = unzip<1>(bottom);
  } else {
#pragma GCC unroll 4
    for (int x = 0; x < kTaps; ++x) products[0][x] = splat(0.F);
    for (int64_t channel = 0; channel < gradients.channels; ++channel) {
      Words taps[kTaps];
      fetch_row<Element, kTaps, kAdjacent>(windows, row + channel * next_channel,
                                           &block.offsets[at], taps);
      const Floats values = load(gradient + channel * gradients.channel_stride);
#pragma GCC unroll 4
      for (int x = 0; x < kTaps; ++x)
        products[0][x] = hn::MulAdd(as_floats<Element>(taps[x]), values, products[0][x]);
    }
  }
}

template <class Element, int kTaps, bool kAdjacent>
void add_slopes(const Windows& windows, const Block& block, const warp::Gradients& gradients,
                const std::byte* plane, float* slopes) {
  constexpr int kRows = kTaps == 2 && kAdjacent && std::is_same_v<Element, float> ? 2 : 1;
  const bool has_depth = windows.first_axis == 0;
  const int64_t count = block.count;
  for (int64_t at = 0; at < count; at += kStep) {
    Floats by_z = load(slopes + at);
    Floats by_y = load(slopes + kPitch + at);
    Floats by_x = load(slopes + 2 * kPitch + at);
    for (int z = 0; z < windows.depth_taps; ++z) {
      const Floats layer = layer_weight(windows, block, z, at);
      for (int first = 0; first < kTaps; first += kRows) {
        const int64_t row = windows.steps[0][z] + windows.steps[1][first];
        Floats products[kRows][kTaps];
        correlate<Element, kTaps, kRows, kAdjacent>(
            windows, block, gradients, plane + row * int64_t{sizeof(Element)}, at, products);
#pragma GCC unroll 2
        for (int index = 0; index < kRows; ++index) {
          Floats value = splat(0.F);
          Floats slope = splat(0.F);
#pragma GCC unroll 4
          for (int x = 0; x < kTaps; ++x) {
            value = hn::MulAdd(products[index][x], load(&block.weights[2][x][at]), value);
            slope = hn::MulAdd(products[index][x], load(&block.slopes[2][x][at]), slope);
          }
          const Floats weight = load(&block.weights[1][first + index][at]);
          by_x = hn::MulAdd(slope, layer * weight, by_x);
          by_y = hn::MulAdd(value, layer * load(&block.slopes[1][first + index][at]), by_y);
          if (has_depth) by_z = hn::MulAdd(value, load(&block.slopes[0][z][at]) * weight, by_z);
        }
      }
    }
    store(by_z, slopes + at);
    store(by_y, slopes + kPitch + at);
    store(by_x, slopes + 2 * kPitch + at);
  }
}

template <class Element>
void add_any_slopes(const Windows& windows, const Block& block, const warp::Gradients& gradients,
                    const std::byte* plane, float* slopes) {
  const auto loop =
      windows.taps == 2
          ? (windows.is_adjacent ? add_slopes<Element, 2, true> : add_slopes<Element, 2, false>)
          : (windows.is_adjacent ? add_slopes<Element, 4, true> : add_slopes<Element, 4, false>);
  loop(windows, block, gradients, plane, slopes);
}

template <int kAxes>
bool interleave_slopes(const warp::WarpCoordinates& coordinates, const float* slopes, int64_t count,
                       float* entries) {
  Floats scales[kAxes];
  for (int component = 0; component < kAxes; ++component)
    scales[component] = splat(static_cast<float>(coordinates.grid_scale(2 - component)));
  auto are_numbers = is_number(scales[0], scales[0]);
  for (int64_t at = 0; at < count; at += kStep) {
    const Floats x = load(slopes + 2 * kPitch + at) * scales[0];
    const Floats y = load(slopes + kPitch + at) * scales[1];
    are_numbers = hn::And(are_numbers, is_number(x, y));
    if constexpr (kAxes == 2) {
      hn::StoreInterleaved2(x, y, Tag<float>(), entries + 2 * at);
    } else {
      const Floats z = load(slopes + at) * scales[2];
      are_numbers = hn::And(are_numbers, is_number(z, z));
      hn::StoreInterleaved3(x, y, z, Tag<float>(), entries + 3 * at);
    }
  }
  return hn::AllTrue(Tag<float>(), are_numbers);
}

inline bool interleave_any_slopes(const warp::WarpCoordinates& coordinates, const float* slopes,
                                  int64_t count, float* entries) {
  const auto loop = coordinates.first_axis() == 0 ? interleave_slopes<3> : interleave_slopes<2>;
  return loop(coordinates, slopes, count, entries);
}

}  // namespace tilefold::cpu::HWY_NAMESPACE::warps
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
