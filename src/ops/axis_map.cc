#include "ops/axis_map.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tilefold {
namespace {

using Kind = AxisRule::Kind;

// Float32 coordinates can stray from their straight line by up to this many indices.
constexpr int64_t kRoundingSlack = 2;

int64_t ceil_at_most(double value, int64_t limit) {
  return value < real(limit) ? static_cast<int64_t>(std::ceil(value)) : limit;
}

// The resize inside a folded map, in the same direction.
AxisMap resize_of(const AxisMap& folded) {
  const AxisMap resize = AxisMap::of(folded.rule.unfolded());
  return folded.transposed ? resize.transpose() : resize;
}

// How far apart a folded rule's first and last taps look.
int64_t shift_of(const AxisRule::Fold& fold) { return (fold.taps - 1) * fold.dilation; }

// NOLINTBEGIN(misc-no-recursion): a folded map asks the resize inside it, which is not folded.

// A folded map's `max_span`, but for the limit of its size.
int64_t folded_span(const AxisMap& map, int64_t results) {
  const AxisRule::Fold& fold = map.rule.fold;
  const AxisMap resize = resize_of(map);
  if (!map.transposed) return fold.taps * resize.max_span(results + shift_of(fold));
  // Outputs that see only padding count as readers of the cells at the border.
  const int64_t pad_after =
      map.rule.output_size + shift_of(fold) - fold.resized_size - fold.pad_before;
  const int64_t cells = ceil_divide(results - 1, fold.taps) + 1;
  return resize.max_span(cells) + shift_of(fold) + greater(fold.pad_before - shift_of(fold), 0) +
         greater(pad_after - shift_of(fold), 0);
}

double inputs_per_output(const AxisRule& rule) {
  switch (rule.kind) {
    case Kind::window:
      return real(rule.stride);
    case Kind::adaptive:
      return real(rule.input_size) / real(greater(rule.output_size, 1));
    case Kind::nearest:
    case Kind::filter:
      return std::abs(rule.coordinates.ratio());
    case Kind::folded:
      return real(rule.fold.taps) * inputs_per_output(rule.unfolded());
  }
  __builtin_unreachable();
}

// From a window's first tap to just past its last.
int64_t window_reach(const AxisRule& rule) { return (rule.kernel - 1) * rule.dilation + 1; }

// `max_taps` of a rule that follows coordinates, whose hulls are at most `reach` long.
int64_t max_resize_taps(const AxisMap& map, int64_t reach) {
  if (!map.transposed) return lesser(reach, map.source_size);
  const AxisRule& rule = map.rule;
  const int64_t inside =
      ceil_at_most(real(reach) / inputs_per_output(rule) + kRoundingSlack, map.source_size);
  // The border inputs also collect whatever lies beyond them.
  return std::max({inside, rule.readers(0).count, rule.readers(rule.input_size - 1).count});
}

// The taps of all adaptive windows together, in either direction.
int64_t adaptive_taps(const AxisRule& rule) {
  return rule.input_size + rule.output_size - std::gcd(rule.input_size, rule.output_size);
}

Range inputs_of(const AxisRule& rule, Range outputs) {
  const Hull first = rule.hull(outputs.begin);
  const Hull last = rule.hull(outputs.end - 1);
  return {lesser(first.low, last.low), greater(first.high, last.high)};
}

bool is_interior(Range range, int64_t size) {
  return range.begin > 0 && range.size() > 0 && range.end < size;
}

// Away from the borders, the taps recur every `outputs` outputs and `inputs` inputs. 0 if unknown.
struct Period {
  int64_t outputs = 0;
  int64_t inputs = 0;
};

Period period_of(const AxisRule& rule) {
  const auto reduced = [](int64_t outputs, int64_t inputs) {
    if (outputs <= 0 || inputs <= 0) return Period{};
    const int64_t common = std::gcd(outputs, inputs);
    return Period{outputs / common, inputs / common};
  };
  switch (rule.kind) {
    case Kind::window:
      return {1, rule.stride};
    case Kind::adaptive:
      return reduced(rule.output_size, rule.input_size);
    case Kind::nearest:
    case Kind::filter:
      if (rule.coordinates.rule != Coordinates::Rule::rational) return {};
      return reduced(rule.coordinates.denominator, rule.coordinates.numerator);
    case Kind::folded: {
      const Period resize = period_of(rule.unfolded());
      return {resize.outputs, saturating_product(resize.inputs, rule.fold.taps)};
    }
  }
  __builtin_unreachable();
}

// Only the windows at the ends can be cut short.
bool divides_by_kernel(const AxisRule& rule) {
  return rule.normalizer(0) == real(rule.kernel) &&
         rule.normalizer(rule.output_size - 1) == real(rule.kernel);
}

// Whether every output of a transposed window or adaptive rule has the same divisor, where several
// read one input.
bool shares_divisor(const AxisMap& map) {
  const AxisRule& rule = map.rule;
  if (rule.divisor == AxisRule::Divisor::one || map.max_taps() <= 1) return true;
  if (rule.kind == Kind::adaptive) return rule.output_size % rule.input_size == 0;
  return divides_by_kernel(rule);
}

}  // namespace

AxisMap AxisMap::of(const AxisRule& rule) {
  return {.rule = rule, .source_size = rule.input_size, .result_size = rule.output_size};
}

AxisMap AxisMap::identity(int64_t size) { return of({.input_size = size, .output_size = size}); }

AxisMap AxisMap::transpose() const {
  return {.rule = rule,
          .transposed = !transposed,
          .source_size = result_size,
          .result_size = source_size,
          .source_origin = result_origin,
          .result_origin = source_origin};
}

AxisMap AxisMap::folded_into(int64_t taps, int64_t dilation, int64_t pad_before,
                             int64_t outputs) const {
  if (taps == 1 && outputs == result_size) return *this;
  AxisRule folded = rule;
  folded.kind = Kind::folded;
  folded.fold = {rule.kind, result_size, taps, dilation, pad_before};
  folded.input_size = source_size * taps;
  folded.output_size = outputs;
  return of(folded);
}

AxisMap AxisMap::restricted_to(Range results) const {
  const Range sources = sources_of(results);
  return {.rule = rule,
          .transposed = transposed,
          .source_size = sources.size(),
          .result_size = results.size(),
          .source_origin = source_origin + sources.begin,
          .result_origin = result_origin + results.begin};
}

Range AxisMap::sources_of(Range results) const {
  if (results.size() <= 0) return {};
  const Range indices{results.begin + result_origin, results.end + result_origin};
  Range sources;
  if (transposed) {
    const Run last = rule.readers(indices.end - 1);
    sources = {rule.readers(indices.begin).first, last.first + last.count};
  } else {
    sources = inputs_of(rule, indices);
  }
  return {sources.begin - source_origin, sources.end - source_origin};
}

int64_t AxisMap::max_taps() const {
  switch (rule.kind) {
    case Kind::window:
      if (transposed) return lesser(ceil_divide(window_reach(rule), rule.stride), source_size);
      return ceil_divide(lesser(window_reach(rule), source_size), rule.dilation);
    case Kind::adaptive: {
      const int64_t results = transposed ? rule.input_size : rule.output_size;
      return lesser(ceil_divide(adaptive_taps(rule), greater(results, 1)), source_size);
    }
    case Kind::nearest:
      return max_resize_taps(*this, 1);
    case Kind::filter:
      return max_resize_taps(*this, ceil_at_most(2 * rule.filter.support(), INT64_MAX / 2));
    case Kind::folded:
      return lesser(folded_span(*this, 1), source_size);
  }
  __builtin_unreachable();
}

int64_t AxisMap::max_weights() const {
  if (rule.kind != Kind::folded) return max_taps();
  return lesser(resize_of(*this).max_taps() * (transposed ? 1 : rule.fold.taps), max_taps());
}

double AxisMap::mean_taps() const {
  const double outputs = real(greater(rule.output_size, 1));
  const auto forward = [&] {
    switch (rule.kind) {
      case Kind::window:
        return real(lesser(rule.kernel, rule.input_size));
      case Kind::adaptive:
        return real(adaptive_taps(rule)) / outputs;
      case Kind::nearest:
        return 1.0;
      case Kind::filter:
        return std::min(2 * rule.filter.support(), real(rule.input_size));
      case Kind::folded:
        return real(rule.fold.taps) * of(rule.unfolded()).mean_taps();
    }
    __builtin_unreachable();
  }();
  return transposed ? forward * outputs / real(rule.input_size) : forward;
}

double AxisMap::sources_per_result() const {
  const double ratio = transposed ? 1 / inputs_per_output(rule) : inputs_per_output(rule);
  return std::min(ratio, real(source_size));
}

int64_t AxisMap::max_span(int64_t results) const {
  if (results >= result_size) return source_size;
  if (rule.kind == Kind::folded) return lesser(folded_span(*this, results), source_size);
  const bool exact = rule.kind == Kind::window || results == 1;
  const int64_t one = step() > 1 ? window_reach(rule) : max_taps();
  const int64_t advance = ceil_at_most(real(results - 1) * sources_per_result(), source_size);
  return lesser(advance + one + (exact ? 0 : kRoundingSlack), source_size);
}

// NOLINTEND(misc-no-recursion)

bool AxisMap::is_identity() const {
  if (source_size != result_size || rule.input_size != rule.output_size) return false;
  if (rule.kind == Kind::window) return rule.kernel == 1 && rule.stride == 1;
  return rule.kind == Kind::adaptive;
}

bool AxisMap::is_copy() const {
  if (is_identity()) return true;
  if (transposed) return false;
  return rule.kind == Kind::nearest || (rule.kind == Kind::window && rule.kernel == 1) ||
         (rule.kind == Kind::adaptive && rule.output_size % rule.input_size == 0);
}

bool AxisMap::has_uniform_runs() const {
  switch (rule.kind) {
    case Kind::window:
    case Kind::adaptive:
      return !transposed || (rule.dilation == 1 && shares_divisor(*this));
    case Kind::nearest:
      return true;
    case Kind::filter:
    case Kind::folded:
      return false;
  }
  __builtin_unreachable();
}

std::optional<double> AxisMap::even_weight() const {
  if (!has_uniform_runs()) return std::nullopt;
  if (rule.kind == Kind::nearest || rule.divisor == AxisRule::Divisor::one) return 1;
  const bool is_even = rule.kind == Kind::window ? divides_by_kernel(rule)
                                                 : rule.input_size % rule.output_size == 0 ||
                                                       rule.output_size % rule.input_size == 0;
  return is_even ? std::optional(1 / rule.normalizer(0)) : std::nullopt;
}

bool AxisMap::is_global() const {
  if (rule.output_size != 1 || rule.dilation > 1) return false;
  return of(rule).has_uniform_runs() && rule.run(0).count == rule.input_size;
}

int64_t AxisMap::period() const {
  const Period period = period_of(rule);
  return transposed ? period.inputs : period.outputs;
}

bool AxisMap::repeats(Range results, Range other_results) const {
  if (results == other_results) return true;
  const int64_t recurs = period();
  if (results.size() != other_results.size() || recurs == 0) return false;
  if ((other_results.begin - results.begin) % recurs != 0) return false;
  const auto clear_of_borders = [&](Range range) {
    const Range own = transposed ? sources_of(range) : range;
    const int64_t origin = transposed ? source_origin : result_origin;
    const Range outputs{own.begin + origin, own.end + origin};
    const AxisRule::Fold& fold = rule.fold;
    const Range resized{fold.resized_at(outputs.begin, 0),
                        fold.resized_at(outputs.end, fold.taps - 1)};
    if (rule.kind == Kind::folded && !is_interior(resized, fold.resized_size)) return false;
    return is_interior(outputs, rule.output_size) &&
           is_interior(inputs_of(rule, outputs), rule.input_size);
  };
  return clear_of_borders(results) && clear_of_borders(other_results);
}

}  // namespace tilefold
