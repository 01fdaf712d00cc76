// A stage computes one tile of its results from a box of its sources, and knows nothing of threads
// or of other tiles. The tile driver (driver.h) runs stages, alone or in a chain.
//
// A stage that doubles the height and width of 1x64x32x32 linearly, channels-last, answers:
//
//                     samples   depth    height     width     channels
//   tile              [0, 1)    [0, 1)   [16, 24)   [0, 64)   [0, 64)
//   sources_of(tile)  [0, 1)    [0, 1)   [7, 13)    [0, 32)   [0, 64)
//   scratch_bytes     8 * 32 * 64 * 4, for the rows between its two passes
//
// Each thread makes its own stages, so they are cheap to make and may keep state from one tile to
// the next. What is costly, such as tables, belongs to the plan.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "cpu/engine/prefetcher.h"
#include "cpu/engine/stager.h"

namespace tilefold::cpu {

// What a stage or a pass reads, or what it writes.
struct TileData {
  View view;
  int64_t element_bytes = 0;
  std::byte* indices = nullptr;  // Of max pooling, with the view's strides.
  int64_t index_bytes = 0;
};

struct StageCall {
  const Tile& tile;
  const Tile& sources;  // `sources_of(tile)`
  // Each starts at its box's first element. It has no data if the stage reaches that tensor itself.
  TileData source;
  TileData result;
  std::byte* scratch;  // Aligned to 64 bytes.
  Prefetcher* ahead;   // Null, or aimed at the next tile for the last stage to start and advance.
  const Tile* next_tile = nullptr;  // For a last stage that aims at its tensors itself.
};

class Stage {
 public:
  virtual ~Stage() = default;

  virtual Tile sources_of(const Tile& tile) const = 0;
  // Both take `sources_of(tile)` too, which the caller has at hand.
  virtual int64_t scratch_bytes(const Tile& tile, const Tile& sources) = 0;
  // How many elements past its last source the stage may load, without using them.
  virtual int64_t source_slack(const Tile& /*tile*/, const Tile& /*sources*/) const { return 0; }
  // Of one result. A last stage whose results are not whole bytes says 0, and writes them itself.
  virtual int64_t element_bytes() const = 0;
  virtual void run(const StageCall& call) = 0;
};

// Makes the last stage of one run, which all threads share. Its tiles regroup the result's axes
// into `extent`.
using EpilogueMaker =
    std::function<std::unique_ptr<Stage>(const Strided& result, const TileSize& extent)>;

}  // namespace tilefold::cpu
