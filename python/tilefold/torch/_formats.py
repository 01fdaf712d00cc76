"""Which memory format a result gets: from PyTorch, given an aten call's arguments, or from us.

The rules read only shapes and strides, so they also serve the fake tensors of `torch.compile`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tilefold import _torch_private as private
from tilefold._types import Layout


def suggests_channels_last(x: Tensor) -> bool:
    """Whether the strides grow from the channels, through the spatial axes, to the batch.

    This is the test of C++'s `Tensor::suggest_memory_format`, which Python cannot call.
    """
    if x.ndim not in (4, 5) or x.stride(1) == 0:
        return False
    span = 0
    for axis in (1, *range(x.ndim - 1, 1, -1), 0):
        if x.stride(axis) < span or (axis == 0 and span == x.stride(1)):
            return False
        span = x.stride(axis) * x.shape[axis]
    return True


def never(*_arguments: Any) -> bool:
    return False


def like(position: int, axes: int) -> Callable[..., bool]:
    """The rule that follows the argument at `position`, if it has a batch axis."""

    def rule(*arguments: Any) -> bool:
        x = arguments[position]
        return bool(x.ndim == axes + 2 and suggests_channels_last(x))

    return rule


def of_convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> bool:
    """It depends on the library that PyTorch would call, so PyTorch is asked."""
    backend = private.convolution_backend(x, weight, bias, *geometry[:6])
    if x.ndim == 3:  # PyTorch runs it as a 2-D convolution of a contiguous copy.
        x, weight = x.new_empty(1, 1, 1, 1), weight.unsqueeze(2)
    memory_format = private.convolution_format(x, weight, backend)
    return bool(memory_format != torch.contiguous_format)


def of_convolution_backward(
    _grad: Tensor, x: Tensor, weight: Tensor, _bias: Any, *rest: Any
) -> bool:
    return of_convolution(x, weight, None, *rest)


def dense_strides(shape: Sequence[int], channels_last: bool) -> tuple[int, ...]:
    """The strides of a new tensor."""
    axes = list(range(len(shape)))
    if channels_last and len(axes) > 1:
        axes.append(axes.pop(1))
    strides, span = [0] * len(shape), 1
    for axis in reversed(axes):
        strides[axis] = span
        span = span * shape[axis]
    return tuple(strides)


def layout_of(x: Tensor) -> Layout:
    """As for the plain functions, a signal or a lone image can be channels-last too."""
    steps = [x.stride(axis) for axis in range(2, x.ndim) if x.shape[axis] > 1]
    if x.shape[1] > 1 and steps:
        inside = all(0 < x.stride(1) < step for step in steps)
    else:
        inside = suggests_channels_last(x)
    return "channels_last" if inside else "channels_first"


def empty_result(x: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
    strides = dense_strides(shape, layout_of(x) == "channels_last")
    return x.new_empty_strided(shape, strides, dtype=dtype)


def in_format(x: Tensor, channels_last: bool) -> Tensor:
    if not channels_last:
        return x.contiguous()
    if x.ndim == 3 or private.is_transformed(x):
        return x.movedim(1, -1).contiguous().movedim(-1, 1)
    # Unlike `contiguous`, this also marks an image of one pixel as channels-last.
    return x.to(memory_format=torch.channels_last if x.ndim == 4 else torch.channels_last_3d)
