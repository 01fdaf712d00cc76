// The arguments of warp, warp_labels and grid_sample.
#include "ops/warp.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/decisions.h"
#include "ops/describe.h"
#include "ops/elements.h"
#include "ops/operand_list.h"
#include "ops/options.h"

namespace tilefold {
namespace {

Warping::Filter warp_filter_of(Mode mode, const Work& work) {
  using enum Mode;
  if (mode == nearest) return Warping::Filter::nearest;
  if (mode == linear || mode == bilinear || mode == trilinear) return Warping::Filter::linear;
  if (mode == cubic || mode == bicubic || mode == tricubic) return Warping::Filter::cubic;
  if (mode == spline) return Warping::Filter::spline;
  fail(work.operator_name, "mode must be nearest, linear, cubic or spline, got {}",
       names_of(mode).at(static_cast<std::size_t>(mode)));
}

Warping read_warp_sizes(const Extents& size, const Problem& problem, Work& work) {
  read_input_shape(problem, work);
  if (work.spatial_axes < 2) fail(work.operator_name, "takes 2 or 3 spatial axes, got 1");
  for (int axis = 0; axis < work.spatial_axes; ++axis) {
    const int slot = slot_of(work, axis);
    const int64_t wanted = size.value_or(axis, kKeepSize);
    work.result_size[slot] =
        wanted == kKeepSize ? work.source_size[slot] : checked(work, "size", wanted, 0);
  }
  return {.input_size = work.source_size,
          .output_size = work.result_size,
          .whole_input_size = work.source_size};
}

// An integer is rounded and saturated, but a label must fit as it is.
std::uint64_t bits_of_fill(double fill, const Work& work) {
  const auto single = static_cast<float>(fill);
  const DType dtype = work.dtype;
  if (dtype == DType::float64) return same_bits<std::uint64_t>(fill);
  if (dtype == DType::float32 || dtype == DType::complex64) return same_bits<std::uint32_t>(single);
  if (dtype == DType::float16) return narrow<Float16>(single).bits;
  if (dtype == DType::bfloat16) return narrow<BFloat16>(single).bits;
  const bool is_signed = dtype == DType::int8 || dtype == DType::int16 || dtype == DType::int32 ||
                         dtype == DType::int64;
  const int digits = dtype == DType::boolean ? 1 : 8 * size_of(dtype) - (is_signed ? 1 : 0);
  const double end = std::ldexp(1, digits);
  const double whole = std::fmax(std::rint(fill), is_signed ? -end : 0);
  if (!std::isfinite(fill) ||
      (work.takes == ElementTypes::labels && (whole != fill || whole >= end))) {
    fail(work.operator_name, "fill must be a value that {} can hold, got {}", name_of(dtype), fill);
  }
  if (whole >= end) return UINT64_MAX >> (64 - digits);
  return whole < 0 ? static_cast<std::uint64_t>(static_cast<int64_t>(whole))
                   : static_cast<std::uint64_t>(whole);
}

void read_warp_operands(const WarpOperands& operands, const Work& work, Warping& warping) {
  warping.square_matrix = operands.square_matrix;
  warping.batched_matrix = operands.batched_matrix;
  warping.batched_displacement = operands.batched_displacement;
  warping.displacement_dtype = operands.displacement_dtype;
  if ((operands.batched_matrix || operands.batched_displacement) && work.leading_axes < 2) {
    fail(work.operator_name,
         "a {} for each sample needs an input with the axes (batch, channels, spatial...), got {}",
         operands.batched_matrix ? "matrix" : "displacement", to_string(work.source_shape()));
  }
  if (!operands.displacement_size.given()) return;
  if (operands.displacement_dtype != DType::float32 &&
      operands.displacement_dtype != DType::float64) {
    fail<TypeError>(work.operator_name, "the displacement must be float32 or float64, got {}",
                    name_of(operands.displacement_dtype));
  }
  warping.displacement_size = {1, 1, 1};
  for (int axis = 0; axis < work.spatial_axes; ++axis) {
    const int slot = slot_of(work, axis);
    const int64_t size = operands.displacement_size[axis];
    const int64_t most = work.result_size[slot];
    if (most > 0 && (size < 1 || size > most)) {
      fail(work.operator_name,
           "the displacement's spatial axis {} must have a size from 1 to the result's {}, got {}",
           axis, most, size);
    }
    warping.displacement_size[slot] = checked(work, "the displacement's size", size, 0);
  }
}

void read_warp_chunk(const WarpChunk& chunk, const Work& work, Warping& warping) {
  if (chunk == WarpChunk{}) return;
  if (warping.has_displacement() || work.direction == Direction::backward)
    fail(work.operator_name, "a chunk is for the forward pass without a displacement");
  for (int axis = 0; axis < work.spatial_axes; ++axis) {
    const int slot = slot_of(work, axis);
    const int64_t origin = checked(work, "input_origin", chunk.input_origin.value_or(axis, 0), 0);
    const int64_t end = origin + work.source_size[slot];
    warping.input_origin[slot] = origin;
    warping.whole_input_size[slot] =
        checked(work, "whole_input_size", chunk.whole_input_size.value_or(axis, end), end);
    warping.output_origin[slot] =
        checked(work, "output_origin", chunk.output_origin.value_or(axis, 0), 0);
  }
}

void describe_by_matrix(const auto& options, Warping::Filter filter, const Problem& problem,
                        Work& work) {
  Warping warping = read_warp_sizes(options.size, problem, work);
  warping.filter = filter;
  warping.border = options.border;
  warping.fill = options.fill.value;
  // A sum of nothing but `fill` must equal what is written where no sum is taken.
  if (warping.taps() > 1 && filter != Warping::Filter::vote) {
    const bool is_single = sum_dtype(work.dtype) == DType::float32;
    constexpr double kLargest = std::numeric_limits<float>::max();
    if (is_single && !is_float(work.dtype) && std::isfinite(warping.fill))
      warping.fill = static_cast<float>(std::clamp(warping.fill, -kLargest, kLargest));
    warping.fill += 0.0;  // From -0 to 0.
  }
  warping.fill_bits = bits_of_fill(warping.fill, work);
  read_warp_operands(options.operands, work, warping);
  read_warp_chunk(options.chunk, work, warping);
  work.kind = warping;
}

void adopt_warp_operands(Extents& size, WarpOperands& operands,
                         std::span<const NamedTensor> tensors, std::string_view subject) {
  const ConstTensorView* matrix = find_tensor(tensors, kMatrix);
  if (matrix == nullptr) return;
  const Shape& shape = matrix->shape;
  const int rank = shape.size();
  const int64_t axes = rank == 2 || rank == 3 ? shape[rank - 1] - 1 : 0;
  const int64_t rows = axes > 0 ? shape[rank - 2] : 0;
  if (axes < 2 || axes > 3 || (rows != axes && rows != axes + 1)) {
    fail(subject,
         "the matrix has shape ({}), but must be 2x3 or 3x3 for an image, or 3x4 or 4x4 for a "
         "volume, with an optional batch axis before",
         to_string(shape));
  }
  if (size.axes() == 0) {
    const int64_t each = size.value_or(0, kKeepSize);
    size = axes == 2 ? Extents{each, each} : Extents{each, each, each};
  }
  const int input_rank = find_tensor(tensors, kInput)->shape.size();
  if (size.axes() != axes || input_rank < axes || input_rank > axes + 2) {
    const int wanted = size.axes() != axes ? size.axes() : 5 - static_cast<int>(axes);
    fail(subject,
         "a matrix of shape {0} is for {1} spatial axes, which does not suit {2}; for {3} it must "
         "be {3}x{4} or {4}x{4}",
         to_string(shape), axes, size.axes() != axes ? "size" : "the input", wanted, wanted + 1);
  }
  operands = {.square_matrix = rows > axes, .batched_matrix = rank == 3};
  const ConstTensorView* displacement = find_tensor(tensors, kDisplacement);
  if (displacement == nullptr) return;
  const Shape& field = displacement->shape;
  const int leading = field.size() - size.axes();
  if (leading < 1 || leading > 2 || field[leading - 1] != axes) {
    fail(subject,
         "the displacement has shape {}, but must be ({}, {}height, width), with an optional batch "
         "axis before",
         to_string(field), axes, axes == 3 ? "depth, " : "");
  }
  operands.batched_displacement = leading == 2;
  operands.displacement_dtype = displacement->dtype;
  for (int axis = leading; axis < field.size(); ++axis)
    operands.displacement_size.push_back(field[axis]);
}

}  // namespace

void describe(const Warp& options, const Problem& problem, Work& work) {
  work.takes = options.mode == Mode::nearest ? ElementTypes::any : ElementTypes::summed;
  describe_by_matrix(options, warp_filter_of(options.mode, work), problem, work);
}

void describe(const WarpLabels& options, const Problem& problem, Work& work) {
  if (work.direction == Direction::backward) fail(work.operator_name, "has no backward pass");
  work.takes = ElementTypes::labels;
  describe_by_matrix(options, Warping::Filter::vote, problem, work);
}

void describe(const GridSample& options, const Problem& problem, Work& work) {
  if (!options.size.given()) fail(work.operator_name, "needs a grid, or for a plan its size");
  Warping warping = read_warp_sizes(options.size, problem, work);
  warping.filter = options.mode == GridMode::nearest   ? Warping::Filter::nearest
                   : options.mode == GridMode::bicubic ? Warping::Filter::cubic
                                                       : Warping::Filter::linear;
  warping.border = options.padding_mode == GridPadding::zeros    ? Border::constant
                   : options.padding_mode == GridPadding::border ? Border::edge
                   : options.align_corners                       ? Border::mirror
                                                                 : Border::reflect;
  warping.has_grid = true;
  warping.align_corners = options.align_corners;
  work.kind = warping;
}

void adopt(Warp& options, std::span<const NamedTensor> tensors, Problem& problem) {
  adopt_warp_operands(options.size, options.operands, tensors, name_of(problem.op));
}

void adopt(WarpLabels& options, std::span<const NamedTensor> tensors, Problem& problem) {
  adopt_warp_operands(options.size, options.operands, tensors, name_of(problem.op));
}

void adopt(GridSample& options, std::span<const NamedTensor> tensors, Problem& problem) {
  const ConstTensorView* grid = find_tensor(tensors, kGrid);
  if (grid == nullptr || options.size.given()) return;
  const Shape& shape = grid->shape;
  const int64_t axes = shape.empty() ? 0 : shape[shape.size() - 1];
  if (axes < 2 || axes > 3 || shape.size() <= axes || shape.size() > axes + 2) {
    fail(name_of(problem.op),
         "the grid has shape {}, but must be (batch, height, width, 2) or (batch, depth, height, "
         "width, 3)",
         to_string(shape));
  }
  for (int axis = shape.size() - 1 - static_cast<int>(axes); axis < shape.size() - 1; ++axis)
    options.size.push_back(shape[axis]);
}

Shape matrix_shape(const Work& work) {
  const auto& warping = std::get<Warping>(work.kind);
  const int64_t columns = work.spatial_axes + 1;
  const int64_t rows = warping.square_matrix ? columns : columns - 1;
  return warping.batched_matrix ? Shape{work.batch, rows, columns} : Shape{rows, columns};
}

Shape displacement_shape(const Work& work) {
  const auto& warping = std::get<Warping>(work.kind);
  Shape shape;
  if (warping.batched_displacement) shape.push_back(work.batch);
  shape.push_back(work.spatial_axes);
  for (int axis = 0; axis < work.spatial_axes; ++axis)
    shape.push_back(warping.displacement_size[slot_of(work, axis)]);
  return shape;
}

Shape grid_shape(const Work& work) {
  Shape shape = shape_without_channels(work, std::get<Warping>(work.kind).output_size);
  shape.push_back(work.spatial_axes);
  return shape;
}

}  // namespace tilefold
