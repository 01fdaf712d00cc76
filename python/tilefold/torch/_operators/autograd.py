"""The operators `torch.ops.tilefold.*` under tilefold's own functions, and their derivatives.

They take tensors with a batch and a channel axis, and then the options as schemas.py writes them.
A weighted sum and its backward pass are each other's derivative, so gradients of any order are
served, in both modes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from tilefold import _core
from tilefold import _torch_private as private
from tilefold._tracing import is_watched
from tilefold.torch import _formats, _sizes
from tilefold.torch._operators import schemas
from tilefold.torch._sizes import Length, Options

_library = torch.library.Library("tilefold", "FRAGMENT")  # type: ignore[no-untyped-call]

#: By the names that they have in `torch.ops.tilefold`.
OPERATORS: dict[str, Any] = {}


def resample(name: str, options: Options, x: Tensor) -> Any:
    result = OPERATORS[name].call(x, *schemas.write(name, options, x.shape[2:]))
    return result if options.get("return_indices", True) else result[0]


def convolve(name: str, options: Options, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    return OPERATORS[name].call(x, weight, bias, *schemas.write(name, options, x.shape[2:]))


def backward(
    name: str, options: Options, grad: Tensor, indices: Tensor | None, shape: Sequence[Length]
) -> Any:
    written = schemas.write(name, options, shape[2:])
    return OPERATORS[f"{name}_backward"].call(grad, indices, shape, *written)


def needs_gradient(*arguments: Any) -> bool:
    return torch.is_grad_enabled() and any(
        isinstance(argument, Tensor) and argument.requires_grad for argument in arguments
    )


def autocast_type(x: Tensor) -> torch.dtype:
    """The type in which PyTorch's own convolution would read `x`."""
    device = x.device.type
    is_on = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    narrows = is_on and x.is_floating_point() and x.dtype != torch.float64
    return torch.get_autocast_dtype(device) if narrows else x.dtype


def autocast(*operands: Tensor | None) -> list[Any]:
    return [None if x is None else x.to(autocast_type(x)) for x in operands]


class Operator(torch.autograd.Function):
    """A kind of operator. `define` makes a subclass for each operator of the kind."""

    #: With gaps for the operator's name and its options.
    schema: ClassVar[str]
    kernel: ClassVar[Any]
    fake: ClassVar[Any]
    operator: ClassVar[str]
    overload: ClassVar[Any]

    @classmethod
    def run(cls, options: Sequence[Any], x: Tensor, like: Any = None, **operands: Any) -> Any:
        """The result has the layout of `like`, or else of `x`."""
        result = _core.run(
            _core.operator(cls.operator, **schemas.read(cls.operator, options)),
            x,
            layout=_formats.layout_of(x if like is None else like),
            below_autograd=True,
            **operands,
        )
        if result is NotImplemented:
            raise TypeError(f"{cls.operator}: tensors must be on the CPU or a CUDA device")
        return result

    @classmethod
    def call(cls, *arguments: Any) -> Any:
        # `torch.func` follows a Function only if it meets it before the dispatcher does.
        # `functionalize` is the exception: it takes operators, and no Function.
        transform = private.current_transform()
        if transform is not None and transform.key().name != "Functionalize":
            return cls.with_derivative(*arguments)
        return cls.overload(*arguments)

    @classmethod
    def at_autograd(cls, *arguments: Any) -> Any:
        if needs_gradient(*arguments) or is_watched(by=("transform",)):
            return cls.with_derivative(*arguments)
        return cls.forward(*arguments)

    @classmethod
    def with_derivative(cls, *arguments: Any) -> Any:
        return cls.apply(*arguments)

    @classmethod
    def forward(cls, *arguments: Any) -> Any:
        with private.below_autograd():
            return cls.overload(*arguments)

    @classmethod
    def vmap(cls, info: Any, axes: Sequence[Any], *arguments: Any) -> tuple[Any, int]:
        """Folds the mapped axis into the batch."""
        count = info.batch_size
        mapped = [_mapped_first(*pair, count) for pair in zip(arguments, axes, strict=True)]
        batch = mapped[0].shape[1]
        result = cls.call(*cls.folded(*mapped))
        if isinstance(result, tuple):
            return tuple(part.unflatten(0, (count, batch)) for part in result), 0
        return result.unflatten(0, (count, batch)), 0

    @staticmethod
    def folded(x: Tensor, *rest: Any) -> tuple[Any, ...]:
        return x.flatten(0, 1), *rest


def _mapped_first(argument: Any, axis: int | None, count: int) -> Any:
    if not isinstance(argument, Tensor):
        return argument
    return argument.expand(count, *argument.shape) if axis is None else argument.movedim(axis, 0)


def _at_indices(x: Tensor, indices: Tensor) -> Tensor:
    """The elements that max pooling chose; 0 for a window that had none."""
    # The batching of `torch.autograd.functional` has a rule for `reshape`, but not for `flatten`.
    planes, places = (one.reshape(*one.shape[:2], math.prod(one.shape[2:])) for one in (x, indices))
    inside = places.clamp(0, planes.shape[2] - 1)
    return planes.gather(2, inside).masked_fill(inside != places, 0).reshape(indices.shape)


class Sum(Operator):
    schema = "{}(Tensor x, {}) -> Tensor"

    @classmethod
    def kernel(cls, x: Tensor, *options: Any) -> Any:
        return cls.run(options, x)

    @classmethod
    def fake(cls, x: Tensor, *options: Any) -> Any:
        size = _sizes.output_size(schemas.read(cls.operator, options), x.shape[2:])
        return _formats.empty_result(x, [*x.shape[:2], *size])

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        x, *ctx.options = inputs
        ctx.shape = list(x.shape)

    @classmethod
    def backward(cls, ctx: Any, grad: Tensor, *_of_indices: Any) -> Any:
        (indices,) = ctx.saved_tensors or (None,)
        adjoint = OPERATORS[f"{cls.operator}_backward"]
        return adjoint.call(grad, indices, ctx.shape, *ctx.options), *[None] * len(ctx.options)

    @classmethod
    def jvp(cls, ctx: Any, tangent: Tensor, *_constants: Any) -> Any:
        return cls.call(tangent, *ctx.options)


class _Maximum(Sum):
    """Its last option is `return_indices`. Without that, the indices are an empty tensor."""

    schema = "{}(Tensor x, {}) -> (Tensor, Tensor)"

    @classmethod
    def with_derivative(cls, *arguments: Any) -> Any:
        return cls.apply(*arguments[:-1], True)

    @classmethod
    def kernel(cls, x: Tensor, *options: Any) -> Any:
        result = cls.run(options, x)
        return result if options[-1] else (result, x.new_empty(0, dtype=torch.int64))

    @classmethod
    def fake(cls, x: Tensor, *options: Any) -> Any:
        values = super().fake(x, *options)
        return values, _formats.empty_result(x, values.shape if options[-1] else [0], torch.int64)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        Sum.setup_context(ctx, inputs, output)
        ctx.mark_non_differentiable(output[1])
        ctx.save_for_backward(output[1])
        ctx.save_for_forward(output[1])

    @classmethod
    def jvp(cls, ctx: Any, tangent: Tensor, *_constants: Any) -> Any:
        return _at_indices(tangent, *ctx.saved_tensors), None


class Backward(Operator):
    """Of a weighted sum, or with indices of a maximum."""

    schema = "{}_backward(Tensor grad, Tensor? indices, SymInt[] input_shape, {}) -> Tensor"

    @classmethod
    def kernel(cls, grad: Tensor, indices: Tensor | None, shape: list[int], *options: Any) -> Any:
        return cls.run(options, grad, input_shape=shape, indices=indices)

    @staticmethod
    def fake(grad: Tensor, _indices: Tensor | None, shape: list[int], *_options: Any) -> Tensor:
        return _formats.empty_result(grad, shape)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        _, indices, ctx.shape, *ctx.options = inputs
        ctx.save_for_backward(indices)
        ctx.save_for_forward(indices)

    @classmethod
    def backward(cls, ctx: Any, grad: Tensor) -> Any:
        (indices,) = ctx.saved_tensors
        constants = [None] * (2 + len(ctx.options))
        if indices is None:
            return OPERATORS[cls.operator].call(grad, *ctx.options), *constants
        return _at_indices(grad, indices), *constants

    @classmethod
    def jvp(cls, ctx: Any, tangent: Tensor, *_constants: Any) -> Any:
        return cls.call(tangent, *ctx.saved_tensors, ctx.shape, *ctx.options)

    @staticmethod
    def folded(grad: Tensor, *rest: Any) -> tuple[Any, ...]:
        indices, shape, *options = rest
        grad = grad.flatten(0, 1)
        indices = None if indices is None else indices.flatten(0, 1)
        return grad, indices, [grad.shape[0], *shape[1:]], *options


class Product(Operator):
    """Linear in `x` and in `weight`, with a bias added."""

    schema = "{}(Tensor x, Tensor weight, Tensor? bias, {}) -> Tensor"
    #: From the result's gradient, `x`, `weight`, the options, and which of the two are wanted.
    gradients: ClassVar[Any]

    @classmethod
    def kernel(cls, x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Any:
        return cls.run(options, x, weight=weight, bias=bias)

    @classmethod
    def under_autocast(cls, x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Any:
        operands = autocast(x, weight, bias)
        with private.autocast_disabled():
            return cls.overload(*operands, *options)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        x, weight, _, *ctx.options = inputs
        ctx.save_for_backward(x, weight)
        ctx.save_for_forward(x, weight)

    @classmethod
    def backward(cls, ctx: Any, grad: Tensor) -> Any:
        *wanted, wants_bias = ctx.needs_input_grad[:3]
        options = schemas.read(cls.operator, ctx.options)
        gradients = cls.gradients(grad, *ctx.saved_tensors, options, wanted)
        of_bias = grad.sum((0, *range(2, grad.ndim))) if wants_bias else None
        return *gradients, of_bias, *[None] * len(ctx.options)

    @classmethod
    def jvp(cls, ctx: Any, *tangents: Any) -> Any:
        (x, weight), (of_x, of_weight, of_bias) = ctx.saved_tensors, tangents[:3]
        first = cls.call(of_x, weight, None, *ctx.options)
        return first + cls.call(x, of_weight, of_bias, *ctx.options)

    @classmethod
    def vmap(cls, info: Any, axes: Sequence[Any], *arguments: Any) -> tuple[Any, int]:
        tensors, options = arguments[:3], arguments[3:]
        count = info.batch_size
        if axes[1] is None and axes[2] is None:
            x = tensors[0].movedim(axes[0], 0)
            return cls.call(x.flatten(0, 1), *arguments[1:]).unflatten(0, x.shape[:2]), 0
        x, weight, bias = (
            _mapped_first(*pair, count) for pair in zip(tensors, axes[:3], strict=True)
        )
        results = [
            cls.call(x[index], weight[index], None if bias is None else bias[index], *options)
            for index in range(count)
        ]
        return torch.stack(results), 0


def define(operator: str, *kinds: type[Operator]) -> None:
    library: Any = _library
    for kind in kinds:
        schema = kind.schema.format(operator, schemas.parameters(operator))
        name = library.define(schema, tags=[torch.Tag.flexible_layout])
        overload = getattr(torch.ops.tilefold, name).default
        title = name.title().replace("_", "")
        function: Any = type(title, (kind,), {"operator": operator, "overload": overload})
        library.impl(name, function.kernel, "CompositeExplicitAutograd")
        # Unlike `register_autograd`, this does not lose forward-mode tangents.
        library.impl(name, function.at_autograd, "Autograd")
        torch.library.register_fake(overload, function.fake, lib=library)
        if issubclass(kind, Product):
            for key in ("AutocastCPU", "AutocastCUDA"):
                library.impl(name, function.under_autocast, key)
        OPERATORS[name] = function


define("avg_pool", Sum, Backward)
define("adaptive_avg_pool", Sum, Backward)
define("interpolate", Sum, Backward)
define("max_pool", _Maximum, Backward)
define("adaptive_max_pool", _Maximum, Backward)
