"""The way of a warp to C++, or to PyTorch or Dask if one of those must see the call."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilefold import _core
from tilefold._dispatch import refuse
from tilefold._tracing import OF_NEW_PRODUCT, OF_NEW_RESULT, RECORDERS, is_watched

OPERATORS = ("warp", "warp_labels", "grid_sample")


def apply(
    name: str,
    options: tuple[Any, ...],
    operands: dict[str, Any],
    channel_axis: int | None,
    out: Any,
    needs: Sequence[bool] | None = None,
    plan: _core.Plan | None = None,
    planned: tuple[Any, Any] | None = None,
) -> Any:
    """`operands` have their names in Python. The first is "x", or for a backward pass "grad".

    `planned` has the plan's `signature_of` and, backward, the input's shape, for Dynamo to read.
    """
    for operand, value in operands.items():
        if value is None and operand != "displacement":
            raise TypeError(f"{name}: {operand} must be an array, got None")
    source, *others = operands.values()
    torch = sys.modules.get("torch")
    may_divert = torch is not None and isinstance(source, torch.Tensor)
    of_result = OF_NEW_PRODUCT if name == "grid_sample" else OF_NEW_RESULT
    by = of_result if out is None and plan is None else RECORDERS
    if not is_watched(source, *others, by=by if may_divert else ("tracer",)):
        if "matrix" in operands:
            operands = _with_plain_types(name, operands)
        result = _run(name, options, operands, channel_axis, out, needs, plan)
        if result is not NotImplemented:
            return result

    dask_array = sys.modules.get("dask.array")
    if dask_array and isinstance(source, dask_array.Array):
        from tilefold import _warp_dask

        if plan is not None or "matrix" not in operands or operands["displacement"] is not None:
            raise TypeError(
                f"{name}: only the functions warp and warp_labels take a Dask array, and without a "
                "displacement"
            )
        return _warp_dask.apply(name, options, source, operands["matrix"], channel_axis, out)
    if may_divert and not is_watched(source, by=("jit",)) and not isinstance(out, tuple | list):
        from tilefold.torch._operators import watched

        result = watched.run_warp(planned, name, options, operands, channel_axis, out, needs)
        if result is not None:
            return result
    outs = out if isinstance(out, tuple | list) else (out,)
    named = [*operands.items(), *(("out", one) for one in outs)]
    return refuse(name, [(operand, value) for operand, value in named if value is not None])


def _with_plain_types(name: str, operands: dict[str, Any]) -> dict[str, Any]:
    """C++ takes a float64 matrix, and a float32 or float64 displacement."""
    matrix, displacement = operands["matrix"], operands["displacement"]
    if hasattr(matrix, "requires_grad"):
        matrix = matrix.double()
    elif not hasattr(matrix, "__cuda_array_interface__"):
        try:
            matrix = np.asarray(matrix).astype(np.float64, casting="same_kind", copy=False)
        except (TypeError, ValueError):
            raise TypeError(f"{name}: matrix must be an array of real numbers") from None
    if not str(getattr(displacement, "dtype", "float32")).endswith(("float32", "float64")):
        if isinstance(displacement, np.ndarray) and displacement.dtype.kind != "c":
            displacement = displacement.astype(np.float32)
        elif hasattr(displacement, "requires_grad") and not displacement.is_complex():
            displacement = displacement.float()
    return {**operands, "matrix": matrix, "displacement": displacement}


def _run(
    name: str,
    options: tuple[Any, ...],
    operands: dict[str, Any],
    channel_axis: int | None,
    out: Any,
    needs: Sequence[bool] | None,
    plan: _core.Plan | None,
) -> Any:
    others, shape = dict(operands), None
    source = others.pop("grad" if "grad" in others else "x")
    if "x" in others:
        others["saved_input"] = others.pop("x")
        shape = getattr(others["saved_input"], "shape", ())
    if plan is not None:
        return plan.run(source, out, needs=needs, **others)
    operator = _core.operator(name, *options)
    return _core.run(operator, source, channel_axis, out, shape, needs=needs, **others)
