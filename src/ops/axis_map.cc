#include "ops/axis_map.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tilefold {
namespace {

using Kind = AxisRule::Kind;

// Float32 coordinates can stray from their straight line by up to this many indices.
constexpr int64_t kRoundingSlack = 2;

double real(int64_t value) { return static_cast<double>(value); }

int64_t ceil_at_most(double value, int64_t limit) {
  return value < real(limit) ? static_cast<int64_t>(std::ceil(value)) : limit;
}

double inputs_per_output(const AxisRule& rule) {
  if (rule.kind == Kind::window) return real(rule.stride);
  if (rule.kind == Kind::adaptive)
    return real(rule.input_size) / real(greater(rule.output_size, 1));
  return std::abs(rule.coordinates.ratio());
}

// The length of the longest hull, were the input long enough.
int64_t reach(const AxisRule& rule) {
  if (rule.kind == Kind::window) return (rule.kernel - 1) * rule.dilation + 1;
  if (rule.kind == Kind::nearest) return 1;
  return ceil_at_most(2 * rule.filter.support(), INT64_MAX / 2);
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
  if (rule.kind == Kind::window) return {1, rule.stride};
  if (rule.kind == Kind::adaptive) return reduced(rule.output_size, rule.input_size);
  const Coordinates& coordinates = rule.coordinates;
  if (coordinates.rule == Coordinates::Rule::rational) {
    return reduced(coordinates.denominator, coordinates.numerator);
  }
  return {};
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
  if (rule.kind == Kind::adaptive) {
    const int64_t results = transposed ? rule.input_size : rule.output_size;
    return lesser(ceil_divide(adaptive_taps(rule), greater(results, 1)), source_size);
  }
  if (!transposed) return ceil_divide(lesser(reach(rule), source_size), rule.dilation);
  if (rule.kind == Kind::window) return lesser(ceil_divide(reach(rule), rule.stride), source_size);
  // The border inputs also collect whatever lies beyond them.
  const int64_t inside =
      ceil_at_most(real(reach(rule)) / inputs_per_output(rule) + kRoundingSlack, source_size);
  return std::max({inside, rule.readers(0).count, rule.readers(rule.input_size - 1).count});
}

double AxisMap::mean_taps() const {
  const double outputs = real(greater(rule.output_size, 1));
  double forward = 1;
  if (rule.kind == Kind::window) forward = real(lesser(rule.kernel, rule.input_size));
  if (rule.kind == Kind::adaptive) forward = real(adaptive_taps(rule)) / outputs;
  if (rule.kind == Kind::filter)
    forward = std::min(2 * rule.filter.support(), real(rule.input_size));
  return transposed ? forward * outputs / real(rule.input_size) : forward;
}

double AxisMap::sources_per_result() const {
  const double ratio = transposed ? 1 / inputs_per_output(rule) : inputs_per_output(rule);
  return std::min(ratio, real(source_size));
}

int64_t AxisMap::max_span(int64_t results) const {
  if (results >= result_size) return source_size;
  const bool exact = rule.kind == Kind::window || results == 1;
  const int64_t one = step() > 1 ? reach(rule) : max_taps();
  const int64_t advance = ceil_at_most(real(results - 1) * sources_per_result(), source_size);
  return lesser(advance + one + (exact ? 0 : kRoundingSlack), source_size);
}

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
  if (rule.kind == Kind::filter) return false;
  if (!transposed) return true;
  if (rule.dilation > 1) return false;
  if (rule.divisor == AxisRule::Divisor::one || max_taps() <= 1) return true;
  if (rule.kind == Kind::adaptive) return rule.output_size % rule.input_size == 0;
  return rule.normalizer(0) == real(rule.kernel) &&
         rule.normalizer(rule.output_size - 1) == real(rule.kernel);
}

bool AxisMap::is_global() const {
  if (rule.output_size != 1 || rule.dilation > 1 || rule.kind == Kind::filter) return false;
  return rule.run(0).count == rule.input_size;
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
    return is_interior(outputs, rule.output_size) &&
           is_interior(inputs_of(rule, outputs), rule.input_size);
  };
  return clear_of_borders(results) && clear_of_borders(other_results);
}

}  // namespace tilefold
