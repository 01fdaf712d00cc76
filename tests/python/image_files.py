"""Small image files for the command line's tests, of kinds that Pillow cannot write or read."""

import struct
import zlib
from pathlib import Path

import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageSequence

from command_line import output_of

# For each EXIF orientation, the upright picture.
UPRIGHT = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: lambda x: np.rot90(x, -1),
    7: lambda x: np.rot90(x, 2).swapaxes(0, 1),
    8: np.rot90,
}


def exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags


def png(size, bits, colour_type, rows, *more_chunks):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBBBBB", size[1], size[0], bits, colour_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row for row in rows))
    chunks = (b"IHDR" + header, *more_chunks, b"IDAT" + data, b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


def deep_png(pixels, *more_chunks):
    rows = [row.astype(">u2").tobytes() for row in pixels]
    return png(pixels.shape, 16, {1: 0, 2: 4, 3: 2, 4: 6}[pixels.shape[2]], rows, *more_chunks)


def flat_psd(pixels):
    """Of three bands it is RGB, and of four CMYK."""
    height, width, bands = pixels.shape
    header = struct.pack(">H6xHIIHH", 1, bands, height, width, 8 * pixels.itemsize, bands)
    planes = np.moveaxis(pixels, -1, 0).astype(pixels.dtype.newbyteorder(">"))
    return b"8BPS" + header + bytes(14) + planes.tobytes()


def fits(samples, **cards):
    """One unit of a FITS file, whose rows run upwards."""
    bits = 8 * samples.itemsize * (-1 if samples.dtype.kind == "f" else 1)
    axes = {f"NAXIS{n}": size for n, size in enumerate(samples.shape[::-1], 1)}
    first = {"XTENSION": "'IMAGE   '"} if "PCOUNT" in cards else {"SIMPLE": "T"}
    cards = first | {"BITPIX": bits, "NAXIS": samples.ndim} | axes | cards
    header = "".join(f"{name:8}= {value:>20}".ljust(80) for name, value in cards.items()) + "END"
    if not samples.ndim:
        return header.ljust(2880).encode()
    data = samples[..., ::-1, :].astype(samples.dtype.newbyteorder(">")).tobytes()
    return header.ljust(2880).encode() + data.ljust(2880, b"\0")


def first_page(path):
    """The samples as (height, width, any bands), and the tags' values by name."""
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages[0]
        pixels = np.moveaxis(page.asarray(), 0, -1) if page.axes[0] == "S" else page.asarray()
        return pixels, {tag.name: tag.value for tag in page.tags}


def pixels_of(path, mode=None):
    with Image.open(path) as image:
        return np.asarray(image.convert(mode) if mode else image)


def frames_of(path, mode="RGB"):
    """The pixels of every frame, and their delays."""
    with Image.open(path) as image:
        frames = [
            (np.asarray(frame.convert(mode)), frame.info.get("duration"))
            for frame in ImageSequence.Iterator(image)
        ]
    return np.stack([pixels for pixels, _ in frames]), [delay for _, delay in frames]


def by_resize(name, size, mode="bilinear"):
    """Resizes a file into its own format, and gives the result's name."""
    output_of(f"resize {name} -o out --size {size} --mode {mode} --overwrite")
    return f"out/{name}"


def by_run(name, size, mode="bilinear"):
    Path("out").mkdir(exist_ok=True)
    words = "nearest-exact" if mode == "nearest" else f"{mode} antialias=1"
    output_of(f"run interpolate {name} size={size} mode={words} -o out/{name}")
    return f"out/{name}"
