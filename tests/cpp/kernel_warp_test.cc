// The warps' vector kernel on every target, between guard pages, against the plain body. Python's
// tests compare both with SciPy, PyTorch and a reference of their own.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "support/notation.h"
#include "support/numbers.h"
#include "support/plans.h"
#include "support/tensor.h"
#include "tilefold/tilefold.h"

namespace tilefold::test {
namespace {

Problem draw_warp(Random& random) {
  const int axes = random.pick({2, 3});
  Problem problem{.op = {},
                  .input_shape = {random.between(1, 2), random.pick({1, 1, 3, 4, 9, 35, 70})},
                  .layout = kLayouts[random.between(0, 1)]};
  Extents size;
  Extents field;
  for (int axis = 0; axis < axes; ++axis) {
    problem.input_shape.push_back(random.pick({1, 2, 3, 4, 7, 12}));
    size.push_back(random.between(1, axis == axes - 1 ? 70 : 5));
    field.push_back(random.between(1, size[axis]));
  }
  const auto border = static_cast<Border>(random.between(0, 3));
  const WarpOperands operands{.square_matrix = random.one_in(3),
                              .batched_matrix = random.one_in(2),
                              .displacement_size = random.one_in(3) ? field : Extents{}};
  using enum DType;
  if (random.one_in(5)) {
    problem.op = WarpLabels{size, border, 2.0, operands};
    problem.dtype = random.pick({uint8, int16, uint32, int64});
    return problem;
  }
  if (random.one_in(3)) {
    problem.op = GridSample{static_cast<GridMode>(random.between(0, 2)),
                            static_cast<GridPadding>(random.between(0, 2)), random.one_in(2), size};
    problem.dtype = random.pick({float32, float32, float16, bfloat16});
  } else {
    const Mode mode = random.pick({Mode::nearest, Mode::linear, Mode::cubic, Mode::spline});
    problem.op = Warp{size, mode, border, 2.0, operands};
    problem.dtype = random.pick(
        {float32, float32, float64, float16, bfloat16, uint8, uint8, int8, int16, uint16, int32});
  }
  if (is_floating(problem.dtype) && random.one_in(2)) problem.direction = Direction::backward;
  return problem;
}

// `gentle` matrices keep whole blocks inside an array, as a rotation does.
enum class Matrices { any, gentle, hostile };

std::vector<double> draw_operand(const OperandInfo& operand, Matrices kind, Random& random) {
  std::vector<double> values(element_count(operand.shape));
  const bool is_data = operand.name == "input" || operand.name == "saved_input";
  for (double& value : values) {
    value = is_data ? static_cast<double>(random.between(0, 4)) : 3 * random.fraction() - 1.4;
    if (!is_data && kind == Matrices::hostile && random.one_in(9))
      value = random.pick<double>({NAN, INFINITY, -INFINITY, 1e30, -1e30, 0x1p31, 0x1p19});
  }
  if (kind != Matrices::gentle || operand.name != "matrix") return values;
  const auto columns = static_cast<size_t>(operand.shape[operand.shape.size() - 1]);
  for (size_t index = 0; index < values.size(); ++index) {
    const size_t row = index / columns % (columns - 1);
    const size_t column = index % columns;
    values[index] = column + 1 == columns ? 2 * values[index] + 1
                                          : values[index] / 16 + (row == column ? 0.6 : 0);
  }
  return values;
}

// The operands depend only on the seed, and their arrangement on `random`.
std::vector<double> run_warp(const Plan& plan, int seed, Matrices kind, Random& random) {
  Random of_values(seed);
  std::vector<Tensor> tensors;
  std::vector<NamedTensor> named;
  for (const OperandInfo& operand : plan.operands()) {
    const Arrangement arrangement{
        .strides = random.pick({Strides::dense, Strides::dense, Strides::dense, Strides::cropped,
                                Strides::sliced, Strides::flipped, Strides::transposed}),
        .misaligned = random.one_in(4),
        .guard_first = random.one_in(3)};
    Tensor& tensor =
        tensors.emplace_back(operand.dtype, operand.shape, arrangement,
                             operand.has_own_axes ? Layout::channels_first : plan.problem().layout);
    if (!operand.written) tensor.set_values(draw_operand(operand, kind, of_values));
    named.emplace_back(operand.name, tensor.view());
  }
  FreshThreads threads(static_cast<int>(random.between(1, 3)));
  plan.run(named, {.executor = &threads});
  std::vector<double> results;
  for (size_t index = 0; index < tensors.size(); ++index) {
    if (!plan.operands()[index].written) continue;
    EXPECT_TRUE(tensors[index].only_elements_written());
    for (const double value : tensors[index].values()) results.push_back(value);
  }
  return results;
}

void expect_the_plain_bodys_results(const Problem& problem, int seed, Matrices kind,
                                    Random& random) {
  SCOPED_TRACE(notation(problem));
  const auto expected = run_warp(make_plan(problem, {}, "general"), seed, kind, random);
  const int bytes = size_of(problem.dtype);
  const double precision = bytes < 4 ? 8e-3 : bytes == 4 ? 2e-5 : 1e-12;
  const double largest = std::max(std::ranges::max(expected), -std::ranges::min(expected));
  const double allowed = is_floating(problem.dtype) ? (largest + 4) * precision : 0;
  for (const Plan& plan : every_plan(problem)) {
    const auto results = run_warp(plan, seed, kind, random);
    int64_t rounded_otherwise = 0;
    for (size_t index = 0; index < results.size(); ++index) {
      ASSERT_NEAR(results[index], expected[index], is_floating(problem.dtype) ? allowed : 1);
      rounded_otherwise += std::abs(results[index] - expected[index]) > allowed ? 1 : 0;
    }
    ASSERT_LE(rounded_otherwise, std::ssize(results) / 1000) << plan.template_name();
  }
}

// Large enough for blocks that lie wholly inside, beside those at each border and beyond it.
Problem draw_picture_warp(Random& random) {
  using enum DType;
  const bool is_volume = random.one_in(4);
  const int64_t channels = random.between(1, 5);
  const int64_t width = random.pick({32, 80, 131});
  const Extents size = is_volume ? Extents{6, 16, width} : Extents{random.between(9, 50), width};
  const auto border = static_cast<Border>(random.between(0, 3));
  Problem problem{
      .op = Warp{size, random.pick({Mode::nearest, Mode::linear, Mode::cubic}), border,
                 random.pick({0.0, 2.0})},
      .input_shape = is_volume ? Shape{1, channels, 9, 14, 45} : Shape{1, channels, 23, 45},
      .dtype = random.pick(
          {float32, float64, float16, bfloat16, uint8, uint8, int8, int16, uint16, int32}),
      .layout = random.one_in(4) ? Layout::channels_first : Layout::channels_last};
  if (!is_floating(problem.dtype) && random.one_in(4)) problem.op = WarpLabels{size, border, 2.0};
  return problem;
}

TEST(Warps, TheBlocksGiveThePlainBodysResults) {
  Random random(1);
  for (int seed = 0; seed < 400 && !HasFailure(); ++seed)
    expect_the_plain_bodys_results(draw_warp(random), seed, Matrices::any, random);
}

TEST(Warps, SoDoTheBlocksInsideAPicture) {
  Random random(3);
  for (int seed = 0; seed < 200 && !HasFailure(); ++seed)
    expect_the_plain_bodys_results(draw_picture_warp(random), seed, Matrices::gentle, random);
}

TEST(Warps, APicturesBitsDoNotDependOnItsStrides) {
  Random random(4);
  for (int seed = 0; seed < 150; ++seed) {
    const Problem problem = draw_picture_warp(random);
    SCOPED_TRACE(notation(problem));
    for (const Plan& plan : every_plan(problem)) {
      if (plan.template_name() != "blocks") continue;
      ASSERT_EQ(run_warp(plan, seed, Matrices::gentle, random),
                run_warp(plan, seed, Matrices::gentle, random));
    }
  }
}

TEST(Warps, NoCoordinateLeadsOutsideTheArrays) {
  Random random(2);
  for (int seed = 0; seed < 300; ++seed) {
    const Problem problem = draw_warp(random);
    SCOPED_TRACE(notation(problem));
    for (const Plan& plan : every_plan(problem)) {
      const auto results = run_warp(plan, seed, Matrices::hostile, random);
      // What lies between the elements is NaN, and so is PyTorch's answer to some grids.
      if (std::holds_alternative<GridSample>(problem.op)) continue;
      ASSERT_TRUE(std::ranges::all_of(results, [](double value) { return std::isfinite(value); }));
    }
  }
}

TEST(Warps, OneCallFindsTheFormsOfItsOperands) {
  const std::vector<float> image{0, 4, 8, 12};
  const std::vector<double> shift{1, 0, 0, 0, 1, 0.25};
  std::vector<float> result(4);
  const std::vector<NamedTensor> tensors{
      {"input", ConstTensorView{image.data(), DType::float32, {2, 2}}},
      {"matrix", ConstTensorView{shift.data(), DType::float64, {2, 3}}},
      {"output", TensorView{result.data(), DType::float32, {2, 2}}}};
  run(Warp{.fill = 8}, tensors);
  EXPECT_EQ(result, (std::vector<float>{1, 5, 9, 11}));
}

}  // namespace
}  // namespace tilefold::test
