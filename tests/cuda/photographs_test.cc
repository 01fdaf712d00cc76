// `ResizeImage` and `Preprocess` on a device must give the CPU's bits.
#include <gtest/gtest.h>

#include <list>

#include "cuda/image_batch.h"
#include "device_call.h"
#include "support/plans.h"

namespace tilefold::test {
namespace {

// Noise, and the CPU's result for it.
struct Photograph {
  Photograph(const Problem& problem, Random& random)
      : on_cpu(make_plan(problem)),
        image(tensor(DType::uint8, on_cpu.input_shape(), random)),
        result(tensor(problem.dtype, on_cpu.output_shape(), random)) {
    std::vector<std::uint64_t> pixels(image.size());
    for (std::uint64_t& pixel : pixels)
      pixel = random.one_in(8) ? 255 * random.between(0, 1) : random.between(0, 255);
    image.set_bits(pixels);
    on_cpu.run(image.view(), result.view());
    wanted = result.bits();
    result.erase();
    call.emplace(make_plan(problem, Platform("cuda")), Operands{image.view(), result.view()});
  }

  static Tensor tensor(DType dtype, const Shape& shape, Random& random) {
    const Arrangement arrangement{static_cast<Strides>(random.between(0, 5)), random.one_in(4)};
    return {dtype, shape, arrangement, kLayouts[random.between(0, 1)]};
  }
  bool matches() const { return result.bits() == wanted && result.only_elements_written(); }

  Plan on_cpu;
  Tensor image, result;
  std::vector<std::uint64_t> wanted;
  std::optional<DeviceCall> call;
};

Problem random_image_problem(Random& random) {
  const auto side = [&] {
    return random.one_in(4) ? random.pick({1, 32, 33}) : random.between(1, 40);
  };
  Problem problem{.op = {},
                  .input_shape = {random.pick({1, 1, 2}), random.between(1, 4), side(), side()},
                  .dtype = DType::uint8};
  // Longer than shared memory holds at once.
  if (random.one_in(5)) problem.input_shape[random.between(2, 3)] = random.between(161, 400);
  const Extents size{side(), side()};
  const auto like =
      random.pick({ImageLibrary::pillow, ImageLibrary::pillow_12, ImageLibrary::torch});
  const bool is_torch = like == ImageLibrary::torch;
  const auto mode =
      is_torch ? random.pick({ImageFilter::nearest, ImageFilter::bilinear, ImageFilter::bicubic})
               : static_cast<ImageFilter>(random.between(0, 5));
  const bool antialias = !is_torch || random.one_in(2);
  if (random.one_in(2)) {
    const bool alpha = problem.input_shape[1] % 2 == 0 && random.one_in(2);
    problem.op = ResizeImage{
        .size = size, .mode = mode, .like = like, .antialias = antialias, .alpha = alpha};
    return problem;
  }
  Preprocess steps{.size = size,
                   .mode = mode,
                   .flip = random.one_in(2),
                   .like = like,
                   .antialias = antialias,
                   .mean = 0.45,
                   .std = 0.225};
  if (random.one_in(3)) {
    steps.pad = 114;
  } else {
    steps.crop = {side(), side()};
  }
  if (random.one_in(5)) steps.size = {problem.input_shape[2], size[1]};
  problem.op = steps;
  problem.dtype = kFloats[random.between(0, 3)];
  return problem;
}

TEST(Photographs, HaveTheBitsOfTheCpu) {
  Random random(1);
  for (int round = 0; round < 200; ++round) {
    Problem problem = random_image_problem(random);
    if (random.one_in(4)) {
      const Shape whole = make_plan(problem).output_shape();
      for (int axis = 2; axis < 4; ++axis) {
        const int64_t first = random.between(0, whole[axis] - 1);
        problem.output_region.push_back({first, random.between(first + 1, whole[axis])});
      }
    }
    Photograph photograph(problem, random);
    ASSERT_TRUE(photograph.call->run_twice());
    ASSERT_TRUE(photograph.matches()) << notation(problem);
  }
}

TEST(Photographs, OfDifferentSizesRunTogetherAndInAGraph) {
  for (const bool in_graph : {false, true}) {
    Random random(2);
    std::list<Photograph> photographs;
    cuda::ImageBatch batch;
    for (int index = 0; index < 12; ++index) {
      const Problem problem =
          index % 3 == 2 ? photographs.front().on_cpu.problem() : random_image_problem(random);
      const DeviceCall& call = *photographs.emplace_back(problem, random).call;
      if (index == 9) clear_cache();
      batch.add(call.plan, call.operands.input, call.operands.output);
    }
    const DeviceMemory workspace = allocate(batch.workspace_bytes());
    cudaStream_t stream = photographs.front().call->stream;
    if (in_graph) must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    batch.run({.stream = stream,
               .workspace = workspace.get(),
               .workspace_bytes = batch.workspace_bytes()});
    if (in_graph) {
      cudaGraph_t graph = nullptr;
      cudaGraphExec_t instance = nullptr;
      must(cudaStreamEndCapture(stream, &graph));
      must(cudaGraphInstantiate(&instance, graph, 0));
      must(cudaGraphLaunch(instance, stream));
      must(cudaStreamSynchronize(stream));
      must(cudaGraphExecDestroy(instance));
      must(cudaGraphDestroy(graph));
    }
    for (Photograph& photograph : photographs) {
      photograph.call->fetch();
      EXPECT_TRUE(photograph.matches()) << notation(photograph.on_cpu.problem());
    }
  }
}

}  // namespace
}  // namespace tilefold::test
