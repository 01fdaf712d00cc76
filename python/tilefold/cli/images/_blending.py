"""Weighted sums of a picture, to which clear pixels and those without data add nothing."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tilefold.cli.images._picture import COLOUR_BANDS, Array, Picture

# Dividing by a smaller share of a filter's weight would blow up its negative lobes.
_LEAST_SHARE_WITH_DATA = 0.2
_LEAST_WEIGHT = 1e-4  # Above what rounding leaves of weights that cancel.
# The integers that the operators round themselves, with no float copy of the picture.
_SUMMED_INTEGERS = ("int8", "uint8", "int16", "uint16", "int32")

Operation = Callable[[Array], Array]


def _divided(sums: Array, weights: Array) -> Array:
    quotient: Array = np.divide(sums, weights, out=np.zeros_like(sums), where=weights > 0)
    return quotient


def _floats(picture: Picture) -> Array:
    return picture.pixels.astype(np.result_type(picture.dtype, np.float32))


def _sum_of_data(picture: Picture, no_data: float, operation: Operation) -> Picture:
    pixels, missing = _floats(picture), picture.missing
    if missing.any():
        whole = operation(np.ones_like(pixels))
        share = _divided(operation((~missing).astype(pixels.dtype)), whole)
        sums = _divided(operation(np.where(missing, 0, pixels)), share)
        is_empty = share < _LEAST_SHARE_WITH_DATA
        # Weights that add up to nothing, as an edge filter's do, need every one of their samples.
        if (is_strict := whole < _LEAST_WEIGHT).any():
            sums[is_strict] = operation(np.where(missing, np.nan, pixels))[is_strict]
            is_empty[is_strict] = np.isnan(sums[is_strict])
        sums[is_empty] = no_data
    else:
        sums = operation(pixels)
        is_empty = np.zeros(sums.shape, bool)
    result = picture.holding(sums)
    # A sum of data can come to the no-data value: an undershoot is clipped to 0, for one. It then
    # takes the next value, as in GDAL.
    if (strays := result.missing & ~is_empty).any():
        values = result.pixels[strays]
        if values.dtype.kind in "iu":
            is_lowest = no_data == np.iinfo(values.dtype).min
            rises = is_lowest | ((sums[strays] >= no_data) & (no_data < picture.white))
            result.pixels[strays] = np.where(rises, values + 1, values - 1)
        else:
            result.pixels[strays] = np.nextafter(values, values.dtype.type(no_data == 0))
    return result


def weighted_sum(picture: Picture, operation: Operation) -> Picture:
    """Applies a linear `operation`, which treats every band alike, and rounds once."""
    picture = picture.in_colours()
    alpha = None if picture.premultiplied else picture.alpha
    if alpha is None and picture.no_data is None and picture.dtype.name in _SUMMED_INTEGERS:
        return picture.holding(operation(picture.pixels))
    if alpha is None and picture.no_data is not None:
        return _sum_of_data(picture, picture.no_data, operation)
    pixels, colours = _floats(picture), np.s_[..., : COLOUR_BANDS[picture.colour]]
    if alpha is None:
        return picture.holding(operation(pixels))
    pixels[colours] *= pixels[..., alpha, None]
    sums = operation(pixels)
    sums[colours] = _divided(sums[colours], sums[..., alpha, None])
    return picture.holding(sums)


def with_straight_alpha(picture: Picture) -> Picture:
    if not picture.premultiplied:
        return picture
    pixels, colours = _floats(picture), np.s_[..., : COLOUR_BANDS[picture.colour]]
    pixels[colours] = _divided(pixels[colours] * picture.white, pixels[..., picture.alpha, None])
    return replace(picture.holding(pixels), premultiplied=False)
