#include "cpu/kernels/warp/separable.h"

#include <algorithm>
#include <cmath>

#include "cpu/policy.h"

namespace tilefold::cpu::warp {

// The coordinate along one axis of the input: `slope * p + shift`, for p along one of the result.
struct AxisLine {
  int result_axis = 0;
  double slope = 1;
  double shift = 0;

  // The p, of `results`, whose coordinates lie from `low` to `high`.
  Range within(double low, double high, int64_t results) const {
    const double one = (low - shift) / slope;
    const double other = (high - shift) / slope;
    const auto index = [&](double place) {
      return static_cast<int64_t>(std::clamp(place, 0.0, real(results)));
    };
    return {index(std::ceil(std::min(one, other))), index(std::floor(std::max(one, other)) + 1)};
  }
};

namespace {

// For a chunk, both p and the coordinate count from its own origins.
std::optional<std::array<AxisLine, 3>> lines_of(const WarpMatrix& matrix, const Pass& pass) {
  if (!matrix.is_affine()) return std::nullopt;
  const Warping& warping = pass.coordinates.warping();
  std::array<AxisLine, 3> lines;
  std::array<bool, 3> is_taken{};
  for (int axis = pass.coordinates.first_axis(); axis < kMaxSpatialAxes; ++axis) {
    const auto& row = matrix.rows[axis];
    if (std::count(row.begin(), row.begin() + 3, 0.0) != 2) return std::nullopt;
    const int along = row[0] != 0 ? 0 : row[1] != 0 ? 1 : 2;
    const double slope = row[along];
    const bool is_moderate =
        std::abs(slope) > 1e-4 && std::abs(slope) < 1e4 && std::abs(row[3]) < 1e9;
    if (!is_moderate || std::exchange(is_taken[along], true)) return std::nullopt;
    lines[axis] = {
        along, slope,
        row[3] + slope * real(warping.output_origin[along]) - real(warping.input_origin[axis])};
  }
  return lines;
}

// Whether the maps can leave out the taps beyond the input, in place of repeating its edge.
bool has_zeros_outside(const Warping& warping) {
  return warping.border == Border::constant && warping.fill == 0 &&
         warping.filter != Warping::Filter::nearest;
}

// For the `results` that it computes, in the order in which the coordinate rises. Its coordinates
// have the bits of the blocks', so that the same taps have a weight of 0.
AxisMap map_of(const Pass& pass, const WarpMatrix& matrix, int axis, int result_axis,
               Range results) {
  const Warping& warping = pass.coordinates.warping();
  const double slope = matrix.rows[axis][result_axis];
  const int64_t origin = warping.output_origin[result_axis];
  const Coordinates coordinates{
      .rule = Coordinates::Rule::warp,
      .is_fused = result_axis == 2,
      .is_wide = portable::is_wide(warping, pass.work.dtype),
      .offset = slope > 0 ? origin + results.begin : 1 - origin - results.end,
      .slope = std::abs(slope),
      .shift = matrix.rows[axis][3],
      .origin = warping.input_origin[axis]};
  const int64_t inputs = pass.work.source_size[axis];
  const bool is_in_place =
      coordinates.slope == 1 && coordinates.shift == real(coordinates.origin - coordinates.offset);
  if (inputs == results.size() && is_in_place) return AxisMap::identity(inputs);
  AxisRule rule{.kind = AxisRule::Kind::filter,
                .input_size = inputs,
                .output_size = results.size(),
                .coordinates = coordinates};
  if (warping.filter == Warping::Filter::nearest) {
    rule.kind = AxisRule::Kind::nearest;
    rule.rounding = AxisRule::Rounding::half_up;
  } else if (warping.filter == Warping::Filter::cubic) {
    rule.filter.curve = Filter::Curve::cubic;
  }
  rule.filter.drops_outside = has_zeros_outside(warping);
  return AxisMap::of(rule);
}

std::vector<WarpBox> shell_around(const WarpBox& inside, WarpBox box) {
  std::vector<WarpBox> shell;
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis) {
    for (const Range side :
         {Range{box[axis].begin, inside[axis].begin}, Range{inside[axis].end, box[axis].end}}) {
      if (side.size() > 0) shell.emplace_back(box)[axis] = side;
    }
    box[axis] = inside[axis];
  }
  return shell;
}

}  // namespace

struct Separable::Resize {
  WarpMatrix matrix;
  std::array<AxisLine, 3> lines;
  WarpBox computed;  // By the maps.
  WarpBox right;     // The part of that which the maps' border leaves right.
  std::shared_ptr<const Kernel> kernel;
};

bool Separable::may_serve(const Work& work) {
  // For less, planning a matrix that is new each time costs more than the maps save.
  constexpr int64_t kLeastResults = int64_t{1} << 18;
  using enum Warping::Filter;
  const auto& warping = std::get<Warping>(work.kind);
  return work.direction == Direction::forward && !warping.has_grid && !warping.has_displacement() &&
         (work.batch == 1 || !warping.batched_matrix) && warping.filter != spline &&
         warping.filter != vote && product(work.result_size) >= kLeastResults;
}

std::shared_ptr<const Separable::Resize> Separable::plan_resize(const Pass& pass,
                                                                const WarpMatrix& matrix) const {
  const auto lines = lines_of(matrix, pass);
  if (!lines) return nullptr;
  const Warping& warping = pass.coordinates.warping();
  Resize resize{matrix, *lines, pass.box, pass.box, nullptr};
  Work work = pass.work;
  WeightedSum sum;
  for (int axis = pass.coordinates.first_axis(); axis < kMaxSpatialAxes; ++axis) {
    const AxisLine& line = resize.lines[axis];
    const int64_t inputs = work.source_size[axis];
    const int64_t results = warping.output_size[line.result_axis];
    // A map's time grows with the distance of a coordinate from the input.
    constexpr double kFarthest = 32;
    const double margin = warping.border == Border::edge || has_zeros_outside(warping) ? -kFarthest
                          : warping.filter == Warping::Filter::cubic                   ? 1
                                                                                       : 0;
    if (2 * margin > real(inputs - 1)) return nullptr;
    const Range right = line.within(margin, real(inputs - 1) - margin, results);
    if (right.size() <= 0) return nullptr;
    // Whole rows are written fastest.
    const Range near = line.within(-kFarthest, real(inputs - 1) + kFarthest, results);
    const Range computed = near.size() == results ? near : right;
    resize.right[line.result_axis] = right;
    resize.computed[line.result_axis] = computed;
    sum.maps[axis] = map_of(pass, matrix, axis, line.result_axis, computed);
    work.result_size[axis] = computed.size();
  }
  work.kind = sum;
  resize.kernel = kBackend.decide({problem_, work, platform_}, {}).admitted.kernel;
  return std::make_shared<Resize>(std::move(resize));
}

std::optional<std::vector<WarpBox>> Separable::run(const Pass& pass) const {
  const WarpMatrix matrix = pass.coordinates.matrix(0);
  if (!lines_of(matrix, pass)) return std::nullopt;
  std::shared_ptr<const Resize> resize = latest();
  if (!resize || resize->matrix.rows != matrix.rows) {
    resize = plan_resize(pass, matrix);
    if (!resize) return std::nullopt;
    const std::scoped_lock lock(mutex_);
    latest_ = resize;
  }
  const Strided& result = pass.buffers.result;
  Buffers buffers{.source = pass.buffers.source, .result = result};
  for (int axis = pass.coordinates.first_axis(); axis < kMaxSpatialAxes; ++axis) {
    const AxisLine& line = resize->lines[axis];
    const Range computed = resize->computed[line.result_axis];
    const int64_t stride = result.strides[2 + line.result_axis];
    buffers.result.data +=
        (line.slope > 0 ? computed.begin : computed.end - 1) * stride * size_of(pass.work.dtype);
    buffers.result.strides[2 + axis] = computed.size() == 1 ? 0 : line.slope > 0 ? stride : -stride;
  }
  resize->kernel->run(buffers, pass.options);
  return shell_around(resize->right, pass.box);
}

int64_t Separable::table_bytes() const {
  const auto resize = latest();
  return resize ? resize->kernel->table_bytes() : 0;
}

std::shared_ptr<const Separable::Resize> Separable::latest() const {
  const std::scoped_lock lock(mutex_);
  return latest_;
}

}  // namespace tilefold::cpu::warp
