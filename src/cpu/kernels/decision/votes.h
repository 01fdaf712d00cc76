// Adds up the weights of each label in one output's window, in constant time for each tap.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "portable/decision/decide.h"

namespace tilefold::cpu::decision {

// A hash table from labels to totals.
class Votes {
 public:
  // With 2 MiB of slots.
  static constexpr int64_t kMostLabels = int64_t{3} << 15;

  static std::uint64_t hash_of(int64_t label) {
    return static_cast<std::uint64_t>(label) * 0x9E3779B97F4A7C15U;
  }

  // False if the label is new and there are already `kMostLabels`.
  bool add(int64_t label, double weight) {
    Slot& slot = slot_of(label);
    if (slot.is_free()) return enter(label, weight);
    slot.total += weight;
    return true;
  }
  // Offers every total in the order of arrival, and empties the table.
  void close(portable::decision::Ballot<double>& ballot);

 private:
  struct Slot {
    int64_t label = 0;
    double total = NAN;

    bool is_free() const { return std::isnan(total); }
  };

  Slot& slot_of(int64_t label) {
    std::uint64_t index = hash_of(label) >> shift_;
    while (slots_[index].label != label && !slots_[index].is_free()) {
      index = (index + 1) & (slots_.size() - 1);
    }
    return slots_[index];
  }
  bool enter(int64_t label, double weight);

  int shift_ = 64 - 8;  // Leaves the bits of a hash that number a slot.
  std::vector<Slot> slots_ = std::vector<Slot>(256);
  std::vector<int32_t> taken_;
};

}  // namespace tilefold::cpu::decision
