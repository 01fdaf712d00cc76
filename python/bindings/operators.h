// Operators from Python arguments, and back.
//
// An operator's *arguments* are those of its public function. Its *extensions* are the further
// options of the C++ struct, which ONNX needs. None leaves any of them at its default.
#pragma once

#include <string_view>

#include "values.h"

namespace tilefold::python {

Operator read_operator(std::string_view name, const nb::tuple& positional, const nb::dict& named);
Operator extended(Operator op, const nb::dict& extensions);

nb::dict arguments_of(Operator op);
nb::dict extensions_of(Operator op);

}  // namespace tilefold::python
