// Fetches the next tile's memory into the cache while this tile is computed.
//
// Passes walk several rows at once, and then work in scratch for a while. Hardware prefetchers lose
// track of the first and idle during the second. So the vector loops report their progress, and
// the fetches are spread evenly over it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/engine/fetch_ahead.h"
#include "cpu/engine/stager.h"

namespace tilefold::cpu {

class Prefetcher {
 public:
  void clear();
  // A box without data, or in short pieces, is left to the hardware. The last is fetched first.
  void add(const View& box, int64_t element_bytes);
  // The fetches end when `advance` has been given this much work.
  void start(int64_t work);

  [[gnu::always_inline]] void advance(int64_t work) {
    for (owed_ += work * pace_; owed_ > 0; owed_ -= kBurstBytes * kPrecision) {
#pragma GCC unroll 8
      for (int64_t at = 0; at < kBurstBytes; at += kLineBytes) prefetch_line(next_ + at);
      next_ += kBurstBytes;
      if (next_ >= end_) [[unlikely]] {
        next_stretch();
      }
    }
  }

 private:
  static constexpr int64_t kLineBytes = 64;
  static constexpr int64_t kBurstBytes = 8 * kLineBytes;
  static constexpr int64_t kPrecision = 256;  // Of the pace, which is in bytes.

  // Evenly spaced stretches of memory.
  struct Stretches {
    std::uintptr_t first;
    int64_t bytes;
    int64_t count;
    int64_t stride;
  };

  // Inline, since a call would make the vector loops spill their registers.
  [[gnu::always_inline]] void next_stretch() {
    if (size_ == 0) {
      owed_ = pace_ = 0;
      return;
    }
    Stretches& last = queue_[size_ - 1];
    next_ = last.first;
    end_ = next_ + last.bytes;
    last.first += last.stride;
    if (--last.count == 0) --size_;
  }

  std::uintptr_t next_ = 0;
  std::uintptr_t end_ = 0;
  int64_t owed_ = 0;
  int64_t pace_ = 0;
  int64_t size_ = 0;
  std::array<Stretches, 16> queue_;
};

}  // namespace tilefold::cpu
