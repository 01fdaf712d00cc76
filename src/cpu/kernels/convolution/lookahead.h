// Aims a prefetcher at boxes of a layer's tensors, and paces it by the products.
//
// Staging inputs and writing outputs only wait for memory, and a product only computes. Fetching
// for the copies during the product lets the two overlap.
#pragma once

#include <cstdint>

#include "cpu/engine/prefetcher.h"
#include "cpu/kernels/convolution/layer.h"

namespace tilefold::cpu::convolution {

// Whether a box of this many elements, in runs of `run`, is fetched ahead. A larger one would push
// the tile out of the cache.
bool is_fetched_ahead(const Layer& layer, double elements, double run);

// Adds the box that starts at the tensor's first element.
void fetch_box(Prefetcher& prefetcher, const LayerView& tensor, const TileSize& extent);

class Lookahead {
 public:
  explicit Lookahead(const Layer& layer);

  bool is_useful() const { return fetches_source_ || fetches_result_; }

  void clear() { prefetcher_.clear(); }
  // What is added last is fetched first.
  void add_source(const LayerView& tensor, const Tile& box) {
    if (fetches_source_) add(tensor, box);
  }
  void add_result(const LayerView& tensor, const Tile& box) {
    if (fetches_result_) add(tensor, box);
  }
  // Spreads the fetches over a tile's products with this many input channels.
  Prefetcher* start(const Tile& tile, int64_t inputs);

 private:
  void add(const LayerView& tensor, const Tile& box);

  const Layer& layer_;
  bool fetches_source_;
  bool fetches_result_;
  double taps_ = 1;  // Of an output, on average.
  Prefetcher prefetcher_;
};

}  // namespace tilefold::cpu::convolution
