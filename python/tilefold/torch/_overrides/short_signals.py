"""Leaves short signals to PyTorch, where its result is the same as tilefold's.

Audio and time series seldom have the same length twice, and the plan and tables of a new length
take 50 to 200 microseconds. Below the sizes here PyTorch needs less than that for the whole call.

Each rule takes an aten call's arguments, and nothing else, so no result depends on earlier calls.
It runs before anything else that tilefold does, and must take about a microsecond. PyTorch pools a
signal as an image of one row, except for a maximum without indices.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

Ints = Sequence[int]

REASON = "a short signal takes PyTorch less time than a new length takes to plan"

_LONGEST = 4096
# In elements, of the longer of the input and the result. PyTorch's pooling of images is scalar.
_MOST_FOR_SIGNAL_KERNELS = 2**18
_MOST_FOR_IMAGE_KERNELS = 2**15
# PyTorch's float32 sums of more terms than this can drift past tilefold's bound.
_MOST_TERMS = 32
_TYPES = (torch.float32, torch.float64)


def _is_short(x: Tensor, length: int, most: int) -> bool:
    """`length` is that of the longer end of the call, which `x` need not be."""
    is_small = length <= _LONGEST and x.numel() * length <= most * x.shape[-1]
    return is_small and x.dtype in _TYPES and x.is_cpu


def _is_short_row(x: Tensor, length: int = 0) -> bool:
    shape = x.shape
    return (
        len(shape) > 2
        and shape[-2] == 1
        and _is_short(x, max(shape[-1], length), _MOST_FOR_IMAGE_KERNELS)
    )


def _average(x: Tensor, kernel_size: Ints, *_rest: Any) -> bool:
    return _is_short_row(x) and max(kernel_size, default=0) <= _MOST_TERMS


def _has_plain_windows(
    kernel_size: Ints, _stride: Ints = (), _padding: Ints = (), dilation: Ints = (), *_rest: Any
) -> bool:
    """A dilated window can be empty, and PyTorch's index for it differs."""
    return max(kernel_size, default=0) <= _MOST_TERMS and max(dilation, default=1) == 1


def _maximum(x: Tensor, *window: Any) -> bool:
    return _is_short_row(x) and _has_plain_windows(*window)


def _maximum_of_signal(x: Tensor, *window: Any) -> bool:
    return (
        x.ndim > 1
        and _is_short(x, x.shape[-1], _MOST_FOR_SIGNAL_KERNELS)
        and _has_plain_windows(*window)
    )


def _adaptive(x: Tensor, size: Ints) -> bool:
    if len(size) != 2 or size[0] != 1 or not _is_short_row(x, size[1]):
        return False
    return _sums_are_short(x.shape[-1], size[1])


def _sums_are_short(old: int, new: int) -> bool:
    return 0 < 2 * max(old, new) <= _MOST_TERMS * min(old, new)


def _resize(mode: str, x: Tensor, old: int, new: int, options: Sequence[Any]) -> bool:
    """`x` is what the call reads. `options` are `align_corners` for linear, and then the factor."""
    if not _is_short(x, max(old, new), _MOST_FOR_SIGNAL_KERNELS) or not _sums_are_short(old, new):
        return False
    aligned, *factor = options if mode == "linear" else (False, *options)
    ratio = factor[0] if factor and factor[0] else new / old
    if aligned or mode == "nearest":
        # A coordinate is one product here, which both round alike in float32.
        same_coordinates = x.dtype == torch.float32
    else:
        same_coordinates = math.frexp(ratio)[0] == 0.5  # A power of 2 rounds nothing.
    # PyTorch spreads NaN from an infinity that has a weight of 0.
    return same_coordinates and (mode != "linear" or math.isfinite(x.sum().item()))


def _resize_forward(mode: str, x: Tensor, size: Ints, *options: Any) -> bool:
    return x.ndim == 3 and len(size) == 1 and _resize(mode, x, x.shape[2], size[0], options)


def _resize_backward(mode: str, grad: Tensor, size: Ints, shape: Ints, *options: Any) -> bool:
    is_valid = grad.ndim == len(shape) == 3 and len(size) == 1
    return is_valid and _resize(mode, grad, shape[2], size[0], options)


#: By aten's names: whether PyTorch should run the call.
RULES: dict[str, Callable[..., bool]] = {
    "avg_pool2d": _average,
    "avg_pool2d_backward": lambda _grad, *forward: _average(*forward),
    "max_pool1d": _maximum_of_signal,
    "max_pool2d_with_indices": _maximum,
    "max_pool2d_with_indices_backward": lambda _grad, *forward: _maximum(*forward),
    "_adaptive_avg_pool2d": _adaptive,
    "_adaptive_avg_pool2d_backward": lambda grad, x: _adaptive(x, grad.shape[-2:]),
    "adaptive_max_pool2d": _adaptive,
    "adaptive_max_pool2d_backward": lambda grad, x, _indices: _adaptive(x, grad.shape[-2:]),
    **{
        name + suffix: partial(rule, mode)
        for name, mode in (
            ("upsample_nearest1d", "nearest"),
            ("_upsample_nearest_exact1d", "nearest-exact"),
            ("upsample_linear1d", "linear"),
        )
        for suffix, rule in (("", _resize_forward), ("_backward", _resize_backward))
    },
}
