// A frame: pooling or resize, with its axes regrouped so that kernels see the simplest form.
//
// In memory order, axes that are left alone join `planes` at the front or `channels` at the back,
// and neighbouring axes that are pooled whole become one. So global pooling is one long window,
// and pooling only the height of a channels-first tensor is the same work as channels-last.
#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "cpu/engine/lazy.h"
#include "ops/tap_table.h"
#include "ops/work.h"
#include "plan/tiling.h"

namespace tilefold::cpu {

// A map, with the figures that tile searches ask for again and again.
class Axis {
 public:
  Axis() = default;
  explicit Axis(const AxisMap& map);
  // Each result of this axis becomes several: the sums of blocks of this many of its taps.
  Axis in_blocks(int64_t taps) const;

  const AxisMap& map() const { return map_; }
  int64_t source_size() const { return map_.source_size; }
  int64_t result_size() const { return map_.result_size * blocks_; }
  int64_t source_origin() const { return map_.source_origin; }
  int64_t blocks() const { return blocks_; }
  int64_t step() const { return map_.step(); }
  // Like `step`, but a transposed run of dilated windows is taken without its taps of weight 0.
  int64_t tap_distance() const;
  // The most taps of one result, that far apart.
  int64_t block_taps() const { return ceil_divide(max_taps_ * step(), tap_distance()); }
  int64_t max_taps() const { return max_taps_; }
  double mean_taps() const { return mean_taps_; }
  double sources_per_result() const { return ratio_; }
  bool is_identity() const { return identity_; }
  int64_t period() const { return blocks_ == 1 ? map_.period() : 0; }
  bool is_window() const { return map_.rule.kind == AxisRule::Kind::window; }
  bool is_filter() const { return map_.rule.kind == AxisRule::Kind::filter; }
  // Its runs are longer than `max_taps`, which does not count their holes.
  bool is_folded() const { return map_.rule.kind == AxisRule::Kind::folded; }
  bool has_uniform_runs() const { return map_.has_uniform_runs(); }
  // Whether its windows overlap so much that sharing their reductions may pay.
  bool can_slide() const;
  // About the most sources that this many results read.
  int64_t span(int64_t results) const;

  // An axis that is not cut is read whole, so that its rows follow each other without gaps,
  // unless thousands of its sources would go unused.
  Range sources_of(Range results) const;
  TapTable table(Range results) const;
  bool repeats(Range results, Range other_results) const;

 private:
  struct Normalizers;
  Run block(int64_t result) const;

  AxisMap map_;
  // Of a filter so long that each takes a pass over the taps of many blocks or pieces.
  std::shared_ptr<const Lazy<Normalizers>> normalizers_;
  int64_t blocks_ = 1;
  int64_t max_taps_ = 1;
  int64_t single_span_ = 1;
  double mean_taps_ = 1;
  double ratio_ = 1;
  bool identity_ = true;
};

struct Frame {
  Reducer reducer = Reducer::sum;
  DType dtype = DType::float32;
  int64_t planes = 1;
  int64_t channels = 1;
  std::array<Axis, kMaxSpatialAxes> axes;  // Reached through `axis`.
  Sizes index_strides{};
  double scale = 1;
  std::uint64_t sign_bit = 0;  // Of the elements, if they are signed integers.
  // Partial results between the two rounds of a blocked window stay in the type of the lanes.
  bool source_is_lanes = false;
  bool result_is_lanes = false;
  int64_t source_indices_at = 0;  // If partial results have indices: the bytes from one to its own.

  // For kDepth, kHeight and kWidth.
  const Axis& axis(int tile_axis) const { return axes[tile_axis - kDepth]; }
  TileSize source_extent() const;
  TileSize result_extent() const;
  // The width always has a pass, which applies the scale.
  bool needs_pass(int tile_axis) const;

  int64_t lane_bytes() const { return size_of(dtype) == 8 ? 8 : 4; }
  // Of an element between two passes. Copied bits have nothing to round, so they stay narrow.
  int64_t carried_bytes() const { return reducer == Reducer::copy ? size_of(dtype) : lane_bytes(); }
  int64_t source_bytes() const { return source_is_lanes ? lane_bytes() : size_of(dtype); }
  int64_t result_bytes() const { return result_is_lanes ? lane_bytes() : size_of(dtype); }
};

// `keep_axes` leaves them as `result_extent(work)` has them, for a tile that was chosen on those.
enum class Regrouping : std::uint8_t { simplest, keep_axes };

// For a weighted sum or a forward maximum.
Frame make_frame(const Work& work, Regrouping regrouping);

}  // namespace tilefold::cpu
