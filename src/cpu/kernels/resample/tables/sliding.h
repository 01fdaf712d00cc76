// The tables of the two passes whose time hardly grows with the size of a pooling window.
//
// Neither subtracts, so rounding errors stay small and a NaN reaches only the windows that hold it.
// Both rely on a weight being a factor of the source times a factor of the result. Forward, the
// result's factor corrects the windows that the border cuts short. Backward, each source has the
// weight of its own window.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cpu/kernels/resample/frame.h"
#include "cpu/kernels/resample/tables/lanes.h"

namespace tilefold::cpu {

// For slide passes, after van Herk and Gil and Werman. The axis has a cut after every window's
// length, so each window holds one. A window is then a suffix of the block before its cut and a
// prefix of the block after it, and all windows around one cut share those two running reductions.
//
// With windows of 3 over [a b c | d e f | g h i], the group around the first cut is:
//
//   result   window   before   after   computed as
//   1        b c d    2        1       (b + c) + d
//   2        c d e    1        2       c + (d + e)
//   3        d e f    0        3       (d + e) + f
//
// The cuts are fixed on the whole axis, so no sum depends on the tile.
struct SlideList {
  struct Member {
    int32_t result;
    int32_t before;  // Taps before the cut. Within a group this never rises,
    int32_t after;   // and this never falls.
    Weight weight;
  };
  struct Group {
    int32_t cut;  // The position of the first tap after it.
    int32_t end;  // In `members`; the group begins where the one before it ends.
  };
  std::vector<Group> groups;
  std::vector<Member> members;
  std::vector<Weight> source_weights;  // One for each source, or a single one for all.
  int64_t step = 1;                    // From one tap to the next.
};

// For ladder passes. Lanes run along a row, where a running reduction cannot be vectorized. So the
// row is laid out in a line with its padding, and each rung turns the reductions of n neighbours
// into those of 4n, at every position at once. A window of 11 = 3 * 1 + 2 * 4 taps is summed as:
//
//   rest[x] = line[x] + line[x + 1] + line[x + 2]                   taps 0 to 2
//   line[x] = line[x + 3] + line[x + 4] + line[x + 5] + line[x + 6] taps 3 to 6
//   line[x] = rest[x] + line[x] + line[x + 4]                       taps 0 to 10
//
// A maximum may see a tap twice, so its last pieces overlap and it needs no `rest`.
struct Ladder {
  struct Rung {
    bool reads_rest;  // As its first piece.
    bool writes_rest;
    int pieces;                      // In the line; with the rest, at most 4.
    std::array<int64_t, 4> offsets;  // Of those pieces.
    int64_t reach;                   // How far past x the last tap of what it writes lies.
  };
  std::vector<Rung> rungs;
  // All lengths and offsets count elements: positions times channels.
  int64_t channels = 1;
  int64_t line = 0;           // What the results of one row read, padding included.
  int64_t lead = 0;           // The padding before the first source.
  int64_t sources = 0;        // Of a row, without those that no result reads.
  int64_t source_stride = 1;  // Backward, the sources lie this many positions apart in the line,
  int64_t result_stride = 1;  // and forward, the results.
  // One lane for each element: its weight, or for a source of an indexed maximum its position.
  std::vector<LaneBlock> source_lanes;
  std::vector<LaneBlock> result_lanes;
};

SlideList slides_for(const Frame& frame, int axis, Range results);
Ladder ladder_for(const Frame& frame, Range results);

}  // namespace tilefold::cpu
