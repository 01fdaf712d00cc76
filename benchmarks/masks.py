"""`interpolate_threshold` with `packed=True`, against the same call that gives bool."""

import argparse
from functools import partial
from typing import Any

import numpy as np

import tilefold
from tilefold._notation import format_shape
from tilefold.bench import Side, time_sides
from tilefold.cli._output import format_table

JOBS = [
    ((300, 160, 160), (1080, 1920)),
    ((20, 64, 64), (427, 500)),
    ((3, 256, 256), (1024, 1024)),
    ((200, 14, 14), (28, 28)),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=float, default=0.5, help="seconds for each timing")
    budget = parser.parse_args().budget
    rows = []
    for shape, size in JOBS:
        scores: Any = np.random.default_rng(0).standard_normal(shape, np.float32)
        row = {"masks": f"{format_shape(shape)} to {format_shape(size)}"}
        for layout, x, axis in ("first", scores, 0), ("last", scores.transpose(1, 2, 0).copy(), -1):
            plain = partial(tilefold.interpolate_threshold, x, size, channel_axis=axis)
            packed = partial(plain, packed=True)
            if not np.array_equal(packed(), np.packbits(plain(), -1 if axis == 0 else -2)):
                raise SystemExit(f"{row}: the bits differ")
            seconds = time_sides({"plain": Side(plain), "packed": Side(packed)}, budget)
            row[f"channels-{layout}, ms"] = f"{1e3 * seconds['packed']:.3g}"
            row[f"{layout}: over bool"] = f"{seconds['plain'] / seconds['packed']:.2f}x"
        rows.append(row)
    print(format_table(rows))


if __name__ == "__main__":
    main()
