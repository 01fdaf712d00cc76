// A warp's passes with the plain body.
#include <cstring>
#include <vector>

#include "cpu/kernels/warp/passes.h"

namespace tilefold::cpu::warp {
namespace {

using portable::address_in;
using portable::read_real;
using portable::WarpTaps;

// Calls `visit(sample, its matrix, index)` for each position of the pass, on any threads.
template <class Visit>
void for_each_position(const Pass& pass, Visit visit) {
  const int64_t positions = volume_of(pass.box);
  if (positions == 0) return;
  parallel_for(pass.samples.size() * positions, pass.cores, pass.options, [&](Range tasks) {
    for (int64_t task = tasks.begin; task < tasks.end;) {
      const int64_t sample = pass.samples.begin + task / positions;
      const WarpMatrix matrix = pass.coordinates.matrix(sample);
      for (int64_t number = task % positions; number < positions && task < tasks.end; ++task)
        visit(sample, matrix, index_in(pass.box, number++));
    }
  });
}

double gradient_at(const Pass& pass, int64_t sample, int64_t channel, const Sizes& index) {
  const DType dtype = pass.work.dtype;
  return read_real(address_in(pass.buffers.source, size_of(dtype), sample, channel, index), dtype);
}

void scatter_planes(const Pass& pass, const WarpedArray& sums, int64_t sample, Range channels) {
  clear_planes(sums, sample, channels);
  const WarpMatrix matrix = pass.coordinates.matrix(sample);
  for (int64_t number = 0; number < volume_of(pass.box); ++number) {
    const Sizes index = index_in(pass.box, number);
    const WarpTaps taps(pass.work, sums, pass.coordinates.at(matrix, sample, index));
    for (int64_t channel = channels.begin; channel < channels.end; ++channel)
      taps.scatter(gradient_at(pass, sample, channel, index), sums.plane(sample, channel));
  }
}

// A 16-bit plane is summed in float32, and rounded once.
void scatter_narrow_plane(const Pass& pass, int64_t sample, int64_t channel) {
  const WarpBox& held = pass.array.held;
  std::vector<float> plane(volume_of(held));
  WarpedArray sums = pass.array;
  sums.dtype = DType::float32;
  sums.tensor = {reinterpret_cast<std::byte*>(plane.data()),
                 {0, 0, held[1].size() * held[2].size(), held[2].size(), 1}};
  scatter_planes(pass, sums, sample, {channel, channel + 1});
  const DType dtype = pass.array.dtype;
  for (int64_t number = 0; const float sum : plane) {
    const Sizes index = index_in(held, number++);
    portable::write_real(sum, address_in(pass.array.tensor, size_of(dtype), sample, channel, index),
                         dtype);
  }
}

}  // namespace

void clear_planes(const WarpedArray& array, int64_t sample, Range channels) {
  const int64_t bytes = size_of(array.dtype);
  const auto& strides = array.tensor.strides;
  const WarpBox& held = array.held;
  const auto steps_over = [&](int axis, int64_t elements) {
    return held[axis].size() == 1 || strides[2 + axis] == elements;
  };
  if (steps_over(2, 1) && steps_over(1, held[2].size()) &&
      steps_over(0, held[1].size() * held[2].size())) {
    for (int64_t channel = channels.begin; channel < channels.end; ++channel)
      std::memset(array.plane(sample, channel), 0, volume_of(held) * bytes);
    return;
  }
  // The channels, the columns or both are adjacent in most tensors.
  const int64_t channels_at_once = strides[1] == 1 ? channels.size() : 1;
  const int64_t columns_at_once = strides[4] == channels_at_once ? held[2].size() : 1;
  for (int64_t channel = channels.begin; channel < channels.end; channel += channels_at_once) {
    for (int64_t z = 0; z < array.held[0].size(); ++z) {
      for (int64_t y = 0; y < array.held[1].size(); ++y) {
        for (int64_t x = 0; x < array.held[2].size(); x += columns_at_once) {
          std::memset(address_in(array.tensor, bytes, sample, channel, {z, y, x}), 0,
                      channels_at_once * columns_at_once * bytes);
        }
      }
    }
  }
}

void sample_plainly(const Pass& pass) {
  const int64_t bytes = size_of(pass.work.dtype);
  for_each_position(pass, [&](int64_t sample, const WarpMatrix& matrix, const Sizes& index) {
    const WarpTaps taps(pass.work, pass.array, pass.coordinates.at(matrix, sample, index));
    for (int64_t channel = 0; channel < pass.channels(); ++channel) {
      taps.write(pass.array.plane(sample, channel),
                 address_in(pass.buffers.result, bytes, sample, channel, index));
    }
  });
}

void scatter_plainly(const Pass& pass) {
  const bool is_narrow = size_of(pass.array.dtype) == 2;
  const int64_t planes = pass.samples.size() * pass.channels();
  const int64_t group = is_narrow ? 1 : clamped(planes / pass.cores, 1, kMostChannels);
  const int64_t groups = ceil_divide(pass.channels(), group);
  parallel_for(pass.samples.size() * groups, pass.cores, pass.options, [&](Range tasks) {
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const int64_t sample = pass.samples.begin + task / groups;
      const int64_t first = task % groups * group;
      if (is_narrow) {
        scatter_narrow_plane(pass, sample, first);
      } else {
        scatter_planes(pass, pass.array, sample, {first, lesser(first + group, pass.channels())});
      }
    }
  });
}

void differentiate_one(const Pass& pass, int64_t sample, const Sizes& index) {
  const WarpCoordinates& coordinates = pass.coordinates;
  const WarpTaps taps(pass.work, pass.array, coordinates.at({}, sample, index));
  portable::WarpPoint slopes{};
  for (int64_t channel = 0; channel < pass.channels(); ++channel) {
    taps.add_slopes(gradient_at(pass, sample, channel, index), pass.array.plane(sample, channel),
                    slopes);
  }
  const DType dtype = pass.work.dtype;
  for (int axis = coordinates.first_axis(); axis < kMaxSpatialAxes; ++axis) {
    portable::write_real(
        slopes[axis] * coordinates.grid_scale(axis),
        address_in(coordinates.grid_gradient(), size_of(dtype), sample, 2 - axis, index), dtype);
  }
}

void differentiate_plainly(const Pass& pass) {
  for_each_position(pass, [&](int64_t sample, const WarpMatrix& /*matrix*/, const Sizes& index) {
    differentiate_one(pass, sample, index);
  });
}

}  // namespace tilefold::cpu::warp
