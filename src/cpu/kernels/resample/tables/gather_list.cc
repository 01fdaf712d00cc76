#include "cpu/kernels/resample/tables/gather_list.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <type_traits>

namespace tilefold::cpu {
namespace {

// (output * numerator + offset) / denominator for one output after another, without dividing.
class Stepper {
 public:
  Stepper(int64_t output, int64_t numerator, int64_t offset, int64_t denominator)
      : next_(multiply_divide(output, numerator, offset, denominator)),
        step_(multiply_divide(1, numerator, 0, denominator)),
        denominator_(denominator) {}

  Quotient take() {
    const Quotient taken = next_;
    const int64_t carry = next_.remainder + step_.remainder >= denominator_ ? 1 : 0;
    next_.whole += step_.whole + carry;
    next_.remainder += step_.remainder - (denominator_ & -carry);
    return taken;
  }

 private:
  Quotient next_;
  Quotient step_;
  int64_t denominator_;
};

// The rule's own formulas for one output.
template <class Visit>
[[gnu::noinline]] void visit_output(const AxisRule& rule, int64_t output, Visit visit) {
  const Run run = rule.run(output);
  const double normalizer = rule.normalizer(output);
  visit(output, run,
        [&](int64_t tap) { return rule.raw_weight(output, run.first + tap) / normalizer; });
}

// The taps of a linear or cubic curve that is not stretched, for some outputs in a row. These
// loops are written so that the compiler vectorizes them.
template <int kTaps>
struct CurveChunk {
  static constexpr int kMostOutputs = 256;

  // Positions past 2^16 are exact fractions, which doubles hold unless they are enormous.
  static bool serves(const Coordinates& line) {
    constexpr int64_t kLargest = int64_t{1} << 42;
    return line.rule == Coordinates::Rule::rational && line.denominator < kLargest &&
           line.numerator >= 0 && line.numerator < kLargest &&
           line.numerator / line.denominator < INT32_MAX / (2 * kMostOutputs);
  }

  CurveChunk(const AxisRule& rule, int64_t first_output) {
    const Coordinates& line = rule.coordinates;
    const Quotient start =
        multiply_divide(first_output, line.numerator, line.offset, line.denominator);
    origin = start.whole + 1 - kTaps / 2;
    const auto remainder = static_cast<double>(start.remainder);
    const auto numerator = static_cast<double>(line.numerator);
    const auto denominator = static_cast<double>(line.denominator);
    const double inverse = 1 / denominator;
    const double a = rule.filter.cubic_coefficient;
    for (int at = 0; at < kMostOutputs; ++at) {
      const double scaled = remainder + at * numerator;
      firsts[at] = static_cast<int32_t>((scaled + 0.5) * inverse);  // The half outweighs rounding.
      const double whole = firsts[at] * denominator;
      const double near = (scaled - whole) * inverse;
      const double far = 1 - near;
      if constexpr (kTaps == 2) {
        weights[0][at] = far;
        weights[1][at] = near;
      } else {
        // `Filter::at`, in factors that are exactly 0 at a whole position.
        weights[0][at] = a * near * far * far;
        weights[1][at] = far * (1 + near - (a + 2) * near * near);
        weights[2][at] = near * (1 + far - (a + 2) * far * far);
        weights[3][at] = a * far * near * near;
      }
    }
  }

  int64_t origin;  // What `firsts` count from.
  std::array<int32_t, kMostOutputs> firsts;
  std::array<std::array<double, kMostOutputs>, kTaps> weights;
};

// Calls `visit_chunk(first output, chunk, the part of it that is clear of the borders)`.
template <int kTaps, class Visit, class VisitChunk>
void visit_curve(const AxisRule& rule, Range outputs, Visit visit, VisitChunk visit_chunk) {
  using Chunk = CurveChunk<kTaps>;
  for (int64_t first = outputs.begin; first < outputs.end; first += Chunk::kMostOutputs) {
    const Chunk chunk(rule, first);
    const int64_t count = lesser(outputs.end - first, Chunk::kMostOutputs);
    int64_t begin = 0;
    int64_t end = count;
    while (begin < end && chunk.origin + chunk.firsts[begin] <= 0) {
      visit_output(rule, first + begin++, visit);
    }
    while (begin < end && chunk.origin + chunk.firsts[end - 1] + kTaps >= rule.input_size) --end;
    visit_chunk(first, chunk, Range{begin, end});
    while (end < count) visit_output(rule, first + end++, visit);
  }
}

// The same for a curve that antialiasing has stretched, whose weights must be normalized.
class StretchedChunk {
 public:
  static constexpr int kOutputs = 64;
  static constexpr int kMostTaps = 40;

  static bool serves(const AxisRule& rule) {
    using Curve = Filter::Curve;
    const Filter& filter = rule.filter;
    return rule.kind == AxisRule::Kind::filter && filter.stretch > 1 && filter.normalized &&
           (filter.curve == Curve::triangle || filter.curve == Curve::cubic) &&
           2 * filter.support() <= kMostTaps && !rule.empty_outside &&
           CurveChunk<2>::serves(rule.coordinates);
  }

  StretchedChunk(const Filter& filter, int64_t denominator, Stepper& positions) {
    const double support = filter.support();
    const auto taps = static_cast<int64_t>(std::ceil(2 * support));
    const double before = std::floor(-support);
    const double after = std::floor(support);
    std::array<double, kOutputs> lows;
    std::array<double, kOutputs> fractions;
    for (int at = 0; at < kOutputs; ++at) {
      const Quotient position = positions.take();
      const double fraction =
          static_cast<double>(position.remainder) / static_cast<double>(denominator);
      // The rule's own reach, without calls to `floor`.
      const auto low = static_cast<int64_t>(before) + (fraction - support >= before + 1 ? 1 : 0);
      const auto high = static_cast<int64_t>(after) + (fraction + support >= after + 1 ? 1 : 0);
      runs[at] = {position.whole + 1 + low, lesser(high - low, taps)};
      lows[at] = static_cast<double>(low);
      fractions[at] = fraction;
    }
    const double stretch = filter.stretch;
    const double inverse = 1 / stretch;
    const double a = filter.cubic_coefficient;
    std::array<double, kOutputs> totals{};
    for (int tap = 0; tap < taps; ++tap) {
      const auto fill = [&](auto curve) {
        for (int at = 0; at < kOutputs; ++at) {
          totals[at] += weights_[tap][at] = curve(std::abs(lows[at] + (tap + 1) - fractions[at]));
        }
      };
      // `Filter::at`, in factors that are exactly 0 where it is.
      const auto left_of = [&](double end, double distance) {
        return (end - distance + std::abs(end - distance)) * (inverse / 2);
      };
      if (filter.curve == Filter::Curve::triangle) {
        fill([&](double distance) { return left_of(stretch, distance); });
        continue;
      }
      fill([&](double distance) {
        const double v = distance * inverse;
        const double far = left_of(2 * stretch, distance);
        return left_of(stretch, distance) * (1 + v - (a + 2) * v * v) +
               a * left_of(distance, stretch) * far * far;
      });
    }
    for (int at = 0; at < kOutputs; ++at) inverse_totals_[at] = 1 / totals[at];
  }

  double weight(int64_t at, int64_t tap) const { return weights_[tap][at] * inverse_totals_[at]; }

  std::array<Run, kOutputs> runs;  // As if the input had no ends.

 private:
  std::array<std::array<double, kOutputs>, kMostTaps> weights_;
  std::array<double, kOutputs> inverse_totals_;
};

template <class Visit>
void visit_stretched(const AxisRule& rule, Range outputs, Visit visit) {
  const Coordinates& line = rule.coordinates;
  Stepper positions(outputs.begin, line.numerator, line.offset, line.denominator);
  for (int64_t first = outputs.begin; first < outputs.end; first += StretchedChunk::kOutputs) {
    const StretchedChunk chunk(rule.filter, line.denominator, positions);
    for (int64_t at = 0; at < lesser(outputs.end - first, StretchedChunk::kOutputs); ++at) {
      const Run run = chunk.runs[at];
      if (run.first <= 0 || run.first + run.count >= rule.input_size) {
        visit_output(rule, first + at, visit);
      } else {
        visit(first + at, run, [&](int64_t tap) { return chunk.weight(at, tap); });
      }
    }
  }
}

template <class Visit>
void visit_adaptive(const AxisRule& rule, Range outputs, Visit visit) {
  const bool averages = rule.divisor != AxisRule::Divisor::one;
  Stepper stepper(outputs.begin, rule.input_size, 0, rule.output_size);
  Quotient start = stepper.take();
  for (int64_t output = outputs.begin; output < outputs.end; ++output) {
    const Quotient end = stepper.take();
    const int64_t count = end.whole + (end.remainder > 0 ? 1 : 0) - start.whole;
    const double weight = averages ? 1 / static_cast<double>(count) : 1;
    visit(output, Run{start.whole, count}, [&](int64_t) { return weight; });
    start = end;
  }
}

// Away from the borders, the weights of these curves add up to 1 without being normalized.
bool has_chunks(const AxisRule& rule) {
  return rule.kind == AxisRule::Kind::filter && rule.filter.curve != Filter::Curve::lanczos &&
         rule.filter.stretch == 1 && CurveChunk<2>::serves(rule.coordinates);
}

// Calls `visit(output, run, weight of each tap)`, with a shortcut for each of the common rules.
template <class Visit, class VisitChunk>
[[gnu::flatten]] void visit_outputs(const AxisRule rule, Range outputs, Visit visit,
                                    VisitChunk visit_chunk) {
  using Curve = Filter::Curve;
  const Filter& filter = rule.filter;
  const bool is_plain = has_chunks(rule);
  if (rule.kind == AxisRule::Kind::adaptive) {
    visit_adaptive(rule, outputs, visit);
  } else if (is_plain && filter.curve == Curve::triangle) {
    visit_curve<2>(rule, outputs, visit, visit_chunk);
  } else if (is_plain && filter.curve == Curve::cubic) {
    visit_curve<4>(rule, outputs, visit, visit_chunk);
  } else if (StretchedChunk::serves(rule)) {
    visit_stretched(rule, outputs, visit);
  } else if (rule.kind == AxisRule::Kind::nearest) {
    for (int64_t output = outputs.begin; output < outputs.end; ++output) {
      visit(output, rule.run(output), [](int64_t) { return 1.0; });
    }
  } else {
    for (int64_t output = outputs.begin; output < outputs.end; ++output) {
      visit_output(rule, output, visit);
    }
  }
}

// Writes the taps of one piece into its list, as if it had one channel.
template <class Lane>
class ListWriter {
 public:
  using Index = std::conditional_t<sizeof(Lane) == 4, int32_t, int64_t>;

  ListWriter(const Frame& frame, Range results, Range sources, GatherList& list)
      : map_(frame.axis(kWidth).map()),
        firsts_(reinterpret_cast<Index*>(list.firsts.data())),
        weights_(reinterpret_cast<Lane*>(list.weights.data())),
        pitch_(list.pitch),
        scale_(frame.scale),
        first_source_(sources.begin + map_.source_origin),
        first_result_(results.begin + map_.result_origin),
        sources_(sources.size()),
        results_(results.size()),
        last_first_(sources.size() - list.taps) {
    std::fill_n(weights_, list.taps * pitch_, Lane{-0.0});
  }

  void forward() const {
    const auto one = [this](int64_t output, Run run, auto weight_of) {
      const int64_t result = output - first_result_;
      const int64_t begin = run.first - first_source_;
      firsts_[result] = static_cast<Index>(clamped(begin, 0, last_first_));
      for (int64_t tap = 0; tap < run.count; ++tap) set(result, begin + tap, weight_of(tap));
    };
    const auto many = [this](int64_t first, const auto& chunk, Range part) {
      const int64_t result = first - first_result_;
      const auto origin = static_cast<Index>(chunk.origin - first_source_);
      for (int64_t at = part.begin; at < part.end; ++at) {
        firsts_[result + at] = origin + chunk.firsts[at];
      }
      const double scale = scale_;
      for (int64_t tap = 0; tap < std::ssize(chunk.weights); ++tap) {
        for (int64_t at = part.begin; at < part.end; ++at) {
          weights_[tap * pitch_ + result + at] = static_cast<Lane>(chunk.weights[tap][at] * scale);
        }
      }
    };
    visit_outputs(map_.rule, {first_result_, first_result_ + results_}, one, many);
  }

  // Goes through the sources, which are the rule's outputs, and hands each weight to its result.
  void backward() const {
    int64_t reached = 0;  // The results before this one have met their first source.
    const auto one = [&](int64_t output, Run run, auto weight_of) {
      const int64_t source = output - first_source_;
      const int64_t begin = run.first - first_result_;
      for (const int64_t end = lesser(begin + run.count, results_); reached < end;) {
        firsts_[reached++] = static_cast<Index>(lesser(source, last_first_));
      }
      for (int64_t tap = greater(-begin, 0); tap < lesser(run.count, results_ - begin); ++tap) {
        set(begin + tap, source, weight_of(tap));
      }
    };
    const auto many = [&]<int kTaps>(int64_t first, const CurveChunk<kTaps>& chunk, Range part) {
      const ListWriter local = *this;  // No store can alias a copy.
      for (int64_t at = part.begin; at < part.end; ++at) {
        const int64_t source = first + at - local.first_source_;
        const int64_t begin = chunk.origin + chunk.firsts[at] - local.first_result_;
        const int64_t end = begin + kTaps;
        if (begin < 0 || end >= local.results_ || end > reached + 1 || source > local.last_first_) {
          one(first + at, Run{begin + first_result_, kTaps},
              [&](int64_t tap) { return chunk.weights[tap][at]; });
          continue;
        }
        // At most one result is new. If none is, a later source overwrites this.
        local.firsts_[reached] = static_cast<Index>(source);
        reached = end;
#pragma GCC unroll 4
        for (int tap = 0; tap < kTaps; ++tap) {
          local.weight_at(begin + tap, source) =
              static_cast<Lane>(chunk.weights[tap][at] * local.scale_);
        }
      }
    };
    visit_outputs(map_.rule, {first_source_, first_source_ + sources_}, one, many);
    std::fill(firsts_ + reached, firsts_ + results_, static_cast<Index>(last_first_));
  }

  // In either direction.
  void copy(const TapTable& table) const {
    int64_t result = 0;
    for (const TapTable::Entry& entry : table.entries) {
      const int64_t begin = entry.first + map_.source_origin - first_source_;
      firsts_[result] = static_cast<Index>(clamped(begin, 0, last_first_));
      for (int64_t tap = 0; tap < entry.count; ++tap)
        set(result, begin + tap, table.weight(entry, tap));
      ++result;
    }
  }

  // From positions to elements, in place and so from the back.
  void spread_over(int64_t channels, int64_t taps) const {
    for (int64_t result = results_ - 1; channels > 1 && result >= 0; --result) {
      for (int64_t channel = channels - 1; channel >= 0; --channel) {
        const int64_t element = result * channels + channel;
        firsts_[element] = static_cast<Index>(firsts_[result] * channels + channel);
        for (int64_t at = 0; at < taps * pitch_; at += pitch_) {
          weights_[at + element] = weights_[at + result];
        }
      }
    }
    std::fill(firsts_ + results_ * channels, firsts_ + pitch_, firsts_[results_ * channels - 1]);
  }

 private:
  Lane& weight_at(int64_t result, int64_t source) const {
    return weights_[(source - firsts_[result]) * pitch_ + result];
  }

  void set(int64_t result, int64_t source, double weight) const {
    if (weight != 0) weight_at(result, source) = static_cast<Lane>(weight * scale_);
  }

  const AxisMap& map_;
  Index* firsts_;
  Lane* weights_;
  int64_t pitch_;
  double scale_;
  int64_t first_source_;  // In the rule's indices.
  int64_t first_result_;
  int64_t sources_;
  int64_t results_;
  int64_t last_first_;
};

// An axis's own bound allows for its borders and for rounded coordinates.
int64_t most_taps(const Axis& axis, Range results) {
  const AxisMap& map = axis.map();
  const Coordinates& line = map.rule.coordinates;
  const bool is_inside = results.begin + map.result_origin > 0 &&
                         results.end + map.result_origin < map.rule.input_size;
  if (!map.transposed || !has_chunks(map.rule) || !is_inside || line.numerator == 0) {
    return axis.max_taps();
  }
  const auto reach = static_cast<int64_t>(2 * map.rule.filter.support());
  return ceil_divide(reach * line.denominator, line.numerator);
}

template <class Lane>
GatherList list_of(const Frame& frame, Range results) {
  const Axis& axis = frame.axis(kWidth);
  const Range sources = axis.sources_of(results);
  const int64_t taps = lesser(most_taps(axis, results), sources.size());
  const int64_t pitch = round_up(results.size() * frame.channels, sizeof(LaneBlock) / sizeof(Lane));
  GatherList list{taps, frame.channels, pitch, blocks_for(pitch, sizeof(Lane)),
                  blocks_for(taps * pitch, sizeof(Lane))};
  const ListWriter<Lane> writer(frame, results, sources, list);
  const AxisRule& rule = axis.map().rule;
  if (axis.is_filter() && !has_chunks(rule) && !StretchedChunk::serves(rule)) {
    writer.copy(axis.table(results));
  } else if (axis.map().transposed) {
    writer.backward();
  } else {
    writer.forward();
  }
  writer.spread_over(frame.channels, taps);
  return list;
}

}  // namespace

GatherList gathers_for(const Frame& frame, Range results) {
  return frame.lane_bytes() == 4 ? list_of<float>(frame, results) : list_of<double>(frame, results);
}

}  // namespace tilefold::cpu
