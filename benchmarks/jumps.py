"""Are there cliffs? Sweeps each size and argument of pooling, resize and the decisions in small
steps, then tries all types, views and kinds of labels and of PIL images, and lists every call that
takes over three times as long as its neighbour.

A step's time counts for each element read or written. A type's neighbour is float32, and one that
is summed in 8 bytes may take twice as long. A view's neighbour is its dense copy, and that of many
labels is half as many along each axis. A PIL image's neighbour is a smaller one, and its memory
counts too.
"""

import argparse
import itertools
import math
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tqdm import tqdm

import tilefold
from tilefold.bench import Call

Array = NDArray[Any]

LAYOUTS = ("channels_first", "channels_last")
FLOATS = ("float16", "bfloat16", "float64")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
SUMMED_INTEGERS = ("uint8", "int16", "int32")
ONE_CORE = tilefold.Platform(cores=1)

# Each has {n} from the first number to the second; {half} is half of it.
SWEEPS = (
    *(
        (f"{pool} {rest}", first, last)
        for pool in ("avg_pool", "max_pool")
        for rest, first, last in (
            ("1x1x600x700 kernel_size={n} stride=1 padding={half}", 2, 600),
            ("1x64x112x112 kernel_size={n} stride=1 padding={half}", 2, 112),
            ("1x3x400x400 kernel_size={n} stride=2 padding={half}", 2, 400),
            ("1x1x80x80x80 kernel_size={n} stride=1 padding={half}", 2, 80),
            ("1x16x32x32x32 kernel_size={n} stride=1", 2, 32),
            ("1x2x300000 kernel_size={n} stride=1", 2, 30_000),
            ("1x3x500x500 kernel_size={n}", 2, 500),
            ("1x8x256x256 kernel_size=64 stride={n}", 1, 64),
            ("1x{n}x96x96 kernel_size=3 stride=2 padding=1", 2, 100),
            ("32x32x{n}x{n} kernel_size=3 stride=1 padding=1", 2, 40),
        )
    ),
    ("max_pool 1x4x300x300 kernel_size={n} stride=1 return_indices=1", 2, 300),
    ("max_pool 1x8x256x256 kernel_size=5 stride=1 dilation={n}", 1, 60),
    *(
        (f"adaptive_{pool} {rest}", first, last)
        for pool in ("avg_pool", "max_pool")
        for rest, first, last in (
            ("1x1x{n}x{n}x{n} output_size=1", 40, 170),
            ("1x{n}x64x64 output_size=1", 8, 600),
            ("8x64x{n}x{n} output_size=1", 4, 80),
            ("1x3x500x600 output_size={n}", 1, 700),
        )
    ),
    ("adaptive_max_pool 1x2x{n}x{n} output_size=1 return_indices=1", 100, 1200),
    *(
        (f"interpolate {rest} mode={mode}", first, last)
        for mode in ("nearest", "linear", "cubic antialias=1")
        for rest, first, last in (
            ("1x3x600x800 size={n}", 1, 1000),
            ("1x3x{n}x{n} size=512", 1, 512),
            ("1x{n}x48x48 size=100", 2, 100),
            ("1x1x100x100x100 size={n}", 1, 120),
            ("1x1x200001 size={n}", 1, 1_000_000),
        )
    ),
    ("interpolate 1x1x120x120x120 size={n} mode=lanczos antialias=1", 1, 60),
    ("interpolate_labels 1x1x{n}x{n} size=64 antialias=1", 128, 8000),
    ("interpolate_labels 1x1x200x200x200 size={n} antialias=1", 1, 100),
    ("interpolate_argmax 1x5x1500x1500 size={n} antialias=1", 1, 100),
    ("interpolate_argmax 1x{n}x12x12 size=48", 16, 50_000),
    ("interpolate_cross_entropy 1x{n}x12x12 size=48x48", 16, 50_000),
)

# These are tried on labels that fill square cells of each size.
CELLS = (2, 4, 8, 16, 32, 64, 128, 256)
ON_CELLS = (
    "interpolate_labels 1x1x4096x4096 size=64 antialias=1",
    "interpolate_labels 1x1x4096x4096 size=8 antialias=1",
)

# These are tried in every type that they take, and on every view.
SAMPLES = (
    "max_pool 1x3x600x800 kernel_size=2",
    "max_pool 1x1x256x256 kernel_size=31 stride=1",
    "max_pool 2x32x56x56 kernel_size=3 stride=2 padding=1",
    "avg_pool 1x3x600x800 kernel_size=3 stride=1",
    "adaptive_avg_pool 4x64x56x56 output_size=1",
    "interpolate 1x3x1080x1920 size=224x224 mode=nearest",
    "interpolate 1x3x300x400 size=600x800 mode=nearest",
    "interpolate 1x3x1080x1920 size=224x398 mode=linear",
    "interpolate 1x3x1080x1920 size=224x398 mode=cubic antialias=1",
    "interpolate 1x1x96x128x128 size=160x120x120 mode=linear",
    "interpolate 1x1x100x100x100 size=125 mode=spline",
    "interpolate 1x1x1000x1000 size=1250 mode=spline",
)


def reordered(array: Array, order: list[int]) -> Array:
    """A copy whose axes lie in memory in this order."""
    return np.ascontiguousarray(array.transpose(order)).transpose(np.argsort(order))


def memory_order(array: Array) -> list[int]:
    return sorted(range(array.ndim), key=lambda axis: -array.strides[axis])


def rotated(array: Array) -> Array:
    swapped = {array.ndim - 1: array.ndim - 2, array.ndim - 2: array.ndim - 1}
    order = [swapped.get(axis, axis) for axis in memory_order(array)]
    return reordered(array, order)[..., ::-1, :]


def cut_from(array: Array, axis: int, length: int, part: slice) -> Array:
    """The same shape, as that part of an array that has this length on one axis."""
    larger = reordered(array.take(range(length), axis, mode="wrap"), memory_order(array))
    return larger[(slice(None),) * (axis % array.ndim) + (part,)]


VIEWS: dict[str, Callable[[Array], Array]] = {
    "channels reversed": lambda x: x[:, ::-1],
    "height reversed": lambda x: x[..., ::-1, :],
    "width reversed": lambda x: x[..., ::-1],
    "one channel left out": lambda x: cut_from(x, 1, x.shape[1] + 1, slice(-1)),
    "cropped": lambda x: cut_from(x, -1, x.shape[-1] + 9, slice(4, -5)),
    "every other column": lambda x: cut_from(x, -1, 2 * x.shape[-1], slice(None, None, 2)),
    "rotated": rotated,
    "Fortran order": np.asfortranarray,
}


@dataclass(frozen=True)
class Trial:
    """A call, on dense arrays or on a view."""

    call: Call
    view: str = ""
    cell: int = 0  # Each square of this side has a label of its own. With 0, three are mixed.

    def __str__(self) -> str:
        if self.cell:
            return f"{self.call} (cells of {self.cell})"
        return f"{self.call} ({self.view})" if self.view else str(self.call)


class Timer:
    """Times calls on one thread, by the clock of that thread, which other programs hardly move."""

    def __init__(self) -> None:
        self._noise = np.random.default_rng(0).random(1 << 23, np.float32) * 100
        self._known: dict[str, float] = {}

    def _array(self, shape: tuple[int, ...], call: Call) -> Array:
        dtype = ml_dtypes.bfloat16 if call.dtype == "bfloat16" else call.dtype
        flat = np.resize(self._noise, math.prod(shape)).astype(dtype, copy=False)
        if call.operator == "interpolate_labels":
            flat = flat % 3
        if call.layout == "channels_first":
            return flat.reshape(shape)
        return np.moveaxis(flat.reshape(shape[0], *shape[2:], shape[1]), -1, 1)

    def ns_per_element(self, trial: Trial, runs: int) -> float:
        """The best of these and all earlier runs."""
        call = trial.call
        plan = call.plan(ONE_CORE)
        operands = [self._array(tuple(plan.input_shape) or (1, 1), call)]
        if call.backward and "max" in call.operator:
            indexed = {**call.arguments, "return_indices": True}
            forward = replace(call, direction="forward", arguments=indexed)
            operands.append(forward.plan()(self._array(call.shape, call))[1])
        if call.operator == "interpolate_cross_entropy":
            target = np.zeros((call.shape[0], *call.arguments["size"]), np.int64)
            scores = self._array(call.shape, call)
            operands = [np.ones((), call.dtype)] * call.backward + [scores, target]
        if trial.cell:
            rows, columns = np.indices(call.shape[2:], call.dtype, sparse=True)
            operands[0][...] = rows // trial.cell * columns.size + columns // trial.cell
        if trial.view:
            operands[0] = VIEWS[trial.view](operands[0])
        out = plan(*operands)
        elements = math.prod(plan.input_shape) + math.prod(plan.output_shape)
        best = self._known.get(str(trial), math.inf)
        for _ in range(runs):
            start = time.thread_time_ns()
            plan(*operands, out=out)
            best = min(best, (time.thread_time_ns() - start) / elements)
        self._known[str(trial)] = best
        return best

    def ratio(self, trial: Trial, neighbour: Trial, limit: float) -> float:
        """How many times as long the trial takes. One that looks like a jump is timed again."""
        for runs in (2, 10):
            own, other = (
                self._known[str(side)]
                if runs == 2 and str(side) in self._known
                else self.ns_per_element(side, runs)
                for side in (trial, neighbour)
            )
            if 1 / limit <= own / other <= limit:
                break
        return own / other


def variants(line: str) -> Iterator[Call]:
    call = Call.parse(line)
    if call.operator == "interpolate_labels":
        call = replace(call, dtype="int32")
    decides = call.operator in ("interpolate_labels", "interpolate_argmax")
    backward = () if decides or call.arguments.get("return_indices") else ("backward",)
    for layout, direction in itertools.product(LAYOUTS, ("forward", *backward)):
        yield replace(call, layout=layout, direction=direction)


def steps(first: int, last: int, growth: float) -> list[int]:
    values = [first]
    while values[-1] < last:
        values.append(min(max(round(values[-1] * growth), values[-1] + 1), last))
    return values


def neighbours(growth: float) -> Iterator[tuple[str, Trial, Trial]]:
    """What differs, a trial, and its neighbour."""
    for line, first, last in SWEEPS:
        points = [list(variants(line.format(n=n, half=n // 2))) for n in steps(first, last, growth)]
        for before, after in itertools.pairwise(points):
            for one, other in zip(after, before, strict=True):
                if one.layout == "channels_first" or one.shape[1] > 1:
                    yield "step", Trial(one), Trial(other)
    for call in (next(variants(line)) for line in ON_CELLS):
        for small, large in itertools.pairwise(CELLS):
            yield "step", Trial(call, cell=small), Trial(call, cell=large)
    for call in itertools.chain.from_iterable(map(variants, SAMPLES)):
        if call.layout == "channels_last" and call.shape[1] == 1:
            continue
        resizes = call.operator == "interpolate" and not call.backward
        copies = resizes and call.arguments["mode"] == "nearest"
        any_type = copies or ("max" in call.operator and not call.backward)
        for dtype in (*FLOATS, *(INTEGERS if any_type else SUMMED_INTEGERS if resizes else ())):
            yield "type", Trial(replace(call, dtype=dtype)), Trial(call)
        for dtype in () if call.backward else ("float32", "uint8") if resizes else ("float32",):
            typed = replace(call, dtype=dtype)
            for view in VIEWS:
                # In Fortran order the channels lie inside, so the functions plan for channels-last.
                if view != "Fortran order" or call.layout == "channels_last" or call.shape[1] == 1:
                    yield "view", Trial(typed, view), Trial(typed)


def image_jumps(limit: float, growth: float) -> Iterator[str]:
    """Shrinks ever larger PIL images, which Pillow keeps in several blocks from 16 MiB on."""
    earlier = math.inf
    for side in steps(1000, 10_400, growth):
        image = Image.new("RGB", (side, side), "teal")
        tracemalloc.start()
        start = time.process_time_ns()
        tilefold.resize_image(image, (4, 4))
        ns_per_pixel = (time.process_time_ns() - start) / side**2
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        if ns_per_pixel > limit * earlier or peak_bytes > 64 << 20:
            ratio = ns_per_pixel / earlier
            yield f"{ratio:5.1f}x  a PIL image of {side}x{side}, in {peak_bytes >> 20} MiB"
        earlier = ns_per_pixel


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=float, default=3, help="the ratio that is a jump")
    parser.add_argument("--growth", type=float, default=1.25, help="from one step to the next")
    parser.add_argument("--kind", choices=("step", "type", "view", "image"), help="by default, all")
    parser.add_argument("--match", default="", help="only calls whose notation has this text")
    options = parser.parse_args()

    pairs = [
        pair
        for pair in neighbours(options.growth)
        if options.kind in (None, pair[0]) and options.match in str(pair[1])
    ]
    timer = Timer()
    jumps = 0
    for kind, trial, neighbour in tqdm(pairs, unit="pair", leave=False, disable=None):
        ratio = timer.ratio(trial, neighbour, options.limit)
        if kind == "step" and ratio < 1:
            ratio, trial, neighbour = 1 / ratio, neighbour, trial
        sums_in_8_bytes = trial.call.dtype.endswith("64") or trial.call.dtype == "int32"
        if ratio > options.limit * (2 if sums_in_8_bytes and kind == "type" else 1):
            jumps += 1
            tqdm.write(f"{ratio:5.1f}x  {trial}" + (f"\n   over {neighbour}" * (kind == "step")))
    if options.kind in (None, "image") and not options.match:
        for line in image_jumps(options.limit, options.growth):
            jumps += 1
            print(line)
    print(f"{jumps} jumps of over {options.limit:g}x among {len(pairs)} pairs of neighbours.")
    return 1 if jumps else 0


if __name__ == "__main__":
    sys.exit(main())
