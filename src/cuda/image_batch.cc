#include "cuda/image_batch.h"

#include "cuda/device_kernel.h"
#include "cuda/runtime.h"
#include "ops/image_weights.h"
#include "ops/messages.h"
#include "plan/cache.h"
#include "plan/operands.h"
#include "plan/plan_data.h"

namespace tilefold::cuda {
namespace {

constexpr int64_t kWindowWords = sizeof(ImageWindow) / sizeof(int32_t);

// Appends the axis's table to `words`.
ImagePass list_image_pass(const ImageAxis& axis, std::vector<int32_t>& words) {
  const int64_t positions = axis.kept.size();
  ImagePass pass{std::ssize(words), static_cast<int32_t>(positions), 1};
  if (positions == 0) return pass;
  const auto add_window = [&](Range inputs, int64_t weights) {
    for (const int64_t word : {inputs.begin, inputs.end, positions * kWindowWords + weights}) {
      words.push_back(static_cast<int32_t>(word));
    }
  };
  if (axis.filter == ImageFilter::nearest) {
    for (const Range inputs : ImageWeights(axis).inputs) add_window(inputs, 0);
  } else if (axis.only_shifts()) {
    const int64_t first = axis.inputs_of(axis.kept).begin - axis.source_origin;
    for (int64_t input = first; input < first + positions; ++input)
      add_window({input, input + 1}, 0);
  } else {
    const ImageWeights listed(axis);
    int64_t weights = 0;
    for (const Range inputs : listed.inputs)
      add_window(inputs, std::exchange(weights, weights + inputs.size()));
    words.insert(words.end(), listed.weights.begin(), listed.weights.end());
    pass.shift = listed.shift;
    return pass;
  }
  words.push_back(1 << pass.shift);
  return pass;
}

}  // namespace

class ImageKernel final : public Kernel, public std::enable_shared_from_this<ImageKernel> {
 public:
  explicit ImageKernel(const Work& its_work) : work(its_work) {
    const auto& resize = std::get<ImageResize>(work.kind);
    first = list_image_pass(resize.height_first ? resize.height : resize.width, tables);
    second = list_image_pass(resize.height_first ? resize.width : resize.height, tables);
    if (second.positions == 0) return;
    const int32_t* const windows = &tables[second.table_at];
    lines = {windows[0], windows[(second.positions - 1) * kWindowWords + 1]};
  }

  int64_t middle_words() const { return lines.size() * first.positions; }
  int64_t table_bytes() const override { return std::ssize(tables) * int64_t{sizeof(int32_t)}; }
  std::size_t workspace_bytes() const override {
    return with_room_to_align(table_bytes() +
                              work.batch * (sizeof(ImageJob) + middle_words() * sizeof(int32_t)));
  }

  void run(const Buffers& buffers, const RunOptions& options) const override {
    ImageBatch batch;
    batch.add(shared_from_this(), buffers);
    batch.run(options);
  }

  Work work;
  std::vector<int32_t> tables;
  ImagePass first{}, second{};
  Range lines;
};

void ImageBatch::add(const Plan& plan, const ConstTensorView& image, const TensorView& result) {
  const auto cached = find_cached_plan(plan.problem(), plan.platform(), {});
  auto kernel = std::dynamic_pointer_cast<const ImageKernel>(
      cached ? cached->decision.admitted.kernel : nullptr);
  if (!kernel) kernel = std::make_shared<ImageKernel>(make_work(plan.problem()));
  add(kernel, bind_operands(kernel->work, plan.operands(),
                            std::array{NamedTensor(kInput, image), NamedTensor(kOutput, result)}));
}

void ImageBatch::add(const std::shared_ptr<const ImageKernel>& kernel, const Buffers& buffers) {
  const Work& work = kernel->work;
  const auto& resize = std::get<ImageResize>(work.kind);
  if (!jobs.empty() && buffers.device != device)
    fail(work.operator_name, "all images must be on one device");
  operator_name = work.operator_name;
  device = buffers.device;
  const auto [place, is_new] = tables_at_.try_emplace(kernel, std::ssize(tables));
  if (is_new) tables.insert(tables.end(), kernel->tables.begin(), kernel->tables.end());
  const auto placed = [start = place->second](ImagePass pass) {
    pass.table_at += start;
    return pass;
  };
  const auto narrowed = [](int64_t value) { return static_cast<int32_t>(value); };

  const auto& strides = buffers.source.strides;
  const bool has_patches = resize.patches.side > 0;
  const int64_t height = has_patches ? resize.picture[0] : work.result_size[1];
  const int64_t width = has_patches ? resize.picture[1] : work.result_size[2];
  for (int64_t image = 0; image < work.batch; ++image) {
    Strided result = buffers.result;
    result.data += image * result.strides[has_patches ? 1 : 0] * size_of(work.dtype);
    jobs.push_back(
        {.source = reinterpret_cast<std::uint8_t*>(buffers.source.data) + image * strides[0],
         .line_stride = strides[resize.height_first ? 4 : 3],
         .input_stride = strides[resize.height_first ? 3 : 4],
         .channel_stride = strides[1],
         .result = {result, work.dtype},
         .first = placed(kernel->first),
         .second = placed(kernel->second),
         .middle_at = middle_words_,
         .first_line = narrowed(kernel->lines.begin),
         .lines = narrowed(kernel->lines.size()),
         .channels = narrowed(work.source_channels),
         .height = narrowed(height),
         .width = narrowed(width),
         .picture_height = narrowed(resize.picture[0]),
         .picture_width = narrowed(resize.picture[1]),
         .top = narrowed(resize.height.result_origin),
         .left = narrowed(resize.width.result_origin),
         .patches = resize.patches,
         .first_blocks = {narrowed(blocks[0]), narrowed(blocks[1])},
         .height_first = resize.height_first,
         .premultiplies = resize.premultiplies,
         .flips = resize.flips,
         .fill = resize.fill,
         .scale = resize.scale,
         .bias = resize.bias});
    middle_words_ += kernel->middle_words();
    blocks[0] += ceil_divide(kernel->lines.size(), kImageTile) *
                 ceil_divide(kernel->first.positions, kImageTile);
    blocks[1] += ceil_divide(height * width, kImageThreads);
    if (greater(blocks[0], blocks[1]) > INT32_MAX)
      fail(operator_name, "has too many pixels for one call on a GPU");
  }
}

int64_t ImageBatch::used_bytes() const {
  return jobs.size() * sizeof(ImageJob) + (tables.size() + middle_words_) * sizeof(int32_t);
}

std::size_t ImageBatch::workspace_bytes() const { return with_room_to_align(used_bytes()); }

void ImageBatch::run(const RunOptions& options) const {
  launch_images(*this,
                workspace_for(operator_name, {.source = {}, .result = {}, .device = device},
                              options, used_bytes())
                    .at(0),
                options.stream);
}

Admission admit_image(const Request& request) {
  auto kernel = std::make_shared<ImageKernel>(request.work);
  const auto& resize = std::get<ImageResize>(request.work.kind);
  return Admitted{{{"resized", std::vector{resize.height.resized_size, resize.width.resized_size}},
                   {"computed", std::vector{resize.height.kept.size(), resize.width.kept.size()}},
                   {"picture", std::vector{resize.picture[0], resize.picture[1]}},
                   {"table_bytes", kernel->table_bytes()},
                   {"tables_in", std::string("workspace")},
                   {std::string(kAlwaysNeedsWorkspace), true}},
                  std::move(kernel)};
}

}  // namespace tilefold::cuda
