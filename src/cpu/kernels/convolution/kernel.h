// What the kernels and stages of all convolution templates share.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>

#include "cpu/engine/copier.h"
#include "cpu/engine/driver.h"
#include "cpu/kernels/convolution/layer.h"
#include "cpu/kernels/convolution/lookahead.h"
#include "cpu/kernels/convolution/planning.h"
#include "cpu/kernels/convolution/product.h"
#include "plan/kernel.h"

namespace tilefold::cpu::convolution {

inline constexpr std::size_t kAlignment = 64;

template <class Lane>
struct Toolkit {
  Toolkit(const Layer& planned, const TileChoice& found)
      : layer(planned),
        choice(found),
        widen(Copier::widening(planned.target, planned.dtype)),
        narrow(Copier::narrowing(planned.target, planned.dtype)),
        multiply(multipliers_for<Lane>(planned.target)) {
    if (!layer.has_long_sums()) return;
    multiply.broadcast = multiply.long_broadcast;
    multiply.elementwise = multiply.long_elementwise;
  }

  // From lanes to lanes.
  Copier lane_copier() const {
    return Copier::widening(layer.target, sizeof(Lane) == 8 ? DType::float64 : DType::float32);
  }

  // Neighbouring tiles share a weight or, where groups lie side by side, their cache lines.
  Sweep sweep() const {
    using Order = decltype(Sweep::fastest_first);
    return {choice.tiling, choice.threads, layer.groups,
            layer.layout == Layout::channels_last
                ? Order{kGroups, kWidth, kHeight, kDepth, kPlanes, kChannels}
                : Order{kWidth, kHeight, kDepth, kPlanes, kChannels, kGroups}};
  }

  Layer layer;
  TileChoice choice;
  Copier widen;
  Copier narrow;
  Multipliers<Lane> multiply;
};

template <template <class> class KernelOf, class Base = Kernel, class... Arguments>
std::shared_ptr<const Base> make_kernel(const Layer& layer, const Arguments&... arguments) {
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

// The lengths of some aligned arrays that lie one after the other in a stage's scratch.
template <class Lane, std::size_t kCount>
struct ScratchArrays {
  std::array<int64_t, kCount> lengths{};

  static int64_t padded(int64_t length) { return round_up(length * sizeof(Lane), kAlignment); }
  int64_t bytes() const {
    int64_t total = 0;
    for (const int64_t length : lengths) total += padded(length);
    return total;
  }
  std::array<Lane*, kCount> in(std::byte* scratch) const {
    std::array<Lane*, kCount> arrays;
    for (std::size_t index = 0; index < kCount; ++index) {
      arrays[index] = reinterpret_cast<Lane*>(scratch);
      scratch += padded(lengths[index]);
    }
    return arrays;
  }
};

// A convolution's stage converts and transposes a chunk of channels at a time, so it reaches the
// tensors itself. Its tiles have the axes (samples, the layer's three, output channels).
class LayerStage : public Stage {
 public:
  Tile sources_of(const Tile& tile) const override {
    const int64_t first_input = group_of(tile) * layer_.inputs;
    return {tile[kPlanes], layer_.axes[0].window(tile[kDepth]),
            layer_.axes[1].window(tile[kHeight]), layer_.axes[2].window(tile[kWidth]),
            Range{first_input, first_input + layer_.inputs}};
  }
  int64_t element_bytes() const override { return result_.element_bytes; }

 protected:
  LayerStage(const Layer& layer, const Buffers& buffers)
      : layer_(layer),
        source_(layer.reads_link ? link_view() : layer.view(buffers.source)),
        result_(layer.writes_link ? link_view() : layer.view(buffers.result)),
        bias_(buffers[kBias]),
        lookahead_(layer) {}

  // To call before the products of the input channels `chunk` of `call.sources`, counted from its
  // first. Fetches the next chunk or, with the last, the results and the next tile's first chunk.
  Prefetcher* look_ahead(const StageCall& call, Range chunk, bool stages_result) {
    if (!lookahead_.is_useful()) return nullptr;
    lookahead_.clear();
    Tile sources = call.sources;
    sources[kChannels].begin += chunk.end;
    const bool is_last = sources[kChannels].size() <= 0;
    if (is_last && call.next_tile != nullptr) sources = sources_of(*call.next_tile);
    sources[kChannels].end =
        lesser(sources[kChannels].end, sources[kChannels].begin + chunk.size());
    lookahead_.add_source(source_, sources);
    const Tile* const written = stages_result ? &call.tile : call.next_tile;
    if (is_last && written != nullptr) lookahead_.add_result(result_, *written);
    return lookahead_.start(call.tile, lesser(chunk.end, layer_.inputs) - chunk.begin);
  }

  int64_t group_of(const Tile& tile) const { return tile[kChannels].begin / layer_.outputs; }
  // Counted from the start of their group.
  Range channels_of(const Tile& tile) const {
    const int64_t begin = tile[kChannels].begin % layer_.outputs;
    return {begin, begin + tile[kChannels].size()};
  }

  // The first element of a box. If that lies in a link, `tensor` takes on the link's strides.
  static std::byte* locate(const Tile& box, const TileData& link, LayerView& tensor) {
    const auto& [data, extent, strides] = link.view;
    if (data == nullptr) return tensor.at(box);
    tensor.outer = strides[kPlanes];
    tensor.space = {strides[kDepth], strides[kHeight], strides[kWidth]};
    return data;
  }

  const Layer& layer_;
  LayerView source_;
  LayerView result_;
  const Strided& bias_;

 private:
  LayerView link_view() const { return {.element_bytes = layer_.lane_bytes, .channel = 1}; }

  Lookahead lookahead_;
};

// Runs a layer with one stage, which each thread makes from `kit` and `arguments`.
template <class OwnStage, class Lane, class... Arguments>
void drive_layer(const Toolkit<Lane>& kit, const RunOptions& options,
                 const Arguments&... arguments) {
  drive(kit.sweep(), {}, options, [&](const SweepPart& part) {
    OwnStage stage(kit, arguments...);
    part.through({&stage});
  });
}

}  // namespace tilefold::cpu::convolution
