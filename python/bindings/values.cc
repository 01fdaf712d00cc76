#include "values.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "ops/messages.h"
#include "ops/options.h"

namespace tilefold::python {

std::string Argument::complaint(std::string_view expected) const {
  const nb::str shown(nb::module_::import_("reprlib").attr("repr")(value));
  return fmt::format("{}: {} must be {}, got {}", subject, name, expected, shown.c_str());
}

std::optional<nb::tuple> items_of(nb::handle value) {
  PyObject* const object = value.ptr();
  if (PyTuple_Check(object)) return nb::borrow<nb::tuple>(value);
  if (PySequence_Check(object) == 0 || PyUnicode_Check(object) || PyBytes_Check(object)) return {};
  const Py_ssize_t length = PySequence_Size(object);
  if (length < 0) PyErr_Clear();  // An array of no axes.
  // Anything long is a mistake, such as data in the wrong position, and is not worth copying.
  if (length < 0 || length > 64) return {};
  return nb::tuple(value);
}

std::int64_t read_integer(const Argument& argument) {
  PyObject* const object = argument.value.ptr();
  int overflow = 0;
  const std::int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
  if (PyBool_Check(object) || (value == -1 && PyErr_Occurred() != nullptr)) {
    PyErr_Clear();
    throw TypeError(argument.complaint("an integer"));
  }
  if (overflow != 0 || value == kKeepSize)
    throw std::invalid_argument(argument.complaint("within 64 bits"));
  return value;
}

double read_real(const Argument& argument) {
  const double value = PyFloat_AsDouble(argument.value.ptr());
  if (PyBool_Check(argument.value.ptr()) || (value == -1 && PyErr_Occurred() != nullptr)) {
    PyErr_Clear();
    throw TypeError(argument.complaint("a number"));
  }
  return value;
}

bool read_flag(const Argument& argument) {
  PyObject* const object = argument.value.ptr();
  if (PyBool_Check(object)) return object == Py_True;
  // NumPy's booleans, and the 0 and 1 of model files.
  if (!items_of(argument.value)) {
    if (argument.value.equal(nb::int_(1))) return true;
    if (argument.value.equal(nb::int_(0))) return false;
  }
  throw TypeError(argument.complaint("True or False"));
}

std::string_view read_text(const Argument& argument) {
  Py_ssize_t length = 0;
  const char* const text = PyUnicode_AsUTF8AndSize(argument.value.ptr(), &length);
  if (text == nullptr) {
    PyErr_Clear();
    throw TypeError(argument.complaint("a string"));
  }
  return {text, static_cast<std::size_t>(length)};
}

Shape read_shape(const Argument& argument) {
  const auto items = items_of(argument.value);
  if (!items) throw TypeError(argument.complaint("a tuple of integers"));
  if (items->size() > Shape::kMaxRank)
    throw std::invalid_argument(argument.complaint("a shape of at most 5 axes"));
  Shape shape;
  for (const nb::handle item : *items) shape.push_back(read_integer(argument.with(item)));
  return shape;
}

std::size_t read_choice(const Argument& argument, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, read_text(argument));
  if (found != names.end()) return found - names.begin();
  throw std::invalid_argument(argument.complaint(fmt::format("one of {}", fmt::join(names, ", "))));
}

std::optional<Layout> read_layout(const Argument& argument) {
  if (argument.value.is_none()) return {};
  return static_cast<Layout>(read_choice(argument, names_of(Layout{})));
}

std::optional<DType> dtype_named(std::string_view name) {
  static const auto kNames = names_of(DType{});
  const auto found = std::ranges::find(kNames, name);
  if (found == kNames.end()) return {};
  return static_cast<DType>(found - kNames.begin());
}

DType read_dtype(const Argument& argument) {
  if (const auto dtype = dtype_named(read_text(argument))) return *dtype;
  const auto names = names_of(DType{});
  throw TypeError(argument.complaint(fmt::format("one of {}", fmt::join(names, ", "))));
}

nb::str to_python(std::string_view text) { return nb::str(text.data(), text.size()); }

nb::tuple to_python(const Shape& shape) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(shape.size()));
  if (!tuple.is_valid()) throw nb::python_error();
  for (int axis = 0; axis < shape.size(); ++axis)
    PyTuple_SetItem(tuple.ptr(), axis, nb::int_(shape[axis]).release().ptr());
  return tuple;
}

}  // namespace tilefold::python
