#include "plan/operands.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <optional>

#include "ops/messages.h"

namespace tilefold {
namespace {

// The bytes that a tensor occupies, as axes in order of their stride.
struct Footprint {
  struct Axis {
    int64_t stride;  // In bytes, never negative.
    int64_t extent;  // Above 1.
  };
  std::string_view name;
  std::uintptr_t begin = 0;
  int64_t bytes = 0;  // From the first byte to the last; 0 if the tensor is empty.
  int64_t element_bytes = 0;
  std::array<Axis, Shape::kMaxRank> axes{};
  int axis_count = 0;

  // The span of the axes whose stride is less than `period`, if the others' are multiples of it.
  int64_t span_within(int64_t period) const {
    int64_t span = element_bytes;
    for (int axis = 0; axis < axis_count; ++axis) {
      if (axes[axis].stride % period != 0) span += axes[axis].stride * (axes[axis].extent - 1);
    }
    return span;
  }
};

// Slices that interleave, such as two halves of each row, keep to their own part of some period.
bool may_overlap(const Footprint& one, const Footprint& other) {
  if (one.bytes == 0 || other.bytes == 0) return false;
  if (one.begin >= other.begin + other.bytes || other.begin >= one.begin + one.bytes) return false;
  const auto distance = static_cast<int64_t>(other.begin - one.begin);
  for (const Footprint* tensor : {&one, &other}) {
    for (int axis = 0; axis < tensor->axis_count; ++axis) {
      const int64_t period = tensor->axes[axis].stride;
      if (period == 0) continue;
      const int64_t phase = distance - floor_divide(distance, period) * period;
      if (one.span_within(period) <= phase && phase + other.span_within(period) <= period)
        return false;
    }
  }
  return true;
}

bool may_overlap_itself(const Footprint& tensor) {
  if (tensor.bytes == 0) return false;
  const std::span axes(tensor.axes.data(), tensor.axis_count);
  for (const Footprint::Axis& axis : axes) {
    int64_t span_inside = tensor.element_bytes;
    for (const Footprint::Axis& inner : axes) {
      if (&inner != &axis && inner.stride <= axis.stride)
        span_inside += inner.stride * (inner.extent - 1);
    }
    if (span_inside > axis.stride) return true;
  }
  return false;
}

class Binder {
 public:
  Binder(const Work& work, Device device) : work_(work), device_(device) {}

  // Bind what is written last, so that it is checked against all the others.
  Strided bind(const OperandInfo& operand, const ConstTensorView& view) {
    const Shape& shape = operand.shape;
    const int leading = operand.leading_axes;
    check(operand.description, view, shape, operand.dtype);
    const Shape strides =
        view.strides.empty() ? dense_strides(shape, Layout::channels_first) : view.strides;
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): kernels only read their sources.
    Strided strided{.data = static_cast<std::byte*>(const_cast<void*>(view.data))};
    for (int axis = 0; axis < shape.size(); ++axis) {
      const int slot = axis < leading ? 2 - leading + axis : Shape::kMaxRank - shape.size() + axis;
      strided.strides[slot] = shape[axis] > 1 ? strides[axis] : 0;
    }
    record(operand.description, view, strides);
    if (operand.written) check_newest_stands_alone(operand.description, view);
    return strided;
  }

 private:
  void check_newest_stands_alone(std::string_view name, const ConstTensorView& view) const {
    const Footprint& written = bound_[count_ - 1];
    if (may_overlap_itself(written)) {
      fail(work_.operator_name,
           "{} with strides {} overlaps itself; each element needs its own place", name,
           tilefold::to_string(view.strides));
    }
    for (int earlier = 0; earlier < count_ - 1; ++earlier) {
      if (may_overlap(written, bound_[earlier])) {
        fail(work_.operator_name, "{} overlaps {}; they must not share memory", name,
             bound_[earlier].name);
      }
    }
  }

  void check(std::string_view name, const ConstTensorView& view, const Shape& shape,
             DType dtype) const {
    const std::string_view op = work_.operator_name;
    if (view.dtype != dtype) {
      fail<TypeError>(op, "{} is {}, but must be {}", name, name_of(view.dtype), name_of(dtype));
    }
    if (view.shape != shape) {
      fail(op, "{} has shape {}, but must have shape {}", name, tilefold::to_string(view.shape),
           tilefold::to_string(shape));
    }
    if (!view.strides.empty() && view.strides.size() != shape.size()) {
      fail(op, "{} has {} strides for {} axes", name, view.strides.size(), shape.size());
    }
    if (view.device != device_) {
      fail(op, "{} is on {}, but the input is on {}; all operands must be on one device", name,
           to_string(view.device), to_string(device_));
    }
  }

  void record(std::string_view name, const ConstTensorView& view, const Shape& strides) {
    Footprint& footprint = bound_[count_++];
    footprint = {.name = name,
                 .begin = reinterpret_cast<std::uintptr_t>(view.data),
                 .element_bytes = size_of(view.dtype)};
    if (std::ranges::find(view.shape, 0) != view.shape.end()) return;
    if (view.data == nullptr) fail(work_.operator_name, "{} has no data", name);
    footprint.bytes = footprint.element_bytes;
    for (int axis = 0; axis < view.shape.size(); ++axis) {
      if (view.shape[axis] == 1) continue;
      const int64_t stride = std::abs(greater(strides[axis], -INT64_MAX));
      const int64_t reach = saturating_product(stride, view.shape[axis] - 1);
      if (reach > kMaxElements) {
        fail(work_.operator_name, "{} has strides {}, which span more than 2^56 elements", name,
             tilefold::to_string(strides));
      }
      footprint.axes[footprint.axis_count++] = {stride * footprint.element_bytes, view.shape[axis]};
      footprint.bytes += reach * footprint.element_bytes;
      if (strides[axis] < 0) footprint.begin -= reach * footprint.element_bytes;
    }
  }

  const Work& work_;
  Device device_;
  std::array<Footprint, kMaxOperands> bound_;
  int count_ = 0;
};

// Refuses the tensors that the list does not have, has only once, or has as results.
void check_names(const Work& work, std::span<const OperandInfo> operands,
                 std::span<const NamedTensor> tensors, std::string_view replaced) {
  for (const NamedTensor& tensor : tensors) {
    const auto operand = std::ranges::find(operands, tensor.name, &OperandInfo::name);
    if (operand == operands.end() || tensor.name == replaced) {
      std::vector<std::string_view> names;
      for (const OperandInfo& listed : operands) {
        if (listed.name != replaced) names.push_back(listed.name);
      }
      fail(work.operator_name, "this call takes no {}; its operands are {}", tensor.name,
           fmt::join(names, ", "));
    }
    if (find_tensor(tensors, tensor.name) != &tensor.view) {
      fail(work.operator_name, "the operand '{}' comes twice", tensor.name);
    }
    if (operand->written && !tensor.writable) {
      fail(work.operator_name, "{} is written, so it needs a TensorView", tensor.name);
    }
  }
}

// Channels-last if the channels lie closer together than the neighbours on any spatial axis.
std::optional<Layout> layout_of(const ConstTensorView& tensor, int leading_axes) {
  const int channel_axis = leading_axes - 1;
  if (channel_axis < 0 || tensor.strides.size() != tensor.shape.size())
    return Layout::channels_first;
  for (int axis = tensor.shape.size() - 1; axis > channel_axis; --axis) {
    if (tensor.shape[axis] == 1) continue;
    const bool inside = tensor.shape[channel_axis] > 1 &&
                        std::abs(static_cast<double>(tensor.strides[channel_axis])) <
                            std::abs(static_cast<double>(tensor.strides[axis]));
    return inside ? Layout::channels_last : Layout::channels_first;
  }
  return std::nullopt;  // With one position, it is in both.
}

}  // namespace

Layout layout_of(const ConstTensorView& output, const ConstTensorView& input, int leading_axes) {
  return layout_of(output, leading_axes)
      .value_or(layout_of(input, leading_axes).value_or(Layout::channels_first));
}

std::string to_string(Device device) {
  return device.kind == Device::Kind::cpu ? "the CPU" : fmt::format("cuda:{}", device.index);
}

std::vector<NamedTensor> tensors_of(const Operands& operands) {
  std::vector<NamedTensor> tensors{{kInput, operands.input}, {kOutput, operands.output}};
  const auto add = [&](std::string_view name, const auto& view) {
    if (view) tensors.emplace_back(name, *view);
  };
  add(kWeight, operands.weight);
  add(kBias, operands.bias);
  add(kIndices, operands.indices);
  add(kSavedIndices, operands.saved_indices);
  add(kTarget, operands.target);
  add(kSavedInput, operands.saved_input);
  return tensors;
}

Buffers bind_operands(const Work& work, std::span<const OperandInfo> operands,
                      std::span<const NamedTensor> tensors, std::string_view replaced) {
  check_names(work, operands, tensors, replaced);
  const auto require = [&](std::string_view name, std::string_view description) {
    if (find_tensor(tensors, name) != nullptr || name == replaced) return;
    fail(work.operator_name, "this call needs {}, but '{}' is missing", description, name);
  };
  for (const OperandInfo& operand : operands) {
    if (!operand.optional)
      require(operand.name,
              operand.name == kSavedIndices ? "indices from the forward pass" : operand.name);
    if (!operand.needs.empty() && find_tensor(tensors, operand.name) != nullptr)
      require(operand.needs, operand.needs);
  }
  Buffers buffers{
      .source = {}, .result = {}, .device = find_tensor(tensors, operands.front().name)->device};
  Binder binder(work, buffers.device);
  for (const OperandInfo& operand : operands) {
    if (const ConstTensorView* view = find_tensor(tensors, operand.name))
      buffers.set(operand.name, binder.bind(operand, *view));
  }
  return buffers;
}

}  // namespace tilefold
