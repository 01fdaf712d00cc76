"""Finds the resizes behind a node's operand, and defers each that only this node reads.

In a U-Net's

    up = F.interpolate(x, scale_factor=2)
    y = F.conv2d(torch.cat([up.contiguous(), skip], 1), weight)

the convolution is the *reader*. The resize, `contiguous` and `cat` are the *steps* that lead to it,
and `x` and `skip` are the *sources*. Each step becomes a call of pending.py.

A search changes nothing. It returns the changes, to be made once every search has seen the graph.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from tilefold.torch._fusion import nodes, pending, writes
from tilefold.torch._fusion.nodes import name_of, operand_of, value_of
from tilefold.torch._report import Site, note_rewrite

Change = Callable[[], object]


class Search:
    """Looks behind the operand of one reader, which has `axes` spatial axes."""

    def __init__(self, operator: str, reader: Node, axes: int) -> None:
        self._operator, self._reader, self._axes = operator, reader, axes
        #: Each resize that must stay where it is, and the reason.
        self.refusals: dict[Node, str] = {}
        #: In the graph's order.
        self.steps: list[Node] = []

    def run(self, operand: Node, between: Sequence[Node] = ()) -> Search:
        """`between` leads from the reader back to `operand`. The reader's pattern removes those."""
        self.steps = sorted(set(self._steps_to(operand, between[-1] if between else self._reader)))
        if shared := [node for node in between if len(node.users) > 1]:
            self.refuse(f"{shared[0].name} of the resized tensor has another reader")
        return self

    @property
    def resizes(self) -> list[Node]:
        return _resizes_among(self.steps)

    @property
    def joins(self) -> bool:
        return any(name_of(step) in nodes.CONCATENATIONS for step in self.steps)

    def refuse(self, reason: str) -> None:
        self.refusals.update(dict.fromkeys(self.resizes, reason))
        self.steps = []

    def _steps_to(self, node: Node, user: Node) -> list[Node]:
        """None unless a resize lies behind `node` that only `user` reads."""
        steps = []
        if nodes.resize_options(node) is None or value_of(node).ndim != self._axes + 2:
            for operand in self._operands_seen_through(node):
                steps += self._steps_to(operand, node)
            if not steps:
                return []
        steps.append(node)
        if reason := self._why_it_stays(node, user):
            self.refusals.update(dict.fromkeys(_resizes_among(steps), reason))
            return []
        return steps

    def _operands_seen_through(self, node: Node) -> Sequence[Node]:
        """Writes in place are followed too, if only to be refused with a reason."""
        result = value_of(node)
        if not isinstance(result, Tensor) or result.ndim - self._axes not in (1, 2):
            return ()
        if name_of(node) in nodes.CONCATENATIONS:
            given = nodes.arguments_of(node, "tensors", dim=0)
            axis, tensors = nodes.constant(given.get("axis", given["dim"])), given["tensors"]
            joins_channels = (
                isinstance(axis, int)
                and axis % result.ndim == result.ndim - self._axes - 1
                and isinstance(tensors, tuple | list)
                and all(value_of(tensor).ndim == result.ndim for tensor in tensors)
            )
            return tensors if joins_channels and "out" not in given else ()
        operand = operand_of(node)
        if not isinstance(operand, Node) or not isinstance(value_of(operand), Tensor):
            return ()
        follows = (
            nodes.keeps_values(node)
            or self._samples_of(node) is not NotImplemented
            or (name_of(node) == "pad" and len(nodes.padding_of(node)["pad"]) <= 2 * self._axes)
            or nodes.is_in_place(node)
        )
        return (operand,) if follows else ()

    def _samples_of(self, node: Node) -> Any:
        """The index, if the node indexes only the batch: `x[0]`, `x[1:3]`, `x[0].unsqueeze(0)`."""
        name = name_of(node)
        if name not in ("getitem", "unsqueeze", "squeeze"):
            return NotImplemented
        before = value_of(operand_of(node)).ndim
        batched, index = (
            before == self._axes + 2,
            nodes.arguments_of(node, "input", dim=None)["dim"],
        )
        if name != "getitem":
            changes = nodes.constant(index) == 0 and value_of(node).ndim == before + (
                -1 if batched else 1
            )
            return (0 if batched else None) if changes else NotImplemented
        if isinstance(index, tuple) and all(rest in (slice(None), ...) for rest in index[1:]):
            index = index[0] if index else ...
        picks = type(index) in (int, slice) or isinstance(value_of(index), torch.SymInt)
        return index if (picks if batched else index is None) else NotImplemented

    def _why_it_stays(self, node: Node, user: Node) -> str | None:
        others = [one for one in node.users if one is not user and not nodes.asks_for_size(one)]
        for writer in filter(nodes.is_in_place, (node, *others)):
            return f"{writer.name} writes to the resized tensor in place"
        if others:
            name = others[0].name if others[0].op != "output" else "it leaves the graph"
            return f"the resized tensor has another reader: {name}"
        if user is self._reader and (*user.args, *user.kwargs.values()).count(node) > 1:
            return "the reader takes the resized tensor twice"
        if nodes.has_subclass(node) or nodes.has_subclass(self._reader):
            return "an operand is a tensor subclass with operators of its own"
        if any(map(nodes.switches_mode, nodes.between(node, self._reader))):
            return "the gradient or autocast mode changes after the resize"
        return None

    def changes(self, cuda: bool) -> list[Change]:
        """Those of the steps and the refusals. The reader's own is left to its pattern."""
        changes: list[Change] = []
        for resize, reason in self.refusals.items():
            changes.append(
                partial(note_at, resize, note_rewrite, self._site(resize), False, reason)
            )
        for step in self.steps:
            changes.append(partial(_defer, step, self._call_for(step, cuda)))
        return changes

    def _site(self, resize: Node) -> Site:
        return site_of(self._operator, self._reader, resize)

    def _call_for(self, step: Node, cuda: bool) -> Sequence[Any]:
        """A function of pending.py, and its arguments."""
        name, x = name_of(step), operand_of(step)
        if (keywords := nodes.resize_options(step)) is not None:
            on_cuda = cuda and value_of(step).is_cuda
            return pending.resize, self._site(step), x, keywords, on_cuda, *self._risks(x, step)
        if name in nodes.CONCATENATIONS:
            tensors = nodes.arguments_of(step, "tensors")["tensors"]
            return pending.join, [(one, *self._risks(one, step)) for one in tensors]
        if name == "pad":
            return pending.pad, x, nodes.padding_of(step)
        if (samples := self._samples_of(step)) is not NotImplemented:
            return pending.index, x, samples
        usual = torch.contiguous_format if name == "contiguous" else torch.preserve_format
        return pending.arrange, x, step.kwargs.get("memory_format") or usual

    def _risks(self, source: Node, step: Node) -> tuple[bool, bool]:
        """Whether a source may be written to before the backward pass, and before the reader."""
        if source in self.steps or writes.is_private(source):
            return False, False
        result = value_of(self._reader)
        has_gradient = isinstance(result, Tensor) and result.is_floating_point()
        return has_gradient, not writes.nothing_writes(step, self._reader)


def site_of(operator: str, reader: Node, resize: Node) -> Site:
    """The same in each capture of a model, which the nodes' names are not."""
    traces = [node.meta.get("stack_trace") for node in (reader, resize)]
    twins = [
        node
        for node in resize.graph.nodes
        if node.target is resize.target and node.meta.get("stack_trace") == traces[1]
    ]
    return operator, nodes.place_of(reader), hash((*traces, twins.index(resize)))


def note_at(resize: Node, note: Callable[..., None], site: Site, *rest: Any) -> None:
    """Has the graph call `note` with the resize's input, whenever it runs."""
    with resize.graph.inserting_before(resize):
        resize.graph.call_function(note, (site, operand_of(resize), *rest))


def _resizes_among(steps: Sequence[Node]) -> list[Node]:
    return [step for step in steps if nodes.resize_options(step) is not None]


def _defer(step: Node, call: Sequence[Any]) -> None:
    nodes.call_instead(step, *call)
    if askers := list(filter(nodes.asks_for_size, step.users)):
        with step.graph.inserting_after(step):
            stand_in = step.graph.call_function(pending.stand_in, (step, value_of(step).dtype))
        stand_in.meta = dict(step.meta)
        for asker in askers:
            asker.replace_input_with(step, stand_in)
    del step.meta["example_value"]
