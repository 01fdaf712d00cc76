"""Times whole jobs and some model cases on a GPU, beside PyTorch.

Each row is printed as soon as it is known. `copy` is the time to copy as many bytes as the job's
operands and result have, and the megabytes are a call's peak beyond its operands. PyTorch's
photographs are a float resize, without Pillow's pixels.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

import tilefold
import tilefold.torch

_SIZE = (512, 512)


class Job(NamedTuple):
    name: str
    operands: tuple[Tensor, ...]
    ours: Callable[..., Tensor]
    theirs: Callable[..., Tensor]


def _enlarged(scores: Tensor) -> Tensor:
    resized: Tensor = functional.interpolate(scores, _SIZE, mode="bilinear")
    return resized


def _photographs(images: Tensor) -> Tensor:
    planes = images.permute(0, 3, 1, 2).float()
    resized: Tensor = functional.interpolate(planes, (224, 224), mode="bicubic", antialias=True)
    return resized / 255


class _SegFormerHead(nn.Module):
    """That of B0, with its loss, under autocast. It takes the levels that its projections give."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1024, 256, 1, bias=False),
            nn.BatchNorm2d(256),
            nn.ReLU(),
            nn.Conv2d(256, 150, 1),
        )

    def forward(self, levels: Tensor, target: Tensor) -> Tensor:
        """One tensor holds all four levels, so that one gradient reaches them all."""
        with torch.autocast(levels.device.type, torch.bfloat16):
            parts = [
                functional.interpolate(levels[..., ::step, ::step], (128, 128), mode="bilinear")
                for step in (8, 4, 2, 1)
            ]
            return functional.cross_entropy(_enlarged(self.layers(torch.cat(parts, 1))), target)


def _decisions(target: Tensor, dtype: torch.dtype) -> Iterator[Job]:
    for layout in (torch.contiguous_format, torch.channels_last):
        scores = torch.randn(len(target), 150, 128, 128, device=target.device)
        scores = scores.to(dtype, memory_format=layout)
        variant = f"{dtype} {layout}".replace("torch.", "")
        yield Job(
            f"loss and gradient {variant}",
            (scores.detach().requires_grad_(), target),
            tilefold.interpolate_cross_entropy,
            lambda x, target: functional.cross_entropy(_enlarged(x), target),
        )
        yield Job(
            f"argmax {variant}",
            (scores,),
            partial(tilefold.interpolate_argmax, size=_SIZE),
            lambda x: _enlarged(x).argmax(1),
        )


def _model_cases(device: str, batch: int) -> Iterator[Job]:
    """`tilefold bench` times them all, but not beside Inductor."""
    x = torch.randn(8 * batch, 64, 112, 112, device=device)
    window = {"kernel_size": 3, "padding": 1}
    cases: list[tuple[Callable[..., Any], Callable[..., Any], dict[str, Any]]] = [
        (tilefold.interpolate, functional.interpolate, {"scale_factor": 2, "mode": "bilinear"}),
        (tilefold.max_pool, functional.max_pool2d, {**window, "stride": 2}),
        (tilefold.avg_pool, functional.avg_pool2d, {**window, "stride": 1}),
    ]
    for ours, theirs, options in cases:
        yield Job(ours.__name__, (x,), partial(ours, **options), partial(theirs, **options))


def _jobs(device: str, batch: int) -> Iterator[Job]:
    target = torch.randint(150, (batch, *_SIZE), device=device)
    yield from _decisions(target, torch.bfloat16)
    head = _SegFormerHead().to(device)
    levels = torch.randn(batch, 256, 128, 128, device=device).bfloat16().requires_grad_()
    fused = tilefold.torch.fuse(head, cuda=True)
    yield Job("SegFormer's head with its gradients", (levels, target), fused, head)
    frames = torch.randint(256, (4 * batch, 1080, 1920, 3), dtype=torch.uint8, device=device)
    name = f"{len(frames)} frames of 1080p to 224x224"
    yield Job(name, (frames,), partial(tilefold.preprocess, size=(224, 224)), _photographs)
    yield from _model_cases(device, batch)
    yield from _decisions(target, torch.float32)


def _step(function: Callable[..., Tensor], operands: tuple[Tensor, ...]) -> Tensor:
    result = function(*operands)
    if not result.requires_grad:
        return result
    weights = function.parameters() if isinstance(function, nn.Module) else ()
    return torch.autograd.grad(result, [operands[0], *weights])[0]


def _microseconds(call: Callable[[], object], device: str, seconds: float) -> float:
    """The mean of calls that are queued one behind another, once so many fill the time."""
    wait, count = torch.get_device_module(device).synchronize, 1
    call()
    while True:
        wait()
        start = time.perf_counter()
        for _ in range(count):
            call()
        wait()
        if (passed := time.perf_counter() - start) >= seconds / 2:
            return 1e6 * passed / count
        count *= 2


def _megabytes(call: Callable[[], object]) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return (torch.cuda.max_memory_allocated() - before) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=0.2, help="for each side of a job")
    parser.add_argument("--inductor", action="store_true", help="compile PyTorch's side")
    options = parser.parse_args()

    peer = "inductor" if options.inductor else "eager"
    print(f"job,tilefold_us,{peer}_us,copy_us,tilefold_mb,{peer}_mb")
    for job in _jobs(options.device, options.batch):
        theirs = torch.compile(job.theirs, dynamic=False) if options.inductor else job.theirs
        moved = sum(tensor.nbytes for tensor in (*job.operands, _step(job.ours, job.operands)))
        # A copy reads and writes, so a copy of half the bytes moves as many.
        source, target = torch.zeros(2, moved // 2, dtype=torch.uint8, device=options.device)
        calls: list[Callable[[], object]] = [
            partial(_step, job.ours, job.operands),
            partial(_step, theirs, job.operands),
            partial(target.copy_, source),
        ]
        figures = [_microseconds(call, options.device, options.seconds) for call in calls]
        figures += map(_megabytes, calls[:2] if source.is_cuda else ())
        print(job.name, *(f"{figure:.1f}" for figure in figures), sep=",", flush=True)
    print(tilefold.torch.report())


if __name__ == "__main__":
    main()
