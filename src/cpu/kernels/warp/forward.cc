// A warp's forward pass, in blocks.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/kernels/warp/block_stage.h"
#include "ops/elements.h"
#include "portable/access.h"

namespace tilefold::cpu::warp {
namespace {

template <class Visit>
void with_bits_of_size(int64_t bytes, Visit visit) {
  if (bytes == 1) visit(std::uint8_t{});
  if (bytes == 2) visit(std::uint16_t{});
  if (bytes == 4) visit(std::uint32_t{});
  if (bytes == 8) visit(std::uint64_t{});
}

class SampleStage final : public BlockStage {
 public:
  SampleStage(const Pass& pass, Target target)
      : BlockStage(pass, target, false),
        target_(target),
        copy_bits_(Copier::of_bits(target, element_bytes())) {
    const Warping& warping = windows().warping;
    const WarpedArray& array = pass.array;
    const int64_t channels = pass.channels();
    const bool has_adjacent_channels = array.tensor.strides[1] == 1;
    has_many_channels_ = has_adjacent_channels && channels >= 8 && is_float(array.dtype);
    has_pixels_ = has_adjacent_channels && array.dtype == DType::uint8 && windows().taps == 2 &&
                  windows().first_axis == 1 && (channels == 3 || channels == 4) &&
                  array.tensor.strides[4] == channels && warping.fill >= 0 && warping.fill <= 255;
  }

 private:
  void run_block(int64_t sample, Range channels) override {
    const Warping::Filter filter = windows().warping.filter;
    const std::byte* plane = pass().array.plane(sample, channels.begin);
    if (block().is_all_outside) {
      fill(sample, channels);
    } else if (filter == Warping::Filter::nearest) {
      pick(sample, channels);
    } else if (filter == Warping::Filter::vote) {
      vote(sample, channels);
    } else if (has_many_channels_) {
      primitives().filter_channels(windows(), block(), plane, channels.size(), values());
      write_sums({channels.size(), 1}, sample, channels);
    } else if (!sum_pixels(sample, channels)) {
      sum_planes(sample, channels);
    }
    for (int index = 0; index < irregular().count; ++index)
      redo(irregular().lanes[index], sample, channels);
  }

  void fill(int64_t sample, Range channels) {
    const bool interleaves = pass().buffers.result.strides[1] == 1;
    with_bits_of_size(element_bytes(), [&]<class Bits>(Bits) {
      std::fill_n(reinterpret_cast<Bits*>(elements()),
                  block().count * (interleaves ? channels.size() : 1),
                  static_cast<Bits>(windows().warping.fill_bits));
    });
    write_result(copy_bits_, elements(), interleaves ? Packing{channels.size(), 1} : Packing{1, 0},
                 sample, channels);
  }

  void pick(int64_t sample, Range channels) {
    with_bits_of_size(element_bytes(), [&]<class Bits>(Bits) {
      const auto fill = static_cast<Bits>(windows().warping.fill_bits);
      const int64_t count = block().count;
      const int32_t* offsets = block().offsets.data();
      const float* outside = block().has_outside ? block().outside.data() : nullptr;
      auto* to = reinterpret_cast<Bits*>(elements());
      for (int64_t channel = channels.begin; channel < channels.end; ++channel, to += kPitch) {
        const std::byte* plane = pass().array.plane(sample, channel);
#pragma GCC unroll 4
        for (int64_t lane = 0; lane < count; ++lane)
          to[lane] = portable::read<Bits>(plane + offsets[lane] * int64_t{sizeof(Bits)}, false);
        for (int64_t lane = 0; outside != nullptr && lane < count; ++lane)
          to[lane] = outside[lane] != 0 ? fill : to[lane];
      }
    });
    write_result(copy_bits_, elements(), kLists, sample, channels);
  }

  void vote(int64_t sample, Range channels) {
    for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
      Lanes undecided;
      primitives().vote(windows(), block(), pass().array.plane(sample, channel), elements(),
                        undecided);
      write_result(copy_bits_, elements(), kLists, sample, {channel, channel + 1});
      for (int index = 0; index < undecided.count; ++index)
        redo(undecided.lanes[index], sample, {channel, channel + 1});
    }
  }

  // False if these are no pixels that it can read.
  bool sum_pixels(int64_t sample, Range channels) {
    const int64_t count = channels.size();
    if (!has_pixels_ || count != pass().channels()) return false;
    const Strided& result = pass().buffers.result;
    const Destination direct =
        result.strides[1] == 1 ? in_place(result, count, sample, 0) : Destination{};
    const Destination to = direct.data != nullptr ? direct : Destination{elements(), kPitch, 0, 1};
    if (!primitives().filter_pixels(windows(), block(), pass().array.plane(sample, 0), count, to))
      return false;
    if (direct.data == nullptr) write_result(copy_bits_, elements(), {count, 1}, sample, channels);
    return true;
  }

  void sum_planes(int64_t sample, Range channels) {
    const Strided& result = pass().buffers.result;
    const DType dtype = pass().work.dtype;
    const Destination direct =
        dtype == DType::float32 ? in_place(result, 1, sample, channels.begin) : Destination{};
    const Destination staged{reinterpret_cast<std::byte*>(values()), kPitch, 0,
                             sizeof(List<float>)};
    const bool are_numbers =
        primitives().filter(windows(), block(), pass().array.plane(sample, channels.begin),
                            channels.size(), direct.data != nullptr ? direct : staged);
    if (direct.data == nullptr) write_sums(kLists, sample, channels);
    for (int64_t lane = 0; !are_numbers && lane < block().count; ++lane) {
      if (!has_zero_weight(lane)) continue;
      const Sizes index = index_of(lane);
      for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
        const std::byte* sum =
            portable::address_in(result, element_bytes(), sample, channel, index);
        if (std::isnan(portable::read_real(sum, dtype))) redo(lane, sample, {channel, channel + 1});
      }
    }
  }

  void write_sums(Packing packing, int64_t sample, Range channels) {
    const DType dtype = pass().work.dtype;
    const bool has_rows = pass().buffers.result.strides[4] == 1;
    if (is_float(dtype) || (has_rows && dtype != DType::uint8)) {
      write_result(Copier::narrowing(target_, dtype), values(), packing, sample, channels);
      return;
    }
    // The copier rounds integers in vectors only along rows, and uint8 not at all.
    const int64_t count = (channels.size() - 1) * kPitch + block().count;
    if (dtype == DType::uint8) {
      primitives().round_to_bytes(values(), count, elements());
    } else {
      Copier::narrowing(target_, dtype)(values(), elements(), {{count, 1, 1}});
    }
    write_result(copy_bits_, elements(), packing, sample, channels);
  }

  void write_result(const Copier& copy, const void* from, Packing packing, int64_t sample,
                    Range channels) const {
    write(copy, from, packing, pass().buffers.result, sample, channels);
  }

  // Overwrites one result with the plain body's.
  void redo(int64_t lane, int64_t sample, Range channels) const {
    const portable::WarpTaps taps = plain_taps(lane);
    for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
      taps.write(pass().array.plane(sample, channel),
                 portable::address_in(pass().buffers.result, element_bytes(), sample, channel,
                                      index_of(lane)));
    }
  }

  float* values() const { return reinterpret_cast<float*>(&scratch().values); }
  std::byte* elements() const { return reinterpret_cast<std::byte*>(&scratch().elements); }

  Target target_;
  Copier copy_bits_;
  bool has_many_channels_;
  bool has_pixels_;
};

}  // namespace

void sample_in_blocks(const Pass& pass, const Blocking& blocking) {
  sweep_blocks<SampleStage>(pass, blocking.target, blocking.tile);
}

}  // namespace tilefold::cpu::warp
