"""An image file in memory: its samples in their own type, and what they mean."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from PIL.Image import Image

Array = NDArray[Any]
Size = tuple[int, int]  # Height and width.
Box = tuple[float, float, float, float]  # Left, top, right and bottom.

COLOUR_BANDS = {"grey": 1, "RGB": 3, "CMYK": 4, "LAB": 3}
LAB_SIGNS = np.array([0, 128, 128], np.uint8)  # Pillow's a and b are signed.


@dataclass(frozen=True)
class Picture:
    """One frame or page, upright. The colour's bands come first, then alpha and any others."""

    # An array of (height, width, bands), or Pillow's L, LA, RGB, RGBA or CMYK image, which
    # `resize_image` reads without a copy.
    stored: "Array | Image"
    colour: str = "grey"  # LAB's a and b are unsigned, with 0 in the middle of their range.
    alpha: int | None = None  # Which band.
    premultiplied: bool = False
    palette: Array | None = None  # Rows of 8-bit RGBA, to which the samples are indices.
    clear: int | tuple[int, ...] | None = None  # The one colour that is transparent.
    bilevel: bool = False  # The file had a bit for each pixel, which is now 0 or 255.
    highest: int | None = None  # The largest sample, if they use only a part of their type.
    no_data: float | None = None
    profile: bytes | None = None  # ICC.
    milliseconds: float = 0  # For how long an animation shows the picture.
    tags: Mapping[int, Any] = field(default_factory=dict)  # TIFF's, for place and scale, by code.
    layout: Any = None  # The TIFF page's `Layout`.

    @classmethod
    def of_array(cls, pixels: Array) -> "Picture":
        """By convention, 2 and 4 bands of 8 or 16 bits end with alpha."""
        bands = pixels.shape[2]
        if pixels.dtype in (np.uint8, np.uint16) and bands in (2, 4):
            return cls(pixels, "RGB" if bands == 4 else "grey", bands - 1)
        return cls(pixels, "RGB" if bands == 3 else "grey")

    @cached_property
    def pixels(self) -> Array:
        return np.atleast_3d(np.asarray(self.stored))

    @property
    def shape(self) -> tuple[int, ...]:
        if isinstance(self.stored, np.ndarray):
            return self.stored.shape
        return self.stored.height, self.stored.width, len(self.stored.getbands())

    @property
    def size(self) -> Size:
        return self.shape[0], self.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.stored.dtype if isinstance(self.stored, np.ndarray) else np.dtype(np.uint8)

    @property
    def white(self) -> float:
        """Which is also full alpha."""
        return self.highest or white_of(self.dtype)

    @property
    def bits(self) -> int | None:
        """If the samples use exactly so many of their type's bits."""
        fills_bits = self.highest and self.highest & (self.highest + 1) == 0
        return int(self.white).bit_length() if fills_bits else None

    @property
    def missing(self) -> Array:
        """Which samples have the no-data value."""
        if self.no_data is None:
            return np.zeros(self.shape, bool)
        with np.errstate(over="ignore"):  # Writers give float32 rasters the lowest float64.
            is_nan = np.isnan(self.no_data)
            missing: Array = np.isnan(self.pixels) if is_nan else self.pixels == self.no_data
        return missing

    @property
    def has_other_bands(self) -> bool:
        return self.shape[2] > COLOUR_BANDS[self.colour] + (self.alpha is not None)

    @property
    def is_transparent(self) -> bool:
        if self.palette is not None:
            return bool((self.palette[:, 3] < 255).any())
        return self.alpha is not None or self.clear is not None

    @property
    def is_ordinary(self) -> bool:
        """Whether Pillow could resize it."""
        plain = self.no_data is None and not self.has_other_bands and self.shape[2] <= 4
        return plain and self.dtype == np.uint8 and not self.highest

    def in_type(self, dtype: np.dtype[Any]) -> "Picture":
        """With the same numbers in another type, but alpha scaled to that type's range."""
        if dtype == self.dtype:
            return self
        picture = self.in_colours()
        pixels = picture.pixels.astype(dtype)
        if (alpha := picture.alpha) is not None:
            scale = white_of(dtype) / picture.white
            pixels[..., alpha] = rounded(picture.pixels[..., alpha] * scale, dtype)
        return replace(picture, stored=pixels, highest=None, bilevel=False)

    def holding(self, values: Array) -> "Picture":
        """With other samples, rounded and saturated to the picture's type."""
        samples = rounded(values, self.dtype)
        return replace(self, stored=np.minimum(samples, self.white) if self.highest else samples)

    def in_colours(self) -> "Picture":
        """Without a palette or a clear colour, neither of which can be blended."""
        if self.palette is not None:
            table = np.zeros((np.iinfo(self.dtype).max + 1, 4), np.uint8)
            table[:, 3] = 255
            table[: len(self.palette)] = self.palette
            table[np.arange(len(table)) == self.no_data, 3] = 0
            bands = 3 if table[:, 3].min() == 255 else 4
            pixels = table[:, :bands].take(self.pixels[..., 0], axis=0)
            colours = replace(self, stored=pixels, palette=None, highest=None, no_data=None)
            return replace(colours, colour="RGB", alpha=3 if bands == 4 else None)
        if self.clear is not None:
            shown = (self.pixels != self.clear).any(axis=2, keepdims=True)
            pixels = np.concatenate([self.pixels, shown * self.dtype.type(self.white)], axis=2)
            return replace(self, stored=pixels, alpha=self.shape[2], clear=None, bilevel=False)
        return self


@dataclass(frozen=True)
class ImageFile:
    pictures: list[Picture]
    format: str = ""  # Pillow's name for it.
    lossless: bool = True
    plays: int = 1  # Of an animation; 0 is for ever.
    has_poster: bool = False  # The first picture is a still, and no part of the animation.
    gamma: float | None = None  # A sample is the light to this power. None is sRGB, or the profile.
    colour_chunks: tuple[bytes, ...] = ()  # PNG's, each as its name and its data.
    # EXIF, comments and the like, as options of the format's encoder. Read only on request.
    metadata: Mapping[str, Any] = field(default_factory=dict)
    # What the file has and the pictures lack. A loss, such as "its frames", needs the user's
    # consent. A note, such as "has no georeferencing", is told of the result.
    losses: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    # If a JPEG was decoded at a reduced scale: its full size, and the part of the picture that this
    # covers.
    full_size: Size | None = None
    box: Box | None = None


def describe_notes(path: Path, notes: tuple[str, ...]) -> str:
    return f"{path}: " + "; ".join(notes)


def white_of(dtype: np.dtype[Any]) -> float:
    return np.iinfo(dtype).max if dtype.kind in "iu" else 1


def rounded(values: Array, dtype: np.dtype[Any]) -> Array:
    if values.dtype == dtype or dtype.kind not in "iu":
        return values.astype(dtype, copy=False)
    floats = values.astype(np.result_type(values.dtype, dtype, np.float32), copy=False)
    limits = np.iinfo(dtype)
    # As a float, the largest 64-bit integer is rounded up and out of range.
    highest = limits.max if limits.bits < 64 else np.nextafter(float(limits.max), 0)
    whole: Array = np.rint(floats).clip(limits.min, highest)
    return np.nan_to_num(whole, copy=False).astype(dtype)


def upright(pixels: Array, orientation: int) -> Array:
    """A view, turned as an EXIF orientation from 1 to 8 says."""
    turned = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    down, across = flips(orientation)
    return turned[:: -1 if down else 1, :: -1 if across else 1]


def flips(orientation: int) -> tuple[bool, bool]:
    """Whether the rows, and the columns, are reversed once the axes are the upright picture's."""
    return orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)
