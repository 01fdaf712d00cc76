// A resize and a convolution as one chain of stages, in either order.
//
// The convolution's stage is that of transposed convolution (convolution/phases.h), and the
// resize's is that of any resize. For doubling 1x256x32x32 and then 3x3 to 64 channels, a tile of 8
// rows passes through these boxes, as rows x columns x channels:
//
//   folded   6 x 32 x 256   products   18 x 96 x 64    folded map    8 x 64 x 64   bias and store
//   plain    6 x 32 x 256   resize     10 x 64 x 256   convolution   8 x 64 x 64
//
// The folded products are a transposed convolution whose stride is the kernel's size: each tap of
// each input has a place of its own. The plain convolution is one with stride 1 and flipped taps.
#pragma once

#include <cstdint>
#include <memory>

#include "cpu/engine/driver.h"
#include "cpu/kernels/convolution/phases.h"
#include "cpu/kernels/resample/running/piece_tables.h"

namespace tilefold::cpu::folding {

enum class Order : std::uint8_t { folded, plain };

// All that planning decides.
struct ChainPlan {
  Order order = Order::folded;
  convolution::Layer layer;  // Its axes are depth, height and width, in that order.
  convolution::Panels panels;
  TileChoice products;
  Pipeline resize;  // Its frame is of the type of the sums.
  Sweep sweep;
  // A group's one input is loaded this many times, once for each of its few outputs, which makes
  // the plain order's layer depthwise.
  int64_t repeats = 1;
};

std::shared_ptr<const Kernel> make_kernel(const Work& work, const ChainPlan& plan);

}  // namespace tilefold::cpu::folding
