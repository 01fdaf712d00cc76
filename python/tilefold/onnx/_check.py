"""Runs a model and its folded copy in ONNX Runtime, on the same random input."""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from tilefold.onnx._files import move_weights_out
from tilefold.onnx._shapes import Array, fed_inputs, input_shapes

# Of a value's largest magnitude. A wrong rewrite is off by about 1.
_TOLERANCES = {"float16": 2e-2, "float32": 1e-3, "float64": 1e-3}


def compare(
    model: onnx.ModelProto,
    folded: onnx.ModelProto,
    changed: Sequence[str],
    shapes: Mapping[str, Sequence[int]],
) -> str:
    """Says how close the two are, or why they were not compared. Raises if they differ.

    The `changed` values decide, and not the model's outputs: after an ArgMax or a TopK, a change
    in the last bit may rightly pick another element.
    """
    names = [name for node in folded.graph.node for name in node.output if name in changed]
    try:
        inputs = _random_inputs(model, shapes)
        expected = _run(model, names, inputs)
    except Exception as error:  # The runtime's errors have no common base.
        reason = str(error).strip().partition("\n")[0]
        return f"not checked: ONNX Runtime cannot run the original on random input: {reason}"
    try:
        results = _run(folded, names, inputs)
    except Exception as error:
        raise RuntimeError(f"the folded model does not run, so it is not saved: {error}") from None

    if not all(np.isfinite(expected[name]).all() for name in names):
        return "not checked: the original gives NaN or infinity on random input"
    errors = {name: _error(results[name], values) for name, values in expected.items()}
    for name in names:
        if not (off := errors[name]) <= _TOLERANCES[expected[name].dtype.name]:
            raise RuntimeError(f"{name} is off by {off:.1e} of its largest value; nothing is saved")
    worst = max((errors[name] for name in names), default=0)
    outputs = [errors[value.name] for value in model.graph.output if value.name in errors]
    text = f"errors are {worst:.1e} of the largest value at the rewritten nodes"
    text += f", and {max(outputs):.1e} at the outputs" if outputs else ""
    return f"checked in ONNX Runtime: {text}"


def _random_inputs(model: onnx.ModelProto, given: Mapping[str, Sequence[int]]) -> dict[str, Array]:
    """Wide integers are sizes, masks or indices, for which 1 is the likeliest to be valid."""
    shapes, random, inputs = input_shapes(model, given), np.random.default_rng(0), {}
    defaults = {tensor.name for tensor in model.graph.initializer}
    for name, declared in fed_inputs(model).items():
        if name in defaults and name not in given:
            continue
        if name not in shapes:
            raise ValueError(f"the shape of {name} is unknown")
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.tensor_type.elem_type)
        low, high = (0, 1) if dtype.kind == "f" else (0, 256) if dtype == np.uint8 else (1, 1)
        inputs[name] = np.asarray(random.uniform(low, high, shapes[name]), dtype)
    return inputs


def _run(model: onnx.ModelProto, names: list[str], inputs: dict[str, Array]) -> dict[str, Array]:
    """The values of these names, and the model's outputs that are floats."""
    import onnxruntime

    model = copy.deepcopy(model)
    outputs = [value.name for value in model.graph.output]
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in outputs)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    onnxruntime.set_seed(0)  # Both models draw the same noise, if they draw any.
    with tempfile.TemporaryDirectory() as folder:
        move_weights_out(model, Path(folder, "weights"))  # A serialized model cannot pass 2 GB.
        onnx.save(model, path := Path(folder, "model.onnx"))
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        results = zip(model.graph.output, session.run(None, inputs), strict=True)
    return {v.name: r for v, r in results if isinstance(r, np.ndarray) and r.dtype.kind == "f"}


def _error(result: Array, expected: Array) -> float:
    if result.shape != expected.shape:
        return np.inf
    finite = np.isfinite(expected)
    result, expected = result[finite].astype(np.float64), expected[finite].astype(np.float64)
    return float(np.abs(result - expected).max(initial=0) / (np.abs(expected).max(initial=0) or 1))
