"""Whether the input of a deferred resize keeps its values without being copied.

Nothing here guesses which calls write. A call is harmless only if it is listed as such, so a custom
operator, a checkpoint or a `_foreach_` call always leads to a copy. So does any write in place,
since two inputs of a graph may share memory in a later call.
"""

from __future__ import annotations

import re

from torch.fx import Node

from tilefold.torch._fusion import nodes
from tilefold.torch._fusion.nodes import name_of, operand_of

# These write to no operand, and their result has memory of its own.
_PURE = re.compile(
    rf"{nodes.ACTIVATIONS}|conv(_transpose)?\dd|(adaptive_)?(avg|max)_pool\dd|linear|matmul|bmm"
    "|interpolate|upsample|pad|cat|concat|concatenate|stack|clone|add|sub|mul|div|truediv|neg"
    "|softmax|log_softmax|layer_norm|group_norm|mean|sum|argmax|gt"
)
# These write only to their running statistics, which have too few axes to be resized.
_NORMS = {"batch_norm", "instance_norm"}
# These write to nothing, but may return their operand's memory.
_VIEWS = {
    *nodes.CASTS,
    *nodes.RESHAPES,
    *("contiguous", "detach", "getitem", "permute", "transpose", "movedim", "unflatten"),
    *("squeeze", "unsqueeze", "expand", "narrow", "select", "split", "chunk", "unbind"),
}
# These write to their first operand alone, and return it.
_IN_PLACE = re.compile(rf"({nodes.ACTIVATIONS})_?|iadd|imul|add_|mul_")


def is_private(node: Node, heir: Node | None = None) -> bool:
    """Whether the graph makes the tensor, and only reads it from then on, and lets nobody else.

    Such a tensor is safe in the backward pass too. `heir` is the view of it that is asked about.
    """
    if not all(user is heir or _only_reads(user) for user in node.users):
        return False
    if _only_reads(node):
        return True
    name, operand = name_of(node), operand_of(node)
    passes_on = name in _VIEWS or _IN_PLACE.fullmatch(name)
    return bool(passes_on and isinstance(operand, Node) and is_private(operand, node))


def nothing_writes(first: Node, last: Node) -> bool:
    """Whether the nodes between the two write to no tensor at all."""
    return all(map(_writes_nothing, nodes.between(first, last)))


def _only_reads(node: Node) -> bool:
    name = name_of(node)
    known = _PURE.fullmatch(name) or name in _NORMS or nodes.asks_for_size(node)
    return bool(known and not nodes.is_in_place(node))


def _writes_nothing(node: Node) -> bool:
    name = name_of(node)
    if node.op in ("placeholder", "get_attr") or name in _VIEWS:
        return True
    computes_size = name and all(map(nodes.is_number, node.all_input_nodes))
    return bool(computes_size or (_only_reads(node) and name not in _NORMS))
