"""Every operator on seeded random calls, in both layouts and directions and in every type."""

import random

import pytest
import torch
import torch.nn.functional as F

import tilefold
from random_calls import (
    LAYOUTS,
    MAXIMA,
    ROUNDING,
    WEIGHTED_SUMS,
    assert_within,
    draw_sizes,
    in_layout,
    random_calls,
)

CALLS = 25
float_types = pytest.mark.parametrize("dtype", ROUNDING, ids=str)


def pull_back(function, x, grad):
    x = x.double().detach().requires_grad_()
    return torch.autograd.grad(function(x), x, grad.double())[0]


def assert_equal(actual, expected, note):
    torch.testing.assert_close(
        actual, expected, rtol=0, atol=0, equal_nan=True, msg=lambda text: f"{note}: {text}"
    )


@float_types
@pytest.mark.parametrize("kind", WEIGHTED_SUMS)
def test_weighted_sums(kind, dtype):
    for call in random_calls(kind, dtype, CALLS):
        x = torch.randn(call.shape).to(dtype)
        y, y_magnitude = call.reference(x.double()), call.magnitude(x.double().abs())
        grad = torch.randn(y.shape).to(dtype)
        x_grad = pull_back(call.reference, x, grad)
        x_grad_magnitude = pull_back(call.magnitude, torch.ones(call.shape), grad.abs())
        for layout in LAYOUTS:
            forward = call.forward(in_layout(x, layout))
            backward = call.backward(in_layout(grad, layout))
            assert forward.dtype == backward.dtype == dtype
            assert_within(forward, y, y_magnitude, (call, layout))
            assert_within(backward, x_grad, x_grad_magnitude, (call, layout, "backward"))


@pytest.mark.parametrize("kind", WEIGHTED_SUMS)
def test_backward_is_the_adjoint(kind):
    for call in random_calls(kind, torch.float64, CALLS):
        x = torch.rand(call.shape, dtype=torch.float64)
        y = call.forward(x)
        grad = torch.rand_like(y)
        there, back = (y * grad).sum().item(), (x * call.backward(grad)).sum().item()
        assert there == pytest.approx(back, rel=1e-12), call


@pytest.mark.parametrize("dtype", [*ROUNDING, torch.int8, torch.uint8, torch.int64], ids=str)
@pytest.mark.parametrize("kind", MAXIMA)
def test_maxima_with_ties_and_nan(kind, dtype):
    for call in random_calls(kind, dtype, CALLS):
        x = torch.randint(-9, 9, call.shape).to(dtype)
        if dtype.is_floating_point:
            x[torch.rand(call.shape) < 0.02] = torch.nan
        maxima, indices = call.reference(x.double())
        grad = torch.randint(-4, 5, maxima.shape).double()
        x_grad = pull_back(lambda x, call=call: call.reference(x)[0], x, grad)
        for layout in LAYOUTS:
            note, source = (call, layout), in_layout(x, layout)
            assert_equal(call.forward(source), maxima.to(dtype), note)
            result = call.forward(source, return_indices=True)
            assert_equal(result, (maxima.to(dtype), indices), note)
            if dtype.is_floating_point:
                backward = call.backward(in_layout(grad.to(dtype), layout), result[1])
                assert_equal(backward, x_grad.to(dtype), note)


def draw_convolution(rng):
    sizes = draw_sizes(rng, rng.randint(1, 3))
    groups = rng.choice([1, 1, 1, 2, 17])
    counts = [1, 2] if groups > 2 else [1, 3, 8, 17, 36][: 6 - len(sizes)]
    kernel, stride, dilation = (
        tuple(rng.choice(values) for _ in sizes) for values in ([1, 2, 3, 4], [1, 2, 3], [1, 1, 2])
    )
    arguments = {
        "stride": stride,
        "dilation": dilation,
        "groups": groups,
        "padding": tuple(rng.randint(0, (side - 1) // 2) for side in kernel),
        "output_padding": tuple(map(rng.randrange, map(max, stride, dilation))),
    }
    inputs, outputs = groups * rng.choice(counts), rng.choice(counts)
    shapes = [(rng.randint(1, 3), inputs, *sizes), (inputs, outputs, *kernel), (groups * outputs,)]
    return shapes[: rng.choice([2, 3])], arguments


@float_types
def test_transposed_convolution(dtype):
    rng = random.Random(str(dtype))
    torch.manual_seed(0)
    for _ in range(2 * CALLS):
        shapes, arguments = draw_convolution(rng)
        function = getattr(F, f"conv_transpose{len(shapes[0]) - 2}d")
        reals = [torch.randn(shape).to(dtype) for shape in shapes]
        integers = [torch.randint(-3, 4, shape).to(dtype) for shape in shapes]
        expected = function(*(real.double() for real in reals), **arguments)
        magnitude = function(*(real.double().abs() for real in reals), **arguments)
        exact = function(*(integer.double() for integer in integers), **arguments).to(dtype)
        for layout in LAYOUTS:
            note = (shapes, arguments, layout)
            results = [
                tilefold.conv_transpose(in_layout(x, layout), *others, **arguments)
                for x, *others in (reals, integers)
            ]
            assert_within(results[0], expected, magnitude, note, accuracy=1e-5)
            assert_equal(results[1], exact, note)


@pytest.mark.parametrize(
    ("shape", "arguments"),
    [
        ((1, 4, 2, 4410), {"size": (3, 4800), "mode": "bilinear"}),
        ((1, 4, 333, 500), {"size": (224, 224), "mode": "bilinear"}),
        ((1, 3, 333, 500), {"size": (224, 224), "mode": "bicubic", "antialias": True}),
        ((1, 8, 37, 37), {"scale_factor": 2.7, "mode": "bicubic", "align_corners": True}),
        ((1, 2, 9, 20, 31), {"scale_factor": 1.5, "mode": "trilinear"}),
    ],
)
def test_assert_close_holds_on_long_axes(shape, arguments):
    """PyTorch's channels-first bilinear rounds a coordinate twice, unlike its other kernels."""
    x = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    expected = F.interpolate(in_layout(x, "channels_last"), **arguments)
    for layout in LAYOUTS:
        result = tilefold.interpolate(in_layout(x, layout), **arguments)
        torch.testing.assert_close(result, expected)


@pytest.mark.parametrize(
    ("padding", "sides"), [(((1, 2), (0, 2)), (0, 2, 1, 2)), ("same", (1, 1, 0, 1))]
)
def test_padding_for_each_side(padding, sides):
    x = torch.arange(2 * 8 * 9.0).view(1, 2, 8, 9).sin()
    assert_equal(
        tilefold.max_pool(x, 3, 2, padding), F.max_pool2d(F.pad(x, sides, value=-9), 3, 2), padding
    )
    torch.testing.assert_close(
        tilefold.avg_pool(x, 3, 2, padding), F.avg_pool2d(F.pad(x, sides), 3, 2)
    )


@pytest.mark.parametrize(
    ("padding", "sides"), [(((1, 2), (0, 3)), (0, -3, -1, -2)), ("same", (0, -1, 0, -1))]
)
def test_convolution_is_cut_on_each_side(padding, sides):
    x, weight = torch.arange(40.0).view(1, 2, 4, 5), torch.arange(54.0).view(2, 3, 3, 3)
    expected = F.pad(F.conv_transpose2d(x, weight, stride=2), sides)
    assert_equal(tilefold.conv_transpose(x, weight, stride=2, padding=padding), expected, padding)
