#include "cpu/kernels/decision/tables.h"

#include <utility>

#include "ops/tap_table.h"

namespace tilefold::cpu::decision {

template <class Real>
ColumnTable<Real>::ColumnTable(const AxisMap& map, Range outputs, int64_t lanes)
    : outputs_(outputs),
      pairs_per_strip_(pairs_of(map)),
      pairs_(ceil_divide(outputs.size(), lanes) * pairs_per_strip_),
      offsets_(2 * lanes * pairs_.size()),
      weights_(offsets_.size()) {
  const TapTable table = build_tap_table(map, outputs);
  for (int64_t index = 0; index < std::ssize(pairs_); ++index) {
    const int64_t start = index / pairs_per_strip_ * lanes;
    const int64_t first_tap = index % pairs_per_strip_ * 2;
    const auto entry_of = [&](int64_t lane) -> const TapTable::Entry& {
      return table.entries[lesser(start + lane, outputs.size() - 1)];
    };
    const auto source_of = [&](int64_t lane, int64_t tap) {
      return entry_of(lane).first + lesser(tap, entry_of(lane).count - 1);
    };
    int64_t least = INT64_MAX;
    int64_t greatest = 0;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      least = lesser(least, source_of(lane, first_tap));
      greatest = greater(greatest, source_of(lane, first_tap + 1));
    }
    pairs_[index] = {least, greatest + 1 - least};
    int64_t at = 2 * index * lanes;
    for (const int64_t tap : {first_tap, first_tap + 1}) {
      for (int64_t lane = 0; lane < lanes; ++lane, ++at) {
        const TapTable::Entry& entry = entry_of(lane);
        offsets_[at] = static_cast<Index<Real>>(source_of(lane, tap) - least);
        weights_[at] = tap < entry.count ? static_cast<Real>(table.weight(entry, tap)) : 0;
      }
    }
  }
}

int64_t table_bytes(const AxisMap& map, int64_t outputs) {
  constexpr int64_t kOutputBytes = 32;
  constexpr int64_t kPairBytes = 48;
  constexpr int64_t kMostLanes = 16;
  return saturating_product(round_up(outputs, kMostLanes),
                            kOutputBytes + kPairBytes * pairs_of(map));
}

int64_t kept_table_bytes(const AxisMap& map) {
  constexpr int64_t kMostBytes = int64_t{1} << 20;
  const int64_t bytes = table_bytes(map, map.result_size);
  return bytes <= kMostBytes ? bytes : 0;
}

template <class Real>
StripTables<Real>::StripTables(const AxisMaps& maps, int64_t lanes) {
  const auto keep = [&](auto& table, const AxisMap& map) {
    if (kept_table_bytes(map) > 0) table.emplace(map, Range{0, map.result_size}, lanes);
  };
  keep(depth, maps[0]);
  keep(height, maps[1]);
  keep(width, maps[2]);
}

template <class Real>
void TileTables<Real>::cover(Range depth, Range height, Range width) {
  const auto find = [&](const auto& kept, auto& own, const AxisMap& map, Range outputs) {
    if (kept) return &*kept;
    if (!own || own->outputs() != outputs) own.emplace(map, outputs, lanes_);
    return &*std::as_const(own);
  };
  depth_ = find(kept_.depth, own_.depth, maps_[0], depth);
  height_ = find(kept_.height, own_.height, maps_[1], height);
  width_ = find(kept_.width, own_.width, maps_[2], width);
}

template struct StripTables<float>;
template struct StripTables<double>;
template class TileTables<float>;
template class TileTables<double>;

}  // namespace tilefold::cpu::decision
