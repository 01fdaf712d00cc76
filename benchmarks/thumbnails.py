"""A folder of 3-megapixel JPEGs to thumbnails: `tilefold resize` against `vipsthumbnail` and
Pillow's `thumbnail`. Each is timed as a whole command, from its start, and uses every core."""

import argparse
import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import matplotlib.cbook
import numpy as np
from PIL import Image

import tilefold

SIZE = (2048, 1536)  # Width and height.
QUALITY = "85"
# `thumbnail` decodes at a reduced scale by default, and like --draft at no less than twice the box.
PILLOW = """
import sys
from PIL import Image
side, quality, folder, *names = sys.argv[1:]
for name in names:
    with Image.open(name) as image:
        image.thumbnail((int(side), int(side)))
        image.save(f"{folder}/{name.rpartition('/')[2]}", quality=int(quality))
"""

Commands = list[list[str]]  # These run at the same time.


def make_photographs(source: Path, folder: Path, count: int) -> list[str]:
    """Grain gives an enlarged picture the file size of a camera's, and so its time to decode."""
    pixels = np.asarray(Image.open(source).convert("RGB").resize(SIZE))
    grain = np.random.default_rng(0).normal(0, 3, (*pixels.shape[:2], 1))
    folder.mkdir()
    names = [str(folder / f"{index}.jpg") for index in range(count)]
    Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8)).save(names[0], quality=90)
    for name in names[1:]:
        shutil.copy(names[0], name)
    return names


def make_commands(names: list[str], side: int, output: Path) -> dict[str, Commands]:
    """The peers take one file after another, so each gets a process for every core."""
    cores = len(os.sched_getaffinity(0))
    shares = [names[core::cores] for core in range(min(cores, len(names)))]
    ours = [sys.executable, "-m", "tilefold", "resize", str(Path(names[0]).parent)]
    ours += ["-o", str(output), "--fit", str(side), "--quality", QUALITY]
    vips = ["vipsthumbnail", "--size", str(side), "-o", f"{output}/%s.jpg[Q={QUALITY},strip]"]
    pillow = [sys.executable, "-c", PILLOW, str(side), QUALITY, str(output)]
    return {
        "tilefold --draft": [[*ours, "--draft"]],
        "tilefold": [ours],
        "vipsthumbnail": [[*vips, *names]],
        "vipsthumbnail, a process a core": [[*vips, "--vips-concurrency=1", *s] for s in shares],
        "Pillow, a process a core": [[*pillow, *share] for share in shares],
    }


def time_commands(commands: Commands, output: Path) -> float:
    shutil.rmtree(output, ignore_errors=True)
    output.mkdir()
    start = time.perf_counter()
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
    statuses = [process.wait() for process in processes]
    seconds = time.perf_counter() - start
    if any(statuses):
        raise SystemExit(f"{commands[0][0]} failed")
    return seconds


def check(side_name: str, output: Path, expected: Image.Image, count: int) -> None:
    results = sorted(output.iterdir())
    with Image.open(results[-1]) as last:
        is_whole = len(results) == count and last.size == expected.size
        if not is_whole or np.abs(np.asarray(last, int) - np.asarray(expected)).mean() > 4:
            raise SystemExit(f"{side_name} made other thumbnails")


def main() -> None:
    sample = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path, nargs="?", default=sample, help="is stretched")
    parser.add_argument("--files", type=int, default=500)
    parser.add_argument("--side", type=int, default=256, help="of the box")
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    if not shutil.which("vipsthumbnail"):
        raise SystemExit("this needs vipsthumbnail, which is in Debian's libvips-tools")
    compileall.compile_dir(Path(tilefold.__file__).parent, quiet=1)  # As installing does.
    with tempfile.TemporaryDirectory() as folder:
        names = make_photographs(options.image, Path(folder, "photographs"), options.files)
        expected = Image.open(names[0])
        expected.thumbnail((options.side, options.side), reducing_gap=None)
        output = Path(folder, "thumbnails")
        sides = make_commands(names, options.side, output)
        times: dict[str, list[float]] = {name: [] for name in sides}
        for _ in range(options.turns):
            for name, commands in sides.items():
                times[name].append(time_commands(commands, output))
                check(name, output, expected, options.files)
        print(f"{options.files} files of {os.path.getsize(names[0]) / 1e6:.2f} MB\n")
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    print("| Command | Seconds | Over `--draft` |\n|---|--:|--:|")
    for name, seconds in medians.items():
        print(f"| {name} | {seconds:.2f} | {seconds / medians['tilefold --draft']:.2f}x |")


if __name__ == "__main__":
    main()
