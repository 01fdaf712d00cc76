#include "ops/operand_list.h"

#include <algorithm>
#include <variant>

#include "ops/decisions.h"
#include "ops/describe.h"
#include "ops/options.h"

namespace tilefold {
namespace {

using List = std::vector<OperandInfo>;

OperandInfo optional(OperandInfo operand) {
  operand.optional = true;
  return operand;
}

struct Lister {
  const Work& work;
  bool forward = work.direction == Direction::forward;
  OperandInfo source{kInput, forward ? "the input" : "the gradient", work.source_shape(),
                     work.dtype, work.leading_axes};
  OperandInfo result{kOutput,    "the output",      work.result_shape(),
                     work.dtype, work.leading_axes, true};

  OperandInfo saved_input() const {
    return {kSavedInput, "the input", result.shape, work.dtype, work.leading_axes};
  }
  OperandInfo weight(Shape channels, const Sizes& kernel) const {
    for (int axis = 0; axis < work.spatial_axes; ++axis)
      channels.push_back(kernel[slot_of(work, axis)]);
    return {kWeight, "the weight", channels, work.dtype, 2, false, false, true};
  }
  OperandInfo for_each_channel(std::string_view name, std::string_view description,
                               int64_t channels) const {
    return {name, description, {channels}, work.dtype, 1, false, true, true};
  }
  OperandInfo bias() const { return for_each_channel(kBias, "the bias", work.result_channels); }
  static OperandInfo gradient_of(OperandInfo operand, std::string_view name,
                                 std::string_view description, std::string_view needs = {}) {
    operand.name = name;
    operand.description = description;
    operand.written = operand.optional = true;
    operand.needs = needs;
    return operand;
  }

  List operator()(const WeightedSum& /*sum*/) const { return {source, result}; }

  List operator()(const Maximum& maximum) const {
    const OperandInfo indices{forward ? kIndices : kSavedIndices,
                              "indices",
                              (forward ? result : source).shape,
                              DType::int64,
                              work.leading_axes,
                              forward};
    if (!forward) return {source, indices, result};
    return maximum.with_indices ? List{source, result, indices} : List{source, result};
  }

  List operator()(const Convolution& convolution) const {
    const int64_t inputs = forward ? work.source_channels : work.result_channels;
    const int64_t outputs = forward ? work.result_channels : work.source_channels;
    const OperandInfo kernel = weight({inputs, outputs / convolution.groups}, convolution.kernel);
    if (forward) return {source, kernel, bias(), result};
    return {source,
            kernel,
            optional(saved_input()),
            gradient_of(result, kOutput, "the input's gradient"),
            gradient_of(kernel, kWeightGradient, "the weight's gradient", kSavedInput),
            gradient_of(for_each_channel({}, {}, outputs), kBiasGradient, "the bias's gradient")};
  }

  List operator()(const ResizedConvolution& convolution) const {
    return {source,
            weight({work.result_channels, work.source_channels / convolution.groups},
                   convolution.kernel),
            bias(), result};
  }

  List operator()(const ResizedDecision& decision) {
    result.dtype = decision.result_dtype;
    result.leading_axes = result.shape.size() - work.spatial_axes;
    return {source, result};
  }

  List operator()(const ResizedLoss& loss) {
    (forward ? result : source).leading_axes = work.leading_axes - 1;
    const OperandInfo target{
        kTarget, "the target",
        shape_without_channels(work, forward ? work.result_size : work.source_size),
        loss.target_dtype, work.leading_axes - 1};
    const OperandInfo weights = for_each_channel(kWeight, "the weight", classes_of(work));
    return forward ? List{source, target, weights, result}
                   : List{source, saved_input(), target, weights, result};
  }

  List operator()(const ImageResize& /*resize*/) {
    source.dtype = DType::uint8;
    result.leading_axes = result.shape.size() - work.spatial_axes;
    return {source, result};
  }

  List operator()(const Warping& warping) const {
    const auto own = [](std::string_view name, std::string_view description, const Shape& shape,
                        DType dtype, int leading_axes = 0) {
      return OperandInfo{name, description, shape, dtype, leading_axes, false, false, true};
    };
    if (!warping.has_grid) {
      List list{source, own(kMatrix, "the matrix", matrix_shape(work), DType::float64), result};
      if (warping.has_displacement()) {
        list.insert(list.end() - 1,
                    own(kDisplacement, "the displacement", displacement_shape(work),
                        warping.displacement_dtype, warping.batched_displacement ? 2 : 1));
      }
      return list;
    }
    const OperandInfo grid = own(kGrid, "the grid", grid_shape(work), work.dtype);
    if (forward) return {source, grid, result};
    return {source, grid, optional(saved_input()),
            gradient_of(result, kOutput, "the input's gradient"),
            gradient_of(grid, kGridGradient, "the grid's gradient", kSavedInput)};
  }
};

}  // namespace

List operands_of(const Work& work) { return std::visit(Lister{work}, work.kind); }

const ConstTensorView* find_tensor(std::span<const NamedTensor> tensors, std::string_view name) {
  const auto found = std::ranges::find(tensors, name, &NamedTensor::name);
  return found != tensors.end() ? &found->view : nullptr;
}

Problem problem_of(const Operator& op, Direction direction, std::span<const NamedTensor> tensors,
                   const Shape& input_shape) {
  const auto required = [&](std::string_view name) -> const ConstTensorView& {
    const ConstTensorView* tensor = find_tensor(tensors, name);
    if (tensor == nullptr) fail(name_of(op), "this call needs {0}, but '{0}' is missing", name);
    return *tensor;
  };
  const ConstTensorView& input = required(kInput);
  Problem problem{op, input.shape, input.dtype, Layout::channels_first, direction};
  if (direction == Direction::backward) {
    const ConstTensorView* saved = find_tensor(tensors, kSavedInput);
    const ConstTensorView* output = find_tensor(tensors, kOutput);
    problem.input_shape = saved != nullptr                           ? saved->shape
                          : output != nullptr && input_shape.empty() ? output->shape
                                                                     : input_shape;
  }
  if (const ConstTensorView* weight = find_tensor(tensors, kWeight);
      weight != nullptr && signature_of_any(op).weight != WeightOrder::none) {
    problem.weight_shape = weight->shape;
  }
  std::visit(
      [&](auto& options) {
        if constexpr (requires { adopt(options, tensors, problem); })
          adopt(options, tensors, problem);
      },
      problem.op);
  return problem;
}

}  // namespace tilefold
