// Argmax, threshold, labels and the cross-entropy, against the plain resize and then the plain
// rule. The CUDA tests compile this file too, with their own `for_each_way`.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "decision_ways.h"
#include "support/numbers.h"
#include "support/plans.h"
#include "support/reference.h"
#include "support/tensor.h"

namespace tilefold::test {
namespace {

Arrangement random_arrangement(Random& random) {
  if (random.one_in(2)) return {.guard_first = random.one_in(2)};
  return {static_cast<Strides>(random.between(0, 5)), random.one_in(4), random.one_in(2)};
}

// A resize of a batch. With `exact`, small whole numbers are resized without rounding.
struct Case {
  Case(Random& random, bool takes_antialias, int64_t most_channels) : exact(random.one_in(3)) {
    const int64_t axes = random.between(1, 3);
    shape = {random.between(1, 2), random.between(1, most_channels)};
    // Enough for several blocks of classes. The reference is slow, so these are on few places.
    const bool has_blocks = most_channels > 2 && axes < 3 && random.one_in(12);
    if (has_blocks) shape = {1, random.between(2100, 2400)};
    const bool enlarges = !random.one_in(3);
    for (int64_t axis = 0; axis < axes; ++axis) {
      const int64_t most = axis == axes - 1 && !has_blocks ? 40 / axes : 8 / axes;
      const int64_t small = random.between(1, most / 2);
      const int64_t large =
          exact ? small << random.between(1, 2) : random.between(small, 4 * small + 1);
      shape.push_back(enlarges ? small : large);
      resize.size.push_back(enlarges ? large : small);
    }
    resize.mode = exact || random.one_in(2) ? Mode::linear
                                            : random.pick({Mode::nearest, Mode::nearest_exact,
                                                           Mode::cubic, Mode::area, Mode::lanczos});
    const bool blends = resize.mode == Mode::linear || resize.mode == Mode::cubic;
    resize.align_corners = !exact && blends && random.one_in(3);
    resize.antialias = !exact && blends && takes_antialias && random.one_in(3);
    if (!exact && random.one_in(4)) {
      resize.modes.push_back(std::exchange(resize.mode, Mode::nearest));
      while (resize.modes.axes() < axes) {
        resize.modes.push_back(random.pick({Mode::nearest_exact, Mode::linear, Mode::area}));
      }
    }
    layout = kLayouts[random.between(0, 1)];
    dtype = random.one_in(2) ? DType::float32 : kFloats[random.between(0, 3)];
  }

  template <class Op>
  Problem problem(Op op) const {
    op.size = resize.size;
    if (!resize.modes.given()) op.mode = resize.mode;
    op.modes = resize.modes;
    op.align_corners = resize.align_corners;
    if constexpr (requires { op.antialias; }) op.antialias = resize.antialias;
    return {op, shape, dtype, layout};
  }
  Expected resized(const std::vector<double>& values,
                   Direction direction = Direction::forward) const {
    return reference(
        {resize, shape, is_floating(dtype) ? dtype : DType::float32, layout, direction}, {values});
  }
  Shape resized_shape() const { return output_shape(resize, shape); }
  Shape target_shape() const { return output_shape(problem(InterpolateArgmax{}).op, shape); }
  int64_t places() const { return element_count(target_shape()) / shape[0]; }
  // In the resized values, of an index in the targets.
  int64_t index_of(int64_t target, int64_t channel) const {
    return (target / places() * shape[1] + channel) * places() + target % places();
  }

  bool exact;
  Interpolate resize;
  Shape shape;
  Layout layout;
  DType dtype;
};

// Noise, or regions in which one channel stands out; perhaps with some NaN and infinities.
std::vector<double> random_scores(const Case& of, Random& random, bool finite) {
  std::vector<double> values(element_count(of.shape));
  const int64_t plane = std::ssize(values) / of.shape[0] / of.shape[1];
  const int64_t region = random.pick<int64_t>({0, 3, 11, 1000});
  const bool strange = !finite && random.one_in(3);
  for (int64_t index = 0; index < std::ssize(values); ++index) {
    double value =
        of.exact ? static_cast<double>(random.between(-2, 2)) : 4 * random.fraction() - 2;
    if (region > 0 && index % plane / region * 7 % of.shape[1] == index / plane % of.shape[1])
      value += 6;
    if (strange && random.one_in(40))
      value = random.pick({-HUGE_VAL, -HUGE_VAL, HUGE_VAL, std::nan("")});
    values[index] = round_to(of.dtype, value);
  }
  return values;
}

double allowed(const Expected& resized, int64_t index) {
  return 2e-6 * resized.magnitudes[index] + resized.slack;
}

TEST(Decision, ArgmaxPicksTheFirstNaNOrTheFirstOfTheLargest) {
  Random random(1);
  for (int round = 0; round < 250; ++round) {
    const Case of(random, true, 20);
    const DType narrow = of.shape[1] <= 256 ? DType::uint8 : DType::uint16;
    const DType dtype = random.pick({DType::int64, narrow, DType::int16, DType::uint32});
    Tensor input(of.dtype, of.shape, random_arrangement(random), of.layout);
    input.set_values(random_scores(of, random, false));
    Tensor output(dtype, of.target_shape(), random_arrangement(random), Layout::channels_first, -1);
    const Expected resized = of.resized(input.values());
    std::vector<int64_t> best(output.size());
    for (int64_t place = 0; place < output.size(); ++place) {
      for (int64_t channel = 1; channel < of.shape[1]; ++channel) {
        const double leader = resized.values[of.index_of(place, best[place])];
        if (!std::isnan(leader) && !(resized.values[of.index_of(place, channel)] <= leader))
          best[place] = channel;
      }
    }
    ASSERT_NO_FATAL_FAILURE(for_each_way(
        of.problem(InterpolateArgmax{.dtype = dtype}), {input.view(), output.view()}, output, [&] {
          const std::vector<double> chosen = output.values();
          for (int64_t place = 0; place < output.size(); ++place) {
            const auto channel = static_cast<int64_t>(chosen[place]);
            if (channel == best[place]) continue;
            ASSERT_TRUE(!of.exact && channel >= 0 && channel < of.shape[1])
                << channel << " at " << place;
            const int64_t got = of.index_of(place, channel);
            const int64_t wanted = of.index_of(place, best[place]);
            const double gap = resized.values[wanted] - resized.values[got];
            ASSERT_TRUE(std::isfinite(gap) &&
                        gap <= allowed(resized, got) + allowed(resized, wanted))
                << "at " << place;
          }
        }));
  }
}

TEST(Decision, ThresholdComparesTheRoundedResize) {
  Random random(2);
  for (int round = 0; round < 120; ++round) {
    const Case of(random, true, 20);
    const double threshold = random.pick({0.0, 1.0, -0.5});
    Tensor input(of.dtype, of.shape, random_arrangement(random), of.layout);
    input.set_values(random_scores(of, random, false));
    Tensor output(DType::boolean, of.resized_shape(), random_arrangement(random), of.layout);
    const Expected resized = of.resized(input.values());
    ASSERT_NO_FATAL_FAILURE(for_each_way(
        of.problem(InterpolateThreshold{.threshold = threshold}), {input.view(), output.view()},
        output, [&] {
          const std::vector<std::uint64_t> flags = output.bits();
          for (int64_t index = 0; index < output.size(); ++index) {
            const double value = resized.values[index];
            const double slack = of.exact || !std::isfinite(value) ? 0 : allowed(resized, index);
            const auto flag = [&](double near) {
              return round_to(of.dtype, near) > threshold ? 1U : 0U;
            };
            ASSERT_TRUE(flags[index] == flag(value - slack) || flags[index] == flag(value + slack))
                << value << " at " << index;
          }
        }));
  }
}

TEST(Decision, PackedThresholdHasEightFlagsInEachByte) {
  Random random(12);
  for (int round = 0; round < 80; ++round) {
    const Case of(random, true, 20);
    const Problem problem = of.problem(InterpolateThreshold{.packed = true});
    Tensor input(of.dtype, of.shape, random_arrangement(random), of.layout);
    input.set_values(random_scores(of, random, false));
    Tensor output(DType::uint8, output_shape(problem.op, of.shape), random_arrangement(random),
                  of.layout);
    const Expected resized = of.resized(input.values());
    const int64_t width = of.resize.size[of.resize.size.axes() - 1];
    const int64_t row_bits = (width + 7) / 8 * 8;
    ASSERT_EQ(output.size() * 8, std::ssize(resized.values) / width * row_bits);
    ASSERT_NO_FATAL_FAILURE(for_each_way(problem, {input.view(), output.view()}, output, [&] {
      const std::vector<std::uint64_t> bytes = output.bits();
      for (int64_t bit = 0; bit < 8 * output.size(); ++bit) {
        const bool flag = (bytes[bit / 8] >> (7 - bit % 8) & 1U) != 0;
        if (bit % row_bits >= width) {
          ASSERT_FALSE(flag) << "past a row, at " << bit;
          continue;
        }
        const int64_t index = bit / row_bits * width + bit % row_bits;
        const double value = resized.values[index];
        const double slack = of.exact || !std::isfinite(value) ? 0 : allowed(resized, index);
        ASSERT_TRUE(flag == (round_to(of.dtype, value - slack) > 0) ||
                    flag == (round_to(of.dtype, value + slack) > 0))
            << value << " at " << bit;
      }
    }));
  }
}

TEST(Decision, LabelsAreTheLargestOfTheResizedMasks) {
  Random random(3);
  for (int round = 0; round < 150; ++round) {
    Case of(random, true, 2);
    of.dtype = random.pick({DType::int64, DType::uint64, DType::int32, DType::uint32, DType::int16,
                            DType::uint16, DType::int8, DType::uint8});
    // Some lie at the ends of their type, far apart. As doubles, they have their own order.
    const double spacing = random.pick({1.0, 50.0, 0x1p29, 0x1p40, 0x1p62});
    const int64_t run = random.pick<int64_t>({1, 5, 200});
    std::vector<double> labels(element_count(of.shape));
    for (int64_t index = 0; index < std::ssize(labels); ++index) {
      const auto fresh = static_cast<double>(random.between(-2, 3));
      labels[index] = index % run == 0 ? round_to(of.dtype, spacing * fresh) : labels[index - 1];
    }
    Tensor input(of.dtype, of.shape, random_arrangement(random), of.layout);
    input.set_values(labels);
    Tensor output(of.dtype, of.resized_shape(), random_arrangement(random), of.layout);
    std::vector<std::pair<double, std::vector<double>>> shares;
    for (const double label : std::set(labels.begin(), labels.end())) {
      std::vector<double> mask(labels.size());
      std::ranges::transform(labels, mask.begin(),
                             [&](double one) { return one == label ? 1 : 0; });
      shares.emplace_back(label, of.resized(mask).values);
    }
    const Interpolate nearest{.size = of.resize.size, .mode = Mode::nearest_exact};
    const std::vector<double> favourites =
        reference({nearest, of.shape, DType::float64}, {labels}).values;
    // Otherwise nearest-exact may pick what is not a tap.
    const bool favourite_is_known =
        of.resize.modes.value_or(0, of.resize.mode) != Mode::nearest &&
        (!of.resize.align_corners || element_count(of.resized_shape()) >= input.size());
    ASSERT_NO_FATAL_FAILURE(
        for_each_way(of.problem(InterpolateLabels{}), {input.view(), output.view()}, output, [&] {
          const std::vector<double> chosen = output.values();
          for (int64_t index = 0; index < output.size(); ++index) {
            const auto winner = std::ranges::find(shares, chosen[index],
                                                  [](const auto& share) { return share.first; });
            ASSERT_TRUE(winner != shares.end()) << chosen[index] << " at " << index;
            for (auto other = shares.begin(); other != shares.end(); ++other) {
              const double lead = winner->second[index] - other->second[index];
              const bool wins_ties = favourite_is_known && winner->first != favourites[index] &&
                                     (other < winner || other->first == favourites[index]);
              ASSERT_GT(lead, wins_ties ? 1e-13 : -2e-6) << "at " << index;
            }
          }
        }));
  }
}

struct Loss {
  std::vector<double> each;
  double total_weight = 0;
  std::vector<double> slopes;  // Of each target's loss, for each resized score.
};

Loss plain_loss(const Case& of, const InterpolateCrossEntropy& op,
                const std::vector<double>& scores, const std::vector<double>& targets,
                const std::vector<double>& weights) {
  const int64_t classes = of.shape[1];
  Loss loss{std::vector<double>(targets.size()), 0, std::vector<double>(scores.size())};
  for (int64_t place = 0; place < std::ssize(targets); ++place) {
    const auto target = static_cast<int64_t>(targets[place]);
    if (target == op.ignore_index) continue;
    double sum = 0;
    double all_shares = 0;
    for (int64_t index = 0; index < classes; ++index)
      sum += std::exp(scores[of.index_of(place, index)]);
    for (int64_t index = 0; index < classes; ++index) {
      const double share = weights[index] * (op.label_smoothing / static_cast<double>(classes) +
                                             (index == target ? 1 - op.label_smoothing : 0));
      loss.each[place] += share * (std::log(sum) - scores[of.index_of(place, index)]);
      loss.slopes[of.index_of(place, index)] = -share;
      all_shares += share;
    }
    for (int64_t index = 0; index < classes; ++index) {
      loss.slopes[of.index_of(place, index)] +=
          all_shares * std::exp(scores[of.index_of(place, index)]) / sum;
    }
    loss.total_weight += weights[target];
  }
  return loss;
}

// To the type's own rounding, and a share of `scale` for the sums.
void expect_close(const Tensor& result, const std::vector<double>& wanted, double scale) {
  const DType dtype = result.view().dtype;
  const double error = (dtype == DType::float64 ? 1e-12 : 1e-5) * scale;
  const std::vector<double> values = result.values();
  for (size_t index = 0; index < values.size(); ++index) {
    if (std::isnan(wanted[index])) {
      ASSERT_TRUE(std::isnan(values[index]));
      continue;
    }
    ASSERT_GE(values[index], round_to(dtype, wanted[index] - error)) << "at " << index;
    ASSERT_LE(values[index], round_to(dtype, wanted[index] + error)) << "at " << index;
  }
}

TEST(Decision, CrossEntropyAndItsGradientAreThoseOfTheResizedScores) {
  Random random(4);
  for (int round = 0; round < 120; ++round) {
    const Case of(random, false, 20);
    const DType narrow = of.shape[1] <= 256 ? DType::uint8 : DType::uint16;
    const InterpolateCrossEntropy op{
        .ignore_index = random.pick<int64_t>({100, 0}),
        .reduction = static_cast<Reduction>(random.between(0, 2)),
        .label_smoothing = random.pick({0.0, 0.0, 0.25}),
        .target_dtype = random.pick({DType::int64, narrow, DType::int32})};
    const auto filled = [&](DType dtype, const Shape& shape, const std::function<double()>& draw) {
      Tensor tensor(dtype, shape, shape.empty() ? Arrangement{} : random_arrangement(random),
                    Layout::channels_first, -1);
      std::vector<double> values(tensor.size());
      std::ranges::generate(values, draw);
      tensor.set_values(values);
      return tensor;
    };
    const auto positive = [&] { return 0.5 + random.fraction(); };
    Tensor input(of.dtype, of.shape, random_arrangement(random), of.layout);
    input.set_values(random_scores(of, random, true));
    const int64_t ignored_one_in = random.pick<int64_t>({1, 4, 4, 1000, 1000});
    const Tensor target = filled(op.target_dtype, of.target_shape(), [&] {
      return static_cast<double>(
          random.one_in(ignored_one_in) ? op.ignore_index : random.between(0, of.shape[1] - 1));
    });
    const Tensor weight = filled(of.dtype, {of.shape[1]}, positive);
    const bool weighted = random.one_in(2);
    const Loss loss = plain_loss(of, op, of.resized(input.values()).values, target.values(),
                                 weighted ? weight.values() : std::vector<double>(of.shape[1], 1));

    const bool reduced = op.reduction != Reduction::none;
    const double divisor = op.reduction == Reduction::mean ? loss.total_weight : 1;
    double sum = 0;
    for (const double each : loss.each) sum += each;
    Tensor losses = filled(of.dtype, reduced ? Shape{} : of.target_shape(), positive);
    const Tensor upstream = filled(of.dtype, losses.view().shape, positive);
    Problem problem = of.problem(op);
    Operands operands{.input = input.view(), .output = losses.view(), .target = target.view()};
    if (weighted) operands.weight = weight.view();
    ASSERT_NO_FATAL_FAILURE(for_each_way(problem, operands, losses, [&] {
      expect_close(losses, reduced ? std::vector{sum / divisor} : loss.each,
                   op.reduction == Reduction::sum ? static_cast<double>(target.size()) : 4);
    }));

    std::vector<double> slopes = loss.slopes;
    std::vector<double> bounds(slopes.size());
    const std::vector<double> factors = upstream.values();
    for (int64_t place = 0; place < target.size() && divisor > 0; ++place) {
      for (int64_t index = 0; index < of.shape[1]; ++index) {
        bounds[of.index_of(place, index)] = factors[reduced ? 0 : place] / divisor;
        slopes[of.index_of(place, index)] *= bounds[of.index_of(place, index)];
      }
    }
    const double scale = std::ranges::max(of.resized(bounds, Direction::backward).magnitudes);
    const std::vector<double> wanted = of.resized(slopes, Direction::backward).values;
    Tensor gradient(of.dtype, of.shape, random_arrangement(random), of.layout);
    problem.direction = Direction::backward;
    operands.saved_input = input.view();
    operands.input = upstream.view();
    operands.output = gradient.view();
    ASSERT_NO_FATAL_FAILURE(
        for_each_way(problem, operands, gradient, [&] { expect_close(gradient, wanted, scale); }));
  }
}

// From 3 to 5 with aligned corners, every second result gives a neighbour a weight of 0.
TEST(Decision, TheLossKeepsNanAndInfinityFromWhatGivesThemNoWeight) {
  const Shape shape{1, 3, 3, 3, 3};
  constexpr int64_t kSources = 27;
  constexpr int64_t kCentre = 13;
  Problem problem{InterpolateCrossEntropy{
                      .size = {5, 5, 5}, .align_corners = true, .reduction = Reduction::none},
                  shape};
  // Only the targets with no index of 0 or 4 give the centre a weight.
  const auto reads_centre = [](int64_t place) {
    return place % 5 % 4 != 0 && place / 5 % 5 % 4 != 0 && place / 25 % 4 != 0;
  };
  Tensor scores(DType::float32, shape);
  Tensor gradient(DType::float32, shape);
  Tensor target(DType::int64, {1, 5, 5, 5}, {}, Layout::channels_first, -1);
  Tensor losses(DType::float32, {1, 5, 5, 5}, {}, Layout::channels_first, -1);
  for (const double strange : {-HUGE_VAL, HUGE_VAL, std::nan("")}) {
    std::vector<double> values(3 * kSources);
    values[kSources + kCentre] = strange;
    scores.set_values(values);
    std::vector<double> classes(target.size());
    std::vector<double> wanted(target.size(), std::log(3.0));
    target.set_values(classes);
    for (int64_t place = 0; place < target.size(); ++place) {
      if (!reads_centre(place)) continue;
      wanted[place] = strange < 0 ? std::log(2.0) : std::nan("");
      classes[place] = -100;
    }
    problem.direction = Direction::forward;
    for_each_way(problem,
                 {.input = scores.view(), .output = losses.view(), .target = target.view()}, losses,
                 [&] { expect_close(losses, wanted, 1); });

    // With the targets that read the centre ignored, the strange score reaches no gradient.
    target.set_values(classes);
    losses.set_values(std::vector<double>(target.size(), 1));
    problem.direction = Direction::backward;
    const Operands backward{.input = losses.view(),
                            .output = gradient.view(),
                            .target = target.view(),
                            .saved_input = scores.view()};
    for_each_way(problem, backward, gradient, [&] {
      const std::vector<double> slopes = gradient.values();
      for (int64_t source = 0; source < kSources; ++source) {
        ASSERT_EQ(slopes[source] == 0, source == kCentre);
        ASSERT_NEAR(slopes[source], -2 * slopes[kSources + source], 1e-5);
      }
    });
  }
}

}  // namespace
}  // namespace tilefold::test
