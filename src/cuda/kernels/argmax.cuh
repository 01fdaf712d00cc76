// A resize with two taps on each axis, and then the best class of each result.
#pragma once

#include "cuda/kernels/cells.cuh"

namespace tilefold::cuda {

template <class Element>
__global__ void __launch_bounds__(kCellThreads, 4)
    argmax_of_cells(const __grid_constant__ Bands bands, const __grid_constant__ AnyTensor result) {
  bands.for_each<Element>([&](const Band<Element>& band) {
    std::array<float, kBandRows> best;
    std::array<int, kBandRows> winners{};
    best.fill(-INFINITY);
    TILEFOLD_KEEP_LOOP
    for (int first = 0; first < bands.scores.classes; first += kForwardClasses) {
      const auto ends = band.read(first);
      TILEFOLD_UNROLL
      for (int k = 0; k < kForwardClasses; ++k) {
        TILEFOLD_UNROLL
        for (int r = 0; r < kBandRows; ++r) {
          // The first NaN wins, and nothing beats it. The repeats of the last class only tie.
          const float score = band.score(r, ends[k]);
          const bool wins = !(score <= best[r]) & (best[r] == best[r]);
          winners[r] = wins ? first + k : winners[r];
          best[r] = wins ? score : best[r];
        }
      }
    }
    TILEFOLD_UNROLL
    for (int r = 0; r < kBandRows; ++r) {
      if (r < band.rows) result.set_integer(result.at(band.sample, band.place(r)), winners[r]);
    }
  });
}

inline void launch_argmax(const DecisionProgram& program, const Buffers& buffers,
                          const std::byte* tables, const DeviceLauncher& launcher) {
  const Bands bands(program, buffers.source, tables);
  const AnyTensor result(buffers.result, std::get<ResizedDecision>(program.work.kind).result_dtype);
  with_cell_element(program.work.dtype, [&](auto element) {
    launcher.launch(argmax_of_cells<decltype(element)>, bands.blocks(), kCellThreads, 0, bands,
                    result);
  });
}

}  // namespace tilefold::cuda
