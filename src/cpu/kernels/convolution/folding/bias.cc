#include "cpu/kernels/convolution/folding/bias.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/convolution/folding/bias.cc"
#include <hwy/foreach_target.h>  // Keep above highway.h.
#include <hwy/highway.h>

#include "cpu/engine/simd-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {
namespace {

template <class Lane>
void add_bias(const folding::BiasCall& shared) {
  const folding::BiasCall call = shared;  // Stores cannot alias a copy.
  const auto* from = reinterpret_cast<const Lane*>(call.from);
  const auto* bias = reinterpret_cast<const Lane*>(call.bias);
  auto* to = reinterpret_cast<Lane*>(call.to);
  const int64_t whole = call.length & -kLanes<Lane>;
  for (int64_t row = 0; row < call.rows; ++row, from += call.length, to += call.to_stride) {
    for (int64_t at = 0; at < whole; at += kLanes<Lane>) {
      store(hn::Add(load(from + at), load(bias + at)), to + at);
    }
    if (whole == call.length) continue;
    store_first(hn::Add(load(from + whole), load(bias + whole)), call.length - whole, to + whole);
  }
}

}  // namespace

folding::BiasAdder bias_adder(int64_t lane_bytes) {
  return lane_bytes == sizeof(double) ? &add_bias<double> : &add_bias<float>;
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#if HWY_ONCE
namespace tilefold::cpu::folding {

BiasAdder bias_adder_for(Target target, int64_t lane_bytes) {
  return TILEFOLD_FOR_TARGET(target, bias_adder)(lane_bytes);
}

}  // namespace tilefold::cpu::folding
#endif
