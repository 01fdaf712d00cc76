#include "cpu/kernels/decision/packing.h"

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

constexpr int64_t kWordFlags = 64;

// Some positions in one row of the result, for some of its channels.
struct Line {
  Range columns;
  int64_t channels;
  std::uint8_t* row;  // Its first byte, in the first of those channels.
};

template <class Element>
class PackingStage final : public Stage {
 public:
  PackingStage(const Work& work, const Strided& result, const TileSize& extent)
      : result_(result),
        threshold_(std::get<ResizedDecision>(work.kind).threshold),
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
      auto* row = reinterpret_cast<std::uint8_t*>(result_.data);
      row += channels.begin * result_.strides[1];
      for (int axis = 0; axis < 4; ++axis) row += index[axis] * result_.strides[axis];
      const Line line{{x, lesser(x + count, width_)}, channels.size(), row};
      if (line.channels == 1) {
        pack_one_channel(values, line);
      } else {
        pack_channels(values, line);
      }
      values += line.columns.size() * line.channels;
      count -= line.columns.size();
      x = 0;
      for (int axis = 3; ++index[axis] == (axis > 0 ? rows_[axis - 1] : -1); --axis)
        index[axis] = 0;
    }
  }

  // A bit for each of up to 64 values, the first in the lowest. Those past `count` are any.
  HWY_INLINE std::uint64_t flags_of(const Element* values, int64_t count) const {
    std::uint64_t word = 0;
    if constexpr (std::is_same_v<Element, double>) {
      for (int64_t at = 0; at < count; ++at) word |= std::uint64_t{values[at] > threshold_} << at;
    } else {
      const Tag<float> floats;
      const auto threshold = hn::Set(floats, static_cast<float>(threshold_));
      // The values are in scratch, which has room for a load past their end.
#pragma GCC unroll 16
      for (int64_t at = 0; at < count; at += kLanes<float>) {
        std::uint8_t bytes[8] = {};
        hn::StoreMaskBits(floats, hn::Gt(load(values + at), threshold), bytes);
        std::uint16_t flags = 0;
        std::memcpy(&flags, bytes, sizeof(flags));
        word |= std::uint64_t{flags} << at;
      }
    }
    return word;
  }

  static std::uint64_t with_each_byte_reversed(std::uint64_t word) {
    word = (word >> 1U & 0x5555555555555555U) | (word & 0x5555555555555555U) << 1U;
    word = (word >> 2U & 0x3333333333333333U) | (word & 0x3333333333333333U) << 2U;
    return (word >> 4U & 0x0F0F0F0F0F0F0F0FU) | (word & 0x0F0F0F0F0F0F0F0FU) << 4U;
  }

  // The bits of these columns in their one byte.
  static unsigned bits_of(Range columns) {
    const auto count = static_cast<unsigned>(columns.size());
    return (0xFF00U >> count & 0xFFU) >> static_cast<unsigned>(columns.begin % kFlagsPerByte);
  }

  // Of the bits of `columns`, sets those that are set in `flags` and clears the others. The bits
  // past a row's end belong to its last column.
  void write_byte(std::uint8_t& byte, Range columns, unsigned flags) const {
    const auto set = static_cast<std::uint8_t>(flags & bits_of(columns));
    if (columns.end == width_) columns.end = round_up(width_, kFlagsPerByte);
    if (columns.size() == kFlagsPerByte) {
      byte = set;
      return;
    }
    const std::atomic_ref shared(byte);
    shared.fetch_and(static_cast<std::uint8_t>(~bits_of(columns)), std::memory_order_relaxed);
    shared.fetch_or(set, std::memory_order_relaxed);
  }

  // The columns from `x` to the end of its byte or of the line.
  static Range in_byte(int64_t x, const Line& line) {
    return {x, lesser((x | (kFlagsPerByte - 1)) + 1, line.columns.end)};
  }

  void pack_one_channel(const Element* values, const Line& line) const {
    const int64_t stride = result_.strides[4];
    const auto [begin, end] = line.columns;
    for (int64_t x = begin; x < end;) {
      const int64_t skipped = x % kFlagsPerByte;
      if (skipped == 0 && stride == 1) {
        for (; x + kWordFlags <= end; x += kWordFlags) {
          const auto word = with_each_byte_reversed(flags_of(values + (x - begin), kWordFlags));
          std::memcpy(line.row + x / kFlagsPerByte, &word, sizeof(word));
        }
      }
      const int64_t stop = lesser(x - skipped + kWordFlags, end);
      auto word = with_each_byte_reversed(flags_of(values + (x - begin), stop - x) << skipped);
      for (; x < stop; x = in_byte(x, line).end, word >>= 8U) {
        write_byte(line.row[x / kFlagsPerByte * stride], in_byte(x, line), word & 0xFFU);
      }
    }
  }

  // Lanes are channels, and each gathers the bits of one byte.
  void pack_channels(const Element* values, const Line& line) const {
    using Lane = LaneOf<Element>;
    using Word = hwy::MakeUnsigned<Lane>;
    const Tag<Word> words;
    const auto threshold = hn::Set(Tag<Lane>(), static_cast<Lane>(threshold_));
    const int64_t channel_stride = result_.strides[1];
    for (int64_t x = line.columns.begin; x < line.columns.end;) {
      const Range columns = in_byte(x, line);
      std::uint8_t* const bytes = line.row + x / kFlagsPerByte * result_.strides[4];
      for (int64_t first = 0; first < line.channels; first += kLanes<Lane>) {
        auto bits = hn::Zero(words);
        const auto add_column = [&](int64_t column) HWY_ATTR {
          const auto above = hn::Gt(load(values + column * line.channels + first), threshold);
          const auto bit = hn::Set(words, Word{0x80} >> column);
          bits = hn::Or(bits, hn::IfThenElseZero(hn::RebindMask(words, above), bit));
        };
        const int64_t count = lesser(kLanes<Lane>, line.channels - first);
        if constexpr (!std::is_same_v<Element, double>) {
          if (columns.size() == kFlagsPerByte && channel_stride == 1) {
#pragma GCC unroll 8
            for (int64_t column = 0; column < kFlagsPerByte; ++column) add_column(column);
            store_first(bits, count, reinterpret_cast<Byte*>(bytes + first));
            continue;
          }
        }
        for (int64_t column = 0; column < columns.size(); ++column) add_column(column);
        Word lanes[kLanes<Lane>];
        hn::StoreU(bits, words, lanes);
        for (int64_t lane = 0; lane < count; ++lane) {
          write_byte(bytes[(first + lane) * channel_stride], columns,
                     static_cast<unsigned>(lanes[lane] >> x % kFlagsPerByte));
        }
      }
      values += columns.size() * line.channels;
      x = columns.end;
    }
  }

  Strided result_;
  double threshold_;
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
