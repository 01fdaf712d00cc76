// A program: all that is decided about a run of a lane kernel before any data is seen.
//
// Lane kernels are the tuned ones on a GPU. They take pooling and resize of 2-byte and 4-byte
// elements, with adjacent taps and 32-bit offsets; the `simt` template takes the rest. How a result
// is summed follows from the work and the device alone, so its bits do not depend on the frame.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "cuda/lanes/lane_frame.h"
#include "portable/task_schedule.h"

namespace tilefold::portable::lanes {

// More taps would not fit the registers with their indices.
inline constexpr int kMaxColumnMaximumTaps = 3;
inline constexpr int kMaxColumnWindows = 2;  // Backward.

// columns.h
struct Strips {
  int taps;                          // Kept in registers, and unrolled across the width.
  int64_t rows;                      // In a strip.
  std::optional<float> even_weight;  // Of every tap of a sum, if they share one.
};

// passes.h and winners.h
struct Tiles {
  std::vector<int> order;  // The spatial axes that get a pass.
  PerAxis5 extents{};
  Sizes spans{};  // The sources that a tile reads on each spatial axis.
  int threads = kBlockThreads;
};

// teams.h
struct Pieces {
  Team team;
  int count;
};

struct Program {
  TaskSchedule schedule;  // For its tables and slabs.
  Reducer reducer;
  Sizes taps;  // The longest run on each axis.
  std::variant<Strips, Tiles, Pieces> form;
  std::string drawback{};  // Why a later template is faster, if one is.

  const Work& work() const { return schedule.work; }
  // Device memory that a run needs besides the tables, at a multiple of `kPackBytes`.
  int64_t scratch_bytes() const;
  std::vector<Fact> facts() const;
};

// Calls `visit` with a value of the kernels' element type. A copy runs as a float of its size.
template <class Visit>
void with_element_type(const Program& program, const Visit& visit) {
  const DType dtype = program.work().dtype;
  if (size_of(dtype) == sizeof(float)) return visit(float{});
  if (dtype == DType::bfloat16 && program.reducer != Reducer::copy) return visit(BFloat16{});
  visit(Float16{});
}

// A program, or why there is none.
using Offer = std::variant<Program, std::string>;

struct Limits {
  int64_t device_threads;  // That are resident at once.
  int64_t table_budget = int64_t{2} << 20;
};

Offer offer_columns(const Work& work, const Limits& limits);
Offer offer_tiles(const Work& work, const Limits& limits);
Offer offer_teams(const Work& work, const Limits& limits);

// The bytes in which a reduction keeps one thread's lanes.
int64_t value_bytes(Reducer reducer, int lanes);

}  // namespace tilefold::portable::lanes
