// One call from Python: read the arrays, find the plan, allocate the results, and run.
#pragma once

#include <optional>

#include "axes.h"
#include "jpeg.h"
#include "values.h"

namespace tilefold::python {

// As the caller gave them. Absent ones are None.
struct CallArguments {
  nb::handle source;  // The input, or backward the gradient.
  nb::handle indices;
  nb::handle weight;  // An array, or for a plan a `PackedWeight`.
  nb::handle bias;
  nb::handle others;  // A dict of any other operands, by their names in the plan's list.
  nb::handle out;     // An array for the first result, or a tuple with an array or None for each.
  nb::handle needs;   // A flag for each result. By default, only "output" and those not optional.
  nb::handle layout;  // Of fresh results, in place of the source's.
  // The caller is a PyTorch kernel, so autograd has already seen to the gradients.
  bool below_autograd = false;
};

// A plan, and how its caller lists the axes.
struct BoundPlan {
  Plan plan;
  Axes axes;
};

// These return the result, a tuple of several, or NotImplemented if some array is not one that
// can be read directly. An `input_shape` other than None asks for the backward pass.
nb::object run(const Operator& op, nb::handle input_shape, nb::handle channel_axis,
               const CallArguments& arguments);
nb::object run(const BoundPlan& bound, const CallArguments& arguments);

nb::object pack_weight(const BoundPlan& bound, nb::handle weight);

// `problem` lists the axes as the caller does. No `layout` means that order in memory too.
BoundPlan bind_plan(Problem problem, std::optional<Layout> layout, nb::handle channel_axis,
                    const Platform& platform, std::string_view template_name);

// Runs each (plan, image, out) of a batch of photographs, which share the threads. An image may be
// a JPEG file. Returns the list of the calls that were left out because theirs gave no pixels.
nb::object run_together(const nb::list& calls);
// Nothing unless the value is a path as `str`, or contents as `bytes`.
std::optional<JpegFile> read_jpeg_file(nb::handle value);
// For a fresh result that Python has allocated.
void advise_huge_pages(nb::handle fresh);

// Whether to ask the kernel to back large fresh results with huge pages.
void set_huge_pages(bool enabled);

}  // namespace tilefold::python
