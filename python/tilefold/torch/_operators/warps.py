"""`warp`, `warp_labels` and `grid_sample` as PyTorch operators, with their derivatives.

The tensors have a batch and a channel axis. So that `vmap` can fold its axis into the batch, a
matrix and a displacement have a batch axis too, which may be an expanded one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tilefold import _core
from tilefold._arguments import dtype_name
from tilefold._tracing import is_watched
from tilefold.torch import _formats, _sizes
from tilefold.torch._operators import autograd

GRID_MODES = ("bilinear", "nearest", "bicubic")
GRID_PADDINGS = ("zeros", "border", "reflection")


def run(
    name: str,
    arguments: Sequence[Any],
    operands: dict[str, Any],
    channel_axis: int | None,
    needs: Sequence[bool] | None,
    input_shape: Sequence[int] | None,
) -> Any:
    """Validates a call, and runs it through PyTorch's dispatcher.

    `input_shape` is for the backward pass of `warp`, which only a plan has.
    """
    channel_axis = _sizes.fixed(channel_axis)
    options = _core.operator(name, *_sizes.example_of(arguments)).arguments
    if name != "grid_sample" and _sizes.is_symbolic(arguments[0]):
        options["size"] = arguments[0]
        arguments = arguments[1:]
    _sizes.fixed(arguments)
    source = next(iter(operands.values()))
    shape = operands["x"].shape if input_shape is None else input_shape
    axes = _count_axes(name, operands, len(shape))
    missing = axes + 2 - len(shape)
    example = _core.Plan(
        _core.operator(name, **{**options, "size": (1,) * axes}),
        _sizes.example_of(shape),
        dtype_name(source.dtype),
        channel_axis=channel_axis,
    )
    moved = "channel_axis" in example.problem

    def with_all_axes(tensor: Tensor) -> Tensor:
        tensor = tensor[(None,) * missing] if missing else tensor
        return tensor.movedim(-1, 1) if moved else tensor

    def callers(tensor: Tensor) -> Tensor:
        tensor = tensor.movedim(1, -1) if moved else tensor
        return tensor.squeeze(tuple(range(missing))) if missing else tensor

    source = with_all_axes(source)
    if name == "grid_sample":
        grid = operands["grid"][None] if missing else operands["grid"]
        choices = options["mode"], options["padding_mode"], options["align_corners"]
        if needs is None:
            return callers(_grid_sample(source, grid, *choices))
        of_x, of_grid = _grid_gradients(source, with_all_axes(operands["x"]), grid, choices, needs)
        return (
            None if of_x is None else callers(of_x),
            of_grid[0] if missing and of_grid is not None else of_grid,
        )

    matrix, displacement = operands["matrix"], operands["displacement"]
    if autograd.needs_gradient(matrix, displacement):
        raise TypeError(_no_gradient(name))
    batch = source.shape[0]
    matrix = matrix.double().expand(batch, -1, -1) if matrix.ndim == 2 else matrix.double()
    if displacement is not None:
        displacement = displacement if displacement.dtype == torch.float64 else displacement.float()
        if displacement.ndim == axes + 1:
            displacement = displacement.expand(batch, *displacement.shape)
    choices = options.get("mode", "linear"), options["border"], options["fill"]
    if input_shape is not None:
        size = list(input_shape[-axes - 1 : -1] if moved else input_shape[-axes:])
        return callers(
            _OPERATORS["warp_backward"].call(source, matrix, displacement, size, *choices)
        )
    size = _sizes.per_axis(source.shape[2:] if options["size"] is None else options["size"], axes)
    return callers(_OPERATORS[name].call(source, matrix, displacement, size, *choices))


def _count_axes(name: str, operands: dict[str, Any], rank: int) -> int:
    if "grid" in operands:
        shape = operands["grid"].shape
        axes = int(shape[-1]) if shape else 0
        fits = len(shape) == axes + 1 + (rank == axes + 2)
        given, wanted = "grid", "(batch, height, width, 2) or (batch, depth, height, width, 3)"
    else:
        shape = operands["matrix"].shape
        axes = int(shape[-1]) - 1 if shape else 0
        fits = len(shape) in (2, 3) and shape[-2] in (axes, axes + 1)
        given, wanted = "matrix", "2x3 or 3x3 for an image, or 3x4 or 4x4 for a volume"
    if not (fits and axes in (2, 3) and 0 <= rank - axes <= 2):
        raise ValueError(
            f"{name}: the {given} has shape {tuple(shape)}, but must be {wanted}; x has {rank} axes"
        )
    return axes


def _no_gradient(name: str) -> str:
    return (
        f"{name}: has no derivative by its matrix or displacement; detach them, or use grid_sample"
    )


def _run(name: str, options: Sequence[Any], source: Tensor, like: Tensor, **operands: Any) -> Any:
    operator, layout = _core.operator(name, *options), _formats.layout_of(like)
    result = _core.run(operator, source, layout=layout, below_autograd=True, **operands)
    if result is NotImplemented:
        raise TypeError(f"{name}: tensors must be on the CPU")
    return result


def _unless_expanded(operand: Tensor | None, batch: int) -> Tensor | None:
    """One matrix for all samples lets a warp that only scales and shifts run as a resize."""
    is_shared = operand is not None and operand.shape[0] == batch > 1 and operand.stride(0) == 0
    return operand[0] if operand is not None and is_shared else operand


class _Warp(autograd.Operator):
    """Linear in `x` but for `fill`. So it and its backward pass are each other's derivative."""

    schema = (
        "{}(Tensor x, Tensor matrix, Tensor? displacement, SymInt[] size, str mode, str border, "
        "float fill) -> Tensor"
    )
    adjoint = "warp_backward"

    @classmethod
    def kernel(cls, x: Tensor, matrix: Tensor, displacement: Tensor | None, *options: Any) -> Any:
        size, mode, border, fill = options
        operands: dict[str, Any] = {
            "matrix": _unless_expanded(matrix, x.shape[0]),
            "displacement": _unless_expanded(displacement, x.shape[0]),
        }
        if cls.adjoint == "warp":
            size, operands["input_shape"] = x.shape[2:], (*x.shape[:2], *size)
        chosen = (size, mode, border, fill) if cls.operator == "warp" else (size, border, fill)
        return _run(cls.operator, chosen, x, x, **operands)

    @staticmethod
    def fake(x: Tensor, _matrix: Tensor, _displacement: Any, size: list[int], *_rest: Any) -> Any:
        return _formats.empty_result(x, [*x.shape[:2], *size])

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        x, matrix, displacement, ctx.size, ctx.mode, ctx.border, _ = inputs
        ctx.source_size = list(x.shape[2:])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(matrix, displacement)
        ctx.save_for_forward(matrix, displacement)
        if not output.is_floating_point():
            ctx.mark_non_differentiable(output)

    @classmethod
    def backward(cls, ctx: Any, grad: Tensor | None) -> Any:
        if any(ctx.needs_input_grad[1:3]):
            raise TypeError(_no_gradient(cls.operator))
        rest = *ctx.saved_tensors, ctx.source_size, ctx.mode, ctx.border, 0.0
        return None if grad is None else _OPERATORS[cls.adjoint].call(grad, *rest), *[None] * 6

    @classmethod
    def jvp(cls, ctx: Any, tangent: Tensor, *others: Any) -> Any:
        if any(other is not None for other in others):
            raise TypeError(_no_gradient(cls.operator))
        return cls.call(tangent, *ctx.saved_tensors, ctx.size, ctx.mode, ctx.border, 0.0)

    @staticmethod
    def folded(x: Tensor, *rest: Any) -> tuple[Any, ...]:
        return tuple(one.flatten(0, 1) if isinstance(one, Tensor) else one for one in (x, *rest))


class _WarpBackward(_Warp):
    """Its `x` is the gradient, and its `size` that of the forward pass's input."""

    schema = _Warp.schema.replace("{}", "{}_backward")
    adjoint = "warp"


def _needs_pytorch() -> bool:
    """Forward mode, `torch.func` and export take PyTorch's own `grid_sample`."""
    return is_watched(by=("transform", "export"))


def _grid_sample(x: Tensor, grid: Tensor, *choices: Any) -> Any:
    if _needs_pytorch():
        return functional.grid_sample(x, grid, *choices)
    if torch.is_autocast_enabled("cpu"):  # PyTorch's runs in float32 then.
        x, grid = (one if one.dtype == torch.float64 else one.float() for one in (x, grid))
    return _OPERATORS["grid_sample"].call(x, grid, *choices)


def _grid_gradients(
    grad: Tensor, x: Tensor, grid: Tensor, choices: Sequence[Any], needs: Sequence[bool]
) -> list[Any]:
    if _needs_pytorch() or autograd.needs_gradient(grad, x, grid):
        numbers = GRID_MODES.index(choices[0]), GRID_PADDINGS.index(choices[1]), choices[2]
        backward = getattr(torch.ops.aten, f"grid_sampler_{x.ndim - 2}d_backward")
        gradients = backward(grad, x, grid, *numbers, list(needs))
    else:
        gradients = _OPERATORS["grid_sample_backward"].call(grad, x, grid, *choices, list(needs))
    return [one if needed else None for one, needed in zip(gradients, needs, strict=True)]


class _GridSample(autograd.Operator):
    schema = "{}(Tensor x, Tensor grid, str mode, str padding_mode, bool align_corners) -> Tensor"

    @classmethod
    def kernel(cls, x: Tensor, grid: Tensor, *choices: Any) -> Any:
        return _run(cls.operator, choices, x, x, grid=grid)

    @staticmethod
    def fake(x: Tensor, grid: Tensor, *_choices: Any) -> Tensor:
        return _formats.empty_result(x, [*x.shape[:2], *grid.shape[1:-1]])

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        x, grid, *ctx.choices = inputs
        ctx.save_for_backward(x, grid)

    @classmethod
    def backward(cls, ctx: Any, grad: Tensor) -> Any:
        x, grid = ctx.saved_tensors
        gradients = _grid_gradients(grad, x, grid, ctx.choices, ctx.needs_input_grad[:2])
        return *gradients, None, None, None


class _GridSampleBackward(autograd.Operator):
    """Called only where no derivative of it is wanted. A gradient that is not needed is empty."""

    schema = (
        "{}_backward(Tensor grad, Tensor x, Tensor grid, str mode, str padding_mode, "
        "bool align_corners, bool[2] needs) -> (Tensor, Tensor)"
    )

    @classmethod
    def kernel(cls, grad: Tensor, x: Tensor, grid: Tensor, *rest: Any) -> Any:
        *choices, needs = rest
        operands = {"saved_input": x, "grid": grid, "input_shape": x.shape, "needs": needs}
        gradients = _run(cls.operator, choices, grad, x, **operands)
        return tuple(x.new_empty(0) if one is None else one for one in gradients)

    @staticmethod
    def fake(_grad: Tensor, x: Tensor, grid: Tensor, *rest: Any) -> Any:
        of_x = _formats.empty_result(x, x.shape) if rest[-1][0] else x.new_empty(0)
        return of_x, grid.new_empty(grid.shape if rest[-1][1] else 0)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.mark_non_differentiable(*output)


_OPERATORS = autograd.OPERATORS
autograd.define("warp", _Warp, _WarpBackward)
autograd.define("warp_labels", _Warp)
autograd.define("grid_sample", _GridSample, _GridSampleBackward)
