"""What the tests of the PyTorch integration share."""

from collections import Counter

import pytest
import torch
from torch import nn
from torch.nn import functional

import tilefold.torch
from tilefold.torch._overrides import short_signals

HAS_LANCZOS = hasattr(torch.ops.aten, "_upsample_lanczos2d_aa")


def sample(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def taken():
    """How often each aten operator was taken since the report's last reset."""
    calls = Counter()
    for entry in tilefold.torch.report().taken:
        calls[entry.operator] += entry.calls
    return calls


def assert_same(results, expected):
    """Values, types and the strides that matter."""
    for result, wanted in zip(results, expected, strict=True):
        # PyTorch's float32 sums are rounded too, so the error follows the terms, not the result.
        scale = float(wanted.detach().abs().max()) if wanted.numel() else 0
        tolerance = {"rtol": 1e-5, "atol": 1e-5 * scale} if wanted.dtype == torch.float32 else {}
        torch.testing.assert_close(result, wanted, **tolerance)
        for length, stride, wanted_stride in zip(
            result.shape, result.stride(), wanted.stride(), strict=True
        ):
            assert length <= 1 or result.numel() == 0 or stride == wanted_stride


class Net(nn.Module):
    """A small model with every family of operator."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.enlarge = nn.ConvTranspose2d(3, 4, 3, stride=2)
        self.pool = nn.MaxPool2d(3, 2, 1)

    def forward(self, x):
        x = self.pool(self.enlarge(x))
        x = functional.interpolate(x, scale_factor=1.5, mode="bilinear")
        x = functional.interpolate(functional.avg_pool2d(x, 2), scale_factor=2)
        return functional.adaptive_avg_pool2d(x, (5, 3))


def training_step(net, x):
    x = x.clone().requires_grad_()
    y = net(x)
    return [y, *torch.autograd.grad(y.square().sum(), [x, *net.parameters()])]


@pytest.fixture
def every_signal_taken(monkeypatch):
    """So that small samples reach the code that serves long signals."""
    monkeypatch.setattr(short_signals, "RULES", {})


@pytest.fixture(autouse=True)
def fresh_report():
    """In a module that imports it, each test starts disabled and with no calls counted."""
    tilefold.torch.report(reset=True)
    yield
    tilefold.torch.disable()
