"""Rotating, deforming and regridding: each result is the input at a coordinate of its own."""

from collections.abc import Sequence
from typing import Any

from tilefold._types import AnyArray, Array, Extents
from tilefold._warp_dispatch import apply


def warp(
    x: Array,
    matrix: Any,
    size: Extents | None = None,
    mode: str = "linear",
    border: str = "constant",
    fill: float = 0,
    *,
    displacement: AnyArray | None = None,
    channel_axis: int | None = None,
    out: Array | None = None,
) -> Array:
    """The result at index `p` is `x` at `matrix @ (p + displacement[p], 1)`, as in SciPy.

    `matrix` is (n, n + 1), or (n + 1, n + 1), which may be a perspective, for 2 or 3 spatial axes
    in the order (depth, height, width). `displacement` is (n, spatial...), in the result's pixels;
    a smaller one is enlarged linearly, with aligned corners. Either may have a batch axis.

    `size` is the input's by default. `mode` is "nearest", "linear", "cubic" or "spline". Outside an
    axis a b c, `border` puts `fill` ("constant"), a a ("edge"), b a ("reflect") or c b ("mirror").
    """
    operands = {"x": x, "matrix": matrix, "displacement": displacement}
    result: Array = apply("warp", (size, mode, border, fill), operands, channel_axis, out)
    return result


def warp_labels(
    labels: Array,
    matrix: Any,
    size: Extents | None = None,
    border: str = "constant",
    fill: int = 0,
    *,
    displacement: AnyArray | None = None,
    channel_axis: int | None = None,
    out: Array | None = None,
) -> Array:
    """Warps integer labels as if each label's 0/1 mask were warped linearly and the largest taken.

    A tie goes to the label that "nearest" picks, if that is among the tied ones, and else to the
    smallest. Labels may be any values, and their number costs nothing. See `warp`.
    """
    operands = {"x": labels, "matrix": matrix, "displacement": displacement}
    result: Array = apply("warp_labels", (size, border, fill), operands, channel_axis, out)
    return result


def grid_sample(
    x: Array,
    grid: AnyArray,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = False,
    *,
    channel_axis: int | None = None,
    out: Array | None = None,
) -> Array:
    """PyTorch's `grid_sample`, for images and volumes.

    `grid` has the type of `x`, and is (batch, spatial..., n) with (x, y, z) from -1 to 1. `mode` is
    "bilinear", "nearest" or "bicubic", and `padding_mode` "zeros", "border" or "reflection".
    """
    options = (mode, padding_mode, align_corners)
    result: Array = apply("grid_sample", options, {"x": x, "grid": grid}, channel_axis, out)
    return result


def grid_sample_backward(
    grad: AnyArray,
    x: Array,
    grid: AnyArray,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = False,
    *,
    needs: Sequence[bool] = (True, True),
    channel_axis: int | None = None,
    out: tuple[Array | None, Array | None] | None = None,
) -> tuple[Array | None, Array | None]:
    """The gradients of `grid_sample`'s `x` and `grid`, or None where `needs` is False."""
    options, operands = (mode, padding_mode, align_corners), {"grad": grad, "x": x, "grid": grid}
    gradients: tuple[Any, Any] = apply("grid_sample", options, operands, channel_axis, out, needs)
    return gradients
