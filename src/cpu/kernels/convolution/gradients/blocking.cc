#include "cpu/kernels/convolution/gradients/blocking.h"

#include <algorithm>

#include "cpu/engine/threads.h"
#include "cpu/kernels/convolution/planning.h"

namespace tilefold::cpu::gradients {
namespace {

using convolution::Count;

constexpr double kCachedBytes = 384 << 10;  // Each of a tile's sums and a box's window.
constexpr double kLargestBytes = 1 << 20;

int64_t even_pieces(int64_t extent, int64_t most) {
  return ceil_divide(extent, ceil_divide(extent, greater(most, 1)));
}

Sizes window_of(const Correlation& correlation, const TileSize& box) {
  Sizes window;
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
    const int64_t last =
        correlation.at(axis, box[kDepth + axis] - 1, correlation.geometry.kernel[axis] - 1);
    window[axis] = lesser(last - correlation.at(axis, 0, 0) + 1, correlation.gradient_size[axis]);
  }
  return window;
}

// The box grows from the width outward, but leaves the outer axes some room, so that halos stay
// small.
TileSize choose_box(const Correlation& correlation, const TileSize& extent, int64_t positions,
                    double bytes_per_position) {
  TileSize box{1, 1, 1, 1, 1};
  const auto bytes = [&] {
    return Count(box[kPlanes]) * Count(product(window_of(correlation, box))) * bytes_per_position;
  };
  const double budget = std::max(kCachedBytes, 1.5 * bytes());
  for (int axis = kWidth; axis >= kPlanes; --axis) {
    const bool shares = axis > kDepth && correlation.geometry.kernel[axis - kDepth - 1] >
                                             correlation.geometry.stride[axis - kDepth - 1];
    const int64_t all = greater(extent[axis], 1);
    box[axis] = even_pieces(all, shares ? positions / 4 : positions);
    while (box[axis] > 1 && bytes() > budget) box[axis] = even_pieces(all, box[axis] * 3 / 4);
    positions /= box[axis];
  }
  return box;
}

}  // namespace

std::optional<Blocking> choose_blocking(const Correlation& correlation, const Platform& platform) {
  Blocking blocking;
  blocking.target = target_of(platform);
  if (blocking.target == Target::scalar) return std::nullopt;
  const int64_t lane_bytes = correlation.dtype == DType::float64 ? 8 : 4;
  const int64_t lanes = vector_bytes(blocking.target) / lane_bytes;
  const int64_t taps = product(correlation.geometry.kernel);
  const int64_t groups = correlation.geometry.groups;
  blocking.depthwise = correlation.inputs == 1 && correlation.outputs == 1 && groups > 1;
  blocking.groups = blocking.depthwise ? 1 : groups;
  const int64_t all_outputs = blocking.depthwise ? groups : correlation.outputs;

  // About 1,024 columns, which is enough to pay for reading the inputs.
  const int64_t usual = clamped(1024 / taps / lanes * lanes, lanes, blocking.depthwise ? 64 : 128);
  int64_t outputs =
      2 * all_outputs <= 3 * usual ? all_outputs : round_up(even_pieces(all_outputs, usual), lanes);
  const int64_t least = greater(taps, product(window_of(correlation, {1, 1, 1, 1, 1})));
  while (outputs > 0 && Count(least) * Count(outputs * lane_bytes) > kLargestBytes) outputs /= 2;
  if (outputs == 0) return std::nullopt;
  const auto fitting = static_cast<int64_t>(kCachedBytes / Count(taps * outputs * lane_bytes));
  const int64_t inputs = even_pieces(correlation.inputs, lesser(fitting, 128));

  const auto& [depth, height, width] = correlation.input_size;
  blocking.boxes.extent = {correlation.batch, depth, height, width, 1};
  blocking.boxes.size = choose_box(correlation, blocking.boxes.extent, inputs > 1 ? 256 : 1024,
                                   Count(outputs * lane_bytes));
  blocking.window = window_of(correlation, blocking.boxes.size);
  blocking.tiles = {{1, 1, 1, correlation.inputs, all_outputs}, {1, 1, 1, inputs, outputs}};

  const double weights = Count(groups * correlation.inputs * correlation.outputs) * Count(taps);
  Cost cost(blocking.target);
  cost.add(CostTerm::product_multiply_add,
           (Count(correlation.batch) * Count(product(correlation.input_size)) + 16) *
               Count(blocking.groups * correlation.inputs * taps) *
               convolution::pieces(all_outputs, lanes));
  constexpr double kTasks = 64;
  constexpr double kShortestTaskNs = 20e3;
  constexpr double kMaxSlabBytes = 3 << 20;  // Of all slabs together.
  const double tasks = std::min(kTasks, cost.total_ns() / kShortestTaskNs);
  const double slabs =
      std::min({tasks / Count(blocking.groups * blocking.tiles.count()),
                kMaxSlabBytes / (weights * Count(lane_bytes)), Count(blocking.boxes.count()) / 2});
  // An even number, as most machines have of cores.
  blocking.tiles.extent[kPlanes] = greater(static_cast<int64_t>(slabs / 2) * 2, 1);
  blocking.threads = useful_cores(cost.total_ns(), greater(integer_figure(platform, "cores"), 1));
  return blocking;
}

}  // namespace tilefold::cpu::gradients
