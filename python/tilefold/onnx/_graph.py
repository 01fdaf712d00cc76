"""A model in `onnx_ir`: what is certain of its values, and replacing its nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from tilefold.onnx import _shapes
from tilefold.onnx._files import find_all
from tilefold.onnx._shapes import Array, Shape

# Dynamic axes are tried at these multiples: (of the batch, of the channels, of the spatial axes).
# Most models refuse other channels, so the last trial counts only as far as it gets.
_TRIALS = ((1, 1, 1), (2, 1, 2), (1009, 1, 1), (1, 2, 1))

Operand = ir.Value | Array | list[int] | None


class UnfoldableError(Exception):
    """The reason to leave a node as it is."""


def kind(node: ir.Node | None) -> str:
    """The name of a standard operator; another domain may use the same names for anything."""
    return node.op_type if node is not None and not node.domain else ""


def attributes(node: ir.Node) -> dict[str, Any]:
    return {name: item.value for name, item in node.attributes.items()}


def operand(node: ir.Node, index: int = 0) -> ir.Value:
    if index >= len(node.inputs) or (value := node.inputs[index]) is None:
        raise ValueError(f"the {node.op_type} node {node.name!r} lacks its input {index}")
    return value


class Graph:
    def __init__(self, proto: onnx.ModelProto, shapes: Mapping[str, Sequence[int]]) -> None:
        if proto.training_info or any(find_all(onnx.SparseTensorProto, proto)):
            raise UnfoldableError("onnx-ir would drop its sparse tensors or training graphs")
        try:
            self._model = ir.serde.deserialize_model(proto)
            self._model.graph.sort()  # Runtimes take the nodes in any order. A cycle raises.
        except (ir.serde.SerdeError, ValueError) as error:
            raise UnfoldableError(f"onnx-ir cannot read it: {error.__cause__ or error}") from None
        self.nodes, self._fed = self._model.graph, _shapes.fed_inputs(proto)
        self.opset = max(self.nodes.opset_imports.get(domain, 0) for domain in ("", "ai.onnx"))
        self.mark = "fold"  # Part of every new name, and of no old one.
        names = [*ir.convenience.create_value_mapping(self.nodes), *(n.name for n in self.nodes)]
        while any(f"/{self.mark}/" in str(name) for name in names):
            self.mark += "_"
        self._declared = {v.name: v.type for v in (*proto.graph.value_info, *proto.graph.output)}
        inputs = {name: _shapes.declared_shape(value) for name, value in self._fed.items()}
        # The values that descend from a dynamic axis, and from one other than the first.
        self._dynamic = {n for n, axes in inputs.items() if axes is None or None in axes}
        self._varying = {n for n, axes in inputs.items() if axes is None or None in axes[1:]}
        self._trials = [
            _shapes.Inference(proto, _shapes.input_shapes(proto, shapes, multiples))
            for multiples in _TRIALS[: None if self._dynamic else 1]
        ]
        self._learn(list(self.nodes.initializers.values()), list(self.nodes))

    def _stored(self, value: ir.Value) -> ir.TensorProtocol | None:
        return None if value.name in self._fed else value.const_value

    def _learn(self, constants: Sequence[ir.Value], nodes: Sequence[ir.Node]) -> None:
        for tensor in filter(None, map(self._stored, constants)):
            name, sizes = str(tensor.name), tensor.shape.numpy()
            is_small = tensor.size <= _shapes.MOST_COMPUTED_ELEMENTS
            for trial in self._trials:
                trial.types[name] = onnx.helper.make_tensor_type_proto(tensor.dtype, sizes)
                if is_small and not isinstance(tensor, ir.ExternalTensor):
                    trial.values[name] = tensor.numpy()
        for node in nodes:
            # The body of an If or a Loop may read any value of the graph around it.
            inner = ir.traversal.RecursiveGraphIterator(ir.GraphView([], [], nodes=[node]))
            read = {str(value.name) for reader in inner for value in reader.inputs if value}
            proto, key = ir.serde.serialize_node(node), (kind(node), self.opset)
            schema = onnx.defs.get_schema(*key) if onnx.defs.has(*key) else None
            has_rule = schema is not None and schema.has_type_and_shape_inference_function
            for trial in self._trials:
                if schema and has_rule:
                    trial.infer(proto, schema, read)
                else:  # A declared shape may be that of a default value, so it is never fixed.
                    trial.types |= {n: t for n in proto.output if (t := self._declared.get(n))}
            for names in (self._dynamic, self._varying):
                if not has_rule or not names.isdisjoint(read):
                    names.update(proto.output)

    def shapes(self, value: ir.Value) -> list[Shape | None]:
        """One for each size of the inputs that was tried; the first is the usual size."""
        shapes = [trial.shape(value.name) for trial in self._trials]
        if None in shapes[:3]:
            raise UnfoldableError(f"the shape of {value.name} does not follow from input shapes")
        return shapes

    def shape(self, value: ir.Value) -> Shape:
        """At the usual size of the inputs, for which costs are counted."""
        return self.shapes(value)[0] or ()

    def keeps_axes(self, old: ir.Value, new: ir.Value, axes: Sequence[int]) -> bool:
        trials = zip(self.shapes(old), self.shapes(new), strict=True)
        return all(one[a] == other[a] for one, other in trials if one and other for a in axes)

    def has_fixed_size(self, value: ir.Value) -> bool:
        """Apart from its first axis."""
        sizes = {shape[1:] for shape in self.shapes(value) if shape}
        return value.name not in self._varying and len(sizes) == 1

    def element_type(self, value: ir.Value) -> int:
        return self._trials[0].types.get(str(value.name), onnx.TypeProto()).tensor_type.elem_type

    def usual_value(self, value: ir.Value) -> Array:
        """Of a small value, at the usual size of the inputs."""
        if value.name not in self._trials[0].values:
            raise UnfoldableError(f"{value.name} depends on the model's input")
        return self._trials[0].values[value.name]

    def constant(self, wanted: ir.Value) -> Array | None:
        """The contents, if they are the same in every run."""
        known: dict[str, Array] = {}
        needed, pending = set(), [wanted]
        while pending:
            name, node = str((value := pending.pop()).name), value.producer()
            if isinstance(tensor := self._stored(value), ir.ExternalTensor):
                raise UnfoldableError(f"the external data of {name} is not loaded")
            if tensor is not None:
                known[name] = tensor.numpy()
            elif name in self._trials[0].values and name not in self._dynamic:
                known[name] = self._trials[0].values[name]
            elif node is None or kind(node) not in _shapes.COMPUTABLE:
                return None
            elif node not in needed:
                needed.add(node)
                pending += filter(None, node.inputs)
        steps = [ir.serde.serialize_node(node) for node in self.nodes if node in needed]
        readers = Counter(name for step in steps for name in step.input)
        for step in steps:
            inputs = {name: known[name] for name in step.input if name in known}
            known |= _shapes.compute(step, inputs, self.opset)
            readers.subtract(step.input)
            for name in inputs:  # Or a long chain would hold a copy of a weight for each link.
                if not readers[name]:
                    del known[name]
        return known.get(str(wanted.name))

    def replace(self, new: Replacement) -> None:
        """The last new node takes over the old one's name, output and metadata."""
        old, heir = new.old, new.nodes[-1]
        heir.name, heir.doc_string = old.name, old.doc_string
        heir.metadata_props.update(old.metadata_props)
        replace = ir.convenience.replace_nodes_and_values
        replace(self.nodes, old, [old], new.nodes, old.outputs, heir.outputs)
        for value in new.constants:
            self.nodes.register_initializer(value)
        self._learn(new.constants, new.nodes[:-1])

    def to_proto(self) -> onnx.ModelProto:
        self.nodes.inputs[:] = [value for value in self.nodes.inputs if value.name in self._fed]
        RemoveUnusedNodesPass()(self._model)
        if self._model.ir_version < 4:  # Constants had to be listed as inputs.
            self.nodes.inputs.extend(self.nodes.initializers.values())
        return ir.serde.serialize_model(self._model)


class Replacement:
    """The nodes that take the place of one."""

    def __init__(self, graph: Graph, old: ir.Node) -> None:
        self.graph, self.old, self._stem = graph, old, f"{old.outputs[0].name}/{graph.mark}"
        self.nodes: list[ir.Node] = []
        self.constants: list[ir.Value] = []

    def add(self, operator: str, *inputs: Operand, **attributes: Any) -> ir.Value:
        """Appends a node, and returns its output."""
        values = [self.store(v) if isinstance(v, np.ndarray | list) else v for v in inputs]
        name = f"{self._stem}/{len(self.nodes)}"
        self.nodes.append(node := ir.node(operator, values, attributes, name=name))
        node.outputs[0].name = name
        return node.outputs[0]

    def store(self, contents: Array | list[int]) -> ir.Value:
        array = np.array(contents, np.int64) if isinstance(contents, list) else contents
        tensor = ir.Tensor(array, name=f"{self._stem}/constant_{len(self.constants)}")
        self.constants.append(ir.tape.Tape().initializer(tensor))
        return self.constants[-1]
