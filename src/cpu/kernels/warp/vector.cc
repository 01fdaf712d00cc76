// The vector loops of a warp, for each target and type.
#include <cmath>

#include "cpu/engine/fetch_ahead.h"
#include "cpu/kernels/warp/block.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/warp/vector.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/warp/channels-inl.h"
#include "cpu/kernels/warp/gradients-inl.h"
#include "cpu/kernels/warp/pixels-inl.h"
#include "cpu/kernels/warp/votes-inl.h"
#include "cpu/kernels/warp/wide-inl.h"
#include "cpu/kernels/warp/windows-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {

warp::Primitives warp_primitives(DType dtype) {
  using namespace warps;  // NOLINT(google-build-using-namespace)
  const int size = size_of(dtype);
  warp::Primitives primitives{.apply_matrix = apply_any_matrix,
                              .enlarge_field = enlarge_field,
                              .unnormalize = unnormalize_any,
                              .find_windows = find_windows,
                              .find_plain_windows = find_plain_windows,
                              .has_room = has_room,
                              .vote = size == 1   ? vote_any<std::int8_t>
                                      : size == 2 ? vote_any<std::int16_t>
                                      : size == 4 ? vote_any<int32_t>
                                                  : vote_any<int64_t>,
                              .round_to_bytes = round_to_bytes,
                              .scatter = scatter_any,
                              .scatter_channels = scatter_channels,
                              .interleave_slopes = interleave_any_slopes,
                              .sharpen = sharpen};
  const auto add_filters = [&]<class Element>(Element) {
    primitives.filter = filter_any<Element>;
    primitives.filter_pixels = filter_pixels<Element>;
    if constexpr (!std::is_integral_v<Element>) {
      primitives.filter_channels = filter_channels<Element>;
      primitives.add_slopes = add_any_slopes<Element>;
      primitives.add_channel_slopes = add_channel_slopes<Element>;
    }
  };
  if (dtype == DType::float32) add_filters(float{});
  if (dtype == DType::float16) add_filters(Float16{});
  if (dtype == DType::bfloat16) add_filters(BFloat16{});
  if (dtype == DType::int16) add_filters(std::int16_t{});
  if (dtype == DType::uint16) add_filters(std::uint16_t{});
  if (dtype == DType::int8) add_filters(std::int8_t{});
  if (dtype == DType::uint8) add_filters(std::uint8_t{});
  if (dtype == DType::float64) primitives.filter_wide = filter_wide<double>;
  if (dtype == DType::int32) primitives.filter_wide = filter_wide<int32_t>;
  return primitives;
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
