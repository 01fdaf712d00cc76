"""The one reader: any image file, as upright pictures with samples of their own type."""

import io
import logging
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from tilefold.cli.images import _deep, _fits, _metadata, _png, _webp
from tilefold.cli.images._limit import MAX_PIXELS, PixelCount
from tilefold.cli.images._picture import LAB_SIGNS, ImageFile, Picture, Size, flips
from tilefold.cli.images._placement import NO_GEOREFERENCING

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile as Opened

_HEAD_BYTES = 16384
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# What Pillow calls frames of these are layers, or a camera's previews.
_FLAT_FORMATS = ("PSD", "MPO")
_TRANSPOSES = "FLIP_LEFT_RIGHT ROTATE_180 FLIP_TOP_BOTTOM TRANSPOSE ROTATE_270 TRANSVERSE ROTATE_90"


@contextmanager
def decoder_settings(max_pixels: int = MAX_PIXELS) -> Iterator[None]:
    """The libraries keep these for the whole process, so they surround all of a command's reads."""
    from PIL import Image

    log = logging.getLogger("tifffile")
    before = Image.MAX_IMAGE_PIXELS, log.disabled
    Image.MAX_IMAGE_PIXELS = -(-max_pixels // 2)  # Pillow refuses at twice this.
    log.disabled = True
    try:
        with warnings.catch_warnings():  # Of odd tags, which do no harm to the pixels.
            warnings.filterwarnings("ignore", module="PIL|tifffile")
            yield
    finally:
        Image.MAX_IMAGE_PIXELS, log.disabled = before


def picture_of(image: "Image", key_scale: int = 1) -> Picture:
    """`key_scale` widens a clear grey of 2 or 4 bits, as Pillow has widened the pixels."""
    clear = image.info.get("transparency")
    if image.mode == "P":
        # Converting a row of every index lets Pillow merge its several forms of transparency.
        indices = image.crop((0, 0, max(len(image.getpalette() or ()) // 3, 1), 1))
        indices.putdata(range(indices.width))
        colours = np.asarray(indices.convert("RGBA"))[0]
        return Picture(np.atleast_3d(np.asarray(image)), palette=colours)
    if image.mode == "1":
        return Picture(image.convert("L"), bilevel=True, clear=clear and 255)
    if image.mode == "LAB":
        return Picture(np.asarray(image) ^ LAB_SIGNS, "LAB")
    if image.mode[0] in "IF":
        pixels = np.atleast_3d(np.asarray(image))
        return Picture(pixels.astype(pixels.dtype.newbyteorder("=")))
    if image.mode not in ("L", "LA", "RGB", "RGBA", "CMYK"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    colour = image.mode.removesuffix("A")
    if colour != image.mode:
        return Picture(image, "grey" if colour == "L" else colour, alpha=len(colour))
    if colour == "L":
        return Picture(image, clear=clear and clear * key_scale)
    return Picture(image, colour, clear=clear if isinstance(clear, tuple) else None)


def _draft(image: "Image", orientation: int, target: Callable[[Size], Size]) -> dict[str, Any]:
    """Lets a JPEG decode at a half, a quarter or an eighth, but not below twice the target."""
    order = -1 if orientation > 4 else 1
    height, width = (image.height, image.width)[::order]
    least = [2 * side for side in target((height, width))][::order]
    if not (drafted := image.draft(None, (least[1], least[0]))):
        return {}
    # The last row and column may be covered only in part, and a flip makes them the first.
    covered = (drafted[1][3], drafted[1][2])[::order]
    decoded = (image.height, image.width)[::order]
    (top, bottom), (left, right) = (
        (whole - part, whole) if flipped else (0, part)
        for part, whole, flipped in zip(covered, decoded, flips(orientation), strict=True)
    )
    return {"full_size": (height, width), "box": (left, top, right, bottom)}


def _shallow_pictures(image: "Image", head: bytes, count: PixelCount) -> Iterator[Picture]:
    from PIL import Image

    frames = 1 if image.format in _FLAT_FORMATS else getattr(image, "n_frames", 1)
    count.add(frames * image.height * image.width)
    claimed = image.height * image.width
    key_scale = {2: 85, 4: 17}.get(head[24], 1) if image.format == "PNG" else 1
    main = image.tell()  # Not always the first, in HEIF.
    for index in [main, *(index for index in range(frames) if frames > 1 and index != main)]:
        if index != main:
            image.seek(index)
            count.add(max(image.height * image.width - claimed, 0))
        image.load()
        if (orientation := _metadata.orientation_of(image)) > 1:
            frame = image.transpose(Image.Transpose[_TRANSPOSES.split()[orientation - 2]])
        else:
            frame = image.copy() if frames > 1 else image
        profile, milliseconds = image.info.get("icc_profile"), image.info.get("duration") or 0
        yield replace(picture_of(frame, key_scale), profile=profile, milliseconds=milliseconds)


def _read_with_pillow(
    image: "Opened",
    file: IO[bytes],
    head: bytes,
    count: PixelCount,
    with_metadata: bool,
    target: Callable[[Size], Size] | None,
) -> ImageFile:
    name = "JPEG" if image.format == "MPO" else str(image.format)
    chunks = list(_png.read_chunks(file, (b"IDAT", b"fdAT"))) if name == "PNG" else []
    for chunk in chunks:
        if chunk.startswith(b"eXIf"):  # It may follow the pixels.
            image.info.setdefault("exif", chunk[4:])
    has_poster = bool(image.info.get("default_image"))
    facts = (
        _draft(image, _metadata.orientation_of(image), target) if target and name == "JPEG" else {}
    )
    if not (read := _deep.read_deep(image, file, head, count)):
        read = ImageFile(list(_shallow_pictures(image, head, count)), name)

    if name == "GIF" and len(read.pictures) > 1:
        from tilefold.cli.images._gif import with_indices

        read = replace(read, pictures=with_indices(file, read.pictures))

    losses = read.losses + _metadata.losses_in(head, name)
    entries = getattr(image, "mpinfo", {}).get(0xB002, ())
    if any(entry["Attribute"]["MPType"].startswith("Multi-Frame") for entry in entries[1:]):
        losses += ("its other views",)
    if name == "JPEG2000" and re.search(_metadata.GEO_JPEG2000, head):
        facts["notes"] = (NO_GEOREFERENCING,)
    if "srgb" not in image.info and not read.pictures[0].profile:  # Either overrules a gamma.
        facts["gamma"] = image.info.get("gamma") or None
    loop = image.info.get("loop", 0 if name == "AVIF" else None)
    return replace(
        read,
        # A GIF counts the times that it is repeated, and other formats those that they are played.
        plays=1 if loop is None else loop + (name == "GIF" and loop > 0),
        has_poster=has_poster and len(read.pictures) > 1,
        colour_chunks=tuple(one for one in chunks if one.startswith(_png.COLOUR_CHUNKS)),
        metadata=_metadata.metadata_of(image, chunks) if with_metadata else {},
        lossless=_metadata.is_lossless(file, head, name),
        losses=losses,
        **facts,
    )


def _read(
    file: IO[bytes], count: PixelCount, with_metadata: bool, target: Callable[[Size], Size] | None
) -> ImageFile | None:
    from PIL import Image, UnidentifiedImageError

    head = file.read(_HEAD_BYTES)
    file.seek(0)
    if head.startswith(_TIFF_SIGNATURES):
        from tilefold.cli.images._tiff_reading import read_tiff

        return read_tiff(file, count, with_metadata, _page_by_pillow)
    if head.startswith(_fits.SIGNATURE) and (read := _fits.read_fits(file, count)):
        return read
    if not head:
        raise ValueError("the file is empty")
    if head.startswith(b"\x93NUMPY"):
        raise ValueError("it is an array; `tilefold run` takes those, if their names end in .npy")
    if head[4:8] == b"ftyp" and b"avi" not in head[8:32]:
        import pillow_heif

        pillow_heif.register_heif_opener()
    if _webp.may_hide_alpha(head):
        image = Image.open(io.BytesIO(_webp.with_alpha_flag(file.read())))
        read = _read_with_pillow(image, file, head, count, with_metadata, target)
        return _webp.without_idle_alpha(read)
    try:
        image = Image.open(file)
    except UnidentifiedImageError:
        return _deep.read_unknown(file, count)
    return _read_with_pillow(image, file, head, count, with_metadata, target)


def _page_by_pillow(file: IO[bytes], index: int) -> Picture:
    from PIL import Image

    image = Image.open(file)
    image.seek(index)
    return picture_of(image.copy())  # Loading turns a TIFF upright.


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    """Decoders seek, so what comes down a pipe is kept."""
    with path.open("rb") as file:
        if file.seekable():
            yield file
            return
        with tempfile.TemporaryFile() as kept:
            shutil.copyfileobj(file, kept)
            kept.seek(0)
            yield kept


def _has_world_file(path: Path) -> bool:
    """Such as map.tfw, map.tifw or map.wld beside map.tif."""
    suffix = path.suffix
    endings = (f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}w", ".wld")
    names = (path.stem + case(ending) for ending in endings for case in (str.lower, str.upper))
    return any(os.path.isfile(os.path.join(path.parent, name)) for name in names)


def read_image(
    path: Path,
    max_pixels: int = MAX_PIXELS,
    *,
    with_metadata: bool = False,
    draft_for: Callable[[Size], Size] | None = None,
) -> ImageFile:
    """Call it inside `decoder_settings`. `draft_for` gives the size that a picture of some size is
    to become, which lets a JPEG be decoded at a reduced scale."""
    from PIL import Image

    count = PixelCount(max_pixels)
    with _opened(path) as file:
        try:
            image = _read(file, count, with_metadata, draft_for)
        except (MemoryError, ImportError):
            raise
        except Image.DecompressionBombError:
            raise ValueError(f"{path}: cannot be read: {count.refusal()}") from None
        except Exception as error:  # Each decoder has its own ways to fail on a damaged file.
            reason = str(error) or type(error).__name__
            raise ValueError(f"{path}: cannot be read: {reason}") from None
    if not image:
        raise ValueError(f"{path}: not an image in a known format; save it as PNG, JPEG or TIFF")
    if _has_world_file(path):
        return replace(image, notes=(*image.notes, f"{NO_GEOREFERENCING} by a world file"))
    return image
