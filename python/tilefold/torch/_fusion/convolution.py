"""What runs in the place of a convolution that reads resized tensors.

A convolution is a sum over its input channels, so it splits as its operand does:

    conv(cat([resize(a), b]), weight) = interpolate_conv(a, a's columns) + conv(b, b's columns)
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from tilefold import _core
from tilefold import _torch_private as private
from tilefold._tracing import is_watched
from tilefold.torch import _formats, _sizes
from tilefold.torch._fusion.pending import Part, Pending
from tilefold.torch._operators import autograd, interpolate_conv
from tilefold.torch._rules import DeclinedError
from tilefold.torch._sizes import Options


def convolve(pending: Pending, weight: Tensor, bias: Tensor | None, geometry: Options) -> Tensor:
    """`geometry` has the convolution's keywords."""
    channels_last = _gives_channels_last(pending, weight, geometry)
    result = _folded(pending, weight, bias, geometry, channels_last)
    if result is None:
        result = _plain(_operand(pending, weight, bias), weight, bias, geometry)
    return result if pending.batched else result[0]


def linear(pending: Pending, weight: Tensor, bias: Tensor | None, flattened: bool) -> Tensor:
    """A linear layer over the channels, which is a convolution with a kernel of 1."""
    kernel = weight[(..., *[None] * (len(pending.shape) - 2))]
    result = _folded(pending, kernel, bias, {"padding": 0, "dilation": 1, "groups": 1}, True)
    x = _operand(pending, weight, bias) if result is None else result
    x = (x.flatten(2) if flattened else x).movedim(1, -1)
    return functional.linear(x, weight, bias) if result is None else x


def _operand(pending: Pending, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The whole of it. Only a lone part without a resize would not be a new tensor."""
    first, *others = pending.parts
    if first.resize is None and not others:
        pending = pending.holding(first.to_save(weight, bias))
    return pending.computed()


def _folded(
    pending: Pending, weight: Tensor, bias: Tensor | None, geometry: Options, channels_last: bool
) -> Tensor | None:
    """None if no part folds."""
    weight, bias = autograd.autocast(weight, bias)
    # Inductor runs every convolution of images channels-last, whatever the model's format.
    working_format = channels_last or (weight.ndim == 4 and is_watched(by=("tracer",)))
    widths = [part.x.shape[1] for part in pending.parts]
    fits = sum(widths) == weight.shape[1] * geometry["groups"]
    if not fits or (bias is not None and bias.shape != weight.shape[:1]):
        return None  # PyTorch raises its own error.
    all_columns = weight.split(widths, 1) if len(widths) > 1 else [weight]
    folds, plain, plain_columns = [], [], []
    for part, columns in zip(pending.parts, all_columns, strict=True):
        if part.resize and part.resize.get("size") and part.lengths == list(part.x.shape[2:]):
            part = replace(part, resize=None)
        if part.resize is not None:
            try:
                options = _options(part, columns, geometry, working_format)
            except DeclinedError as error:
                part.note(False, str(error))
            else:
                part.note(True, "folded")
                low = _formats.in_format(autograd.autocast(part.x)[0], working_format)
                low = part.to_save(weight, bias) if low is part.x else low
                folds.append((options, _formats.in_format(low, working_format), columns))
                continue
        plain.append(part)
        plain_columns.append(columns)
    if not folds:
        return None

    total = None
    if plain:
        x = _operand(Pending(plain, channels_last and weight.ndim > 3), weight, bias)
        total, bias = _plain(x, _joined(plain_columns), bias, geometry), None
    for fold in folds:
        term, bias = interpolate_conv.fastest(*fold, bias), None
        total = term if total is None else _added(total, term)
    assert total is not None
    return _formats.in_format(total, channels_last)


def _plain(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Options) -> Tensor:
    result: Tensor = getattr(functional, f"conv{weight.ndim - 2}d")(x, weight, bias, **geometry)
    return result


def _gives_channels_last(pending: Pending, weight: Tensor, geometry: Options) -> bool:
    """PyTorch's rule. It convolves a signal as an image of one row."""
    wanted = (pending.channels_last and pending.batched) or _formats.suggests_channels_last(
        weight.unsqueeze(2) if weight.ndim == 3 else weight
    )
    if not wanted or weight.ndim < 5 or not weight.is_cpu:
        return wanted
    # Of the libraries that it has for volumes, only oneDNN keeps that format.
    x = weight.new_empty((), dtype=autograd.autocast_type(weight)).expand(
        _sizes.example_of(pending.shape)
    )
    dilation = _sizes.for_each_axis(geometry["dilation"], 3)
    padding = [size * step for size, step in zip(weight.shape[2:], dilation, strict=True)]
    arguments = ([1] * 3, padding, dilation, False, [0] * 3, geometry["groups"])
    backend = private.convolution_backend(x, x.new_empty(()).expand(weight.shape), None, *arguments)
    return bool(backend.name == "Mkldnn")


def _options(part: Part, weight: Tensor, geometry: Options, channels_last: bool) -> Options:
    """Those of `interpolate_conv`. Raises if it would differ from PyTorch, or lose."""
    options, axes = part.options(), part.x.ndim - 2
    if autograd.autocast_type(part.x) != weight.dtype:
        raise DeclinedError("the resize has another type than the convolution")
    padding = 0 if geometry["padding"] == "valid" else geometry["padding"]
    options["padding"] = padding if padding == "same" else _sizes.for_each_axis(padding, axes)
    options["dilation"] = _sizes.for_each_axis(geometry["dilation"], axes)
    options["groups"] = geometry["groups"]
    options = {name: options.get(name) for name in _core.OPTIONS[interpolate_conv.NAME]}
    if reason := interpolate_conv.why_not_folded(options, part.x.shape, weight, channels_last):
        raise DeclinedError(reason)
    return options


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors), 1)


def _added(total: Tensor, term: Tensor) -> Tensor:
    # Under `vmap`, only one of the two may be mapped.
    return total + term if is_watched(by=("transform",)) else total.add_(term)
