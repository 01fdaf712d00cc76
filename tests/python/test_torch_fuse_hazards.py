"""A fused model gives PyTorch's results whatever it writes to, and however it is copied or run."""

import contextlib
import copy
import pickle
import random
import threading
from functools import partial

import numpy as np
import pytest
import torch
from torch import fx, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import tilefold.torch
from fusion_support import always_folding as always_folding
from fusion_support import assert_agree, rewrites
from fusion_support import fresh_compiler as fresh_compiler
from tilefold._tracing import is_watched
from tilefold.torch import fuse
from tilefold.torch._fusion import pending
from tilefold.torch._fusion import rewrites as patterns
from tilefold.torch._fusion.backend import backend
from torch_support import channels_last, sample, taken
from torch_support import fresh_report as fresh_report

pytestmark = pytest.mark.usefixtures("always_folding")

up = partial(functional.interpolate, scale_factor=2)
conv = functional.conv2d


def ones():
    return torch.ones(1, 32, 12, 12), torch.ones(16, 32, 3, 3)


@torch.library.custom_op("tilefold_tests::add", mutates_args=["x"])
def double_in_place(x: torch.Tensor) -> None:
    """It has the name of a harmless call."""
    x.mul_(2)


def assign(x):
    x[:] = x * 2


WRITES = {
    "foreach": lambda x: torch._foreach_mul_([x], 2),
    "checkpoint": lambda x: checkpoint(lambda x: x.mul_(2) + 0, x, use_reentrant=False),
    "custom operator": double_in_place,
    "aten operator": lambda x: torch.ops.aten.add_.Tensor(x, x),
    "out": lambda x: torch.mul(x, 2, out=x),
    "flag": lambda x: functional.hardtanh(x, 2.0, 3.0, True),
    "view": lambda x: x.flatten().mul_(2),
    "data": lambda x: x.data.mul_(2),
    "item": assign,
}
TARGET = torch.zeros(1, 24, 24, dtype=torch.int64)
READERS = {
    "convolution": conv,
    "linear": lambda u, weight: functional.linear(u.permute(0, 2, 3, 1), weight[:, :, 0, 0]),
    "argmax": lambda u, _weight: u.argmax(1),
    "threshold": lambda u, _weight: u > 1.5,
    "loss": lambda u, _weight: functional.cross_entropy(u, TARGET),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("made_inside", [False, True])
def test_a_write_before_the_reader_is_not_seen(write, made_inside):
    def model(x, weight):
        x = x * 1 if made_inside else x
        u = up(x)
        write(x)
        return conv(u, weight), x

    y, x = fuse(model)(*ones())
    assert (y.unique().tolist(), x.unique().tolist()) == ([288], [2])
    assert sum(map(len, rewrites())) == 1


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_nor_a_write_through_an_argument_that_becomes_a_view(reader):
    def model(x, other, weight):
        u = up(x)
        other[:, 1:].mul_(2)
        return reader(u, weight)

    fast, (x, weight) = fuse(model), ones()
    wanted = reader(up(x), weight)
    torch.testing.assert_close(fast(x, x.clone(), weight), wanted)
    torch.testing.assert_close(fast(x, x[:], weight), wanted)
    assert len(rewrites()[0]) == 1


def test_nor_a_write_to_a_joined_tensor():
    def model(x, skip, weight):
        resized = up(x[:, :24])
        skip += 1
        joined = torch.cat([resized, skip], 1)
        torch._foreach_mul_([x, skip], 2)
        return conv(joined, weight)

    x, weight = ones()
    assert fuse(model)(x, torch.zeros(1, 8, 24, 24), weight).unique().tolist() == [288]
    assert len(rewrites()[0]) == 1


@pytest.mark.parametrize(
    ("wrap", "when"),
    [
        (fuse, "in the graph"),
        (fuse, "after a break"),
        (fuse, "after the call"),
        pytest.param(
            partial(torch.compile, backend=backend), "after a break", marks=pytest.mark.slow
        ),
    ],
)
def test_the_gradient_does_not_see_a_later_write(wrap, when):
    def model(x, skip, weight):
        h, g = x * 2, skip * 2
        y = conv(torch.cat([up(h), g], 1), weight)
        loss = functional.cross_entropy(up(h), TARGET)
        if when == "after a break":
            print(end="")
        if when != "after the call":
            h += 1
            g += 1
        return y, loss, h, g

    def gradients(side):
        leaves = sample(1, 32, 12, 12), sample(1, 4, 24, 24), sample(16, 36, 3, 3)
        y, loss, *written = side(*(leaf.requires_grad_() for leaf in leaves))
        for tensor in (*written, *leaves[:2]):
            tensor.detach().zero_()
        return torch.autograd.grad(y.sin().mean() + loss, leaves)

    torch.testing.assert_close(gradients(wrap(model)), gradients(model))
    assert len(rewrites()[0]) == 2


def test_an_input_from_inference_mode_can_be_trained_on():
    def model(x, weight):
        with torch.inference_mode():
            features = x * 2
        return conv(up(features), weight)

    assert_agree(fuse(model), model, sample(1, 4, 5, 5), sample(2, 4, 3, 3).requires_grad_())


def test_only_an_input_at_risk_is_copied(monkeypatch):
    copied = []
    monkeypatch.setattr(pending, "_copy", lambda x: copied.append(x.shape[1]) or x.clone())

    def model(x, weight):
        own = conv(x, weight[:, :, :1, :1]).relu_()
        return conv(up(own), weight[:, :16]), conv(up(x), weight)

    x, weight = ones()
    fuse(model)(x, weight)
    assert copied == []
    fuse(model)(x, weight.requires_grad_())
    assert copied == [32]


def test_a_copy_that_costs_more_than_the_resize_is_not_made():
    def model(x):
        small = functional.interpolate(x, scale_factor=0.5, mode="bilinear")
        x.mul_(2)
        return small > 1.5

    assert not fuse(model)(ones()[0]).any()
    places, [reason] = rewrites()
    assert not places
    assert "copy" in reason


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(32, 16, 3, bias=False)
        nn.init.ones_(self.conv.weight)

    def forward(self, x):
        return self.conv(up(x))

    @fuse
    def decorated(self, x):
        return self.conv(up(x))


@fuse
def decorated(x, weight):
    return conv(up(x), weight)


def through_pickle(model):
    return pickle.loads(pickle.dumps(model))


def with_fused_forward():
    model = Head()
    model.forward = fuse(model.forward)
    return model, lambda model: (model, model)


#: Each gives an object to copy, and how to find the callable and its module in such an object.
FUSED = {
    "forward": with_fused_forward,
    "module": lambda: (fuse(Head()), lambda model: (model, model)),
    "graph": lambda: (fuse(fx.symbolic_trace(Head())), lambda model: (model, model)),
    "method": lambda: ((fuse((model := Head()).forward), model), tuple),
    "decorated": lambda: (Head().decorated, lambda method: (method, method.__self__)),
}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, through_pickle])
@pytest.mark.parametrize("make", FUSED.values(), ids=FUSED)
def test_a_copy_is_fused_and_has_its_own_weights(make, duplicate):
    (original, find), x = make(), ones()[0]
    assert find(original)[0](x).unique().tolist() == [288]
    call, module = find(duplicate(original))
    nn.init.zeros_(module.conv.weight)
    rewrites()
    assert call(x).unique().tolist() == [0]
    assert rewrites() == (["conv"], [])
    assert find(original)[0](x).unique().tolist() == [288]


def test_a_decorated_function_is_pickled_by_its_name():
    assert through_pickle(decorated) is decorated
    assert through_pickle(fuse(conv))(*ones()).shape == (1, 16, 10, 10)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.float16, None])
@pytest.mark.parametrize("autocast", [False, True])
def test_a_joined_mask_of_another_type_or_no_channels(dtype, autocast):
    def model(x, mask, weight):
        joined = torch.cat([up(x), mask], 1)
        return conv(joined, weight) * joined.shape[1]

    mask = torch.ones(1, 1 if dtype else 0, 24, 24, dtype=dtype)
    weight = sample(16, 32 + mask.shape[1], 3, 3).requires_grad_()
    if autocast and dtype == torch.float16:
        mask = mask.bfloat16()
    with torch.autocast("cpu", enabled=autocast):
        assert_agree(
            fuse(model), model, ones()[0], mask, weight, tolerance=0.02 if autocast else 1e-5
        )
    assert sum(map(len, rewrites())) == 1


@pytest.mark.parametrize(
    "model",
    [
        lambda x, w: functional.linear(up(x).permute(0, 2, 3, 1), w[:, :, 0, 0], w[0, 0, 0, :1]),
        lambda x, w: functional.linear(up(x).permute(0, 2, 3, 1), w[:, :, 0, 0], w[0, 0, 0, 0]),
        lambda x, w: conv(torch.cat([up(x).double(), up(x)], 1), w.repeat(1, 2, 1, 1).double()),
        lambda x, w: conv(torch.cat([up(x.byte()), up(x)], 1), w.repeat(1, 2, 1, 1)),
        lambda x, w: conv(torch.cat([(u := up(x)), u], 1), w.repeat(1, 2, 1, 1)),
        lambda x, w: conv(torch.cat([up(x), x.new_empty(0)], 1), w),
        lambda x, w: conv(u := up(x), u),
        lambda x, w: conv(weight=w, input=functional.interpolate(input=x, size=[24, 25])),
        lambda x, w: conv(up(x[:0]), w).sum(),
        lambda x, w: conv(up(x).squeeze(dim=0), w),
        lambda x, w: conv(up(x).contiguous(memory_format=torch.channels_last), w),
        lambda x, w: conv(up(channels_last(x))[0][None], w),
        lambda x, w: conv(functional.interpolate(x, torch.tensor([20, 22]).unbind()), w),
        lambda x, w: (up(channels_last(x)).contiguous() > 0).view(-1).float(),
    ],
)
def test_unusual_forms_give_pytorchs_results(model):
    assert_agree(fuse(model), model, sample(1, 32, 12, 12).abs(), sample(16, 32, 3, 3))


def test_a_pattern_that_fails_leaves_the_graph_as_it_was(monkeypatch):
    monkeypatch.setitem(patterns._PATTERNS, "conv2d", lambda node: node.args[99])
    assert fuse(Head())(ones()[0]).unique().tolist() == [288]
    places, [reason] = rewrites()
    assert not places
    assert "IndexError" in reason


@pytest.mark.parametrize(
    "trace",
    [
        lambda model, x: make_fx(model)(x),
        lambda model, x: make_fx(model, pre_dispatch=True)(x),
        lambda model, x: fx.symbolic_trace(nn.Sequential(model)),
        lambda model, x: torch.compile(model, backend="eager", fullgraph=True),
    ],
)
def test_a_tracer_sees_the_plain_model(trace):
    model, x = Head(), sample(1, 32, 12, 12)
    assert torch.equal(trace(fuse(model), ones()[0])(x), model(x))
    assert rewrites() == ([], [])


def test_a_transform_or_a_mode_sees_the_plain_calls_and_the_report_says_so():
    model, x = Head(), sample(2, 1, 32, 12, 12)
    fast = fuse(model)
    torch.testing.assert_close(torch.func.vmap(fast)(x), torch.func.vmap(model)(x))
    assert "transform" in rewrites()[1][0]
    with FlopCounterMode(display=False) as counter:
        fast(x[0])
    assert counter.get_total_flops() == 2 * 16 * 22 * 22 * 288
    fast(x[0])
    assert rewrites()[0] == ["conv"]


class Vocoder(nn.Module):
    def __init__(self, hop):
        super().__init__()
        self.hop = hop

    def forward(self, x):
        return functional.interpolate(x, scale_factor=1 / self.hop, mode="linear")


@pytest.mark.parametrize("hop", [np.int64(4), np.float32(4), np.prod([2.0, 2]), np.array(4)])
def test_numpys_scalars(hop):
    assert fuse(Vocoder(hop))(torch.arange(8.0)[None, None]).tolist() == [[[1.5, 5.5]]]


def test_a_tensor_of_a_numpy_scalar_has_its_type():
    def model(x, weight, spacing):
        return conv(up(x), weight), torch.tensor([spacing * 2])

    _, made = fuse(model)(*ones(), np.float64(0.1))
    assert (made.dtype, made.item()) == (torch.float64, 0.2)


def test_random_numbers_follow_their_seeds():
    def model(x, weight):
        drawn = torch.from_numpy(np.random.rand(1)), random.random(), torch.rand(1)
        return *drawn, conv(up(x), weight)

    fast, results = fuse(model), []
    for side in (fast, fast, model):
        for seed in (np.random.seed, random.seed, torch.manual_seed):
            seed(0)
        results.append(side(*ones()))
    assert results[0][0].item() == pytest.approx(0.549, abs=1e-3)
    torch.testing.assert_close(results[:2], results[2:] * 2)
    assert len(rewrites()[0]) == 1


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward"])
def test_a_global_hook_runs_even_if_added_later(kind):
    fast, x, seen = fuse(Head()), ones()[0].requires_grad_(), []
    fast(x)
    register = getattr(nn.modules.module, f"register_module_{kind}_hook")
    with register(lambda module, *_: seen.append(type(module))):
        fast(x).sum().backward()
    assert sorted(kind.__name__ for kind in seen) == ["Conv2d", "Head"]
    assert "hook for all modules" in rewrites()[1][0]
    fast(x)
    assert rewrites() == (["conv"], [])


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return 3 * ctx.saved_tensors[0] ** 2 * grad


def tripled_gradient(x):
    x = x * 2
    x.register_hook(lambda grad: grad * 3)
    return x


@pytest.mark.parametrize("step", [Cube.apply, tripled_gradient])
def test_a_models_own_gradients_have_their_derivatives(step):
    def model(x, weight):
        return conv(up(step(x)), weight)

    def second(side):
        x = sample(1, 4, 3, 3).double().requires_grad_()
        y = side(x, sample(2, 4, 3, 3).double())
        (slope,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)

    torch.testing.assert_close(second(fuse(model)), second(model))
    assert [len(found) for found in rewrites()] == [1, 0]


def test_a_checkpoint_saves_memory_and_repeats_its_dropout():
    def block(x, weight):
        return conv(up(functional.dropout(functional.avg_pool2d(x, 1))), weight).sin()

    def model(x, weight):
        return checkpoint(block, x, weight, use_reentrant=False)

    fast = fuse(model)
    inputs = sample(1, 32, 6, 6).requires_grad_(), sample(4, 32, 3, 3).requires_grad_()
    assert_agree(fast, model, *inputs, tolerance=1e-4)
    assert len(rewrites()[0]) == 1
    fast(*inputs).sum().backward()
    assert taken()["avg_pool2d"] == 2


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("shape", [(1, 5, 12, 12), (32, 12), (1, 32, 13, 12)])
def test_a_bad_input_does_not_cut_the_graph_of_good_ones(shape, first):
    def check(x):
        if x.shape[-2] % 4:
            raise ValueError("the height must be even")

    def model(x, weight):
        resized = up(x)
        check(resized)
        return conv(resized, weight)

    fast, (x, weight) = fuse(model), ones()
    if not first:
        fast(x, weight)
    with pytest.raises((RuntimeError, ValueError, NotImplementedError)) as error:
        model(torch.ones(shape), weight)
    with pytest.raises(error.type):
        fast(torch.ones(shape), weight)
    rewrites()
    fast(x, weight)
    assert [len(found) for found in rewrites()] == [1, 0]


def test_errors_are_the_models_and_later_calls_are_still_fused():
    def model(x, weight):
        assert x.isfinite().all(), "not finite"
        return conv(up(x), weight)

    fast, (x, weight) = fuse(model), ones()
    with pytest.raises(RuntimeError, match="to have 32 channels"):
        fast(x[:, :5], weight)
    with pytest.raises(AssertionError, match="not finite"):
        fast(x / 0, weight)
    rewrites()
    fast(x, weight)
    assert [len(found) for found in rewrites()] == [1, 0]


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(32, 4, 32, batch_first=True)
        self.encoder, self.layer, self.head = nn.TransformerEncoder(layer, 2), layer, Head()

    def forward(self, x, padding):
        rows = self.encoder(x, src_key_padding_mask=padding)
        alone = self.layer(x, src_key_padding_mask=padding)
        attended = self.layer.self_attn(x, x, x, padding)[0]
        return rows, alone, attended, self.head(rows.mT.unflatten(2, (2, 3)))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def modes():
    return (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch.backends.cuda.flash_sdp_enabled(),
        is_watched(by=("transform",)),
    )


def inside(block):
    def run(function, x):
        with block():
            return function(x)

    return run


BLOCKS = {
    "no_grad": inside(torch.no_grad),
    "inference_mode": inside(torch.inference_mode),
    "autocast": inside(lambda: torch.autocast("cpu")),
    "attention": inside(lambda: sdpa_kernel(SDPBackend.MATH)),
    "forward mode": inside(torch.autograd.forward_ad.dual_level),
    "vmap": lambda function, x: torch.func.vmap(function)(x),
}


@pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)
def test_an_error_leaves_the_blocks_that_it_is_in(block):
    def model(x, indices):
        y = up(x).argmax(1) + x.flatten().index_select(0, indices[0])
        y = y + block(lambda x: x.flatten().index_select(0, indices[1]), x)
        with torch.no_grad(), torch.autocast("cpu"):
            return y + x.flatten().index_select(0, indices[2])

    fast, x, before = fuse(model), sample(1, 2, 3, 3), modes()
    good = torch.zeros(3, 1, dtype=torch.int64)
    for bad in torch.eye(3, dtype=torch.int64):
        with pytest.raises((IndexError, RuntimeError), match="out of"):
            fast(x, 99 * bad[:, None])
        assert modes() == before
        torch.testing.assert_close(fast(x, good), model(x, good))
    assert rewrites()[0]


def factor_or_zero(matrix):
    try:
        return torch.linalg.cholesky(matrix)
    except (ValueError, torch.linalg.LinAlgError):
        return matrix * 0


def factor_in_blocks(matrix):
    try:
        with torch.no_grad():
            try:
                return factor(matrix)
            finally:
                matrix = matrix * 2
    except:  # noqa: E722
        return matrix


def factor_or_same(matrix):
    with contextlib.suppress(RuntimeError):
        matrix = factor(matrix)
    return matrix


def factor(matrix):
    return torch.linalg.cholesky(matrix)


@pytest.mark.parametrize("attempt", [factor_or_zero, factor_in_blocks, factor_or_same])
def test_the_model_catches_its_errors(attempt):
    def model(x, matrix):
        return attempt(matrix), up(x).argmax(1)

    fast, x = fuse(model), sample(1, 2, 3, 3)
    for matrix in (4 * torch.eye(2), -torch.eye(2)):
        torch.testing.assert_close(fast(x, matrix), model(x, matrix))
    assert rewrites()[0]


def test_a_block_that_catches_nothing_is_captured():
    def model(x, names):
        try:
            axis = names["channels"]
        except KeyError:
            axis = 1
        try:
            resized = up(x)
        finally:
            names.clear()
        return resized.argmax(axis)

    fuse(model)(sample(1, 2, 3, 3), {})
    assert rewrites()[0]


def test_pytorchs_fast_paths_stay():
    model, x = Attending().eval(), sample(2, 6, 32)
    padding, fast = torch.arange(6) >= torch.tensor([[6], [3]]), fuse(model)
    with torch.no_grad():
        torch.testing.assert_close(fast(x, padding)[:3], model(x, padding)[:3], rtol=0, atol=0)
        assert not fast(x, padding)[0][padding].any()
    assert [len(found) for found in rewrites()] == [1, 0]


def test_threads_leave_pytorch_as_it_was():
    def state():
        rules = torch._dynamo.trace_rules.get_torch_obj_rule_map()
        return (
            torch._dynamo.config.get_config_copy(),
            torch.fx.experimental._config.get_config_copy(),
            dict(rules),
            dict(vars(nn.TransformerEncoder.forward)),
            torch._dynamo.utils.run_node,
            dict(torch.ops.aten.upsample_nearest2d.vec.py_kernels),
        )

    def work(number):
        barrier.wait()
        for side in range(4, 24):
            results.append(fast(torch.ones(1 + number % 2, 32, side, side)).unique().tolist())

    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
    before, fast, barrier, results = state(), fuse(Head()), threading.Barrier(4), []
    threads = [threading.Thread(target=work, args=[number]) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [[288]] * 80
    assert state() == before
    assert rewrites() == (["conv"], [])


def test_calls_outside_a_fused_one_stay_pytorchs():
    x = sample(1, 2, 8, 8).requires_grad_()
    pool = partial(functional.avg_pool2d, kernel_size=2)

    def model(x):
        thread = threading.Thread(target=functional.adaptive_avg_pool2d, args=(x, 3))
        thread.start()
        thread.join()
        return pool(x)

    before, inside, after = pool(x), fuse(model)(x), pool(x)
    (before + inside + after).sum().backward()
    assert taken() == {"avg_pool2d": 1, "avg_pool2d_backward": 1}


def test_the_report_has_the_shapes_since_its_reset():
    def model(x):
        return functional.avg_pool2d(x, 2), conv(up(x), torch.ones(4, 1, 3, 3), stride=2)

    fast = fuse(model)
    for shape in [(1, 1, 128, 128), (1, 1, 200, 300), (1, 1, 128, 128)]:
        fast(torch.ones(shape))
        report = tilefold.torch.report(reset=True)
        assert [one.example_shape for one in (*report.taken, *report.refused)] == [shape] * 3
