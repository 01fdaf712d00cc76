// A schedule: the passes that turn a tile of the source into a tile of the result.
//
// The first pass reads the source and the last writes the result, converting in registers. Those
// between stay in scratch, in the type of the lanes. A template is a rule for choosing passes.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "cpu/kernels/resample/frame.h"

namespace tilefold::cpu {

// Rounding errors grow with the number of terms added in a row. So a longer run is summed in
// stages: leaves of this many taps, then a tree over the leaves. It also keeps few enough rows in
// flight for the hardware to prefetch them.
inline constexpr int64_t kLeafTaps = 16;
inline constexpr int64_t kTreeTaps = 8;
// Permute passes, and passes over several axes, have no stages.
inline constexpr int64_t kMaxFusedTaps = 27;
inline constexpr int64_t kMaxPermuteTaps = 32;

int stages_for(int64_t taps);
// How many values a result with this many taps has after a stage; 1 after the last.
int64_t partials_after(int stage, int64_t taps);

// See tables/stencil.h.
struct StencilShape {
  std::uint8_t stride = 0;
  std::uint8_t taps = 0;

  bool operator==(const StencilShape&) const = default;
};

struct Pass {
  enum class Kind : std::uint8_t {
    combine,  // Whole vectors times one weight; lanes run along all that lies inside.
    permute,  // Lanes run along a row, and fetch their taps with in-register permutes.
    dot,      // Lanes run along one window of a row.
    fill,     // Each run of equal results in a row is computed once and spread.
    slide,    // Lanes as in `combine`; overlapping windows share running reductions.
    ladder,   // Lanes run along a row; overlapping windows share reductions of 4, 16, ... taps.
    gather,   // Like `permute` but slower, from a table that is much quicker to build.
    stencil,  // Lanes run along a row, and small windows take their rows from registers.
    transpose_in,   // Moves the planes innermost, so that lanes can run along them.
    transpose_out,  // Moves them back.
  };
  Kind kind = Kind::combine;
  // The pass maps the axes from `outer` to `inner` at once, at the price of their taps' product.
  int outer = kWidth;
  int inner = kWidth;
  int stage = 0;
  StencilShape stencil{};

  // Its time hardly depends on the number of taps.
  bool slides() const { return kind == Kind::slide || kind == Kind::ladder; }
  // Otherwise its lanes run along a row, which it takes with all its channels.
  bool has_lanes_inside() const { return kind == Kind::combine || kind == Kind::slide; }
};

// So many of the first passes, or none, take a tile's sources a few slices of an axis at a time.
// What lies between them then needs no room for all the slices of a deep window, or for the partial
// sums of a tall one in all the columns of a wide one.
struct Slicing {
  int passes = 0;
  int axis = kDepth;
  int64_t elements = 8192;  // About so many at once, on the axes after `axis`.

  int64_t at_once(const TileSize& sources) const;
};

class Schedule {
 public:
  void push_back(const Pass& pass) { passes_.at(size_++) = pass; }
  int size() const { return size_; }
  const Pass& operator[](int index) const { return passes_[index]; }
  const Pass* begin() const { return passes_.data(); }
  const Pass* end() const { return passes_.data() + size_; }

  // The first pass that maps this axis, or null.
  const Pass* pass_over(int axis) const;
  bool transposes() const { return passes_[0].kind == Pass::Kind::transpose_in; }
  Slicing slicing(const Frame& frame) const;
  // "permute W, combine DH"
  std::string to_string() const;

 private:
  std::array<Pass, 24> passes_{};  // Ample for the stages of any window that fits a tile.
  int size_ = 0;
};

// The extent of what a pass writes, from that of what it reads and of the result's tile.
TileSize extent_after(const Pass& pass, const Frame& frame, TileSize before, const TileSize& tile,
                      int64_t lanes);

// The vectors that a slide pass takes side by side.
inline constexpr int kSlideVectors = 4;
// The most results that share a cut in a slide pass over this many.
int64_t slide_group_limit(const Axis& axis, int64_t results);

// A ladder pass takes as many rows at once as fit in this many elements.
inline constexpr int64_t kLadderBatch = 2048;
// The positions, padding included, that this many results read.
int64_t ladder_line(const Axis& axis, int64_t results);
// The lanes in each half of the workspace, for a line of this many elements.
constexpr int64_t ladder_half(int64_t line) { return (greater(line, kLadderBatch) + 63) & -16; }

// The scratch that a pass needs besides what it reads and writes.
int64_t workspace_bytes(const Pass& pass, const Frame& frame, const TileSize& tile, int64_t lanes);

// A source that is not dense is copied to scratch for the first pass, in pieces of about this size.
inline constexpr int64_t kStagedPieceBytes = int64_t{512} << 10;
// The smallest piece of these sources that the pass can take by itself.
TileSize least_piece(const Pass& first, TileSize sources);

// How many short rows a permute pass takes as one, so that they fill its vectors.
int64_t rows_per_group(const Frame& frame, int64_t row_length, bool rows_are_whole, int64_t lanes);

}  // namespace tilefold::cpu
