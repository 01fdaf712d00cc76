"""The floor: the least time that any implementation of a call could take on this machine.

It is the measured time to read once the cache lines that the operator needs and to write the
result once or, for a convolution, that of its multiply-adds at the sgemm rate if that is longer.
"""

import math
import sys
from dataclasses import replace

import numpy as np

from tilefold import _core
from tilefold._notation import IMAGE_OPERATORS, WARP_OPERATORS, WEIGHTED_OPERATORS, Call
from tilefold.bench._decisions import PYTORCHS_WAYS
from tilefold.bench._timing import Side, time_sides
from tilefold.bench._workload import LINE_BYTES, Array, Workload, memory_of, numpy_dtype

_SGEMM_SIDE = 1536
# Below this, waking the other threads may cost more than they save.
_ONE_THREAD_BYTES = 1 << 20


def _one_plane(call: Call) -> Call:
    plane = (1, 1, *call.shape[len(call.shape) - call.spatial_axes :])
    return Call(call.operator, plane, call.arguments)


def _needed_positions(call: Call) -> Array:
    """Which positions of a plane some output depends on: those that get a gradient."""
    plane = _one_plane(call)
    if call.operator == "max_pool":
        # Every tap is read, as by an average. A dilated window counts as solid.
        keywords = call.keywords()
        dilation = keywords.pop("dilation", (1,) * call.spatial_axes)
        keywords.pop("return_indices", None)
        keywords.setdefault("stride", keywords["kernel_size"])
        keywords["kernel_size"] = tuple(
            step * (size - 1) + 1
            for step, size in zip(dilation, keywords["kernel_size"], strict=True)
        )
        plane = Call("avg_pool", plane.shape, keywords)
    plan = replace(plane, direction="backward").plan()
    gradient = 1 + np.random.default_rng(0).random(plan.input_shape, np.float32)
    return np.asarray(plan(gradient) != 0).ravel()


def needed_input_bytes(call: Call) -> int:
    """The bytes of those cache lines of the forward pass's input that the operator reads."""
    if call.operator in IMAGE_OPERATORS:
        shape, keywords = call.plan().output_shape, call.keywords()
        steps, region = _core.operator(call.operator, **keywords), [(0, n) for n in shape[-2:]]
        return math.prod(
            _core.Plan(steps, call.shape, call.dtype, output_region=region).input_shape
        )
    total = math.prod(call.shape) * numpy_dtype(call.dtype).itemsize
    if call.operator.startswith("adaptive") or call.operator in WEIGHTED_OPERATORS + WARP_OPERATORS:
        return total
    if call.operator in PYTORCHS_WAYS:
        names = _core.OPTIONS["interpolate"]
        resize = {name: value for name, value in call.arguments.items() if name in names}
        call = replace(call, operator="interpolate", arguments={"mode": "linear", **resize})
    needed = _needed_positions(call)
    if needed.all() or not needed.any():
        return total if needed.all() else 0
    leading = call.shape[: len(call.shape) - call.spatial_axes]
    channels = leading[-1] if leading and call.layout == "channels_last" else 1
    position_bytes = channels * numpy_dtype(call.dtype).itemsize
    # Small planes share lines, and start anywhere in one; so count over several of them.
    planes = math.prod(leading) // channels
    sampled = min(planes, LINE_BYTES, math.ceil((1 << 16) / needed.size))
    starts = np.flatnonzero(np.tile(needed, sampled)) * position_bytes
    first, last = starts // LINE_BYTES, (starts + position_bytes - 1) // LINE_BYTES
    lines = int((last - first + 1).sum() - (first[1:] == last[:-1]).sum())
    return min(total, lines * LINE_BYTES * planes // sampled)


def multiply_adds(call: Call) -> int:
    """Those of a convolution whose products land inside the output; 0 for other operators."""
    if call.operator == "interpolate_conv":  # At whichever resolution is the lower.
        axes, weight_shape = call.spatial_axes, call.keywords()["weight_shape"]
        positions = min(
            math.prod(shape[-axes:]) for shape in (call.shape, call.plan().output_shape)
        )
        return math.prod((*call.shape[: -axes - 1], positions, *weight_shape))
    if call.operator != "conv_transpose":
        return 0
    keywords = call.keywords()
    _, channels_per_group, *kernel = keywords["weight_shape"]
    weight_shape = (1, 1, *kernel)
    plane = replace(
        _one_plane(call), arguments={**keywords, "weight_shape": weight_shape, "groups": 1}
    )
    products = plane.plan()(np.ones(plane.shape, np.float32), np.ones(weight_shape, np.float32))
    planes = math.prod(call.shape[: -len(kernel)])
    passes = 2 if call.backward else 1  # For the gradients of the input and of the weight.
    return int(passes * planes * channels_per_group * int(products.sum(dtype=np.float64)))


def sgemm_rate(*, with_numpy: bool = True) -> float:
    """Multiply-adds a second, by the faster of NumPy's BLAS and, if it is in use, PyTorch's."""
    a, b, c = np.ones((3, _SGEMM_SIDE, _SGEMM_SIDE), np.float32)
    sides = {}
    if torch := sys.modules.get("torch"):
        x, y, z = map(torch.from_numpy, (a, b, c))
        sides["torch"] = Side(lambda: torch.mm(x, y, out=z))
    if with_numpy or not sides:
        sides["numpy"] = Side(lambda: np.matmul(a, b, out=c), pool="openblas")
    return _SGEMM_SIDE**3 / min(time_sides(sides, budget_seconds=1.5).values())


def traffic(workload: Workload) -> tuple[list[Array], list[Array]]:
    """As many bytes as the call must read and write, in the very buffers that it uses."""
    reads = [memory_of(operand).view(np.uint8) for operand in workload.operands]
    if not workload.call.backward:
        reads[0] = reads[0][: needed_input_bytes(workload.call)]
    return reads, [memory_of(result).view(np.uint8) for result in workload.results]


def memory_sides(reads: list[Array], writes: list[Array], threads: int) -> dict[str, Side]:
    """The fastest of these is the floor."""
    small = sum(buffer.size for buffer in (*reads, *writes)) < _ONE_THREAD_BYTES
    return {
        f"floor on {count}": Side(_core.MemoryTraffic(reads, writes, count).run)
        for count in ((1, threads) if small else (threads,))
    }
