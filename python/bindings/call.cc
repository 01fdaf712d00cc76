#include "call.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "arrays.h"
#include "cpu/openmp.h"
#include "cpu/threads.h"
#include "dlpack.h"
#include "interpreter.h"
#include "ops/messages.h"
#include "ops/resize.h"
#include "ops/work.h"
#include "tilefold/gradients.h"

namespace tilefold::python {
namespace {

bool huge_pages = true;

// Faulting in a large result a small page at a time can take longer than computing it.
void advise_huge_pages([[maybe_unused]] const TensorView& fresh) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t kSmallestBytes = std::size_t{4} << 20U;
  std::size_t bytes = size_of(fresh.dtype);
  for (const std::int64_t extent : fresh.shape) bytes *= extent;
  if (!huge_pages || bytes < kSmallestBytes || fresh.device.kind != Device::Kind::cpu) return;
  const auto page = static_cast<std::size_t>(getpagesize());
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(fresh.data) % page;
  madvise(static_cast<std::byte*>(fresh.data) + skipped, (bytes - skipped) / page * page,
          MADV_HUGEPAGE);
#endif
}

std::optional<Array> read_array(const Argument& argument, Access access) {
  if (auto array = read_numpy_array(argument, access)) return array;
  if (auto tensor = read_torch_tensor(argument, access)) return tensor;
  return read_cupy_array(argument);
}

// An array of a library that is read directly, and the caller's own if that is another's.
struct ReadArray : Array {
  nb::handle foreign;
};

std::optional<ReadArray> read_any_array(const Argument& argument, Access access) {
  if (auto array = read_array(argument, access)) return ReadArray{std::move(*array), {}};
  if (!is_foreign_array(argument.value)) return {};
  auto imported = read_array(argument.with(import_foreign_array(argument, access)), access);
  if (!imported) return {};
  return ReadArray{std::move(*imported), argument.value};
}

// By default JAX has no 64-bit types, so our indices come back from it as int32.
void widen_foreign_indices(std::string_view subject, ReadArray& indices) {
  if (!indices.foreign.is_valid() || indices.view.dtype != DType::int32) return;
  const nb::handle narrow = indices.object;  // Of NumPy, CuPy or PyTorch.
  const nb::object wide =
      nb::hasattr(narrow, "astype") ? narrow.attr("astype")("int64") : narrow.attr("long")();
  if (auto array = read_array({subject, "indices", wide}, Access::read))
    indices = {std::move(*array), indices.foreign};
}

bool returns_indices(const Operator& op, Direction direction) {
  if (direction == Direction::backward) return false;
  if (const auto* pool = std::get_if<MaxPool>(&op)) return pool->return_indices;
  const auto* adaptive = std::get_if<AdaptiveMaxPool>(&op);
  return adaptive != nullptr && adaptive->return_indices;
}

bool only_copies(const Operator& op, Direction direction) {
  const auto* resize = std::get_if<Interpolate>(&op);
  return resize != nullptr && direction == Direction::forward && !resize->onnx &&
         is_nearest(*resize);
}

// A backward adaptive pooling may leave its output size to be read from the gradient.
void infer_output_size(Operator& op, const Shape& gradient, int spatial_axes) {
  Extents* size = nullptr;
  if (auto* average = std::get_if<AdaptiveAvgPool>(&op)) size = &average->output_size;
  if (auto* maximum = std::get_if<AdaptiveMaxPool>(&op)) size = &maximum->output_size;
  if (size == nullptr || size->given()) return;
  for (int axis = gradient.size() - spatial_axes; axis < gradient.size(); ++axis)
    size->push_back(gradient[axis]);
}

Platform platform_of(Device device) {
  if (device.kind == Device::Kind::cpu) return {};
  static const Platform cuda("cuda");
  return cuda;
}

// The library's messages list axes in its own order, which may not be the caller's.
auto explaining_axes(const Axes& axes, auto action) {
  try {
    return action();
  } catch (const TypeError&) {
    throw;
  } catch (const std::invalid_argument& error) {
    if (!axes.channels_listed_last()) throw;
    throw std::invalid_argument(std::string(error.what()) +
                                "\n(Shapes are shown with the channels before the spatial axes.)");
  }
}

nb::object finish_writing(const ReadArray& out) {
  if (out.foreign.is_valid()) return nb::borrow(out.foreign);
  if (out.original.is_valid()) {
    out.original[nb::ellipsis()] = out.object;
    return out.original;
  }
  out.library->finish_writing(out);
  return out.object;
}

class CallArrays {
 public:
  CallArrays(const Operator& op, Direction direction, const CallArguments& arguments)
      : subject_(name_of(op)),
        with_indices_(returns_indices(op, direction)),
        only_copies_(only_copies(op, direction)),
        chosen_layout_(read_layout({subject_, "layout", arguments.layout})) {
    const Access reading = arguments.below_autograd ? Access::read_below_autograd : Access::read;
    read(direction == Direction::forward ? "x" : "grad", arguments.source, reading, source_);
    readable_ &= source_.has_value();
    read("indices", arguments.indices, reading, saved_indices_);
    if (saved_indices_) widen_foreign_indices(subject_, *saved_indices_);
    if (!arguments.weight.is_none() && nb::isinstance<PackedWeight>(arguments.weight)) {
      packed_weight_ = nb::inst_ptr<PackedWeight>(arguments.weight);
    } else {
      read("weight", arguments.weight, reading, weight_);
    }
    read("bias", arguments.bias, reading, bias_);
    read("target", arguments.target, reading, target_);
    read("x", arguments.saved_input, reading, saved_input_);
    if (with_indices_ && nb::isinstance<nb::tuple>(arguments.out) && nb::len(arguments.out) == 2) {
      read("out[0]", PyTuple_GET_ITEM(arguments.out.ptr(), 0), Access::write, result_);
      read("out[1]", PyTuple_GET_ITEM(arguments.out.ptr(), 1), Access::write, result_indices_);
    } else {
      read("out", arguments.out, Access::write, result_);
    }
  }

  bool readable() const { return readable_; }
  bool has_packed_weight() const { return packed_weight_ != nullptr; }
  const TensorView& source() const { return source_->view; }
  const TensorView* target() const { return target_ ? &target_->view : nullptr; }
  Shape weight_shape() const { return weight_ ? weight_->view.shape : Shape{}; }

  // The result's layout: the first that some array makes plain, or else PyTorch's guess.
  Layout layout(const Axes& axes, Layout otherwise) const {
    if (chosen_layout_ && !result_) return *chosen_layout_;
    for (const std::optional<ReadArray>* array :
         {&result_, &source_, &saved_indices_, &saved_input_}) {
      if (!*array) continue;
      if (const auto layout = axes.layout_of(axes.to_library((*array)->view))) return *layout;
    }
    const bool suggested = axes.suggests_channels_last(axes.to_library(source())) ||
                           (weight_ && axes.suggests_channels_last(weight_->view));
    return suggested || axes.channels_listed_last() ? Layout::channels_last : otherwise;
  }

  nb::object run(const Plan& plan, const Axes& axes, Layout layout) {
    const bool fresh_result = !result_;
    const bool fresh_indices = with_indices_ && !result_indices_;
    if (fresh_result) result_ = allocate(plan, axes, layout, plan.output_dtype());
    if (fresh_indices) result_indices_ = allocate(plan, axes, layout, DType::int64);

    Operands operands{.input = axes.to_library(source()),
                      .output = axes.to_library(result_->view),
                      .packed_weight = packed_weight_};
    if (weight_) operands.weight = weight_->view;
    if (bias_) operands.bias = bias_->view;
    if (target_) operands.target = target_->view;
    if (saved_input_) operands.saved_input = axes.to_library(saved_input_->view);
    if (saved_indices_) operands.saved_indices = axes.to_library(saved_indices_->view);
    if (result_indices_) operands.indices = axes.to_library(result_indices_->view);

    RunOptions options{.threads = source_->library->threads()};
    // Its allocator reuses a workspace only for later work on the same stream.
    nb::object workspace;
    if (source().device.kind == Device::Kind::cuda) {
      options.workspace_bytes = plan.workspace_bytes();
      workspace = nb::module_::import_("tilefold._devices")
                      .attr("prepare_launch")(source_->object, options.workspace_bytes);
      options.stream = PyLong_AsVoidPtr(workspace.attr("stream").ptr());
      options.workspace = PyLong_AsVoidPtr(workspace.attr("workspace_address").ptr());
    }
    {
      const ReleasedInterpreter released;
      plan.run(operands, options);
    }

    nb::object values = fresh_result ? hand_over(*result_) : finish_writing(*result_);
    if (!with_indices_) return values;
    return nb::make_tuple(
        values, fresh_indices ? hand_over(*result_indices_) : finish_writing(*result_indices_));
  }

 private:
  void read(std::string_view name, nb::handle value, Access access,
            std::optional<ReadArray>& array) {
    if (value.is_none() || !readable_) return;
    array = read_any_array({subject_, name, value}, access);
    readable_ = array.has_value();
    if (!readable_) return;

    const auto type_name = [](const Array& of) { return nb::str(nb::handle(of.element_type)); };
    if (array->opaque && !only_copies_)
      fail<TypeError>(subject_, "{} has the type {}, which only a forward nearest resize takes",
                      name, type_name(*array).c_str());
    if (&array == &source_ || !source_) return;
    if ((array->opaque || source_->opaque) && !array->element_type.equal(source_->element_type))
      fail<TypeError>(subject_, "{} has the type {}, but x has {}", name, type_name(*array).c_str(),
                      type_name(*source_).c_str());
    // Each library has its own current stream.
    if (array->library != source_->library && source().device.kind == Device::Kind::cuda &&
        array->view.device == source().device)
      fail<TypeError>(subject_, "{} and the input are device arrays of different libraries", name);
  }

  ReadArray allocate(const Plan& plan, const Axes& axes, Layout layout, DType dtype) const {
    const Shape& shape = plan.output_shape();
    Array array = source_->library->allocate(*source_, dtype, axes.to_caller(shape),
                                             axes.to_caller(axes.dense_strides(shape, layout)));
    advise_huge_pages(array.view);
    return {std::move(array), {}};
  }

  nb::object hand_over(const Array& fresh) const {
    return source_->foreign.is_valid() ? export_like(source_->foreign, fresh.object) : fresh.object;
  }

  std::string_view subject_;
  bool with_indices_;
  bool only_copies_;
  bool readable_ = true;
  std::optional<Layout> chosen_layout_;
  std::optional<ReadArray> source_;
  std::optional<ReadArray> saved_indices_;
  std::optional<ReadArray> weight_;
  std::optional<ReadArray> bias_;
  std::optional<ReadArray> target_;
  std::optional<ReadArray> saved_input_;
  std::optional<ReadArray> result_;
  std::optional<ReadArray> result_indices_;
  const PackedWeight* packed_weight_ = nullptr;
};

// Also puts the problem's input shape in the library's order.
Axes settle_axes(Problem& problem, nb::handle channel_axis) {
  const Axes axes(problem.input_shape.size(), spatial_axes_of(problem),
                  {name_of(problem.op), "channel_axis", channel_axis});
  problem.input_shape = axes.to_library(problem.input_shape);
  return axes;
}

}  // namespace

nb::object run(const Operator& op, nb::handle input_shape, nb::handle channel_axis,
               const CallArguments& arguments) {
  const bool forward = input_shape.is_none();
  const Direction direction = forward ? Direction::forward : Direction::backward;
  CallArrays call(op, direction, arguments);
  if (!call.readable()) return nb::not_implemented();
  if (call.has_packed_weight())
    fail<TypeError>(name_of(op), "a packed weight runs through the plan that packed it");

  const TensorView& source = call.source();
  const bool is_loss = std::holds_alternative<InterpolateCrossEntropy>(op);
  Problem problem{
      .op = op,
      .input_shape = forward ? source.shape : read_shape({name_of(op), "input_shape", input_shape}),
      .dtype = source.dtype,
      .direction = direction,
      .weight_shape = is_loss ? Shape{} : call.weight_shape()};
  if (call.target() != nullptr) adopt_target(problem, *call.target());
  if (!is_loss && source.shape.size() != problem.input_shape.size())
    fail(name_of(op), "grad {} and input_shape {} must have as many axes", to_string(source.shape),
         to_string(problem.input_shape));
  const Axes axes = settle_axes(problem, channel_axis);
  if (!forward) infer_output_size(problem.op, axes.to_library(source.shape), axes.spatial());
  problem.layout = call.layout(axes, Layout::channels_first);
  return explaining_axes(axes, [&] {
    return call.run(make_plan(problem, platform_of(source.device)), axes, problem.layout);
  });
}

nb::object run(const BoundPlan& bound, const CallArguments& arguments) {
  const Problem& problem = bound.plan.problem();
  CallArrays call(problem.op, problem.direction, arguments);
  if (!call.readable()) return nb::not_implemented();
  return explaining_axes(bound.axes, [&] {
    return call.run(bound.plan, bound.axes, call.layout(bound.axes, problem.layout));
  });
}

nb::object gradients(const Operator& op, nb::handle channel_axis,
                     const GradientArguments& arguments) {
  const std::string_view subject = name_of(op);
  const auto is_triple = [](nb::handle value) {
    return (nb::isinstance<nb::tuple>(value) || nb::isinstance<nb::list>(value)) &&
           nb::len(value) == 3;
  };
  if (!is_triple(arguments.needs) || (!arguments.out.is_none() && !is_triple(arguments.out)))
    fail<TypeError>(subject, "needs and out must have three items: for x, the weight and the bias");
  const auto read = [&](std::string_view name, nb::handle value, Access access) {
    auto array = read_any_array({subject, name, value}, access);
    if (array && array->opaque)
      fail<TypeError>(subject, "{} must have a floating-point type", name);
    return array;
  };
  const Access reading = arguments.below_autograd ? Access::read_below_autograd : Access::read;
  const auto grad = read("grad", arguments.grad, reading);
  const auto x = read("x", arguments.x, reading);
  const auto weight = read("weight", arguments.weight, reading);
  if (!grad || !x || !weight) return nb::not_implemented();

  Problem problem{.op = op,
                  .input_shape = x->view.shape,
                  .dtype = grad->view.dtype,
                  .weight_shape = weight->view.shape};
  const Axes axes = settle_axes(problem, channel_axis);
  const Work work = explaining_axes(axes, [&] { return make_work(problem); });
  const Axes weight_axes(problem.weight_shape.size(), axes.spatial(),
                         {subject, "channel_axis", nb::none()});
  const auto chosen = read_layout({subject, "layout", arguments.layout});
  const auto strides_like = [&](const Axes& own, const TensorView& view) {
    const TensorView listed = own.to_library(view);
    const bool suggested = own.channels_listed_last() || own.suggests_channels_last(listed);
    const Layout layout = chosen.value_or(
        own.layout_of(listed).value_or(suggested ? Layout::channels_last : Layout::channels_first));
    return own.to_caller(own.dense_strides(listed.shape, layout));
  };
  const std::array shapes{x->view.shape, weight->view.shape, Shape{work.result_channels}};
  const std::array strides{strides_like(axes, x->view), strides_like(weight_axes, weight->view),
                           Shape{1}};

  std::array<std::optional<ReadArray>, 3> results;
  std::array<bool, 3> is_fresh{};
  for (std::size_t index = 0; index < results.size(); ++index) {
    const nb::object out = arguments.out.is_none() ? nb::none() : nb::object(arguments.out[index]);
    if (!read_flag({subject, "needs", nb::object(arguments.needs[index])})) {
      if (!out.is_none()) fail(subject, "out[{}] is given, but needs[{}] is False", index, index);
    } else if (out.is_none()) {
      results[index] = {
          grad->library->allocate(*grad, grad->view.dtype, shapes[index], strides[index]), {}};
      advise_huge_pages(results[index]->view);
      is_fresh[index] = true;
    } else {
      results[index] = read("out", nb::object(arguments.out[index]), Access::write);
      if (!results[index]) return nb::not_implemented();
    }
  }
  Gradients views;
  if (results[0]) views.input = axes.to_library(results[0]->view);
  if (results[1]) views.weight = results[1]->view;
  if (results[2]) views.bias = results[2]->view;
  const RunOptions options{.threads = grad->library->threads()};
  explaining_axes(axes, [&] {
    const ReleasedInterpreter released;
    conv_transpose_backward(std::get<ConvTranspose>(op), axes.to_library(grad->view),
                            axes.to_library(x->view), weight->view, views, options);
  });

  const auto handed_over = [&](std::size_t index) -> nb::object {
    const std::optional<ReadArray>& result = results[index];
    if (!result) return nb::none();
    if (!is_fresh[index]) return finish_writing(*result);
    return grad->foreign.is_valid() ? export_like(grad->foreign, result->object) : result->object;
  };
  return nb::make_tuple(handed_over(0), handed_over(1), handed_over(2));
}

nb::object pack_weight(const BoundPlan& bound, nb::handle weight) {
  const std::string_view subject = name_of(bound.plan.problem().op);
  const auto array = read_any_array({subject, "weight", weight}, Access::read);
  if (!array) return nb::not_implemented();
  PackedWeight packed;
  {
    const ReleasedInterpreter released;
    packed = bound.plan.pack_weight(array->view);
  }
  return nb::cast(std::move(packed));
}

BoundPlan bind_plan(Problem problem, std::optional<Layout> layout, nb::handle channel_axis,
                    const Platform& platform, std::string_view template_name) {
  const Axes axes = settle_axes(problem, channel_axis);
  problem.layout =
      layout.value_or(axes.channels_listed_last() ? Layout::channels_last : Layout::channels_first);
  return {explaining_axes(axes, [&] { return make_plan(problem, platform, template_name); }), axes};
}

nb::object run_together(const nb::list& calls) {
  struct ImageCall {
    const Plan& plan;
    ReadArray image;
    ReadArray out;
  };
  std::vector<ImageCall> images;
  images.reserve(calls.size());
  for (const nb::handle call : calls) {
    const Plan& plan = nb::cast<const BoundPlan&>(call[0]).plan;
    const std::string_view subject = name_of(plan.problem().op);
    auto image = read_any_array({subject, "an image", nb::object(call[1])}, Access::read);
    auto out = read_any_array({subject, "out", nb::object(call[2])}, Access::write);
    if (!image || !out) return nb::not_implemented();
    // Found now, before the earlier images are written.
    if (image->opaque || image->view.dtype != DType::uint8)
      fail<TypeError>(subject, "takes uint8 pixels, but image {} has the type {}", images.size(),
                      nb::str(nb::handle(image->element_type)).c_str());
    if (image->view.device.kind != Device::Kind::cpu)
      fail(subject, "runs only on the CPU, but image {} is on a GPU", images.size());
    images.push_back({plan, std::move(*image), std::move(*out)});
  }
  if (images.empty()) return nb::none();

  const RunOptions all{.threads = images.front().image.library->threads()};
  {
    const ReleasedInterpreter released;
    const auto run_some = [&](Range some, const RunOptions& options) {
      for (const ImageCall& call : std::span(images).subspan(some.begin, some.size()))
        call.plan.run(call.image.view, call.out.view, options);
    };
    // With several images for each thread, none needs to be cut up.
    const int threads = all.threads > 0 ? all.threads : cpu::default_threads();
    if (std::ssize(images) < std::int64_t{2} * threads) {
      run_some({0, std::ssize(images)}, all);
    } else {
      cpu::parallel_for(std::ssize(images), threads, all, [&](Range some) {
        const InterruptionScope between_images_only(nullptr);
        run_some(some, {.threads = 1});
      });
    }
  }
  for (const ImageCall& call : images) finish_writing(call.out);
  return nb::none();
}

void advise_huge_pages(nb::handle fresh) {
  if (const auto array = read_array({"tilefold", "a result", fresh}, Access::write))
    advise_huge_pages(array->view);
}

void set_huge_pages(bool enabled) { huge_pages = enabled; }

}  // namespace tilefold::python
