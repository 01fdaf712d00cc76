"""A Resize node as a linear map that treats all channels alike."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from tilefold.onnx._graph import Graph, Operand, Replacement, UnfoldableError, attributes, operand

_RULE = "coordinate_transformation_mode"
_FLOOR = {_RULE: "asymmetric", "nearest_mode": "floor"}
# Where no axis shrinks, and the factors are whole, these three are the same.
_HALF_PIXEL = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")


def own_arguments(graph: Graph, node: ir.Node) -> str | None:
    """How tilefold's functions name the node's filter and coordinates, unless they lack them."""
    options = attributes(node)
    rules = _FLOOR if graph.opset < 11 else options
    rule, mode = rules.get(_RULE, "half_pixel"), options.get("mode", "nearest")
    if mode == "nearest":
        names = {
            ("asymmetric", "floor"): "nearest",
            ("half_pixel", "round_prefer_ceil"): "nearest-exact",
        }
        name = names.get((rule, rules.get("nearest_mode", "")))
        return name and f'mode="{name}"'
    is_other_cubic = options.get("cubic_coeff_a", -0.75) != -0.75 or options.get("exclude_outside")
    if options.get("antialias") or (mode == "cubic" and is_other_cubic):
        return None
    if rule not in ("half_pixel", "pytorch_half_pixel", "align_corners"):
        return None
    return f'mode="{mode}", align_corners={rule == "align_corners"}'


class Resize:
    """Raises `UnfoldableError` unless the node commutes with a product over `channel_axis`."""

    def __init__(self, graph: Graph, node: ir.Node, channel_axis: int) -> None:
        self.source, result, options = operand(node), node.outputs[0], attributes(node)
        self.before, self.after = graph.shape(self.source), graph.shape(result)
        self._node, self._channel_axis, self._options = node, channel_axis, options
        rank, name = len(self.before), node.name or result.name
        self._axes = [axis % rank for axis in options.get("axes", range(rank))]
        rules = _FLOOR if graph.opset < 11 else options
        rule, mode = rules.get(_RULE, "half_pixel"), options.get("mode", "nearest")
        scales, sizes = [*node.inputs, None, None, None][1 if graph.opset < 11 else 2 :][:2]
        # An empty tensor stands for an input that is left out.
        self._sizes = sizes if sizes and all(graph.shape(sizes)) else None
        self._factors = factors = np.divide(self.after, np.maximum(self.before, 1))
        if not self._sizes:
            factors[self._axes] = graph.usual_value(scales) if scales else options["scales"]

        if rule == "tf_crop_and_resize":
            raise UnfoldableError(f"{name} crops, and fills the rest with a constant")
        if rule == "tf_half_pixel_for_nn":
            raise UnfoldableError(f"{name} shifts the batch and the channels by half a step")
        if options.get("keep_aspect_ratio_policy", "stretch") != "stretch":
            raise UnfoldableError(f"{name} keeps the aspect ratio")
        kept = [0, channel_axis]
        if not graph.keeps_axes(self.source, result, kept) or any(factors[kept] != 1):
            raise UnfoldableError(f"{name} changes the batch or the channels")

        is_constant = not self._sizes and (not scales or graph.constant(scales) is not None)
        is_constant |= graph.has_fixed_size(self.source) and graph.has_fixed_size(result)
        self._is_whole = is_constant and all(factors) and not any(factors % 1)
        rounds = rule in _HALF_PIXEL and rules.get("nearest_mode", "round").startswith("round")
        floors = rule == "asymmetric" and rules.get("nearest_mode") == "floor"
        repeats = self._is_whole and mode == "nearest" and (rounds or floors)
        # If the node only repeats each pixel, at every size: how often, along each spatial axis.
        self.repeats = [int(factor) for factor in factors[2:] if repeats]
        # Of the ways to say the same, take the one for which ONNX Runtime has a fast kernel.
        if self._is_whole and rule in _HALF_PIXEL:
            options |= _FLOOR if repeats else {_RULE: "half_pixel"}
        # That runtime has three tiers of kernels: fast, plain and slow.
        is_filter = mode == "cubic" or bool(options.get("antialias"))
        self.is_slow = is_filter or (mode == "nearest" and rank > 4)
        suits = repeats or (self._is_whole and mode == "linear")
        self.is_fast = suits and rank == 4 and channel_axis == 1 and not is_filter

    def for_channels(self, new: Replacement, channels: int) -> Callable[[ir.Value], ir.Value]:
        """A function that adds the same resize of a value with another number of channels."""
        inputs: list[Operand] = [*self._node.inputs[1:3], self._sizes]
        if self._sizes and self._is_whole:  # Factors are constants even if the batch is dynamic.
            inputs[1:] = [new.store(self._factors[self._axes].astype(np.float32))]
        elif self._sizes and self._channel_axis in self._axes:
            count = len(self._axes)
            order = [count if a == self._channel_axis else i for i, a in enumerate(self._axes)]
            inputs[2] = new.add("Gather", new.add("Concat", self._sizes, [channels], axis=0), order)
        return lambda source: new.add(self._node.op_type, source, *inputs, **self._options)
