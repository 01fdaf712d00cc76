// Each operator's part in making a `Work`: checking its options and building its maps.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "ops/messages.h"
#include "ops/work.h"

namespace tilefold {

// Each takes a work that has only its name, type, layout and direction, and describes the forward
// pass in it. `make_work` then turns that round or cuts it out.
void describe(const AvgPool& pool, const Problem& problem, Work& work);
void describe(const AdaptiveAvgPool& pool, const Problem& problem, Work& work);
void describe(const MaxPool& pool, const Problem& problem, Work& work);
void describe(const AdaptiveMaxPool& pool, const Problem& problem, Work& work);
void describe(const Interpolate& resize, const Problem& problem, Work& work);
void describe(const ConvTranspose& convolution, const Problem& problem, Work& work);
void describe(const InterpolateConv& options, const Problem& problem, Work& work);
void describe(const InterpolateTaps& options, const Problem& problem, Work& work);
void describe(const InterpolateArgmax& options, const Problem& problem, Work& work);
void describe(const InterpolateThreshold& options, const Problem& problem, Work& work);
void describe(const InterpolateLabels& options, const Problem& problem, Work& work);
void describe(const InterpolateCrossEntropy& options, const Problem& problem, Work& work);
void describe(const ResizeImage& options, const Problem& problem, Work& work);
void describe(const Preprocess& options, const Problem& problem, Work& work);
void describe(const Warp& options, const Problem& problem, Work& work);
void describe(const WarpLabels& options, const Problem& problem, Work& work);
void describe(const GridSample& options, const Problem& problem, Work& work);

// For operators whose plans need more of their tensors than the input's shape and type, and the
// weight's shape. `options` are the problem's own.
void adopt(InterpolateCrossEntropy& options, std::span<const NamedTensor> tensors,
           Problem& problem);
void adopt(Preprocess& options, std::span<const NamedTensor> tensors, Problem& problem);
void adopt(Warp& options, std::span<const NamedTensor> tensors, Problem& problem);
void adopt(WarpLabels& options, std::span<const NamedTensor> tensors, Problem& problem);
void adopt(GridSample& options, std::span<const NamedTensor> tensors, Problem& problem);

// For the kinds of work that take an `output_region`: each leaves only this part of the result, and
// sets the size and origin of the part of the source which that reads.
using Region = std::array<Range, kMaxSpatialAxes>;
void cut_out(ImageResize& resize, const Region& region, Work& work);

// Checks the sizes of a convolution's weight, and reads the input's shape, which needs channels.
void read_convolution_shapes(const Problem& problem, Work& work);

// Splits the input's shape into batch, channels and spatial axes. Only the first two may be empty.
void read_input_shape(const Problem& problem, Work& work);

// Where the caller's spatial axis stands among depth, height and width.
inline int slot_of(const Work& work, int axis) {
  return kMaxSpatialAxes - work.spatial_axes + axis;
}

// Returns the value if it lies in [least, kMaxExtent].
int64_t checked(const Work& work, std::string_view argument, int64_t value, int64_t least);

struct Padding {
  int64_t before;
  int64_t after;
};

// The padding that was given for one axis, or else `total` split as `automatic` says.
Padding padding_of(const Work& work, int axis, const Extents& before, const Extents& after,
                   AutoPadding automatic, int64_t total);

// (kernel - 1) * dilation + 1, checked.
int64_t dilated_window(const Work& work, int64_t kernel, int64_t dilation);

AxisRule adaptive_rule(int64_t input_size, int64_t output_size, AxisRule::Divisor divisor);

}  // namespace tilefold
