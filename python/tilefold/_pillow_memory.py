"""The pixels of PIL images as arrays: in place where their layout is certain, and else copied.

Pillow keeps a pixel of several bands in four bytes: RGB as (R, G, B, unused), and LA as
(L, L, L, A). The arrays here have all four, and the shape (channels, height, width).

Rows may be padded, spread over several blocks, or borrowed from any buffer, even bottom up. Only
the table of rows in Pillow's C structure tells which. The Arrow export does not: it describes every
image as dense, and crashes on a borrowed one.
"""

import ctypes
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

Pixels = np.ndarray[Any, np.dtype[np.uint8]]
Range = tuple[int, int]

_POINTER_BYTES = ctypes.sizeof(ctypes.c_void_p)
_CAPSULE_NAME = b"Pillow Imaging"
_open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _header_with(mode: Any) -> Any:
    """The start of Pillow's `ImagingMemoryInstance`, which is declared in its Imaging.h."""
    sizes = ("type", "depth", "bands", "width", "height")
    pointers = ("palette", "rows_8", "rows_32", "rows", "block", "blocks")
    fields = [("mode", mode), *((name, ctypes.c_int) for name in sizes)]
    fields += [(name, ctypes.c_void_p) for name in pointers]
    fields += [("pixel_bytes", ctypes.c_int), ("row_bytes", ctypes.c_int)]
    return type("Header", (ctypes.Structure,), {"_fields_": fields})


@cache
def _header_type() -> Any:
    """The layout that finds the rows of a known image; None if this Pillow has yet another."""
    from PIL import Image

    memory = np.zeros((5, 16), np.uint8)
    image = Image.frombuffer("RGBA", (3, 5), memory, "raw", "RGBA", 16, 1)
    if _CAPSULE_NAME.decode() not in repr(image.getim()):  # Before Pillow 11.
        return None
    for mode in (ctypes.c_int, ctypes.c_char * 7):  # A number since Pillow 12, and a name before.
        header_type = _header_with(mode)
        if _find_rows(header_type, image.im, (4, 5, 3), (0, 5)) == (memory.ctypes.data, 16):
            return header_type
    return None


def _find_rows(
    header_type: Any, core: Any, shape: tuple[int, int, int], rows: Range
) -> tuple[int, int] | None:
    """The first row's address and the bytes to the next, if all the rows are evenly spaced."""
    header = header_type.from_address(_open_capsule(core.ptr, _CAPSULE_NAME))
    channels, height, width = shape
    sizes = header.height, header.width, header.pixel_bytes, header.row_bytes
    if sizes != (height, width, channels, width * channels) or not (height and width):
        return None
    if header.rows != (header.rows_8 if channels == 1 else header.rows_32):
        return None
    count = rows[1] - rows[0]
    table = ctypes.string_at(header.rows + rows[0] * _POINTER_BYTES, count * _POINTER_BYTES)
    addresses = memoryview(table).cast("P")
    first = addresses[0]
    step = addresses[1] - first if count > 1 else header.row_bytes
    if step == 0 or table != np.arange(first, first + step * count, step, dtype=np.intp).tobytes():
        return None
    return first, step


def stored_shape(image: Any) -> tuple[int, int, int]:
    width, height = image.size
    return 1 if image.mode in ("1", "L", "P") else 4, height, width


def empty_pixels(channels: int, height: int, width: int) -> Pixels:
    return np.empty((height, width, channels), np.uint8).transpose(2, 0, 1)


def shared_pixels(image: Any, rows: Range | None = None) -> Pixels | None:
    """A loaded image's own memory, or some rows of it. None if no one array can describe them."""
    channels, height, width = shape = stored_shape(image)
    rows, header_type, core = rows or (0, height), _header_type(), image.im
    if header_type is None or (found := _find_rows(header_type, core, shape, rows)) is None:
        return None
    interface = {
        "version": 3,
        "typestr": "|u1",
        "data": (found[0], False),
        "shape": (channels, rows[1] - rows[0], width),
        "strides": (1, found[1], channels),
    }
    # The core object owns the memory, and outlives `image.close()` as the array's base.
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=core))


def read(image: Any, rows: Range | None = None, columns: Range | None = None) -> Pixels:
    """A part of the image, by default all, which is copied only if it cannot be shared."""
    channels, height, width = stored_shape(image)
    (top, bottom), (left, right) = rows or (0, height), columns or (0, width)
    if (shared := shared_pixels(image, (top, bottom))) is not None:
        return shared[:, :, left:right]
    copy = empty_pixels(channels, bottom - top, right - left)
    borrowing(copy).im.paste(image.im, (-left, -top, width - left, height - top))
    return copy


def borrowing(pixels: Pixels, mode: str | None = None) -> Any:
    """An image on the memory of `empty_pixels`. Its core pastes the bytes of any mode unchanged."""
    from PIL import Image, _imaging

    channels, height, width = pixels.shape
    mode = mode or ("L" if channels == 1 else "RGBA")
    memory = pixels.transpose(1, 2, 0).data
    core = _imaging.map_buffer(memory, (width, height), "raw", 0, (mode, 0, 1))
    return Image.new("L", (0, 0))._new(core)


def new_image(like: Any, height: int, width: int) -> Any:
    """An image with the mode, palette and information of `like`, in one block if Pillow can."""
    from PIL import _imaging

    fits = stored_shape(like)[0] * height * width < 1 << 31
    allocate = _imaging.new_block if fits else _imaging.new
    image = like._new(allocate(like.mode, (width, height)))
    if like.mode in ("P", "PA") and like.palette:
        image.putpalette(like.getpalette(None), like.palette.mode)
    return image
