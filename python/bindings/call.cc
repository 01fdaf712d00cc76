#include "call.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "arrays.h"
#include "cpu/engine/openmp.h"
#include "cpu/engine/threads.h"
#include "cuda/image_batch.h"
#include "devices.h"
#include "dlpack.h"
#include "interpreter.h"
#include "ops/messages.h"
#include "ops/operand_list.h"
#include "ops/resize.h"
#include "ops/work.h"
#include "plan/backends.h"

namespace tilefold::python {
namespace {

bool huge_pages = true;

// Faulting in a large result a small page at a time can take longer than computing it.
void ask_for_huge_pages([[maybe_unused]] const TensorView& fresh) {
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
  return device.kind == Device::Kind::cpu ? Platform() : platform_of_gpu(device);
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

bool is_sequence(nb::handle value) {
  return nb::isinstance<nb::tuple>(value) || nb::isinstance<nb::list>(value);
}

class CallArrays {
 public:
  CallArrays(const Operator& op, Direction direction, const CallArguments& arguments)
      : subject_(name_of(op)),
        arguments_(arguments),
        only_copies_(only_copies(op, direction)),
        chosen_layout_(read_layout({subject_, "layout", arguments.layout})) {
    readable_ = !arguments.source.is_none();
    add(kInput, direction == Direction::forward ? "x" : "grad", arguments.source);
    add(kSavedIndices, "indices", arguments.indices);
    if (!arguments.weight.is_none() && nb::isinstance<PackedWeight>(arguments.weight)) {
      packed_weight_ = nb::inst_ptr<PackedWeight>(arguments.weight);
    } else {
      add(kWeight, kWeight, arguments.weight);
    }
    add(kBias, kBias, arguments.bias);
    for (const auto [key, value] : nb::borrow<nb::dict>(arguments.others)) {
      const std::string_view name = read_text({subject_, "an operand's name", key});
      add(name, name == kSavedInput ? "x" : name, value);
    }
    if (!is_sequence(arguments.out)) {
      results_[0] = read("out", arguments.out, Access::write);
      return;
    }
    constexpr std::array<std::string_view, kMaxResults> kNames{"out[0]", "out[1]", "out[2]"};
    for (std::size_t index = 0; index < std::min(nb::len(arguments.out), kMaxResults); ++index) {
      results_[index] = read(kNames[index], nb::object(arguments.out[index]), Access::write);
    }
  }

  bool readable() const { return readable_; }
  bool has_packed_weight() const { return packed_weight_ != nullptr; }
  const TensorView& source() const { return read_[0].view; }
  // What is read, with the caller's order of axes.
  std::span<const NamedTensor> tensors() const { return {tensors_.data(), count_}; }

  // The result's layout: the first that some array makes plain, or else PyTorch's guess.
  Layout layout(const Axes& axes, Layout otherwise) const {
    if (chosen_layout_ && !results_[0]) return *chosen_layout_;
    // The input's gradient is like the input, if that is at hand.
    const ReadArray* saved = find(kSavedInput);
    const ReadArray* model = saved != nullptr ? saved : read_.data();
    for (const ReadArray* array :
         {results_[0] ? &*results_[0] : nullptr, model, find(kSavedIndices)}) {
      if (array == nullptr) continue;
      if (const auto layout = axes.layout_of(axes.to_library(array->view))) return *layout;
    }
    const ReadArray* weight = saved == nullptr ? find(kWeight) : nullptr;
    const bool suggested = axes.suggests_channels_last(axes.to_library(model->view)) ||
                           (weight != nullptr && axes.suggests_channels_last(weight->view));
    return suggested || axes.channels_listed_last() ? Layout::channels_last : otherwise;
  }

  nb::object run(const Plan& plan, const Axes& axes, Layout layout) {
    const std::vector<OperandInfo>& operands = plan.operands();
    const std::span results(std::ranges::find(operands, kOutput, &OperandInfo::name),
                            operands.end());
    const bool has_needs = !arguments_.needs.is_none();
    const bool has_outs = is_sequence(arguments_.out);
    if (has_needs &&
        (!is_sequence(arguments_.needs) || nb::len(arguments_.needs) != results.size() ||
         !(has_outs ? nb::len(arguments_.out) == results.size() : arguments_.out.is_none()))) {
      fail<TypeError>(subject_, "needs and out must have {} items, one for each gradient",
                      results.size());
    }
    if (has_outs && (results.size() == 1 || nb::len(arguments_.out) != results.size()))
      return nb::not_implemented();

    std::array<bool, kMaxResults> is_fresh{};
    for (std::size_t index = 0; index < results.size(); ++index) {
      const bool is_needed =
          has_needs ? read_flag({subject_, "needs", nb::object(arguments_.needs[index])})
                    : index == 0 || !results[index].optional;
      if (!is_needed && results_[index])
        fail(subject_, "out[{0}] is given, but needs[{0}] is False", index);
      is_fresh[index] = is_needed && !results_[index];
      if (is_fresh[index]) results_[index] = allocate(results[index], axes, layout);
      if (is_needed) tensors_.at(count_++) = {results[index].name, results_[index]->view};
    }
    for (NamedTensor& tensor : std::span(tensors_.data(), count_)) {
      const auto operand = std::ranges::find(operands, tensor.name, &OperandInfo::name);
      if (operand == operands.end() || operand->has_own_axes) continue;
      tensor.view.shape = axes.to_library(tensor.view.shape);
      tensor.view.strides = axes.to_library(tensor.view.strides);
    }
    launch(plan);

    const auto finish = [&](std::size_t index) -> nb::object {
      if (!results_[index]) return nb::none();
      if (!is_fresh[index]) return finish_writing(*results_[index]);
      return read_[0].foreign.is_valid() ? export_like(read_[0].foreign, results_[index]->object)
                                         : results_[index]->object;
    };
    if (!has_needs && !results_[1]) return finish(0);
    nb::list all;
    for (std::size_t index = 0; index < results.size(); ++index) all.append(finish(index));
    return nb::tuple(all);
  }

 private:
  static constexpr std::size_t kMaxResults = 3;

  const ReadArray* find(std::string_view name) const {
    for (std::size_t index = 0; index < count_; ++index) {
      if (tensors_[index].name == name) return &read_[index];
    }
    return nullptr;
  }

  // `argument` is the operand's name in Python.
  void add(std::string_view name, std::string_view argument, nb::handle value) {
    auto array = read(argument, value,
                      arguments_.below_autograd ? Access::read_below_autograd : Access::read);
    if (!array) return;
    if (name == kSavedIndices) widen_foreign_indices(subject_, *array);
    tensors_.at(count_) = {name, ConstTensorView(array->view)};
    read_.at(count_++) = std::move(*array);
  }

  std::optional<ReadArray> read(std::string_view name, nb::handle value, Access access) {
    if (value.is_none() || !readable_) return {};
    std::optional<ReadArray> array = read_any_array({subject_, name, value}, access);
    readable_ = array.has_value();
    if (!array) return {};

    const auto type_name = [](const Array& of) { return nb::str(nb::handle(of.element_type)); };
    if (array->opaque && !only_copies_)
      fail<TypeError>(subject_, "{} has the type {}, which only a forward nearest resize takes",
                      name, type_name(*array).c_str());
    if (count_ == 0) return array;
    const ReadArray& input = read_[0];
    if ((array->opaque || input.opaque) && !array->element_type.equal(input.element_type))
      fail<TypeError>(subject_, "{} has the type {}, but x has {}", name, type_name(*array).c_str(),
                      type_name(input).c_str());
    // Each library has its own current stream.
    if (array->library != input.library && source().device.kind == Device::Kind::cuda &&
        array->view.device == source().device)
      fail<TypeError>(subject_, "{} and the input are device arrays of different libraries", name);
    return array;
  }

  ReadArray allocate(const OperandInfo& result, Axes axes, Layout layout) const {
    if (result.has_own_axes) {
      const int rank = result.shape.size();
      axes = Axes(rank, rank - result.leading_axes, {subject_, "channel_axis", nb::none()});
      layout = Layout::channels_first;
    }
    if (const ReadArray* weight = result.name == kWeightGradient ? find(kWeight) : nullptr) {
      const Layout guess =
          axes.suggests_channels_last(weight->view) ? Layout::channels_last : layout;
      layout = chosen_layout_.value_or(axes.layout_of(weight->view).value_or(guess));
    }
    Array array =
        read_[0].library->allocate(read_[0], result.dtype, axes.to_caller(result.shape),
                                   axes.to_caller(axes.dense_strides(result.shape, layout)));
    ask_for_huge_pages(array.view);
    return {std::move(array), {}};
  }

  void launch(const Plan& plan) const {
    const auto run = [&](const RunOptions& options) {
      plan.run(tensors(), options, packed_weight_);
    };
    if (source().device.kind == Device::Kind::cpu) {
      const RunOptions options{.threads = read_[0].library->threads()};
      const ReleasedInterpreter released;
      return run(options);
    }
    run_on_gpu(read_[0], plan.workspace_bytes(), always_needs_workspace(plan), run);
    // DLPack cannot tell an array's owner to wait for our kernels before it frees or reads it.
    const auto is_foreign = [](const ReadArray& array) { return array.foreign.is_valid(); };
    if (std::ranges::any_of(read_, is_foreign) ||
        std::ranges::any_of(results_, [&](const auto& out) { return out && is_foreign(*out); })) {
      wait_for_stream(read_[0]);
    }
  }

  std::string_view subject_;
  const CallArguments& arguments_;
  bool only_copies_;
  bool readable_ = true;
  std::optional<Layout> chosen_layout_;
  // What is read, the input first; `run` adds the results to `tensors_`.
  std::array<NamedTensor, kMaxOperands> tensors_;
  std::array<ReadArray, kMaxOperands - kMaxResults> read_;
  std::size_t count_ = 0;
  std::array<std::optional<ReadArray>, kMaxResults> results_;
  const PackedWeight* packed_weight_ = nullptr;
};

// Also puts the problem's input shape in the library's order.
Axes settle_axes(Problem& problem, nb::handle channel_axis) {
  const Axes axes(problem.input_shape.size(), spatial_axes_of(problem),
                  {name_of(problem.op), "channel_axis", channel_axis});
  problem.input_shape = axes.to_library(problem.input_shape);
  return axes;
}

// Decodes what the plan reads of the file, and runs on that. False if the file gave no pixels.
bool run_on_file(const Plan& whole, const JpegFile& file, const TensorView& out,
                 const RunOptions& options) {
  Problem problem = whole.problem();
  const Shape& output = whole.output_shape();
  problem.output_region = {Range{0, output[output.size() - 2]},
                           Range{0, output[output.size() - 1]}};
  const Plan part = make_plan(problem, whole.platform());
  const PerAxis<Range> inputs = part.input_region();
  const JpegSize size{problem.input_shape[1], problem.input_shape[2]};
  const auto pixels = decode_jpeg(file, size, inputs[0], inputs[1]);
  if (pixels) part.run(pixels->view, out, options);
  return pixels.has_value();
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
  Problem problem =
      problem_of(op, direction, call.tensors(),
                 forward ? Shape{} : read_shape({name_of(op), "input_shape", input_shape}));
  if (find_tensor(call.tensors(), kSavedInput) == nullptr &&
      source.shape.size() != problem.input_shape.size())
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

std::optional<JpegFile> read_jpeg_file(nb::handle value) {
  const auto contents_of = [](nb::handle object) {
    const auto bytes = nb::borrow<nb::bytes>(object);
    return std::string_view(bytes.c_str(), bytes.size());
  };
  if (nb::isinstance<nb::bytes>(value)) return contents_of(value);
  if (!nb::isinstance<nb::str>(value)) return {};
  const nb::object path = nb::steal(PyUnicode_EncodeFSDefault(value.ptr()));
  if (!path.is_valid()) throw nb::python_error();
  return JpegPath{std::string(contents_of(path))};
}

nb::object run_together(const nb::list& calls) {
  struct ImageCall {
    const Plan& plan;
    std::optional<JpegFile> file;
    std::optional<ReadArray> image;
    ReadArray out;
    bool is_left_out = false;
  };
  std::vector<ImageCall> images;
  images.reserve(calls.size());
  const auto device_of = [](const ImageCall& call) {
    return call.image ? call.image->view.device : Device{};
  };
  for (const nb::handle call : calls) {
    const Plan& plan = nb::cast<const BoundPlan&>(call[0]).plan;
    const std::string_view subject = name_of(plan.problem().op);
    const nb::object source = call[1];
    auto file = read_jpeg_file(source);
    auto image = file ? std::nullopt : read_any_array({subject, "an image", source}, Access::read);
    auto out = read_any_array({subject, "out", nb::object(call[2])}, Access::write);
    if (!(file || image) || !out) return nb::not_implemented();
    // Found now, before the earlier images are written.
    if (image && (image->opaque || image->view.dtype != DType::uint8))
      fail<TypeError>(subject, "takes uint8 pixels, but image {} has the type {}", images.size(),
                      nb::str(nb::handle(image->element_type)).c_str());
    images.push_back({plan, std::move(file), std::move(image), std::move(*out)});
    if (device_of(images.back()) != device_of(images.front()))
      fail(subject, "image {} is on another device than image 0", images.size() - 1);
  }
  nb::list left_out;
  if (images.empty()) return left_out;

  const ReadArray& first = images.front().image ? *images.front().image : images.front().out;
  const RunOptions all{.threads = first.library->threads()};
  if (device_of(images.front()).kind == Device::Kind::cuda) {
    cuda::ImageBatch batch;
    for (const ImageCall& call : images) batch.add(call.plan, call.image->view, call.out.view);
    run_on_gpu(first, batch.workspace_bytes(), true,
               [&](const RunOptions& options) { batch.run(options); });
  } else {
    const ReleasedInterpreter released;
    const auto run_some = [&](Range some, const RunOptions& options) {
      for (ImageCall& call : std::span(images).subspan(some.begin, some.size())) {
        if (call.image) {
          call.plan.run(call.image->view, call.out.view, options);
        } else {
          call.is_left_out = !run_on_file(call.plan, *call.file, call.out.view, options);
        }
      }
    };
    // With several images for each thread, none needs to be cut up. And decoding cannot be.
    const int threads = all.threads > 0 ? all.threads : cpu::default_threads();
    const auto files = std::ranges::count_if(images, [](auto& call) { return !call.image; });
    if (std::ssize(images) < std::int64_t{2} * threads && files < 2) {
      run_some({0, std::ssize(images)}, all);
    } else {
      cpu::parallel_for(std::ssize(images), threads, all, [&](Range some) {
        const InterruptionScope between_images_only(nullptr);
        run_some(some, {.threads = 1});
      });
    }
  }
  for (std::size_t index = 0; index < images.size(); ++index) {
    finish_writing(images[index].out);
    if (images[index].is_left_out) left_out.append(index);
  }
  return left_out;
}

void advise_huge_pages(nb::handle fresh) {
  if (const auto array = read_array({"tilefold", "a result", fresh}, Access::write))
    ask_for_huge_pages(array->view);
}

void set_huge_pages(bool enabled) { huge_pages = enabled; }

}  // namespace tilefold::python
