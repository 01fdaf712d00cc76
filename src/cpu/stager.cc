#include "cpu/stager.h"

#include <cstring>

namespace tilefold::cpu {
namespace {

template <size_t kBytes>
void copy_each(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride,
               int64_t count) {
  if (from_stride == 0 && to_stride == kBytes) {  // The gradient of a sum; this loop vectorizes.
    std::array<std::byte, kBytes> value;
    std::memcpy(value.data(), from, kBytes);
    for (int64_t index = 0; index < count; ++index)
      std::memcpy(to + index * kBytes, value.data(), kBytes);
    return;
  }
  for (int64_t index = 0; index < count; ++index) {
    std::memcpy(to + index * to_stride, from + index * from_stride, kBytes);
  }
}

void copy_run(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride,
              int64_t count, int64_t element_bytes) {
  if (from_stride == element_bytes && to_stride == element_bytes) {
    std::memcpy(to, from, count * element_bytes);
    return;
  }
  constexpr std::array kCopiers{copy_each<1>, copy_each<2>, copy_each<4>, copy_each<8>};
  kCopiers[__builtin_ctzll(element_bytes)](from, from_stride, to, to_stride, count);
}

}  // namespace

TileSize dense_strides(const TileSize& extent) {
  TileSize strides;
  int64_t stride = 1;
  for (int axis = kTileAxes - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= extent[axis];
  }
  return strides;
}

TileSize extent_of(const Tile& tile) {
  return {tile[0].size(), tile[1].size(), tile[2].size(), tile[3].size(), tile[4].size()};
}

TileSize source_shape_of(const Work& work) {
  return {work.batch, work.source_channels, work.source_size[0], work.source_size[1],
          work.source_size[2]};
}

TileSize result_shape_of(const Work& work) {
  return {work.batch, work.result_channels, work.result_size[0], work.result_size[1],
          work.result_size[2]};
}

Stager::Stager(const Strided& tensor, const TileSize& shape, Layout layout, int64_t element_bytes,
               const TileSize& extent)
    : data_(tensor.data),
      element_bytes_(element_bytes),
      extent_(extent),
      strides_(dense_strides(extent)) {
  constexpr std::array<int, kTileAxes> kChannelsFirst{4, 3, 2, 1, 0};
  constexpr std::array<int, kTileAxes> kChannelsLast{1, 4, 3, 2, 0};
  for (const int axis : layout == Layout::channels_last ? kChannelsLast : kChannelsFirst) {
    if (shape[axis] == 1) continue;
    const int64_t stride = tensor.strides[axis] * element_bytes;
    Dimension& last = dimensions_[greater(dimension_count_ - 1, 0)];
    if (dimension_count_ > 0 && stride == last.size * last.stride) {
      last.size *= shape[axis];
    } else {
      dimensions_[dimension_count_++] = {shape[axis], stride};
    }
  }
  if (dimension_count_ == 0) dimensions_[dimension_count_++] = {1, element_bytes};
}

int64_t Stager::number_of_first(const Tile& tile) const {
  int64_t number = 0;
  for (int axis = 0; axis < kTileAxes; ++axis) number += tile[axis].begin * strides_[axis];
  return number;
}

std::byte* Stager::address_of(int64_t number) const {
  std::byte* address = data_;
  for (int index = 0; index + 1 < dimension_count_; ++index) {
    address += number % dimensions_[index].size * dimensions_[index].stride;
    number /= dimensions_[index].size;
  }
  return address + number * dimensions_[dimension_count_ - 1].stride;
}

View Stager::in_place(const Tile& tile, int64_t slack) const {
  View view{.extent = extent_of(tile), .strides = strides_};
  const Dimension& inner = dimensions_[0];
  const bool aligned = (reinterpret_cast<std::uintptr_t>(data_) & (element_bytes_ - 1)) == 0;
  if (inner.stride != element_bytes_ || !aligned || product(view.extent) == 0) return view;
  const int64_t first = number_of_first(tile);
  int64_t span = 1 + slack;
  for (int axis = 0; axis < kTileAxes; ++axis) span += (view.extent[axis] - 1) * strides_[axis];
  const int64_t before = dimension_count_ == 1 ? first : first % inner.size;
  if (before + span <= inner.size) view.data = address_of(first);
  return view;
}

// Calls `visit(address, count, elements before it)` for runs of the innermost dimension.
template <class Visit>
void Stager::for_each_run(const Tile& tile, Visit visit) const {
  TileSize counts = extent_of(tile);
  if (product(counts) == 0) return;
  int64_t segment = 1;  // Elements with consecutive numbers.
  for (int axis = kTileAxes - 1; axis >= 0; --axis) {
    const bool whole = counts[axis] == extent_[axis];
    segment *= counts[axis];
    counts[axis] = 1;
    if (!whole) break;
  }
  const int64_t first = number_of_first(tile);
  const int64_t inner_size = dimensions_[0].size;
  int64_t done = 0;
  for (int64_t plane = 0; plane < counts[kPlanes]; ++plane) {
    for (int64_t z = 0; z < counts[kDepth]; ++z) {
      for (int64_t y = 0; y < counts[kHeight]; ++y) {
        for (int64_t x = 0; x < counts[kWidth]; ++x) {
          int64_t number = first + plane * strides_[kPlanes] + z * strides_[kDepth] +
                           y * strides_[kHeight] + x * strides_[kWidth];
          for (const int64_t end = number + segment; number < end;) {
            const int64_t count = lesser(end - number, inner_size - number % inner_size);
            visit(address_of(number), count, done);
            number += count;
            done += count;
          }
        }
      }
    }
  }
}

void Stager::copy_in(const Tile& tile, std::byte* dense) const {
  for_each_run(tile, [&](const std::byte* run, int64_t count, int64_t done) {
    copy_run(run, dimensions_[0].stride, dense + done * element_bytes_, element_bytes_, count,
             element_bytes_);
  });
}

void Stager::copy_out(const Tile& tile, const std::byte* dense) const {
  for_each_run(tile, [&](std::byte* run, int64_t count, int64_t done) {
    copy_run(dense + done * element_bytes_, element_bytes_, run, dimensions_[0].stride, count,
             element_bytes_);
  });
}

}  // namespace tilefold::cpu
