"""`tilefold run`, and the demo."""

import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import tilefold
from command_line import ROOT, error_of, output_of

GENERATOR = np.random.default_rng(0)
BYTES = GENERATOR.integers(0, 256, (6, 8, 4), np.uint8)
WORDS = GENERATOR.integers(0, 65536, (6, 8, 3), np.uint16)
FLOATS = GENERATOR.random((2, 3, 6, 8), np.float32)


@pytest.fixture(autouse=True)
def _in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def halved(pixels):
    return (pixels[::2, ::2] * 1.0 + pixels[1::2, ::2] + pixels[::2, 1::2] + pixels[1::2, 1::2]) / 4


def files():
    return sorted(path.name for path in Path().iterdir())


@pytest.mark.parametrize("stored", [FLOATS, np.asfortranarray(FLOATS), FLOATS.astype(">f4")])
def test_npy_in_any_order_and_byte_order(stored):
    np.save("x.npy", stored)
    assert output_of("run avg_pool x.npy kernel_size=2 -o x.npy") == "x.npy: 2x3x3x4\n"
    assert_allclose(np.load("x.npy"), halved(FLOATS.T).T, rtol=1e-6)
    assert files() == ["x.npy"]


def test_npy_with_channels_last_in_another_type():
    np.save("x.npy", BYTES)
    output_of("run avg_pool x.npy -o y.npy kernel_size=2x2 --channel-axis -1 --dtype float64")
    assert_array_equal(np.load("y.npy"), halved(BYTES), strict=True)


def test_max_pooling_there_and_back():
    np.save("x.npy", FLOATS)
    output_of("run max_pool x.npy kernel_size=6x8 -o y.npy --indices i.npy")
    back = "--backward --input-shape 2x3x6x8 --indices i.npy"
    output_of(f"run max_pool y.npy kernel_size=6x8 -o g.npy {back}")
    assert_array_equal(np.load("g.npy"), FLOATS * (FLOATS.max((2, 3), keepdims=True) == FLOATS))


def test_convolution_with_a_bias():
    weight, bias = FLOATS[0].reshape(3, 4, 3, 4), FLOATS[1, 0, 0, :4]
    for name, array in {"x": FLOATS, "w": weight, "b": bias}.items():
        np.save(name, array)
    output_of("run conv_transpose x.npy stride=2 --weight w.npy --bias b.npy -o y.npy")
    assert_array_equal(np.load("y.npy"), tilefold.conv_transpose(FLOATS, weight, bias, stride=2))


PALETTE = Image.fromarray(BYTES[..., :3]).quantize(7)
IMAGES = {
    "grey": (Image.fromarray(BYTES[..., 0]), BYTES[..., 0]),
    "one bit": (Image.fromarray(BYTES[..., 0] > 127), (BYTES[..., 0] > 127) * np.uint8(255)),
    "RGB": (Image.fromarray(BYTES[..., :3]), BYTES[..., :3]),
    "RGBA": (Image.fromarray(BYTES), BYTES),
    "palette": (PALETTE, np.asarray(PALETTE.convert("RGB"))),
    "16-bit": (Image.fromarray(WORDS[..., 0]), WORDS[..., 0]),
}


@pytest.mark.parametrize("suffix", ["png", "TIF"])
@pytest.mark.parametrize("kind", IMAGES)
def test_images_keep_their_values_and_depth(kind, suffix):
    image, pixels = IMAGES[kind]
    image.save(f"x.{suffix}")
    output_of(f"run avg_pool x.{suffix} kernel_size=2 -o y.npy")
    assert_array_equal(np.load("y.npy"), halved(pixels))
    output_of(f"run avg_pool x.{suffix} kernel_size=2 -o y.{suffix}")
    means = halved(pixels)
    if kind == "RGBA":
        means[..., :3] = halved(pixels[..., :3] * np.float64(pixels[..., 3:])) / means[..., 3:]
    expected = np.rint(means).astype(pixels.dtype)
    assert_array_equal(np.asarray(Image.open(f"y.{suffix}")), expected, strict=True)


def test_values_are_never_wrapped_or_guessed():
    np.save("x.npy", WORDS)
    line = "run max_pool x.npy kernel_size=1x1 -o y.npy --dtype"
    assert "--dtype uint8 cannot hold its uint16 values" in error_of(f"{line} uint8")
    output_of(f"{line} int32")
    assert_array_equal(np.load("y.npy"), WORDS.astype(np.int32), strict=True)
    np.save("x.npy", FLOATS.astype(ml_dtypes.bfloat16))
    assert "save it as float32" in error_of(f"{line} bfloat16")


def test_overshoot_saturates():
    Image.fromarray(np.array([[0, 0, 255, 255]], np.uint8)).save("x.png")
    output_of("run interpolate x.png size=1x16 mode=bicubic -o y.png")
    [row] = np.asarray(Image.open("y.png")).astype(int)
    assert (row[0], row[-1], np.diff(row).min()) == (0, 255, 0)


class Trap:
    def __reduce__(self):
        return Path("sprung").touch, ()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("avg_pool missing.npy kernel_size=2 -o y.npy", "missing.npy: No such file"),
        ("avg_pool objects.npy kernel_size=2 -o y.npy", "objects.npy: not a complete .npy file"),
        ("avg_pool short.npy kernel_size=2 -o y.npy", "short.npy: not a complete .npy file"),
        ("avg_pool short.png kernel_size=2 -o y.npy", "short.png: cannot be read"),
        ("avg_pool text.png kernel_size=2 -o y.npy", "text.png: not an image"),
        ("avg_pool x.npy kernel_size=9 -o y.npy", "avg_pool"),
        ("avg_pool x.npy -o y.npy", "kernel_size"),
        ("avg_pool x.npy kernel_size=2 -o nowhere/y.npy", "no directory nowhere"),
        ("avg_pool x.npy kernel_size=2 -o y.doc", "must end in .npy"),
        ("avg_pool x.npy kernel_size=2 -o y.jpg", "2x3x3x4 is not one image"),
        ("interpolate x.png size=1x70000 -o y.jpg", "y.jpg: cannot be written"),
        ("avg_pool x.npy kernel_size=2 -o y.npy --backward", "needs --input-shape"),
        ("avg_pool x.npy kernel_size=2 -o y.npy --weight x.npy", "does not take --weight"),
        ("max_pool x.npy kernel_size=2 -o y.npy --indices y.npy", "a .npy file of its own"),
        ("interpolate x.npy size=10000000x10000000 -o y.npy", "not enough memory"),
    ],
)
def test_a_failure_gets_a_message_and_changes_no_file(line, message):
    np.save("x.npy", FLOATS)
    np.save("objects.npy", np.array([Trap()]))
    Image.fromarray(BYTES).save("x.png")
    for suffix in ("npy", "png"):
        Path(f"short.{suffix}").write_bytes(Path(f"x.{suffix}").read_bytes()[:-60])
    for name in ("text.png", "y.npy", "y.jpg"):
        Path(name).write_text("earlier")
    before = files()

    assert message in error_of(f"run {line}")
    assert files() == before
    assert Path("y.npy").read_text() == Path("y.jpg").read_text() == "earlier"


def test_the_demo_runs_without_pytorch(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(tilefold.__file__).parents[1]))
    Image.fromarray(np.tile(BYTES, (4, 4, 1))).save("my photo.png")
    Path("torch.py").write_text("raise AssertionError('the demo imported PyTorch')")
    script = (
        f"import runpy; runpy.run_path({str(ROOT / 'examples/demo.py')!r}, run_name='__main__')"
    )
    output = subprocess.check_output([sys.executable, "-c", script, "my photo.png"], text=True)
    assert "$ tilefold explain avg_pool 1x3x24x32" in output
    assert "of floor" in output
    assert re.search(r"resize_image .* Pillow .* 100\.00%", output)
    assert Image.open("out/demo.png").format == "PNG"
