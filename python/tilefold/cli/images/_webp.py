"""The transparency of a WebP animation. Its encoder crops each frame to what is not clear, and
sets the file's flag for alpha only if a cropped frame has any. Without that flag, Pillow takes the
clear canvas around the frames for black."""

from dataclasses import replace

from tilefold.cli.images._picture import ImageFile

_FLAGS, _ANIMATION, _ALPHA = 20, 0x02, 0x10


def may_hide_alpha(contents: bytes) -> bool:
    is_extended = contents[8:16] == b"WEBPVP8X" and len(contents) > _FLAGS
    return is_extended and contents[_FLAGS] & (_ANIMATION | _ALPHA) == _ANIMATION


def with_alpha_flag(contents: bytes) -> bytes:
    return contents[:_FLAGS] + bytes([contents[_FLAGS] | _ALPHA]) + contents[_FLAGS + 1 :]


def without_idle_alpha(image: ImageFile) -> ImageFile:
    if any(picture.pixels[..., 3:].min(initial=255) < 255 for picture in image.pictures):
        return image
    opaque = [replace(one, stored=one.pixels[..., :3], alpha=None) for one in image.pictures]
    return replace(image, pictures=opaque)
