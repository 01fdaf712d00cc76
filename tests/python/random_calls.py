"""Seeded random calls of pooling and resize, each with the PyTorch code that it must agree with."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
import torch.nn.functional as F

import tilefold

LAYOUTS = ("channels_first", "channels_last")
# Half the distance from 1 to the next number: what rounding a result once may add.
ROUNDING = {torch.float32: 0, torch.float64: 0, torch.float16: 2**-11, torch.bfloat16: 2**-8}


def in_layout(tensor, layout):
    if layout == "channels_first":
        return tensor.contiguous()
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


@dataclass(frozen=True)
class RandomCall:
    operator: str
    shape: tuple
    arguments: dict
    # Both take and give float64. `magnitude` is `reference` with its weights made positive.
    reference: Callable = field(repr=False)
    magnitude: Callable | None = field(default=None, repr=False)

    def forward(self, x, **more):
        return getattr(tilefold, self.operator)(x, **self.arguments, **more)

    def backward(self, *operands, **more):
        function = getattr(tilefold, f"{self.operator}_backward")
        return function(*operands, self.shape, **self.arguments, **more)


def draw_sizes(rng, axes):
    """Mostly short, and sometimes past a few vectors."""
    longest = {1: 120, 2: 40, 3: 12}[axes]
    return tuple(rng.randint(1, rng.choice([4, longest, longest])) for _ in range(axes))


def draw_shape(rng):
    channels = rng.choice([1, 2, 3, 4, 7, 16, 19, 35])
    return (rng.randint(1, 3), channels, *draw_sizes(rng, rng.randint(1, 3)))


def draw_window(rng, sizes, dilations):
    kernel = tuple(
        rng.randint(1, min((size - 1) // dilation + 1, rng.choice([3, 3, 13, size])))
        for size, dilation in zip(sizes, dilations, strict=True)
    )
    return {
        "kernel_size": kernel,
        "stride": rng.choice([kernel, tuple(rng.randint(1, 3) for _ in sizes)]),
        "padding": tuple(rng.randint(0, side // 2) for side in kernel),
        "ceil_mode": rng.random() < 0.5,
    }


def draw_avg_pool(rng, dtype):
    shape = draw_shape(rng)
    window = draw_window(rng, shape[2:], [1] * len(shape[2:]))
    divisors = {
        "count_include_pad": rng.random() < 0.5,
        "divisor_override": rng.choice([None, None, 3, -5]),
    }

    def reference(x):
        if x.ndim > 3:
            return getattr(F, f"avg_pool{x.ndim - 2}d")(x, **window, **divisors)
        # PyTorch has no divisor in 1-D.
        row = {"kernel_size": 1, "stride": 1, "padding": 0}
        flat = window | {name: (value, *window[name]) for name, value in row.items()}
        return F.avg_pool2d(x.unsqueeze(2), **flat, **divisors).squeeze(2)

    return RandomCall("avg_pool", shape, window | divisors, reference, lambda x: reference(x).abs())


def draw_max_pool(rng, dtype):
    shape = draw_shape(rng)
    dilation = tuple(rng.choice([1, 1, 2, 3]) for _ in shape[2:])
    arguments = draw_window(rng, shape[2:], dilation) | {"dilation": dilation}
    function = getattr(F, f"max_pool{len(shape) - 2}d")
    return RandomCall(
        "max_pool", shape, arguments, partial(function, **arguments, return_indices=True)
    )


def draw_adaptive(operator, rng, dtype):
    shape = draw_shape(rng)
    arguments = {"output_size": draw_sizes(rng, len(shape) - 2)}
    indices = {"return_indices": True} if "max" in operator else {}
    reference = partial(getattr(F, f"{operator}{len(shape) - 2}d"), **arguments, **indices)
    return RandomCall(operator, shape, arguments, reference, reference)


def axis_matrix(length, dtype, mode, size=None, scale_factor=None, **flags):
    """PyTorch's weights for one axis, as (input, output), read from its forward pass along W.

    That pass has every mode, and none of the faults of the others.
    """
    is_nearest = mode.startswith("nearest")
    working = torch.float64 if dtype == torch.float64 and not is_nearest else torch.float32
    rows = torch.eye(length, dtype=working)[:, None, None]
    target = {"size": (1, size)} if size else {"scale_factor": (1, scale_factor)}
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    return F.interpolate(rows, mode=mode, **target, **flags)[:, 0, 0].double()


def apply_matrices(matrices, x):
    for matrix in matrices:
        x = x.movedim(2, -1) @ matrix
    return x


def draw_factor(rng, size, wanted):
    """PyTorch's nearest ignores a factor that keeps or doubles the size, unless it is 1 or 2."""
    factor = rng.choice([0.5, 2, (wanted + rng.random()) / size])
    output = math.floor(size * factor)
    return 1 if output in (0, size) or output > 127 else 2 if output == 2 * size else factor


def draw_interpolate(mode, rng, dtype, antialias=False):
    shape = draw_shape(rng)
    name, values = "size", draw_sizes(rng, len(shape) - 2)
    flags = {"antialias": antialias}
    if rng.random() < 0.4:
        name, values = "scale_factor", tuple(map(partial(draw_factor, rng), shape[2:], values))
        flags["recompute_scale_factor"] = rng.random() < 0.3
    if mode in ("linear", "cubic"):
        flags["align_corners"] = rng.random() < 0.4
    matrices = [
        axis_matrix(length, dtype, mode, **{name: value}, **flags)
        for length, value in zip(shape[2:], values, strict=True)
    ]
    # PyTorch evaluates a filter in float32, so even its small weights err by a part of the largest.
    envelopes = [(matrix != 0) * matrix.abs().amax(0) for matrix in matrices]
    return RandomCall(
        "interpolate",
        shape,
        {name: values, "mode": mode, **flags},
        partial(apply_matrices, matrices),
        partial(apply_matrices, envelopes),
    )


WEIGHTED_SUMS = {
    "avg_pool": draw_avg_pool,
    "adaptive_avg_pool": partial(draw_adaptive, "adaptive_avg_pool"),
    **{
        mode: partial(draw_interpolate, mode)
        for mode in ("nearest", "nearest-exact", "linear", "cubic", "area")
    },
    **{
        f"antialiased {mode}": partial(draw_interpolate, mode, antialias=True)
        for mode in ("linear", "cubic", "lanczos")
    },
}
MAXIMA = {
    "max_pool": draw_max_pool,
    "adaptive_max_pool": partial(draw_adaptive, "adaptive_max_pool"),
}


def random_calls(kind, dtype, count):
    """Also seeds PyTorch, for the data."""
    rng = random.Random(f"{kind} {dtype}")
    torch.manual_seed(rng.getrandbits(32))
    return [(WEIGHTED_SUMS | MAXIMA)[kind](rng, dtype) for _ in range(count)]


def assert_within(actual, expected, magnitude, note, accuracy=2e-6):
    """The promised accuracy, relative to the terms' magnitudes, and one rounding."""
    assert actual.shape == expected.shape, note
    accuracy = 1e-12 if actual.dtype == torch.float64 else accuracy
    smallest = torch.finfo(actual.dtype).smallest_normal
    allowed = accuracy * magnitude + ROUNDING[actual.dtype] * expected.abs().clamp(min=smallest)
    excess = (actual.double() - expected).abs() - allowed
    assert (excess <= 0).all(), f"{note}: {excess.max():.3g} too far"
