"""Moves the tags that say where pixels lie and how large they are: GeoTIFF's, and resolution."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tilefold.cli.images._picture import Array, ImageFile, Picture, Size

X_RESOLUTION, Y_RESOLUTION = 282, 283
PIXEL_SCALE, TIE_POINTS, TRANSFORMATION = 33550, 33922, 34264
GEO_KEYS, GEO_DOUBLES, GEO_TEXT = 34735, 34736, 34737
GEO_TAGS = (PIXEL_SCALE, TIE_POINTS, TRANSFORMATION, GEO_KEYS, GEO_DOUBLES, GEO_TEXT)
_RASTER_TYPE_KEY, _PIXEL_IS_POINT = 1025, 2

NO_GEOREFERENCING = "has no georeferencing"


class Placement(NamedTuple):
    """Along each axis, the edge before the result's pixel `i` lies at `offset + step * i` of the
    input. Halving has a step of 2 and an offset of 0. Pairs are (down, across)."""

    step: tuple[float, float]
    offset: tuple[float, float] = (0, 0)

    @classmethod
    def stretching(cls, before: Size, after: Size) -> "Placement":
        return cls((before[0] / after[0], before[1] / after[1]))


def is_georeferenced(picture: Picture) -> bool:
    return any(code in picture.tags for code in (TIE_POINTS, TRANSFORMATION))


def without_georeferencing(picture: Picture) -> Picture:
    tags = {code: value for code, value in picture.tags.items() if code not in GEO_TAGS}
    return replace(picture, tags=tags)


def _to_input(tags: dict[int, Any], placement: Placement) -> Array:
    """The matrix that takes the result's (column, row, 0, 1) to the input's."""
    step, offset = np.array(placement.step[::-1]), np.array(placement.offset[::-1], float)
    keys = tags.get(GEO_KEYS, ())
    if dict(zip(keys[4::4], keys[7::4], strict=False)).get(_RASTER_TYPE_KEY) == _PIXEL_IS_POINT:
        offset += (step - 1) / 2  # Coordinates then count from the first pixel's centre.
    matrix = np.diag([*step, 1.0, 1.0])
    matrix[:2, 3] = offset
    return matrix


def _moved(picture: Picture, placement: Placement) -> Picture:
    tags = dict(picture.tags)
    for code, factor in zip((Y_RESOLUTION, X_RESOLUTION), placement.step, strict=True):
        if code in tags:
            tags[code] /= factor
    to_input = _to_input(tags, placement)
    step, offset = to_input.diagonal()[:2], to_input[:2, 3]
    if TRANSFORMATION in tags:
        tags[TRANSFORMATION] = tuple((np.reshape(tags[TRANSFORMATION], (4, 4)) @ to_input).flat)
    if TIE_POINTS in tags:
        points = np.array(tags[TIE_POINTS]).reshape(-1, 6)  # Column, row, 0; and x, y, z.
        if PIXEL_SCALE in tags and len(points) == 1:
            # Some readers take the one point to be the corner, so it stays on its pixel.
            shift = offset + (step - 1) * points[0, :2]
            points[0, 3:5] += shift * tags[PIXEL_SCALE][:2] * (1, -1)
        else:
            points[:, :2] = (points[:, :2] - offset) / step
        tags[TIE_POINTS] = tuple(points.flat)
    if PIXEL_SCALE in tags:
        tags[PIXEL_SCALE] = (*(tags[PIXEL_SCALE][:2] * step), *tags[PIXEL_SCALE][2:])
    return replace(picture, tags=tags)


def placed(source: ImageFile, results: Sequence[tuple[Picture, Placement | None]]) -> ImageFile:
    """`source` with a result for each picture. A result without a placement lies nowhere."""
    pictures, notes = [], source.notes
    for picture, placement in results:
        if placement is None and is_georeferenced(picture):
            picture, notes = without_georeferencing(picture), (*notes, NO_GEOREFERENCING)
        pictures.append(_moved(picture, placement) if placement and picture.tags else picture)
    return replace(source, pictures=pictures, notes=notes, full_size=None, box=None)
