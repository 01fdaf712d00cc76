"""`interpolate_cross_entropy` as a PyTorch operator, with its gradient.

Only the scores and the target are saved. What the two kernels lack (second derivatives, forward
mode, `torch.func` and export) takes the plain way: a resize, and then PyTorch's loss.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tilefold import _core
from tilefold import _torch_private as private
from tilefold._arguments import dtype_name
from tilefold._tracing import is_watched
from tilefold.torch import _formats, _sizes
from tilefold.torch._export import standard
from tilefold.torch._operators import autograd, schemas
from tilefold.torch._sizes import Options

NAME = "interpolate_cross_entropy"

_AXES_OF_MODE = {"bilinear": 2, "bicubic": 2, "trilinear": 3, "tricubic": 3}


def run(
    arguments: Sequence[Any],
    grad: Tensor | None,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    channel_axis: int | None,
) -> Tensor:
    """Validates a call, and runs it through PyTorch's dispatcher: backward with `grad`."""
    options = _core.operator(NAME, *_sizes.fixed(arguments)).arguments
    modes = options["mode"].split(",")
    axes = len(modes) if len(modes) > 1 else _AXES_OF_MODE.get(modes[0], x.ndim - 2)
    size = target.shape[target.ndim - axes :]
    if axes < 1 or target.ndim != x.ndim - 1 or target.shape[:-axes] != x.shape[: -axes - 1]:
        raise ValueError(
            f"{NAME}: input {tuple(x.shape)} and target {tuple(target.shape)} must have the axes "
            "(batch, classes, spatial...) and (batch, spatial...)"
        )
    planned = options["size"] and _sizes.per_axis(options["size"], axes)
    if planned and planned != list(size):
        raise ValueError(f"{NAME}: the plan's size is {tuple(planned)}, got {tuple(size)}")
    options.update(size=_sizes.example_of(size), target_dtype=dtype_name(target.dtype))
    example = _core.Plan(
        _core.operator(NAME, **options),
        _sizes.example_of(x.shape),
        dtype_name(x.dtype),
        channel_axis=_sizes.fixed(channel_axis),
    )
    options["size"] = list(size)

    alone, moved = x.ndim == axes + 1, "channel_axis" in example.problem
    each_alone = alone and options["reduction"] == "none"
    x, target = (x[None], target[None]) if alone else (x, target)
    x = x.movedim(-1, 1) if moved else x
    if grad is None:
        loss: Tensor = cross_entropy(options, x, target, weight)
        return loss[0] if each_alone else loss
    result: Tensor = _gradient(options, grad[None] if each_alone else grad, x, target, weight)
    result = result.movedim(1, -1) if moved else result
    return result[0] if alone else result


def cross_entropy(options: Options, x: Tensor, target: Tensor, weight: Tensor | None) -> Any:
    """Under autocast the loss is float32, as PyTorch's is."""
    device = x.device.type
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        x, weight = _widened(x), None if weight is None else _widened(weight)
    if _needs_plain_way(weight):
        return _plain(options, x, target, weight)
    written = schemas.write(NAME, options, x.shape[2:])
    return autograd.OPERATORS[NAME].call(x, target, weight, *written)


def _widened(x: Tensor) -> Tensor:
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def _needs_plain_way(weight: Tensor | None) -> bool:
    return is_watched(by=("transform", "export")) or autograd.needs_gradient(weight)


def _plain(options: Options, x: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
    operators: Any = standard if is_watched(by=("export",)) else autograd
    resized = operators.resample("interpolate", _sizes.resize_within(options), x)
    keywords = {name: options[name] for name in ("ignore_index", "reduction", "label_smoothing")}
    return functional.cross_entropy(resized, target.long(), weight, **keywords)


def _gradient(
    options: Options, grad: Tensor, x: Tensor, target: Tensor, weight: Tensor | None
) -> Any:
    if autograd.needs_gradient(x, grad) or _needs_plain_way(weight):
        return torch.func.vjp(lambda x: _plain(options, x, target, weight), x)[1](grad)[0]
    written = schemas.write(NAME, options, x.shape[2:])
    return autograd.OPERATORS[f"{NAME}_backward"].call(grad, x, target, weight, *written)


class _Loss(autograd.Sum):
    schema = "{}(Tensor x, Tensor target, Tensor? weight, {}) -> Tensor"

    @classmethod
    def kernel(cls, x: Tensor, *rest: Any) -> Any:
        target, weight, *options = rest
        return cls.run(options, x, target=target, weight=weight)

    @classmethod
    def fake(cls, x: Tensor, *rest: Any) -> Tensor:
        target, _, *options = rest
        reduced = schemas.read(NAME, options)["reduction"] != "none"
        return x.new_empty(() if reduced else target.shape)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.save_for_backward(*inputs[:3])
        ctx.options = inputs[3:]

    @classmethod
    def backward(cls, ctx: Any, grad: Tensor, *_others: Any) -> Any:
        with private.autocast_disabled():
            of_x = _gradient(schemas.read(NAME, ctx.options), grad, *ctx.saved_tensors)
        return of_x, *[None] * (2 + len(ctx.options))


class _LossBackward(autograd.Sum):
    """Called only where no derivative of it is wanted."""

    schema = "{}_backward(Tensor grad, Tensor x, Tensor target, Tensor? weight, {}) -> Tensor"

    @classmethod
    def kernel(cls, grad: Tensor, *rest: Any) -> Any:
        x, target, weight, *options = rest
        operands = {"saved_input": x, "target": target, "weight": weight}
        return cls.run(options, grad, like=x, input_shape=x.shape, **operands)

    @classmethod
    def fake(cls, _grad: Tensor, *rest: Any) -> Tensor:
        return _formats.empty_result(rest[0], rest[0].shape)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.mark_non_differentiable(output)


autograd.define(NAME, _Loss, _LossBackward)
