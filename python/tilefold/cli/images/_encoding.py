"""The one writer: the bytes of a file, from pictures that `fit_to_format` has prepared."""

import io
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tilefold.cli.images import _png, _webp
from tilefold.cli.images._formats import Format
from tilefold.cli.images._picture import ImageFile, Picture

if TYPE_CHECKING:
    from PIL.Image import Image

_QUALITY = 95
_MODES = {"grey": "L", "RGB": "RGB", "CMYK": "CMYK"}
# For these formats, what the modes that they lack become.
_WIDER_MODES = {"QOI": {"L": "RGB", "LA": "RGBA"}, "SGI": {"LA": "RGBA"}}


def _pillow_image(picture: Picture, name: str) -> "Image":
    """With none of the input's information, from which Pillow would copy comments."""
    from PIL import Image

    if isinstance(picture.stored, Image.Image):
        image = picture.stored.copy() if picture.stored.format else picture.stored
    else:
        mode = _MODES[picture.colour] + "A" * (picture.alpha is not None)
        image = Image.frombytes(mode, picture.size[::-1], np.ascontiguousarray(picture.stored).data)
    image.info = {} if picture.clear is None else {"transparency": picture.clear}
    if picture.palette is not None:
        # An index without a colour may get too few bits, and Pillow takes a BMP file of only black
        # and white to have one bit a pixel.
        highest = max(int(picture.pixels.max()), 2 if name in ("BMP", "DIB") else 0)
        missing = max(highest + 1 - len(picture.palette), 0)
        image.putpalette(picture.palette[:, :3].tobytes() + bytes(3 * missing))
        alpha = picture.palette[:, 3]
        if name == "GIF" and alpha.min() < 128:
            image.info["transparency"] = int(alpha.argmin())
        elif name in ("PNG", "ICO") and picture.is_transparent:
            image.info["transparency"] = alpha.tobytes().rstrip(b"\xff")
    elif picture.bilevel:
        return image.convert("1", dither=Image.Dither.NONE)
    wider = _WIDER_MODES.get(name, {}).get(image.mode)
    return image.convert(wider) if wider else image


def _encode_with_pillow(image: ImageFile, name: str, suffix: str, quality: int) -> bytes:
    frames = [_pillow_image(picture, name) for picture in image.pictures]
    if name == "GIF":
        from tilefold.cli.images._gif import gif_parts

        return b"".join(gif_parts(image, frames))
    options: dict[str, Any] = dict(image.metadata)
    if image.pictures[0].profile:
        options["icc_profile"] = image.pictures[0].profile
    if name == "WEBP" and image.lossless:
        options |= {"lossless": True, "exact": True}
    elif name in ("JPEG", "WEBP", "AVIF", "HEIF"):
        options["quality"] = quality
    if name == "ICO":
        options["sizes"] = [frames[0].size]
    if name == "HEIF":
        import pillow_heif

        pillow_heif.register_heif_opener()
    if len(frames) > 1:
        options |= {"save_all": True, "append_images": frames[1:], "loop": image.plays}
        options["duration"] = [round(picture.milliseconds) for picture in image.pictures]
    encoded = io.BytesIO()
    encoded.name = f"image{suffix}"  # It tells .j2k from .jp2, which are one format to Pillow.
    frames[0].save(encoded, name, **options)
    contents = encoded.getvalue()
    if _webp.may_hide_alpha(contents) and any(one.is_transparent for one in image.pictures):
        return _webp.with_alpha_flag(contents)
    return contents


def _encode_other(picture: Picture, name: str, suffix: str) -> bytes:
    """What Pillow cannot write: other than 8 bits, and BMP with alpha."""
    import imagecodecs

    pixels, (height, width, bands) = np.ascontiguousarray(picture.pixels), picture.shape
    if name == "PNG":
        return bytes(imagecodecs.png_encode(pixels[..., 0] if bands == 1 else pixels))
    if name == "BMP":
        return bytes(imagecodecs.bmp_encode(pixels[..., [0, 0, 0, 1]] if bands == 2 else pixels))
    if name == "JPEG2000":
        container = "j2k" if suffix == ".j2k" else "jp2"
        space = imagecodecs.JPEG2K.CLRSPC["GRAY" if picture.colour == "grey" else "SRGB"]
        options: dict[str, Any] = {"codecformat": container, "colorspace": space, "planar": False}
        options["bitspersample"] = picture.bits
        return bytes(imagecodecs.jpeg2k_encode(pixels, reversible=True, **options))
    if name == "PFM":
        header = f"P{'f' if bands == 1 else 'F'}\n{width} {height}\n-1.0\n"
        return header.encode() + pixels[::-1].astype("<f4").tobytes()
    header = f"P{5 if bands == 1 else 6}\n{width} {height}\n{picture.white}\n"
    return header.encode() + pixels.astype(pixels.dtype.newbyteorder(">")).tobytes()


def _encode(image: ImageFile, name: str, suffix: str, quality: int) -> bytes:
    first = image.pictures[0]
    if first.dtype != np.uint8 or first.highest or (name == "BMP" and first.alpha is not None):
        return _encode_other(first, name, suffix)
    return _encode_with_pillow(image, name, suffix, quality)


def encode_image(
    image: ImageFile, target: Format, suffix: str, quality: int | None = None
) -> bytes:
    if target.name == "TIFF":
        from tilefold.cli.images._tiff_writing import encode_tiff

        return encode_tiff(image)
    encode = partial(_encode, name=target.name, suffix=suffix.lower(), quality=quality or _QUALITY)
    if target.name == "PNG":
        stills = [ImageFile([replace(picture, profile=None)]) for picture in image.pictures]
        return _png.assemble(image, list(map(encode, stills)))
    return encode(image)
