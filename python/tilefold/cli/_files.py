"""Arrays from and to .npy files and images. An image is (height, width, channels), upright."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tilefold.cli._workload import Array

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")


def is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def _native(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def read_npy(path: Path) -> Array:
    """Mapping the file never unpickles, and checks its length before any memory is taken."""
    try:
        array = np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except OSError:
        raise
    except Exception as error:  # A damaged header fails in whatever parses it.
        raise ValueError(f"{path}: not a complete .npy file of numbers: {error}") from None
    if array.dtype.kind == "V" and not array.dtype.names:
        raise ValueError(f"{path}: holds raw bytes, as NumPy saves bfloat16; save it as float32")
    return _native(array)


def write_npy(array: Array, path: Path) -> None:
    # The format has no name for bfloat16, and float32 holds it exactly.
    with path.open("wb") as file:
        np.save(file, array.astype(np.float32) if array.dtype.name == "bfloat16" else array)


@dataclass(frozen=True)
class Picture:
    pixels: Array
    colour_profile: bytes | None = None


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _netpbm_white(tile: Any) -> int:
    return int(tile.args[-1]) if tile.codec_name.startswith("ppm") else 255


def _upright_pixels(image: "ImageFile") -> Array:
    from PIL import ImageOps

    upright = ImageOps.exif_transpose(image)
    keyed = "transparency" in upright.info and upright.mode in ("L", "RGB")
    if keyed or upright.mode not in _PLAIN_MODES:
        mode = "L" if upright.mode in ("1", "L") else "RGB"
        upright = upright.convert(mode + "A" * upright.has_transparency_data)
    return np.atleast_3d(_native(np.asarray(upright)))


def _low_bytes(path: Path) -> Array:
    """Pillow keeps the high bytes of 16-bit colour; told the other byte order, it keeps the low."""
    from PIL import Image

    other_order = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    with Image.open(path) as image:
        for index, tile in enumerate(image.tile):
            mode = _raw_mode(tile)
            if not mode.startswith(("RGB;16", "RGBA;16")):
                raise ValueError(f"its 16-bit pixels ({mode}) are not supported; convert it to RGB")
            mode = mode[:-1] + other_order[mode[-1]]
            arguments = (mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode
            image.tile[index] = tile._replace(args=arguments)
        return _upright_pixels(image)


def read_image(path: Path) -> Picture:
    from PIL import Image, UnidentifiedImageError

    try:
        with Image.open(path) as image:
            # A camera's MPO file is a JPEG with previews after it.
            if (frames := getattr(image, "n_frames", 1)) > 1 and image.format != "MPO":
                raise ValueError(f"it has {frames} frames; save one, or all of them as a .npy file")
            deep_colour = len(image.getbands()) > 1 and any(
                _raw_mode(tile).endswith((";16B", ";16L", ";16N")) for tile in image.tile
            )
            netpbm = image.format == "PPM"
            if netpbm and image.mode == "RGB" and _netpbm_white(image.tile[0]) > 255:
                raise ValueError("16-bit colour in a PPM file is not supported; save it as PNG")
            profile = None if image.mode in ("CMYK", "LAB") else image.info.get("icc_profile")
            pixels = _upright_pixels(image)
            if deep_colour:
                pixels = pixels.astype(np.uint16) << 8 | _low_bytes(path)
            if netpbm and image.mode == "I":  # Pillow widens 16-bit grey to 32 bits.
                pixels = pixels.astype(np.uint16)
            return Picture(pixels, profile)
    except UnidentifiedImageError:
        raise ValueError(f"{path}: not an image, and not named .npy") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError, MemoryError):
        raise
    except Exception as error:  # Each decoder has its own ways to fail on a damaged file.
        raise ValueError(f"{path}: cannot be read: {error}") from None


def image_format(path: Path) -> str:
    from PIL import Image

    name = Image.registered_extensions().get(path.suffix.lower())
    if name not in Image.SAVE:
        raise ValueError(f"{path}: the name must end in .npy, or as an image's does (.png, .jpg)")
    return str(name)


def check_image(pixels: Array, path: Path) -> None:
    """Refuses pixels that the file's format would not hold as they are."""
    channels, kind = pixels.shape[2], pixels.dtype.name
    grey_types = {"PNG": ("uint16",), "PPM": ("uint16",), "TIFF": ("uint16", "int32", "float32")}
    if not (kind == "uint8" and channels <= 4) and not (
        channels == 1 and kind in grey_types.get(image_format(path), ())
    ):
        raise ValueError(f"{path}: cannot hold {channels} channels of {kind}; write a .npy file")


def write_image(picture: Picture, path: Path) -> None:
    from PIL import Image

    pixels = picture.pixels
    image = Image.fromarray(
        np.ascontiguousarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    )
    quality: dict[str, Any] = {"quality": 95} if image_format(path) == "JPEG" else {}
    image.save(path, icc_profile=picture.colour_profile, **quality)
