"""`tilefold fold`."""

import copy
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import tilefold
from command_line import ROOT, error_of, output_of
from onnx_models import DOUBLE, assert_same_results, decoder, make_model, run
from tilefold.onnx import _forms, fold

SHAPE = (1, 256, 16, 16)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(decoder(), "model.onnx")


def files():
    return sorted(path.name for path in Path().iterdir())


def test_it_prints_each_rewrite_and_checks_the_result():
    _, row, total, check = output_of("fold model.onnx -o folded.onnx").splitlines()
    assert row.split() == ["y", "taps", "first", "75.5", "18.9"]
    assert total == "saved 56.6 million multiply-adds"
    assert check.startswith("checked in ONNX Runtime")
    assert onnx.load("folded.onnx") == fold(decoder())


def test_a_model_with_nothing_to_fold_is_written_as_it_is():
    model = decoder("1,256,H,W")
    model.graph.node[1].attribute.append(onnx.helper.make_attribute("strides", [2, 2]))
    model.graph.node[1].name = "head\x1b[2J"
    onnx.save(model, "model.onnx")
    kept, total = output_of("fold model.onnx -o folded.onnx --shape x=1x256x8x8").splitlines()
    assert kept.startswith(r"kept head\x1b[2J: it has groups or a stride")
    assert total == "found nothing to fold"
    assert onnx.load("folded.onnx") == model


def save_external(model, path="model.onnx", location="model.onnx.data"):
    onnx.save(model, path, save_as_external_data=True, location=location, convert_attribute=True)


def test_external_data_stays_external():
    save_external(decoder())
    Path("other").mkdir()
    assert "checked in" in output_of("fold model.onnx -o other/folded.onnx")
    sizes = [Path("other", name).stat().st_size for name in ("folded.onnx", "folded.onnx.data")]
    assert sizes[0] * 20 < sizes[1]
    assert_same_results(decoder(), "other/folded.onnx", x=SHAPE)


@pytest.mark.parametrize("output", ["model.onnx", "earlier.onnx"])
def test_a_copy_of_the_replaced_model_keeps_its_weights(output):
    save_external(decoder(mode="nearest"), "earlier.onnx", "earlier.onnx.data")
    save_external(decoder())
    shutil.copy(output, "backup.onnx")
    assert f"its weights are in {output}.1.data" in output_of(f"fold model.onnx -o {output}")
    assert_same_results(decoder(), output, x=SHAPE)
    old = decoder(mode="linear" if output == "model.onnx" else "nearest")
    assert_same_results(old, "backup.onnx", x=SHAPE)


def test_the_same_weights_are_written_once_and_stay_private():
    save_external(decoder())
    Path("model.onnx.data").chmod(0o600)
    for _ in range(2):
        output_of("fold model.onnx -o folded.onnx")
    assert files() == ["folded.onnx", "folded.onnx.data", "model.onnx", "model.onnx.data"]
    assert Path("folded.onnx.data").stat().st_mode & 0o777 == 0o600
    assert_same_results(decoder(), "folded.onnx", x=SHAPE)


@pytest.mark.parametrize("links", ["download cache", "beside", "folder", "hard"])
def test_external_data_behind_a_link(links):
    Path("blobs").mkdir()
    save_external(decoder(), "blobs/model.onnx", "weights")
    Path("blobs/weights").rename("blobs/1234")
    if links == "download cache":
        Path("snapshot").mkdir()
        Path("snapshot/model.onnx").symlink_to("../blobs/model.onnx")
        Path("snapshot/weights").symlink_to("../blobs/1234")
    else:
        if links == "folder":
            Path("snapshot").symlink_to("blobs")
        (os.link if links == "hard" else os.symlink)(Path("blobs/1234").resolve(), "blobs/weights")
    model = "snapshot/model.onnx" if Path("snapshot").exists() else "blobs/model.onnx"
    assert "checked in" in output_of(f"fold {model} -o folded.onnx")
    assert_same_results(model, "folded.onnx", x=SHAPE)


@pytest.mark.parametrize("location", ["link", "../model.onnx.data", "short"])
def test_external_data_that_the_runtime_refuses_too(location):
    save_external(model := decoder())
    Path("inner").mkdir()
    Path("inner/link").symlink_to("../model.onnx.data")
    Path("inner/short").write_bytes(bytes(100))
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            entry.value = location if entry.key == "location" else entry.value
    Path("inner/model.onnx").write_bytes(model.SerializeToString())
    message = error_of("fold inner/model.onnx -o folded.onnx")
    assert "its external data cannot be read" in message
    assert ("outside the model's folder" in message) == (location != "short")


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("place", ["node", "If", "If's initializer", "function", "If in function"])
def test_large_tensors_anywhere_are_checked_and_saved(place, is_external):
    constant = f"k = Constant <value = float[32,32] {{{','.join(map(str, range(1024)))}}}> ()"
    branches = f"""yes = Constant <value = bool {{1}}> ()
        table = If (yes) <
            then_branch = first () => (float[32,32] k) {{ {constant} }},
            else_branch = second () => (float[32,32] k) {{ {constant} }}>"""
    body = branches if "If" in place else f"{constant} table = Identity (k)"
    model = decoder()
    holder = onnx.parser.parse_function(
        f'<domain: "local", opset_import: ["": 18]> Table () => (table) {{ {body} }}'
    )
    graphs = [item.g for node in holder.node for item in node.attribute if item.HasField("g")]
    for node in (graph.node[0] for graph in graphs or [holder]):
        tensor = node.attribute[0].t
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), "k"))
    for graph in graphs if "initializer" in place else []:
        graph.initializer.append(graph.node[0].attribute[0].t)
        graph.initializer[0].name = "stored"
        graph.node[0].CopyFrom(onnx.helper.make_node("Identity", ["stored"], ["k"]))
    if "function" in place:
        model.functions.append(holder)
        model.opset_import.add(domain="local", version=1)
        model.graph.node.append(onnx.helper.make_node("Table", [], ["table"], domain="local"))
    else:
        model.graph.node.extend(holder.node)
    model.graph.node.append(onnx.helper.make_node("Add", ["y", "table"], ["z"]))
    model.graph.output[0].name = "z"
    (save_external if is_external else onnx.save)(copy.deepcopy(model), "model.onnx")
    assert "checked in ONNX Runtime" in output_of("fold model.onnx -o folded.onnx")
    assert_same_results(model, "folded.onnx", x=SHAPE)


@pytest.mark.parametrize(
    ("ending", "is_named"),
    [
        ("y = ArgMax <axis = 1> (large)", True),
        ("p = Softmax <axis = 1> (large) i = ArgMax <axis = -3> (p) y = Cast <to = 7> (i)", True),
        ("t = Transpose <perm = [0, 2, 3, 1]> (large) y = ArgMax <axis = 3> (t)", True),
        ("y = ArgMax <axis = 3> (large)", False),
        ("r = Relu (large) y = ArgMax <axis = 1> (r)", False),
    ],
)
def test_it_names_the_recipe_for_a_last_resize_and_argmax(ending, is_named):
    body = f'scores = Neg (x) large = Resize <mode = "linear"> (scores, , scales) {ending}'
    onnx.save(make_model("(float[N,8,H,W] x) => (int64[?,?,?,?] y)", body, scales=DOUBLE), "m.onnx")
    advice = "ends in a resize and an ArgMax: it is faster to cut it at scores"
    assert (advice in output_of("fold m.onnx -o folded.onnx")) == is_named


@pytest.mark.parametrize(
    ("mode", "rule", "others", "has_a_call"),
    [
        ("linear", "half_pixel", "", True),
        ("linear", "align_corners", "", True),
        ("cubic", "pytorch_half_pixel", "", True),
        ("nearest", "asymmetric", ', nearest_mode = "floor"', True),
        ("nearest", "half_pixel", ', nearest_mode = "round_prefer_ceil"', True),
        ("linear", "asymmetric", "", False),
        ("cubic", "half_pixel", ", cubic_coeff_a = -0.5", False),
    ],
)
@pytest.mark.parametrize("axis", [1, 3])
def test_the_call_that_it_prints_gives_the_models_labels(mode, rule, others, has_a_call, axis):
    shape, sizes = ([1, *np.insert(size, axis - 1, 5).tolist()] for size in ((6, 8), (19, 24)))
    body = f"""
        scores = Identity (x)
        large = Resize <mode = "{mode}", coordinate_transformation_mode = "{rule}"{others}>
            (scores, , , sizes)
        y = ArgMax <axis = {axis}, keepdims = 0> (large)"""
    model = make_model(f"(float{shape} x) => (int64[1,19,24] y)", body, sizes=sizes)
    onnx.save(model, "m.onnx")
    call = re.search(r"tilefold.interpolate_argmax\(.*\)", output_of("fold m.onnx -o folded.onnx"))
    assert bool(call) == has_a_call
    if call:
        x = np.random.default_rng(0).random(shape, np.float32)
        labels = eval(call[0], {"tilefold": tilefold, "scores": x, "size": (19, 24)})
        np.testing.assert_array_equal(labels, ReferenceEvaluator(model).run(None, {"x": x})[0])


def test_the_recipe_gives_the_whole_models_labels():
    page = (ROOT / "docs/recipes.md").read_text()
    (recipe,) = re.findall(
        r"## An ONNX model cut before its last resize\n.*?```python\n(.*?)```", page, re.DOTALL
    )
    model = make_model(
        "(float[1,3,512,512] image) => (int64[1,512,512] labels)",
        """
        logits = Conv <strides = [4, 4]> (image, weight)
        large = Resize <mode = "linear"> (logits, , , sizes)
        labels = ArgMax <axis = 1, keepdims = 0> (large)""",
        weight=(5, 3, 4, 4),
        sizes=[1, 5, 512, 512],
    )
    onnx.save(model, "model.onnx")
    assert "cut it at logits" in output_of("fold model.onnx -o folded.onnx")
    np.random.seed(0)
    exec(recipe, names := {})
    (expected,) = run(model, {"image": names["image"]})
    assert names["labels"].shape == expected.shape
    assert np.count_nonzero(names["labels"] != expected) < 5  # Rounding decides a near tie.


def test_the_originals_weights_are_never_overwritten():
    onnx.save(decoder(), "model.onnx", save_as_external_data=True, location="old.onnx.data")
    assert "holds the weights of model.onnx" in error_of("fold model.onnx -o old.onnx")
    Path("old.onnx.data").unlink()
    assert "its external data cannot be read" in error_of("fold model.onnx -o folded.onnx")


def test_a_wrong_result_is_not_saved(monkeypatch):
    build = _forms._taps_first
    monkeypatch.setattr(_forms, "_taps_first", lambda *given: given[-1].add("Neg", build(*given)))
    assert "y is off by" in error_of("fold model.onnx -o folded.onnx")
    assert files() == ["model.onnx"]


def test_noise_and_decisions_in_the_model_do_not_fail_the_check():
    model = decoder()
    model.graph.node[0].input[0] = "noise"
    model.graph.node.insert(0, onnx.helper.make_node("RandomNormalLike", ["x"], ["noise"]))
    model.graph.node.append(onnx.helper.make_node("ArgMax", ["y"], ["labels"], axis=1))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("labels", 7, None))
    onnx.save(model, "model.onnx")
    assert output_of("fold model.onnx -o folded.onnx").endswith("at the rewritten nodes\n")


def test_it_says_why_it_did_not_check(monkeypatch):
    model = decoder()
    model.graph.node.append(onnx.helper.make_node("Mystery", ["y"], ["z"], domain="elsewhere"))
    onnx.save(model, "custom.onnx")
    assert "cannot run the original" in output_of("fold custom.onnx -o folded.onnx")
    assert "checked" not in output_of("fold model.onnx -o folded.onnx --no-check")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install onnxruntime" in output_of("fold model.onnx -o folded.onnx")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("missing.onnx -o folded.onnx", "missing.onnx: No such file"),
        ("empty.onnx -o folded.onnx", "empty.onnx: not an ONNX model"),
        ("short.onnx -o folded.onnx", "short.onnx: not a complete ONNX model"),
        ("model.onnx -o nowhere/folded.onnx", "there is no directory nowhere"),
        ("model.onnx -o folded.onnx --shape 1x256x16x16", "write an input and a shape"),
        ("model.onnx -o folded.onnx --shape x=1x3", "cannot be [1, 3]"),
    ],
)
def test_errors(words, message):
    Path("empty.onnx").touch()
    Path("short.onnx").write_bytes(Path("model.onnx").read_bytes()[:5000])
    assert message in error_of(f"fold {words}")
    assert "folded.onnx" not in files()
