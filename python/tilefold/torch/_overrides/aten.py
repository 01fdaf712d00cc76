"""The aten operators that tilefold serves, and each one's arguments in tilefold's words.

PyTorch refuses some calls that tilefold would accept. A translation declines those, so that
PyTorch's own kernel raises its own error. Each translation's parameters follow the aten schema,
defaults included, because the dispatcher leaves out trailing arguments that have their default.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tilefold.torch import _formats
from tilefold.torch._rules import DeclinedError, Translation

Ints = Sequence[int]


@dataclass(frozen=True, eq=False)
class Operator:
    """An aten operator, by its name without the namespace."""

    name: str
    translate: Callable[..., Translation]
    #: From aten's arguments: whether PyTorch's result is channels-last.
    is_channels_last: Callable[..., bool]
    #: PyTorch builds it from other operators, so it has no kernel or derivative of its own.
    composite: bool = False

    @property
    def overload(self) -> Any:
        return getattr(torch.ops.aten, self.name).default


def require(condition: bool) -> None:
    if not condition:
        raise DeclinedError("PyTorch refuses these arguments")


def _per_axis(axes: int, values: Ints) -> tuple[int, ...]:
    require(len(values) in (1, axes))
    return tuple(values) * (axes // len(values))


def _window(
    axes: int, x: Tensor, kernel_size: Ints, stride: Ints, padding: Ints, ceil_mode: bool
) -> dict[str, Any]:
    kernel_size, padding = _per_axis(axes, kernel_size), _per_axis(axes, padding)
    require(x.ndim - axes in (1, 2))
    require(all(pad <= size // 2 for pad, size in zip(padding, kernel_size, strict=True)))
    return {
        "kernel_size": kernel_size,
        "stride": _per_axis(axes, stride or kernel_size),
        "padding": padding,
        "ceil_mode": ceil_mode,
    }


def _avg_pool(
    axes: int,
    x: Tensor,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Translation:
    options = _window(axes, x, kernel_size, stride, padding, ceil_mode)
    require(divisor_override != 0)
    if axes == 3:
        windows = zip(options["kernel_size"], x.shape[-3:], strict=True)
        require(all(size <= length for size, length in windows))
    options.update(count_include_pad=count_include_pad, divisor_override=divisor_override)
    return Translation("avg_pool", x.shape, options)


def _avg_pool_backward(axes: int, _grad: Tensor, *forward: Any) -> Translation:
    return replace(_avg_pool(axes, *forward), backward=True)


def _max_pool(
    axes: int,
    x: Tensor,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
    *,
    return_indices: bool = False,
) -> Translation:
    options = _window(axes, x, kernel_size, stride, padding, ceil_mode)
    options.update(dilation=_per_axis(axes, dilation), return_indices=return_indices)
    return Translation("max_pool", x.shape, options)


def _max_pool_backward(axes: int, _grad: Tensor, *forward_and_indices: Any) -> Translation:
    forward = _max_pool(axes, *forward_and_indices[:-1])
    return replace(forward, backward=True, reads_indices=True)


def _adaptive_avg_pool(axes: int, x: Tensor, output_size: Ints) -> Translation:
    require(x.ndim - axes in (1, 2) and len(output_size) == axes)
    return Translation("adaptive_avg_pool", x.shape, {"output_size": tuple(output_size)})


def _adaptive_avg_pool_backward(axes: int, grad: Tensor, x: Tensor) -> Translation:
    return replace(_adaptive_avg_pool(axes, x, grad.shape[-axes:]), backward=True)


def _adaptive_max_pool(axes: int, x: Tensor, output_size: Ints) -> Translation:
    options = _adaptive_avg_pool(axes, x, output_size).options
    return Translation("adaptive_max_pool", x.shape, {**options, "return_indices": True})


def _adaptive_max_pool_backward(
    axes: int, grad: Tensor, x: Tensor, _indices: Tensor
) -> Translation:
    average = _adaptive_avg_pool_backward(axes, grad, x)
    return replace(average, operator="adaptive_max_pool", reads_indices=True)


def _resize_shape(
    options: dict[str, Any], axes: int, input_shape: Ints, output_size: Ints, *scales: Any
) -> Translation:
    require(len(input_shape) == axes + 2 and len(output_size) == axes)
    options = dict(options)
    if not options["mode"].startswith("nearest"):
        options["align_corners"], scales = scales[0], scales[1:]
    factors = tuple(scale for scale in scales if scale is not None)
    if not factors:
        options["size"] = tuple(output_size)
    elif len(factors) == axes:
        options["scale_factor"] = factors
    else:
        raise DeclinedError("only some axes have a scale factor")
    return Translation("interpolate", input_shape, options, output_size=output_size)


def _resize(options: dict[str, Any], axes: int, x: Tensor, *rest: Any) -> Translation:
    return _resize_shape(options, axes, x.shape, *rest)


def _resize_backward(
    options: dict[str, Any], axes: int, _grad: Tensor, size: Ints, input_shape: Ints, *rest: Any
) -> Translation:
    return replace(_resize_shape(options, axes, input_shape, size, *rest), backward=True)


def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    _transposed: bool,
    output_padding: Ints,
    groups: int,
    *_cudnn_flags: bool,
) -> Translation:
    axes = weight.ndim - 2
    require(x.ndim == weight.ndim and 1 <= axes <= 3)
    require(bias is None or bias.shape == (weight.shape[1] * groups,))
    options = {
        "stride": _per_axis(axes, stride),
        "padding": _per_axis(axes, padding),
        "output_padding": _per_axis(axes, output_padding),
        "dilation": _per_axis(axes, dilation),
        "groups": groups,
    }
    return Translation("conv_transpose", x.shape, options, weight_shape=tuple(weight.shape))


def _convolution_backward(
    _grad: Tensor, x: Tensor, weight: Tensor, _bias_shape: Ints | None, *geometry_and_mask: Any
) -> Translation:
    return replace(_convolution(x, weight, None, *geometry_and_mask[:-1]), backward=True)


def _pooling_operators(axes: int) -> list[Operator]:
    # Of the 3-D poolings, only the maximum keeps channels-last.
    kept = {"forward": _formats.like(0, axes), "backward": _formats.like(1, axes)}
    usual = kept if axes == 2 else dict.fromkeys(kept, _formats.never)
    with_indices = partial(_max_pool, return_indices=True)
    families: list[
        tuple[str, Callable[..., Translation], Callable[..., Translation], dict[str, Any]]
    ] = [
        (f"avg_pool{axes}d", _avg_pool, _avg_pool_backward, usual),
        (f"_adaptive_avg_pool{axes}d", _adaptive_avg_pool, _adaptive_avg_pool_backward, usual),
        (f"adaptive_max_pool{axes}d", _adaptive_max_pool, _adaptive_max_pool_backward, usual),
        (f"max_pool{axes}d_with_indices", with_indices, _max_pool_backward, kept),
    ]
    return [
        Operator(name + suffix, partial(translate, axes), formats[direction])
        for name, forward, backward, formats in families
        for suffix, translate, direction in (
            ("", forward, "forward"),
            ("_backward", backward, "backward"),
        )
    ]


def _resize_operators(
    name: str, axes: int, mode: str, *, antialias: bool = False, gradient_keeps_format: bool = True
) -> list[Operator]:
    options = {"mode": mode, "antialias": antialias}
    kept = _formats.like(0, axes)
    gradient = kept if gradient_keeps_format else _formats.never
    return [
        Operator(name, partial(_resize, options, axes), kept),
        Operator(f"{name}_backward", partial(_resize_backward, options, axes), gradient),
    ]


_cubic_operators = partial(_resize_operators, axes=2, gradient_keeps_format=False)

#: Eager calls arrive here, from `convolution` and from traced models alike.
CONVOLUTION = Operator("_convolution", _convolution, _formats.of_convolution)
CONVOLUTION_BACKWARD = Operator(
    "convolution_backward", _convolution_backward, _formats.of_convolution_backward
)

#: All but the convolutions, by name. An older PyTorch lacks some, such as Lanczos.
RESAMPLING = {
    operator.name: operator
    for operator in [
        *_pooling_operators(2),
        *_pooling_operators(3),
        *(
            Operator(f"max_pool{n}d", partial(_max_pool, n), _formats.like(0, n), composite=True)
            for n in (1, 2, 3)
        ),
        *(
            operator
            for name, mode in (
                ("upsample_nearest", "nearest"),
                ("_upsample_nearest_exact", "nearest-exact"),
            )
            for n in (1, 2, 3)
            for operator in _resize_operators(f"{name}{n}d", n, mode, gradient_keeps_format=n == 2)
        ),
        *_resize_operators("upsample_linear1d", 1, "linear"),
        *_resize_operators("upsample_bilinear2d", 2, "linear"),
        *_resize_operators("upsample_trilinear3d", 3, "linear"),
        *_resize_operators("_upsample_bilinear2d_aa", 2, "linear", antialias=True),
        *_cubic_operators("upsample_bicubic2d", mode="cubic"),
        *_cubic_operators("_upsample_bicubic2d_aa", mode="cubic", antialias=True),
        *_cubic_operators("_upsample_lanczos2d_aa", mode="lanczos", antialias=True),
    ]
    if hasattr(torch.ops.aten, operator.name)
}
