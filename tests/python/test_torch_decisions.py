"""Argmax, threshold and the loss inside PyTorch: autograd, tracers, `fuse` and the backend."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

import fusion_support
import tilefold
import tilefold.torch
from fusion_support import fresh_compiler as fresh_compiler
from test_cuda import needs_gpu
from tilefold import _core
from tilefold.torch import fuse
from tilefold.torch._fusion.backend import backend
from tilefold.torch._operators import autograd, cross_entropy, decisions, schemas
from torch_support import channels_last
from torch_support import fresh_report as fresh_report

up = partial(functional.interpolate, scale_factor=4, mode="bilinear")


def operands(dtype=torch.float32):
    """Whole numbers are resized exactly, so even ties must agree with PyTorch's."""
    return torch.randint(-9, 9, (2, 5, 3, 4)).to(dtype).requires_grad_(), torch.randint(
        5, (2, 12, 16)
    )


def assert_agree(fast, model, x, target):
    """Classes and masks must be equal, and of the same type."""
    types = []

    def in_floats(side, x, target):
        outputs = side(x, target)
        types.append([y.dtype for y in outputs])
        return [x.sum(), *(y.double() for y in outputs)]

    fusion_support.assert_agree(partial(in_floats, fast), partial(in_floats, model), x, target)
    assert types[0] == types[1]


def rewritten():
    report = tilefold.torch.report(reset=True)
    names = [one.operator.removeprefix("interpolate_") for one in report.rewritten]
    return names, [one.reason for one in report.refused]


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_derivatives_of_the_loss(reduction):
    x, target = operands(torch.float64)
    loss = partial(
        tilefold.interpolate_cross_entropy, target=target[:, :5, :6], reduction=reduction
    )
    assert torch.autograd.gradcheck(loss, x, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(loss, x, fast_mode=True)
    (wanted,) = torch.autograd.grad(loss(x).sum(), x)
    torch.testing.assert_close(torch.func.grad(lambda x: loss(x).sum())(x), wanted)
    torch.testing.assert_close(torch.func.vmap(loss)(torch.stack([x, -x]))[1], loss(-x))


def test_the_loss_saves_only_its_operands_and_is_float32_under_autocast():
    x, target = operands(torch.bfloat16)
    saved = []
    hooks = torch.autograd.graph.saved_tensors_hooks(
        lambda one: saved.append(one) or one, lambda one: one
    )
    with torch.autocast("cpu"), hooks:
        loss = tilefold.interpolate_cross_entropy(x, target, weight=torch.ones(5))
    assert [one.shape for one in saved] == [x.shape, target.shape, (5,)]
    torch.testing.assert_close(loss, functional.cross_entropy(up(x.float()), target))
    assert torch.autograd.grad(loss, x)[0].dtype == torch.bfloat16


class Ours(torch.nn.Module):
    def forward(self, x, target):
        size = target.shape[1:]
        return (
            tilefold.interpolate_argmax(x, size, dtype=torch.uint8),
            tilefold.interpolate_argmax(x[0].movedim(0, -1), size, channel_axis=-1),
            tilefold.interpolate_threshold(x, size, threshold=0.5),
            tilefold.interpolate_threshold(x[..., :3], (12, 12), packed=True),
            tilefold.interpolate_cross_entropy(x, target, label_smoothing=0.1),
        )


def plain(x, target):
    scores = up(x)
    loss = functional.cross_entropy(scores, target, label_smoothing=0.1)
    packed = torch.from_numpy(np.packbits(up(x[..., :3]) > 0, -1))
    return scores.argmax(1).byte(), scores[0].argmax(0), scores > 0.5, packed, loss


def test_the_functions_run_eagerly_compiled_and_exported():
    x, target = operands()
    compiled = torch.compile(Ours(), backend="aot_eager", fullgraph=True, dynamic=True)
    exported = torch.export.export(Ours(), (x, target))
    assert "tilefold" not in str(exported.graph)
    for side in (Ours(), compiled, exported.module()):
        assert_agree(side, plain, x, target)


@pytest.mark.parametrize("batched", [True, False])
def test_a_mode_for_each_axis(batched):
    modes, size = ("nearest-exact", "linear", "linear"), (5, 12, 16)
    x, target = torch.randint(-9, 9, (2, 4, 3, 3, 4)).float(), torch.randint(4, (2, *size))
    x, target = (x, target) if batched else (x[0], target[0])
    labels = tilefold.interpolate_labels(x.long().numpy(), size, mode=modes)

    def ours(x, target):
        return (
            tilefold.interpolate_argmax(x, size, mode=modes),
            tilefold.interpolate_threshold(x, size, mode=modes, threshold=0.3),
            tilefold.interpolate_cross_entropy(x, target, mode=modes),
            tilefold.interpolate_labels(x.long(), size, mode=modes),
        )

    def two_steps(x, target):
        slices = functional.interpolate(x if batched else x[None], (5, 3, 4), mode="nearest-exact")
        scores = functional.interpolate(slices, size, mode="trilinear")
        loss = functional.cross_entropy(scores, target if batched else target[None])
        scores = scores if batched else scores[0]
        return scores.argmax(-4), scores > 0.3, loss, torch.from_numpy(labels)

    x.requires_grad_()
    for side in (ours, torch.compile(ours, backend="aot_eager", fullgraph=True, dynamic=True)):
        assert_agree(side, two_steps, x, target)
    gradients = [torch.func.grad(lambda x, f=f: f(x, target)[2])(x) for f in (ours, two_steps)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_gradient_of_a_jax_array_is_one(dtype):
    jax = pytest.importorskip("jax")
    x, target = operands(getattr(torch, dtype))
    arrays = jax.numpy.asarray(x.detach().float().numpy(), dtype), jax.numpy.asarray(target.numpy())
    result = tilefold.interpolate_cross_entropy_backward(1.0, *arrays)
    assert isinstance(result, jax.Array)
    wanted = tilefold.interpolate_cross_entropy_backward(1.0, x.detach(), target)
    assert (result.dtype, result.tolist()) == (dtype, wanted.tolist())


def test_opcheck():
    x, target = operands()
    x = channels_last(x.detach())
    for name, tensors in [
        (decisions.ARGMAX, [x]),
        ("interpolate_threshold", [x]),
        ("interpolate_labels", [x.long()]),
        (cross_entropy.NAME, [x.clone().requires_grad_(), target, None]),
        (f"{cross_entropy.NAME}_backward", [torch.tensor(2.0), x, target, None]),
    ]:
        function = autograd.OPERATORS[name]
        options = _core.operator(function.operator, size=(12, 16)).arguments
        written = schemas.write(function.operator, options, x.shape[2:])
        torch.library.opcheck(
            function.overload, [*tensors, *written], test_utils=("test_schema", "test_faketensor")
        )


def argmaxes(x, target):
    _, indices = torch.max(up(x), 1)
    return (
        indices,
        up(x).contiguous().argmax(1, keepdim=True),
        torch.argmax(up(x).softmax(dim=1), dim=-3),
        functional.log_softmax(up(x)[1], 0).argmax(0),
        up(x).max(dim=1).indices,
    )


def masks(x, target):
    antialiased = functional.interpolate(x, target.shape[1:], mode="bilinear", antialias=True)
    return up(x) > 0.3, up(x[:1])[0].gt(1), up(x[:, :1]).squeeze(1) > 0.3, antialiased > 0.3


def losses(x, target):
    scores = functional.interpolate(x, target.shape[-2:], mode="bicubic", align_corners=True)
    weighted = torch.nn.CrossEntropyLoss(torch.arange(5.0), ignore_index=1, label_smoothing=0.1)
    return weighted(scores, target), functional.cross_entropy(up(x), target, reduction="none")


@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
@pytest.mark.parametrize(
    ("model", "names"),
    [(argmaxes, ["argmax"] * 5), (masks, ["threshold"] * 4), (losses, ["cross_entropy"] * 2)],
)
def test_fuse_rewrites(model, names, layout):
    x, target = operands()
    assert_agree(fuse(model), model, layout(x), target)
    assert rewritten() == (names, [])


def kept(x, target):
    scores, probabilities = up(x), up(x).softmax(1)
    return (
        scores.argmax(1),
        scores.sum(),
        probabilities.argmax(1),
        probabilities,
        functional.cross_entropy(up(x), probabilities.detach()),
        functional.cross_entropy(functional.interpolate(x, None, 4.1, "bilinear"), target),
        # These are no patterns.
        *up(x).max(1),
        up(x).argmax(0),
        up(x).argmax(2),
        up(x).softmax(2).argmax(1),
        up(x) > scores,
    )


def test_fuse_refuses_with_a_reason():
    assert_agree(fuse(kept), kept, *operands())
    names, reasons = rewritten()
    assert not names
    for reason, words in zip(
        reasons,
        ["another reader", "another reader", "probabilities", "ratio of the sizes"],
        strict=True,
    ):
        assert words in reason


def test_the_backend_makes_the_same_rewrites():
    def model(x, target):
        return up(x).argmax(1), up(x) > 0.3, functional.cross_entropy(up(x), target)

    assert_agree(torch.compile(model, backend=backend), model, *operands())
    assert rewritten() == (["argmax", "threshold", "cross_entropy"], [])


@pytest.mark.slow
def test_fuse_finds_the_loss_of_transformers_segformer():
    transformers = pytest.importorskip("transformers")
    config = transformers.SegformerConfig(num_labels=5, depths=[1] * 4, decoder_hidden_size=16)
    model = transformers.SegformerForSemanticSegmentation(config).eval()
    images, labels = torch.randn(1, 3, 32, 32), torch.randint(5, (1, 32, 32))
    torch.testing.assert_close(fuse(model)(images, labels).loss, model(images, labels).loss)
    assert "cross_entropy" in rewritten()[0]


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_on_a_gpu(dtype):
    x, target = operands(dtype)
    assert_agree(
        lambda x, target: [y.cpu() for y in Ours()(x.cuda(), target.cuda())], plain, x, target
    )
    labels = tilefold.interpolate_labels(target.cuda(), (24, 64))
    assert torch.equal(labels.cpu(), tilefold.interpolate_labels(target, (24, 64)))
