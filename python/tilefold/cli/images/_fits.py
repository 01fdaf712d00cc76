"""Reads FITS. Pillow and OpenImageIO give the stored numbers, and not the values they stand for."""

import io
import math
from typing import IO

import numpy as np

from tilefold.cli.images._limit import PixelCount
from tilefold.cli.images._picture import Array, ImageFile, Picture

SIGNATURE = b"SIMPLE  ="
_CARD_BYTES, _BLOCK_BYTES = 80, 2880
_TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}


def _header(file: IO[bytes]) -> dict[str, str]:
    """Of the unit that starts at the next block, if any."""
    file.seek(-file.tell() % _BLOCK_BYTES, io.SEEK_CUR)
    cards: dict[str, str] = {}
    while card := file.read(_CARD_BYTES).decode("latin-1"):
        name = card[:8].rstrip()
        if name == "END" or not (cards or name in ("SIMPLE", "XTENSION")):
            break
        cards[name] = card[9:].partition("/")[0].strip(" '")
    file.seek(-file.tell() % _BLOCK_BYTES, io.SEEK_CUR)
    return cards


def _values(stored: Array, cards: dict[str, str]) -> Array:
    scale = float(cards.get("BSCALE", "1").replace("D", "E"))
    zero = float(cards.get("BZERO", "0").replace("D", "E"))
    values: Array = stored.astype(stored.dtype.newbyteorder("="))
    if scale == 1 and stored.dtype.kind == "i" and zero == -np.iinfo(stored.dtype).min:
        values = values.view(f"u{stored.itemsize}") ^ int(zero)  # Its way to store unsigned ones.
    elif (scale, zero) != (1, 0):
        values = (values * np.float64(scale) + zero).astype(np.result_type(values, np.float32))
    return values


def read_fits(file: IO[bytes], count: PixelCount) -> ImageFile | None:
    """Three planes are RGB, and any other number are frames. None if it has only tables, which is
    also how compressed pictures are stored."""
    pictures: list[Picture] = []
    while cards := _header(file):
        dtype = np.dtype(_TYPES[int(cards["BITPIX"])])
        shape = [int(cards[f"NAXIS{axis}"]) for axis in range(int(cards["NAXIS"]), 0, -1)]
        samples = math.prod(shape) if shape else 0
        if not samples or cards.get("XTENSION", "IMAGE") != "IMAGE":
            file.seek(max(samples + int(cards.get("PCOUNT", 0)), 0) * dtype.itemsize, io.SEEK_CUR)
            continue
        if min(shape) < 0:
            raise ValueError("its header is damaged")
        height, width = [1, *shape][-2:]
        bands = 3 if shape[:-2] == [3] else 1
        count.add(samples // bands)
        if len(data := file.read(samples * dtype.itemsize)) < samples * dtype.itemsize:
            raise ValueError("the file is cut off")
        planes = _values(np.frombuffer(data, dtype), cards).reshape(-1, bands, height, width)
        # The first row is the lowest.
        pictures += map(Picture.of_array, np.moveaxis(planes, 1, -1)[:, ::-1])
    return ImageFile(pictures, "FITS") if pictures else None
