"""Calls of tilefold's own functions that autograd, a tracer or another watcher must see."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilefold._tracing import is_watched
from tilefold.torch._operators import calls, warps
from tilefold.torch._sizes import Length


def run(
    planned: tuple[Any, ...] | None,
    description: tuple[Any, ...],
    x: Tensor,
    channel_axis: int | None,
    out: Any,
    input_shape: Sequence[Length] | None,
    indices: Any,
    weight: Any,
    bias: Any,
) -> Any:
    """Serves a call that PyTorch must see, or returns None. Dynamo follows this code."""
    name, arguments = description[0], description[1:]
    outs = out if isinstance(out, tuple) else (out,)
    if is_watched(by=("jit",)):
        return None
    if not all(_is_dense(value) for value in (x, indices, weight, bias, *outs)):
        if is_watched(by=("tracer",)):
            raise TypeError(
                f"{name}: a traced call takes only dense tensors; with a packed weight or another "
                "kind of array, its result would be recorded as a constant"
            )
        return None
    if planned is not None:
        _check_against(planned, name, x, weight)
    if is_watched(by=("dynamo",)):
        from tilefold.torch._operators.dynamo import run as serve
    else:
        serve = calls.run
    autocasts = planned is None and out is None
    result = serve(name, arguments, x, channel_axis, input_shape, indices, weight, bias, autocasts)
    return result if out is None else _copy_out(name, result, outs)


def run_warp(
    planned: tuple[Any, Any] | None,
    name: str,
    arguments: tuple[Any, ...],
    operands: dict[str, Any],
    channel_axis: int | None,
    out: Any,
    needs: Sequence[bool] | None,
) -> Any:
    """The same for the arguments of `_warp_dispatch.apply`."""
    source = next(iter(operands.values()))
    tensors = {
        operand: value
        if value is None or isinstance(value, Tensor)
        else torch.tensor(value, dtype=torch.float64 if operand == "matrix" else None)
        for operand, value in operands.items()
    }
    if not all(_is_dense(value) for value in (*tensors.values(), out)):
        return None
    if planned is not None:
        _check_against(planned[0], name, source, None)
    if is_watched(by=("dynamo",)):
        from tilefold.torch._operators.dynamo import warp as serve
    else:
        serve = warps.run
    input_shape = None if planned is None or "x" in operands else planned[1]
    result = serve(name, arguments, tensors, channel_axis, needs, input_shape)
    return result if out is None else _copy_out(name, result, (out,))


def _check_against(planned: tuple[Any, ...], name: str, x: Tensor, weight: Tensor | None) -> None:
    """The call is planned anew, but must still be the one that its plan was made for."""
    weight_shape = None if weight is None else tuple(weight.shape)
    given = (str(x.dtype).removeprefix("torch."), tuple(x.shape), weight_shape)
    if given != planned:
        error = TypeError if given[0] != planned[0] else ValueError
        raise error(f"{name}: the plan's type, shape and weight shape are {planned}, got {given}")


def _is_dense(value: Any) -> bool:
    return value is None or (
        isinstance(value, Tensor)
        and value.layout == torch.strided
        and not value.is_nested
        and not value.is_quantized
    )


def _copy_out(name: str, result: Any, outs: tuple[Tensor, ...]) -> Any:
    results = result if isinstance(result, tuple) else (result,)
    if len(outs) > len(results):
        raise TypeError(f"{name}: out must be one array unless indices are returned")
    for out, part in zip(outs, results, strict=False):
        if out.dtype != part.dtype:
            raise TypeError(f"{name}: out must be of {part.dtype}, got {out.dtype}")
        if out.shape != part.shape:
            raise ValueError(f"{name}: out must be {tuple(part.shape)}, got {tuple(out.shape)}")
    written = [out.copy_(part) for out, part in zip(outs, results, strict=False)]
    return (*written, *results[len(outs) :]) if len(results) > 1 else written[0]
