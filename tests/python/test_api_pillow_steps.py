"""The steps of `preprocess` around its resize, against NumPy, however the image is read."""

import pickle

import numpy as np
import pytest
from PIL import Image

import tilefold
from foreign_arrays import Foreign
from photographs import LIKE_THIS_PILLOW, MODES, in_any_order, noise, random_box, side
from tilefold._notation import Call

assert_equal = np.testing.assert_array_equal
RGB = np.zeros((8, 9, 3), np.uint8)


@pytest.fixture(params=["in place", "in bands", "in two passes"])
def any_reading(request, monkeypatch):
    if request.param != "in place":
        monkeypatch.setattr(tilefold._pillow_memory, "_header_type", lambda: None)
        monkeypatch.setattr(tilefold._pillow, "_PART_BYTES", 6000)
    if request.param == "in two passes":
        monkeypatch.setattr(tilefold._pillow, "_run_in_bands", lambda *_: False)


def pixels_of(images, *arguments, **steps):
    return tilefold.preprocess(images, *arguments, dtype="uint8", **steps)


@pytest.mark.usefixtures("any_reading")
def test_region_cuts_first_and_box_lies_within_it():
    random = np.random.default_rng(0)
    for _ in range(60):
        image = Image.fromarray(noise(random, 70, 90, random.choice([3, 4])))
        (top, left), (height, width) = random.integers(20, size=2), random.integers(1, 51, 2)
        size = (height, width) if random.random() < 0.2 else tuple(random.integers(1, 60, 2))
        box = random_box(random, height, width) if random.random() < 0.3 else None
        mode, part = random.choice(MODES), image.crop((left, top, left + width, top + height))
        steps = {"region": (top, left, height, width), "box": box, "like": LIKE_THIS_PILLOW}
        arguments = size[::-1], Image.Resampling[mode.upper()], box
        assert_equal(tilefold.resize_image(image, size, mode, **steps), part.resize(*arguments))
        expected = part.convert("RGB").resize(*arguments)
        assert_equal(pixels_of(image, size, mode, **steps)[0].transpose(1, 2, 0), expected)


@pytest.mark.usefixtures("any_reading")
@pytest.mark.parametrize("flip", [False, True])
def test_crop_takes_the_centre_of_what_pad_has_made(flip):
    image = Image.fromarray(noise(np.random.default_rng(0), 90, 40, 3))

    def centre(batch, height, width):
        grey = np.pad(batch, [(0, 0), (0, 0), (50, 50), (50, 50)], constant_values=114)
        top, left = 50 + (batch.shape[2] - height) // 2, 50 + (batch.shape[3] - width) // 2
        return grey[..., top : top + height, left : left + width]

    for steps, padded in ({"size": (64, 80)}, {"pad": 114}), ({"shorter_side": 20}, {}), ({}, {}):
        whole = pixels_of(image, **steps, **padded, flip=flip)
        for more in (-10, -4), (6, -12), (8, 30):
            crop = np.add(whole.shape[2:], more)
            result = pixels_of(image, **steps, crop=crop, pad=114, flip=flip)
            assert_equal(result, centre(whole, *crop))


@pytest.mark.usefixtures("any_reading")
@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
def test_pad_to_adds_zeros_after_all_else(layout):
    random = np.random.default_rng(0)
    images = [Image.fromarray(noise(random, *size, 3)) for size in [(90, 40), (50, 70)]]
    steps = {"longer_side": 45, "flip": True, "mean": 0.5, "layout": layout}
    for pad_to, shape in ("largest", (45, 45)), ((50, 64), (50, 64)):
        out = np.full((2, 3, *shape), np.nan, np.float32)
        _, sizes = tilefold.preprocess(images, **steps, pad_to=pad_to, return_sizes=True, out=out)
        assert sizes.tolist() == [[45, 20], [32, 45]]
        for result, image, (height, width) in zip(out, images, sizes, strict=True):
            zeros = [(0, 0), (0, shape[0] - height), (0, shape[1] - width)]
            assert_equal(result, np.pad(tilefold.preprocess(image, **steps)[0], zeros))


@pytest.mark.usefixtures("any_reading")
def test_patches_are_the_resized_image_in_another_order():
    random = np.random.default_rng(0)
    for trial in range(30):
        patch, merge, frames = random.choice([1, 5, 14, 16, 32]), *random.integers(1, 4, 2)
        pixels = noise(random, side(random), side(random) * 3, 3 if trial % 2 else trial % 3 + 1)
        image = Image.fromarray(pixels) if trial % 2 else in_any_order(random, pixels)
        steps = {"flip": trial % 3 == 0, "mean": 0.4, "dtype": random.choice(["f2", "f4", "f8"])}
        steps["dtype"] = np.dtype(steps["dtype"])
        result, sizes = tilefold.preprocess(
            [image] * 2, patches=(patch, merge, frames), return_sizes=True, **steps
        )
        rows, columns = sizes[0] // (patch * merge)
        blocks = tilefold.preprocess([image] * 2, sizes[0], **steps)
        blocks = blocks.reshape(2, -1, 1, rows, merge, patch, columns, merge, patch)
        expected = blocks.repeat(frames, 2).transpose(0, 3, 6, 4, 7, 1, 2, 5, 8)
        assert_equal(result, expected.reshape(2 * rows * columns * merge**2, -1))


def test_patches_are_written_to_any_out():
    pixels, memory = noise(np.random.default_rng(0), 8, 12, 3), np.zeros((48, 6), np.float32).T
    tilefold.preprocess(pixels, patches=(4, 1, 1), out=Foreign(memory))
    assert_equal(memory, tilefold.preprocess(pixels, patches=(4, 1, 1)))


@pytest.mark.parametrize(
    "words",
    [
        "region=2x3x40x50 longer_side=20 rounding=transformers pad_to=24x32",
        "area=0x600 patches=3x2x2",
    ],
)
def test_the_options_have_words_and_are_pickled(words):
    call = Call.parse(f"preprocess 2x3x50x60 {words}")
    pixels = noise(np.random.default_rng(0), *call.shape)
    expected = tilefold.preprocess(pixels, channel_axis=1, **call.keywords())
    result = pickle.loads(pickle.dumps(call.plan()))(pixels)
    assert_equal(result.reshape(expected.shape), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"region": (0, 0, 9, 9)}, r"within the image's 8x9; got \(0, 0, 9, 9\)"),
        ({"region": (-1, 0, 4, 4)}, "region must be"),
        ({"region": (0, 0, 0, 4)}, "not empty"),
        ({"region": (0.5, 0, 4, 4)}, "in whole pixels"),
        ({"region": (0, 0, np.inf, 4)}, "region must be"),
        ({"region": (0, 0, 4)}, "region must be"),
        ({"region": [None, (0, 9, 1, 1)], "size": 4}, r"\(at image 1\)"),
        ({"region": [None]}, "region has 1 values for 2 images"),
        ({"size": 4, "longer_side": 4}, "either size or longer_side"),
        ({"longer_side": 0}, "longer_side must be from 1"),
        ({"size": 4, "area": (1, 9)}, "either size or area"),
        ({"area": (9, 1)}, "area must be"),
        ({"area": (1e30, 1e40)}, "each resized side must be"),
        ({"pad_to": 8}, "pad_to is 8x8, but the image becomes 8x9"),
        ({"pad_to": "longest"}, "a size or 'largest'"),
        ({"patches": 14}, r"patches must be \(side, merge, frames\)"),
        ({"patches": (200, 2, 1)}, "at most 256"),
        ({"patches": (2, 2, 1), "size": 6}, "multiples of 4; got 6x6"),
        ({"patches": (2, 2, 1), "crop": 4}, "no crop, pad or pad_to"),
        ({"dtype": "uint8", "mean": 0.5}, "leave out mean and std"),
    ],
)
def test_errors(arguments, message):
    with pytest.raises(ValueError, match=message):
        tilefold.preprocess([RGB, RGB], **arguments)
