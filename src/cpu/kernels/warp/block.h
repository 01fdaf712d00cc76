// A block: a box of up to 256 results, which go through the steps of a warp together.
//
// The first step lists each result's coordinates. The second turns those into a *window* of 1, 2 or
// 4 taps on each axis, which lies inside the array whatever the coordinate: the border rule only
// moves weight between the taps. So the third, the filter, knows no borders. Linearly, on a b c d:
//
//   coordinate   border     window   weights       outside
//   1.25         any        b c      0.75  0.25    0
//   -0.25        constant   a b      0.75  0       0.25, the weight of `fill`
//   -0.25        mirror     a b      0.75  0.25    0
//   7            edge       c d      0     1       0
//
// The windows serve every channel. A result's bits do not depend on its neighbours in the block.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/engine/target.h"
#include "portable/warp.h"

namespace tilefold::cpu::warp {

using portable::WarpBox;
using portable::WarpCoordinates;
using portable::WarpedArray;
using portable::WarpMatrix;

inline constexpr int64_t kBlockResults = 256;
inline constexpr int64_t kWidestVector = 16;
// A row of a block's list, with room for a last vector that runs past the end.
inline constexpr int64_t kPitch = kBlockResults + kWidestVector;
// A coordinate's whole part has 20 bits, and a reflection repeats after twice the axis.
inline constexpr int64_t kLongestAxis = (int64_t{1} << 19) - 256;

// More planes than this, read side by side, could fill a set of the first-level cache.
inline constexpr int64_t kPlanesAtOnce = 4;

template <class Value>
using List = std::array<Value, kPitch>;

// All lists are in the row-major order of `box`, and those for the axes are indexed z, y, x.
struct alignas(64) Block {
  std::array<List<double>, 3> coordinates;
  List<int32_t> offsets;  // Of each window's first tap in a plane, in elements.
  std::array<std::array<List<float>, 4>, 3> weights;
  std::array<std::array<List<float>, 4>, 3> slopes;  // The weights' derivatives, if wanted.
  List<float> outside;                               // Only if `has_outside`.
  WarpBox box;
  int64_t count;
  int64_t to_next;  // Roughly from a window to a later block's, in elements. 0 if unknown.
  bool has_outside;
  bool is_all_outside;
};

// A displacement at a block's results, and the rows of its entries that those lie between.
struct alignas(64) FieldRows {
  std::array<List<double>, 3> displacements;
  // Each is enlarged along the width, and has the slot that the parities of its z and y give.
  std::array<std::array<List<double>, 3>, 4> rows;
  std::array<std::array<int64_t, 2>, 4> held;  // The z and y in each slot.
  List<portable::FieldTaps> taps;
  Range columns;  // The results that `taps` and `rows` are for. Empty at the start of a tile.
};

// How windows lie in one array.
struct Windows {
  Windows(const Work& work, const WarpedArray& its_array, bool with_slopes);

  const Warping& warping;
  const WarpedArray& array;
  int first_axis;
  int taps;
  int depth_taps;  // 1 for an image.
  bool has_slopes;
  bool is_wide;  // Then a block has only its coordinates, for `filter_wide`.
  // From a window's first tap to each, in elements. On an axis shorter than a window, the last
  // element repeats, with a weight of 0.
  std::array<std::array<int64_t, 4>, 3> steps{};
  int64_t last_row = 0;  // The step to it.
  int64_t roomy_end;     // The windows before this offset have room for wide loads.
  bool is_adjacent;      // A window's taps along the width follow each other in memory.
};

// Some of a block's results, by their place in its lists.
struct Lanes {
  int count = 0;
  std::array<std::int16_t, kBlockResults> lanes;
};

// Where a filter puts a block's results: in rows, of which all but the last hold whole vectors.
// Both strides count bytes.
struct Destination {
  std::byte* data;
  int64_t width;
  int64_t pitch;
  int64_t channel_stride;
};

// A block's part of the gradient of the results. Whole vectors of it can be loaded.
struct Gradients {
  const float* data;
  int64_t channel_stride;
  int64_t channels;
};

// The type in which the filters store their sums of an array of `dtype`.
inline DType stored_dtype(DType dtype) { return dtype == DType::uint8 ? dtype : DType::float32; }

// The vector loops. They write whole vectors, except to a `Destination`. `plane` is the first of
// the channels.
struct Primitives {
  // With a `field`, its displacements are added first.
  void (*apply_matrix)(const WarpCoordinates& coordinates, const WarpMatrix& matrix,
                       const FieldRows* field, Block& block);
  void (*enlarge_field)(const WarpCoordinates& coordinates, int64_t sample, const Block& block,
                        FieldRows& field);
  // From dense entries (x, y, z). False if some coordinate is not finite.
  bool (*unnormalize)(const WarpCoordinates& coordinates, const float* grid, Block& block);
  void (*find_windows)(const Windows& windows, Block& block);
  // Both steps at once, for an affine matrix, and without listing the coordinates. False unless the
  // block lies well inside the array, or well outside it.
  bool (*find_plain_windows)(const Windows& windows, const WarpMatrix& matrix, Block& block);

  // These two write `stored_dtype`. False if they met a NaN, which may have crossed a weight of 0.
  bool (*filter)(const Windows& windows, const Block& block, const std::byte* plane,
                 int64_t channels, const Destination& to) = nullptr;
  // For 2 to 4 adjacent channels, which are adjacent in `to` as well. The block must have room.
  bool (*filter_pixels)(const Windows& windows, const Block& block, const std::byte* plane,
                        int64_t channels, const Destination& to) = nullptr;
  // For many adjacent channels of floats. So are they in `values`.
  void (*filter_channels)(const Windows& windows, const Block& block, const std::byte* plane,
                          int64_t channels, float* values) = nullptr;
  // From the coordinates, in float64, to a `List` for each channel.
  void (*filter_wide)(const Windows& windows, const Block& block, const std::byte* plane,
                      int64_t channels, double* sums) = nullptr;
  // Whether 16 bytes can be loaded from every tap without passing the end of its plane.
  bool (*has_room)(const Windows& windows, const Block& block);
  // One channel, in its own type. It lists the results that it cannot decide.
  void (*vote)(const Windows& windows, const Block& block, const std::byte* plane,
               std::byte* labels, Lanes& undecided);
  void (*round_to_bytes)(const float* values, int64_t count, std::byte* bytes);

  // The backward passes. The first adds to float32, and the second to a `List` for each axis.
  void (*scatter)(const Windows& windows, const Block& block, const Gradients& gradients,
                  std::byte* plane);
  void (*add_slopes)(const Windows& windows, const Block& block, const Gradients& gradients,
                     const std::byte* plane, float* slopes) = nullptr;
  // The same for many adjacent channels, which are adjacent in `gradients` as well.
  void (*scatter_channels)(const Windows& windows, const Block& block, const float* gradients,
                           int64_t channels, std::byte* plane);
  void (*add_channel_slopes)(const Windows& windows, const Block& block, const float* gradients,
                             int64_t channels, const std::byte* plane, float* slopes) = nullptr;
  // From those lists to the dense entries of the grid's gradient. False if there may be a NaN.
  bool (*interleave_slopes)(const WarpCoordinates& coordinates, const float* slopes, int64_t count,
                            float* entries);

  // line[i] = middle * line[i + step] + side * (line[i] + line[i + 2 * step]), for i below `count`.
  void (*sharpen)(float* line, int64_t count, int64_t step, float middle, float side);
};

// The target must have vectors. `dtype` is the array's.
Primitives vector_primitives(Target target, DType dtype);

}  // namespace tilefold::cpu::warp
