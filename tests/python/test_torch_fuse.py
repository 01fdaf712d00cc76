"""`fuse`: which graphs it rewrites, which it refuses, and how a fused module behaves."""

import copy
import pickle
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

import tilefold.torch
from fusion_support import always_folding as always_folding
from fusion_support import assert_agree, rewrites
from fusion_support import fresh_compiler as fresh_compiler
from tilefold.torch import _rules, fuse
from torch_support import channels_last, sample, taken
from torch_support import fresh_report as fresh_report

up = partial(functional.interpolate, scale_factor=4, mode="bilinear")
conv = partial(functional.conv2d, padding=1)


def operands(layout=torch.Tensor.contiguous):
    """A tensor to enlarge, one of the large size, and a weight for the channels of both."""
    tensors = torch.randn(2, 64, 6, 7), torch.randn(2, 8, 24, 28), torch.randn(16, 72, 3, 3)
    return [layout(tensor).requires_grad_() for tensor in tensors]


def several_parts(x, skip, weight):
    others = functional.interpolate(x[:, 32:, :3], skip.shape[2:], mode="bicubic")
    same = functional.interpolate(skip[:, 4:], skip.shape[2:])
    inner = torch.cat([others, same], dim=-3)
    joined = torch.concat((skip[:, :4], up(x[:, :32]), inner), 1)
    return functional.conv2d(joined, weight, weight[:, 0, 0, 0], padding="same", dilation=2)


def seen_through(x, skip, weight):
    resized = up(x).contiguous().float().to("cpu").type_as(skip)
    assert torch.jit.isinstance(skip, torch.Tensor)
    return conv(functional.pad(resized, [0, 0, 0, 0], "replicate")[1:], weight[:, :64])


def one_sample(x, skip, weight):
    unbatched = conv(torch.cat([up(x)[1], skip[0]]), weight)
    return unbatched, conv(up(x)[0].unsqueeze(0), weight[:, 8:])


def linear_layers(x, skip, weight):
    matrix = weight[:, :, 0, 0]
    pixels = torch.cat([up(x), skip], 1).permute(0, 2, 3, 1).contiguous()
    tokens = up(x).flatten(2).transpose(1, 2)
    return functional.linear(pixels, matrix, matrix[:, 0]), functional.linear(tokens, matrix[:, 8:])


def other_ranks(x, skip, weight):
    signal = functional.interpolate(x.flatten(2), scale_factor=5, mode="linear")
    volume = functional.interpolate(x.unflatten(2, (2, 3)), (5, 7, 16), mode="trilinear")
    return (
        functional.conv1d(signal, weight[:, :32, 0], groups=2),
        functional.conv3d(volume, weight[:, :64, None], padding="valid"),
    )


@pytest.mark.parametrize(
    ("model", "folds"),
    [(several_parts, 2), (seen_through, 1), (one_sample, 2), (linear_layers, 2), (other_ranks, 2)],
)
@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
@pytest.mark.usefixtures("always_folding")
def test_patterns_are_folded(model, folds, layout):
    assert_agree(fuse(model), model, *operands(layout))
    assert not any("upsample" in name for name in taken())
    places, reasons = rewrites()
    assert (len(places), reasons) == (folds, [])


def test_a_pooled_pixel_keeps_the_format_that_it_really_has():
    """Its fake tensor comes out of batch normalisation channels-first."""
    norm = nn.BatchNorm2d(64).eval()

    def model(x, weight):
        pixel = norm(functional.adaptive_avg_pool2d(x, 1))
        return conv(torch.cat([x, functional.interpolate(pixel, x.shape[2:])], 1), weight)

    assert_agree(fuse(model), model, channels_last(sample(2, 64, 9, 9)), sample(8, 128, 3, 3))


def another_reader(x, weight):
    resized = up(x)
    return conv(resized, weight) + resized.mean()


def returned(x, weight):
    resized = up(x)
    return conv(resized, weight), resized


def written_by_a_method(x, weight):
    resized = up(x)
    resized.relu_()
    return conv(resized, weight)


def written_in_a_chain(x, weight):
    return conv(functional.relu(up(x), inplace=True), weight)


def resized_without_gradient(x, weight):
    with torch.no_grad():
        resized = up(x)
    return conv(resized, weight)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (another_reader, "another reader: mean"),
        (returned, "leaves the graph"),
        (written_by_a_method, "writes to the resized tensor"),
        (written_in_a_chain, "writes to the resized tensor"),
        (resized_without_gradient, "mode changes"),
        (lambda x, weight: conv(up(x), weight, stride=2), "stride"),
        (lambda x, weight: conv(functional.pad(up(x), [1] * 4, "reflect"), weight), "padded"),
        (lambda x, weight: conv(up(x, mode="bicubic", antialias=True), weight), "antialiased"),
        (lambda x, weight: conv(up(x, scale_factor=2.1, mode="nearest"), weight), "may ignore"),
        (lambda x, weight: conv(up(x, scale_factor=0.5), weight), "the plan does not fold"),
        (
            lambda x, weight: conv(torch.cat([up(x), x.repeat(1, 1, 4, 4)], 1), weight, groups=2),
            "groups",
        ),
    ],
)
def test_refusals_say_why(model, reason):
    x, _, weight = operands()
    assert_agree(fuse(model), model, x, weight[:, :64])
    places, [given] = rewrites()
    assert not places
    assert reason in given


def test_torchscripts_other_type_checks_keep_their_meaning():
    def model(x):
        return x + torch.jit.isinstance([x], list[torch.Tensor]), torch.jit.isinstance(x, int)

    assert fuse(model)(torch.ones(())) == (2, False)


def test_steps_that_change_values_hide_the_resize():
    def model(x, skip, weight):
        weight = weight[:, :64]
        rounded, cropped, stacked = up(x).half().float(), up(x)[:, :, 1:], torch.cat([up(x), up(x)])
        return conv(rounded, weight), conv(cropped, weight), conv(stacked, weight)

    assert_agree(fuse(model), model, *operands(), tolerance=2e-3)
    assert rewrites() == ([], [])


class Decoder(nn.Module):
    """Pads to the size of the skip connection, which it asks the resized tensor for."""

    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.MaxPool2d(4), nn.Conv2d(3, 64, 1), nn.ReLU(inplace=True))
        self.up = nn.Upsample(scale_factor=4, mode="bilinear", align_corners=True)
        self.head = nn.Sequential(nn.Conv2d(67, 16, 3, padding=1), nn.BatchNorm2d(16), nn.Dropout())
        nn.init.zeros_(self.head[0].bias).requires_grad_(False)

    def forward(self, x):
        resized = self.up(self.down(x))
        missing = [0, x.shape[3] - resized.shape[3], 0, x.size(2) - resized.size(2)]
        return self.head(torch.cat([x, functional.pad(resized, missing)], 1))


def test_one_graph_serves_any_size_and_decides_for_each():
    model = Decoder()
    fast = fuse(model)
    for number, size in enumerate([(24, 28), (32, 36), (28, 40), (30, 41)]):
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            assert_agree(fast, model, sample(2, 3, *size), tolerance=1e-4)
        padded = ([], ["the resized tensor is padded by a call of its own"])
        assert rewrites() == (padded if number == 3 else (["head.0"], []))


def test_a_fused_module_is_a_second_handle_on_the_model():
    model, x = Decoder(), sample(2, 3, 24, 28)
    fast = fuse(model)
    assert isinstance(fast, Decoder)
    assert list(fast.state_dict()) == list(model.state_dict())
    model.eval()
    assert not fast.training
    with torch.no_grad():
        assert_agree(fast, model, x)
        fast.load_state_dict(Decoder().state_dict())
        assert_agree(fast, model, x)
        model.load_state_dict(Decoder().state_dict(), assign=True)
        assert_agree(fast.forward, model, x)
        for twin in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
            assert twin.head[0].weight is not model.head[0].weight
            rewrites()
            assert_agree(twin, model, x)
            assert rewrites() == (["head.0"], [])


@pytest.mark.parametrize("captured", [False, True])
def test_a_wrapper_around_the_fused_forward_runs_once(captured):
    """As Accelerate wraps it for mixed precision."""
    model = nn.Sequential(
        nn.Upsample(scale_factor=2) if captured else nn.Tanh(), nn.Conv2d(4, 2, 3)
    )
    fast, x = fuse(model), sample(1, 4, 5, 5)
    wanted, inner = 2 * model(x), fast.forward
    fast.forward = lambda x: 2 * inner(x)
    for call in (fast, fast.forward, model):
        torch.testing.assert_close(call(x), wanted)
        assert len(rewrites()[0]) == captured


def test_a_slice_of_a_fused_sequence_runs_only_its_layers():
    model = nn.Sequential(nn.Upsample(scale_factor=4), nn.Conv2d(64, 8, 3), nn.Flatten())
    fast, x = fuse(fuse(model)), sample(1, 64, 5, 5)
    with torch.inference_mode():
        assert_agree(fast, model, x)
        assert rewrites() == (["1"], [])
        assert_agree(fast[:2], model[:2], x)
        assert_agree(pickle.loads(pickle.dumps(fast[:2])), model[:2], x)


def test_a_shallow_copy_has_attributes_of_its_own():
    model, x = nn.Upsample(scale_factor=2), sample(1, 1, 3, 3)
    twin = copy.copy(fuse(model))
    twin.scale_factor = 3
    assert (model(x).shape[-1], twin(x).shape[-1]) == (6, 9)


def test_a_registry_of_subclasses_keeps_the_models_class():
    registry = {}

    class Registered(nn.Upsample):
        def __init_subclass__(cls, *, name):
            registry[name] = cls

    class Doubling(Registered, name="doubling"):
        pass

    assert fuse(Doubling(scale_factor=2))(sample(1, 1, 3, 3)).shape[-1] == 6
    assert registry == {"doubling": Doubling}


def test_a_graph_that_is_edited_through_the_fused_module_runs_as_edited():
    model, x = (
        torch.fx.symbolic_trace(lambda x: functional.interpolate(x, 4).neg()),
        sample(1, 1, 3, 3),
    )
    fast = fuse(model)
    wanted = fast(x).abs()
    (node,) = fast.graph.find_nodes(op="call_method", target="neg")
    node.target = "abs"
    fast.recompile()
    for call in (fast, fast.forward, model):
        torch.testing.assert_close(call(x), wanted)


def test_a_weight_with_operators_of_its_own_is_left_to_them():
    def model(x, weight):
        return conv(up(x), weight)

    x, weight = sample(1, 64, 5, 5), TwoTensor(sample(8, 64, 3, 3), -sample(8, 64, 3, 3))
    torch.testing.assert_close(fuse(model)(x, weight).b, conv(up(x), weight.b), rtol=0, atol=1e-3)
    assert rewrites() == ([], ["an operand is a tensor subclass with operators of its own"])


def test_hooks_run_even_if_added_later():
    model, x, seen = Decoder().eval(), sample(1, 3, 24, 28), []
    fast = fuse(model)
    fast(x)
    model.head[0].register_forward_hook(lambda _module, _inputs, y: y * 2)
    assert_agree(fast, model, x)
    assert rewrites() == (["head.0"], [])
    model.up.register_forward_hook(lambda _module, _inputs, y: seen.append(y))
    assert_agree(fast, model, x)
    torch.testing.assert_close(*seen)
    assert rewrites() == ([], ["the resized tensor has another reader: it leaves the graph"])


@pytest.mark.parametrize("matrix_instructions", [False, True])
@pytest.mark.usefixtures("always_folding")
def test_autocast(matrix_instructions, monkeypatch):
    monkeypatch.setattr(_rules, "has_matrix_instructions", lambda _dtype: matrix_instructions)
    model = torch.autocast("cpu")(several_parts)
    assert_agree(torch.autocast("cpu")(fuse(several_parts)), model, *operands(), tolerance=3e-2)
    assert len(rewrites()[0]) == 2


def test_shared_weights_checkpoints_and_graph_breaks():
    layer = nn.Conv2d(64, 64, 3, padding=1)

    def model(x):
        x = checkpoint(lambda x: layer(up(x, scale_factor=2)), x, use_reentrant=False)
        torch._dynamo.graph_break()
        return layer(up(x, scale_factor=2))

    x = operands()[0]
    gradients = [torch.autograd.grad(f(x).sum(), layer.weight) for f in (fuse(model), model)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-2)
    assert not any("upsample" in name for name in taken())


def other_operators(x, weight):
    signal, volume = x.flatten(2), x.unflatten(1, (2, -1))
    return (
        functional.avg_pool1d(signal, 3, padding=1),
        functional.avg_pool2d(x, (2, 3), ceil_mode=True, divisor_override=5),
        functional.avg_pool3d(volume, 2),
        functional.max_pool1d(signal, 2),
        functional.max_pool2d(x, 3, 2, 1),
        functional.adaptive_avg_pool2d(x, (None, 3)),
        functional.adaptive_avg_pool2d(x, 1),
        functional.adaptive_max_pool1d(signal, 5),
        functional.interpolate(x, size=5, mode="area"),
        functional.interpolate(x, scale_factor=1.1),
        functional.interpolate(x, scale_factor=1.7, mode="bicubic", recompute_scale_factor=True),
        functional.interpolate(x, (3, 4), mode="bilinear", antialias=True),
        functional.interpolate(volume, scale_factor=2, mode="nearest-exact"),
        functional.conv_transpose2d(x, weight, weight[0, :, 0, 0], 2, output_padding=(0, 1)),
    )


@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
@pytest.mark.parametrize("training", [False, True])
def test_the_other_operators_run_as_under_enable(layout, training):
    inputs = [layout(sample(*shape)).requires_grad_() for shape in ((2, 4, 6, 7), (4, 3, 3, 3))]
    reports = []
    with torch.set_grad_enabled(training):
        assert_agree(fuse(other_operators), other_operators, *inputs)
        reports.append(tilefold.torch.report(reset=True))
        with tilefold.torch.enabled():
            outputs = other_operators(*inputs)
            if training:
                sum((y * y).sum() for y in outputs).backward()
        reports.append(tilefold.torch.report())
    ours, enabled = (
        sorted((one.operator, one.calls) for one in report.taken) for report in reports
    )
    assert ours == enabled


def test_double_backward():
    def model(x, skip, weight):
        return conv(torch.cat([up(functional.avg_pool2d(x, 1)), skip], 1), weight)

    inputs, results = operands(), []
    for side in (fuse(model), model):
        (slope,) = torch.autograd.grad(side(*inputs).sin().mean(), inputs[0], create_graph=True)
        results.append(torch.autograd.grad(slope.square().sum(), inputs))
    torch.testing.assert_close(*results, rtol=1e-2, atol=1e-3 * float(results[1][0].abs().max()))


def test_other_tracers_see_the_plain_model():
    model, x = Decoder().eval(), sample(1, 3, 24, 28)
    program = torch.export.export(fuse(model), (x,))
    assert not any("tilefold" in str(node.target) for node in program.graph.nodes)
    torch.testing.assert_close(program.module()(x), model(x))


@pytest.mark.parametrize("wrong", [Decoder, None, "model.pt"])
def test_what_is_no_model_is_refused(wrong):
    with pytest.raises(TypeError, match="must be a module or a function"):
        fuse(wrong)
