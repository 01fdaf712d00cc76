"""A resized tensor that has not been computed, on its way from the resize to its one reader.

A rewritten graph keeps each step where the model had it, but calls this module's form of it. Where
a step meets anything that a reader could not fold, it runs PyTorch's calls after all.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tilefold import _core
from tilefold._tracing import is_watched
from tilefold.torch import _formats, _rules, _sizes
from tilefold.torch._operators import autograd
from tilefold.torch._report import Site, note_rewrite
from tilefold.torch._rules import DeclinedError
from tilefold.torch._sizes import Length, Options

_MODES = ("nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "area")


@dataclass(frozen=True)
class Part:
    """Some of the channels: a tensor with a batch axis, and perhaps a resize still to be done."""

    x: Tensor
    #: Whether `x` may be written to after the reader has run, when the gradient still needs it.
    shared: bool = False
    #: The keywords of `F.interpolate`.
    resize: Options | None = None
    site: Site = ("", "", 0)

    @property
    def lengths(self) -> list[Length]:
        return list(self.x.shape[2:]) if self.resize is None else lengths_of(self.x, self.resize)

    def note(self, made: bool, reason: str) -> None:
        note_rewrite(self.site, self.x, made, reason)

    def computed(self) -> Tensor:
        return self.x if self.resize is None else functional.interpolate(self.x, **self.resize)

    def to_save(self, *operands: Any) -> Tensor:
        """`x`, for a call that keeps it if `x` or one of `operands` needs a gradient."""
        unsafe = self.shared or self.x.is_inference()
        return _copy(self.x) if unsafe and autograd.needs_gradient(self.x, *operands) else self.x

    def options(self, *, antialias: bool = False) -> Options:
        """The resize as tilefold's whole jobs take it. Raises where they would differ or lose."""
        assert self.resize is not None
        if not self.x.is_cpu:
            raise DeclinedError("rewrites are priced only for the CPU")
        if not self.x.is_floating_point() or not self.x.numel():
            raise DeclinedError("the resize is of integers, or of an empty tensor")
        if self.resize.get("antialias") and not antialias:
            raise DeclinedError("the resize is antialiased")
        return options_of(self.x, self.resize)


def lengths_of(x: Tensor, resize: Options) -> list[Length]:
    return _sizes.output_size({"size": resize.get("size"), **_factors_of(x, resize)}, x.shape[2:])


def _factors_of(x: Tensor, resize: Options) -> Options:
    if (factors := resize.get("scale_factor")) is None:
        return {}
    return {"scale_factor": [float(factor) for factor in _sizes.per_axis(factors, x.ndim - 2)]}


def options_of(x: Tensor, resize: Options) -> Options:
    """The keywords of `F.interpolate` in tilefold's words. Raises where results would differ."""
    mode, lengths = resize.get("mode", "nearest"), lengths_of(x, resize)
    if mode not in _MODES and not resize.get("antialias"):
        raise DeclinedError(f"tilefold lacks the mode {mode!r}")
    factors = (
        {} if resize.get("recompute_scale_factor") or mode == "area" else _factors_of(x, resize)
    )
    options = {
        "mode": mode,
        "align_corners": bool(resize.get("align_corners")),
        "antialias": bool(resize.get("antialias")),
        **(factors or {"size": lengths}),
    }
    if reason := _rules.why_coordinates_differ(options, x.shape[2:], lengths, x.is_cuda):
        raise DeclinedError(reason)
    return options


def _copy(x: Tensor) -> Tensor:
    if not is_watched(x, by=("tracer",)):
        return x.clone()
    # Inductor would drop a clone, and keep the original for the backward pass.
    same = _core.operator("interpolate").arguments | {"size": list(x.shape[2:])}
    copy: Tensor = autograd.resample("interpolate", same, x)
    return copy


@dataclass(frozen=True)
class Pending:
    """The parts, joined along the channels."""

    parts: Sequence[Part]
    #: Of the tensor that PyTorch would have made.
    channels_last: bool
    batched: bool = True

    @property
    def shape(self) -> list[Length]:
        """With a batch axis."""
        first = self.parts[0]
        return [first.x.shape[0], sum(part.x.shape[1] for part in self.parts), *first.lengths]

    def computed(self, reason: str | None = None) -> Tensor:
        """With a batch axis. `reason` tells the report why nothing is folded."""
        for part in self.parts:
            if reason and part.resize is not None:
                part.note(False, reason)
        if len(self.parts) > 1:
            whole = torch.cat([part.computed() for part in self.parts], 1)
        else:
            whole = self.parts[0].computed()
        return _formats.in_format(whole, self.channels_last)

    def holding(self, x: Tensor) -> Pending:
        return replace(self, parts=[Part(x)])


def resize(site: Site, x: Tensor, keywords: Options, shared: bool, at_risk: bool) -> Pending:
    """`at_risk` says that `x` may be written to even before the reader runs."""
    pools_volume = keywords.get("mode") == "area" and x.ndim == 5
    part = Part(x, shared, keywords, site)
    pending = Pending([part], _formats.suggests_channels_last(x) and not pools_volume)
    # A rewrite saves at least writing and reading the resized tensor, which must pay for the copy.
    if at_risk or (shared and autograd.needs_gradient(x)):
        old, new = (math.prod(_sizes.example_of(one)) for one in (x.shape[2:], part.lengths))
        if old > new:
            reason = "the plan does not fold: a copy of the input costs more than the resize"
            return pending.holding(pending.computed(reason))
    return replace(pending, parts=[Part(_copy(x), False, keywords, site)]) if at_risk else pending


def join(operands: Sequence[tuple[Pending | Tensor, bool, bool]]) -> Pending:
    """`cat` over the channels. Each operand comes with `shared` and `at_risk`, as for `resize`."""
    batched = next(one.batched for one, _, _ in operands if isinstance(one, Pending))
    parts: list[Part] = []
    channels_last = batched
    for one, shared, at_risk in operands:
        if isinstance(one, Tensor):
            x = one if batched else one[None]
            part = Part(_copy(x) if at_risk else x, shared and not at_risk)
            one = Pending([part], _formats.suggests_channels_last(x))
        parts += one.parts
        channels_last = channels_last and one.channels_last
    pending = Pending(parts, channels_last, batched)
    # Autocast narrows each part as it would narrow the whole.
    types = {autograd.autocast_type(part.x) for part in parts}
    if len(types) > 1 or any(part.x.shape[1] == 0 for part in parts):
        return pending.holding(pending.computed("a part has another type, or no channels"))
    return pending


def pad(pending: Pending, keywords: Options) -> Pending:
    """Symbolic amounts often turn out to be 0."""
    if all(amount == 0 for amount in keywords["pad"]):
        return pending
    whole = pending.computed("the resized tensor is padded by a call of its own")
    return pending.holding(functional.pad(whole, **keywords))


def arrange(pending: Pending, memory_format: torch.memory_format) -> Pending:
    """`contiguous`, or a `clone` or a cast that keeps the type."""
    if memory_format == torch.preserve_format:
        return pending
    return replace(pending, channels_last=memory_format != torch.contiguous_format)


def index(pending: Pending, samples: Any) -> Pending:
    """Indexes the batch axis. None puts back an axis that an integer has dropped."""
    if samples is None:
        return replace(pending, batched=True, channels_last=False)
    batched = isinstance(samples, slice)
    parts = [
        replace(part, x=part.x[samples] if batched else part.x[samples][None])
        for part in pending.parts
    ]
    return replace(pending, parts=parts, batched=batched)


def stand_in(pending: Pending, dtype: torch.dtype) -> Tensor:
    """For a model that asks the resized tensor for its size."""
    shape = pending.shape if pending.batched else pending.shape[1:]
    return pending.parts[0].x.new_empty((), dtype=dtype).expand(shape)
