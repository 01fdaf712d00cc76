// What the kernels of all convolution templates hold, and their memory.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>

#include "cpu/convolution/copy.h"
#include "cpu/convolution/layer.h"
#include "cpu/convolution/planning.h"
#include "cpu/convolution/product.h"
#include "cpu/scratch.h"
#include "plan/kernel.h"

namespace tilefold::cpu::convolution {

inline constexpr std::size_t kAlignment = 64;

template <class Lane>
struct Toolkit {
  Toolkit(const Layer& planned, const Schedule& found)
      : layer(planned),
        schedule(found),
        copy(copiers_for(planned.target, planned.dtype)),
        multiply(multipliers_for<Lane>(planned.target)) {}

  // From lanes to lanes.
  Copier lane_copier() const {
    return copiers_for(layer.target, sizeof(Lane) == 8 ? DType::float64 : DType::float32).widen;
  }

  Layer layer;
  Schedule schedule;
  Copiers copy;
  Multipliers<Lane> multiply;
};

template <template <class> class KernelOf, class... Arguments>
std::shared_ptr<const Kernel> make_kernel(const Layer& layer, const Arguments&... arguments) {
  if (layer.dtype == DType::float64) return std::make_shared<KernelOf<double>>(layer, arguments...);
  return std::make_shared<KernelOf<float>>(layer, arguments...);
}

// A packed weight. Its lanes start out unset.
template <class Lane>
class PackedLanes : public detail::Packing {
 public:
  // Aligned by hand: glibc reuses a large block without new page faults only after plain `new`.
  explicit PackedLanes(int64_t count) {
    const auto bytes = static_cast<std::size_t>(saturating_product(count, sizeof(Lane)));
    std::size_t space = bytes + kAlignment;
    storage_.reset(::operator new(space));
    void* start = storage_.get();
    lanes_ = static_cast<Lane*>(std::align(kAlignment, bytes, start, space));
  }

  Lane* lanes() const { return lanes_; }

 private:
  struct Free {
    void operator()(void* storage) const { ::operator delete(storage); }
  };
  std::unique_ptr<void, Free> storage_;
  Lane* lanes_;
};

// Cuts the thread's scratch into aligned arrays of these lengths.
template <class Lane, class... Lengths>
std::array<Lane*, sizeof...(Lengths)> scratch_arrays(Lengths... lengths) {
  const auto padded = [](int64_t length) { return round_up(length, kAlignment / sizeof(Lane)); };
  auto* next = reinterpret_cast<Lane*>(thread_scratch((padded(lengths) + ...) * sizeof(Lane)));
  return {std::exchange(next, next + padded(lengths))...};
}

}  // namespace tilefold::cpu::convolution
