"""Has an error inside a graph act as it would in the model.

A graph is a flat list of calls. It has no `except` clauses, and a block such as `torch.no_grad()`
is two calls in the list, of which an error would skip the second.
"""

from __future__ import annotations

import copy
import dis
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any

from torch import fx
from torch.fx.node import map_arg

from tilefold import _torch_private as private
from tilefold.torch._fusion import nodes, uncaptured

_ENDS_EXPRESSION = re.compile("_MATCH|POP_|STORE_|RAISE|RETURN|JUMP")
_ENTERS = re.compile("enter_|increment_nesting")
_EXITS = re.compile("exit_|decrement_nesting")
_ATTENTION_SWITCHES = ("_backend_from_string", "_sdpa_kernel")


def run_unless_caught(run: Callable[..., Any], tracer: Any, node: fx.Node, *rest: Any) -> Any:
    """`run` is the function with which Dynamo runs a node on fake tensors."""
    frame = None if nodes.asks_for_size(node) else tracer.current_tx
    while frame is not None:
        code, offset = frame.f_code, frame.current_instruction.offset
        if not uncaptured.is_library(code) and offset in _caught_in(code):
            raise private.Unsupported("a try block may catch the error of a call on tensors")
        frame = frame.parent
    return run(tracer, node, *rest)


@functools.lru_cache(maxsize=1024)
def _caught_in(code: CodeType) -> frozenset[int]:
    """The offsets of the instructions whose errors reach an `except` clause."""
    instructions = list(dis.get_instructions(code))
    blocks = _blocks_of(code, instructions)

    def reaches_clause(handler: int) -> bool:
        names = (one.opname for one in instructions if one.offset >= handler)
        if _is_clause(name for name in names if name not in ("PUSH_EXC_INFO", "NOP")):
            return True
        return any(reaches_clause(outer) for span, outer in blocks if handler in span)

    return frozenset(at for span, handler in blocks if reaches_clause(handler) for at in span)


def _is_clause(names: Iterator[str]) -> bool:
    """A clause starts by dropping the error, or by testing it. Other handlers only clean up."""
    if next(names) in ("POP_TOP", "DUP_TOP"):
        return True
    return next(filter(_ENDS_EXPRESSION.search, names), "").endswith("_MATCH")


def _blocks_of(code: CodeType, instructions: Sequence[dis.Instruction]) -> list[tuple[range, int]]:
    """Each span of offsets that has a handler, and the offset of that handler."""
    if entries := getattr(dis.Bytecode(code), "exception_entries", None):
        return [(range(entry.start, entry.end), entry.target) for entry in entries]
    setups = (one for one in instructions if one.opname == "SETUP_FINALLY")  # Python 3.10.
    return [(range(one.offset, one.argval), one.argval) for one in setups]


def leave_blocks_on_error(module: fx.GraphModule) -> None:
    """The graph notes each switch of a mode as it runs. After an error, the others run too."""
    if not any(map(_is_switch, module.graph.nodes)):
        return
    graph = copy.deepcopy(module.graph)  # Dynamo goes on reading the inputs of its own.
    switches = list(filter(_is_switch, graph.nodes))
    with graph.inserting_before():
        journal = graph.placeholder("switches_done")
    for node in switches:
        with graph.inserting_after(node):
            graph.call_method("__setitem__", (journal, node.name, node))
    forward = fx.GraphModule(module, graph).forward

    def forward_or_leave(*arguments: Any) -> Any:
        done: dict[str, Any] = {}
        try:
            return forward(done, *arguments)
        except BaseException:
            for node in _owed([node for node in switches if node.name not in done]):
                assert callable(node.target)
                given, named = map_arg((node.args, node.kwargs), lambda one: done[one.name])
                done[node.name] = node.target(*given, **named)
            raise

    module.forward = forward_or_leave


def _is_switch(node: fx.Node) -> bool:
    name = getattr(node.target, "__name__", "")
    is_pytorchs = str(getattr(node.target, "__module__", "")).startswith("torch")
    return is_pytorchs and (nodes.switches_mode(node) or name in _ATTENTION_SWITCHES)


def _owed(switches: Sequence[fx.Node]) -> Iterator[fx.Node]:
    """All but the two ends of each block that was never entered."""
    depth = 0
    for node in switches:
        name = getattr(node.target, "__name__", "")
        if _ENTERS.search(name):
            depth += 1
        elif depth and _EXITS.search(name):
            depth -= 1
        else:
            yield node
