// The step that all the loops of `match` share.
#if defined(TILEFOLD_MATCH_ADDING_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_MATCH_ADDING_INL_H_
#undef TILEFOLD_MATCH_ADDING_INL_H_
#else
#define TILEFOLD_MATCH_ADDING_INL_H_
#endif

#include "cpu/engine/simd-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {

HWY_INLINE Vector<float> add_where_equal(Vector<int32_t> indices, Vector<int32_t> positions,
                                         Vector<float> gradient, Vector<float> sum) {
  const auto named = hn::RebindMask(Tag<float>(), hn::Eq(indices, positions));
#if HWY_TARGET == HWY_AVX3
  return hn::IfThenElse(named, hn::Add(sum, gradient), sum);
#else
  return hn::Add(sum, hn::IfThenElseZero(named, gradient));
#endif
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
