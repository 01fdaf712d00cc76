"""`fuse` on GPU tensors: its choices on fake ones, and its arithmetic with the CPU standing in."""

import contextlib
import copy
import pickle
from functools import partial
from unittest import mock

import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional

import tilefold.torch
from fusion_support import assert_agree
from fusion_support import fresh_compiler as fresh_compiler
from test_cuda import needs_gpu
from tilefold import _core
from tilefold.torch import _rules, fuse
from tilefold.torch._fusion import pending, prices
from tilefold.torch._fusion.backend import backend
from tilefold.torch._operators import autograd
from torch_support import channels_last
from torch_support import fresh_report as fresh_report

up = partial(functional.interpolate, scale_factor=4, mode="bilinear")
MOVED = "moved before the resize"


@pytest.fixture
def fake(monkeypatch):
    """Makes tensors on a GPU that is not there, and on which tilefold's kernels would load."""
    monkeypatch.setattr(_core, "require_cuda_device", lambda *_: None)
    mode = FakeTensorMode()

    def make(*shape, dtype=torch.float32, device="cuda"):
        with mode:
            return torch.empty(shape, dtype=dtype, device=device)

    return make


@contextlib.contextmanager
def autocast():
    """`torch.autocast` would switch itself off without a GPU."""
    torch.set_autocast_enabled("cuda", True)
    try:
        yield
    finally:
        torch.set_autocast_enabled("cuda", False)


@contextlib.contextmanager
def our_calls():
    """Gives the name and the input's type of each operator of tilefold's that the block calls."""
    calls, resample = [], autograd.resample
    with mock.patch.object(
        autograd,
        "resample",
        lambda name, *rest: calls.append((name, rest[1].dtype)) or resample(name, *rest),
    ):
        yield calls


def outcomes(model, *inputs, cuda=False):
    """The reasons of the rewrites and of the refusals. The results must look like the model's."""
    for result, wanted in zip(fuse(model, cuda=cuda)(*inputs), model(*inputs), strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        assert (result.device, result.stride()) == (wanted.device, wanted.stride())
    report = tilefold.torch.report(reset=True)
    return [one.reason for one in report.rewritten], [one.reason for one in report.refused]


def convolved(x, weight):
    return [functional.conv2d(up(x), weight, padding=weight.shape[2] // 2)]


def every_pattern(x, pointwise, wide, target):
    return (
        *convolved(x, pointwise),
        *convolved(x, wide),
        up(x).argmax(1),
        up(x) > 0.1,
        functional.cross_entropy(up(x), target),
        up(x).relu(),
    )


def large_operands(fake, dtype=torch.float32):
    weights = fake(19, 256, 1, 1), fake(128, 256, 3, 3)
    return fake(8, 256, 32, 32, dtype=dtype), *weights, fake(8, 128, 128, dtype=torch.int64)


def test_our_kernels_serve_on_request_and_one_form_does_not_get_the_others_graph(fake):
    for cuda in (True, False):
        with our_calls() as calls:
            made, refused = outcomes(every_pattern, *large_operands(fake), cuda=cuda)
        assert made == ([MOVED, "folded", "cells", "cells", "cells"] if cuda else [MOVED])
        assert ["cuda=True" in reason for reason in refused] == ([] if cuda else [True] * 4)
        suffixes = [name.removeprefix("interpolate") for name, _ in calls]
        assert suffixes == (["", "_taps", "_argmax", "_threshold", ""] if cuda else [])


def test_autocast_widens_what_pytorch_would_resize_in_float32(fake):
    def model(x, *rest):
        return *every_pattern(x, *rest), up(x).float().argmax(1), x.to(up(x).dtype)

    operands = large_operands(fake, torch.float16)
    with autocast():
        assert outcomes(model, *operands)[0] == [MOVED]
        with our_calls() as calls:
            assert len(outcomes(model, *operands, cuda=True)[0]) == 6
    wide = {name for name, dtype in calls if dtype == torch.float32}
    assert wide == {"interpolate_threshold", "interpolate"}
    assert calls[0] == ("interpolate", torch.float16)


@pytest.mark.parametrize("device", ["cuda", "meta"])
def test_a_layer_moves_only_where_bytes_and_products_both_fall(device, fake):
    make = partial(fake, device=device)
    assert outcomes(convolved, make(2, 64, 8, 8), make(32, 64, 1, 1)) == ([MOVED], [])
    made, (reason,) = outcomes(convolved, make(2, 16, 8, 8), make(512, 16, 1, 1))
    assert (made, "both bytes" in reason) == ([], True)

    def shrunk(x, weight):
        return [functional.conv2d(functional.interpolate(x, 6, mode="bilinear"), weight)]

    assert not outcomes(shrunk, make(2, 64, 8, 8), make(1, 64, 1, 1))[0]


def test_segformers_head_moves_though_no_part_of_it_would_alone(fake):
    def head(weight, *levels):
        parts = [functional.interpolate(one, (128, 128), mode="bilinear") for one in levels]
        return [functional.conv2d(torch.cat(parts, 1), weight)]

    levels = [fake(8, 256, size, size) for size in (16, 32, 64, 128)]
    assert outcomes(head, fake(256, 1024, 1, 1), *levels) == ([MOVED] * 3, [])
    with autocast():
        levels = [one.half() for one in levels]
        assert outcomes(head, fake(256, 1024, 1, 1), *levels) == ([MOVED] * 3, [])


@pytest.mark.parametrize(
    ("shape", "outputs", "folds"),
    [((8, 512, 32, 32), 256, True), ((8, 16, 128, 128), 64, False), ((1, 64, 4, 4), 64, False)],
    ids=["products", "bytes", "launches"],
)
def test_a_wider_kernel_folds_only_for_a_clear_gain(shape, outputs, folds, fake):
    made, refused = outcomes(convolved, fake(*shape), fake(outputs, shape[1], 3, 3), cuda=True)
    assert (made, refused) == (
        (["folded"], []) if folds else ([], ["folding does not promise 1.3x on a GPU"])
    )


def test_what_has_no_tuned_kernel_stays_with_pytorch(fake):
    def model(x, target):
        cubic = functional.interpolate(x, scale_factor=2, mode="bicubic")
        shrunk = functional.interpolate(x, 3, mode="bilinear")
        return cubic.argmax(1), shrunk.argmax(1), functional.cross_entropy(up(x.double()), target)

    made, refused = outcomes(model, fake(2, 5, 8, 8), fake(2, 32, 32, dtype=torch.int64), cuda=True)
    assert made == []
    assert ["tuned" in reason for reason in refused] == [True] * 3


def test_a_build_without_code_for_the_gpu_declines(fake, monkeypatch):
    error = RuntimeError("this build's code does not load")
    monkeypatch.setattr(_core, "require_cuda_device", mock.Mock(side_effect=error))
    with our_calls() as calls:
        made, refused = outcomes(every_pattern, *large_operands(fake), cuda=True)
    assert (made, refused, calls) == ([MOVED], [str(error)] * 4, [])


class Labels(nn.Module):
    def forward(self, x):
        return up(x).argmax(1)


@pytest.mark.parametrize("cuda", [False, True])
def test_a_copy_keeps_the_option(cuda, fake):
    for fast in (fuse(Labels(), cuda=cuda), fuse(Labels().forward, cuda=cuda)):
        for twin in (pickle.loads(pickle.dumps(fast)), copy.deepcopy(fast), copy.copy(fast)):
            twin(fake(2, 5, 8, 8))
            assert len(tilefold.torch.report(reset=True).rewritten) == cuda


def several_layers(x, skip, weight, bias):
    joined = torch.cat([up(x), skip, functional.interpolate(x, skip.shape[2:], mode="area")], 1)
    pixels = torch.cat([skip, up(x)], 1).permute(0, 2, 3, 1)
    smooth = functional.interpolate(x, skip.shape[2:], mode="bicubic", antialias=True)
    return (
        functional.conv2d(joined, weight[:, :, :1, :1], bias),
        functional.linear(pixels, weight[:, :40, 0, 0], bias),
        functional.conv2d(smooth, weight[:, :16, :1, :1], bias, groups=2),
        functional.conv2d(up(x), weight[:, :32, :1, :1], bias, padding=1),
        functional.conv2d(torch.cat([up(x), skip], 1), weight[:, :40], bias, padding=1),
    )


def small_operands(layout=torch.Tensor.contiguous, device="cpu"):
    tensors = torch.randn(2, 32, 6, 7), torch.randn(2, 8, 24, 28), torch.randn(4, 72, 3, 3)
    return [one.to(device).requires_grad_() for one in (*map(layout, tensors), torch.randn(4))]


@pytest.fixture
def free_launches(monkeypatch):
    monkeypatch.setattr(prices, "_LAUNCH_SECONDS", 0)
    monkeypatch.setattr(prices, "choose", prices.choose.__wrapped__)


@pytest.fixture
def cpu_as_gpu(cuda, free_launches, monkeypatch):
    """The CPU has all of the operators too, so it can check what a GPU would be asked to do."""
    resize = pending.resize
    monkeypatch.setattr(pending.Part, "on_cpu", False)
    monkeypatch.setattr(_rules, "require_gpu", lambda *_: None)
    monkeypatch.setattr(pending, "resize", lambda *given: resize(*given[:3], cuda, *given[4:]))


@pytest.mark.usefixtures("cpu_as_gpu")
@pytest.mark.parametrize("cuda", [False, True])
@pytest.mark.parametrize(
    "layout", [torch.Tensor.contiguous, pytest.param(channels_last, marks=pytest.mark.slow)]
)
def test_the_values_and_gradients_of_each_way(layout, cuda):
    assert_agree(fuse(several_layers), several_layers, *small_operands(layout))
    made = [one.reason for one in tilefold.torch.report().rewritten]
    assert made == [MOVED] * 4 + ["folded"] * 2 * cuda


def loss_of(x, target):
    return functional.cross_entropy(up(x), target, ignore_index=255)


@pytest.mark.usefixtures("cpu_as_gpu")
@pytest.mark.parametrize("cuda", [True])
@pytest.mark.parametrize("bad", [-1, 5])
def test_a_bad_target_stops_the_device_before_our_kernel_runs(bad):
    x, target = torch.randn(1, 5, 2, 2, requires_grad=True), torch.randint(5, (1, 8, 8))
    target[0, 0, :3] = torch.tensor([0, 4, 255])
    assert_agree(fuse(loss_of), loss_of, x, target)
    target[0, 7, 7] = bad
    with pytest.raises(RuntimeError, match="a target is neither a class nor ignore_index"):
        fuse(loss_of)(x, target)


@pytest.mark.slow
@pytest.mark.usefixtures("cpu_as_gpu")
@pytest.mark.parametrize("cuda", [True])
def test_the_backend_can_trace_each_way():
    def model(x, skip, *rest):
        return *several_layers(x, skip, *rest), loss_of(x, skip.argmax(1))

    assert_agree(torch.compile(model, backend=backend), model, *small_operands())
    assert len(tilefold.torch.report().rewritten) == 7


def test_on_the_cpu_a_bad_target_raises_pytorchs_error():
    for side in (loss_of, fuse(loss_of)):
        with pytest.raises(IndexError, match="77"):
            side(torch.randn(1, 5, 2, 2), torch.full((1, 8, 8), 77))
    assert tilefold.torch.report().rewritten


@needs_gpu
@pytest.mark.usefixtures("free_launches")
@pytest.mark.parametrize("cuda", [False, True])
def test_on_a_gpu(cuda):
    def model(*operands):
        x, skip = operands[:2]
        target = skip.argmax(1)
        return [y.cpu() for y in (*several_layers(*operands), loss_of(x, target), up(x).sin())]

    # TF32 rounds the convolutions' operands to 10 bits.
    assert_agree(fuse(model, cuda=cuda), model, *small_operands(device="cuda"), tolerance=5e-3)
    assert len(tilefold.torch.report().rewritten) == (7 if cuda else 4)
