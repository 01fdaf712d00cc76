// Making plans and running them.
#include "tilefold/plan.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstring>

#include "ops/describe.h"
#include "ops/options.h"
#include "plan/backends.h"
#include "plan/cache.h"
#include "plan/interruption.h"
#include "plan/operands.h"
#include "plan/plan_data.h"
#include "tilefold/gradients.h"

namespace tilefold {
namespace {

// The packed weight of a kernel that reads weights as they are.
struct PlainCopy : detail::Packing {
  PlainCopy(const detail::PlanData& plan, const Strided& weight) {
    const Shape& given = plan.problem.weight_shape;
    Shape shape{given[0], given[1], 1, 1, 1};
    for (int axis = 0; axis < plan.work.spatial_axes; ++axis) {
      shape[2 + slot_of(plan.work, axis)] = given[2 + axis];
    }
    const Shape strides = dense_strides(shape, Layout::channels_first);
    const int64_t element_bytes = size_of(plan.work.dtype);
    const int64_t elements = shape[0] * strides[0];
    bytes.resize(elements * element_bytes);
    copy.data = bytes.data();
    std::ranges::copy(strides, copy.strides.begin());
    for (int64_t element = 0; element < elements; ++element) {
      int64_t offset = 0;
      for (int axis = 0; axis < shape.size(); ++axis) {
        offset += element / strides[axis] % shape[axis] * weight.strides[axis];
      }
      std::memcpy(&bytes[element * element_bytes], weight.data + offset * element_bytes,
                  element_bytes);
    }
  }

  std::vector<std::byte> bytes;
  Strided copy;
};

const OperandInfo& operand_named(const detail::PlanData& plan, std::string_view name) {
  return *std::ranges::find(plan.operands, name, &OperandInfo::name);
}

void check_device(const detail::PlanData& plan, const OperandInfo& operand, Device device) {
  if (device.kind == plan.runs_on) return;
  fail(plan.work.operator_name, "{} is on {}, but a plan for platform {} runs on {}",
       operand.description, to_string(device), plan.platform.name(),
       plan.runs_on == Device::Kind::cpu ? "the CPU" : "a CUDA device");
}

// Plans for the output's layout, and runs.
void plan_and_run(const Operator& op, std::span<const NamedTensor> tensors, Direction direction,
                  const RunOptions& options, const Platform& cpu) {
  Problem problem = problem_of(op, direction, tensors);
  const ConstTensorView& input = *find_tensor(tensors, kInput);
  const ConstTensorView* output = find_tensor(tensors, kOutput);
  problem.layout =
      layout_of(output != nullptr ? *output : input, input, make_work(problem).leading_axes);
  make_plan(problem, input.device.kind == Device::Kind::cpu ? cpu : platform_of_gpu(input.device))
      .run(tensors, options);
}

}  // namespace

Plan make_plan(const Problem& problem, const Platform& platform, std::string_view template_name) {
  if (auto cached = find_cached_plan(problem, platform, template_name))
    return Plan(std::move(cached));
  const Backend& backend = backend_named(platform.name());
  const Work work = make_work(problem);
  if (backend.check != nullptr) backend.check(problem, work);
  auto plan = std::make_shared<detail::PlanData>(
      detail::PlanData{.problem = problem,
                       .platform = platform,
                       .forced_template = std::string(template_name),
                       .work = work,
                       .operands = operands_of(work),
                       .runs_on = backend.runs_on,
                       .decision = {.template_name = "empty", .refusals = {}, .admitted = {}}});
  const auto has_results = [](const OperandInfo& operand) {
    return operand.written && std::ranges::count(operand.shape, 0) == 0;
  };
  if (std::ranges::any_of(plan->operands, has_results)) {
    plan->decision = backend.decide({plan->problem, plan->work, plan->platform}, template_name);
  }
  cache_plan(plan);
  return Plan(std::move(plan));
}

const Problem& Plan::problem() const { return data_->problem; }
const Platform& Plan::platform() const { return data_->platform; }
const Shape& Plan::input_shape() const { return data_->operands.front().shape; }
const Shape& Plan::output_shape() const { return operand_named(*data_, kOutput).shape; }
DType Plan::output_dtype() const { return operand_named(*data_, kOutput).dtype; }
const std::vector<OperandInfo>& Plan::operands() const { return data_->operands; }
bool Plan::is_tuned() const { return data_->decision.is_tuned; }
const std::string& Plan::template_name() const { return data_->decision.template_name; }
const std::vector<Refusal>& Plan::refusals() const { return data_->decision.refusals; }
const std::vector<Fact>& Plan::facts() const { return data_->decision.admitted.facts; }

PerAxis<Range> Plan::input_region() const {
  const Work& work = data_->work;
  PerAxis<Range> region;
  for (int axis = 0; axis < work.spatial_axes; ++axis) {
    const int slot = slot_of(work, axis);
    region.push_back({work.source_origin[slot], work.source_origin[slot] + work.source_size[slot]});
  }
  return region;
}

std::size_t Plan::workspace_bytes() const {
  const auto& kernel = data_->decision.admitted.kernel;
  return kernel ? kernel->workspace_bytes() : 0;
}

PackedWeight Plan::pack_weight(const ConstTensorView& weight) const {
  if (problem().weight_shape.empty())
    fail(data_->work.operator_name, "this call takes no weight to pack");
  const OperandInfo& operand = operand_named(*data_, kWeight);
  check_device(*data_, operand, weight.device);
  const Strided strided =
      bind_operands(data_->work, {&operand, 1}, std::array{NamedTensor(kWeight, weight)})[kWeight];
  if (data_->runs_on != Device::Kind::cpu) {
    fail(data_->work.operator_name, "weights are packed only for the CPU; pass the weight itself");
  }
  PackedWeight packed;
  packed.plan_ = data_;
  if (const auto& kernel = data_->decision.admitted.kernel) packed.packing_ = kernel->pack(strided);
  if (!packed.packing_) packed.packing_ = std::make_shared<PlainCopy>(*data_, strided);
  return packed;
}

void Plan::run(const ConstTensorView& input, const TensorView& output,
               const RunOptions& options) const {
  run(std::array{NamedTensor(kInput, input), NamedTensor(kOutput, output)}, options);
}

void Plan::run(const Operands& operands, const RunOptions& options) const {
  run(tensors_of(operands), options, operands.packed_weight);
}

void Plan::run(std::span<const NamedTensor> tensors, const RunOptions& options,
               const PackedWeight* packed_weight) const {
  const std::string_view name = data_->work.operator_name;
  if (options.threads < 0) fail(name, "threads must not be negative, got {}", options.threads);
  if (packed_weight != nullptr && problem().weight_shape.empty())
    fail(name, "this call takes no packed weight");
  if (const ConstTensorView* input = find_tensor(tensors, kInput))
    check_device(*data_, operands().front(), input->device);
  Buffers buffers =
      bind_operands(data_->work, operands(), tensors, packed_weight != nullptr ? kWeight : "");
  if (const PackedWeight* packed = packed_weight) {
    const detail::PlanData* owner = packed->plan_.get();
    if (owner == nullptr || owner->problem != problem() || owner->platform != platform() ||
        owner->decision.template_name != template_name()) {
      fail(name, "the weight was packed for another plan; pack it with this one");
    }
    if (const auto* plain = dynamic_cast<const PlainCopy*>(packed->packing_.get())) {
      buffers.set(kWeight, plain->copy);
    } else {
      buffers.packed_weight = packed->packing_.get();
    }
  }
  const Admitted& admitted = data_->decision.admitted;
  // A run that is surely short is spared the clock. A price of 0 is an unknown one.
  constexpr double kShortRunNs = 3e6;
  std::optional<InterruptionScope> uninterrupted;
  if (admitted.cost_ns > 0 && admitted.cost_ns < kShortRunNs) uninterrupted.emplace(nullptr);
  if (admitted.kernel) admitted.kernel->run(buffers, options);
  if (const std::atomic_ref has_run(data_->has_run); !has_run && !has_run.exchange(true)) {
    recount_cached_plan(*data_);
  }
}

void run(const Operator& op, const ConstTensorView& input, const TensorView& output,
         const RunOptions& options) {
  run(op, {.input = input, .output = output}, Direction::forward, options);
}

void run(const Operator& op, const Operands& operands, Direction direction,
         const RunOptions& options) {
  if (operands.packed_weight != nullptr) {
    fail(name_of(op), "a packed weight runs through the plan that packed it");
  }
  run(op, tensors_of(operands), direction, options);
}

void run(const Operator& op, std::span<const NamedTensor> tensors, Direction direction,
         const RunOptions& options) {
  plan_and_run(op, tensors, direction, options, {});
}

void conv_transpose_backward(const ConvTranspose& op, const ConstTensorView& gradient,
                             const ConstTensorView& input, const ConstTensorView& weight,
                             const Gradients& gradients, const RunOptions& options,
                             const Platform& platform) {
  std::vector<NamedTensor> tensors{{kInput, gradient}, {kSavedInput, input}, {kWeight, weight}};
  if (gradients.input) tensors.emplace_back(kOutput, *gradients.input);
  if (gradients.weight) tensors.emplace_back(kWeightGradient, *gradients.weight);
  if (gradients.bias) tensors.emplace_back(kBiasGradient, *gradients.bias);
  plan_and_run(op, tensors, Direction::backward, options, platform);
}

}  // namespace tilefold
