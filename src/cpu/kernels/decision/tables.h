// A resize's taps, listed for kernels whose lanes run along the width of the output.
//
// A *strip* is one vector of adjacent output columns. Its taps come in pairs that share one load.
// The second strip of a linear doubling, with 4 lanes, has one pair:
//
//   first   tap   offsets     weights
//   1       0     [0 1 1 2]   [.25 .75 .25 .75]
//           1     [1 2 2 3]   [.75 .25 .75 .25]
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>
#include <vector>

#include "cpu/engine/tap_list.h"
#include "ops/work.h"

namespace tilefold::cpu::decision {

// A signed integer that fills a lane.
template <class Real>
using Index = std::conditional_t<sizeof(Real) == sizeof(int64_t), int64_t, int32_t>;

// Along the depth or the height.
class RowTable {
 public:
  RowTable(const AxisMap& map, Range outputs, int64_t /*lanes*/)
      : outputs_(outputs), list_(list_taps(build_tap_table(map, outputs))) {}

  Range outputs() const { return outputs_; }
  std::span<const Tap> taps_of(int64_t output) const {
    return list_.taps_of(output - outputs_.begin);
  }

 private:
  Range outputs_;
  TapList list_;
};

// Along the width. Lanes past the last output repeat it, and taps that are lacking weigh 0.
template <class Real>
class ColumnTable {
 public:
  struct Pair {
    int64_t first;  // The least source.
    int64_t span;   // From that to just past the greatest.
  };
  struct Strip {
    std::span<const Pair> pairs;
    const Index<Real>* offsets;  // From its pair's `first`: a vector for each tap.
    const Real* weights;
  };

  // The outputs begin at a multiple of `lanes`.
  ColumnTable(const AxisMap& map, Range outputs, int64_t lanes);

  Range outputs() const { return outputs_; }
  template <int64_t kLanes>
  Strip strip_at(int64_t output) const {
    const int64_t pair = (output - outputs_.begin) / kLanes * pairs_per_strip_;
    return {std::span(pairs_).subspan(pair, pairs_per_strip_), &offsets_[2 * pair * kLanes],
            &weights_[2 * pair * kLanes]};
  }

 private:
  Range outputs_;
  int64_t pairs_per_strip_;
  std::vector<Pair> pairs_;
  std::vector<Index<Real>> offsets_;
  std::vector<Real> weights_;
};

inline int64_t pairs_of(const AxisMap& map) { return ceil_divide(map.max_taps(), 2); }

// A bound on either kind of table, while it is built too.
int64_t table_bytes(const AxisMap& map, int64_t outputs);
// What a plan keeps: the tables of whole axes that are not too long.
int64_t kept_table_bytes(const AxisMap& map);

template <class Real>
struct StripTables {
  StripTables() = default;
  // Those that a plan keeps.
  StripTables(const AxisMaps& maps, int64_t lanes);

  std::optional<RowTable> depth;
  std::optional<RowTable> height;
  std::optional<ColumnTable<Real>> width;
};

// One thread's way to a tile's tables: the plan's, or else its own, built for just that tile.
template <class Real>
class TileTables {
 public:
  TileTables(const AxisMaps& maps, int64_t lanes, const StripTables<Real>& kept)
      : maps_(maps), lanes_(lanes), kept_(kept) {}

  void cover(Range depth, Range height, Range width);
  const RowTable& depth() const { return *depth_; }
  const RowTable& height() const { return *height_; }
  const ColumnTable<Real>& width() const { return *width_; }

 private:
  const AxisMaps& maps_;
  int64_t lanes_;
  const StripTables<Real>& kept_;
  StripTables<Real> own_;
  const RowTable* depth_ = nullptr;
  const RowTable* height_ = nullptr;
  const ColumnTable<Real>* width_ = nullptr;
};

}  // namespace tilefold::cpu::decision
