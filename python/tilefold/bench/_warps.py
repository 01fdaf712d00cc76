"""Benchmarks of the warps: the coordinates that they draw, and PyTorch's ways."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tilefold._notation import Call
from tilefold.bench._decisions import LABELS

_ANGLE, _SCALE = np.radians(20), 0.9
_GRID_MODES = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}
_PADDINGS = {"constant": "zeros", "edge": "border", "reflect": "reflection", "mirror": "reflection"}


def _turn(call: Call, size: tuple[int, ...]) -> Any:
    """Around the centres, in the plane of each two adjacent axes."""
    axes = len(size)
    lengths = np.array(call.shape[-axes:])
    linear = np.eye(axes) * _SCALE
    cosine, sine = np.cos(_ANGLE), np.sin(_ANGLE)
    for axis in range(axes - 1):
        linear[axis : axis + 2] = [[cosine, -sine], [sine, cosine]] @ linear[axis : axis + 2]
    linear *= lengths[:, None] / size
    return np.c_[linear, (lengths - 1 - linear @ (np.array(size) - 1)) / 2]


def _grid(call: Call, size: tuple[int, ...], align_corners: bool) -> Any:
    matrix, lengths = _turn(call, size), np.array(call.shape[-len(size) :])
    points = np.moveaxis(np.indices(size), 0, -1) @ matrix[:, :-1].T + matrix[:, -1]
    grid = (2 * points + 1 - lengths) / np.maximum(lengths - align_corners, 1)
    return np.broadcast_to(grid[..., ::-1], (*call.shape[: -len(size) - 1], *grid.shape))


def draw(call: Call, size: tuple[int, ...], dtype: Any) -> dict[str, Any]:
    """The call's grid, or its matrix and perhaps a displacement. `size` is the result's."""
    options, axes = call.keywords(), len(size)
    if call.operator == "grid_sample":
        grid = _grid(call, size, options.get("align_corners", False))
        return {"grid": np.ascontiguousarray(grid, dtype)}
    matrix = _turn(call, size)
    if options.get("square_matrix"):
        matrix = np.r_[matrix, np.eye(axes + 1)[-1:]]
    batch = call.shape[:1]
    operands = {
        "matrix": np.tile(matrix, (*batch, 1, 1)) if options.get("batched_matrix") else matrix
    }
    if entries := options.get("displacement_size"):
        shape = (*batch * options.get("batched_displacement", False), axes, *entries)
        field = np.random.default_rng(0).uniform(-2, 2, shape)
        operands["displacement"] = field.astype(options.get("displacement_dtype", "float32"))
    return operands


def torch_runner(
    call: Call, convert: Callable[[Any], Any], x: Any, grad: Any, coordinates: dict[str, Any]
) -> Callable[[], Any] | None:
    """By `grid_sample`, whose grid is made before the timing."""
    import torch
    from torch.nn import functional

    options, grid = call.keywords(), coordinates.get("grid")
    size = options.pop("size", call.shape[-call.spatial_axes :])
    if x.ndim != len(size) + 2:
        return None
    if call.operator == "grid_sample":
        options.setdefault("align_corners", False)
    else:
        mode = _GRID_MODES.get(options.get("mode", "linear").removeprefix("bi").removeprefix("tri"))
        if mode is None or options.get("fill") or "displacement_size" in options:
            return None
        border = options.get("border", "constant")
        aligned = border != "reflect"
        options = {"mode": mode, "padding_mode": _PADDINGS[border], "align_corners": aligned}
        grid = np.ascontiguousarray(
            _grid(call, size, aligned), x.dtype if "float" in call.dtype else "f4"
        )
    x, grid = convert(x), convert(grid)
    sample: Any = partial(functional.grid_sample, grid=grid, **options)
    if call.operator == "warp_labels":
        return lambda: torch.stack(
            [sample((x == one).float()) for one in range(LABELS)], -1
        ).argmax(-1)
    if grad is None:
        return partial(sample, x) if x.is_floating_point() else lambda: sample(x.float())
    leaves = [
        x.requires_grad_(),
        *([grid.requires_grad_()] if call.operator == "grid_sample" else []),
    ]
    return partial(torch.autograd.grad, sample(x), leaves, convert(grad), retain_graph=True)
