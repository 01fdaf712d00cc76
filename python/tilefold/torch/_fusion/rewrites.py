"""The pass that `fuse` and the backend share, and its patterns. Each pattern looks at one reader.

A rewrite rests only on the graph's form. Whether it pays depends on sizes, which may be symbolic,
so the function that it puts into the graph decides that in each call.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor, fx
from torch.fx import Node

from tilefold.torch._fusion import convolution, decisions, nodes, resizes, uncaptured
from tilefold.torch._fusion.nodes import name_of, operand_of, value_of
from tilefold.torch._fusion.search import Change, Search, note_at, site_of
from tilefold.torch._operators.interpolate_conv import NAME as FOLD
from tilefold.torch._report import note_rewrite
from tilefold.torch._sizes import example_of

#: A search, and the change to its reader that is due if the search has found steps.
Match = tuple[Search, Change]

_AXIS_VIEWS = ("getitem", "squeeze", "unsqueeze")
_ON_THE_WAY = {*_AXIS_VIEWS, *nodes.CONCATENATIONS, *nodes.RESHAPES}
_ON_THE_WAY |= {"pad", "softmax", "log_softmax", "permute", "transpose", "movedim"}


def graphs_in(module: fx.GraphModule) -> list[fx.GraphModule]:
    """Branches, loops and checkpoints are graphs of their own."""
    return [inner for inner in module.modules() if isinstance(inner, fx.GraphModule)]


def rewrite(module: fx.GraphModule, *, cuda: bool) -> None:
    """Changes a graph of Dynamo's in place. `cuda` lets tilefold's kernels serve a GPU."""
    ending = getattr(module, "compile_subgraph_reason", None)
    cause = (
        uncaptured.cause_of(ending.reason, ending.user_stack)
        if ending and ending.graph_break
        else None
    )
    for inner in graphs_in(module):
        graph = inner.graph
        # Dynamo keeps an `x[0]` that the model drops, and it would count as a reader of `x`.
        for node in reversed(graph.nodes):
            if name_of(node) == "getitem" and type(node.args[1]) is int and not node.users:
                graph.erase_node(node)
        unread = [
            node
            for node in graph.nodes
            if node.op == "call_function" and node.target in nodes.RESIZES
        ]
        changes = [
            change for node in graph.nodes if unread for change in _changes_at(node, unread, cuda)
        ]
        for resize in unread:
            changes += _notes_on(resize, cause)
        for change in changes:
            change()
        inner.recompile()


def take_gpu_resizes(module: fx.GraphModule) -> None:
    """Puts tilefold's kernels in the place of the CUDA resizes that no rewrite has taken.

    On the CPU the overrides do that. For CUDA they would slow every model in the process, and could
    not tell a fused call's backward pass, which runs on a thread of PyTorch's.
    """
    for inner in graphs_in(module):
        for node in inner.graph.nodes:
            keywords, y = nodes.resize_options(node), value_of(node)
            if keywords is not None and y.is_cuda and not nodes.has_subclass(node):
                nodes.call_instead(node, resizes.on_gpu, operand_of(node), keywords)
        inner.recompile()


def _changes_at(reader: Node, unread: list[Node], cuda: bool) -> list[Change]:
    """Also strikes the resizes that the reader accounts for from `unread`."""
    pattern = _PATTERNS.get(name_of(reader))
    try:
        if (match := pattern and pattern(reader)) is None:
            return []
        search, change = match
        changes = search.changes(cuda) + [change] * bool(search.steps)
    except Exception as error:  # A call in a form that no pattern foresaw stays as it is.
        reason = f"{reader.name} has a form that tilefold does not know: {error!r}"
        return [
            partial(
                note_at,
                resize,
                note_rewrite,
                site_of(uncaptured.OPERATOR, reader, resize),
                False,
                reason,
            )
            for resize in unread
            if reader in _ends_of(resize)
        ]
    unread[:] = [node for node in unread if node not in (*search.resizes, *search.refusals)]
    return changes


def _ends_of(node: Node) -> set[Node]:
    """The nodes that read it, beyond the steps that a pattern might have seen through."""
    ends = set()
    for user in node.users:
        passes_on = name_of(user) in _ON_THE_WAY or nodes.keeps_values(user)
        ends |= _ends_of(user) if passes_on else {user}
    return ends


def _notes_on(resize: Node, cause: str | None) -> list[Change]:
    """For a resize that no pattern has met. `cause` is why the graph ends early, if it does."""
    ends = [end for end in _ends_of(resize) if not nodes.asks_for_size(end)]
    site = site_of(uncaptured.OPERATOR, resize, resize)
    if nodes.resize_options(resize) is None:
        return [partial(note_at, resize, note_rewrite, site, False, "its size is a tensor")]
    if [end.op for end in ends] != ["output"]:
        return []
    if cause is None:
        return [partial(note_at, resize, uncaptured.note_returned, site)]
    reason = f"the resized tensor leaves the graph. {cause}"
    return [partial(note_at, resize, note_rewrite, site, False, reason)]


def _replace(reader: Node, between: Sequence[Node], function: Any, *arguments: Any) -> None:
    nodes.call_instead(reader, function, *arguments)
    for node in between:
        node.graph.erase_node(node)


def _convolution(node: Node) -> Match:
    given = nodes.arguments_of(
        node, "input", "weight", bias=None, stride=1, padding=0, dilation=1, groups=1
    )
    x, axes = given["input"], value_of(given["weight"]).ndim - 2
    search = Search(FOLD, node, axes).run(x)
    if any(stride != 1 for stride in nodes.listed(nodes.constant(given["stride"]))):
        search.refuse("the convolution has a stride")
    if nodes.constant(given["groups"]) != 1 and search.joins:
        search.refuse("the convolution has groups, and reads a concatenation")
    geometry = {name: given[name] for name in ("padding", "dilation", "groups")}
    operands = (x, given["weight"], given["bias"], geometry)
    return search, partial(_replace, node, (), convolution.convolve, *operands)


def _linear(node: Node) -> Match | None:
    """Over the channels: of `x.permute(0, 2, 3, 1)`, or of `x.flatten(2).transpose(1, 2)`."""
    given = nodes.arguments_of(node, "input", "weight", bias=None)
    views, x = [], given["input"]
    while nodes.keeps_values(x):
        views.append(x)
        x = operand_of(x)
    weight, bias = value_of(given["weight"]), value_of(given["bias"])
    if weight.ndim != 2 or not _moves_channels_last(x):
        return None
    views.append(x)
    x = operand_of(x)
    if flattened := _flattens_positions(x):
        views.append(x)
        x = operand_of(x)
    search = Search(FOLD, node, value_of(x).ndim - 2).run(x, views)
    if bias is not None and example_of(bias.shape) != example_of(weight.shape[:1]):
        search.refuse("the bias has not one value for each output channel")
    operands = (x, given["weight"], given["bias"], flattened)
    return search, partial(_replace, node, views, convolution.linear, *operands)


def _moves_channels_last(node: Node) -> bool:
    name = name_of(node)
    if name not in ("permute", "transpose", "movedim") or node.kwargs:
        return False
    rank = value_of(node).ndim
    given = nodes.constant(node.args[1:])
    listed = given[0] if isinstance(given[0], tuple) else given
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


def _argmax(node: Node) -> Match | None:
    """Also the indices of `max`, where nobody reads its values."""
    given = nodes.arguments_of(node, "input", dim=None, keepdim=False)
    x, axis = given["input"], _axis_of(given)
    keepdim = given.get("keepdims", given["keepdim"])
    if axis not in (0, 1) or "out" in given or not isinstance(keepdim, bool):
        return None
    if name_of(node) == "max" and not all(map(_takes_indices, node.users)):
        return None
    between = []
    while _keeps_order(x, axis):
        between.append(x)
        x = operand_of(x)
    search = _lone(Search(decisions.ARGMAX, node, value_of(x).ndim - axis - 1).run(x, between))

    def change() -> None:
        for indices in list(node.users) if name_of(node) == "max" else ():
            nodes.call_instead(indices, _itself, node)
        _replace(node, between, decisions.argmax, x, keepdim)

    return search, change


def _itself(x: Tensor) -> Tensor:
    return x


def _lone(search: Search) -> Search:
    if search.joins:
        search.refuse("the resized tensor is joined with another")
    return search


def _axis_of(given: dict[str, Any]) -> int | None:
    axis, x = nodes.constant(given.get("axis", given["dim"])), value_of(given["input"])
    return axis % x.ndim if type(axis) is int and isinstance(x, Tensor) and x.ndim else None


def _takes_indices(node: Node) -> bool:
    return name_of(node) in ("getitem", "getattr") and node.args[1] in (1, -1, "indices")


def _keeps_order(node: Node, axis: int) -> bool:
    """Whether the classes have the same order at each position as in the operand."""
    if name_of(node) not in ("softmax", "log_softmax"):
        return nodes.keeps_values(node) and _keeps_order(operand_of(node), axis)
    given = nodes.arguments_of(node, "input", dim=None)
    return _axis_of(given) == axis and value_of(node).dtype == value_of(given["input"]).dtype


def _threshold(node: Node) -> Match | None:
    given = nodes.arguments_of(node, "input", "other")
    x, threshold = given["input"], given["other"]
    if not isinstance(value_of(x), Tensor) or not nodes.is_number(threshold) or "out" in given:
        return None
    views = []
    while _drops_or_adds_an_axis(x):
        views.append(x)
        x = operand_of(x)
    # Behind an index of the batch, the tensor has one axis less than the resize.
    resize = x
    while nodes.keeps_values(resize) or name_of(resize) in _AXIS_VIEWS:
        resize = operand_of(resize)
    if nodes.resize_options(resize) is None:
        return None
    search = _lone(Search(decisions.THRESHOLD, node, value_of(resize).ndim - 2).run(x, views))

    def change() -> None:
        with node.graph.inserting_before(node):
            mask = node.graph.call_function(decisions.above, (x, threshold))
            for view in reversed(views):
                mask = node.graph.create_node(
                    view.op, view.target, (mask, *view.args[1:]), view.kwargs
                )
        _replace(node, views, _itself, mask)

    return search, change


def _drops_or_adds_an_axis(node: Node) -> bool:
    """Of length 1, as in `masks[:, 0]` and `masks.squeeze(1)`. A comparison commutes with that."""
    if name_of(node) not in _AXIS_VIEWS or len(node.all_input_nodes) != 1 or not node.args:
        return False
    before, after = value_of(operand_of(node)), value_of(node)
    if not isinstance(before, Tensor):
        return False
    if name_of(node) == "getitem" and not isinstance(node.args[1], tuple):
        return nodes.same_sizes([before.numel()], [after.numel()])  # The batch may grow.
    return bool(before.numel() == after.numel())


def _cross_entropy(node: Node) -> Match:
    given = nodes.arguments_of(
        node,
        "input",
        "target",
        weight=None,
        size_average=None,
        ignore_index=-100,
        reduce=None,
        reduction="mean",
        label_smoothing=0.0,
    )
    x = given["input"]
    search = _lone(Search(decisions.CROSS_ENTROPY, node, value_of(x).ndim - 2).run(x))
    if value_of(given["target"]).is_floating_point():
        search.refuse("the target holds probabilities, not classes")
    if given["size_average"] is not None or given["reduce"] is not None:
        search.refuse("the loss has the deprecated size_average or reduce")
    keywords = {name: given[name] for name in ("ignore_index", "reduction", "label_smoothing")}
    operands = (x, given["target"], given["weight"], keywords)
    return search, partial(_replace, node, (), decisions.cross_entropy, *operands)


#: By the name of the function that reads a resized tensor.
_PATTERNS: dict[str, Callable[[Node], Match | None]] = {
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), _convolution),
    "linear": _linear,
    **dict.fromkeys(("argmax", "max"), _argmax),
    **dict.fromkeys(("gt", "greater"), _threshold),
    "cross_entropy": _cross_entropy,
}
