"""`resize_image` gives every bit of Pillow's pixels. `make check-pillow` tries older releases."""

import io
import pickle
import struct

import numpy as np
import pytest
from PIL import Image

import tilefold
from foreign_arrays import Foreign
from photographs import (
    LIKE_THIS_PILLOW,
    MODES,
    PIL_MODES,
    PILLOW,
    assert_same_image,
    by_pillow,
    in_any_order,
    is_reordered,
    noise,
    random_box,
    random_image,
    side,
    targets,
)


def assert_equal(result, expected, message=""):
    np.testing.assert_array_equal(result, expected, err_msg=message, strict=True)


def test_a_known_row():
    row = np.uint8([[0, 0, 255, 255, 0, 255]])
    assert_equal(tilefold.resize_image(row, (1, 4)), np.uint8([[0, 180, 171, 155]]))


@pytest.mark.parametrize("mode", MODES)
def test_random_calls_on_every_instruction_set(mode):
    random, platforms = np.random.default_rng(MODES.index(mode)), targets()
    for _ in range(120):
        pixels = noise(random, side(random), side(random), random.integers(1, 5))
        size = tuple(n if random.random() < 0.15 else side(random) for n in pixels.shape[:2])
        box = random_box(random, *pixels.shape[:2]) if random.random() < 0.4 else None
        if box and random.random() < 0.3:
            size = max(round(box[3] - box[1]), 1), max(round(box[2] - box[0]), 1)
        alpha = pixels.shape[2] % 2 == 0 and random.random() < 0.5
        if is_reordered(*pixels.shape[:2], size[0]):
            continue
        expected = by_pillow(pixels, size, mode, box, alpha)
        call = {"size": size, "mode": mode, "box": box, "alpha": alpha, "like": LIKE_THIS_PILLOW}
        for platform in platforms:
            x, out = in_any_order(random, pixels), in_any_order(random, ~expected)
            plan = tilefold.plan(
                "resize_image", x.shape, platform=platform, channel_axis=-1, **call
            )
            message = f"{x.shape} {x.strides} to {out.strides}, {call}, {platform}"
            assert_equal(plan(x, out=out), expected, message)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((375, 500), (256, 341)),
        ((1400, 900), (90, 800)),
        ((90, 120), (700, 5000)),
        ((900, 1300), (2, 3)),
        ((3, 40_000), (5, 900)),
        ((2, 20_000), (1, 1)),
        ((20_000, 2), (1, 3)),
    ],
)
@pytest.mark.parametrize("alpha", [False, True])
def test_large_images_and_steep_ratios(before, after, alpha):
    pixels = noise(np.random.default_rng(0), *before, 4 if alpha else 3)
    like = "pillow" if is_reordered(*before, after[0]) else LIKE_THIS_PILLOW
    result = tilefold.resize_image(pixels, after, like=like, alpha=alpha)
    assert_equal(result, by_pillow(pixels, after, "bicubic", alpha=alpha))


def test_pillow_12_takes_the_width_first():
    pixels = noise(np.random.default_rng(0), 300, 40, 3)
    narrow = by_pillow(pixels, (300, 30), "bicubic")
    result = tilefold.resize_image(pixels, (20, 30), like="pillow-12")
    assert_equal(result, by_pillow(narrow, (20, 30), "bicubic"))
    assert (result != tilefold.resize_image(pixels, (20, 30))).any()


def test_which_releases_pillow_12_equals_on_a_very_tall_image():
    pixels = noise(np.random.default_rng(0), 1010, 10, 3)
    result = tilefold.resize_image(pixels, (500, 7), like="pillow-12")
    assert np.array_equal(result, by_pillow(pixels, (500, 7), "bicubic")) == (PILLOW < (12, 2))
    in_two_calls = tilefold.resize_image(tilefold.resize_image(pixels, (500, 10)), (500, 7))
    assert np.array_equal(in_two_calls, by_pillow(pixels, (500, 7), "bicubic")) == (
        PILLOW >= (12, 2)
    )


def test_every_colour_at_every_alpha():
    pixels = np.stack(np.meshgrid(*[np.arange(256, dtype=np.uint8)] * 2), axis=-1)
    call = {"size": (256, 255), "mode": "box", "box": (1, 0, 256, 256), "alpha": True}
    assert_equal(tilefold.resize_image(pixels, **call), by_pillow(pixels, **call))


@pytest.mark.parametrize("pil_mode", PIL_MODES)
def test_pil_images_of_every_mode(pil_mode):
    random = np.random.default_rng(0)
    for mode in MODES * 2:
        image, size = random_image(random, pil_mode, 67, 45), (side(random), side(random))
        box = random_box(random, 67, 45) if random.random() < 0.5 else None
        result = tilefold.resize_image(image, size, mode, box=box, like=LIKE_THIS_PILLOW)
        assert_same_image(result, image.resize(size[::-1], Image.Resampling[mode.upper()], box))


def test_a_result_is_an_ordinary_image():
    file = io.BytesIO()
    Image.new("RGB", (50, 40), (9, 8, 7)).save(file, "PNG")
    result = tilefold.resize_image(Image.open(file), shorter_side=20)
    assert result.getcolors() == [(20 * 25, (9, 8, 7))]
    result.load()[0, 0] = (1, 2, 3)
    assert result.convert("RGBA").getpixel((0, 0)) == (1, 2, 3, 255)


def test_alpha_can_be_just_another_channel():
    image = random_image(np.random.default_rng(0), "RGBA", 20, 30)
    result = tilefold.resize_image(image, (9, 9), alpha=False)
    assert_equal(np.asarray(result), by_pillow(np.asarray(image), (9, 9), "bicubic"))


def test_a_plan_explains_itself_and_is_pickled():
    pixels = noise(np.random.default_rng(0), 300, 40, 3)
    plan = tilefold.plan("resize_image", pixels.shape, size=(20, 30), box=(0.5, 0, 40, 300))
    assert plan.to_dict()["passes"] == "height, width"
    assert "template: fixed_point" in plan.explain()
    expected = tilefold.resize_image(pixels, (20, 30), box=(0.5, 0, 40, 300))
    assert_equal(pickle.loads(pickle.dumps(plan))(pixels), expected)


@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
def test_preprocess_writes_out_and_takes_a_batchs_channel_axis(wrap):
    batch = noise(np.random.default_rng(0), 4, 3, 24, 32)
    last = batch.transpose(0, 2, 3, 1)
    small = tilefold.resize_image(batch, 8, channel_axis=1)
    assert_equal(small, tilefold.resize_image(last, 8, channel_axis=3).transpose(0, 3, 1, 2))
    for images, axis in [(batch, 1), (batch, 0), (batch, -3), (last, 3), (last, -1)]:
        memory = np.zeros((4, 3, 8, 16), np.float32)[..., ::2]
        out = wrap(memory)
        assert tilefold.preprocess(wrap(images), 8, channel_axis=axis, out=out) is out
        np.testing.assert_allclose(memory, small / 255, atol=1e-6)
    with pytest.raises(ValueError, match="a batch's 1; got 1"):
        tilefold.preprocess(list(batch), 8, channel_axis=1)
    with pytest.raises(TypeError, match=r"^preprocess: .*float64"):
        tilefold.preprocess(last, 8, out=wrap(np.zeros((4, 3, 8, 8))))
    with pytest.raises(ValueError, match=r"^preprocess: .*shape"):
        tilefold.preprocess(last, 8, out=wrap(np.zeros((4, 3, 8, 9), np.float32)))


def reopened(image, file_format, **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return Image.open(file)


@pytest.mark.parametrize(
    ("file_format", "stored"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2"), ("PPM", "<u2")]
)
def test_preprocess_scales_16_bit_grey(file_format, stored):
    samples = np.arange(1 << 16).reshape(256, 256).astype(stored)
    batch = tilefold.preprocess(reopened(Image.fromarray(samples), file_format))
    expected = np.broadcast_to(np.rint(samples / 257) / 255, (1, 3, 256, 256))
    np.testing.assert_allclose(batch, expected, atol=1e-6)
    assert batch[0, 0].flat[32896] == pytest.approx(0.502, abs=1e-4)


def test_preprocess_reads_a_deep_tiffs_tags():
    image = Image.fromarray(np.full((2, 2), 0x3333, np.uint16))
    negative = reopened(image, "TIFF", tiffinfo={262: 0})
    np.testing.assert_allclose(tilefold.preprocess(negative), 0.8, atol=1e-6)
    sixteen, twelve = (struct.pack("<HHIH", 258, 3, 1, bits) for bits in (16, 12))
    file = reopened(image, "TIFF").fp.getvalue().replace(sixteen, twelve)
    np.testing.assert_allclose(tilefold.preprocess(Image.open(io.BytesIO(file))), 0.2, atol=1e-6)


@pytest.mark.parametrize("mode", ["I", "F"])
def test_preprocess_refuses_pixels_without_a_known_white(mode):
    with pytest.raises(TypeError, match=f"the mode is {mode};"):
        tilefold.preprocess(Image.new(mode, (4, 4)))


RGB = np.zeros((8, 9, 3), np.uint8)


@pytest.mark.parametrize(
    ("image", "arguments", "error", "message"),
    [
        (RGB, {"size": None}, ValueError, "either size or shorter_side, got neither"),
        (RGB, {"shorter_side": 3}, ValueError, "got both"),
        (RGB, {"size": (0, 4)}, ValueError, "size must be from 1 to 2\\^20 pixels, got 0"),
        (RGB, {"size": (4, 2**40)}, ValueError, "size must be from 1 to 2\\^20"),
        (RGB, {"size": (4, 4, 4)}, ValueError, "size is for 3 spatial axes"),
        (RGB, {"mode": "area"}, ValueError, "mode must be"),
        (RGB, {"like": "opencv"}, ValueError, "like must be"),
        (RGB, {"antialias": False}, ValueError, "Pillow has no bicubic without antialias"),
        (RGB, {"like": "torch", "box": (0, 0, 4, 4)}, ValueError, "PyTorch takes no box"),
        (RGB, {"like": "torch", "mode": "hamming"}, ValueError, "PyTorch has no mode hamming"),
        (RGB, {"box": (0, 0, 8, 9)}, ValueError, r"within \(0, 0, 9, 8\); got \(0, 0, 8, 9\)"),
        (RGB, {"box": (2, 0, 2, 4)}, ValueError, "not empty"),
        (RGB, {"box": (0, 0, 4)}, ValueError, "box must be"),
        (RGB, {"box": (0, 0, 4, np.nan)}, ValueError, "box must be"),
        (RGB, {"alpha": True}, ValueError, "alpha needs 2 or 4 channels"),
        (RGB, {"channel_axis": 0}, ValueError, "is channel_axis the right one"),
        (RGB[:0], {}, ValueError, "must have a size from 1"),
        (RGB, {"out": RGB[:4, :4]}, ValueError, "overlaps"),
        (RGB / 255, {}, TypeError, "takes uint8 pixels, got float64"),
        ("photo.jpg", {}, TypeError, "image must be a NumPy array"),
        (Image.new("I;16", (4, 4)), {}, TypeError, r"the mode is I;16; convert\('L'\)"),
        (Image.new("CMYK", (4, 4)), {"alpha": True}, ValueError, "RGBA or LA, got CMYK"),
        (Image.new("L", (4, 4)), {"out": RGB}, TypeError, "out is for arrays"),
    ],
)
def test_errors(image, arguments, error, message):
    with pytest.raises(error, match=message):
        tilefold.resize_image(image, **{"size": (4, 4)} | arguments)
