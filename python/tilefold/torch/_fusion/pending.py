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

from tilefold._tracing import is_watched
from tilefold.torch import _formats, _rules, _sizes
from tilefold.torch._fusion import resizes
from tilefold.torch._operators import autograd
from tilefold.torch._report import Site, note_rewrite
from tilefold.torch._rules import DeclinedError
from tilefold.torch._sizes import Length, Options


@dataclass(frozen=True)
class Part:
    """Some of the channels: a tensor with a batch axis, and perhaps a resize still to be done."""

    x: Tensor
    #: Whether `x` may be written to after the reader has run, when the gradient still needs it.
    shared: bool = False
    #: The keywords of `F.interpolate`.
    resize: Options | None = None
    site: Site = ("", "", 0)
    #: Whether `x` is on a CUDA device, and tilefold's kernels may serve it there.
    cuda: bool = False

    @property
    def on_cpu(self) -> bool:
        return self.x.is_cpu

    @property
    def dtype(self) -> torch.dtype:
        return self.x.dtype if self.resize is None else resizes.result_type(self.x, self.resize)

    @property
    def lengths(self) -> list[Length]:
        if self.resize is None:
            return list(self.x.shape[2:])
        return resizes.lengths_of(self.x, self.resize)

    def note(self, made: bool, reason: str) -> None:
        note_rewrite(self.site, self.x, made, reason)

    def computed(self, *, widens: bool = True) -> Tensor:
        if self.resize is None:
            return self.x
        if self.cuda:
            return resizes.on_gpu(self.x, self.resize, widens=widens)
        resized: Tensor = functional.interpolate(self.x, **self.resize)
        return resized

    def to_save(self, *operands: Any) -> Tensor:
        """`x`, for a call that keeps it if `x` or one of `operands` needs a gradient."""
        unsafe = self.shared or self.x.is_inference()
        return _copy(self.x) if unsafe and autograd.needs_gradient(self.x, *operands) else self.x

    def options(self, *, antialias: bool = False) -> Options:
        """The resize as tilefold's whole jobs take it. Raises where they would differ or lose."""
        assert self.resize is not None
        if self.cuda:
            _rules.require_gpu("interpolate", self.x)
        elif not self.on_cpu:
            raise DeclinedError("tilefold's kernels serve only the CPU, and CUDA with cuda=True")
        resizes.require_floats(self.x)
        if self.resize.get("antialias") and not antialias:
            raise DeclinedError("the resize is antialiased")
        return resizes.options_of(self.x, self.resize)


def _copy(x: Tensor) -> Tensor:
    copy: Tensor = _opaque_copy(x) if is_watched(x, by=("tracer",)) else x.clone()
    return copy


@torch.library.custom_op("tilefold::copy", mutates_args=())
def _opaque_copy(x: Tensor) -> Tensor:
    """Inductor would drop a clone, and keep the original for the backward pass."""
    return x.clone()


_opaque_copy.register_fake(torch.empty_like)
_opaque_copy.register_autograd(lambda _context, grad: grad)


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


def resize(
    site: Site, x: Tensor, keywords: Options, cuda: bool, shared: bool, at_risk: bool
) -> Pending:
    """`at_risk` says that `x` may be written to even before the reader runs."""
    part = Part(x, shared, keywords, site, cuda)
    pending = Pending([part], resizes.gives_channels_last(x, keywords))
    # A rewrite saves at least writing and reading the resized tensor, which must pay for the copy.
    if at_risk or (shared and autograd.needs_gradient(x)):
        old, new = (math.prod(_sizes.example_of(one)) for one in (x.shape[2:], part.lengths))
        if old > new:
            reason = "the plan does not fold: a copy of the input costs more than the resize"
            return pending.holding(pending.computed(reason))
    return replace(pending, parts=[replace(part, x=_copy(x), shared=False)]) if at_risk else pending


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
