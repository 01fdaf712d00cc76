// Packing a weight into the panels that the `phases` kernel reads.
#pragma once

#include <cstdint>

#include "cpu/kernels/convolution/phases.h"

namespace tilefold::cpu::convolution {

// Where each part of the packed weight lies, in lanes.
struct PanelOrder : Panels {
  PanelOrder(const Layer& layer, const Panels& panels);

  // Panels are numbered as they lie.
  int64_t number_of(int64_t group, int64_t chunk_index, int64_t output) const {
    return (group * chunks + chunk_index) * count + output / width;
  }

  int64_t chunks;
  int64_t count;  // Panels a chunk.
  Sizes tap_strides;
  int64_t size;  // Of a panel.
};

// Writes the panels with these numbers one after the other.
void pack_panels(const Layer& layer, const PanelOrder& order, const Strided& weight, Range panels,
                 void* to);

// Whether each tile should pack the panels that it needs, which then never leave the core's cache.
// That pays if few tiles share a panel.
bool packs_in_tiles(const Layer& layer, const PanelOrder& order, const Tiling& tiling);

}  // namespace tilefold::cpu::convolution
