"""`conv_transpose` as a PyTorch operator. Its gradients are tilefold's, or else PyTorch's.

C++ reads only plain memory on the CPU. PyTorch's operator also serves a GPU, a transform, and
the gradients of gradients.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilefold import _core
from tilefold._arguments import dtype_name
from tilefold._tracing import is_watched
from tilefold.torch import _formats, _rules, _sizes
from tilefold.torch._operators import autograd, schemas
from tilefold.torch._sizes import Options

NAME = "conv_transpose"

Gradients = tuple[Tensor | None, ...]


def by_tilefold(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    options: Options,
    needs: Sequence[bool],
    out: Gradients | None = None,
) -> Gradients | None:
    """None if PyTorch must see the call, or is the faster one."""
    if not grad.is_cpu or is_watched(grad, x, weight):
        return None
    if _rules.why_gradients_slower(grad, weight.shape, options["groups"]):
        return None
    result = _core.gradients(_core.operator(NAME, **options), grad, x, weight, needs, out=out)
    return None if result is NotImplemented else result


def by_pytorch(
    grad: Tensor, x: Tensor, weight: Tensor, options: Options, needs: Sequence[bool]
) -> Gradients:
    """It takes tensors with a batch axis, and the channels after that."""
    of_bias = grad.sum((0, *range(2, grad.ndim))) if needs[2] else None
    windows = _sizes.convolution_windows(options, x.shape[2:], weight.shape[2:])
    _, stride, dilation, _, padding, after, _ = zip(*windows, strict=True)
    extra = _sizes.per_axis(options["output_padding"], len(windows), 0)
    if padding != after:
        # PyTorch cuts the same from both ends, so the gradient gets back what was cut instead.
        grad = torch.nn.functional.pad(grad, _sizes.amounts_of(windows))
        padding = (0,) * len(windows)
    geometry = (stride, padding, dilation, True, extra, options["groups"])
    of_x, of_weight, _ = torch.ops.aten.convolution_backward(
        grad, x, weight, None, *geometry, [*needs[:2], False]
    )
    return of_x if needs[0] else None, of_weight if needs[1] else None, of_bias


def with_any_axes(
    operator: _core.Operator,
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    needs: Sequence[bool],
    channel_axis: int | None,
) -> Gradients:
    """`by_pytorch` for the public function, whose call C++ validates on an example."""
    shapes: Any = _sizes.example_of((x.shape, weight.shape, grad.shape))
    example = _core.Plan(
        operator, shapes[0], dtype_name(x.dtype), weight_shape=shapes[1], channel_axis=channel_axis
    )
    if shapes[2] != example.output_shape:
        raise ValueError(f"{NAME}: grad must be {example.output_shape}, got {tuple(grad.shape)}")
    moved, batched = "channel_axis" in example.problem, x.ndim == weight.ndim
    grad, x = (tensor if batched else tensor[None] for tensor in (grad, x))
    grad, x = (tensor.movedim(-1, 1) if moved else tensor for tensor in (grad, x))
    of_x, *others = by_pytorch(grad, x, weight, operator.arguments, needs)
    if of_x is not None:
        of_x = of_x.movedim(1, -1) if moved else of_x
        of_x = of_x if batched else of_x[0]
    return of_x, *others


class _Convolution(autograd.Product):
    @classmethod
    def fake(cls, x: Tensor, weight: Tensor, _bias: Tensor | None, *written: Any) -> Tensor:
        options = schemas.read(NAME, written)
        windows = _sizes.convolution_windows(options, x.shape[2:], weight.shape[2:])
        shape = [x.shape[0], weight.shape[1] * options["groups"], *(one.output for one in windows)]
        return _formats.empty_result(x, shape)

    @staticmethod
    def gradients(
        grad: Tensor, x: Tensor, weight: Tensor, options: Options, wanted: Sequence[bool]
    ) -> Gradients:
        if not grad.is_cpu or is_watched(grad, by=("transform",)):
            return by_pytorch(grad, x, weight, options, (*wanted, False))[:2]
        written = schemas.write(NAME, options, x.shape[2:])
        results = autograd.OPERATORS[f"{NAME}_backward"].call(grad, x, weight, wanted, *written)
        return tuple(one if needed else None for one, needed in zip(results, wanted, strict=True))


class _Gradients(autograd.Operator):
    """Of the input and the weight. One that is not wanted is an empty tensor."""

    schema = (
        "{}_backward(Tensor grad, Tensor x, Tensor weight, bool[] wanted, {}) -> (Tensor, Tensor)"
    )

    @staticmethod
    def fake(_grad: Tensor, x: Tensor, weight: Tensor, wanted: list[bool], *_options: Any) -> Any:
        pairs = zip((x, weight), wanted, strict=True)
        return tuple(_formats.empty_result(one, one.shape if flag else [0]) for one, flag in pairs)

    @classmethod
    def kernel(cls, *arguments: Any) -> Any:
        results, (*tensors, wanted) = cls.fake(*arguments), arguments[:4]
        out = [one if flag else None for one, flag in zip(results, wanted, strict=True)]
        operands: Any = *tensors, schemas.read(NAME, arguments[4:]), (*wanted, False)
        if by_tilefold(*operands, out=(*out, None)):  # type: ignore[misc]
            return results
        return cls.with_derivative(*arguments)

    @classmethod
    def with_derivative(cls, *arguments: Any) -> Any:
        grad, x, weight, wanted, *written = arguments
        parts = by_pytorch(grad, x, weight, schemas.read(NAME, written), (*wanted, False))
        pairs = zip(cls.fake(*arguments), parts, strict=False)
        return tuple(result if part is None else result.copy_(part) for result, part in pairs)


autograd.define(NAME, _Convolution, _Gradients)
