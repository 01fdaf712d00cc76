"""What runs in the place of a convolution that reads resized tensors.

A convolution is a sum over its input channels, so it splits as its operand does:

    conv(cat([resize(a), b]), weight) = interpolate_conv(a, a's columns) + conv(b, b's columns)
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tilefold import _core
from tilefold import _torch_private as private
from tilefold._tracing import is_watched
from tilefold.torch import _formats, _sizes
from tilefold.torch._fusion import prices, resizes
from tilefold.torch._fusion.pending import Part, Pending
from tilefold.torch._operators import autograd, conv_gradients, interpolate_conv
from tilefold.torch._rules import DeclinedError
from tilefold.torch._sizes import Options

#: From a tensor, a weight and a bias.
Product = Callable[[Tensor, Tensor, Tensor | None], Tensor]


class _Fold(NamedTuple):
    name: str
    #: Takes the resize's input.
    run: Product


#: For one part: its fold, or why it has none, or None if it has no resize.
Outcome = _Fold | str | None


def convolve(pending: Pending, weight: Tensor, bias: Tensor | None, geometry: Options) -> Tensor:
    """`geometry` has the convolution's keywords."""
    channels_last = _gives_channels_last(pending, weight, geometry)
    product: Product = partial(_convolved, **geometry)
    result = _folded(pending, weight, bias, geometry, channels_last, product)
    if result is None:
        result = product(_operand(pending, weight, bias), weight, bias)
    return result if pending.batched else result[0]


def linear(pending: Pending, weight: Tensor, bias: Tensor | None, flattened: bool) -> Tensor:
    """A linear layer over the channels, which is a convolution with a kernel of 1."""
    kernel = weight[(..., *[None] * (len(pending.shape) - 2))]
    # On a GPU a convolution may round its operands to TF32, where a linear layer would not.
    product = _convolved if pending.parts[0].on_cpu else _multiplied
    geometry = {"padding": 0, "dilation": 1, "groups": 1}
    result = _folded(pending, kernel, bias, geometry, True, product)
    x = _operand(pending, weight, bias) if result is None else result
    x = (x.flatten(2) if flattened else x).movedim(1, -1)
    return functional.linear(x, weight, bias) if result is None else x


def _operand(pending: Pending, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The whole of it. Only a lone part without a resize would not be a new tensor."""
    first, *others = pending.parts
    if first.resize is None and not others:
        pending = pending.holding(first.to_save(weight, bias))
    return pending.computed()


def _folded(
    pending: Pending,
    weight: Tensor,
    bias: Tensor | None,
    geometry: Options,
    channels_last: bool,
    product: Product,
) -> Tensor | None:
    """None if no part folds."""
    weight, bias = autograd.autocast(weight, bias)
    # Inductor runs every convolution of images channels-last, whatever the model's format.
    working_format = channels_last or (weight.ndim == 4 and is_watched(by=("tracer",)))
    widths = [part.x.shape[1] for part in pending.parts]
    fits = sum(widths) == weight.shape[1] * geometry["groups"]
    if not fits or (bias is not None and bias.shape != weight.shape[:1]):
        return None  # PyTorch raises its own error.
    all_columns = weight.split(widths, 1) if len(widths) > 1 else [weight]
    parts = list(map(_without_idle_resize, pending.parts))
    if parts[0].on_cpu:
        outcomes = [
            _attempt(_fold_on_cpu, part, columns, geometry, working_format)
            for part, columns in zip(parts, all_columns, strict=True)
        ]
    else:
        outcomes = _folds_on_gpu(parts, all_columns, geometry, working_format, product)
    folds, plain, plain_columns = [], [], []
    for part, columns, outcome in zip(parts, all_columns, outcomes, strict=True):
        if isinstance(outcome, _Fold):
            part.note(True, outcome.name)
            low = _formats.in_format(autograd.autocast(part.x)[0], working_format)
            low = part.to_save(weight, bias) if low is part.x else low
            folds.append(partial(outcome.run, _formats.in_format(low, working_format), columns))
            continue
        if outcome is not None:
            part.note(False, outcome)
        plain.append(part)
        plain_columns.append(columns)
    if not folds:
        return None

    terms: list[Callable[[Tensor | None], Tensor]] = [*folds]
    if plain:
        x = _operand(Pending(plain, channels_last and weight.ndim > 3), weight, bias)
        # The first term is added to in place, which in a view costs the backward pass a copy.
        place = len(terms) if product is _multiplied else 0
        terms.insert(place, partial(product, x, _joined(plain_columns)))
    total = terms[0](bias)
    for term in terms[1:]:
        total = _added(total, term(None))
    return _formats.in_format(total.to(weight.dtype), channels_last)


def _without_idle_resize(part: Part) -> Part:
    is_idle = part.resize and part.resize.get("size") and part.lengths == list(part.x.shape[2:])
    return replace(part, resize=None) if is_idle else part


def _convolved(x: Tensor, weight: Tensor, bias: Tensor | None, **geometry: Any) -> Tensor:
    result: Tensor = getattr(functional, f"conv{weight.ndim - 2}d")(x, weight, bias, **geometry)
    return result


def _multiplied(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return functional.linear(x.movedim(1, -1), weight.flatten(1), bias).movedim(-1, 1)


def _gives_channels_last(pending: Pending, weight: Tensor, geometry: Options) -> bool:
    """PyTorch's rule. It convolves a signal as an image of one row."""
    wanted = (pending.channels_last and pending.batched) or _formats.suggests_channels_last(
        weight.unsqueeze(2) if weight.ndim == 3 else weight
    )
    if not wanted or weight.ndim < 5 or not weight.is_cpu:
        return wanted
    # Of the libraries that it has for volumes, only oneDNN keeps that format.
    x = weight.new_empty((), dtype=autograd.autocast_type(weight)).expand(
        _sizes.example_of(pending.shape)
    )
    dilation = _sizes.for_each_axis(geometry["dilation"], 3)
    padding = [size * step for size, step in zip(weight.shape[2:], dilation, strict=True)]
    arguments = ([1] * 3, padding, dilation, False, [0] * 3, geometry["groups"])
    backend = private.convolution_backend(x, x.new_empty(()).expand(weight.shape), None, *arguments)
    return bool(backend.name == "Mkldnn")


def _attempt(fold: Callable[..., _Fold], part: Part, weight: Tensor, *rest: Any) -> Outcome:
    if part.resize is None:
        return None
    if autograd.autocast_type(part.x) != weight.dtype:
        return "the resize has another type than the convolution"
    try:
        return fold(part, weight, *rest)
    except DeclinedError as error:
        return str(error)


def _options(part: Part, geometry: Options) -> Options:
    """Those of `interpolate_conv`. Raises if it would differ from PyTorch."""
    options, axes = part.options(), part.x.ndim - 2
    padding = 0 if geometry["padding"] == "valid" else geometry["padding"]
    options["padding"] = padding if padding == "same" else _sizes.for_each_axis(padding, axes)
    options["dilation"] = _sizes.for_each_axis(geometry["dilation"], axes)
    options["groups"] = geometry["groups"]
    return {name: options.get(name) for name in _core.OPTIONS[interpolate_conv.NAME]}


def _fold_on_cpu(part: Part, weight: Tensor, geometry: Options, channels_last: bool) -> _Fold:
    options = _options(part, geometry)
    if reason := interpolate_conv.why_not_folded(options, part.x.shape, weight, channels_last):
        raise DeclinedError(reason)
    return _Fold("folded", partial(interpolate_conv.fastest, options))


def _folds_on_gpu(
    parts: Sequence[Part],
    all_columns: Sequence[Tensor],
    geometry: Options,
    channels_last: bool,
    product: Product,
) -> list[Outcome]:
    """Or on any other device. Its parts are priced together, since they share a concatenation."""
    weight, padding = all_columns[0], geometry["padding"]
    taps = math.prod(_sizes.example_of(weight.shape[2:]))
    moves = taps == 1 and (isinstance(padding, str) or not any(_sizes.per_axis(padding, 1)))
    how = (_move, product) if moves else (_fold_on_gpu, geometry, channels_last)
    outcomes = [
        _attempt(how[0], part, columns, *how[1:])
        for part, columns in zip(parts, all_columns, strict=True)
    ]
    batch, outputs, groups, lengths = _sizes.example_of(
        [parts[0].x.shape[0], weight.shape[0], geometry["groups"], parts[0].lengths]
    )
    itemsize = weight.element_size()
    layer = prices.Layer(batch * math.prod(lengths), outputs, taps, groups, itemsize, moves)
    operands = tuple(
        prices.Operand(
            channels=_sizes.example_of(part.x.shape[1]),
            positions=batch * math.prod(_sizes.example_of(part.x.shape[2:])),
            itemsize=part.x.element_size(),
            resized_itemsize=None if part.resize is None else part.dtype.itemsize,
            folded_itemsize=itemsize if part.cuda else part.dtype.itemsize,
            can_fold=isinstance(outcome, _Fold),
        )
        for part, outcome in zip(parts, outcomes, strict=True)
    )
    chosen, reason = prices.choose(layer, operands)
    return [
        reason if isinstance(outcome, _Fold) and index not in chosen else outcome
        for index, outcome in enumerate(outcomes)
    ]


def _move(part: Part, _weight: Tensor, product: Product) -> _Fold:
    """The weights of every resize add up to 1, so the bias may come before it too."""
    resizes.require_floats(part.x)

    def run(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        # tilefold sums in float32 whatever the type, so it need not widen as autocast does.
        return replace(part, x=product(x, weight, bias)).computed(widens=False)

    return _Fold("moved before the resize", run)


def _fold_on_gpu(part: Part, weight: Tensor, geometry: Options, channels_last: bool) -> _Fold:
    options = _options(part, geometry)
    resizes.gpu_template(
        conv_gradients.TAPS,
        {**options, "kernel_size": weight.shape[2:]},
        conv_gradients.shape_of_z(part.x, weight),
        weight.dtype,
        "channels_last" if channels_last else "channels_first",
    )
    return _Fold("folded", partial(interpolate_conv.by_pytorchs_product, options))


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors), 1)


def _added(total: Tensor, term: Tensor) -> Tensor:
    # Under `vmap`, only one of the two may be mapped.
    return total + term if is_watched(by=("transform",)) else total.add_(term)
