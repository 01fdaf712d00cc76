#include "cpu/kernels/image/alpha.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/image/vector.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/image/copy-inl.h"
#include "cpu/kernels/image/height-inl.h"
#include "cpu/kernels/image/width-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {
namespace {

template <class Change>
void change_colours(const image::Patch& patch) {
  image::change_colours<Change>(patch);
}

}  // namespace

image::Primitives image_primitives() {
  return {.lanes = pixels::kWordLanes,
          .resize_width = pixels::resize_width,
          .resize_height = pixels::resize_height,
          .copy = pixels::copy,
          .premultiply = change_colours<image::Premultiply>,
          .unpremultiply = change_colours<image::Unpremultiply>,
          .normalize = pixels::normalize};
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace tilefold::cpu::image {
Primitives vector_primitives(Target target) {
  return TILEFOLD_FOR_TARGET(target, image_primitives)();
}
}  // namespace tilefold::cpu::image
#endif
