// The vector loops of a warp, for each target and type.
#include <cmath>

#include "cpu/engine/fetch_ahead.h"
#include "cpu/kernels/warp/block.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/warp/vector.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/warp/gradients-inl.h"
#include "cpu/kernels/warp/votes-inl.h"
#include "cpu/kernels/warp/windows-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {

warp::Primitives warp_primitives(DType dtype) {
  using namespace warps;  // NOLINT(google-build-using-namespace)
  const int size = size_of(dtype);
  return {.apply_matrix = apply_any_matrix,
          .enlarge_field = enlarge_field,
          .unnormalize = unnormalize_any,
          .find_windows = find_windows,
          .filter = dtype == DType::float32    ? filter_any<float>
                    : dtype == DType::float16  ? filter_any<Float16>
                    : dtype == DType::bfloat16 ? filter_any<BFloat16>
                    : dtype == DType::int16    ? filter_any<std::int16_t>
                    : dtype == DType::uint16   ? filter_any<std::uint16_t>
                    : dtype == DType::int8     ? filter_any<std::int8_t>
                                               : filter_any<std::uint8_t>,
          .filter_channels = dtype == DType::float16    ? filter_channels<Float16>
                             : dtype == DType::bfloat16 ? filter_channels<BFloat16>
                                                        : filter_channels<float>,
          .filter_pixels = filter_any_pixels,
          .vote = size == 1   ? vote_any<std::int8_t>
                  : size == 2 ? vote_any<std::int16_t>
                  : size == 4 ? vote_any<int32_t>
                              : vote_any<int64_t>,
          .round_to_bytes = round_to_bytes,
          .scatter = scatter_any,
          .add_slopes = add_any_slopes,
          .interleave_slopes = interleave_any_slopes,
          .sharpen = sharpen};
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace tilefold::cpu::warp {
Primitives vector_primitives(Target target, DType dtype) {
  return TILEFOLD_FOR_TARGET(target, warp_primitives)(dtype);
}
}  // namespace tilefold::cpu::warp
#endif
