// Where on the input axis a resized output lies.
//
// PyTorch computes this in float32, and its roundings decide which pixel `nearest` reads, so the
// float32 rules are written out step by step. The build turns floating-point contraction off.
#pragma once

#include <cmath>
#include <cstdint>

#include "ops/integers.h"

namespace tilefold {

// An input index and a fraction in [0, 1], kept apart so that long axes lose no precision.
struct Position {
  int64_t whole;
  double fraction;
};

// A warp rounds a coordinate to a multiple of 2^-24 by adding both of these, and cutting off the
// lower bits. The first gives the sum a fixed exponent. Its blocks and its maps must round alike.
inline constexpr double kWarpSplitter = 0x1.8p20;
inline constexpr double kWarpHalfStep = 0x1p-25;

struct Coordinates {
  enum class Rule : std::uint8_t {
    float32_product,  // f32((output + half) * step) + shift
    float32_fused,    // f32((output + half) * step + shift), with one rounding
    rational,         // (output * numerator + offset) / denominator, exactly
    real,             // (output * slope + shift) / divisor, in float64
    warp,             // (output + offset) * slope + shift - origin, rounded as a warp's blocks do
  };
  Rule rule = Rule::rational;
  bool is_fused = false;  // For a warp: the product is not rounded.
  bool is_wide = false;   // For a warp: the fraction is not rounded to a multiple of 2^-24.
  float step = 1;
  float half = 0;
  int64_t numerator = 1;
  int64_t offset = 0;
  int64_t denominator = 1;
  double slope = 1;
  double shift = 0;
  double divisor = 1;
  int64_t origin = 0;

  TILEFOLD_HOST_DEVICE Position at(int64_t output) const {
    if (rule == Rule::rational) {
      const Quotient quotient = multiply_divide(output, numerator, offset, denominator);
      return {quotient.whole,
              static_cast<double>(quotient.remainder) / static_cast<double>(denominator)};
    }
    const float centre = static_cast<float>(output) + half;
    double position = 0;
    if (rule == Rule::float32_product) {
      position = static_cast<double>(centre * step) + shift;
    } else if (rule == Rule::float32_fused) {
      position = fmaf(step, centre, static_cast<float>(shift));
    } else if (rule == Rule::warp) {
      const auto index = static_cast<double>(output + offset);
      position = is_fused ? fma(index, slope, shift) : index * slope + shift;
      if (!is_wide)
        position =
            floor((position + (kWarpSplitter + kWarpHalfStep)) * 0x1p24) * 0x1p-24 - kWarpSplitter;
    } else {
      position = (static_cast<double>(output) * slope + shift) / divisor;
    }
    const double whole = floor(position);
    return {static_cast<int64_t>(whole) - origin, position - whole};
  }

  // Inputs an output; negative for a mirrored region of interest.
  TILEFOLD_HOST_DEVICE double ratio() const {
    if (rule == Rule::real || rule == Rule::warp) return slope / divisor;
    if (rule != Rule::rational) return step;
    return static_cast<double>(numerator) / static_cast<double>(denominator);
  }
};

}  // namespace tilefold
