"""tilefold's own functions on tensors that need gradients, or that PyTorch is tracing.

Views bring each call to one form, (batch, channels, spatial...), so that the operators in
autograd.py and their exported forms know no other. Any size may be symbolic.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from tilefold import _core
from tilefold import _torch_private as private
from tilefold._arguments import dtype_name
from tilefold._tracing import is_watched
from tilefold.torch._export import standard
from tilefold.torch._operators import autograd, conv_transpose, decisions, interpolate_conv
from tilefold.torch._sizes import Length, Options, example_of, fixed, is_symbolic


def run(
    name: str,
    arguments: Sequence[Any],
    x: Tensor,
    channel_axis: int | None,
    input_shape: Sequence[Length] | None,
    indices: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    autocasts: bool,
) -> Any:
    """Validates a call, and runs it through PyTorch's dispatcher: backward with `input_shape`."""
    channel_axis = fixed(channel_axis)
    if weight is not None and autocasts:
        x, weight, bias = autograd.autocast(x, weight, bias)
    options = _read_options(name, arguments)
    if input_shape is not None and options.get("output_size", ()) is None and x.ndim > 3:
        channels_listed_last = channel_axis in (-1, x.ndim - 1)
        options["output_size"] = tuple(x.shape[1:-1] if channels_listed_last else x.shape[2:])
    example = _core.Plan(
        _core.operator(name, *example_of(list(options.values()))),
        example_of(x.shape if input_shape is None else input_shape),
        dtype_name(x.dtype),
        weight_shape=None if weight is None else example_of(weight.shape),
        channel_axis=channel_axis,
    )
    if input_shape is not None and example_of(x.shape) != example.output_shape:
        raise ValueError(f"{name}: grad must be {example.output_shape}, got {tuple(x.shape)}")
    missing = len(example.input_region) + 2 - x.ndim
    moved = "channel_axis" in example.problem

    def with_all_axes(tensor: Tensor) -> Tensor:
        tensor = tensor[(None,) * missing] if missing else tensor
        return tensor.movedim(-1, 1) if moved else tensor

    def callers(tensor: Tensor) -> Tensor:
        tensor = tensor.movedim(1, -1) if moved else tensor
        return tensor.squeeze(tuple(range(missing))) if missing else tensor

    operators: Any = standard if is_watched(by=("export",)) else autograd
    if input_shape is not None:
        shape = [1] * missing + list(
            input_shape if is_symbolic(input_shape) else example.input_shape
        )
        if moved:
            shape.insert(1, shape.pop())
        if weight is not None:
            operands = with_all_axes(x), x.new_empty(shape), weight
            gradients: Any = conv_transpose.by_pytorch(*operands, options, (True, False, False))
            return callers(gradients[0])
        indices = None if indices is None else with_all_axes(indices)
        return callers(operators.backward(name, options, with_all_axes(x), indices, shape))
    if weight is not None:
        if operators is autograd and name == interpolate_conv.NAME:
            operators = interpolate_conv
        with private.autocast_disabled():
            return callers(operators.convolve(name, options, with_all_axes(x), weight, bias))
    result = operators.resample(name, options, with_all_axes(x))
    if name == decisions.ARGMAX:
        return result[0] if missing else result
    return tuple(map(callers, result)) if options.get("return_indices") else callers(result)


def _read_options(name: str, arguments: Sequence[Any]) -> Options:
    """Those that often follow a tensor's size, as in `size=skip.shape[2:]`, may stay symbolic."""
    may_vary = () if name == "conv_transpose" else ("kernel_size", "stride", "output_size", "size")
    options = _core.operator(name, *example_of(arguments)).arguments
    for option, given in zip(options, arguments, strict=False):
        if option in may_vary and is_symbolic(given):
            options[option] = given
        else:
            fixed(given)
    return options
