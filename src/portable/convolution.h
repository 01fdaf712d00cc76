// Transposed convolution: a task for each result, which gathers the products that land on it.
//
// On each axis, the sources that reach a result are a transposed window's run.
#pragma once

#include <array>
#include <cstdint>

#include "portable/tables.h"

namespace tilefold::portable {

template <class Index>
struct KernelAxis {
  Index stride, pad_before;
  Divider<Index> dilation;

  KernelAxis(const Convolution& convolution, int axis)
      : stride(static_cast<Index>(convolution.stride[axis])),
        pad_before(static_cast<Index>(convolution.pad_before[axis])),
        dilation(static_cast<Index>(convolution.dilation[axis])) {}

  // The kernel's tap that joins a result to a source in its run, or -1 between dilated taps.
  TILEFOLD_HOST_DEVICE Index tap(Index result, Index source) const {
    Index distance = result + pad_before - source * stride;
    return dilation.peel(distance) == 0 ? distance : -1;
  }
};

template <class Element, class Index>
struct Convolve {
  using Real = SumType<Element>;
  Grid<Index> grid;
  TaskView<Element, Index> source, result, weight;
  TaskView<Element, Index> bias;  // Without data if there is none.
  Tables<Real, Index> tables;
  KernelAxis<Index> depth, height, width;
  Index group_sources;  // Channels in one group.
  Divider<Index> group_results;

  TILEFOLD_HOST_DEVICE void operator()(int64_t task) const {
    const Point<Index> point = grid.locate(task);
    const Window<Index> window = tables.window(point);
    Index group = point.channel;
    const Index channel = group_results.peel(group);
    Point<Index> from{point.sample, group * group_sources, 0, 0, 0};
    Point<Index> tap{from.channel, channel, 0, 0, 0};

    BlockedSum<Real> sum;
    if (bias.data != nullptr) sum.add(1, to_sum(bias.load(point.channel * bias.strides[1])));
    TILEFOLD_KEEP_LOOP
    for (Index layer = 0; layer < window.depth.count; ++layer) {
      from.z = window.depth.first + layer;
      tap.z = depth.tap(point.z, from.z);
      TILEFOLD_KEEP_LOOP
      for (Index row = 0; tap.z >= 0 && row < window.height.count; ++row) {
        from.y = window.height.first + row;
        tap.y = height.tap(point.y, from.y);
        TILEFOLD_KEEP_LOOP
        for (Index column = 0; tap.y >= 0 && column < window.width.count; ++column) {
          from.x = window.width.first + column;
          tap.x = width.tap(point.x, from.x);
          if (tap.x >= 0) add_channels(sum, source.offset(from), weight.offset(tap));
        }
      }
    }
    result.store(result.offset(point), to_element<Element>(sum.rounded()[0]));
  }

 private:
  TILEFOLD_HOST_DEVICE void add_channels(BlockedSum<Real>& sum, Index from, Index tap) const {
    TILEFOLD_KEEP_LOOP
    for (Index channel = 0; channel < group_sources; ++channel) {
      sum.add(to_sum(weight.load(tap + channel * weight.strides[0])),
              to_sum(source.load(from + channel * source.strides[1])));
    }
  }
};

}  // namespace tilefold::portable
