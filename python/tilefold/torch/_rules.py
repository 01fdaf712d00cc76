"""Every reason to leave a valid call to PyTorch, in one place."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tilefold import _core
from tilefold import _torch_private as private
from tilefold.torch import _formats
from tilefold.torch._sizes import Length, Options

_NARROW_FLOATS = (torch.float16, torch.bfloat16)
_FLOATS = (torch.float32, torch.float64, *_NARROW_FLOATS)

# Past these lengths tilefold's coordinates are exact, and PyTorch's stay float32.
_LONGEST_NEAREST_AXIS = 2**23
_LONGEST_BLENDED_AXIS = 2**16

_MATRIX_INSTRUCTIONS = "PyTorch's 16-bit convolution uses this CPU's matrix instructions"
_FEWEST_CHANNELS = 8

MAY_IGNORE_FACTOR = "PyTorch may ignore the scale factor of an axis that keeps or doubles its size"
NOT_TUNED_FOR_GPU = "no tuned CUDA kernel serves it"

# On small tensors the planner chooses scalar code because it starts soonest, not as a last resort.
_MOST_SCALAR_ELEMENTS = 2**13


class DeclinedError(Exception):
    """Says why PyTorch's own kernel must run a call."""


@dataclass(frozen=True)
class Translation:
    """An aten call in tilefold's words. It reads the aten operator's first argument."""

    operator: str
    input_shape: Sequence[int]
    options: Options
    backward: bool = False
    #: The shape of the forward result's spatial axes, where aten is told it apart from the options.
    output_size: Sequence[int] | None = None
    #: The indices are aten's last argument.
    reads_indices: bool = False
    #: The weight and the bias are aten's second and third. Backward, the input and the weight are.
    weight_shape: Sequence[int] | None = None


def require_gpu(operator: str, x: Tensor) -> None:
    """Raises unless this build's kernels can run on the tensor's device."""
    if torch.version.hip is not None:
        raise DeclinedError("this PyTorch runs on ROCm, and tilefold has only CUDA kernels")
    try:
        _core.require_cuda_device(operator, x.get_device())
    except RuntimeError as error:
        raise DeclinedError(str(error)) from None


def is_photograph(call: Translation, x: Tensor) -> bool:
    """Whether PyTorch would blend integers, as `resize_image` can."""
    return (
        x.dtype == torch.uint8
        and x.is_cpu
        and x.ndim == 4
        and call.operator == "interpolate"
        and not call.backward
        and not call.options["mode"].startswith("nearest")
        and x.shape[1] <= 4
    )


def why_different(name: str, call: Translation, x: Tensor) -> str | None:
    """Why tilefold's answer would not be that of the aten operator `name`. `x` is what it reads."""
    if x.numel() == 0:
        return "the tensor is empty"
    reason = _why_type_differs(name, call, x) or _why_format_differs(name, call, x)
    if reason or call.output_size is None:
        return reason
    if call.operator == "resize_image":
        return _why_pixels_differ(call)
    return why_coordinates_differ(call.options, call.input_shape[2:], call.output_size, x.is_cuda)


def why_slower(call: Translation, x: Tensor, plan: _core.Plan) -> str | None:
    """Why PyTorch's kernel is known to be the faster one."""
    if call.weight_shape and call.backward:
        return why_gradients_slower(x, call.weight_shape, call.options["groups"])
    if call.operator == "conv_transpose" and has_matrix_instructions(x.dtype):
        return _MATRIX_INSTRUCTIONS
    # Some of PyTorch's backward kernels refuse to run in its deterministic mode. Ours never do.
    needed = call.backward and torch.are_deterministic_algorithms_enabled()
    if x.is_cuda and not plan.tuned and not needed:
        return NOT_TUNED_FOR_GPU
    if x.is_cpu and not plan.tuned:
        shapes = (plan.input_shape, plan.output_shape, call.weight_shape or ())
        if max(map(math.prod, shapes)) > _MOST_SCALAR_ELEMENTS:
            return "no vector kernel serves it"
    return None


def why_gradients_slower(x: Tensor, weight_shape: Sequence[int], groups: int) -> str | None:
    """The same for a transposed convolution's gradients. `x` is the input, or the gradient."""
    if has_matrix_instructions(x.dtype):
        return _MATRIX_INSTRUCTIONS
    if x.dtype == torch.bfloat16 and private.has_avx512_bfloat16():
        return "PyTorch's gradients use this CPU's bfloat16 dot products"
    if not _has_vectors():
        return "no vector kernel serves it"
    inputs, outputs = weight_shape[0] // groups, weight_shape[1]
    side_by_side = groups if inputs == outputs == 1 else inputs
    if groups > 1 and side_by_side < _FEWEST_CHANNELS and x.stride(1) == 1:
        return "channels-last groups with so few input channels leave tilefold's vectors empty"
    return None


@functools.cache
def _has_vectors() -> bool:
    return bool(_core.Platform("cpu", {}).figures["target"] != "scalar")


def has_matrix_instructions(dtype: torch.dtype) -> bool:
    if dtype == torch.float16:
        return bool(private.has_amx_float16())
    return dtype == torch.bfloat16 and private.has_amx_bfloat16()


def _why_type_differs(name: str, call: Translation, x: Tensor) -> str | None:
    if call.operator == "resize_image":
        return None
    if x.dtype == torch.uint8 and call.operator == "interpolate" and not call.backward:
        copies = call.options["mode"].startswith("nearest")
        return (
            None
            if copies
            else "tilefold blends uint8 as PyTorch does only in CPU images of 1 to 4 channels"
        )
    if x.dtype not in _FLOATS:
        return "tilefold takes floating-point types, and uint8 for nearest"
    lacks_narrow_floats = name.startswith("avg_pool3d") or call.options.get("antialias")
    if lacks_narrow_floats and x.is_cpu and x.dtype in _NARROW_FLOATS:
        return "PyTorch has no 16-bit kernel for it"
    return None


def _why_format_differs(name: str, call: Translation, x: Tensor) -> str | None:
    lone_volume = name.startswith("max_pool3d") and x.ndim == 4
    lone_image = (
        x.dtype == torch.uint8
        and x.ndim == 4
        and x.shape[0] == 1
        and not _formats.suggests_channels_last(x)
    )
    if (lone_volume or lone_image) and not x.is_contiguous():
        return "PyTorch has a special rule for the memory format of this result"
    return None


def _why_pixels_differ(call: Translation) -> str | None:
    assert call.output_size is not None
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return "the last bits of PyTorch's weights are known only for its x86 vector kernels"
    factors = call.options.get("scale_factor", (1, 1))
    axes = zip(call.input_shape[2:], call.output_size, factors, strict=True)
    if any(old == new and factor != 1 for old, new, factor in axes):
        return "PyTorch may ignore the scale factor of an axis that keeps its size"
    return None


def why_coordinates_differ(
    options: Options, input_size: Sequence[Length], output_size: Sequence[Length], on_gpu: bool
) -> str | None:
    """Why a resize would not read the positions that PyTorch's reads."""
    mode = options["mode"]
    longest = _LONGEST_NEAREST_AXIS if mode.startswith("nearest") else _LONGEST_BLENDED_AXIS
    if any(length > longest for length in (*input_size, *output_size)):
        return "an axis is long enough for tilefold's exact coordinates"
    if "scale_factor" not in options:
        return None
    # Each comparison of a symbolic length ties a graph to its outcome, so none is made in vain.
    for old, new, factor in zip(input_size, output_size, options["scale_factor"], strict=True):
        if factor % 1 and mode == "nearest" and new in (old, 2 * old):
            return MAY_IGNORE_FACTOR
        if factor % 1 and on_gpu and new == old:
            return "on CUDA, PyTorch skips an axis that keeps its size only if all axes do"
    return None
