"""Builds a Zarr pyramid of a volume four times larger than all the workers' memory together.

    python examples/zarr_pyramid.py out/pyramid.zarr

Level 0 is a synthetic volume. Each further level halves the one before it with antialiasing, so
every block reads a little of its neighbours, and no seam shows.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
import zarr
from distributed import Client

import tilefold

WORKERS = 2
WORKER_BYTES = 512 * 2**20
CHUNK_SIDE = 128


def ripples(side: int) -> Any:
    axis = dask.array.arange(side, chunks=CHUNK_SIDE, dtype=np.float32)
    z, y, x = axis[:, None, None], axis[:, None], axis
    return np.sin(z / 7) * np.cos(y / 11) * np.sin(x / 5)


def store(volume: Any, pyramid: zarr.Group, level: int) -> Any:
    """Writes a level, and returns it as read from the disk."""
    chunks = (CHUNK_SIDE,) * 3
    target: Any = pyramid.create_array(
        str(level), shape=volume.shape, dtype=volume.dtype, chunks=chunks, compressors=None
    )
    # No two tasks write to one chunk, so they need no lock.
    volume.rechunk(chunks, method="tasks").store(target, lock=False)
    print(f"level {level}: {volume.shape}, {volume.nbytes / 2**20:.0f} MiB", flush=True)
    return dask.array.from_zarr(target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", type=Path, help="a new folder; by default it grows to 4.6 GiB")
    side = round(math.pow(4 * WORKERS * WORKER_BYTES / np.float32().itemsize, 1 / 3))
    parser.add_argument("--side", type=int, default=side, help="the volume's length on each axis")
    parser.add_argument("--levels", type=int, default=4, help="how often to halve it")
    options = parser.parse_args()
    if options.path.exists():
        parser.error(f"{options.path} already exists")

    pyramid = zarr.open_group(options.path, mode="w-")
    with Client(
        n_workers=WORKERS,
        threads_per_worker=1,
        memory_limit=WORKER_BYTES,
        host="127.0.0.1",
        dashboard_address=None,
    ):
        volume = store(ripples(options.side), pyramid, 0)
        for level in range(1, options.levels + 1):
            size = tuple((length + 1) // 2 for length in volume.shape)
            half = tilefold.interpolate(volume, size, mode="linear", antialias=True)
            volume = store(half, pyramid, level)


if __name__ == "__main__":
    main()
