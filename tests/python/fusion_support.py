"""What the tests of `fuse` share."""

import contextlib
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_leaves

import tilefold.torch
from tilefold.torch._fusion import frames
from tilefold.torch._operators import interpolate_conv


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def always_folding(monkeypatch):
    """Small layers fold or not as the machine's prices say, which a test of graphs ignores."""
    monkeypatch.setattr(interpolate_conv, "why_not_folded", lambda *_: None)


def step(model, inputs, parameters=()):
    """The outputs, and then the gradients of whatever needs one."""
    torch.manual_seed(1)  # For dropout.
    outputs = [y for y in tree_leaves(model(*inputs)) if isinstance(y, torch.Tensor)]
    leaves = [leaf for leaf in (*inputs, *parameters) if leaf.requires_grad]
    if not torch.is_grad_enabled() or not leaves:
        return outputs, []
    loss = sum((y * torch.randn(y.shape)).sum() for y in outputs if y.requires_grad)
    return outputs, torch.autograd.grad(loss, leaves, materialize_grads=True)


def assert_agree(fast, model, *inputs, tolerance=1e-5, strides=True):
    parameters = list(model.parameters()) if isinstance(model, torch.nn.Module) else []
    (outputs, gradients), (wanted_outputs, wanted_gradients) = (
        step(side, inputs, parameters) for side in (fast, model)
    )
    for result, wanted in zip(
        (*outputs, *gradients), (*wanted_outputs, *wanted_gradients), strict=True
    ):
        allowed = tolerance * float(wanted.detach().abs().max())
        torch.testing.assert_close(result, wanted, rtol=0, atol=allowed)
    for y, wanted in zip(outputs, wanted_outputs, strict=True):
        for length, stride, wanted_stride in zip(y.shape, y.stride(), wanted.stride(), strict=True):
            assert not strides or length == 1 or stride == wanted_stride


def rewrites():
    """The places of the folds, and the reasons for the refusals, since the last such call."""
    report = tilefold.torch.report(reset=True)
    return [one.place for one in report.rewritten], [one.reason for one in report.refused]


@contextlib.contextmanager
def captures():
    """Gives the calls that have had Dynamo convert a frame, so far in the block."""
    with mock.patch.object(frames, "_convert", wraps=frames._convert) as convert:
        yield convert.call_args_list
