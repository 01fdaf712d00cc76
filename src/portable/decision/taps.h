// The taps of one output of a resize, found by its formulas and then used for every class.
#pragma once

#include <array>
#include <cstdint>

#include "ops/work.h"
#include "portable/any_tensor.h"
#include "portable/tables.h"

namespace tilefold::portable::decision {

template <class Real>
struct AxisTaps {
  static constexpr int kListed = 4;  // Enough for any enlargement but Lanczos's.

  const AxisMap* map;
  int64_t output;
  Run run;
  double reciprocal;  // Of the normalizer.
  std::array<Real, kListed> listed;

  // Not inlined: the formulas are large.
  __attribute__((noinline)) TILEFOLD_HOST_DEVICE static AxisTaps of(const AxisMap& map,
                                                                    int64_t output) {
    const double reciprocal = 1 / map.rule.normalizer(output + map.result_origin);
    AxisTaps taps{&map, output, map.run(output), reciprocal, {}};
    TILEFOLD_KEEP_LOOP
    for (int64_t tap = 0; tap < lesser(taps.run.count, kListed); ++tap) {
      taps.listed[tap] = taps.by_formula(tap);
    }
    return taps;
  }

  TILEFOLD_HOST_DEVICE Real weight(int64_t tap) const {
    return tap < kListed ? listed[tap] : by_formula(tap);
  }
  TILEFOLD_HOST_DEVICE Real by_formula(int64_t tap) const {
    return static_cast<Real>(formula_weight(*map, output, run.first + tap, reciprocal));
  }
};

// Classes whose scores a thread holds at once.
inline constexpr int kClassBlock = 8;
template <class Real>
using ClassBlock = std::array<Real, kClassBlock>;

template <class Real>
struct Taps {
  std::array<AxisTaps<Real>, kMaxSpatialAxes> axes;

  TILEFOLD_HOST_DEVICE static Taps of(const AxisMaps& maps, const Sizes& place) {
    using Axis = AxisTaps<Real>;
    return {
        {Axis::of(maps[0], place[0]), Axis::of(maps[1], place[1]), Axis::of(maps[2], place[2])}};
  }

  // Calls `visit(address, weight)` for each tap whose weight is not 0.
  template <class Visit>
  TILEFOLD_HOST_DEVICE void for_each(const AnyTensor& source, int64_t sample, int64_t channel,
                                     const Visit& visit) const {
    TILEFOLD_KEEP_LOOP
    for (int64_t z = 0; z < axes[0].run.count; ++z) {
      const Real depth_weight = axes[0].weight(z);
      TILEFOLD_KEEP_LOOP
      for (int64_t y = 0; y < axes[1].run.count; ++y) {
        const Real row_weight = depth_weight * axes[1].weight(y);
        const std::byte* row = source.at(
            sample, channel, {axes[0].run.first + z, axes[1].run.first + y, axes[2].run.first});
        TILEFOLD_KEEP_LOOP
        for (int64_t x = 0; x < axes[2].run.count; ++x) {
          const Real weight = row_weight * axes[2].weight(x);
          if (weight != 0) visit(row + x * source.stride(4), weight);
        }
      }
    }
  }

  // The resized scores of the classes from `first`, up to a block of them or `classes`.
  TILEFOLD_HOST_DEVICE ClassBlock<Real> scores(const AnyTensor& source, int64_t sample,
                                               int64_t first, int64_t classes) const {
    ClassBlock<Real> sums{};
    for_each(source, sample, first, [&](const std::byte* address, Real weight) {
      for (int index = 0; index < kClassBlock; ++index) {
        if (first + index >= classes) break;
        sums[index] += weight * source.real<Real>(address + index * source.stride(1));
      }
    });
    return sums;
  }
};

}  // namespace tilefold::portable::decision
