// The stencil pass. A strip of columns, one vector wide, walks down a band of rows. It maps each
// source row along the width once, and keeps its weights and the last few rows in registers.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/resample/vector/primitives_stencil.cc"
#include <hwy/foreach_target.h>

#include <bit>
#include <utility>

#include "cpu/engine/fetch_ahead.h"
#include "cpu/kernels/resample/vector/reducers-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {
namespace {

using Floats = Vector<float>;
using Columns = Vector<int32_t>;
constexpr int64_t kFloats = kLanes<float>;

// The even and the odd of two vectors' worth of elements.
template <class Source>
struct Pairs {
  // Then the lanes have their middle quarters swapped, which `ordered` does and undoes.
  static constexpr bool kSwapped =
      HWY_TARGET == HWY_AVX2 && (sizeof(Source) > 2 || std::is_same_v<Source, Float16>);

  HWY_INLINE explicit Pairs(const Source* from) {
    const Tag<float> tag;
    const Tag<int32_t> words;
    if constexpr (std::is_same_v<Source, BFloat16>) {
      const Columns both = hn::BitCast(words, hn::LoadU(Tag<std::uint16_t>(), &from->bits));
      even = hn::BitCast(tag, hn::ShiftLeft<16>(both));
      odd = hn::BitCast(tag, hn::And(both, hn::Set(words, -0x10000)));
    } else if constexpr (std::is_same_v<Source, Whole<std::int16_t>>) {
      const Columns both = hn::BitCast(words, hn::LoadU(Tag<std::int16_t>(), &from->value));
      even = hn::ConvertTo(tag, hn::ShiftRight<16>(hn::ShiftLeft<16>(both)));
      odd = hn::ConvertTo(tag, hn::ShiftRight<16>(both));
    } else if constexpr (std::is_same_v<Source, Whole<std::uint16_t>> || sizeof(Source) == 1) {
      constexpr int kBits = 8 * sizeof(Source);
      using Pair = hwy::UnsignedFromSize<2 * sizeof(Source)>;
      const Vector<std::uint32_t> both = load(reinterpret_cast<const Pair*>(from));
      even =
          hn::ConvertTo(tag, hn::And(hn::BitCast(words, both), hn::Set(words, (1 << kBits) - 1)));
      odd = hn::ConvertTo(tag, hn::BitCast(words, hn::ShiftRight<kBits>(both)));
    } else {
      const Floats low = load(from);
      const Floats high = load(from + kFloats);
#if HWY_TARGET == HWY_AVX2
      even = every_other<false>(low, high);
      odd = every_other<true>(low, high);
#else
      even = hn::ConcatEven(tag, high, low);
      odd = hn::ConcatOdd(tag, high, low);
#endif
    }
  }

  template <class Values>
  static HWY_INLINE Values ordered(Values values) {
#if HWY_TARGET == HWY_AVX2
    if constexpr (kSwapped) return swap_middle_quarters(values);
#endif
    return values;
  }

  Floats even;
  Floats odd;
};

// The rows of one band in one strip.
template <class Source>
struct Strip {
  const Source* source;  // The first tap of the first lane, in source row 0.
  int64_t source_stride;
  int64_t tap_distance;  // At a stride of 1.
  const StencilRow* begin;
  const StencilRow* end;
  int64_t x;
  int64_t place;  // Of its first result.
  // The hardware does not follow columns, so each row fetches the one that lies a band further on.
  int64_t source_ahead;
  int64_t result_ahead;
};

// Copies some rows of a strip's elements, as far as each has them, and makes the rest 0. `valid`
// counts from the first.
template <int64_t kRoom, class Source>
HWY_NOINLINE void copy_columns(const Source* from, int64_t stride, int64_t rows, Range valid,
                               Source* to, int64_t pitch) {
  valid.begin = clamped(valid.begin, 0, kRoom);
  valid.end = clamped(valid.end, valid.begin, kRoom);
  for (int64_t row = 0; row < rows; ++row, from += stride, to += pitch) {
    std::memset(static_cast<void*>(to), 0, kRoom * sizeof(Source));
    conversions::copy_short<std::bit_floor(kRoom * sizeof(Source))>(
        reinterpret_cast<const std::byte*>(from + valid.begin),
        valid.size() * int64_t{sizeof(Source)}, reinterpret_cast<std::byte*>(to + valid.begin));
  }
}

template <class Streams, int kStride, int kTaps>
class Stenciler {
 public:
  static void run(const StencilCall& given) {
    const StencilCall call = given;
    const Streams streams(call.ends);
    const StencilRow* const rows = call.height->rows.data();
    const int32_t* const firsts = call.width->firsts.data();
    const int64_t band = stencil_band(
        call.rows.count, call.length * int64_t{sizeof(typename Streams::Result)} +
                             call.source_length * greater(kStride, 1) * int64_t{sizeof(Source)});
    // Loads may stray from their row only into other sources of this call.
    const bool rows_touch = call.rows.source_stride == call.source_length;
    const int64_t area = call.source_rows * call.source_length;
    const int64_t planes_apart = rows_touch && call.planes.source_stride == area ? area : 0;
    // Small planes are fetched several ahead.
    const int64_t bands_ahead = ceil_divide(kLeastAhead, band * call.rows.result_stride);
    const int64_t result_ahead = bands_ahead * band * call.rows.result_stride;
    const int64_t source_ahead = bands_ahead *
                                 ceil_divide(band * call.source_rows, call.rows.count) *
                                 call.rows.source_stride;
    // The elements that a strip loads from a row.
    const int64_t reach =
        kStride == 2 ? 2 * kFloats + kTaps - 2 : kFloats + (kTaps - 1) * call.channels;
    HWY_ALIGN Source edge[(2 * kMaxStencilBand + kTaps) * kEdgePitch];
    for (int64_t plane = 0; plane < call.planes.count; ++plane) {
      const Source* const source = streams.source + plane * call.planes.source_stride;
      for (int64_t top = 0; top < call.rows.count; top += band) {
        Strip<Source> strip;
        strip.begin = rows + top;
        strip.end = rows + lesser(top + band, call.rows.count);
        strip.source_ahead = source_ahead;
        strip.result_ahead = result_ahead;
        const Range read{clamped(strip.begin->first, 0, call.source_rows - 1),
                         strip.end[-1].newest[1] + 1};
        Range readable{0, call.source_length};
        if (rows_touch) {
          readable.begin -= plane * planes_apart + read.begin * call.source_length;
          readable.end += (call.planes.count - 1 - plane) * planes_apart +
                          (call.source_rows - read.end) * call.source_length;
        }
        const int64_t place = plane * call.planes.result_stride + top * call.rows.result_stride;
        for (int64_t next = 0; next < call.length; next += kFloats) {
          // A row's last vector overlaps the one before, which is cheaper than a partial store.
          strip.x = clamped(call.length - kFloats, 0, next);
          strip.place = place + strip.x;
          const int64_t first = firsts[strip.x];
          strip.source = source + first;
          strip.source_stride = call.rows.source_stride;
          strip.tap_distance = call.channels;
          if (HWY_UNLIKELY(first < readable.begin || first + reach > readable.end)) {
            // Taps that lie channels apart are each copied by themselves.
            for (int part = 0; part < (kStride == 1 ? kTaps : 1); ++part) {
              const int64_t column = first + part * call.channels;
              copy_columns<kStride == 1 ? kFloats : kEdgePitch>(
                  source + read.begin * call.rows.source_stride + column, call.rows.source_stride,
                  read.size(), {-column, call.source_length - column}, edge + part * kFloats,
                  kEdgePitch);
            }
            strip.source = &edge[0] - read.begin * kEdgePitch;
            strip.source_stride = kEdgePitch;
            strip.tap_distance = kFloats;
          }
          if (!walk<kHasHaste>(call, streams, strip)) walk_carefully(given, strip);
        }
      }
    }
  }

 private:
  using Source = typename Streams::Source;
  using Sums = typename Streams::Sums;
  using Mask = typename Sums::Mask;
  static constexpr int64_t kLeastAhead = 512;
  static constexpr int64_t kEdgePitch = kStride == 1 ? kTaps * kFloats : 3 * kFloats;
  // A hasty maximum ignores NaN, and only notes whether it has loaded one.
  static constexpr bool kHasHaste = Streams::kReducer == Reducer::maximum;

  template <class Values>
  static HWY_INLINE Values ordered(Values values) {
    return kStride == 2 ? Pairs<Source>::ordered(values) : values;
  }

  static HWY_NOINLINE void walk_carefully(const StencilCall& call, Strip<Source> strip) {
    if constexpr (kHasHaste) walk<false>(call, Streams(call.ends), strip);
  }

  static HWY_INLINE void load_taps(const Source* from, int64_t distance, Columns lanes,
                                   Floats (&taps)[kTaps]) {
    if constexpr (kStride == 2) {
      const Pairs<Source> last(from + kTaps - 2);
      const Pairs<Source> first(from);
      taps[0] = first.even;
      taps[1] = first.odd;
      taps[kTaps - 2] = last.even;
      taps[kTaps - 1] = last.odd;
    } else {
#pragma GCC unroll 5
      for (int tap = 0; tap < kTaps; ++tap) {
        taps[tap] = kStride == 1 ? load_lanes(from + tap * distance)
                                 : permute(load_lanes(from + tap), lanes);
      }
    }
  }

  // Returns false if haste would not do.
  template <bool kHasty>
  static HWY_INLINE bool walk(const StencilCall& call, const Streams& streams,
                              const Strip<Source>& strip) {
    const Tag<float> tag;
    const Stencil& width = *call.width;
    const Columns firsts = hn::LoadU(Tag<int32_t>(), &width.firsts[strip.x]);
    const Columns lanes = hn::Sub(firsts, Streams::all_lanes(width.firsts[strip.x]));
    const Columns origin = hn::Add(ordered(firsts), Streams::all_lanes(call.ends.index_origin));
    Floats weights[kTaps];
    Mask has_tap[kTaps];
#pragma GCC unroll 5
    for (int tap = 0; tap < kTaps; ++tap) {
      weights[tap] = ordered(load(&width.weights[tap * width.firsts.size() + strip.x]));
      has_tap[tap] = hn::Ne(weights[tap], hn::Zero(tag));
    }
    const int64_t count = lesser(call.length, kFloats);
    const Mask all = hn::FirstN(tag, kFloats);
    // Where masks cost time, haste takes windows of 2 only if none is cut short, as most are not.
    constexpr bool kHasAll = kHasty && kTaps == 2 && HWY_TARGET != HWY_AVX3;
    if constexpr (kHasAll) {
      const Floats whole = ordered(hn::VecFromMask(tag, hn::And(has_tap[0], has_tap[1])));
      if (!hn::AllFalse(tag, hn::AndNot(hn::MaskFromVec(whole), hn::FirstN(tag, count))))
        return false;
    }
    Floats numbers = hn::Set(tag, 1);  // A mask would pass through a general register in each turn.
    Sums kept[kTaps];
#pragma GCC unroll 5
    for (Sums& sums : kept) sums = Sums::start();

    const auto across = [&](const Source* from,
                            int64_t row) HWY_ATTR __attribute__((always_inline)) {
      Floats taps[kTaps];
      load_taps(from, strip.tap_distance, lanes, taps);
      prefetch_near(from, strip.source_ahead);
      if constexpr (kStride == 2 && 2 * kFloats * sizeof(Source) > 64)
        prefetch_near(from + kFloats, strip.source_ahead);
      Sums sums = Sums::start();
#pragma GCC unroll 5
      for (int tap = 0; tap < kTaps; ++tap) {
        if (tap == 0 && Streams::kReducer == Reducer::sum) {
          // This may give -0, which the sum down the rows turns into 0.
          sums.value = hn::Mul(hn::IfThenElseZero(has_tap[0], taps[0]), weights[0]);
        } else if constexpr (kHasAll) {
          sums.value = tap == 0 ? taps[0] : larger_where(all, sums.value, taps[tap]);
        } else if constexpr (kHasty) {
          sums.value = larger_where(has_tap[tap], sums.value, taps[tap]);
        } else {
          sums.add_where(has_tap[tap], taps[tap], weights[tap], Streams::all_lanes(tap));
        }
        if (tap + 1 < kTaps) kept[tap] = kept[tap + 1];
      }
      if constexpr (kHasty) {
#pragma GCC unroll 3
        for (int tap = 0; 2 * tap < kTaps; ++tap)
          numbers = hn::IfThenElseZero(is_number(taps[tap], taps[kTaps - 1 - tap]), numbers);
      }
      sums.index = hn::Add(hn::Add(sums.index, origin), Streams::all_lanes(row * call.index_pitch));
      kept[kTaps - 1] = sums;
    };
    const auto take = [&](int64_t row) HWY_ATTR
        __attribute__((always_inline)) { across(strip.source + row * strip.source_stride, row); };
    int64_t place = strip.place;
    const auto down = [&](const StencilRow& row, unsigned has_taps,
                          int64_t stored) HWY_ATTR __attribute__((always_inline)) {
      Sums sums = Sums::start();
#pragma GCC unroll 5
      for (int tap = 0; tap < kTaps; ++tap) {
        if ((has_taps >> tap & 1) == 0) continue;
        if constexpr (kHasty) {
          sums.value = tap == 0 ? kept[0].value : larger_where(all, sums.value, kept[tap].value);
        } else {
          sums.add(kept[tap].value, hn::Set(tag, row.weights[tap]), kept[tap].index);
        }
      }
      sums = {ordered(sums.value), ordered(sums.index)};
      prefetch_near(streams.result + place, strip.result_ahead);
      if constexpr (HWY_TARGET == HWY_AVX3 && !Streams::kIndexed) {
        streams.write_first(sums.value, place, count);
      } else {
        streams.write(sums, place, stored);
      }
      place += call.rows.result_stride;
    };

    constexpr unsigned kAll = (1U << kTaps) - 1;
    const bool may_run =
        HWY_TARGET == HWY_AVX3 ? !Streams::kIndexed || count == kFloats : count == kFloats;
#pragma GCC unroll 1
    for (int tap = 0; tap < kTaps - kStride; ++tap)
      take(clamped(strip.begin->first + tap, 0, call.source_rows - 1));
    for (const StencilRow* row = strip.begin;;) {
      if (kStride > 0 && row->alike > 0 && may_run) {
        const StencilRow same = *row;
        const int64_t rows = lesser(same.alike, strip.end - row);
        int64_t at = same.newest[kStride == 2 ? 0 : 1];
        const Source* from = strip.source + at * strip.source_stride;
        for (int64_t left = rows; left > 0; --left) {
#pragma GCC unroll 2
          for (int fresh = 0; fresh < kStride; ++fresh, from += strip.source_stride)
            across(from, at++);
          down(same, kAll, kFloats);
        }
        row += rows;
      } else {
        if constexpr (kStride == 2) take(row->newest[0]);
        if constexpr (kStride > 0) take(row->newest[1]);
        kStride == 0 && HWY_LIKELY(row->has_taps == kAll) ? down(*row, kAll, count)
                                                          : down(*row, row->has_taps, count);
        ++row;
      }
      if (row == strip.end) break;
      if (kStride == 0 && row->advances) take(row->newest[1]);
    }
    return !kHasty || hn::AllFalse(tag, hn::Eq(numbers, hn::Zero(tag)));
  }
};

template <class Streams>
void run_stencil(const StencilCall& call) {
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    ((call.shape == kStencilShapes[kIndex]
          ? Stenciler<Streams, kStencilShapes[kIndex].stride, kStencilShapes[kIndex].taps>::run(
                call)
          : void()),
     ...);
  }(std::make_index_sequence<stencil_shapes_of(Streams::kReducer)>());
}

// The pass comes first, so it always reads the tensor's type.
template <Reducer kReducer>
void add_for(DType dtype, PrimitiveTable& table) {
  const auto add = [&]<class Element>(Element) {
    table[0][0].stencil = run_stencil<Streams<kReducer, Element, Element>>;
    table[0][1].stencil = run_stencil<Streams<kReducer, Element, float>>;
  };
  if (dtype == DType::float32) add(float{});
  if (dtype == DType::float16) add(Float16{});
  if (dtype == DType::bfloat16) add(BFloat16{});
  if constexpr (kReducer == Reducer::sum) {
    // Integers have no other pass after this one.
    if (dtype == DType::uint8)
      table[0][0].stencil = run_stencil<Streams<kReducer, std::uint8_t, std::uint8_t>>;
    if (dtype == DType::uint16)
      table[0][0].stencil =
          run_stencil<Streams<kReducer, Whole<std::uint16_t>, Whole<std::uint16_t>>>;
    if (dtype == DType::int16)
      table[0][0].stencil =
          run_stencil<Streams<kReducer, Whole<std::int16_t>, Whole<std::int16_t>>>;
  }
}

}  // namespace

void add_stencils(Reducer reducer, DType dtype, PrimitiveTable& table) {
  if (reducer == Reducer::sum) add_for<Reducer::sum>(dtype, table);
  if (reducer == Reducer::maximum) add_for<Reducer::maximum>(dtype, table);
  if (reducer == Reducer::indexed_maximum) add_for<Reducer::indexed_maximum>(dtype, table);
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#if HWY_ONCE
namespace tilefold::cpu {
void add_stencil_primitives(Target target, Reducer reducer, DType dtype, PrimitiveTable& table) {
  TILEFOLD_FOR_TARGET(target, add_stencils)(reducer, dtype, table);
}
}  // namespace tilefold::cpu
#endif
