#include "cpu/kernels/convolution/lookahead.h"

#include "cpu/kernels/convolution/planning.h"

namespace tilefold::cpu::convolution {
namespace {

bool fits_beside_tile(const Layer& layer, double elements) {
  return elements * size_of(layer.dtype) <= Count(layer.cache_bytes() / 2);
}

bool is_distant(const Layer& layer, int64_t LayerAxis::* extent, int64_t channels) {
  return layer.is_distant(Count(layer.batch) * Count(layer.groups) * Count(channels) *
                          Count(layer.product_of(extent)));
}

}  // namespace

bool is_fetched_ahead(const Layer& layer, double elements, double run) {
  constexpr double kShortestRunBytes = 512;  // The prefetcher's.
  return fits_beside_tile(layer, elements) && run * size_of(layer.dtype) >= kShortestRunBytes;
}

void fetch_box(Prefetcher& prefetcher, const LayerView& tensor, const TileSize& extent) {
  const auto [outer, depth, height, width, channels] = extent;
  const auto [down, across, along] = tensor.space;
  // The prefetcher takes the axes in the order of memory.
  if (tensor.channel == 1) {
    prefetcher.add({tensor.data, extent, {tensor.outer, down, across, along, 1}},
                   tensor.element_bytes);
  } else {
    prefetcher.add({tensor.data,
                    {outer, channels, depth, height, width},
                    {tensor.outer, tensor.channel, down, across, along}},
                   tensor.element_bytes);
  }
}

Lookahead::Lookahead(const Layer& layer)
    : layer_(layer),
      // A depthwise layer has its groups as outputs, and reads as many channels.
      fetches_source_(
          !layer.reads_link &&
          is_distant(layer, &LayerAxis::input, layer.inputs > 1 ? layer.inputs : layer.outputs)),
      fetches_result_(!layer.writes_link && is_distant(layer, &LayerAxis::output, layer.outputs)) {
  for (const LayerAxis& axis : layer.axes) taps_ *= useful_pairs(axis) / Count(axis.output);
}

void Lookahead::add(const LayerView& tensor, const Tile& box) {
  const TileSize extent = extent_of(box);
  if (product(extent) <= 0 || !fits_beside_tile(layer_, Count(product(extent)))) return;
  LayerView rest = tensor;
  rest.data = tensor.at(box);
  fetch_box(prefetcher_, rest, extent);
}

Prefetcher* Lookahead::start(const Tile& tile, int64_t inputs) {
  const double vectors = Count(product(extent_of(tile))) / Count(layer_.lanes);
  // Borders have fewer taps, and the last fetch should have arrived by the end.
  prefetcher_.start(static_cast<int64_t>(0.85 * vectors * taps_ * Count(inputs)));
  return &prefetcher_;
}

}  // namespace tilefold::cpu::convolution
