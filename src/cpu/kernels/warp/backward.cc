// The gradients of a warp's input and of its grid, in blocks.
#include <algorithm>
#include <cmath>
#include <vector>

#include "cpu/kernels/warp/block_stage.h"

namespace tilefold::cpu::warp {
namespace {

class GradientStage : public BlockStage {
 public:
  GradientStage(const Pass& pass, Target target, bool with_slopes)
      : BlockStage(pass, target, with_slopes),
        widen_(Copier::widening(target, pass.work.dtype)),
        narrow_(Copier::narrowing(target, pass.work.dtype)) {}

 protected:
  const Copier& narrow() const { return narrow_; }
  // Whether the block's part of a tensor can be used in place, if its strides allow that.
  bool has_whole_vectors() const {
    return pass().work.dtype == DType::float32 && block().count % kWidestVector == 0;
  }

  Gradients gradients_of(int64_t sample, Range channels) const {
    const Strided& source = pass().buffers.source;
    const Destination direct = in_place(source, 1, sample, channels.begin, true);
    if (direct.data != nullptr && has_whole_vectors())
      return {reinterpret_cast<float*>(direct.data), source.strides[1], channels.size()};
    read(widen_, source, sample, channels, &scratch().values, kLists);
    return {reinterpret_cast<float*>(&scratch().values), kPitch, channels.size()};
  }

  // With each result's channels together.
  const float* interleaved_gradients(int64_t sample, Range channels) const {
    read(widen_, pass().buffers.source, sample, channels, &scratch().values, {channels.size(), 1});
    return reinterpret_cast<float*>(&scratch().values);
  }

 private:
  Copier widen_;
  Copier narrow_;
};

// A tile is some whole planes of the input's gradient. If the pass's array has no data, it only
// gives the strides of sums in float32, which the stage holds and then rounds into the result.
class ScatterStage final : public GradientStage {
 public:
  ScatterStage(const Pass& pass, Target target) : GradientStage(pass, target, false) {}

 private:
  bool holds_sums() const { return pass().array.tensor.data == nullptr; }

  void start(int64_t sample, Range channels) override {
    if (!holds_sums()) return clear_planes(pass().array, sample, channels);
    sums_.assign(channels.size() * pass().array.tensor.strides[1], 0);
  }

  void finish(int64_t sample, Range channels) override {
    if (!holds_sums()) return;
    const Strided& result = pass().buffers.result;
    const auto& from = pass().array.tensor.strides;
    const WarpBox& held = pass().array.held;
    narrow()(sums_.data(),
             portable::address_in(result, element_bytes(), sample, channels.begin, {}),
             {{channels.size(), from[1], result.strides[1]},
              {held[0].size(), from[2], result.strides[2]},
              {held[1].size(), from[3], result.strides[3]},
              {held[2].size(), from[4], result.strides[4]}});
  }

  void run_block(int64_t sample, Range channels) override {
    if (block().is_all_outside && irregular().count == 0) return;
    std::byte* const plane = holds_sums() ? reinterpret_cast<std::byte*>(sums_.data())
                                          : pass().array.plane(sample, channels.begin);
    if (pass().has_many_channels()) {
      primitives().scatter_channels(windows(), block(), interleaved_gradients(sample, channels),
                                    channels.size(), plane);
    } else {
      primitives().scatter(windows(), block(), gradients_of(sample, channels), plane);
    }
    if (irregular().count == 0) return;
    const Gradients gradients = gradients_of(sample, channels);
    for (int index = 0; index < irregular().count; ++index) {
      const int64_t lane = irregular().lanes[index];
      const portable::WarpTaps taps = plain_taps(lane);
      for (int64_t channel = 0; channel < channels.size(); ++channel) {
        taps.scatter(gradients.data[channel * gradients.channel_stride + lane],
                     plane + channel * pass().array.tensor.strides[1] * int64_t{sizeof(float)});
      }
    }
  }

  std::vector<float> sums_;
};

// A tile has all the channels.
class SlopeStage final : public GradientStage {
 public:
  SlopeStage(const Pass& pass, Target target) : GradientStage(pass, target, true) {}

 private:
  void run_block(int64_t sample, Range channels) override {
    auto& slopes = scratch().slopes;
    const int64_t count = block().count;
    for (List<float>& list : slopes) std::fill_n(list.begin(), round_up(count, kWidestVector), 0);
    const int64_t group = pass().has_adjacent_channels() ? kMostChannels : kPlanesAtOnce;
    const bool has_slopes = windows().taps > 1 && !block().is_all_outside;
    for (int64_t first = 0; has_slopes && first < channels.end; first += group) {
      const Range some{first, lesser(first + group, channels.end)};
      const std::byte* const plane = pass().array.plane(sample, first);
      if (pass().has_many_channels()) {
        primitives().add_channel_slopes(windows(), block(), interleaved_gradients(sample, some),
                                        some.size(), plane, slopes[0].data());
      } else {
        primitives().add_slopes(windows(), block(), gradients_of(sample, some), plane,
                                slopes[0].data());
      }
    }

    const Strided& result = pass().coordinates.grid_gradient();
    const int64_t axes = pass().work.spatial_axes;
    std::byte* const direct = result.strides[1] == 1 && has_whole_vectors()
                                  ? in_place(result, axes, sample, 0, true).data
                                  : nullptr;
    float* const entries =
        direct != nullptr ? reinterpret_cast<float*>(direct) : scratch().grid.data();
    const bool are_numbers =
        primitives().interleave_slopes(pass().coordinates, slopes[0].data(), count, entries);
    if (direct == nullptr) write(narrow(), entries, {axes, 1}, result, sample, {0, axes});
    for (int64_t lane = 0; !are_numbers && lane < count; ++lane) {
      if (std::isnan(slopes[0][lane] + slopes[1][lane] + slopes[2][lane]))
        differentiate_one(pass(), sample, index_of(lane));
    }
    for (int index = 0; index < irregular().count; ++index)
      differentiate_one(pass(), sample, index_of(irregular().lanes[index]));
  }
};

}  // namespace

void scatter_in_blocks(const Pass& pass, const Blocking& blocking) {
  const int64_t share = ceil_divide(pass.samples.size() * pass.channels(), pass.cores);
  int64_t channels = lesser(share, blocking.tile[kChannels]);
  WarpedArray array = pass.array;
  if (array.dtype != DType::float32) {
    const int64_t row = array.held[2].size();
    const int64_t layer = array.held[1].size() * row;
    const int64_t plane = volume_of(array.held);
    // A stride of 1 would make the channels count as adjacent.
    array.tensor = {nullptr, {0, greater(plane, 2), layer, row, 1}};
    array.dtype = DType::float32;
    channels = clamped(kMaxTileBytes / int64_t{sizeof(float)} / plane, 1, channels);
  } else if (pass.has_adjacent_channels()) {
    // Threads that add into the same cache lines would take many times longer than one alone.
    constexpr int64_t kFloatsOfALine = 16;
    channels = lesser(round_up(share, kFloatsOfALine), lesser(pass.channels(), kMostChannels));
  }
  sweep_blocks<ScatterStage>(with_array(pass, array, pass.samples, pass.box), blocking.target,
                             {blocking.tile[kPlanes], pass.box[0].size(), pass.box[1].size(),
                              pass.box[2].size(), channels});
}

void differentiate_in_blocks(const Pass& pass, const Blocking& blocking) {
  TileSize tile = blocking.tile;
  tile[kChannels] = pass.channels();
  sweep_blocks<SlopeStage>(pass, blocking.target, tile);
}

}  // namespace tilefold::cpu::warp
