// What the kernels of the `cells` template share. decision_program.h says what a cell is.
//
// Forward, a thread takes a *band*: a few rows of one column of one cell. So four loads of a class
// serve the whole band, and adjacent lanes write adjacent results.
#pragma once

#include <array>

#include "cuda/decision_program.h"
#include "cuda/kernels/listed_axis.cuh"
#include "cuda/launcher.cuh"
#include "ops/decisions.h"
#include "portable/any_tensor.h"

namespace tilefold::cuda {

using portable::AnyTensor;
using portable::kWarpThreads;
using Divider = portable::Divider<int32_t>;

inline constexpr unsigned kWholeWarp = ~0U;

struct CellAxis {
  const Blend* blends;  // For each result.
  const int* starts;    // For each source and one more, the first result of its cell.
  int sources;
  int results;
};

__device__ inline float blend(float before, float first, float after, float second) {
  return portable::multiply_add_unless_zero(after, second, before * first);
}

__device__ inline Blend blend_of(const ListedAxis<float>& axis, int result) {
  const auto taps = axis.taps(result);
  const auto first = static_cast<int>(taps.run.first);
  const float after = taps.run.count > 1 ? taps.weight(1) : 0;
  return taps.weight(0) == 0 ? Blend{first + 1, after, 0} : Blend{first, taps.weight(0), after};
}

struct CellLists {
  std::array<ListedAxis<float>, kMaxSpatialAxes> listed;
  std::array<CellAxis, kMaxSpatialAxes> cells;
};

// The grid's second axis is the resize's axis.
static __global__ void __launch_bounds__(kCellThreads)
    list_cells(const __grid_constant__ CellLists lists) {
  const ListedAxis<float>& listed = lists.listed[blockIdx.y];
  const CellAxis& axis = lists.cells[blockIdx.y];
  const int index = blockIdx.x * kCellThreads + threadIdx.x;
  if (index < axis.results) const_cast<Blend*>(axis.blends)[index] = blend_of(listed, index);
  if (index > axis.sources) return;
  int low = 0;
  for (int high = axis.results; low < high;) {
    const int middle = low + (high - low) / 2;
    if (blend_of(listed, middle).first < index) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  const_cast<int*>(axis.starts)[index] = low;
}

inline std::array<CellAxis, kMaxSpatialAxes> cell_axes(const DecisionProgram& program,
                                                       const std::byte* tables) {
  std::array<CellAxis, kMaxSpatialAxes> axes{};
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
    const AxisMap& map = (*program.work.maps())[axis];
    axes[axis] = {reinterpret_cast<const Blend*>(tables + program.layouts[axis].blends_at),
                  reinterpret_cast<const int*>(tables + program.layouts[axis].starts_at),
                  static_cast<int>(map.source_size), static_cast<int>(map.result_size)};
  }
  return axes;
}

inline unsigned cell_blocks(int64_t threads) { return ceil_divide(threads, kCellThreads); }

// The listed axes must be filled first.
inline void fill_cell_axes(const DecisionProgram& program, std::byte* tables,
                           const DeviceLauncher& launcher) {
  const CellLists lists{listed_axes<float>(program, tables), cell_axes(program, tables)};
  int64_t longest = 0;
  for (const CellAxis& axis : lists.cells) {
    longest = greater(longest, greater(axis.sources + 1, axis.results));
  }
  launcher.launch(list_cells, {cell_blocks(longest), kMaxSpatialAxes}, kCellThreads, 0, lists);
}

// The scores of a call, and the cells of their resize.
struct Scores {
  AnyTensor tensor;
  std::array<CellAxis, kMaxSpatialAxes> axes;
  int classes;
  int class_stride;  // In elements.
  int layer_stride;

  Scores(const DecisionProgram& program, const Strided& scores, const std::byte* tables)
      : tensor(scores, program.work.dtype),
        axes(cell_axes(program, tables)),
        classes(static_cast<int>(classes_of(program.work))),
        class_stride(static_cast<int>(scores.strides[1])),
        layer_stride(static_cast<int>(scores.strides[2])) {}

  // Whether elements are aligned, and a cell's classes lie within 32-bit offsets.
  static bool can_read(const Work& work, const Strided& scores) {
    return AnyTensor(scores, work.dtype).aligned() &&
           std::abs(scores.strides[1]) * (classes_of(work) - 1) + std::abs(scores.strides[2]) <=
               INT32_MAX;
  }
};

// One class's scores around a cell.
struct Corners {
  float upper_left, upper_right, lower_left, lower_right;
};

// The sources around one cell in one layer of the result. Past an edge, the edge stands in.
template <class Element>
class Cell {
 public:
  __device__ Cell(const Scores& scores, int sample, Blend layer, int row, int column)
      : scores_(scores), layer_(layer) {
    const std::byte* const origin = scores.tensor.at(sample, 0, {layer.first, row, column});
    const int64_t down = row + 1 < scores.axes[1].sources ? scores.tensor.stride(3) : 0;
    const int64_t right = column + 1 < scores.axes[2].sources ? scores.tensor.stride(4) : 0;
    corners_ = {origin, origin + right, origin + down, origin + down + right};
  }

  // Of the classes `first`, `first + step` and so on. Past the last class, that class repeats.
  template <int kCount>
  __device__ std::array<Corners, kCount> read(int first, int step = 1) const {
    std::array<int, kCount> offsets;
    std::array<Corners, kCount> values;
    TILEFOLD_UNROLL
    for (int k = 0; k < kCount; ++k) {
      const int index = first + k * step;
      offsets[k] = (index < scores_.classes ? index : scores_.classes - 1) * scores_.class_stride;
      values[k] = load(offsets[k]);
    }
    if (layer_.after == 0) return values;
    TILEFOLD_UNROLL
    for (int k = 0; k < kCount; ++k) {
      const Corners behind = load(offsets[k] + scores_.layer_stride);
      const auto mix = [&](float front, float back) {
        return portable::multiply_add(layer_.after, back, layer_.before * front);
      };
      values[k] = {mix(values[k].upper_left, behind.upper_left),
                   mix(values[k].upper_right, behind.upper_right),
                   mix(values[k].lower_left, behind.lower_left),
                   mix(values[k].lower_right, behind.lower_right)};
    }
    return values;
  }

 private:
  __device__ Corners load(int offset) const {
    const auto at = [&](const std::byte* corner) {
      return portable::to_sum(
          portable::read_only<Element>(corner + int64_t{offset} * int64_t{sizeof(Element)}));
    };
    return {at(corners_[0]), at(corners_[1]), at(corners_[2]), at(corners_[3])};
  }

  const Scores& scores_;
  Blend layer_;
  std::array<const std::byte*, 4> corners_;
};

// One class's scores above and below a band.
struct Ends {
  float upper, lower;
};

template <class Element>
struct Band {
  Cell<Element> cell;
  Blend column;
  int sample = 0;
  int channel_group = 0;
  int z = 0, y = 0, x = 0;  // Of the first result.
  int rows = 0;
  std::array<float, kBandRows> above{}, below{};  // Past `rows`, the last row repeats.

  __device__ Sizes place(int row) const { return {z, y + row, x}; }

  template <int kCount = kForwardClasses>
  __device__ std::array<Ends, kCount> read(int first, int step = 1) const {
    const auto corners = cell.template read<kCount>(first, step);
    std::array<Ends, kCount> ends;
    TILEFOLD_UNROLL
    for (int k = 0; k < kCount; ++k) {
      ends[k] = {blend(column.before, corners[k].upper_left, column.after, corners[k].upper_right),
                 blend(column.before, corners[k].lower_left, column.after, corners[k].lower_right)};
    }
    return ends;
  }

  __device__ float score(int row, Ends ends) const {
    return blend(above[row], ends.upper, below[row], ends.lower);
  }
};

// Numbers the threads of a forward kernel, in the result's order of memory.
class Bands {
 public:
  Bands(const DecisionProgram& program, const Strided& strided, const std::byte* tables)
      : scores(program, strided, tables),
        threads_(static_cast<int>(program.cells->forward_threads)),
        columns_(static_cast<int>(program.cells->columns)),
        bands_(static_cast<int>(program.cells->bands)),
        cells_(scores.axes[1].sources),
        layers_(scores.axes[0].results) {
    (program.work.layout == Layout::channels_last ? inner_groups_ : outer_groups_) =
        Divider(static_cast<int>(program.cells->channel_groups));
  }

  unsigned blocks() const { return cell_blocks(threads_); }

  // Calls `visit(band)` for each band of this thread. Most threads have exactly one.
  template <class Element, class Visit>
  __device__ void for_each(const Visit& visit) const {
    int rest = blockIdx.x * kCellThreads + threadIdx.x;
    if (rest >= threads_) return;
    const int inner_group = inner_groups_.peel(rest);
    const int x = columns_.peel(rest);
    const int turn = bands_.peel(rest);
    const int row = cells_.peel(rest);
    const int z = layers_.peel(rest);
    const int group = inner_group + outer_groups_.peel(rest);
    const auto& [depth, height, width] = scores.axes;
    const Blend column = width.blends[x];
    const Cell<Element> cell(scores, rest, depth.blends[z], row, column.first);
    const int end = height.starts[row + 1];
    TILEFOLD_KEEP_LOOP
    for (int y = height.starts[row] + turn * kBandRows; y < end;
         y += bands_.divisor() * kBandRows) {
      Band<Element> band{cell, column, rest, group, z, y, x, end - y};
      TILEFOLD_UNROLL
      for (int r = 0; r < kBandRows; ++r) {
        const Blend weights = height.blends[y + r < end ? y + r : end - 1];
        band.above[r] = weights.before;
        band.below[r] = weights.after;
      }
      visit(band);
    }
  }

  Scores scores;

 private:
  int threads_;
  Divider inner_groups_, columns_, bands_, cells_, layers_, outer_groups_;
};

// Calls `visit` with a value of the element type.
template <class Visit>
void with_cell_element(DType dtype, const Visit& visit) {
  if (dtype == DType::float32) visit(float{});
  if (dtype == DType::float16) visit(Float16{});
  if (dtype == DType::bfloat16) visit(BFloat16{});
}

}  // namespace tilefold::cuda
