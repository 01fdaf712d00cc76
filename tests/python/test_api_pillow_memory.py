"""A PIL image gives Pillow's pixels wherever its rows lie, and a result is an ordinary image."""

import gc
import pickle

import numpy as np
import pytest
from PIL import Image, ImageDraw

import tilefold
from photographs import (
    LIKE_THIS_PILLOW,
    MODES,
    PIL_MODES,
    assert_same_image,
    noise,
    random_box,
    random_image,
    side,
)
from programs import run_python
from tilefold import _pillow, _pillow_memory

ALLOCATORS = {
    "default": {},
    "padded rows": {"alignment": 64},
    "small blocks": {"block_size": 4096},
    "both, with a pool": {"alignment": 128, "block_size": 8192, "blocks_max": 5},
    "one block": {"use_block_allocator": 1},
}


def set_allocator(settings):
    """Returns the earlier settings."""
    earlier = {name: getattr(Image.core, f"get_{name}")() for name in settings}
    for name, value in settings.items():
        getattr(Image.core, f"set_{name}")(value)
    return earlier


@pytest.fixture(params=[*ALLOCATORS, "an unknown Pillow"])
def any_memory(request, monkeypatch):
    """Small images are cut up as large ones are."""
    monkeypatch.setattr(_pillow, "_PART_BYTES", 3000)
    if request.param not in ALLOCATORS:
        monkeypatch.setattr(_pillow_memory, "_header_type", lambda: None)
    earlier = set_allocator(ALLOCATORS.get(request.param, {}))
    yield
    set_allocator(earlier)


def assert_like_pillow(image, size=(20, 30)):
    result = tilefold.resize_image(image, size, like=LIKE_THIS_PILLOW)
    assert_same_image(result, image.resize(size[::-1]))
    expected = np.asarray(image.convert("RGB").resize(size[::-1])).transpose(2, 0, 1) / 255
    batch = tilefold.preprocess(image, size, like=LIKE_THIS_PILLOW)
    np.testing.assert_allclose(batch[0], expected, atol=1e-6)


def any_size(random):
    """Half of the sides are so short that one line of the result reads most of the image."""
    return tuple(
        side(random) if random.random() < 0.5 else int(random.integers(1, 9)) for _ in "hw"
    )


@pytest.mark.usefixtures("any_memory")
@pytest.mark.parametrize("pil_mode", PIL_MODES)
def test_resize_image_of_every_mode(pil_mode):
    random = np.random.default_rng(PIL_MODES.index(pil_mode))
    image = random_image(random, pil_mode, 131, 75)
    for mode in MODES * 2:
        size, box = any_size(random), random_box(random, 131, 75) if random.random() < 0.4 else None
        result = tilefold.resize_image(image, size, mode, box=box, like=LIKE_THIS_PILLOW)
        assert_same_image(result, image.resize(size[::-1], Image.Resampling[mode.upper()], box))
    assert_same_image(tilefold.resize_image(image, (131, 75)), image)


@pytest.mark.usefixtures("any_memory")
@pytest.mark.parametrize("like", ["pillow", "pillow-12", "torch"])
def test_preprocess_equals_that_of_the_array(like):
    random = np.random.default_rng(0)
    for _ in range(40):
        image = random_image(random, random.choice(["RGB", "RGBA", "L", "P", "CMYK"]), 131, 75)
        call = {
            "like": like,
            "flip": bool(random.integers(2)),
            "mean": 0.4,
            "size": any_size(random),
        }
        if like == "torch":
            call["mode"] = random.choice(["nearest", "bilinear", "bicubic"])
            call["antialias"] = bool(random.integers(2))
        else:
            call["mode"] = random.choice(MODES)
            call["box"] = random_box(random, 131, 75) if random.random() < 0.4 else None
        call |= random.choice(
            [{}, {"pad": 114}, {"crop": any_size(random)}, {"size": None, "shorter_side": 5}]
        )
        expected = tilefold.preprocess(np.asarray(image.convert("RGB")), **call)
        np.testing.assert_array_equal(tilefold.preprocess(image, **call), expected, str(call))


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_an_image_outlives_the_settings_that_it_was_made_with(allocator):
    earlier = set_allocator(ALLOCATORS[allocator])
    images = [random_image(np.random.default_rng(0), mode, 131, 75) for mode in ("L", "RGB")]
    set_allocator(earlier)
    for image in images:
        assert_like_pillow(image)


@pytest.mark.parametrize("readonly", [0, 1])
@pytest.mark.parametrize("mode", ["L", "RGBA", "RGBX"])
def test_borrowed_memory_is_read_in_place(mode, readonly):
    """PDF renderers lend a padded buffer and clear `readonly`. A mapped BMP is bottom up."""
    memory = noise(np.random.default_rng(0), 40, 203)
    for step, direction in [(0, 1), (203, 1), (203, -1)]:
        image = Image.frombuffer(mode, (50, 40), memory, "raw", mode, step, direction)
        image.readonly = readonly
        assert np.shares_memory(_pillow_memory.shared_pixels(image), memory)
        assert_like_pillow(image)
    image = Image.fromarray(memory)
    image.readonly = readonly
    assert_like_pillow(image)


@pytest.mark.parametrize("suffix", ["bmp", "pgm", "tiff"])
def test_a_mapped_file(suffix, tmp_path):
    Image.fromarray(noise(np.random.default_rng(0), 41, 51)).save(tmp_path / f"grey.{suffix}")
    with Image.open(tmp_path / f"grey.{suffix}") as image:
        assert_like_pillow(image)


def test_pixels_outlive_their_image():
    image = Image.new("L", (700, 700), 7)
    pixels = _pillow_memory.shared_pixels(image)
    image.close()
    del image
    gc.collect()
    assert (pixels == 7).all()


def test_an_empty_image_is_refused():
    for call in tilefold.resize_image, tilefold.preprocess:
        with pytest.raises(ValueError, match="size from 1"):
            call(Image.new("RGB", (0, 4)), 2)


def test_images_beyond_one_block_of_pillows_memory():
    small = random_image(np.random.default_rng(0), "RGB", 30, 40)
    large = tilefold.resize_image(small, (2050, 2060), "bilinear")
    expected = small.resize((2060, 2050), Image.Resampling.BILINEAR)
    assert_same_image(large, expected)
    for size in (64, 48), (3, 5):
        assert_like_pillow(expected, size)
    assert not large.readonly
    large.load()[0, 0] = (1, 2, 3)
    ImageDraw.Draw(large).point((0, 2049), (4, 5, 6))
    copy = pickle.loads(pickle.dumps(large))
    assert (copy.getpixel((0, 0)), copy.getpixel((0, 2049))) == ((1, 2, 3), (4, 5, 6))


def test_108_megapixels_need_no_copy_of_the_image():
    program = """
    import tilefold
    from PIL import Image

    peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10
    image = Image.new({!r}, (12000, 9000), "white")
    before = peak()
    for size, like in [((4, 4), "pillow"), ((4, 12000), "pillow"), ((4, 9000), "torch")]:
        result = tilefold.resize_image(image, size, "bilinear", like=like)
        assert result.convert("L").getextrema() == (255, 255)
    assert (tilefold.preprocess(image, 4) > 0.999).all()
    print(peak() - before)
    """
    for mode in "RGB", "L":
        assert int(run_python(program.format(mode))) < 64
