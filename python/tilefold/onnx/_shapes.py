"""The shape of every value in a model, for given shapes of its inputs.

Exporters compute the sizes of a Resize or a Reshape inside the graph, and ONNX's inference for a
whole model loses track of them. So the nodes are inferred one by one here, and small values such as
those sizes are computed on the way. The contents of an input are never known, default or not.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator

Array = NDArray[Any]
Shape = tuple[int, ...]

# Exporters compute sizes and rearrange weights with these. DequantizeLinear is left out on purpose:
# a runtime takes it as the sign to run the next node on integers.
COMPUTABLE = frozenset(
    """Abs Add And Cast CastLike Ceil Clip Concat Constant ConstantOfShape Div Equal Expand Flatten
    Floor Gather GatherND Greater GreaterOrEqual Identity Less LessOrEqual Max Min Mod Mul Neg Not
    Or Pad Pow Range Reciprocal ReduceL2 ReduceMax ReduceMin ReduceProd ReduceSum Reshape Round
    ScatterND Slice Split Sqrt Squeeze Sub Tile Transpose Unsqueeze Where""".split()  # noqa: SIM905
)
MOST_COMPUTED_ELEMENTS = 256
# For dynamic axes. 448 suits patches of 14 and of 16, and six halvings.
_USUAL_CHANNELS, _USUAL_SIDE, _USUAL_VOLUME_SIDE = 3, 448, 64


def declared_shape(value_type: onnx.TypeProto) -> list[int | None] | None:
    """None stands for a dynamic axis, or an unknown rank."""
    if not value_type.tensor_type.HasField("shape"):
        return None
    axes = value_type.tensor_type.shape.dim
    return [a.dim_value if a.HasField("dim_value") and a.dim_value >= 0 else None for a in axes]


def fed_inputs(model: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
    """All that a caller can feed. Before IR version 4, constants had to be listed as inputs too;
    since then, an initializer that is listed is only a default value."""
    constants = {tensor.name for tensor in model.graph.initializer if model.ir_version < 4}
    return {value.name: value.type for value in model.graph.input if value.name not in constants}


def input_shapes(
    model: onnx.ModelProto, given: Mapping[str, Sequence[int]], multiples: Shape = (1, 1, 1)
) -> dict[str, Shape]:
    """Dynamic axes get the `given` sizes, or their default value's, or usual ones; then `multiples`
    scale the batch, the channels and the spatial axes. Axes of one name get one size."""
    inputs = fed_inputs(model)
    for name, shape in given.items():
        if name not in inputs:
            raise ValueError(f"the model has no input {name!r}; it has {', '.join(inputs)}")
        declared = declared_shape(inputs[name])
        fits = declared is None or (
            len(declared) == len(shape)
            and all(fixed in (None, size) for fixed, size in zip(declared, shape, strict=True))
        )
        if not fits or min(shape, default=1) < 1:
            raise ValueError(f"the input {name!r} of shape {declared} cannot be {list(shape)}")
    typical = {tensor.name: tensor.dims for tensor in model.graph.initializer} | dict(given)
    batch, channels, zoom = multiples
    shapes: dict[str, Shape] = {}
    named: dict[str, int] = {}
    for name in sorted(inputs, key=lambda name: (name not in given, name not in typical)):
        declared = declared_shape(inputs[name])
        if declared is None and name not in typical:
            continue
        rank = len(declared if declared is not None else typical[name])
        side = _USUAL_VOLUME_SIDE if rank > 4 else _USUAL_SIDE
        has_channels = rank > 2 and not (declared and declared[-1] and not declared[-2])
        usual = [1, _USUAL_CHANNELS if has_channels else side, *[side] * rank][:rank]
        factors = [batch, channels if has_channels else zoom, *[zoom] * rank]
        sizes = [n * f for n, f in zip(typical.get(name, usual), factors, strict=False)]
        for axis, fixed in enumerate(declared or ()):
            if fixed is not None:
                sizes[axis] = fixed
            elif symbol := inputs[name].tensor_type.shape.dim[axis].dim_param.strip("?"):
                sizes[axis] = named.setdefault(symbol, sizes[axis])
        shapes[name] = tuple(sizes)
    return shapes


def compute(node: onnx.NodeProto, inputs: Mapping[str, Array], opset: int) -> dict[str, Array]:
    """The outputs of a computable node, or none if ONNX's reference cannot run it."""
    if not any(item.t.external_data for item in node.attribute):
        # Each operator fails in its own way, also at sizes that the model is not for.
        with suppress(Exception), np.errstate(all="ignore"):
            results = ReferenceEvaluator(node, opsets={"": opset}).run(None, dict(inputs))
            return dict(zip(node.output, map(np.asarray, results), strict=False))
    return {}


class Inference:
    """What is known of each value, by its name, when the inputs have certain shapes."""

    def __init__(self, model: onnx.ModelProto, shapes: Mapping[str, Shape]) -> None:
        self.values: dict[str, Array] = {}  # Small ones, such as sizes.
        self.types, self._imports = fed_inputs(model), list(model.opset_import)
        for name, shape in shapes.items():
            element = self.types[name].tensor_type.elem_type
            self.types[name] = onnx.helper.make_tensor_type_proto(element, shape)

    def shape(self, name: str | None) -> Shape | None:
        """None unless every axis is known."""
        sizes = declared_shape(self.types[name]) if name in self.types else None
        return None if sizes is None or None in sizes else tuple(size or 0 for size in sizes)

    def infer(self, node: onnx.NodeProto, schema: onnx.defs.OpSchema, read: set[str]) -> None:
        types = {name: self.types[name] for name in read if name in self.types}
        values = {name: self.values[name] for name in read if name in self.values}
        data = {name: onnx.numpy_helper.from_array(value) for name, value in values.items()}
        # An input of unknown type, or sizes that the model is not for.
        with suppress(KeyError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            infer = onnx.shape_inference.infer_node_outputs
            self.types |= infer(schema, node, types, data, opset_imports=self._imports)
        if node.op_type in ("Shape", "Size") and (shape := self.shape(node.input[0])) is not None:
            ends = {item.name: item.i for item in node.attribute}
            part = shape[ends.get("start") : ends.get("end")]
            result = part if node.op_type == "Shape" else math.prod(shape)
            self.values[node.output[0]] = np.array(result, np.int64)
        elif node.op_type in COMPUTABLE and read == values.keys():
            shapes = map(self.shape, node.output)
            if all(s is not None and math.prod(s) <= MOST_COMPUTED_ELEMENTS for s in shapes):
                self.values |= compute(node, values, schema.since_version)
