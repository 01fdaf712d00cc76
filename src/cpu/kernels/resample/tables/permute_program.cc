// Compiling a row's taps into permutes.
//
// Each lane takes its taps strictly in order, one a term. That fixes the order of every sum and
// the winner of every tie, however the row was cut into tiles and vectors.
#include <array>
#include <cmath>
#include <string_view>
#include <unordered_map>

#include "cpu/kernels/resample/tables/tables.h"

namespace tilefold::cpu {
namespace {

constexpr int64_t kMaxLanes = 16;
constexpr int32_t kNoTap = INT32_MAX;

// The taps that the lanes of one vector of results have yet to take.
class Queues {
 public:
  Queues(const TapList& row, int64_t first, int64_t lanes) : taps_(row.taps.data()) {
    heads_.fill(kNoTap);
    for (int64_t lane = 0; lane < lesser(lanes, row.results() - first); ++lane) {
      next_[lane] = row.starts[first + lane];
      end_[lane] = row.starts[first + lane + 1];
      look(lane);
    }
  }

  int32_t lowest() const {
    int32_t position = kNoTap;
    for (const int32_t head : heads_) position = head < position ? head : position;
    return position;
  }
  int count_below(int64_t end) const {
    int count = 0;
    for (const int32_t head : heads_) count += head < end ? 1 : 0;
    return count;
  }
  const Tap* take_below(int64_t lane, int64_t end) {
    if (heads_[lane] >= end) return nullptr;
    const Tap* tap = &taps_[next_[lane]++];
    look(lane);
    return tap;
  }

  // Moves out the taps that diagonals can take, unless that needs too many diagonals. In the
  // returned queues, a tap counts as lying at its diagonal's offset.
  Queues split_off_diagonals(int64_t lanes, int64_t stride) {
    Queues early = *this;
    Queues late = *this;
    late.stride_ = static_cast<int32_t>(stride);
    int64_t most_taps = 0;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      late.look(lane);
      while (late.take_below(lane, 0) != nullptr) continue;
      early.end_[lane] = late.next_[lane];
      early.look(lane);
      most_taps = greater(most_taps, int64_t{end_[lane] - late.next_[lane]});
    }
    Queues trial = late;
    for (int64_t left = most_taps * most_diagonals_per_tap(stride); left > 0; --left) {
      const int32_t offset = trial.lowest();
      if (offset == kNoTap) break;
      for (int64_t lane = 0; lane < lanes; ++lane) trial.take_below(lane, offset + 1);
    }
    if (trial.lowest() == kNoTap) {
      *this = early;
    } else {
      late.heads_.fill(kNoTap);
    }
    return late;
  }

 private:
  void look(int64_t lane) {
    heads_[lane] = next_[lane] < end_[lane]
                       ? taps_[next_[lane]].position - stride_ * static_cast<int32_t>(lane)
                       : kNoTap;
  }

  const Tap* taps_;
  int32_t stride_ = 0;
  std::array<int32_t, kMaxLanes> next_{};
  std::array<int32_t, kMaxLanes> end_{};
  std::array<int32_t, kMaxLanes> heads_{};
};

// Pooling repeats a few patterns along the row, and then they stay in the first-level cache.
class PatternPool {
 public:
  explicit PatternPool(std::vector<LaneBlock>& patterns) : patterns_(patterns) {}

  // Drops the newest pattern if an earlier one equals it, and returns the one to use.
  int32_t share_newest() {
    const auto newest = static_cast<int32_t>(patterns_.size() - 2);
    const auto [entry, is_new] =
        by_hash_.try_emplace(std::hash<std::string_view>()(bytes(newest)), newest);
    if (is_new || bytes(entry->second) != bytes(newest)) return newest;
    patterns_.resize(newest);
    return entry->second;
  }

 private:
  std::string_view bytes(int32_t pattern) const {
    return {reinterpret_cast<const char*>(&patterns_[pattern]), 2 * sizeof(LaneBlock)};
  }

  std::vector<LaneBlock>& patterns_;
  std::unordered_map<size_t, int32_t> by_hash_;
};

}  // namespace

int64_t diagonal_stride(const Frame& frame, int64_t lanes) {
  if (!has_diagonals(lanes, frame.lane_bytes())) return 0;
  constexpr double kMostDrift = 0.15;  // About one source over a vector.
  const double ratio = frame.axis(kWidth).sources_per_result();
  if (std::abs(ratio - 1) < kMostDrift) return 1;
  return std::abs(ratio - 2) < kMostDrift && frame.channels == 1 ? 2 : 0;
}

PermuteProgram compile_permutes(const TapList& row, int64_t lanes, int64_t lane_bytes,
                                bool two_vectors, int64_t stride) {
  PermuteProgram program;
  program.two_vectors = two_vectors;
  program.stride = stride;
  PatternPool pool(program.patterns);
  const int64_t window = two_vectors ? 2 * lanes : lanes;
  const int64_t lanes_per_block = int64_t{sizeof(LaneBlock)} / lane_bytes;
  const auto add_term = [&](Queues& queues, int32_t offset, int64_t end) {
    constexpr std::array<int64_t, 8> kSwapped{0, 1, 4, 5, 2, 3, 6, 7};
    const int64_t pattern = std::ssize(program.patterns);
    program.patterns.resize(pattern + 2);
    for (int64_t slot = 0; slot < lanes; ++slot) {
      const Tap* tap = queues.take_below(stride == 2 ? kSwapped[slot] : slot, end);
      set_weight(program.patterns, (pattern + 1) * lanes_per_block + slot, lane_bytes,
                 tap != nullptr ? tap->weight64 : -0.0);
      if (tap == nullptr) continue;
      // Little-endian, and the rest of the lane is 0.
      program.patterns[pattern].bytes[slot * lane_bytes] =
          static_cast<std::byte>(tap->position - offset);
    }
    program.terms.push_back({offset, pool.share_newest()});
  };
  const auto add_permutes = [&](Queues& queues) {
    int32_t offset = queues.lowest();
    for (int32_t lowest = offset; lowest != kNoTap; lowest = queues.lowest()) {
      // A window that is already in registers serves for as long as a new one would do no better.
      if (queues.count_below(offset + window) < queues.count_below(lowest + window))
        offset = lowest;
      add_term(queues, offset, offset + window);
    }
  };
  for (int64_t first = 0; first < row.results(); first += lanes) {
    Queues queues(row, first, lanes);
    if (stride == 0) {
      add_permutes(queues);
    } else {
      Queues diagonals = queues.split_off_diagonals(lanes, stride);
      add_permutes(queues);
      program.first_diagonals.push_back(static_cast<int32_t>(program.terms.size()));
      for (int32_t offset = diagonals.lowest(); offset != kNoTap; offset = diagonals.lowest()) {
        add_term(diagonals, offset, offset + 1);
      }
    }
    program.starts.push_back(static_cast<int32_t>(program.terms.size()));
  }
  program.patterns.shrink_to_fit();
  return program;
}

}  // namespace tilefold::cpu
