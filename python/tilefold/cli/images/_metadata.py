"""What files say of their pixels that the decoders do not hand over, or the encoders take back."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    from PIL.Image import Image

ORIENTATION = 274
_PNG_RAW_EXIF = b"Raw profile type exif"  # ImageMagick's text chunk.
# The encoder writes its own of these JPEG segments, and the previews that MPF points to are gone.
_REWRITTEN_SEGMENTS = (b"JFIF\0", b"Adobe", b"ICC_PROFILE\0", b"MPF\0")

# Patterns in the first bytes of a file that show what Pillow would drop without a word.
_WIDE_GAMUT = {"its wide colour gamut": rb"colrnclx\0[\x09\x0b\x0c]"}
_LOSSES = {
    "HEIF": _WIDE_GAMUT,
    "AVIF": _WIDE_GAMUT,
    "JPEG2000": {"its colour profile": rb"colr[\2\3]..\0"},
    "BMP": {"its colour profile": rb"(?<=\A.{70})DEBM"},
    "GIF": {"its colour profile": rb"!\xff\x0bICCRGBG1012"},
}
GEO_JPEG2000 = rb"uuid\xb1\x4b\xf8\xbd|lbl gml\.data"


def losses_in(head: bytes, name: str) -> tuple[str, ...]:
    patterns = _LOSSES.get(name, {})
    return tuple(loss for loss, pattern in patterns.items() if re.search(pattern, head, re.DOTALL))


def is_lossless(file: IO[bytes], head: bytes, name: str) -> bool:
    """Pillow does not tell."""
    if name in ("AVIF", "HEIF"):  # Lossless encoders store RGB as it is, with no matrix.
        return bool(re.search(rb"colrnclx.{4}\0\0", head, re.DOTALL))
    return _is_lossless_webp(file) if name == "WEBP" else name != "JPEG"


def _is_lossless_webp(file: IO[bytes]) -> bool:
    file.seek(12)
    while len(header := file.read(8)) == 8:
        name, length = struct.unpack("<4sI", header)
        if name == b"VP8 ":
            return False
        # A frame of an animation has 16 bytes of its own, and then chunks.
        file.seek(16 if name == b"ANMF" else length + length % 2, 1)
    return True


def orientation_of(image: "Image") -> int:
    from PIL import Image

    with suppress(Exception):  # Viewers show a picture whose EXIF is damaged as it is stored.
        # PNG's own method would decode the pixels first.
        orientation = Image.Image.getexif(image).get(ORIENTATION, 1)
        return range(1, 9).index(orientation) + 1
    return 1


def without_turn(block: bytes) -> bytes:
    """EXIF or XMP with an orientation of 1, and every other byte where it was, since a camera's own
    tags hold offsets."""
    start = 6 if block.startswith(b"Exif\0\0") else 0
    if not (order := {b"II": "<", b"MM": ">"}.get(block[start : start + 2])):
        return re.sub(rb"""(tiff:Orientation(=["']|>))[2-8]""", rb"\g<1>1", block)
    exif = bytearray(block)
    with suppress(struct.error):  # A directory that was cut off has no orientation to misread.
        directory = start + struct.unpack_from(f"{order}I", exif, start + 4)[0]
        for index in range(struct.unpack_from(f"{order}H", exif, directory)[0]):
            entry = directory + 2 + 12 * index
            if struct.unpack_from(f"{order}H", exif, entry)[0] == ORIENTATION:
                struct.pack_into(f"{order}HIHH", exif, entry + 2, 3, 1, 1, 0)
    return bytes(exif)


def _png_metadata(image: "Image", chunks: list[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        if chunk[4:].startswith(_PNG_RAW_EXIF):
            digits = image.info[_PNG_RAW_EXIF.decode()].split("\n", 3)[3]
            if "exif" not in image.info:
                yield b"eXIf" + without_turn(bytes.fromhex(digits).removeprefix(b"Exif\0\0"))
        elif chunk[4:].startswith(b"XML:com.adobe.xmp\0") and "xmp" in image.info:
            yield b"iTXtXML:com.adobe.xmp\0\0\0\0\0" + without_turn(image.info["xmp"])
        # A small last letter marks a chunk that stays true when the pixels change.
        elif chunk[3:4].islower() or chunk.startswith(b"tIME"):
            yield chunk[:4] + without_turn(chunk[4:]) if chunk.startswith(b"eXIf") else chunk


def _jpeg_metadata(image: Any) -> Iterator[bytes]:
    for name, data in image.applist:
        if name == "COM" or not data.startswith(_REWRITTEN_SEGMENTS):
            marker = 0xFFFE if name == "COM" else 0xFFE0 + int(name.removeprefix("APP"))
            yield struct.pack(">HH", marker, len(data) + 2)
            yield without_turn(data) if name == "APP1" else data


def metadata_of(image: "Image", chunks: list[bytes]) -> dict[str, Any]:
    """All that a file says beside its pixels, true of the upright picture."""
    if image.format == "PNG":
        return {"chunks": list(_png_metadata(image, chunks))}
    if image.format in ("JPEG", "MPO"):
        density = {"dpi": image.info["dpi"]} if image.info.get("jfif_unit") else {}
        return density | {"extra": b"".join(_jpeg_metadata(image))}
    info = {name: value for name, value in image.info.items() if value}
    plain = {n: info[n] for n in ("comment", "dpi", "id_section", "metadata") if n in info}
    return plain | {name: without_turn(info[name]) for name in ("exif", "xmp") if name in info}
