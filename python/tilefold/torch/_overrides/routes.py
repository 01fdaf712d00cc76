"""Decides once for each distinct aten call who runs it, and runs those that are tilefold's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilefold import _core
from tilefold._arguments import dtype_name
from tilefold._types import Layout
from tilefold.torch import _rules
from tilefold.torch._overrides import short_signals
from tilefold.torch._overrides.aten import Operator, require
from tilefold.torch._report import Entry, count, entry_for
from tilefold.torch._rules import DeclinedError, Translation

# Routes are small: they hold no plan, whose tables count against the limit of tilefold's one cache.
_MOST_ROUTES = 1024


class _Route(NamedTuple):
    entry: Entry
    call: Translation | None = None
    operator: _core.Operator | None = None
    layout: Layout | None = None


_routes: dict[tuple[Any, ...], _Route] = {}


def forget() -> None:
    _routes.clear()


def run(operator: Operator, arguments: Sequence[Any]) -> Any:
    """The result of an aten call from below autograd, or None if PyTorch must run it."""
    is_short = short_signals.RULES.get(operator.name)
    if is_short and is_short(*arguments):
        x = arguments[0]
        count(entry_for(operator.name, x, taken=False, reason=short_signals.REASON), x.shape)
        return None
    parts: list[Any] = [operator, torch.are_deterministic_algorithms_enabled()]
    for argument in arguments:
        if type(argument) is list:
            parts.append(tuple(argument))
        elif isinstance(argument, Tensor):
            parts += argument.shape, argument.stride(), argument.dtype, argument.get_device()
        else:
            parts.append(argument)
    key = tuple(parts)
    route = _routes.get(key)
    if route is None:
        if len(_routes) >= _MOST_ROUTES:
            forget()
        route = _routes[key] = _choose(operator, arguments)

    entry, call, native, layout = route
    count(entry, parts[2])
    if call is None or native is None:
        return None
    if call.weight_shape and call.backward:
        grad, x, weight, *_, needs = arguments
        result = _core.gradients(native, grad, x, weight, needs, None, None, layout, True)
        return None if result is NotImplemented else result
    indices = arguments[-1] if call.reads_indices else None
    weight, bias = arguments[1:3] if call.weight_shape else (None, None)
    shape = call.input_shape if call.backward else None
    result = _core.run(native, arguments[0], None, None, shape, indices, weight, bias, layout, True)
    return None if result is NotImplemented else result


def _choose(operator: Operator, arguments: Sequence[Any]) -> _Route:
    x = arguments[0]
    try:
        call = operator.translate(*arguments)
        if _rules.is_photograph(call, x):
            call = replace(call, operator="resize_image")
        _check_tensors(call, arguments)
        layout: Layout = (
            "channels_last" if operator.is_channels_last(*arguments) else "channels_first"
        )
        planned = plan(operator.name, call, x, layout)
    # The others come from tilefold's checks, and from PyTorch's when asked for a format.
    except (DeclinedError, ValueError, TypeError, RuntimeError) as error:
        return _Route(entry_for(operator.name, x, taken=False, reason=str(error)))
    entry = entry_for(operator.name, x, taken=True, reason=planned.template)
    return _Route(entry, call, planned.operator, layout)


def plan(name: str, call: Translation, x: Tensor, layout: Layout) -> _core.Plan:
    """For a call of the aten operator `name` that reads `x`. Raises if PyTorch must run it."""
    if x.is_cuda:
        _rules.require_gpu(call.operator, x)
    if reason := _rules.why_different(name, call, x):
        raise DeclinedError(reason)
    planned = _plan(call, x, layout)
    if reason := _rules.why_slower(call, x, planned):
        raise DeclinedError(reason)
    return planned


def _check_tensors(call: Translation, arguments: Sequence[Any]) -> None:
    x, *others = (argument for argument in arguments if isinstance(argument, Tensor))
    require(all(other.device == x.device for other in others))
    if call.reads_indices:
        indices = others.pop()
        require(dtype_name(indices.dtype) == "int64" and indices.shape == x.shape)
    require(all(other.dtype == x.dtype for other in others))


def _native_operator(call: Translation) -> _core.Operator:
    options = call.options
    if call.operator != "resize_image":
        return _core.operator(call.operator, **options)
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(options["mode"], options["mode"])
    resize = _core.operator(
        call.operator, call.output_size, mode, like="torch", antialias=options["antialias"]
    )
    return resize.extended(
        align_corners=options["align_corners"], scale_factor=options.get("scale_factor")
    )


def _plan(call: Translation, x: Tensor, layout: Layout) -> _core.Plan:
    plan = _core.Plan(
        _native_operator(call),
        tuple(call.input_shape),
        dtype_name(x.dtype),
        layout,
        call.backward,
        _core.Platform("cuda", {}) if x.is_cuda else None,
        weight_shape=call.weight_shape,
    )
    forward_shape = plan.input_shape if call.backward else plan.output_shape
    if call.output_size is not None and forward_shape[2:] != tuple(call.output_size):
        raise DeclinedError("the output size is not the one that the scale factors give")
    require(plan.input_shape == x.shape)
    return plan
