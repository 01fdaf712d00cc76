// Reducers: what is done with a result's taps. Every lane kernel is written once for all of them.
//
// A reducer keeps a `Value` for a thread's lanes. `enter` makes one from elements, `start` and
// `add` take the first tap and the later ones, in order, and `store` writes the outcome. A tap of
// weight 0 is skipped, so that its NaN or infinity goes nowhere.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "cuda/lanes/launch_tables.h"
#include "cuda/lanes/view.h"

namespace tilefold::portable::lanes {

template <class ElementType>
struct Summing {
  using Element = ElementType;
  static constexpr bool kWeighted = true;
  static constexpr bool kEven = false;
  static constexpr bool kIndexed = false;
  static constexpr int kLanes = kPackLanes<Element>;
  using Value = std::array<float, kLanes>;

  TILEFOLD_HOST_DEVICE static Value enter(const Lanes<Element>& elements, int32_t /*place*/) {
    Value value;
    TILEFOLD_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) value[lane] = to_sum(elements[lane]);
    return value;
  }

  TILEFOLD_HOST_DEVICE static Value start(const Value& tap, float weight) {
    Value sum{};
    add(sum, tap, weight);
    return sum;
  }

  TILEFOLD_HOST_DEVICE static void add(Value& sum, const Value& tap, float weight) {
    TILEFOLD_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      sum[lane] = multiply_add_unless_zero(weight, tap[lane], sum[lane]);
    }
  }

  // Joins the outcomes of two shares of the taps.
  TILEFOLD_HOST_DEVICE static void merge(Value& sum, const Value& other) {
    TILEFOLD_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) sum[lane] += other[lane];
  }

  template <class Operands>
  TILEFOLD_HOST_DEVICE static void store(const Operands& operands, int32_t offset,
                                         int32_t /*index_offset*/, const Value& sum) {
    operands.result.store(offset, to_elements<Element>(sum));
  }
};

// A sum whose taps all have one weight, as most averages' do, so that none is read from a table.
// Its first tap always counts; see `Columns` for empty runs.
template <class ElementType>
struct Averaging : Summing<ElementType> {
  using typename Summing<ElementType>::Value;
  static constexpr bool kEven = true;

  TILEFOLD_HOST_DEVICE static Value start(const Value& tap, float weight) {
    Value sum;
    TILEFOLD_UNROLL
    for (int lane = 0; lane < std::ssize(sum); ++lane)
      sum[lane] = multiply_add(weight, tap[lane], 0.0F);
    return sum;
  }

  // Of the first `count` values, which have their weight already.
  template <std::size_t kMost>
  TILEFOLD_HOST_DEVICE static Value total(const std::array<Value, kMost>& values, int32_t count) {
    Value sum = count > 0 ? values[0] : Value{};
    TILEFOLD_UNROLL
    for (int index = 1; index < static_cast<int>(kMost); ++index) {
      if (index < count) Summing<ElementType>::merge(sum, values[index]);
    }
    return sum;
  }
};

// The first of the largest taps, or the last NaN. With one tap it copies bits, of any type.
template <class ElementType, bool kWithIndices>
struct Choosing {
  using Element = ElementType;
  static constexpr bool kWeighted = false;
  static constexpr bool kEven = false;
  static constexpr bool kIndexed = kWithIndices;
  static constexpr int kLanes = kPackLanes<Element>;
  static constexpr int kWords = kPackBytes / sizeof(std::uint32_t);
  static constexpr int kWordLanes = kLanes / kWords;

  // 16-bit elements stay in pairs, which a device compares in one instruction.
  struct Plain {
    std::array<std::uint32_t, kWords> words;
  };
  struct Placed : Plain {
    std::array<int32_t, kLanes> places;  // The winners' indices.
  };
  using Value = std::conditional_t<kIndexed, Placed, Plain>;

  TILEFOLD_HOST_DEVICE static Value enter(const Lanes<Element>& elements, int32_t place) {
    Value value;
    value.words = same_bits<decltype(value.words)>(elements);
    if constexpr (kIndexed) {
      TILEFOLD_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) value.places[lane] = place;
    }
    return value;
  }

  TILEFOLD_HOST_DEVICE static Value start(const Value& tap, float /*weight*/) { return tap; }

  TILEFOLD_HOST_DEVICE static void add(Value& best, const Value& tap, float weight) {
    if (weight == 0) return;
    TILEFOLD_UNROLL
    for (int word = 0; word < kWords; ++word) {
      take(best, tap, word, beats(tap.words[word], best.words[word]));
    }
  }

  // Shares may interleave, so the later tap challenges the earlier, as it would for one thread.
  TILEFOLD_HOST_DEVICE static void merge(Value& best, const Value& other) {
    TILEFOLD_UNROLL
    for (int word = 0; word < kWords; ++word) {
      std::uint32_t later = 0;
      TILEFOLD_UNROLL
      for (int part = 0; part < kWordLanes; ++part) {
        const int lane = word * kWordLanes + part;
        if (other.places[lane] >= best.places[lane]) later |= lane_mask(part);
      }
      take(best, other, word,
           (later & beats(other.words[word], best.words[word])) |
               (~later & ~beats(best.words[word], other.words[word])));
    }
  }

  template <class Operands>
  TILEFOLD_HOST_DEVICE static void store(const Operands& operands, int32_t offset,
                                         int32_t index_offset, const Value& best) {
    operands.result.store(offset, same_bits<Lanes<Element>>(best.words));
    if constexpr (kIndexed) {
      if (!operands.indices.exists()) return;
      std::array<int64_t, kLanes> indices;
      TILEFOLD_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) {
        indices[lane] = static_cast<std::uint32_t>(best.places[lane]);
      }
      operands.indices.store(index_offset, indices);
    }
  }

 private:
  TILEFOLD_HOST_DEVICE static constexpr std::uint32_t lane_mask(int part) {
    return kWordLanes == 1 ? ~0U : 0xFFFFU << (16 * part);
  }

  // All ones in the lanes where the challenger is larger or NaN.
  TILEFOLD_HOST_DEVICE static std::uint32_t beats(std::uint32_t challenger, std::uint32_t holder) {
#if __CUDA_ARCH__ >= 800
    if constexpr (kWordLanes == 2) {
      using Pair = std::conditional_t<std::is_same_v<Element, Float16>, __half2, __nv_bfloat162>;
      const auto pair = same_bits<Pair>(challenger);
      return __hgt2_mask(pair, same_bits<Pair>(holder)) | __hneu2_mask(pair, pair);
    }
#endif
    const auto challengers = same_bits<std::array<Element, kWordLanes>>(challenger);
    const auto holders = same_bits<std::array<Element, kWordLanes>>(holder);
    std::uint32_t mask = 0;
    TILEFOLD_UNROLL
    for (int part = 0; part < kWordLanes; ++part) {
      const float value = to_sum(challengers[part]);
      if (value > to_sum(holders[part]) || std::isnan(value)) mask |= lane_mask(part);
    }
    return mask;
  }

  TILEFOLD_HOST_DEVICE static void take(Value& best, const Value& other, int word,
                                        std::uint32_t mask) {
    if constexpr (kWordLanes == 1) {
      best.words[word] = mask != 0 ? other.words[word] : best.words[word];
    } else {
      best.words[word] = (other.words[word] & mask) | (best.words[word] & ~mask);
    }
    if constexpr (kIndexed) {
      TILEFOLD_UNROLL
      for (int part = 0; part < kWordLanes; ++part) {
        const int lane = word * kWordLanes + part;
        best.places[lane] = (mask & lane_mask(part)) != 0 ? other.places[lane] : best.places[lane];
      }
    }
  }
};

// Reduces `tap(0)` to `tap(kTaps - 1)`, each of which gives a value.
template <class Reducer, int kTaps, class Weights, class Tap>
TILEFOLD_HOST_DEVICE typename Reducer::Value reduce(const Weights& weights, const Tap& tap) {
  typename Reducer::Value value = Reducer::start(tap(0), weights[0]);
  TILEFOLD_UNROLL
  for (int index = 1; index < kTaps; ++index) Reducer::add(value, tap(index), weights[index]);
  return value;
}

// A chunk's weights from the table. A maximum has none there, and may see its last tap several
// times.
template <class Reducer, int kTaps>
TILEFOLD_HOST_DEVICE auto weights_for(TableReader reader, const Table& table, int32_t result,
                                      int32_t first = 0) {
  if constexpr (Reducer::kWeighted && !Reducer::kEven) {
    return reader.weights<kTaps>(table, result, first);
  } else {
    return std::array<float, kChunkTaps>{1, 1, 1, 1};
  }
}

}  // namespace tilefold::portable::lanes
