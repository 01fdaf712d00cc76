#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/resample/primitives_copy.cc"
#include <hwy/foreach_target.h>

#include "cpu/resample/primitives-inl.h"

#if TILEFOLD_VECTORS
namespace tilefold::cpu::HWY_NAMESPACE {
PrimitiveTable copy_table(DType dtype) {
  const int bytes = size_of(dtype);
  if (bytes == 1) return primitive_table<Reducer::copy, Byte>();
  if (bytes == 2) return primitive_table<Reducer::copy, std::uint16_t>();
  if (bytes == 4) return primitive_table<Reducer::copy, std::uint32_t>();
  return primitive_table<Reducer::copy, std::uint64_t>();
}
}  // namespace tilefold::cpu::HWY_NAMESPACE
#endif

#if HWY_ONCE
namespace tilefold::cpu {
PrimitiveTable copy_primitives(Target target, DType dtype) {
  return TILEFOLD_FOR_TARGET(target, copy_table)(dtype);
}
}  // namespace tilefold::cpu
#endif
