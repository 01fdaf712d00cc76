"""Image files: the one reader and the one writer behind `resize` and `run`.

    file -> _reading -> ImageFile -> (the operator, through _blending) -> _fitting -> _encoding

No one library hands over every file as it is. Of 32 small files of the kinds in
tests/python/test_cli_formats.py, these came out right:

    OpenImageIO 3.2   24   no palette indices, CMYK JPEG, animated PNG or 16-bit white-is-zero
    libvips 8.18      21   no palette indices, float64, BMP, ICO or PSD; it drops gamma, and turns a
                           fourth band into alpha
    Pillow 13         16   palettes and animations, but little that is deeper
    tifffile          all 21 TIFFs, and it alone writes any tag back

So a file goes by its kind: TIFF to tifffile, other 8-bit pictures to Pillow, and other deep ones to
OpenImageIO, unless it would change their numbers. Those are encoded by imagecodecs, which tifffile
needs anyway, since OpenImageIO writes only to named files.
"""

from tilefold.cli.images._blending import weighted_sum, with_straight_alpha
from tilefold.cli.images._encoding import encode_image
from tilefold.cli.images._fitting import fit_to_format, in_rgb, in_whole_range
from tilefold.cli.images._formats import FORMATS, READ_SUFFIXES, Format, format_of
from tilefold.cli.images._limit import PixelCount, add_pixel_limit
from tilefold.cli.images._picture import Box, ImageFile, Picture, Size, describe_notes
from tilefold.cli.images._placement import Placement, placed
from tilefold.cli.images._reading import decoder_settings, read_image

__all__ = [
    "FORMATS",
    "READ_SUFFIXES",
    "Box",
    "Format",
    "ImageFile",
    "Picture",
    "PixelCount",
    "Placement",
    "Size",
    "add_pixel_limit",
    "decoder_settings",
    "describe_notes",
    "encode_image",
    "fit_to_format",
    "format_of",
    "in_rgb",
    "in_whole_range",
    "placed",
    "read_image",
    "weighted_sum",
    "with_straight_alpha",
]
