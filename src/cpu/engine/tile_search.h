// The tile search: a template prices tiles, and this finds the one to take.
//
// It starts from the largest tile, and keeps halving the axis that costs least to cut. The cores
// then only cut the tile further. They do not change the price by which templates are compared.
#pragma once

#include <functional>
#include <optional>

#include "cpu/engine/cost.h"
#include "plan/tiling.h"

namespace tilefold::cpu {

struct Estimate {
  Cost cost;         // For the whole call.
  double bytes = 0;  // A tile's scratch and tables.
};

struct TileRules {
  TileSize largest{};
  TileSize smallest{1, 1, 1, 1, 1};
  TileSize unit{1, 1, 1, 1, 1};  // Any size but the largest is a multiple of this.
  TileSize extent = largest;     // Of the result.
  int64_t groups = 1;            // How many results of that extent there are.
  double most_bytes = 0;
  // An axis is cut only once those before it are at their smallest.
  bool outermost_first = false;
  // The search ends at a tile that costs this many times the best so far.
  double patience = 1.1;
  // For a template whose tile must not depend on the cores: each call is charged for this many more
  // tiles, as if some cores waited for the last ones.
  double idle_tiles = 0;
};

struct TileChoice {
  Tiling tiling;
  int64_t threads = 1;  // That are worth waking.
  Cost cost;            // On one core, with the tile that is best there.
  double tile_bytes = 0;
};

// None if even the smallest tile needs more than `most_bytes`. For `alternative`, see `Request`.
std::optional<TileChoice> find_tile(const TileRules& rules, int64_t cores,
                                    std::optional<int> alternative,
                                    const std::function<Estimate(const TileSize&)>& estimate);

}  // namespace tilefold::cpu
