#include "cpu/resample/cost.h"

#include <algorithm>
#include <cmath>

#include "plan/policy.h"

namespace tilefold::cpu {
namespace {

double real(int64_t value) { return static_cast<double>(value); }

double elements(const TileSize& extent, int first = kPlanes, int last = kChannels) {
  double count = 1;
  for (int axis = first; axis <= last; ++axis) count *= real(extent[axis]);
  return count;
}

int64_t whole(double value) { return static_cast<int64_t>(std::min(value, 0x1p60)); }

TileSize sources_for(const Frame& frame, const TileSize& tile) {
  TileSize sources = tile;
  for (int axis = kDepth; axis <= kWidth; ++axis) sources[axis] = frame.axis(axis).span(tile[axis]);
  return sources;
}

// How many separate stretches of memory a box of a tensor is.
double segments(const TileSize& box, const TileSize& extent) {
  int axis = kChannels;
  while (axis > kPlanes && box[axis] == extent[axis]) --axis;
  return elements(box, kPlanes, axis - 1);
}

// Cycles for one pass over one tile, from what it reads to what it writes.
class PassPricer {
 public:
  PassPricer(const Frame& frame, const Pass& pass, const TileSize& before, const TileSize& after,
             int64_t lanes)
      : frame_(frame), pass_(pass), before_(before), after_(after), lanes_(real(lanes)) {}

  double cycles() const {
    if (pass_.kind == Pass::Kind::combine) return combine();
    if (pass_.kind == Pass::Kind::permute) return permute();
    if (pass_.kind == Pass::Kind::dot) return dot();
    if (pass_.kind == Pass::Kind::fill) return fill();
    const TileSize& planar = pass_.kind == Pass::Kind::transpose_in ? before_ : after_;
    return vectors(real(planar[kPlanes])) * vectors(elements(planar, kDepth)) * (5.5 * lanes_ + 10);
  }

  // The permutes of one row, which are also the size of its program.
  double terms_per_vector() const {
    const double results = elements(after_, pass_.outer);
    const double ratio = elements(before_, pass_.outer) / results;
    double windows = std::max(1.0, std::min(ratio, 2 * lanes_) / 2 + (ratio > 1.9 ? 0.1 : 0));
    // Where a vector of results passes from one row to the next, its sources jump.
    if (pass_.outer < kWidth && elements(before_, kWidth) > lanes_) {
      windows = std::max(windows, 1 + std::min(lanes_ / elements(after_, kWidth), 2.0));
    }
    return taps() * std::min(windows, lanes_);
  }

 private:
  double vectors(double length) const { return std::ceil(length / lanes_); }

  double taps() const {
    if (pass_.stage > 0) return real(before_[pass_.inner]) / real(after_[pass_.inner]);
    double taps = 1;
    for (int axis = pass_.outer; axis <= pass_.inner; ++axis) taps *= frame_.axis(axis).mean_taps();
    if (pass_.kind != Pass::Kind::combine) return taps;
    return taps / real(partials_after(0, frame_.axis(pass_.inner).max_taps()));
  }

  // A maximum takes more operations a tap than a sum, and more again with indices.
  double operation() const {
    if (frame_.reducer == Reducer::indexed_maximum) return 2.5;
    return frame_.reducer == Reducer::maximum ? 0.7 : 0;
  }

  double combine() const {
    const double run = vectors(elements(after_, pass_.inner + 1));
    const double lines = elements(after_, kPlanes, pass_.inner);
    const double repeats = elements(after_, kPlanes, pass_.outer - 1);
    const double alone = repeats >= 4 && run < 8 ? 0 : std::fmod(run, 4);
    const double together = (1.3 + operation()) * taps() + 2.5;
    const double calls = elements(after_, pass_.outer, pass_.inner - 1);
    return lines * ((run - alone) * together + alone * (together + 1.2 * taps() + 4)) + calls * 50;
  }

  double permute() const {
    const auto length = whole(elements(after_, pass_.outer));
    const bool is_whole = after_[kWidth] == frame_.axis(kWidth).result_size();
    const double group = real(rows_per_group(frame_, length, is_whole, whole(lanes_)));
    const double groups = std::ceil(elements(after_, kPlanes, pass_.outer - 1) / group);
    const double alone = std::fmod(groups, 4);
    const double each = (1.8 + operation()) * terms_per_vector() + 2.5;
    return (groups + alone) * vectors(real(length) * group) * each;
  }

  double dot() const {
    const double per_vector = frame_.reducer == Reducer::indexed_maximum ? 3 : 1.3;
    const double per_window = frame_.reducer == Reducer::indexed_maximum ? 40 : 12;
    return elements(after_) * (vectors(taps()) * per_vector + per_window);
  }

  double fill() const {
    const Axis& axis = frame_.axis(kWidth);
    const double results = elements(after_);
    const double breaks = axis.sources_per_result() * (axis.max_taps() > 1 ? 2 : 1);
    const bool has_runs = axis.mean_taps() < 1.5 || axis.has_uniform_runs();
    const double runs = std::max(results * (has_runs ? std::min(breaks, 1.0) : 1),
                                 elements(after_, kPlanes, kHeight));
    return runs * (2 * taps() + 7) + results / lanes_ * 2;
  }

  const Frame& frame_;
  const Pass& pass_;
  const TileSize& before_;
  const TileSize& after_;
  double lanes_;
};

}  // namespace

Machine::Machine(const Platform& platform)
    : target(target_of(platform)),
      cores(integer_figure(platform, "cores")),
      l1_bytes(integer_figure(platform, "l1_bytes")),
      l2_bytes(integer_figure(platform, "l2_bytes")) {
  if (l1_bytes == 0) l1_bytes = int64_t{32} << 10;
  if (l2_bytes == 0) l2_bytes = int64_t{512} << 10;
}

Footprint footprint_of(const Frame& frame, const Schedule& schedule, const TileSize& tile,
                       int64_t lanes) {
  const bool indexed = frame.reducer == Reducer::indexed_maximum;
  TileSize extent = sources_for(frame, tile);
  const double sources = elements(extent);
  std::array<double, 2> between{};
  double table_taps = 0;
  for (int index = 0; index < schedule.size(); ++index) {
    const Pass& pass = schedule[index];
    extent = extent_after(pass, frame, extent, tile, lanes);
    if (index + 1 < schedule.size())
      between[index % 2] = std::max(between[index % 2], elements(extent));
    double flattened = real(frame.channels);
    for (int axis = pass.outer; axis <= pass.inner; ++axis) {
      const Axis& along = frame.axis(axis);
      const bool one_weight =
          pass.kind == Pass::Kind::dot && along.step() == 1 && along.has_uniform_runs();
      const double listed =
          one_weight ? 1
                     : along.mean_taps() * real(pass.kind == Pass::Kind::dot ? along.step() : 1);
      const double taps = real(tile[axis]) * (listed + 1);
      flattened *= taps;
      table_taps = std::max(table_taps, pass.kind == Pass::Kind::permute ? flattened : taps);
    }
  }
  return {.scratch_bytes =
              whole((between[0] + between[1]) * real(frame.carried_bytes()) * (indexed ? 2 : 1)),
          .source_bytes = whole(sources * real(frame.source_bytes())),
          .result_bytes = whole(elements(tile) * real(frame.result_bytes() + (indexed ? 8 : 0))),
          .table_taps = whole(table_taps)};
}

Cost cost_of(const Frame& frame, const Schedule& schedule, const TileSize& tile, int64_t lanes,
             const Machine& machine) {
  const Footprint footprint = footprint_of(frame, schedule, tile, lanes);
  const TileSize sources = sources_for(frame, tile);
  // Cycles for a vector that is written to scratch and read back.
  const double spill = footprint.scratch_bytes > machine.l2_bytes / 2 ? 12
                       : footprint.scratch_bytes > machine.l1_bytes   ? 3
                                                                      : 0;
  double compute = 0;
  double cache = 0;
  TileSize before = sources;
  for (const Pass& pass : schedule) {
    const TileSize after = extent_after(pass, frame, before, tile, lanes);
    const PassPricer pricer(frame, pass, before, after, lanes);
    compute += pricer.cycles();
    if (&pass + 1 != schedule.end()) cache += spill * elements(after) / real(lanes);
    if (pass.kind == Pass::Kind::permute && pass.outer < kWidth) {
      const double terms = pricer.terms_per_vector() / real(lanes);
      const bool program_spills =
          terms * elements(after, pass.outer) * 128 > real(machine.l1_bytes);
      if (program_spills) cache += terms * elements(after);
    }
    before = after;
  }

  const double tiles = elements(frame.result_extent()) / elements(tile);
  const double read = tiles * real(footprint.source_bytes);
  const double fresh = std::min(read, elements(frame.source_extent()) * real(frame.source_bytes()));
  constexpr double kHaloBytesPerCycle = 32;
  constexpr double kSegmentCycles = 40;  // Until the prefetcher has found the next stretch.
  const double memory =
      (fresh + tiles * real(footprint.result_bytes)) / kMemoryBytesPerCycle +
      (read - fresh) / kHaloBytesPerCycle +
      tiles * kSegmentCycles *
          (segments(sources, frame.source_extent()) + segments(tile, frame.result_extent()));
  return {.memory_ns = memory * kNsPerCycle,
          .compute_ns = tiles * compute * kNsPerCycle,
          .cache_ns = tiles * cache * kNsPerCycle,
          .overhead_ns = tiles * (300 + 150 * schedule.size()) * kNsPerCycle};
}

}  // namespace tilefold::cpu
