#include "cpu/engine/stager.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#include "ops/elements.h"

namespace tilefold::cpu {
namespace {

// All targets copy the same bits, so no plan needs to choose one.
Target copying_target() {
  static const Target kBest = available_targets().front();
  return kBest;
}

void copy_view(const Copier& copy, const View& from, const View& to) {
  std::array<CopyAxis, kTileAxes> axes;
  for (int axis = 0; axis < kTileAxes; ++axis)
    axes[axis] = {from.extent[axis], from.strides[axis], to.strides[axis]};
  copy(from.data, to.data, axes);
}

struct Offsets {
  int64_t from;
  int64_t to;
};

// `kBytes` is 0 for any size.
template <size_t kBytes>
void move_each(const std::byte* from, std::byte* to, std::span<const Offsets> list, size_t bytes) {
  for (const Offsets& at : list)
    std::memcpy(to + at.to, from + at.from, kBytes > 0 ? kBytes : bytes);
}

auto mover_for(int64_t bytes) {
  switch (bytes) {
    case 1:
      return move_each<1>;
    case 2:
      return move_each<2>;
    case 3:
      return move_each<3>;
    case 4:
      return move_each<4>;
    case 8:
      return move_each<8>;
    case 12:
      return move_each<12>;
    default:
      return move_each<0>;
  }
}

// The selection's positions within a range.
std::span<const int64_t> within(std::span<const int64_t> positions, Range range) {
  return {std::ranges::lower_bound(positions, range.begin),
          std::ranges::lower_bound(positions, range.end)};
}

// Calls `visit` with each range of selected positions that follow each other.
template <class Visit>
void for_each_run(const std::optional<std::span<const int64_t>>& selected, Range range,
                  Visit visit) {
  if (!selected) return visit(range);
  const std::span<const int64_t> positions = within(*selected, range);
  for (size_t first = 0, end = 1; first < positions.size(); first = end++) {
    while (end < positions.size() && positions[end] == positions[end - 1] + 1) ++end;
    visit(Range{positions[first], positions[end - 1] + 1});
  }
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

  Dimension left = dimensions_[0];
  for (int axis = kChannels, next = 1; axis >= kPlanes; --axis) {
    for (int64_t weight = 1, rest = extent[axis]; rest > 1 && left.size > 0;) {
      if (left.size == 1) left = dimensions_[next++];
      const int64_t size = lesser(left.size, rest);
      digits_[digit_count_++] = {axis, weight, size, left.stride};
      left = {left.size / size, left.stride * size};
      weight *= size;
      rest /= size;
    }
  }
}

void Stager::convert_integers(DType dtype) {
  integer_dtype_ = dtype;
  float_bytes_ = size_of(sum_dtype(dtype));
}

bool Stager::has_aligned_rows() const {
  return dimensions_[0].stride == element_bytes_ &&
         (reinterpret_cast<std::uintptr_t>(data_) & (element_bytes_ - 1)) == 0;
}

int Stager::fastest_axis() const {
  int fastest = kWidth;
  int64_t least = INT64_MAX;
  for (const Digit& digit : std::span(digits_.data(), digit_count_)) {
    if (digit.axis == kChannels || digit.stride == 0 || std::abs(digit.stride) >= least) continue;
    fastest = digit.axis;
    least = std::abs(digit.stride);
  }
  // Unless the rows themselves are just repeated, or there are none.
  const bool has_rows = std::ranges::any_of(
      digits_.data(), digits_.data() + digit_count_,
      [&](const Digit& digit) { return digit.axis > fastest && std::abs(digit.stride) > least; });
  return has_rows ? fastest : kWidth;
}

TileSize Stager::efficient_box() const {
  const int64_t stretch_bytes = lesser(256 * element_bytes_, 1024);
  TileSize box{1, 1, 1, 1, 1};
  for (const Digit& digit : std::span(digits_.data(), digit_count_)) {
    const int64_t steps = digit.stride == 0 ? 0 : stretch_bytes / std::abs(digit.stride);
    if (steps > 1) box[digit.axis] = digit.weight * lesser(steps, digit.size);
  }
  return box;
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
  View view = stored_in_place(tile, slack);
  if (converts()) view.data = nullptr;
  return view;
}

View Stager::stored_in_place(const Tile& tile, int64_t slack) const {
  View view{.extent = extent_of(tile), .strides = strides_};
  const Dimension& inner = dimensions_[0];
  if (!has_aligned_rows() || product(view.extent) == 0) return view;
  const int64_t first = number_of_first(tile);
  int64_t span = 1 + slack;
  for (int axis = 0; axis < kTileAxes; ++axis) span += (view.extent[axis] - 1) * strides_[axis];
  const int64_t before = dimension_count_ == 1 ? first : first % inner.size;
  if (before + span <= inner.size) view.data = address_of(first);
  return view;
}

View Stager::in_place_by_rows(const Tile& tile, int64_t slack, int dense_from) const {
  View view = in_place(tile, slack);
  if (view.data != nullptr || dimension_count_ == 1 || !has_aligned_rows()) return view;
  if (product(view.extent) == 0 || converts()) return view;
  // Loads that run past a row land in a gap. One shorter than a page is surely mapped.
  constexpr int64_t kPageBytes = 4096;
  int64_t span = element_bytes_;
  int64_t room = 0;  // From the tile's highest element to the tensor's.
  for (const Digit& digit : std::span(digits_.data(), digit_count_)) {
    if (slack > 0 && std::abs(digit.stride) - span > kPageBytes) return view;
    span += (digit.size - 1) * std::abs(digit.stride);
    const Range range = tile[digit.axis];
    const int64_t first = range.begin / digit.weight % digit.size;
    const int64_t last = digit.weight == 1 ? first + range.size() - 1 : first;
    if (last >= digit.size) return view;
    room += digit.stride > 0 ? (digit.size - 1 - last) * digit.stride : -first * digit.stride;
    if (digit.weight > 1) continue;
    const int64_t stride = digit.stride / element_bytes_;
    if (digit.axis >= dense_from && stride != strides_[digit.axis]) return view;
    view.strides[digit.axis] = stride;
  }
  if (slack * element_bytes_ <= room) view.data = address_of(number_of_first(tile));
  return view;
}

// A range of an axis of several digits is a few boxes, each with one stride for each digit.
void Stager::copy_boxes(const Tile& tile, const TileSize& dense_strides, std::byte* dense,
                        bool inward) const {
  if (product(extent_of(tile)) == 0) return;
  const Copier copy = Copier::of_bits(copying_target(), element_bytes_);
  std::array<CopyAxis, 2 * kTileAxes> axes;
  // Takes the digits from `index` down. `range` is relative to the part that is fixed so far.
  // NOLINTNEXTLINE(misc-no-recursion): one level for each digit.
  const auto split = [&](const auto& self, int index, Range range, std::byte* strided,
                         std::byte* packed) -> void {
    if (index < 0) {
      return copy(inward ? strided : packed, inward ? packed : strided,
                  std::span(axes).first(digit_count_));
    }
    const Digit& digit = digits_[index];
    if (index + 1 == digit_count_ || digits_[index + 1].axis != digit.axis)
      range = tile[digit.axis];
    const int64_t pitch = dense_strides[digit.axis] * element_bytes_;
    for (int64_t at = range.begin; at < range.end;) {
      const int64_t step = at / digit.weight;
      const int64_t into = at - step * digit.weight;
      const int64_t whole_steps = into == 0 ? (range.end - at) / digit.weight : 0;
      const int64_t each = lesser(digit.weight - into, range.end - at);
      const int64_t count = greater(whole_steps, 1);
      axes[index] = {count, digit.stride / element_bytes_,
                     digit.weight * dense_strides[digit.axis]};
      if (!inward) std::swap(axes[index].from, axes[index].to);
      self(self, index - 1, {into, into + each}, strided + step * digit.stride,
           packed + (at - range.begin) * pitch);
      at += count * each;
    }
  };
  split(split, digit_count_ - 1, {}, data_, dense);
}

void Stager::copy_in(const Tile& tile, std::byte* dense) const {
  if (converts()) return copy_in(tile, {}, dense);
  copy_boxes(tile, dense_strides(extent_of(tile)), dense, true);
}

void Stager::copy_out(const Tile& tile, const std::byte* dense) const {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): it is scratch, and of no further use.
  auto* const scratch = const_cast<std::byte*>(dense);
  if (converts()) {
    const Copier narrow = Copier::narrowing(copying_target(), integer_dtype_);
    const View view = stored_in_place(tile, 0);
    if (view.data != nullptr) return copy_view(narrow, dense_view(scratch, tile), view);
    narrow(dense, scratch, {{product(view.extent), 1, 1}});
  }
  copy_boxes(tile, dense_strides(extent_of(tile)), scratch, false);
}

void Stager::copy_in(const Tile& tile, const Selection& selection, std::byte* dense) const {
  if (!converts()) return copy_selected(tile, selection, dense);
  const Copier widen = Copier::widening(copying_target(), integer_dtype_);
  const View view = stored_in_place(tile, 0);
  if (view.data != nullptr) return copy_view(widen, view, dense_view(dense, tile));
  const int64_t count = product(extent_of(tile));
  std::byte* const integers = dense + count * (float_bytes_ - element_bytes_);
  copy_selected(tile, selection, integers);
  widen(integers, dense, {{count, 1, 1}});
}

void Stager::copy_selected(const Tile& tile, const Selection& selection, std::byte* dense) const {
  // Transposing takes whole squares, so it cannot skip rows.
  const bool transposes = fastest_axis() < kWidth;
  double share = 1;
  for (int axis = transposes ? kDepth : kWidth; axis <= kWidth; ++axis) {
    if (!selection[axis] || tile[axis].size() == 0) continue;
    share *= static_cast<double>(within(*selection[axis], tile[axis]).size()) /
             static_cast<double>(tile[axis].size());
  }
  // Roughly, in nanoseconds for each row. Skipping rows starts a new copy for each.
  const auto pixels = static_cast<double>(tile[kWidth].size());
  const auto pixel_bytes = static_cast<double>(tile[kChannels].size() * element_bytes_);
  const double copying = transposes ? pixels * std::max(pixel_bytes / 24, 0.1)
                                    : pixels * pixel_bytes / 40 + (selection[kHeight] ? 200 : 0);
  const double moves = dimensions_[0].stride == element_bytes_
                           ? 1
                           : pixel_bytes / static_cast<double>(element_bytes_);
  if (share <= 0.5 && share * pixels * moves <= copying) return pick_pixels(tile, selection, dense);
  const TileSize strides = dense_strides(extent_of(tile));
  if (transposes) return copy_boxes(tile, strides, dense, true);
  for_each_run(selection[kDepth], tile[kDepth], [&](Range slices) {
    for_each_run(selection[kHeight], tile[kHeight], [&](Range rows) {
      const int64_t before = (slices.begin - tile[kDepth].begin) * strides[kDepth] +
                             (rows.begin - tile[kHeight].begin) * strides[kHeight];
      copy_boxes({tile[kPlanes], slices, rows, tile[kWidth], tile[kChannels]}, strides,
                 dense + before * element_bytes_, true);
    });
  });
}

void Stager::pick_pixels(const Tile& tile, const Selection& selection, std::byte* dense) const {
  const TileSize strides = dense_strides(extent_of(tile));
  std::array<std::vector<Offsets>, kTileAxes> lists;
  for (int axis = 0; axis < kTileAxes; ++axis) {
    for_each_run(selection[axis], tile[axis], [&](Range run) {
      for (int64_t at = run.begin; at < run.end; ++at) {
        lists[axis].push_back({0, (at - tile[axis].begin) * strides[axis] * element_bytes_});
        for (const Digit& digit : std::span(digits_.data(), digit_count_)) {
          if (digit.axis != axis) continue;
          const bool is_only = digit.size == extent_[axis];
          lists[axis].back().from += (is_only ? at : at / digit.weight % digit.size) * digit.stride;
        }
      }
    });
  }
  int64_t bytes = element_bytes_;
  if (extent_[kChannels] > 1 && dimensions_[0].stride == bytes &&
      dimensions_[0].size >= extent_[kChannels]) {
    bytes *= tile[kChannels].size();
    lists[kChannels].resize(1);
  }
  // The longest list is the innermost loop.
  std::swap(lists[kChannels], *std::ranges::max_element(lists, {}, &std::vector<Offsets>::size));
  const auto move = mover_for(bytes);
  for (const Offsets& first : lists[0]) {
    for (const Offsets& second : lists[1]) {
      for (const Offsets& third : lists[2]) {
        for (const Offsets& fourth : lists[3]) {
          move(data_ + first.from + second.from + third.from + fourth.from,
               dense + first.to + second.to + third.to + fourth.to, lists[4], bytes);
        }
      }
    }
  }
}

}  // namespace tilefold::cpu
