"""`enable()` leaves short signals to PyTorch, but only where that changes no result."""

import math
import random
from functools import partial

import pytest
import torch
from torch.nn import functional

import tilefold.torch
from test_torch_overrides import outcome
from tilefold.torch._overrides import short_signals
from torch_support import channels_last, sample, taken
from torch_support import fresh_report as fresh_report

linear = partial(functional.interpolate, mode="linear")


@pytest.mark.parametrize(
    "function",
    [
        partial(linear, scale_factor=2),
        partial(linear, size=777, align_corners=True),
        partial(functional.interpolate, size=777),
        partial(functional.interpolate, scale_factor=0.5, mode="nearest-exact"),
        partial(functional.avg_pool1d, kernel_size=3, stride=2),
        partial(functional.max_pool1d, kernel_size=2),
        partial(functional.adaptive_avg_pool1d, output_size=400),
        partial(functional.adaptive_max_pool1d, output_size=400),
    ],
)
@pytest.mark.parametrize("requires_grad", [False, True])
def test_only_short_ones_go_back(function, requires_grad):
    tilefold.torch.enable()
    for shape, is_short in (((1, 16, 801), True), ((1, 1, 5001), False), ((9, 80, 801), False)):
        for _ in range(2):
            outcome(function, sample(*shape).requires_grad_(requires_grad))
            report = tilefold.torch.report(reset=True)
            assert bool(report.taken) != is_short
            reasons = {one.reason for one in report.declined}
            assert reasons == ({short_signals.REASON} if is_short else set())


def random_call(draw):
    """Among them are all the kinds of call on which PyTorch differs."""
    length = draw.choice([draw.randint(1, 50), draw.randint(1, 4096)])
    dtype = draw.choice([torch.float32] * 3 + [torch.float64, torch.bfloat16])
    x = (0.1 + sample(1, 2, length).sigmoid()).to(dtype)
    if draw.random() < 0.2:
        x[0, 0, min(1, length - 1)] = draw.choice([math.inf, -math.inf, math.nan])
    x = channels_last(x) if draw.random() < 0.2 else x
    size, kernel = draw.randint(1, 3 * length), draw.choice([1, 2, 3, 32, length])
    resize = draw.choice([{"size": size}, {"scale_factor": draw.choice([0.5, 2, 3, 4, 2.37])}])
    window = {"stride": draw.randint(1, 3), "padding": draw.randint(0, kernel // 2)}
    window |= {"kernel_size": kernel, "ceil_mode": draw.random() < 0.5}
    function = draw.choice(
        [
            partial(linear, **resize, align_corners=draw.random() < 0.3),
            partial(functional.interpolate, **resize),
            partial(functional.interpolate, **resize, mode="nearest-exact"),
            partial(functional.avg_pool1d, **window),
            partial(functional.max_pool1d, **window),
            partial(functional.max_pool1d, **window, dilation=2, return_indices=True),
            partial(functional.adaptive_avg_pool1d, output_size=draw.choice([2, size])),
            partial(functional.adaptive_max_pool1d, output_size=size, return_indices=True),
        ]
    )
    return function, x.requires_grad_(draw.random() < 0.5)


def test_results_are_those_that_tilefold_would_give(monkeypatch):
    draw = random.Random(0)
    calls = [random_call(draw) for _ in range(400)]
    calls += [
        (partial(functional.interpolate, size=46), torch.arange(14.0).double()[None, None]),
        (partial(functional.interpolate, size=41, mode="nearest-exact"), sample(1, 1, 2)),
        (partial(linear, scale_factor=2), torch.tensor([[[1, math.inf, 2]]])),
    ]
    tilefold.torch.enable()
    results = [outcome(*call) for call in calls]
    assert sum(one.calls for one in tilefold.torch.report().declined) > 200
    assert sum(taken().values()) > 200
    monkeypatch.setattr(short_signals, "RULES", {})
    for call, result in zip(calls, results, strict=True):
        wanted = outcome(*call)
        if isinstance(wanted, tuple):
            assert result == wanted
        else:
            torch.testing.assert_close(result, wanted, rtol=2e-6, atol=4e-6, equal_nan=True)
