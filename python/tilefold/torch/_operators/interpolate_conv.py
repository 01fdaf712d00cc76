"""`interpolate_conv` as a PyTorch operator.

Folded, the operator is a matrix product at the low resolution and then an axis map:

    z = for each tap t and output channel o, the sum over c of weight[o, c, t] * x[c]
    y = interpolate_taps(z) + bias

In `z` the taps are interleaved along each axis, so a 3x3 kernel makes it 3 times as high and wide
as `x`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tilefold import _core
from tilefold._arguments import dtype_name
from tilefold.torch import _formats, _rules, _sizes
from tilefold.torch._export import standard
from tilefold.torch._operators import autograd, conv_gradients, schemas
from tilefold.torch._sizes import Length, Options

NAME = "interpolate_conv"


def convolve(name: str, options: Options, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    """On a GPU there is no kernel for the whole operator, so the products are PyTorch's."""
    if not x.is_cuda:
        return autograd.convolve(name, options, x, weight, bias)
    resized = _sizes.output_size(_sizes.resize_within(options), x.shape[2:])
    if math.prod(_sizes.example_of(resized)) > math.prod(_sizes.example_of(x.shape[2:])):
        return by_pytorchs_product(options, x, weight, bias)
    resized = autograd.resample("interpolate", _sizes.resize_within(options), x)
    return standard.convolve_resized(options, resized, weight, bias)


def fastest(options: Options, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    """Folded, by whichever product is the faster one."""
    if _rules.has_matrix_instructions(x.dtype):
        return by_pytorchs_product(options, x, weight, bias)
    return autograd.convolve(NAME, options, x, weight, bias)


def by_pytorchs_product(options: Options, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    """`z` is whole, and of the type of `x`."""
    kernel, groups = weight.shape[2:], options["groups"]
    spread = torch.unflatten(weight, 0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    product = getattr(functional, f"conv_transpose{len(kernel)}d")
    z = product(x, spread, stride=kernel, groups=groups)
    y = autograd.resample(conv_gradients.TAPS, {**options, "kernel_size": kernel}, z)
    return y if bias is None else y + bias[(..., *[None] * len(kernel))]


def why_not_folded(
    options: Options, shape: Sequence[Length], weight: Tensor, channels_last: bool
) -> str | None:
    """What the plan says, at the sizes that the tensors have now."""
    values = _sizes.example_of([options[name] for name in _core.OPTIONS[NAME]])
    shapes = _sizes.example_of((shape, weight.shape))
    layout = "channels_last" if channels_last else "channels_first"
    return _why_not_folded(values, *shapes, weight.dtype, layout)


@functools.lru_cache(maxsize=1024)
def _why_not_folded(
    values: Sequence[Any], shape: Any, weight_shape: Any, dtype: torch.dtype, layout: Any
) -> str | None:
    try:
        operator = _core.operator(NAME, *values)
        plan = _core.Plan(operator, shape, dtype_name(dtype), layout, weight_shape=weight_shape)
    except (TypeError, ValueError) as error:
        return str(error)
    if plan.template == "folded":
        return None
    return f"the plan does not fold: {plan.refusals.get('folded', 'the tensor is empty')}"


class _Folded(autograd.Product):
    @classmethod
    def fake(cls, x: Tensor, weight: Tensor, _bias: Tensor | None, *written: Any) -> Tensor:
        size = _output_size(schemas.read(NAME, written), x.shape[2:], weight.shape[2:])
        return _formats.empty_result(x, [x.shape[0], weight.shape[0], *size])

    gradients = staticmethod(conv_gradients.gradients)


class _Taps(autograd.Sum):
    @classmethod
    def fake(cls, z: Tensor, *written: Any) -> Tensor:
        options = schemas.read(cls.operator, written)
        kernel = options["kernel_size"]
        lengths = [length // size for length, size in zip(z.shape[2:], kernel, strict=True)]
        return _formats.empty_result(z, [*z.shape[:2], *_output_size(options, lengths, kernel)])


def _output_size(
    options: Options, lengths: Sequence[Length], kernel: Sequence[Length]
) -> list[Length]:
    resized = _sizes.output_size(_sizes.resize_within(options), lengths)
    return [window.output for window in _sizes.sliding_windows(options, resized, kernel)]


autograd.define(NAME, _Folded)
autograd.define(conv_gradients.TAPS, _Taps, autograd.Backward)
