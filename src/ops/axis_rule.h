// The forward formulas: which inputs an output reads on one axis, and with what weights.
//
// Borders are folded in here: every tap lies inside [0, input_size), so no kernel clamps. The
// rules are plain data and compile for the device, where CUDA plans fill their tables.
#pragma once

#include <cmath>
#include <cstdint>

#include "ops/coordinates.h"
#include "ops/integers.h"

namespace tilefold {

// The taps `first`, `first + step`, ... of one output. The step belongs to the whole axis.
struct Run {
  int64_t first;
  int64_t count;
};

// Inputs in [low, high).
struct Hull {
  int64_t low;
  int64_t high;
};

struct Filter {
  enum class Curve : std::uint8_t { triangle, cubic, lanczos, spline };
  Curve curve = Curve::triangle;
  double cubic_coefficient = -0.75;
  double stretch = 1;          // Antialiasing widens the curve by this factor.
  bool drops_outside = false;  // Otherwise taps beyond the border read the border.
  bool normalized = false;
  std::uint8_t spline_radius = 0;  // That curve never ends, so it is cut here.

  TILEFOLD_HOST_DEVICE double support() const {
    switch (curve) {
      case Curve::triangle:
        return stretch;
      case Curve::cubic:
        return stretch * 2;
      case Curve::lanczos:
        return stretch * 3;
      case Curve::spline:
        return spline_radius;
    }
    __builtin_unreachable();
  }

  TILEFOLD_HOST_DEVICE double at(double offset) const {
    const double v = fabs(offset) / stretch;
    // Exactly, so that no infinity leaks through. A triangle is so by itself.
    if (curve != Curve::triangle && v == floor(v)) return v == 0 ? 1 : 0;
    switch (curve) {
      case Curve::triangle:
        return v < 1 ? 1 - v : 0;
      case Curve::cubic: {
        const double a = cubic_coefficient;
        if (v < 1) return ((a + 2) * v - (a + 3)) * v * v + 1;
        return v < 2 ? a * (v - 1) * (v - 2) * (v - 2) : 0;
      }
      case Curve::lanczos: {
        const double angle = 3.14159265358979323846 * v;
        return v < 3 ? 3 * sin(angle) * sin(angle / 3) / (angle * angle) : 0;
      }
      case Curve::spline:
        return v < spline_radius ? cardinal_spline(v) : 0;
    }
    __builtin_unreachable();
  }

  // The sum over k of sqrt(3) * z^|k| * B(v - k), where B is the cubic B-spline and z = sqrt(3)
  // - 2. It is the spline through a single 1 among zeros, so SciPy's prefilter is part of it. Only
  // the four k around v count.
  TILEFOLD_HOST_DEVICE static double cardinal_spline(double v) {
    const double root = 1.7320508075688772935;
    const double z = root - 2;
    const double t = v - floor(v);
    const double s = 1 - t;
    double power = 1;  // z^floor(v)
    for (int k = 1; k <= v; ++k) power *= z;
    return root * power / 6 *
           ((v < 1 ? z : 1 / z) * s * s * s + (4 - 3 * t * t * (1 + s)) +
            z * (4 - 3 * s * s * (1 + t)) + z * z * t * t * t);
  }
};

struct AxisRule {
  enum class Kind : std::uint8_t {
    window,    // `kernel` taps from output * stride - pad_before
    adaptive,  // [floor(o * I / O), ceil((o + 1) * I / O))
    nearest,   // the one input nearest to `coordinates`, by `rounding`
    filter,    // `filter`, centred on `coordinates`
    folded,    // a resize of one of those kinds, and then the shifts of a convolution: see `Fold`
  };
  // What a window's sum is divided by: nothing, its taps on the padded axis, or its real taps.
  enum class Divisor : std::uint8_t { one, padded_taps, real_taps };
  enum class Rounding : std::uint8_t { half_down, half_up, down, up };

  // A folded rule's inputs come in *cells* of `taps`, one cell for each input of the resize. Tap t
  // of cell i has the weight that the resize gives input i at `output + t * dilation - pad_before`,
  // or 0 if that is off the edge. Doubling 2 cells by `nearest`, with 3 taps and a padding of 1:
  //
  //              cell 0    cell 1
  //   output 0   0 1 1     . . .
  //   output 1   1 1 0     0 0 1
  //   output 2   1 0 0     0 1 1
  //   output 3   . . .     1 1 0
  //
  // A run covers whole cells, holes included, since only so are both its ends monotonic.
  struct Fold {
    Kind resize = Kind::window;  // The rule's other members are this resize's, but for its sizes.
    int64_t resized_size = 1;
    int64_t taps = 1;
    int64_t dilation = 1;
    int64_t pad_before = 0;

    TILEFOLD_HOST_DEVICE int64_t resized_at(int64_t output, int64_t tap) const {
      return output + tap * dilation - pad_before;
    }
  };

  Kind kind = Kind::window;
  Divisor divisor = Divisor::one;
  Rounding rounding = Rounding::down;
  bool empty_outside = false;  // An output whose position is off the input has no taps.
  int64_t input_size = 1;
  int64_t output_size = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;
  Coordinates coordinates{};
  Filter filter{};
  Fold fold{};

  // The resize inside a folded rule.
  TILEFOLD_HOST_DEVICE AxisRule unfolded() const {
    AxisRule resize = *this;
    resize.kind = fold.resize;
    resize.input_size = input_size / fold.taps;
    resize.output_size = fold.resized_size;
    return resize;
  }

  // Bounds on an output's taps. Both ends are monotonic in the output, which the taps themselves
  // are not under dilation.
  TILEFOLD_HOST_DEVICE Hull hull(int64_t output) const {
    return kind == Kind::folded ? folded_hull(output) : plain_hull(output);
  }

  TILEFOLD_HOST_DEVICE Run run(int64_t output) const {
    const Hull bounds = hull(output);
    if (dilation > 1) {
      const int64_t start = output * stride - pad_before;
      const int64_t first = start + round_up(greater(bounds.low - start, 0), dilation);
      if (first >= bounds.high) return {bounds.low, 0};
      return {first, ceil_divide(bounds.high - first, dilation)};
    }
    if (empty_outside && is_outside(coordinates.at(output))) return {bounds.low, 0};
    return {bounds.low, bounds.high - bounds.low};
  }

  // A tap's weight is `raw_weight / normalizer`. The normalizer costs a pass over a filter's taps,
  // so callers keep it for all the taps of one output.
  TILEFOLD_HOST_DEVICE double normalizer(int64_t output) const {
    switch (kind) {
      case Kind::window:
      case Kind::adaptive:
        return static_cast<double>(window_divisor(output));
      case Kind::filter:
        return filter.normalized ? filter_total(output) : 1;
      case Kind::nearest:
      case Kind::folded:
        return 1;
    }
    __builtin_unreachable();
  }

  // For an input inside the output's hull. It is 0 between dilated taps.
  TILEFOLD_HOST_DEVICE double raw_weight(int64_t output, int64_t input) const {
    return kind == Kind::folded ? folded_weight(output, input) : plain_weight(output, input);
  }

  TILEFOLD_HOST_DEVICE double filter_weight(Position position, int64_t input) const {
    Hull taps{input, input + 1};
    if (!filter.drops_outside && (input == 0 || input == input_size - 1)) {
      const Hull reach = filter_reach(position);
      if (input == 0) taps.low = reach.low;
      if (input == input_size - 1) taps.high = reach.high;
    }
    return filter_sum(position, taps);
  }

  // The outputs whose hulls hold this input. Needs coordinates that do not run backwards.
  TILEFOLD_HOST_DEVICE Run readers(int64_t input) const {
    int64_t first = 0;
    int64_t end = 0;
    switch (kind) {
      case Kind::window:
        first = ceil_divide(input + pad_before - (kernel - 1) * dilation, stride);
        end = (input + pad_before) / stride + 1;
        break;
      case Kind::adaptive:
        first = multiply_divide(input, output_size, 0, input_size).whole;
        end = multiply_divide(input + 1, output_size, input_size - 1, input_size).whole;
        break;
      case Kind::nearest:
      case Kind::filter:
      case Kind::folded:
        first = first_output_past(input, &Hull::high);
        end = first_output_past(input, &Hull::low);
        break;
    }
    first = clamped(first, 0, output_size);
    return {first, clamped(end, first, output_size) - first};
  }

 private:
  // The plain kinds stand apart from the folded one that calls them, so that nothing recurses on a
  // device.
  TILEFOLD_HOST_DEVICE Hull plain_hull(int64_t output) const {
    switch (kind) {
      case Kind::window: {
        const int64_t start = output * stride - pad_before;
        return {clamped(start, 0, input_size),
                clamped(start + (kernel - 1) * dilation + 1, 0, input_size)};
      }
      case Kind::adaptive:
        return {multiply_divide(output, input_size, 0, output_size).whole,
                multiply_divide(output + 1, input_size, output_size - 1, output_size).whole};
      case Kind::nearest:
      case Kind::filter: {
        const Position position = coordinates.at(output);
        const Hull reach = kind == Kind::nearest ? nearest_reach(position) : filter_reach(position);
        return {clamped(reach.low, 0, input_size - 1), clamped(reach.high, 1, input_size)};
      }
      case Kind::folded:
        break;
    }
    __builtin_unreachable();
  }

  TILEFOLD_HOST_DEVICE double plain_weight(int64_t output, int64_t input) const {
    switch (kind) {
      case Kind::window:
        return dilation == 1 || (input + pad_before - output * stride) % dilation == 0 ? 1 : 0;
      case Kind::adaptive:
      case Kind::nearest:
        return 1;
      case Kind::filter:
        return filter_weight(coordinates.at(output), input);
      case Kind::folded:
        break;
    }
    __builtin_unreachable();
  }

  TILEFOLD_HOST_DEVICE Hull folded_hull(int64_t output) const {
    const AxisRule resize = unfolded();
    const int64_t first = clamped(fold.resized_at(output, 0), 0, fold.resized_size - 1);
    const int64_t last = clamped(fold.resized_at(output, fold.taps - 1), 0, fold.resized_size - 1);
    return {resize.plain_hull(first).low * fold.taps, resize.plain_hull(last).high * fold.taps};
  }

  TILEFOLD_HOST_DEVICE double folded_weight(int64_t output, int64_t input) const {
    const int64_t cell = input / fold.taps;
    const int64_t resized = fold.resized_at(output, input % fold.taps);
    if (resized < 0 || resized >= fold.resized_size) return 0;
    const AxisRule resize = unfolded();
    const Hull cells = resize.plain_hull(resized);
    if (cell < cells.low || cell >= cells.high) return 0;
    return resize.plain_weight(resized, cell) / resize.normalizer(resized);
  }

  TILEFOLD_HOST_DEVICE int64_t window_divisor(int64_t output) const {
    if (divisor == Divisor::one) return 1;
    if (divisor == Divisor::real_taps) return greater(run(output).count, 1);
    const int64_t room = input_size + pad_after - (output * stride - pad_before);
    return clamped(ceil_divide(room, dilation), 1, kernel);
  }

  TILEFOLD_HOST_DEVICE bool is_outside(Position position) const {
    return position.whole < 0 || position.whole + (position.fraction > 0 ? 1 : 0) >= input_size;
  }

  TILEFOLD_HOST_DEVICE Hull nearest_reach(Position position) const {
    const bool next = (rounding == Rounding::half_down && position.fraction > 0.5) ||
                      (rounding == Rounding::half_up && position.fraction >= 0.5) ||
                      (rounding == Rounding::up && position.fraction > 0);
    const int64_t input = position.whole + (next ? 1 : 0);
    return {input, input + 1};
  }

  TILEFOLD_HOST_DEVICE Hull filter_reach(Position position) const {
    const double support = filter.support();
    const double low = floor(position.fraction - support);
    // Just below a whole position the sum can round up, which would add a tap of weight 0 that no
    // table has room for.
    const double high = floor(position.fraction + support);
    const double highest = low + ceil(2 * support);
    return {position.whole + 1 + static_cast<int64_t>(low),
            position.whole + 1 + static_cast<int64_t>(high < highest ? high : highest)};
  }

  TILEFOLD_HOST_DEVICE double filter_sum(Position position, Hull taps) const {
    double sum = 0;
    for (int64_t tap = taps.low; tap < taps.high; ++tap) {
      sum += filter.at(static_cast<double>(tap - position.whole) - position.fraction);
    }
    return sum;
  }

  TILEFOLD_HOST_DEVICE double filter_total(int64_t output) const {
    const Position position = coordinates.at(output);
    const double total =
        filter_sum(position, filter.drops_outside ? plain_hull(output) : filter_reach(position));
    return total == 0 ? 1 : total;
  }

  TILEFOLD_HOST_DEVICE int64_t first_output_past(int64_t input, int64_t Hull::* end) const {
    int64_t low = 0;
    int64_t high = output_size;
    while (low < high) {
      const int64_t middle = low + (high - low) / 2;
      if (hull(middle).*end > input) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }
};

}  // namespace tilefold
