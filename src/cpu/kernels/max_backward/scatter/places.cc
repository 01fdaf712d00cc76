#include "cpu/kernels/max_backward/scatter/places.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/max_backward/scatter/places.cc"
#include <hwy/foreach_target.h>

#include "cpu/engine/simd-inl.h"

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
  HWY_INLINE void clear() {
    size_ = 0;
    jumps_[0] = jumps_[1] = 0;
  }

  HWY_INLINE void add(int64_t most_steps, int64_t step) {
    for (; most_steps > 0; most_steps /= 2) jumps_[size_++] = (most_steps + 1) / 2 * step;
  }

  // Most windows need no more than two.
  HWY_INLINE Words remainder(Words distance) const {
    distance = taken(taken(distance, 0), 1);
    for (int64_t jump = 2; HWY_UNLIKELY(jump < size_); ++jump) distance = taken(distance, jump);
    return distance;
  }

 private:
  HWY_INLINE Words taken(Words distance, int64_t jump) const {
    return hn::Min(distance, hn::Sub(distance, all_lanes(jumps_[jump])));
  }

  std::array<int64_t, 40> jumps_{};  // Two axes, whose taps together number less than 2^31.
  int64_t size_ = 0;
};

// Lanes run along the channels, or else along the width's line. `kAcross` is for a line that
// `line_across` made.
template <bool kAlongChannels, bool kAcross>
HWY_NOINLINE void find_all(const PlacesCall& given) {
  const PlacesCall call = given;
  const auto [depth, height, width] = call.axes;
  const Tag<Word> tag;
  const Words first_position = all_lanes(call.positions.begin);
  Words position_count = hn::Zero(tag);
  const Words tile_channels = all_lanes(call.tile_channels);
  const auto column = [skipped = width.skipped](const std::vector<int32_t>& values) {
    return values.empty() ? nullptr : reinterpret_cast<const Word*>(&values[skipped]);
  };
  const Word* const firsts = column(width.line->firsts);
  const Word* const counts = column(width.line->counts);
  const Word* const lengths = column(width.line->lengths);
  const Word* const origins = column(width.line->origins);
  Jumps down;
  Jumps across;
  if (kAcross) across.add(call.stretches - 1, call.stretch_stride);

  // What a vector writes past its windows, later ones overwrite.
  const auto find = [&](int64_t at, Words first, Words count, Words length, Words origin) HWY_ATTR {
    const auto* halves = reinterpret_cast<const Word*>(call.indices + at);
    const Words earlier = load(halves);
    const Words later = load(halves + kWords);
    const Words index = hn::ConcatEven(tag, later, earlier);
    const Words position = hn::Sub(index, first_position);
    Words distance = down.remainder(hn::Sub(index, first));
    auto valid = hn::And(hn::Eq(hn::ConcatOdd(tag, later, earlier), hn::Zero(tag)),
                         hn::Lt(position, position_count));
    if constexpr (kAcross) {
      valid = hn::AndNot(hn::Gt(distance, length), valid);
      distance = across.remainder(distance);
    }
    const Words offset = kAlongChannels || kAcross ? hn::Mul(position, tile_channels) : position;
    store(hn::IfThenElse(hn::And(valid, hn::Lt(distance, count)), hn::Add(offset, origin),
                         all_lanes(-1)),
          reinterpret_cast<Word*>(call.places + at));
  };

  const int64_t channels = call.extent[kChannels];
  const int64_t columns = call.extent[kWidth];
  int64_t at = 0;
  int64_t slices = 0;
  int64_t rows = 0;
  for (int64_t plane = 0; plane < call.extent[kPlanes]; ++plane) {
    const Words origin =
        all_lanes(call.first_place + plane * call.positions.size() * call.tile_channels);
    for (int64_t z = depth.skipped; z < depth.skipped + call.extent[kDepth]; ++z) {
      for (int64_t y = height.skipped; y < height.skipped + call.extent[kHeight]; ++y) {
        if (slices != depth.line->counts[z] || rows != height.line->counts[y]) {
          slices = depth.line->counts[z];
          rows = height.line->counts[y];
          // A dilation beyond the input's size can leave windows without taps.
          position_count = all_lanes(slices * rows > 0 ? call.positions.size() : 0);
          down.clear();
          down.add(slices - 1, depth.step * depth.stride);
          down.add(rows - 1, height.step * height.stride);
        }
        const Words row = all_lanes(depth.line->firsts[z] * depth.stride +
                                    height.line->firsts[y] * height.stride);
        for (int64_t x = 0; x < columns; x += kAlongChannels ? 1 : kWords) {
          if constexpr (kAlongChannels) {
            const Words first = hn::Add(row, all_lanes(firsts[x]));
            const Words count = all_lanes(counts[x]);
            const Words length = all_lanes(kAcross ? lengths[x] : 0);
            Words lanes = hn::Add(origin, hn::Iota(tag, 0));
            for (int64_t channel = 0; channel < channels; channel += kWords) {
              find(at + x * channels + channel, first, count, length, lanes);
              lanes = hn::Add(lanes, all_lanes(kWords));
            }
          } else {
            find(at + x, hn::Add(row, load(firsts + x)), load(counts + x),
                 kAcross ? load(lengths + x) : row,
                 kAcross ? hn::Add(origin, load(origins + x)) : origin);
          }
        }
        at += columns * channels;
      }
    }
  }
}

}  // namespace

void find_places(const PlacesCall& call) {
  constexpr std::array kLoops{find_all<false, false>, find_all<false, true>, find_all<true, false>,
                              find_all<true, true>};
  const bool across = !call.axes[2].line->lengths.empty();
  const bool along_channels = call.extent[kChannels] > 1 || (!across && call.tile_channels > 1);
  kLoops[(along_channels ? 2 : 0) + (across ? 1 : 0)](call);
}

// The compiler vectorizes this loop for the target.
void narrow_sums(const double* from, int64_t count, float* to) {
  for (int64_t at = 0; at < count; ++at) to[at] = static_cast<float>(from[at]);
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#if HWY_ONCE
namespace tilefold::cpu {
PlaceFinder place_finder(Target target) { return TILEFOLD_FOR_TARGET(target, find_places); }
Narrower narrower(Target target) { return TILEFOLD_FOR_TARGET(target, narrow_sums); }
}  // namespace tilefold::cpu
#endif
