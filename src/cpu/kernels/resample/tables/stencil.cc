#include "cpu/kernels/resample/tables/stencil.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/elements.h"

namespace tilefold::cpu {
namespace {

// The taps that each result of an axis needs at a stride, or `kTooMany`.
constexpr int64_t kTooMany = kMaxStencilTaps + 1;

int64_t stencil_taps(const Axis& axis, int64_t stride) {
  // This looks at every result, so that no rounding of a coordinate can surprise the loops.
  constexpr int64_t kLongestAxis = 16384;
  if (axis.step() > 1 || axis.blocks() > 1 || axis.mean_taps() > kMaxStencilTaps ||
      axis.result_size() > kLongestAxis) {
    return kTooMany;
  }
  const double ratio = axis.sources_per_result();
  if (stride == 0 ? ratio > 1 : std::abs(ratio - real(stride)) > 0.25) return kTooMany;
  int64_t taps = 1;
  Range reach{INT64_MAX, INT64_MIN};
  int64_t previous = axis.map().run(0).first;
  for (int64_t result = 0; result < axis.result_size() && taps < kTooMany; ++result) {
    const Run run = axis.map().run(result);
    if (stride == 0) {
      if (run.first != previous && run.first != previous + 1) return kTooMany;
      previous = run.first;
      taps = greater(taps, run.count);
    } else if (run.count > 0) {
      const int64_t first = run.first - stride * result;
      reach = {lesser(reach.begin, first), greater(reach.end, first + run.count)};
      taps = reach.size();
    }
  }
  return taps;
}

std::vector<int32_t> firsts_of(const Axis& axis, int64_t stride, Range results,
                               const TapList& list) {
  int64_t start = INT32_MAX / 2;
  for (int64_t result = 0; result < results.size(); ++result) {
    for (const Tap& tap : list.taps_of(result))
      start = lesser(start, tap.position - stride * result);
  }
  const int64_t origin = axis.sources_of(results).begin;
  std::vector<int32_t> firsts(results.size());
  for (int64_t result = 0; result < results.size(); ++result) {
    firsts[result] =
        static_cast<int32_t>(stride == 0 ? axis.map().run(results.begin + result).first - origin
                                         : (list.taps.empty() ? 0 : start) + stride * result);
  }
  return firsts;
}

}  // namespace

std::optional<StencilShape> stencil_for(const Frame& frame) {
  constexpr int64_t kFewest = 4;
  const bool has_loops =
      is_float(frame.dtype) || (frame.reducer == Reducer::sum && !frame.needs_pass(kDepth));
  if ((frame.channels > 1 && frame.reducer == Reducer::indexed_maximum) ||
      frame.lane_bytes() != sizeof(float) || !has_loops || frame.reducer == Reducer::copy ||
      !frame.needs_pass(kHeight) ||
      lesser(frame.axis(kHeight).result_size(), frame.axis(kWidth).result_size()) < kFewest) {
    return std::nullopt;
  }
  int64_t stride = -1;
  int64_t taps = 0;
  for (size_t index = 0; index < stencil_shapes_of(frame.reducer); ++index) {
    const StencilShape shape = kStencilShapes[index];
    if (frame.channels > 1 && shape.stride != 1) break;
    if (std::exchange(stride, shape.stride) != shape.stride) {
      taps = stencil_taps(frame.axis(kHeight), stride);
      if (taps < kTooMany) taps = greater(taps, stencil_taps(frame.axis(kWidth), stride));
    }
    if (taps <= shape.taps) return shape;
  }
  return std::nullopt;
}

// A band's sources and results should stay in the first-level cache while its strips pass.
int64_t stencil_band(int64_t rows, int64_t row_bytes) {
  constexpr int64_t kBandBytes = 16384;
  // Each band maps its halo again, so it has 8 rows anyway, unless they are so long that
  // each is a stream of its own.
  const int64_t least = clamped(4 * kBandBytes / row_bytes, 2, 8);
  const int64_t most = clamped(kBandBytes / row_bytes, least, kMaxStencilBand);
  return ceil_divide(rows, ceil_divide(rows, most));
}

Stencil stencil_table(const Frame& frame, StencilShape shape, int axis, Range results,
                      const TapList& list, int64_t lanes) {
  const Axis& along = frame.axis(axis);
  std::vector<int32_t> firsts = firsts_of(along, shape.stride, results, list);
  Stencil stencil;
  if (axis == kWidth) {
    const int64_t length = results.size() * frame.channels;
    stencil.weights.resize((length + lanes) * shape.taps, -0.0F);
    for (int64_t result = 0; result < results.size(); ++result) {
      for (int64_t channel = 0; channel < frame.channels; ++channel)
        stencil.firsts.push_back(static_cast<int32_t>(firsts[result] * frame.channels + channel));
      for (const Tap& tap : list.taps_of(result)) {
        const int64_t at =
            (tap.position - firsts[result]) * (length + lanes) + result * frame.channels;
        std::fill_n(&stencil.weights.at(at), frame.channels, tap.weight32);
      }
    }
    stencil.firsts.resize(length + lanes, stencil.firsts.back());
    return stencil;
  }
  const int64_t last = greater(along.sources_of(results).size() - 1, 0);
  stencil.rows.resize(results.size());
  for (int64_t result = 0; result < results.size(); ++result) {
    StencilRow& row = stencil.rows[result];
    row.first = firsts[result];
    for (const int which : {0, 1}) {
      row.newest[which] =
          static_cast<int32_t>(clamped(row.first + shape.taps - 2 + which, 0, last));
    }
    row.advances = result > 0 && row.first != firsts[result - 1];
    for (const Tap& tap : list.taps_of(result)) {
      row.weights.at(tap.position - row.first) = tap.weight32;
      row.has_taps |= 1U << (tap.position - row.first);
    }
  }
  StencilRow later{};
  for (auto row = stencil.rows.rbegin(); row != stencil.rows.rend(); later = *row++) {
    if (row->has_taps + 1 != 1 << shape.taps) continue;
    row->alike = static_cast<int16_t>(1 + (row->weights == later.weights ? later.alike : 0));
  }
  return stencil;
}

}  // namespace tilefold::cpu
