// Lanes: a thread computes the same position of several planes at once.
//
// Planes share their taps, so finding a task's place and reading the tables is paid once for 16
// bytes of elements: 4 lanes of float32, or 8 of a 16-bit type. A *frame* deals the planes to the
// lanes, and leaves a tensor of (samples, groups, depth, height, width) whose elements are whole
// sets of lanes. Kernels see only that tensor, whatever the layout.
//
// Ten channels-first planes in 4 lanes make 3 groups. A lane takes consecutive planes, so adjacent
// threads touch adjacent addresses even where planes are tiny. The last lane starts early enough to
// end with the tensor: planes 7 and 8 are computed twice, and written twice with the same bits.
//
//            lane 0   lane 1   lane 2   lane 3
//   group 0    0        3        6        7
//   group 1    1        4        7        8
//   group 2    2        5        8        9
#pragma once

#include <array>
#include <cstdint>

#include "ops/work.h"
#include "plan/kernel.h"

namespace tilefold::portable::lanes {

inline constexpr int kAxes = 5;
inline constexpr int kSampleAxis = 0;
inline constexpr int kGroupAxis = 1;
inline constexpr int kDepthAxis = 2;

// A number for each of a frame's axes: samples, groups, depth, height and width.
using PerAxis5 = std::array<int64_t, kAxes>;

struct LaneFrame {
  enum class Across : std::uint8_t {
    packs,     // Adjacent channels, in one 16-byte access.
    planes,    // The batch and the channels as one axis.
    channels,  // Within a sample.
    samples,
  };
  Across across = Across::planes;
  bool channels_last = false;  // Groups lie inside the spatial axes.
  bool one_channel = false;    // Planes then step by the batch's stride.
  int lanes = 1;
  int used_lanes = 1;  // With few planes, the others only repeat the last.
  int64_t dealt = 1;   // The length of the axis that is dealt to the lanes.
  int64_t samples = 1;
  int64_t groups = 1;

  // The frame for dense, aligned tensors.
  static LaneFrame planned(const Work& work);
  // The best frame that these tensors allow.
  static LaneFrame of(const Work& work, const Buffers& buffers);
  // A bound on samples times groups, whatever the tensors.
  static int64_t most_planes(const Work& work);

  PerAxis5 sizes(const Sizes& spatial) const {
    return {samples, groups, spatial[0], spatial[1], spatial[2]};
  }
  // The axes from the outermost in memory to the innermost.
  std::array<int, kAxes> order() const {
    return channels_last ? std::array{0, 2, 3, 4, 1} : std::array{0, 1, 2, 3, 4};
  }
  // Both count elements. Packs need no offsets.
  PerAxis5 strides_of(const Strided& tensor) const;
  int64_t lane_offset(const Strided& tensor, int lane) const;
};

}  // namespace tilefold::portable::lanes
