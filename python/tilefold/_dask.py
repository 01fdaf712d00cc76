"""Forward pooling and resize of Dask arrays, lazily and without seams.

Each block of the result is one part of the whole problem: its plan names the inputs that it reads,
and has the whole array's coordinates, borders and indices. Those inputs are cut from the chunks
that hold them by tasks of their own, so that only a thin halo travels between workers.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise, product
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from dask.array import Array
from dask.array.chunk import getitem as cut_out
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from tilefold import _core
from tilefold._dispatch import Call
from tilefold._plan import dtype_name

Range = tuple[int, int]
Planner = Callable[..., _core.Plan]


class _Span(NamedTuple):
    """A block of the result along one axis."""

    outputs: Range
    #: The inputs that it reads: for each chunk, its number and the part of it, or None for all.
    pieces: list[tuple[int, slice | None]]


def apply(call: Call) -> Any:
    """The lazy result of a call whose source is a Dask array."""
    operator, x = call.operator, call.source
    if call.input_shape is not None or call.plan is not None or operator.name == "conv_transpose":
        raise TypeError(
            f"{operator.name}: only the forward pooling and resize functions take a Dask array"
        )
    if call.out is not None:
        raise TypeError(f"{operator.name}: the result is lazy, so there is no out; use its store()")
    if any(math.isnan(length) for length in x.shape):
        raise ValueError(f"{operator.name}: x has unknown sizes; call x.compute_chunk_sizes()")

    dtype = dtype_name(x.dtype)
    if operator.arguments.get("mode") in ("nearest", "nearest-exact") and not x.dtype.hasobject:
        dtype = f"uint{8 * x.dtype.itemsize}"  # Any type is copied as its bits.
    planner = partial(_plan, operator, call.channel_axis, dtype)
    whole = planner(x.shape)
    end = x.ndim - ("channel_axis" in whole.problem)
    spatial = range(end - len(whole.input_region), end)
    spans = [
        _spatial_spans(x, axis, spatial, whole.output_shape, planner)
        if axis in spatial
        else _plain_spans(x.chunks[axis])
        for axis in range(x.ndim)
    ]
    chunks = tuple(tuple(span.outputs[1] - span.outputs[0] for span in axis) for axis in spans)
    name = f"{operator.name}-{tokenize(x, operator.arguments, call.channel_axis)}"
    tasks = _tasks(name, x, spans, spatial, planner)

    def lazy(name: str, tasks: dict[Any, Any], source: Any, dtype: Any) -> Array:
        graph = HighLevelGraph.from_collections(name, tasks, [source])
        return Array(graph, name, chunks, meta=np.empty((0,) * x.ndim, dtype))

    result = lazy(name, tasks, x, x.dtype)
    if not operator.arguments.get("return_indices"):
        return result
    # The blocks are pairs then.
    blocks = list(np.ndindex(result.numblocks))
    return tuple(
        lazy(
            f"{part}-{name}",
            {(f"{part}-{name}", *block): (getitem, (name, *block), place) for block in blocks},
            result,
            dtype,
        )
        for place, (part, dtype) in enumerate([("values", x.dtype), ("indices", np.int64)])
    )


def _plan(
    operator: _core.Operator,
    channel_axis: int | None,
    dtype: str,
    shape: Sequence[int],
    region: Sequence[Range] | None = None,
) -> _core.Plan:
    return _core.Plan(operator, shape, dtype, channel_axis=channel_axis, output_region=region)


def _plain_spans(sizes: Sequence[int]) -> list[_Span]:
    """The batch and the channels keep their chunks, but for the empty ones."""
    spans = [_Span((0, size), [(chunk, None)]) for chunk, size in enumerate(sizes)]
    return [span for span in spans if span.outputs[1]] or spans[:1]


def _spatial_spans(
    x: Array, axis: int, spatial: range, output_shape: Sequence[int], planner: Planner
) -> list[_Span]:
    edges = [0, *accumulate(x.chunks[axis])]
    spans = []
    for outputs in _output_blocks(edges, output_shape[axis]):
        region = [
            outputs if other == axis else (0, min(output_shape[other], 1)) for other in spatial
        ]
        begin, end = planner(x.shape, region).input_region[spatial.index(axis)]
        first = min(bisect.bisect_right(edges, begin), len(edges) - 1) - 1
        last = max(bisect.bisect_left(edges, end), first + 1)
        pieces: list[tuple[int, slice | None]] = []
        for chunk in range(first, last):
            start, stop = edges[chunk : chunk + 2]
            part = slice(max(begin - start, 0), min(end, stop) - start)
            pieces.append((chunk, None if begin <= start and stop <= end else part))
        spans.append(_Span(outputs, pieces))
    return spans


def _output_blocks(edges: Sequence[int], length: int) -> list[Range]:
    """The input's chunks, scaled. Those that grow are split, so that none passes the largest."""
    largest = max(end - begin for begin, end in pairwise(edges))
    scaled = sorted({-(-edge * length // edges[-1]) for edge in edges})
    blocks: list[Range] = []
    for begin, end in pairwise(scaled):
        count = -(-(end - begin) // largest)
        blocks += pairwise(begin + (end - begin) * part // count for part in range(count + 1))
    return blocks or [(0, 0)]


def _tasks(
    name: str, x: Array, spans: Sequence[Sequence[_Span]], spatial: range, planner: Planner
) -> dict[Any, Any]:
    tasks: dict[Any, Any] = {}
    for block in np.ndindex(*map(len, spans)):
        chosen = [axis[number] for axis, number in zip(spans, block, strict=True)]
        keys = []
        for number, piece in enumerate(product(*(span.pieces for span in chosen))):
            key = (x.name, *(chunk for chunk, _ in piece))
            if any(part is not None for _, part in piece):
                parts = tuple(part or slice(None) for _, part in piece)
                chunk_key, key = key, (f"halo-{name}", *block, number)
                tasks[key] = (cut_out, chunk_key, parts)
            keys.append(key)
        shape = tuple(
            x.shape[axis] if axis in spatial else span.outputs[1]
            for axis, span in enumerate(chosen)
        )
        plan = partial(planner, shape, [chosen[axis].outputs for axis in spatial])
        grid = tuple(len(span.pieces) for span in chosen)
        tasks[(name, *block)] = (partial(_run_block, plan, grid), *keys)
    return tasks


def _run_block(plan: Planner, grid: tuple[int, ...], *pieces: Any) -> Any:
    nested = np.empty(len(pieces), object)
    for number, piece in enumerate(pieces):
        nested[number] = np.asarray(piece)
    inputs = nested[0] if len(pieces) == 1 else np.block(nested.reshape(grid).tolist())
    planned = plan()
    dtype = planned.problem["dtype"]
    if inputs.dtype.name == dtype:
        return planned.run(inputs)
    return planned.run(inputs.view(dtype)).view(inputs.dtype)
