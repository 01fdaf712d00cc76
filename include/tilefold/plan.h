// Running an operator: in one call, or through a plan that is made once and can say why.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tilefold/operators.h"
#include "tilefold/platform.h"
#include "tilefold/tensor.h"

namespace tilefold {

namespace detail {
struct Packing;
struct PlanData;
}  // namespace detail

enum class Direction : std::uint8_t { forward, backward };

/// The indices from `begin` up to, but not including, `end`.
struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  constexpr std::int64_t size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

/// All that planning needs; no data.
struct Problem {
  Operator op;
  Shape input_shape;  ///< The forward pass's, in both directions.
  DType dtype = DType::float32;
  Layout layout = Layout::channels_first;  ///< The one to tune for; any strides work.
  Direction direction = Direction::forward;
  Shape weight_shape{};  ///< `ConvTranspose` and `InterpolateConv` only.
  /// Plans just this part of a forward pooling or resize. The plan's input is then the part
  /// `Plan::input_region()` of the whole input. Max pooling's indices still count in whole planes.
  PerAxis<Range> output_region{};

  bool operator==(const Problem&) const = default;
};

/// Threads that the caller lends, in place of the library's.
class Executor {
 public:
  virtual ~Executor() = default;
  virtual int threads() const = 0;
  /// Calls `task(0)` to `task(count - 1)` on any threads, and returns when all have returned.
  /// `count` is at most `threads()`. Tasks neither throw nor wait for each other.
  virtual void run(int count, const std::function<void(int)>& task) = 0;
};

struct RunOptions {
  Executor* executor = nullptr;
  int threads = 0;            ///< An upper limit; 0 leaves it to the executor or to us.
  void* stream = nullptr;     ///< A `cudaStream_t`.
  void* workspace = nullptr;  ///< Device memory for CUDA plans: see `Plan::workspace_bytes()`.
  std::size_t workspace_bytes = 0;
};

/// A copy of a convolution's weight in the order that one plan reads it.
class PackedWeight {
 private:
  friend class Plan;
  std::shared_ptr<const detail::PlanData> plan_;
  std::shared_ptr<const detail::Packing> packing_;
};

/// The usual tensors of a call. Each field is the `NamedTensor` of its name.
struct Operands {
  ConstTensorView input;  ///< Backward: the gradient of the forward pass's output.
  TensorView output;      ///< Backward: the gradient of the forward pass's input.
  std::optional<ConstTensorView> weight{};
  const PackedWeight* packed_weight = nullptr;  ///< In place of `weight`.
  std::optional<ConstTensorView> bias{};
  std::optional<TensorView> indices{};             ///< int64; written with `return_indices`.
  std::optional<ConstTensorView> saved_indices{};  ///< int64; read by max pooling's backward pass.
  std::optional<ConstTensorView> target{};         ///< A loss's classes, in both directions.
  std::optional<ConstTensorView> saved_input{};    ///< The scores, for a loss's backward pass.
};

/// A tensor of a call, under one of the names that `Plan::operands` lists.
struct NamedTensor {
  NamedTensor() = default;
  NamedTensor(std::string_view its_name, const ConstTensorView& read)
      : name(its_name), view(read) {}
  NamedTensor(std::string_view its_name, const TensorView& written)
      : name(its_name), view(written), writable(true) {}

  std::string_view name;
  ConstTensorView view;
  bool writable = false;
};

/// A tensor that a plan reads or writes.
struct OperandInfo {
  std::string_view name;
  std::string_view description;  ///< For messages.
  Shape shape;
  DType dtype;
  int leading_axes;  ///< Those before the spatial ones.
  bool written = false;
  bool optional = false;
  bool has_own_axes =
      false;                 ///< They are not (batch, channels, spatial...), as a weight's are not.
  std::string_view needs{};  ///< An optional operand that must be given whenever this one is.
};

/// Why a plan does not use a template.
struct Refusal {
  std::string template_name;
  std::string reason;
};

/// Immutable, cheap to copy, and safe to share between threads.
class Plan {
 public:
  const Problem& problem() const;
  const Platform& platform() const;
  /// The shapes that `run` takes and writes. Backward, the output has the problem's input shape.
  const Shape& input_shape() const;
  const Shape& output_shape() const;
  DType output_dtype() const;
  /// For each spatial axis, the part of the whole input that `Problem::output_region` reads.
  PerAxis<Range> input_region() const;

  /// "input" comes first and the results last, beginning with "output".
  const std::vector<OperandInfo>& operands() const;

  const std::string& template_name() const;
  /// False if the template is a plain body that takes what the fast ones refuse.
  bool is_tuned() const;
  const std::vector<Refusal>& refusals() const;
  /// The tile, padding, valid rate, scratch use, core use, index width and the like.
  const std::vector<Fact>& facts() const;
  std::string explain() const;

  /// The device memory that `run` needs from its caller; 0 on the CPU.
  std::size_t workspace_bytes() const;
  /// Spares a repeated convolution on the CPU from rearranging its weight each time.
  PackedWeight pack_weight(const ConstTensorView& weight) const;

  void run(const ConstTensorView& input, const TensorView& output,
           const RunOptions& options = {}) const;
  void run(const Operands& operands, const RunOptions& options = {}) const;
  void run(std::span<const NamedTensor> tensors, const RunOptions& options = {},
           const PackedWeight* packed_weight = nullptr) const;

 private:
  friend Plan make_plan(const Problem&, const Platform&, std::string_view);
  explicit Plan(std::shared_ptr<const detail::PlanData> data) : data_(std::move(data)) {}
  std::shared_ptr<const detail::PlanData> data_;
};

/// Recent plans are cached. A `template_name` forces that template, or throws its reason to refuse.
Plan make_plan(const Problem& problem, const Platform& platform = {},
               std::string_view template_name = {});

/// The shape of the forward pass's output.
Shape output_shape(const Operator& op, const Shape& input_shape, const Shape& weight_shape = {});

/// Plans for the tensors' device and the output's layout, and runs.
void run(const Operator& op, const ConstTensorView& input, const TensorView& output,
         const RunOptions& options = {});
void run(const Operator& op, const Operands& operands, Direction direction = Direction::forward,
         const RunOptions& options = {});
void run(const Operator& op, std::span<const NamedTensor> tensors,
         Direction direction = Direction::forward, const RunOptions& options = {});

}  // namespace tilefold
