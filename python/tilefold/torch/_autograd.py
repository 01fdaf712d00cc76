"""The operators `torch.ops.tilefold.*` under tilefold's own functions, and their derivatives.

They take tensors with a batch and a channel axis, and a string with the operator's name and
options. A weighted sum and its backward pass are each other's derivative, so gradients of any
order are served, in both modes.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from tilefold import _core
from tilefold._plan import dtype_name
from tilefold.torch import _formats

_library = torch.library.Library("tilefold", "FRAGMENT")  # type: ignore[no-untyped-call]


@functools.lru_cache(maxsize=256)
def _parse(operator: str) -> _core.Operator:
    name, options = ast.literal_eval(operator)
    return _core.operator(name, **options)


def plan_forward(
    operator: _core.Operator,
    shape: Sequence[Any],
    like: Tensor,
    weight: Tensor | None = None,
    channel_axis: int | None = None,
) -> _core.Plan:
    """A plan to read shapes from. Symbolic sizes become the numbers that they now stand for."""
    return _core.Plan(
        operator,
        shape,
        dtype_name(like.dtype),
        weight_shape=None if weight is None else weight.shape,
        channel_axis=channel_axis,
    )


def _is_channels_last(x: Tensor) -> bool:
    """As for the plain functions, a signal or a lone image can be channels-last too."""
    steps = [x.stride(axis) for axis in range(2, x.ndim) if x.shape[axis] > 1]
    if x.shape[1] > 1 and steps:
        return all(0 < x.stride(1) < step for step in steps)
    return _formats.suggests_channels_last(x)


def _run(operator: str, x: Tensor, **operands: Any) -> Any:
    result = _core.run(
        _parse(operator),
        x,
        layout="channels_last" if _is_channels_last(x) else "channels_first",
        below_autograd=True,
        **operands,
    )
    if result is NotImplemented:
        raise TypeError(f"{_parse(operator).name}: tensors must be on the CPU or a CUDA device")
    return result


def _empty(x: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
    strides = _formats.dense_strides(shape, _is_channels_last(x))
    return x.new_empty_strided(shape, strides, dtype=dtype)


def _empty_result(x: Tensor, operator: str, weight: Tensor | None = None) -> Tensor:
    return _empty(x, plan_forward(_parse(operator), x.shape, x, weight).output_shape)


class _Operator(torch.autograd.Function):
    """A subclass defines a PyTorch operator from its `schema`, `kernel` and `fake`."""

    schema: ClassVar[str]
    kernel: ClassVar[Any]
    fake: ClassVar[Any]
    overload: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        name = _library.define(cls.schema)  # type: ignore[no-untyped-call]
        cls.overload = getattr(torch.ops.tilefold, name).default
        _library.impl(name, cls.kernel, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
        # Unlike `register_autograd`, this does not lose forward-mode tangents.
        _library.impl(name, cls.apply, "Autograd")  # type: ignore[no-untyped-call]
        torch.library.register_fake(cls.overload, cls.fake, lib=_library)

    @classmethod
    def call(cls, *arguments: Any) -> Any:
        # `torch.func` follows a Function only if it meets it before the dispatcher does.
        if torch._C._are_functorch_transforms_active():
            return cls.apply(*arguments)
        return cls.overload(*arguments)

    @classmethod
    def forward(cls, *arguments: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return cls.overload(*arguments)

    @classmethod
    def vmap(cls, info: Any, axes: Sequence[Any], *arguments: Any) -> tuple[Any, int]:
        """Folds the mapped axis into the batch."""
        count = info.batch_size
        mapped = [_mapped_first(*pair, count) for pair in zip(arguments, axes, strict=True)]
        batch = mapped[0].shape[1]
        result = cls.call(*cls.folded(*mapped))
        return tree_map(lambda tensor: tensor.unflatten(0, (count, batch)), result), 0

    @staticmethod
    def folded(x: Tensor, *rest: Any) -> tuple[Any, ...]:
        return x.flatten(0, 1), *rest


def _mapped_first(argument: Any, axis: int | None, count: int) -> Any:
    if not isinstance(argument, Tensor):
        return argument
    return argument.expand(count, *argument.shape) if axis is None else argument.movedim(axis, 0)


def _at_indices(x: Tensor, indices: Tensor) -> Tensor:
    """The elements that max pooling chose; 0 for a window that had none."""
    planes, places = x.flatten(2), indices.flatten(2)
    inside = places.clamp(0, planes.shape[2] - 1)
    return planes.gather(2, inside).masked_fill(inside != places, 0).reshape(indices.shape)


class Sum(_Operator):
    schema = "weighted_sum(Tensor x, str operator) -> Tensor"
    fake = _empty_result

    @staticmethod
    def kernel(x: Tensor, operator: str) -> Any:
        return _run(operator, x)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.shape, ctx.operator = list(inputs[0].shape), inputs[1]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return Backward.call(grad, None, ctx.operator, ctx.shape), None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _operator: None) -> Any:
        return Sum.call(tangent, ctx.operator)


class Maximum(_Operator):
    schema = "maximum(Tensor x, str operator) -> (Tensor, Tensor)"
    kernel = Sum.kernel

    @staticmethod
    def fake(x: Tensor, operator: str) -> tuple[Tensor, Tensor]:
        values = _empty_result(x, operator)
        return values, _empty(x, values.shape, torch.int64)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        Sum.setup_context(ctx, inputs, output)
        ctx.mark_non_differentiable(output[1])
        ctx.save_for_backward(output[1])
        ctx.save_for_forward(output[1])

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _indices: Any) -> Any:
        return Backward.call(grad, *ctx.saved_tensors, ctx.operator, ctx.shape), None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _operator: None) -> Any:
        return _at_indices(tangent, *ctx.saved_tensors), None


class Backward(_Operator):
    """Of a weighted sum, or with indices of a maximum."""

    schema = "backward(Tensor grad, Tensor? indices, str operator, SymInt[] input_shape) -> Tensor"

    @staticmethod
    def kernel(grad: Tensor, indices: Tensor | None, operator: str, shape: list[int]) -> Any:
        return _run(operator, grad, input_shape=shape, indices=indices)

    @staticmethod
    def fake(grad: Tensor, _indices: Tensor | None, _operator: str, shape: list[int]) -> Tensor:
        return _empty(grad, shape)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        _, indices, ctx.operator, ctx.shape = inputs
        ctx.save_for_backward(indices)
        ctx.save_for_forward(indices)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (indices,) = ctx.saved_tensors
        result = Sum.call(grad, ctx.operator) if indices is None else _at_indices(grad, indices)
        return result, None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_constants: Any) -> Any:
        return Backward.call(tangent, *ctx.saved_tensors, ctx.operator, ctx.shape)

    @staticmethod
    def folded(grad: Tensor, *rest: Any) -> tuple[Any, ...]:
        indices, operator, shape = rest
        grad = grad.flatten(0, 1)
        indices = None if indices is None else indices.flatten(0, 1)
        return grad, indices, operator, [grad.shape[0], *shape[1:]]


class Convolution(_Operator):
    schema = "conv_transpose(Tensor x, Tensor weight, Tensor? bias, str operator) -> Tensor"

    @staticmethod
    def kernel(x: Tensor, weight: Tensor, bias: Tensor | None, operator: str) -> Any:
        return _run(operator, x, weight=weight, bias=bias)

    @staticmethod
    def fake(x: Tensor, weight: Tensor, _bias: Tensor | None, operator: str) -> Tensor:
        return _empty_result(x, operator, weight)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        x, weight, _, ctx.operator = inputs
        ctx.save_for_backward(x, weight)
        ctx.save_for_forward(x, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, weight = ctx.saved_tensors
        *wanted, wants_bias, _ = ctx.needs_input_grad
        gradients = _convolution_gradients(grad, x, weight, _parse(ctx.operator).arguments, wanted)
        return *gradients, grad.sum((0, *range(2, grad.ndim))) if wants_bias else None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        (x, weight), (of_x, of_weight, of_bias, _) = ctx.saved_tensors, tangents
        first = Convolution.call(of_x, weight, None, ctx.operator)
        return first + Convolution.call(x, of_weight, of_bias, ctx.operator)

    @classmethod
    def vmap(cls, info: Any, axes: Sequence[Any], *arguments: Any) -> tuple[Any, int]:
        *tensors, operator = arguments
        count = info.batch_size
        if axes[1] is None and axes[2] is None:
            x = tensors[0].movedim(axes[0], 0)
            return cls.call(x.flatten(0, 1), *arguments[1:]).unflatten(0, x.shape[:2]), 0
        x, weight, bias = (
            _mapped_first(*pair, count) for pair in zip(tensors, axes[:3], strict=True)
        )
        results = [
            cls.call(x[index], weight[index], None if bias is None else bias[index], operator)
            for index in range(count)
        ]
        return torch.stack(results), 0


def _convolution_gradients(
    grad: Tensor, x: Tensor, weight: Tensor, options: dict[str, Any], wanted: Sequence[bool]
) -> tuple[Tensor | None, ...]:
    """Those of `x` and `weight`, from PyTorch."""
    axes = x.ndim - 2

    def per_axis(name: str, default: int) -> list[Any]:
        value = options[name]
        return list(value) if isinstance(value, tuple) else [value or default] * axes

    stride, dilation = per_axis("stride", 1), per_axis("dilation", 1)
    padding, extra = per_axis("padding", 0), per_axis("output_padding", 0)
    if not all(isinstance(sides, int) for sides in padding):
        # PyTorch cuts the same from both ends, so the gradient gets back what was cut instead.
        amounts: list[int] = []
        for axis, sides in enumerate(padding):
            span = (weight.shape[2 + axis] - 1) * dilation[axis] + 1 + extra[axis]
            total = (x.shape[2 + axis] - 1) * stride[axis] + span - grad.shape[2 + axis]
            before = max(total, 0) // 2 if sides == "same" else sides[0]
            amounts = [before, total - before, *amounts]
        grad, padding = torch.nn.functional.pad(grad, amounts), [0] * axes
    gradients = torch.ops.aten.convolution_backward(
        grad,
        x,
        weight,
        None,
        stride,
        padding,
        dilation,
        True,
        extra,
        options["groups"],
        [*wanted, False],
    )
    return tuple(gradients[:2])
