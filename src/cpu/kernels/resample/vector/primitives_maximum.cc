#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/resample/vector/primitives_maximum.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/resample/vector/primitives-inl.h"

#if TILEFOLD_VECTORS
namespace tilefold::cpu::HWY_NAMESPACE {
PrimitiveTable maximum_table(DType dtype) { return primitive_table<Reducer::maximum>(dtype); }
}  // namespace tilefold::cpu::HWY_NAMESPACE
#endif

#if HWY_ONCE
namespace tilefold::cpu {
PrimitiveTable maximum_primitives(Target target, DType dtype) {
  return TILEFOLD_FOR_TARGET(target, maximum_table)(dtype);
}
}  // namespace tilefold::cpu
#endif
