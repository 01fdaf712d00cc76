// `ResizeImage` and `Preprocess` on a device must give the CPU's bits.
#include <gtest/gtest.h>

#include <list>

#include "cuda/image_batch.h"
#include "device_call.h"
#include "support/image_problems.h"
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
  Shape shape{random.pick({1, 1, 2}), random.between(1, 4), side(), side()};
  // Longer than shared memory holds at once.
  if (random.one_in(5)) shape[random.between(2, 3)] = random.between(161, 400);
  return random_image_problem(shape, side, random);
}

TEST(Photographs, HaveTheBitsOfTheCpu) {
  Random random(1);
  for (int round = 0; round < 200; ++round) {
    Problem problem = random_image_problem(random);
    if (random.one_in(4)) problem.output_region = random_output_region(problem, random);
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
