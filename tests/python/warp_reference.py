"""Warps in plain NumPy and float64, and seeded random matrices, for the tests."""

import itertools

import numpy as np

BORDERS = ("constant", "edge", "reflect", "mirror")
SCIPY_BORDERS = dict(zip(BORDERS, ("grid-constant", "nearest", "reflect", "mirror"), strict=True))
PADDINGS = dict(zip(BORDERS, ("constant", "edge", "symmetric", "reflect"), strict=True))


def random_matrix(random, shape, size, spread=0.3):
    """Turns and scales around the centres, so that results fall both inside and outside."""
    axes = len(shape)
    linear = np.linalg.qr(random.standard_normal((axes, axes)))[0] * random.uniform(0.6, 1.5, axes)
    centre = (np.array(shape) - 1) / 2 + random.uniform(-spread, spread, axes) * shape
    return np.c_[linear, centre - linear @ (np.array(size) - 1) / 2]


def coordinates(matrix, size, displacement=0):
    """(n, size...), and NaN behind a perspective's horizon."""
    matrix, points = np.asarray(matrix, np.float64), np.indices(size) + displacement
    with np.errstate(all="ignore"):
        mapped = np.tensordot(matrix, np.concatenate([points, np.ones((1, *size))]), 1)
        if len(matrix) == len(size):
            return mapped
        return np.where(mapped[-1] > 0, mapped[:-1] / mapped[-1], np.nan)


def _index(index, length, border):
    if border == "reflect":
        index = index % (2 * length)
        return np.minimum(index, 2 * length - 1 - index)
    if border == "mirror" and length > 1:
        index = index % (2 * length - 2)
        return np.minimum(index, 2 * length - 2 - index)
    return index.clip(0, length - 1)


def _curve(distance, mode):
    v = np.abs(distance)
    if mode == "linear":
        return np.maximum(1 - v, 0)
    near, far = (1.25 * v - 2.25) * v * v + 1, -0.75 * (v - 1) * (v - 2) ** 2
    return np.where(v < 1, near, np.where(v < 2, far, 0))


def sample(x, points, mode="linear", border="constant", fill=0.0):
    """Tap by tap, for "nearest", "linear" and "cubic". A weight of 0 adds nothing."""
    valid = np.isfinite(points).all(0)
    points = np.where(valid, points, 0).clip(-1e15, 1e15)
    if mode == "nearest" and border in ("reflect", "mirror"):  # As in SciPy, then halves go up.
        margin = 0.5 * (border == "reflect")
        spans = np.maximum(np.array(x.shape) - 1 + 2 * margin, 1e-9)
        points = (spans - np.abs((points.T + margin) % (2 * spans) - spans) - margin).T
    first = np.floor(points + 0.5 * (mode == "nearest")).astype(np.int64)
    steps = {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]
    total = np.zeros(points.shape[1:])
    for step in itertools.product(steps, repeat=x.ndim):
        taps = [along + one for along, one in zip(first, step, strict=True)]
        weight = 1.0 if mode == "nearest" else _curve(np.array(taps) - points, mode).prod(0)
        pairs = list(zip(taps, x.shape, strict=True))
        values = x[tuple(_index(tap, length, border) for tap, length in pairs)].astype(np.float64)
        if border == "constant":
            inside = np.all([(tap >= 0) & (tap < length) for tap, length in pairs], 0)
            values = np.where(inside, values, fill)
        with np.errstate(invalid="ignore"):
            total += np.where(weight != 0, weight * values, 0)
    return np.where(valid, total, fill)


def vote(labels, points, border="constant", fill=0):
    """The winners, and how far each is ahead of the next label."""
    values = np.unique(np.append(labels, labels.dtype.type(fill)))
    masks = [sample(labels == one, points, "linear", border, float(one == fill)) for one in values]
    ordered = np.sort([*masks, np.zeros_like(masks[0])], 0)
    return values[np.argmax(masks, 0)], ordered[-1] - ordered[-2]
