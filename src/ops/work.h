// Work: a validated problem in the terms that planners and kernels use.
//
// There are a few kinds of work, whatever the operator. All tensors are seen with the five axes
// (batch, channels, depth, height, width); missing ones have extent 1. The *source* is what a run
// reads and the *result* what it writes, so in a backward pass the source is the gradient.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>

#include "ops/axis_map.h"
#include "ops/image.h"
#include "ops/warp.h"
#include "tilefold/plan.h"

namespace tilefold {

// Stated limits. They keep every product of an index and an option inside 64 bits.
inline constexpr int64_t kMaxExtent = int64_t{1} << 40;    // An axis, window, stride or padding.
inline constexpr int64_t kMaxElements = int64_t{1} << 56;  // A tensor.

using Sizes = std::array<int64_t, kMaxSpatialAxes>;  // Depth, height, width.
using AxisMaps = std::array<AxisMap, kMaxSpatialAxes>;

constexpr int64_t product(const Sizes& sizes) { return sizes[0] * sizes[1] * sizes[2]; }

// result = scale * (the three maps applied to the source). Integers are rounded and saturated once.
struct WeightedSum {
  AxisMaps maps{};
  double scale = 1;
  double fill = 0;  // The result where some axis has a run of no taps.

  // A copy of bits, which takes any element type. Only with `empty_outside` can it meet `fill`.
  bool is_copy() const;
};

// The first of the largest taps in row-major order, or the last NaN. A window without taps gives
// the type's lowest value (-infinity for floats) and the index -1.
//
// Backward, each result adds up the sources whose windows have it as a tap and whose saved index
// names it, in row-major order. Any other index adds nothing.
struct Maximum {
  AxisMaps windows{};  // Never transposed; `Work::direction` tells the passes apart.
  bool with_indices = false;
  IndexFormat index_format = IndexFormat::plane;
  // An index is the sum of these times (batch, channel, z, y, x), counted on the whole input:
  // that is, after adding each window's `source_origin`.
  std::array<int64_t, 5> index_strides{};
};

// result[n, g * Co + c, i * stride - pad_before + j * dilation] += source[n, g * Ci + e, i] *
// weight[g * Ci + e, c, j], on top of the bias. Results that no tap reaches hold the bias.
struct Convolution {
  int64_t groups = 1;
  Sizes kernel{1, 1, 1};
  Sizes stride{1, 1, 1};
  Sizes dilation{1, 1, 1};
  Sizes pad_before{};
  Sizes pad_after{};
  Sizes output_padding{};
};

// result[n, g * Co + c, i] = bias + the sum over e and j of weight[g * Co + c, e, j] *
// resized[n, g * Ci + e, i - pad_before + j * dilation], leaving out what is off the edge.
struct ResizedConvolution {
  AxisMaps resize{};
  int64_t groups = 1;
  Sizes kernel{1, 1, 1};
  Sizes dilation{1, 1, 1};
  Sizes pad_before{};
};

// The maps that turn each tap's product, taken before the resize, into a result of this size.
AxisMaps folded_maps(const ResizedConvolution& convolution, const Sizes& outputs);

inline constexpr int kFlagsPerByte = 8;

// A resize whose values are only compared, and never stored.
struct ResizedDecision {
  enum class Rule : std::uint8_t {
    argmax,     // The first NaN over the channels, or else the first of the largest.
    threshold,  // The value, rounded to the source's type, is above `threshold`.
    vote,       // The source value whose taps have the largest total weight.
  };
  AxisMaps resize{};
  Rule rule = Rule::argmax;
  DType result_dtype = DType::int64;
  double threshold = 0;  // Rounded to the source's type.
  // The same resize by nearest-exact. A tied vote goes to the value that it picks, the *favourite*,
  // if that is among the tied values, and else to the least of them.
  std::array<AxisRule, kMaxSpatialAxes> nearest{};
  // Of a threshold. `Work::result_size` then counts the width in bytes, and `resize` in bits.
  bool packed = false;

  // Where a result's favourite lies. With aligned corners, a shrink's pick can be outside the
  // result's taps, and then the closest tap stands in.
  TILEFOLD_HOST_DEVICE int64_t favourite_source(int axis, int64_t result) const {
    const AxisMap& map = resize[axis];
    const Run taps = map.run(result);
    const int64_t pick = nearest[axis].run(result + map.result_origin).first - map.source_origin;
    return clamped(pick, taps.first, taps.first + taps.count - 1);
  }
};

// At a position with the target t, resized scores s and class weights w, the loss is
//
//   (1 - smoothing) * w[t] * (L - s[t]) + smoothing / classes * the sum of w[c] * (L - s[c]),
//
// where L = log(the sum of exp(s[c])). It is 0 if t is `ignore_index`. A mean divides by the sum of
// w[t] over the other positions.
struct ResizedLoss {
  AxisMaps resize{};  // Never transposed; `Work::direction` tells the passes apart.
  DType target_dtype = DType::int64;
  int64_t ignore_index = 0;
  Reduction reduction = Reduction::mean;
  double smoothing = 0;
};

// What pooling and resize do with the taps of a result.
enum class Reducer : std::uint8_t {
  sum,
  maximum,
  indexed_maximum,
  copy,     // A sum of one tap with weight 1, which moves bits of any type.
  winners,  // A maximum's backward pass: the sum of the taps whose saved index names the result.
};

// What a forward pass takes. Every backward pass takes only floats.
enum class ElementTypes : std::uint8_t {
  floats,
  summed,   // Those, and the integers of `is_summed_integer`.
  ordered,  // All but complex numbers.
  labels,   // Integers and bool.
  any,
};

// Of the forward pass's output.
enum class OutputAxes : std::uint8_t { all, without_channels, none };

struct Work {
  std::string_view operator_name;  // For messages only.
  DType dtype = DType::float32;
  Layout layout = Layout::channels_first;
  Direction direction = Direction::forward;
  int spatial_axes = 0;  // They are the last of depth, height and width.
  int leading_axes = 0;  // 2: batch and channels. 1: channels only.
  int64_t batch = 1;
  int64_t source_channels = 1;
  int64_t result_channels = 1;  // 1 if the result has no such axis.
  Sizes source_size{1, 1, 1};
  Sizes result_size{1, 1, 1};
  Sizes source_origin{};  // In the whole input, if the problem has an `output_region`.
  ElementTypes takes = ElementTypes::floats;
  OutputAxes output_axes = OutputAxes::all;
  std::variant<WeightedSum, Maximum, Convolution, ResizedConvolution, ResizedDecision, ResizedLoss,
               ImageResize, Warping>
      kind;

  int64_t source_elements() const { return batch * source_channels * product(source_size); }
  int64_t result_elements() const { return batch * result_channels * product(result_size); }
  // Null unless the work is a map for each axis, and at most a reduction over the channels.
  const AxisMaps* maps() const;
  AxisMaps* maps();
  // None unless it is a `WeightedSum` or a `Maximum`.
  std::optional<Reducer> reducer() const;
  // With the caller's axes. Losses that are added up have none.
  Shape source_shape() const;
  Shape result_shape() const;
};

// "avg_pool" and so on.
std::string_view name_of(const Operator& op);

// Needs only the ranks of the shapes. Throws if the arguments disagree, or leave it open.
int spatial_axes_of(const Problem& problem);

// Throws if the problem is invalid.
Work make_work(const Problem& problem);

}  // namespace tilefold
