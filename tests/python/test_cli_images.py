"""`tilefold run` on images that are easy to misread: rotated, indexed, or of 16-bit colour."""

import os
from pathlib import Path

import imagecodecs
import numpy as np
import OpenImageIO
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from command_line import error_of, output_of
from image_files import UPRIGHT, deep_png, exif

GENERATOR = np.random.default_rng(0)
BYTES = GENERATOR.integers(0, 256, (6, 8, 4), np.uint8)
WORDS = GENERATOR.integers(0, 65536, (6, 8, 4), np.uint16)
LABELS = GENERATOR.choice(np.uint8([1, 2, 7, 255]), (6, 8))
# Some indices share a colour, so the colours alone cannot bring the labels back.
COLOURS = np.uint8([[index // 3, 200, 255 - index // 3] for index in range(256)])


@pytest.fixture(autouse=True)
def _in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def as_read(name, options=""):
    output_of(f"run interpolate {name} scale_factor=1 -o read.npy {options}")
    return np.load("read.npy")


def mask(labels=LABELS, colours=COLOURS):
    image = Image.fromarray(labels)
    image.putpalette(colours.tobytes())
    return image


def save_deep_tiff(pixels, **attributes):
    image = OpenImageIO.ImageBuf(np.ascontiguousarray(pixels))
    for name, value in {"oiio:UnassociatedAlpha": 1, **attributes}.items():
        image.specmod().attribute(name, value)
    assert image.write("x.tif")


@pytest.mark.parametrize("orientation", UPRIGHT)
def test_every_kind_of_image_is_turned_upright(orientation):
    turn = UPRIGHT[orientation]
    for name, options in [("x.tif", {}), ("x.tif", {"compression": "tiff_lzw"}), ("x.png", {})]:
        for pixels in (BYTES[..., 0], WORDS[..., 0], BYTES[..., :3], BYTES):
            Image.fromarray(pixels).save(name, exif=exif(orientation), **options)
            assert_array_equal(as_read(name), turn(pixels), strict=True)
        mask().save(name, exif=exif(orientation), **options)
        assert_array_equal(as_read(name, "--labels"), turn(LABELS))

    Image.fromarray(BYTES[..., :3]).save("x.jpg", exif=exif(orientation))
    assert_array_equal(as_read("x.jpg"), turn(np.asarray(Image.open("x.jpg"))))
    Path("x.png").write_bytes(deep_png(WORDS, b"eXIf" + exif(orientation).tobytes()[6:]))
    assert_array_equal(as_read("x.png"), turn(WORDS))
    save_deep_tiff(WORDS, Orientation=orientation)
    assert_array_equal(as_read("x.tif"), turn(WORDS))


@pytest.mark.parametrize("target", ["png", "gif", "tif", "bmp", "tga", "pcx"])
@pytest.mark.parametrize("source", ["png", "gif", "tif"])
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_keeps_a_palettes_indices(mode, source, target):
    mask().save(f"x.{source}", optimize=False)
    output_of(f"run interpolate x.{source} scale_factor=2x3 mode={mode} -o y.{target}")
    result, expected = Image.open(f"y.{target}"), LABELS.repeat(2, 0).repeat(3, 1)
    assert_array_equal(result, expected)
    assert_array_equal(result.convert("RGB"), COLOURS[expected])


@pytest.mark.parametrize("target", ["png", "gif", "tif", "bmp"])
@pytest.mark.parametrize("colours", [COLOURS[:2], np.uint8([[0, 0, 0], [255, 255, 255]])])
def test_a_mask_of_two_labels(colours, target):
    mask(LABELS % 2, colours).save("x.png")
    output_of(f"run interpolate x.png scale_factor=1 -o y.{target}")
    assert_array_equal(as_read(f"y.{target}", "--labels"), LABELS % 2)


@pytest.mark.parametrize(
    ("transparency", "target"), [(2, "png"), (2, "gif"), (bytes([9, 99, 199]), "png")]
)
def test_a_palette_keeps_its_transparency(transparency, target):
    mask().save("x.png", transparency=transparency)
    output_of(f"run interpolate x.png scale_factor=1 -o y.{target}")
    assert_array_equal(Image.open(f"y.{target}"), LABELS)
    assert_array_equal(as_read(f"y.{target}"), Image.open("x.png").convert("RGBA"))


def test_labels_are_indices_and_the_default_is_colours():
    mask().save("x.png")
    assert_array_equal(as_read("x.png"), COLOURS[LABELS])
    assert_array_equal(as_read("x.png", "--labels"), LABELS, strict=True)
    assert as_read("x.png", "--labels --dtype int64").dtype == np.int64
    output_of("run max_pool x.png kernel_size=2 --labels -o y.png")
    assert_array_equal(Image.open("y.png"), LABELS.reshape(3, 2, 4, 2).max((1, 3)))
    output_of("run interpolate x.png scale_factor=1 -o y.ppm")
    assert_array_equal(Image.open("y.ppm"), COLOURS[LABELS])
    Image.fromarray(LABELS).save("grey.png", transparency=1)
    assert_array_equal(as_read("grey.png", "--labels"), LABELS, strict=True)
    Image.fromarray(LABELS > 2).save("bits.png")
    assert_array_equal(as_read("bits.png", "--labels"), LABELS > 2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("interpolate x.png size=3x3 mode=linear -o y.npy", "would blend the --labels"),
        ("avg_pool x.png kernel_size=2 -o y.npy", "would blend the --labels"),
        ("interpolate x.png size=3x3 -o y.jpg", "y.jpg: may not keep the --labels"),
        ("interpolate rgb.png size=3x3 -o y.npy", "needs a palette or grey image"),
    ],
)
def test_labels_are_never_blended_or_guessed(line, message):
    mask().save("x.png")
    mask().convert("RGB").save("rgb.png")
    assert message in error_of(f"run {line} --labels")


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_sixteen_bit_png_keeps_its_low_bytes(channels):
    pixels = WORDS[..., :channels]
    Path("what?.png").write_bytes(deep_png(pixels))
    assert_array_equal(as_read("what?.png"), pixels, strict=True)
    output_of("run max_pool what?.png kernel_size=1 -o y.png")
    assert_array_equal(imagecodecs.imread("y.png"), pixels, strict=True)


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("planes", ["contig", "separate"])
@pytest.mark.parametrize("compression", ["none", "lzw", "zip"])
def test_sixteen_bit_tiff_keeps_its_low_bytes(compression, planes, channels):
    save_deep_tiff(WORDS[..., :channels], compression=compression, planarconfig=planes)
    assert_array_equal(as_read("x.tif"), WORDS[..., :channels], strict=True)


def test_sixteen_bit_netpbm_keeps_its_low_bytes():
    Path("x.pgm").write_bytes(b"P5 8 6 65535\n" + WORDS[..., 0].astype(">u2").tobytes())
    for name in ("y.png", "y.pgm"):
        output_of(f"run max_pool x.pgm kernel_size=1 -o {name}")
        assert_array_equal(Image.open(name), WORDS[..., 0])
    Path("x.ppm").write_bytes(b"P6 8 6 65535\n" + WORDS[..., :3].astype(">u2").tobytes())
    assert_array_equal(as_read("x.ppm"), WORDS[..., :3], strict=True)


def test_a_sixteen_bit_file_that_was_cut_off_is_refused():
    Path("x.png").write_bytes(deep_png(WORDS)[:-100])
    assert "x.png: cannot be read" in error_of("run max_pool x.png kernel_size=1 -o y.npy")


def test_an_image_may_come_down_a_pipe():
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "wb") as pipe:
            pipe.write(deep_png(WORDS))
        assert_array_equal(as_read(f"/dev/fd/{reading}"), WORDS)
