"""Writes TIFF through tifffile, stored as the input was."""

import io
import json
import struct
from fractions import Fraction
from typing import Any

import numpy as np
import tifffile
from PIL import TiffImagePlugin
from tifffile import COMPRESSION, EXTRASAMPLE

from tilefold.cli.images._picture import COLOUR_BANDS, ImageFile, Picture
from tilefold.cli.images._placement import (
    GEO_KEYS,
    GEO_TAGS,
    GEO_TEXT,
    X_RESOLUTION,
    Y_RESOLUTION,
)
from tilefold.cli.images._tiff import (
    DESCRIPTION,
    NO_DATA,
    RESOLUTION_UNIT,
    Layout,
    flip_signs,
)

_PHOTOMETRICS = {"grey": "minisblack", "RGB": "rgb", "CMYK": "separated", "LAB": "cielab"}


def _rational(value: float) -> tuple[int, int]:
    denominator = max(int((2**32 - 1) / max(value, 1)), 1)
    numerator, denominator = Fraction(value).limit_denominator(denominator).as_integer_ratio()
    return min(numerator, 2**32 - 1), denominator


def _page_options(picture: Picture, layout: Layout, is_first: bool) -> dict[str, Any]:
    pixels, bands = picture.pixels, picture.shape[2]
    options: dict[str, Any] = {"photometric": _PHOTOMETRICS[picture.colour]}
    if picture.colour == "LAB":
        pixels = flip_signs(pixels)
    if layout.white_is_zero and picture.colour == "grey":
        options["photometric"] = "miniswhite"
    if picture.palette is not None:
        colours = np.zeros((3, 256**pixels.itemsize), np.uint16)
        colours[:, : len(picture.palette)] = picture.palette[:, :3].T * np.uint16(257)
        options |= {"photometric": "palette", "colormap": colours}
    if bands == 1:
        pixels = pixels[..., 0] > 0 if picture.bilevel else pixels[..., 0]
    else:
        pixels = np.moveaxis(pixels, -1, 0) if layout.planar else pixels
        options["planarconfig"] = "separate" if layout.planar else "contig"
        alpha = EXTRASAMPLE.ASSOCALPHA if picture.premultiplied else EXTRASAMPLE.UNASSALPHA
        options["extrasamples"] = [
            alpha if band == picture.alpha else EXTRASAMPLE.UNSPECIFIED
            for band in range(COLOUR_BANDS[picture.colour], bands)
        ]
    if picture.bits:
        options["bitspersample"] = picture.bits  # tifffile packs these only without compression.
    elif layout.compression != COMPRESSION.NONE:
        options["compression"] = "lzw" if layout.compression == COMPRESSION.LZW else "zlib"
    if {X_RESOLUTION, Y_RESOLUTION} <= picture.tags.keys():
        options["resolution"] = [_rational(picture.tags[c]) for c in (X_RESOLUTION, Y_RESOLUTION)]
        options["resolutionunit"] = picture.tags[RESOLUTION_UNIT]
    # A page gets one description, and the user's own counts for more than tifffile's.
    if is_first and layout.array and all(tag[0] != DESCRIPTION for tag in layout.tags):
        shape = [*layout.array["shape"], *pixels.shape]
        facts = layout.array | {"shape": shape}
        if len(facts.get("axes", shape)) != len(shape):  # A palette has become colours.
            del facts["axes"]
        options["description"] = json.dumps(facts)
    elif is_first and layout.imagej:
        options["description"] = layout.imagej.encode()
    tags = [tag for tag in layout.tags if tag[0] != NO_DATA or picture.no_data is not None]
    for code in GEO_TAGS:
        if (value := picture.tags.get(code)) is not None:
            value = value if code == GEO_TEXT else np.ravel(value).tolist()
            tags.append((code, {GEO_KEYS: 3, GEO_TEXT: 2}.get(code, 12), len(value), value))
    # tifffile refuses the codes of directories, so the code before each holds its place.
    tags += [(code - 1, 4, 1, 0) for code, _ in layout.directories]
    return options | {"data": pixels, "iccprofile": picture.profile, "extratags": tags}


def _append_directories(file: io.BytesIO, layouts: list[Layout]) -> None:
    file.seek(0)
    tiff: Any = tifffile.TiffFile(file)
    header = bytes(file.getbuffer()[: 16 if tiff.is_bigtiff else 8])
    for page, layout in zip(list(tiff.pages), layouts, strict=True):
        for code, entries in layout.directories:
            if not (place := page.tags.get(code - 1)):
                continue
            directory = TiffImagePlugin.ImageFileDirectory_v2(header, group=code)
            directory.update(entries)
            file.write(bytes(file.seek(0, io.SEEK_END) % 2))  # An offset must be even.
            offset = file.tell()
            file.write(directory.tobytes(offset))
            struct.pack_into(f"{tiff.byteorder}H", file.getbuffer(), place.offset, code)
            struct.pack_into(f"{tiff.byteorder}I", file.getbuffer(), place.valueoffset, offset)


def encode_tiff(image: ImageFile) -> bytes:
    file = io.BytesIO()
    layouts: list[Layout] = [picture.layout or Layout() for picture in image.pictures]
    is_big = sum(picture.pixels.nbytes for picture in image.pictures) > 2**31
    # ImageJ looks for the slices of an uncompressed stack one after the other, with no gaps.
    contiguous = bool(layouts[0].imagej) and layouts[0].compression == COMPRESSION.NONE
    with tifffile.TiffWriter(file, bigtiff=is_big, **image.metadata) as writer:
        for index, (picture, layout) in enumerate(zip(image.pictures, layouts, strict=True)):
            options = _page_options(picture, layout, index == 0 or layout is not layouts[index - 1])
            writer.write(**options, contiguous=contiguous, metadata=None, software=False)
    if any(layout.directories for layout in layouts):
        _append_directories(file, layouts)
    return file.getvalue()
