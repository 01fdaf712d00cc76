// The benchmarks' memory floor: reading and writing buffers once, with no work in between.
#pragma once

#include <nanobind/nanobind.h>

namespace tilefold::python {

void define_memory_traffic(nanobind::module_& module);

}  // namespace tilefold::python
