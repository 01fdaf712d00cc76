// `ResizeImage` and `Preprocess` on every target, between guard pages. Python's tests compare all
// the modes with Pillow and PyTorch themselves.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "support/image_problems.h"
#include "support/notation.h"
#include "support/numbers.h"
#include "support/plans.h"
#include "support/tensor.h"
#include "tilefold/tilefold.h"

namespace tilefold::test {
namespace {

using Values = std::vector<double>;

// Pillow's bilinear pass along the middle one of three axes.
Values bilinear_pass(const Values& from, int64_t inputs, int64_t outputs, int64_t inner) {
  const double step = static_cast<double>(inputs) / static_cast<double>(outputs);
  const int64_t lines = std::ssize(from) / inputs;
  Values to(lines * outputs);
  for (int64_t output = 0; output < outputs; ++output) {
    Values weights;
    double total = 0;
    for (int64_t input = 0; input < inputs; ++input) {
      const double distance =
          static_cast<double>(input) + 0.5 - (static_cast<double>(output) + 0.5) * step;
      total += weights.emplace_back(std::max(1 - std::abs(distance) / std::max(step, 1.0), 0.0));
    }
    for (int64_t line = 0; line < lines; ++line) {
      double sum = 0.5;
      for (int64_t input = 0; input < inputs; ++input) {
        sum += from[(line / inner * inputs + input) * inner + line % inner] *
               std::round(weights[input] / total * 0x1p22) * 0x1p-22;
      }
      to[(line / inner * outputs + output) * inner + line % inner] = std::floor(sum);
    }
  }
  return to;
}

Values noise(Random& random, const Shape& shape) {
  Values pixels(element_count(shape));
  for (double& pixel : pixels) pixel = static_cast<double>(random.between(0, 255));
  return pixels;
}

Values run_on(const Plan& plan, const Values& pixels, Random& random) {
  const auto tensor = [&](DType dtype, const Shape& shape) {
    const Arrangement arrangement{
        .strides = random.pick({Strides::dense, Strides::dense, Strides::dense, Strides::cropped,
                                Strides::sliced, Strides::flipped, Strides::transposed}),
        .misaligned = random.one_in(4),
        .guard_first = random.one_in(3)};
    return Tensor(dtype, shape, arrangement, kLayouts[random.between(0, 1)]);
  };
  Tensor input = tensor(DType::uint8, plan.input_shape());
  const Tensor output = tensor(plan.problem().dtype, plan.output_shape());
  input.set_values(pixels);
  FreshThreads threads(static_cast<int>(random.between(1, 3)));
  plan.run(input.view(), output.view(), {.executor = &threads});
  EXPECT_TRUE(output.only_elements_written());
  return output.values();
}

int64_t side(Random& random) {
  return random.one_in(2) ? random.pick({1, 2, 5, 6, 16, 17, 22, 33, 65}) : random.between(1, 70);
}

// The part of row-major planes that lies in a region.
Values part_of(const Values& whole, const Shape& shape, const PerAxis<Range>& region) {
  Values part;
  const int64_t height = shape[shape.size() - 2];
  const int64_t width = shape[shape.size() - 1];
  for (int64_t plane = 0; plane < std::ssize(whole) / height / width; ++plane) {
    for (int64_t y = region[0].begin; y < region[0].end; ++y) {
      const auto row = whole.begin() + (plane * height + y) * width;
      part.insert(part.end(), row + region[1].begin, row + region[1].end);
    }
  }
  return part;
}

TEST(Image, GivesPillowsKnownRow) {
  const std::vector<std::uint8_t> row{0, 0, 255, 255, 0, 255};
  std::vector<std::uint8_t> result(4);
  run(ResizeImage{.size = {1, 4}}, view(row, {1, 6}), view(result, {1, 4}));
  EXPECT_EQ(result, (std::vector<std::uint8_t>{0, 180, 171, 155}));

  std::vector<float> floats(4);
  run(Preprocess{.size = {1, 4}, .flip = true}, view(row, {1, 6}), view(floats, {1, 4}));
  EXPECT_FLOAT_EQ(floats[0], 155.0F / 255);
}

TEST(Image, BilinearMatchesThePlainReference) {
  Random random(1);
  for (int trial = 0; trial < 20; ++trial) {
    const Shape shape{1, random.between(1, 4), side(random), side(random)};
    const Extents size{side(random), side(random)};
    const Problem problem{.op = ResizeImage{.size = size,
                                            .mode = ImageFilter::bilinear,
                                            .like = ImageLibrary::pillow_12},
                          .input_shape = shape,
                          .dtype = DType::uint8};
    SCOPED_TRACE(notation(problem));
    const Values pixels = noise(random, shape);
    const Values expected =
        bilinear_pass(bilinear_pass(pixels, shape[3], size[1], 1), shape[2], size[0], size[1]);
    for (const Platform& target : cpu_targets()) {
      EXPECT_EQ(run_on(make_plan(problem, target), pixels, random), expected);
    }
  }
}

TEST(Image, TargetsStridesThreadsAndRegionsAgree) {
  Random random(2);
  for (int trial = 0; trial < 300; ++trial) {
    const Shape shape{random.pick({1, 1, 2}), random.between(1, 4), side(random), side(random)};
    Problem problem = random_image_problem(shape, [&] { return side(random); }, random);
    SCOPED_TRACE(notation(problem));
    const Values pixels = noise(random, problem.input_shape);
    const Plan general = make_plan(problem, {}, "general");
    const Values expected = run_on(general, pixels, random);
    for (const Platform& target : cpu_targets()) {
      ASSERT_EQ(run_on(make_plan(problem, target), pixels, random), expected);
    }

    problem.output_region = random_output_region(problem, random);
    const Plan part = make_plan(problem);
    ASSERT_EQ(run_on(part, part_of(pixels, problem.input_shape, part.input_region()), random),
              part_of(expected, general.output_shape(), problem.output_region));
  }
}

}  // namespace
}  // namespace tilefold::test
