// A transposed convolution in the terms that its kernels share.
//
// Along an axis, tap j carries input i to output i * stride + j * dilation - pad. Taps that are
// `period` apart reach the same outputs, from inputs `step` apart, so they form a *phase*, which
// is named after its first tap. Phase j writes one output in each *cell* q:
//
//   output[q * stride + j * dilation - pad] = sum over t of input[q - t * step] * tap[j + t *
//   period]
//
// That is an ordinary dense product, with no inserted zeros. Outputs of no phase hold the bias.
//
// The backward pass is a layer too, with one phase, whose cells step through its input:
//
//   output[q] = sum over t of input[q * input_stride + input_origin - t * step] * tap[taps - 1 - t]
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "cpu/engine/copier.h"
#include "cpu/engine/target.h"
#include "plan/policy.h"
#include "plan/tiling.h"

namespace tilefold::cpu::convolution {

// Consecutive cells of one phase that read the same taps: all of them, but near the input's ends.
struct CellRun {
  int64_t phase = 0;
  Range cells;
  Range taps;  // Values of t. It may be empty.
};

struct LayerAxis {
  int tensor_axis = 0;  // 0 to 2, for depth to width.
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t first_tap = 0;  // The weight's taps before this, and after the last, reach no output.
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;  // Of either sign.
  int64_t period = 1;
  int64_t step = 1;
  int64_t phases = 1;
  int64_t most_taps = 1;  // Of a phase. Later phases may have one fewer.
  int64_t input_stride = 1;
  int64_t input_origin = 0;

  int64_t taps_of(int64_t phase) const {
    return phase + (most_taps - 1) * period < taps ? most_taps : most_taps - 1;
  }
  // The most taps that meet the input for one output.
  int64_t taps_inside() const { return lesser(most_taps, ceil_divide(input, step)); }
  int64_t output_of(int64_t phase, int64_t cell) const {
    return cell * stride + phase * dilation - pad;
  }
  int64_t input_of(int64_t cell, int64_t tap) const {
    return cell * input_stride + input_origin - tap * step;
  }
  // The inputs that these outputs would read if the input had no ends.
  Range reach(Range outputs) const;
  // The part of it that exists.
  Range window(Range outputs) const;
  // Replaces `runs` with those that write `outputs`, by phase and then by cell.
  void find_runs(Range outputs, std::vector<CellRun>& runs) const;
};

// A tensor's strides along the layer's axes.
struct LayerView {
  std::byte* data = nullptr;
  int64_t element_bytes = 0;
  int64_t outer = 0;  // The batch, or a weight's input channels.
  int64_t channel = 0;
  Sizes space{};

  std::byte* at(int64_t outer_index, int64_t channel_index, const Sizes& position = {}) const {
    return data +
           element_bytes * (outer_index * outer + channel_index * channel + position[0] * space[0] +
                            position[1] * space[1] + position[2] * space[2]);
  }
  // The first element of a box on the axes (outer, the layer's three, channels).
  std::byte* at(const Tile& box) const {
    return at(box[kPlanes].begin, box[kChannels].begin,
              {box[kDepth].begin, box[kHeight].begin, box[kWidth].begin});
  }
  // Whether the micro-kernel can use it where it lies.
  template <class Lane>
  bool holds() const {
    return element_bytes == sizeof(Lane) &&
           reinterpret_cast<std::uintptr_t>(data) % sizeof(Lane) == 0;
  }
};

// Two levels of blocked sums keep this many float32 terms within the promised accuracy.
inline constexpr int64_t kTwoLevelTerms = int64_t{1} << 16;
// A longer sum has a third level: this many products at most, each of which is rounded once.
inline constexpr int64_t kMaxProducts = 256;

struct Layer {
  int64_t batch = 1;
  int64_t groups = 1;
  int64_t inputs = 1;  // Channels of a group.
  int64_t outputs = 1;
  // Axes on which nothing happens come first, so the last is the one to run along.
  std::array<LayerAxis, kMaxSpatialAxes> axes;
  DType dtype = DType::float32;
  Layout layout = Layout::channels_first;
  // The weight is (outputs, inputs / groups, kernel...), as an ordinary convolution's is.
  bool weight_lists_outputs_first = false;
  bool flips_taps = false;  // The weight's last tap is the layer's first.
  // In a chain, a link takes the place of the source or of the result.
  bool reads_link = false;
  bool writes_link = false;

  Target target = Target::scalar;
  int64_t lanes = 1;
  int64_t lane_bytes = 4;
  int64_t l2_bytes = 0;  // 0 if unknown.
  int64_t l3_bytes = 0;
  int64_t cores = 1;
  std::optional<int> alternative;  // See `Request`.

  int64_t product_of(int64_t LayerAxis::* figure) const {
    return saturating_product(saturating_product(axes[0].*figure, axes[1].*figure),
                              axes[2].*figure);
  }
  // The cache to size tiles for.
  int64_t cache_bytes() const {
    return l2_bytes == 0 ? 512 << 10 : clamped(l2_bytes, 256 << 10, 2 << 20);
  }
  // Of the longest sum.
  int64_t terms() const { return saturating_product(inputs, product_of(&LayerAxis::most_taps)); }
  bool has_long_sums() const { return terms() > kTwoLevelTerms; }
  // How many terms are summed in registers at a time.
  int64_t block_length() const { return terms() <= 8192 || has_long_sums() ? 128 : 256; }
  // Whether a tensor of this many elements lies beyond a core's caches.
  bool is_distant(double elements) const {
    return elements * size_of(dtype) >= static_cast<double>(cache_bytes()) / 2;
  }
  // Whether some outputs belong to no phase.
  bool has_gaps() const;

  LayerView view(const Strided& tensor) const;
  // It starts at the first taps, and `outer` runs over the inputs.
  LayerView weight_view(const Strided& weight) const;
  // Fills whole vectors with the bias of some of all result channels, or with zeros.
  void load_bias(const Copier& widen, const Strided& bias, Range channels, void* to) const;
};

// Declines what no vector template can take.
std::variant<Layer, Declined> make_layer(const Request& request);

// Makes a template of a function that takes a layer.
template <Admission (*kAdmit)(const Layer&)>
Admission admit_layer(const Request& request) {
  auto layer = make_layer(request);
  if (auto* declined = std::get_if<Declined>(&layer)) return std::move(*declined);
  return kAdmit(std::get<Layer>(layer));
}

}  // namespace tilefold::cpu::convolution
