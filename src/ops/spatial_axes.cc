// How many of a tensor's axes are spatial. Any argument may tell, and all that do must agree.
#include <initializer_list>

#include "ops/messages.h"
#include "ops/work.h"

namespace tilefold {
namespace {

// `axes` is 0 if the argument does not tell.
struct AxisHint {
  std::string_view argument;
  int axes;
};

int agreed_axes(const Problem& problem, std::initializer_list<AxisHint> hints) {
  const Shape& shape = problem.input_shape;
  AxisHint found{"", 0};
  for (const AxisHint& hint : hints) {
    if (hint.axes == 0) continue;
    if (found.axes != 0 && found.axes != hint.axes) {
      fail(name_of(problem.op), "{} is for {} spatial axes, but {} is for {}; they must agree",
           found.argument, found.axes, hint.argument, hint.axes);
    }
    found = hint;
  }
  if (found.axes == 0) {
    if (shape.size() >= 4) return shape.size() - 2;
    fail(name_of(problem.op),
         "cannot tell which axes of input {} are spatial; give {} as a tuple, with a value for "
         "each spatial axis",
         to_string(shape), hints.begin()->argument);
  }
  if (shape.size() < found.axes || shape.size() > found.axes + 2) {
    fail(name_of(problem.op),
         "{} is for {} spatial axes, so the input needs {} to {} axes, but is {}", found.argument,
         found.axes, found.axes, found.axes + 2, to_string(shape));
  }
  return found.axes;
}

template <class Pool>
int axes_of(const Pool& pool, const Problem& problem) {
  if constexpr (requires { pool.output_size; }) {
    return agreed_axes(problem, {{"output_size", pool.output_size.axes()}});
  } else {
    return agreed_axes(problem, {{"kernel_size", pool.kernel_size.axes()},
                                 {"stride", pool.stride.axes()},
                                 {"padding", pool.padding.axes()},
                                 {"padding", pool.padding_after.axes()},
                                 {"dilation", pool.dilation.axes()}});
  }
}

int axes_named_by(Mode mode) {
  if (mode == Mode::bilinear || mode == Mode::bicubic) return 2;
  return mode == Mode::trilinear || mode == Mode::tricubic ? 3 : 0;
}

int axes_of(const Interpolate& resize, const Problem& problem) {
  return agreed_axes(
      problem, {resize.scale_factor.given() ? AxisHint{"scale_factor", resize.scale_factor.axes()}
                                            : AxisHint{"size", resize.size.axes()},
                {"mode", axes_named_by(resize.mode)},
                {"roi", resize.onnx ? resize.onnx->roi_start.axes() : 0},
                {"roi", resize.onnx ? resize.onnx->roi_end.axes() : 0}});
}

int axes_of(const ConvTranspose& convolution, const Problem& problem) {
  const Shape& weight = problem.weight_shape;
  if (weight.size() < 3) {
    fail(name_of(problem.op),
         "weight {} needs 3 to 5 axes: (input channels, output channels / groups, kernel...)",
         to_string(weight));
  }
  return agreed_axes(problem, {{"weight", weight.size() - 2},
                               {"stride", convolution.stride.axes()},
                               {"padding", convolution.padding.axes()},
                               {"padding", convolution.padding_after.axes()},
                               {"output_padding", convolution.output_padding.axes()},
                               {"dilation", convolution.dilation.axes()},
                               {"output_size", convolution.output_size.axes()}});
}

}  // namespace

int spatial_axes_of(const Problem& problem) {
  return std::visit([&](const auto& op) { return axes_of(op, problem); }, problem.op);
}

}  // namespace tilefold
