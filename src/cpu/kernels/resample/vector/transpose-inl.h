// The transposing passes, which let lanes run along planes that are too small to fill a vector.
#if defined(TILEFOLD_CPU_RESAMPLE_TRANSPOSE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_CPU_RESAMPLE_TRANSPOSE_INL_H_
#undef TILEFOLD_CPU_RESAMPLE_TRANSPOSE_INL_H_
#else
#define TILEFOLD_CPU_RESAMPLE_TRANSPOSE_INL_H_
#endif

#include "cpu/engine/simd-inl.h"
#include "cpu/kernels/resample/vector/primitives.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {

template <class Source, class Carried>
void transpose_in(const TransposeCall& given) {
  using Lane = LaneOf<Source>;
  constexpr int64_t kSide = kLanes<Lane>;
  const TransposeCall call = given;
  const int64_t pitch = round_up(call.planes, kSide);
  for (int64_t plane = 0; plane < call.planes; plane += kSide) {
    const auto* source =
        reinterpret_cast<const Source*>(call.ends.source) + plane * call.plane_stride;
    auto* result = reinterpret_cast<Carried*>(call.ends.result) + plane;
    const int64_t planes_left = call.planes - plane;
    for (int64_t x = 0; x < call.length; x += kSide) {
      Vector<Lane> square[kSide];
      const Source* from = source + x;
#pragma GCC unroll 16
      for (int64_t row = 0; row < kSide; ++row) {
        square[row] = load(from);
        from += row + 1 < planes_left ? call.plane_stride : 0;  // Padding repeats the last plane.
      }
      transpose(square);
      call.ends.report(kSide * kSide);
      const int64_t valid = call.length - x;
      Carried* to = result + x * pitch;
#pragma GCC unroll 16
      for (int64_t row = 0; row < kSide; ++row, to += pitch) {
        if (row < valid) store(square[row], to);
      }
    }
  }
}

template <class Carried, class Result>
void transpose_out(const TransposeCall& given) {
  using Lane = LaneOf<Result>;
  constexpr int64_t kSide = kLanes<Lane>;
  const TransposeCall call = given;
  const int64_t pitch = round_up(call.planes, kSide);
  const int64_t columns = lesser(call.length, kSide);
  for (int64_t plane = 0; plane < call.planes; plane += kSide) {
    const auto* source = reinterpret_cast<const Carried*>(call.ends.source) + plane;
    auto* result = reinterpret_cast<Result*>(call.ends.result) + plane * call.plane_stride;
    const int64_t valid = lesser(call.planes - plane, kSide);
    for (int64_t next = 0; next < call.length; next += kSide) {
      const int64_t x = lesser(next, call.length - columns);  // The last square overlaps.
      Vector<Lane> square[kSide];
      const Carried* from = source + x * pitch;
#pragma GCC unroll 16
      for (int64_t row = 0; row < kSide; ++row) {
        square[row] = load(from);
        from += row + 1 < columns ? pitch : 0;
      }
      transpose(square);
      call.ends.report(kSide * kSide);
      Result* to = result + x;
      if (valid == kSide && columns == kSide) {
#pragma GCC unroll 16
        for (int64_t row = 0; row < kSide; ++row, to += call.plane_stride) store(square[row], to);
        continue;
      }
      Vector<Lane> spilled[kSide];  // Indexing `square` by a variable would keep it in memory.
#pragma GCC unroll 16
      for (int64_t row = 0; row < kSide; ++row) spilled[row] = square[row];
      for (int64_t row = 0; row < valid; ++row, to += call.plane_stride)
        store_first(spilled[row], columns, to);
    }
  }
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
