#include "ascend/adaptive_tiles.h"

#include <algorithm>
#include <functional>
#include <tuple>

namespace tilefold::ascend {
namespace {

using TileAt = std::function<PlaneTile(Count step)>;

// The first good tile of steps 1 to `steps`, along which tiles only shrink.
std::optional<PlaneTile> first_good(const AdaptiveTiler& tiler, Count steps, const TileAt& tile) {
  Count low = 1;
  Count high = steps + 1;
  while (low < high) {
    const Count middle = (low + high) / 2;
    if (tiler.is_good(tiler.tiling(tile(middle)))) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low <= steps ? std::optional(tile(low)) : std::nullopt;
}

// Cuts the rows into ever more pieces, and once they are single, the columns.
std::optional<PlaneTile> split_evenly(const AdaptiveTiler& tiler, Count planes) {
  const Count height = tiler.images.height;
  const Count width = tiler.images.width;
  return first_good(tiler, height + width, [&](Count step) {
    return PlaneTile{planes, pieces(height, step),
                     pieces(width, std::max<Count>(step - height, 1))};
  });
}

// Takes a window's height off the rows while they are more than that, then likewise the columns.
std::optional<PlaneTile> trim_by_windows(const AdaptiveTiler& tiler) {
  const Images& images = tiler.images;
  const Count row_cuts = (images.height - 1) / tiler.window_rows();
  const Count column_cuts = (images.width - 1) / tiler.window_columns();
  return first_good(tiler, 1 + row_cuts + column_cuts, [&](Count step) {
    const Count off_rows = std::min(step - 1, row_cuts);
    return PlaneTile{tiler.profile.lanes(), images.height - off_rows * tiler.window_rows(),
                     images.width - (step - 1 - off_rows) * tiler.window_columns()};
  });
}

// A cost, exactly: (twentieths + remainder / divisor) / 20.
struct Price {
  Count twentieths;
  Count remainder;
  Count divisor;
  std::tuple<Count, Count, Count> tie_breaks;  // Tiles, minus the tile's area, padded planes.

  double cost() const { return (rate(twentieths, 1) + rate(remainder, divisor)) / 20; }
  bool beats(const Price& other) const {
    return std::tuple(twentieths, remainder * other.divisor, tie_breaks) <
           std::tuple(other.twentieths, other.remainder * divisor, other.tie_breaks);
  }
};

// The planes that fill a register after transposing, which is done in float32.
Count full_planes(const Profile& profile) {
  return std::max<Count>(16, profile.register_bytes / 4);
}

Price price_of(const AdaptiveTiler& tiler, const AdaptiveTiling& tiling) {
  const Profile& profile = tiler.profile;
  const Images& images = tiler.images;
  const auto [planes, rows, columns] = tiling.tile;
  const Count groups = pieces(images.planes(), planes);
  const Count padding = groups * planes - images.planes();
  const Count rounds = pieces(tiling.tiles, profile.cores);
  const Count work =
      tiling.bytes() / 2 + 8 * planes * rows * columns + 64 * profile.block_bytes +
      (profile.element_bytes + 4) * planes * tiling.gradient_rows * tiling.gradient_columns;
  const bool widens = images.out_width > images.width;
  const bool has_short_tail = groups > 1 && tail(images.planes(), planes) < full_planes(profile);

  const Count base = 20 * rounds * work;
  const Count padded_planes = 80 * padding * images.height * images.width;
  const Count short_tail = has_short_tail ? base : 0;
  const Count tail_divisor = groups >= 8 && widens ? groups : 1;
  const Count partial_register =
      20 * (planes % full_planes(profile)) * rounds * (widens ? 1024 : 2048);
  const Count transposition =
      images.out_width >= 3 * images.width
          ? 5 * tiling.tiles * planes * aligned(rows * profile.padded(columns), 16)
          : 0;
  const Count idle_cores = 3 * (profile.cores - profile.spread(tiling.tiles)) * work;
  const Count single_row = rows == 1 && images.height > 1 ? base : 0;
  return {.twentieths = base + padded_planes + short_tail / tail_divisor + partial_register +
                        transposition + idle_cores + single_row,
          .remainder = short_tail % tail_divisor,
          .divisor = tail_divisor,
          .tie_breaks = {tiling.tiles, -rows * columns, padding}};
}

// The least size that cuts the axis into fewer pieces than `size` does, or one past the length.
Count next_size(Count length, Count size) {
  return size < length ? pieces(length, pieces(length, size) - 1) : length + 1;
}

// Of the sizes that cut an axis into the same number of pieces, the least is strictly the cheapest,
// so only those are priced. And past the first tile that is not good, no larger one is.
std::optional<TileChoice> search_by_cost(const AdaptiveTiler& tiler) {
  const Images& images = tiler.images;
  if (images.height * images.width > 200000) return std::nullopt;
  const Count fewest = full_planes(tiler.profile);
  const Count most =
      std::min<Count>(256, std::max(aligned(images.planes(), 16), 2 * tiler.profile.lanes()));
  std::optional<Price> best;
  PlaneTile best_tile{};
  for (Count planes = fewest; planes <= std::max(fewest, most); planes += 16) {
    for (Count rows = 1; rows <= images.height; rows = next_size(images.height, rows)) {
      for (Count columns = 1; columns <= images.width; columns = next_size(images.width, columns)) {
        const AdaptiveTiling tiling = tiler.tiling({planes, rows, columns});
        if (!tiler.is_good(tiling)) break;
        const Price price = price_of(tiler, tiling);
        if (best && !price.beats(*best)) continue;
        best = price;
        best_tile = tiling.tile;
      }
    }
  }
  if (!best) return std::nullopt;
  return TileChoice{best_tile, "cost_search", best->cost()};
}

TileChoice choose_small_window_tile(const AdaptiveTiler& tiler) {
  const PlaneTile whole_planes{tiler.profile.lanes(), tiler.images.height, tiler.images.width};
  if (tiler.is_good(tiler.tiling(whole_planes))) return {whole_planes, "whole_planes"};
  if (const auto cheapest = search_by_cost(tiler)) return *cheapest;
  if (const auto trimmed = trim_by_windows(tiler)) return {*trimmed, "coarse_fallback"};
  return {split_evenly(tiler, whole_planes.planes).value_or(tiler.least_tile()), "shrinking_split"};
}

TileChoice choose_big_window_tile(const AdaptiveTiler& tiler) {
  const Images& images = tiler.images;
  const PlaneTile share{pieces(images.planes(), tiler.profile.cores), images.height, images.width};
  if (tiler.is_good(tiler.tiling(share))) return {share, "equal_shares"};
  const auto most_planes = first_good(tiler, images.planes(), [&](Count step) {
    return PlaneTile{images.planes() + 1 - step, images.height, images.width};
  });
  if (most_planes) return {*most_planes, "whole_planes"};
  const auto split = split_evenly(tiler, 1);
  const bool fills_a_register =
      split && (split->rows > 1 || split->columns > tiler.profile.lanes());
  return {fills_a_register ? *split : tiler.least_tile(), "split_planes"};
}

}  // namespace

PlaneTile AdaptiveTiler::least_tile() const {
  if (kind == Kind::small_window) return {profile.lanes(), 1, 1};
  return {1, 1, std::min(images.width, profile.lanes())};
}

AdaptiveTiling AdaptiveTiler::tiling(const PlaneTile& tile) const {
  const Count rows = pieces(tile.rows * images.out_height, images.height) + 1;
  const Count columns = pieces(tile.columns * images.out_width, images.width) + 1;
  const Count plane = tile.rows * profile.padded(tile.columns);
  const bool transposes = kind == Kind::small_window;
  const Count inputs = tile.planes * rows * (transposes ? profile.padded(columns) : columns);
  const Count outputs = tile.planes * (transposes ? aligned(plane, 16) : plane);
  return {
      .tile = tile,
      .gradient_rows = rows,
      .gradient_columns = columns,
      .input_bytes = aligned(profile.element_bytes * inputs, profile.block_bytes),
      .work_bytes = transposes ? aligned(4 * std::max(inputs, outputs), profile.block_bytes) : 0,
      .output_bytes = aligned(4 * outputs, profile.block_bytes),
      .tiles = pieces(images.planes(), tile.planes) * pieces(images.height, tile.rows) *
               pieces(images.width, tile.columns)};
}

bool AdaptiveTiler::is_good(const AdaptiveTiling& tiling) const {
  return tiling.bytes() <= usable_bytes() && tiling.tiles >= profile.cores;
}

TileChoice AdaptiveTiler::choose() const {
  return kind == Kind::big_window ? choose_big_window_tile(*this) : choose_small_window_tile(*this);
}

}  // namespace tilefold::ascend
