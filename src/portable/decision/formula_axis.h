// An `Axis` of taps.h that needs no tables, however long the axis is.
#pragma once

#include <array>
#include <cstdint>
#include <variant>

#include "portable/decision/taps.h"

namespace tilefold::portable::decision {

struct FormulaAxis {
  using Real = double;
  static constexpr int kListed = 4;  // Enough for any enlargement but Lanczos's.

  struct Taps {
    const AxisMap* map;
    int64_t output;
    Run run;
    double reciprocal;  // Of the normalizer.
    std::array<Real, kListed> listed;

    Real weight(int64_t tap) const { return tap < kListed ? listed[tap] : by_formula(tap); }
    Real by_formula(int64_t tap) const {
      return formula_weight(*map, output, run.first + tap, reciprocal);
    }
  };

  const Work& work;
  int axis;
  const AxisMap& map = (*work.maps())[axis];

  // Not inlined: the formulas are large.
  __attribute__((noinline)) Taps taps(int64_t output) const {
    const double reciprocal = 1 / map.rule.normalizer(output + map.result_origin);
    Taps taps{&map, output, map.run(output), reciprocal, {}};
    for (int64_t tap = 0; tap < lesser(taps.run.count, kListed); ++tap) {
      taps.listed[tap] = taps.by_formula(tap);
    }
    return taps;
  }
  __attribute__((noinline)) Run readers(int64_t source) const { return map.rule.readers(source); }
  int64_t favourite(int64_t output) const {
    return std::get<ResizedDecision>(work.kind).favourite_source(axis, output);
  }
};

inline Axes<FormulaAxis> formula_axes(const Work& work) {
  return {{{work, 0}, {work, 1}, {work, 2}}};
}

}  // namespace tilefold::portable::decision
