"""PNG's chunks, each as its name and its data. They carry what the encoders cannot write: colour
information, metadata, and an animation with every frame as it is."""

import io
import itertools
import struct
import zlib
from collections.abc import Iterator
from fractions import Fraction
from typing import IO

from tilefold.cli.images._picture import ImageFile

COLOUR_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI")
_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def read_chunks(file: IO[bytes], skipped: tuple[bytes, ...] = ()) -> Iterator[bytes]:
    file.seek(len(_SIGNATURE))
    while len(header := file.read(8)) == 8 and header[4:] != b"IEND":
        length, name = struct.unpack(">I4s", header)
        end = file.tell() + length + 4
        if name not in skipped:
            yield name + file.read(length)
        file.seek(end)


def _animation(image: ImageFile, frames: list[list[bytes]]) -> Iterator[bytes]:
    yield b"acTL" + struct.pack(">II", len(frames) - image.has_poster, image.plays)
    number = itertools.count()
    for index, (picture, chunks) in enumerate(zip(image.pictures, frames, strict=True)):
        if index or not image.has_poster:
            seconds = Fraction(picture.milliseconds / 1000)
            delay = seconds.limit_denominator(max(int(65535 / (seconds + 1)), 1))
            area = (*picture.size[::-1], 0, 0)
            yield b"fcTL" + struct.pack(">5I2H2x", next(number), *area, *delay.as_integer_ratio())
        for chunk in chunks:
            if chunk.startswith(b"IDAT"):
                yield b"fdAT" + struct.pack(">I", next(number)) + chunk[4:] if index else chunk


def assemble(image: ImageFile, stills: list[bytes]) -> bytes:
    """One file from a PNG of each picture. All have the same header and palette."""
    frames = [list(read_chunks(io.BytesIO(still))) for still in stills]
    header, *rest = frames[0]
    if len(frames) > 1:
        rest = [*(one for one in rest if not one.startswith(b"IDAT")), *_animation(image, frames)]
    chunks = [header, *image.colour_chunks, *image.metadata.get("chunks", ()), *rest, b"IEND"]
    if profile := image.pictures[0].profile:
        chunks.insert(1, b"iCCPICC Profile\0\0" + zlib.compress(profile))
    return _SIGNATURE + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
