#include "cpu/kernels/decision/packing.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/decision/packing.cc"
#include <hwy/foreach_target.h>

#include "cpu/engine/simd-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {
namespace {

// The same columns and channels in some rows of the result. The values have only those, densely.
struct Lines {
  std::uint8_t* start;  // Of the first row, in the first of the channels.
  int64_t rows;
  Range columns;
  int64_t channels;
};

// A load may run past the values: they are in scratch, which has room for that.
template <class Element>
class PackingStage final : public Stage {
  using Lane = LaneOf<Element>;

 public:
  PackingStage(const Work& work, const Strided& result, const TileSize& extent)
      : result_(result),
        threshold_(static_cast<Lane>(std::get<ResizedDecision>(work.kind).threshold)),
        width_((*work.maps())[2].result_size),
        inner_(work.layout == Layout::channels_last ? work.result_channels : 1),
        rows_{work.result_channels / inner_, work.result_size[0], work.result_size[1]},
        extent_(extent) {}

  Tile sources_of(const Tile& tile) const override { return tile; }
  int64_t scratch_bytes(const Tile& /*tile*/, const Tile& /*sources*/) override { return 0; }
  int64_t element_bytes() const override { return 0; }

  // Elements are numbered in the layout's order, which the tiles' axes keep.
  void run(const StageCall& call) override {
    const auto* values = reinterpret_cast<const Element*>(call.source.view.data);
    View view{nullptr, extent_of(call.tile), dense_strides(extent_)};
    int64_t first = 0;
    for (int axis = 0; axis < kTileAxes; ++axis)
      first += call.tile[axis].begin * view.strides[axis];
    if (extent_[kChannels] == inner_) {
      const Range channels = call.tile[kChannels];
      for (int axis = 0; axis < kChannels; ++axis) view.strides[axis] /= inner_;
      view.extent[kChannels] = 1;
      return for_each_stretch(view, [&](int64_t offset, int64_t done, int64_t count) {
        pack_positions(values + done * channels.size(), first / inner_ + offset, count, channels);
      });
    }
    // The width is not resized, and has joined the channels. A stretch may begin or end among the
    // channels of one position.
    for_each_stretch(view, [&](int64_t offset, int64_t done, int64_t count) {
      for (int64_t at = first + offset, end = at + count; at < end;) {
        const Range channels{at % inner_, lesser(at % inner_ + end - at, inner_)};
        const int64_t positions = channels.size() == inner_ ? (end - at) / inner_ : 1;
        pack_positions(values + done + (at - first - offset), at / inner_, positions, channels);
        at += positions * channels.size();
      }
    });
  }

 private:
  // `values` has these channels of each position, for positions that may span rows.
  void pack_positions(const Element* values, int64_t first, int64_t count, Range channels) const {
    int64_t x = first % width_;
    int64_t rest = first / width_;
    std::array<int64_t, 4> index;  // On the result's axes before the width.
    for (int axis = 3; axis > 0; --axis) {
      index[axis] = rest % rows_[axis - 1];
      rest /= rows_[axis - 1];
    }
    index[0] = rest;
    while (count > 0) {
      auto* start = reinterpret_cast<std::uint8_t*>(result_.data);
      start += channels.begin * result_.strides[1];
      for (int axis = 0; axis < 4; ++axis) start += index[axis] * result_.strides[axis];
      const int64_t rows =
          x > 0 || count < 2 * width_ ? 1 : lesser(count / width_, rows_[2] - index[3]);
      const Lines lines{start, rows, {x, lesser(x + count, width_)}, channels.size()};
      pack_lines(values, lines);
      values += rows * lines.columns.size() * lines.channels;
      count -= rows * lines.columns.size();
      x = 0;
      index[3] += rows;
      for (int axis = 3; axis > 0 && index[axis] == rows_[axis - 1]; ++index[--axis])
        index[axis] = 0;
    }
  }

  void pack_lines(const Element* values, const Lines& lines) const {
    const auto [begin, end] = lines.columns;
    // The bytes that no other tile shares. The bits past a row's end go with its last column.
    const int64_t first = lesser(round_up(begin, kFlagsPerByte), end);
    const Range own{first, end == width_ ? end : greater(end - end % kFlagsPerByte, first)};
    for (const Range shared : {Range{begin, own.begin}, Range{own.end, end}}) {
      if (shared.size() > 0)
        pack_shared_byte(values + (shared.begin - begin) * lines.channels, lines, shared);
    }
    if (own.size() == 0) return;
    values += (own.begin - begin) * lines.channels;
    std::uint8_t* const bytes = lines.start + own.begin / kFlagsPerByte * result_.strides[4];
    if (lines.channels == 1 && (result_.strides[4] == 1 || own.size() <= kFlagsPerByte)) {
      pack_along_rows(values, lines.rows, own.size(), bytes);
      return;
    }
    // Whole vectors would mostly load the next positions, and each would span two cache lines.
    constexpr int64_t kFew = std::is_same_v<Element, Lane> ? lesser(4, kLanes<Lane>) : kLanes<Lane>;
    for (int64_t y = 0; y < lines.rows; ++y, values += width_ * lines.channels) {
      std::uint8_t* const row = bytes + y * result_.strides[3];
      if (lines.channels <= kFew) {
        pack_across_channels<kFew>(values, own.size(), lines.channels, row);
      } else {
        pack_across_channels<kLanes<Lane>>(values, own.size(), lines.channels, row);
      }
    }
  }

  // Changes only the bits of these columns. Lines that share a byte are one row.
  void pack_shared_byte(const Element* values, const Lines& lines, Range columns) const {
    const unsigned highest = 0x80U >> static_cast<unsigned>(columns.begin % kFlagsPerByte);
    const unsigned later = columns.end == width_ ? 0 : 2 * highest >> columns.size();
    const unsigned own_bits = 2 * highest - std::max(later, 1U);
    for (int64_t channel = 0; channel < lines.channels; ++channel) {
      unsigned flags = 0;
      for (int64_t x = 0; x < columns.size(); ++x) {
        const Lane value = hn::GetLane(load(values + x * lines.channels + channel));
        if (value > threshold_) flags |= highest >> x;
      }
      const std::atomic_ref byte(lines.start[channel * result_.strides[1] +
                                             columns.begin / kFlagsPerByte * result_.strides[4]]);
      byte.fetch_and(static_cast<std::uint8_t>(~own_bits), std::memory_order_relaxed);
      byte.fetch_or(static_cast<std::uint8_t>(flags), std::memory_order_relaxed);
    }
  }

  // The flags of a vector, or of as many vectors as fill a byte.
  using Group = std::conditional_t<(kLanes<Lane> > kFlagsPerByte), std::uint16_t, std::uint8_t>;
  static constexpr int64_t kGroupFlags = kFlagsPerByte * sizeof(Group);

  // A mask has its first lane in the lowest bit, so the lanes are reversed.
  static HWY_INLINE Group flags_of(const Element* values, Vector<Lane> threshold) {
    const Tag<Lane> tag;
    unsigned flags = 0;
    for (int64_t at = 0; at < kGroupFlags; at += kLanes<Lane>) {
      Vector<Lane> lanes = load(values + at);
      if constexpr (kLanes<Lane> > kFlagsPerByte) {
        lanes = hn::Reverse8(tag, lanes);
      } else {
        lanes = hn::Reverse(tag, lanes);
      }
      Group bits[4] = {};
      hn::StoreMaskBits(tag, hn::Gt(lanes, threshold), reinterpret_cast<std::uint8_t*>(bits));
      flags = flags << kLanes<Lane> | bits[0];
    }
    return static_cast<Group>(flags);
  }

  // For one channel whose bytes are adjacent.
  void pack_along_rows(const Element* values, int64_t rows, int64_t columns,
                       std::uint8_t* bytes) const {
    const auto threshold = hn::Set(Tag<Lane>(), threshold_);
    const int64_t row_stride = result_.strides[3];
    const int64_t whole_groups = (columns - 1) / kGroupFlags;
    const int64_t last_flags = columns - whole_groups * kGroupFlags;
    const int64_t last_byte = (last_flags - 1) / kFlagsPerByte;  // In the last group.
    const unsigned last_bits = 0xFF00U >> (last_flags - last_byte * kFlagsPerByte);
    for (int64_t y = 0; y < rows; ++y, values += columns, bytes += row_stride) {
#pragma GCC unroll 4
      for (int64_t group = 0; group < whole_groups; ++group) {
        const Group flags = flags_of(values + group * kGroupFlags, threshold);
        std::memcpy(bytes + group * sizeof(Group), &flags, sizeof(Group));
      }
      const unsigned flags = flags_of(values + whole_groups * kGroupFlags, threshold);
      std::uint8_t* const last = bytes + whole_groups * sizeof(Group);
      last[0] = static_cast<std::uint8_t>(flags);
      last[last_byte] = static_cast<std::uint8_t>(flags >> last_byte * kFlagsPerByte & last_bits);
    }
  }

  // Lanes are channels, and each gathers the bits of one byte.
  template <int64_t kCount>
  void pack_across_channels(const Element* values, int64_t columns, int64_t channels,
                            std::uint8_t* bytes) const {
    using Word = hwy::MakeUnsigned<Lane>;
    constexpr bool kIsWhole = kCount == kLanes<Lane>;
    const hn::CappedTag<Lane, kCount> tag;
    const hn::RebindToUnsigned<decltype(tag)> words;
    const auto threshold = hn::Set(tag, threshold_);
    const auto is_above = [&](const Element* from) HWY_ATTR {
      if constexpr (kIsWhole) {
        return hn::RebindMask(words, hn::Gt(load(from), threshold));
      } else {
        return hn::RebindMask(words, hn::Gt(hn::LoadU(tag, from), threshold));
      }
    };
    const int64_t channel_stride = result_.strides[1];
    const int64_t byte_stride = result_.strides[4];
    const auto pack_byte = [&](auto flags, int64_t first) HWY_ATTR {
      const int64_t end = flags;
      auto bits = hn::Zero(words);
#pragma GCC unroll 8
      for (int64_t x = 0; x < end; ++x) {
        const auto bit = hn::Set(words, Word{0x80} >> x);
        bits = hn::Or(bits, hn::IfThenElseZero(is_above(values + x * channels + first), bit));
      }
      const int64_t count = lesser(kCount, channels - first);
      if constexpr (kIsWhole && std::is_same_v<Lane, float>) {
        auto* const to = reinterpret_cast<Byte*>(bytes + first);
        if (channel_stride == 1)
          return count == kCount ? store(bits, to) : store_first(bits, count, to);
      }
      Word lanes[kCount];
      hn::StoreU(bits, words, lanes);
      for (int64_t lane = 0; lane < kCount && lane < count; ++lane) {
        bytes[(first + lane) * channel_stride] = static_cast<std::uint8_t>(lanes[lane]);
      }
    };
    for (; columns >= kFlagsPerByte; columns -= kFlagsPerByte) {
      for (int64_t first = 0; first < (kIsWhole ? channels : 1); first += kCount) {
        pack_byte(std::integral_constant<int64_t, kFlagsPerByte>(), first);
      }
      values += kFlagsPerByte * channels;
      bytes += byte_stride;
    }
    for (int64_t first = 0; columns > 0 && first < channels; first += kCount)
      pack_byte(columns, first);
  }

  Strided result_;
  Lane threshold_;
  int64_t width_;  // In flags.
  int64_t inner_;  // The channels that lie inside a position.
  Sizes rows_;     // How many rows there are: by the other channels, the depth and the height.
  TileSize extent_;
};

template <class Element>
EpilogueMaker maker_of(const Work& work) {
  return [work](const Strided& result, const TileSize& extent) {
    return std::make_unique<PackingStage<Element>>(work, result, extent);
  };
}

}  // namespace

EpilogueMaker packer(const Work& work) {
  if (work.dtype == DType::float16) return maker_of<Float16>(work);
  if (work.dtype == DType::bfloat16) return maker_of<BFloat16>(work);
  return work.dtype == DType::float32 ? maker_of<float>(work) : maker_of<double>(work);
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace tilefold::cpu::decision {

EpilogueMaker packing_epilogue(Target target, const Work& work) {
  return TILEFOLD_FOR_TARGET(target, packer)(work);
}

}  // namespace tilefold::cpu::decision
#endif
