// A tile: the box of results that one block computes, and how its threads find their place in it.
//
// All tiles have the same extents. The last one on an axis starts early enough to end with the
// tensor, so no thread checks a bound, and a few results are written twice with the same bits.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda/lanes/launch_tables.h"
#include "cuda/lanes/view.h"

namespace tilefold::portable::lanes {

// Small enough for `Box` to divide with one multiplication.
inline constexpr int64_t kMaxBoxItems = 1 << 15;

// For each axis of a box, outermost first: an item's number divided by the items inside that axis.
// Item 17 of a 2x3x4 box, which is at (1, 1, 1), has the quotients (1, 4, 17).
using Quotients = std::array<std::uint32_t, kAxes>;

// A sum of an item's coordinates times strides, taken from its quotients so that no remainder is
// needed. In that box, the strides (100, 10, 1) become (70, 6, 1): 70 + 24 + 17 = 111.
struct Projection {
  std::array<std::uint32_t, kAxes> factors{};

  TILEFOLD_HOST_DEVICE int32_t operator()(const Quotients& quotients, int32_t base = 0) const {
    auto sum = static_cast<std::uint32_t>(base);
    TILEFOLD_UNROLL
    for (int axis = 0; axis < kAxes; ++axis) sum += quotients[axis] * factors[axis];
    return static_cast<int32_t>(sum);
  }
};

// Items, each a set of lanes, numbered in the frame's order of memory.
struct Box {
  int32_t items = 0;
  std::array<std::uint32_t, kAxes - 1> reciprocals{};  // Times 2^31, rounded up.

  TILEFOLD_HOST_DEVICE Quotients divide(int32_t item) const {
    Quotients quotients;
    TILEFOLD_UNROLL
    for (int axis = 0; axis < kAxes - 1; ++axis) {
      quotients[axis] = multiply_high(2 * item, reciprocals[axis]);
    }
    quotients[kAxes - 1] = item;
    return quotients;
  }
};

// Where a tile and the box of its sources start. It lies at the start of a block's shared memory.
struct alignas(kPackBytes) Origins {
  std::array<int32_t, kAxes> result, source;

  TILEFOLD_HOST_DEVICE static Point<int32_t> point(const std::array<int32_t, kAxes>& origin) {
    return {origin[0], origin[1], origin[2], origin[3], origin[4]};
  }
};

struct TileGrid {
  struct Axis {
    Divider<int32_t> inner_tiles, tiles;
    int32_t begin, last_begin, extent;  // In results.
    int32_t last_source_begin;
    Table table;  // Of a spatial axis. On the others, a result's source has its own index.
  };
  std::array<Axis, kAxes> axes;
  int64_t blocks;
  int32_t threads;
  int32_t shared_bytes;

  // A step of its own, in which one thread serves each axis.
  TILEFOLD_HOST_DEVICE void find_origins(TableReader reader, int32_t block, int thread,
                                         Origins& origins) const {
    if (thread >= kAxes) return;
    const Axis& axis = axes[thread];
    int32_t tile = axis.inner_tiles.quotient(block);
    const int32_t begin = least(axis.begin + axis.tiles.peel(tile) * axis.extent, axis.last_begin);
    origins.result[thread] = begin;
    origins.source[thread] =
        thread < kDepthAxis ? begin
                            : least(reader.run(axis.table, begin).first, axis.last_source_begin);
  }
};

// A box's values in shared memory. Each 16 bytes of a value have an array of their own, so that
// adjacent threads use different banks.
struct Stage {
  int32_t start = 0;  // In bytes.
  int32_t items = 0;

  template <class Value>
  TILEFOLD_HOST_DEVICE Value load(const std::byte* shared, int32_t item) const {
    Words<Value> words;
    TILEFOLD_UNROLL
    for (int word = 0; word < static_cast<int>(words.size()); ++word) {
      words[word] = read<Word>(shared + at(word, item), true);
    }
    return same_bits<Value>(words);
  }

  template <class Value>
  TILEFOLD_HOST_DEVICE void store(std::byte* shared, int32_t item, const Value& value) const {
    const auto words = same_bits<Words<Value>>(value);
    TILEFOLD_UNROLL
    for (int word = 0; word < static_cast<int>(words.size()); ++word) {
      write(shared + at(word, item), true, words[word]);
    }
  }

 private:
  using Word = Pack<std::uint32_t, kPackLanes<std::uint32_t>>;
  template <class Value>
  using Words = std::array<Word, sizeof(Value) / kPackBytes>;

  TILEFOLD_HOST_DEVICE int32_t at(int word, int32_t item) const {
    return start + (word * items + item) * kPackBytes;
  }
};

// One axis's reduction over a whole tile: see passes.h.
struct Pass {
  Box box;  // What it writes.
  int axis = 0;
  int32_t taps = 0;  // The most in a run. 0 for a pass that is left out.
  Table table{};
  int32_t span = 0;  // The sources that it has on its axis.
  int32_t step = 0;  // From one of them to the next.
  // An item's coordinate on the axis; and, without that axis, its source's offset and index.
  Projection position, source, place;
  int32_t place_step = 0;
  Projection result, indices;  // For the last pass.
  Stage from, to;              // Unused where a tensor takes their place.
};

// The two steps of max pooling's backward pass: see winners.h.
struct Gathering {
  Box sources, results;
  Stage stage;
  Projection gradient, indices;  // Of a source.
  // Of a result: its coordinates, its plane's start in the stage, and its offset.
  Projection z, y, x, plane, result;
  std::array<int32_t, kMaxSpatialAxes> steps{};  // In the stage.
  bool deep = false;                             // The depth is not left alone.
  bool by_rows =
      false;  // So many windows cover a result that each row of them is a block of the sum.
};

}  // namespace tilefold::portable::lanes
