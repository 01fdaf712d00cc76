// The Ascend 950's figures, and the arithmetic that its rules share.
//
// UB is a vector core's scratch memory. The rules are CANN's, as docs/ascend950.md lists them.
#pragma once

#include <cstdint>
#include <vector>

#include "plan/policy.h"

namespace tilefold::ascend {

// The rules multiply several extents of up to 2^40, so they count in 128 bits.
using Count = __int128;

inline constexpr Count kMaxInt32 = INT32_MAX;

constexpr Count pieces(Count length, Count size) { return (length + size - 1) / size; }
constexpr Count aligned(Count value, Count multiple) { return pieces(value, multiple) * multiple; }
// The size of the last piece.
constexpr Count tail(Count length, Count size) { return (length - 1) % size + 1; }

// As a fact's value. It saturates.
constexpr int64_t whole(Count value) {
  return value < INT64_MAX ? static_cast<int64_t>(value) : INT64_MAX;
}
constexpr double rate(Count part, Count total) {
  return total == 0 ? 0 : static_cast<double>(part) / static_cast<double>(total);
}

// A platform's figures for one element type.
struct Profile {
  Count cores;
  Count ub_bytes;
  Count register_bytes;
  Count block_bytes;  // UB's alignment.
  Count element_bytes;

  static Profile of(const Request& request);

  Count lanes() const { return register_bytes / element_bytes; }
  // Elements, rounded up to whole blocks.
  Count padded(Count elements) const { return aligned(elements, block_bytes / element_bytes); }
  // The cores that get work when each takes an equal number of items, as few as will do.
  Count spread(Count items) const { return pieces(items, pieces(items, cores)); }
};

// The extents of a 2-D operator's forward pass, whichever way the work runs.
struct Images {
  Count batch;
  Count channels;
  Count height;
  Count width;
  Count out_height;
  Count out_width;

  static Images of(const Work& work);

  Count planes() const { return batch * channels; }
  Count elements() const { return planes() * height * width; }
  Count out_elements() const { return planes() * out_height * out_width; }
};

constexpr bool is_profile_type(DType dtype) {
  return dtype == DType::float32 || dtype == DType::float16 || dtype == DType::bfloat16;
}

// The default figures. Throws on overrides that no rule can work with.
std::vector<Fact> figures(const std::vector<Fact>& overrides);

// Adds "cores" and "core_use".
void describe_cores(const Profile& profile, Count cores, std::vector<Fact>& facts);
Fact index_bits(bool wide);

}  // namespace tilefold::ascend
