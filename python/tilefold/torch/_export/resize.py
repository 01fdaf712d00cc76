"""An exported resize: PyTorch's `interpolate`, or in an ONNX model its `Resize`.

Both have cubic and antialiased filters for images only. A filter works on each axis by itself, so
signals and volumes go through them an axis at a time, as images of one row.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

from tilefold.torch import _sizes
from tilefold.torch._sizes import Length, Options


def unexportable(name: str, option: str) -> ValueError:
    target = "ONNX" if torch.onnx.is_in_onnx_export() else f"PyTorch {torch.__version__}"
    return ValueError(f"{name}: cannot export {option}, for which {target} has no operator")


def in_float32(function: Callable[[Tensor], Any], x: Tensor, wanted: bool = True) -> Tensor:
    """If `wanted`, computes the narrow types in float32 and rounds once, as tilefold does."""
    widens = wanted and x.element_size() < 4
    result: Tensor = function(x.float() if widens else x)
    return result.to(x.dtype) if widens else result


@dataclass(frozen=True)
class _Resize:
    curve: str  # "nearest", "nearest-exact", "linear", "cubic" or "lanczos"
    antialias: bool
    align_corners: bool
    sizes: Sequence[Length]
    #: None if the sizes alone decide the coordinates.
    factors: Sequence[float] | None

    @property
    def copies(self) -> bool:
        return self.curve.startswith("nearest")

    @property
    def needs_images(self) -> bool:
        return self.antialias or self.curve == "cubic"

    def pytorch_mode(self) -> str:
        if self.curve == "linear":
            return ("linear", "bilinear", "trilinear")[len(self.sizes) - 1]
        return "bicubic" if self.curve == "cubic" else self.curve


def _read(name: str, options: Options, lengths: Sequence[Length]) -> _Resize:
    if options["mode"] == "spline" or "," in options["mode"]:
        raise unexportable(name, f"mode={options['mode']!r}")
    curve = options["mode"].removeprefix("bi").removeprefix("tri")
    if curve == "nearest" and options["half_pixel_centers"]:
        curve = "nearest-exact"
    antialias, align_corners = options["antialias"], options["align_corners"]
    to_onnx = torch.onnx.is_in_onnx_export()
    if curve == "lanczos":
        if to_onnx or not hasattr(torch.ops.aten, "_upsample_lanczos2d_aa"):
            raise unexportable(name, "mode='lanczos'")
        if not antialias:
            raise unexportable(name, "mode='lanczos' without antialias")
    if antialias and align_corners and (to_onnx or curve == "lanczos"):
        raise unexportable(name, f"align_corners with antialias in mode={options['mode']!r}")
    factors = None
    if options["scale_factor"] is not None and not options["recompute_scale_factor"]:
        factors = _sizes.per_axis(options["scale_factor"], len(lengths))
    return _Resize(curve, antialias, align_corners, _sizes.output_size(options, lengths), factors)


def resize(options: Options, x: Tensor) -> Tensor:
    call = _read("interpolate", options, x.shape[2:])
    at_once = _onnx_resize if torch.onnx.is_in_onnx_export() else _interpolate
    if call.copies:
        has_kernel = x.is_floating_point() or x.dtype == torch.uint8
        agrees = _pytorch_picks_alike(call, x.shape[2:])
        if at_once is _onnx_resize:  # It rounds otherwise, and centred outputs often meet ties.
            agrees = call.curve == "nearest" and not call.align_corners
        return at_once(call, x) if has_kernel and agrees else _gather(call, x)
    # PyTorch's antialiasing to one column is wrong when the height changes too.
    to_one_column = call.antialias and statically_known_true(call.sizes[-1] == 1)
    if not call.needs_images or (x.ndim == 4 and not to_one_column):
        return in_float32(lambda x: at_once(call, x), x, call.antialias)

    def axis_by_axis(x: Tensor) -> Tensor:
        for axis, size in enumerate(call.sizes):
            factors = call.factors and [1.0, call.factors[axis]]
            x = x.movedim(axis + 2, -1).clone(memory_format=torch.contiguous_format)
            rows = x.flatten(1, -2).unsqueeze(2)
            rows = at_once(replace(call, sizes=[1, size], factors=factors), rows)
            x = rows.reshape(*x.shape[:-1], size).movedim(-1, axis + 2)
        return x

    return in_float32(axis_by_axis, x)


def resize_backward(options: Options, grad: Tensor, shape: Sequence[Length]) -> Tensor:
    name, axes = "interpolate_backward", len(shape) - 2
    call = _read(name, options, shape[2:])
    if call.needs_images and axes != 2:
        option = "antialias" if call.antialias else f"mode={options['mode']!r}"
        raise unexportable(name, f"{option} in {axes}-D")
    if call.copies and not _pytorch_picks_alike(call, shape[2:]):
        option = "align_corners" if call.align_corners else f"scale_factor={call.factors}"
        raise unexportable(name, f"{option} in mode={options['mode']!r}")
    operator = f"upsample_{call.pytorch_mode().replace('-', '_')}{axes}d"
    if call.antialias or call.curve == "nearest-exact":
        operator = f"_{operator}{'_aa' if call.antialias else ''}"
    corners = [] if call.copies else [call.align_corners]
    gradient = getattr(torch.ops.aten, f"{operator}_backward")
    try:
        result: Tensor = gradient(grad, call.sizes, shape, *corners, *(call.factors or ()))
    except RuntimeError as error:  # PyTorch's shape functions for most of these take only numbers.
        if _sizes.is_symbolic([shape, call.sizes]):
            raise unexportable(
                name, f"a dynamic input_shape in mode={options['mode']!r}"
            ) from error
        raise
    return result


def _pytorch_picks_alike(call: _Resize, lengths: Sequence[Length]) -> bool:
    """PyTorch's nearest has no corners, and may ignore the factor of a kept or doubled size."""
    shortest = [2 if _sizes.is_symbolic(length) else length for length in lengths]
    return not call.align_corners and not any(
        int(factor) in (1, 2) and 0 < factor % 1 * length < 1
        for factor, length in zip(call.factors or (), shortest, strict=False)
    )


def _gather(call: _Resize, x: Tensor) -> Tensor:
    """Nearest, with tilefold's float32 coordinates written out."""
    for axis, size in enumerate(call.sizes):
        length = x.shape[axis + 2]
        outputs = torch.arange(size, dtype=torch.float32, device=x.device)
        if call.align_corners:
            places = outputs * ((length - 1) / torch.sym_max(size - 1, 1)) + 0.5
        else:
            step = 1 / call.factors[axis] if call.factors else length / size
            places = (outputs + 0.5 if call.curve == "nearest-exact" else outputs) * step
        x = x.index_select(axis + 2, places.long().clamp(max=length - 1))
    return x


def _interpolate(call: _Resize, x: Tensor) -> Tensor:
    return functional.interpolate(
        x,
        size=None if call.factors else call.sizes,
        scale_factor=call.factors,
        mode=call.pytorch_mode(),
        align_corners=None if call.copies else call.align_corners,
        antialias=call.antialias,
    )


def _onnx_resize(call: _Resize, x: Tensor) -> Tensor:
    """Written directly: PyTorch's exporter drops scale factors, and some filters' borders."""
    transformation = "asymmetric" if call.copies else "half_pixel"
    attributes: dict[str, Any] = {
        "mode": call.curve,
        "coordinate_transformation_mode": "align_corners" if call.align_corners else transformation,
    }
    if call.copies:
        attributes["nearest_mode"] = "floor"
    if call.antialias:
        attributes.update(antialias=1, exclude_outside=1, cubic_coeff_a=-0.5)
    shape = [*x.shape[:2], *call.sizes]
    # ONNX's factors are float32, in which 10 * 0.7 is less than 7; so sizes serve where they can.
    if (
        call.factors is None
        or call.align_corners
        or all(
            not _sizes.is_symbolic(length) and (length * factor).is_integer()
            for length, factor in zip(x.shape[2:], call.factors, strict=True)
        )
    ):
        sizes = [torch.full((1,), length, dtype=torch.int64) for length in shape]
        inputs = [x, None, None, torch.cat(sizes)]
    else:
        inputs = [x, None, torch.tensor([1.0, 1.0, *call.factors], dtype=torch.float32)]
    return torch.onnx.ops.symbolic("Resize", inputs, attributes, dtype=x.dtype, shape=shape)
