// Runs an image's resize: chooses its tiles, and hands them to the driver.
#pragma once

#include <memory>

#include "cpu/engine/driver.h"
#include "cpu/kernels/image/primitives.h"
#include "plan/kernel.h"

namespace tilefold::cpu::image {

// The most inputs that a position reads.
int64_t longest_window(const ImageAxis& axis);

// Tiles of the kept part. Whether links are planar follows from the source's strides, so each run
// asks anew.
Sweep sweep_of(const Work& work, const Primitives& primitives, bool is_planar, int64_t cores);

std::shared_ptr<const Kernel> make_kernel(const Work& work, const Primitives& primitives,
                                          int64_t cores);

}  // namespace tilefold::cpu::image
