#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/resample/vector/primitives_sum.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/resample/vector/primitives-inl.h"

#if TILEFOLD_VECTORS
namespace tilefold::cpu::HWY_NAMESPACE {
PrimitiveTable sum_table(DType dtype) { return primitive_table<Reducer::sum>(dtype); }
}  // namespace tilefold::cpu::HWY_NAMESPACE
#endif

#if HWY_ONCE
namespace tilefold::cpu {
PrimitiveTable sum_primitives(Target target, DType dtype) {
  return TILEFOLD_FOR_TARGET(target, sum_table)(dtype);
}
}  // namespace tilefold::cpu
#endif
