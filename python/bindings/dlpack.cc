#include "dlpack.h"

#include <nanobind/ndarray.h>

#include <vector>

#include "ops/messages.h"

namespace tilefold::python {
namespace {

using nb::literals::operator""_a;
using Code = nb::dlpack::dtype_code;

// `numpy.from_dlpack` would refuse bfloat16, so that crosses as its bits and gets its name back.
template <class... ReadOnly>
nb::object to_numpy(const nb::ndarray<ReadOnly...>& array) {
  using Imported = nb::ndarray<ReadOnly...>;
  const nb::capsule owner(new Imported(array),
                          [](void* kept) noexcept { delete static_cast<Imported*>(kept); });
  const std::vector<std::size_t> shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  const bool bfloat16 = static_cast<Code>(array.dtype().code) == Code::Bfloat;
  nb::object view = nb::ndarray<nb::numpy, ReadOnly...>(
                        array.data(), shape.size(), shape.data(), owner, array.stride_ptr(),
                        bfloat16 ? nb::dtype<std::uint16_t>() : array.dtype())
                        .cast();
  return bfloat16 ? view.attr("view")(nb::module_::import_("ml_dtypes").attr("bfloat16")) : view;
}

template <class... ReadOnly>
nb::object import_as(const Argument& argument) {
  nb::ndarray<ReadOnly...> array;
  if (!nb::try_cast(argument.value, array, false)) {
    argument.value.attr("__dlpack__")();  // Raises the exporter's own reason, if it has one.
    fail(argument.subject, "{} is read-only, or exports no valid array", argument.name);
  }
  const int device = array.device_type();
  if (device == nb::device::cuda_managed::value) {
    fail<TypeError>(
        argument.subject,
        "{} is in CUDA's managed memory; pass it as a CuPy array, or copy it to the device",
        argument.name);
  }
  if (device == nb::device::cuda::value) {
    return nb::module_::import_("tilefold._devices")
        .attr("import_array")(argument.value, array.device_id());
  }
  if (device != nb::device::cpu::value && device != nb::device::cuda_host::value) {
    fail<TypeError>(argument.subject,
                    "{} must be on the CPU or a CUDA device, but has DLPack's device type {}",
                    argument.name, device);
  }
  if (static_cast<Code>(array.dtype().code) > Code::Bool || array.dtype().lanes != 1) {
    fail<TypeError>(argument.subject, "{} has a type that NumPy lacks (DLPack's code {})",
                    argument.name, array.dtype().code);
  }
  return to_numpy(array);
}

// Only a versioned DLPack export can say that it is read-only, and JAX's has no version. The buffer
// protocol says so for arrays on the CPU, if it knows their type.
bool is_immutable(nb::handle array) {
  const nb::handle jax = imported_module("jax");
  if (jax.is_valid() && nb::isinstance(array, jax.attr("Array"))) return true;
  if (PyObject_CheckBuffer(array.ptr()) == 0) return false;
  Py_buffer buffer{};
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_FULL_RO) != 0) {
    PyErr_Clear();
    return false;
  }
  const bool read_only = buffer.readonly != 0;
  PyBuffer_Release(&buffer);
  return read_only;
}

}  // namespace

bool is_foreign_array(nb::handle value) {
  if (!nb::hasattr(value.type(), "__dlpack__")) return false;
  const nb::handle torch = imported_module("torch");
  return !torch.is_valid() || !nb::isinstance(value, torch.attr("Tensor"));
}

nb::object import_foreign_array(const Argument& argument, Access access) {
  if (access != Access::write) return import_as<nb::ro>(argument);
  if (is_immutable(argument.value)) {
    fail(argument.subject, "{} is immutable or read-only; leave it out to get a new array",
         argument.name);
  }
  return import_as<>(argument);
}

nb::object export_like(nb::handle source, nb::object result) {
  if (!nb::hasattr(source, "__array_namespace__")) return result;
  const nb::object library = source.attr("__array_namespace__")();
  // On the CPU, `asarray` also takes the bfloat16 that NumPy cannot export.
  if (!nb::hasattr(result, "__array_interface__")) return library.attr("from_dlpack")(result);
  if (!nb::hasattr(source, "device")) return library.attr("asarray")(result);
  return library.attr("asarray")(result, "device"_a = source.attr("device"));
}

}  // namespace tilefold::python
