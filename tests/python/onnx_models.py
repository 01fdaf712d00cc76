"""Small models in ONNX's text format, for the tests of folding."""

import dataclasses

import numpy as np
import onnx
import onnxruntime
import pytest

from tilefold.onnx import _fold, _forms

DOUBLE = np.float32([1, 1, 2, 2])
IMAGE = "(float[1,8,4,5] x) => (float[?,?,?,?] y)"


def make_model(signature, body, opset=18, ir_version=8, dtype=np.float32, **constants):
    """A constant that is a tuple is the shape of random weights."""
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}]>'
    model = onnx.parser.parse_model(f"{header} network {signature} {{ {body} }}")
    random = np.random.default_rng(0)
    for name, value in constants.items():
        if isinstance(value, tuple):
            value = (random.standard_normal(value) / np.sqrt(np.prod(value[1:]))).astype(dtype)
        tensor = onnx.numpy_helper.from_array(np.asarray(value), name)
        model.graph.initializer.append(tensor)
        if ir_version < 4:
            describe = onnx.helper.make_tensor_value_info
            model.graph.input.append(describe(name, tensor.data_type, tensor.dims))
    return model


def decoder(shape="1,256,16,16", mode="linear", kernel=3):
    """Doubles its input and convolves it."""
    body = f"""
        large = Resize <mode = "{mode}"> (x, , scales)
        y = Conv <pads = {[kernel // 2] * 4}> (large, weight, bias)"""
    return make_model(
        f"(float[{shape}] x) => (float[?,?,?,?] y)",
        body,
        scales=np.float32([1, 1, 2, 2]),
        weight=(32, 256, kernel, kernel),
        bias=(32,),
    )


def run(model, inputs, optimized=False):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options).run(None, inputs)


def assert_same_results(model, folded, dtype=np.float32, tolerance=1e-5, **shapes):
    random = np.random.default_rng(1)
    inputs = {name: random.standard_normal(shape).astype(dtype) for name, shape in shapes.items()}
    for result, expected in zip(run(folded, inputs), run(model, inputs), strict=True):
        allowed = tolerance * np.abs(expected).max()
        np.testing.assert_allclose(result, expected, rtol=0, atol=allowed, strict=True)


@pytest.fixture(name="always")
def always_fixture(monkeypatch):
    """Folds whatever it costs, so that small models do."""
    monkeypatch.setattr(_fold, "_LARGEST_SHARE", np.inf)


def prefer(monkeypatch, name):
    def forms(*arguments, every=_forms.forms):
        for form in every(*arguments):
            yield dataclasses.replace(form, overhead=-1e30) if form.name == name else form

    monkeypatch.setattr(_forms, "forms", forms)


def folded_forms(model, **shapes):
    """Also checks the folded model, and its results at these shapes."""
    folded, report = _fold.fold_with_report(model, {})
    onnx.checker.check_model(folded, full_check=True)
    assert {node.domain for node in folded.graph.node} == {""}
    assert_same_results(model, folded, **shapes)
    return [form for rewrite in report.rewrites for form in rewrite.forms]


def refusal(model):
    folded, report = _fold.fold_with_report(model, {})
    assert folded == model
    (reason,) = report.refusals.values()
    return reason


def random_layer(choose, form):
    axes = 3 if form == "transposed convolution" else choose.choice([1, 2, 2, 3])
    mode = choose.choice(["nearest", "nearest", "linear", *["cubic"] * (axes == 2)])
    low = [choose.randint(1, 6) for _ in range(axes)]
    whole = choose.random() < 0.6
    high = [n * choose.randint(1, 4) if whole else n + choose.randint(0, 9) for n in low]
    kernel = [choose.choice([1, 2, 3, 3, 5]) for _ in low] if choose.random() < 0.8 else [1] * axes
    dilations = [choose.choice([1, 1, 2]) for _ in low]
    reaches = [(k - 1) * step for k, step in zip(kernel, dilations, strict=True)]
    before = [choose.randint(0, reach + (choose.random() < 0.1)) for reach in reaches]
    after = [max(r - b, 0) + (choose.random() < 0.1) for r, b in zip(reaches, before, strict=True)]
    padding = f"pads = {before + after}, dilations = {dilations}"
    if choose.random() < 0.2:
        padding = f'auto_pad = "SAME_{choose.choice(["UPPER", "LOWER"])}"'
    transformation = choose.choice(
        ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    )
    rounding = choose.choice(["floor", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
    if form == "transposed convolution" and choose.random() < 0.5:
        mode, transformation, rounding = "nearest", "half_pixel", "round_prefer_ceil"
    by_scales = whole and choose.random() < 0.5
    body = f"""
        large = Resize <mode = "{mode}", nearest_mode = "{rounding}",
            coordinate_transformation_mode = "{transformation}">
            (x, , {"" if by_scales else ", "} target)
        y = Conv <{padding}> (large, weight {choose.choice(["", ", bias"])})"""
    shape = (2, 3, *low)
    target = np.array([2, 3, *high])
    signature = f"(float{list(shape)} x) => (float[{','.join('?' * len(shape))}] y)"
    target = np.float32(target / shape) if by_scales else target
    return make_model(signature, body, target=target, weight=(4, 3, *kernel), bias=(4,)), shape
