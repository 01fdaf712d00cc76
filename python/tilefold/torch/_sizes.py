"""The sizes of results, for lengths that may be symbolic.

C++ takes only numbers, so it validates a call on example sizes, and these formulas repeat its
arithmetic. They never branch on a length, which would tie a traced graph to that length.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from tilefold import _core

#: An `int` or a `torch.SymInt`.
Length: TypeAlias = Any
#: All of an operator's options by name, as `_core.Operator.arguments` gives them.
Options: TypeAlias = dict[str, Any]

# Stands for a length that depends on data, and so has no example.
_UNKNOWN_LENGTH = 1024


class Window(NamedTuple):
    """One spatial axis of a pooling or a transposed convolution."""

    kernel: Length
    stride: Length
    dilation: Length
    span: Length
    before: Length
    after: Length
    output: Length


def example_of(value: Any) -> Any:
    """`value` with each symbolic length replaced by the number that it now stands for."""
    if isinstance(value, torch.SymInt):
        return _UNKNOWN_LENGTH if value.node.hint is None else int(value.node.hint)
    if isinstance(value, torch.SymFloat):
        return float(value)
    return tuple(map(example_of, value)) if isinstance(value, tuple | list) else value


def fixed(value: Any) -> Any:
    """Reading a symbol as a number tells the tracer that the graph holds only for that number."""
    if isinstance(value, tuple | list):
        return tuple(map(fixed, value))
    if isinstance(value, torch.SymFloat):
        return float(value)
    return int(value) if isinstance(value, torch.SymInt) else value


def is_symbolic(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(map(is_symbolic, value))
    return isinstance(value, torch.SymInt)


def per_axis(value: Any, axes: int, default: Any = None) -> list[Any]:
    if isinstance(value, tuple | list):
        return list(value)
    return [default if value is None else value] * axes


def for_each_axis(value: Any, axes: int) -> list[Any]:
    """An option of PyTorch's, which also takes a list of one value for all axes."""
    values = per_axis(value, axes)
    return values * axes if len(values) == 1 else values


def _sides(padding: Any, same_total: Length) -> tuple[Length, Length]:
    if isinstance(padding, str):
        total = torch.sym_max(same_total, 0)
        return total // 2, total - total // 2
    return (padding[0], padding[1]) if isinstance(padding, tuple | list) else (padding, padding)


def pooling_windows(options: Options, lengths: Sequence[Length]) -> list[Window]:
    axes, windows = len(lengths), []
    kernels = per_axis(options["kernel_size"], axes)
    strides = kernels if options["stride"] is None else per_axis(options["stride"], axes)
    dilations = per_axis(options.get("dilation"), axes, 1)
    for length, kernel, stride, dilation, padding in zip(
        lengths, kernels, strides, dilations, per_axis(options["padding"], axes), strict=True
    ):
        span = (kernel - 1) * dilation + 1
        before, after = _sides(padding, span - 1 - (length - 1) % stride)
        room = length + before + after - span
        output = room // stride + 1
        if isinstance(padding, str):
            output = (length - 1) // stride + 1
        elif options["ceil_mode"]:
            # No window starts in the padding at the end.
            output = torch.sym_min(room + stride - 1, length + before - 1) // stride + 1
        windows.append(Window(kernel, stride, dilation, span, before, after, output))
    return windows


def convolution_windows(
    options: Options, lengths: Sequence[Length], kernels: Sequence[Length]
) -> list[Window]:
    """`after` is negative where "same" makes the result longer than the windows reach."""
    axes, windows = len(lengths), []
    for length, kernel, stride, dilation, padding, extra in zip(
        lengths,
        kernels,
        per_axis(options["stride"], axes, 1),
        per_axis(options["dilation"], axes, 1),
        per_axis(options["padding"], axes),
        per_axis(options["output_padding"], axes, 0),
        strict=True,
    ):
        span = (kernel - 1) * dilation + 1
        before, after = _sides(padding, span + extra - stride)
        if isinstance(padding, str):
            after = span + extra - stride - before
        output = (length - 1) * stride + span + extra - before - after
        windows.append(Window(kernel, stride, dilation, span, before, after, output))
    return windows


def sliding_windows(
    options: Options, lengths: Sequence[Length], kernels: Sequence[Length]
) -> list[Window]:
    """Those of an ordinary convolution with a stride of 1."""
    window = {"kernel_size": kernels, "stride": 1, "ceil_mode": False}
    return pooling_windows({**options, **window}, lengths)


def amounts_of(windows: Sequence[Window]) -> list[Length]:
    """The windows' padding, as `F.pad` takes it."""
    return [side for window in windows[::-1] for side in (window.before, window.after)]


def resize_within(options: Options) -> Options:
    """The options of the `interpolate` that a whole job such as `interpolate_conv` begins with."""
    defaults = _core.operator("interpolate").arguments
    return {name: options.get(name, default) for name, default in defaults.items()}


def output_size(options: Options, lengths: Sequence[Length]) -> list[Length]:
    """The spatial axes of a pooling's or a resize's result."""
    if "kernel_size" in options:
        return [window.output for window in pooling_windows(options, lengths)]
    if options.get("scale_factor") is not None:
        factors = per_axis(options["scale_factor"], len(lengths))
        return [
            length * int(factor) if factor.is_integer() else torch.sym_int(length * factor)
            for length, factor in zip(lengths, factors, strict=True)
        ]
    sizes = per_axis(options["size" if "size" in options else "output_size"], len(lengths))
    return [length if size is None else size for length, size in zip(lengths, sizes, strict=True)]
