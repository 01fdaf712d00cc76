// PyTorch's tensors through their Python attributes, so that one build serves every version.
#include <utility>
#include <vector>

#include "arrays.h"
#include "cpu/engine/openmp.h"
#include "ops/messages.h"

namespace tilefold::python {
namespace {

using nb::literals::operator""_a;

// Interned, so that a look-up need not hash it.
nb::handle name(const char* text) { return PyUnicode_InternFromString(text); }

bool is_true(const nb::object& value) { return value.ptr() == Py_True; }

// False for symbolic sizes, and for the tensors that stand for sizes while tracing.
bool read_sizes(const nb::object& sizes, Shape& shape) {
  for (const nb::handle size : nb::borrow<nb::tuple>(sizes)) {
    if (!PyLong_CheckExact(size.ptr())) return false;
    shape.push_back(PyLong_AsLongLong(size.ptr()));
  }
  return true;
}

class Torch : public Library {
 public:
  explicit Torch(nb::handle torch)
      : tensor_type_(torch.attr("Tensor")),
        int64_(torch.attr("int64")),
        get_num_threads_(torch.attr("get_num_threads")),
        is_grad_enabled_(torch.attr("is_grad_enabled")),
        forward_ad_(nb::module_::import_("torch.autograd.forward_ad")),
        increment_version_(torch.attr("autograd").attr("graph").attr("increment_version")),
        // Inductor's allocator skips the dispatcher, and takes a third of the time of `empty`.
        empty_on_cpu_(nb::getattr(torch.attr("_C").attr("_dynamo").attr("guards"),
                                  "_empty_strided_cpu", nb::none())) {
    for (const nb::handle value : nb::dict(torch.attr("__dict__")).values()) {
      if (!value.type().is(int64_.type())) continue;
      const nb::str text(value);
      const auto dtype = dtype_named(std::string_view(text.c_str()).substr(sizeof "torch"));
      if (dtype) dtypes_.emplace_back(value, *dtype);
    }
  }

  // Null until the program imports PyTorch. Never destroyed, as Python may be gone by then.
  static const Torch* instance() {
    static const Torch* torch = nullptr;
    if (torch == nullptr && imported_module("torch").is_valid())
      torch = new Torch(nb::module_::import_("torch"));
    return torch;
  }

  std::optional<Array> read(const Argument& argument, Access access) const {
    if (!is_plain_tensor(argument.value)) return {};
    if (access != Access::read_below_autograd && needs_gradient(argument.value)) return {};
    Array array;
    array.library = this;
    array.object = nb::borrow(argument.value);
    if (!read_device(array) || !read_element_type(argument, array)) return {};
    if (!read_memory(argument, array)) return {};

    bool has_elements = true;
    for (const std::int64_t extent : array.view.shape) has_elements &= extent != 0;
    const bool lacks_memory = has_elements && array.view.data == nullptr;
    if (lacks_memory &&
        (access == Access::write || !is_true(array.object.attr("_is_zerotensor")())))
      return {};
    const bool is_complex = array.opaque || array.view.dtype == DType::complex64;
    if (lacks_memory || is_true(array.object.attr(is_neg_)()) ||
        (is_complex && is_true(array.object.attr("is_conj")()))) {
      array.original = array.object;
      array.object = array.original.attr("clone")();
      if (!read_memory(argument, array)) return {};
    }
    return array;
  }

  Array allocate(const Array& like, DType dtype, const Shape& shape,
                 const Shape& strides) const override {
    Array array;
    array.library = this;
    array.element_type = dtype == like.view.dtype ? like.element_type : type_of(dtype);
    const bool on_cpu = like.view.device.kind == Device::Kind::cpu;
    try {
      array.object =
          on_cpu && !empty_on_cpu_.is_none()
              ? empty_on_cpu_(to_python(shape), to_python(strides), array.element_type)
              : like.object.attr("new_empty_strided")(to_python(shape), to_python(strides),
                                                      "dtype"_a = array.element_type);
    } catch (nb::python_error& error) {
      // On a GPU, programs expect to catch PyTorch's own OutOfMemoryError.
      if (!on_cpu || !error.matches(PyExc_RuntimeError)) throw;
      nb::raise_from(error, PyExc_MemoryError, "cannot allocate a result of %s",
                     to_string(shape).c_str());
    }
    array.view = {pointer_of(array.object), dtype, shape, strides, like.view.device};
    return array;
  }

  // Lets autograd notice that a tensor it has saved was overwritten.
  void finish_writing(const Array& array) const override { increment_version_(array.object); }

  int threads() const override { return nb::cast<int>(get_num_threads_()); }

 private:
  // A subclass that handles operators itself (fake, distributed) has no memory that we could read.
  bool is_plain_tensor(nb::handle value) const {
    if (value.type().is(tensor_type_)) return true;
    return nb::isinstance(value, tensor_type_) &&
           nb::getattr(value.type(), torch_dispatch_)
               .is(nb::getattr(tensor_type_, torch_dispatch_));
  }

  bool needs_gradient(nb::handle tensor) const {
    if (is_true(tensor.attr(requires_grad_)) && is_true(is_grad_enabled_())) return true;
    return nb::cast<int>(forward_ad_.attr(current_level_)) >= 0 &&
           !forward_ad_.attr("unpack_dual")(tensor).attr("tangent").is_none();
  }

  bool read_device(Array& array) const {
    if (is_true(array.object.attr(is_cpu_))) return true;
    if (!is_true(array.object.attr("is_cuda"))) return false;
    array.view.device = {Device::Kind::cuda, nb::cast<int>(array.object.attr("get_device")())};
    return true;
  }

  bool read_element_type(const Argument& argument, Array& array) const {
    array.element_type = array.object.attr(dtype_);
    for (const auto& [type, dtype] : dtypes_) {
      if (!type.is(array.element_type)) continue;
      array.view.dtype = dtype;
      return true;
    }
    if (is_true(array.object.attr("is_quantized"))) return false;
    const auto dtype = dtype_of_size(nb::cast<std::int64_t>(array.object.attr("element_size")()));
    if (!dtype)
      fail<TypeError>(argument.subject, "{} has the type {}, which no operator takes",
                      argument.name, nb::str(nb::handle(array.element_type)).c_str());
    array.view.dtype = *dtype;
    array.opaque = true;
    return true;
  }

  nb::object type_of(DType wanted) const {
    for (const auto& [type, dtype] : dtypes_)
      if (dtype == wanted) return nb::borrow(type);
    fail<TypeError>("allocate", "this version of PyTorch has no type {}", name_of(wanted));
  }

  void* pointer_of(nb::handle tensor) const {
    return PyLong_AsVoidPtr(tensor.attr(data_ptr_)().ptr());
  }

  // False for sparse, nested and oneDNN tensors, and for the wrappers of `torch.func`.
  bool read_memory(const Argument& argument, Array& array) const {
    array.view.shape = array.view.strides = {};
    try {
      array.view.data = pointer_of(array.object);
      const nb::object shape = array.object.attr(shape_);
      if (nb::len(shape) > Shape::kMaxRank)
        fail(argument.subject, "{} has {} axes, but the most is 5", argument.name, nb::len(shape));
      return read_sizes(shape, array.view.shape) &&
             read_sizes(array.object.attr(stride_)(), array.view.strides);
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_RuntimeError)) throw;
      return false;
    }
  }

  nb::object tensor_type_;
  nb::object int64_;
  nb::object get_num_threads_;
  nb::object is_grad_enabled_;
  nb::object forward_ad_;
  nb::object increment_version_;
  nb::object empty_on_cpu_;
  std::vector<std::pair<nb::handle, DType>> dtypes_;

  nb::handle current_level_ = name("_current_level");
  nb::handle data_ptr_ = name("data_ptr");
  nb::handle dtype_ = name("dtype");
  nb::handle is_cpu_ = name("is_cpu");
  nb::handle is_neg_ = name("is_neg");
  nb::handle requires_grad_ = name("requires_grad");
  nb::handle shape_ = name("shape");
  nb::handle stride_ = name("stride");
  nb::handle torch_dispatch_ = name("__torch_dispatch__");
};

}  // namespace

// PyTorch always opens a whole team. A smaller one of ours in between would end the other threads,
// for PyTorch to start them again.
int Library::threads() const {
  static const nb::handle kTorch = name("torch");
  return PyDict_Contains(PyImport_GetModuleDict(), kTorch.ptr()) == 1 ? cpu::openmp_team_size() : 0;
}

std::optional<Array> read_torch_tensor(const Argument& argument, Access access) {
  const Torch* const torch = Torch::instance();
  return torch == nullptr ? std::nullopt : torch->read(argument, access);
}

}  // namespace tilefold::python
