// The tables that passes read: an axis's taps for one piece of the tiling, in each pass's form.
//
// Positions count from the start of the piece's sources, so pieces that repeat share one table.
// Taps of weight 0 are left out or masked, and never meet a NaN.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/engine/tap_list.h"
#include "cpu/kernels/resample/frame.h"
#include "cpu/kernels/resample/schedule.h"
#include "cpu/kernels/resample/tables/gather_list.h"
#include "cpu/kernels/resample/tables/lanes.h"
#include "cpu/kernels/resample/tables/sliding.h"
#include "cpu/kernels/resample/tables/stencil.h"

namespace tilefold::cpu {

// Only AVX-512 has one instruction for it. Elsewhere it costs as much as two terms.
constexpr bool permutes_two_vectors(int64_t vector_bytes) { return vector_bytes == 64; }

// Only AVX2's permutes are slow enough for diagonals to pay.
constexpr bool has_diagonals(int64_t lanes, int64_t lane_bytes) {
  return lanes == 8 && lane_bytes == 4;
}

// Resizes a row within registers, without gathers. Each vector of results is a sum of terms. A term
// loads a window of one or two source vectors, permutes it so that each lane holds that lane's next
// tap, and multiplies by a weight for each lane. A lane whose next tap is not in the window has the
// weight -0, which marks it as skipped.
//
// Averaging pairs, with 4 lanes and windows of one vector, turns [a b c d e f g h] into 4 results:
//
//   term   offset   window      permuted    weights
//   0      0        [a b c d]   [a c - -]   [.5 .5 -0 -0]
//   1      1        [b c d e]   [b d e -]   [.5 .5 .5 -0]
//   2      5        [f g h -]   [- - f g]   [-0 -0 .5 .5]
//   3      5        [f g h -]   [- - - h]   [-0 -0 -0 .5]
//
// Vector v of the results has the terms from `starts[v]` up to `starts[v + 1]`; here that is 0
// to 4.
//
// Where results lie 1 or 2 sources apart, a term can be a *diagonal*, in which lane i takes the
// source at `offset + stride * i`. That needs no permute, only a load or a quick shuffle. The pairs
// above are two diagonals of stride 2, at the offsets 0 and 1. A vector's diagonals come last,
// after permutes for the taps whose diagonal would begin before the row.
struct PermuteProgram {
  struct Term {
    int32_t offset;   // Of the window, in elements.
    int32_t pattern;  // Its lane numbers are `patterns[pattern]`, and its weights the next block.
  };
  std::vector<int32_t> starts{0};
  std::vector<Term> terms;
  std::vector<LaneBlock> patterns;
  bool two_vectors = false;
  // 0 for a program without diagonals. With 2, all patterns have the second and third quarters of
  // their lanes swapped, as that shuffle leaves them.
  int64_t stride = 0;
  std::vector<int32_t> first_diagonals;  // For each vector.
  int64_t rows_per_group = 1;
};

// For dot passes: each result's window of consecutive sources.
struct WindowList {
  struct Window {
    int32_t first;
    int32_t count;
    int32_t weights_at;
  };
  std::vector<Window> windows;
  std::vector<LaneBlock> weights;  // Lanes, with a vector's room after the last.
  bool is_one_short = false;       // The whole axis has one window, of a few vectors.
  bool uniform = true;             // One weight a window.
  // That weight is applied after adding, or a long mean of tiny values would be made of subnormal
  // products. A sum that overflows this way is done again. Short windows cannot spare the time.
  bool weighs_last = false;
};

// For fill passes: the taps of each run of equal results, and how many results the run has.
struct RunList {
  TapList taps;
  std::vector<int32_t> lengths;
};

// Only the form that the axis's pass reads is filled in.
struct PassTable {
  std::vector<TapList> stages;
  PermuteProgram program;
  WindowList windows;
  RunList runs;
  SlideList slides;
  Ladder ladder;
  GatherList gathers;
  Stencil stencil;

  int64_t bytes() const;
};

PassTable build_table(const Frame& frame, const Pass& pass, int axis, Range results, int64_t lanes);

// Pieces of the axis that begin a multiple of this many results apart can share a table, away from
// the borders. 0 if there is no such number.
int64_t table_period(const Frame& frame, const Pass& pass, int axis);
bool share_a_table(const Frame& frame, const Pass& pass, int axis, Range results, Range others);

// The stride of the diagonals in a permute pass, or 0.
int64_t diagonal_stride(const Frame& frame, int64_t lanes);
// With more diagonals than this for each tap of a result, a vector is quicker by permutes alone.
constexpr int64_t most_diagonals_per_tap(int64_t stride) { return stride + 1; }

// `row` has the taps of each element of a row, or of a group of rows.
PermuteProgram compile_permutes(const TapList& row, int64_t lanes, int64_t lane_bytes,
                                bool two_vectors, int64_t stride = 0);

}  // namespace tilefold::cpu
