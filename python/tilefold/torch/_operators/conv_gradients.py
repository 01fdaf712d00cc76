"""The gradients of `interpolate_conv` for its input and its weight.

Folded, they are the transposed map, which gives the gradient of `z` (see interpolate_conv.py), and
then two products at the low resolution. In the plain order they are PyTorch's gradients of a
convolution, and the transposed resize. Either intermediate array is made in slabs.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tilefold import _core
from tilefold._arguments import dtype_name
from tilefold._tracing import is_watched
from tilefold.torch import _formats, _sizes
from tilefold.torch._operators import autograd, conv_transpose
from tilefold.torch._sizes import Options

Gradients = tuple[Tensor | None, Tensor | None]

TAPS = "interpolate_taps"

# Of an intermediate array. The products copy it once, which makes the promised 8 MiB.
_SLAB_BYTES_PER_THREAD = 4 << 20
# Writing an element of `z` and reading it back takes as long as its products with so many channels.
_CHANNELS_PER_PASS = 16
# What the vector templates of transposed convolution add up for one result.
_MOST_TERMS = 2**16
_POINTWISE = _core.operator("conv_transpose").arguments


def gradients(
    grad: Tensor, x: Tensor, weight: Tensor, options: Options, wanted: Sequence[bool]
) -> Gradients:
    if not any(wanted):
        return None, None
    # Slabs are cut by sizes that a tracer may keep symbolic, and are written past autograd.
    watched = is_watched(grad, x, weight, by=("mode", "transform", "subclass"))
    whole = watched or torch.is_grad_enabled() or not grad.numel()
    if not _folding_pays(grad, x, weight):
        return (_plain if whole else _plain_in_slabs)(grad, x, weight, options, wanted)
    options = {**options, "kernel_size": tuple(weight.shape[2:])}
    if not whole:
        return _folded_in_slabs(grad, x, weight, options, wanted)
    of_z = autograd.backward(TAPS, options, grad, None, shape_of_z(x, weight))
    return _products(of_z, x, weight, options["groups"], wanted)


def _folding_pays(grad: Tensor, x: Tensor, weight: Tensor) -> bool:
    high, low = (math.prod(_sizes.example_of(tensor.shape[2:])) for tensor in (grad, x))
    channels = _sizes.example_of(weight.shape[1])
    return bool(
        _sizes.example_of(x.shape[0]) and high * channels > low * (channels + _CHANNELS_PER_PASS)
    )


def shape_of_z(x: Tensor, weight: Tensor) -> list[int]:
    lengths = (length * taps for length, taps in zip(x.shape[2:], weight.shape[2:], strict=True))
    return [x.shape[0], weight.shape[0], *lengths]


def _products(
    of_z: Tensor, x: Tensor, weight: Tensor, groups: int, wanted: Sequence[bool]
) -> Gradients:
    """For each group, `of_z` becomes a matrix: positions by pairs of an output channel and a tap.

    That takes a copy, in the order which moves its elements least.
    """
    (batch, _, *lengths), (_, inputs, *kernel) = x.shape, weight.shape
    axes, count = len(lengths), math.prod((batch, *lengths))
    channels_last = _formats.layout_of(of_z) == "channels_last"
    of_z = of_z.reshape(batch, groups, -1, *itertools.chain(*zip(lengths, kernel, strict=True)))
    positions, taps = range(3, 3 + 2 * axes, 2), range(4, 4 + 2 * axes, 2)
    # (groups, outputs, kernel..., inputs)
    spread = weight.reshape(groups, -1, inputs, *kernel).movedim(2, -1)
    if channels_last:
        of_z = of_z.permute(1, 0, *positions, *taps, 2).reshape(groups, count, -1)
        spread = spread.movedim(1, -2)
    else:
        of_z = of_z.permute(1, 2, *taps, 0, *positions).reshape(groups, -1, count).transpose(1, 2)

    of_x = of_weight = None
    if wanted[0]:
        of_x = _multiply(of_z, spread.reshape(groups, -1, inputs))
        of_x = of_x.transpose(0, 1).reshape(batch, *lengths, -1).movedim(-1, 1)
    if wanted[1]:
        if _formats.layout_of(x) == "channels_last":
            pixels = x.movedim(1, -1).reshape(count, groups, inputs).transpose(0, 1)
        else:
            pixels = x.transpose(0, 1).reshape(groups, inputs, count).transpose(1, 2)
        of_weight = _multiply(of_z.transpose(1, 2), pixels).reshape(spread.shape)
        of_weight = of_weight.movedim(-2, 1) if channels_last else of_weight
        of_weight = of_weight.movedim(-1, 2).reshape(weight.shape)
    return of_x, of_weight


def _multiply(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, as a transposed convolution with a kernel of 1 where that is the faster."""
    groups, rows, terms = _sizes.example_of(left.shape)
    # The convolution deals out results, never the terms of one, so each thread needs enough.
    enough = rows * _sizes.example_of(right.shape[2]) >= 2048 * torch.get_num_threads()
    if groups > 1 or left.dtype != torch.float32 or terms > _MOST_TERMS or not enough:
        return left @ right
    operands = left.transpose(1, 2), right.permute(1, 2, 0)
    product: Tensor = autograd.convolve("conv_transpose", _POINTWISE, *operands, None)
    return product.transpose(1, 2)


def _slab_products(
    of_z: Tensor, x: Tensor, weight: Tensor, groups: int, wanted: Sequence[bool]
) -> Gradients:
    """`z` is a transposed convolution of `x`, whose gradients read `of_z` where it lies."""
    if groups == 1:
        of_weight = torch.empty_like(weight) if wanted[1] else None
        out = None, None if of_weight is None else of_weight.transpose(0, 1), None
        options = {"stride": tuple(weight.shape[2:]), "groups": 1}
        operands = of_z, x, weight.transpose(0, 1)
        if parts := conv_transpose.by_tilefold(*operands, options, (*wanted, False), out):
            return parts[0], of_weight
    return _products(of_z, x, weight, groups, wanted)


def _folded_in_slabs(
    grad: Tensor, x: Tensor, weight: Tensor, options: Options, wanted: Sequence[bool]
) -> Gradients:
    """A slab is a box of the positions of `x`, so it gives its part of that gradient whole."""
    kernel, (_, *z_shape) = options["kernel_size"], shape_of_z(x, weight)
    taps = _core.operator(TAPS, *(options[name] for name in _core.OPTIONS[TAPS]))
    position_bytes = max(len(weight) * math.prod(kernel), x.shape[1]) * x.element_size()
    boxes, layout = list(_boxes([len(x), *x.shape[2:]], position_bytes)), _formats.layout_of(grad)
    of_x = torch.empty_like(x) if wanted[0] and len(boxes) > 1 else None
    of_weight = None
    for samples, *box in boxes:
        region = [
            (run.start * size, run.stop * size) for run, size in zip(box, kernel, strict=True)
        ]
        shape = (samples.stop - samples.start, *z_shape)
        plan = _core.Plan(taps, shape, dtype_name(x.dtype), layout, True, output_region=region)
        part = grad[(samples, slice(None), *itertools.starmap(slice, plan.input_region))]
        of_z = plan.run(part, layout=layout, below_autograd=True)
        place = (samples, slice(None), *box)
        parts: Any = _slab_products(of_z, x[place], weight, options["groups"], wanted)
        if len(boxes) == 1:
            return parts[0], parts[1]
        if of_x is not None:
            of_x[place] = parts[0]
        of_weight = parts[1] if of_weight is None else of_weight.add_(parts[1])
    return of_x, of_weight


def _plain(
    grad: Tensor, x: Tensor, weight: Tensor, options: Options, wanted: Sequence[bool]
) -> Gradients:
    resize = _sizes.resize_within(options)
    resized = autograd.resample("interpolate", resize, x)
    lengths = resized.shape[2:]
    windows = _sizes.sliding_windows(options, lengths, weight.shape[2:])
    _, stride, dilation, _, padding, after, _ = zip(*windows, strict=True)
    none, uneven = (0,) * len(windows), padding != after
    if uneven:
        resized, padding = functional.pad(resized, _sizes.amounts_of(windows)), none
    geometry = (stride, padding, dilation, False, none, options["groups"])
    of_x, of_weight, _ = torch.ops.aten.convolution_backward(
        grad, resized, weight, None, *geometry, [*wanted, False]
    )
    if not wanted[0]:
        return None, of_weight
    for axis, window in enumerate(windows if uneven else ()):
        of_x = of_x.narrow(2 + axis, window.before, lengths[axis])
    return autograd.backward("interpolate", resize, of_x, None, x.shape), of_weight


def _plain_in_slabs(
    grad: Tensor, x: Tensor, weight: Tensor, options: Options, wanted: Sequence[bool]
) -> Gradients:
    """A slab is some samples, or some of one sample's input channels: whole groups, if any."""
    groups, whole = options["groups"], slice(None)
    units = groups if groups > 1 else x.shape[1]
    outputs, inputs = len(weight) // groups, x.shape[1] // units
    unit_bytes = inputs * math.prod(grad.shape[2:]) * x.element_size()
    # Narrower slabs would leave lanes of PyTorch's vectors empty.
    slabs = list(_boxes([len(x), units], unit_bytes, least=-(-16 // inputs)))
    if len(slabs) == 1:
        return _plain(grad, x, weight, options, wanted)
    of_x = torch.empty_like(x) if wanted[0] else None
    of_weight = torch.zeros_like(weight) if wanted[1] else None
    for samples, run in slabs:
        channels = slice(run.start * inputs, run.stop * inputs)
        rows, columns = whole, channels
        if groups > 1:
            rows, columns = slice(run.start * outputs, run.stop * outputs), whole
            options = {**options, "groups": run.stop - run.start}
        operands = grad[samples, rows], x[samples, channels], weight[rows, columns]
        parts: Any = _plain(*operands, options, wanted)
        if of_x is not None:
            of_x[samples, channels] = parts[0]
        if of_weight is not None:
            of_weight[rows, columns].add_(parts[1])
    return of_x, of_weight


def _boxes(lengths: Sequence[int], item_bytes: int, least: int = 1) -> Iterator[tuple[slice, ...]]:
    """Cuts an array into slabs of about equal size, along its first axes first."""
    room = max(_SLAB_BYTES_PER_THREAD * torch.get_num_threads() // item_bytes, least)
    cuts = []
    for length in reversed(lengths):
        runs = -(-length // max(room, 1))
        cuts.append([slice(length * n // runs, length * (n + 1) // runs) for n in range(runs)])
        room //= length
    return itertools.product(*reversed(cuts))
