#include "cpu/resample/scatter_loops.h"

namespace tilefold::cpu {
namespace {

using Code = std::uint64_t;

constexpr int shift_of(int slot) { return (kMaxSpatialAxes - 1 - slot) * TapCodes::kFieldBits; }

// The top bit of each field, which a subtraction borrows if the field is too large.
constexpr Code kGuards = (Code{TapCodes::kMaxTaps} << shift_of(0)) |
                         (Code{TapCodes::kMaxTaps} << shift_of(1)) | Code{TapCodes::kMaxTaps};
constexpr Code kNoTap = TapCodes::kMaxTaps;

// One window, or the part of it that some of its axes give.
struct Window {
  Code first = 0;   // The index of its first tap.
  Code length = 1;  // From there to past its last tap.
  Code limits = kGuards;

  Window with(const Run& run, int slot, int64_t stride, int64_t step) const {
    return {first + run.first * stride, length + (run.count - 1) * step * stride,
            limits + (static_cast<Code>(run.count - 1) << shift_of(slot))};
  }
};

template <class Lane, class Sum, bool kOneChannel, class IsTap>
void scatter(const ScatterTile& tile, const TapCodes& codes, IsTap is_tap) {
  const TileSize gradient_strides = tile.gradient.strides;
  const TileSize index_strides = tile.indices.strides;
  const int64_t channels = kOneChannel ? 1 : tile.sums.extent[kChannels];
  const int64_t position_stride = kOneChannel ? 1 : tile.sums.strides[kWidth];
  const Code first_position = tile.positions.begin;
  const Code position_count = tile.positions.size();
  const int64_t column_step = codes.steps()[2];
  const auto scatter_row = [&](const Window& row, const Lane* gradient, const int64_t* indices,
                               Sum* sums) {
    for (const Run& column : tile.windows[2]) {
      const Window window = row.with(column, 2, 1, column_step);
      for (int64_t channel = 0; channel < channels; ++channel) {
        const Code index = indices[channel];
        const Code distance = index - window.first;
        const Code position = index - first_position;
        if (distance < window.length && position < position_count &&
            is_tap(distance, window.limits)) {
          sums[position * position_stride + channel] += gradient[channel];
        }
      }
      gradient += kOneChannel ? 1 : gradient_strides[kWidth];
      indices += kOneChannel ? 1 : index_strides[kWidth];
    }
  };

  for (int64_t plane = 0; plane < tile.sums.extent[kPlanes]; ++plane) {
    Sum* sums = reinterpret_cast<Sum*>(tile.sums.data) + plane * tile.sums.strides[kPlanes];
    for (int64_t z = 0; z < std::ssize(tile.windows[0]); ++z) {
      const Window slice =
          Window().with(tile.windows[0][z], 0, codes.strides()[0], codes.steps()[0]);
      for (int64_t y = 0; y < std::ssize(tile.windows[1]); ++y) {
        const auto offset = [&](const TileSize& strides) {
          return plane * strides[kPlanes] + z * strides[kDepth] + y * strides[kHeight];
        };
        scatter_row(slice.with(tile.windows[1][y], 1, codes.strides()[1], codes.steps()[1]),
                    reinterpret_cast<const Lane*>(tile.gradient.data) + offset(gradient_strides),
                    reinterpret_cast<const int64_t*>(tile.indices.data) + offset(index_strides),
                    sums);
      }
    }
  }
}

template <class Lane, class Sum, bool kOneChannel>
void scatter_by_codes(const ScatterTile& tile, const TapCodes& codes) {
  const auto fits = [](Code code, Code limits) { return ((limits - code) & kGuards) == kGuards; };
  if (codes.stretches()) {
    scatter<Lane, Sum, kOneChannel>(tile, codes, [](Code, Code) { return true; });
  } else if (const Code* table = codes.table().data()) {
    scatter<Lane, Sum, kOneChannel>(
        tile, codes, [=](Code distance, Code limits) { return fits(table[distance], limits); });
  } else {
    scatter<Lane, Sum, kOneChannel>(tile, codes, [&](Code distance, Code limits) {
      return fits(codes.compute(distance), limits);
    });
  }
}

}  // namespace

TapCodes::TapCodes(const AxisMaps& windows)
    : strides_{windows[1].source_size * windows[2].source_size, windows[2].source_size, 1},
      steps_{windows[0].step(), windows[1].step(), windows[2].step()},
      stretches_(are_stretches(windows)) {
  int64_t length = 1;
  for (int slot = 0; slot < kMaxSpatialAxes; ++slot) {
    length += (windows[slot].max_taps() - 1) * steps_[slot] * strides_[slot];
  }
  if (stretches_ || length > kMaxTableCodes) return;
  table_.resize(length);
  for (int64_t distance = 0; distance < length; ++distance) table_[distance] = compute(distance);
}

bool TapCodes::are_stretches(const AxisMaps& windows) {
  int slot = kMaxSpatialAxes - 1;
  while (slot > 0 && windows[slot].is_global()) --slot;
  if (windows[slot].step() > 1) return false;
  while (slot > 0 && windows[slot - 1].max_taps() == 1) --slot;
  return slot == 0;
}

std::uint64_t TapCodes::compute(std::uint64_t distance) const {
  Code code = 0;
  for (int slot = 0; slot < kMaxSpatialAxes; ++slot) {
    const Code along = distance / strides_[slot];
    distance %= strides_[slot];
    if (along % steps_[slot] != 0 || along / steps_[slot] >= kMaxTaps) return kNoTap;
    code |= along / steps_[slot] << shift_of(slot);
  }
  return code;
}

void scatter_tile(const ScatterTile& tile, const TapCodes& codes) {
  const bool one_channel = tile.sums.strides[kWidth] == 1 && tile.gradient.strides[kWidth] == 1 &&
                           tile.indices.strides[kWidth] == 1;
  if (tile.doubles) {
    scatter_by_codes<double, double, false>(tile, codes);
  } else if (tile.double_sums && one_channel) {
    scatter_by_codes<float, double, true>(tile, codes);
  } else if (tile.double_sums) {
    scatter_by_codes<float, double, false>(tile, codes);
  } else if (one_channel) {
    scatter_by_codes<float, float, true>(tile, codes);
  } else {
    scatter_by_codes<float, float, false>(tile, codes);
  }
}

}  // namespace tilefold::cpu
