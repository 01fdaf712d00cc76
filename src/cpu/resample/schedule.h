// A schedule: the passes that turn a tile of the source into a tile of the result.
//
// The first pass reads the source and the last writes the result, converting in registers. Those
// between stay in scratch, in the type of the lanes. A template is a rule for choosing passes.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "cpu/resample/frame.h"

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

struct Pass {
  enum class Kind : std::uint8_t {
    combine,        // Whole vectors times one weight; lanes run along all that lies inside.
    permute,        // Lanes run along a row, and fetch their taps with in-register permutes.
    dot,            // Lanes run along one window of a row.
    fill,           // Each run of equal results in a row is computed once and spread.
    transpose_in,   // Moves the planes innermost, so that lanes can run along them.
    transpose_out,  // Moves them back.
  };
  Kind kind = Kind::combine;
  // The pass maps the axes from `outer` to `inner` at once, at the price of their taps' product.
  int outer = kWidth;
  int inner = kWidth;
  int stage = 0;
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
  // "permute W, combine DH"
  std::string to_string() const;

 private:
  std::array<Pass, 24> passes_{};  // Ample for the stages of any window that fits a tile.
  int size_ = 0;
};

// Whether the pass leaves the axes that it maps at their final size.
bool is_last_stage(const Pass& pass, const Frame& frame);

// The extent of what a pass writes, from that of what it reads and of the result's tile.
TileSize extent_after(const Pass& pass, const Frame& frame, TileSize before, const TileSize& tile,
                      int64_t lanes);

// How many short rows a permute pass takes as one, so that they fill its vectors.
int64_t rows_per_group(const Frame& frame, int64_t row_length, bool rows_are_whole, int64_t lanes);

}  // namespace tilefold::cpu
