// The loops of `match` whose lanes run along the channels.
#include "cpu/kernels/max_backward/match/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/max_backward/match/loops.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/max_backward/match/adding-inl.h"
#include "cpu/kernels/max_backward/match/planning.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {
namespace {

using match::kTogether;
using match::MatchCall;
using Indices = Vector<int32_t>;
constexpr int64_t kFloats = kLanes<float>;

HWY_INLINE Indices load_indices(const int32_t* from) { return hn::LoadU(Tag<int32_t>(), from); }

void narrow_indices(const int64_t* from, int64_t count, int32_t* to) {
  const Tag<std::uint32_t> tag;
  const auto nowhere = hn::Set(tag, INT32_MAX);
  const auto narrow = [&](int64_t at) HWY_ATTR {
    const auto* halves = reinterpret_cast<const std::uint32_t*>(from + at);
    const auto earlier = load(halves);
    const auto later = load(halves + kFloats);
    const auto fits = hn::Eq(hn::ConcatOdd(tag, later, earlier), hn::Zero(tag));
    store(hn::IfThenElse(fits, hn::Min(hn::ConcatEven(tag, later, earlier), nowhere), nowhere),
          reinterpret_cast<std::uint32_t*>(to + at));
  };
  // Several streams read memory faster than one.
  const int64_t band = count / (kTogether * kFloats) * kFloats;
  for (int64_t at = 0; at < band; at += kFloats) {
#pragma GCC unroll 4
    for (int stream = 0; stream < kTogether; ++stream) narrow(stream * band + at);
  }
  int64_t at = kTogether * band;
  for (; at + kFloats <= count; at += kFloats) narrow(at);
  for (; at < count; ++at) {
    to[at] = static_cast<int32_t>(from[at] < 0 ? INT32_MAX : lesser(from[at], INT32_MAX));
  }
}

template <class Element>
class Matcher {
 public:
  static void run(const MatchCall& call) {
    for (int64_t plane = 0; plane < call.result.extent[kPlanes]; ++plane) run_plane(call, plane);
  }

 private:
  struct WindowRow {
    const Element* gradients;
    const int32_t* indices;
  };

  // A row of results, and the rows of windows that cover it.
  struct Row {
    Element* results;
    int32_t first_position;
    const WindowRow* begin;
    const WindowRow* end;
  };

  template <class Visit>
  static HWY_INLINE void for_each_row(const MatchCall& call, int64_t plane, const Visit& visit) {
    const auto offset = [plane](const View& view, const Tile& box, int64_t z, int64_t y) {
      return plane * view.strides[kPlanes] + (z - box[kDepth].begin) * view.strides[kDepth] +
             (y - box[kHeight].begin) * view.strides[kHeight];
    };
    const auto& [depth, height, width] = call.covers;
    const auto* const gradients = reinterpret_cast<const Element*>(call.gradients.data);
    const auto* const indices = reinterpret_cast<const int32_t*>(call.indices.data);
    auto* const results = reinterpret_cast<Element*>(call.result.data);
    WindowRow rows[match::kMaxCovers];
    for (int64_t z = call.tile[kDepth].begin; z < call.tile[kDepth].end; ++z) {
      for (int64_t y = call.tile[kHeight].begin; y < call.tile[kHeight].end; ++y) {
        WindowRow* end = rows;
        for (int64_t slice = depth[z].first; slice < depth[z].first + depth[z].count; ++slice) {
          for (int64_t row = height[y].first; row < height[y].first + height[y].count; ++row) {
            *end++ = {gradients + offset(call.gradients, call.windows, slice, row),
                      indices + offset(call.indices, call.windows, slice, row)};
          }
        }
        visit(Row{results + offset(call.result, call.tile, z, y),
                  static_cast<int32_t>((z * std::ssize(height) + y) * std::ssize(width)), rows,
                  end});
      }
    }
  }

  static HWY_NOINLINE void run_plane(const MatchCall& call, int64_t plane) {
    const int64_t channels = call.result.extent[kChannels];
    const int64_t width = call.result.extent[kWidth];
    const Run* const covers = call.covers[2].data();
    for_each_row(call, plane, [&](const Row& row) HWY_ATTR {
      for (int64_t x = 0; x < width; ++x) {
        const Run run = covers[x];
        int64_t done = 0;
        for (; done + 2 * kFloats < channels; done += kTogether * kFloats) {
          pixel<kTogether>(row, x, run, done, channels);
        }
        if (done + kFloats < channels) {
          pixel<2>(row, x, run, done, channels);
        } else if (done < channels) {
          pixel<1>(row, x, run, done, channels);
        }
      }
    });
  }

  template <int kCount>
  static HWY_INLINE void pixel(const Row& row, int64_t x, Run run, int64_t first_channel,
                               int64_t channels) {
    const Indices position = hn::Set(Tag<int32_t>(), row.first_position + static_cast<int32_t>(x));
    Vector<float> sums[kCount];
    int64_t along[kCount];
#pragma GCC unroll 4
    for (int slot = 0; slot < kCount; ++slot) {
      sums[slot] = hn::Zero(Tag<float>());
      // The last vector overlaps the one before, which is cheaper than a partial store.
      along[slot] = clamped(channels - kFloats, 0, first_channel + slot * kFloats);
    }
    const int64_t end = (run.first + run.count) * channels;
    for (const WindowRow* windows = row.begin; windows != row.end; ++windows) {
      for (int64_t at = run.first * channels; at != end; at += channels) {
#pragma GCC unroll 4
        for (int slot = 0; slot < kCount; ++slot) {
          sums[slot] = add_where_equal(load_indices(windows->indices + at + along[slot]), position,
                                       load(windows->gradients + at + along[slot]), sums[slot]);
        }
      }
    }
#pragma GCC unroll 4
    for (int slot = 0; slot < kCount; ++slot) {
      Element* const to = row.results + x * channels + along[slot];
      kCount > 1 || channels >= kFloats ? store(sums[slot], to)
                                        : store_first(sums[slot], channels, to);
    }
  }
};

}  // namespace

match::Loops match_loops(DType dtype) {
  return {narrow_indices, dtype == DType::float16    ? Matcher<Float16>::run
                          : dtype == DType::bfloat16 ? Matcher<BFloat16>::run
                                                     : Matcher<float>::run};
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#if HWY_ONCE
namespace tilefold::cpu::match {
Loops along_channels(Target target, DType dtype) {
  return TILEFOLD_FOR_TARGET(target, match_loops)(dtype);
}
}  // namespace tilefold::cpu::match
#endif
