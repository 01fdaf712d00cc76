"""`tilefold resize` on folders and boxes, and its limits on pixels and memory."""

import os
import struct
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, JpegImagePlugin

import tilefold
from command_line import error_of, output_of, run_command
from image_files import UPRIGHT, exif, flat_psd, pixels_of, png


@pytest.fixture(autouse=True)
def _in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, size=(40, 60), colour="red"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size[::-1], colour).save(name, "PNG" if Path(name).suffix == "" else None)


def tree(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*.*"))


def in_a_process(line):
    """The exit status, the error output, and the peak of memory in MiB."""
    script = """if True:
        import re, sys
        from tilefold.cli import main
        status = main()
        print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        sys.exit(status)
    """
    environment = os.environ | {"PYTHONPATH": str(Path(tilefold.__file__).parents[1])}
    command = [sys.executable, "-c", script, *line.split()]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    return process.returncode, process.stderr, int(process.stdout.split()[-1]) / 1024


@pytest.mark.parametrize(
    ("size", "box", "expected"),
    [
        ((40, 60), "20x20", (13, 20)),
        ((40, 60), "10x100", (10, 15)),
        ((60, 40), "20", (20, 13)),
        ((40, 60), "100x100", (40, 60)),
        ((40, 60), "100x30", (20, 30)),
        ((2, 900), "30X30", (1, 30)),
    ],
)
def test_fit_keeps_the_proportions_and_never_enlarges(size, box, expected):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8))
    image.save("x.png")
    output_of(f"resize x.png -o out --fit {box}")
    assert_array_equal(pixels_of("out/x.png"), image.resize(expected[::-1]))


def test_a_folder_keeps_its_tree():
    names = ["2020/may/a.JPG", "2020/what now?.png", "a.jpg", "été/a.jpg"]
    for name in names:
        save(f"photos/{name}")
    for name in ("notes.txt", "._a.jpg", ".DS_Store"):
        Path("photos", name).write_text("no image")
    Path("photos/2020/up").symlink_to("..")
    summary = "photos/small: resized 4 of 4 files; passed over 1 not named as images (.txt)\n"
    for _ in range(2):  # The second time, the results lie among the inputs.
        assert output_of("resize photos/ -o photos/small --fit 8 --overwrite") == summary
        assert tree("photos/small") == names
    output_of("resize photos/2020 photos/été photos/a.jpg -o out --fit 8")
    assert tree("out") == names
    Path("empty").mkdir()
    assert "no file in the folders" in error_of("resize empty -o out --fit 8")


def test_one_folder_among_files_keeps_its_name():
    names = ["a.jpg", "may/a.jpg"]
    for name in names:
        save(f"photos/{name}")
    output_of("resize photos/a.jpg photos/may -o out --fit 8")
    assert tree("out") == names


@pytest.mark.parametrize("word", ["webp", ".WEBP"])
def test_format_renames_the_results(word):
    save("in/a.jpg")
    save("in/a.png")
    output = output_of(f"resize in -o out --fit 8 --format {word}")
    assert output == "in/a.png became out/a-2.webp\nout: resized 2 of 2 files\n"
    assert all(b"WEBP" in Path("out", name).read_bytes() for name in ("a.webp", "a-2.webp"))


def test_two_links_to_one_file_give_two_results():
    save("x.png")
    Path("soft.png").symlink_to("x.png")
    Path("other.png").symlink_to("x.png")
    os.link("x.png", "hard.png")
    output_of("resize soft.png other.png hard.png ./hard.png -o out --size 4")
    assert tree("out") == ["hard.png", "other.png", "soft.png"]


def test_a_file_is_replaced_only_with_overwrite_and_an_input_never():
    for name in ("a.png", "b.png"):
        save(name)
    Path("c.psd").write_bytes(flat_psd(np.zeros((2, 2, 3), np.uint8)))
    for name in ("out/a.png", "out/c.png"):
        save(name, colour="blue")
    line = "resize a.png b.png c.psd -o out --size 4"
    status, output, errors = run_command(line)
    assert (status, output) == (1, "out: resized 1 of 3 files\n")
    assert errors.count("exists; --overwrite replaces it") == 2
    assert pixels_of("out/a.png").shape == pixels_of("out/c.png").shape == (40, 60, 3)
    output_of(f"{line} --overwrite")
    assert pixels_of("out/a.png").shape == pixels_of("out/c.png").shape == (4, 4, 3)
    Path("link.png").symlink_to("out/link.png")
    save("out/link.png")
    for inputs in ("out", "link.png"):
        assert "is one of the inputs" in error_of(f"resize {inputs} -o out --size 2 --overwrite")


@pytest.mark.parametrize("orientation", UPRIGHT)
def test_a_draft_lies_where_the_picture_does(orientation):
    # Neither side divides by 8, so the draft's last row and column are covered only in part.
    rows, columns = np.indices((321, 481))
    waves = np.uint8(128 + 60 * np.sin(rows / 20) + 60 * np.sin(columns / 25))
    Image.fromarray(waves).save("x.jpg", exif=exif(orientation), quality=98)
    for folder, option in (("exact", ""), ("draft", "--draft")):
        output_of(f"resize x.jpg -o {folder} --fit 30 --format png {option}")
    difference = pixels_of("draft/x.png").astype(int) - pixels_of("exact/x.png")
    assert 0 < np.abs(difference[1:-1, 1:-1]).max() <= 2


@pytest.mark.parametrize(
    ("size", "decoded"), [("30x20", (40, 60)), ("31x20", (80, 120)), ("10x81", (320, 480))]
)
def test_a_draft_is_never_below_twice_the_target(size, decoded, monkeypatch):
    Image.new("RGB", (480, 320)).save("x.jpg", exif=exif(6))
    sizes, load = [], JpegImagePlugin.JpegImageFile.load
    monkeypatch.setattr(
        JpegImagePlugin.JpegImageFile, "load", lambda self: sizes.append(self.size) or load(self)
    )
    output_of(f"resize x.jpg -o out --size {size} --draft")
    assert sizes[0][::-1] == decoded


def test_a_photograph_of_200_megapixels():
    Image.new("L", (16320, 12240), 77).save("x.jpg")
    for folder, option in (("exact", ""), ("draft", "--draft")):
        output_of(f"resize x.jpg -o {folder} --shorter-side 256 {option}")
        assert_array_equal(pixels_of(f"{folder}/x.jpg"), np.full((256, 341), 77))


def test_a_small_file_that_claims_too_much_is_refused_within_little_memory():
    side = 60000
    Path("in").mkdir()
    for bits in (8, 16):
        Path(f"in/{bits}.png").write_bytes(png((side, side), bits, 0, [b"\0"]))
    Path("in/x.pgm").write_bytes(b"P5 60000 60000 65535\n\0")
    for suffix, old, new in [
        ("jpg", struct.pack(">HH", 17, 19), struct.pack(">HH", side, side)),
        ("gif", struct.pack("<HH", 19, 17), struct.pack("<HH", side, side)),
        ("bmp", struct.pack("<II", 19, 17), struct.pack("<II", side, side)),
    ]:
        path = Path(f"in/x.{suffix}")
        save(path, (17, 19))
        path.write_bytes(path.read_bytes().replace(old, new))
    for name, tags in {"wide": (256, 257), "tiles": (322, 323), "bands": (256, 277)}.items():
        tifffile.imwrite(f"in/{name}.tif", np.zeros((16, 16), np.uint8), tile=(16, 16))
        with tifffile.TiffFile(f"in/{name}.tif", mode="r+") as tiff:
            for code in tags:
                tiff.pages[0].tags[code].overwrite(side)
    status, errors, peak = in_a_process("resize in -o out --fit 8")
    assert (status, errors.count("1,000,000,000 pixels; raise the limit with --max-pixels")) == (
        1,
        9,
    )
    assert peak < 200


@pytest.mark.parametrize("suffix", ["gif", "tif", "png", "webp"])
def test_the_limit_counts_every_frame_and_can_be_raised(suffix):
    first, *others = (Image.new("RGB", (10, 10), colour) for colour in ("red", "green", "blue"))
    first.save(f"x.{suffix}", save_all=True, append_images=others)
    for line in (
        f"resize x.{suffix} -o out --fit 4",
        f"run max_pool x.{suffix} kernel_size=2 -o y.npy",
    ):
        assert "more than 299 pixels" in run_command(f"{line} --max-pixels 299")[2]
        output_of(f"{line} --max-pixels 3e2")
    assert "result would have more than" in run_command(f"resize x.{suffix} -o big --size 99999")[2]


def test_results_do_not_wait_in_memory():
    cores = tilefold.Platform().figures["cores"]
    for index in range(40 * cores):
        save(f"in/{index}.bmp", (4, 4))
    output_of("resize in/0.bmp -o first --size 4")  # Imports take memory too.
    tracemalloc.start()
    try:
        output_of("resize in -o out --size 300 --mode nearest")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 12 * cores * Path("out/0.bmp").stat().st_size


@pytest.mark.slow
def test_3000_files_take_the_memory_of_300():
    peaks = []
    for count in (300, 3000):
        for index in range(count):
            save(f"{count}/{index}.bmp", (8, 8))
        status, _, peak = in_a_process(f"resize {count} -o out{count} --size 256")
        assert status == 0
        peaks.append(peak)
    assert peaks[1] < 1.15 * peaks[0]


def test_a_slip_in_a_name_makes_no_folder_and_fills_none():
    save("in/a.jpg")
    assert "-o names a folder" in error_of("resize in/a.jpg -o small.jpg --fit 8")
    for names in ("'' -o out", "in -o ''"):
        with pytest.raises(SystemExit, match="2"):
            output_of(f"resize {names} --fit 8")
    assert os.listdir() == ["in"]
