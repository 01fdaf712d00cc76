"""`conv_transpose_backward` against PyTorch, for the gradients of the input and the weight."""

from __future__ import annotations

import argparse
import statistics
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

import tilefold
from tilefold._cases import VARIANTS
from tilefold.bench import Call, Side, read_cases, time_sides
from tilefold.bench._workload import Workload, disagreement, to_tensor
from tilefold.cli._output import format_table
from tilefold.torch._operators.conv_transpose import by_pytorch

NEEDS = (True, True, False)


def gain(call: Call, seconds: float) -> float:
    workload = Workload.draw(call)
    grad = to_tensor(workload.output).normal_()
    x, weight = map(to_tensor, workload.operands)
    options = call.plan().to_dict()["problem"]
    keywords = call.keywords()
    del keywords["weight_shape"]
    ours = partial(tilefold.conv_transpose_backward, grad, x, weight, needs=NEEDS, **keywords)
    own = partial(by_pytorch, grad, x, weight, options, NEEDS)
    sides = {"ours": Side(ours), "own": Side(own)}
    results: Any = ours()[:2], own()[:2]
    for result, expected in zip(*results, strict=True):
        if difference := disagreement(result, expected, call.dtype):
            raise SystemExit(f"{call}: {difference}")
    times = time_sides(sides, seconds)
    return times["own"] / times["ours"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path, default=Path(__file__).with_name("model_shapes.csv"))
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--seconds", type=float, default=0.5, help="the time given to each figure")
    options = parser.parse_args()
    torch.manual_seed(0)
    calls = [case.call for case in read_cases(options.cases)]
    gains = {
        call.model: [
            gain(replace(call, layout=layout, dtype=options.dtype), options.seconds)
            for layout in VARIANTS["layout"]
        ]
        for call in calls
        if call.operator == "conv_transpose"
    }
    columns = list(zip(*gains.values(), strict=True))
    for name, summary in (("geometric mean", statistics.geometric_mean), ("worst", min)):
        gains[name] = [summary(column) for column in columns]
    rows = [
        {
            "over PyTorch": name,
            **dict(zip(VARIANTS["layout"], map("{:.2f}x".format, ratios), strict=True)),
        }
        for name, ratios in gains.items()
    ]
    print(format_table(rows))


if __name__ == "__main__":
    main()
