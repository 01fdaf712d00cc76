"""A resize whose values are reduced at once, to labels or to a loss, and never stored."""

from collections.abc import Sequence
from typing import Any

from tilefold import _loss
from tilefold._arguments import dtype_name
from tilefold._dispatch import apply
from tilefold._types import AnyArray, Array, Extents, Factors


def interpolate_argmax(
    x: Array,
    size: Extents | None = None,
    scale_factor: Factors | None = None,
    mode: str | Sequence[str] = "linear",
    align_corners: bool | None = None,
    antialias: bool = False,
    dtype: Any = "int64",
    *,
    channel_axis: int | None = None,
    out: Array | None = None,
) -> Array:
    """The best class at each position of `interpolate(x, ...)`; the channel axis is dropped.

    The first of equal scores wins, and so does the first NaN. `dtype` is the result's: an integer
    type that can hold every class.
    """
    resize = (size, scale_factor, mode, align_corners, antialias)
    name = None if dtype is None else dtype_name(dtype)
    return apply(("interpolate_argmax", *resize, name), x, channel_axis, out)


def interpolate_threshold(
    x: Array,
    size: Extents | None = None,
    scale_factor: Factors | None = None,
    mode: str | Sequence[str] = "linear",
    align_corners: bool | None = None,
    antialias: bool = False,
    threshold: float = 0.0,
    packed: bool = False,
    *,
    channel_axis: int | None = None,
    out: Array | None = None,
) -> Array:
    """`interpolate(x, ...) > threshold`, as bool.

    With `packed`, the result is `np.packbits` of that along its width, as uint8.
    """
    resize = (size, scale_factor, mode, align_corners, antialias)
    return apply(("interpolate_threshold", *resize, threshold, packed), x, channel_axis, out)


def interpolate_labels(
    labels: Array,
    size: Extents | None = None,
    scale_factor: Factors | None = None,
    mode: str | Sequence[str] = "linear",
    align_corners: bool | None = None,
    antialias: bool = False,
    *,
    channel_axis: int | None = None,
    out: Array | None = None,
) -> Array:
    """Resizes integer labels as if each label's 0/1 mask were resized and the largest taken.

    A tie goes to the label that "nearest-exact" picks, if that is among the tied ones, and else to
    the smallest. Labels may be any values, and their number costs nothing. All axes are kept, so a
    map without batch and channel axes needs a tuple.
    """
    resize = (size, scale_factor, mode, align_corners, antialias)
    return apply(("interpolate_labels", *resize), labels, channel_axis, out)


def interpolate_cross_entropy(
    x: Array,
    target: AnyArray,
    mode: str | Sequence[str] = "linear",
    align_corners: bool | None = None,
    weight: AnyArray | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    channel_axis: int | None = None,
    out: Array | None = None,
) -> Array:
    """PyTorch's `cross_entropy` of the scores `x`, resized to the shape of `target`.

    `x` is (batch, classes, spatial...), and `target` is (batch, spatial...), of any integer type.
    `weight` is (classes,). The result has no axes, or with `reduction="none"` those of `target`.
    """
    options = (mode, align_corners, ignore_index, reduction, label_smoothing)
    loss: Array = _loss.apply(options, None, x, target, weight, channel_axis, out)
    return loss


def interpolate_cross_entropy_backward(
    grad: AnyArray | float,
    x: Array,
    target: AnyArray,
    mode: str | Sequence[str] = "linear",
    align_corners: bool | None = None,
    weight: AnyArray | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    channel_axis: int | None = None,
    out: Array | None = None,
) -> Array:
    """The gradient of `interpolate_cross_entropy`'s `x`, given that of its result, such as 1.0."""
    options = (mode, align_corners, ignore_index, reduction, label_smoothing)
    gradient: Array = _loss.apply(
        options, _loss.as_gradient(grad, x), x, target, weight, channel_axis, out
    )
    return gradient
