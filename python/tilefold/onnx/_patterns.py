"""Finds the products over channels that read a resized value, alone or joined with others."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from tilefold.onnx._graph import Graph, UnfoldableError, attributes, kind, operand
from tilefold.onnx._resizes import own_arguments
from tilefold.onnx._shapes import Array, Shape

RESIZES = ("Resize", "Upsample")
# The nodes that may stand between a resize and each kind of product.
_BETWEEN = {
    "Conv": ("Concat", "Identity", "Cast", "Pad"),
    "MatMul": ("Concat", "Identity", "Cast", "Pad", "Transpose", "Reshape"),
}
# The nodes that may stand before and after an ArgMax that ends a model.
_BEFORE_ARGMAX = ("Identity", "Cast", "Softmax", "LogSoftmax", "Sigmoid", "Transpose")
_AFTER_ARGMAX = ("Identity", "Cast", "Squeeze", "Unsqueeze", "Reshape", "Transpose")


@dataclass(frozen=True)
class Part:
    """Some of the channels that a product reads."""

    value: ir.Value
    channels: range
    is_joined: bool  # By a Concat that nothing else reads.
    is_private: bool  # Nothing else reads the value.


@dataclass(frozen=True)
class Product:
    """A Conv, or a MatMul as the 1x1 convolution that it is."""

    node: ir.Node
    weight: Array  # (outputs, inputs, kernel...)
    parts: list[Part]
    channel_axis: int  # The second or the last.
    output_shape: Shape  # In the order of the parts' axes.
    views: list[ir.Node]  # The Transpose and Reshape nodes from the parts to a MatMul.

    @property
    def reaches(self) -> list[int]:
        """From the first tap to the last, along each axis."""
        return [(k - 1) * d for k, d in zip(self.weight.shape[2:], self.dilations, strict=True)]

    @property
    def dilations(self) -> list[int]:
        return list(attributes(self.node).get("dilations", [1] * (self.weight.ndim - 2)))

    @property
    def crops(self) -> list[int]:
        """The outputs that full padding would add: all starts, then all ends."""
        options, reaches = attributes(self.node), self.reaches
        less, more = [reach // 2 for reach in reaches], [reach - reach // 2 for reach in reaches]
        same = {"SAME_UPPER": less + more, "SAME_LOWER": more + less}
        pads = same.get(options.get("auto_pad", "")) or options.get("pads", [0] * 2 * len(reaches))
        return [reach - pad for reach, pad in zip(reaches * 2, pads, strict=True)]


def _is_read_once(value: ir.Value) -> bool:
    return len(value.uses()) + value.is_graph_output() == 1


def is_candidate(product: ir.Node) -> bool:
    """A quick look at the kinds of nodes, which needs no shapes."""
    pending, seen = [operand(product)] if kind(product) in _BETWEEN else [], set()
    while pending:
        if kind(node := pending.pop().producer()) in RESIZES:
            return True
        if node and node not in seen and kind(node) in _BETWEEN[product.op_type]:
            seen.add(node)
            pending += filter(None, node.inputs[: None if node.op_type == "Concat" else 1])
    return False


def read_product(graph: Graph, node: ir.Node) -> Product:
    if graph.opset < 7:
        raise UnfoldableError("the model's opset is below 7")
    if (weight := graph.constant(operand(node, 1))) is None:
        raise UnfoldableError("its weight is not a constant, or is quantized")
    if weight.dtype not in (np.float16, np.float32, np.float64):
        raise UnfoldableError(f"its type is {weight.dtype}")
    if not np.isfinite(weight).all():
        raise UnfoldableError("its weight holds NaN or infinity, so the order of the sums matters")
    product = (_read_conv if node.op_type == "Conv" else _read_matmul)(graph, node, weight)
    if product.parts[-1].channels.stop != product.weight.shape[1] or not weight.size:
        raise UnfoldableError("its weight does not fit its input at the sizes that were tried")
    return product


def _read_conv(graph: Graph, node: ir.Node, weight: Array) -> Product:
    options = attributes(node)
    if options.get("group", 1) != 1 or set(options.get("strides", [1])) != {1}:
        raise UnfoldableError("it has groups or a stride")
    parts = list(_parts(graph, operand(node), channel_axis=1, is_private=True))
    return Product(node, weight, parts, 1, graph.shape(node.outputs[0]), views=[])


def _read_matmul(graph: Graph, node: ir.Node, weight: Array) -> Product:
    value, is_private = operand(node), True
    axis, views = len(graph.shape(value)) - 1, []
    while view := value.producer():
        if kind(view) == "Transpose":
            axis = permutation(graph, view)[axis]
            views.append(view)
        elif kind(view) == "Reshape" and _flattens_pixels(graph, view, axis):
            axis = 1 if axis == 1 else len(graph.shape(operand(view))) - 1
            views.append(view)
        elif not _changes_nothing(graph, view):
            break
        value, is_private = operand(view), is_private and _is_read_once(value)
    shape = list(graph.shape(value))
    axes = len(shape) - 2
    if weight.ndim != 2 or axes < 1 or axis not in (1, axes + 1):
        raise UnfoldableError("it is not a product over channels")
    shape[axis] = weight.shape[1]
    weight = weight.T.reshape(weight.shape[::-1] + (1,) * axes)
    parts = list(_parts(graph, value, axis, is_private))
    return Product(node, weight, parts, axis, tuple(shape), views[::-1])


def permutation(graph: Graph, transpose: ir.Node) -> list[int]:
    given = attributes(transpose).get("perm")
    return list(given or range(len(graph.shape(operand(transpose))))[::-1])


def _flattens_pixels(graph: Graph, reshape: ir.Node, channel_axis: int) -> bool:
    """Into (batch, channels, pixels) or (batch, pixels, channels)."""
    old, new = operand(reshape), reshape.outputs[0]
    flattens = channel_axis > 0 and len(graph.shape(old)) >= len(graph.shape(new)) == 3
    return flattens and graph.keeps_axes(old, new, (0, 1 if channel_axis == 1 else -1))


def _changes_nothing(graph: Graph, node: ir.Node) -> bool:
    if kind(node) == "Cast":
        return graph.element_type(operand(node)) == graph.element_type(node.outputs[0])
    if kind(node) == "Pad":  # U-Nets pad by the difference of two sizes, which is often 0.
        if len(node.inputs) == 1:
            return not any(attributes(node)["pads"])
        is_fixed = graph.has_fixed_size(operand(node)) and graph.has_fixed_size(node.outputs[0])
        return is_fixed and not graph.usual_value(operand(node, 1)).any()
    return kind(node) == "Identity"


def _parts(graph: Graph, whole: ir.Value, channel_axis: int, is_private: bool) -> Iterator[Part]:
    first, pending = 0, [(whole, False, is_private)]
    while pending:
        value, is_joined, is_private = pending.pop()
        node, shape = value.producer(), graph.shape(value)
        is_private = is_private and _is_read_once(value)
        joins = node and kind(node) == "Concat"
        if node and _changes_nothing(graph, node):
            pending.append((operand(node), is_joined, is_private))
        elif node and joins and attributes(node)["axis"] % len(shape) == channel_axis:
            pending += [(part, is_private, is_private) for part in node.inputs[::-1] if part]
        elif pending and len({tried[channel_axis] for tried in graph.shapes(value) if tried}) > 1:
            raise UnfoldableError(f"the channels of {value.name} are not fixed")
        else:
            yield Part(value, range(first, first + shape[channel_axis]), is_joined, is_private)
            first += shape[channel_axis]


def scores_before_final_argmax(graph: Graph) -> Iterator[tuple[ir.Value, str]]:
    """The input of each resize whose ArgMax over the channels is an output of the model, and the
    arguments with which `interpolate_argmax` does the same, if it can."""
    for output in graph.nodes.outputs:
        node = output.producer()
        while node and kind(node) in _AFTER_ARGMAX:
            node = operand(node).producer()
        if node is None or kind(node) != "ArgMax":
            continue
        axis, node = attributes(node).get("axis", 0), operand(node).producer()
        while node and kind(node) in _BEFORE_ARGMAX:
            order = attributes(node).get("perm") if kind(node) == "Transpose" else None
            axis, node = order[axis] if order else axis, operand(node).producer()
        if node and kind(node) in RESIZES:
            try:
                is_over_channels = axis and graph.keeps_axes(operand(node), node.outputs[0], [axis])
            except UnfoldableError:  # The caller feeds the size.
                is_over_channels = axis in (1, -3)
            if is_over_channels and (arguments := own_arguments(graph, node)):
                yield operand(node), arguments + ", channel_axis=-1" * (axis not in (1, -3))
