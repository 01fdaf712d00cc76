#include <dlpack/dlpack.h>
#include <gtest/gtest.h>

#include <string>
#include <thread>
#include <vector>

#include "tilefold/tilefold_c.h"

namespace {

using Integers = std::vector<int64_t>;
using Floats = std::vector<float>;

template <class Element>
struct Tensor {
  std::vector<Element> values;
  Integers shape;
  Integers strides{};
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): `exported` sets the device.
  DLManagedTensor managed{};

  DLManagedTensor* exported() {
    DLTensor& tensor = managed.dl_tensor;
    tensor.data = values.data();
    tensor.device = {kDLCPU, 0};
    tensor.ndim = static_cast<int>(shape.size());
    tensor.dtype = {std::is_integral_v<Element> ? kDLInt : kDLFloat, 8 * sizeof(Element), 1};
    tensor.shape = shape.data();
    tensor.strides = strides.empty() ? nullptr : strides.data();
    return &managed;
  }
};

::testing::AssertionResult is_ok(tilefold_status status) {
  if (status == TILEFOLD_OK) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << tilefold_last_error();
}

::testing::AssertionResult refuses(tilefold_status status, const std::string& words,
                                   tilefold_status expected = TILEFOLD_INVALID_ARGUMENT) {
  const std::string message = tilefold_last_error();
  if (status == expected && message.find(words) != std::string::npos) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "status " << status << ": " << message;
}

class CApi : public ::testing::Test {
 protected:
  void TearDown() override {
    tilefold_problem_destroy(problem);
    tilefold_plan_destroy(plan);
  }

  void describe(const char* name, const Integers& shape) {
    ASSERT_TRUE(is_ok(tilefold_problem_create(name, &problem)));
    ASSERT_TRUE(is_ok(set("input_shape", shape)));
  }
  tilefold_status set(const char* name, const Integers& values) {
    return tilefold_problem_set_integers(problem, name, values.data(),
                                         static_cast<int>(values.size()));
  }
  tilefold_status set_one(const char* name, int64_t value) {
    return tilefold_problem_set_integer(problem, name, value);
  }
  tilefold_status set_text(const char* name, const char* value) {
    return tilefold_problem_set_text(problem, name, value);
  }
  tilefold_status replan() {
    tilefold_plan_destroy(std::exchange(plan, nullptr));
    return tilefold_plan_create(problem, &plan);
  }
  tilefold_status run(const std::vector<tilefold_operand>& operands,
                      const tilefold_run_options* options = nullptr) {
    return tilefold_plan_run(plan, operands.data(), static_cast<int>(operands.size()), options);
  }
  // The result of the problem as it now stands.
  Floats result_of(Tensor<float> input, std::vector<tilefold_operand> others = {}) {
    EXPECT_TRUE(is_ok(replan()));
    const int64_t* shape = nullptr;
    int rank = 0;
    EXPECT_TRUE(is_ok(tilefold_plan_output_shape(plan, &shape, &rank)));
    Tensor<float> output{Floats(rank > 0 ? shape[rank - 1] : 0), Integers(shape, shape + rank)};
    others.push_back({"input", input.exported()});
    others.push_back({"output", output.exported()});
    EXPECT_TRUE(is_ok(run(others)));
    return output.values;
  }

  tilefold_problem* problem = nullptr;
  tilefold_plan* plan = nullptr;
};

TEST_F(CApi, MaxPoolingRunsForwardAndBackward) {
  describe("max_pool", {4});
  ASSERT_TRUE(is_ok(set("kernel_size", {2})));
  ASSERT_TRUE(is_ok(set_one("return_indices", 1)));
  Tensor<int64_t> indices{{-1, -1}, {2}};
  EXPECT_EQ(result_of({{1, 5, 7, 2}, {4}}, {{"indices", indices.exported()}}), (Floats{5, 7}));
  EXPECT_EQ(indices.values, (Integers{1, 2}));
  ASSERT_TRUE(is_ok(set_one("backward", 1)));
  EXPECT_EQ(result_of({{3, 4}, {2}}, {{"saved_indices", indices.exported()}}),
            (Floats{0, 3, 4, 0}));
}

TEST_F(CApi, MasksArePackedAndARegionBecomesPatches) {
  const auto as_bytes = [](Tensor<std::uint8_t>& tensor) {
    tensor.exported()->dl_tensor.dtype.code = kDLUInt;
    return &tensor.managed;
  };
  describe("interpolate_threshold", {2});
  ASSERT_TRUE(is_ok(set("size", {10})));
  ASSERT_TRUE(is_ok(set_one("packed", 1)));
  ASSERT_TRUE(is_ok(replan()));
  Tensor<float> scores{{-1, 1}, {2}};
  Tensor<std::uint8_t> bits{{1, 1}, {2}};
  ASSERT_TRUE(is_ok(run({{"input", scores.exported()}, {"output", as_bytes(bits)}})));
  EXPECT_EQ(bits.values, (std::vector<std::uint8_t>{0b00000111, 0b11000000}));

  tilefold_problem_destroy(std::exchange(problem, nullptr));
  describe("preprocess", {2, 5});
  ASSERT_TRUE(is_ok(set("region", {0, 1, 2, 4})));
  ASSERT_TRUE(is_ok(set("patches", {2, 1, 1})));
  ASSERT_TRUE(is_ok(set_text("dtype", "uint8")));
  ASSERT_TRUE(is_ok(replan()));
  Tensor<std::uint8_t> image{{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, {2, 5}};
  Tensor<std::uint8_t> patches{std::vector<std::uint8_t>(8), {2, 4}};
  ASSERT_TRUE(is_ok(run({{"input", as_bytes(image)}, {"output", as_bytes(patches)}})));
  EXPECT_EQ(patches.values, (std::vector<std::uint8_t>{1, 2, 6, 7, 3, 4, 8, 9}));
}

TEST_F(CApi, AWarpTakesItsMatrixAsAnOperand) {
  describe("warp", {2, 2});
  ASSERT_TRUE(is_ok(set("size", {1, 2})));
  ASSERT_TRUE(is_ok(set_one("fill", 8)));
  Tensor<double> matrix{{1, 0, 1, 0, 1, 0.25}, {2, 3}};
  EXPECT_EQ(result_of({{0, 4, 8, 12}, {2, 2}}, {{"matrix", matrix.exported()}}), (Floats{9, 11}));
}

TEST_F(CApi, TheLastPaddingThatWasSetHolds) {
  describe("max_pool", {3});
  ASSERT_TRUE(is_ok(set("kernel_size", {2})));
  ASSERT_TRUE(is_ok(set_text("padding", "same")));
  EXPECT_EQ(result_of({{1, 2, 3}, {3}}), (Floats{2, 3}));
  ASSERT_TRUE(is_ok(set_one("padding", 1)));
  ASSERT_TRUE(is_ok(set_one("padding_after", 0)));
  EXPECT_EQ(result_of({{1, 2, 3}, {3}}), (Floats{1, 3}));
}

TEST_F(CApi, AnOnnxRuleReplacesPyTorchsCoordinates) {
  describe("interpolate", {2});
  const double factor = 2;
  ASSERT_TRUE(is_ok(tilefold_problem_set_reals(problem, "scale_factor", &factor, 1)));
  ASSERT_TRUE(is_ok(set_text("mode", "linear")));
  EXPECT_EQ(result_of({{0, 4}, {2}}), (Floats{0, 1, 3, 4}));
  ASSERT_TRUE(is_ok(set_text("coordinate_transformation_mode", "asymmetric")));
  EXPECT_EQ(result_of({{0, 4}, {2}}), (Floats{0, 2, 4, 4}));
}

TEST_F(CApi, EachAxisMayHaveItsOwnMode) {
  describe("interpolate", {2, 2});
  ASSERT_TRUE(is_ok(set("size", {1, 4})));
  ASSERT_TRUE(is_ok(set_text("mode", "nearest, linear")));
  EXPECT_EQ(result_of({{0, 4, 8, 8}, {2, 2}}), (Floats{0, 1, 3, 4}));
}

TEST_F(CApi, ArgmaxHasATypeOfItsOwn) {
  describe("interpolate_argmax", {1, 2, 2});
  ASSERT_TRUE(is_ok(set("size", {4})));
  ASSERT_TRUE(is_ok(set_text("output_dtype", "int16")));
  ASSERT_TRUE(is_ok(replan()));
  const char* dtype = nullptr;
  ASSERT_TRUE(is_ok(tilefold_plan_output_dtype(plan, &dtype)));
  EXPECT_STREQ(dtype, "int16");
  Tensor<float> scores{{1, 0, 0, 1}, {1, 2, 2}};
  Tensor<int16_t> classes{{9, 9, 9, 9}, {1, 4}};
  ASSERT_TRUE(is_ok(run({{"input", scores.exported()}, {"output", classes.exported()}})));
  EXPECT_EQ(classes.values, (std::vector<int16_t>{0, 0, 1, 1}));
}

TEST_F(CApi, ReadsStridesAndAnOffset) {
  describe("adaptive_avg_pool", {4});
  ASSERT_TRUE(is_ok(set("output_size", {2})));
  Tensor<float> reversed{{1, 3, 5, 7}, {4}, {-1}};
  reversed.managed.dl_tensor.byte_offset = 3 * sizeof(float);
  EXPECT_EQ(result_of(reversed), (Floats{6, 2}));
}

TEST_F(CApi, APlanKeepsACopyOfItsWeight) {
  describe("conv_transpose", {1, 1, 2});
  ASSERT_TRUE(is_ok(set("weight_shape", {1, 1, 2})));
  ASSERT_TRUE(is_ok(set_one("stride", 2)));
  Tensor<float> input{{1, 2}, {1, 1, 2}}, weight{{3, 4}, {1, 1, 2}}, bias{{10}, {1}};
  EXPECT_EQ(result_of(input, {{"weight", weight.exported()}, {"bias", bias.exported()}}),
            (Floats{13, 14, 16, 18}));

  tilefold_plan* with_weight = nullptr;
  ASSERT_TRUE(is_ok(tilefold_plan_create_with_weight(plan, weight.exported(), &with_weight)));
  tilefold_plan_destroy(std::exchange(plan, with_weight));
  weight.values = {0, 0};
  Tensor<float> output{Floats(4), {1, 1, 4}};
  ASSERT_TRUE(is_ok(run({{"input", input.exported()}, {"output", output.exported()}})));
  EXPECT_EQ(output.values, (Floats{3, 4, 6, 8}));
}

TEST_F(CApi, GivesAllTheGradientsOfAConvolution) {
  describe("conv_transpose", {1, 1, 2});
  ASSERT_TRUE(is_ok(set("weight_shape", {1, 1, 2})));
  ASSERT_TRUE(is_ok(set_one("stride", 2)));
  ASSERT_TRUE(is_ok(replan()));
  Tensor<float> input{{1, 2}, {1, 1, 2}}, weight{{3, 4}, {1, 1, 2}};
  Tensor<float> gradient{{1, 10, 100, 1000}, {1, 1, 4}};
  Tensor<float> of_input{Floats(2), {1, 1, 2}}, of_weight = of_input, of_bias{{0}, {1}};
  std::vector<tilefold_operand> operands{{"input", gradient.exported()},
                                         {"weight", weight.exported()},
                                         {"weight_gradient", of_weight.exported()}};
  EXPECT_TRUE(refuses(run(operands), "takes no weight_gradient"));

  ASSERT_TRUE(is_ok(set_one("backward", 1)));
  ASSERT_TRUE(is_ok(replan()));
  EXPECT_TRUE(refuses(run(operands), "'saved_input' is missing"));
  operands.push_back({"saved_input", gradient.exported()});
  EXPECT_TRUE(refuses(run(operands), "but must have shape 1x1x2"));
  operands.back().tensor = input.exported();
  ASSERT_TRUE(is_ok(run(operands)));
  EXPECT_EQ(of_weight.values, (Floats{201, 2010}));

  operands.push_back({"output", of_input.exported()});
  operands.push_back({"bias_gradient", of_bias.exported()});
  ASSERT_TRUE(is_ok(run(operands)));
  EXPECT_EQ(of_input.values, (Floats{43, 4300}));
  EXPECT_EQ(of_bias.values, (Floats{1111}));
}

TEST_F(CApi, TakesAListOfModesAsItIsTyped) {
  describe("interpolate", {1, 1, 1, 2});
  ASSERT_TRUE(is_ok(set("size", {1, 4})));
  for (const char* modes : {"nearest,linear", " nearest , linear", "nearest,linear,"}) {
    ASSERT_TRUE(is_ok(set_text("mode", modes)));
    EXPECT_EQ(result_of({{0, 4}, {1, 1, 1, 2}}), (Floats{0, 1, 3, 4})) << modes;
  }
}

TEST_F(CApi, RunsOnALentPool) {
  if (std::thread::hardware_concurrency() < 2) GTEST_SKIP() << "one core is planned for alone";
  describe("avg_pool", {1, 64, 128, 128});
  ASSERT_TRUE(is_ok(set_one("kernel_size", 2)));
  ASSERT_TRUE(is_ok(replan()));
  Tensor<float> input{Floats(1 << 20, 3), {1, 64, 128, 128}};
  Tensor<float> output{Floats(1 << 18), {1, 64, 64, 64}};
  const auto run_tasks = [](void* context, int count, void (*task)(void*, int), void* argument) {
    *static_cast<int*>(context) = count;
    for (int index = 0; index < count; ++index) std::thread(task, argument, index).join();
  };
  int tasks = 0;
  tilefold_thread_pool pool{2, run_tasks, &tasks};
  tilefold_run_options options{};
  options.pool = &pool;
  const std::vector<tilefold_operand> operands{{"input", input.exported()},
                                               {"output", output.exported()}};
  ASSERT_TRUE(is_ok(run(operands, &options)));
  const char* explanation = nullptr;
  ASSERT_TRUE(is_ok(tilefold_plan_explain(plan, &explanation)));
  // A container's quota may leave the plan one core.
  if (std::string(explanation).find("cores=1,") == std::string::npos) {
    EXPECT_EQ(tasks, 2);
  }
  EXPECT_EQ(output.values, Floats(1 << 18, 3));

  // NOLINTNEXTLINE(bugprone-std-exception-baseclass): a foreign pool may throw anything.
  pool.run = [](void*, int, void (*)(void*, int), void*) { throw 0; };
  if (tasks > 0) {
    EXPECT_TRUE(refuses(run(operands, &options), "pool", TILEFOLD_RUNTIME_ERROR));
  }
  pool.threads = 0;
  EXPECT_TRUE(refuses(run(operands, &options), "the pool has 0 threads"));
}

TEST_F(CApi, ABadOptionIsNamedAndChangesNothing) {
  EXPECT_TRUE(refuses(tilefold_problem_create("resize", &problem), "there are avg_pool"));
  ASSERT_EQ(problem, nullptr);
  describe("interpolate", {2});
  ASSERT_TRUE(is_ok(set("size", {4})));
  EXPECT_TRUE(refuses(set("sizes", {8}), "no option 'sizes'; it takes input_shape"));
  EXPECT_TRUE(refuses(set("size", {1, 2, 3, 4}), "got the list (1, 2, 3, 4)"));
  EXPECT_TRUE(refuses(tilefold_problem_set_real(problem, "size", 2.5), "takes an integer"));
  EXPECT_TRUE(refuses(set("input_shape", {1, 1, 1, 1, 1, 1}), "at most 5"));
  EXPECT_TRUE(refuses(set_text("mode", "smooth"), "one of nearest, nearest-exact"));
  EXPECT_TRUE(refuses(set_text("nearest_mode", "up"), "got 'up'"));
  EXPECT_TRUE(refuses(set_text("dtype", "float"), "one of float32"));
  EXPECT_TRUE(refuses(set_text("platform", "gpu"), "gpu"));
  EXPECT_TRUE(refuses(set_one("antialias", 2), "0 or 1, got 2"));
  EXPECT_EQ(result_of({{1, 2}, {2}}), (Floats{1, 1, 2, 2}));
}

TEST_F(CApi, ABadOperandIsNamedAndNothingIsWritten) {
  describe("avg_pool", {2});
  ASSERT_TRUE(is_ok(set("kernel_size", {2})));
  ASSERT_TRUE(is_ok(replan()));
  Tensor<float> input{{1, 3}, {2}}, output{{-1}, {1}};
  Tensor<double> doubles{{1, 3}, {2}};
  const tilefold_operand x{"input", input.exported()}, y{"output", output.exported()};
  EXPECT_TRUE(refuses(run({x}), "'output' is missing"));
  EXPECT_TRUE(refuses(run({x, x, y}), "'input' comes twice"));
  EXPECT_TRUE(
      refuses(run({x, y, {"mask", x.tensor}}), "takes no mask; its operands are input, output"));
  EXPECT_TRUE(refuses(run({{"input", nullptr}, y}), "input is null"));
  EXPECT_TRUE(refuses(run({{"input", doubles.exported()}, y}), "float64", TILEFOLD_INVALID_TYPE));
  input.managed.dl_tensor.dtype.lanes = 4;
  EXPECT_TRUE(refuses(run({x, y}), "4 lanes", TILEFOLD_INVALID_TYPE));
  input.exported()->dl_tensor.device.device_type = kDLVulkan;
  EXPECT_TRUE(refuses(run({x, y}), "device type 7"));
  input.exported()->dl_tensor.ndim = 6;
  EXPECT_TRUE(refuses(run({x, y}), "6 axes"));
  EXPECT_EQ(output.values, Floats{-1});
}

TEST_F(CApi, NullPointersAreRefused) {
  EXPECT_TRUE(refuses(tilefold_problem_create(nullptr, &problem), "operator_name is null"));
  EXPECT_TRUE(refuses(set_one("size", 1), "problem is null"));
  EXPECT_TRUE(refuses(run({}), "plan is null"));
  ASSERT_TRUE(is_ok(tilefold_problem_create("avg_pool", &problem)));
  EXPECT_TRUE(refuses(set_text("padding", nullptr), "value is null"));
  EXPECT_TRUE(refuses(tilefold_problem_set_integers(problem, "stride", nullptr, 2), "values"));
  EXPECT_TRUE(refuses(replan(), "set the option input_shape"));
}

TEST_F(CApi, EachThreadHasItsOwnMessage) {
  ASSERT_NE(tilefold_problem_create("resize", &problem), TILEFOLD_OK);
  std::thread([] { EXPECT_STREQ(tilefold_last_error(), ""); }).join();
}

TEST_F(CApi, PlansForCudaWithoutADevice) {
  describe("avg_pool", {8, 64, 56, 56});
  ASSERT_TRUE(is_ok(set_one("kernel_size", 2)));
  ASSERT_TRUE(is_ok(set_text("platform", "cuda")));
  ASSERT_TRUE(is_ok(set_text("template", "simt")));
  ASSERT_TRUE(is_ok(replan()));
  size_t bytes = 0;
  ASSERT_TRUE(is_ok(tilefold_plan_workspace_bytes(plan, &bytes)));
  EXPECT_GT(bytes, 0);
}

}  // namespace
