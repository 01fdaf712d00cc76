"""Pictures of more than 8 bits, other than TIFF, and the formats that Pillow does not know."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from tilefold.cli.images._limit import PixelCount
from tilefold.cli.images._metadata import orientation_of
from tilefold.cli.images._picture import Array, ImageFile, Picture, upright

if TYPE_CHECKING:
    from PIL.Image import Image

_LINEAR_FORMATS = ("OPENEXR", "HDR")


def _open(file: IO[bytes]) -> Any:
    import OpenImageIO

    options = OpenImageIO.ImageSpec()
    options.attribute("oiio:UnassociatedAlpha", 1)  # Or it would premultiply.
    # It takes only names, and finds patterns and options in some, such as those with a "?".
    reader = OpenImageIO.ImageInput.open(f"/dev/fd/{file.fileno()}", options)
    OpenImageIO.geterror()  # An error that nobody has asked for is printed.
    return reader


def _in_display_window(pixels: Array, spec: Any) -> Array:
    """OpenEXR stores any rectangle, which may be only the part of the picture that is not empty."""
    if spec.roi == spec.roi_full:
        return pixels
    whole = np.zeros((spec.full_height, spec.full_width, spec.nchannels), pixels.dtype)
    top, left = spec.y - spec.full_y, spec.x - spec.full_x
    place = whole[max(top, 0) :, max(left, 0) :]
    part = pixels[max(-top, 0) :, max(-left, 0) :][: place.shape[0], : place.shape[1]]
    place[: part.shape[0], : part.shape[1]] = part
    return whole


def _subimages(reader: Any, count: PixelCount) -> Iterator[Picture]:
    name = reader.format_name()
    for index in range(1 if name == "psd" else count.limit):  # A PSD's others are its layers.
        if not reader.seek_subimage(index, 0):
            break
        spec = reader.spec()
        count.add(spec.image_pixels(), spec.nchannels)
        if spec.depth > 1 or (pixels := reader.read_image(spec.format)) is None:
            raise ValueError(reader.geterror().partition("\n")[0] or "it is a volume")
        if name == "openexr":
            count.add(max(spec.roi_full.npixels - spec.image_pixels(), 0), spec.nchannels)
            pixels = _in_display_window(pixels, spec)
        colours = 3 if spec.nchannels >= 3 else 1
        alpha = spec.alpha_channel if spec.alpha_channel >= colours else None
        if name == "jpegxl" and spec.nchannels == 2:  # It calls grey and alpha R and G.
            alpha = 1
        profile = spec.getattribute("ICCProfile")
        profile = b"" if profile is None else bytes(profile)
        yield Picture(
            np.atleast_3d(pixels),
            "RGB" if colours == 3 else "grey",
            alpha,
            premultiplied=alpha is not None and name == "openexr",
            profile=profile if profile[16:20] in (b"RGB ", b"GRAY") else None,
        )
    reader.geterror()


def _file(name: str, pictures: list[Picture], orientation: int) -> ImageFile:
    if name in ("PNM", "PPM"):
        name = "PFM" if pictures[0].dtype.kind == "f" else "PPM"
    turned = [replace(one, stored=upright(one.pixels, orientation)) for one in pictures]
    return ImageFile(turned, name, gamma=1 if name in _LINEAR_FORMATS else None)


def _is_animated_jpeg_xl(file: IO[bytes], frame: Picture) -> bool:
    """OpenImageIO gives the last frame, and no sign of the others."""
    import imagecodecs

    file.seek(0)
    memory: Any = bytearray(frame.pixels.nbytes)
    try:
        decoded = imagecodecs.jpegxl_decode(file.read(), out=memory)
    except ValueError:  # They do not fit in the memory of one.
        return True
    return decoded.size > frame.pixels.size


def read_unknown(file: IO[bytes], count: PixelCount) -> ImageFile | None:
    """None if OpenImageIO does not know the format either."""
    if not (reader := _open(file)):
        return None
    orientation = reader.spec().get_int_attribute("Orientation", 1)
    read = _file(reader.format_name().upper(), list(_subimages(reader, count)), orientation)
    if read.format == "JPEGXL" and _is_animated_jpeg_xl(file, read.pictures[0]):
        return replace(read, losses=("its other frames",))
    return read


def _deep_picture(
    image: "Image", file: IO[bytes], head: bytes, count: PixelCount
) -> Picture | None:
    if image.format == "HEIF" and image.info["bit_depth"] > 8:
        import pillow_heif

        count.add(image.height * image.width)
        heif = pillow_heif.open_heif(file, convert_hdr_to_8bit=False)
        return Picture.of_array(np.atleast_3d(np.array(heif)))  # A view may not outlive `heif`.
    if image.format == "AVIF" and (depth := re.search(rb"pixi\0{4}[\1-\4]([\x09-\x10])", head)):
        import imagecodecs

        count.add(image.height * image.width)
        file.seek(0)
        pixels = np.atleast_3d(imagecodecs.avif_decode(file.read(), 0))
        return replace(Picture.of_array(pixels), bits=depth[1][0] if pixels.itemsize > 1 else None)
    is_png = image.format == "PNG"
    if head[24] == 16 if is_png else image.format in ("PPM", "JPEG2000", "SGI"):
        reader = _open(file)
        if is_png and not reader:
            raise ValueError("its header is damaged")
        if reader and reader.spec().format.size() > 1:
            return next(_subimages(reader, count))
    return None


def read_deep(image: "Image", file: IO[bytes], head: bytes, count: PixelCount) -> ImageFile | None:
    """The file that Pillow has opened as `image`, if Pillow would keep only 8 of its bits."""
    if not (picture := _deep_picture(image, file, head, count)):
        return None
    picture = replace(picture, profile=image.info.get("icc_profile") or picture.profile)
    losses = ("its other frames",) if getattr(image, "is_animated", False) else ()
    return replace(_file(str(image.format), [picture], orientation_of(image)), losses=losses)
