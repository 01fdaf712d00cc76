"""Turns pictures into what a format can hold, and names all that is lost on the way."""

import io
from dataclasses import replace

import numpy as np

from tilefold.cli.images._blending import with_straight_alpha
from tilefold.cli.images._formats import Format
from tilefold.cli.images._picture import (
    COLOUR_BANDS,
    LAB_SIGNS,
    Array,
    ImageFile,
    Picture,
    rounded,
    white_of,
)
from tilefold.cli.images._placement import NO_GEOREFERENCING, is_georeferenced

_USUAL_GAMMA = 1 / 2.2
_PAGE_MILLISECONDS = 100  # In an animation that is made of pages.
# Floats in this range are taken to run from 0 to 1, and to have overshot in a filter.
_NEARLY_UNIT = (-0.5, 1.5)


def _in_type(picture: Picture, dtype: np.dtype[np.generic], notes: list[str]) -> Picture:
    """Black stays black and white stays white. Samples that have no agreed black and white keep
    their numbers if those fit, and else their range is stretched."""
    pixels, black, white = picture.pixels, 0.0, picture.white
    if picture.dtype.name not in ("uint8", "uint16") and dtype.kind == "u":
        known = pixels[np.isfinite(pixels) & (pixels != picture.no_data)]
        lowest, highest = (float(known.min()), float(known.max())) if known.size else (0, 0)
        if picture.dtype.kind != "f" and lowest >= 0 and highest <= white_of(dtype):
            white = white_of(dtype)
        elif picture.dtype.kind != "f" or lowest < _NEARLY_UNIT[0] or highest > _NEARLY_UNIT[1]:
            black, white = min(lowest, 0), max(highest, 1)
            notes.append(f"has {black:g} as black and {white:g} as white")
    floats = pixels.astype(np.result_type(pixels.dtype, np.float32))
    values = (floats - black) * (white_of(dtype) / (white - black))
    if picture.alpha is not None:
        values[..., picture.alpha] = floats[..., picture.alpha] * (white_of(dtype) / picture.white)
    return replace(picture, stored=rounded(values, dtype), highest=None, no_data=None)


def in_whole_range(picture: Picture) -> Picture:
    """Samples that use only a part of their type are scaled to all of it."""
    return _in_type(picture, picture.dtype, []) if picture.highest else picture


def _without_other_bands(picture: Picture) -> Picture:
    colours = COLOUR_BANDS[picture.colour]
    if picture.alpha is None:
        return replace(picture, stored=picture.pixels[..., :colours])
    return replace(
        picture, stored=picture.pixels[..., [*range(colours), picture.alpha]], alpha=colours
    )


def in_rgb(picture: Picture) -> Picture:
    """CMYK or LAB as 8-bit sRGB, through the picture's profile if it has one."""
    from PIL import Image, ImageCms

    if picture.colour not in ("CMYK", "LAB"):
        return picture
    pixels = _in_type(_without_other_bands(picture), np.dtype(np.uint8), []).pixels
    colours, alpha = np.split(pixels, [COLOUR_BANDS[picture.colour]], axis=2)
    if picture.colour == "LAB":
        colours = colours ^ LAB_SIGNS
    image = Image.frombytes(picture.colour, picture.size[::-1], colours.tobytes())
    if picture.colour == "CMYK" and picture.profile and picture.profile[16:20] == b"CMYK":
        profiles = io.BytesIO(picture.profile), ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, *profiles, outputMode="RGB") or image
    converted = Picture.of_array(np.dstack([np.asarray(image.convert("RGB")), alpha]))
    return replace(converted, tags=picture.tags)


def _in_srgb(picture: Picture) -> Picture:
    """The same colours without the profile, for a format whose readers assume sRGB."""
    import imagecodecs

    plain, profile = replace(picture, profile=None), picture.profile or b""
    is_grey = picture.colour == "grey" and picture.palette is None
    fits = profile[16:20] == (b"GRAY" if is_grey else b"RGB ") and picture.colour != "CMYK"
    if not fits or picture.dtype.kind != "u":
        return plain

    def converted(samples: Array) -> Array:
        srgb = imagecodecs.cms_transform(
            np.ascontiguousarray(samples[..., 0] if is_grey else samples[..., :3]),
            profile,
            imagecodecs.cms_profile("srgb"),
            colorspace="gray" if is_grey else "rgb",
            outcolorspace="rgb",
            planar=False,
            outplanar=False,
            flags=imagecodecs.CMS.FLAGS.NOOPTIMIZE,  # Its tables are coarse in the shadows.
        )
        bands = 1 if is_grey else 3
        return np.dstack([srgb[..., :bands], samples[..., bands:]])

    levels = np.arange(0, 256, 15, dtype=np.uint8)
    probe = np.stack(np.meshgrid(levels, levels, levels), -1).reshape(1, -1, 3)
    try:
        # Most profiles are sRGB itself, and rounding should not change those pictures.
        if np.abs(converted(probe).astype(int) - probe).max() <= 1:
            return plain
    except imagecodecs.CmsError:  # Viewers ignore a damaged profile.
        return plain
    if picture.palette is not None:
        return replace(plain, palette=converted(picture.palette[None])[0])
    return replace(plain, stored=converted(in_whole_range(picture).pixels), highest=None)


def _on_white(picture: Picture) -> Picture:
    colours, alpha = np.split(picture.pixels.astype(np.float32), [-1], axis=2)
    paper = 0 if picture.colour == "CMYK" else picture.white
    return replace(picture.holding(paper + (colours - paper) * (alpha / picture.white)), alpha=None)


def _palette_on_white(palette: Array, keeps_one_clear: bool) -> Array:
    colours, alpha = np.split(palette.astype(np.float32), [3], axis=1)
    opaque = np.full_like(palette, 255)
    opaque[:, :3] = np.rint(255 + (colours - 255) * (alpha / 255))
    if keeps_one_clear and alpha.min() < 128:
        opaque[alpha.argmin()] = palette[alpha.argmin()]
    return opaque


def _with_usual_gamma(picture: Picture, gamma: float) -> Picture:
    values, colours = picture.pixels.astype(np.float32), np.s_[..., : COLOUR_BANDS[picture.colour]]
    light = (values[colours] / picture.white).clip(0, 1) ** (1 / gamma)
    curve = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)  # sRGB.
    values[colours] = curve * picture.white
    return picture.holding(values)


def _fit_picture(
    picture: Picture, target: Format, gamma: float | None, losses: list[str], notes: list[str]
) -> Picture:
    holds = target.holds
    if picture.palette is not None and picture.profile and "profile" not in holds:
        losses.append("its colour profile")
        picture = _in_srgb(picture)
    if picture.palette is not None and "palette" in holds:
        palette = picture.palette
        if picture.is_transparent and "clear" not in holds:
            losses.append("its transparency")
        if target.name == "GIF" or "clear" not in holds:
            palette = _palette_on_white(palette, keeps_one_clear=target.name == "GIF")
            picture = replace(picture, palette=palette)
        if picture.dtype == np.uint8 or target.name == "TIFF":
            return picture
        if picture.pixels.max() < 256:
            indices = picture.pixels.astype(np.uint8)
            return replace(picture, stored=indices, palette=palette[:256])
    if picture.clear is None or target.name != "PNG" or picture.bilevel:
        picture = picture.in_colours()
    if picture.bilevel and ("bilevel" not in holds or (picture.pixels % 255).any()):
        picture = replace(picture, bilevel=False)
    if not ("highest" in holds or ("bits" in holds and picture.bits)):
        picture = in_whole_range(picture)
    if target.name == "TIFF":
        return picture

    picture = with_straight_alpha(picture)
    if picture.has_other_bands:
        losses.append("its other bands")
        notes.append(f"has only the {picture.colour} of {picture.shape[2]} bands")
        picture = _without_other_bands(picture)
    # Pillow has no mode for CMYK with alpha.
    if picture.alpha is not None and ("alpha" not in holds or picture.colour in holds):
        losses.append("its transparency")
        picture = _on_white(picture)
    if picture.colour in ("CMYK", "LAB") and picture.colour not in holds:
        losses.append(f"its {picture.colour} colours")
        picture = in_rgb(picture)
    if gamma:
        picture = _with_usual_gamma(picture, gamma)
    if picture.dtype.name not in target.types:
        losses.append(f"its samples of {picture.dtype}")
        picture = _in_type(picture, np.dtype(target.types[-1]), notes)
    if picture.profile and "profile" not in holds:
        losses.append("its colour profile")
        return _in_srgb(picture)
    # WebP stores grey as RGB, for which a grey profile is no good.
    if picture.profile and target.name == "WEBP" and picture.profile[16:20] == b"GRAY":
        return _in_srgb(picture)
    return picture


def _alike(pictures: list[Picture]) -> list[Picture]:
    """The frames of a PNG have one type, one set of bands and one palette."""
    kinds = {
        (one.dtype, one.shape, one.bilevel, one.clear, one.palette is None or one.palette.tobytes())
        for one in pictures
    }
    if len(kinds) == 1 and pictures[0].palette is None:
        return pictures
    if len(kinds) == 1 and (palette := pictures[0].palette) is not None:
        # With every index in the palette, all frames get 8 bits.
        missing = np.tile(np.array([0, 0, 0, 255], np.uint8), (256 - len(palette), 1))
        return [replace(one, palette=np.vstack([palette, missing])) for one in pictures]
    dtype = np.result_type(*(one.dtype for one in pictures))
    widened = []
    for picture in (_in_type(one.in_colours(), dtype, []) for one in pictures):
        colours = picture.pixels[..., [0, 1, 2] if picture.colour == "RGB" else [0, 0, 0]]
        opaque = np.full(picture.size, picture.white, dtype)
        alpha = opaque if picture.alpha is None else picture.pixels[..., picture.alpha]
        pixels = np.dstack([colours, alpha])
        widened.append(replace(picture, stored=pixels, colour="RGB", alpha=3, bilevel=False))
    return widened


def fit_to_format(image: ImageFile, target: Format) -> ImageFile:
    """The result's `losses` and `notes` have grown by what the format cannot hold."""
    losses, notes, pictures = list(image.losses), list(image.notes), image.pictures
    notes += [f"has lost {loss}" for loss in image.losses]
    if image.lossless and "lossless" not in target.holds:
        losses.append("its losslessness")
    if image.has_poster and target.name != "PNG" and "frames" in target.holds:
        pictures = pictures[1:]
    is_uneven = len({picture.size for picture in pictures}) > 1
    if len(pictures) > 1 and ("pages" if is_uneven else "frames") not in target.holds:
        losses.append("its frames")
        notes.append(f"has only the first of {len(pictures)} frames")
        pictures = pictures[:1]
    if (longest := max(max(picture.size) for picture in pictures)) > target.longest_side:
        raise ValueError(
            f"a side of {longest} pixels is more than the {target.longest_side} that "
            f"{target.name} can hold; write it as PNG or TIFF"
        )
    if target.name != "TIFF" and any(map(is_georeferenced, pictures)):
        notes.append(NO_GEOREFERENCING)

    # Where no chunk can state an unusual gamma, the samples take the usual one.
    gamma = image.gamma if image.gamma and abs(image.gamma - _USUAL_GAMMA) > 0.02 else None
    if "gamma" in target.holds and image.format == target.name:
        gamma = None
    if "light" in target.holds and gamma == 1:
        gamma = None
    fitted = [_fit_picture(picture, target, gamma, losses, notes) for picture in pictures]
    if len(fitted) > 1 and target.name == "PNG":
        fitted = _alike(fitted)
    if len(fitted) > 1 and image.format in ("TIFF", "HEIF", "FITS"):
        fitted = [replace(picture, milliseconds=_PAGE_MILLISECONDS) for picture in fitted]
    keeps_numbers = target.name == "TIFF" or fitted[0].palette is not None
    if gamma and keeps_numbers and fitted[0].dtype.kind != "f":
        notes.append("has no gamma")
    return replace(
        image,
        pictures=fitted,
        has_poster=image.has_poster and target.name == "PNG" and len(fitted) > 1,
        losses=tuple(dict.fromkeys(losses)),
        notes=tuple(dict.fromkeys(notes)),
    )
