// A schedule: all that is decided about a run of task bodies before any data is seen.
//
// The result is cut into slabs whose tables fit a budget. Nearly always there is just one.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "ops/work.h"
#include "plan/kernel.h"
#include "portable/paths.h"
#include "portable/tables.h"
#include "portable/team.h"

namespace tilefold::portable {

struct Options {
  bool fast_paths = true;
  bool wide = false;  // 64-bit indices, even where 32 would do.
  // Needs a device, floats, and a forward maximum or a weighted sum whose maps have uniform runs.
  // Teams always take 64-bit indices.
  std::optional<Team> team{};
  // For one axis's runs and weights, and as much again for its normalizers.
  int64_t table_budget = int64_t{1} << 20;
  // For lane kernels, whose runs never need room for 64 bits.
  bool narrow_runs = false;
  // Where this is not 0, a sum lists this many weights for each result, even if they are equal.
  Sizes listed_weights{};
  // For a sum whose body knows its one weight, so that the tables hold only runs.
  bool unweighted = false;
  // The axis whose weights include a sum's scale, for bodies that do not apply it.
  std::optional<int> scaled_axis{};
};

struct TableLayout {
  AxisMap map;
  Weights form = Weights::none;
  int64_t pitch = 0;        // Weights for each result.
  double scale = 1;         // Of each weight.
  int64_t results = 1;      // In one slab.
  int64_t normalizers = 0;  // That are kept at once.
  // Bytes from the start of the tables.
  int64_t runs_at = 0;
  int64_t weights_at = 0;
  int64_t normalizers_at = 0;
  int64_t formula_at = 0;
};

struct TaskSchedule {
  Work work;
  Path path = Path::general;
  std::optional<Team> team;
  bool wide = false;
  std::array<TableLayout, kMaxSpatialAxes> layouts;
  int64_t table_bytes = 0;  // At an address that is a multiple of `kPackBytes`.

  TaskSchedule(const Work& work, const Options& options);

  int64_t slabs() const;
  Slab slab(int64_t index) const;
  // The sources that one result reads: on average, and at most.
  double mean_taps() const;
  int64_t max_taps() const;
  // "path", "index_bits", "slabs" and "table_bytes".
  std::vector<Fact> facts() const;

  // Far strides and misaligned elements need the 64-bit bodies, whatever the shapes.
  bool is_wide_for(const Buffers& buffers) const;
  // The two passes that turn the previous slab's tables into this one's. Either may have no tasks.
  std::array<FillTables, 2> fills(int64_t slab_index, std::byte* tables, bool wide_indices) const;

  // The tables of a slab, once they are filled.
  template <class Real, class Index>
  Tables<Real, Index> tables_of(const Slab& slab, const std::byte* tables) const {
    const auto table = [&](int axis) -> AxisTable<Real, Index> {
      const TableLayout& layout = layouts[axis];
      const auto* formula = reinterpret_cast<const AxisMap*>(tables + layout.formula_at);
      return {reinterpret_cast<const Taps<Index>*>(tables + layout.runs_at),
              reinterpret_cast<const Real*>(tables + layout.weights_at),
              layout.form == Weights::formula ? formula : nullptr,
              static_cast<Index>(slab[axis].begin),
              static_cast<Index>(lesser(layout.map.step(), layout.map.source_size)),
              static_cast<Index>(layout.pitch),
              layout.form == Weights::listed ? 1 : 0};
    };
    return {table(0), table(1), table(2)};
  }
};

// Whether each index on `axis` that is a multiple of `lanes` starts an aligned pack of elements.
bool has_packs(const Strided& tensor, int axis, int lanes);

// The bits of the nearest value of this type, in the low bytes.
std::uint64_t bits_of(double value, DType dtype);

}  // namespace tilefold::portable
