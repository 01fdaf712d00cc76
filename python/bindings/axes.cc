#include "axes.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "ops/messages.h"

namespace tilefold::python {

Axes::Axes(int rank, int spatial_axes, const Argument& channel_axis)
    : rank_(rank), spatial_(spatial_axes), channel_(std::max(rank - spatial_axes - 1, -1)) {
  if (channel_axis.value.is_none()) return;
  const std::int64_t axis = read_integer(channel_axis);
  if (channel_ < 0)
    fail(channel_axis.subject, "channel_axis is {}, but all of the input's {} axes are spatial",
         axis, rank);
  moved_ = axis == -1 || axis == rank - 1;
  if (!moved_ && axis != channel_ && axis != channel_ - rank)
    throw std::invalid_argument(channel_axis.complaint(
        fmt::format("-1 (after the spatial axes) or {} (before them)", channel_)));
}

Shape Axes::to_library(const Shape& values) const {
  if (!moved_ || values.size() != rank_) return values;
  Shape moved = values;
  moved[channel_] = values[rank_ - 1];
  for (int axis = channel_ + 1; axis < rank_; ++axis) moved[axis] = values[axis - 1];
  return moved;
}

Shape Axes::to_caller(const Shape& values) const {
  if (!moved_ || values.size() != rank_) return values;
  Shape moved = values;
  moved[rank_ - 1] = values[channel_];
  for (int axis = channel_ + 1; axis < rank_; ++axis) moved[axis - 1] = values[axis];
  return moved;
}

TensorView Axes::to_library(TensorView view) const {
  view.shape = to_library(view.shape);
  view.strides = to_library(view.strides);
  return view;
}

Shape Axes::dense_strides(const Shape& shape, Layout layout) const {
  return channel_ < 0 || shape.size() != rank_
             ? tilefold::dense_strides(shape, Layout::channels_first)
             : tilefold::dense_strides(shape, layout, channel_);
}

std::optional<Layout> Axes::layout_of(const TensorView& view) const {
  if (channel_ < 0) return Layout::channels_first;
  if (view.shape.size() != rank_) return {};
  const auto step = [&](int axis) {
    return view.shape[axis] > 1 ? std::abs(view.strides[axis]) : 0;
  };
  if (step(channel_) == 0) return {};
  std::optional<Layout> layout;
  for (int axis = channel_ + 1; axis < rank_; ++axis) {
    if (step(axis) == 0) continue;
    if (step(axis) <= step(channel_)) return Layout::channels_first;
    layout = Layout::channels_last;
  }
  return layout;
}

bool Axes::suggests_channels_last(const TensorView& view) const {
  if (channel_ != 1 || rank_ < 4 || view.shape.size() != rank_ || view.strides[1] == 0)
    return false;
  // From the channels through the spatial axes, last first, each axis must step over the earlier
  // ones.
  std::int64_t span = 0;
  for (int position = 0; position < rank_ - 1; ++position) {
    const int axis = position == 0 ? 1 : rank_ - position;
    if (view.shape[axis] == 0 || view.strides[axis] < span) return false;
    span = view.strides[axis] * view.shape[axis];
  }
  return view.shape[0] != 0 && view.strides[0] >= span && span != view.strides[1];
}

}  // namespace tilefold::python
