"""`preprocess` on paths and bytes gives the pixels of Pillow's full decode, or an error."""

import io
import itertools
import os
import struct
import subprocess
import sys
import threading

import cv2
import numpy as np
import pytest
from PIL import Image, ImageFile, UnidentifiedImageError

import tilefold
from photographs import noise
from tilefold import _files

SAMPLINGS = ["444", "422", "420", "440", "411", "grey"]
assert_equal = np.testing.assert_array_equal


def jpeg(pixels, sampling="420", progressive=False, restarts=0):
    """OpenCV writes more subsamplings than Pillow."""
    options = [cv2.IMWRITE_JPEG_PROGRESSIVE, progressive, cv2.IMWRITE_JPEG_RST_INTERVAL, restarts]
    if sampling == "grey":
        pixels = pixels[..., 0]
    else:
        factor = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}")
        options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factor]
    return cv2.imencode(".jpg", pixels, list(map(int, options)))[1].tobytes()


def saved(image, file_format, **options):
    image.save(file := io.BytesIO(), file_format, **options)
    return file.getvalue()


def photograph(height=64, width=80, seed=0):
    return noise(np.random.default_rng(seed), height, width, 3)


def by_pillow(file):
    return np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))


def pixels_of(file, region=None):
    return tilefold.preprocess(file, region=region, dtype="uint8")[0].transpose(1, 2, 0)


def part_of(pixels, region):
    top, left, height, width = region
    return pixels[top : top + height, left : left + width]


@pytest.fixture
def without_pillow(monkeypatch):
    """Otherwise a decoder that always gave up would pass."""
    monkeypatch.setattr(_files, "_opened", lambda *_: pytest.fail("Pillow was asked"))


@pytest.mark.usefixtures("without_pillow")
@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize(
    ("progressive", "restarts"), [(False, 0), (False, 2), (True, 0), (True, 3)]
)
def test_regions_at_every_offset_and_edge(sampling, progressive, restarts):
    """The largest block is 16x32. Each start and each end is met on both axes."""
    random = np.random.default_rng(restarts)
    for height, width in (67, 83), (48, 64):
        file = jpeg(photograph(height, width), sampling, progressive, restarts)
        expected = by_pillow(file)
        assert tilefold.image_size(file) == (height, width)
        for edge, kind in itertools.product(range(width), ("start", "end", "one")):

            def span(at, length, kind=kind):
                first = int(random.integers(at + 1)) if kind == "end" else at
                last = int(random.integers(at, length)) if kind == "start" else at
                return first, last + 1 - first

            (top, rows), (left, columns) = span(edge * 5 % height, height), span(edge, width)
            region = top, left, rows, columns
            assert np.array_equal(pixels_of(file, region), part_of(expected, region)), region


@pytest.mark.usefixtures("without_pillow")
@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_tiny_files(sampling):
    for height, width in itertools.product([1, 2, 3, 17], [1, 2, 3, 4, 5, 17, 18, 33]):
        file = jpeg(photograph(height, width), sampling)
        expected = by_pillow(file)
        for region in (0, 0, height, width), (0, 0, 1, 1), (height - 1, width - 1, 1, 1):
            assert_equal(pixels_of(file, region), part_of(expected, region))


@pytest.mark.usefixtures("without_pillow")
@pytest.mark.parametrize(
    "steps",
    [
        {"size": 24, "region": (30, 41, 150, 99), "flip": True},
        {"shorter_side": 64, "crop": 20, "mode": "lanczos"},
        {"shorter_side": 16, "crop": 32, "like": "torch", "antialias": False},
        {"size": 20, "box": (50.5, 60, 120, 130.25)},
        {"size": 20, "region": (9, 9, 100, 100), "box": (5, 6, 70, 80), "mode": "nearest"},
        {"longer_side": 50, "pad_to": 64, "layout": "channels_last"},
        {"area": (0, 5000), "patches": (7, 2, 2), "region": (20, 30, 100, 150)},
    ],
)
def test_a_file_is_as_its_pixels(steps, tmp_path):
    # Long enough to be read in several pieces, with a header that is too.
    image = Image.fromarray(photograph(260, 300))
    file = saved(image, "JPEG", quality=98, comment=b"\xff\xd9" * 9000, icc_profile=bytes(70_000))
    (path := tmp_path / "caf\N{LATIN SMALL LETTER E WITH ACUTE} 1.png").write_bytes(file)
    sources = [file, path, by_pillow(file), str(path), bytearray(file), memoryview(file)]
    expected = tilefold.preprocess([by_pillow(file)] * len(sources), **steps)
    assert_equal(tilefold.preprocess(sources, **steps), expected)
    assert tilefold.image_size(path) == (260, 300)


def test_other_files_are_pillows(tmp_path):
    image = Image.fromarray(photograph())
    turned = Image.Exif()
    turned[0x0112] = 6
    files = [
        *(saved(image, name) for name in ("PNG", "WEBP", "GIF", "BMP", "TIFF")),
        *(saved(image.convert(mode), "PNG") for mode in ("1", "LA", "P", "RGBA")),
        saved(image.convert("CMYK"), "JPEG"),
        saved(image, "JPEG", keep_rgb=True),
        saved(image, "JPEG", exif=turned),
        saved(image, "MPO", save_all=True, append_images=[image.rotate(90)]),
    ]
    paths = [tmp_path / str(index) for index in range(len(files))]
    for path, file in zip(paths, files, strict=True):
        path.write_bytes(file)
    regions = [(index, 2 * index, 40, 50) for index in range(len(files))]
    expected = tilefold.preprocess(list(map(by_pillow, files)), 16, region=regions)
    for sources in files, paths:
        assert_equal(tilefold.preprocess(sources, 16, region=np.array(regions)), expected)
        assert set(map(tilefold.image_size, sources)) == {(64, 80)}
    deep = saved(Image.fromarray(np.full((2, 2), 32896, np.uint16)), "PNG")
    assert_equal(pixels_of(deep), np.full((2, 2, 3), 128))


def test_a_progressive_file_without_its_last_scans():
    file = jpeg(photograph(), progressive=True)
    scans = [at for at in range(len(file)) if file[at : at + 2] == b"\xff\xda"]
    for end in scans[1:]:
        early, region = file[:end] + b"\xff\xd9", (20, 35, 30, 30)
        assert_equal(pixels_of(early, region), part_of(by_pillow(early), region))


def test_a_cut_file_is_read_down_to_the_cut(tmp_path, monkeypatch):
    file = jpeg(photograph(200, 80))
    (path := tmp_path / "cut.jpg").write_bytes(cut := file[: len(file) // 2])
    for source, name in (path, "cut.jpg"), (cut, rf"image 1 \({len(cut)} bytes\)"):
        assert_equal(pixels_of(source, (10, 10, 50, 50)), by_pillow(file)[10:60, 10:60])
        with pytest.raises(OSError, match=f"cannot read .*{name}.*truncated"):
            tilefold.preprocess([file, source], 8)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert_equal(pixels_of(cut), by_pillow(cut))


@pytest.mark.parametrize(("progressive", "restarts"), [(False, 0), (False, 2), (True, 0)])
def test_a_damaged_file_has_pillows_pixels_or_error(progressive, restarts, capfd):
    """Each region reaches the last row, so the whole file is needed."""
    random, outcomes = np.random.default_rng(restarts), []
    sound = jpeg(photograph(40, 56) // 8 + 100, "420", progressive, restarts)
    size_at = sound.index(b"\xff\xc2" if progressive else b"\xff\xc0") + 5
    for _ in range(400):
        file, at = bytearray(sound), int(random.integers(len(sound)))
        damage = [b"", random.bytes(1), b"\xff" + random.bytes(1), b"\xff\xd9"][random.integers(4)]
        file[at : at + random.choice([0, 1, 2, 9999], p=[0.3, 0.3, 0.3, 0.1])] = damage
        if size_at - 2 <= at < size_at + 4:
            continue  # Another size could be too large for a quick test.
        top, left = map(int, random.integers(30, size=2))
        try:
            expected = by_pillow(file)[top:, left : left + 20]
        except (OSError, SyntaxError, ValueError):
            outcomes.append(False)
            with pytest.raises(OSError, match="cannot read image 0"):
                pixels_of(file, (top, left, 40 - top, 20))
        else:
            outcomes.append(True)
            assert_equal(pixels_of(file, (top, left, 40 - top, 20)), expected)
    assert 0.1 < np.mean(outcomes) < 0.9
    assert capfd.readouterr() == ("", "")


def test_unreadable_files_are_named(tmp_path):
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "page.jpg").write_text("<html>")
    (tmp_path / "header.jpg").write_bytes(jpeg(photograph())[:100])
    (tmp_path / "folder.jpg").mkdir()
    for name, error in [
        ("missing.jpg", FileNotFoundError),
        ("empty.jpg", UnidentifiedImageError),
        ("page.jpg", UnidentifiedImageError),
        ("header.jpg", OSError),
        ("folder.jpg", IsADirectoryError),
    ]:
        for call in tilefold.image_size, tilefold.preprocess:
            with pytest.raises(error, match=name):
                call(tmp_path / name)
    Image.new("F", (4, 4)).save(tmp_path / "floats.tif")
    with pytest.raises(TypeError, match=r"floats\.tif.*the mode is F"):
        tilefold.preprocess(tmp_path / "floats.tif")
    with pytest.raises(TypeError, match="takes a path or bytes, got ndarray"):
        tilefold.image_size(photograph())


def test_the_limit_on_pixels_is_pillows(monkeypatch):
    file = jpeg(photograph())
    huge = file.replace(struct.pack(">BHH", 8, 64, 80), struct.pack(">BHH", 8, 65000, 65000), 1)
    with pytest.raises(OSError, match="65000x65000 is more than 178956970 pixels"):
        tilefold.preprocess(huge, 8)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 64 * 40 - 1)
    for other in file, saved(Image.fromarray(photograph()), "PNG"):
        with pytest.raises(OSError, match="5118 pixels"):
            tilefold.preprocess(other, 8)


def test_a_file_that_changes_between_its_header_and_its_pixels(tmp_path):
    (path := tmp_path / "photo.jpg").write_bytes(jpeg(photograph()))

    class Rewriting:
        def __fspath__(self):
            path.write_bytes(jpeg(photograph(100, 90)))
            return str(path)

    with pytest.raises(OSError, match=r"photo\.jpg.*no longer has the size"):
        tilefold.preprocess([path, Rewriting()], 8)


def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    file = jpeg(photograph())
    threading.Thread(target=path.write_bytes, args=[file], daemon=True).start()
    assert_equal(pixels_of(path), by_pillow(file))


@pytest.mark.parametrize(
    "start",
    [
        "sys.modules['PIL'] = None",
        "sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL); import PIL._imaging",
    ],
    ids=["no Pillow", "its libjpeg is global"],
)
def test_the_decoder_is_apart_from_pillows(start, tmp_path):
    (path := tmp_path / "photo.jpg").write_bytes(file := jpeg(photograph()))
    program = f"""import os, sys; {start}
import tilefold
print(tilefold.preprocess(sys.argv[1], region=(20, 20, 9, 9), dtype="uint8").sum())
assert "PIL.Image" not in sys.modules"""
    output = subprocess.check_output([sys.executable, "-c", program, path], text=True)
    assert int(output) == by_pillow(file)[20:29, 20:29].sum()
