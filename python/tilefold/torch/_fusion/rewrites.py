"""The patterns. Each looks at one node, and may replace it and the resizes that it reads.

A rewrite here rests only on the graph's form. Whether it pays depends on sizes, which may be
symbolic, so the function that it puts into the graph decides that in each call.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import fx
from torch.fx import Node

from tilefold.torch import _autograd, _formats, _sizes
from tilefold.torch._fusion import convolution, decision_patterns, nodes, polyfills
from tilefold.torch._fusion.nodes import name_of, operand_of, value_of
from tilefold.torch._fusion.parts import Part, Search
from tilefold.torch._report import Site, note_rewrite

polyfills.register()


def rewrite(module: fx.GraphModule) -> None:
    """Changes a graph of Dynamo's in place, with the graphs of its branches and loops."""
    for inner in module.modules():
        if not isinstance(inner, fx.GraphModule):
            continue
        if all(nodes.resize_options(node) is None for node in inner.graph.nodes):
            continue
        _erase_unread_items(inner.graph)
        for node in list(inner.graph.nodes):
            if pattern := _PATTERNS.get(name_of(node)):
                with inner.graph.inserting_before(node):
                    pattern(node)
        inner.recompile()


def _erase_unread_items(graph: fx.Graph) -> None:
    """Dynamo keeps an `x[0]` that the model drops, and it would count as a reader of `x`."""
    for node in reversed(graph.nodes):
        if name_of(node) == "getitem" and type(node.args[1]) is int and not node.users:
            graph.erase_node(node)


def _convolution(node: Node) -> None:
    given = nodes.arguments_of(
        node, "input", "weight", bias=None, stride=1, padding=0, dilation=1, groups=1
    )
    axes = value_of(given["weight"]).ndim - 2
    search = Search(node, axes)
    parts = search.parts_of(given["input"], node)
    if any(stride != 1 for stride in _sizes.per_axis(given["stride"], axes)):
        parts = _refused(search, parts, "the convolution has a stride")
    if given["groups"] != 1 and len(parts) > 1:
        parts = _refused(search, parts, "the convolution has groups, and reads a concatenation")
    if not _any_resize(search, parts):
        return
    geometry = {name: given[name] for name in ("padding", "dilation", "groups")}
    channels_last = _is_channels_last(node, parts, given["weight"])
    operands = (search.arguments_for(parts), given["weight"], given["bias"], geometry)
    folded = node.graph.call_function(
        convolution.convolve, (_site_of(node), *operands, channels_last)
    )
    nodes.replace(node, folded)
    search.erase(parts)


def _is_channels_last(node: Node, parts: list[Part], weight: Node) -> bool | None:
    """Of a convolution's result. None if it follows from the formats of the sources.

    Those are better read in the call: for an image of one pixel, a fake tensor's may be wrong.
    """
    result, kernel = value_of(node), value_of(weight)
    batched = result if result.ndim == kernel.ndim else result[None]
    channels_last = _autograd.layout_of(batched) == "channels_last"
    if kernel.ndim == 3 and kernel.is_cpu:
        # A signal is convolved as a dense image of one row, so the weight decides. The fake
        # tensors of PyTorch 2.9 do not know that.
        return channels_last or _formats.suggests_channels_last(kernel.unsqueeze(2))
    direct = kernel.ndim == 4 and all(
        name_of(step) in nodes.CONCATENATIONS or nodes.resize_options(step) is not None
        for part in parts
        for step in part.steps
    )
    sources = [value_of(part.source) for part in parts]
    if direct and convolution.gives_channels_last(sources, kernel) == channels_last:
        return None
    return channels_last


def _linear(node: Node) -> None:
    """Over the channels: of `x.permute(0, 2, 3, 1)`, or of `x.flatten(2).transpose(1, 2)`."""
    given = nodes.arguments_of(node, "input", "weight", bias=None)
    views, x = [], given["input"]
    while nodes.keeps_values(x):
        views.append(x)
        x = operand_of(x)
    if value_of(given["weight"]).ndim != 2 or not _moves_channels_last(x):
        return
    views.append(x)
    x = operand_of(x)
    flattened = _flattens_positions(x)
    if flattened:
        views.append(x)
        x = operand_of(x)
    search = Search(node, value_of(x).ndim - 2)
    parts = search.parts_of(x, views[-1])
    if any(len(view.users) > 1 for view in views):
        parts = _refused(search, parts, "a view of the resized tensor has another reader")
    if not _any_resize(search, parts):
        return
    operands = (search.arguments_for(parts), given["weight"], given["bias"])
    folded = node.graph.call_function(
        convolution.linear, (_site_of(node), *operands, value_of(x).ndim - 2, flattened)
    )
    nodes.replace(node, folded)
    for view in views:
        node.graph.erase_node(view)
    search.erase(parts)


def _moves_channels_last(node: Node) -> bool:
    name = name_of(node)
    if name not in ("permute", "transpose", "movedim") or node.kwargs:
        return False
    rank = value_of(node).ndim
    listed: Any = node.args[1] if isinstance(node.args[1], tuple | list) else node.args[1:]
    if rank not in (3, 4, 5) or not all(isinstance(axis, int) for axis in listed):
        return False
    order = [axis % rank for axis in listed]
    if name == "transpose":
        return rank == 3 and sorted(order) == [1, 2]
    return order == ([1, rank - 1] if name == "movedim" else [0, *range(2, rank), 1])


def _flattens_positions(node: Node) -> bool:
    if name_of(node) not in nodes.RESHAPES:
        return False
    before, after = value_of(operand_of(node)), value_of(node)
    return (
        (before.ndim, after.ndim) in ((4, 3), (5, 3))
        and before.dtype == after.dtype
        and nodes.same_sizes(before.shape[:2], after.shape[:2])
    )


def _refused(search: Search, parts: list[Part], reason: str) -> list[Part]:
    search.refusals += [(part.source, reason) for part in parts if part.resize is not None]
    return []


def _any_resize(search: Search, parts: list[Part]) -> bool:
    """Also has the graph report the refusals whenever it runs."""
    reader = search.reader
    for number, (source, reason) in enumerate(search.refusals, len(parts)):
        shape = _sizes.example_of(value_of(source).shape)
        note = (_site_of(reader), number, shape, False, reason)
        note_rewrite(*note)  # Inductor drops a call whose result nobody reads.
        reader.graph.call_function(note_rewrite, note)
    return any(part.resize is not None for part in parts)


def _site_of(reader: Node) -> Site:
    return convolution.PATTERN, *nodes.numbered_place_of(reader)


#: By the name of the function that reads a resized tensor.
_PATTERNS: dict[str, Callable[[Node], None]] = {
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), _convolution),
    "linear": _linear,
    **decision_patterns.PATTERNS,
}
