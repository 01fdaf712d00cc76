#include "cpu/resample/scatter_places.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/resample/scatter_places.cc"
#include <hwy/foreach_target.h>

#include "cpu/simd-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {
namespace {

using Word = std::uint32_t;
using Words = Vector<Word>;
constexpr int64_t kWords = kLanes<Word>;

HWY_INLINE Words all_lanes(int64_t value) { return hn::Set(Tag<Word>(), static_cast<Word>(value)); }

// Takes whole steps off a distance without dividing. Each jump is taken where it fits, which in
// unsigned arithmetic is a minimum, and the jumps halve, so they can add up to any number of steps.
class Jumps {
 public:
  HWY_INLINE void clear() { size_ = 0; }

  HWY_INLINE void add(int64_t most_steps, int64_t step) {
    for (; most_steps > 0; most_steps /= 2) {
      jumps_[size_++] = static_cast<Word>((most_steps + 1) / 2 * step);
    }
  }

  HWY_INLINE Words remainder(Words distance) const {
    for (int64_t jump = 0; jump < size_; ++jump) {
      distance = hn::Min(distance, hn::Sub(distance, all_lanes(jumps_[jump])));
    }
    return distance;
  }

 private:
  std::array<Word, 40> jumps_;  // Two axes, whose taps together number less than 2^31.
  int64_t size_ = 0;
};

// Lanes run along the channels, or along a row if there is only one.
template <bool kAlongRow, bool kDilated>
HWY_NOINLINE void find_all(const PlacesCall& given) {
  const PlacesCall call = given;
  const auto [depth, height, width] = call.axes;
  const Tag<Word> tag;
  const int64_t channels = call.extent[kChannels];
  const int64_t columns = call.extent[kWidth];
  const Words first_position = all_lanes(call.positions.begin);
  const Words position_count = all_lanes(call.positions.size());
  const auto* indices = reinterpret_cast<const Word*>(call.indices);
  auto* places = reinterpret_cast<Word*>(call.places);
  Jumps down;
  Jumps across;
  if (kDilated) across.add(width.max_taps - 1, width.step);

  const int64_t plane_windows = product(call.extent) / call.extent[kPlanes];
  const Words plane_places = all_lanes(call.positions.size() * call.tile_channels);

  // The same windows of every plane, which share all but their indices.
  const auto find = [&](int64_t at, int64_t count, Words first_tap, Words taps,
                        Words origin) HWY_ATTR {
    for (int64_t plane = 0; plane < call.extent[kPlanes]; ++plane, at += plane_windows) {
      const Words earlier = load(indices + 2 * at);
      const Words later = load(indices + 2 * at + kWords);
      const Words index = hn::ConcatEven(tag, later, earlier);
      const Words position = hn::Sub(index, first_position);
      const Words in_row = down.remainder(hn::Sub(index, first_tap));
      auto valid = hn::And(hn::Eq(hn::ConcatOdd(tag, later, earlier), hn::Zero(tag)),
                           hn::Lt(position, position_count));
      if constexpr (kDilated) {
        const Words last = hn::Mul(hn::Sub(taps, all_lanes(1)), all_lanes(width.step));
        valid = hn::And(hn::AndNot(hn::Gt(in_row, last), valid),
                        hn::Eq(across.remainder(in_row), hn::Zero(tag)));
      } else {
        valid = hn::And(valid, hn::Lt(in_row, taps));
      }
      const Words offset = kAlongRow ? position : hn::Mul(position, all_lanes(call.tile_channels));
      const Words place = hn::IfThenElse(valid, hn::Add(offset, origin), all_lanes(-1));
      // What a whole vector writes too many, later windows overwrite.
      if (plane + 1 == call.extent[kPlanes] || count >= kWords) {
        store(place, places + at);
      } else {
        store_first(place, count, places + at);
      }
      origin = hn::Add(origin, plane_places);
    }
  };

  int64_t at = 0;
  int32_t slices = 0;
  int32_t rows = 0;
  for (int64_t z = 0; z < call.extent[kDepth]; ++z) {
    for (int64_t y = 0; y < call.extent[kHeight]; ++y, at += columns * channels) {
      if (slices != depth.counts[z] || rows != height.counts[y]) {
        slices = depth.counts[z];
        rows = height.counts[y];
        down.clear();
        down.add(slices - 1, depth.step * depth.stride);
        down.add(rows - 1, height.step * height.stride);
      }
      const int64_t row = depth.firsts[z] * depth.stride + height.firsts[y] * height.stride;
      for (int64_t x = 0; x < columns; x += kAlongRow ? kWords : 1) {
        if constexpr (kAlongRow) {
          find(at + x, plane_windows - at - x,
               hn::Add(all_lanes(row), load(reinterpret_cast<const Word*>(width.firsts + x))),
               load(reinterpret_cast<const Word*>(width.counts + x)), all_lanes(call.first_place));
        } else {
          for (int64_t channel = 0; channel < channels; channel += kWords) {
            const int64_t window = at + x * channels + channel;
            find(window, plane_windows - window, all_lanes(row + width.firsts[x]),
                 all_lanes(width.counts[x]),
                 hn::Add(all_lanes(call.first_place + channel), hn::Iota(tag, 0)));
          }
        }
      }
    }
  }
}

}  // namespace

void find_places(const PlacesCall& call) {
  constexpr std::array kLoops{find_all<false, false>, find_all<false, true>, find_all<true, false>,
                              find_all<true, true>};
  kLoops[(call.tile_channels == 1 ? 2 : 0) + (call.axes[2].step > 1 ? 1 : 0)](call);
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#if HWY_ONCE
namespace tilefold::cpu {
PlaceFinder place_finder(Target target) { return TILEFOLD_FOR_TARGET(target, find_places); }
}  // namespace tilefold::cpu
#endif
