// The estimated time of a call on one core: named counts, and one table of prices for them all.
//
// A template's cost model follows its loops and only counts. Summing 3 taps for each of 1,000
// vectors in one call might be
//
//   term                 count   price   ns
//   combine_call             1    19      19
//   combine_vector       1,000     0.3   300
//   combine_tap_vector   3,000     0.3   900
//
// or 1,219 ns in all. Since the total is linear in the prices, benchmarks/fit_prices.py can fit
// them to measured times. They only have to rank the ways of making one call.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "cpu/engine/cost_terms.h"
#include "cpu/engine/target.h"
#include "tilefold/platform.h"

namespace tilefold::cpu {

inline constexpr auto kCostTerms = static_cast<std::size_t>(CostTerm::count);

// `explain` shows the sum of each part's terms.
enum class CostPart : std::uint8_t { memory, compute, cache, overhead };

struct Price {
  CostTerm term;
  std::string_view name;
  CostPart part;
  std::array<double, 3> ns;  // On NEON, AVX2 and AVX-512.
};

// In the order of `CostTerm`.
extern const std::array<Price, kCostTerms> kPrices;

class Cost {
 public:
  // A CPU without vectors has only `simt`, and takes the first column's prices for it.
  explicit Cost(Target target = Target::scalar)
      : column_(target == Target::avx512 ? 2
                : target == Target::avx2 ? 1
                                         : 0) {}

  void add(CostTerm term, double count) {
    const auto index = static_cast<std::size_t>(term);
    counts_[index] += count;
    total_ns_ += count * kPrices[index].ns[column_];
  }
  Cost& operator+=(const Cost& other);

  double total_ns() const { return total_ns_; }

  // Adds "memory_ns", "compute_ns", "cache_ns", "overhead_ns" and "wake_threads_ns".
  void describe(int64_t cores, std::vector<Fact>& facts) const;
  // Adds a fact such as "count_combine_call" for each term that occurs.
  void describe_counts(std::vector<Fact>& facts) const;

 private:
  std::size_t column_;
  double total_ns_ = 0;
  std::array<double, kCostTerms> counts_{};
};

// Adds to a cost what happens several times, such as once for each tile.
class Tally {
 public:
  explicit Tally(Cost& cost, double times = 1) : cost_(cost), times_(times) {}

  Tally times(double factor) const { return Tally(cost_, times_ * factor); }
  void add(CostTerm term, double count = 1) const { cost_.add(term, times_ * count); }

 private:
  Cost& cost_;
  double times_;
};

// The platform's figures, with usual values for those that are unknown.
struct Machine {
  explicit Machine(const Platform& platform);

  Target target;
  int64_t cores;
  int64_t l1_bytes;
  int64_t l2_bytes;
  int64_t l3_bytes;
  // Intel's cores follow several streams of loads by themselves, and then a prefetch only takes a
  // miss buffer from the loads. They still wait for the lines that they write.
  bool streams_sources;
};

// Counts vectors that pass through this much scratch, if it outgrows a cache.
void count_spills(const Tally& tally, double vectors, int64_t scratch_bytes,
                  const Machine& machine);

// Adds the terms of the cost, and the use of scratch.
void describe_cost(const Cost& cost, int64_t scratch_bytes, int64_t cores, const Machine& machine,
                   std::vector<Fact>& facts);

}  // namespace tilefold::cpu
