// The tiles of adaptive average pooling's backward pass: their buffers, and the searches for one.
//
// A tile is a box of the input's gradient. It is *good* if its buffers fit UB and there are enough
// tiles for all cores. Shrinking a good tile on any axis keeps it good, so where CANN steps through
// sizes until one is good, a bisection finds the same one, even on an axis of 2^40.
#pragma once

#include <optional>
#include <string_view>

#include "ascend/execution.h"
#include "ascend/profile.h"

namespace tilefold::ascend {

// A tile, with what follows from it. Each buffer exists twice.
struct AdaptiveTiling {
  PlaneTile tile;
  Count gradient_rows;  // The extent of the output's gradient that a tile loads.
  Count gradient_columns;
  Count input_bytes;
  Count work_bytes;  // For transposing; `small_window` only.
  Count output_bytes;
  Count tiles;

  Count bytes() const { return 2 * (input_bytes + work_bytes + output_bytes); }
};

struct TileChoice {
  PlaneTile tile;
  std::string_view stage;
  std::optional<double> cost{};  // Only the cost search has one.
};

struct AdaptiveTiler {
  enum class Kind : std::uint8_t { big_window, small_window };
  Kind kind;
  Profile profile;
  Images images;

  Count window_rows() const { return pieces(images.height, images.out_height); }
  Count window_columns() const { return pieces(images.width, images.out_width); }
  Count usable_bytes() const { return profile.ub_bytes - (kind == Kind::big_window ? 4096 : 4608); }

  // The smallest tile that the template uses. It must fit for `choose` to be called.
  PlaneTile least_tile() const;
  AdaptiveTiling tiling(const PlaneTile& tile) const;
  bool is_good(const AdaptiveTiling& tiling) const;
  TileChoice choose() const;
};

}  // namespace tilefold::ascend
