// NumPy's arrays through its C API, and CuPy's, which share its element types.
#include "arrays.h"
#include "ops/messages.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

namespace tilefold::python {
namespace {

PyArray_Descr* as_descriptor(nb::handle type) {
  return reinterpret_cast<PyArray_Descr*>(type.ptr());
}
PyArrayObject* as_array(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

nb::object own(void* new_reference) {
  if (new_reference == nullptr) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(new_reference));
}

// It comes from ml_dtypes or a package like it, so only its name tells.
bool is_bfloat16(const PyArray_Descr* type) {
  const nb::str name = nb::type_name(reinterpret_cast<PyObject*>(type->typeobj));
  return std::string_view(name.c_str()).ends_with("bfloat16");
}

std::optional<DType> known_dtype(const PyArray_Descr* type) {
  const npy_intp bytes = PyDataType_ELSIZE(type);
  if (PyTypeNum_ISUNSIGNED(type->type_num)) return dtype_of_size(bytes);
  if (PyTypeNum_ISSIGNED(type->type_num)) {
    for (const DType dtype : {DType::int8, DType::int16, DType::int32, DType::int64})
      if (size_of(dtype) == bytes) return dtype;
  }
  switch (type->type_num) {
    case NPY_FLOAT:
      return DType::float32;
    case NPY_DOUBLE:
      return DType::float64;
    case NPY_HALF:
      return DType::float16;
    case NPY_BOOL:
      return DType::boolean;
    case NPY_CFLOAT:
      return DType::complex64;
    default:
      return is_bfloat16(type) ? std::optional(DType::bfloat16) : std::nullopt;
  }
}

void set_element_type(const Argument& argument, nb::object element_type, Array& array) {
  const PyArray_Descr* const type = as_descriptor(element_type);
  std::optional<DType> dtype = known_dtype(type);
  array.opaque = !dtype;
  if (!dtype && !PyDataType_REFCHK(type)) dtype = dtype_of_size(PyDataType_ELSIZE(type));
  if (!dtype)
    fail<TypeError>(argument.subject, "{} has the type {}, which no operator takes", argument.name,
                    nb::str(nb::handle(element_type)).c_str());
  array.view.dtype = *dtype;
  array.element_type = std::move(element_type);
}

nb::object numpy_type(DType dtype) {
  PyArray_Descr* type = nullptr;
  if (PyArray_DescrConverter(to_python(name_of(dtype)).ptr(), &type) != NPY_SUCCEED)
    throw nb::python_error();
  return own(type);
}

// The type and view of a result, before it has memory.
Array describe_result(const Array& like, DType dtype, const Shape& shape, const Shape& strides) {
  Array array;
  array.library = like.library;
  array.element_type = dtype == like.view.dtype ? like.element_type : numpy_type(dtype);
  array.view = {nullptr, dtype, shape, strides, like.view.device};
  return array;
}

Shape byte_strides(const TensorView& view) {
  Shape strides;
  for (const std::int64_t stride : view.strides) strides.push_back(stride * size_of(view.dtype));
  return strides;
}

// On macOS, NumPy's integer and `int64_t` are different types of one size.
std::array<npy_intp, Shape::kMaxRank> as_numpy_integers(const Shape& shape) {
  std::array<npy_intp, Shape::kMaxRank> values{};
  for (int axis = 0; axis < shape.size(); ++axis) values[axis] = shape[axis];
  return values;
}

class Numpy : public Library {
 public:
  Array allocate(const Array& like, DType dtype, const Shape& shape,
                 const Shape& strides) const override {
    Array array = describe_result(like, dtype, shape, strides);
    array.object = own(PyArray_NewFromDescr(
        &PyArray_Type, as_descriptor(array.element_type.inc_ref()), shape.size(),
        as_numpy_integers(shape).data(), as_numpy_integers(byte_strides(array.view)).data(),
        nullptr, 0, nullptr));
    array.view.data = PyArray_DATA(as_array(array.object));
    return array;
  }
};

void* pointer_of_cupy_array(nb::handle array) {
  return PyLong_AsVoidPtr(array.attr("data").attr("ptr").ptr());
}

class Cupy : public Library {
 public:
  Array allocate(const Array& like, DType dtype, const Shape& shape,
                 const Shape& strides) const override {
    Array array = describe_result(like, dtype, shape, strides);
    array.object = nb::module_::import_("tilefold._devices")
                       .attr("empty_cupy_array")(like.object, array.element_type, to_python(shape),
                                                 to_python(byte_strides(array.view)));
    array.view.data = pointer_of_cupy_array(array.object);
    return array;
  }
};

const Numpy kNumpy;
const Cupy kCupy;

// False for a big-endian array, or a field of a packed record, whose strides split elements.
bool is_plain(PyArrayObject* array) {
  const npy_intp bytes = PyArray_ITEMSIZE(array);
  // A size that is no power of 2 is refused later.
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis)
    if (PyArray_DIM(array, axis) > 1 && (PyArray_STRIDE(array, axis) & (bytes - 1)) != 0)
      return false;
  return PyArray_ISNOTSWAPPED(array);
}

}  // namespace

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

std::optional<Array> read_numpy_array(const Argument& argument, Access access) {
  if (!PyArray_Check(argument.value.ptr())) return {};
  if (!PyArray_CheckExact(argument.value.ptr()) && nb::hasattr(argument.value, "_mask"))
    fail<TypeError>(argument.subject, "{} is a masked array; pass its `filled(value)`",
                    argument.name);
  PyArrayObject* raw = as_array(argument.value);
  if (access == Access::write && !PyArray_ISWRITEABLE(raw))
    fail(argument.subject, "{} is read-only", argument.name);
  if (PyArray_NDIM(raw) > Shape::kMaxRank)
    fail(argument.subject, "{} has {} axes, but the most is 5", argument.name, PyArray_NDIM(raw));

  Array array;
  array.library = &kNumpy;
  array.object = nb::borrow(argument.value);
  set_element_type(argument, nb::borrow(reinterpret_cast<PyObject*>(PyArray_DESCR(raw))), array);
  if (!is_plain(raw)) {
    array.element_type = array.element_type.attr("newbyteorder")("=");
    array.original = array.object;
    array.object = array.original.attr("astype")(array.element_type);
    raw = as_array(array.object);
  }
  array.view.data = PyArray_DATA(raw);
  for (int axis = 0; axis < PyArray_NDIM(raw); ++axis) {
    array.view.shape.push_back(PyArray_DIM(raw, axis));
    array.view.strides.push_back(PyArray_STRIDE(raw, axis) / PyArray_ITEMSIZE(raw));
  }
  return array;
}

std::optional<Array> read_cupy_array(const Argument& argument) {
  const nb::handle cupy = imported_module("cupy");
  const nb::handle value = argument.value;
  if (!cupy.is_valid() || !nb::isinstance(value, cupy.attr("ndarray"))) return {};

  Array array;
  array.library = &kCupy;
  array.object = nb::borrow(value);
  set_element_type(argument, value.attr("dtype"), array);
  array.view.data = pointer_of_cupy_array(value);
  array.view.device = {Device::Kind::cuda, nb::cast<int>(value.attr("device").attr("id"))};
  array.view.shape = read_shape(argument.with(nb::getattr(value, "shape")));
  const int bytes = size_of(array.view.dtype);
  for (const std::int64_t stride : read_shape(argument.with(nb::getattr(value, "strides")))) {
    if (stride % bytes != 0)
      fail(argument.subject, "{} has strides that split its elements; pass a copy", argument.name);
    array.view.strides.push_back(stride / bytes);
  }
  return array;
}

}  // namespace tilefold::python
