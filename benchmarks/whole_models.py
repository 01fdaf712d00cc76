"""Times whole steps of five networks with tilefold off and on, and prints a Markdown table.

The sides take turns, so that a drifting clock touches them alike, and each time is a median.
The last two columns come from PyTorch's profiler, in further steps of their own. Compiling is
slow, so each step is compiled in one layout: channels-last, which Inductor prefers for images.
"""

from __future__ import annotations

import argparse
import contextlib
import copy
import os
import re
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from networks import NETWORKS
from torch import Tensor, nn

import tilefold.torch
from tilefold.torch._fusion.backend import backend as tilefold_backend

PARTS = {
    "Pooling and resize": re.compile(r"aten::.*(pool|upsample)"),
    "Transposed convolution, forward": re.compile(r"aten::conv_transpose"),
}
# The name "tilefold" is known to PyTorch only where the package is installed.
BACKENDS: dict[str, Any] = {"inductor": "inductor", "tilefold": tilefold_backend}
FEWEST_ROUNDS = 3


@dataclass
class Side:
    """One way to run a network."""

    model: Callable[..., Tensor]
    parameters: list[nn.Parameter]
    inputs: list[Tensor]
    training: bool
    overrides: bool = False

    def step(self) -> tuple[float, Tensor]:
        """The seconds that a step takes, and its result. Training changes no weight."""
        with tilefold.torch.enabled() if self.overrides else contextlib.nullcontext():
            start = time.perf_counter()
            with torch.inference_mode(not self.training):
                result = self.model(*self.inputs)
            if self.training:
                optimizer = torch.optim.SGD(self.parameters, lr=0)
                optimizer.zero_grad()
                torch.autograd.backward(result.square().mean())
                optimizer.step()
            return time.perf_counter() - start, result.detach()

    def profile(self) -> dict[str, float]:
        """The seconds that a step spends in each part, without counting nested calls twice."""
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
            self.step()
        seconds = dict.fromkeys(PARTS, 0.0)
        pending = [event for event in profiler.events() if event.cpu_parent is None]
        while pending:
            event = pending.pop()
            part = next((name for name in PARTS if PARTS[name].match(event.name)), None)
            if part is None:
                pending += event.cpu_children
            else:
                seconds[part] += event.cpu_time_total / 1e6
        return seconds


def make_sides(
    network: nn.Module, inputs: list[Tensor], training: bool, backends: Sequence[str]
) -> list[Side]:
    """PyTorch, tilefold, and then `torch.compile` with each backend."""
    sides = []
    for way in ("off", "on", *backends):
        model = copy.deepcopy(network).train(training)
        run = (
            torch.compile(model, backend=BACKENDS[way], dynamic=False) if way in backends else model
        )
        sides.append(Side(run, list(model.parameters()), inputs, training, way == "on"))
    return sides


def time_steps(sides: list[Side], seconds: float) -> list[str]:
    """A row's cells for whole steps, once the sides' results are seen to agree."""
    expected, *others = (side.step()[1] for side in sides)
    for result in others:
        tolerance = 1e-3 * float(expected.abs().max())
        torch.testing.assert_close(result, expected, rtol=0, atol=tolerance)

    rounds: list[list[float]] = []
    end = time.perf_counter() + seconds
    while len(rounds) < FEWEST_ROUNDS or time.perf_counter() < end:
        rounds.append([side.step()[0] for side in sides])
    off, on, *compiled = (statistics.median(times) for times in zip(*rounds, strict=True))
    cells = [f"{off * 1e3:.1f}", f"{on * 1e3:.1f}", f"{off / on:.2f}x"]
    return cells + [f"{step * 1e3:.1f}" for step in compiled]


def time_parts(off: Side, on: Side) -> list[str]:
    """A row's cells for the operators that tilefold takes."""
    rounds = [(off.profile(), on.profile()) for _ in range(FEWEST_ROUNDS)]
    profiles, cells = list(zip(*rounds, strict=True)), []
    for part in PARTS:
        before, after = (statistics.median(step[part] for step in steps) for steps in profiles)
        change = (
            f"{before * 1e3:.1f} to {after * 1e3:.1f} ({after / before - 1:+.0%})" if before else ""
        )
        cells.append(change)
    return cells


def print_row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--size", type=int, default=224, help="an image's side; a multiple of 32")
    parser.add_argument("--seconds", type=float, default=3, help="the time given to each row")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    compiling = parser.add_mutually_exclusive_group()
    compiling.add_argument(
        "--compile",
        nargs="+",
        choices=BACKENDS,
        default=["inductor"],
        help="the backends of torch.compile that get a column (default: inductor)",
    )
    compiling.add_argument(
        "--no-compile",
        dest="compile",
        action="store_const",
        const=[],
        help="leave out torch.compile, which takes most of the time",
    )
    parser.add_argument(
        "--compile-both-layouts",
        action="store_true",
        help="compile image networks channels-first too, not only channels-last",
    )
    options = parser.parse_args()
    if options.size < 32 or options.size % 32:
        parser.error(f"--size must be a positive multiple of 32, got {options.size}")
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    os.environ["KINETO_LOG_LEVEL"] = "6"  # Else the profiler announces each start and stop.

    print(f"PyTorch {torch.__version__}, {options.threads} threads, float32, milliseconds\n")
    compiled = [f"Compiled, {backend}" for backend in options.compile]
    header = ["Network", "Step", "Layout", "PyTorch", "tilefold", "Gain", *compiled, *PARTS]
    print_row(header)
    print_row(["---"] * 3 + ["---:"] * (len(header) - 3))
    for name in options.networks:
        network, shapes = NETWORKS[name](options.size)
        layouts = {"channels-first": torch.contiguous_format}
        if len(shapes[0]) > 3:  # PyTorch has no channels-last format for signals.
            volume = len(shapes[0]) == 5
            layouts["channels-last"] = torch.channels_last_3d if volume else torch.channels_last
        for step, layout in product(("inference", "training"), layouts):
            training = step == "training"
            inputs = [torch.randn(shape).to(memory_format=layouts[layout]) for shape in shapes]
            network.to(memory_format=layouts[layout])
            torch.compiler.reset()
            compiles = options.compile_both_layouts or layout == list(layouts)[-1]
            sides = make_sides(network, inputs, training, options.compile if compiles else [])
            cells = time_steps(sides, options.seconds) + ([] if compiles else [""] * len(compiled))
            print_row([name, step, layout, *cells, *time_parts(*sides[:2])])


if __name__ == "__main__":
    main()
