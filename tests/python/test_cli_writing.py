"""Every file that the command line writes is whole or absent, and the earlier one is kept."""

import io
import os
import resource
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import tilefold
from command_line import error_of, output_of, run_command

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
RESIZE = "run interpolate x.png size=30x30 -o"
SWEEP = "explain avg_pool 1x1x8x8 kernel_size=2 --sweep width=4:5 --chart"
BENCH = "bench avg_pool 1x1x8x8 kernel_size=2 --peers none --budget 0.001 --threads 1"


@pytest.fixture(autouse=True)
def _in_a_directory_with_an_image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(tilefold.__file__).parents[1]))
    Image.fromarray(PIXELS).save("x.png")


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@contextmanager
def files_limited_to(size):
    """A write that passes the limit falls short, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def assert_changes_nothing(line, name, limit):
    before = contents()
    with files_limited_to(limit):
        status, _, errors = run_command(line)
    assert status == 1
    assert f"{name}: cannot be written: File too large" in errors
    assert contents() == before


@pytest.mark.parametrize(
    "suffix", ["npy", "png", "jpg", "tif", "bmp", "gif", "webp", "ppm", "tga", "jp2", "pcx"]
)
def test_a_short_write_of_a_result(suffix):
    name = f"y.{suffix}"
    output_of(f"{RESIZE} {name}")
    size = Path(name).stat().st_size
    for limit in (0, 100, size // 2, size - 1):
        assert_changes_nothing(f"{RESIZE} {name}", name, limit)
        assert_changes_nothing(f"{RESIZE} new.{suffix}", f"new.{suffix}", limit)
        assert_changes_nothing(
            f"run interpolate {name} scale_factor=2x2 -o {name}", name, limit // 2
        )
    with files_limited_to(size):
        output_of(f"{RESIZE} new.{suffix}")
    assert Path(f"new.{suffix}").read_bytes() == Path(name).read_bytes()


@pytest.mark.parametrize(
    ("line", "name"),
    [(SWEEP, "y.png"), (SWEEP, "y.svg"), (SWEEP, "y.pdf"), (f"{BENCH} --csv", "y.csv")],
)
def test_a_short_write_of_a_chart_or_a_table(line, name):
    output_of(f"{line} {name}")
    for limit in (0, Path(name).stat().st_size // 2):
        assert_changes_nothing(f"{line} {name}", name, limit)


def test_values_and_indices_are_replaced_together_or_not_at_all():
    line = "run max_pool x.png -o y.npy --indices i.npy kernel_size="
    output_of(f"{line}4")
    assert_changes_nothing(f"{line}2", "i.npy", 4000)  # The values would fit.


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT"])
def test_a_signal_during_the_write_leaves_no_temporary_file(name):
    script = f"""if True:
        import os, signal, sys
        from tilefold.cli import main
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.fsync = lambda descriptor: signal.raise_signal(signal.{name})
        sys.exit(main())
    """
    before, number = contents(), signal.Signals[name]
    command = [sys.executable, "-c", script, *RESIZE.split(), "x.png"]
    assert subprocess.run(command, check=False).returncode in (-number, 128 + number)
    assert contents() == before


def test_the_callers_signal_handlers_stay_and_any_thread_may_write():
    before = signal.getsignal(signal.SIGTERM)
    output_of(f"{RESIZE} y.png")
    assert signal.getsignal(signal.SIGTERM) == before
    with ThreadPoolExecutor() as pool:
        assert pool.submit(output_of, f"{RESIZE} z.png").result() == "z.png: 30x30x3\n"


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755, 0o444], ids=oct)
def test_a_replaced_file_keeps_its_permissions_and_its_link(mode):
    image = Path("x.png")
    os.utime(image, (0, 0))
    if os.geteuid() == 0:
        os.chown(image, 1234, 5678)
    image.chmod(mode)
    before = image.stat()
    Path("link.png").symlink_to(image)
    output_of(f"{RESIZE} link.png")
    after = image.stat()
    assert Image.open(image).size == (30, 30)
    assert (stat.S_IMODE(after.st_mode), after.st_uid) == (mode, before.st_uid)
    assert after.st_gid == before.st_gid
    assert after.st_mtime > 0


def test_a_new_file_has_the_usual_permissions_and_any_name():
    name = "図" * 83 + ".npy"
    output_of(f"{RESIZE} {name}")
    assert Path(name).stat().st_mode == Path("x.png").stat().st_mode


def test_a_pipe_or_a_device_is_written_to_and_not_replaced():
    os.mkfifo("y.npy")
    with open(os.open("y.npy", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        output_of("run interpolate x.png size=4x4 -o y.npy")
        assert_array_equal(np.load(io.BytesIO(pipe.read())), PIXELS[::10, ::10])
    Path("full.png").symlink_to("/dev/full")
    assert "full.png: cannot be written: No space left" in error_of(f"{RESIZE} full.png")


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_short_write_of_the_standard_output(unbuffered, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # The limit would cut those files short too.
    command = [sys.executable, "-m", "tilefold", "explain", "avg_pool", "1x1x8x8", "kernel_size=2"]
    with open("plan.txt", "w") as output, files_limited_to(100):
        process = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, check=False)
    assert process.returncode == 1
    assert process.stderr.decode().splitlines() == ["tilefold explain: [Errno 27] File too large"]
