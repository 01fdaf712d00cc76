#include <array>
#include <cstring>

#include "cpu/kernels/image/alpha.h"
#include "cpu/kernels/image/primitives.h"
#include "ops/elements.h"

namespace tilefold::cpu::image {
namespace {

// `pixel_at(input)` reads the source.
std::uint8_t weighted_sum(const Pass& pass, int64_t position, auto pixel_at) {
  const Window& window = pass.table.windows[pass.positions.begin + position];
  int32_t sum = 1 << (pass.table.shift - 1);
  for (int64_t tap = 0; tap < window.taps; ++tap) {
    sum += pixel_at(window.first + tap - pass.first_input) * pass.table.weight(window, tap);
  }
  return static_cast<std::uint8_t>(clamped(sum >> pass.table.shift, 0, UINT8_MAX));
}

// Calls `visit(y, x, channel, address)`.
void for_each_value(const Patch patch, auto visit) {
  for (int64_t y = 0; y < patch.rows; ++y) {
    for (int64_t channel = 0; channel < patch.channels; ++channel) {
      std::uint8_t* const row = patch.row(y) + channel * patch.channel_stride;
      for (int64_t x = 0; x < patch.width; ++x) visit(y, x, channel, row + x * patch.pixel_stride);
    }
  }
}

std::uint8_t value_at(const Patch& patch, int64_t y, int64_t x, int64_t channel) {
  return patch.row(y)[x * patch.pixel_stride + channel * patch.channel_stride];
}

void resize_width(const Pass& pass) {
  for_each_value(pass.result, [&](int64_t y, int64_t x, int64_t channel, std::uint8_t* result) {
    *result = weighted_sum(pass, x,
                           [&](int64_t input) { return value_at(pass.source, y, input, channel); });
  });
}

void resize_height(const Pass& pass) {
  for_each_value(pass.result, [&](int64_t y, int64_t x, int64_t channel, std::uint8_t* result) {
    *result = weighted_sum(pass, y,
                           [&](int64_t input) { return value_at(pass.source, input, x, channel); });
  });
}

template <int kBytes>
void copy_pixels(const Patch from, const Patch to) {
  // In strips, so that the lines of a rotated image stay in the cache from one row to the next.
  constexpr int64_t kStrip = 32;
  for (int64_t first = 0; first < to.width; first += kStrip) {
    const int64_t end = lesser(first + kStrip, to.width);
    for (int64_t y = 0; y < to.rows; ++y) {
      const std::uint8_t* const source = from.row(y);
      std::uint8_t* const result = to.row(y);
      for (int64_t x = first; x < end; ++x) {
        std::memcpy(result + x * to.pixel_stride, source + x * from.pixel_stride, kBytes);
      }
    }
  }
}

void copy(const Patch& from, const Patch& to) {
  if (from.channel_stride == 1 && to.channel_stride == 1) {
    constexpr std::array kCopiers{copy_pixels<1>, copy_pixels<2>, copy_pixels<3>, copy_pixels<4>};
    kCopiers[to.channels - 1](from, to);
    return;
  }
  for (int64_t channel = 0; channel < to.channels; ++channel) {
    copy_pixels<1>(from.some_channels(channel, 1), to.some_channels(channel, 1));
  }
}

template <class Element>
void normalize_as(const Patch from, const double* scale, const double* bias, const Patch& to) {
  using Real = SumType<Element>;
  for_each_value(to, [&](int64_t y, int64_t x, int64_t channel, std::uint8_t* result) {
    // Exact in float64 until it is rounded, and so the same as the vectors' fused multiply-add.
    const double value = value_at(from, y, x, channel) * double{static_cast<Real>(scale[channel])} +
                         static_cast<Real>(bias[channel]);
    const auto element = narrow<Element>(static_cast<Real>(value));
    std::memcpy(result, &element, sizeof(element));
  });
}

void normalize(const Patch& from, const double* scale, const double* bias, DType dtype,
               const Patch& to) {
  if (dtype == DType::float16) normalize_as<Float16>(from, scale, bias, to);
  if (dtype == DType::bfloat16) normalize_as<BFloat16>(from, scale, bias, to);
  if (dtype == DType::float32) normalize_as<float>(from, scale, bias, to);
  if (dtype == DType::float64) normalize_as<double>(from, scale, bias, to);
}

}  // namespace

const Primitives& scalar_primitives() {
  static constexpr Primitives kScalar{
      .resize_width = resize_width,
      .resize_height = resize_height,
      .copy = copy,
      .premultiply = [](const Patch& patch) { change_colours<Premultiply>(patch); },
      .unpremultiply = [](const Patch& patch) { change_colours<Unpremultiply>(patch); },
      .normalize = normalize};
  return kScalar;
}

}  // namespace tilefold::cpu::image
