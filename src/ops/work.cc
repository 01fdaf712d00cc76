#include "ops/work.h"

#include <algorithm>
#include <utility>

#include "ops/decisions.h"
#include "ops/describe.h"
#include "ops/elements.h"
#include "ops/options.h"
#include "ops/overloaded.h"

namespace tilefold {
namespace {

Shape shape_of(const Work& work, int64_t channels, const Sizes& size) {
  Shape shape;
  if (work.leading_axes == 2) shape.push_back(work.batch);
  if (work.leading_axes >= 1) shape.push_back(channels);
  for (int axis = 0; axis < work.spatial_axes; ++axis) shape.push_back(size[slot_of(work, axis)]);
  return shape;
}

// The shape of the forward pass's output.
Shape output_shape_of(const Work& work, int64_t channels, const Sizes& size) {
  if (work.output_axes == OutputAxes::none) return {};
  return work.output_axes == OutputAxes::all ? shape_of(work, channels, size)
                                             : shape_without_channels(work, size);
}

bool is_packed(const Work& work) {
  const auto* decision = std::get_if<ResizedDecision>(&work.kind);
  return decision != nullptr && decision->packed;
}

void read_sizes(const AxisMaps& maps, Work& work) {
  for (int slot = 0; slot < kMaxSpatialAxes; ++slot) {
    work.source_size[slot] = maps[slot].source_size;
    work.result_size[slot] = maps[slot].result_size;
  }
  if (is_packed(work)) work.result_size[2] = ceil_divide(work.result_size[2], kFlagsPerByte);
}

// Empty axes count as 1, so that strides cannot overflow either.
void check_elements(const Work& work, std::string_view tensor, const Shape& shape) {
  int64_t elements = 1;
  for (const int64_t extent : shape) elements = saturating_product(elements, greater(extent, 1));
  if (elements > kMaxElements || *std::max_element(shape.begin(), shape.end()) > kMaxExtent) {
    fail(work.operator_name, "{} {} is too large; the limits are 2^40 an axis and 2^56 elements",
         tensor, to_string(shape));
  }
}

// The forward pass of the whole problem.
Work describe_forward(const Problem& problem) {
  Work work{.operator_name = name_of(problem.op),
            .dtype = problem.dtype,
            .layout = problem.layout,
            .direction = problem.direction,
            .kind = {}};
  std::visit([&](const auto& op) { describe(op, problem, work); }, problem.op);
  const AxisMaps* maps = work.maps();
  if (maps != nullptr) read_sizes(*maps, work);
  if (signature_of_any(problem.op).weight == WeightOrder::none && !problem.weight_shape.empty()) {
    fail(work.operator_name, "takes no weight");
  }
  check_elements(work, "input", shape_of(work, work.source_channels, work.source_size));
  const bool adaptive = std::holds_alternative<AdaptiveAvgPool>(problem.op) ||
                        std::holds_alternative<AdaptiveMaxPool>(problem.op);
  check_elements(work, adaptive ? "output_size: output" : "output size",
                 shape_of(work, work.result_channels, work.result_size));
  return work;
}

void check_dtype(const Work& work) {
  const DType dtype = work.dtype;
  const ElementTypes takes =
      work.direction == Direction::forward ? work.takes : ElementTypes::floats;
  if (takes == ElementTypes::labels) {
    if (is_integer(dtype) || dtype == DType::boolean) return;
    fail<TypeError>(work.operator_name, "takes labels of an integer type or bool, got {}",
                    name_of(dtype));
  }
  if (is_float(dtype) || takes == ElementTypes::any) return;
  std::string_view others;
  if (takes == ElementTypes::summed) {
    if (is_summed_integer(dtype)) return;
    others = "int8, uint8, int16, uint16, int32, ";
  } else if (takes == ElementTypes::ordered) {
    if (dtype != DType::complex64) return;
    others = "bool, an integer type, ";
  }
  fail<TypeError>(work.operator_name,
                  "{}takes {}float16, bfloat16, float32 or float64, got {}; convert it first, with "
                  "astype or on the command line with --dtype",
                  work.direction == Direction::backward ? "the backward pass " : "", others,
                  name_of(work.dtype));
}

void cut_out(OneOf<WeightedSum, Maximum, ResizedDecision> auto& /*kind*/, Region region,
             Work& work) {
  if (is_packed(work)) {
    const int64_t flags = (*work.maps())[2].result_size;
    region[2] = {lesser(region[2].begin * kFlagsPerByte, flags),
                 lesser(region[2].end * kFlagsPerByte, flags)};
  }
  for (int slot = 0; AxisMap& map : *work.maps()) {
    map = map.restricted_to(region[slot]);
    work.source_size[slot] = map.source_size;
    work.source_origin[slot++] = map.source_origin;
  }
}

Region checked_region(const PerAxis<Range>& given, const Work& work) {
  if (given.axes() != 0 && given.axes() != work.spatial_axes) {
    fail(work.operator_name, "output_region has {} ranges for {} spatial axes", given.axes(),
         work.spatial_axes);
  }
  Region region{{{0, 1}, {0, 1}, {0, 1}}};
  for (int axis = 0; axis < work.spatial_axes; ++axis) {
    const int slot = slot_of(work, axis);
    const Range range = region[slot] = given[axis];
    if (range.begin < 0 || range.begin > range.end || range.end > work.result_size[slot]) {
      fail(work.operator_name, "output_region [{}, {}) must lie within the output's [0, {})",
           range.begin, range.end, work.result_size[slot]);
    }
  }
  return region;
}

void cut_out_region(const Problem& problem, Work& work) {
  // The gradients of a folded convolution are taken in slabs, which needs its map's backward pass.
  const bool has_parts =
      work.direction == Direction::forward || std::holds_alternative<InterpolateTaps>(problem.op);
  std::visit(
      [&](auto& kind) {
        if constexpr (requires { cut_out(kind, Region{}, work); }) {
          if (has_parts) {
            const Region region = checked_region(problem.output_region, work);
            cut_out(kind, region, work);
            work.result_size = {region[0].size(), region[1].size(), region[2].size()};
            return;
          }
        }
        fail(work.operator_name, "output_region is for the forward pass of pooling and resize");
      },
      work.kind);
}

}  // namespace

bool WeightedSum::is_copy() const {
  return scale == 1 && std::ranges::all_of(maps, &AxisMap::is_copy);
}

const AxisMaps* Work::maps() const {
  if (const auto* sum = std::get_if<WeightedSum>(&kind)) return &sum->maps;
  if (const auto* maximum = std::get_if<Maximum>(&kind)) return &maximum->windows;
  if (const auto* decision = std::get_if<ResizedDecision>(&kind)) return &decision->resize;
  const auto* loss = std::get_if<ResizedLoss>(&kind);
  return loss != nullptr ? &loss->resize : nullptr;
}

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): this work is not const.
AxisMaps* Work::maps() { return const_cast<AxisMaps*>(std::as_const(*this).maps()); }

std::optional<Reducer> Work::reducer() const {
  if (const auto* sum = std::get_if<WeightedSum>(&kind))
    return sum->is_copy() ? Reducer::copy : Reducer::sum;
  const auto* maximum = std::get_if<Maximum>(&kind);
  if (maximum == nullptr) return std::nullopt;
  if (direction == Direction::backward) return Reducer::winners;
  return maximum->with_indices ? Reducer::indexed_maximum : Reducer::maximum;
}

Shape Work::source_shape() const {
  return (direction == Direction::forward ? shape_of : output_shape_of)(*this, source_channels,
                                                                        source_size);
}

Shape Work::result_shape() const {
  return (direction == Direction::forward ? output_shape_of : shape_of)(*this, result_channels,
                                                                        result_size);
}

Work make_work(const Problem& problem) {
  Work work = describe_forward(problem);
  check_dtype(work);
  if (work.direction == Direction::backward) {
    std::swap(work.source_size, work.result_size);
    std::swap(work.source_channels, work.result_channels);
    if (auto* sum = std::get_if<WeightedSum>(&work.kind)) {
      for (AxisMap& map : sum->maps) map = map.transpose();
    }
  }
  if (problem.output_region.given()) cut_out_region(problem, work);
  return work;
}

Shape output_shape(const Operator& op, const Shape& input_shape, const Shape& weight_shape) {
  return describe_forward({.op = op, .input_shape = input_shape, .weight_shape = weight_shape})
      .result_shape();
}

}  // namespace tilefold
