"""Which parts of a convolution's input to fold on a GPU, by bytes and multiply-adds.

Each step of either way is one kernel, which takes as long as its bytes or its products, whichever
is the longer. A fold saves the wide resized tensor, its concatenation and the products at the high
resolution, but each folded part adds a tensor of the result's size. So it pays where the channels
fall, or where the kernel is large enough for the products to matter.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

# An H100's. A GPU that multiplies more slowly for its memory gains more from a fold.
_BYTES_PER_SECOND = 3e12
#: The tensor cores' multiply-adds, by an element's size. Convolutions take float32 as TF32.
_PRODUCTS_PER_SECOND = {2: 490e12, 4: 245e12, 8: 33e12}
_LAUNCH_SECONDS = 5e-6
# These prices know nothing of real kernels, so a small gain is not believed.
_LEAST_GAIN = 1.3


class Layer(NamedTuple):
    #: Of the resized tensor, with its batch.
    positions: int
    outputs: int
    taps: int
    groups: int
    itemsize: int
    #: Whether folding only moves the product before the same resize.
    moves: bool


class Operand(NamedTuple):
    """One part of the layer's input, before any resize."""

    channels: int
    positions: int
    itemsize: int
    #: The type in which it is resized, if it is. Under autocast PyTorch does that in float32.
    resized_itemsize: int | None
    #: The same for its products, once it is folded.
    folded_itemsize: int
    can_fold: bool


class _Kernel(NamedTuple):
    bytes: int
    products: int = 0


class _Price(NamedTuple):
    seconds: float
    bytes: int
    products: int


@functools.lru_cache(maxsize=1024)
def choose(layer: Layer, operands: tuple[Operand, ...]) -> tuple[Sequence[int], str]:
    """The indices of the parts to fold, and the reason for leaving the others."""

    def saving(index: int) -> int:
        return operands[index].channels * (layer.positions - operands[index].positions)

    def pays(price: _Price) -> bool:
        if layer.moves:
            return price.bytes < plain.bytes and price.products < plain.products
        return plain.seconds >= _LEAST_GAIN * price.seconds

    able = [index for index, operand in enumerate(operands) if operand.can_fold]
    able.sort(key=saving, reverse=True)
    plain = _price(layer, operands, ())
    offers = [(_price(layer, operands, able[: n + 1]), able[: n + 1]) for n in range(len(able))]
    if paying := [(price, chosen) for price, chosen in offers if pays(price)]:
        _, chosen = min(paying)
        return chosen, "the layer is cheaper with this part resized first"
    if layer.moves:
        return (), "moving the layer would not save both bytes and multiply-adds"
    return (), f"folding does not promise {_LEAST_GAIN}x on a GPU"


def _price(layer: Layer, operands: Sequence[Operand], folded: Sequence[int]) -> _Price:
    rest = [operand for index, operand in enumerate(operands) if index not in folded]
    kernels = list(_plain(layer, rest)) if rest else []
    sum_itemsize = layer.itemsize if rest else None
    results = layer.positions * layer.outputs
    for operand in (operands[index] for index in folded):
        itemsize = operand.folded_itemsize
        kernels += _fold(layer, operand)
        if sum_itemsize:
            kernels.append(_Kernel(results * (itemsize + 2 * sum_itemsize)))
        elif not layer.moves:
            kernels.append(_Kernel(2 * results * itemsize))  # The bias.
        sum_itemsize = sum_itemsize or itemsize
    kernels += _cast(results, sum_itemsize or layer.itemsize, layer.itemsize)
    rate = _PRODUCTS_PER_SECOND.get(layer.itemsize, _PRODUCTS_PER_SECOND[2])
    seconds = sum(
        _LAUNCH_SECONDS + max(one.bytes / _BYTES_PER_SECOND, one.products / rate) for one in kernels
    )
    return _Price(seconds, sum(one.bytes for one in kernels), sum(one.products for one in kernels))


def _plain(layer: Layer, operands: Sequence[Operand]) -> Iterator[_Kernel]:
    itemsizes = [one.resized_itemsize or one.itemsize for one in operands]
    for one in operands:
        if one.resized_itemsize:
            yield from _cast(one.channels * one.positions, one.itemsize, one.resized_itemsize)
            yield _Kernel(one.channels * (one.positions + layer.positions) * one.resized_itemsize)
    channels = sum(one.channels for one in operands)
    if len(operands) > 1:
        read = sum(one.channels * size for one, size in zip(operands, itemsizes, strict=True))
        yield _Kernel(layer.positions * (read + channels * max(itemsizes)))
    yield from _cast(layer.positions * channels, max(itemsizes), layer.itemsize)
    yield _product(layer, layer.positions, channels, layer.outputs)


def _fold(layer: Layer, operand: Operand) -> Iterator[_Kernel]:
    written, itemsize = layer.outputs * layer.taps, operand.folded_itemsize
    yield from _cast(operand.positions * operand.channels, operand.itemsize, layer.itemsize)
    yield _product(layer, operand.positions, operand.channels, written)
    yield from _cast(operand.positions * written, layer.itemsize, itemsize)
    yield _Kernel((operand.positions * written + layer.positions * layer.outputs) * itemsize)


def _product(layer: Layer, positions: int, read: int, written: int) -> _Kernel:
    products = positions * read * layer.outputs * layer.taps // layer.groups
    return _Kernel(positions * (read + written) * layer.itemsize, products)


def _cast(elements: int, before: int, after: int) -> list[_Kernel]:
    return [] if before == after else [_Kernel(elements * (before + after))]
