// Photographs of any sizes, resized together with one upload and two launches.
//
// The weights must have the CPU's very bits, so the host computes them, and each run uploads them.
// A run's workspace holds the jobs, then the tables, and then each image between its two passes.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "plan/kernel.h"
#include "portable/any_tensor.h"

namespace tilefold::cuda {

// A block of the first pass has this many lines, and this many positions on each.
inline constexpr int kImageTile = 32;
inline constexpr int kImageThreads = 256;

// The inputs of one position, and the index of their first weight among the axis's words.
struct ImageWindow {
  int32_t begin, end, weights;
};

// An axis that needs no pass, or is resized by nearest, has windows of one input with weight 1.
struct ImagePass {
  int64_t table_at;  // In words of the tables: a window for each position, and then the weights.
  int32_t positions;
  int32_t shift;
};

// One image. The first pass sums along *lines*, which are rows unless the height goes first.
struct ImageJob {
  const std::uint8_t* source;
  int64_t line_stride, input_stride, channel_stride;
  portable::AnyTensor result;
  ImagePass first, second;
  int64_t middle_at;          // In words. A word is a pixel, and a line's positions are adjacent.
  int32_t first_line, lines;  // Those that the second pass reads.
  int32_t channels, height, width;  // Of the result, or with patches of the picture.
  int32_t picture_height, picture_width;
  int32_t top, left;  // Of the resized part, in the picture before it is flipped.
  ImagePatches patches;
  std::array<int32_t, 2> first_blocks;  // In the two launches.
  bool height_first, premultiplies, flips;
  std::uint8_t fill;
  Levels scale, bias;
};

class ImageKernel;

class ImageBatch {
 public:
  // For a CUDA plan of `ResizeImage` or `Preprocess`. Checks the tensors as `Plan::run` would.
  void add(const Plan& plan, const ConstTensorView& image, const TensorView& result);
  void add(const std::shared_ptr<const ImageKernel>& kernel, const Buffers& buffers);

  std::size_t workspace_bytes() const;
  void run(const RunOptions& options) const;

  std::string_view operator_name;
  Device device;
  std::vector<ImageJob> jobs;
  std::vector<int32_t> tables;
  std::array<int64_t, 2> blocks{};  // Of the two launches.

 private:
  int64_t used_bytes() const;

  // Images of one plan share their tables.
  std::map<std::shared_ptr<const ImageKernel>, int64_t> tables_at_;
  int64_t middle_words_ = 0;
};

}  // namespace tilefold::cuda
