#include "cpu/engine/cost.h"

#include <string>

#include "cpu/engine/threads.h"
#include "plan/policy.h"

namespace tilefold::cpu {

Cost& Cost::operator+=(const Cost& other) {
  for (std::size_t index = 0; index < kCostTerms; ++index) counts_[index] += other.counts_[index];
  total_ns_ += other.total_ns_;
  return *this;
}

void Cost::describe(int64_t cores, std::vector<Fact>& facts) const {
  constexpr std::array kNames{"memory_ns", "compute_ns", "cache_ns", "overhead_ns"};
  std::array<double, kNames.size()> parts{};
  for (std::size_t index = 0; index < kCostTerms; ++index) {
    if (counts_[index] == 0) continue;
    const Price& price = kPrices[index];
    parts[static_cast<std::size_t>(price.part)] += counts_[index] * price.ns[column_];
  }
  for (std::size_t part = 0; part < parts.size(); ++part) {
    facts.push_back({kNames[part], parts[part]});
  }
  facts.push_back({"wake_threads_ns", cores > 1 ? kWakeThreadsNs : 0.0});
}

void Cost::describe_counts(std::vector<Fact>& facts) const {
  for (std::size_t index = 0; index < kCostTerms; ++index) {
    if (counts_[index] == 0) continue;
    facts.push_back({"count_" + std::string(kPrices[index].name), counts_[index]});
  }
}

Machine::Machine(const Platform& platform)
    : target(target_of(platform)),
      cores(integer_figure(platform, "cores")),
      l1_bytes(integer_figure(platform, "l1_bytes")),
      l2_bytes(integer_figure(platform, "l2_bytes")),
      l3_bytes(integer_figure(platform, "l3_bytes")),
      streams_sources(platform.figure("vendor") == Fact::Value(std::string("intel"))) {
  if (l1_bytes == 0) l1_bytes = int64_t{32} << 10;
  if (l2_bytes == 0) l2_bytes = int64_t{512} << 10;
  // Large servers report the sum of their slices, which is more than any one core can use.
  constexpr int64_t kUsableL3Bytes = int64_t{32} << 20;
  if (l3_bytes == 0 || l3_bytes > kUsableL3Bytes) l3_bytes = kUsableL3Bytes;
}

void count_spills(const Tally& tally, double vectors, int64_t scratch_bytes,
                  const Machine& machine) {
  if (scratch_bytes <= machine.l1_bytes) return;
  const bool fits_l2 = scratch_bytes <= machine.l2_bytes / 2;
  tally.add(fits_l2 ? CostTerm::vector_beyond_l1 : CostTerm::vector_beyond_l2, vectors);
}

void describe_cost(const Cost& cost, int64_t scratch_bytes, int64_t cores, const Machine& machine,
                   std::vector<Fact>& facts) {
  facts.push_back({"scratch_bytes", scratch_bytes});
  facts.push_back({"scratch_use", real(scratch_bytes) / real(machine.l2_bytes)});
  cost.describe(cores, facts);
}

}  // namespace tilefold::cpu
