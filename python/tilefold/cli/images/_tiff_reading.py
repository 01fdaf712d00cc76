"""Reads TIFF through tifffile: any type, bands and pages, and the tags that must survive."""

import json
import math
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from tilefold.cli.images._limit import PixelCount
from tilefold.cli.images._metadata import ORIENTATION, without_turn
from tilefold.cli.images._picture import COLOUR_BANDS, Array, ImageFile, Picture, upright
from tilefold.cli.images._placement import (
    GEO_TAGS,
    GEO_TEXT,
    NO_GEOREFERENCING,
    X_RESOLUTION,
    Y_RESOLUTION,
    is_georeferenced,
    without_georeferencing,
)
from tilefold.cli.images._tiff import (
    DESCRIPTION,
    EXIF,
    GDAL_METADATA,
    GPS,
    INTEROPERABILITY,
    NO_DATA,
    POLYNOMIAL_CAMERA,
    PROFILE,
    RESOLUTION_UNIT,
    XMP,
    Layout,
    Tag,
    flip_signs,
)

# Tags that describe the stored samples, or that the writer makes anew.
_REWRITTEN = {
    *tifffile.TIFF.TAG_FILTERED,
    *(254, 255, ORIENTATION, 280, 281, 288, 289, 292, 293, 320, 340, 341, 347, *range(512, 533)),
    *(X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT, PROFILE, POLYNOMIAL_CAMERA, *GEO_TAGS),
}
_COLOURS = {
    PHOTOMETRIC.MINISWHITE: "grey",
    PHOTOMETRIC.MINISBLACK: "grey",
    PHOTOMETRIC.PALETTE: "grey",
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.SEPARATED: "CMYK",
    PHOTOMETRIC.CIELAB: "LAB",
}
_LOSSY = (COMPRESSION.OJPEG, COMPRESSION.JPEG)
# imagecodecs 2026.3 gives wrong pixels for some faxes (2 to 4), and does not read the oldest JPEG.
_FOR_PILLOW = (2, 3, 4, COMPRESSION.OJPEG)


def _interpreted(page: Any, pixels: Array) -> Picture:
    colour, bits = _COLOURS[page.photometric], page.bitspersample
    if isinstance(bits, tuple):  # Such as 5, 6 and 5, which tifffile has widened.
        bits = 8 * pixels.itemsize
    if pixels.shape[2] < COLOUR_BANDS[colour]:
        raise ValueError(f"it has {pixels.shape[2]} bands of {colour}")
    pixels = pixels.astype(np.uint8) if pixels.dtype == bool else pixels
    first_extra = pixels.shape[2] - len(page.extrasamples)
    kinds = dict(enumerate(page.extrasamples, first_extra))
    if not kinds and colour == "RGB" and pixels.shape[2] == 4:
        kinds = {3: EXTRASAMPLE.UNASSALPHA}  # As writers meant it before the tag was there.
    alpha = next((band for band, kind in kinds.items() if band > 0 and kind in (1, 2)), None)
    premultiplied = alpha is not None and kinds[alpha] == EXTRASAMPLE.ASSOCALPHA
    if page.photometric == PHOTOMETRIC.PALETTE:
        colours = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        palette = np.insert(colours, 3, 255, axis=1).astype(np.uint8)
        if alpha is None:
            return Picture(pixels[..., :1], palette=palette)
        return Picture(np.dstack([palette[pixels[..., 0], :3], pixels[..., alpha]]), "RGB", 3)
    # A raster's few bits are numbers, such as classes, and a picture's are shades.
    is_raster = NO_DATA in page.tags or (bits > 1 and any(code in page.tags for code in GEO_TAGS))
    if is_widened := bits < 8 and not is_raster:
        pixels = np.rint(np.arange(2**bits) * 255 / (2**bits - 1)).astype(np.uint8)[pixels]
    picture = Picture(
        flip_signs(pixels) if colour == "LAB" else pixels,
        colour,
        alpha,
        premultiplied,
        bilevel=is_widened and bits == 1 and pixels.shape[2] == 1,
        highest=2**bits - 1 if bits < 16 and bits != 8 and not is_widened else None,
    )
    if page.photometric == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind == "u":
        picture.pixels[..., 0] = picture.white - pixels[..., 0]
    return picture


def _scale_tags(page: Any, orientation: int) -> dict[int, Any]:
    tags = {code: page.tags.valueof(code) for code in GEO_TAGS if code in page.tags}
    if GEO_TEXT in tags:  # Keys point into the text, of which the parsed value is trimmed.
        tags[GEO_TEXT] = page.tags[GEO_TEXT].astuple()[3]
    codes = (X_RESOLUTION, Y_RESOLUTION)
    for code, stored in zip(codes, codes[:: -1 if orientation > 4 else 1], strict=True):
        value = page.tags.valueof(stored)
        if isinstance(value, tuple) and len(value) == 2 and min(value) > 0:
            tags[code] = value[0] / value[1]
    unit = page.tags.valueof(RESOLUTION_UNIT, 2)
    tags[RESOLUTION_UNIT] = unit if unit in (1, 2, 3) else 1
    # 1 by 1 without a unit is how writers say that they know of none.
    if unit == 1 and tags.get(X_RESOLUTION) == 1 and not page.parent.is_imagej:
        return {code: value for code, value in tags.items() if code not in codes}
    return tags


def _meaning_tags(page: Any) -> Iterator[Tag]:
    """The tags that say what the numbers mean, without any remarks."""
    if NO_DATA in page.tags:
        yield NO_DATA, 2, 0, page.tags.valueof(NO_DATA)
    roles = r'<Item [^>]*role="(?:scale|offset|unittype|colorinterp)"[^>]*>[^<]*</Item>'
    if items := re.findall(roles, str(page.tags.valueof(GDAL_METADATA))):
        yield GDAL_METADATA, 2, 0, f"<GDALMetadata>{''.join(items)}</GDALMetadata>".encode()


def _all_tags(page: Any, structure: str) -> Iterator[Tag]:
    """But for the description that holds the `structure` of a stack, which is written anew."""
    for tag in page.tags:
        is_structure = tag.code == DESCRIPTION and tag.value == structure
        if not (tag.code in _REWRITTEN or is_structure or tag.dtype in (13, 18)):  # Pointers.
            code, kind, count, value = tag.astuple()[:4]
            yield code, kind, count, without_turn(value) if code == XMP else value


def _directories(file: IO[bytes], page: Any) -> Iterator[tuple[int, dict[int, Any]]]:
    for code in (EXIF, GPS):
        if code in page.tags:
            exif = Image.Exif()
            exif.bigtiff, exif.endian = page.parent.is_bigtiff, page.parent.byteorder
            exif.load_from_fp(file, page.offset)
            entries = dict(exif.get_ifd(code))
            if INTEROPERABILITY in entries:
                entries[INTEROPERABILITY] = exif.get_ifd(INTEROPERABILITY)
            yield code, entries


def _layout(file: IO[bytes], page: Any, with_metadata: bool) -> Layout:
    array = None
    if (text := page.shaped_description) and text.startswith("{"):
        facts = json.loads(text)
        array = {name: facts[name] for name in facts if with_metadata or name == "axes"}
        # A page that is a volume is written as a page for each slice.
        array["shape"] = facts["shape"][: (page.imagedepth > 1) - len(page.shape)]
        if tuple(facts["shape"][-len(page.shape) :]) != page.shape:
            array = None
        else:
            array.pop("truncated", None)
    imagej = page.imagej_description or ""
    return Layout(
        page.compression,
        planar=page.planarconfig == 2,
        white_is_zero=page.photometric == PHOTOMETRIC.MINISWHITE and page.sampleformat != 1,
        imagej=imagej,
        array=array,
        tags=tuple(_all_tags(page, imagej or text) if with_metadata else _meaning_tags(page)),
        directories=tuple(_directories(file, page)) if with_metadata else (),
    )


def _planes(page: Any, slices: int) -> Array:
    """As (slices, height, width, bands)."""
    end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)), default=0)
    if page.compression != COMPRESSION.NONE and end > page.parent.filehandle.size:
        raise ValueError("the file is cut off")
    samples = page.parent.series[0].asarray() if slices > page.imagedepth else page.asarray()
    separate, _, height, width, interleaved = page.shaped
    shaped = samples.reshape(-1, separate, page.imagedepth, height, width, interleaved)
    planes: Array = np.moveaxis(shaped, 1, -1).reshape(slices, height, width, -1)
    return planes


def read_tiff(
    file: IO[bytes],
    count: PixelCount,
    with_metadata: bool,
    by_pillow: Callable[[IO[bytes], int], Picture],
) -> ImageFile:
    """`by_pillow` decodes a fax, or a page of YCbCr, which tifffile does not turn into RGB."""
    # Told of these microscopes' files, tifffile would leave most pages without their tags.
    tiff: Any = tifffile.TiffFile(
        tifffile.FileHandle(file, name="image.tif"), is_lsm=False, is_scanimage=False
    )
    pages = list(tiff.pages)
    if pages and (pages[0].is_dng or any(page.photometric == PHOTOMETRIC.CFA for page in pages)):
        raise ValueError("it is a camera's raw file; export it as TIFF or JPEG")
    losses, notes = [], []
    if any(page.is_mask for page in pages):
        losses.append("its transparency mask")
    if tiff.pages.next_page_offset and len(pages) > 0:
        file.seek(tiff.pages.next_page_offset)
        following = file.read(tiff.tiff.offsetsize).ljust(tiff.tiff.offsetsize, b"\0")
        if struct.unpack(tiff.tiff.offsetformat, following)[0] not in (
            0,
            *(p.offset for p in pages),
        ):
            losses.append("its last pages, which are damaged")
    if tiff.is_ome:
        notes.append("has no OME metadata")
    pages = [page for page in pages if not (page.is_reduced or page.is_mask)] or (
        [] if not pages or pages[0].subifds else pages[:1]
    )
    if not pages:
        raise ValueError("it has no whole page; if it is a camera's raw file, export it as TIFF")
    slices = [page.imagedepth for page in pages]
    # ImageJ stores a large stack as one page, with the other slices after it.
    if len(pages) == 1 and (tiff.is_imagej or tiff.is_shaped or tiff.is_stk):
        slices = [max(math.prod(tiff.series[0].shape) // pages[0].size, 1) * slices[0]]
    for page, number in zip(pages, slices, strict=True):
        area = max(page.imagelength * page.imagewidth, page.tilelength * page.tilewidth)
        count.add(area * number, page.samplesperpixel)

    pictures = []
    for page, number in zip(pages, slices, strict=True):
        orientation = page.tags.valueof(ORIENTATION, 1)
        orientation = orientation if orientation in range(1, 9) else 1
        if page.photometric in _COLOURS and page.compression not in _FOR_PILLOW:
            read = [_interpreted(page, upright(one, orientation)) for one in _planes(page, number)]
        elif page.photometric == PHOTOMETRIC.YCBCR or page.compression in _FOR_PILLOW:
            read = [by_pillow(file, page.index)]
        else:
            kind = getattr(page.photometric, "name", page.photometric)
            raise ValueError(f"its colours are of the kind {kind}; save it as RGB or grey")
        facts = {
            "profile": page.tags.valueof(PROFILE),
            "no_data": float(page.tags.valueof(NO_DATA)) if NO_DATA in page.tags else None,
            "tags": _scale_tags(page, orientation),
            "layout": _layout(file, page, with_metadata),
        }
        for picture in (replace(one, **facts) for one in read):
            if POLYNOMIAL_CAMERA in page.tags or (orientation > 1 and is_georeferenced(picture)):
                picture = without_georeferencing(picture)
                notes.append(NO_GEOREFERENCING)
            pictures.append(picture)
    return ImageFile(
        pictures,
        "TIFF",
        lossless=not any(page.compression in _LOSSY for page in pages),
        # The tags' values are bytes in this order.
        metadata={"byteorder": tiff.byteorder} if with_metadata else {},
        losses=tuple(losses),
        notes=tuple(notes),
    )
