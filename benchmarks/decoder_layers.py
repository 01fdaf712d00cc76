"""`interpolate_conv` against PyTorch's resize and convolution, forward and with all gradients."""

from __future__ import annotations

import argparse
import statistics
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import tilefold
from tilefold._cases import VARIANTS
from tilefold.bench import Call, Side, read_cases, time_sides
from tilefold.bench._peers import resize_then_convolve
from tilefold.bench._workload import Workload, disagreement, to_tensor
from tilefold.cli._output import format_table

PASSES = ("forward", "with gradients")


def step(function: Callable[..., Tensor], operands: list[Tensor], grad: Tensor | None) -> Any:
    with torch.set_grad_enabled(grad is not None):
        y = function(*operands)
    results = [y] if grad is None else [y, *torch.autograd.grad(y, operands, grad)]
    torch.get_device_module(y.device).synchronize()
    return results


def gain(call: Call, with_gradients: bool, seconds: float, device: str) -> float:
    workload = Workload.draw(call)
    keywords = call.keywords()
    bias = torch.ones(keywords.pop("weight_shape")[0])
    operands = [
        part.to(device).requires_grad_() for part in (*map(to_tensor, workload.operands), bias)
    ]
    grad = to_tensor(workload.output).to(device).normal_() if with_gradients else None
    sides = {
        name: Side(partial(step, partial(function, **keywords), operands, grad))
        for name, function in (("ours", tilefold.interpolate_conv), ("own", resize_then_convolve))
    }
    results: Any = [side.call() for side in sides.values()]
    for result, expected in zip(*results, strict=True):
        if difference := disagreement(result, expected, call.dtype):
            raise SystemExit(f"{call}: {difference}")
    times = time_sides(sides, seconds)
    return times["own"] / times["ours"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path, default=Path(__file__).with_suffix(".csv"))
    parser.add_argument("--seconds", type=float, default=0.5, help="the time given to each figure")
    parser.add_argument("--device", default="cpu", help="PyTorch's name for it, such as cuda")
    options = parser.parse_args()
    # TF32, which cuDNN takes by default, keeps 10 bits and would fail the check.
    torch.backends.cudnn.allow_tf32 = False
    columns: dict[str, list[float]] = {}
    rows = []
    for case in read_cases(options.cases):
        row = {"over PyTorch": case.call.model}
        for name in PASSES:
            for layout in VARIANTS["layout"]:
                title = f"{name}, {layout.removeprefix('channels_')}"
                ratio = gain(
                    replace(case.call, layout=layout),
                    name != PASSES[0],
                    options.seconds,
                    options.device,
                )
                columns.setdefault(title, []).append(ratio)
                row[title] = f"{ratio:.2f}x"
        rows.append(row)
        print(*row.values(), sep=", ", file=sys.stderr)  # A run that is cut off leaves these.
    for name, summary in (("geometric mean", statistics.geometric_mean), ("worst", min)):
        figures = {title: f"{summary(ratios):.2f}x" for title, ratios in columns.items()}
        rows.append({"over PyTorch": name, **figures})
    print(format_table(rows))


if __name__ == "__main__":
    main()
