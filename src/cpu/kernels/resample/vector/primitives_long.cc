#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/resample/vector/primitives_long.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/resample/vector/gather-inl.h"
#include "cpu/kernels/resample/vector/ladder-inl.h"
#include "cpu/kernels/resample/vector/slide-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {
namespace {

template <Reducer kReducer>
void add_for(DType dtype, PrimitiveTable& table) {
  for_each_streams<kReducer>(dtype, table, []<class Typed>(Typed*, Primitives& primitives) {
    primitives.slide = Slider<Typed>::run;
    if constexpr (Typed::kMapsRows) {
      primitives.ladder = ladder_rows<Typed>;
      primitives.gather = gather_rows<Typed>;
    }
  });
}

}  // namespace

void add_long(Reducer reducer, DType dtype, PrimitiveTable& table) {
  if (reducer == Reducer::sum) add_for<Reducer::sum>(dtype, table);
  if (reducer == Reducer::maximum) add_for<Reducer::maximum>(dtype, table);
  if (reducer == Reducer::indexed_maximum) add_for<Reducer::indexed_maximum>(dtype, table);
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#if HWY_ONCE
namespace tilefold::cpu {
void add_long_primitives(Target target, Reducer reducer, DType dtype, PrimitiveTable& table) {
  TILEFOLD_FOR_TARGET(target, add_long)(reducer, dtype, table);
}
}  // namespace tilefold::cpu
#endif
