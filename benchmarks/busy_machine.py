"""The mean time of default calls, over their time on one thread, beside processes that spin.

Servers and loaders share their cores, and a call that waits for a thread without a core takes a
whole time slice. Only the mean shows that. With --torch, calls run on PyTorch's OpenMP threads.
"""

import argparse
import contextlib
import importlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
from threadpoolctl import ThreadpoolController

import tilefold
from tilefold.cli._output import format_seconds, format_table

TURNS = 4


def calls() -> dict[str, Callable[[], object]]:
    generator = np.random.default_rng(0)
    small, middle, large = (
        generator.random((batch, 64, size, size), np.float32)
        for batch, size in ((1, 28), (2, 112), (16, 112))
    )
    image = generator.integers(0, 256, (600, 800, 3), np.uint8)
    return {
        "avg_pool 1x64x28x28": lambda: tilefold.avg_pool(small, 3, 1, 1),
        "resize_image 600x800": lambda: tilefold.resize_image(image, (224, 224)),
        "interpolate 2x64x112x112": lambda: tilefold.interpolate(middle, 150, mode="bilinear"),
        "max_pool 16x64x112x112": lambda: tilefold.max_pool(large, 3, 2, 1),
    }


@contextlib.contextmanager
def spinning(count: int) -> Iterator[None]:
    command = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(process.kill)
            assert process.stdout
            process.stdout.readline()
        yield


def times_of(call: Callable[[], object], seconds: float, pause: float) -> list[float]:
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - start)
        if pause:
            time.sleep(pause)
    return times


def compare(call: Callable[[], object], seconds: float, pause: float) -> str:
    openmp = ThreadpoolController().select(user_api="openmp")
    alone, default = [], []
    call()
    for _ in range(TURNS):
        with openmp.limit(limits=1):
            alone += times_of(call, seconds / TURNS, pause)
        default += times_of(call, seconds / TURNS, pause)
    return f"{np.mean(default) / np.mean(alone):.2f}x of {format_seconds(float(np.mean(alone)))}"


def main() -> None:
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", action="store_true", help="import PyTorch first")
    parser.add_argument("--busy", type=int, nargs="+", default=[0, cores // 2, cores, 2 * cores])
    parser.add_argument("--seconds", type=float, default=1, help="for each side of a figure")
    parser.add_argument("--pause", type=float, default=0, help="seconds of sleep after each call")
    options = parser.parse_args()
    if options.torch:
        importlib.import_module("torch")
    timed = calls()
    rows = [{"call": name} for name in timed]
    for count in options.busy:
        with spinning(count):
            for row, call in zip(rows, timed.values(), strict=True):
                row[f"beside {count}"] = compare(call, options.seconds, options.pause)
    print(format_table(rows))


if __name__ == "__main__":
    main()
