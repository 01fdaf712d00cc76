#include "portable/task_schedule.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <stdexcept>
#include <string>
#include <variant>

#include "ops/overloaded.h"

namespace tilefold::portable {
namespace {

// Short of INT32_MAX by a margin, since counters step past their ends by up to a team.
constexpr int64_t kNarrowLimit = std::numeric_limits<int32_t>::max() - kBlockThreads;
constexpr int64_t kNormalizerBytes = sizeof(double);

// A transposed convolution scatters as the backward pass of a window does.
AxisMap convolution_map(const Work& work, const Convolution& convolution, int axis) {
  const AxisRule rule{.input_size = work.result_size[axis],
                      .output_size = work.source_size[axis],
                      .kernel = convolution.kernel[axis],
                      .stride = convolution.stride[axis],
                      .dilation = convolution.dilation[axis],
                      .pad_before = convolution.pad_before[axis]};
  return AxisMap::of(rule).transpose();
}

TableLayout all_weights(const AxisMap& map) {
  return {.map = map, .form = Weights::listed, .pitch = greater(map.max_taps(), 1)};
}

TableLayout table_contents(const Work& work, Path path, int axis, const Options& options) {
  const auto of_sum = [&](const WeightedSum& sum) -> TableLayout {
    const AxisMap& map = sum.maps[axis];
    const int64_t listed = options.listed_weights[axis];
    if (path != Path::general) return {.map = map, .form = Weights::edges, .pitch = 2};
    if (sum.is_copy() || options.unweighted) return {.map = map};
    if (listed > 0) return {.map = map, .form = Weights::listed, .pitch = listed};
    if (map.has_uniform_runs()) return {.map = map, .form = Weights::uniform, .pitch = 1};
    return all_weights(map);
  };
  return std::visit(Overloaded{[&](const WeightedSum& sum) {
                                 TableLayout layout = of_sum(sum);
                                 if (options.scaled_axis == axis) layout.scale = sum.scale;
                                 return layout;
                               },
                               [&](const Maximum& maximum) -> TableLayout {
                                 if (work.direction == Direction::forward)
                                   return {.map = maximum.windows[axis]};
                                 const AxisMap map = maximum.windows[axis].transpose();
                                 // Only whether a weight is 0 matters.
                                 if (map.rule.dilation > 1) return all_weights(map);
                                 return {.map = map, .form = Weights::uniform, .pitch = 1};
                               },
                               [&](const Convolution& convolution) -> TableLayout {
                                 return {.map = convolution_map(work, convolution, axis)};
                               },
                               [](const auto&) -> TableLayout {
                                 throw std::logic_error("this kind of work has no task tables");
                               }},
                    work.kind);
}

// Sizes a table, and places it at `end`, which it advances.
void fit(TableLayout& layout, int64_t weight_bytes, const Options& options, int64_t& end) {
  const AxisMap& map = layout.map;
  const int64_t budget = options.table_budget;
  const int64_t run_bytes = options.narrow_runs ? sizeof(Taps<int32_t>) : sizeof(Taps<int64_t>);
  if (layout.form == Weights::listed && layout.pitch * weight_bytes > budget) {
    layout.form = Weights::formula;
    layout.pitch = 1;
  }
  int64_t results = greater(budget / (run_bytes + layout.pitch * weight_bytes), 1);
  if (results > kPackBytes) results -= results % kPackBytes;  // Slabs then start at a pack.
  layout.results = lesser(results, map.result_size);

  // A stretched filter's normalizer costs too much to compute again for each of its taps.
  const bool stretched = map.rule.kind == AxisRule::Kind::filter && map.rule.filter.normalized &&
                         map.rule.filter.stretch > 1;
  if (map.transposed && stretched && layout.form != Weights::formula) {
    const bool all_fit = map.source_size * kNormalizerBytes <= budget;
    layout.normalizers = all_fit ? map.source_size : map.max_span(layout.results);
  }

  const auto place = [&end](int64_t bytes) {
    const int64_t start = end;
    end += round_up(bytes, kPackBytes);
    return start;
  };
  layout.runs_at = place(layout.results * run_bytes);
  layout.weights_at = place(layout.results * layout.pitch * weight_bytes);
  layout.normalizers_at = place(layout.normalizers * kNormalizerBytes);
  layout.formula_at = place(layout.form == Weights::formula ? sizeof(AxisMap) : 0);
}

bool needs_wide_indices(const Work& work) {
  int64_t largest = greater(work.source_elements(), work.result_elements());
  if (const auto* convolution = std::get_if<Convolution>(&work.kind)) {
    for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
      largest = std::max({largest, work.result_size[axis] + convolution->pad_before[axis],
                          convolution->stride[axis], convolution->dilation[axis]});
    }
  }
  return largest > kNarrowLimit;
}

using Extents5 = std::array<int64_t, 5>;

bool suits_narrow_body(const Strided& tensor, const Extents5& extents, int element_bytes) {
  int64_t reach = 0;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    const int64_t span =
        saturating_product(std::abs(tensor.strides[axis]), greater(extents[axis] - 1, 0));
    reach += lesser(span, kNarrowLimit + 1);
  }
  return reach <= kNarrowLimit &&
         reinterpret_cast<std::uintptr_t>(tensor.data) % element_bytes == 0;
}

Range normalized_sources(const TableLayout& layout, Range results) {
  if (layout.normalizers == 0) return {};
  if (layout.normalizers == layout.map.source_size) return {0, layout.normalizers};
  return layout.map.sources_of(results);
}

template <class Integer>
std::uint64_t integer_bits(double value) {
  using Limits = std::numeric_limits<Integer>;
  if (std::isnan(value)) return 0;
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  return static_cast<std::make_unsigned_t<Integer>>(
      static_cast<Integer>(std::rint(std::max(value, static_cast<double>(Limits::min())))));
}

}  // namespace

TaskSchedule::TaskSchedule(const Work& work, const Options& options)
    : work(work),
      path(options.fast_paths && !options.team ? path_of(work) : Path::general),
      team(options.team),
      wide(options.wide || options.team || needs_wide_indices(work)) {
  const int64_t weight_bytes = size_of(sum_dtype(work.dtype));
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
    layouts[axis] = table_contents(work, path, axis, options);
    fit(layouts[axis], weight_bytes, options, table_bytes);
    wide = wide || layouts[axis].form == Weights::formula;
  }
}

int64_t TaskSchedule::slabs() const {
  int64_t count = 1;
  for (const TableLayout& layout : layouts) {
    count *= ceil_divide(layout.map.result_size, layout.results);
  }
  return count;
}

Slab TaskSchedule::slab(int64_t index) const {
  Slab slab;
  for (int axis = kMaxSpatialAxes - 1; axis >= 0; --axis) {
    const int64_t size = layouts[axis].results;
    const int64_t pieces = ceil_divide(work.result_size[axis], size);
    const int64_t begin = index % pieces * size;
    slab[axis] = {begin, lesser(begin + size, work.result_size[axis])};
    index /= pieces;
  }
  return slab;
}

double TaskSchedule::mean_taps() const {
  double taps = 1;
  for (const TableLayout& layout : layouts) taps *= layout.map.mean_taps();
  if (const auto* convolution = std::get_if<Convolution>(&work.kind)) {
    taps *= static_cast<double>(work.source_channels) / static_cast<double>(convolution->groups);
  }
  return taps;
}

int64_t TaskSchedule::max_taps() const {
  int64_t taps = 1;
  for (const TableLayout& layout : layouts) {
    taps = saturating_product(taps, greater(layout.map.max_taps(), 1));
  }
  return taps;
}

std::vector<Fact> TaskSchedule::facts() const {
  return {{"path", std::string(name_of(path))},
          {"index_bits", int64_t{wide ? 64 : 32}},
          {"slabs", slabs()},
          {"table_bytes", table_bytes}};
}

bool TaskSchedule::is_wide_for(const Buffers& buffers) const {
  const auto extents = [](int64_t outer, int64_t inner, const Sizes& sizes) {
    return Extents5{outer, inner, sizes[0], sizes[1], sizes[2]};
  };
  const Extents5 source = extents(work.batch, work.source_channels, work.source_size);
  const Extents5 result = extents(work.batch, work.result_channels, work.result_size);
  const int bytes = size_of(work.dtype);

  const Extents5& indices = work.direction == Direction::forward ? result : source;
  bool narrow = !wide && suits_narrow_body(buffers.source, source, bytes) &&
                suits_narrow_body(buffers.result, result, bytes) &&
                suits_narrow_body(buffers.indices(), indices, sizeof(int64_t));
  if (const auto* convolution = std::get_if<Convolution>(&work.kind)) {
    const Extents5 weight = extents(
        work.source_channels, work.result_channels / convolution->groups, convolution->kernel);
    narrow = narrow && suits_narrow_body(buffers[kWeight], weight, bytes) &&
             suits_narrow_body(buffers[kBias], {1, work.result_channels, 1, 1, 1}, bytes);
  }
  return !narrow;
}

std::array<FillTables, 2> TaskSchedule::fills(int64_t slab_index, std::byte* tables,
                                              bool wide_indices) const {
  const Slab now = slab(slab_index);
  const Slab before = slab(greater(slab_index - 1, 0));
  std::array<FillTables, 2> passes;
  auto& [normalizers, results] = passes;
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
    if (slab_index > 0 && now[axis] == before[axis]) continue;
    const TableLayout& layout = layouts[axis];
    const Range normalized = normalized_sources(layout, now[axis]);
    results.writers[axis] = {
        .map = layout.map,
        .form = layout.form,
        .pitch = layout.pitch,
        .scale = layout.scale,
        .results = now[axis],
        .normalized = normalized,
        .runs = tables + layout.runs_at,
        .weights = tables + layout.weights_at,
        .normalizers = layout.normalizers == 0
                           ? nullptr
                           : reinterpret_cast<double*>(tables + layout.normalizers_at),
        .formula = reinterpret_cast<AxisMap*>(tables + layout.formula_at),
        .wide = wide_indices,
        .float64 = sum_dtype(work.dtype) == DType::float64};
    results.grid.of_axis[axis] = now[axis].size();
    if (slab_index == 0 || normalized != normalized_sources(layout, before[axis])) {
      normalizers.grid.of_axis[axis] = normalized.size();
    }
  }
  normalizers.writers = results.writers;
  normalizers.normalizers = true;
  return passes;
}

bool has_packs(const Strided& tensor, int axis, int lanes) {
  for (int other = 0; other < std::ssize(tensor.strides); ++other) {
    if (other != axis && tensor.strides[other] % lanes != 0) return false;
  }
  return tensor.strides[axis] == 1 &&
         reinterpret_cast<std::uintptr_t>(tensor.data) % kPackBytes == 0;
}

std::uint64_t bits_of(double value, DType dtype) {
  const auto single = static_cast<float>(value);
  switch (dtype) {
    case DType::float32:
    case DType::complex64:
      return same_bits<std::uint32_t>(single);
    case DType::float16:
      return narrow<Float16>(single).bits;
    case DType::bfloat16:
      return narrow<BFloat16>(single).bits;
    case DType::float64:
      return same_bits<std::uint64_t>(value);
    case DType::int8:
      return integer_bits<std::int8_t>(value);
    case DType::uint8:
      return integer_bits<std::uint8_t>(value);
    case DType::int16:
      return integer_bits<std::int16_t>(value);
    case DType::uint16:
      return integer_bits<std::uint16_t>(value);
    case DType::int32:
      return integer_bits<std::int32_t>(value);
    case DType::uint32:
      return integer_bits<std::uint32_t>(value);
    case DType::int64:
      return integer_bits<std::int64_t>(value);
    case DType::uint64:
      return integer_bits<std::uint64_t>(value);
    case DType::boolean:
      break;
  }
  return value != 0 ? 1 : 0;
}

}  // namespace tilefold::portable
