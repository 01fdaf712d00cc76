"""A folded model keeps the original's meaning on any input that the original takes."""

import itertools
import random
import tracemalloc

import numpy as np
import onnx
import pytest

from onnx_models import (
    DOUBLE,
    IMAGE,
    always_fixture,  # noqa: F401
    decoder,
    folded_forms,
    make_model,
    prefer,
    random_layer,
    refusal,
    run,
)
from tilefold.onnx import fold

FORMS = ["product first", "taps first", "transposed convolution"]
VOLUME = (1, 8, 4, 5, 1)


def noise(*shape):
    return np.random.default_rng(2).standard_normal(shape, np.float32)


def assert_same(model, folded, optimized=False, **inputs):
    """NaN and each infinity must be in the same places too."""
    (result,), (expected,) = (run(version, inputs, optimized) for version in (folded, model))
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-4, strict=True)
    return result


def layer(form, monkeypatch, axes="1,8,4,5", target="scales", fed="", before="", **constants):
    """A nearest resize of a volume of depth 1 and a convolution, which take this form."""
    prefer(monkeypatch, form)
    kernel = 1 if form == "product first" else 3
    return make_model(
        f"(float[{axes},1] x {fed}) => (float[?,?,?,?,?] y)",
        f"{before} large = Resize (x, , {target}) y = Conv (large, weight, bias)",
        scales=np.float32([1, 1, 2, 2, 1]),
        sizes=[1, 8, 8, 10, 1],
        bias=(4,),
        **constants | {"stored" if before else "weight": (4, 8, kernel, kernel, 1)},
    )


@pytest.mark.parametrize("optimized", [False, True])
@pytest.mark.parametrize("mode", ["linear", "nearest"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_one_bad_pixel_reaches_only_its_neighbours(value, mode, optimized):
    body = f"""
        large = Resize <mode = "{mode}"> (x, , scales)
        y = Conv <pads = [1, 1, 1, 1]> (large, weight)"""
    signature = IMAGE.replace("8,4,5", "128,24,24")
    model = make_model(signature, body, scales=DOUBLE, weight=(64, 128, 3, 3))
    assert folded_forms(model, x=(1, 128, 24, 24)) == ["taps first"]
    x = noise(1, 128, 24, 24)
    x[0, 5, 10, 12] = value
    result = assert_same(model, fold(model), optimized, x=x)
    assert np.count_nonzero(~np.isfinite(result)) == (2304 if mode == "linear" else 1024)


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("form", FORMS[1:])
def test_nan_and_infinity_in_random_layers(form, monkeypatch):
    prefer(monkeypatch, form)
    choose, transposed = random.Random(form), 0
    for _ in range(100):
        model, shape = random_layer(choose, form)
        print(shape, *model.graph.node)  # Shown if it fails.
        folded = fold(model)
        is_transposed = "ConvTranspose" in {node.op_type for node in folded.graph.node}
        transposed += is_transposed
        for value in (np.nan, np.inf, -np.inf):
            x = noise(*shape)
            x.flat[choose.randrange(x.size)] = value
            # An infinity times the sum of two taps is infinite, where the two products may cancel
            # to NaN. On a signal, ONNX Runtime's linear Resize carries NaN to the next channel.
            if np.isinf(value) and (is_transposed or len(shape) == 3):
                (result,), (expected,) = run(folded, {"x": x}), run(model, {"x": x})
                np.testing.assert_array_equal(np.isfinite(result), np.isfinite(expected))
            else:
                assert_same(model, folded, x=x)
    assert transposed > 5 or form == "taps first"


@pytest.mark.usefixtures("always")
def test_dilated_taps_leave_no_zeros_to_carry_nan(monkeypatch):
    model = layer("transposed convolution", monkeypatch)
    model.graph.node[1].attribute.append(onnx.helper.make_attribute("dilations", [3, 3, 1]))
    assert folded_forms(model, x=VOLUME) == ["taps first"]
    x = noise(*VOLUME)
    x[0, 0, 2, 2] = np.nan
    assert_same(model, fold(model), x=x)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_weight_that_is_not_finite_is_left_alone(value):
    model, weight = decoder(), noise(32, 256, 3, 3)
    weight[0, 0, 0, 0] = value
    model.graph.initializer[1].CopyFrom(onnx.numpy_helper.from_array(weight, "weight"))
    assert "NaN or infinity" in refusal(model)


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize("kernel", [1, 3])
def test_an_infinite_bias_is_not_resized(kernel, is_fed):
    bias = np.float32([np.inf, -np.inf, 1, np.nan])
    model = make_model(
        IMAGE.replace(" x", " x, float[4] bias" if is_fed else " x"),
        'large = Resize <mode = "cubic"> (x, , scales) y = Conv (large, weight, bias)',
        scales=DOUBLE,
        weight=(4, 8, kernel, kernel),
        bias=(4,) if is_fed else bias,
    )
    folded = fold(model)
    assert folded != model
    assert_same(model, folded, x=noise(1, 8, 4, 5), **{"bias": bias} if is_fed else {})


# For each way to feed a size: the input, the nodes up to `large`, its default, and another value.
RESIZE_FED = "large = Resize (x, , , sizes)"
FED_SIZES = {
    "sizes": ("int64[4]", "large = Resize (x, , , fed)", [1, 8, 8, 10], [1, 8, 12, 15]),
    "scales": ("float[4]", "large = Resize (x, , fed)", DOUBLE, np.float32([1, 1, 3, 3])),
    "computed": (
        "int64[2]",
        f"sizes = Concat <axis = 0> (first, fed) {RESIZE_FED}",
        [8, 10],
        [9, 7],
    ),
    "shape": (
        "float[1,8,H,W]",
        f"sizes = Shape (fed) {RESIZE_FED}",
        noise(1, 8, 8, 10),
        noise(1, 8, 12, 7),
    ),
    "pads": (
        "int64[8]",
        "resized = Resize (x, , scales) large = Pad (resized, fed)",
        [0] * 8,
        [0, 0, 1, 2, 0, 0, -1, -2],
    ),
    "reshape": (
        "int64[4]",
        "z = Reshape (x, fed) large = Resize (z, , , constant)",
        [1, 8, 4, 5],
        [1, 8, 5, 4],
    ),
    "slice": (
        "int64[2]",
        "z = Slice (x, origin, fed, spatial) large = Resize (z, , , constant)",
        [4, 5],
        [3, 3],
    ),
    "condition": (
        "bool",
        f"""sizes = If (fed) <
            then_branch = one () => (int64[4] a) {{ a = Identity (constant) }},
            else_branch = two () => (int64[4] b) {{ b = Constant <value_ints = [1, 8, 9, 7]> () }}>
        {RESIZE_FED}""",
        True,
        False,
    ),
    "function": (
        "int64[4]",
        "z = local.Stretch (x, fed) large = Resize (z, , , constant)",
        [1, 8, 4, 5],
        [1, 8, 3, 7],
    ),
}


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("has_default", [False, True])
@pytest.mark.parametrize("way", FED_SIZES)
def test_a_size_that_is_fed_is_not_frozen(way, has_default, kernel):
    declaration, nodes, default, other = FED_SIZES[way]
    model = make_model(
        IMAGE,
        f"{nodes} y = Conv (large, weight)",
        fed=default,
        scales=DOUBLE,
        constant=[1, 8, 8, 10],
        first=[1, 8],
        origin=[0, 0],
        spatial=[2, 3],
        weight=(4, 8, kernel, kernel),
    )
    stretch = "Stretch (x, sizes) => (y) { y = Resize (x, , , sizes) }"
    header = '<domain: "local", opset_import: ["": 18]>'
    model.functions.append(onnx.parser.parse_function(f"{header} {stretch}"))
    model.opset_import.add(domain="local", version=1)
    # The model declares the shapes that follow from the default.
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True)
    model.graph.value_info.extend(v for v in inferred.graph.value_info if v.name != "sizes")
    model.graph.input.extend(onnx.parser.parse_graph(f"g ({declaration} fed) => () {{}}").input)
    plain = onnx.ModelProto.FromString(model.SerializeToString())
    plain.graph.ClearField("value_info")
    if not has_default:
        del model.graph.initializer[0]
    folded = fold(model)
    assert folded.graph.input == model.graph.input
    for value in (default, other):
        assert_same(plain, folded, x=noise(1, 8, 4, 5), fed=np.asarray(value))


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("target", ["scales", ", sizes"])
def test_a_dynamic_input_with_a_default_takes_other_sizes(form, target, monkeypatch):
    model = layer(form, monkeypatch, "1,8,H,W", target, x=VOLUME)
    model = onnx.shape_inference.infer_shapes(model)
    folded = fold(model)
    assert folded != model
    assert_same(model, folded)
    assert_same(model, folded, x=noise(1, 8, 7, 3, 1))


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("form", FORMS)
def test_a_weight_or_a_bias_that_is_fed(form, monkeypatch):
    model = layer(form, monkeypatch, fed=", float[4] bias")
    assert folded_forms(model, x=VOLUME) == [form]
    assert_same(model, fold(model), x=noise(*VOLUME), bias=noise(4))
    assert "not a constant" in refusal(layer(form, monkeypatch, fed=", float[?,?,?,?,1] weight"))
    scaled = {"before": "weight = Mul (stored, factor)", "factor": np.float32(2)}
    assert folded_forms(layer(form, monkeypatch, **scaled), x=VOLUME) == [form]
    assert "not a constant" in refusal(layer(form, monkeypatch, fed=", float factor", **scaled))


@pytest.mark.usefixtures("always")
def test_parts_may_trade_channels():
    model = make_model(
        "(float[1,A,4,5] a, float[1,B,8,10] b) => (float[?,?,?,?] y)",
        "large = Resize (a, , scales) z = Concat <axis = 1> (large, b) y = Conv (z, weight)",
        scales=DOUBLE,
        weight=(4, 6, 1, 1),
    )
    assert "are not fixed" in refusal(model)


def test_a_model_that_trains_its_weights_is_left_alone():
    model = decoder()
    model.training_info.add().update_binding.add(key="weight", value="new_weight")
    assert "training" in refusal(model)


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("optimized", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_an_empty_batch_before_a_convolution(form, optimized, monkeypatch):
    model = layer(form, monkeypatch, "N,8,4,5")
    assert folded_forms(model, x=(2, 8, 4, 5, 1)) == [form]
    assert_same(model, fold(model), optimized, x=noise(0, 8, 4, 5, 1))


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_an_empty_batch_of_images(mode, kernel):
    model = decoder("N,256,16,16", mode, kernel)
    assert folded_forms(model, x=(1, 256, 16, 16))
    assert_same(model, fold(model), optimized=True, x=noise(0, 256, 16, 16))


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize(
    ("scales", "views", "flat"),
    [
        (DOUBLE, "z = Reshape (large, flat) rows = Transpose <perm = [0, 2, 1]> (z)", [0, 8, 256]),
        (
            DOUBLE,
            "z = Transpose <perm = [0, 2, 3, 1]> (large) rows = Reshape (z, flat)",
            [0, 256, 8],
        ),
        (np.float32([1, 2, 2, 1]), "rows = Reshape (large, flat)", [0, 256, 8]),
    ],
)
def test_an_empty_batch_before_a_linear_layer(scales, views, flat):
    model = make_model(
        "(float[N,8,8,8] x) => (float[?,?,?] y)",
        f"large = Resize (x, , scales) {views} y = MatMul (rows, weight)",
        scales=scales,
        flat=flat,
        weight=(8, 5),
    )
    assert folded_forms(model, x=(2, 8, 8, 8)) == ["product first"]
    for optimized in (False, True):
        assert assert_same(model, fold(model), optimized, x=noise(0, 8, 8, 8)).shape == (0, 256, 5)


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("target", ["scales, no_sizes", "no_scales, sizes"])
def test_an_empty_tensor_stands_for_no_input(form, target, monkeypatch):
    empty = {"no_sizes": np.int64([]), "no_scales": np.float32([])}
    folded = fold(layer(form, monkeypatch, target=target, **empty))
    # ONNX allows empty sizes, but ONNX Runtime refuses them in the original.
    assert "large" not in {node.output[0] for node in folded.graph.node}
    assert_same(layer(form, monkeypatch), folded, x=noise(*VOLUME))


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("chained", ["weight", "scales", "large"])
def test_a_long_chain_of_nodes(chained):
    names = {"weight": "weight", "scales": "scales", "large": "large", chained: "link1200"}
    links = [chained, *(f"link{number}" for number in range(1, 1201))]
    chain = " ".join(f"{new} = Identity ({old})" for old, new in itertools.pairwise(links))
    resize = f"large = Resize (x, , {names['scales']})"
    body = f"{resize} {chain}" if chained == "large" else f"{chain} {resize}"
    body += f" y = Conv ({names['large']}, {names['weight']})"
    model = make_model(IMAGE, body, scales=DOUBLE, weight=(64, 8, 1, 1))
    assert folded_forms(model, x=(1, 8, 4, 5)) == ["product first"]


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("sides", [[16000], [1, 16000], [16000, 1]])
def test_memory_does_not_grow_with_an_axis(sides, mode):
    axes = len(sides)
    model = make_model(
        f"(float{[1, 64, *sides]} x) => (float[{','.join('?' * (2 + axes))}] y)",
        f"""
        large = Resize <mode = "{mode}"> (x, , scales)
        y = Conv <pads = {[1] * 2 * axes}> (large, weight)""",
        scales=np.float32([1, 1, *[2] * axes]),
        weight=(16, 64, *[3] * axes),
    )
    tracemalloc.start()
    folded = fold(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 2**20
    assert folded != model
    assert folded.ByteSize() < 3 * model.ByteSize()
    assert_same(model, folded, x=noise(1, 64, *sides))
