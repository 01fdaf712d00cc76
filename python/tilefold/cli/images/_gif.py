"""GIF's frames with their own indices, which Pillow keeps neither in reading nor in `save`."""

import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any

import numpy as np
from PIL import GifImagePlugin, Image

from tilefold.cli.images._picture import ImageFile, Picture

_TABLE_START = 13


def with_indices(file: IO[bytes], pictures: list[Picture]) -> list[Picture]:
    """Pillow gives the frames after the first as colours. If all share the first's table, a copy
    of the file whose table is (0, 0, 0), (1, 0, 0) and so on has their indices as its red."""
    file.seek(0)
    data, palette = file.read(), pictures[0].palette
    if palette is None or not data.startswith(table := palette[:, :3].tobytes(), _TABLE_START):
        return pictures
    reds = b"".join(bytes([index, 0, 0]) for index in range(len(palette)))
    indexed = pictures[:1]
    # A short table may match other bytes too, which the comparison or the decoder then shows.
    with suppress(Exception):
        copy = Image.open(
            io.BytesIO(data[:_TABLE_START] + data[_TABLE_START:].replace(table, reds))
        )
        for picture in pictures[1:]:
            copy.seek(len(indexed))
            red, _, _, alpha = np.dsplit(np.asarray(copy.convert("RGBA")), 4)
            indices = np.where(alpha, red, np.uint8(palette[:, 3].argmin()))
            candidate = replace(pictures[0], stored=indices, milliseconds=picture.milliseconds)
            if not np.array_equal(
                candidate.in_colours().pixels * (alpha > 0), picture.pixels * (alpha > 0)
            ):
                return pictures
            indexed.append(candidate)
    return indexed if len(indexed) == len(pictures) else pictures


def _indexed(image: Image.Image) -> Image.Image:
    """At most 256 colours, of which the last is clear where a pixel is more clear than not."""
    if image.mode in ("P", "L"):
        image.putpalette(image.getpalette() or [level for level in range(256) for _ in "RGB"])
        return image
    indexed = image.convert("RGB").quantize(256 - image.has_transparency_data)
    if image.has_transparency_data:
        indexed.putpalette(bytes(indexed.getpalette() or ()).ljust(768, b"\0"))
        indexed.paste(255, mask=Image.fromarray(np.asarray(image.getchannel("A")) < 128))
        indexed.info["transparency"] = 255
    return indexed


def gif_parts(image: ImageFile, frames: list[Image.Image]) -> Iterator[bytes]:
    frames = [_indexed(frame) for frame in frames]
    loop = None if image.plays == 1 else max(image.plays - 1, 0)
    frames[0].info["version"] = b"89a"
    yield from GifImagePlugin.getheader(frames[0], info={"loop": loop, **image.metadata})[0]
    # A frame must not show through the clear pixels of the next.
    disposal = 2 if any("transparency" in frame.info for frame in frames) else 1
    for frame, picture in zip(frames, image.pictures, strict=True):
        options: dict[Any, Any] = frame.info  # The clear index, if any.
        yield from GifImagePlugin.getdata(
            frame,
            duration=picture.milliseconds,
            disposal=disposal,
            include_color_table=frame.getpalette() != frames[0].getpalette(),
            **options,
        )
    yield b";"
