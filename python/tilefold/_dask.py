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

import dask.array
import numpy as np
from dask.array import Array
from dask.array.chunk import getitem as cut_out
from dask.base import tokenize
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.utils import parse_bytes

from tilefold import _core
from tilefold._arguments import DivertedCall, dtype_name

Range = tuple[int, int]
#: A range of one axis: for each chunk, its number and the part of it, or None for all.
Pieces = list[tuple[int, slice | None]]
Planner = Callable[..., _core.Plan]


class _Span(NamedTuple):
    """A block of the result along one axis."""

    outputs: Range
    pieces: Pieces  #: The inputs that it reads.


def apply(call: DivertedCall) -> Any:
    """The lazy result of a call whose source is a Dask array."""
    operator, x = call.operator, call.source
    if call.input_shape is not None or call.plan is not None or call.weight is not None:
        raise TypeError(
            f"{operator.name}: only the forward pooling and resize functions take a Dask array"
        )
    check_lazy_call(operator.name, x, call.out)

    element = x.dtype.newbyteorder("=")
    dtype = dtype_name(element)
    nearest = operator.arguments.get("mode") in ("nearest", "nearest-exact")
    copies = operator.name == "interpolate" and nearest and not x.dtype.hasobject
    if copies:
        dtype = f"uint{8 * x.dtype.itemsize}"  # Any type is copied as its bits.
    planner = partial(_plan, operator, call.channel_axis, dtype)
    whole = planner(x.shape)
    end = x.ndim - ("channel_axis" in whole.problem)
    spatial = range(end - len(whole.input_region), end)
    with_indices = operator.arguments.get("return_indices")
    result_type = element if whole.output_dtype == dtype else np.dtype(whole.output_dtype)
    element_bytes = result_type.itemsize + (np.int64().itemsize if with_indices else 0)
    # An argmax drops the axis of classes, so each of its blocks takes them all.
    output_shape, class_axis = list(whole.output_shape), None
    if len(output_shape) < x.ndim:
        class_axis = end if end < x.ndim else spatial.start - 1
        output_shape.insert(class_axis, 1)
    blocks = _output_blocks(x, spatial, output_shape, element_bytes, class_axis)
    spans = [
        _spatial_spans(x, axis, spatial, blocks, planner)
        if axis in spatial
        else _plain_spans(x.chunks[axis], together=axis == class_axis)
        for axis in range(x.ndim)
    ]
    chunks = tuple(tuple(span.outputs[1] - span.outputs[0] for span in axis) for axis in spans)
    # Dask merges the tasks of equal names, so a name covers all that shapes them. The blocks depend
    # on Dask's settings, and an array that the user has named says nothing of its own form.
    options = operator.arguments, operator.extensions, call.channel_axis
    name = f"{operator.name}-{tokenize(x, x.chunks, element.str, options, chunks)}"
    tasks = _tasks(name, x, spans, spatial, planner, element)
    if class_axis is not None:
        tasks = {
            _without(key, 1 + class_axis) if key[0] == name else key: task
            for key, task in tasks.items()
        }
        chunks = _without(chunks, class_axis)
    if not with_indices:
        return lazy_array(name, tasks, x, chunks, result_type)
    # The blocks are pairs then.
    numbers = list(np.ndindex(*map(len, chunks)))
    results = []
    for place, (part, part_type) in enumerate([("values", element), ("indices", np.int64)]):
        picks = {(f"{part}-{name}", *block): (getitem, (name, *block), place) for block in numbers}
        results.append(lazy_array(f"{part}-{name}", tasks | picks, x, chunks, part_type))
    return tuple(results)


def check_lazy_call(subject: str, x: Array, out: Any) -> None:
    if out is not None:
        raise TypeError(f"{subject}: the result is lazy, so there is no out; use its store()")
    if any(math.isnan(length) for length in x.shape):
        raise ValueError(f"{subject}: x has unknown sizes; call x.compute_chunk_sizes()")
    _refuse_mask(subject, x._meta)


def _without(items: tuple[Any, ...], position: int) -> tuple[Any, ...]:
    return items[:position] + items[position + 1 :]


def lazy_array(name: str, tasks: dict[Any, Any], source: Any, chunks: Any, dtype: Any) -> Any:
    """The array whose blocks are the tasks `(name, ...)`.

    Under `array.query-planning`, no constructor takes a graph. But every collection can be rebuilt
    on another graph, as `persist` does, so this gives ours to an empty array of the right form.
    """
    form = dask.array.empty(tuple(map(sum, chunks)), chunks=chunks, dtype=dtype, name=name)
    # Query planning ignores the name, and then the form's keys point to ours.
    aliases = {key: (name, *key[1:]) for key in flatten(form.__dask_keys__()) if key[0] != name}
    rebuild, arguments = form.__dask_postpersist__()
    return rebuild(HighLevelGraph.from_collections(name, tasks | aliases, [source]), *arguments)


def _refuse_mask(subject: str, block: Any) -> None:
    if isinstance(block, np.ma.MaskedArray):
        raise TypeError(f"{subject}: x is a masked array; pass `dask.array.ma.filled(x, value)`")


def _plan(
    operator: _core.Operator,
    channel_axis: int | None,
    dtype: str,
    shape: Sequence[int],
    region: Sequence[Range] | None = None,
) -> _core.Plan:
    return _core.Plan(operator, shape, dtype, channel_axis=channel_axis, output_region=region)


def _plain_spans(sizes: Sequence[int], together: bool) -> list[_Span]:
    """The batch and the channels keep their chunks, but for the empty ones."""
    if together:
        return [_Span((0, sum(sizes)), [(chunk, None) for chunk in range(len(sizes))])]
    spans = [_Span((0, size), [(chunk, None)]) for chunk, size in enumerate(sizes)]
    return [span for span in spans if span.outputs[1]] or spans[:1]


def _spatial_spans(
    x: Array, axis: int, spatial: range, blocks: dict[int, list[Range]], planner: Planner
) -> list[_Span]:
    edges = [0, *accumulate(x.chunks[axis])]
    spans = []
    for outputs in blocks[axis]:
        region = [outputs if other == axis else blocks[other][0] for other in spatial]
        inputs = planner(x.shape, region).input_region[spatial.index(axis)]
        spans.append(_Span(outputs, pieces_of(edges, inputs)))
    return spans


def pieces_of(edges: Sequence[int], inputs: Range) -> Pieces:
    """`edges` are where the axis's chunks begin, and its length."""
    begin, end = inputs
    first = min(bisect.bisect_right(edges, begin), len(edges) - 1) - 1
    last = max(bisect.bisect_left(edges, end), first + 1)
    pieces: Pieces = []
    for chunk in range(first, last):
        start, stop = edges[chunk : chunk + 2]
        part = slice(max(begin - start, 0), min(end, stop) - start)
        pieces.append((chunk, None if begin <= start and stop <= end else part))
    return pieces


def _output_blocks(
    x: Array,
    spatial: range,
    output_shape: Sequence[int],
    element_bytes: float,
    class_axis: int | None,
) -> dict[int, list[Range]]:
    """For each spatial axis, the input's chunks, scaled. They are split where a block would have
    more bytes than both Dask's `array.chunk-size` and the input's largest chunk."""
    largest = [max(sizes) for sizes in x.chunks]
    most_bytes = max(
        parse_bytes(dask.config.get("array.chunk-size")), math.prod(largest) * x.dtype.itemsize
    )
    if class_axis is not None:
        # The inputs that a block joins count too.
        largest[class_axis] = 1
        element_bytes = max(element_bytes, x.nbytes / max(math.prod(output_shape), 1))
    scaled = {}
    for axis in spatial:
        ends = accumulate(x.chunks[axis], initial=0)
        edges = sorted({-(-end * output_shape[axis] // x.shape[axis]) for end in ends})
        scaled[axis] = list(pairwise(edges))
        largest[axis] = max((end - begin for begin, end in scaled[axis]), default=0)
    while math.prod(largest) * element_bytes > most_bytes:
        longest = max(spatial, key=largest.__getitem__)
        if largest[longest] == 1:
            break
        largest[longest] = -(-largest[longest] // 2)
    return {axis: split(scaled[axis], largest[axis]) for axis in spatial}


def split(ranges: Sequence[Range], longest: int) -> list[Range]:
    parts: list[Range] = []
    for begin, end in ranges:
        count = -(-(end - begin) // longest)
        parts += pairwise(begin + (end - begin) * part // count for part in range(count + 1))
    return parts or [(0, 0)]


def _tasks(
    name: str,
    x: Array,
    spans: Sequence[Sequence[_Span]],
    spatial: range,
    planner: Planner,
    element: np.dtype[Any],
) -> dict[Any, Any]:
    tasks: dict[Any, Any] = {}
    for block in np.ndindex(*map(len, spans)):
        chosen = [axis[number] for axis, number in zip(spans, block, strict=True)]
        keys = cut(name, block, x, [span.pieces for span in chosen], tasks)
        shape = tuple(
            x.shape[axis] if axis in spatial else span.outputs[1]
            for axis, span in enumerate(chosen)
        )
        plan = partial(planner, shape, [chosen[axis].outputs for axis in spatial])
        grid = tuple(len(span.pieces) for span in chosen)
        tasks[(name, *block)] = (partial(_run_block, plan, grid, element), *keys)
    return tasks


def cut(
    name: str, block: Sequence[int], x: Array, pieces: Sequence[Pieces], tasks: dict[Any, Any]
) -> list[Any]:
    """The keys of the pieces that a block reads. It adds a task for each part of a chunk."""
    # Query planning may give the chunks another name than the array's.
    source_name = next(flatten(x.__dask_keys__()))[0]
    keys = []
    for number, piece in enumerate(product(*pieces)):
        key = (source_name, *(chunk for chunk, _ in piece))
        if any(part is not None for _, part in piece):
            parts = tuple(part or slice(None) for _, part in piece)
            chunk_key, key = key, (f"halo-{name}", *block, number)
            tasks[key] = (cut_out, chunk_key, parts)
        keys.append(key)
    return keys


def join(subject: str, grid: tuple[int, ...], element: np.dtype[Any], pieces: Sequence[Any]) -> Any:
    nested = np.empty(len(pieces), object)
    for number, piece in enumerate(pieces):
        nested[number] = _as_declared(subject, piece, element)
    return nested[0] if len(pieces) == 1 else np.block(nested.reshape(grid).tolist())


def _run_block(plan: Planner, grid: tuple[int, ...], element: np.dtype[Any], *pieces: Any) -> Any:
    planned = plan()
    inputs = join(planned.operator.name, grid, element, pieces)
    dtype = planned.problem["dtype"]
    if element.name == dtype:
        return planned.run(inputs)
    return planned.run(inputs.view(dtype)).view(element)


def _as_declared(subject: str, piece: Any, element: np.dtype[Any]) -> Any:
    """Dask never checks that a chunk is what its array declares, and a reader's often is not."""
    _refuse_mask(subject, piece)
    array = np.asarray(piece)
    if not np.can_cast(array.dtype, element, "same_kind" if element.kind == "f" else "safe"):
        raise TypeError(f"{subject}: x declares the type {element}, but has a {array.dtype} chunk")
    return array.astype(element, copy=False)
