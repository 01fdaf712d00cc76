#include "support/check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "ops/messages.h"
#include "support/reference_axes.h"

namespace tilefold::test {
namespace {

using ::testing::AssertionResult;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

void fill(Tensor& tensor, const std::vector<double>& given, Values kind, bool for_maximum,
          Random& random) {
  if (!given.empty()) return tensor.set_values(given);
  const DType dtype = tensor.view().dtype;
  // Sparse enough that most windows stay finite.
  const int64_t rarity = random.pick({7, 40, 300});
  const auto value = [&] {
    if (kind == Values::positive) return 1 + random.fraction();
    if (kind == Values::ties) {
      if (random.one_in(rarity)) return 1.0;
      return random.pick({0.0, -0.0, -1.0, for_maximum ? -kInfinity : -2.0});
    }
    if (kind == Values::special && random.one_in(rarity)) {
      return random.pick({std::nan(""), kInfinity, -kInfinity});
    }
    return 2 * random.fraction() - 1;
  };
  const bool any_bits = !is_floating(dtype) && dtype != DType::boolean && kind != Values::ties;
  std::vector<std::uint64_t> bits(tensor.size());
  for (std::uint64_t& element : bits) element = any_bits ? random.bits() : encode(dtype, value());
  tensor.set_bits(bits);
}

// The winners of a forward pass, and among them some indices that no forward pass gives.
std::vector<int64_t> saved_indices(Problem problem, Random& random) {
  problem.direction = Direction::forward;
  Inputs inputs{.source = std::vector<double>(element_count(problem.input_shape))};
  for (double& value : inputs.source) value = random.fraction();
  std::vector<int64_t> indices = reference(problem, inputs).indices;
  for (int64_t& index : indices) {
    if (!random.one_in(8)) continue;
    index = random.pick<int64_t>({-1, -7, index + 1, index - 1, index + (int64_t{1} << 32),
                                  random.between(0, std::ssize(inputs.source)),
                                  std::numeric_limits<int64_t>::max(),
                                  std::numeric_limits<int64_t>::min()});
  }
  return indices;
}

bool returns_indices(const Operator& op) {
  if (const auto* pool = std::get_if<MaxPool>(&op)) return pool->return_indices;
  const auto* pool = std::get_if<AdaptiveMaxPool>(&op);
  return pool != nullptr && pool->return_indices;
}

std::string describe(const Arrangement& arrangement) {
  constexpr std::array kNames = {"dense",   "other_layout", "cropped", "sliced",
                                 "flipped", "transposed",   "expanded"};
  return std::string(kNames[static_cast<int>(arrangement.strides)]) +
         (arrangement.misaligned ? " misaligned" : "");
}

std::string describe(const Trial& trial) {
  constexpr std::array kNames = {"random", "positive", "ties", "special"};
  return "seed " + std::to_string(trial.seed) + ", " + kNames[static_cast<int>(trial.values)] +
         " values, source " + describe(trial.source) + ", result " + describe(trial.result) +
         ", others " + describe(trial.others);
}

std::string position_in(const Shape& shape, int64_t at) {
  Shape position = shape;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    position[axis] = at % shape[axis];
    at /= shape[axis];
  }
  return to_string(position);
}

Strided on_five_axes(const std::optional<Tensor>& tensor, int spatial) {
  if (!tensor) return {};
  const TensorView& view = tensor->view();
  const int leading = view.shape.size() - spatial;
  Strided strided{.data = static_cast<std::byte*>(view.data)};
  for (int axis = 0; axis < view.shape.size(); ++axis) {
    strided.strides[axis + (axis < leading ? 2 - leading : 5 - view.shape.size())] =
        view.strides[axis];
  }
  return strided;
}

}  // namespace

Example::Example(const Problem& problem, const Trial& trial)
    : problem_(problem), trial_(describe(trial)) {
  Random random(trial.seed);
  const bool backward = problem.direction == Direction::backward;
  const bool maximum = is_max_pooling(problem.op);
  const int axes = spatial_axes(problem);
  const int channel_axis = problem.input_shape.size() - axes - 1;
  const auto tensor = [&](DType dtype, const Shape& shape, const Arrangement& arrangement) {
    return Tensor(dtype, shape, arrangement, problem.layout, channel_axis);
  };

  // The reference sees what the tensors hold, after rounding and with what zero strides repeat.
  Inputs inputs;
  Shape source_shape = backward ? reference_output_shape(problem) : problem.input_shape;
  source_ = tensor(problem.dtype, source_shape, trial.source);
  fill(*source_, trial.given.source, trial.values, maximum, random);
  source_bits_ = source_->bits();
  inputs.source = source_->values();
  if (!problem.weight_shape.empty()) {
    weight_ = Tensor(problem.dtype, problem.weight_shape, trial.others);
    fill(*weight_, trial.given.weight, trial.values, false, random);
    inputs.weight = weight_->values();
    if (trial.bias && !backward) {
      bias_ = Tensor(problem.dtype, {reference_output_shape(problem)[channel_axis]}, trial.others);
      fill(*bias_, trial.given.bias, Values::random, false, random);
      inputs.bias = bias_->values();
    }
  }
  if (maximum && backward) {
    const std::vector<int64_t> saved =
        trial.given.indices.empty() ? saved_indices(problem, random) : trial.given.indices;
    indices_ = tensor(DType::int64, source_shape, trial.others);
    indices_->set_bits({saved.begin(), saved.end()});
    for (const auto bits : indices_->bits()) inputs.indices.push_back(static_cast<int64_t>(bits));
  }
  expected_ = reference(problem, inputs);

  result_ = tensor(problem.dtype, expected_.shape, trial.result);
  if (!backward && returns_indices(problem.op)) {
    const bool expanded = trial.others.strides == Strides::expanded;
    indices_ = tensor(DType::int64, expected_.shape, expanded ? trial.result : trial.others);
  }
  if (problem.output_region.given()) {
    std::vector<std::uint64_t> part;
    for (const int64_t at : crop(make_plan(problem).input_region(), axes, source_shape)) {
      part.push_back(source_bits_[at]);
    }
    source_ = tensor(problem.dtype, source_shape, trial.source);
    source_->set_bits(part);
  }
  erase();
}

void Example::erase() {
  result_->erase();
  if (indices_ && problem_.direction == Direction::forward) indices_->erase();
}

Operands Example::operands() const {
  Operands operands{.input = source_->view(), .output = result_->view()};
  if (weight_) operands.weight = weight_->view();
  if (bias_) operands.bias = bias_->view();
  if (indices_ && problem_.direction == Direction::forward) {
    operands.indices = indices_->view();
  } else if (indices_) {
    operands.saved_indices = indices_->view();
  }
  return operands;
}

Buffers Example::buffers() const {
  const int axes = spatial_axes(problem_);
  Buffers buffers{.source = on_five_axes(source_, axes), .result = on_five_axes(result_, axes)};
  buffers.set(kIndices, on_five_axes(indices_, axes));
  buffers.set(kWeight, on_five_axes(weight_, axes));
  buffers.set(kBias, on_five_axes(bias_, 0));
  return buffers;
}

bool Example::matches(int64_t at, std::uint64_t bits) const {
  const DType dtype = problem_.dtype;
  const double actual = decode(dtype, bits);
  const double wanted = expected_.values[at];
  if (!expected_.chosen.empty() && expected_.chosen[at] >= 0) {
    // A maximum may pass through float32, which need not keep a NaN's payload.
    if (std::isnan(wanted) && is_max_pooling(problem_.op)) return std::isnan(actual);
    return bits == source_bits_[expected_.chosen[at]];
  }
  if (std::isnan(wanted)) return std::isnan(actual);
  if (std::isinf(wanted)) return actual == wanted;
  const double accuracy = is_summed_in_float64(dtype) ? 1e-12 : weight_ ? 1e-5 : 2e-6;
  const double allowed = accuracy * expected_.magnitudes[at] + expected_.slack;
  // A sum within the allowance, rounded once.
  return actual >= round_to(dtype, wanted - allowed) && actual <= round_to(dtype, wanted + allowed);
}

AssertionResult Example::failure() const {
  return ::testing::AssertionFailure() << "\n" << notation(problem_) << "\n(" << trial_ << ")\n";
}

AssertionResult Example::verify() const {
  const std::vector<std::uint64_t> bits = result_->bits();
  int64_t wrong = 0;
  int64_t first = 0;
  for (int64_t at = std::ssize(bits) - 1; at >= 0; --at) {
    if (matches(at, bits[at])) continue;
    ++wrong;
    first = at;
  }
  if (wrong > 0) {
    return failure() << wrong << " of " << bits.size() << " results are wrong. The first, at "
                     << position_in(expected_.shape, first) << ", is "
                     << decode(problem_.dtype, bits[first]) << " and should be "
                     << expected_.values[first] << " (terms of magnitude "
                     << expected_.magnitudes[first] << ")";
  }
  if (!result_->only_elements_written()) return failure() << "a write missed the result";
  if (!indices_ || problem_.direction == Direction::backward) return ::testing::AssertionSuccess();

  const std::vector<std::uint64_t> indices = indices_->bits();
  for (int64_t at = 0; at < std::ssize(indices); ++at) {
    const auto index = static_cast<int64_t>(indices[at]);
    if (index == expected_.indices[at]) continue;
    return failure() << "the index at " << position_in(expected_.shape, at) << " is " << index
                     << " and should be " << expected_.indices[at];
  }
  if (!indices_->only_elements_written()) return failure() << "a write missed the indices";
  return ::testing::AssertionSuccess();
}

AssertionResult Example::check(const Plan& plan, const RunOptions& options) {
  if (plan.output_shape() != expected_.shape) {
    return failure() << "the result's shape is " << to_string(plan.output_shape())
                     << " and should be " << to_string(expected_.shape);
  }
  erase();
  plan.run(operands(), options);
  AssertionResult verdict = verify();
  if (!verdict) verdict << "\n" << plan.explain();
  return verdict;
}

AssertionResult Example::check(const Kernel& kernel, const RunOptions& options) {
  erase();
  kernel.run(buffers(), options);
  return verify();
}

AssertionResult check(const Plan& plan, const Trial& trial, const RunOptions& options) {
  return Example(plan.problem(), trial).check(plan, options);
}

AssertionResult check(const Kernel& kernel, const Problem& problem, const Trial& trial,
                      const RunOptions& options) {
  return Example(problem, trial).check(kernel, options);
}

const Fact::Value& fact(const Plan& plan, std::string_view name) {
  const auto found = std::ranges::find(plan.facts(), name, &Fact::name);
  if (found == plan.facts().end()) throw std::logic_error("no fact " + std::string(name));
  return found->value;
}

}  // namespace tilefold::test
