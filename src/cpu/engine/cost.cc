#include "cpu/engine/cost.h"

#include <string>

#include "cpu/engine/threads.h"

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

}  // namespace tilefold::cpu
