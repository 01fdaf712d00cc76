// The taps of one output of a resize, found once and then used for every class.
//
// The bodies learn of each axis from an `Axis`: formulas on the CPU, tables on a GPU. It has
//
//   Real                the type of the sums
//   taps(output)        an `Axis::Taps`, with a `run` of sources and a `weight(tap)`
//   readers(source)     for a gradient, the run of outputs that read this source
//   favourite(output)   for a vote, as `ResizedDecision::favourite_source`
#pragma once

#include <array>
#include <cstdint>

#include "ops/work.h"
#include "portable/any_tensor.h"
#include "portable/tables.h"

namespace tilefold::portable::decision {

template <class Axis>
using Axes = std::array<Axis, kMaxSpatialAxes>;

// Classes whose scores a thread holds at once.
inline constexpr int kClassBlock = 8;
template <class Real>
using ClassBlock = std::array<Real, kClassBlock>;

template <class Axis>
struct Taps {
  using Real = typename Axis::Real;

  std::array<typename Axis::Taps, kMaxSpatialAxes> axes;

  TILEFOLD_HOST_DEVICE static Taps of(const Axes<Axis>& resize, const Sizes& place) {
    return {{resize[0].taps(place[0]), resize[1].taps(place[1]), resize[2].taps(place[2])}};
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
