"""The ways to take a product of one resized part, and what each costs.

A resize mixes positions and a convolution's tap mixes channels, so either can go first. No form
multiplies a value by a 0 of its own making, which would carry NaN and infinity to other outputs.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from tilefold.onnx._graph import Replacement, attributes
from tilefold.onnx._patterns import Part, Product
from tilefold.onnx._resizes import Resize
from tilefold.onnx._shapes import Array

PRODUCT_FIRST, TRANSPOSED, TAPS_FIRST = "product first", "transposed convolution", "taps first"

# Prices in multiply-adds of a large convolution, for the CPU kernels of ONNX Runtime and OpenVINO.
# Each is that of the runtime in which it tells most against folding.
RESIZED = 15  # An element that a resize writes.
# What ONNX Runtime adds to that outside its fast kernel, and in its slowest ones.
PLAIN_RESIZE, SLOW_RESIZE = 250, 10_000
MOVED = 25  # An element that is added, or written and read again.
JOINED = 8  # An element that Concat copies.
SCATTERED = 60  # A product of a transposed convolution, added to its place.
NODE = 200_000  # Starting a node on several threads.

_CHANNEL_BLOCK = 16


@dataclass(frozen=True)
class Form:
    name: str
    resize: Resize
    weight: Array  # The part's share of the product's.
    multiply_adds: int
    overhead: float


def forms(product: Product, part: Part, resize: Resize) -> Iterator[Form]:
    weight = product.weight[:, part.channels.start : part.channels.stop]
    outputs, inputs, *kernel = weight.shape
    low_pixels = math.prod(resize.before) // inputs

    def resizing(channels: int) -> int:
        """A slow kernel counts only for the channels that it resizes beyond the original's."""
        is_fast = resize.is_fast and inputs % 4 == 0
        extra = 0 if is_fast else SLOW_RESIZE if resize.is_slow else PLAIN_RESIZE
        price = RESIZED * channels + extra * max(channels - inputs * part.is_private, 0)
        return int(price * math.prod(resize.after) // inputs)

    if not any(product.reaches + product.crops):
        overhead = resizing(outputs) + NODE
        yield Form(PRODUCT_FIRST, resize, weight, low_pixels * weight.size, overhead)
        return
    # Only volumes need this form: on signals and images, taps first is as fast.
    if len(resize.repeats) > 2 and min(product.crops) >= 0:
        # Taps that lie further apart than a pixel's copies would leave zeros in the merged kernel.
        gaps = zip(kernel, product.dilations, resize.repeats, strict=True)
        if all(size == 1 or step <= copies for size, step, copies in gaps):
            products = low_pixels * outputs * int(np.add(resize.repeats, product.reaches).prod())
            yield Form(TRANSPOSED, resize, weight, products * inputs, SCATTERED * products)
    taps, channels = math.prod(kernel), _tap_channels(product)
    canvas = resize.after[0] * channels * int(np.add(resize.after[2:], product.reaches).prod())
    overhead = resizing(taps * channels) + (taps + 2) * (MOVED * canvas + 3 * NODE)
    yield Form(TAPS_FIRST, resize, weight, low_pixels * taps * channels * inputs, overhead)


def _tap_channels(product: Product) -> int:
    """Depthwise convolutions of images are fast only on whole blocks of channels."""
    outputs = len(product.weight)
    return outputs + -outputs % _CHANNEL_BLOCK if product.weight.ndim == 4 else outputs


def build(
    product: Product, chosen: Sequence[Form], new: Replacement, bias: ir.Value | None
) -> ir.Value:
    """Adds the nodes for the sum of the forms and the bias."""
    terms = []
    for form in chosen:
        if form.name == TRANSPOSED:
            terms.append(_transposed_convolution(product, form, new, bias))
            bias = None
        elif form.name == PRODUCT_FIRST:
            # A resize's weights add up to 1, so a finite bias can go first as well.
            values = new.graph.constant(bias) if bias else None
            early = bias if values is not None and np.isfinite(values).all() else None
            bias = None if early else bias
            low = multiply(product, new, form.resize.source, form.weight, early)
            terms.append(form.resize.for_channels(new, len(form.weight))(low))
    if by_taps := [form for form in chosen if form.name == TAPS_FIRST]:
        terms.append(_taps_first(product, by_taps, new))
    if bias:
        terms.append(new.add("Reshape", bias, [-1, *[1] * len(product.dilations)]))
    return functools.reduce(functools.partial(new.add, "Add"), terms)


def multiply(
    product: Product, new: Replacement, source: ir.Value, weight: Array, bias: ir.Value | None
) -> ir.Value:
    """Adds the product as it was, on some of its channels."""
    if product.channel_axis != 1:
        return new.add("MatMul", source, weight.reshape(weight.shape[:2]).T)
    options = {"kernel_shape": weight.shape[2:]} | attributes(product.node)
    return new.add("Conv", source, weight, bias, **options)


def _transposed_convolution(
    product: Product, form: Form, new: Replacement, bias: ir.Value | None
) -> ir.Value:
    """Taps that fall on copies of one pixel are added up: [a b c] on doubled pixels becomes
    [c, b+c, a+b, a] with a stride of 2."""
    merged, repeats = form.weight.astype(np.float64).swapaxes(0, 1), form.resize.repeats
    for size, step, copies in zip(merged.shape[2:], product.dilations, repeats, strict=True):
        covers = np.zeros((size, (size - 1) * step + copies))
        for tap in range(size):
            covers[size - 1 - tap, tap * step : tap * step + copies] = 1
        merged = np.tensordot(merged, covers, (2, 0))  # The new axis comes last.
    options = {"kernel_shape": merged.shape[2:], "strides": repeats, "pads": product.crops}
    merged = merged.astype(form.weight.dtype)
    return new.add("ConvTranspose", form.resize.source, merged, bias, **options)


def _taps_first(product: Product, chosen: Sequence[Form], new: Replacement) -> ir.Value:
    """Each tap's product is taken at the low resolution, resized, and added to a canvas at the
    tap's offset. For three taps with a padding of 1, whose resized products are a, b and c:

        tap 0    0    0    a0   a1   a2   a3
        tap 1    0    b0   b1   b2   b3   0
        tap 2    c0   c1   c2   c3   0    0
        output        y0   y1   y2   y3

    A depthwise Conv with a weight of 1 does the padding: unlike Pad, ONNX Runtime fuses it with the
    Add. Resizing one axis at a time would be less work, but that runtime's linear Resize gives the
    neighbours along the other axis a weight of 0, and so spreads NaN.
    """
    outputs, _, *kernel = product.weight.shape
    axes, channels = len(kernel), _tap_channels(product)
    point, crops = [1] * axes, np.reshape(product.crops, (2, axes))
    ones, canvas = new.store(np.ones([channels, 1, *point], product.weight.dtype)), None
    for form in chosen:
        resize = form.resize.for_channels(new, channels)
        weight = np.pad(form.weight, [(0, channels - outputs), *[(0, 0)] * (1 + axes)])
        for tap in np.ndindex(*kernel):
            matrix = weight[(..., *tap)].reshape(channels, -1, *point)
            term = resize(new.add("Conv", form.resize.source, matrix, kernel_shape=point))
            offsets = np.multiply(tap, product.dilations)
            pads = np.array([product.reaches - offsets, offsets]) - crops.clip(max=0)
            options = {"group": channels, "kernel_shape": point, "pads": pads.ravel().tolist()}
            term = new.add("Conv", term, ones, **options)
            canvas = new.add("Add", term, canvas) if canvas else term
    before, after = crops.clip(min=0).tolist()
    window = {
        "starts": [0, *before],
        "ends": [outputs, *(-crop or np.iinfo(np.int64).max for crop in after)],
        "axes": list(range(1, 2 + axes)),
    }
    if new.graph.opset < 10:
        return new.add("Slice", canvas, **window)
    return new.add("Slice", canvas, *window.values())
