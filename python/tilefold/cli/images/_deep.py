"""Pictures of more than 8 bits, other than TIFF, and the formats that Pillow does not know."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from tilefold.cli.images._limit import PixelCount
from tilefold.cli.images._metadata import losses_in, orientation_of
from tilefold.cli.images._picture import Array, ImageFile, Picture, upright, white_of

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile as Opened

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


def _up_to(highest: int, pixels: Array) -> Picture:
    is_part = pixels.dtype in (np.uint8, np.uint16) and highest < white_of(pixels.dtype)
    return replace(Picture.of_array(np.atleast_3d(pixels)), highest=highest if is_part else None)


def _netpbm(image: "Opened", file: IO[bytes], count: PixelCount) -> Picture | None:
    """One with a largest sample of its own, which both libraries would scale."""
    decoder, _, offset, arguments = image.tile[0]
    if decoder == "raw" or not isinstance(arguments, tuple) or arguments[-1] in (255, 65535):
        return None
    count.add(image.height * image.width)
    highest, shape = arguments[-1], (image.height, image.width, len(image.getbands()))
    dtype, samples = np.min_scalar_type(highest), math.prod(shape)
    file.seek(offset)
    if decoder == "ppm_plain":
        words = re.sub(rb"#[^\r\n]*", b"", file.read()).split()[:samples]
        pixels = np.array(list(map(int, words)), dtype)
    else:
        pixels = np.frombuffer(file.read(samples * dtype.itemsize), dtype.newbyteorder(">"))
    if pixels.size < samples:
        raise ValueError("the file is cut off")
    return _up_to(highest, np.minimum(pixels, highest).reshape(shape))


def _jpeg_2000(image: "Opened", file: IO[bytes], head: bytes, count: PixelCount) -> Picture | None:
    """One of other than 8 unsigned bits, whose numbers Pillow and OpenImageIO would shift or cut.
    They are left one with a profile, which this decoder would apply, or with subsampled bands."""
    import imagecodecs

    depth = re.search(rb"(?:\A\xff\x4f\xff\x51.{38}|ihdr.{10})(.)", head, re.DOTALL)
    # The byte has the sign in its top bit, and then the number of bits less one. It is 255 if the
    # bands differ, and does not count the bits of a palette's colours.
    if not depth or depth[1][0] in (7, 255) or b"pclr" in head or losses_in(head, "JPEG2000"):
        return None
    replace(count).add(image.height * image.width)  # On a copy, or OpenImageIO's would be a second.
    file.seek(0)
    with suppress(NotImplementedError):
        pixels = imagecodecs.jpeg2k_decode(file.read(), planar=False)
        highest = 2 ** (depth[1][0] % 128 + 1) - 1
        if highest == 1:  # Black and white, which blend to grey.
            return Picture.of_array(np.atleast_3d(pixels * np.uint8(255)))
        return _up_to(highest, pixels)
    return None


def _deep_picture(
    image: "Opened", file: IO[bytes], head: bytes, count: PixelCount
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
        return _up_to(2 ** depth[1][0] - 1, pixels)
    if image.format == "PPM" and (picture := _netpbm(image, file, count)):
        return picture
    if image.format == "JPEG2000" and (picture := _jpeg_2000(image, file, head, count)):
        return picture
    is_png = image.format == "PNG"
    if head[24] == 16 if is_png else image.format in ("PPM", "JPEG2000", "SGI"):
        reader = _open(file)
        if is_png and not reader:
            raise ValueError("its header is damaged")
        if reader and reader.spec().format.size() > 1:
            return next(_subimages(reader, count))
    return None


def read_deep(image: "Opened", file: IO[bytes], head: bytes, count: PixelCount) -> ImageFile | None:
    """The file that Pillow has opened as `image`, if Pillow would keep only 8 of its bits."""
    if not (picture := _deep_picture(image, file, head, count)):
        return None
    picture = replace(picture, profile=image.info.get("icc_profile") or picture.profile)
    losses = ("its other frames",) if getattr(image, "is_animated", False) else ()
    return replace(_file(str(image.format), [picture], orientation_of(image)), losses=losses)
