#include "cpu/kernels/resample/schedule.h"

#include <algorithm>
#include <string_view>

namespace tilefold::cpu {
namespace {

bool is_transposition(const Pass& pass) {
  return pass.kind == Pass::Kind::transpose_in || pass.kind == Pass::Kind::transpose_out;
}

}  // namespace

int64_t partials_after(int stage, int64_t taps) {
  int64_t partials = ceil_divide(taps, kLeafTaps);
  for (; stage > 0; --stage) partials = ceil_divide(partials, kTreeTaps);
  return partials;
}

int stages_for(int64_t taps) {
  int stage = 0;
  while (partials_after(stage, taps) > 1) ++stage;
  return stage + 1;
}

const Pass* Schedule::pass_over(int axis) const {
  for (const Pass& pass : *this) {
    if (!is_transposition(pass) && pass.outer <= axis && axis <= pass.inner) return &pass;
  }
  return nullptr;
}

int64_t Slicing::at_once(const TileSize& sources) const {
  int64_t slice = 1;
  for (int inner = axis + 1; inner <= kChannels; ++inner)
    slice = saturating_product(slice, sources[inner]);
  const int64_t most = lesser(greater(elements / greater(slice, 1), 1), sources[axis]);
  return axis == kWidth && most > 0 ? ceil_divide(sources[axis], ceil_divide(sources[axis], most))
                                    : most;
}

Slicing Schedule::slicing(const Frame& frame) const {
  if (transposes()) return {};
  const auto passes_before = [&](int axis) { return static_cast<int>(pass_over(axis) - begin()); };
  const Axis& depth = frame.axis(kDepth);
  if ((depth.max_taps() > kLeafTaps || depth.can_slide()) && passes_before(kDepth) > 1)
    return {passes_before(kDepth)};
  if (passes_before(kWidth) < 2 || passes_[1].stage == 0) return {};
  constexpr int64_t kMostPartials = int64_t{1} << 17;
  constexpr int64_t kShortestRun = 512;
  const int64_t partials = partials_after(0, frame.axis(passes_[0].inner).max_taps());
  const int64_t run = greater(kMostPartials / partials, kShortestRun);
  const bool is_wide = saturating_product(frame.axis(kWidth).source_size(), frame.channels) > run;
  return is_wide ? Slicing{passes_before(kWidth), kWidth, run} : Slicing{};
}

std::string Schedule::to_string() const {
  constexpr std::array<std::string_view, 10> kNames{
      "combine", "permute", "dot",     "fill",      "slide",
      "ladder",  "gather",  "stencil", "transpose", "transpose back"};
  constexpr std::string_view kAxisLetters = " DHW";
  std::string text;
  for (const Pass& pass : *this) {
    if (!text.empty()) text += ", ";
    text += kNames[static_cast<size_t>(pass.kind)];
    if (is_transposition(pass)) continue;
    text += ' ';
    text += kAxisLetters.substr(pass.outer, pass.inner - pass.outer + 1);
  }
  return text;
}

TileSize extent_after(const Pass& pass, const Frame& frame, TileSize before, const TileSize& tile,
                      int64_t lanes) {
  if (pass.kind == Pass::Kind::transpose_out) return tile;
  if (pass.kind == Pass::Kind::transpose_in) {
    before[kChannels] *= (before[kPlanes] + lanes - 1) & -lanes;
    before[kPlanes] = 1;
    return before;
  }
  for (int axis = pass.outer; axis <= pass.inner; ++axis) before[axis] = tile[axis];
  if (pass.kind == Pass::Kind::combine) {
    // The search starts from a whole axis, whose partial sums can be too many to count.
    const int64_t partials = partials_after(pass.stage, frame.axis(pass.inner).max_taps());
    before[pass.inner] = lesser(saturating_product(before[pass.inner], partials), kMaxElements);
  }
  return before;
}

int64_t slide_group_limit(const Axis& axis, int64_t results) {
  // A larger group is split, and each part walks its taps again.
  constexpr double kLargestGroup = 2048;
  const double around_a_cut = static_cast<double>(axis.max_taps()) / axis.sources_per_result() + 1;
  return lesser(static_cast<int64_t>(std::min(around_a_cut, kLargestGroup)), results);
}

int64_t ladder_line(const Axis& axis, int64_t results) {
  const AxisRule& rule = axis.map().rule;
  return (results - 1) * (axis.map().transposed ? 1 : rule.stride) +
         (rule.kernel - 1) * rule.dilation + 1;
}

int64_t workspace_bytes(const Pass& pass, const Frame& frame, const TileSize& tile, int64_t lanes) {
  if (!pass.slides()) return 0;
  const Axis& axis = frame.axis(pass.inner);
  if (pass.kind == Pass::Kind::slide) {
    const int64_t arrays = frame.reducer == Reducer::indexed_maximum ? 2 : 1;
    return slide_group_limit(axis, tile[pass.inner]) * kSlideVectors * arrays * lanes *
           frame.lane_bytes();
  }
  const int64_t line = saturating_product(ladder_line(axis, tile[kWidth]), frame.channels);
  return 2 * ladder_half(lesser(line, kMaxElements)) * frame.lane_bytes();
}

TileSize least_piece(const Pass& first, TileSize sources) {
  if (is_transposition(first)) return sources;
  for (int axis = kPlanes; axis < first.outer; ++axis) sources[axis] = lesser(sources[axis], 1);
  int64_t run = 64;  // Fills the vectors of a strip.
  for (int axis = kChannels; axis > first.inner && first.has_lanes_inside(); --axis) {
    sources[axis] = lesser(sources[axis], run);
    run = ceil_divide(run, greater(sources[axis], 1));
  }
  return sources;
}

int64_t rows_per_group(const Frame& frame, int64_t row_length, bool rows_are_whole, int64_t lanes) {
  // An index counts from the start of its row, which a lane of a group does not know.
  if (!rows_are_whole || frame.reducer == Reducer::indexed_maximum) return 1;
  int64_t rows = 1;
  const auto wastes_much = [&](int64_t length) { return (-length & (lanes - 1)) * 6 > length; };
  while (wastes_much(rows * row_length)) ++rows;
  return rows;
}

}  // namespace tilefold::cpu
