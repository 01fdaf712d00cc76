"""The `torch.compile` backend "tilefold": Inductor, but with tilefold's kernels.

It makes the rewrites that `fuse` makes. Inductor would then turn the other pooling and resize into
loops of its own, which no override sees. So those calls become tilefold's operators too.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor, fx
from torch.fx.node import map_arg

from tilefold import _core
from tilefold import _torch_private as private
from tilefold.torch import _formats, _rules, _sizes
from tilefold.torch._fusion import errors, nodes, resizes
from tilefold.torch._fusion.nodes import operand_of, value_of
from tilefold.torch._fusion.rewrites import graphs_in, rewrite
from tilefold.torch._operators import calls
from tilefold.torch._overrides import kernels, routes
from tilefold.torch._overrides.aten import RESAMPLING
from tilefold.torch._report import Entry, count, entry_for
from tilefold.torch._rules import DeclinedError, Translation
from tilefold.torch._sizes import Options

#: An entry of the report, and the shape of the call that it stands for.
Counted = list[tuple[Entry, tuple[int, ...]]]


def backend(
    graph: fx.GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """`mode` and `options` are `torch.compile`'s, and go to Inductor."""
    rewrite(graph, cuda="CUDA" in kernels.served())
    forward: Counted = []
    backward: Counted = []
    for inner in graphs_in(graph):
        for node in inner.graph.nodes:
            _take(node, forward, backward)
        inner.recompile()
    patches = {**private.options_of_mode(mode or "default"), **(options or {})}
    if any(entry.reason == _rules.MAY_IGNORE_FACTOR for entry, _ in forward):
        for inner in graphs_in(graph):
            errors.leave_blocks_on_error(inner)
        compiled = graph.forward  # Inductor would pick other pixels than the model does.
        forward = [one for one in forward if one[0].taken or not kernels.served()]
    else:
        compiled = private.compile_with_inductor(graph, inputs, config_patches=patches)

    def counted(*arguments: Any) -> Any:
        results = compiled(*arguments)
        _count(forward)
        for result in results if backward else ():
            if getattr(result, "grad_fn", None):
                result.grad_fn.register_hook(lambda *_: _count(backward))
                break
        return results

    return counted if forward else compiled


def _count(counted: Counted) -> None:
    for entry, shape in counted:
        count(entry, shape)


def _take(node: fx.Node, forward: Counted, backward: Counted) -> None:
    """Replaces a call that `enable()` would take, and lists it for the report."""
    resize, windowed = nodes.resize_options(node), nodes.windowed_call(node)
    if resize is None and not windowed:
        return
    x, result = value_of(operand_of(node)), value_of(node)
    y = result if isinstance(result, Tensor) else result[0]
    name, axes, given = windowed or ("interpolate", x.ndim - 2, resize or {})
    convolves = name == "conv_transpose"
    weight = value_of(given.get("weight"))
    if (
        x.device.type.upper() not in (("CPU",) if convolves else ("CPU", *kernels.served()))
        or nodes.has_subclass(node)
        or (y.dtype != x.dtype and not convolves)  # Autocast widens some poolings.
        or (name == "adaptive_avg_pool" and nodes.same_sizes(y.shape[-axes:], [1] * axes))
    ):
        return
    if "max" in name:
        given["return_indices"] = y is not result
    aten = _aten_name(name, axes, given, y.requires_grad)
    shape = _sizes.example_of(x.shape)
    try:
        options = _options(name, axes, x, map_arg(given, value_of))
        examples = {option: _sizes.example_of(value) for option, value in options.items()}
        weight_shape = None if weight is None else _sizes.example_of(weight.shape)
        call = Translation(name, shape, examples, weight_shape=weight_shape)
        example = x.new_empty(shape, dtype=y.dtype)
        template = routes.plan(aten, call, example, _formats.layout_of(x)).template
    except (DeclinedError, TypeError, ValueError, RuntimeError) as error:
        forward.append((entry_for(aten, x, taken=False, reason=str(error)), shape))
        return
    forward.append((entry_for(aten, y, taken=True, reason=template), shape))
    if y.requires_grad:
        entry = entry_for(f"{aten}_backward", y, taken=True, reason=template)
        backward.append((entry, _sizes.example_of(y.shape)))
    channels_last = y.ndim == axes + 2 and _formats.layout_of(y) == "channels_last"
    nodes.call_instead(node, _run, name, axes, operand_of(node), given, channels_last)


def _aten_name(name: str, axes: int, given: Options, differentiated: bool) -> str:
    if name == "conv_transpose":
        return "convolution"
    if name == "interpolate":
        return resizes.aten_name(given, axes)
    if name == "max_pool" and (differentiated or given["return_indices"]):
        name = f"max_pool{max(axes, 2)}d_with_indices"
    else:
        name = f"{name}{axes if name == 'max_pool' else max(axes, 2)}d"
    return name if name in RESAMPLING else f"_{name}"


def _options(name: str, axes: int, x: Tensor, given: Options) -> Options:
    if name == "interpolate":
        return resizes.options_of(x, given)
    return nodes.window_options(name, axes, given)


def _run(name: str, axes: int, x: Tensor, given: Options, channels_last: bool) -> Any:
    """The next stage traces this. The result has the format that Dynamo expects of the call."""
    options = _options(name, axes, x, given)
    arguments = [options.get(option) for option in _core.OPTIONS[name]]
    result = calls.run(
        name, arguments, x, None, None, None, given.get("weight"), given.get("bias"), True
    )
    arrange = partial(_formats.in_format, channels_last=channels_last)
    return tuple(map(arrange, result)) if isinstance(result, tuple) else arrange(result)
