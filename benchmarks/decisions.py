"""Argmax, threshold, labels and the loss against PyTorch and Inductor, and the memory they take."""

from __future__ import annotations

import argparse
import multiprocessing
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import tilefold
from tilefold._notation import format_shape
from tilefold.bench import Side, time_sides
from tilefold.bench._decisions import LOSS, PYTORCHS_WAYS, disagreement
from tilefold.cli._output import format_table

Shape = tuple[int, ...]
MODES = {2: "bilinear", 3: "trilinear"}


def noise(shape: Shape) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def regions(shape: Shape) -> Tensor:
    """Smooth scores, whose best class changes about every 16 positions, with a little noise."""
    coarse = noise((*shape[:2], *(length // 16 + 2 for length in shape[2:])))
    return 4 * functional.interpolate(coarse, shape[2:], mode=MODES[len(shape) - 2]) + 0.1 * noise(
        shape
    )


def few_labels(shape: Shape) -> Tensor:
    return regions((shape[0], 16, *shape[2:])).argmax(1, keepdim=True).byte()


def noisy_labels(count: int, shape: Shape) -> Tensor:
    return torch.randint(count, shape, generator=torch.Generator().manual_seed(0)).short()


@dataclass(frozen=True)
class Job:
    operator: str
    data: str
    draw: Callable[[Shape], Tensor]
    shape: Shape
    size: Shape
    with_pytorch: bool = True

    def row(self) -> dict[str, str]:
        sizes = f"{format_shape(self.shape)} to {format_shape(self.size)}"
        return {
            "job": self.operator.removeprefix("interpolate_"),
            "data": self.data,
            "sizes": sizes,
        }

    def calls(self, x: Tensor, compiler: Any = None) -> tuple[Callable[[], Any], Callable[[], Any]]:
        """Ours and PyTorch's. The loss gives its gradient."""
        ours, own = getattr(tilefold, self.operator), PYTORCHS_WAYS[self.operator]
        own = partial(
            compiler(own) if compiler else own, size=self.size, mode=MODES[len(self.size)]
        )
        if self.operator != LOSS:
            return partial(ours, x, self.size), partial(own, x)
        target = torch.randint(
            x.shape[1], (len(x), *self.size), generator=torch.Generator().manual_seed(0)
        )
        x = x.detach().requires_grad_()

        def step(loss: Callable[..., Tensor]) -> Tensor:
            return torch.autograd.grad(loss(x, target), x)[0]

        return partial(step, ours), partial(step, own)


def timed_jobs() -> Iterator[Job]:
    for data, draw in (("regions", regions), ("noise", noise)):
        job = partial(Job, "interpolate_argmax", data, draw)
        yield job((1, 19, 128, 256), (1024, 2048))
        yield job((1, 21, 128, 128), (512, 512))
        yield job((1, 150, 128, 128), (512, 512))
        yield job((1, 14, 32, 48, 48), (128, 192, 192))
        yield job((1, 100, 16, 32, 32), (64, 128, 128))
    yield Job("interpolate_threshold", "regions", regions, (1, 100, 160, 160), (1080, 1920))
    job = partial(Job, "interpolate_labels", shape=(1, 1, 64, 96, 96), size=(128, 192, 192))
    yield job("16 regions", few_labels)
    yield job("16, noise", partial(noisy_labels, 16))
    yield job("1,000, noise", partial(noisy_labels, 1000), with_pytorch=False)
    yield Job(LOSS, "noise", noise, (2, 150, 128, 128), (512, 512))
    yield Job(LOSS, "noise", noise, (2, 19, 64, 128), (512, 1024))


LARGE_JOBS = [
    Job("interpolate_argmax", "noise", noise, (10, 150, 256, 256), (1024, 1024)),
    Job("interpolate_argmax", "noise", noise, (1, 100, 75, 128, 128), (300, 512, 512)),
    Job("interpolate_threshold", "noise", noise, (1, 1000, 160, 160), (1080, 1920)),
    Job(
        "interpolate_labels",
        "1,000, noise",
        partial(noisy_labels, 1000),
        (1, 1, 150, 256, 256),
        (300, 512, 512),
    ),
    Job(LOSS, "noise", noise, (20, 150, 128, 128), (512, 512)),
]


def check(job: Job, result: Tensor, expected: Tensor) -> None:
    if job.operator == LOSS:
        torch.testing.assert_close(
            result, expected, rtol=0, atol=1e-4 * float(expected.abs().max())
        )
    elif difference := disagreement(
        result, expected, "uint8" if "labels" in job.operator else "float32"
    ):
        raise SystemExit(f"{job.row()}: {difference}")


def speed(job: Job, with_inductor: bool, seconds: float) -> dict[str, str]:
    x = job.draw(job.shape)
    layouts = {"first": x, "last": x.movedim(1, -1).contiguous().movedim(-1, 1)}
    sides = {}
    for name, arranged in layouts.items():
        ours, own = job.calls(arranged)
        sides["ours", name] = ours
        if not job.with_pytorch or (name == "last" and x.shape[1] == 1):
            continue
        sides["PyTorch", name] = own
        check(job, ours(), own())
        if with_inductor:
            torch.compiler.reset()
            sides["Inductor", name] = job.calls(arranged, partial(torch.compile, dynamic=False))[1]
            sides["Inductor", name]()
    times = time_sides({" ".join(key): Side(call) for key, call in sides.items()}, seconds)
    row = job.row() | {f"{name}, ms": f"{1e3 * times[f'ours {name}']:.2f}" for name in layouts}
    for peer in ("PyTorch", "Inductor"):
        if best := min(
            (taken for side, taken in times.items() if side.startswith(peer)), default=0
        ):
            row[f"{peer}, ms"] = f"{1e3 * best:.0f}"
            row[f"over {peer}"] = ", ".join(
                f"{best / times[f'ours {name}']:.0f}x" for name in layouts
            )
        else:
            row[f"{peer}, ms"] = row[f"over {peer}"] = ""
    return row


def status_bytes(name: str) -> int:
    found = re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) << 10


def memory(job: Job) -> dict[str, str]:
    """The growth of the process's peak, less the result. A tiny call first loads the code."""
    tiny = Job(job.operator, job.data, job.draw, (1, 2, *[2] * len(job.size)), (4,) * len(job.size))
    tiny.calls(tiny.draw(tiny.shape))[0]()
    ours, _ = job.calls(job.draw(job.shape))
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts anew.
    before, start = status_bytes("VmRSS"), time.perf_counter()
    result = ours()
    seconds, extra = time.perf_counter() - start, status_bytes("VmHWM") - before - result.nbytes
    resized = 4 * torch.Size((*job.shape[:2], *job.size)).numel()
    return job.row() | {
        "ms": f"{1e3 * seconds:.0f}",
        "beyond the operands, MiB": f"{extra / 2**20:.1f}",
        "a resized float32 array, MiB": f"{resized / 2**20:.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the jobs whose row contains these words")
    parser.add_argument("--inductor", action="store_true", help="also time torch.compile")
    parser.add_argument("--memory", action="store_true", help="measure memory, on larger jobs")
    parser.add_argument("--seconds", type=float, default=1, help="the time given to each row")
    options = parser.parse_args()
    jobs = [
        job
        for job in (LARGE_JOBS if options.memory else timed_jobs())
        if all(word in " ".join(job.row().values()) for word in options.only.split())
    ]
    if options.memory:
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            rows = pool.map(memory, jobs, chunksize=1)
    else:
        rows = [speed(job, options.inductor, options.seconds) for job in jobs]
    print(format_table(rows))


if __name__ == "__main__":
    main()
