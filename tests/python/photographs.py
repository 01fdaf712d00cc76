"""Random images and calls, and what Pillow and PyTorch make of them."""

import numpy as np
import PIL
from PIL import Image

import tilefold

MODES = ["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"]
PIL_MODES = ["1", "L", "P", "LA", "La", "PA", "RGB", "RGBA", "RGBa", "RGBX", "CMYK", "YCbCr", "HSV"]
PILLOW = tuple(map(int, PIL.__version__.split(".")[:2]))
LIKE_THIS_PILLOW = "pillow-12" if PILLOW < (13, 0) else "pillow"


def targets():
    """The instruction sets of this machine."""
    names = ["avx512", "avx2", "scalar"]
    best = tilefold.Platform().figures["target"]
    usable = names[names.index(best) :] if best in names else [best, "scalar"]
    return [tilefold.Platform(target=name) for name in usable]


def noise(random, *shape):
    """A third of the values are 0 or 255, so that sums overshoot."""
    return random.integers(-64, 320, shape).clip(0, 255).astype(np.uint8)


def side(random):
    """Often near a vector's length, or with many factors of 2, which put weights on ties."""
    awkward = [1, 2, 3, 4, 5, 15, 16, 17, 21, 22, 31, 32, 33, 48, 63, 64, 65, 96, 160, 192]
    return int(random.choice(awkward) if random.random() < 0.6 else random.integers(1, 260))


def random_box(random, height, width):
    def ends(length):
        if random.random() < 0.4:
            return sorted(map(int, random.choice(length + 1, 2, replace=False)))
        return sorted(map(float, random.uniform(0, length, 2)))

    (left, right), (top, bottom) = ends(width), ends(height)
    return left, top, right, bottom


def random_image(random, mode, height, width):
    image = Image.frombytes(mode, (width, height), noise(random, height, width, 4).tobytes())
    if mode in ("P", "PA"):
        image.putpalette(noise(random, 768).tobytes())
    image.info["comment"] = "kept"
    return image


def assert_same_image(result, expected):
    assert (result.mode, result.size, result.info) == (expected.mode, expected.size, expected.info)
    assert result.tobytes() == expected.tobytes()
    assert result.mode != "P" or result.getpalette() == expected.getpalette()


def is_reordered(height, width, new_height):
    """Pillow 12.2 and 12.3 take the height of a very tall image first, unlike "pillow-12"."""
    return (12, 2) <= PILLOW < (13, 0) and height > 100 * width and new_height < height


def by_pillow(pixels, size, mode, box=None, alpha=False):
    """Of (height, width, channels)."""
    arguments = size[::-1], Image.Resampling[mode.upper()], box
    if alpha:
        return np.asarray(Image.fromarray(pixels).resize(*arguments))
    planes = [Image.fromarray(plane).resize(*arguments) for plane in pixels.transpose(2, 0, 1)]
    return np.stack(planes, axis=-1)


def in_any_order(random, pixels):
    """The same (height, width, channels), with other strides."""
    height, width, channels = pixels.shape
    kind = random.integers(6)
    if kind == 0:
        view = np.empty((channels, height, width), np.uint8).transpose(1, 2, 0)
    elif kind == 1:
        view = np.empty((height + 2, width + 3, 4), np.uint8)[1:-1, 2:-1, :channels]
    elif kind == 2:
        view = np.empty_like(pixels, order="F")
    elif kind == 3:
        view = np.flip(np.empty_like(pixels), int(random.integers(3)))
    else:
        view = np.empty_like(pixels)
    view[...] = pixels
    return view


class Photographs:
    """A data set. It is in this module so that a spawned worker has little to import."""

    def __len__(self):
        return 2

    def __getitem__(self, index):
        image = Image.fromarray(noise(np.random.default_rng(index), 300, 400, 3))
        return tilefold.preprocess(tilefold.resize_image(image, (280, 300)), 224)[0]
