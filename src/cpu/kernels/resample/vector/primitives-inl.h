// Fills a `PrimitiveTable` with the loops that a reducer has.
#if defined(TILEFOLD_CPU_RESAMPLE_PRIMITIVES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEFOLD_CPU_RESAMPLE_PRIMITIVES_INL_H_
#undef TILEFOLD_CPU_RESAMPLE_PRIMITIVES_INL_H_
#else
#define TILEFOLD_CPU_RESAMPLE_PRIMITIVES_INL_H_
#endif

#include "cpu/kernels/resample/vector/combine-inl.h"
#include "cpu/kernels/resample/vector/permute-inl.h"
#include "cpu/kernels/resample/vector/transpose-inl.h"
#include "cpu/kernels/resample/vector/windows-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {

template <Reducer kReducer>
PrimitiveTable primitive_table(DType dtype) {
  PrimitiveTable table;
  for_each_streams<kReducer>(dtype, table, []<class Typed>(Typed*, Primitives& primitives) {
    using Lane = typename Typed::Lane;
    primitives.combine = Combiner<Typed>::run;
    if constexpr (Typed::kMapsRows) primitives.permute = Permuter<Typed>::run;
    // The second round of a blocked maximum reads lanes.
    if constexpr (Typed::kMapsRows || !Typed::kIndexed) primitives.dot = Dotter<Typed>::run;
    if constexpr (kReducer == Reducer::sum) primitives.fill = fill_rows<Typed>;
    if constexpr (!Typed::kIndexed) {
      primitives.transpose_in = transpose_in<typename Typed::Source, Lane>;
      primitives.transpose_out = transpose_out<Lane, typename Typed::Result>;
    }
  });
  return table;
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#endif  // Include guard.
