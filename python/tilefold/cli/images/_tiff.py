"""What the reader of a TIFF page hands to its writer."""

from dataclasses import dataclass
from typing import Any

from tifffile import COMPRESSION

from tilefold.cli.images._picture import Array

DESCRIPTION, RESOLUTION_UNIT, XMP, PROFILE = 270, 296, 700, 34675
GDAL_METADATA, NO_DATA, POLYNOMIAL_CAMERA = 42112, 42113, 50844
EXIF, GPS, INTEROPERABILITY = 34665, 34853, 40965

Tag = tuple[int, int, int, Any]  # Code, type, count and value.


@dataclass(frozen=True)
class Layout:
    """How a page was stored, and its other tags."""

    compression: int = COMPRESSION.NONE
    planar: bool = False
    white_is_zero: bool = False  # Of signed or float samples, which have no white to invert by.
    imagej: str = ""  # ImageJ's description of a stack's axes and units.
    array: dict[str, Any] | None = None  # tifffile's; its shape lacks the axes of a page.
    tags: tuple[Tag, ...] = ()
    directories: tuple[tuple[int, dict[int, Any]], ...] = ()  # EXIF and GPS.


def flip_signs(pixels: Array) -> Array:
    """Turns LAB's signed a and b into unsigned ones, and back."""
    flipped = pixels.copy()
    flipped[..., 1:3] ^= 1 << (8 * pixels.itemsize - 1)
    return flipped
