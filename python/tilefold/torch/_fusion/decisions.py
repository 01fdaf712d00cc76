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
from tilefold import _torch_private as private
from tilefold._arguments import dtype_name
from tilefold.torch import _formats, _sizes
from tilefold.torch._fusion import resizes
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
_BAD_TARGET = "cross_entropy: a target is neither a class nor ignore_index"


class TargetError(IndexError, ValueError):
    """PyTorch's loss raises the first of these for a bad target, and tilefold's the second."""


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
        result = autograd.resample(THRESHOLD, options, part.x.detach().to(part.dtype))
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
    if part.cuda:
        # The kernel would make the loss NaN. This stops the device, as PyTorch's loss does.
        is_class = target.clamp(0, part.x.shape[1] - 1) == target
        private.assert_on_device(
            (is_class | (target == keywords["ignore_index"])).all(), _BAD_TARGET
        )
    try:
        return loss.cross_entropy(options, part.to_save(weight), target, weight)
    except ValueError as error:
        raise TargetError(*error.args) from None


def _options(name: str, part: Part, **others: Any) -> Options | None:
    """Those of the operator, or None where that would differ from PyTorch, or lose."""
    if part.resize is None:
        return None
    try:
        resize = _of_loss(part) if name == CROSS_ENTROPY else part.options(antialias=True)
        wanted = {**_core.operator(name).arguments, **resize, **others}
        options = {option: wanted[option] for option in _core.OPTIONS[name]}
        layout = _formats.layout_of(part.x)
        if part.cuda:
            template = _gpu_template(name, options, part, layout)
        else:
            values, shape = _sizes.example_of([list(options.values()), part.x.shape])
            template = _template(name, values, shape, part.x.dtype, layout)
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


def _gpu_template(name: str, options: Options, part: Part, layout: str) -> str:
    if options.get("target_dtype", "int64") != "int64":
        raise DeclinedError("the target is not int64")
    old, new = (math.prod(_sizes.example_of(one)) for one in (part.x.shape[2:], part.lengths))
    if new < old:
        raise DeclinedError("the CUDA kernels are tuned for enlarging")
    return resizes.gpu_template(name, options, part.x.shape, part.dtype, layout)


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
