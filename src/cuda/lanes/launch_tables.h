// Where a lane kernel's tap tables lie, and how it reads them.
//
// Small tables are *carried*: the host fills them once, and they travel in each launch's
// parameters, so that no launch fills them and no device memory holds them. One kernel serves both
// places, since a device can address its parameters like any other memory.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "portable/task_schedule.h"

namespace tilefold::portable::lanes {

// What the largest body leaves of the 4 KiB that a launch's parameters may take.
inline constexpr int64_t kCarriedBytes = 2560;

// The most taps that are unrolled together, so that their loads are all in flight at once.
inline constexpr int kChunkTaps = 4;

// Listed weights are padded with zeros to this many for each result, so that one load gets a chunk.
TILEFOLD_HOST_DEVICE constexpr int padded_taps(int taps) {
  return taps <= 2 ? taps : (taps + kChunkTaps - 1) / kChunkTaps * kChunkTaps;
}

// One axis's place in the tables, in runs and in weights. Both count to where the entries of result
// 0 would be, modulo 2^32: a slab that starts at result 100, with its runs first, has -100.
struct Table {
  std::uint32_t runs_at = 0, weights_at = 0;
  std::uint32_t result_pitch = 0, tap_pitch = 0;

  static Table of(const TableLayout& layout, Range results);
};

struct SlabTables {
  Table depth, height, width;
};

class TableReader {
 public:
  TILEFOLD_HOST_DEVICE explicit TableReader(const std::byte* start) : start_(start) {}

  TILEFOLD_HOST_DEVICE Taps<int32_t> run(const Table& table, int32_t result) const {
    const auto run = entries<int32_t, 2, Taps<int32_t>>(table.runs_at + result);
    return {run[0], run[1]};
  }

  // Those of `kTaps` taps from `first`, which is a multiple of a chunk.
  template <int kTaps>
  TILEFOLD_HOST_DEVICE auto weights(const Table& table, int32_t result, int32_t first = 0) const {
    return entries<float, padded_taps(kTaps), float>(table.weights_at +
                                                     result * table.result_pitch + first);
  }

  TILEFOLD_HOST_DEVICE float weight(const Table& table, int32_t result, int32_t tap) const {
    return weights<1>(table, result, static_cast<int32_t>(tap * table.tap_pitch))[0];
  }

 private:
  // Not `read_only`, which cannot reach parameters.
  template <class Value, int kCount, class Unit>
  TILEFOLD_HOST_DEVICE std::array<Value, kCount> entries(std::uint32_t index) const {
    return read<Pack<Value, kCount>>(start_ + index * sizeof(Unit), true).lanes;
  }

  const std::byte* start_;
};

class LaunchTables {
 public:
  static bool can_carry(const TaskSchedule& schedule) {
    return schedule.slabs() == 1 && schedule.table_bytes <= kCarriedBytes;
  }
  // Fills and carries the tables of such a schedule.
  explicit LaunchTables(const TaskSchedule& schedule);
  // Tables that are filled, in the launcher's memory, before a kernel reads them.
  explicit LaunchTables(const std::byte* elsewhere) : elsewhere_(elsewhere) {}

  TILEFOLD_HOST_DEVICE TableReader reader() const {
    return TableReader(elsewhere_ != nullptr ? elsewhere_ : carried_.data());
  }

 private:
  const std::byte* elsewhere_ = nullptr;
  alignas(kPackBytes) std::array<std::byte, kCarriedBytes> carried_{};
};

}  // namespace tilefold::portable::lanes
