"""grid_sample and its gradients against PyTorch, and the warps as PyTorch's operators."""

import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close
from torch.testing._internal.common_methods_invocations import op_db

import tilefold
import tilefold.torch
from torch_support import fresh_report as fresh_report
from torch_support import taken

CHOICES = list(
    itertools.product(
        ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection"), (False, True)
    )
)
SHAPES = [
    ((2, 3, 9, 14), (11, 27)),
    ((1, 19, 6, 5), (150, 4)),
    ((2, 2, 5, 6, 7), (4, 5, 19)),
    ((1, 2, 1, 3), (3, 9)),
    ((1, 1, 2, 3, 1), (40, 1, 1)),
]


def drawn(shape, size, dtype=torch.float32):
    torch.manual_seed(sum(shape))
    grid = 1.2 * torch.randn(shape[0], *size, len(size), dtype=dtype)
    # Halves, whole pixels and the very borders.
    grid.view(-1)[::3] = (grid.view(-1)[::3] * 4).round() / 4
    return torch.randn(shape, dtype=dtype), grid, torch.randn(*shape[:2], *size, dtype=dtype)


def with_gradients(function, x, grid, grad, *choices):
    x, grid = x.detach().requires_grad_(), grid.detach().requires_grad_()
    result = function(x, grid, *choices)
    return result.detach(), *torch.autograd.grad(result, (x, grid), grad)


@pytest.mark.parametrize("choices", CHOICES, ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_values_and_gradients_are_pytorchs(dtype, choices):
    tolerance = {"rtol": 1e-4, "atol": 1e-4} if dtype == torch.float32 else {}
    for shape, size in SHAPES:
        x, grid, grad = drawn(shape, size, dtype)
        expected, *gradients = with_gradients(functional.grid_sample, x, grid, grad, *choices)
        for one in (x, x.movedim(1, -1).contiguous().movedim(-1, 1)):
            assert_close(tilefold.grid_sample(one, grid, *choices), expected)
            ours = tilefold.grid_sample_backward(grad, one, grid, *choices)
            assert_close(list(ours), gradients, **tolerance)


@pytest.mark.parametrize("choices", CHOICES, ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_grid_that_is_not_finite_gives_what_pytorch_does(dtype, choices):
    for shape, size in SHAPES[:3]:
        x, grid, grad = drawn(shape, size, dtype)
        for place, value in enumerate((torch.nan, torch.inf, -torch.inf)):
            grid.view(-1)[place * 7 :: 23] = value
        expected = functional.grid_sample(x, grid, *choices)
        assert_close(tilefold.grid_sample(x, grid, *choices), expected, equal_nan=True)
        # PyTorch's own backward pass writes outside its arrays for some of these.
        of_x, of_grid = tilefold.grid_sample_backward(grad, x, grid, *choices)
        assert of_x.isfinite().all()
        assert of_grid[grid.isfinite().all(-1)].isfinite().all()
        grid = grid.nan_to_num(1e30)
        assert tilefold.grid_sample(x, grid.clamp(-1e30, 1e30), *choices).isfinite().all()


@pytest.mark.parametrize("axes", [2, 3])
def test_the_nearest_pixel_is_pytorchs_at_every_rounding(axes):
    x = torch.arange(37.0).expand(1, 1, *[2] * (axes - 1), 37)
    halves = (torch.arange(38.0) * 2 / 37 - 1).repeat_interleave(41)
    grid = torch.zeros(*[1] * axes, len(halves), axes)
    grid[..., 0] = halves + torch.arange(-20, 21).repeat(38) * 2.0**-25
    expected = functional.grid_sample(x, grid, "nearest", align_corners=False)
    assert torch.equal(tilefold.grid_sample(x, grid, "nearest"), expected)


def test_a_nan_in_x_never_crosses_a_weight_of_zero():
    x = np.array([[1, np.nan, 3]] * 3, np.float32)
    grid = np.array([[[-1, 0], [1, 0], [-1.5, 0]]], np.float32)
    assert tilefold.grid_sample(x, grid, align_corners=True).tolist() == [[1, 3, 0.5]]
    grad = np.array([[np.inf, 1, 1]], np.float32)
    of_x, of_grid = tilefold.grid_sample_backward(grad, x, grid, align_corners=True)
    assert of_x.tolist() == [[0, 0, 0], [np.inf, 0, 1], [0, 0, 0]]
    assert of_grid[0, 2].tolist() == [1, 0]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_floats_are_summed_in_float32(dtype):
    x, grid, grad = drawn(*SHAPES[1], dtype)
    expected = with_gradients(tilefold.grid_sample, x.float(), grid.float(), grad.float())
    assert_close(
        with_gradients(tilefold.grid_sample, x, grid, grad), [e.to(dtype) for e in expected]
    )


def test_needs_out_plans_and_empty_tensors():
    x, grid, grad = (one.numpy() for one in drawn(*SHAPES[0]))
    of_x, of_grid = tilefold.grid_sample_backward(grad, x, grid)
    out = np.full((*grid.shape, 2), 7, np.float32)[..., 0]
    only = tilefold.grid_sample_backward(grad, x, grid, needs=(False, True), out=(None, out))
    assert only[0] is None
    assert only[1] is out
    assert (out == of_grid).all()
    plan = tilefold.plan("grid_sample", x.shape, backward=True, size=grid.shape[1:3])
    planned, nothing = plan(grad, x, grid, needs=(True, False))
    assert nothing is None
    assert (planned == of_x).all()
    assert tilefold.grid_sample(x, grid[:, :0]).shape == (2, 3, 0, 27)
    assert not tilefold.grid_sample_backward(grad[:, :, :0], x, grid[:, :0])[0].any()
    assert not tilefold.grid_sample_backward(grad[:, :0], x[:, :0], grid)[1].any()


def test_refusals():
    x, grid, _ = drawn(*SHAPES[0])
    for needs_gradient in (False, True):
        x.requires_grad_(needs_gradient)
        with pytest.raises(ValueError, match=r"must be \(batch, height, width, 2\)"):
            tilefold.grid_sample(x, grid.movedim(-1, 1))
        with pytest.raises(
            ValueError, match="the grid has shape 1x11x27x2, but must have shape 2x"
        ):
            tilefold.grid_sample(x, grid[:1])
        with pytest.raises(TypeError, match="the grid is float64, but must be float32"):
            tilefold.grid_sample(x, grid.double())


@pytest.mark.parametrize(
    "info", [info for info in op_db if "grid_sample" in info.name], ids=lambda info: info.name
)
def test_enable_takes_pytorchs_own_samples(info):
    def results(case):
        result = info(case.input, *case.args, **case.kwargs)
        leaves = [one for one in (case.input, case.args[0]) if one.requires_grad]
        return result, *torch.autograd.grad(result, leaves, result.detach().cos())

    torch.manual_seed(0)
    for case in info.sample_inputs("cpu", torch.float32, requires_grad=True):
        expected = results(case)
        with tilefold.torch.enabled():
            ours = results(case)
        assert_close(ours, expected, rtol=1e-4, atol=2e-4)
        assert [one.stride() for one in ours] == [one.stride() for one in expected]
    assert not tilefold.torch.report().declined
    assert any(entry.operator.endswith("_backward") for entry in tilefold.torch.report().taken)


def test_enable_leaves_other_types_and_bad_calls_to_pytorch():
    x, grid, _ = drawn(*SHAPES[0])
    with tilefold.torch.enabled():
        for dtype in (torch.float64, torch.bfloat16):
            functional.grid_sample(x.to(dtype), grid.to(dtype), align_corners=False)
        with pytest.raises(RuntimeError, match="same batch size"):
            functional.grid_sample(x, grid[:1], align_corners=False)
    assert not taken()


MATRIX = torch.tensor([[0.9, 0.3, -0.5], [-0.3, 0.9, 1.2]], dtype=torch.float64)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic", "spline"])
def test_warp_has_every_derivative_by_x(mode):
    torch.manual_seed(0)
    x, field = torch.randn(4, 5, 2, dtype=torch.float64, requires_grad=True), torch.randn(2, 2, 2)

    def warped(x):
        return tilefold.warp(x, MATRIX, (3, 4), mode, fill=2, displacement=field, channel_axis=-1)

    assert torch.equal(warped(x), warped(x.detach()))
    assert torch.autograd.gradcheck(warped, x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(warped, x)
    assert_close(torch.func.jacrev(warped)(x), torch.func.jacfwd(warped)(x))


def test_warp_raises_if_its_matrix_or_displacement_needs_a_gradient():
    x, field = torch.ones(4, 5), torch.zeros(2, 4, 5)
    for operands in (
        {"matrix": MATRIX.clone().requires_grad_()},
        {"matrix": MATRIX, "displacement": field.requires_grad_()},
    ):
        with pytest.raises(TypeError, match="no derivative by its matrix or displacement"):
            tilefold.warp(x, **operands)
        with torch.no_grad():
            assert tilefold.warp(x, **operands).shape == (4, 5)
    with pytest.raises(TypeError, match="no derivative by its matrix"):
        torch.func.jvp(lambda matrix: tilefold.warp(x, matrix), (MATRIX,), (MATRIX,))


def test_grid_sample_has_second_derivatives_where_pytorch_has():
    x, grid, _ = drawn((1, 2, 3, 4), (2, 2), torch.float64)
    operands = x.requires_grad_(), (grid + 0.013).requires_grad_()
    assert torch.autograd.gradcheck(tilefold.grid_sample, operands)
    assert torch.autograd.gradgradcheck(tilefold.grid_sample, operands)


def test_vmap_takes_a_matrix_for_each_sample():
    labels, matrices = torch.arange(60).view(3, 4, 5), torch.stack([MATRIX, MATRIX / 2, -MATRIX])
    expected = tilefold.warp_labels(labels[:, None], matrices)[:, 0]
    assert torch.equal(torch.vmap(tilefold.warp_labels)(labels, matrices), expected)


def test_they_are_ordinary_operators():
    x, grid, _ = drawn(*SHAPES[0])
    operators, rest = (
        torch.ops.tilefold,
        (MATRIX.expand(2, 2, 3), None, [4, 6], "linear", "edge", 0),
    )
    torch.library.opcheck(operators.warp_labels.default, (x.long(), *rest))
    torch.library.opcheck(operators.warp.default, (x.requires_grad_(), *rest))
    choices = ("bilinear", "zeros", False)
    torch.library.opcheck(operators.grid_sample.default, (x, grid.requires_grad_(), *choices))


def test_torch_compile_sees_one_graph():
    def augmented(x, grid):
        turned = tilefold.warp(x, [[0.9, 0.3, -0.5], [-0.3, 0.9, 1.2]], (x.shape[2], 8), "cubic")
        return tilefold.grid_sample(turned, grid) + tilefold.warp_labels(x.long(), MATRIX).sum()

    compiled = torch.compile(augmented, backend="aot_eager", fullgraph=True, dynamic=True)
    for shape, size in SHAPES[:2]:
        operands = drawn(shape, size)
        assert_close(with_gradients(compiled, *operands), with_gradients(augmented, *operands))
