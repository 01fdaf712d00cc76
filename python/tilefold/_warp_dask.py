"""Affine warps of Dask arrays, lazily and without seams.

Each block of the result reads one box of the input: the hull of its corners' coordinates, folded by
the border rule and widened by the filter's reach. It then runs with the whole array's matrix and
borders, so a coordinate does not depend on the chunks.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import dask
import numpy as np
from dask.array import Array
from dask.base import tokenize
from dask.utils import parse_bytes

from tilefold import _core, _dask
from tilefold._arguments import dtype_name
from tilefold._dask import Range

# From a coordinate to its farthest tap, with room for roundings.
_REACH = 4
_SPLINE_REACH = 36
_WIDEST_WINDOW = 4
_FAR = 2.0**50


def apply(
    name: str, options: tuple[Any, ...], x: Array, matrix: Any, channel_axis: int | None, out: Any
) -> Any:
    _dask.check_lazy_call(name, x, out)
    matrix = np.array(matrix, np.float64)
    element = x.dtype.newbyteorder("=")
    arguments = _planned_arguments(name, options, x, matrix, channel_axis, element)
    whole = _core.Plan(
        _core.operator(name, **arguments), x.shape, dtype_name(element), channel_axis=channel_axis
    )
    axes = matrix.shape[-1] - 1
    if matrix.shape[-2] > axes and (matrix[..., axes, :] != np.eye(axes + 1)[axes]).any():
        raise ValueError(f"{name}: a Dask array takes only an affine matrix, not a perspective")
    end = x.ndim - ("channel_axis" in whole.problem)
    spatial = range(end - axes, end)
    # A matrix that is not finite gives `fill`, whatever is read.
    rows = np.nan_to_num(matrix[..., :axes, :], posinf=0, neginf=0).reshape(-1, axes, axes + 1)
    reach = _SPLINE_REACH if arguments.get("mode") == "spline" else _REACH

    sides = _block_sides(x, spatial, whole.output_shape, rows, reach)
    blocks = [
        _dask.split(
            [(0, whole.output_shape[axis])] if whole.output_shape[axis] else [], sides[axis]
        )
        if axis in spatial
        else [one for one in pairwise(accumulate(x.chunks[axis], initial=0)) if one[0] < one[1]]
        or [(0, 0)]
        for axis in range(x.ndim)
    ]
    chunks = tuple(tuple(stop - start for start, stop in axis) for axis in blocks)
    token = tokenize(x, x.chunks, element.str, arguments, matrix, channel_axis, chunks)
    result_name = f"{name}-{token}"
    lengths = tuple(x.shape[axis] for axis in spatial)
    edges = [[0, *accumulate(sizes)] for sizes in x.chunks]
    tasks: dict[Any, Any] = {}
    for block in np.ndindex(*map(len, blocks)):
        ranges = [axis[number] for axis, number in zip(blocks, block, strict=True)]
        samples = slice(*ranges[0]) if matrix.ndim == 3 else slice(None)
        outputs = ranges[spatial.start : end]
        box = [
            _folded(low - reach, high + reach, length, arguments["border"])
            for low, high, length in zip(*_bounds(rows[samples], outputs), lengths, strict=True)
        ]
        ranges[spatial.start : end] = box
        pieces = [_dask.pieces_of(*pair) for pair in zip(edges, ranges, strict=True)]
        size = tuple(stop - start for start, stop in outputs)
        operator = _core.operator(name, **{**arguments, "size": size}).extended(
            whole_input_size=lengths,
            input_origin=tuple(start for start, _ in box),
            output_origin=tuple(start for start, _ in outputs),
        )
        grid = tuple(map(len, pieces))
        run = partial(_run_block, operator, matrix[samples], channel_axis, grid, element)
        tasks[(result_name, *block)] = (run, *_dask.cut(result_name, block, x, pieces, tasks))
    return _dask.lazy_array(result_name, tasks, x, chunks, element)


def _planned_arguments(
    name: str,
    options: tuple[Any, ...],
    x: Array,
    matrix: Any,
    channel_axis: int | None,
    element: np.dtype[Any],
) -> dict[str, Any]:
    """With a size for each axis. A call with no results checks the matrix and the options."""
    arguments = _core.operator(name, *options).arguments
    stand_in = np.broadcast_to(np.zeros((), element), x.shape)
    size = arguments["size"]
    nothing = (0,) * len(size) if isinstance(size, tuple) else 0
    empty = _core.operator(name, **{**arguments, "size": nothing})
    _core.run(empty, stand_in, channel_axis, matrix=matrix)
    axes = matrix.shape[-1] - 1
    if size is None:
        end = x.ndim - (channel_axis in (-1, x.ndim - 1))
        size = x.shape[end - axes : end]
    return {**arguments, "size": size if isinstance(size, tuple) else (size,) * axes}


def _block_sides(
    x: Array, spatial: range, output_shape: Sequence[int], rows: Any, reach: int
) -> dict[int, int]:
    """The input's chunks, halved while a block's box is larger than both Dask's `array.chunk-size`
    and a few of those chunks."""
    largest = [max(*sizes, 1) for sizes in x.chunks]
    setting = parse_bytes(dask.config.get("array.chunk-size")) // x.dtype.itemsize
    others = math.prod(largest) // math.prod(largest[spatial.start : spatial.stop])
    most = max(setting, 8 * math.prod(largest)) / others
    lengths = np.array([x.shape[axis] for axis in spatial], np.float64)
    sides = np.array([max(min(largest[axis], output_shape[axis]), 1) for axis in spatial])
    # An axis that the input has in one chunk may be far shorter than the result's.
    for place, axis in enumerate(spatial):
        if (
            largest[axis] == x.shape[axis]
            and sides.prod() / sides[place] * output_shape[axis] <= most
        ):
            sides[place] = max(output_shape[axis], 1)
    steps = np.abs(rows[..., :-1]).max(0, initial=0).clip(max=_FAR)
    margin = (2 * reach) ** len(sides)
    while sides.max() > 1:
        spans = steps * (sides - 1)
        if np.minimum(spans.sum(1) + 1, lengths).prod() <= max(most, margin):
            break
        longest = np.argmax(spans.sum(0))
        sides[longest] = -(-sides[longest] // 2)
    return dict(zip(spatial, map(int, sides), strict=True))


def _bounds(rows: Any, outputs: Sequence[Range]) -> tuple[list[int], list[int]]:
    """The least and the greatest coordinate on each axis, rounded down and cut at `_FAR`."""
    with np.errstate(all="ignore"):
        ends = rows[..., :-1, None] * (np.array(outputs) - [0, 1])
        # Huge terms can cancel, and what they leave depends on the order of the sum.
        error = np.floor((np.abs(ends).max(-1).sum(-1) + np.abs(rows[..., -1])) / _FAR)
        low = (ends.min(-1).sum(-1) + rows[..., -1] - error).min(0, initial=np.inf)
        high = (ends.max(-1).sum(-1) + rows[..., -1] + error).max(0, initial=-np.inf)
    bounds = [np.nan_to_num(low, nan=-_FAR), np.nan_to_num(high, nan=_FAR)]
    least, most = np.floor(np.clip(bounds, -_FAR, _FAR)).astype(np.int64).tolist()
    return least, most


def _folded(first: int, last: int, length: int, border: str) -> Range:
    """A range of the axis that holds what the indices from `first` to `last` stand for."""
    if border in ("reflect", "mirror"):
        span = length - (border == "mirror")
        if last - first >= span or span == 0 or max(-first, last) >= _FAR:
            return 0, length
        turns, start = divmod(first, span)
        first, last = start, start + last - first
        if last >= span:
            first = min(first, 2 * span - 1 - last)
        if turns % 2:
            first, last = span - 1 - last, span - first
    # A whole window, even of taps with no weight: a NaN among them changes how a sum is rounded.
    first = max(min(first, length - _WIDEST_WINDOW), 0)
    return first, min(max(last + 1, first + _WIDEST_WINDOW), length)


def _run_block(
    operator: _core.Operator,
    matrix: Any,
    channel_axis: int | None,
    grid: tuple[int, ...],
    element: np.dtype[Any],
    *pieces: Any,
) -> Any:
    inputs = _dask.join(operator.name, grid, element, pieces)
    return _core.run(operator, inputs, channel_axis, matrix=matrix)
