// `segments` and `row_per_thread` on a device, where adjacent threads must store side by side.
//
// A task of these paths makes one or two sums for a whole run of results. So a block takes some
// rows in two steps: its threads put their tasks' sums into shared memory, and then write the rows
// together, in the order of memory. Channels-last, a row holds all the channels of its pixels.
#pragma once

#include <cstddef>
#include <cstdint>

#include "portable/fast_paths.h"
#include "portable/team.h"

namespace tilefold::portable {

inline int64_t channels_in_a_row(const Work& work) {
  return work.layout == Layout::channels_last ? work.result_channels : 1;
}

// With a warp's worth of channels in a row, adjacent tasks store side by side as they are.
inline bool needs_staging(Path path, const Work& work) {
  return (path == Path::segments || path == Path::row_per_thread) &&
         channels_in_a_row(work) < kWarpThreads;
}

template <class Element, class Index>
class StagedPaths {
 public:
  using Paths = FastPaths<Element, Index>;

  StagedPaths(const FastPaths<Element, Index>& paths, const Work& work, const Slab& slab)
      : paths_(paths),
        results_(work, slab),
        channels_(static_cast<int>(channels_in_a_row(work))),
        row_results_(static_cast<Index>(channels_ * slab[2].size())) {
    const int64_t rows = results_.tasks() / row_results_.divisor();
    row_tasks_ = static_cast<int>(paths.grid.tasks() / rows);
    block_rows_ = kBlockThreads / row_tasks_;
    grid.blocks = ceil_divide(rows, block_rows_);
  }

  // `in_step` is as in team.h.
  template <class InStep>
  TILEFOLD_HOST_DEVICE void operator()(int32_t block, std::byte* shared,
                                       const InStep& in_step) const {
    auto* sums = reinterpret_cast<typename Paths::Sums*>(shared);
    const int64_t first_row = int64_t{block} * block_rows_;
    in_step([&](int thread) {
      const int64_t task = first_row * row_tasks_ + thread;
      if (thread < block_rows_ * row_tasks_ && task < paths_.grid.tasks()) {
        sums[thread] = paths_.sums_of(task);
      }
    });
    in_step([&](int thread) {
      const int64_t first = first_row * row_results_.divisor();
      const auto count = static_cast<Index>(
          lesser(int64_t{block_rows_} * row_results_.divisor(), results_.tasks() - first));
      TILEFOLD_KEEP_LOOP
      for (Index item = thread; item < count; item += kBlockThreads) {
        const Point<Index> point = results_.locate(first + item);
        const Index task = row_results_.quotient(item) * row_tasks_ +
                           paths_.place_in_row(point.x) * channels_ +
                           (channels_ > 1 ? point.channel : 0);
        paths_.write_from(sums[task], point);
      }
    });
  }

  struct {
    int64_t blocks = 0;
    int threads = kBlockThreads;
    int shared_bytes = kBlockThreads * sizeof(typename Paths::Sums);
  } grid;

 private:
  Paths paths_;
  Grid<Index> results_;
  int channels_;
  Divider<Index> row_results_;
  int row_tasks_ = 1;
  int block_rows_ = 1;
};

}  // namespace tilefold::portable
