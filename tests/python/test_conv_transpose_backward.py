"""The gradients of transposed convolution, against PyTorch's autograd."""

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

import tilefold
import tilefold.torch
from torch_support import assert_same, channels_last, sample, taken
from torch_support import fresh_report as fresh_report

LAYERS = [
    ((2, 16, 9), (16, 5, 4), {"stride": 3, "padding": 2, "output_padding": 1}),
    ((3, 16, 5, 6), (16, 3, 3, 2), {"stride": 2, "padding": (1, 0), "groups": 2, "dilation": 2}),
    ((2, 24, 4, 5), (24, 1, 4, 4), {"stride": 2, "padding": 1, "groups": 24}),
    ((1, 9, 3, 4, 2), (9, 4, 2, 2, 2), {"stride": 2}),
]


def layer(shape, weight_shape, options, dtype=torch.float32):
    """`grad`, `x`, `weight`, and PyTorch's three gradients."""
    channels = weight_shape[1] * options.get("groups", 1)
    leaves = [sample(*one, dtype=dtype) for one in (shape, weight_shape, (channels,))]
    leaves = [leaf.double().requires_grad_() for leaf in leaves]
    y = getattr(functional, f"conv_transpose{len(shape) - 2}d")(*leaves, **options)
    grad = sample(*y.shape, dtype=dtype)
    expected = [one.to(dtype) for one in torch.autograd.grad(y, leaves, grad.double())]
    return grad, leaves[0].detach().to(dtype), leaves[1].detach().to(dtype), expected


@pytest.mark.parametrize("case", LAYERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("arrange", [torch.Tensor.contiguous, channels_last])
def test_results_match_pytorch_in_the_layout_of_their_arrays(case, dtype, arrange):
    grad, x, weight, (of_x, of_weight, of_bias) = layer(*case, dtype)
    results = tilefold.conv_transpose_backward(grad, arrange(x), arrange(weight), **case[2])
    assert_same(results, [arrange(of_x), arrange(of_weight), of_bias])


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_channels_may_be_listed_last_without_a_batch(needs_gradient):
    options = {"stride": 2, "padding": 1}
    grad, x, weight, (of_x, *others) = layer((1, 4, 5, 6), (4, 3, 3, 3), options)
    grad, x, of_x = (tensor[0].movedim(0, -1) for tensor in (grad, x, of_x))
    weight.requires_grad_(needs_gradient)
    results = tilefold.conv_transpose_backward(grad, x, weight, **options, channel_axis=-1)
    torch.testing.assert_close(results, (of_x, *others))


def test_needs_and_out_choose_each_result():
    grad, x, weight, expected = layer(*LAYERS[0])
    arrays = grad.numpy(), x.numpy(), weight.numpy()
    out = np.empty((4, 5, 16), np.float32).T
    of_x, of_weight, of_bias = tilefold.conv_transpose_backward(
        *arrays, **LAYERS[0][2], needs=(False, True, True), out=(None, out, None)
    )
    assert of_x is None
    assert of_weight is out
    assert isinstance(of_bias, np.ndarray)
    torch.testing.assert_close([torch.tensor(of_weight), torch.tensor(of_bias)], expected[1:])


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_a_backward_plan_gives_the_gradient_of_the_input(needs_gradient):
    shape, weight_shape, options = LAYERS[0]
    grad, _, weight, expected = layer(*LAYERS[0])
    plan = tilefold.plan(
        "conv_transpose", shape, backward=True, weight_shape=weight_shape, **options
    )
    torch.testing.assert_close(plan(grad, weight.requires_grad_(needs_gradient)), expected[0])
    torch.testing.assert_close(plan(grad, plan.pack_weight(weight.detach())), expected[0])
    assert "weight_template" in plan.explain()


def test_the_function_is_differentiable_and_traceable():
    options = {"stride": 2, "padding": ((2, 0),)}
    operands = [sample(*shape).double() for shape in ((1, 3, 7), (1, 2, 4), (2, 3, 3))]

    def gradients(grad, x, weight):
        return tilefold.conv_transpose_backward(grad, x, weight, **options)

    graph = make_fx(gradients)(*map(torch.zeros_like, operands))
    torch.testing.assert_close(graph(*operands), gradients(*operands))
    assert torch.autograd.gradcheck(gradients, [one.requires_grad_() for one in operands])


def test_autograd_takes_them_from_tilefold():
    _, _, options = LAYERS[0]
    grad, x, weight, _ = layer(*LAYERS[0])
    ours = tilefold.conv_transpose_backward(grad, x, weight, **options)[:2]
    y = tilefold.conv_transpose(x.requires_grad_(), weight.requires_grad_(), **options)
    with torch.profiler.profile() as profile:
        results = torch.autograd.grad(y, (x, weight), grad)
    assert not any("convolution_backward" in event.name for event in profile.events())
    torch.testing.assert_close(results, ours, rtol=0, atol=0)


@pytest.mark.parametrize("case", LAYERS)
@pytest.mark.parametrize("arrange", [torch.Tensor.contiguous, channels_last])
def test_enable_serves_them_in_pytorchs_format(case, arrange):
    grad, x, weight, expected = layer(*case)
    leaves = [one.requires_grad_() for one in (arrange(x), weight, expected[2])]
    y = getattr(functional, f"conv_transpose{x.ndim - 2}d")(*leaves, **case[2])
    for wanted in (leaves, leaves[:1], leaves[1:]):
        own = torch.autograd.grad(y, wanted, grad, retain_graph=True)
        with tilefold.torch.enabled():
            assert_same(torch.autograd.grad(y, wanted, grad, retain_graph=True), own)
    assert taken() == {"convolution_backward": 3}


def test_enable_keeps_the_second_derivative_and_declines_narrow_groups():
    leaves = [sample(*shape).double().requires_grad_() for shape in ((1, 8, 3), (8, 2, 3))]
    with tilefold.torch.enabled():
        assert torch.autograd.gradgradcheck(
            lambda *both: functional.conv_transpose1d(*both, stride=2), leaves
        )
        assert taken()["convolution_backward"]
        tilefold.torch.report(reset=True)
        y = functional.conv_transpose1d(*leaves, groups=4)
        y.backward(channels_last(torch.ones_like(y)))
    assert ["so few" in entry.reason for entry in tilefold.torch.report().declined] == [True]


GRAD, X, WEIGHT = (np.ones(shape, np.float32) for shape in ((1, 3, 6), (1, 2, 4), (2, 3, 3)))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"grad": GRAD[..., 1:]}, ValueError, "the gradient has shape 1x3x5, but must have"),
        ({"x": X.astype(float)}, TypeError, "the input is float64, but must be float32"),
        ({"weight": WEIGHT[:1]}, ValueError, "is for 1 input channels"),
        ({"weight": [1]}, TypeError, "weight must be a NumPy array"),
        ({"needs": True}, TypeError, "3 items"),
        ({"out": (X, None, None)}, ValueError, "overlaps the input"),
        ({"out": (X + 1, None, None), "needs": (False, True, True)}, ValueError, "is False"),
    ],
)
def test_errors_name_the_cause(changes, error, message):
    with pytest.raises(error, match=message):
        tilefold.conv_transpose_backward(**{"grad": GRAD, "x": X, "weight": WEIGHT, **changes})


@pytest.mark.parametrize("batch", [2, 0])
@pytest.mark.parametrize("template", [None, "general"])
def test_a_plan_gives_all_three_gradients(batch, template):
    x, weight = np.ones((batch, 3, 4), np.float32), np.ones((3, 2, 2), np.float32)
    plan = tilefold.plan(
        "conv_transpose", x.shape, weight_shape=weight.shape, backward=True, template=template
    )
    of_x, of_weight, of_bias = plan(np.ones(plan.input_shape, np.float32), weight, saved_input=x)
    np.testing.assert_array_equal(of_x, 4 * x, strict=True)
    np.testing.assert_array_equal(of_weight, 4 * batch * weight, strict=True)
    assert of_bias.tolist() == [5 * batch] * 2
