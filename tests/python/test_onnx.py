"""tilefold.onnx against ONNX's own node tests, its reference evaluator and ONNX Runtime."""

import importlib

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx.backend.test.case import node as node_cases
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator

from tilefold.onnx import run_node

NODE_TYPES = (
    "Resize",
    "Upsample",
    "AveragePool",
    "MaxPool",
    "GlobalAveragePool",
    "GlobalMaxPool",
    "ConvTranspose",
)
MISCOUNTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def official_cases():
    # Importing a module registers its cases; `collect_testcases` would build every operator's.
    for node_type in NODE_TYPES:
        importlib.import_module(f"{node_cases.__name__}.{node_type.lower()}")
    return [
        case
        for case in node_cases._NodeTestCases
        if [node.op_type in NODE_TYPES for node in case.model.graph.node] == [True]
    ]


OFFICIAL_CASES = official_cases()


def sample(*shape):
    return np.random.default_rng(0).standard_normal(shape, dtype=np.float32)


def floats(*values):
    return np.array(values, np.float32)


def by_name(node, inputs):
    return dict(zip(filter(None, node.input), inputs, strict=True))


def reference(node, inputs):
    return ReferenceEvaluator(node).run(None, by_name(node, inputs))


def runtime(node, inputs, opset):
    helper, feeds = onnx.helper, by_name(node, inputs)
    described = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    model = helper.make_model_gen_version(
        helper.make_graph([node], "node", described, outputs),
        opset_imports=[helper.make_opsetid("", opset)],
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_same(results, expected, rtol=1e-5, atol=1e-5):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=rtol, atol=atol, strict=True)


def test_the_official_cases_were_found():
    assert len(OFFICIAL_CASES) >= (93 if onnx.__version__.startswith("1.17.") else 94)
    assert {case.model.graph.node[0].op_type for case in OFFICIAL_CASES} == set(NODE_TYPES)


@pytest.mark.parametrize("case", OFFICIAL_CASES, ids=lambda case: case.name)
def test_official_case(case, request):
    if case.name == MISCOUNTED and onnx.__version__.startswith(("1.17.", "1.24.")):
        reason = "This release expects the ceil_mode overhang in the divisor; see docs/onnx.md"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
    for inputs, expected in case.data_sets:
        assert_same(run_node(case.model.graph.node[0], inputs), expected, case.rtol, case.atol)


def test_the_miscounted_case_matches_the_runtime():
    (case,) = (case for case in OFFICIAL_CASES if case.name == MISCOUNTED)
    node, (inputs, _) = case.model.graph.node[0], case.data_sets[0]
    assert_same(run_node(node, inputs), runtime(node, inputs, 22))


@seeded
@given(st.data())
def test_blended_resize_of_any_axes_matches_the_reference(data):
    shape = data.draw(st.lists(st.integers(1, 5), min_size=1, max_size=6))
    axes = data.draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, max_size=4, unique=True))

    def per_axis(values):
        return [data.draw(values) for _ in axes]

    transformation = data.draw(
        st.sampled_from(
            [
                "half_pixel",
                "half_pixel_symmetric",
                "pytorch_half_pixel",
                "align_corners",
                "asymmetric",
                "tf_crop_and_resize",
            ]
        )
    )
    attributes = {
        "mode": data.draw(st.sampled_from(["linear", "cubic"])),
        "coordinate_transformation_mode": transformation,
        "antialias": data.draw(st.integers(0, 1)),
        "exclude_outside": data.draw(st.integers(0, 1)),
        "cubic_coeff_a": data.draw(st.sampled_from([-0.75, -0.5])),
        "extrapolation_value": 7.0,
        "axes": [axis - data.draw(st.sampled_from([0, len(shape)])) for axis in axes],
    }
    roi = floats()
    if transformation == "tf_crop_and_resize":
        starts, ends = st.sampled_from([-0.25, 0, 0.25]), st.sampled_from([0.75, 1, 1.25])
        roi = floats(*per_axis(starts), *per_axis(ends))
    if data.draw(st.booleans()):
        names, last = ["scales"], floats(*per_axis(st.sampled_from([0.4, 0.5, 1, 1.1, 1.7, 2])))
        assume(all(shape[axis] * scale >= 1 for axis, scale in zip(axes, last, strict=True)))
    else:
        names, last = ["", "sizes"], np.array(per_axis(st.integers(1, 7)))
    node = make_node("Resize", ["x", "roi", *names], ["y"], **attributes)
    inputs = [sample(*shape), roi, last]
    assert_same(run_node(node, inputs), reference(node, inputs))


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize(
    "transformation", ["half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn"]
)
def test_nearest_matches_the_runtime(transformation, rounding):
    attributes = {"coordinate_transformation_mode": transformation, "nearest_mode": rounding}
    node = make_node("Resize", ["x", "roi", "scales"], ["y"], **attributes)
    inputs = [sample(2, 3, 10, 5), floats(), floats(1, 1, 0.5, 4)]
    assert_same(run_node(node, inputs), runtime(node, inputs, 11), 0, 0)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_opsets_match_the_runtime(mode):
    x, scales = sample(1, 2, 7, 5), floats(1, 1, 2, 2.5)
    for opset, node, inputs in [
        (7, make_node("Upsample", ["x"], ["y"], mode=mode, scales=scales.tolist()), [x]),
        (9, make_node("Upsample", ["x", "scales"], ["y"], mode=mode), [x, scales]),
        (10, make_node("Resize", ["x", "scales"], ["y"], mode=mode), [x, floats(1, 1, 0.6, 2.5)]),
    ]:
        assert_same(run_node(node, inputs), runtime(node, inputs, opset))


def test_the_first_upsample_names_its_scales():
    x = sample(1, 2, 3, 4)
    first = make_node("Upsample", ["x"], ["y"], mode="bilinear", height_scale=2.0, width_scale=3.0)
    later = make_node("Upsample", ["x"], ["y"], mode="linear", scales=[1.0, 1.0, 2.0, 3.0])
    assert_same(run_node(first, [x]), runtime(later, [x], 7))


@seeded
@given(st.data())
def test_pooling_matches_the_runtime(data):
    axes = data.draw(st.integers(1, 3))

    def per_axis(low, high):
        return [data.draw(st.integers(low, high)) for _ in range(axes)]

    kernel = per_axis(1, 3)
    attributes = {"kernel_shape": kernel, "strides": [min(k, 2) for k in kernel]}
    attributes["auto_pad"] = data.draw(
        st.sampled_from(["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
    )
    if attributes["auto_pad"] == "NOTSET":
        attributes["pads"] = [data.draw(st.integers(0, k - 1)) for k in kernel * 2]
        attributes["dilations"] = per_axis(1, 2)
        attributes["ceil_mode"] = data.draw(st.integers(0, 1))
    flag = data.draw(st.integers(0, 1))
    if data.draw(st.booleans()):
        node = make_node("MaxPool", ["x"], ["y", "indices"], storage_order=flag, **attributes)
    else:
        node = make_node("AveragePool", ["x"], ["y"], count_include_pad=flag, **attributes)
    inputs = [sample(2, 3, *per_axis(5, 9))]
    assert_same(run_node(node, inputs), runtime(node, inputs, 22))


@seeded
@given(st.data())
def test_conv_transpose_matches_the_runtime(data):
    axes, group = data.draw(st.integers(1, 3)), data.draw(st.integers(1, 2))

    def per_axis(low, high):
        return [data.draw(st.integers(low, high)) for _ in range(axes)]

    size, strides = per_axis(3, 5), per_axis(1, 3)
    attributes = {"strides": strides, "dilations": per_axis(1, 2), "group": group}
    attributes |= data.draw(
        st.sampled_from(
            [
                {
                    "pads": per_axis(0, 2) + per_axis(0, 2),
                    "output_padding": [s - 1 for s in strides],
                },
                {"auto_pad": "SAME_UPPER"},
                {"auto_pad": "SAME_LOWER"},
                {"auto_pad": "VALID"},
                {"output_shape": [(n - 1) * s + 2 for n, s in zip(size, strides, strict=True)]},
            ]
        )
    )
    node = make_node("ConvTranspose", ["x", "w", "b"], ["y"], **attributes)
    inputs = [sample(2, 2 * group, *size), sample(2 * group, 3, *per_axis(3, 4)), sample(3 * group)]
    assert_same(run_node(node, inputs), runtime(node, inputs, 22))


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("kernel", [[1, 1], [2, 1], [1, 4], [3, 2]])
@pytest.mark.parametrize("more", [{}, {"output_padding": [1, 0]}, {"dilations": [1, 2]}], ids=str)
def test_same_conv_transpose_below_the_stride_matches_the_reference(auto_pad, kernel, more):
    node = make_node(
        "ConvTranspose", ["x", "w", "b"], ["y"], strides=[4, 3], auto_pad=auto_pad, **more
    )
    inputs = [sample(2, 2, 3, 2), sample(2, 3, *kernel), sample(3)]
    assert_same(run_node(node, inputs), reference(node, inputs))


@pytest.mark.parametrize(
    ("auto_pad", "kernel", "stride", "starts"),
    [
        ("SAME_UPPER", 1, 2, [1, 3]),
        ("SAME_LOWER", 1, 2, [0, 2]),
        ("SAME_UPPER", 1, 3, [1, 4]),
        ("SAME_LOWER", 1, 3, [1, 4]),
        ("SAME_UPPER", 2, 5, [2, 7]),
        ("SAME_LOWER", 2, 5, [1, 6]),
    ],
)
def test_same_pooling_below_the_stride_pads_by_a_negative_amount(auto_pad, kernel, stride, starts):
    x = np.arange(2 * stride, dtype=np.float32)[None, None]
    window = {"kernel_shape": [kernel], "strides": [stride], "auto_pad": auto_pad}
    first = floats(*starts)[None, None]
    for node_type, offset in (("MaxPool", kernel - 1), ("AveragePool", (kernel - 1) / 2)):
        assert_same(run_node(make_node(node_type, ["x"], ["y"], **window), [x]), [first + offset])


@pytest.mark.parametrize("storage_order", [0, 1])
def test_indices_count_what_negative_padding_skips(storage_order):
    window = {"kernel_shape": [2, 2], "strides": [5, 4], "auto_pad": "SAME_UPPER"}
    node = make_node("MaxPool", ["x"], ["y", "indices"], storage_order=storage_order, **window)
    x = sample(2, 3, 10, 12)
    maxima, indices = run_node(node, [x])
    assert_same([maxima], reference(node, [x])[:1])
    assert_same([(x.swapaxes(2, 3) if storage_order else x).ravel()[indices]], [maxima], 0, 0)


def test_a_scale_is_its_float32_value():
    node = make_node("Resize", ["x", "", "scales"], ["y"])
    inputs = [sample(10), floats(0.7)]
    assert_same(run_node(node, inputs), reference(node, inputs))
    assert (run_node(node, inputs)[0].size, runtime(node, inputs, 19)[0].size) == (6, 7)


def test_uint8_is_rounded_to_nearest_even():
    node = make_node("Resize", ["x", "", "scales"], ["y"], mode="linear")
    inputs = [np.uint8([[0, 1, 1, 2, 2, 3]]), floats(1, 0.5)]
    assert_same(run_node(node, inputs), reference(node, inputs), 0, 0)
    assert run_node(node, inputs)[0].tolist() == [[0, 2, 2]]
    assert runtime(node, inputs, 19)[0].tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("leading", [(0, 3), (1, 0), (0, 0)], ids=str)
def test_no_batch_or_no_channels(leading):
    x, window = sample(*leading, 4, 4), {"kernel_shape": [2, 2], "strides": [2, 2]}
    for node, others, size in [
        (make_node("Resize", ["x", "", "s"], ["y"], mode="linear"), [floats(1, 1, 2, 2)], 8),
        (make_node("Resize", ["x", "", "", "s"], ["y"]), [np.array([*leading, 8, 8])], 8),
        (make_node("Upsample", ["x"], ["y"], scales=[1.0, 1.0, 2.0, 2.0]), [], 8),
        (make_node("AveragePool", ["x"], ["y"], **window), [], 2),
        (make_node("MaxPool", ["x"], ["y", "indices"], **window), [], 2),
        (make_node("GlobalAveragePool", ["x"], ["y"]), [], 1),
        (make_node("GlobalMaxPool", ["x"], ["y"]), [], 1),
    ]:
        assert {y.shape for y in run_node(node, [x, *others])} == {(*leading, size, size)}


@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 3, 4, 5), (2, 3, 2, 3, 2, 3)])
def test_global_pools_take_any_rank(shape):
    x, axes = sample(*shape), tuple(range(2, len(shape)))
    for node_type, reduce in [("GlobalAveragePool", np.mean), ("GlobalMaxPool", np.max)]:
        node = make_node(node_type, ["x"], ["y"])
        assert_same(run_node(node, [x]), [reduce(x, axes, keepdims=True)])


def test_inputs_come_by_name_or_in_order():
    node = make_node("Resize", ["x", "", "", "sizes"], ["y"])
    x, sizes = sample(1, 3, 4, 2), np.array([1, 6, 8, 2])
    expected = [x.repeat(2, 1).repeat(2, 2)]
    for inputs in ([x, sizes], [x, None, None, sizes], {"sizes": sizes, "x": x}):
        assert_same(run_node(node, inputs), expected)


def test_resize_that_changes_nothing_returns_a_copy():
    x = sample(2, 3)
    (y,) = run_node(make_node("Resize", ["x", "", "scales"], ["y"]), [x, floats(1, 1)])
    assert_same([y], [x])
    assert not np.shares_memory(x, y)


@pytest.mark.parametrize(
    ("node_type", "others", "attributes", "message"),
    [
        ("Relu", [], {}, "Relu is not"),
        ("MaxPool", [], {}, "kernel_shape"),
        ("MaxPool", [], {"kernel_shape": [2, 2], "stride": [2, 2]}, "stride"),
        ("MaxPool", [], {"kernel_shape": [2]}, "kernel_shape needs 2"),
        ("MaxPool", [], {"kernel_shape": [2, 2], "pads": [1, 1]}, "pads needs 4"),
        ("AveragePool", [], {"kernel_shape": [2, 2], "auto_pad": "SAME"}, "auto_pad"),
        ("Resize", [floats(), floats()], {}, "either scales or sizes"),
        ("Resize", [floats(), floats(2, 2)], {}, "scales needs 4"),
        ("Resize", [floats(), floats(2, 2)], {"axes": [3, -1]}, "different axes"),
        ("Resize", [floats(), floats(2)], {"axes": [4]}, "different axes"),
        ("Resize", [floats(), floats(1, 1, 2, 2)], {"mode": "area"}, "mode"),
        ("ConvTranspose", [sample(1, 1, 2, 2)], {"kernel_shape": [3, 3]}, "kernel_shape"),
    ],
)
def test_a_bad_node_is_named(node_type, others, attributes, message):
    inputs = [sample(1, 1, 4, 4), *others]
    node = make_node(node_type, [f"input{i}" for i in range(len(inputs))], ["y"], **attributes)
    with pytest.raises(ValueError, match=message):
        run_node(node, inputs)


def test_a_missing_input_is_named():
    node = make_node("ConvTranspose", ["x", "weight"], ["y"])
    for inputs in ([sample(1, 1, 2)], {"x": sample(1, 1, 2)}):
        with pytest.raises(ValueError, match="weight"):
            run_node(node, inputs)
