#include "cpu/kernels/convolution/product.h"

#include <algorithm>
#include <array>
#include <utility>

#include "cpu/engine/prefetcher.h"
#include "tilefold/plan.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/convolution/product.cc"
#include <hwy/foreach_target.h>  // Keep above highway.h.
#include <hwy/highway.h>

#include "cpu/engine/simd-inl.h"

#if TILEFOLD_VECTORS
HWY_BEFORE_NAMESPACE();
namespace tilefold::cpu::HWY_NAMESPACE {
namespace {
using convolution::kMaxBlockRows;
using convolution::kMaxBlockVectors;
using convolution::Product;
using convolution::Segment;
using convolution::Terms;

constexpr int kRegisters =
    convolution::vector_registers(HWY_TARGET == HWY_AVX2 ? Target::avx2 : Target::avx512);

// The sums of `kRows` rows and `kVectors` vectors of columns, which stay in registers.
template <class Lane, int kRows, int kVectors, bool kElementwise>
struct Block {
  static constexpr int64_t kVectorLanes = kLanes<Lane>;
  Vector<Lane> sums[kRows][kVectors];

  // GCC compiles an implicit constructor without the target's attributes, which fails on NEON.
  HWY_INLINE Block() {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) sums[row][vector] = hn::Zero(Tag<Lane>());
    }
  }

  HWY_INLINE void add_term(const Lane* const (&scalars)[kRows], int64_t at, const Lane* vectors,
                           int64_t last_lanes) {
    Vector<Lane> factors[kVectors];
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector) {
      factors[vector] = load(vectors + vector * kVectorLanes);
    }
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const Lane* from = scalars[row] + at;
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) {
        const auto scalar = !kElementwise   ? hn::Set(Tag<Lane>(), *from)
                            : kVectors == 1 ? load_first(from, last_lanes)
                                            : load(from + vector * kVectorLanes);
        sums[row][vector] = hn::MulAdd(scalar, factors[vector], sums[row][vector]);
      }
    }
  }

  template <bool kWhole>
  HWY_INLINE void write(const Product<Lane>& product, int64_t first_row, int64_t column,
                        bool from_start, int64_t last_lanes) const {
    const int64_t step = from_start ? product.start_column_step * kVectorLanes : kVectorLanes;
    const int64_t start = first_row * product.start_row_step + column * product.start_column_step;
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      Lane* to = product.results + (product.result_rows[first_row + row] + column);
      const Lane* from = from_start ? product.start + (start + row * product.start_row_step) : to;
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector, from += step, to += kVectorLanes) {
        if (kWhole || vector + 1 < kVectors) {
          store(hn::Add(load(from), sums[row][vector]), to);
        } else {
          store_first(hn::Add(load_first(from, last_lanes), sums[row][vector]), last_lanes, to);
        }
      }
    }
  }
};

HWY_NOINLINE void advance(Prefetcher& ahead, int64_t multiply_adds) {
  ahead.advance(multiply_adds);
}

// Both ranges hold whole blocks, but for a part of the very last vector.
template <class Lane, int kRows, int kVectors, bool kElementwise = false>
HWY_NOINLINE void multiply_blocks(const Product<Lane>& shared, Range rows, Range columns) {
  constexpr int64_t kVectorLanes = kLanes<Lane>;
  const Product<Lane> product = shared;  // Stores cannot alias a copy.
  const std::span<const Segment> segments = product.terms->segments();
  const int64_t scalar_step = product.terms->scalar_step();
  const int64_t vector_step = product.terms->vector_step();
  for (int64_t first_row = rows.begin; first_row < rows.end; first_row += kRows) {
    for (int64_t column = columns.begin; column < columns.end; column += kVectors * kVectorLanes) {
      const int64_t last_lanes =
          clamped(columns.end - column - (kVectors - 1) * kVectorLanes, 1, kVectorLanes);
      auto segment = segments.begin();
      bool from_start = product.start != nullptr;
      do {
        const Lane* scalars[kRows];
#pragma GCC unroll 8
        for (int row = 0; row < kRows; ++row) {
          scalars[row] = product.scalars + product.scalar_rows[first_row + row];
          if (kElementwise) scalars[row] += column;
        }
        Block<Lane, kRows, kVectors, kElementwise> block;
        int64_t terms = 0;
        for (bool ended = false; !ended && segment != segments.end(); ++segment) {
          const Lane* vectors = product.vectors + (segment->vector + column);
          int64_t at = segment->scalar;
          int32_t left = kElementwise ? 1 : segment->count;
          terms += left;
          do {
            block.add_term(scalars, at, vectors, last_lanes);
            at += scalar_step;
            vectors += vector_step;
          } while (--left != 0);
          ended = segment->ends_block;
        }
        if (last_lanes == kVectorLanes) {
          block.template write<true>(product, first_row, column, from_start, kVectorLanes);
        } else {
          block.template write<false>(product, first_row, column, from_start, last_lanes);
        }
        from_start = false;
        if (product.ahead != nullptr) advance(*product.ahead, terms * kRows * kVectors);
      } while (segment != segments.end());
    }
  }
}

template <class Lane>
using BlockFunction = void (*)(const Product<Lane>&, Range, Range);

template <class Lane, int kRows, int kVectors>
constexpr BlockFunction<Lane> block_function() {
  if constexpr (kRows <= convolution::block_rows(kRegisters, kVectors)) {
    return &multiply_blocks<Lane, kRows, kVectors>;
  } else {
    return nullptr;
  }
}

template <class Lane, int... kIndex>
constexpr auto block_functions(std::integer_sequence<int, kIndex...> /*indices*/) {
  return std::array{
      block_function<Lane, kIndex % kMaxBlockRows + 1, kIndex / kMaxBlockRows + 1>()...};
}

// The rows cut into blocks whose heights differ by one at most: a last block of a single row would
// take almost as long as a full one.
template <class Lane>
class RowBlocks {
 public:
  RowBlocks(int64_t rows, int64_t vectors) : rows_(rows) {
    static constexpr auto kFunctions =
        block_functions<Lane>(std::make_integer_sequence<int, kMaxBlockVectors * kMaxBlockRows>());
    // Rows are few, and 32-bit divisions are several times faster.
    const auto count = static_cast<std::uint32_t>(rows);
    const auto most = static_cast<std::uint32_t>(
        convolution::block_rows(kRegisters, static_cast<std::uint8_t>(vectors)));
    const std::uint32_t blocks = (count + most - 1) / most;
    const std::uint32_t height = count / blocks;
    taller_rows_ = int64_t{count % blocks} * (height + 1);
    functions_ = &kFunctions[(vectors - 1) * kMaxBlockRows + height - 1];
    single_ = blocks == 1;
  }

  bool single() const { return single_; }
  void multiply(const Product<Lane>& product, Range columns) const {
    if (taller_rows_ > 0) functions_[1](product, {0, taller_rows_}, columns);
    functions_[0](product, {taller_rows_, rows_}, columns);
  }

 private:
  int64_t rows_;
  int64_t taller_rows_;
  const BlockFunction<Lane>* functions_;
  bool single_;
};

template <class Lane>
void multiply_broadcast(const Product<Lane>& product) {
  const int64_t widest = convolution::block_vectors(kRegisters, product.rows);
  const int64_t all = ceil_divide(product.columns, kLanes<Lane>);
  const int64_t rest = static_cast<std::uint32_t>(all) % static_cast<std::uint32_t>(widest);
  const int64_t end = lesser((all - rest) * kLanes<Lane>, product.columns);
  if (end > 0) {
    const RowBlocks<Lane> blocks(product.rows, widest);
    // All rows use a strip of vectors while it is in cache.
    const int64_t strip = blocks.single() ? end : widest * kLanes<Lane>;
    for (int64_t column = 0; column < end; column += strip) {
      blocks.multiply(product, {column, lesser(column + strip, end)});
    }
  }
  if (rest > 0) RowBlocks<Lane>(product.rows, rest).multiply(product, {end, product.columns});
}

// An elementwise product is bound by its loads. With so few terms, as upsampling mostly has, the
// weights and the bias of two vectors of columns stay in registers from row to row.
template <class Lane, int kTerms>
HWY_NOINLINE void multiply_few_terms(const Product<Lane>& shared, Range rows, Range columns) {
  constexpr int64_t kVectorLanes = kLanes<Lane>;
  const Product<Lane> product = shared;
  const std::span<const Segment> segments = product.terms->segments();
  for (int64_t column = columns.begin; column < columns.end; column += 2 * kVectorLanes) {
    const Lane* scalars[kTerms];
    Vector<Lane> weights[kTerms][2];
#pragma GCC unroll 4
    for (int term = 0; term < kTerms; ++term) {
      scalars[term] = product.scalars + (segments[term].scalar + column);
      weights[term][0] = load(product.vectors + (segments[term].vector + column));
      weights[term][1] = load(product.vectors + (segments[term].vector + column + kVectorLanes));
    }
    const auto low_start = load(product.start + column * product.start_column_step);
    const auto high_start =
        load(product.start + (column + kVectorLanes) * product.start_column_step);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      auto low = hn::Zero(Tag<Lane>());
      auto high = low;
#pragma GCC unroll 4
      for (int term = 0; term < kTerms; ++term) {
        const Lane* const from = scalars[term] + product.scalar_rows[row];
        low = hn::MulAdd(load(from), weights[term][0], low);
        high = hn::MulAdd(load(from + kVectorLanes), weights[term][1], high);
      }
      Lane* const to = product.results + (product.result_rows[row] + column);
      store(hn::Add(low_start, low), to);
      store(hn::Add(high_start, high), to + kVectorLanes);
    }
    if (product.ahead != nullptr) advance(*product.ahead, rows.size() * kTerms * 2);
  }
}

// Returns false if the product has too many terms, or its rows start from different values.
template <class Lane>
bool try_few_terms(const Product<Lane>& product, Range columns) {
  constexpr std::array kByTerms{&multiply_few_terms<Lane, 1>, &multiply_few_terms<Lane, 2>,
                                &multiply_few_terms<Lane, 3>, &multiply_few_terms<Lane, 4>};
  const std::span<const Segment> segments = product.terms->segments();
  if (segments.empty() || segments.size() > kByTerms.size() || product.start == nullptr ||
      product.start_row_step != 0 || std::ranges::any_of(segments, &Segment::ends_block)) {
    return false;
  }
  constexpr int64_t kRows = 16;  // Stay in the first-level cache until all their columns are done.
  for (int64_t row = 0; row < product.rows; row += kRows) {
    kByTerms[segments.size() - 1](product, {row, lesser(row + kRows, product.rows)}, columns);
  }
  return true;
}

template <class Lane>
void multiply_elementwise(const Product<Lane>& product) {
  const Range tall{0, product.rows / 4 * 4};
  const Range rest{tall.end, product.rows};
  const Range wide{0, product.columns / (2 * kLanes<Lane>)*(2 * kLanes<Lane>)};
  const Range narrow{wide.end, product.columns};
  if (wide.size() > 0 && !try_few_terms(product, wide)) {
    multiply_blocks<Lane, 4, 2, true>(product, tall, wide);
    multiply_blocks<Lane, 1, 2, true>(product, rest, wide);
  }
  if (narrow.size() > 0) {
    multiply_blocks<Lane, 4, 1, true>(product, tall, narrow);
    multiply_blocks<Lane, 1, 1, true>(product, rest, narrow);
  }
}

// Takes the first few blocks off `rest`.
void take_round(std::span<const Segment>& rest, Terms& round) {
  constexpr int kBlocksInARound = 16;
  round.clear();
  for (int blocks = 0; blocks < kBlocksInARound && !rest.empty(); rest = rest.subspan(1)) {
    round.add(rest[0].scalar, rest[0].vector, rest[0].count);
    blocks += rest[0].ends_block ? 1 : 0;
  }
}

template <class Lane, bool kElementwise>
void multiply_long(const Product<Lane>& product) {
  constexpr int64_t kVectorLanes = kLanes<Lane>;
  constexpr int64_t kRows = 24;
  constexpr int64_t kColumns = kMaxBlockVectors * kVectorLanes;
  HWY_ALIGN const Lane zeros[kVectorLanes] = {};
  HWY_ALIGN Lane sums[kRows * kColumns] = {};
  double totals[kRows * kColumns];
  int64_t sum_rows[kRows];
  for (int64_t row = 0; row < kRows; ++row) sum_rows[row] = row * kColumns;
  Terms round = product.terms->without_segments();

  for (int64_t column = 0; column < product.columns; column += kColumns) {
    for (int64_t first_row = 0; first_row < product.rows; first_row += kRows) {
      const Product<Lane> part{.terms = &round,
                               .rows = lesser(kRows, product.rows - first_row),
                               .columns = lesser(kColumns, product.columns - column),
                               .scalars = product.scalars + (kElementwise ? column : 0),
                               .scalar_rows = product.scalar_rows + first_row,
                               .vectors = product.vectors + column,
                               .results = sums,
                               .result_rows = sum_rows,
                               .start = zeros,
                               .ahead = product.ahead};
      std::fill_n(totals, part.rows * kColumns, 0.0);
      for (auto rest = product.terms->segments(); !rest.empty();) {
        take_round(rest, round);
        (kElementwise ? multiply_elementwise<Lane> : multiply_broadcast<Lane>)(part);
        for (int64_t at = 0; at < part.rows * kColumns; ++at) totals[at] += sums[at];
      }
      for (int64_t row = 0; row < part.rows; ++row) {
        Lane* const to = product.results + (product.result_rows[first_row + row] + column);
        const int64_t start = (first_row + row) * product.start_row_step;
        for (int64_t at = 0; at < part.columns; ++at) {
          const int64_t lane = at % kVectorLanes;
          const int64_t vector = (column + at - lane) * product.start_column_step;
          const Lane before =
              product.start != nullptr ? product.start[start + vector + lane] : to[at];
          to[at] = static_cast<Lane>(before + totals[row * kColumns + at]);
        }
      }
    }
  }
}

}  // namespace

convolution::Multipliers<float> float_multipliers() {
  return {&multiply_broadcast<float>, &multiply_elementwise<float>, &multiply_long<float, false>,
          &multiply_long<float, true>};
}
convolution::Multipliers<double> double_multipliers() {
  // Sums of float64 are accurate enough as they are.
  return {&multiply_broadcast<double>, &multiply_elementwise<double>, &multiply_broadcast<double>,
          &multiply_elementwise<double>};
}

}  // namespace tilefold::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // TILEFOLD_VECTORS

#if HWY_ONCE
namespace tilefold::cpu::convolution {

template <>
Multipliers<float> multipliers_for(Target target) {
  return TILEFOLD_FOR_TARGET(target, float_multipliers)();
}

template <>
Multipliers<double> multipliers_for(Target target) {
  return TILEFOLD_FOR_TARGET(target, double_multipliers)();
}

}  // namespace tilefold::cpu::convolution
#endif
