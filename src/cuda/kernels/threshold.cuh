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

// The same into bits. A band's `x` is a byte, whose columns its thread takes one after another.
template <class Element>
__global__ void __launch_bounds__(kCellThreads, 4)
    packed_threshold_of_cells(const __grid_constant__ Bands bands,
                              const __grid_constant__ AnyTensor result, int groups, float cutoff) {
  static_assert(kBandRows <= sizeof(unsigned));
  bands.for_each<Element>([&](const Band<Element>& band) {
    const auto& [depth, height, width] = bands.scores.axes;
    const int channels = bands.scores.classes;
    const Blend layer = depth.blends[band.z];
    const int cell_row = height.blends[band.y].first;
    const int left = band.x * kFlagsPerByte;
    const auto right = static_cast<int>(lesser(left + kFlagsPerByte, width.results));
    std::byte* bytes = result.at(band.sample, band.channel_group, band.place(0));
    TILEFOLD_KEEP_LOOP
    for (int first = band.channel_group; first < channels; first += kForwardClasses * groups) {
      std::array<unsigned, kForwardClasses> words{};  // Each has a byte for each row.
      TILEFOLD_KEEP_LOOP
      for (int x = left; x < right; ++x) {
        const Blend column = width.blends[x];
        const Cell<Element> cell(bands.scores, band.sample, layer, cell_row, column.first);
        const auto ends = Band<Element>{cell, column}.read(first, groups);
        const unsigned bit = 0x80U >> (x - left);
        TILEFOLD_UNROLL
        for (int k = 0; k < kForwardClasses; ++k) {
          TILEFOLD_UNROLL
          for (int r = 0; r < kBandRows; ++r) {
            if (band.score(r, ends[k]) > cutoff) words[k] |= bit << 8 * r;
          }
        }
      }
      TILEFOLD_UNROLL
      for (int k = 0; k < kForwardClasses; ++k) {
        if (first + k * groups >= channels) break;
        TILEFOLD_UNROLL
        for (int r = 0; r < kBandRows; ++r) {
          if (r < band.rows)
            bytes[r * result.stride(3)] = static_cast<std::byte>(words[k] >> 8 * r);
        }
        bytes += groups * result.stride(1);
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
  const auto& decision = std::get<ResizedDecision>(program.work.kind);
  with_cell_element(program.work.dtype, [&](auto element) {
    using Element = decltype(element);
    launcher.launch(
        decision.packed ? packed_threshold_of_cells<Element> : threshold_of_cells<Element>,
        bands.blocks(), kCellThreads, 0, bands, AnyTensor(buffers.result, decision.result_dtype),
        static_cast<int>(program.cells->channel_groups),
        cutoff_for<Element>(static_cast<float>(decision.threshold)));
  });
}

}  // namespace tilefold::cuda
