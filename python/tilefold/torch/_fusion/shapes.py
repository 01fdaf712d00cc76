"""Keeps a graph that runs call by call from being tied to sizes for no reason.

To describe a result, PyTorch's fake kernels ask whether the batch is 1, or whether a view needs a
copy. Dynamo makes each answer a condition of the graph, and captures again when one changes. But
those answers choose only a library or the strides, which the real call chooses anew.

So for the calls below, whose result's shape is one formula for all sizes, the answers are
dropped and the formula is used. Other calls, and the model's own branches, keep their conditions.
"""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_aggregate, map_arg

from tilefold import _torch_private as private
from tilefold.torch import _sizes
from tilefold.torch._fusion import nodes, resizes
from tilefold.torch._fusion.nodes import name_of, operand_of, value_of
from tilefold.torch._operators import autograd
from tilefold.torch._sizes import Length, Options

_KEEPS_SHAPE = re.compile(
    rf"({nodes.ACTIVATIONS})_?|(batch|group|instance|layer|rms)_norm|(log_)?softmax|dropout(\dd)?"
    "|contiguous|clone|roll"
)
_checked_forms: set[str] = set()


def create_symbol(
    create: Callable[..., Any], environment: Any, value: Any, *rest: Any, **named: Any
) -> Any:
    """Keeps a length of 0 out of the graphs for other lengths.

    Where sizes of 1 vary, PyTorch lets a symbol stand for 0 too, but reasons that it is positive.
    So `if len(boxes):` would hold for no boxes.
    """
    if not (named.get("do_not_specialize_zero_one") and named.get("positive", True)):
        return create(environment, value, *rest, **named)
    symbol = create(
        environment, value, *rest, **{**named, "do_not_specialize_zero_one": value != 0}
    )
    if (bounds := environment.var_to_range.get(symbol)) is not None and bounds.lower == 0:
        environment.var_to_range[symbol] = type(bounds)(1, bounds.upper)
    return symbol


def run_fake_node(run: Callable[..., Any], tracer: Any, node: Node, *rest: Any) -> Any:
    """`run` is the function with which Dynamo runs a node on fake tensors."""
    x = value_of(operand_of(node))
    plainly, name = partial(run, tracer, node, *rest), name_of(node)
    if not isinstance(x, Tensor) or nodes.has_subclass(node) or private.is_transformed(x):
        return plainly()
    if _starts_on_tangled_sizes(node, x):
        raise private.Unsupported("a strided convolution's size was rounded from floats twice")
    if name in ("squeeze", "squeeze_") and x.ndim:
        return _squeezed(node, x)
    if name == "gt" and len(node.args) == 2 and nodes.is_number(node.args[1]):
        return x.new_empty_strided(x.shape, _strides_like(x, x.shape), dtype=torch.bool)
    # After an error the call runs again, so that the graph is tied to what made it fail.
    with contextlib.suppress(Exception):
        if (shape := _shape_of(node, x)) is not None:
            is_resize = node.target in nodes.RESIZES
            with tracer.shape_env.suppress_guards():
                result = _resized(node, x, shape, plainly) if is_resize else plainly()
                if isinstance(result, tuple):
                    return tuple(_with_shape(part, shape) for part in result)
                return result if shape is ... else _with_shape(result, shape)
    try:
        return plainly()
    except RuntimeError as error:
        if not isinstance(error.__cause__, TypeError):
            raise
    # Some parameters take an integer, but no symbolic one: `scale_factor`, for example.
    return run(tracer, node, *map_aggregate(rest, _sizes.fixed))


def _starts_on_tangled_sizes(node: Node, x: Tensor) -> bool:
    """A detector scales its image and rounds the size up. SymPy takes minutes over what follows.

    A new graph gets plain symbols. It may start here, since no rewrite crosses a stride.
    """
    if not re.fullmatch(r"conv\dd", name_of(node)):
        return False
    given = nodes.arguments_of(node, "input", "weight", bias=None, stride=1)
    has_stride = any(stride != 1 for stride in nodes.listed(nodes.constant(given["stride"])))
    return has_stride and any(str(length).count("ToInt(") > 1 for length in x.shape)


def _resized(node: Node, x: Tensor, shape: Sequence[Length], run: Callable[[], Tensor]) -> Tensor:
    """PyTorch's fake resize takes 0.2 s, so it only checks the first call of each form.

    A loop over the samples is captured anew for each batch size, with a resize for each sample.
    """
    options: Options = dict(map_arg(nodes.resize_options(node) or {}, value_of))
    lengths = {
        name: len(nodes.listed(options.pop(name)))
        for name in ("size", "scale_factor")
        if options.get(name) is not None
    }
    form = str((x.ndim, x.dtype, x.device, options, lengths))
    if form not in _checked_forms:
        run()
        _checked_forms.add(form)
    y = x.new_empty_strided(shape, _strides_like(x, shape), dtype=resizes.result_type(x, options))
    return y.copy_(x.sum()) if autograd.needs_gradient(x) else y


def _squeezed(node: Node, x: Tensor) -> Tensor:
    """Where sizes of 1 vary, PyTorch would take it for granted that no such size is 1."""
    given = nodes.arguments_of(node, "input", dim=None)
    axes = given.get("axis", given["dim"])
    axes = range(x.ndim) if axes is None else nodes.constant([*nodes.listed(axes), *node.args[2:]])
    dropped = {range(x.ndim)[axis] for axis in axes if x.shape[axis] == 1}
    shape, strides = (
        [n for axis, n in enumerate(one) if axis not in dropped] for one in (x.shape, x.stride())
    )
    return (x.as_strided_ if nodes.is_in_place(node) else x.as_strided)(shape, strides)


def _with_shape(x: Tensor, shape: Sequence[Length]) -> Tensor:
    if _sizes.example_of(x.shape) != _sizes.example_of(shape):
        raise ValueError(f"expected a result of {shape}, got {x.shape}")
    return x if nodes.same_sizes(x.shape, shape) else x.as_strided(shape, _strides_like(x, shape))


def _strides_like(x: Tensor, shape: Sequence[Length]) -> list[Length]:
    strides, span, steps = [0] * x.ndim, 1, _sizes.example_of(x.stride())
    for axis in sorted(range(x.ndim), key=lambda axis: (steps[axis], -axis)):
        strides[axis], span = span, span * shape[axis]
    return strides


def _shape_of(node: Node, x: Tensor) -> Any:
    """None if there is no formula, and an ellipsis if PyTorch's own holds for all sizes."""
    name = name_of(node)
    if _KEEPS_SHAPE.fullmatch(name):
        return x.shape
    if re.fullmatch(r"conv(_transpose)?\dd|linear", name):
        nodes.constant([*node.args[3:], *node.kwargs.values()])
        return ...
    if name == "pad":
        amounts, shape = map_arg(nodes.padding_of(node)["pad"], value_of), list(x.shape)
        for position, amount in enumerate(amounts):
            shape[-1 - position // 2] += amount
        return None if any(isinstance(amount, Tensor) for amount in amounts) else shape
    if (resize := nodes.resize_options(node)) is not None:
        return [*x.shape[:2], *resizes.lengths_of(x, map_arg(resize, value_of))]
    if windowed := nodes.windowed_call(node):
        family, axes, given = windowed
        options = nodes.window_options(family, axes, map_arg(given, value_of))
        options = {"stride": None, "padding": 0, "ceil_mode": False, **options}
        return [*x.shape[:-axes], *_sizes.output_size(options, x.shape[-axes:])]
    arguments: Any = map_arg(node.args[1:], value_of)
    if name == "scaled_dot_product_attention" and len(arguments) >= 2:
        alike = all(nodes.same_sizes(x.shape[:-2], other.shape[:-2]) for other in arguments[:2])
        return [*x.shape[:-1], arguments[1].shape[-1]] if alike else None
    if name == "flatten" and x.ndim:
        given = nodes.arguments_of(node, "input", start_dim=0, end_dim=-1)
        first, last = (nodes.constant(given[end]) % x.ndim for end in ("start_dim", "end_dim"))
        return [*x.shape[:first], math.prod(x.shape[first : last + 1]), *x.shape[last + 1 :]]
    if name in ("view", "reshape") and arguments:
        lengths = nodes.listed(arguments[0]) if len(arguments) == 1 else arguments
        if not all(isinstance(length, int | torch.SymInt) for length in lengths):
            return None
        known = [length for length in lengths if length != -1]
        return [_quotient(x.shape, known) if length == -1 else length for length in lengths]
    return None


def _quotient(dividends: Sequence[Length], divisors: Sequence[Length]) -> Length:
    """Of two products. SymPy takes seconds to cancel long factors, such as a detector's sizes."""
    remaining, divisor = list(dividends), 1
    for length in divisors:
        for index, other in enumerate(remaining):
            if str(other) == str(length):
                del remaining[index]
                break
        else:
            divisor *= length
    return math.prod(remaining) // divisor
