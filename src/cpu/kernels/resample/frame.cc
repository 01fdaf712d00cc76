#include "cpu/kernels/resample/frame.h"

#include "ops/elements.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace tilefold::cpu {
namespace {

// The spatial axes that remain, outermost first.
struct Remaining {
  AxisMaps maps;
  Sizes index_strides{};
  int count = 0;
};

// Appends a map, or merges it into the last one if both pool their whole axes.
void append(const AxisMap& map, int64_t index_stride, bool may_merge, Remaining& remaining,
            double& scale) {
  if (may_merge && remaining.count > 0 && map.is_global() &&
      remaining.maps[remaining.count - 1].is_global()) {
    const AxisMap& outer = remaining.maps[--remaining.count];
    scale *= outer.weight(0, 0) * map.weight(0, 0);
    const int64_t inputs = outer.rule.input_size * map.rule.input_size;
    const AxisMap merged =
        AxisMap::of({.input_size = inputs, .output_size = 1, .kernel = inputs, .stride = inputs});
    const bool transposed = outer.transposed || map.transposed;
    remaining.maps[remaining.count] = transposed ? merged.transpose() : merged;
  } else {
    remaining.maps[remaining.count] = map;
  }
  remaining.index_strides[remaining.count++] = index_stride;
}

}  // namespace

// One for each of the rule's outputs that the map has.
struct Axis::Normalizers {
  explicit Normalizers(const AxisMap& map) {
    const AxisMap forward = map.transposed ? map.transpose() : map;
    values.reserve(forward.result_size);
    for (int64_t output = 0; output < forward.result_size; ++output) {
      values.push_back(map.rule.normalizer(output + forward.result_origin));
    }
  }
  std::vector<double> values;
};

Axis::Axis(const AxisMap& map)
    : map_(map),
      // Holes cost no arithmetic, but they do take room while a table is built.
      max_taps_(std::max({map.max_weights(), map.max_taps() / 4, int64_t{1}})),
      single_span_(map.step() > 1 ? map.max_span(1) : greater(map.max_taps(), 1)),
      mean_taps_(map.mean_taps()),
      ratio_(map.sources_per_result()),
      identity_(map.is_identity()) {
  constexpr double kLongSupport = 1024;
  constexpr int64_t kMostNormalizers = 1 << 16;
  if (map.transposed && is_filter() && map.rule.filter.normalized &&
      map.rule.filter.support() > kLongSupport && map.source_size <= kMostNormalizers) {
    normalizers_ = std::make_shared<Lazy<Normalizers>>();
  }
}

Axis Axis::in_blocks(int64_t taps) const {
  Axis blocked = *this;
  blocked.blocks_ = ceil_divide(max_taps_, taps);
  blocked.max_taps_ = ceil_divide(max_taps_, blocked.blocks_);
  blocked.single_span_ = blocked.max_taps_ * step();
  blocked.mean_taps_ = static_cast<double>(blocked.max_taps_);
  blocked.ratio_ = std::max(static_cast<double>(blocked.single_span_),
                            ratio_ / static_cast<double>(blocked.blocks_));
  blocked.identity_ = false;
  if (is_filter() && !map_.transposed) blocked.normalizers_ = std::make_shared<Lazy<Normalizers>>();
  return blocked;
}

int64_t Axis::tap_distance() const {
  const AxisRule& rule = map_.rule;
  return map_.transposed ? rule.dilation / std::gcd(rule.dilation, rule.stride) : rule.dilation;
}

bool Axis::can_slide() const {
  // A slide reads each source twice, and spends about four taps' time on each result.
  return is_window() && blocks_ == 1 && result_size() >= 4 && mean_taps_ >= 2 * ratio_ + 4;
}

int64_t Axis::span(int64_t results) const {
  const double advance = static_cast<double>(results - 1) * ratio_;
  const int64_t span = static_cast<int64_t>(std::min(advance, 0x1p60)) + single_span_;
  const int64_t small_gap = clamped(span, 32, 4096);
  const bool is_whole = results >= result_size() && source_size() - span <= small_gap;
  return is_whole ? source_size() : lesser(span, source_size());
}

Range Axis::sources_of(Range results) const {
  if (results.size() == result_size() && span(result_size()) == source_size())
    return {0, source_size()};
  if (blocks_ == 1) return map_.sources_of(results);
  Range sources{source_size(), 0};
  for (int64_t result = results.begin; result < results.end; ++result) {
    const Run run = block(result);
    if (run.count == 0) continue;
    sources = {lesser(sources.begin, run.first),
               greater(sources.end, run.first + (run.count - 1) * step() + 1)};
  }
  return sources.size() > 0 ? sources : Range{};
}

Run Axis::block(int64_t result) const {
  const Run window = map_.run(result / blocks_);
  const int64_t skipped = result % blocks_ * max_taps_;
  return {window.first + skipped * step(), clamped(window.count - skipped, 0, max_taps_)};
}

TapTable Axis::table(Range results) const {
  if (blocks_ == 1 && !normalizers_) return build_tap_table(map_, results);
  if (blocks_ == 1) {
    AxisMap raw = map_;
    raw.rule.filter.normalized = false;
    TapTable table = build_tap_table(raw, results);
    const std::vector<double>& normalizers = normalizers_->get(map_).values;
    for (const TapTable::Entry& entry : table.entries) {
      for (int64_t tap = 0; tap < entry.count; ++tap) {
        table.weights[entry.weights_at + tap] /= normalizers[entry.first + tap];
      }
    }
    return table;
  }
  const bool uniform = has_uniform_runs();
  TapTable table{.entries = {}, .weights = {}, .step = step(), .weight_step = uniform ? 0 : 1};
  for (int64_t result = results.begin; result < results.end; ++result) {
    const int64_t window = result / blocks_;
    const Run run = block(result);
    table.entries.push_back({run.first, run.count, std::ssize(table.weights)});
    if (uniform) {
      table.weights.push_back(run.count > 0 ? map_.weight(window, run.first) : 0);
    } else if (normalizers_ && !map_.transposed) {
      const double normalizer = normalizers_->get(map_).values[window];
      const Position position = map_.rule.coordinates.at(window + map_.result_origin);
      for (int64_t source = run.first; source < run.first + run.count; ++source) {
        table.weights.push_back(map_.rule.filter_weight(position, source + source_origin()) /
                                normalizer);
      }
    } else {
      for (int64_t source = run.first; source < run.first + run.count; ++source) {
        table.weights.push_back(map_.weight(window, source));
      }
    }
  }
  return table;
}

bool Axis::repeats(Range results, Range other_results) const {
  if (blocks_ > 1) return results == other_results;
  if (map_.repeats(results, other_results)) return true;
  // Where a gradient is spread over long windows, most pieces lie inside one window.
  if (!map_.transposed || is_filter() || map_.rule.dilation > 1 || ratio_ > 1) return false;
  const auto only_weight = [&](Range piece) {
    const Run first = map_.run(piece.begin);
    const Run last = map_.run(piece.end - 1);
    const bool is_inside = first.count == 1 && last.count == 1 && first.first == last.first;
    return is_inside ? map_.weight(piece.begin, first.first) : 0;
  };
  const double weight = only_weight(results);
  return results.size() == other_results.size() && weight != 0 &&
         weight == only_weight(other_results);
}

TileSize Frame::source_extent() const {
  return {planes, axes[0].source_size(), axes[1].source_size(), axes[2].source_size(), channels};
}

TileSize Frame::result_extent() const {
  return {planes, axes[0].result_size(), axes[1].result_size(), axes[2].result_size(), channels};
}

bool Frame::needs_pass(int tile_axis) const {
  const Axis& along = axis(tile_axis);
  // A pass is also what adds an axis's part to an index.
  const bool counts =
      reducer == Reducer::indexed_maximum && along.source_size() + along.source_origin() > 1;
  return tile_axis == kWidth || !along.is_identity() || counts;
}

Frame make_frame(const Work& work, Regrouping regrouping) {
  const TileSize extent = result_extent(work);
  const AxisMaps& maps = *work.maps();
  const auto* sum = std::get_if<WeightedSum>(&work.kind);
  Frame frame{.reducer = *work.reducer(),
              .dtype = work.dtype,
              .planes = extent[kPlanes],
              .channels = extent[kChannels],
              .axes = {},
              .scale = sum != nullptr ? sum->scale : 1};
  // The stager converts the other integers.
  if (frame.reducer == Reducer::sum && !is_float(work.dtype) && work.dtype != DType::uint8) {
    frame.dtype = sum_dtype(work.dtype);
  }
  Remaining remaining{.maps = maps, .count = kMaxSpatialAxes};
  if (frame.reducer == Reducer::indexed_maximum) {
    // Always within a plane; `finish_results` makes the other formats from that.
    remaining.index_strides = {maps[1].rule.input_size * maps[2].rule.input_size,
                               maps[2].rule.input_size, 1};
  }
  if (work.dtype == DType::int8 || work.dtype == DType::int16 || work.dtype == DType::int32 ||
      work.dtype == DType::int64) {
    frame.sign_bit = std::uint64_t{1} << (8 * size_of(work.dtype) - 1);
  }

  if (regrouping == Regrouping::simplest) {
    const auto is_left_alone = [&](int slot) {
      const bool counted =
          frame.reducer == Reducer::indexed_maximum && maps[slot].rule.input_size > 1;
      return maps[slot].is_identity() && !counted;
    };
    int first = 0;
    int end = kMaxSpatialAxes;
    while (end > first && is_left_alone(end - 1)) frame.channels *= maps[--end].result_size;
    while (first < end && is_left_alone(first)) frame.planes *= maps[first++].result_size;
    if (first == end) frame.channels *= std::exchange(frame.planes, 1);
    const Sizes index_strides = remaining.index_strides;
    remaining.count = 0;
    for (int slot = first; slot < end; ++slot) {
      // A few channels cannot fill the lanes, but whole rows of them can. So a sum adds up the rows
      // first, and a maximum takes several rows at once.
      constexpr int64_t kFewChannels = 12;
      constexpr int64_t kLongRow = 32;
      const bool keeps_rows = slot + 1 == end && !maps[slot].transposed && frame.channels > 1 &&
                              frame.channels <= kFewChannels &&
                              maps[slot].source_size * frame.channels >= kLongRow;
      append(maps[slot], index_strides[slot], !keeps_rows, remaining, frame.scale);
    }
  }
  for (int index = 0; index < remaining.count; ++index) {
    const int slot = kMaxSpatialAxes - remaining.count + index;
    frame.axes[slot] = Axis(remaining.maps[index]);
    frame.index_strides[slot] = remaining.index_strides[index];
  }
  return frame;
}

}  // namespace tilefold::cpu
