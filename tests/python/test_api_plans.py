"""Plans, platforms and packed weights."""

import inspect
import json
import pickle
import re

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import tilefold
from random_calls import LAYOUTS, MAXIMA, WEIGHTED_SUMS, in_layout, random_calls
from tilefold import _core

X = np.random.default_rng(0).integers(-8, 9, (2, 16, 6, 20)).astype(np.float32)
WEIGHT = np.random.default_rng(1).integers(-2, 3, (16, 24, 4, 4)).astype(np.float32)


def pool_plan(**changes):
    return tilefold.plan(
        **{"operator": "avg_pool", "input_shape": X.shape, "kernel_size": 2} | changes
    )


def convolution_plan(**more):
    return tilefold.plan("conv_transpose", X.shape, weight_shape=WEIGHT.shape, stride=2, **more)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", WEIGHTED_SUMS | MAXIMA)
def test_a_plan_does_what_its_function_does_on_either_layout(kind, layout):
    for call in random_calls(kind, torch.float32, 4):
        x = torch.randn(call.shape)
        indexed = {"return_indices": True} if kind in MAXIMA else {}
        expected = call.forward(x, **indexed)
        operands = expected if indexed else (expected,)
        problem = (call.operator, call.shape, x.dtype, layout)
        forward = tilefold.plan(*problem, **call.arguments, **indexed)
        backward = tilefold.plan(*problem, backward=True, **call.arguments)
        assert forward.output_shape == backward.input_shape == operands[0].shape
        assert forward.input_shape == backward.output_shape == call.shape
        for given in LAYOUTS:
            torch.testing.assert_close(forward(in_layout(x, given)), expected)
            x_grad = backward(*(in_layout(operand, given) for operand in operands))
            torch.testing.assert_close(x_grad, call.backward(*operands), rtol=1e-5, atol=1e-4)


def test_the_explanation_and_the_dictionary_agree():
    plan = pool_plan(padding=((0, 1), (1, 0)), dtype="float16", layout="channels_last")
    facts, text = json.loads(json.dumps(plan.to_dict())), plan.explain()
    assert facts["template"] == plan.template
    assert f"template: {plan.template}\n" in text
    for template, reason in facts["refusals"].items():
        assert f"not {template}: {reason}" in text
    for name in facts.keys() - {"problem", "platform", "template", "refusals"}:
        assert re.search(rf"^  {name} ", text, re.MULTILINE)
    assert tilefold.plan(**facts["problem"]).explain() == text


def test_a_template_is_forced_or_gives_its_reason():
    forced = pool_plan(template="simt")
    assert forced.template == "simt"
    assert_array_equal(forced(X), tilefold.avg_pool(X, 2))
    assert forced.platform == tilefold.Platform()
    refusals = pool_plan().to_dict()["refusals"]
    with pytest.raises(ValueError, match=re.escape(refusals["gather_all_hw"])):
        pool_plan(template="gather_all_hw")


def test_a_plan_survives_pickling():
    platform = tilefold.Platform(cores=3)
    plan = pool_plan(channel_axis=-1, padding="same", template="simt", platform=platform)
    copy = pickle.loads(pickle.dumps(plan))
    assert (copy.explain(), copy.to_dict()) == (plan.explain(), plan.to_dict())
    assert_array_equal(copy(X), tilefold.avg_pool(X, 2, padding="same", channel_axis=-1))


@pytest.mark.parametrize("dtype", ["bfloat16", ml_dtypes.bfloat16, torch.bfloat16])
def test_a_type_may_come_from_any_library(dtype):
    x = X.astype(ml_dtypes.bfloat16)
    assert_array_equal(pool_plan(dtype=dtype)(x), tilefold.avg_pool(X, 2).astype(x.dtype))


def test_planning_takes_no_memory_for_a_huge_tensor():
    plan = tilefold.plan("interpolate", (1, 1, 2**38), scale_factor=(3,), mode="cubic")
    assert plan.output_shape == (1, 1, 3 * 2**38)


def test_a_platforms_figures_can_be_overridden():
    usual, changed = tilefold.Platform(), tilefold.Platform("cpu", cores=64, l2_bytes=None)
    assert changed.figures == usual.figures | {"cores": 64, "l2_bytes": None}
    assert changed != usual
    assert repr(changed) == "Platform('cpu', cores=64, l2_bytes=None)"
    plan = pool_plan(platform=changed)
    assert plan.to_dict()["platform"] == {"name": "cpu", **changed.figures}
    assert_array_equal(plan(X), tilefold.avg_pool(X, 2))


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: pool_plan(operator="pool"), ValueError, "there is no operator 'pool'"),
        (lambda: pool_plan(strides=2), TypeError, "there is no argument 'strides'"),
        (lambda: pool_plan(dtype="float"), TypeError, "dtype must be one of float32"),
        (lambda: pool_plan(layout="NHWC"), ValueError, "layout must be one of channels_first"),
        (lambda: pool_plan(template="fast"), ValueError, "fast"),
        (lambda: pool_plan(platform="tpu"), ValueError, "tpu"),
        (lambda: pool_plan(input_shape=(1, 1, -4, 4)), ValueError, "must have a size from 1"),
        (lambda: pool_plan(input_shape=(2**30,) * 4), ValueError, "is too large"),
        (lambda: pool_plan()(X[:1]), ValueError, "but must have shape 2x16x6x20"),
        (lambda: pool_plan()(X[0]), ValueError, "but must have shape 2x16x6x20"),
        (lambda: pool_plan()(X.astype(float)), TypeError, "is float64, but must be float32"),
        (lambda: pool_plan()(X, WEIGHT), ValueError, "takes no weight"),
        (lambda: pool_plan().pack_weight(WEIGHT), ValueError, "takes no weight"),
        (lambda: convolution_plan()(X), ValueError, "needs weight"),
        (lambda: convolution_plan(backward=True, platform="cuda"), ValueError, "only on the CPU"),
        (lambda: convolution_plan().pack_weight([1]), TypeError, "got list"),
        (lambda: tilefold.Platform(core=2), ValueError, "cpu has no figure 'core'"),
        (lambda: tilefold.Platform(cores=0), ValueError, "cores must be from 1"),
        (lambda: tilefold.Platform(cores="2"), TypeError, "cores must be a whole number"),
    ],
)
def test_bad_input(action, error, message):
    with pytest.raises(error, match=message):
        action()


@pytest.mark.parametrize("template", [None, "simt"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_packed_weight_is_a_copy(layout, template):
    plan, weight, bias = (
        convolution_plan(layout=layout, template=template),
        WEIGHT.copy(),
        X.flat[:24],
    )
    expected = plan(X, weight, bias)
    packed = plan.pack_weight(weight)
    weight *= 2
    assert_array_equal(plan(X, packed, bias), expected)
    # Nothing is remembered by the weight's address.
    assert_array_equal(plan(X, weight, 2 * bias), 2 * expected)


def test_a_packed_weight_runs_only_through_its_plan():
    packed = convolution_plan().pack_weight(WEIGHT)
    with pytest.raises(ValueError, match="packed for another plan"):
        convolution_plan(padding=1)(X, packed)
    with pytest.raises(TypeError, match="a packed weight runs through the plan that packed it"):
        tilefold.conv_transpose(X, packed, stride=2)


@pytest.mark.parametrize("operator", sorted(_core.OPTIONS.keys() & tilefold.__all__))
def test_a_function_takes_the_options_of_the_table_in_its_order(operator):
    parameters = inspect.signature(getattr(tilefold, operator)).parameters.values()
    names = [one.name for one in parameters if one.kind != one.KEYWORD_ONLY]
    if operator in ("resize_image", "preprocess"):  # Most of their options are keywords.
        names = [one.name for one in parameters if one.name in _core.OPTIONS[operator]]
    # A loss finds these in its target.
    names += ["size", "target_dtype"] if "target" in names else []
    # So do the warps in their grid, or in their matrix and displacement.
    names += ["size"] if "grid" in names else []
    if "matrix" in names:
        names += ["square_matrix", "batched_matrix"]
        names += ["displacement_size", "batched_displacement", "displacement_dtype"]
    arrays = ("x", "labels", "target", "weight", "bias", "matrix", "grid")
    assert [name for name in names if name not in arrays] == list(_core.OPTIONS[operator])


@pytest.mark.parametrize(
    ("operator", "shape", "arguments"),
    [
        ("interpolate", (2, 40, 30, 40), {"size": (20, 70), "mode": "bilinear"}),
        ("conv_transpose", (2, 24, 30, 30), {"weight_shape": (24, 40, 3, 3), "stride": 2}),
    ],
)
def test_numbered_alternatives_differ_in_their_way_and_not_in_their_result(
    operator, shape, arguments
):
    chosen = tilefold.plan(operator, shape, **arguments)
    random = np.random.default_rng(0)
    shapes = [shape, *filter(None, [arguments.get("weight_shape")])]
    operands = [random.random(each, np.float32) for each in shapes]
    prices = set()
    for number in range(9):
        plan = tilefold.plan(operator, shape, template=f"{chosen.template}:{number}", **arguments)
        np.testing.assert_allclose(plan(*operands), chosen(*operands), rtol=1e-5)
        facts = plan.to_dict()
        assert any(name.startswith("count_") for name in facts)
        prices.add(sum(facts[f"{part}_ns"] for part in ("memory", "compute", "cache", "overhead")))
    assert len(prices) > 1
    assert "compute_ns" in chosen.explain()
    assert "count_" not in chosen.explain()


@pytest.mark.parametrize("template", ["rows:", "rows:-1", "rows:1x", "rows:99999999999"])
def test_only_a_small_number_names_an_alternative(template):
    with pytest.raises(ValueError, match=f"no template '{template}'"):
        tilefold.plan("avg_pool", (1, 1, 8, 8), kernel_size=2, template=template)
