"""Scans, rasters and large windows, against SciPy, OpenCV and tilefold's own float32."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import numpy as np
from scipy import ndimage

import tilefold
from tilefold.bench import Side, limited_threads, time_sides


def compare(job: str, peer: str, theirs: Callable[[], Any], ours: Callable[[], Any]) -> None:
    if (difference := np.abs(ours().astype(np.float32) - theirs()).max()) > 1:
        raise SystemExit(f"{job}: off by {difference} from {peer}")
    seconds = time_sides({peer: Side(theirs, pool=peer), "ours": Side(ours)}, budget_seconds=1)
    times = f"{seconds['ours'] * 1e3:.2f} | {peer} | {seconds[peer] * 1e3:.2f}"
    print(f"| {job} | {times} | {seconds[peer] / seconds['ours']:.2f}x |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--no-spline", action="store_true", help="SciPy takes seconds for it")
    options = parser.parse_args()
    random = np.random.default_rng(0)
    scan = random.integers(-1000, 3000, (256, 256, 96), np.int16)
    raster = random.integers(0, 65536, (8192, 8192), np.uint16)
    size = (239, 239, 160)

    print("| Job | tilefold, ms | Against | ms | Lead |\n|---|--:|---|--:|--:|")
    cv2.setNumThreads(options.threads)
    with limited_threads(options.threads, with_torch=False):
        if not options.no_spline:
            stored, zoom = np.asfortranarray(scan), np.divide(size, scan.shape)
            compare(
                "spline, int16 256x256x96 in Fortran order to 239x239x160",
                "SciPy",
                partial(ndimage.zoom, stored, zoom, order=3, mode="nearest", grid_mode=True),
                partial(tilefold.interpolate, stored, size, mode="spline"),
            )
        compare(
            "2x2 mean, uint16 8192x8192",
            "OpenCV",
            partial(cv2.resize, raster, (4096, 4096), interpolation=cv2.INTER_AREA),
            partial(tilefold.avg_pool, raster, (2, 2)),
        )
        for job, x, to in (
            ("linear, int16 256x256x96 to 239x239x160", scan, size),
            ("linear, uint16 8192x8192 to 5000x5000", raster, (5000, 5000)),
            ("linear, uint16 512x512 to 700x700", raster[:512, :512].copy(), (700, 700)),
        ):
            linear = partial(tilefold.interpolate, size=to, mode="linear")
            compare(job, "float32", partial(linear, x.astype(np.float32)), partial(linear, x))
        image = random.random((600, 700), np.float32) * 1000
        for side in (15, 201):
            window, ones = (side, side), np.ones((side, side), np.uint8)
            for job, theirs, pool in (
                ("maximum", partial(cv2.dilate, image, ones), tilefold.max_pool),
                (
                    "mean",
                    partial(cv2.blur, image, window, borderType=cv2.BORDER_CONSTANT),
                    tilefold.avg_pool,
                ),
            ):
                ours = partial(pool, image, window, stride=1, padding=side // 2)
                compare(f"{side}x{side} {job} at stride 1, float32 600x700", "OpenCV", theirs, ours)


if __name__ == "__main__":
    main()
