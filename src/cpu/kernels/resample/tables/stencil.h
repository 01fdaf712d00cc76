// The tables of a stencil pass, which maps the height and the width of small windows in registers.
//
// Every result has the same number of taps on both axes, at neighbouring sources from its `first`
// on. Those that it lacks have the weight -0. Averaging [a b c d] over 3, with a padding of 1:
//
//   result    0     1     2     3
//   first    -1     0     1     2
//   tap 0    -0    1/3   1/3   1/3
//   tap 1    1/3   1/3   1/3   1/3
//   tap 2    1/3   1/3   1/3   -0
//
// Here `first` moves by a stride of 1, so each tap of a vector of results is one shifted load. At a
// stride of 2 it is every other lane of two loads. A stride of 0 stands for steps of 0 and 1 in any
// order, as in enlarging, and takes a permute.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "cpu/engine/tap_list.h"
#include "cpu/kernels/resample/frame.h"
#include "cpu/kernels/resample/schedule.h"

namespace tilefold::cpu {

// Those that have a loop; the first that fits is taken. The first four serve maxima too.
inline constexpr std::array<StencilShape, 8> kStencilShapes{
    {{1, 3}, {1, 5}, {2, 2}, {2, 3}, {2, 4}, {0, 1}, {0, 2}, {0, 4}}};
inline constexpr int kMaxStencilTaps = 5;
constexpr size_t stencil_shapes_of(Reducer reducer) {
  return reducer == Reducer::sum ? kStencilShapes.size() : 4;
}

std::optional<StencilShape> stencil_for(const Frame& frame);

// A strip of columns walks down at most this many rows of results before the next strip starts.
inline constexpr int64_t kMaxStencilBand = 32;
int64_t stencil_band(int64_t rows, int64_t row_bytes);

struct StencilRow {
  int32_t first;
  // The sources of the last two taps, or the nearest rows that there are.
  std::array<int32_t, 2> newest;
  int16_t alike;  // So many rows from this one on have all their taps, with the same weights.
  std::uint8_t has_taps;  // A bit for each.
  bool advances;          // `first` is not that of the row before.
  std::array<float, kMaxStencilTaps> weights;
};

struct Stencil {
  std::vector<StencilRow> rows;
  // Along the width, with a vector's room after the last result.
  std::vector<int32_t> firsts;
  std::vector<float> weights;  // Those of tap t begin at `t * firsts.size()`.
};

// `list` has the taps of these results of the height or the width.
Stencil stencil_table(const Frame& frame, StencilShape shape, int axis, Range results,
                      const TapList& list, int64_t lanes);

}  // namespace tilefold::cpu
