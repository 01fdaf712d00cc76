"""`interpolate_conv` against PyTorch's resize and convolution, and its gradients."""

import pickle
from functools import partial
from itertools import starmap

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.nn import functional

import tilefold
from tilefold import _core
from tilefold.bench import Call
from tilefold.torch._operators import autograd, conv_gradients, interpolate_conv, schemas
from torch_support import channels_last, sample

CALLS = [
    "2x24x9 out_channels=5 kernel_size=5 scale_factor=4 mode=linear padding=2",
    "2x24x6x7 out_channels=6 kernel_size=3x3 scale_factor=2 padding=1",
    "2x24x6x7 out_channels=6 kernel_size=1x1 size=23x20 mode=bilinear",
    "1x24x5x6 out_channels=4 kernel_size=3x2 size=17x19 mode=bicubic align_corners=1 dilation=2x1",
    "2x48x5x4 out_channels=6 kernel_size=3x3 scale_factor=3.5 mode=bilinear groups=2 padding=2x0",
    "2x24x1x1 out_channels=6 kernel_size=3x3 size=8x8 mode=bilinear padding=1",
    "1x16x3x4x3 out_channels=4 kernel_size=3x3x3 scale_factor=2 mode=trilinear padding=same",
    "2x6x12x13 out_channels=5 kernel_size=2x3 size=7x8 mode=area padding=same",
    "1x130x9x8 out_channels=20 kernel_size=3x3 scale_factor=2 mode=bilinear padding=1",
    "1x40x12x13 out_channels=5 kernel_size=3x3 size=4x3 mode=nearest padding=1",
    "2x6x12x13 out_channels=6 kernel_size=3x3 size=9x9 mode=nearest-exact groups=3",
]
RESIZE = ("size", "scale_factor", "mode", "align_corners")

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")


def draw(words, dtype=torch.float32):
    call = Call.parse(f"interpolate_conv {words}")
    options = call.keywords()
    shape = options.pop("weight_shape")
    return [sample(*sizes, dtype=dtype) for sizes in (call.shape, shape, shape[:1])], options


def by_pytorch(x, weight, bias, **options):
    resized = functional.interpolate(x, **{k: v for k, v in options.items() if k in RESIZE})
    convolution = getattr(functional, f"conv{x.ndim - 2}d")
    return convolution(resized, weight, bias, **{k: options[k] for k in options if k not in RESIZE})


def result_and_gradients(function, operands, options):
    leaves = [operand.detach().requires_grad_() for operand in operands]
    y = function(*leaves, **options)
    return y, *torch.autograd.grad(y, leaves, torch.empty_like(y).copy_(sample(*y.shape)))


def assert_near(results, expected, tolerance=1e-5):
    for result, wanted in zip(results, expected, strict=True):
        allowed = tolerance * float(wanted.detach().abs().max())
        torch.testing.assert_close(result.double(), wanted.double(), rtol=0, atol=allowed)


@pytest.fixture(params=["folded", "plain"])
def either_order(request, monkeypatch):
    """Both forms of the gradients, whichever the sizes would choose."""
    monkeypatch.setattr(conv_gradients, "_folding_pays", lambda *_: request.param != "plain")


@pytest.mark.usefixtures("either_order")
@pytest.mark.parametrize("words", CALLS)
@pytest.mark.parametrize("slab_bytes", [1 << 22, 1500])
@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
def test_results_and_gradients_are_pytorchs(words, slab_bytes, layout, monkeypatch):
    monkeypatch.setattr(conv_gradients, "_SLAB_BYTES_PER_THREAD", slab_bytes)
    (x, *others), options = draw(words)
    operands = [layout(x), *others]
    results = result_and_gradients(tilefold.interpolate_conv, operands, options)
    assert_near(results, result_and_gradients(by_pytorch, operands, options))
    if x[0, 0].numel() > 1:
        assert results[0].stride() == layout(results[0]).stride()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 2e-3), (torch.bfloat16, 2e-2)])
def test_narrow_types(dtype, tolerance):
    operands, options = draw(CALLS[1], dtype)
    results = result_and_gradients(tilefold.interpolate_conv, operands, options)
    assert {result.dtype for result in results} == {dtype}
    wide = [operand.float() for operand in operands]
    assert_near(results, result_and_gradients(by_pytorch, wide, options), tolerance)


@pytest.mark.parametrize("words", CALLS)
def test_with_pytorchs_product(words):
    """As on a GPU."""
    operands, options = draw(words)

    def function(*operands, **options):
        options = _core.operator("interpolate_conv", **options).arguments
        return interpolate_conv.by_pytorchs_product(options, *operands)

    expected = result_and_gradients(by_pytorch, operands, options)
    assert_near(result_and_gradients(function, operands, options), expected)


@pytest.mark.usefixtures("either_order")
def test_gradients_of_any_order_in_both_modes():
    leaves = [sample(*shape).double().requires_grad_() for shape in ((1, 2, 3), (2, 2, 2), (2,))]
    function = partial(tilefold.interpolate_conv, size=7, mode="cubic", padding=((2, 0),))
    assert gradcheck(function, leaves, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(function, leaves, check_fwd_over_rev=True)


def test_numpy_plans_and_channel_axis():
    operands, options = draw(CALLS[1])
    expected = by_pytorch(*operands, **options)
    x, weight, bias = (operand.numpy() for operand in operands)
    plan = tilefold.plan("interpolate_conv", x.shape, weight_shape=weight.shape, **options)
    plan = pickle.loads(pickle.dumps(plan))
    assert plan.template in plan.explain()
    out = np.empty(plan.output_shape, np.float32)
    assert plan(x, plan.pack_weight(weight), bias, out=out) is out
    image = np.moveaxis(x[0], 0, -1)
    image = tilefold.interpolate_conv(image, weight, bias, channel_axis=-1, **options)
    results = map(torch.from_numpy, (out, np.moveaxis(image, -1, 0)))
    assert_near(results, (expected, expected[0]))


def test_an_empty_batch_has_gradients():
    (x, weight, bias), options = draw(CALLS[1])
    y, *gradients = result_and_gradients(tilefold.interpolate_conv, (x[:0], weight, bias), options)
    assert y.shape == (0, 6, 12, 14)
    assert [gradient.count_nonzero() for gradient in gradients] == [0, 0, 0]


def test_autocast_narrows_as_for_a_convolution():
    operands, options = draw(CALLS[1])
    with torch.autocast("cpu"):
        y, expected = (f(*operands, **options) for f in (tilefold.interpolate_conv, by_pytorch))
    assert y.dtype == expected.dtype
    assert_near([y], [expected], 2e-2)


def test_opcheck():
    operands, options = draw(CALLS[3])
    options = _core.operator("interpolate_conv", **options).arguments
    written = schemas.write("interpolate_conv", options, operands[0].shape[2:])
    leaves = [operand.requires_grad_() for operand in operands]
    overload = autograd.OPERATORS["interpolate_conv"].overload
    # test_torch_compile.py traces it with symbolic sizes, which is the slow part.
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    torch.library.opcheck(overload, [*leaves, *written], test_utils=checks)


def test_export_needs_only_pytorchs_operators():
    operands, options = draw(CALLS[7])

    class Model(torch.nn.Module):
        def forward(self, x, weight, bias):
            return tilefold.interpolate_conv(x, weight, bias, **options)

    program = torch.export.export(Model(), tuple(operands))
    assert not any("tilefold" in str(node.target) for node in program.graph.nodes)
    assert_near([program.module()(*operands)], [by_pytorch(*operands, **options)])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scale_factor": None}, "size or scale_factor"),
        ({"groups": 5}, "groups"),
        ({"weight": sample(6, 23, 3, 3)}, "6x23x3x3"),
        ({"weight": sample(6, 24, 15, 3)}, "15"),
        ({"bias": sample(5)}, "bias"),
        ({"mode": "trilinear"}, "must agree"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    (x, weight, bias), options = draw(CALLS[1])
    with pytest.raises(ValueError, match=f"(?s)interpolate_conv: .*{message}"):
        tilefold.interpolate_conv(x, **{"weight": weight, "bias": bias, **options, **changes})


def test_a_part_of_the_transposed_map_is_that_part_of_the_whole():
    """The gradients' slabs rest on this, whichever template a slab gets."""
    random, templates = np.random.default_rng(0), set()
    for _ in range(150):
        axes = random.integers(1, 4)
        lengths, kernel = (random.integers(1, top, axes) for top in (40 // axes, 4))
        options = {
            "size": (kernel + random.integers(0, 90 // axes, axes)).tolist(),
            "mode": str(random.choice(["nearest", "linear", "cubic", "area"])),
            "kernel_size": kernel.tolist(),
            "padding": random.integers(0, 2, axes).tolist(),
        }
        taps = _core.operator("interpolate_taps", **options)
        shape = (2, int(random.choice([1, 3, 20])), *(lengths * kernel).tolist())
        region = [sorted(random.choice(n + 1, 2, replace=False).tolist()) for n in shape[2:]]
        layout = str(random.choice(["channels_first", "channels_last"]))
        plan = partial(_core.Plan, taps, shape, "float32", layout, True)
        whole, part = plan(), plan(output_region=region)
        grad = random.standard_normal(whole.input_shape, np.float32)
        expected = whole.run(grad)[(..., *starmap(slice, region))]
        admitted = [name for name, why in part.refusals.items() if why.startswith("admits")]
        for template in (part.template, *admitted):
            templates.add(template)
            forced = plan(template=template, output_region=region)
            result = forced.run(grad[(..., *starmap(slice, part.input_region))])
            np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4, err_msg=str(options))
    assert {"rows", "channels_last", "simt"} <= templates
