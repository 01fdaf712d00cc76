// The copier's loops that convert, by way of a vector's lanes.
//
// The two innermost axes are copied as rows, transposed in registers, or, when one side of the
// transposition is only a few elements long, interleaved with permutes.
#include "cpu/engine/copy_loops.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/engine/copy_lanes.cc"
#include <hwy/foreach_target.h>  // Keep above highway.h.
#include <hwy/highway.h>

#include "cpu/engine/simd-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {
namespace {

// The three innermost axes of a copy. `first` has the smallest stride in the destination. If the
// source has stride 1 along another axis, that one is `second`.
struct CopyCore {
  CopyAxis first;
  CopyAxis second;
  CopyAxis third;
};

CopyCore core_of(Copy& copy) {
  auto& axes = copy.axes;
  for (int at = copy.axis_count - 1; at > 1 && axes[0].from != 1; --at) {
    if (axes[at].from == 1) std::swap(axes[at], axes[at - 1]);
  }
  // Rows follow the source, so that the prefetcher can.
  if (axes[0].from == 1 && axes[2].extent > 1 && std::abs(axes[2].from) < std::abs(axes[1].from))
    std::swap(axes[1], axes[2]);
  // The core is copied for each step of the later axes, so it should have enough to do.
  constexpr int64_t kElementsForACore = 128;
  if (axes[0].extent * axes[1].extent * axes[2].extent <= kElementsForACore) {
    std::swap(axes[2],
              *std::ranges::max_element(axes.begin() + 2, axes.end(), {}, &CopyAxis::extent));
  }
  return {axes[0], axes[1], axes[2]};
}

// Between an integer type and its sums.
template <class From, class To>
HWY_INLINE auto convert(hn::Vec<hn::Rebind<From, Tag<SumType<From>>>> values) {
  using Real = SumType<From>;
  const Tag<Real> reals;
  if constexpr (std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    const auto inside =
        hn::Clamp(values, hn::Set(reals, Limits::min()), hn::Set(reals, Limits::max()));
    if constexpr (std::is_same_v<Real, double>) {
      return hn::DemoteTo(hn::Rebind<To, Tag<Real>>(), hn::Round(inside));
    } else {
      return hn::DemoteTo(hn::Rebind<To, Tag<Real>>(), hn::NearestInt(inside));
    }
  } else if constexpr (std::is_same_v<Real, double>) {
    return hn::PromoteTo(reals, values);
  } else {
    return hn::ConvertTo(reals, hn::PromoteTo(Tag<int32_t>(), values));
  }
}

// For each number of streams up to half a vector, where every lane of that many vectors comes from.
template <class Lane, bool kInterleave>
constexpr auto weave_indices() {
  constexpr int64_t kVectorLanes = kLanes<Lane>;
  std::array<std::array<LaneIndex<Lane>, kVectorLanes * kVectorLanes / 2>, kVectorLanes / 2 + 1>
      tables{};
  for (int64_t streams = 1; streams <= kVectorLanes / 2; ++streams) {
    for (int64_t woven = 0; woven < streams * kVectorLanes; ++woven) {
      const int64_t apart = woven % streams * kVectorLanes + woven / streams;
      tables[streams][kInterleave ? woven : apart] =
          static_cast<LaneIndex<Lane>>(kInterleave ? apart : woven);
    }
  }
  return tables;
}

template <class Lane, bool kInterleave>
constexpr auto kWeaveIndices = weave_indices<Lane, kInterleave>();

template <class From, class To>
struct Conversion {
  using Lane = SumType<From>;
  static constexpr int64_t kVectorLanes = kLanes<Lane>;

  static HWY_INLINE void copy_element(const From* from, To* to) {
    From element;
    std::memcpy(&element, reinterpret_cast<const std::byte*>(from), sizeof(From));
    const To converted = narrow<To>(widen(element));
    std::memcpy(reinterpret_cast<std::byte*>(to), &converted, sizeof(To));
  }

  static HWY_NOINLINE void copy_elements(const From* from, To* to, CopyAxis inner, CopyAxis outer) {
    if (inner.extent < lesser(outer.extent, 4)) std::swap(inner, outer);
    for (int64_t row = 0; row < outer.extent; ++row, from += outer.from, to += outer.to) {
      for (int64_t at = 0; at < inner.extent; ++at) {
        copy_element(from + at * inner.from, to + at * inner.to);
      }
    }
  }

  // The inner loop runs across the planes, of as many as stay in the cache meanwhile.
  static void copy_small_planes(const From* from, To* to, const CopyCore& core) {
    constexpr int64_t kPlanesAtOnce = 64;
    const auto [first, second, third] = core;
    for (int64_t plane = 0; plane < third.extent; plane += kPlanesAtOnce) {
      const CopyAxis across{lesser(kPlanesAtOnce, third.extent - plane), third.from, third.to};
      for (int64_t row = 0; row < second.extent; ++row) {
        copy_elements(from + (plane * third.from + row * second.from),
                      to + (plane * third.to + row * second.to), across, first);
      }
    }
  }

  // Each row prefetches the source `ahead` elements further on.
  static void copy_rows(const From* from, To* to, int64_t length, CopyAxis rows, int64_t ahead) {
    for (int64_t row = 0; row < rows.extent; ++row, from += rows.from, to += rows.to) {
      __builtin_prefetch(from + ahead);
      __builtin_prefetch(from + ahead + length - 1);
      if (length < kVectorLanes) {
        store_first(load_first(from, length), length, to);
        continue;
      }
      const int64_t last = length - kVectorLanes;
      for (int64_t at = 0; at < last; at += kVectorLanes) store(load(from + at), to + at);
      store(load(from + last), to + last);
    }
  }

  // Reads `first.extent` rows of `second.extent` elements, neither more than a vector.
  template <bool kWhole>
  static HWY_NOINLINE void transpose_square(const From* from, To* to, int64_t from_rows,
                                            int64_t from_stride, int64_t to_rows,
                                            int64_t to_stride) {
    Vector<Lane> rows[kVectorLanes];
#pragma GCC unroll 16
    for (int64_t row = 0; row < kVectorLanes; ++row) {
      rows[row] = kWhole ? load(from) : load_first(from, to_rows);
      if (kWhole || row + 1 < from_rows) from += from_stride;
    }
    transpose(rows);
#pragma GCC unroll 16
    for (int64_t row = 0; row < kVectorLanes; ++row, to += to_stride) {
      if (kWhole) {
        store(rows[row], to);
      } else if (row < to_rows) {
        store_first(rows[row], from_rows, to);
      }
    }
  }

  static HWY_INLINE void transpose_at(const From* from, To* to, const CopyAxis& first,
                                      const CopyAxis& second, int64_t row, int64_t column) {
    // The last square of a long axis overlaps its neighbour, so that it can be whole.
    row = lesser(row, greater(first.extent - kVectorLanes, 0));
    column = lesser(column, greater(second.extent - kVectorLanes, 0));
    from += row * first.from + column;
    to += column * second.to + row;
    if (first.extent >= kVectorLanes && second.extent >= kVectorLanes) {
      transpose_square<true>(from, to, kVectorLanes, first.from, kVectorLanes, second.to);
    } else {
      transpose_square<false>(from, to, lesser(first.extent, kVectorLanes), first.from,
                              lesser(second.extent, kVectorLanes), second.to);
    }
  }

  static void transpose_plane(const From* from, To* to, CopyAxis first, CopyAxis second) {
    // Follow the rows that lie further apart, the tensor's, so that the prefetcher can.
    const bool along_source = std::abs(first.from) > std::abs(second.to);
    const int64_t across = along_source ? first.extent : second.extent;
    const int64_t along = along_source ? second.extent : first.extent;
    for (int64_t outer = 0; outer < across; outer += kVectorLanes) {
      for (int64_t inner = 0; inner < along; inner += kVectorLanes) {
        transpose_at(from, to, first, second, along_source ? outer : inner,
                     along_source ? inner : outer);
      }
    }
  }

  // One side of a weave: `streams` separate rows, or one row in which their elements take turns.
  struct Side {
    int64_t vector_stride;  // Between the vectors of a step, which are as many as the streams.
    int64_t position_stride;
    int64_t lanes_before;  // What each vector leaves to those after it, in a partial step.

    HWY_INLINE int64_t lanes(int64_t vector, int64_t positions) const {
      return clamped(positions * position_stride - vector * lanes_before, 0, kVectorLanes);
    }
  };

  template <int kPairs, bool kWhole>
  static HWY_INLINE void weave_step(const From* from, To* to, const Side& source,
                                    const Side& result, int64_t streams, int64_t positions,
                                    const LaneIndex<Lane>* indices) {
    const Tag<LaneIndex<Lane>> integers;
    Vector<Lane> values[2 * kPairs];
#pragma GCC unroll 8
    for (int vector = 0; vector < 2 * kPairs; ++vector) {
      const int64_t present = kPairs == 1 ? vector : lesser(vector, streams - 1);
      const From* at = from + present * source.vector_stride;
      values[vector] = kWhole ? load(at) : load_first(at, source.lanes(present, positions));
    }
    for (int64_t vector = 0; vector < (kPairs == 1 ? 2 : streams); ++vector) {
      const auto index = hn::LoadU(integers, indices + vector * kVectorLanes);
      const auto within =
          kPairs == 1 ? index : hn::And(index, hn::Set(integers, 2 * kVectorLanes - 1));
      auto woven = permute(values[0], values[1], within);
#pragma GCC unroll 4
      for (int pair = 1; pair < kPairs; ++pair) {
        const auto later = hn::Gt(index, hn::Set(integers, 2 * pair * kVectorLanes - 1));
        woven = hn::IfThenElse(hn::RebindMask(Tag<Lane>(), later),
                               permute(values[2 * pair], values[2 * pair + 1], within), woven);
      }
      To* at = to + vector * result.vector_stride;
      if (kWhole) {
        store(woven, at);
      } else {
        store_first(woven, result.lanes(vector, positions), at);
      }
    }
  }

  template <int kPairs>
  static HWY_NOINLINE void weave(const From* from, To* to, const CopyCore& core, bool interleave) {
    const int64_t streams = interleave ? core.first.extent : core.second.extent;
    const int64_t length = interleave ? core.second.extent : core.first.extent;
    const Side woven{kVectorLanes, streams, kVectorLanes};
    const Side source = interleave ? Side{core.first.from, 1, 0} : woven;
    const Side result = interleave ? woven : Side{core.second.to, 1, 0};
    const LaneIndex<Lane>* indices = interleave ? kWeaveIndices<Lane, true>[streams].data()
                                                : kWeaveIndices<Lane, false>[streams].data();
    const CopyAxis rows = core.third;
    for (int64_t row = 0; row < rows.extent; ++row, from += rows.from, to += rows.to) {
      if (length < kVectorLanes) {
        weave_step<kPairs, false>(from, to, source, result, streams, length, indices);
        continue;
      }
      for (int64_t next = 0; next < length; next += kVectorLanes) {
        const int64_t at = lesser(next, length - kVectorLanes);
        weave_step<kPairs, true>(from + at * source.position_stride,
                                 to + at * result.position_stride, source, result, streams,
                                 kVectorLanes, indices);
      }
    }
  }

  // Strictly forward, so that it also works in place.
  static void copy_integers(const From* from, To* to, CopyAxis line) {
    int64_t at = 0;
    for (; line.from == 1 && line.to == 1 && at + kVectorLanes <= line.extent; at += kVectorLanes) {
      hn::StoreU(convert<From, To>(hn::LoadU(hn::Rebind<From, Tag<Lane>>(), from + at)),
                 hn::Rebind<To, Tag<Lane>>(), to + at);
    }
    for (; at < line.extent; ++at) copy_element(from + at * line.from, to + at * line.to);
  }

  static void copy(Copy& copy) {
    constexpr bool kHasIntegers = std::is_integral_v<From> || std::is_integral_v<To>;
    const CopyCore core = core_of(copy);
    Odometer at(copy, kHasIntegers ? 1 : 3);
    do {
      const From* from = reinterpret_cast<const From*>(copy.from) + at.from;
      To* to = reinterpret_cast<To*>(copy.to) + at.to;
      if constexpr (kHasIntegers) {
        copy_integers(from, to, core.first);
      } else {
        copy_core(from, to, core);
      }
    } while (at.advance());
  }

  static void copy_core(const From* from, To* to, const CopyCore& core) {
    const auto [first, second, third] = core;
    const bool rows = first.to == 1 && first.from == 1;
    // Converting is slow without vectors, so then a vector's worth is few.
    const int64_t few = sizeof(From) == sizeof(To) ? kFewElements : kVectorLanes;
    const bool is_small = !rows && first.extent * second.extent <= few;
    if (is_small && third.extent > first.extent) return copy_small_planes(from, to, core);
    const bool crossed = !rows && !is_small && first.to == 1 && second.from == 1;
    const bool interleave = first.extent <= kVectorLanes / 2 && second.to == first.extent;
    const bool separate = second.extent <= kVectorLanes / 2 && first.from == second.extent;
    if (crossed && (interleave || separate)) {
      const int64_t streams = interleave ? first.extent : second.extent;
      if constexpr (kVectorLanes >= 16) {
        if (streams > 4) return weave<4>(from, to, core, interleave);
      }
      if constexpr (kVectorLanes >= 8) {
        if (streams > 2) return weave<2>(from, to, core, interleave);
      }
      return weave<1>(from, to, core, interleave);
    }
    for (int64_t plane = 0; plane < third.extent; ++plane, from += third.from, to += third.to) {
      if (rows) {
        copy_rows(from, to, first.extent, second, third.extent > 2 ? 2 * third.from : 0);
      } else if (crossed) {
        transpose_plane(from, to, first, second);
      } else {
        copy_elements(from, to, first, second);
      }
    }
  }
};

template <class Element>
Copier::Loops loops_of(bool widens) {
  using Lane = SumType<Element>;
  return widens ? Conversion<Element, Lane>::copy : Conversion<Lane, Element>::copy;
}

}  // namespace

Copier::Loops loops_for_type(DType dtype, bool widens) {
  if (dtype == DType::float32) return loops_of<float>(widens);
  if (dtype == DType::float64) return loops_of<double>(widens);
  if (dtype == DType::float16) return loops_of<Float16>(widens);
  if (dtype == DType::bfloat16) return loops_of<BFloat16>(widens);
  if (dtype == DType::int8) return loops_of<std::int8_t>(widens);
  if (dtype == DType::int16) return loops_of<std::int16_t>(widens);
  return dtype == DType::uint16 ? loops_of<std::uint16_t>(widens) : loops_of<int32_t>(widens);
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#if HWY_ONCE
namespace tilefold::cpu {
Copier::Loops lane_loops(Target target, DType dtype, bool widens) {
  return TILEFOLD_FOR_TARGET(target, loops_for_type)(dtype, widens);
}
}  // namespace tilefold::cpu
#endif
