// The Ascend 950 profile's rules for rewriting a transposed convolution's batch as its height.

#include <gtest/gtest.h>

#include <tuple>

#include "ascend/n2h.h"
#include "ascend_support.h"

namespace tilefold::test {
namespace {

struct Layer {
  int64_t batch = 2048;
  int64_t inputs = 16;
  int64_t outputs = 16;
  int64_t width = 8;
  int64_t kernel = 3;
  int64_t stride = 2;
  int64_t output_padding = 0;
  DType dtype = DType::float16;

  Problem problem() const {
    return {.op = ConvTranspose{.stride = stride, .output_padding = output_padding},
            .input_shape = {batch, inputs, width},
            .dtype = dtype,
            .weight_shape = {inputs, outputs, kernel}};
  }
};

// 0 if none refuses.
int64_t refusing_rule(const Problem& problem, const std::vector<Fact>& figures = {}) {
  const Plan plan = make_plan(problem, Platform("ascend950", figures));
  const bool rewritten = std::get<bool>(fact(plan, "n2h"));
  EXPECT_EQ(plan.template_name(), rewritten ? "n2h" : "ordinary");
  return rewritten ? 0 : number(plan, "refused_by_rule");
}

TEST(AscendN2h, SizesTurnAtEachThreshold) {
  // A rule, a layer that it refuses, and its neighbour, which is rewritten.
  const std::tuple<int, Layer, Layer> rows[] = {
      {3, {.dtype = DType::float64}, {.dtype = DType::float32}},
      {3, {.dtype = DType::float64}, {.dtype = DType::bfloat16}},
      {4, {.stride = 64}, {.stride = 63}},
      {6, {.batch = 1499}, {.batch = 1500}},
      {6, {.batch = 4097}, {.batch = 4096}},
      {7, {.width = 65}, {.width = 64}},
      {7, {.kernel = 11}, {.kernel = 10}},
      {8, {.inputs = 129}, {.inputs = 128}},
      {8, {.outputs = 129}, {.outputs = 128}},
      {9, {.outputs = 31, .width = 60}, {.outputs = 30, .width = 60}},
      {9, {.outputs = 59, .width = 60}, {.outputs = 60, .width = 60}},
      {9, {.outputs = 61, .width = 60}, {.outputs = 61, .width = 59}},
      {9, {.outputs = 89, .width = 60}, {.outputs = 90, .width = 60}},
      {10, {.outputs = 30, .width = 40}, {.outputs = 30, .width = 39}},
      {10, {.outputs = 10, .width = 59}, {.outputs = 10, .width = 60}},
      {10, {.outputs = 39, .width = 40}, {.outputs = 40, .width = 40}},
      {10, {.outputs = 21, .width = 40}, {.outputs = 20, .width = 40}},
      {10, {.outputs = 12, .width = 42}, {.outputs = 12, .width = 41}},
  };
  for (const auto& [rule, refused, rewritten] : rows) {
    EXPECT_EQ(refusing_rule(refused.problem()), rule) << notation(refused.problem());
    EXPECT_EQ(refusing_rule(rewritten.problem()), 0) << notation(rewritten.problem());
  }
}

TEST(AscendN2h, OnlyPlainSingleRowsAreRewritten) {
  const Shape row{2048, 16, 1, 1, 8};
  const Shape kernel{16, 16, 1, 1, 3};
  const std::tuple<int, ConvTranspose, Shape, Shape> rows[] = {
      {0, {}, row, kernel},
      {0, {}, {2048, 16, 1, 8}, {16, 16, 1, 3}},
      {2, {.groups = 2}, row, kernel},
      {4, {.stride = {2, 1, 1}}, row, kernel},
      {4, {.stride = {1, 2, 1}}, row, kernel},
      {5, {.padding = {0, 0, 1}, .padding_after = 0}, row, kernel},
      {5, {.padding_after = {0, 0, 1}}, row, kernel},
      {5, {.dilation = {1, 1, 2}}, row, kernel},
      {5, {.dilation = {2, 1, 1}}, row, kernel},
      {7, {}, {2048, 16, 2, 1, 8}, kernel},
      {7, {}, {2048, 16, 1, 2, 8}, kernel},
      {7, {}, row, {16, 16, 2, 1, 3}},
      {7, {}, row, {16, 16, 1, 2, 3}},
  };
  for (const auto& [rule, op, shape, weight] : rows) {
    const Problem problem{.op = op, .input_shape = shape, .weight_shape = weight};
    EXPECT_EQ(refusing_rule(problem), rule) << notation(problem);
  }
  EXPECT_EQ(refusing_rule(Layer().problem(), {{"arch", "2201"}}), 1);
}

TEST(AscendN2h, AWeightOfAnotherTypeBreaksRule3) {
  const Work work = make_work(Layer().problem());
  EXPECT_FALSE(ascend::first_broken_rule(work, DType::float16, Platform("ascend950")));
  EXPECT_EQ(ascend::first_broken_rule(work, DType::float32, Platform("ascend950")).value().number,
            3);
}

TEST(AscendN2h, TheProbeTurnsAtTheLastByte) {
  const std::pair<Layer, int64_t> rows[] = {
      {{}, 62 * 8 * 2 * 32 + 3 * 512},
      {{.kernel = 2}, 64 * 8 * 2 * 32 + 2 * 512},
      {{.width = 64, .kernel = 2, .stride = 32, .output_padding = 30}, 64 * 32 * 32 + 2 * 512},
      {{.width = 64, .kernel = 10, .stride = 63}, 2 * 64 * 63 * 32 + 10 * 512}};
  for (const auto& [layer, bytes] : rows) {
    EXPECT_EQ(refusing_rule(layer.problem(), {{"l1_bytes", bytes}}), 0);
    EXPECT_EQ(refusing_rule(layer.problem(), {{"l1_bytes", bytes - 1}}), 11);
  }
  EXPECT_EQ(refusing_rule(Layer().problem(), {{"l1_bytes", std::monostate()}}), 11);
  for (const int64_t kernel : {1, 2, 3}) {
    const auto rule = [&](int64_t stride) {
      return refusing_rule(Layer{.width = 1, .kernel = kernel, .stride = stride}.problem());
    };
    EXPECT_EQ(rule(16 * kernel - 1), 0);
    EXPECT_EQ(rule(16 * kernel), 11);
  }
}

TEST(AscendN2h, BothWaysRun) {
  for (const int64_t batch : {1499, 1500}) {
    for (const Layout layout : kLayouts) {
      Problem problem =
          Layer{.batch = batch, .inputs = 3, .outputs = 5, .output_padding = 1}.problem();
      problem.layout = layout;
      const Plan plan = make_plan(problem, Platform("ascend950"));
      EXPECT_TRUE(check(plan));
      EXPECT_TRUE(text(plan, "tiling").starts_with("routing only"));
      if (!has_vector_kernels()) continue;
      // The CPU's own n2h needs to know the size of the cache, which arm64 may not tell.
      if (batch == 1500 && Platform("cpu").figure("l2_bytes") == Fact::Value()) {
        EXPECT_NE(text(plan, "cpu_template"), "n2h");
      } else {
        EXPECT_EQ(text(plan, "cpu_template"), batch == 1500 ? "n2h" : "phases");
      }
    }
  }
}

}  // namespace
}  // namespace tilefold::test
