"""tilefold's own functions under make_fx, torch.compile and autocast."""

from functools import partial

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import tilefold
from programs import run_python
from torch_support import assert_same, channels_last, sample
from traced_calls import PYTORCH_ONLY, STANDARD, Calls, inputs, resize

CALLS = {**STANDARD, 2: [*STANDARD[2], *PYTORCH_ONLY, resize(size=5, mode="lanczos")]}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize(
    "options", [{}, {"pre_dispatch": True}, {"tracing_mode": "fake"}, {"tracing_mode": "symbolic"}]
)
def test_make_fx_records_a_call_and_not_its_result(options):
    plan = tilefold.plan("avg_pool", (1, 1, 2, 2), kernel_size=2)

    def function(x):
        into = tilefold.avg_pool(x, 2, out=x.new_empty(1, 1, 1, 1))
        return [tilefold.avg_pool(x, 2) + 1, plan(x) + 2, into + 3]

    graph = make_fx(function, **options)(torch.zeros(1, 1, 2, 2))
    assert [y.item() for y in graph(torch.ones(1, 1, 2, 2))] == [2, 3, 4]


IMAGE, WEIGHT = sample(1, 2, 4, 4).numpy(), sample(2, 2, 2, 2)
TARGET = torch.zeros(1, 8, 8, dtype=torch.int64)
PLAN = tilefold.plan("conv_transpose", IMAGE.shape, weight_shape=WEIGHT.shape)


@pytest.mark.parametrize("options", [{}, {"pre_dispatch": True}])
@pytest.mark.parametrize(
    ("call", "traced"),
    [
        (partial(tilefold.conv_transpose, IMAGE), WEIGHT),
        (partial(tilefold.conv_transpose, IMAGE, WEIGHT.numpy()), sample(2)),
        (partial(tilefold.interpolate_conv, IMAGE, scale_factor=2), WEIGHT),
        (partial(PLAN, IMAGE), WEIGHT),
        (partial(tilefold.conv_transpose_backward, IMAGE, IMAGE[..., 1:, 1:]), WEIGHT),
        (
            lambda at: tilefold.max_pool_backward(IMAGE, at, (1, 2, 8, 8), 2),
            TARGET[:, None, :4, :4].repeat(1, 2, 1, 1),
        ),
        (partial(tilefold.interpolate_cross_entropy, IMAGE), TARGET),
        (
            lambda weight: tilefold.interpolate_cross_entropy(IMAGE, TARGET.numpy(), weight=weight),
            torch.ones(2),
        ),
        (lambda out: tilefold.avg_pool(IMAGE, 2, out=out), sample(1, 2, 2, 2)),
    ],
)
def test_a_traced_operand_beside_a_numpy_array_is_not_frozen(call, traced, options):
    call(traced)
    with pytest.raises(TypeError, match="constant"):
        make_fx(lambda operand: (call(operand), operand)[1], **options)(traced)


class Tagged(torch.Tensor):
    pass


@pytest.mark.parametrize("needs_gradient", [False, True])
@pytest.mark.parametrize("kind", ["plain subclass", "Tensor", "TVTensor"])
def test_a_subclass_gets_the_type_that_pytorch_gives(kind, needs_gradient):
    tv_tensors = pytest.importorskip("torchvision.tv_tensors")
    x = sample(1, 2, 4, 4).requires_grad_(needs_gradient)
    x = x.as_subclass(Tagged) if kind == "plain subclass" else tv_tensors.Image(x)
    with tv_tensors.set_return_type(kind if kind != "plain subclass" else "Tensor"):
        wanted = type(functional.interpolate(x, scale_factor=2))
        results = [
            tilefold.interpolate(x, scale_factor=2),
            *tilefold.max_pool(x, 2, return_indices=True),
            tilefold.avg_pool_backward(x, (1, 2, 8, 8), 2),
            tilefold.conv_transpose(x, WEIGHT),
            PLAN(x, WEIGHT),
            tilefold.interpolate_argmax(x, (8, 8)),
            tilefold.interpolate_cross_entropy(x, TARGET),
        ]
    assert [type(y) for y in results] == [wanted] * len(results)
    assert torch.equal(results[0], functional.interpolate(x, scale_factor=2))
    with torch.no_grad():
        out = torch.empty(1, 2, 2, 2)
        assert tilefold.avg_pool(x, 2, out=out) is out


def test_what_a_tracer_cannot_record_is_refused_but_other_modes_let_it_run():
    x, weight = sample(1, 4, 5), sample(4, 3, 3)
    plan = tilefold.plan("conv_transpose", x.shape, weight_shape=weight.shape)
    packed = plan.pack_weight(weight)
    with pytest.raises(TypeError, match="constant"):
        make_fx(lambda x: plan(x, packed))(x)
    with pytest.raises(ValueError, match="out must be"):
        make_fx(lambda x: plan(x, weight, out=x.new_empty(2, 3, 7)))(x)
    with FlopCounterMode(display=False):
        y = plan(x, packed)
    assert torch.equal(y, plan(x, weight))


@pytest.mark.parametrize("axes", CALLS)
def test_fake_tensors_have_the_real_shapes_and_strides(axes):
    calls = Calls(*CALLS[axes])
    for x in (*inputs(axes), channels_last(inputs(axes)[0])):
        with FakeTensorMode(allow_non_fake_inputs=True) as mode:
            fakes = calls(mode.from_tensor(x))
        for fake, real in zip(fakes, calls(x), strict=True):
            assert (fake.shape, fake.dtype) == (real.shape, real.dtype)
            for length, *strides in zip(real.shape, fake.stride(), real.stride(), strict=True):
                assert length == 1 or strides[0] == strides[1]


@pytest.mark.parametrize("axes", CALLS)
def test_one_compiled_graph_serves_every_size(axes):
    calls = Calls(*CALLS[axes])
    compiled = torch.compile(calls, backend="aot_eager", fullgraph=True, dynamic=True)
    for x, stance in zip(inputs(axes), ("default", "fail_on_recompile"), strict=True):
        x.requires_grad_()
        with torch.compiler.set_stance(stance):
            results = [compiled(x), calls(x)]
        torch.testing.assert_close(*results, rtol=0, atol=0)
        losses = [sum(y.square().sum() for y in ys) for ys in results]
        assert_same(*(torch.autograd.grad(loss, x) for loss in losses))


def test_inductor_compiles_around_the_calls():
    plan = tilefold.plan("max_pool", (2, 4, 9, 11), kernel_size=2)

    def function(x, out):
        tilefold.interpolate(plan(x).relu(), (5, 6), mode="lanczos", out=out)
        return out + 1

    x, outs = channels_last(inputs(2)[0]), torch.zeros(2, 2, 4, 5, 6)
    y = torch.compile(function, fullgraph=True)(x, outs[0])
    torch.testing.assert_close([y, outs[0]], [function(x, outs[1]), outs[1]])


def test_a_bad_call_is_refused_while_compiling():
    with pytest.raises(Exception, match="stride must be"):
        torch.compile(lambda x: tilefold.avg_pool(x, 2, 0), backend="eager")(inputs(2)[0])


def test_functionalize():
    calls, x = Calls(*CALLS[1]), inputs(1)[0]
    torch.testing.assert_close(torch.func.functionalize(calls)(x), calls(x), rtol=0, atol=0)


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_autocast_narrows_a_convolution(needs_gradient):
    x = torch.tensor([[[1, 2]]], dtype=torch.bfloat16)
    weight = torch.tensor([[[1.0, 10]]], requires_grad=needs_gradient)
    graph = make_fx(lambda x, weight: tilefold.conv_transpose(x, weight, stride=2))(
        x.float(), weight
    )
    with torch.autocast("cpu", torch.bfloat16):
        results = [tilefold.conv_transpose(one, weight, stride=2) for one in (x, x.float())]
        results.append(graph(x, weight))
    for y in results:
        assert (y.dtype, y.flatten().tolist()) == (torch.bfloat16, [1, 10, 2, 20])
        if needs_gradient:
            (grad,) = torch.autograd.grad(y.sum(), weight)
            assert (grad.dtype, grad.flatten().tolist()) == (torch.float32, [3, 3])


def test_autocast_leaves_the_other_types():
    x, weight = sample(1, 4, 5), sample(4, 3, 3)
    plan = tilefold.plan("conv_transpose", x.shape, weight_shape=weight.shape)
    calls = Calls(
        lambda x: tilefold.avg_pool(x, (2,)),
        lambda x: tilefold.conv_transpose(x.double(), weight.double()),
        lambda x: tilefold.conv_transpose(x, weight, out=torch.empty(1, 3, 7)),
        lambda x: plan(x, weight),
        lambda x: plan(x.clone().requires_grad_(), weight),
    )
    with torch.autocast("cpu", torch.bfloat16):
        results = calls(x)
    torch.testing.assert_close(results, calls(x), rtol=0, atol=0)


def test_the_first_call_of_a_process_may_be_a_compiled_one():
    program = """
    import torch, tilefold
    pool = lambda x: tilefold.avg_pool(x, (2,)) + 1
    print(torch.compile(pool, backend="aot_eager", fullgraph=True)(torch.ones(2)).item())
    print(torch.compile(pool, backend="eager")(torch.ones(2).numpy()).item())
    """
    assert run_python(program).split() == ["2.0", "2.0"]
