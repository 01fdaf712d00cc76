"""The data that every side of a benchmark works on, and tilefold's own side."""

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilefold
from tilefold._notation import (
    IMAGE_OPERATORS,
    MAXIMUM_OPERATORS,
    WARP_OPERATORS,
    WEIGHTED_OPERATORS,
    Call,
    Shape,
)
from tilefold.bench import _decisions, _warps

Array = NDArray[Any]
Runner = Callable[[], Any]  # Makes a call and returns its result.

LINE_BYTES = 64

# Of the largest expected value. This check finds wrong results; the tests hold the accuracy.
_TOLERANCES = {"float16": 2e-3, "bfloat16": 1.6e-2}
_TOLERANCE = 2e-4


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        importlib.import_module("ml_dtypes")  # Importing it teaches NumPy the name.
    return np.dtype(name)


def aligned_empty(shape: Shape, dtype: str, channel_axis: int | None = None) -> Array:
    """Starts on a cache line, as a tensor does. A `channel_axis` comes last in memory."""
    element = numpy_dtype(dtype)
    size = math.prod(shape) * element.itemsize
    memory = np.empty(size + LINE_BYTES, np.uint8)
    flat = memory[-memory.ctypes.data % LINE_BYTES :][:size].view(element)
    if channel_axis is None:
        return flat.reshape(shape)
    stored = (*shape[:channel_axis], *shape[channel_axis + 1 :], shape[channel_axis])
    return np.moveaxis(flat.reshape(stored), -1, channel_axis)


def memory_of(array: Array) -> Array:
    """The elements of an array without gaps, in the order of memory."""
    return array.ravel(order="K")


def to_tensor(array: Array) -> Any:
    import torch

    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(result: Any) -> Array:
    """A result of any side, with 16-bit floats widened."""
    if hasattr(result, "detach"):
        tensor = result.detach().cpu()
        return np.asarray((tensor.float() if "bfloat" in str(tensor.dtype) else tensor).numpy())
    array = np.asarray(result)
    return array.astype(np.float32) if array.dtype.name in _TOLERANCES else array


class Memory:
    """Where a workload lies and its results are compared. This one is the host's."""

    def __init__(self) -> None:
        self.platform = tilefold.Platform()
        self._generator = np.random.default_rng(0)

    def empty(self, shape: Shape, dtype: str, channel_axis: int | None) -> Array:
        return aligned_empty(shape, dtype, channel_axis)

    def fill(self, array: Array, least: float, span: float) -> Array:
        memory_of(array)[:] = self._generator.random(array.size, np.float32) * span + least
        return array

    def comparable(self, result: Any) -> Array:
        return to_numpy(result)


@dataclass(frozen=True)
class Workload:
    call: Call
    x: Array  # The forward pass's input.
    output: Array  # Where the call's result can go.
    weight: Array | None = None
    gradient: Array | None = None
    indices: Array | None = None  # Read by max pooling's backward pass, or written by its forward.
    target: Array | None = None  # A loss's.
    other_gradients: tuple[Array, ...] = ()  # Where those of a weight and a bias can go.
    coordinates: dict[str, Array] = field(default_factory=dict)  # A warp's other operands.

    @classmethod
    def draw(cls, call: Call, memory: Memory | None = None) -> "Workload":
        """Seeded random data in the call's type and layout, by default on the host."""
        if call.dtype in ("bool", "complex64"):
            raise ValueError(f"{call.dtype} is not timed; use an integer type of the same size")
        place = memory or Memory()
        channel_axis = len(call.shape) - call.spatial_axes - 1
        channels_last = call.layout == "channels_last" and channel_axis >= 0

        def empty(shape: Shape, dtype: str = call.dtype, axis: int = channel_axis) -> Array:
            return place.empty(shape, dtype, axis if channels_last else None)

        def fill(array: Array) -> Array:
            if call.operator.endswith("_labels"):
                return place.fill(array, 0, _decisions.LABELS)
            if "int" in call.dtype:
                return place.fill(array, 0, 255 if call.dtype.startswith("u") else 127)
            return place.fill(array, -0.5, 1)

        forward = replace(call, direction="forward")
        output_shape = tuple(forward.plan().output_shape)
        if call.operator in IMAGE_OPERATORS:
            return cls(call, place.fill(empty(call.shape, "uint8"), 0, 255), empty(output_shape))
        x = fill(empty(call.shape))
        if call.operator == _decisions.LOSS:
            size, dtype = call.keywords()["size"], call.arguments.get("target_dtype", "int64")
            target = place.empty((*call.shape[:channel_axis], *size), dtype, None)
            target = place.fill(target, 0, call.shape[channel_axis] - 0.01)
            losses = place.empty(output_shape, call.dtype, None)
            if call.backward:
                return cls(call, x, empty(call.shape), gradient=fill(losses), target=target)
            return cls(call, x, losses, target=target)
        if call.operator == "interpolate_argmax":
            return cls(
                call, x, place.empty(output_shape, call.arguments.get("dtype", "int64"), None)
            )
        flags = "uint8" if call.arguments.get("packed") else "bool"
        output = empty(output_shape, flags if "threshold" in call.operator else call.dtype)
        if call.operator in WARP_OPERATORS:
            drawn = _warps.draw(call, output_shape[-call.spatial_axes :], x.dtype)
            if not call.backward:
                return cls(call, x, output, coordinates=drawn)
            of_grid = (np.empty_like(drawn["grid"]),) if "grid" in drawn else ()
            backward = cls(call, x, empty(call.shape), gradient=fill(output), coordinates=drawn)
            return replace(backward, other_gradients=of_grid)
        if call.operator in WEIGHTED_OPERATORS:
            weight = fill(empty(call.keywords()["weight_shape"], axis=1))
            if not call.backward:
                return cls(call, x, output, weight)
            of_bias = place.empty((output.shape[channel_axis],), call.dtype, None)
            others = (empty(weight.shape, axis=1), of_bias)
            return cls(call, x, empty(call.shape), weight, fill(output), other_gradients=others)
        indices = None
        if call.operator in MAXIMUM_OPERATORS and (
            call.backward or call.arguments.get("return_indices")
        ):
            indices = empty(output_shape, "int64")
            with_indices = replace(forward, arguments={**call.arguments, "return_indices": True})
            indices[...] = with_indices.plan(place.platform)(x)[1]
        if call.backward:
            return cls(call, x, empty(call.shape), gradient=fill(output), indices=indices)
        return cls(call, x, output, indices=indices)

    @property
    def operands(self) -> list[Array]:
        """What the call reads, in the order that a plan takes it."""
        if self.coordinates:
            reads_x = self.gradient is None or "grid" in self.coordinates
            arrays = (self.gradient, self.x if reads_x else None, *self.coordinates.values())
            return [one for one in arrays if one is not None]
        if self.target is not None:
            return [one for one in (self.gradient, self.x, self.target) if one is not None]
        if self.gradient is not None and self.weight is not None:
            return [self.gradient, self.weight, self.x]
        if self.gradient is not None:
            return [self.gradient] if self.indices is None else [self.gradient, self.indices]
        return [self.x] if self.weight is None else [self.x, self.weight]

    @property
    def results(self) -> list[Array]:
        """Arrays like those that the call writes."""
        if self.indices is None or self.call.backward:
            return [self.output, *self.other_gradients]
        return [self.output, self.indices]

    def runner(
        self,
        plan: tilefold.Plan,
        convert: Callable[[Array], Any] = np.asarray,
        *,
        out: bool = False,
    ) -> Runner:
        """Runs `plan` on the operands; with `out`, into memory that has been written before."""
        operands = [convert(operand) for operand in self.operands]
        run: Callable[..., Any] = plan
        if "displacement" in self.coordinates:
            run = partial(run, displacement=operands.pop())
        elif self.other_gradients and self.weight is not None:
            run = partial(run, saved_input=operands.pop())
        if not out:
            return lambda: run(*operands)
        results = tuple(convert(result) for result in self.results)
        target = results if len(results) > 1 else results[0]
        return lambda: run(*operands, out=target)


def _equal(one: Array, other: Array) -> bool:
    return one.shape == other.shape and bool((one == other).all())


def disagreement(
    result: Any, expected: Any, dtype: str, comparable: Callable[[Any], Array] = to_numpy
) -> str | None:
    """How two results, each an array, values with indices or several gradients, really differ."""
    if isinstance(expected, tuple) and "float" in str(expected[-1].dtype):
        pairs = zip(result, expected, strict=True)
        return next(filter(None, (disagreement(*pair, dtype, comparable) for pair in pairs)), None)
    if isinstance(expected, tuple):
        if not _equal(comparable(result[1]), comparable(expected[1])):
            return "the indices differ"
        result, expected = result[0], expected[0]
    result, expected = comparable(result), comparable(expected)
    if result.shape != expected.shape:
        return f"the shape is {result.shape}, not {expected.shape}"
    if "int" in dtype:
        expected = (expected * 1.0).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        allowed = 1.0
    else:
        largest = max(abs(float(expected.max())), abs(float(expected.min())))
        allowed = _TOLERANCES.get(dtype, _TOLERANCE) * largest
    if not math.isfinite(allowed):  # A window of padding alone has the maximum -infinity.
        return None if _equal(result, expected) else "the values differ"
    difference = result - expected
    error = max(abs(float(difference.max())), abs(float(difference.min())))
    return None if error <= allowed else f"off by {error:.3g}, where {allowed:.3g} is allowed"
