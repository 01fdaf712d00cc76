// The stager: lets vector kernels see every tile as part of a dense tensor.
//
// A kernel works in place where its tile is stored that way. Any other tile (sliced, transposed,
// expanded, flipped, misaligned, or too near the end for whole-vector loads) is copied to or from
// scratch.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "cpu/engine/copier.h"
#include "plan/kernel.h"
#include "plan/tiling.h"

namespace tilefold::cpu {

// A box of elements whose last axis has stride 1.
struct View {
  std::byte* data = nullptr;
  TileSize extent{};
  TileSize strides{};
};

TileSize dense_strides(const TileSize& extent);
TileSize extent_of(const Tile& tile);

inline View dense_view(std::byte* data, const Tile& box) {
  const TileSize extent = extent_of(box);
  return {data, extent, dense_strides(extent)};
}

// Calls `visit(offset, elements before it, count)` for each stretch of a view, in order.
template <class Visit>
void for_each_stretch(const View& view, Visit visit) {
  TileSize counts = view.extent;
  int64_t length = 1;
  for (int axis = kChannels; axis >= kPlanes && view.strides[axis] == length; --axis) {
    length *= std::exchange(counts[axis], 1);
  }
  int64_t done = 0;
  for (int64_t plane = 0; plane < counts[kPlanes]; ++plane) {
    for (int64_t z = 0; z < counts[kDepth]; ++z) {
      for (int64_t y = 0; y < counts[kHeight]; ++y) {
        const int64_t row =
            plane * view.strides[kPlanes] + z * view.strides[kDepth] + y * view.strides[kHeight];
        for (int64_t x = 0; x < counts[kWidth]; ++x, done += length) {
          visit(row + x * view.strides[kWidth], done, length);
        }
      }
    }
  }
}

// For each axis, the only positions that a kernel will use, in rising order; or none, for all.
using Selection = std::array<std::optional<std::span<const int64_t>>, kTileAxes>;

// A tensor whose elements are numbered in the memory order of a layout, then regrouped into five
// axes. Any regrouping keeps the numbering, so kernels are free to merge axes.
class Stager {
 public:
  // `shape` is on the five axes of `Work`, and has as many elements as `extent`.
  Stager(const Strided& tensor, const TileSize& shape, Layout layout, int64_t element_bytes,
         const TileSize& extent);

  // The tensor has integers of this type, and kernels see their `sum_dtype`: always as a copy.
  void convert_integers(DType dtype);

  // As kernels see an element.
  int64_t element_bytes() const { return converts() ? float_bytes_ : element_bytes_; }
  // The tile where it lies, if it and the `slack` elements after it are stored densely and
  // aligned. Otherwise the view has no data.
  View in_place(const Tile& tile, int64_t slack) const;
  // The same for a kernel that takes any strides but within a row, as of a crop or a flipped
  // height. The axes from `dense_from` on must still be dense.
  View in_place_by_rows(const Tile& tile, int64_t slack, int dense_from) const;
  void copy_in(const Tile& tile, std::byte* dense) const;
  // Leaves out what is not selected, where that saves time.
  void copy_in(const Tile& tile, const Selection& selection, std::byte* dense) const;
  void copy_out(const Tile& tile, const std::byte* dense) const;

  bool is_dense() const { return dimension_count_ == 1 && has_aligned_rows() && !converts(); }
  // The axis along which memory is closest together, not counting the channels. It lies before
  // kWidth in a transposed tensor, such as one in Fortran order.
  int fastest_axis() const;
  // A smaller box uses too little of each stretch of memory that it touches.
  TileSize efficient_box() const;

 private:
  struct Dimension {
    int64_t size;
    int64_t stride;  // In bytes.
  };
  // A part of one of the five axes that has a single stride.
  struct Digit {
    int axis;
    int64_t weight;  // The positions of that axis that one step passes.
    int64_t size;
    int64_t stride;
  };

  bool converts() const { return float_bytes_ != 0; }
  // These two leave the elements as they are stored.
  View stored_in_place(const Tile& tile, int64_t slack) const;
  void copy_selected(const Tile& tile, const Selection& selection, std::byte* dense) const;
  bool has_aligned_rows() const;
  int64_t number_of_first(const Tile& tile) const;
  std::byte* address_of(int64_t number) const;
  void copy_boxes(const Tile& tile, const TileSize& dense_strides, std::byte* dense,
                  bool inward) const;
  void pick_pixels(const Tile& tile, const Selection& selection, std::byte* dense) const;

  std::byte* data_;
  int64_t element_bytes_;
  TileSize extent_;
  TileSize strides_;
  std::array<Dimension, kTileAxes> dimensions_{};  // Innermost first, merged where they can be.
  int dimension_count_ = 0;
  std::array<Digit, 2 * kTileAxes> digits_;  // The same, split again where an axis ends.
  int digit_count_ = 0;
  DType integer_dtype_{};  // If it converts.
  int64_t float_bytes_ = 0;
};

// The shapes of a work's source and result on its five axes.
TileSize source_shape_of(const Work& work);
TileSize result_shape_of(const Work& work);

}  // namespace tilefold::cpu
