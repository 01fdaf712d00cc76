// Each operator family on tensors past 2^31 elements. It needs about 6 GiB of memory.
//
// The reference cannot follow at this size. So the operators here halve or double, with windows
// that do not overlap, and the large source is zero but for a small example at its far end. The
// result must then end in that example's result, and be zero everywhere else.

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <system_error>

#include "support/plans.h"

namespace tilefold::test {
namespace {

constexpr int64_t kLarge = int64_t{1} << 31;
constexpr int64_t kRows = 8;
constexpr int64_t kColumns = 1024;

// Dense and zero. Pages that are only read take no memory.
class LargeTensor {
 public:
  LargeTensor(DType dtype, const Shape& shape, Layout layout)
      : bytes_(element_count(shape) * size_of(dtype)),
        view_{mmap(nullptr, bytes_, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
              dtype, shape, dense_strides(shape, layout)} {
    if (view_.data == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
    madvise(view_.data, bytes_, MADV_HUGEPAGE);
  }
  LargeTensor(const LargeTensor&) = delete;
  LargeTensor& operator=(const LargeTensor&) = delete;
  ~LargeTensor() { munmap(view_.data, bytes_); }

  const TensorView& view() const { return view_; }
  void erase() const { std::memset(view_.data, 0x55, bytes_); }

  // The last bytes. In the shapes used here, they are laid out as the small tensor is.
  std::byte* end_like(const ConstTensorView& small) const {
    return static_cast<std::byte*>(view_.data) + bytes_ - bytes_of(small);
  }
  bool halves_are_zero_before(const std::byte* end) const {
    return std::all_of(static_cast<const std::uint16_t*>(view_.data),
                       reinterpret_cast<const std::uint16_t*>(end),
                       [](std::uint16_t bits) { return (bits & 0x7FFFU) == 0; });
  }

  static size_t bytes_of(const ConstTensorView& view) {
    return element_count(view.shape) * size_of(view.dtype);
  }

 private:
  size_t bytes_;
  TensorView view_;
};

void copy_indices(const void* from, void* to, int64_t count, int64_t shift) {
  // The example's saved indices include the largest and least numbers, which may wrap.
  std::transform(static_cast<const std::uint64_t*>(from),
                 static_cast<const std::uint64_t*>(from) + count, static_cast<std::uint64_t*>(to),
                 [&](std::uint64_t index) { return index + shift; });
}

struct Row {
  const char* name;
  // For a larger side of this height.
  Operator (*op)(int64_t height);
};

constexpr Row kFamilies[] = {
    {"avg_pool", [](int64_t) -> Operator { return AvgPool{.kernel_size = 2}; }},
    {"adaptive_avg_pool",
     [](int64_t height) -> Operator { return AdaptiveAvgPool{{height / 2, kColumns / 2}}; }},
    {"max_pool",
     [](int64_t) -> Operator { return MaxPool{.kernel_size = 2, .return_indices = true}; }},
    {"adaptive_max_pool",
     [](int64_t height) -> Operator { return AdaptiveMaxPool{{height / 2, kColumns / 2}}; }},
    {"nearest", [](int64_t) -> Operator { return Interpolate{.scale_factor = 0.5}; }},
    {"bilinear",
     [](int64_t) -> Operator { return Interpolate{.scale_factor = 0.5, .mode = Mode::bilinear}; }},
    {"conv_transpose", [](int64_t) -> Operator { return ConvTranspose{.stride = 2}; }},
};

// `shape` is that of the larger side: a convolution's output, and otherwise the input.
Problem problem_of(const Row& row, const Shape& shape, Layout layout, Direction direction) {
  Problem problem{row.op(shape[2]), shape, DType::float16, layout, direction};
  if (std::holds_alternative<ConvTranspose>(problem.op)) {
    problem.input_shape = {shape[0], shape[1], shape[2] / 2, shape[3] / 2};
    problem.weight_shape = {shape[1], shape[1], 2, 2};
  }
  return problem;
}

void check_large(const Row& row, const Shape& shape, Layout layout, Direction direction) {
  const Plan plan = make_plan(problem_of(row, shape, layout, direction));
  SCOPED_TRACE(plan.explain());
  Example example(problem_of(row, {1, shape[1], kRows, kColumns}, layout, direction),
                  {.bias = false});
  const Operands small = example.operands();
  const int64_t index_shift = (shape[2] - kRows) * kColumns;

  const LargeTensor source(DType::float16, plan.input_shape(), layout);
  const LargeTensor result(DType::float16, plan.output_shape(), layout);
  std::optional<LargeTensor> indices;
  Operands large{.input = source.view(), .output = result.view(), .weight = small.weight};
  std::memcpy(source.end_like(small.input), small.input.data, LargeTensor::bytes_of(small.input));
  if (small.indices) {
    large.indices = indices.emplace(DType::int64, plan.output_shape(), layout).view();
  } else if (const auto& saved = small.saved_indices) {
    large.saved_indices = indices.emplace(DType::int64, plan.input_shape(), layout).view();
    copy_indices(saved->data, indices->end_like(*saved), element_count(saved->shape), index_shift);
  }
  result.erase();
  plan.run(large);

  std::memcpy(small.output.data, result.end_like(small.output),
              LargeTensor::bytes_of(small.output));
  if (const auto& found = small.indices) {
    copy_indices(indices->end_like(*found), found->data, element_count(found->shape), -index_shift);
  }
  EXPECT_TRUE(example.verify());
  EXPECT_TRUE(result.halves_are_zero_before(result.end_like(small.output)));
}

class Past31Bits : public ::testing::TestWithParam<Row> {
 protected:
  static void check_each_direction(const Shape& shape, Layout layout) {
    check_large(GetParam(), shape, layout, Direction::forward);
    if (std::holds_alternative<ConvTranspose>(GetParam().op(kRows))) return;
    check_large(GetParam(), shape, layout, Direction::backward);
  }
};

INSTANTIATE_TEST_SUITE_P(Families, Past31Bits, ::testing::ValuesIn(kFamilies),
                         [](const auto& row) { return row.param.name; });

TEST_P(Past31Bits, InOnePlane) {
  check_each_direction({1, 1, kLarge / kColumns + kRows, kColumns}, Layout::channels_first);
}

TEST_P(Past31Bits, InManyPlanes) {
  for (const Layout layout : kLayouts) {
    check_each_direction({kLarge / (16 * kRows * kColumns) + 1, 16, kRows, kColumns}, layout);
  }
}

}  // namespace
}  // namespace tilefold::test
