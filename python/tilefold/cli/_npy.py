"""Arrays from and to .npy files."""

from pathlib import Path

import numpy as np

from tilefold.bench._workload import Array


def is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def read_npy(path: Path) -> Array:
    """Mapping the file never unpickles, and checks its length before any memory is taken."""
    try:
        array = np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except OSError:
        raise
    except Exception as error:  # A damaged header fails in whatever parses it.
        raise ValueError(f"{path}: not a complete .npy file of numbers: {error}") from None
    if array.dtype.kind == "V" and not array.dtype.names:
        raise ValueError(f"{path}: holds raw bytes, as NumPy saves bfloat16; save it as float32")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def for_npy(array: Array) -> Array:
    """The format has no name for bfloat16, and float32 holds it exactly."""
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array
