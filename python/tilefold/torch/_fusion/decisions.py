"""What runs in the place of an argmax, a comparison or a cross-entropy of a resized tensor."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tilefold import _core
from tilefold._arguments import dtype_name
from tilefold.torch import _formats, _sizes
from tilefold.torch._fusion.pending import Part, Pending
from tilefold.torch._operators import autograd, decisions
from tilefold.torch._operators import cross_entropy as loss
from tilefold.torch._rules import DeclinedError
from tilefold.torch._sizes import Options

ARGMAX = decisions.ARGMAX
THRESHOLD = "interpolate_threshold"
CROSS_ENTROPY = loss.NAME

# The least that PyTorch takes to reduce a score on one core, once it is resized.
_REDUCING_NS = 0.5


def argmax(pending: Pending, keepdim: bool) -> Tensor:
    (part,) = pending.parts
    if (options := _options(ARGMAX, part)) is None:
        result = part.computed().argmax(1, keepdim)
    else:
        result = autograd.resample(ARGMAX, options, part.x.detach())
        result = result.unsqueeze(1) if keepdim else result
    return result if pending.batched else result[0]


def above(pending: Pending, threshold: float) -> Tensor:
    (part,) = pending.parts
    if (options := _options(THRESHOLD, part, threshold=float(threshold))) is None:
        result = part.computed() > threshold
    else:
        result = autograd.resample(THRESHOLD, options, part.x.detach())
    # The model may go on to take a view that needs the strides which PyTorch gave.
    result = _formats.in_format(result, pending.channels_last)
    return result if pending.batched else result[0]


def cross_entropy(
    pending: Pending, target: Tensor, weight: Tensor | None, keywords: Options
) -> Any:
    (part,) = pending.parts
    options = _options(CROSS_ENTROPY, part, **keywords, target_dtype=dtype_name(target.dtype))
    if options is None:
        return functional.cross_entropy(part.computed(), target, weight, **keywords)
    return loss.cross_entropy(options, part.to_save(weight), target, weight)


def _options(name: str, part: Part, **others: Any) -> Options | None:
    """Those of the operator, or None where that would differ from PyTorch, or lose."""
    if part.resize is None:
        return None
    try:
        resize = _of_loss(part) if name == CROSS_ENTROPY else part.options(antialias=True)
        wanted = {**_core.operator(name).arguments, **resize, **others}
        options = {option: wanted[option] for option in _core.OPTIONS[name]}
        values, shape = _sizes.example_of([list(options.values()), part.x.shape])
        template = _template(name, values, shape, part.x.dtype, _formats.layout_of(part.x))
    except DeclinedError as error:
        part.note(False, str(error))
        return None
    part.note(True, template)
    return options


def _of_loss(part: Part) -> Options:
    """The loss takes its coordinates from the two sizes."""
    options = part.options()
    factors = () if options["align_corners"] else options.get("scale_factor", ())
    for old, new, factor in zip(part.x.shape[2:], part.lengths, factors, strict=False):
        if factor % 1 and factor != new / old:
            raise DeclinedError("the scale factor is not the ratio of the sizes")
    return {**options, "size": part.lengths}


@functools.lru_cache(maxsize=1024)
def _template(name: str, values: Sequence[Any], shape: Any, dtype: torch.dtype, layout: Any) -> str:
    """Raises where the plan says that resizing first would be faster."""
    try:
        operator = _core.operator(name, *values)
        plan = _core.Plan(operator, shape, dtype_name(dtype), layout)
    except (TypeError, ValueError) as error:
        raise DeclinedError(str(error)) from None
    if not plan.tuned:
        reason = plan.refusals["compare" if name == THRESHOLD else "strips"]
        raise DeclinedError(f"the plan has only scalar code: {reason}")
    if plan.template == "strips":
        resize = _core.operator("interpolate", **_sizes.resize_within(operator.arguments))
        plain = _core.Plan(resize, shape, dtype_name(dtype), layout)
        scores = math.prod(plain.output_shape)
        # Shrinking reads far more than it reduces, and the plain resize is the better reader.
        if scores < math.prod(shape) and _ns(plan) > _ns(plain) + _REDUCING_NS * scores:
            raise DeclinedError("the plan says that resizing first is faster")
    return plan.template


def _ns(plan: _core.Plan) -> float:
    facts = plan.facts
    return float(sum(facts.get(f"{part}_ns", 0) for part in ("memory", "compute", "cache")))
