// tilefold._core, the private module under the Python package. `make format` writes its
// stub, _core.pyi.
#include <nanobind/nanobind.h>

#include <exception>
#include <new>
#include <type_traits>
#include <variant>
#include <vector>

#include "arrays.h"
#include "call.h"
#include "cuda/runtime.h"
#include "floor.h"
#include "interpreter.h"
#include "operators.h"
#include "ops/options.h"
#include "ops/work.h"

namespace tilefold::python {
namespace {

using nb::literals::operator""_a;

// nanobind takes a bare variant for a union of Python types, not for a class.
struct BoundOperator {
  Operator op;
};

// Any value, None included, so that the errors are ours rather than nanobind's.
auto any(const char* name) { return nb::arg(name).none(); }
auto any_or_none(const char* name) { return nb::arg(name).none() = nb::none(); }

void translate_exception(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const TypeError& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  } catch (const std::bad_alloc&) {
    PyErr_SetString(PyExc_MemoryError, "tilefold cannot allocate its tables or scratch");
  }
}

nb::dict to_dict(const std::vector<Fact>& facts) {
  const auto convert = []<class Value>(const Value& value) -> nb::object {
    if constexpr (std::is_same_v<Value, std::monostate>) {
      return nb::none();
    } else if constexpr (std::is_same_v<Value, std::string>) {
      return to_python(value);
    } else if constexpr (std::is_arithmetic_v<Value>) {
      return nb::cast(value);
    } else {
      nb::list items;
      for (const std::int64_t item : value) items.append(item);
      return items;
    }
  };
  nb::dict values;
  for (const Fact& fact : facts) values[to_python(fact.name)] = std::visit(convert, fact.value);
  return values;
}

Fact::Value read_figure(const Argument& argument) {
  const nb::handle value = argument.value;
  if (value.is_none()) return std::monostate{};
  if (nb::isinstance<nb::bool_>(value)) return read_flag(argument);
  if (nb::isinstance<nb::str>(value)) return std::string(read_text(argument));
  if (PyIndex_Check(value.ptr()) != 0) return read_integer(argument);
  return read_real(argument);
}

PerAxis<Range> read_region(const Argument& argument) {
  PerAxis<Range> region;
  if (argument.value.is_none()) return region;
  for (const nb::handle range : argument.value) {
    const Shape ends = read_shape(argument.with(range));
    if (ends.size() != 2) throw std::invalid_argument(argument.complaint("pairs (begin, end)"));
    region.push_back({ends[0], ends[1]});
  }
  return region;
}

void define_operator(nb::module_& module) {
  // For each operator, the kind of each argument, in its function's order: see `kind_of`.
  module.attr("OPTIONS") = option_kinds();
  // For the operators that take a weight: "inputs_first" or "outputs_first".
  module.attr("WEIGHT_ORDERS") = weight_orders();

  nb::class_<BoundOperator>(module, "Operator",
                            "An operator with its options. Immutable and picklable.")
      .def_prop_ro("name", [](const BoundOperator& self) { return to_python(name_of(self.op)); })
      .def_prop_ro("arguments", [](const BoundOperator& self) { return arguments_of(self.op); })
      .def_prop_ro("extensions", [](const BoundOperator& self) { return extensions_of(self.op); })
      .def(
          "extended",
          [](const BoundOperator& self, const nb::kwargs& extensions) {
            return BoundOperator{extended(self.op, extensions)};
          },
          "A copy with the extensions of src/ops/options.h. `onnx` takes a dict of its own.")
      .def("__getstate__",
           [](const BoundOperator& self) {
             return nb::make_tuple(to_python(name_of(self.op)), arguments_of(self.op),
                                   extensions_of(self.op));
           })
      .def("__setstate__", [](BoundOperator& self, const nb::tuple& state) {
        const std::string_view name = read_text({"pickle", "operator", state[0]});
        const Operator op = read_operator(name, nb::tuple(), nb::cast<nb::dict>(state[1]));
        new (&self) BoundOperator{extended(op, nb::cast<nb::dict>(state[2]))};
      });

  module.def(
      "operator",
      [](nb::handle name, const nb::args& positional, const nb::kwargs& named) {
        return BoundOperator{
            read_operator(read_text({"plan", "the operator", name}), positional, named)};
      },
      nb::arg().none(), "positional"_a, "named"_a,
      "Takes the arguments that follow the arrays in the public function. None means the default.");

  module.def(
      "run",
      [](const BoundOperator& bound, nb::handle source, nb::handle channel_axis, nb::handle out,
         nb::handle input_shape, nb::handle indices, nb::handle weight, nb::handle bias,
         nb::handle layout, bool below_autograd, nb::handle needs, const nb::kwargs& others) {
        return surviving_exit([&] {
          return run(bound.op, input_shape, channel_axis,
                     {source, indices, weight, bias, others, out, needs, layout, below_autograd});
        });
      },
      "operator"_a, any("source"), any_or_none("channel_axis"), any_or_none("out"),
      any_or_none("input_shape"), any_or_none("indices"), any_or_none("weight"),
      any_or_none("bias"), any_or_none("layout"), "below_autograd"_a = false, any_or_none("needs"),
      "operands"_a,
      "Plans and runs: backward if there is an `input_shape`. `layout` is that of a fresh "
      "result.\n\n"
      "`operands` are any others that the plan lists, and `needs` has a flag for each of its "
      "results.\n"
      "Returns the result, a tuple of several, or NotImplemented if an array cannot be read "
      "directly,\n"
      "in which case nothing was done. A PyTorch kernel passes `below_autograd` to read tensors "
      "that\n"
      "need a gradient.");

  module.def(
      "gradients",
      [](const BoundOperator& bound, nb::handle grad, nb::handle x, nb::handle weight,
         nb::handle needs, nb::handle channel_axis, nb::handle out, nb::handle layout,
         bool below_autograd) {
        return surviving_exit([&] {
          nb::dict others;
          others["saved_input"] = x;
          return run(
              bound.op, nb::tuple(), channel_axis,
              {grad, nb::none(), weight, nb::none(), others, out, needs, layout, below_autograd});
        });
      },
      "operator"_a, any("grad"), any("x"), any("weight"), any("needs"), any_or_none("channel_axis"),
      any_or_none("out"), any_or_none("layout"), "below_autograd"_a = false);
}

void define_platform(nb::module_& module) {
  nb::class_<Platform>(module, "Platform")
      .def(
          "__init__",
          [](Platform* self, nb::handle name, const nb::dict& figures) {
            std::vector<Fact> overrides;
            for (const auto [key, value] : figures) {
              const std::string_view figure = read_text({"Platform", "a figure's name", key});
              overrides.push_back({std::string(figure), read_figure({"Platform", figure, value})});
            }
            new (self) Platform(read_text({"Platform", "name", name}), overrides);
          },
          any("name"), "figures"_a)
      .def_prop_ro("figures", [](const Platform& self) { return to_dict(self.figures()); });
}

void construct_plan(BoundPlan* self, const BoundOperator& bound, nb::handle input_shape,
                    nb::handle dtype, nb::handle layout, nb::handle backward,
                    const Platform* platform, nb::handle template_name, nb::handle weight_shape,
                    nb::handle channel_axis, nb::handle output_region) {
  const std::string_view subject = name_of(bound.op);
  Problem problem{.op = bound.op,
                  .input_shape = read_shape({subject, "input_shape", input_shape}),
                  .dtype = read_dtype({subject, "dtype", dtype}),
                  .direction = read_flag({subject, "backward", backward}) ? Direction::backward
                                                                          : Direction::forward,
                  .output_region = read_region({subject, "output_region", output_region})};
  if (!weight_shape.is_none())
    problem.weight_shape = read_shape({subject, "weight_shape", weight_shape});
  new (self) BoundPlan(
      bind_plan(problem, read_layout({subject, "layout", layout}), channel_axis,
                platform != nullptr ? *platform : Platform(),
                template_name.is_none() ? "" : read_text({subject, "template", template_name})));
}

nb::dict problem_to_dict(const BoundPlan& self) {
  const Problem& problem = self.plan.problem();
  nb::dict values;
  values["operator"] = to_python(name_of(problem.op));
  values["input_shape"] = to_python(self.axes.to_caller(problem.input_shape));
  values["dtype"] = to_python(name_of(problem.dtype));
  values["layout"] = to_python(names_of(Layout{})[static_cast<std::size_t>(problem.layout)]);
  values["backward"] = problem.direction == Direction::backward;
  if (self.axes.channels_listed_last()) values["channel_axis"] = -1;
  if (!problem.weight_shape.empty()) values["weight_shape"] = to_python(problem.weight_shape);
  // An operator's own `dtype` is that of its result, and the name is taken.
  for (const auto [name, value] : arguments_of(problem.op))
    values[name.equal(nb::str("dtype")) ? nb::str("output_dtype") : nb::str(name)] = value;
  return values;
}

void define_plan(nb::module_& module) {
  const nb::class_<PackedWeight> packed_weight(
      module, "PackedWeight",
      "A copy of a convolution's weight, in the order that one plan reads.");

  nb::class_<BoundPlan>(module, "Plan")
      .def("__init__", construct_plan, "operator"_a, any("input_shape"), any("dtype"),
           any_or_none("layout"), any("backward") = false, any_or_none("platform"),
           any_or_none("template"), any_or_none("weight_shape"), any_or_none("channel_axis"),
           any_or_none("output_region"),
           "With `output_region`, a (begin, end) on each spatial axis, plans only that part. `run` "
           "then\ntakes the part `input_region` of the input.")
      .def(
          "run",
          [](const BoundPlan& self, nb::handle source, nb::handle out, nb::handle indices,
             nb::handle weight, nb::handle bias, nb::handle layout, bool below_autograd,
             nb::handle needs, const nb::kwargs& others) {
            return surviving_exit([&] {
              return run(self, {source, indices, weight, bias, others, out, needs, layout,
                                below_autograd});
            });
          },
          any("source"), any_or_none("out"), any_or_none("indices"), any_or_none("weight"),
          any_or_none("bias"), any_or_none("layout"), "below_autograd"_a = false,
          any_or_none("needs"), "operands"_a)
      .def(
          "pack_weight",
          [](const BoundPlan& self, nb::handle weight) {
            return surviving_exit([&] { return pack_weight(self, weight); });
          },
          any("weight"))
      .def("explain", [](const BoundPlan& self) { return to_python(self.plan.explain()); })
      .def_prop_ro("operator",
                   [](const BoundPlan& self) { return BoundOperator{self.plan.problem().op}; })
      .def_prop_ro("problem", problem_to_dict)
      .def_prop_ro("template",
                   [](const BoundPlan& self) { return to_python(self.plan.template_name()); })
      .def_prop_ro("tuned", [](const BoundPlan& self) { return self.plan.is_tuned(); })
      .def_prop_ro("facts", [](const BoundPlan& self) { return to_dict(self.plan.facts()); })
      .def_prop_ro("refusals",
                   [](const BoundPlan& self) {
                     nb::dict reasons;
                     for (const Refusal& refusal : self.plan.refusals())
                       reasons[to_python(refusal.template_name)] = to_python(refusal.reason);
                     return reasons;
                   })
      .def_prop_ro("input_shape",
                   [](const BoundPlan& self) {
                     return to_python(self.axes.to_caller(self.plan.input_shape()));
                   })
      .def_prop_ro("output_shape",
                   [](const BoundPlan& self) {
                     return to_python(self.axes.to_caller(self.plan.output_shape()));
                   })
      .def_prop_ro(
          "output_dtype",
          [](const BoundPlan& self) { return to_python(name_of(self.plan.output_dtype())); })
      .def_prop_ro("input_region", [](const BoundPlan& self) {
        const PerAxis<Range> region = self.plan.input_region();
        nb::list ranges;
        for (int axis = 0; axis < self.axes.spatial(); ++axis)
          ranges.append(nb::make_tuple(region[axis].begin, region[axis].end));
        return nb::tuple(ranges);
      });
}

void define_images(nb::module_& module) {
  module.def("advise_huge_pages", advise_huge_pages);
  module.def(
      "run_together",
      [](const nb::list& calls) { return surviving_exit([&] { return run_together(calls); }); },
      "Runs each (plan, image, out), where an image may be a JPEG's path or bytes. Returns the "
      "indices\nof the files that gave no pixels, or NotImplemented if some array cannot be read "
      "directly.");
  module.def(
      "jpeg_size",
      [](nb::handle value) {
        const JpegFile file = read_jpeg_file(value).value();
        const auto size = [&] {
          const ReleasedInterpreter released;
          return read_jpeg_size(file);
        }();
        return size ? nb::object(nb::make_tuple((*size)[0], (*size)[1])) : nb::none();
      },
      "file"_a, nb::sig("def jpeg_size(file: str | bytes) -> tuple[int, int] | None"),
      "The height and width, or None unless it is a plain JPEG with a sound header.");
}

void define_settings(nb::module_& module) {
  module.def("set_huge_pages", set_huge_pages, "enabled"_a);
  module.def("clear_cache", clear_cache);
  module.def(
      "set_cache_limit",
      [](nb::handle limit) {
        return set_cache_limit(read_integer({"set_cache_limit", "the limit", limit}));
      },
      any("limit"));
}

}  // namespace
}  // namespace tilefold::python

NB_MODULE(_core, module) {
  using namespace tilefold::python;  // NOLINT(google-build-using-namespace)
  import_numpy();
  // Plans that a program still holds at exit, as PyTorch's saved objects often are, are no fault.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_exception);
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(prepare_for_exit));
  define_operator(module);
  define_platform(module);
  define_plan(module);
  define_images(module);
  define_memory_traffic(module);
  define_settings(module);
  module.def("require_cuda_device", [](const char* operator_name, int index) {
    tilefold::cuda::require_device(operator_name, index);
  });
  module.attr("__version__") = TILEFOLD_VERSION;
}
