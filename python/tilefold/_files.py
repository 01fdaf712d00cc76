"""Image files. C++ decodes the part of a plain JPEG that a call needs, and Pillow all others."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from tilefold import _core, _pillow

#: A path, or the contents.
File: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview

FILE_TYPES = (str, os.PathLike, bytes, bytearray, memoryview)
_PILLOWS_DEFAULT_LIMIT = 89_478_485


class Jpeg(NamedTuple):
    """A plain JPEG file, of which only the header has been read."""

    file: str | bytes
    shape: tuple[int, int, int]


def image_size(file: File) -> tuple[int, int]:
    """The (height, width) of an image file, from its header alone.

    `file` is a path, or bytes that hold a file. As in `preprocess`, a JPEG's orientation tag is
    ignored.
    """
    if not isinstance(file, FILE_TYPES):
        raise TypeError(f"image_size: takes a path or bytes, got {type(file).__name__}")
    file = _path_or_bytes(file)
    if size := _jpeg_size("image_size", file, "the file"):
        return size
    with _opened("image_size", file, "the file") as image:
        return image.height, image.width


def source_of(file: File, index: int) -> Any:
    """A `Jpeg`, or a loaded PIL image. `index` is the file's place in the batch."""
    file = _path_or_bytes(file)
    if size := _jpeg_size("preprocess", file, f"image {index}"):
        return Jpeg(file, (3, *size))
    return _decoded_by_pillow(file, index)


def decoded_whole(jpeg: Jpeg, index: int) -> Any:
    """A PIL image, for a JPEG that has turned out to be damaged."""
    image = _decoded_by_pillow(jpeg.file, index)
    if (image.height, image.width) != jpeg.shape[1:]:
        name = _name_of(jpeg.file, f"image {index}")
        raise OSError(f"preprocess: cannot read {name}: it no longer has the size of its header")
    return image


def _decoded_by_pillow(file: str | bytes, index: int) -> Any:
    with _opened("preprocess", file, f"image {index}") as image:
        image.load()
    _pillow.load(f"preprocess: {_name_of(file, f'image {index}')}", image, takes_16_bits=True)
    return image


def _path_or_bytes(file: File) -> str | bytes:
    return os.fsdecode(file) if isinstance(file, str | os.PathLike) else bytes(file)


def _name_of(file: str | bytes, role: str) -> str:
    return repr(file) if isinstance(file, str) else f"{role} ({len(file)} bytes)"


def _jpeg_size(subject: str, file: str | bytes, role: str) -> tuple[int, int] | None:
    """None unless it is a plain JPEG. Pillow's limit holds, so one setting serves all files."""
    size = _core.jpeg_size(file)
    limit = getattr(sys.modules.get("PIL.Image"), "MAX_IMAGE_PIXELS", _PILLOWS_DEFAULT_LIMIT)
    if size and limit is not None and size[0] * size[1] > 2 * limit:
        raise OSError(
            f"{subject}: cannot read {_name_of(file, role)}: {size[0]}x{size[1]} is more than "
            f"{2 * limit} pixels, which is twice PIL.Image.MAX_IMAGE_PIXELS"
        )
    return size


@contextmanager
def _opened(subject: str, file: str | bytes, role: str) -> Iterator[Any]:
    """Pillow's errors are of many types, and few of them say which file it was."""
    failure = f"{subject}: cannot read {_name_of(file, role)}"
    with open(file, "rb") if isinstance(file, str) else io.BytesIO(file) as stream:
        try:
            from PIL import Image, UnidentifiedImageError
        except ImportError as error:
            raise OSError(f"{failure}: only plain, sound JPEGs are read without Pillow") from error
        try:
            yield Image.open(stream)
        except MemoryError:
            raise
        except UnidentifiedImageError:
            raise UnidentifiedImageError(f"{failure}: it is no image that Pillow knows") from None
        except Exception as error:
            raise OSError(f"{failure}: {error}") from error
