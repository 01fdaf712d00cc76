// The template whose lanes run along positions, for channels-first tensors and few output channels.
//
// A tile's input is staged with a border of zeros and each plane read as one long row, so narrow
// rows still fill vectors. The rows of a product are the output channels of all phases that have
// equally many taps, and the phases are interleaved as the tile is written. A zero of the border
// adds nothing to a sum unless it meets an infinity or a NaN, so a weight that has one is handed
// to `phases`.
#pragma once

#include <cstdint>

#include "cpu/kernels/convolution/layer.h"
#include "cpu/kernels/convolution/planning.h"

namespace tilefold::cpu::convolution {

Admission admit_positions(const Layer& layer);

// `chunk` input channels are staged and summed at a time. Tiles start at multiples of the strides
// on the last two axes.
std::shared_ptr<const Kernel> make_positions_kernel(const Layer& layer, const TileChoice& choice,
                                                    int64_t chunk);

}  // namespace tilefold::cpu::convolution
