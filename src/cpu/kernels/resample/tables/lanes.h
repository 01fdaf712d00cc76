// What the tables of all passes are made of.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "ops/integers.h"

namespace tilefold::cpu {

// In both precisions, so that a table needs no type of its own.
struct Weight {
  float weight32;
  double weight64;
};

inline Weight make_weight(double weight) { return {static_cast<float>(weight), weight}; }

// Vectors of lanes, aligned for the widest target.
struct alignas(64) LaneBlock {
  std::byte bytes[64];
};

// Zeros for this many lanes, and for a whole vector after them.
inline std::vector<LaneBlock> blocks_for(int64_t lanes, int64_t lane_bytes) {
  return std::vector<LaneBlock>(ceil_divide(lanes * lane_bytes, sizeof(LaneBlock)) + 1);
}

// Writes a lane of 4 bytes as a `Narrow`, and one of 8 as a `Wide`.
template <class Narrow, class Wide>
void set_lane(std::vector<LaneBlock>& blocks, int64_t lane, int64_t lane_bytes, Wide value) {
  std::byte* to = reinterpret_cast<std::byte*>(blocks.data()) + lane * lane_bytes;
  const auto narrow = static_cast<Narrow>(value);
  if (lane_bytes == sizeof(narrow)) {
    std::memcpy(to, &narrow, sizeof(narrow));
  } else {
    std::memcpy(to, &value, sizeof(value));
  }
}

inline void set_weight(std::vector<LaneBlock>& blocks, int64_t lane, int64_t lane_bytes,
                       double weight) {
  set_lane<float>(blocks, lane, lane_bytes, weight);
}

}  // namespace tilefold::cpu
