"""A call of `F.interpolate` in tilefold's words, and on tilefold's kernels for a GPU."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tilefold import _core
from tilefold import _torch_private as private
from tilefold._arguments import dtype_name
from tilefold.torch import _formats, _rules, _sizes
from tilefold.torch._operators import autograd
from tilefold.torch._overrides.aten import RESAMPLING
from tilefold.torch._report import count, entry_for
from tilefold.torch._rules import DeclinedError
from tilefold.torch._sizes import Length, Options

_MODES = ("nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "area")


def lengths_of(x: Tensor, resize: Options) -> list[Length]:
    return _sizes.output_size({"size": resize.get("size"), **_factors_of(x, resize)}, x.shape[2:])


def _factors_of(x: Tensor, resize: Options) -> Options:
    if (factors := resize.get("scale_factor")) is None:
        return {}
    return {"scale_factor": [float(factor) for factor in _sizes.per_axis(factors, x.ndim - 2)]}


def options_of(x: Tensor, resize: Options) -> Options:
    """The keywords of `F.interpolate` in tilefold's words. Raises where results would differ."""
    mode, lengths = resize.get("mode", "nearest"), lengths_of(x, resize)
    if mode not in _MODES and not resize.get("antialias"):
        raise DeclinedError(f"tilefold lacks the mode {mode!r}")
    factors = (
        {} if resize.get("recompute_scale_factor") or mode == "area" else _factors_of(x, resize)
    )
    options = {
        "mode": mode,
        "align_corners": bool(resize.get("align_corners")),
        "antialias": bool(resize.get("antialias")),
        **(factors or {"size": lengths}),
    }
    if reason := _rules.why_coordinates_differ(options, x.shape[2:], lengths, x.is_cuda):
        raise DeclinedError(reason)
    return options


def aten_name(resize: Options, axes: int) -> str:
    mode = resize.get("mode", "nearest").replace("-", "_")
    if mode == "area":
        return f"_adaptive_avg_pool{max(axes, 2)}d"
    name = f"upsample_{mode}{axes}d{'_aa' if resize.get('antialias') else ''}"
    return name if name in RESAMPLING else f"_{name}"


def gives_channels_last(x: Tensor, resize: Options) -> bool:
    """PyTorch's rule."""
    pools_volume = resize.get("mode") == "area" and x.ndim == 5
    return _formats.suggests_channels_last(x) and not pools_volume


def result_type(x: Tensor, resize: Options) -> torch.dtype:
    """On a GPU, autocast runs most resizes in float32. Dynamo's fake tensors do not show that."""
    device = x.device.type
    widens = (
        device in ("cuda", "xpu")
        and torch.is_autocast_enabled(device)
        and x.dtype in (torch.float16, torch.bfloat16)
        and private.has_kernel(
            f"aten::{aten_name(resize, x.ndim - 2)}", f"Autocast{device.upper()}"
        )
    )
    return torch.float32 if widens else x.dtype


def require_floats(x: Tensor) -> None:
    if not x.is_floating_point() or not x.numel():
        raise DeclinedError("the resize is of integers, or of an empty tensor")


def gpu_template(
    name: str, options: Options, shape: Sequence[Length], dtype: torch.dtype, layout: str
) -> str:
    """Raises unless a tuned CUDA kernel serves the operator, and its gradient if one may follow."""
    values, shape = _sizes.example_of([[options[one] for one in _core.OPTIONS[name]], shape])
    differentiable = name not in ("interpolate_argmax", "interpolate_threshold")
    template = _tuned(name, values, shape, dtype, layout, False)
    if template and differentiable and torch.is_grad_enabled():
        template = _tuned(name, values, shape, dtype, layout, True) and template
    if not template:
        raise DeclinedError(_rules.NOT_TUNED_FOR_GPU)
    return template


@functools.lru_cache(maxsize=1024)
def _tuned(
    name: str, values: Sequence[Any], shape: Any, dtype: torch.dtype, layout: Any, backward: bool
) -> str | None:
    try:
        operator, platform = _core.operator(name, *values), _core.Platform("cuda", {})
        plan = _core.Plan(operator, shape, dtype_name(dtype), layout, backward, platform)
    except (TypeError, ValueError):
        return None
    return plan.template if plan.tuned else None


def on_gpu(x: Tensor, resize: Options, *, widens: bool = True) -> Tensor:
    """Under `cuda=True`. Without `widens`, the caller needs no float32 result under autocast."""
    dtype = result_type(x, resize) if widens else x.dtype
    name, shape = aten_name(resize, x.ndim - 2), _sizes.example_of(x.shape)
    try:
        _rules.require_gpu("interpolate", x)
        require_floats(x)
        options = _sizes.resize_within(options_of(x, resize))
        template = gpu_template("interpolate", options, x.shape, dtype, _formats.layout_of(x))
    except DeclinedError as error:
        count(entry_for(name, x, taken=False, reason=str(error)), shape)
        theirs: Tensor = functional.interpolate(x, **resize)
        return theirs
    x = x.to(dtype)
    count(entry_for(name, x, taken=True, reason=template), shape)
    ours = autograd.resample("interpolate", options, x)
    return _formats.in_format(ours, gives_channels_last(x, resize))
