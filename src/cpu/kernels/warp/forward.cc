// A warp's forward pass, in blocks.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>

#include "cpu/engine/fetch_ahead.h"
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

// Copies `kBytes` from each offset. 0 stands for `bytes`.
template <int64_t kBytes>
void pick_row(const std::byte* plane, int64_t element_bytes, std::span<const int32_t> offsets,
              int64_t bytes, std::byte* to) {
  if (kBytes > 0) bytes = kBytes;
  if (kBytes % 2 == 1) element_bytes = 1;
#pragma GCC unroll 8
  for (const int32_t offset : offsets) {
    std::memcpy(to, plane + offset * element_bytes, bytes);
    to += bytes;
  }
}

auto row_picker(int64_t bytes) {
  constexpr std::array kLoops{pick_row<0>, pick_row<1>, pick_row<2>, pick_row<3>, pick_row<4>,
                              pick_row<0>, pick_row<6>, pick_row<0>, pick_row<8>, pick_row<0>,
                              pick_row<0>, pick_row<0>, pick_row<12>};
  return bytes == 16 ? pick_row<16> : kLoops[bytes < std::ssize(kLoops) ? bytes : 0];
}

class SampleStage final : public BlockStage {
 public:
  SampleStage(const Pass& pass, Target target)
      : BlockStage(pass, target, false),
        target_(target),
        copy_bits_(Copier::of_bits(target, element_bytes())) {
    const int64_t pixel = pass.array.tensor.strides[4];
    has_pixels_ = pass.has_adjacent_channels() && pixel >= pass.channels() && pixel <= 4;
  }

 private:
  void run_block(int64_t sample, Range channels) override {
    const Warping::Filter filter = windows().warping.filter;
    const std::byte* plane = pass().array.plane(sample, channels.begin);
    if (windows().is_wide) {
      primitives().filter_wide(windows(), block(), plane, channels.size(),
                               reinterpret_cast<double*>(elements()));
      write_result(Copier::narrowing(target_, pass().work.dtype), elements(), kLists, sample,
                   channels);
    } else if (block().is_all_outside) {
      fill(sample, channels);
    } else if (filter == Warping::Filter::nearest) {
      pick(sample, channels);
    } else if (filter == Warping::Filter::vote) {
      vote(sample, channels);
    } else if (pass().has_many_channels()) {
      primitives().filter_channels(windows(), block(), plane, channels.size(), values());
      write_sums({channels.size(), 1}, sample, channels);
    } else {
      sum(sample, channels);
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

  // Where the block's results go: straight into the tensor, or else into `staged`.
  struct Way {
    Destination to;
    Packing packing;
    bool is_staged;
  };

  Way way_to(int64_t sample, Range channels, bool interleaves, DType dtype, void* staged) const {
    const Strided& result = pass().buffers.result;
    const Packing packing = interleaves ? Packing{channels.size(), 1} : kLists;
    if (dtype == pass().work.dtype && (!interleaves || result.strides[1] == 1)) {
      const Destination direct = in_place(result, packing.position_stride, sample, channels.begin);
      if (direct.data != nullptr) return {direct, packing, false};
    }
    return {{static_cast<std::byte*>(staged), kPitch, 0, kPitch * size_of(dtype)}, packing, true};
  }

  void pick(int64_t sample, Range channels) {
    const bool interleaves = pass().has_adjacent_channels() && channels.size() > 1;
    const auto [to, packing, is_staged] =
        way_to(sample, channels, interleaves, pass().work.dtype, elements());
    const int64_t together = packing.position_stride;
    const int64_t bytes = together * element_bytes();
    const auto pick_one_row = row_picker(bytes);
    for (int64_t channel = 0; channel < channels.size(); channel += together) {
      const std::byte* plane = pass().array.plane(sample, channels.begin + channel);
      std::byte* row = to.data + channel * to.channel_stride;
      const auto ahead =
          reinterpret_cast<std::uintptr_t>(plane) + block().to_next * element_bytes();
      for (int64_t lane = 0; block().to_next != 0 && lane < block().count; lane += 4)
        prefetch_line(ahead + block().offsets[lane] * element_bytes());
      for (int64_t first = 0; first < block().count; first += to.width, row += to.pitch) {
        const int64_t count = lesser(to.width, block().count - first);
        pick_one_row(plane, element_bytes(), std::span(block().offsets).subspan(first, count),
                     bytes, row);
        if (block().has_outside) fill_outside({first, first + count}, together, row);
      }
    }
    if (is_staged) write_result(copy_bits_, elements(), packing, sample, channels);
  }

  void fill_outside(Range lanes, int64_t together, std::byte* row) const {
    with_bits_of_size(element_bytes(), [&]<class Bits>(Bits) {
      const auto fill = static_cast<Bits>(windows().warping.fill_bits);
      const float* const outside = &block().outside[lanes.begin];
      auto* const to = reinterpret_cast<Bits*>(row);
      const int64_t count = lanes.size();
      if (together == 1) {  // The compiler vectorizes this loop.
        for (int64_t lane = 0; lane < count; ++lane)
          to[lane] = outside[lane] != 0 ? fill : to[lane];
        return;
      }
      for (int64_t lane = 0; lane < count; ++lane) {
        if (outside[lane] == 0) continue;
#pragma GCC unroll 4
        for (int64_t part = 0; part < together; ++part) to[lane * together + part] = fill;
      }
    });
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

  void sum(int64_t sample, Range channels) {
    const Strided& result = pass().buffers.result;
    const DType dtype = pass().work.dtype;
    const DType sums = stored_dtype(pass().array.dtype);
    const bool interleaves =
        has_pixels_ && channels.size() > 1 && primitives().has_room(windows(), block());
    const auto [to, packing, is_staged] = way_to(sample, channels, interleaves, sums, values());
    const bool are_numbers = (interleaves ? primitives().filter_pixels : primitives().filter)(
        windows(), block(), pass().array.plane(sample, channels.begin), channels.size(), to);
    if (is_staged && sums == dtype) write_result(copy_bits_, values(), packing, sample, channels);
    if (is_staged && sums != dtype) write_sums(packing, sample, channels);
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
    const auto& strides = pass().buffers.result.strides;
    const bool has_rows =
        strides[4] == packing.position_stride && (strides[4] == 1 || strides[1] == 1);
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
  void redo(int64_t lane, int64_t sample, Range channels) {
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
  bool has_pixels_;
};

}  // namespace

void sample_in_blocks(const Pass& pass, const Blocking& blocking) {
  sweep_blocks<SampleStage>(pass, blocking.target, blocking.tile);
}

}  // namespace tilefold::cpu::warp
