// The copier's loops for bits that stay as they are. Here strides count bytes.
//
// What is contiguous at both ends becomes one *unit*: an element, a pixel or a row. Then the first
// of three loops that fits does the work:
//
//   shuffle     the sources of a vector lie close together   a[..., ::-1], rgba[..., :3], a[::2]
//   transpose   another axis is contiguous in the source     Fortran order, a rotated plane
//   move        one unit at a time                           cropped rows, rotated pixels
#include "cpu/engine/copy_loops.h"

#include <algorithm>
#include <cstdlib>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/engine/copy_bits.cc"
#include <hwy/foreach_target.h>

#include "cpu/engine/simd-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kLineBytes = 64;  // Of the cache.

void reverse(Copy& copy, CopyAxis& axis) {
  copy.from += (axis.extent - 1) * axis.from;
  copy.to += (axis.extent - 1) * axis.to;
  axis = {axis.extent, -axis.from, -axis.to};
}

// Each unit is one move of `kMove` bytes, or two that overlap. 0 stands for any length.
template <int kMove, bool kExact>
void move_line(const std::byte* from, std::byte* to, CopyAxis line, int64_t unit) {
  if constexpr (kExact) {
    if (line.from == 0 && line.to == kMove) {
      std::array<std::byte, kMove> value;  // The gradient of a sum. This loop vectorizes.
      std::memcpy(value.data(), from, kMove);
      for (int64_t at = 0; at < line.extent; ++at)
        std::memcpy(to + at * kMove, value.data(), kMove);
      return;
    }
  }
#pragma GCC unroll 4
  for (int64_t at = 0; at < line.extent; ++at, from += line.from, to += line.to) {
    std::memcpy(to, from, kMove > 0 ? kMove : unit);
    if (!kExact && kMove > 0) std::memcpy(to + unit - kMove, from + unit - kMove, kMove);
  }
}

void move_units(Copy copy) {
  constexpr std::array kLines{move_line<1, true>,   move_line<1, true>,  move_line<2, true>,
                              move_line<2, false>,  move_line<4, true>,  move_line<4, false>,
                              move_line<8, true>,   move_line<8, false>, move_line<16, true>,
                              move_line<16, false>, move_line<32, true>, move_line<32, false>,
                              move_line<0, false>};
  const int64_t unit = copy.element_bytes;
  const int power = 63 - __builtin_clzll(unit);
  const auto move = kLines[lesser(2 * power + (unit > int64_t{1} << power ? 1 : 0), 12)];
  constexpr int64_t kShortLine = 8;
  int nearest = 0;
  for (int index = 1; index < copy.axis_count; ++index) {
    const CopyAxis& axis = copy.axes[index];
    if (axis.extent >= kShortLine && axis.from != 0 &&
        std::abs(axis.from) < std::abs(copy.axes[nearest].from)) {
      nearest = index;
    }
  }
  if (nearest == 0 || unit >= kLineBytes || std::abs(copy.axes[nearest].from) >= kLineBytes) {
    const bool is_short =
        copy.axes[0].extent < kShortLine && copy.axes[1].extent > copy.axes[0].extent;
    const CopyAxis line = take_axis(copy, is_short ? 1 : 0);
    Odometer at(copy);
    do {
      move(copy.from + at.from, copy.to + at.to, line, unit);
    } while (at.advance());
    return;
  }

  // Lines follow the source. A line is kept short, so that the next finds the destination still in
  // the cache. The hardware does not prefetch such short lines, so the loop does.
  constexpr int64_t kLongestLine = 128;
  constexpr int kLinesAhead = 4;
  if (copy.axes[nearest].from < 0) reverse(copy, copy.axes[nearest]);
  const CopyAxis line = take_axis(copy, nearest);
  for (int64_t done = 0; done < line.extent; done += kLongestLine) {
    const CopyAxis part{lesser(kLongestLine, line.extent - done), line.from, line.to};
    const std::byte* const from = copy.from + done * line.from;
    Odometer at(copy);
    Odometer ahead(copy);
    for (int lines = 0; lines < kLinesAhead; ++lines) ahead.advance();
    do {
      for (int64_t byte = 0; byte < part.extent * part.from; byte += kLineBytes) {
        __builtin_prefetch(from + ahead.from + byte);
      }
      ahead.advance();
      move(from + at.from, copy.to + done * line.to + at.to, part, unit);
    } while (at.advance());
  }
}

// Shuffles whole vectors of 4-byte words, or 16 single bytes.
template <class Lane>
class Shuffler {
 public:
  // False if the copy is not of that form. A *pixel* is a unit, or a few that are close together.
  static bool run(Copy copy) {
    const int64_t unit = copy.element_bytes;
    if (copy.axes[0].to != unit) return false;
    const bool has_parts =
        copy.axes[1].to == copy.axes[0].extent * unit && 2 * copy.axes[1].to <= kBytes;
    const Copy whole = copy;
    const CopyAxis parts = has_parts ? take_axis(copy, 0) : CopyAxis{};
    const CopyAxis line = take_axis(copy, 0);
    const int64_t pixel = line.to;
    const int64_t step = std::abs(line.from);
    const int64_t span = (parts.extent - 1) * std::abs(parts.from) + unit;
    if (step == 0 || step + span > 2 * kBytes || 2 * pixel > kBytes) return false;
    const auto pixels_in = [&](int64_t window) {
      return lesser(kBytes / pixel, floor_divide(window - span, step) + 1);
    };
    const int64_t window = 4 * pixels_in(kBytes) >= 3 * pixels_in(2 * kBytes) ? kBytes : 2 * kBytes;
    const int64_t pixels = pixels_in(window);
    // A step loads and stores whole vectors, so it needs this many pixels to be left in the line.
    const int64_t needed =
        greater(ceil_divide(kBytes, pixel), ceil_divide(window - span, step) + 1);
    if (line.extent < needed) return false;

    const int64_t lowest = lesser((parts.extent - 1) * parts.from, 0);
    const int64_t start = line.from > 0 ? lowest : lowest + span - window;
    HWY_ALIGN std::array<Lane, kBytes / sizeof(Lane)> lanes{};
    size_t lane = 0;
    for (int64_t index = 0; index < pixels; ++index) {
      for (int64_t part = 0; part < parts.extent; ++part) {
        const int64_t first = index * line.from + part * parts.from - start;
        for (int64_t byte = 0; byte < unit; byte += sizeof(Lane)) {
          lanes[lane++] = static_cast<Lane>((first + byte) / int64_t{sizeof(Lane)});
        }
      }
    }
    const int64_t last = line.extent - needed;
    const auto shuffle = window > kBytes ? shuffle_line<true> : shuffle_line<false>;
    Odometer at(copy);
    do {
      shuffle(copy.from + at.from + start, copy.to + at.to, line, pixels, last, lanes.data());
    } while (at.advance());

    const int64_t done = last + pixels;
    if (done == line.extent) return true;
    Copy rest = whole;
    rest.axes[has_parts ? 1 : 0].extent -= done;
    rest.from += done * line.from;
    rest.to += done * line.to;
    move_units(rest);
    return true;
  }

 private:
  using Lanes = std::conditional_t<sizeof(Lane) == 1, hn::Full128<Lane>, Tag<Lane>>;
  static constexpr auto kBytes = static_cast<int64_t>(hn::MaxLanes(Lanes()) * sizeof(Lane));

  template <bool kTwoVectors>
  static void shuffle_line(const std::byte* from, std::byte* to, CopyAxis line, int64_t pixels,
                           int64_t last, const Lane* order) {
    const Lanes tag;
    const auto lanes = hn::Load(tag, order);
    const auto step = [&](int64_t pixel) HWY_ATTR {
      const auto* window = reinterpret_cast<const Lane*>(from + pixel * line.from);
      auto values = hn::LoadU(tag, window);
      if constexpr (sizeof(Lane) > 1 && kTwoVectors) {
        values = permute(values, hn::LoadU(tag, window + hn::MaxLanes(tag)), lanes);
      } else if constexpr (sizeof(Lane) > 1) {
        values = permute(values, lanes);
      } else if constexpr (kTwoVectors) {
        const auto within = hn::And(lanes, hn::Set(tag, 15));
        values = hn::IfThenElse(hn::Eq(within, lanes), hn::TableLookupBytes(values, within),
                                hn::TableLookupBytes(hn::LoadU(tag, window + 16), within));
      } else {
        values = hn::TableLookupBytes(values, lanes);
      }
      hn::StoreU(values, tag, reinterpret_cast<Lane*>(to + pixel * line.to));
    };
#pragma GCC unroll 2
    for (int64_t pixel = 0; pixel < last; pixel += pixels) step(pixel);
    step(last);
  }
};

// Transposes squares of lanes. Either side may be made of several short axes, so each has a list
// of where its positions lie at the other end.
template <class Lanes>
class Transposer {
 public:
  // `along` is contiguous in the source, `across` in the destination, and `copy` has the rest.
  static bool run(const Copy& copy, const Copy& along, const Copy& across) {
    const int64_t rows = positions_of(along);
    const int64_t columns = positions_of(across);
    if (rows < kSide || columns < kSide) return false;
    std::array<int64_t, kRowChunk + kSide> row_at;
    std::array<int64_t, kChunk + kSide> column_at;
    Odometer next_column(across);
    for (int64_t column = 0, width = 0; column < columns; column += width) {
      width = chunk_of(columns - column);
      for (int64_t at = 0; at < width; ++at, next_column.advance())
        column_at[at] = next_column.from;
      Odometer next_row(along);
      for (int64_t row = 0, height = 0; row < rows; row += height) {
        height = rows - row < kRowChunk + kSide ? rows - row : kRowChunk;
        for (int64_t at = 0; at < height; ++at, next_row.advance()) row_at[at] = next_row.to;
        Odometer at(copy);
        do {
          squares(copy.from + at.from + row * kUnit, column_at.data(), width,
                  copy.to + at.to + column * kUnit, row_at.data(), height);
        } while (at.advance());
      }
    }
    return true;
  }

 private:
  using Lane = hn::TFromD<Lanes>;
  static constexpr auto kSide = static_cast<int64_t>(hn::MaxLanes(Lanes()));
  static constexpr int64_t kUnit = sizeof(Lane);
  static constexpr int64_t kChunk = 256;
  static constexpr int64_t kRowChunk = 1024;

  static int64_t positions_of(const Copy& side) {
    int64_t positions = 1;
    for (const CopyAxis& axis : side.axes) positions *= axis.extent;
    return positions;
  }

  static int64_t chunk_of(int64_t left) { return left < kChunk + kSide ? left : kChunk; }

  // The last square of each side overlaps the one before.
  static HWY_NOINLINE void squares(const std::byte* from, const int64_t* column_at, int64_t width,
                                   std::byte* to, const int64_t* row_at, int64_t height) {
    const Lanes tag;
    constexpr int64_t kAhead = greater(kSide, 16);
    for (int64_t next_column = 0; next_column < width; next_column += kSide) {
      const int64_t column = lesser(next_column, width - kSide);
      const int64_t* const ahead = column_at + lesser(column + kAhead, width - kSide);
      for (int64_t next_row = 0; next_row < height; next_row += kSide) {
        const int64_t row = lesser(next_row, height - kSide);
        hn::Vec<Lanes> square[kSide];
#pragma GCC unroll 16
        for (int64_t at = 0; at < kSide; ++at) {
          square[at] = hn::LoadU(
              tag, reinterpret_cast<const Lane*>(from + column_at[column + at] + row * kUnit));
        }
        // The runs are too short for the hardware to prefetch.
        if (next_row * kUnit % kLineBytes == 0) {
#pragma GCC unroll 16
          for (int64_t at = 0; at < kSide; ++at) __builtin_prefetch(from + ahead[at] + row * kUnit);
        }
        turn(square);
#pragma GCC unroll 16
        for (int64_t at = 0; at < kSide; ++at) {
          hn::StoreU(square[at], tag,
                     reinterpret_cast<Lane*>(to + row_at[row + at] + column * kUnit));
        }
      }
    }
  }

  static HWY_INLINE void turn(hn::Vec<Lanes> (&rows)[kSide]) {
    if constexpr (kSide * kUnit > 16) {
      transpose(rows);
    } else {
#pragma GCC unroll 4
      for (int64_t round = 1; round < kSide; round *= 2) {
        hn::Vec<Lanes> next[kSide];
#pragma GCC unroll 8
        for (int64_t pair = 0; pair < kSide / 2; ++pair) {
          next[2 * pair] = hn::InterleaveLower(Lanes(), rows[pair], rows[pair + kSide / 2]);
          next[2 * pair + 1] = hn::InterleaveUpper(Lanes(), rows[pair], rows[pair + kSide / 2]);
        }
#pragma GCC unroll 16
        for (int64_t row = 0; row < kSide; ++row) rows[row] = next[row];
      }
    }
  }
};

// False if no two sides of the copy are contiguous for long enough.
bool transpose_units(Copy copy) {
  const int64_t unit = copy.element_bytes;
  if (copy.axes[0].to != unit) return false;
  Copy along;
  Copy across;
  across.add(take_axis(copy, 0));
  // A short side goes on with the axis that continues it.
  const auto extend = [&](Copy& side, int64_t CopyAxis::* stride, int64_t& bytes, int64_t enough) {
    for (int index = 0; index < copy.axis_count && bytes < enough; ++index) {
      if (std::abs(copy.axes[index].*stride) != bytes) continue;
      if (copy.axes[index].*stride < 0) reverse(copy, copy.axes[index]);
      bytes *= copy.axes[index].extent;
      side.add(take_axis(copy, index));
      index = -1;
    }
  };
  int64_t along_bytes = unit;
  int64_t across_bytes = across.axes[0].extent * unit;
  for (const int64_t enough : {16, 64, 512}) {
    extend(along, &CopyAxis::from, along_bytes, enough);
    extend(across, &CopyAxis::to, across_bytes, enough);
  }
  extend(along, &CopyAxis::from, along_bytes, 4096);
  const auto in = [&]<class Lanes>(Lanes) { return Transposer<Lanes>::run(copy, along, across); };
  if (unit == 1) return in(hn::Full128<std::uint8_t>());
  if (unit == 2) return in(hn::Full128<std::uint16_t>());
  if (unit == 4) return in(Tag<float>()) || in(hn::Full128<float>());
  return unit == 8 && (in(Tag<double>()) || in(hn::Full128<double>()));
}

}  // namespace

void copy_bits(Copy& copy) {
  const int64_t bytes = copy.element_bytes;
  if (copy.axes[0].from == 1 && copy.axes[0].to == 1)
    copy.element_bytes *= take_axis(copy, 0).extent;
  for (CopyAxis& axis : copy.axes) axis = {axis.extent, axis.from * bytes, axis.to * bytes};
  if (bytes >= 4 && Shuffler<int32_t>::run(copy)) return;
  if (Shuffler<std::uint8_t>::run(copy) || transpose_units(copy)) return;
  move_units(copy);
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#if HWY_ONCE
namespace tilefold::cpu {
Copier::Loops bit_loops(Target target) { return TILEFOLD_FOR_TARGET(target, copy_bits); }
}  // namespace tilefold::cpu
#endif
