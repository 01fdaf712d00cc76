#include "cpu/kernels/decision/votes.h"

#include <utility>

namespace tilefold::cpu::decision {

bool Votes::enter(int64_t label, double weight) {
  if (std::ssize(taken_) == kMostLabels) return false;
  // A sparse table has few collisions, each of which is a branch that is hard to predict.
  if (4 * taken_.size() > slots_.size() && std::ssize(slots_) < kMostLabels) {
    const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(2 * slots_.size()));
    --shift_;
    for (int32_t& index : taken_) {
      Slot& slot = slot_of(old[index].label);
      slot = old[index];
      index = static_cast<int32_t>(&slot - slots_.data());
    }
  }
  Slot& slot = slot_of(label);
  slot = {label, weight};
  taken_.push_back(static_cast<int32_t>(&slot - slots_.data()));
  return true;
}

void Votes::close(portable::decision::Ballot<double>& ballot) {
  for (const int32_t index : taken_) {
    ballot.offer(slots_[index].label, slots_[index].total);
    slots_[index] = {};
  }
  taken_.clear();
}

}  // namespace tilefold::cpu::decision
