"""What a call costs besides its kernel: calls on a tiny array, and planning a new shape."""

import statistics
import time
import timeit
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

import tilefold
import tilefold.torch
from tilefold._cases import VARIANTS
from tilefold.bench import read_cases
from tilefold.cli._output import format_table

REPEATS = 2000
NEW_SHAPES = 7
SIGNAL_LENGTHS = range(100, 1600)


def microseconds(call: Callable[[], object]) -> str:
    return f"{min(timeit.repeat(call, number=REPEATS, repeat=15)) / REPEATS * 1e6:.2f} us"


def tiny_calls(x: Any) -> dict[str, Callable[[], object]]:
    plan = tilefold.plan("avg_pool", x.shape, kernel_size=2)
    out = plan(x)
    return {
        "avg_pool": lambda: tilefold.avg_pool(x, 2),
        "adaptive_avg_pool": lambda: tilefold.adaptive_avg_pool(x, 3),
        "max_pool": lambda: tilefold.max_pool(x, 2),
        "interpolate": lambda: tilefold.interpolate(x, scale_factor=2),
        "avg_pool by a plan": lambda: plan(x),
        "avg_pool by a plan, into out=": lambda: plan(x, out=out),
    }


def time_tiny_calls() -> None:
    x = torch.ones(1, 1, 4, 4)
    functional = torch.nn.functional
    columns: dict[str, dict[str, Callable[[], object]]] = {
        "NumPy array": tiny_calls(np.ones(x.shape, np.float32)),
        "PyTorch tensor": tiny_calls(x),
        "PyTorch's own": {
            "avg_pool": lambda: functional.avg_pool2d(x, 2),
            "adaptive_avg_pool": lambda: functional.adaptive_avg_pool2d(x, 3),
            "max_pool": lambda: functional.max_pool2d(x, 2),
            "interpolate": lambda: functional.interpolate(x, scale_factor=2),
        },
    }
    rows = [
        {"a call on 1x1x4x4": name}
        | {title: microseconds(calls[name]) for title, calls in columns.items() if name in calls}
        for name in columns["NumPy array"]
    ]
    print(format_table(rows))


def time_planning() -> None:
    """Each model case at several batch sizes, so that the cache has never seen the shape."""
    times: dict[str, list[tuple[float, str]]] = {}
    for case in read_cases(Path(__file__).with_name("model_shapes.csv")):
        for layout in VARIANTS["layout"]:
            call = replace(case.call, layout=layout)
            options: dict[str, Any] = {"layout": layout, **call.keywords()}
            samples = []
            for more in range(1, NEW_SHAPES + 1):
                shape = (call.shape[0] + more, *call.shape[1:])
                start = time.perf_counter()
                tilefold.plan(call.operator, shape, **options)
                samples.append((time.perf_counter() - start) * 1e6)
            times.setdefault(call.operator, []).append((statistics.median(samples), call.model))
    rows = [
        {
            "planning a new shape": operator,
            "median": f"{statistics.median(sample for sample, _ in samples):.1f} us",
            "worst": f"{max(samples)[0]:.1f} us",
            "in": max(samples)[1],
        }
        for operator, samples in times.items()
    ]
    print(format_table(rows))


def time_changing_lengths() -> None:
    """Under `enable()`, on signals whose length never comes back."""
    functional = torch.nn.functional
    calls: dict[str, Callable[[Any], object]] = {
        "linear": lambda x: functional.interpolate(x, scale_factor=2, mode="linear"),
        "linear by 1.37": lambda x: functional.interpolate(x, scale_factor=1.37, mode="linear"),
        "nearest": lambda x: functional.interpolate(x, scale_factor=2),
        "avg_pool": lambda x: functional.avg_pool1d(x, 3, 2),
        "max_pool": lambda x: functional.max_pool1d(x, 2),
    }
    rows = []
    for channels in (1, 16, 80):
        memory = torch.randn(channels * SIGNAL_LENGTHS.stop)
        signals = [memory[: channels * length].view(1, channels, -1) for length in SIGNAL_LENGTHS]
        for name, call in calls.items():
            rounds = []
            for switch in (tilefold.torch.disable, tilefold.torch.enable) * 3:
                switch()
                tilefold.clear_cache()
                start = time.perf_counter()
                for signal in signals:
                    call(signal)
                rounds.append((time.perf_counter() - start) / len(signals))
            seconds = min(rounds[::2]), min(rounds[1::2])
            rows.append(
                {
                    "a new length in every call": name,
                    "channels": str(channels),
                    "PyTorch's own": f"{seconds[0] * 1e6:.1f} us",
                    "enabled": f"{seconds[1] * 1e6:.1f} us",
                    "ratio": f"{seconds[1] / seconds[0]:.2f}x",
                }
            )
    tilefold.torch.disable()
    print(format_table(rows))


if __name__ == "__main__":
    time_tiny_calls()
    print()
    time_planning()
    print()
    time_changing_lengths()
