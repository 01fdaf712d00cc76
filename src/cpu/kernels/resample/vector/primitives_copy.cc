#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/resample/vector/primitives_copy.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/resample/vector/gather-inl.h"
#include "cpu/kernels/resample/vector/permute-inl.h"
#include "cpu/kernels/resample/vector/transpose-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE void copy_run(const std::byte* from, int64_t bytes, std::byte* to) {
  constexpr int64_t kBytes = kLanes<std::uint8_t>;
  if (bytes < kBytes) return conversions::copy_short<kBytes / 2>(from, bytes, to);
  const auto move = [&](int64_t at) HWY_ATTR {
    const Tag<std::uint8_t> tag;
    hn::StoreU(hn::LoadU(tag, reinterpret_cast<const std::uint8_t*>(from + at)), tag,
               reinterpret_cast<std::uint8_t*>(to + at));
  };
  for (int64_t at = 0; at + kBytes < bytes; at += kBytes) move(at);
  move(bytes - kBytes);
}

// The combine pass for one tap, which moves whole vectors of bytes whatever the element's size.
template <int64_t kElementBytes>
void copy_runs(const CombineCall& given) {
  const CombineCall call = given;
  const int64_t bytes = call.length * kElementBytes;
  const int32_t* const starts = call.taps->starts.data();
  const Tap* const taps = call.taps->taps.data();
  const int64_t outer_offset =
      call.outer_taps != nullptr && call.outer_count > 0 ? call.outer_taps->offset : 0;
  for (int64_t repeat = 0; repeat < call.repeats.count; ++repeat) {
    const std::byte* source =
        call.ends.source + (outer_offset + repeat * call.repeats.source_stride) * kElementBytes;
    std::byte* result = call.ends.result + repeat * call.repeats.result_stride * kElementBytes;
    for (int64_t output = 0; output < call.line.count; ++output) {
      if (HWY_LIKELY(call.outer_count > 0 && starts[output] < starts[output + 1])) {
        const int64_t place = taps[starts[output]].position * call.line.source_stride;
        copy_run(source + place * kElementBytes, bytes, result);
      } else {
        std::memset(result, 0, bytes);
      }
      call.ends.report(call.length);
      result += call.line.result_stride * kElementBytes;
    }
  }
}

template <class Element>
Primitives copiers() {
  return {.combine = copy_runs<sizeof(Element)>,
          .permute = Permuter<Streams<Reducer::copy, Element, Element>>::run,
          .gather = gather_rows<Streams<Reducer::copy, Element, Element>>,
          .transpose_in = transpose_in<Element, Element>,
          .transpose_out = transpose_out<Element, Element>};
}

}  // namespace

PrimitiveTable copy_table(DType dtype) {
  constexpr std::array kBySize{copiers<Byte>, copiers<std::uint16_t>, copiers<std::uint32_t>,
                               copiers<std::uint64_t>};
  const Primitives all = kBySize[__builtin_ctz(size_of(dtype))]();
  return {{{all, all}, {all, all}}};
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#if HWY_ONCE
namespace tilefold::cpu {
PrimitiveTable copy_primitives(Target target, DType dtype) {
  return TILEFOLD_FOR_TARGET(target, copy_table)(dtype);
}
}  // namespace tilefold::cpu
#endif
