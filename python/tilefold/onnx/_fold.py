"""Rewrites a model so that its products are taken before its resizes, where that costs less."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx_ir as ir

from tilefold.onnx import _forms, _patterns
from tilefold.onnx._forms import Form
from tilefold.onnx._graph import Graph, Replacement, UnfoldableError, attributes, kind
from tilefold.onnx._patterns import RESIZES, Part, Product
from tilefold.onnx._resizes import Resize
from tilefold.onnx._shapes import input_shapes

# The prices are rough, so a form must be cheaper by a margin.
_LARGEST_SHARE = 0.85


@dataclass(frozen=True)
class Rewrite:
    node: str
    output: str
    forms: list[str]  # One for each resize that was folded.
    parts: int  # Of the concatenation that was split, or 1.
    multiply_adds_before: int
    multiply_adds_after: int


@dataclass
class Report:
    rewrites: list[Rewrite] = field(default_factory=list)
    refusals: dict[str, str] = field(default_factory=dict)  # The reason, by the node's name.
    # The values of the folded model that a last resize and an ArgMax turn into an output, each with
    # the arguments for `interpolate_argmax`.
    final_scores: dict[str, str] = field(default_factory=dict)


def fold(
    model: onnx.ModelProto, *, shapes: Mapping[str, Sequence[int]] | None = None
) -> onnx.ModelProto:
    """Returns a copy of the model in which convolutions and linear layers come before the resizes
    that they read, wherever that is faster. It has only standard operators of the model's opset,
    and gives the same results up to rounding.

    `shapes` has typical shapes of inputs with dynamic axes, by name. They only serve to compare
    costs: the axes stay dynamic.
    """
    if not isinstance(model, onnx.ModelProto):
        raise TypeError(f"fold: needs a ModelProto, as from onnx.load; got {type(model).__name__}")
    return fold_with_report(model, shapes or {})[0]


def fold_with_report(
    model: onnx.ModelProto, shapes: Mapping[str, Sequence[int]]
) -> tuple[onnx.ModelProto, Report]:
    input_shapes(model, shapes)  # Wrong shapes are an error even if there is nothing to fold.
    if not any(node.op_type in RESIZES for node in model.graph.node):
        return copy.deepcopy(model), Report()
    try:
        graph, report = Graph(model, shapes), Report()
    except UnfoldableError as reason:
        return copy.deepcopy(model), Report(refusals={"the model": str(reason)})
    # A resize that has moved past one product may have come to stand before a later one.
    for node in filter(_patterns.is_candidate, list(graph.nodes)):
        name, output = str(node.name or node.outputs[0].name), str(node.outputs[0].name)
        try:
            product = _patterns.read_product(graph, node)
            chosen = _choose(graph, product)
            graph.replace(_build(graph, product, chosen))
        except UnfoldableError as reason:
            report.refusals[name] = str(reason)
            continue
        before = _multiply_adds(product, product.weight.shape[1])
        after = before - sum(_multiply_adds(product, f.weight.shape[1]) for f in chosen.values())
        after += sum(form.multiply_adds for form in chosen.values())
        forms = [form.name for form in chosen.values()]
        report.rewrites.append(Rewrite(name, output, forms, len(product.parts), before, after))
    report.final_scores = {
        str(scores.name): arguments
        for scores, arguments in _patterns.scores_before_final_argmax(graph)
    }
    return graph.to_proto() if report.rewrites else copy.deepcopy(model), report


def _multiply_adds(product: Product, channels: int) -> int:
    return math.prod(product.output_shape) * channels * math.prod(product.weight.shape[2:])


def _cheapest_form(graph: Graph, product: Product, part: Part, node: ir.Node) -> Form:
    resize = Resize(graph, node, product.channel_axis)
    plain = _multiply_adds(product, len(part.channels)) + _forms.NODE * part.is_private
    plain += math.prod(resize.after) * _forms.RESIZED * part.is_private
    plain += math.prod(resize.after) * _forms.JOINED * part.is_joined
    adding = _forms.MOVED * math.prod(product.output_shape) + _forms.NODE
    best = min(_forms.forms(product, part, resize), key=lambda f: f.multiply_adds + f.overhead)
    share = (best.multiply_adds + best.overhead + adding * (len(product.parts) > 1)) / max(plain, 1)
    if share > _LARGEST_SHARE:
        raise UnfoldableError(
            f"{best.name} would be slower, and take about {share:.2f} times as long"
            if share > 1
            else f"{best.name} would gain too little, and save about {1 - share:.0%} of the time"
        )
    return best


def _choose(graph: Graph, product: Product) -> dict[int, Form]:
    """The form of each part that is worth folding, by its index."""
    chosen, refusal = {}, UnfoldableError("it does not read the channels of a resize as they are")
    for index, part in enumerate(product.parts):
        if (node := part.value.producer()) and kind(node) in RESIZES and part.channels:
            try:
                chosen[index] = _cheapest_form(graph, product, part, node)
            except UnfoldableError as reason:
                refusal = reason
    if not chosen:
        raise refusal
    return chosen


def _build(graph: Graph, product: Product, chosen: Mapping[int, Form]) -> Replacement:
    new, axis = Replacement(graph, product.node), product.channel_axis
    bias = [*product.node.inputs, None][2]
    rest = [part for i, part in enumerate(product.parts) if i not in chosen and part.channels]
    total = _forms.build(product, list(chosen.values()), new, None if rest else bias)
    if rest:
        # Runtimes fuse the last convolution with the sum and the activation after it.
        values = [part.value for part in rest]
        source = new.add("Concat", *values, axis=axis) if values[1:] else values[0]
        weight = product.weight[:, np.concatenate([part.channels for part in rest])]
        total = new.add("Add", _forms.multiply(product, new, source, weight, bias), total)
    rank = len(product.output_shape)
    for view in product.views:
        if view.op_type == "Reshape":
            # A size of -1 has no value in an empty batch, so the pixels are counted. Without the
            # last Gather, ONNX Runtime would put -1 in place of that count.
            spatial = [index for index in range(1, rank) if index != axis]
            pixels = new.add("ReduceProd", new.add("Gather", new.add("Shape", total), spatial))
            sizes = new.add("Concat", [0, len(product.weight)], pixels, axis=0)
            sizes = new.add("Gather", sizes, [0, 1, 2] if axis == 1 else [0, 2, 1])
            total = new.add("Reshape", total, sizes)
            axis, rank = min(axis, 2), 3
        else:
            total = new.add("Transpose", total, **attributes(view))
            axis = _patterns.permutation(graph, view).index(axis)
    return new
