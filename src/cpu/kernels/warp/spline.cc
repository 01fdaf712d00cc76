#include "cpu/kernels/warp/spline.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <new>
#include <utility>

#include "cpu/engine/fetch_ahead.h"
#include "ops/elements.h"

namespace tilefold::cpu::warp {
namespace {

// The elements that the windows around the coordinates from `least` to `most` read.
Range window_hull(double least, double most, const Warping& warping, Range domain) {
  constexpr double kFar = 0x1p50;
  if (warping.reflects() && !(least > -kFar && most < kFar)) return domain;
  // One more on each side than the taps need, since the loops round coordinates differently.
  int64_t first = static_cast<int64_t>(std::floor(std::clamp(least, -kFar, kFar))) - 2;
  int64_t last = static_cast<int64_t>(std::floor(std::clamp(most, -kFar, kFar))) + 3;
  if (warping.reflects()) {
    const int64_t span = domain.end - (warping.border == Border::mirror ? 1 : 0);
    if (last - first >= span) return domain;
    const int64_t turns = floor_divide(first, span);
    first -= turns * span;
    last -= turns * span;
    if (last >= span) first = lesser(first, 2 * span - 1 - last);
    if (turns % 2 != 0) first = span - 1 - std::exchange(last, span - first);
  }
  return {clamped(first, domain.begin, domain.end - 1),
          clamped(last + 1, domain.begin + 1, domain.end)};
}

// Faulting in a large buffer a small page at a time takes longer than filtering it.
std::byte* allocate_coefficients(int64_t bytes) {
  constexpr int64_t kHugePage = int64_t{2} << 20;
  const int64_t alignment = bytes >= 2 * kHugePage ? kHugePage : 64;
  if (bytes > kMaxElements) throw std::bad_alloc();
  void* memory = std::aligned_alloc(alignment, round_up(bytes, alignment));
  if (memory == nullptr) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  if (alignment == kHugePage) madvise(memory, round_up(bytes, alignment), MADV_HUGEPAGE);
#endif
  return static_cast<std::byte*>(memory);
}

template <class Real>
void read_input_row(const WarpedArray& input, Target target, const std::byte* from, int64_t count,
                    Real* to) {
  const int64_t stride = input.tensor.strides[4];
  if (stride == 1 && input.dtype == sum_dtype(input.dtype)) {
    std::memcpy(to, from, count * sizeof(Real));
  } else if (input.dtype == DType::uint8) {
    for (int64_t x = 0; x < count; ++x) to[x] = std::to_integer<std::uint8_t>(from[x * stride]);
  } else if (target != Target::scalar) {
    Copier::widening(target, input.dtype)(from, to, {{count, stride, 1}});
  } else {
    const int64_t step = stride * size_of(input.dtype);
    for (int64_t x = 0; x < count; ++x)
      to[x] = static_cast<Real>(portable::read_real(from + x * step, input.dtype));
  }
}

template <class Real>
void write_input_row(const WarpedArray& input, const Real* from, int64_t count, std::byte* to) {
  const int64_t step = input.tensor.strides[4] * size_of(input.dtype);
  for (int64_t x = 0; x < count; ++x) portable::write_real(from[x], to + x * step, input.dtype);
}

// A part of the buffer that is copied to or from a line, whose rows have `kColumns` each.
template <class Real, int64_t kColumns>
struct Rows {
  Real* first;
  int64_t count;
  int64_t step;
  int64_t width;

  void copy_to(Real* line) const { copy(first, step, line, kColumns); }
  // What lies this far on arrives while the line is filtered.
  void prefetch(int64_t ahead) const {
    constexpr int64_t kLine = 64 / sizeof(Real);
    for (int64_t row = 0; row < count; row += kColumns == 1 ? kLine : 1) {
      for (int64_t x = 0; x < kColumns; x += kLine)
        prefetch_line(reinterpret_cast<std::uintptr_t>(first + row * step + x) +
                      ahead * sizeof(Real));
    }
  }
  void copy_from(const Real* line) const { copy(line, kColumns, first, step); }

  void copy(const Real* from, int64_t from_step, Real* to, int64_t to_step) const {
    if constexpr (kColumns == 1) {
      std::copy_n(from, count, to);
    } else if (width == kColumns) {
      for (int64_t row = 0; row < count; ++row)
        std::memcpy(to + row * to_step, from + row * from_step, kColumns * sizeof(Real));
    } else {
      for (int64_t row = 0; row < count; ++row)
        std::copy_n(from + row * from_step, width, to + row * to_step);
    }
  }
};

}  // namespace

Spline::Spline(const Pass& pass, Target target)
    : pass_(pass),
      target_(target),
      vector_sharpen_(target == Target::scalar ? nullptr
                                               : vector_primitives(target, DType::float32).sharpen),
      reach_(sum_dtype(pass.work.dtype) == DType::float64 ? 31 : 15),
      coefficients_(pass.array),
      inputs_(pass.array.held),
      stored_(pass.array.held) {
  const Warping& warping = pass.coordinates.warping();
  const auto [least, most] = pass.coordinates.bounds(pass.samples.begin);
  for (int axis = pass.coordinates.first_axis(); axis < kMaxSpatialAxes; ++axis) {
    // Reflected coefficients are those of the reflected input. Others settle within the reach.
    Range& domain = coefficients_.domain[axis];
    if (!warping.reflects()) domain = {-reach_, domain.end + reach_};
    const Range hull = window_hull(least[axis], most[axis], warping, domain);
    const Range held = pass.array.held[axis];
    const Range read{clamped(hull.begin, held.begin - reach_, held.end + reach_ - 1),
                     clamped(hull.end, held.begin - reach_ + 1, held.end + reach_)};
    const Range inputs{clamped(read.begin - reach_, held.begin, held.end - 1),
                       clamped(read.end + reach_, held.begin + 1, held.end)};
    coefficients_.held[axis] = read;
    inputs_[axis] = inputs;
    // The width is filtered on the way in.
    stored_[axis] =
        axis == 2 ? read : Range{lesser(read.begin, inputs.begin), greater(read.end, inputs.end)};
  }
  coefficients_.dtype = sum_dtype(pass.work.dtype);
  const int64_t bytes = size_of(coefficients_.dtype);
  // An odd number of cache lines keeps the rows of a column in different sets of the cache.
  const int64_t row = (ceil_divide(stored_[2].size(), 16) | 1) * 16;
  const int64_t layer = saturating_product(row, stored_[1].size() | 1);
  const int64_t plane = saturating_product(layer, stored_[0].size());
  memory_.reset(allocate_coefficients(saturating_product(plane, pass.channels() * bytes)));
  buffer_ = {memory_.get(), {0, plane, layer, row, 1}};
  const WarpBox& held = coefficients_.held;
  const Sizes first{held[0].begin - stored_[0].begin, held[1].begin - stored_[1].begin, 0};
  coefficients_.tensor = {portable::address_in(buffer_, bytes, 0, 0, first), buffer_.strides};
}

std::optional<int64_t> Spline::source_of(int axis, int64_t index) const {
  const Warping& warping = pass_.coordinates.warping();
  const int64_t size = pass_.array.domain[axis].end;
  if (index < 0 || index >= size) {
    if (warping.border == Border::constant) return std::nullopt;
    const int64_t repeated = warping.border == Border::reflect ? 1 : 0;
    if (const int64_t period = 2 * (size - 1 + repeated); warping.reflects() && period > 0) {
      index -= floor_divide(index, period) * period;
      if (index >= size) index = period - repeated - index;
    }
  }
  return clamped(index, inputs_[axis].begin, inputs_[axis].end - 1);
}

// In place, from `length` rows of `width` to the first `length - 2 * reach_`.
template <class Real>
void Spline::sharpen(Real* line, int64_t length, int64_t width) const {
  double pole = std::sqrt(3.0) - 2;
  for (int64_t apart = 1; apart <= reach_; apart *= 2, pole *= pole) {
    length -= 2 * apart;
    const auto side = static_cast<Real>(pole / ((1 + pole) * (1 + pole)));
    const Real middle = 1 - 2 * side;
    const int64_t step = apart * width;
    if constexpr (std::is_same_v<Real, float>) {
      if (vector_sharpen_ != nullptr) {
        vector_sharpen_(line, length * width, step, middle, side);
        continue;
      }
    }
    for (int64_t at = 0; at < length * width; ++at)
      line[at] = middle * line[at + step] + side * (line[at] + line[at + 2 * step]);
  }
}

// The rows of a line that lie outside the input, and the rows that they repeat.
std::vector<Spline::Repeat> Spline::margins_of(int axis) const {
  const Range read = coefficients_.held[axis];
  const int64_t start = read.begin - reach_;
  std::vector<Repeat> margins;
  for (const Range side :
       {Range{start, inputs_[axis].begin}, Range{inputs_[axis].end, read.end + reach_}}) {
    for (int64_t index = side.begin; index < side.end; ++index) {
      const std::optional<int64_t> source = source_of(axis, index);
      margins.push_back({index - start, source ? *source - start : -1});
    }
  }
  return margins;
}

// A *line* has `kColumns` for each index from `reach_` before the coefficients to as many after. A
// task is one row for the width, and for another axis a bundle of adjacent columns.
template <class Real, int64_t kColumns>
void Spline::filter_axis(int axis, bool is_adjoint) {
  const WarpBox& held = coefficients_.held;
  const Range inputs = inputs_[axis];
  const int64_t length = held[axis].size() + 2 * reach_;
  const std::vector<Repeat> margins = margins_of(axis);
  // The later axes are filtered already, and the earlier not yet.
  WarpBox lines{
      inputs_[0], axis == 0 ? held[1] : inputs_[1], {0, ceil_divide(held[2].size(), kColumns)}};
  lines[axis] = {0, 1};
  const int64_t count = volume_of(lines);
  const auto fill = static_cast<Real>(pass_.coordinates.warping().fill);
  const int64_t step = buffer_.strides[2 + axis];
  const WarpedArray& input = pass_.array;
  // In Fortran order, a row shares its cache lines with the same row of the next layers.
  const bool goes_by_depth = axis == 2 && std::abs(input.tensor.strides[2]) == 1;

  parallel_for(pass_.channels() * count, pass_.cores, pass_.options, [&](Range tasks) {
    constexpr int64_t kSlack = 32;  // For aligning it, and for a last vector.
    std::vector<Real> memory((length + 2 * reach_) * kColumns + kSlack);
    const auto skipped = -reinterpret_cast<std::uintptr_t>(memory.data()) % 64 / sizeof(Real);
    Real* const line = &memory[skipped];
    Real* const inside = line + (inputs.begin - held[axis].begin + reach_) * kColumns;
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const int64_t channel = task / count;
      Sizes index = index_in(lines, task % count);
      if (goes_by_depth) {
        const int64_t layers = lines[0].size();
        index = {lines[0].begin + task % count % layers, lines[1].begin + task % count / layers, 0};
      }
      const auto stored_at = [&](int64_t along) {
        Sizes place{index[0] - stored_[0].begin, index[1] - stored_[1].begin, index[2] * kColumns};
        place[axis] = along - stored_[axis].begin;
        return reinterpret_cast<Real*>(
            portable::address_in(buffer_, sizeof(Real), 0, channel, place));
      };
      const auto input_row = [&] {
        return portable::address_in(input.tensor, size_of(input.dtype), pass_.samples.begin,
                                    channel,
                                    {index[0] - input.held[0].begin, index[1] - input.held[1].begin,
                                     inputs.begin - input.held[2].begin});
      };
      const int64_t width = lesser(kColumns, held[2].size() - index[2] * kColumns);
      const Rows<Real, kColumns> coefficients{stored_at(held[axis].begin), held[axis].size(), step,
                                              width};
      const Rows<Real, kColumns> unfiltered{axis == 2 ? nullptr : stored_at(inputs.begin),
                                            inputs.size(), step, width};
      if (is_adjoint) {
        std::ranges::fill(memory, 0);
        coefficients.copy_to(line + 2 * reach_ * kColumns);
        sharpen(line, length + 2 * reach_, kColumns);
        for (const auto [row, source] : margins) {
          for (int64_t x = 0; source >= 0 && x < kColumns; ++x)
            line[source * kColumns + x] += line[row * kColumns + x];
        }
        axis == 2 ? write_input_row(input, inside, inputs.size(), input_row())
                  : unfiltered.copy_from(inside);
        continue;
      }
      axis == 2 ? read_input_row(input, target_, input_row(), inputs.size(), inside)
                : unfiltered.copy_to(inside);
      for (const auto [row, source] : margins) {
        if (source < 0) std::fill_n(line + row * kColumns, kColumns, fill);
        if (source >= 0) std::copy_n(line + source * kColumns, kColumns, line + row * kColumns);
      }
      if (axis == 2) {
        const int64_t bytes = size_of(input.dtype);
        const std::byte* const row = input_row();
        for (int64_t at = 0; at < inputs.size() * bytes; at += 64)
          prefetch_near(row, 2 * input.tensor.strides[3] * bytes + at);
        coefficients.prefetch(2 * buffer_.strides[goes_by_depth ? 2 : 3]);
      } else {
        unfiltered.prefetch(kColumns);
      }
      sharpen(line, length, kColumns);
      coefficients.copy_from(line);
    }
  });
}

void Spline::filter(int axis, bool is_adjoint) {
  if (coefficients_.dtype == DType::float64) {
    axis == 2 ? filter_axis<double, 1>(axis, is_adjoint)
              : filter_axis<double, 16>(axis, is_adjoint);
  } else {
    axis == 2 ? filter_axis<float, 1>(axis, is_adjoint) : filter_axis<float, 32>(axis, is_adjoint);
  }
}

void Spline::compute() {
  for (int axis = 2; axis >= pass_.coordinates.first_axis(); --axis) filter(axis, false);
}

void Spline::write_gradient() {
  clear_planes(pass_.array, pass_.samples.begin, {0, pass_.channels()});
  for (int axis = pass_.coordinates.first_axis(); axis <= 2; ++axis) filter(axis, true);
}

}  // namespace tilefold::cpu::warp
