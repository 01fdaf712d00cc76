"""uint8 images, against Pillow."""

import matplotlib.cbook
import numpy as np
import pytest
from PIL import Image

import tilefold

FILTERS = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
}


@pytest.fixture(scope="module")
def photograph():
    with Image.open(matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)) as image:
        return image.convert("RGB")


@pytest.mark.parametrize("size", [(224, 224), (37, 301), (700, 650)], ids=str)
@pytest.mark.parametrize("mode", FILTERS)
def test_a_photograph_is_pillows_float_result_rounded_once(photograph, mode, size):
    planes = [band.convert("F").resize(size[::-1], FILTERS[mode]) for band in photograph.split()]
    unrounded = np.stack(planes).clip(0, 255)
    pixels, arguments = np.asarray(photograph), {"size": size, "mode": mode, "antialias": True}
    interleaved = tilefold.interpolate(pixels, **arguments, channel_axis=-1)
    planar = tilefold.interpolate(pixels.transpose(2, 0, 1).copy(), **arguments)
    for result in (interleaved.transpose(2, 0, 1), planar):
        assert result.dtype == np.uint8
        # Pillow's coordinates are float64. Ours are within 2^-14 of a pixel, on slopes up to 255.
        assert np.abs(result - unrounded).max() <= 0.5 + 255 * 2**-14


def test_bilinear_is_within_one_of_pillow_which_rounds_twice(photograph):
    ours = tilefold.interpolate(
        np.asarray(photograph), (150, 128), mode="bilinear", antialias=True, channel_axis=-1
    )
    theirs = np.asarray(photograph.resize((128, 150), FILTERS["bilinear"]))
    assert np.abs(ours.astype(int) - theirs).max() <= 1


def test_an_overshoot_saturates():
    edge = np.uint8([0, 0, 255, 255])
    unrounded = tilefold.interpolate(edge.astype(np.float64), (16,), mode="cubic")
    assert unrounded.min() < -1 < 256 < unrounded.max()
    rounded = tilefold.interpolate(edge, (16,), mode="cubic")
    np.testing.assert_array_equal(rounded, np.rint(unrounded).clip(0, 255))
