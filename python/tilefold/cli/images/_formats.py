"""The formats that are written, and what each can hold."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    name: str  # Pillow's.
    suffixes: tuple[str, ...]
    # Of: alpha, palette, clear (a palette with transparency), bilevel, frames (of one size), pages
    # (of any), profile, gamma, light (floats in proportion to it), CMYK, LAB, bands (beside colour
    # and alpha), bits (any number of them), highest (any largest sample) and lossless.
    holds: frozenset[str]
    types: tuple[str, ...]
    longest_side: int


def _format(
    name: str, suffixes: str, holds: str, types: str = "uint8", side: int = 2**31 - 1
) -> Format:
    dotted = tuple(f".{suffix}" for suffix in suffixes.split())
    return Format(name, dotted, frozenset(holds.split()), tuple(types.split()), side)


_WORDS = "uint8 uint16"
FORMATS = {
    one.name: one
    for one in (
        _format(
            "TIFF",
            "tif tiff",
            "lossless alpha palette bilevel frames pages profile CMYK LAB bands bits",
            f"{_WORDS} uint32 uint64 int8 int16 int32 int64 float16 float32 float64 complex64 "
            "complex128",
        ),
        _format(
            "PNG", "png apng", "lossless alpha palette clear bilevel frames profile gamma", _WORDS
        ),
        _format("JPEG", "jpg jpeg jpe jfif mpo", "profile CMYK", side=65500),
        _format("WEBP", "webp", "lossless alpha frames profile", side=16383),
        _format("AVIF", "avif avifs", "alpha frames profile"),
        _format("HEIF", "heic heif hif", "alpha frames pages profile"),
        _format("GIF", "gif", "lossless alpha palette clear frames", side=65535),
        _format("JPEG2000", "jp2 j2k j2c jpc jpf jpx", "lossless alpha bits", _WORDS),
        _format("PPM", "ppm pgm pbm pnm", "lossless bilevel highest", _WORDS),
        _format("PFM", "pfm", "lossless light", "float32"),
        _format("BMP", "bmp", "lossless alpha palette bilevel"),
        _format("DIB", "dib", "lossless palette bilevel"),
        _format("TGA", "tga icb vda vst", "lossless alpha palette", side=65535),
        _format("PCX", "pcx", "lossless palette bilevel", side=65534),
        _format("ICO", "ico", "lossless alpha palette clear", side=256),
        _format("QOI", "qoi", "lossless alpha"),
        _format("DDS", "dds", "lossless alpha"),
        _format("SGI", "sgi rgb rgba bw", "lossless alpha", side=65535),
        _format("EPS", "eps ps", "lossless CMYK"),
        _format("PDF", "pdf", "bilevel frames pages CMYK"),
    )
}
_BY_SUFFIX = {suffix: one for one in FORMATS.values() for suffix in one.suffixes}
_ONLY_READ = (
    ".psd .psb .exr .hdr .dpx .cin .jxl .fits .fit .cur .icns .xbm .xpm .ras .dcx .fli .flc .msp "
    ".blp .pcd .im"
)
# The names that are taken from a folder. Documents are left, as are those of other kinds.
READ_SUFFIXES = {*_BY_SUFFIX, *_ONLY_READ.split()} - {".pdf", ".eps", ".ps"}


def format_of(suffix: str) -> Format | None:
    return _BY_SUFFIX.get(suffix.lower())
