"""tilefold's own functions are differentiable: to second order, in both modes, under torch.func."""

from functools import partial

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

import tilefold
from tilefold import _core
from tilefold.torch._operators import autograd, schemas
from torch_support import assert_same, channels_last, sample


def leaf(*shape):
    return sample(*shape, dtype=torch.float64).requires_grad_()


_, INDICES = tilefold.max_pool(sample(2, 5, 4), (2, 2), 1, return_indices=True)


def max_pool_backward(grad):
    return tilefold.max_pool_backward(grad, INDICES, (2, 5, 4), (2, 2), 1)


CALLS = {
    "average": (
        partial(tilefold.avg_pool, kernel_size=3, stride=2, padding=((2, 0), (1, 1))),
        [(1, 2, 5, 4)],
    ),
    "adaptive average": (partial(tilefold.adaptive_avg_pool, output_size=(3, None)), [(5, 2)]),
    "maximum": (partial(tilefold.max_pool, kernel_size=2, stride=1, dilation=2), [(1, 2, 4, 4)]),
    "adaptive maximum": (
        partial(tilefold.adaptive_max_pool, output_size=(2, 3), channel_axis=-1),
        [(3, 4, 2)],
    ),
    "nearest": (partial(tilefold.interpolate, scale_factor=(1.2,)), [(2, 3)]),
    "tricubic": (partial(tilefold.interpolate, size=(2, 3, 2), mode="cubic"), [(1, 1, 3, 2, 3)]),
    "lanczos": (
        partial(tilefold.interpolate, size=(4,), mode="lanczos", antialias=True, channel_axis=-1),
        [(2, 7, 2)],
    ),
    "resize backward": (
        partial(tilefold.interpolate_backward, input_shape=(3, 2), size=(2, 5), mode="linear"),
        [(2, 5)],
    ),
    "adaptive backward": (
        partial(tilefold.adaptive_avg_pool_backward, input_shape=(1, 3, 4, 2), channel_axis=-1),
        [(1, 2, 3, 2)],
    ),
    "maximum backward": (max_pool_backward, [(2, 4, 3)]),
    "convolution": (
        partial(tilefold.conv_transpose, stride=2, padding=1, output_padding=(1, 0), groups=2),
        [(1, 2, 2, 3), (2, 1, 3, 2), (2,)],
    ),
    "convolution, same": (
        partial(tilefold.conv_transpose, stride=(3, 2), padding="same"),
        [(1, 2, 2), (1, 2, 2, 5), (2,)],
    ),
    "convolution, uneven": (
        partial(tilefold.conv_transpose, stride=2, padding=((2, 1),), dilation=2, channel_axis=-1),
        [(2, 3, 2), (2, 1, 3)],
    ),
    "plan": (tilefold.plan("avg_pool", (2, 5), "float64", kernel_size=(2,)), [(2, 5)]),
}
each_call = pytest.mark.parametrize(("function", "shapes"), CALLS.values(), ids=CALLS)


@each_call
def test_gradients(function, shapes):
    leaves = [leaf(*shape) for shape in shapes]
    assert torch.equal(function(*leaves), function(*(x.detach() for x in leaves)))
    assert gradcheck(function, leaves, check_forward_ad=True)
    assert gradgradcheck(function, leaves, check_fwd_over_rev=True, fast_mode=True)


@each_call
def test_jacobians_of_torch_func(function, shapes):
    inputs = tuple(leaf(*shape).detach() for shape in shapes)
    expected = torch.autograd.functional.jacobian(function, inputs)
    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        torch.testing.assert_close(jacobian(function, tuple(range(len(inputs))))(*inputs), expected)


@each_call
@pytest.mark.parametrize("strategy", ["reverse-mode", "forward-mode"])
def test_vectorized_hessians(function, shapes, strategy):
    inputs = tuple(leaf(*shape).detach() for shape in shapes)
    hessian = partial(torch.autograd.functional.hessian, lambda *x: function(*x).square().sum())
    torch.testing.assert_close(
        hessian(inputs, vectorize=True, outer_jacobian_strategy=strategy), hessian(inputs)
    )


def test_the_hessian_of_a_squared_maximum():
    def loss(x):
        return tilefold.max_pool(x, (2,)).square().sum()

    x = torch.tensor([1.0, 2])
    assert torch.autograd.functional.hessian(loss, x, vectorize=True).tolist() == [[0, 0], [0, 2]]
    assert torch.func.hessian(loss)(x).tolist() == [[0, 0], [0, 2]]


@each_call
def test_vmap_over_any_axis(function, shapes):
    stacked, *others = leaf(*shapes[0], 3), *(leaf(*shape) for shape in shapes[1:])
    expected = torch.stack([function(x, *others) for x in stacked.unbind(-1)])
    torch.testing.assert_close(
        torch.func.vmap(lambda x: function(x, *others), -1)(stacked), expected
    )


@pytest.mark.parametrize(
    ("name", "operands", "options"),
    [
        ("interpolate", [channels_last(leaf(2, 3, 4, 5))], {"size": 3, "mode": "lanczos"}),
        ("interpolate", [leaf(2, 3, 4, 5)], {"scale_factor": (1.5, 3), "mode": "cubic"}),
        ("max_pool", [leaf(2, 3, 4, 5)], {"kernel_size": 2, "return_indices": True}),
        ("avg_pool_backward", [leaf(2, 3, 2, 2), None, [2, 3, 4, 5]], {"kernel_size": 2}),
        ("conv_transpose", [leaf(2, 3, 4), leaf(3, 2, 3), leaf(2)], {"stride": 2}),
    ],
)
def test_opcheck(name, operands, options):
    function, x = autograd.OPERATORS[name], operands[0].detach().requires_grad_()
    options = _core.operator(function.operator, **options).arguments
    written = schemas.write(function.operator, options, x.shape[2:])
    torch.library.opcheck(function.overload, [x, *operands[1:], *written])


def test_a_graph_holds_each_option_as_a_value():
    graph = make_fx(lambda x: tilefold.avg_pool(x, 3, padding=(1, (0, 2))))(sample(1, 1, 6, 8))
    [node] = graph.graph.find_nodes(op="call_function", target=torch.ops.tilefold.avg_pool.default)
    names = [argument.name for argument in node.target._schema.arguments]
    assert dict(zip(names[1:], node.args[1:], strict=True)) == {
        "kernel_size": [3, 3],
        "stride": [],
        "padding": [1, 1, 0, 2],
        "ceil_mode": False,
        "count_include_pad": True,
        "divisor_override": 0,
    }


def test_results_and_gradients_keep_the_layout():
    x = channels_last(sample(2, 3, 8, 8)).requires_grad_()
    ours, theirs = (
        pool(x, 3, 2, return_indices=True) for pool in (tilefold.max_pool, functional.max_pool2d)
    )
    assert_same(ours, theirs)
    assert_same(*(torch.autograd.grad(y.square().sum(), x) for y, _ in (ours, theirs)))
    image = sample(6, 5, 3).permute(2, 0, 1).requires_grad_()
    assert tilefold.interpolate(image, (4, 4)).permute(1, 2, 0).is_contiguous()


def test_a_window_without_elements_has_no_gradient():
    pool = partial(tilefold.max_pool, kernel_size=(2,), stride=1, padding=1, dilation=2)
    x = torch.ones(1, 1)
    assert torch.func.grad(lambda x: pool(x).sum())(x) == 0
    assert torch.func.jvp(pool, (x,), (x,))[1] == 0


def test_a_gradient_is_refused_where_it_would_be_cut():
    x, weight = leaf(1, 1, 4, 4), leaf(1, 1, 2, 2)
    with pytest.raises(TypeError, match="gradient"):
        tilefold.avg_pool(x, 2, out=torch.empty(1, 1, 2, 2, dtype=x.dtype))
    with pytest.raises(TypeError, match="gradient"):
        tilefold.conv_transpose(x.detach().numpy(), weight)


def test_bad_calls_are_refused_as_without_gradients():
    with pytest.raises(ValueError, match="stride"):
        tilefold.avg_pool(leaf(1, 1, 4, 4), 2, 0)
    with pytest.raises(ValueError, match="grad"):
        tilefold.avg_pool_backward(leaf(1, 2, 2), (1, 1, 4, 4), 2)
    with pytest.raises(ValueError, match="shape"):
        tilefold.plan("avg_pool", (1, 1, 4, 4), "float64", kernel_size=2)(leaf(1, 1, 6, 6))


def test_meta_tensors_give_shapes():
    y = tilefold.interpolate(torch.empty(2, 3, 5, 7, device="meta"), scale_factor=1.5, mode="cubic")
    assert (y.shape, y.device.type) == ((2, 3, 7, 10), "meta")
