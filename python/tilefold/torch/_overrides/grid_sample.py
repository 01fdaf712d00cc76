"""aten's `grid_sampler` kernels on tilefold, forward and backward."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from tilefold import _core
from tilefold._arguments import dtype_name
from tilefold.torch._operators.warps import GRID_MODES, GRID_PADDINGS
from tilefold.torch._report import count, entry_for

NAMES = tuple(f"grid_sampler_{axes}d{suffix}" for axes in (2, 3) for suffix in ("", "_backward"))
_REFUSED = "PyTorch refuses these arguments"


def run(name: str, arguments: Sequence[Any]) -> Any:
    """The result of an aten call from below autograd, or None if PyTorch must run it."""
    backward = name.endswith("_backward")
    source = arguments[0]
    x, grid, *choices = arguments[backward : backward + 5]
    operator, reason = None, _REFUSED
    if grid.dtype == x.dtype == source.dtype and grid.is_cpu and x.is_cpu:
        shapes = source.shape, x.shape, grid.shape
        operator, reason = _route(name, *shapes, x.dtype, *choices)
    count(entry_for(name, source, taken=operator is not None, reason=reason), source.shape)
    if operator is None:
        return None
    others: dict[str, Any] = {"grid": grid, "layout": "channels_first", "below_autograd": True}
    if backward:
        others.update(saved_input=x, input_shape=x.shape, needs=arguments[-1])
    result = _core.run(operator, source, **others)
    if result is NotImplemented:
        return None
    # PyTorch's kernel always returns the grid's gradient, so its traced graphs expect a tensor.
    return (result[0], grid.new_zeros(grid.shape)) if backward and result[1] is None else result


@functools.lru_cache(1024)
def _route(
    name: str,
    source_shape: torch.Size,
    shape: torch.Size,
    grid_shape: torch.Size,
    dtype: torch.dtype,
    mode: int,
    padding: int,
    align_corners: bool,
) -> tuple[_core.Operator | None, str]:
    """The operator and its template, or None and why PyTorch must run the call."""
    axes = 3 if "3d" in name else 2
    fits = len(shape) == len(grid_shape) == axes + 2 and grid_shape[0] == shape[0]
    if not (fits and grid_shape[-1] == axes and 0 <= mode <= 2 and 0 <= padding <= 2):
        return None, _REFUSED
    if 0 in (*shape, *grid_shape):
        return None, "the tensor is empty"
    if dtype in (torch.float16, torch.bfloat16):
        return None, "PyTorch rounds these coordinates to 16 bits"
    if dtype != torch.float32:
        return None, "no vector kernel serves it"
    if axes == 3 and GRID_MODES[mode] == "bicubic" and not _has_tricubic():
        return None, _REFUSED
    choices = GRID_MODES[mode], GRID_PADDINGS[padding], align_corners
    operator = _core.operator("grid_sample", *choices, grid_shape[1:-1])
    plan = _core.Plan(operator, shape, dtype_name(dtype), backward=name.endswith("_backward"))
    if plan.input_shape != source_shape:
        return None, _REFUSED
    return (operator, plan.template) if plan.tuned else (None, "no vector kernel serves it")


def _has_tricubic() -> bool:
    return "tricubic" in (torch.nn.functional.grid_sample.__doc__ or "")
