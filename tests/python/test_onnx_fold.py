"""`tilefold.onnx.fold`: ONNX Runtime gives the same results before and after."""

import random
import re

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
)
from tilefold.onnx import _fold, fold


@pytest.mark.parametrize(
    ("model", "form"),
    [
        (decoder(kernel=1), "product first"),
        (decoder(), "taps first"),
        (decoder("N,256,16,16"), "taps first"),
        (decoder("N,256,H,W", "nearest"), "taps first"),
        (decoder("N,256,H,W"), "taps first"),
        (decoder("N,256,H,W", "cubic", kernel=1), "product first"),
    ],
)
def test_each_form_is_chosen_by_its_cost(model, form):
    assert folded_forms(model, x=(1, 256, 16, 16)) == [form]


def test_a_volume_takes_a_transposed_convolution():
    model = make_model(
        "(float[N,128,D,H,W] x) => (float[?,?,?,?,?] y)",
        "large = Resize (x, , scales) y = Conv <pads = [1, 1, 1, 1, 1, 1]> (large, weight)",
        scales=np.float32([1, 1, 2, 2, 2]),
        weight=(16, 128, 3, 3, 3),
    )
    assert folded_forms(model, x=(2, 128, 3, 1, 4)) == ["transposed convolution"]


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("form", ["taps first", "transposed convolution"])
def test_random_layers(form, monkeypatch):
    prefer(monkeypatch, form)
    choose, forms = random.Random(form), []
    for _ in range(150):
        model, shape = random_layer(choose, form)
        print(shape, *model.graph.node)  # Shown if it fails.
        forms += folded_forms(model, x=shape)
    assert forms.count(form) > 10
    assert forms.count("product first") > 10


@pytest.mark.usefixtures("always")
def test_a_concatenation_is_split_around_the_parts_that_are_not_resized():
    model = make_model(
        "(float[1,3,4,5] a, float[1,2,8,10] b, float[1,4,2,2] c) => (float[?,?,?,?] y)",
        """
        large_a = Resize <mode = "linear"> (a, , scales)
        large_c = Resize <mode = "cubic"> (c, , , sizes)
        inner = Concat <axis = -3> (large_a, b)
        joined = Concat <axis = 1> (b, inner, large_c, large_a)
        y = Conv <pads = [1, 1, 1, 1]> (joined, weight, bias)""",
        scales=DOUBLE,
        sizes=[1, 4, 8, 10],
        weight=(6, 14, 3, 3),
        bias=(6,),
    )
    forms = folded_forms(model, a=(1, 3, 4, 5), b=(1, 2, 8, 10), c=(1, 4, 2, 2))
    assert forms == ["taps first"] * 3
    assert not {"large_a", "large_c"} & {node.output[0] for node in fold(model).graph.node}


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize(
    ("scales", "views", "rank"),
    [
        ([1, 2, 3, 1], "rows = Identity (large)", 4),
        ([1, 1, 2, 3], "rows = Transpose <perm = [0, 2, 3, 1]> (large)", 4),
        ([1, 1, 2, 3], "z = Reshape (large, flat) rows = Transpose <perm = [0, 2, 1]> (z)", 3),
    ],
)
def test_a_linear_layer_moves_before_the_resize(scales, views, rank):
    model = make_model(
        f"(float[N,8,8,8] x) => (float[{','.join('?' * rank)}] y)",
        f'large = Resize <mode = "linear"> (x, , scales) {views} y = MatMul (rows, weight)',
        scales=np.float32(scales),
        flat=[0, 8, -1],
        weight=(8, 5),
    )
    assert folded_forms(model, x=(3, 8, 8, 8)) == ["product first"]


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize(("kernel", "form"), [(1, "product first"), (3, "taps first")])
def test_sizes_that_the_graph_computes_stay_dynamic(kernel, form):
    model = make_model(
        "(float[N,8,h,w] x, float[N,2,H,W] skip) => (float[N,5,H,W] y)",
        """
        leading = Shape <end = 2> (x)
        spatial = Shape <start = 2> (skip)
        sizes = Concat <axis = 0> (leading, spatial)
        large = Resize <mode = "linear"> (x, , , sizes)
        joined = Concat <axis = 1> (large, skip)
        y = Conv <auto_pad = "SAME_UPPER"> (joined, weight, bias)""",
        weight=(5, 10, kernel, kernel),
        bias=(5,),
    )
    for batch, low, high in [(1, (4, 4), (8, 8)), (3, (2, 7), (9, 5))]:
        assert folded_forms(model, x=(batch, 8, *low), skip=(batch, 2, *high)) == [form]


@pytest.mark.parametrize(("shape", "mode"), [("N,256,16,16", "linear"), ("N,256,H,W", "nearest")])
def test_dynamic_axes_take_other_sizes(shape, mode):
    assert folded_forms(decoder(shape, mode), x=(3, 256, 16, 16 if "16" in shape else 1))


@pytest.mark.usefixtures("always")
def test_a_resize_moves_past_one_product_and_then_the_next():
    body = """
        large = Resize <mode = "linear"> (x, , scales)
        mixed = Conv (large, first)
        y = Conv <pads = [1, 1, 1, 1]> (mixed, second)"""
    model = make_model(IMAGE, body, scales=DOUBLE, first=(6, 8, 1, 1), second=(4, 6, 3, 3))
    assert folded_forms(model, x=(1, 8, 4, 5)) == ["product first", "taps first"]


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("opset", "ir_version", "resize"),
    [
        (7, 3, "Upsample <mode = MODE, scales = [1.0, 1.0, 2.0, 2.0]> (x)"),
        (9, 4, "Upsample <mode = MODE> (x, scales)"),
        (10, 5, "Resize <mode = MODE> (x, scales)"),
        (11, 6, "Resize <mode = MODE> (x, roi, roi, sizes)"),
        (19, 9, "Resize <mode = MODE, axes = [3, -2]> (x, , , sides)"),
    ],
)
@pytest.mark.parametrize("kernel", [1, 3])
def test_every_opset(opset, ir_version, resize, mode, kernel):
    model = make_model(
        IMAGE,
        "large = " + resize.replace("MODE", f'"{mode}"') + " y = Conv (large, weight, bias)",
        opset,
        ir_version,
        scales=DOUBLE,
        roi=np.float32([]),
        sizes=[1, 8, 8, 10],
        sides=[15, 8],
        weight=(4, 8, kernel, kernel),
        bias=(4,),
    )
    assert len(folded_forms(model, x=(1, 8, 4, 5))) == 1


@pytest.mark.usefixtures("always")
def test_float16_keeps_its_type():
    body = 'large = Resize <mode = "linear"> (x, , scales) y = Conv (large, weight)'
    signature = IMAGE.replace("float", "float16")
    model = make_model(signature, body, dtype=np.float16, scales=DOUBLE, weight=(4, 8, 3, 3))
    assert folded_forms(model, dtype=np.float16, tolerance=4e-3, x=(1, 8, 4, 5))


@pytest.mark.usefixtures("always")
def test_other_readers_keep_the_resize_and_the_weight():
    model = make_model(
        "(float[1,8,4,5] x) => (float[?,?,?,?] y, float[?,?,?,?] z)",
        """
        large = Resize (x, , scales)
        y = Conv (large, weight)
        z = If (yes) <
            then_branch = first () => (float[?,?,?,?] a) { a = Conv (large, weight) },
            else_branch = second () => (float[?,?,?,?] b) { b = Identity (x) }>""",
        scales=DOUBLE,
        weight=(4, 8, 3, 3),
        yes=True,
    )
    assert len(folded_forms(model, x=(1, 8, 4, 5))) == 1


def test_names_and_metadata_stay_and_the_original_is_not_touched():
    model = decoder("N,256,16,16")
    model.doc_string, model.producer_name = "a decoder", "a test"
    onnx.helper.set_model_props(model, {"classes": "cat,dog"})
    model.graph.node[1].name = "head"
    model.graph.node.append(onnx.helper.make_node("Mystery", ["y"], ["z"], "last", domain="other"))
    model.graph.output[0].name = "z"
    before = model.SerializeToString()
    folded = fold(model)
    assert model.SerializeToString() == before
    assert (folded.graph.node[-2].name, folded.graph.node[-2].output) == ("head", ["y"])
    assert folded.graph.node[-1] == model.graph.node[-1]
    assert "weight" not in {tensor.name for tensor in folded.graph.initializer}
    assert fold(folded) == folded
    for version in (model, folded):
        for field in ("node", "initializer", "value_info"):
            version.graph.ClearField(field)
    assert folded == model


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize(
    ("resize", "product", "reason"),
    [
        ("(x, , scales)", "Conv <strides = [2, 2]> (large, weight)", "stride"),
        ("(x, , scales)", "Conv <group = 2> (large, grouped)", "groups"),
        ("(x, , scales)", "Conv (large, x)", "not a constant"),
        ("(x, , scales)", "MatMul (large, matrix)", "changes the batch or the channels"),
        ("(x, , wider)", "Conv (large, wide)", "changes the batch or the channels"),
        (
            '<coordinate_transformation_mode = "tf_crop_and_resize"> (x, roi, scales)',
            "Conv (large, weight)",
            "crops",
        ),
    ],
)
def test_what_does_not_commute_is_left_alone(resize, product, reason):
    model = make_model(
        IMAGE,
        f"large = Resize {resize} y = {product}",
        scales=DOUBLE,
        wider=np.float32([1, 2, 2, 2]),
        roi=np.float32([0, 0, -1, 0, 1, 1, 1, 1]),
        weight=(4, 8, 3, 3),
        grouped=(4, 4, 3, 3),
        wide=(4, 16, 1, 1),
        matrix=(10, 3),
    )
    assert reason in refusal(model)


def test_a_layer_that_would_lose_is_left_alone():
    body = 'large = Resize <mode = "linear"> (x, , scales) y = Conv (large, weight)'
    model = make_model(IMAGE.replace("4,5", "64,64"), body, scales=DOUBLE, weight=(64, 8, 3, 3))
    assert re.fullmatch(
        r"taps first would be slower, and take about \S+ times as long", refusal(model)
    )


def test_a_layer_that_would_gain_little_is_left_alone(monkeypatch):
    monkeypatch.setattr(_fold, "_LARGEST_SHARE", 0.1)
    assert re.search(r"gain too little, and save about \d+% of the time", refusal(decoder()))


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("scales", [[1.7, 1.7], [1.1, 2.5], [0.8, 3]])
def test_taps_first_keeps_the_runtimes_own_pixels(mode, scales):
    body = f'large = Resize <mode = "{mode}"> (x, , scales) y = Conv (large, weight)'
    model = make_model(IMAGE, body, scales=np.float32([1, 1, *scales]), weight=(4, 8, 3, 3))
    assert folded_forms(model, x=(1, 8, 4, 5)) == ["taps first"]


def test_sparse_tensors_stay():
    model = decoder()
    values, places = map(onnx.numpy_helper.from_array, (np.float32([5]), np.int64([2])))
    values.name = "sparse"
    sparse = onnx.helper.make_sparse_tensor(values, places, [4])
    model.graph.sparse_initializer.append(sparse)
    assert "sparse tensors" in refusal(model)


@pytest.mark.usefixtures("always")
def test_new_names_avoid_those_of_the_model():
    body = "large = Resize (x, , scales) y = Conv (large, weight)"
    model = make_model(IMAGE, body, scales=DOUBLE, weight=(4, 8, 3, 3))
    first = fold(model).graph
    for name in (first.node[0].output[0], first.node[0].input[1]):
        taken = make_model(IMAGE, body, scales=DOUBLE, weight=(4, 8, 3, 3))
        taken.graph.initializer[0].name = taken.graph.node[0].input[2] = name
        assert folded_forms(taken, x=(1, 8, 4, 5)) == ["taps first"]


def test_other_nodes_keep_their_meaning():
    """Removing dead nodes must spare a norm by the batch's statistics, and an unread input."""
    model = make_model(
        "(float[1,256,8,8] x, float[1] unread) => (float[?,?,?,?] y)",
        """
        z, new_mean, new_variance = BatchNormalization <training_mode = 1> (x, one, one, one, one)
        large = Resize <mode = "linear"> (z, , scales)
        y = Conv (large, weight)""",
        scales=DOUBLE,
        one=np.ones(256, np.float32),
        unread=np.float32([1]),
        weight=(32, 256, 1, 1),
    )
    assert folded_forms(model, x=(1, 256, 8, 8)) == ["product first"]
    assert fold(model).graph.input == model.graph.input


def test_nodes_may_come_in_any_order():
    model = decoder()
    model.graph.node.reverse()
    assert folded_forms(model, x=(1, 256, 16, 16)) == ["taps first"]


def test_weights_that_are_not_loaded_are_left_alone(tmp_path):
    onnx.save(decoder(), tmp_path / "model.onnx", save_as_external_data=True)
    assert "not loaded" in refusal(onnx.load(tmp_path / "model.onnx", load_external_data=False))


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"as from onnx\.load; got str"):
        fold("model.onnx")
    with pytest.raises(ValueError, match="no input 'image'; it has x"):
        fold(decoder(), shapes={"image": (1, 256, 16, 16)})
    with pytest.raises(ValueError, match=r"cannot be \[1, 3, 16, 16\]"):
        fold(decoder(), shapes={"x": (1, 3, 16, 16)})
