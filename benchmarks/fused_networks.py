"""Times public networks with and without `tilefold.torch.fuse`, and prints a Markdown table.

Every side's result is checked first. The sides then take turns, and a gain is the median of the
ratios to PyTorch's time in the same round, which a machine whose speed drifts disturbs least.
"""

from __future__ import annotations

import argparse
import copy
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import onnx
import torch
from folded_onnx import RUNTIMES
from public_networks import PUBLIC_NETWORKS
from torch import Tensor, nn

import tilefold.torch
from tilefold.bench._timing import wait_for_idle_threads
from tilefold.torch._fusion.backend import backend

Step = Callable[[], Any]

STEPS = ("inference", "training")
LAYOUTS = ("channels-first", "channels-last")
IN_PYTORCH: dict[str, Callable[[nn.Module], Any]] = {
    "PyTorch": lambda model: model,
    "fuse": tilefold.torch.fuse,
    "Inductor": partial(torch.compile, dynamic=False),
    "backend": partial(torch.compile, backend=backend, dynamic=False),
}
LARGEST_ERROR = 1e-3


def pytorch_step(model: nn.Module, run: Callable[[Tensor], Tensor], x: Tensor) -> Step:
    """A training step is forward, backward and an update that changes no weight."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0)

    def step() -> Tensor:
        torch.manual_seed(0)  # For dropout.
        with torch.set_grad_enabled(model.training):
            y = run(x)
        if model.training:
            optimizer.zero_grad()
            torch.autograd.backward(y.square().mean())
            optimizer.step()
        return y.detach()

    return step


def runtime_step(runtime: str, model: nn.Module, x: Tensor) -> Step:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        torch.onnx.export(model, (x,), path, verbose=False)
        return partial(RUNTIMES[runtime](onnx.load(path), torch.get_num_threads()), x.numpy())


def prepare(name: str, size: int, step: str, layout: str, sides: Sequence[str]) -> dict[str, Step]:
    """The runtimes only infer, and choose their own layout."""
    torch.manual_seed(0)
    torch.compiler.reset()
    model, shape = PUBLIC_NETWORKS[name](size)
    model.train(step == "training")
    # Batch normalisation of a pooled image needs two samples to train on.
    x = torch.randn(2 if model.training else 1, *shape[1:])
    if layout == "channels-last":
        memory_format = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
        model.to(memory_format=memory_format)
        x = x.to(memory_format=memory_format)
    steps = {}
    for side in ("PyTorch", *sides):
        if side in IN_PYTORCH:
            own = copy.deepcopy(model)
            steps[side] = pytorch_step(own, IN_PYTORCH[side](own), x)
        elif (step, layout) == (STEPS[0], LAYOUTS[0]):
            steps[side] = runtime_step(side, model, x)
    expected = steps["PyTorch"]()
    for side in list(steps)[1:]:
        with torch._inductor.config.patch(fallback_random=True):
            result = torch.as_tensor(steps[side]())
        allowed = LARGEST_ERROR * float(expected.abs().max())
        torch.testing.assert_close(result, expected, rtol=0, atol=allowed)
    return steps


def seconds(step: Step) -> float:
    wait_for_idle_threads()
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def measure(steps: dict[str, Step], sides: Sequence[str], count: int) -> list[str]:
    rounds = [{side: seconds(step) for side, step in steps.items()} for _ in range(count)]
    cells = [f"{statistics.median(times['PyTorch'] for times in rounds) * 1e3:.0f}"]
    for side in sides:
        gains = [times["PyTorch"] / times[side] for times in rounds if side in times]
        cells.append(f"{statistics.median(gains):.2f}x" if gains else "")
    return cells


def first_calls(name: str, size: int) -> list[str]:
    """Seconds more than the plain model takes, in inference: the first call, and the worst later.

    Each later call is the first at its height, its width or its batch.
    """
    model, (_, *shape) = PUBLIC_NETWORKS[name](size)
    fast, unit = tilefold.torch.fuse(model.eval()), 32 if shape[-1] >= 64 else 4
    extra = []
    for batch, taller, wider in ((1, 0, 0), (1, 1, 0), (1, 0, 1), (2, 0, 0), (3, -1, 2)):
        x = torch.randn(batch, *shape[:-2], shape[-2] + taller * unit, shape[-1] + wider * unit)
        with torch.no_grad():
            extra.append(-seconds(partial(model, x)) + seconds(partial(fast, x)))
    return [f"{extra[0]:.1f}", f"{max(extra[1:]):.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    every_side = [*list(IN_PYTORCH)[1:], *RUNTIMES]
    for option, choices in (
        ("--networks", list(PUBLIC_NETWORKS)),
        ("--steps", STEPS),
        ("--layouts", LAYOUTS),
    ):
        parser.add_argument(option, nargs="+", choices=choices, default=choices)
    parser.add_argument("--sides", nargs="+", choices=every_side, default=["fuse"])
    parser.add_argument("--size", type=int, default=256, help="an image's side; a multiple of 32")
    parser.add_argument("--rounds", type=int, default=7, help="timed steps of each side")
    parser.add_argument(
        "--first-calls", action="store_true", help="time those at new sizes instead"
    )
    options = parser.parse_args()

    if options.first_calls:
        print("| Network | First call, s | First at another size, s |\n|---|--:|--:|")
        for name in options.networks:
            print(f"| {' | '.join([name, *first_calls(name, options.size)])} |", flush=True)
        return
    print(f"| Network | Step | Layout | PyTorch, ms | {' | '.join(options.sides)} |")
    print(f"|---|---|---|--:|{'--:|' * len(options.sides)}")
    for row in product(options.networks, options.steps, options.layouts):
        name, step, layout = row
        steps = prepare(name, options.size, step, layout, options.sides)
        print(
            f"| {' | '.join([*row, *measure(steps, options.sides, options.rounds)])} |", flush=True
        )


if __name__ == "__main__":
    main()
