"""The Ascend 950 profile from Python and the command line, and CANN's known answers."""

import json

import numpy as np
import pytest

import tilefold
from command_line import ROOT, error_of, output_of

KNOWN_ANSWERS = ROOT.parent / "shared" / "cases" / "ascend950_routing.json"
ANSWERS = json.loads(KNOWN_ANSWERS.read_text()) if KNOWN_ANSWERS.exists() else {}
CASES = [pytest.param(case, id=case["id"]) for case in ANSWERS.get("cases", [])] or [
    pytest.param(None, marks=pytest.mark.skip(reason=f"{KNOWN_ANSWERS.name} is absent"))
]
# There is no hifloat8 here, so another type that N2H does not take stands in for it.
DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "hifloat8": "float64"}


def plan_of(case):
    figures = ANSWERS["platforms"][case["platform"]] | case.get("platform_override", {})
    del figures["source"]
    common = {
        "dtype": DTYPES.get(case["dtype"], case["dtype"]),
        "platform": tilefold.Platform("ascend950", **figures),
    }
    if case["op"] == "adaptive_avg_pool2d_grad":
        size = case["dy_shape"][-2:]
        return tilefold.plan(
            "adaptive_avg_pool", case["dx_shape"], backward=True, output_size=size, **common
        )
    shape, options = case["input_shape"], dict(case["attrs"])
    if case["op"] == "avg_pool":
        assert options["padding"] == "VALID"
        window = {"kernel_size": options["kernel"], "stride": options["stride"]}
        return tilefold.plan("avg_pool", shape, **window, **common)
    if case["op"] == "conv3d_transpose":
        weight = case["weight_shape"]
        return tilefold.plan("conv_transpose", shape, weight_shape=weight, **options, **common)
    last = case["layout"] == "NHWC"
    if "scales" in options:
        options["scale_factor"] = options.pop("scales")
    else:
        options["size"] = case["output_shape"][1:3] if last else case["output_shape"][2:]
    return tilefold.plan(
        "interpolate", shape, channel_axis=-1 if last else None, **options, **common
    )


def run_with_the_shapes_of(case):
    plan = plan_of(case)
    dtype = plan.to_dict()["problem"]["dtype"]
    source = np.zeros(case.get("dy_shape") or case["input_shape"], dtype)
    plan(source, out=np.empty(case.get("dx_shape") or case["output_shape"], dtype))


@pytest.mark.parametrize("case", CASES)
def test_known_answer(case):
    expected = dict(case["expect"])
    if expected.pop("error", False):
        with pytest.raises((ValueError, TypeError), match=r"int32|shape|stride"):
            run_with_the_shapes_of(case)
        return
    plan = plan_of(case)
    if "weight_dtype" in case:
        # A plan has one type, so mixed ones are refused when it runs. The C++ tests hold the rule.
        assert expected == {"n2h": False, "refused_by_rule": 3}
        weight = np.zeros(case["weight_shape"], DTYPES[case["weight_dtype"]])
        with pytest.raises(TypeError, match="weight"):
            plan(np.zeros(case["input_shape"], DTYPES[case["dtype"]]), weight)
        return
    assert plan.template != expected.pop("template_is_not", None)
    assert {name: plan.to_dict()[name] for name in expected} == expected
    assert list(plan.output_shape) == case.get("output_shape", list(plan.output_shape))


def test_figures_are_overridden_alike_from_python_and_the_command_line():
    platform = tilefold.Platform("ascend950", vector_cores=40, ub_bytes=196608)
    plan = tilefold.plan(
        "adaptive_avg_pool", (1, 128, 31, 23), backward=True, platform=platform, output_size=(7, 19)
    )
    assert list(plan.to_dict()["tile"]) == [64, 8, 5]
    text = output_of(
        "explain adaptive_avg_pool 1x128x31x23 output_size=7x19 --backward --platform ascend950 "
        "--set vector_cores=40 --set ub_bytes=196608 --set arch=3510"
    )
    assert text == plan.explain() + "\n"
    assert "not big_window: the window, 5x2, has fewer than 256 elements" in text
    printed = {line.split()[0] for line in text.splitlines()}
    assert printed >= {"usable_ub_bytes", "tile", "tail", "pieces", "tiles", "rounds", "cores"}
    assert printed >= {"last_core_tiles", "bytes", "padded_planes", "valid_rate", "scratch_use"}
    assert printed >= {"core_use", "index_bits", "stage", "input_buffer_bytes", "work_buffer_bytes"}
    grad = np.random.default_rng(0).random(plan.input_shape, np.float32)
    expected = tilefold.adaptive_avg_pool_backward(grad, plan.output_shape)
    np.testing.assert_allclose(plan(grad), expected, rtol=4e-6)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("max_pool 1x4x8x8 kernel_size=2", "does not describe this call"),
        ("avg_pool 1x4x8x8 kernel_size=2 --backward", "does not describe this call"),
        ("adaptive_avg_pool 1x4x8x8 output_size=2", "does not describe this call"),
        ("interpolate 1x4x8x8 size=9 mode=bilinear", "does not describe this call"),
        ("avg_pool 1x4x8x8x8 kernel_size=2", "with 3 spatial axes"),
        ("avg_pool 1x4x8x8 kernel_size=2 --dtype float64", "does not describe float64"),
        ("interpolate 0x4x8x8 size=9", "does not describe empty tensors"),
        ("adaptive_avg_pool 0x4x8x8 output_size=2 --backward", "does not describe empty tensors"),
        ("adaptive_avg_pool 1x4x8x8 output_size=2 --backward --layout channels_last", "only in"),
        ("avg_pool 1x4x8x8 kernel_size=2 --set vector_cores=0", "vector_cores must be from 1"),
        ("avg_pool 1x4x8x8 kernel_size=2 --set block_bytes=24", "a power of two"),
    ],
)
def test_what_the_profile_does_not_describe_is_an_error(line, message):
    assert message in error_of(f"explain {line} --platform ascend950")


def test_a_case_file_flags_poor_use(tmp_path):
    path = tmp_path / "cases.csv"
    path.write_text(
        "op,input,args,direction\n"
        "adaptive_avg_pool,1x128x500x500,output_size=100x100,backward\n"
        "adaptive_avg_pool,1x128x5x5,output_size=4x8,backward\n"
        "adaptive_avg_pool,1x4x16x16,output_size=8x8,backward\n"
    )
    _, good, scratch, cores, *_ = output_of(f"explain {path} --platform ascend950").splitlines()
    assert "poor" not in good
    assert "poor scratch use" in scratch
    assert "poor core use" in cores
