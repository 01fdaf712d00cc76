"""`tilefold run` on an image: which samples an operator gets, and what its result means."""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tilefold._notation import IMAGE_OPERATORS, MAXIMUM_OPERATORS, WEIGHTED_OPERATORS, Call
from tilefold.bench._decisions import DECISIONS
from tilefold.bench._workload import Array
from tilefold.cli import images
from tilefold.cli.images import Format, ImageFile, Picture, Placement, Size

_BLACK_AND_WHITE = np.array([[0, 0, 0, 255], [255, 255, 255, 255]], np.uint8)

Compute = Callable[[Call, Array], Array]  # From and to (height, width, bands).


def is_nearest(operator: str, arguments: Mapping[str, Any]) -> bool:
    default = "nearest" if operator == "interpolate" else ""
    modes = arguments.get("mode", default).removesuffix(",").split(",")
    resizes = operator in ("interpolate", "resize_image")
    return resizes and all(mode.startswith("nearest") for mode in modes)


def keeps_values(operator: str, arguments: Mapping[str, Any]) -> bool:
    """Whether every result is one of the inputs."""
    picks = operator in MAXIMUM_OPERATORS or operator == "interpolate_labels"
    return picks or is_nearest(operator, arguments)


def is_sum(call: Call, picture: Picture) -> bool:
    """Whether each band of the result is a weighted sum of that band alone."""
    if keeps_values(call.operator, call.arguments) or call.operator in (
        *DECISIONS,
        *IMAGE_OPERATORS,
    ):
        return False
    weight, bands = call.arguments.get("weight_shape"), picture.shape[2]
    # A convolution keeps the bands apart only if it has one filter for each.
    return not weight or (weight[:2] == (bands, 1) and call.arguments.get("groups", 1) == bands)


def of_data(call: Call, raster: Picture, operation: Callable[[Array], list[Array]]) -> list[Array]:
    """The result and any indices, of only the samples that are not the no-data value."""
    pixels, missing = raster.pixels, raster.missing
    if is_sum(call, raster):
        return [images.weighted_sum(raster, lambda x: operation(x)[0]).pixels]
    if not missing.any() or call.backward or is_nearest(call.operator, call.arguments):
        return operation(pixels)
    if call.operator == "resize_image":
        raise ValueError("resize_image: would blend the no-data value into data; use interpolate")
    if call.operator not in MAXIMUM_OPERATORS:
        return operation(pixels)
    lowest = np.iinfo(pixels.dtype).min if pixels.dtype.kind in "iu" else -np.inf
    outputs = operation(np.where(missing, pixels.dtype.type(lowest), pixels))
    has_data = operation((~missing).astype(np.uint8))[0]
    return [np.where(has_data, outputs[0], pixels[missing][0]), *outputs[1:]]


def _as_labels(picture: Picture, path: Path) -> Picture:
    if picture.colour != "grey":
        raise ValueError(
            f"{path}: --labels needs a palette or grey image, and this one is {picture.colour}"
        )
    if picture.bilevel:
        indices = picture.pixels // 255
        return replace(picture, stored=indices, palette=_BLACK_AND_WHITE, bilevel=False, clear=None)
    if picture.alpha is not None:
        return replace(picture, stored=picture.pixels[..., :1], alpha=None, premultiplied=False)
    return picture


def prepared(picture: Picture, call: Call, options: argparse.Namespace, to_image: bool) -> Picture:
    """With the samples that the operator is to get."""
    if options.labels:
        return _as_labels(picture, options.input)
    if call.operator in IMAGE_OPERATORS and picture.no_data is None:  # Their white is 255.
        picture = images.in_whole_range(picture)
    if not to_image:  # An array cannot say what its channels are, so they are the usual ones.
        straight = images.with_straight_alpha(picture.in_colours())
        return images.in_rgb(replace(straight, profile=None))
    copies = is_nearest(call.operator, call.arguments) and not call.backward
    return picture if copies else picture.in_colours()


def working_type(call: Call, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Integer pixels stay as they are where the result is exact."""
    exact = keeps_values(call.operator, call.arguments) and not call.backward
    return dtype if exact or call.operator in IMAGE_OPERATORS else np.result_type(dtype, np.float32)


def _of_decision(decided: Array) -> Picture:
    """A mask becomes black and white, and classes their numbers."""
    if decided.dtype == bool:
        return Picture.of_array(decided * np.uint8(255))
    narrowest = np.result_type(np.min_scalar_type(decided.max(initial=0)), np.uint8)
    return Picture(decided.astype(narrowest))


def of_array(call: Call, result: Array) -> Picture:
    """A result that means nothing of what its input did."""
    if result.dtype == bool or call.operator == "interpolate_argmax":
        return _of_decision(result)
    return Picture.of_array(result)


def applied(call: Call, picture: Picture, compute: Compute) -> Picture:
    """The call's result, as a picture of the same type."""
    if call.operator == "resize_image":
        multiplies = picture.alpha is not None and not is_nearest(call.operator, call.arguments)
        alpha = call.arguments.get("alpha", multiplies) and not picture.premultiplied
        call = replace(call, arguments={**call.arguments, "alpha": alpha})
        return replace(picture, stored=compute(call, picture.pixels))

    def operation(pixels: Array) -> Array:
        rounds_once = call.operator == "interpolate" and not call.backward
        dtype = pixels.dtype if rounds_once else working_type(call, pixels.dtype)
        return compute(call, pixels.astype(dtype, copy=False))

    if keeps_values(call.operator, call.arguments):
        return picture.holding(operation(picture.pixels))
    if call.operator in DECISIONS:
        return replace(of_array(call, operation(picture.pixels)), tags=picture.tags)
    if is_sum(call, picture):
        return images.weighted_sum(picture, operation)
    mixed = picture.holding(operation(picture.pixels))
    if mixed.shape[2] == picture.shape[2]:
        return mixed
    return replace(Picture.of_array(mixed.pixels), tags=picture.tags)


def _axis_placement(
    call: Call, arguments: Mapping[str, Any], before: int, after: int
) -> tuple[float, float] | None:
    """The step and the offset along one axis, given the arguments' values for that axis."""
    if kernel := arguments.get("kernel_size"):
        stride, padding = arguments.get("stride", kernel), arguments.get("padding", 0)
        window = (kernel - 1) * arguments.get("dilation", 1) + 1
        if padding == "same":
            padding = max((after - 1) * stride + window - before, 0) // 2
        return stride, (window - stride) / 2 - np.ravel(padding)[0]
    if arguments.get("align_corners"):
        if after == 1 or "," in arguments.get("mode", ""):
            return None
        step = (before - 1) / (after - 1)
        return (step, (1 - step) / 2) if step else None
    factor, mode = arguments.get("scale_factor"), arguments.get("mode", "")
    if not factor or factor * before == after or arguments.get("recompute_scale_factor"):
        return before / after, 0
    # The size was rounded down. Some modes then follow the size, and the rest the factor.
    if after == before or any(word in mode for word in ("area", "spline")):
        return None
    return 1 / factor, 0


def placement(call: Call, before: Size, after: Size) -> Placement | None:
    """Where the result lies in the input, if that is certain."""
    if call.backward or call.operator in WEIGHTED_OPERATORS or call.spatial_axes != 2:
        return None
    keywords = call.keywords()
    if "box" in keywords or "region" in keywords:
        row, column, height, width = keywords.get("region", (0, 0, *before))
        left, top, right, bottom = keywords.get("box", (0, 0, width, height))
        step = (bottom - top) / after[0], (right - left) / after[1]
        return Placement(step, (row + top, column + left))
    axes = []
    for axis in (0, 1):
        values = {n: v[axis] if isinstance(v, tuple) else v for n, v in keywords.items()}
        if not (along := _axis_placement(call, values, before[axis], after[axis])):
            return None
        axes.append(along)
    return Placement(*zip(*axes, strict=True))


def _for_labels(image: ImageFile, target: Format, path: Path) -> ImageFile:
    """Labels are numbers, so they take a type that the format holds without any scaling."""
    pictures = []
    for picture in image.pictures:
        if target.name != "TIFF":
            fits = (
                picture.pixels.astype(name)
                for name in dict.fromkeys([picture.dtype.name, *target.types])
                if name in target.types
            )
            with np.errstate(invalid="ignore"):
                pixels = next((one for one in fits if np.array_equal(one, picture.pixels)), None)
            if pixels is None:
                raise ValueError(f"{path}: cannot hold these labels; write a .tif or .npy file")
            palette = picture.palette if pixels.max() < 256 else None
            picture = replace(picture, stored=pixels, palette=palette)
        if target.name != "TIFF" or not picture.bits:
            picture = replace(picture, highest=None)
        if picture.palette is None and "profile" not in target.holds:
            picture = replace(picture, profile=None)  # Or the numbers would be turned into sRGB.
        pictures.append(picture if target.name == "PNG" else replace(picture, clear=None))
    return replace(image, pictures=pictures, gamma=None)


def encoded(
    image: ImageFile, target: Format, path: Path, *, labels: bool, is_only_copy: bool
) -> tuple[bytes, tuple[str, ...]]:
    """The file's bytes, and the notes on it. Naming a format is consent to its losses, but not
    where the result takes the place of its input."""
    if labels:
        image = _for_labels(image, target, path)
    try:
        fitted = images.fit_to_format(image, target)
        if is_only_copy and (fitted.losses or fitted.notes):
            lacks = " and ".join(fitted.notes or [f"has lost {loss}" for loss in fitted.losses])
            raise ValueError(f"it is the input, and the result {lacks}; name another file")
        return images.encode_image(fitted, target, path.suffix), fitted.notes
    except (OSError, ValueError) as error:
        raise ValueError(f"{path}: cannot be written: {error}") from None
