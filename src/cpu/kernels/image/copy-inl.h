// Moving pixels from one arrangement to another, and turning them into floats.
#if defined(TILEFOLD_CPU_IMAGE_COPY_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_CPU_IMAGE_COPY_INL_H_
#undef TILEFOLD_CPU_IMAGE_COPY_INL_H_
#else
#define TILEFOLD_CPU_IMAGE_COPY_INL_H_
#endif

#include <cstring>

#include "cpu/kernels/image/sums-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE::pixels {

// Into interleaved pixels, from any whose bytes lie close together: a block at a time.
inline void shuffle_pixels(const Patch& from, const Patch& to) {
  const hn::FixedTag<std::uint8_t, kBlockBytes> block;
  const int64_t stride = from.pixel_stride;
  const int64_t channels = from.channels;
  const int64_t pixels = kBlockBytes / greater(std::abs(stride), channels);
  // A load starts at its first pixel, or in a mirrored row ends there.
  const int64_t start = from.lowest_byte() + (stride > 0 ? 0 : from.pixel_bytes() - kBlockBytes);
  std::uint8_t indices[kBlockBytes] = {};
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      indices[pixel * channels + channel] =
          static_cast<std::uint8_t>(pixel * stride + channel * from.channel_stride - start);
    }
  }
  const auto order = hn::LoadU(block, indices);
  // No load or store may leave its row.
  const int64_t last = lesser(floor_divide(from.row_bytes() - kBlockBytes, std::abs(stride)),
                              floor_divide(to.row_bytes() - kBlockBytes, channels));
  const int64_t done = last < 0 ? 0 : (last / pixels + 1) * pixels;
  for (int64_t y = 0; y < to.rows; ++y) {
    const std::uint8_t* const source = from.row(y);
    std::uint8_t* const result = to.row(y);
    for (int64_t x = 0; x < done; x += pixels) {
      const auto bytes = hn::LoadU(block, source + (start + x * stride));
      hn::StoreU(hn::TableLookupBytes(bytes, order), block, result + x * channels);
    }
  }
  const Range rest{done, to.width};
  image::scalar_primitives().copy(from.part({0, to.rows}, rest), to.part({0, to.rows}, rest));
}

// Between three planes and interleaved pixels, in either direction.
inline void regroup_three(const Patch& from, const Patch& to) {
  const bool from_planes = from.is_planar();
  const int64_t plane = from_planes ? from.channel_stride : to.channel_stride;
  const int64_t last = to.width - kLanes<std::uint8_t>;
  for (int64_t y = 0; y < to.rows; ++y) {
    const std::uint8_t* const source = from.row(y);
    std::uint8_t* const result = to.row(y);
    for (int64_t x = 0;; x = lesser(x + kLanes<std::uint8_t>, last)) {
      Bytes planes[3];
      if (from_planes) {
        for (int index = 0; index < 3; ++index) {
          planes[index] = hn::LoadU(kBytes, source + index * plane + x);
        }
        hn::StoreInterleaved3(planes[0], planes[1], planes[2], kBytes, result + 3 * x);
      } else {
        hn::LoadInterleaved3(kBytes, source + 3 * x, planes[0], planes[1], planes[2]);
        for (int index = 0; index < 3; ++index) {
          hn::StoreU(planes[index], kBytes, result + index * plane + x);
        }
      }
      if (x == last) break;
    }
  }
}

// One channel whose columns are stretches of memory, as in Fortran's order: 16x16 at a time.
inline void transpose_plane(const Patch& from, const Patch& to) {
  const hn::FixedTag<std::uint8_t, kBlockBytes> block;
  const bool is_upward = from.row_stride < 0;
  for (int64_t column = 0; column < to.width; column += kBlockBytes) {
    const int64_t x = lesser(column, to.width - kBlockBytes);
    for (int64_t row = 0; row < to.rows; row += kBlockBytes) {
      const int64_t y = lesser(row, to.rows - kBlockBytes);
      const std::uint8_t* const source = from.row(is_upward ? y + kBlockBytes - 1 : y);
      hn::Vec<decltype(block)> lines[2][kBlockBytes];
      for (int64_t line = 0; line < kBlockBytes; ++line) {
        lines[0][line] = hn::LoadU(block, source + (x + line) * from.pixel_stride);
      }
#pragma GCC unroll 4
      for (int round = 0; round < 4; ++round) {
        const auto& before = lines[round % 2];
#pragma GCC unroll 8
        for (int64_t pair = 0; pair < kBlockBytes / 2; ++pair) {
          const auto other = before[pair + kBlockBytes / 2];
          lines[1 - round % 2][2 * pair] = hn::InterleaveLower(block, before[pair], other);
          lines[1 - round % 2][2 * pair + 1] = hn::InterleaveUpper(block, before[pair], other);
        }
      }
      for (int64_t line = 0; line < kBlockBytes; ++line) {
        hn::StoreU(lines[0][line], block,
                   to.row(y + (is_upward ? kBlockBytes - 1 - line : line)) + x);
      }
    }
  }
}

inline void copy(const Patch& from, const Patch& to) {
  const bool regroups =
      (from.is_planar() && to.is_interleaved()) || (from.is_interleaved() && to.is_planar());
  const int64_t step = std::abs(from.pixel_stride);
  if (from.is_interleaved() && to.is_interleaved()) {
    for (int64_t y = 0; y < to.rows; ++y) std::memcpy(to.row(y), from.row(y), to.row_bytes());
  } else if (regroups && to.channels == 3 && to.width >= kLanes<std::uint8_t>) {
    regroup_three(from, to);
  } else if (to.is_interleaved() && from.pixel_bytes() <= step && step <= kBlockBytes / 2) {
    shuffle_pixels(from, to);
  } else if (to.is_planar() && to.channels > 1) {
    for (int64_t channel = 0; channel < to.channels; ++channel) {
      copy(from.some_channels(channel, 1), to.some_channels(channel, 1));
    }
  } else if (to.is_planar() && std::abs(from.row_stride) == 1 && from.row_list == nullptr &&
             lesser(to.rows, to.width) >= kBlockBytes) {
    transpose_plane(from, to);
  } else {
    image::scalar_primitives().copy(from, to);
  }
}

template <class Element>
void normalize_rows(const Patch& from, const double* scale, const double* bias, const Patch& to) {
  constexpr int64_t kPeriod = 48;  // A multiple of any number of channels, and of lanes.
  const Tag<float> floats;
  HWY_ALIGN float scales[kPeriod];
  HWY_ALIGN float biases[kPeriod];
  for (int64_t index = 0, channel = 0; index < kPeriod; ++index) {
    scales[index] = static_cast<float>(scale[channel]);
    biases[index] = static_cast<float>(bias[channel]);
    if (++channel == from.channels) channel = 0;
  }
  const int64_t count = from.row_bytes();
  for (int64_t y = 0; y < to.rows; ++y) {
    const std::uint8_t* const source = from.row(y);
    auto* const result = reinterpret_cast<Element*>(to.row(y));
    int64_t phase = 0;
    const auto normalized = [&](Vector<float> pixels) HWY_ATTR {
      return hn::MulAdd(pixels, hn::Load(floats, scales + phase), hn::Load(floats, biases + phase));
    };
    int64_t at = 0;
    for (; at + kLanes<float> <= count; at += kLanes<float>) {
      store(normalized(load(source + at)), result + at);
      phase = phase + kLanes<float> == kPeriod ? 0 : phase + kLanes<float>;
    }
    if (at == count) continue;
    store_first(normalized(load_first(source + at, count - at)), count - at, result + at);
  }
}

inline void normalize(const Patch& from, const double* scale, const double* bias, DType dtype,
                      const Patch& to) {
  const int64_t bytes = size_of(dtype);
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(to.data) % bytes == 0;
  if (from.is_planar() && to.is_planar(bytes) && to.channels > 1) {
    for (int64_t channel = 0; channel < to.channels; ++channel) {
      normalize(from.some_channels(channel, 1), scale + channel, bias + channel, dtype,
                to.some_channels(channel, 1));
    }
  } else if (from.is_interleaved() && to.is_interleaved(bytes) && is_aligned &&
             dtype != DType::float64) {
    const auto rows = dtype == DType::float32   ? normalize_rows<float>
                      : dtype == DType::float16 ? normalize_rows<Float16>
                                                : normalize_rows<BFloat16>;
    rows(from, scale, bias, to);
  } else {
    image::scalar_primitives().normalize(from, scale, bias, dtype, to);
  }
}

}  // namespace tilefold::cpu::HWY_NAMESPACE::pixels
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
