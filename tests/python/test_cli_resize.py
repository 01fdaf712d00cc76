"""`tilefold resize`, and the photographs' operators in the other commands."""

from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageOps

from command_line import error_of, output_of, run_command
from image_files import pixels_of
from photographs import noise


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(path, mode="RGB", seed=0, **options):
    Path(path).parent.mkdir(exist_ok=True)
    image = Image.fromarray(noise(np.random.default_rng(seed), 40, 60, 4)).convert(mode)
    image.save(path, **options)
    return image


@pytest.mark.parametrize(
    ("mode", "blended"), [("RGBA",) * 2, ("L",) * 2, ("P", "RGBA"), ("1", "L")]
)
def test_the_pixels_are_pillows(mode, blended):
    save("a.png", mode)
    assert (
        output_of("resize a.png -o out/small --size 16x30") == "out/small: resized 1 of 1 files\n"
    )
    with Image.open("a.png") as image:
        expected = image.convert(blended).resize((30, 16))
    np.testing.assert_array_equal(pixels_of("out/small/a.png"), expected)


def test_deep_grey_keeps_its_depth_and_nearest_keeps_a_palette():
    deep = Image.fromarray(np.arange(0, 60_000, 25, dtype=np.uint16).reshape(40, 60))
    deep.save("deep.png")
    labels = save("labels.png", "P")
    output_of("resize deep.png labels.png -o out --shorter-side 20 --mode nearest")
    for name, image in (("deep", deep), ("labels", labels)):
        np.testing.assert_array_equal(pixels_of(f"out/{name}.png"), image.resize((30, 20), 0))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_orientation_and_colour_profile_stay(name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    save(name, exif=exif, icc_profile=profile)
    output_of(f"resize {name} -o out --shorter-side 20")
    with open(name, "rb") as file, Image.open(file) as source, Image.open(f"out/{name}") as result:
        assert result.info["icc_profile"] == profile
        expected = ImageOps.exif_transpose(source).resize((20, 30)).convert("L")
        upright = np.asarray(ImageOps.exif_transpose(result).convert("L"), int)
    assert np.abs(upright - np.asarray(expected)).mean() < 3


def test_quality():
    save("a.jpg")
    for quality in (20, 90):
        output_of(f"resize a.jpg -o {quality} --size 40 --quality {quality}")
    assert Path("20/a.jpg").stat().st_size < Path("90/a.jpg").stat().st_size


def test_each_unreadable_file_is_named_and_the_rest_are_finished():
    save("good.png")
    Path("notes.jpg").write_text("no image")
    Path("short.png").write_bytes(Path("good.png").read_bytes()[:300])
    status, output, errors = run_command(
        "resize notes.jpg missing.jpg short.png good.png -o out --size 8"
    )
    assert (status, output) == (1, "out: resized 1 of 4 files\n")
    names = [line.split(": ")[1] for line in errors.splitlines()]
    assert names == ["notes.jpg", "missing.jpg", "short.png"]
    assert [path.name for path in Path("out").iterdir()] == ["good.png"]


def test_two_inputs_never_share_an_output():
    names = {"one/a.png": "a.png", "two/A.png": "A-3.png", "two/a-2.png": "a-2.png"}
    images = [save(path, seed=seed) for seed, path in enumerate(names)]
    output = output_of(f"resize {' '.join(names)} one/../one/a.png -o out --size 8")
    assert output == "two/A.png became out/A-3.png\nout: resized 3 of 3 files\n"
    for image, name in zip(images, names.values(), strict=True):
        np.testing.assert_array_equal(pixels_of(f"out/{name}"), image.resize((8, 8)))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-o . --size 8", "a.png: is one of the inputs"),
        ("-o a.png --size 8", "is a file; name a folder"),
        ("-o out --size 8x8x3", "a height and a width"),
        ("-o out --size 0x8", "size must be from 1"),
        ("-o out --fit 0x8", "--fit must be at least 1x1"),
        ("-o out --fit 8 --format psd", "must be one of tif, png, jpg"),
        ("-o out --size 8 --quality 101", "from 1 to 100"),
    ],
)
def test_errors(words, message):
    save("a.png")
    assert message in error_of(f"resize a.png {words}")
    assert [path.name for path in Path().iterdir()] == ["a.png"]


def test_the_notation_has_both_operators():
    image = save("a.png")
    output_of("run resize_image a.png size=9x8 box=0.5x0x50x40 like=pillow-12 -o b.png")
    np.testing.assert_array_equal(pixels_of("b.png"), image.resize((8, 9), box=(0.5, 0, 50, 40)))
    assert output_of("run preprocess a.png crop=8 mean=.4x.5x.6 -o b.npy") == "b.npy: 1x3x8x8\n"
    assert "fixed_point" in output_of("explain resize_image 3x375x500 shorter_side=256")
    assert "3x224x224, float32" in output_of("explain preprocess 3x375x500 size=256 crop=224")
    for call in ("resize_image 1x3x40x50 size=9 like=torch", "preprocess 1x3x40x50 crop=8"):
        assert "fixed_point" in output_of(f"bench {call} --budget 0.01 --peers pytorch,opencv")
