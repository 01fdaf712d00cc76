// A resize with two taps on each axis, and then a comparison of each value.
#pragma once

#include <numeric>

#include "cuda/kernels/cells.cuh"

namespace tilefold::cuda {

// A thread takes every `groups`th channel.
template <class Element>
__global__ void __launch_bounds__(kCellThreads, 4)
    threshold_of_cells(const __grid_constant__ Bands bands,
                       const __grid_constant__ AnyTensor result, int groups, float cutoff) {
  bands.for_each<Element>([&](const Band<Element>& band) {
    const int channels = bands.scores.classes;
    std::byte* flags = result.at(band.sample, band.channel_group, band.place(0));
    TILEFOLD_KEEP_LOOP
    for (int first = band.channel_group; first < channels; first += kForwardClasses * groups) {
      const auto ends = band.read(first, groups);
      TILEFOLD_UNROLL
      for (int k = 0; k < kForwardClasses; ++k) {
        if (first + k * groups >= channels) break;
        TILEFOLD_UNROLL
        for (int r = 0; r < kBandRows; ++r) {
          if (r < band.rows)
            flags[r * result.stride(3)] = std::byte{band.score(r, ends[k]) > cutoff};
        }
        flags += groups * result.stride(1);
      }
    }
  });
}

// The largest float that is not above the threshold once it is rounded to the element type. With
// this cutoff, the kernel need not round.
template <class Element>
float cutoff_for(float threshold) {
  // Floats that are not NaN, numbered in their order.
  constexpr int64_t kInfinity = 0x7F800000;
  const auto value = [](int64_t rank) {
    return std::copysign(same_bits<float>(static_cast<int32_t>(std::abs(rank))),
                         static_cast<float>(rank));
  };
  int64_t low = -kInfinity;
  for (int64_t high = kInfinity; low < high;) {
    const int64_t middle = std::midpoint(high, low);
    if (widen(narrow<Element>(value(middle))) > threshold) {
      high = middle - 1;
    } else {
      low = middle;
    }
  }
  return value(low);
}

inline void launch_threshold(const DecisionProgram& program, const Buffers& buffers,
                             const std::byte* tables, const DeviceLauncher& launcher) {
  const Bands bands(program, buffers.source, tables);
  const auto threshold = static_cast<float>(std::get<ResizedDecision>(program.work.kind).threshold);
  with_cell_element(program.work.dtype, [&](auto element) {
    using Element = decltype(element);
    launcher.launch(threshold_of_cells<Element>, bands.blocks(), kCellThreads, 0, bands,
                    AnyTensor(buffers.result, DType::boolean),
                    static_cast<int>(program.cells->channel_groups),
                    cutoff_for<Element>(threshold));
  });
}

}  // namespace tilefold::cuda
