"""Times argmax, the loss with its gradient, and photographs on a GPU, beside PyTorch.

Each row is printed as soon as it is known. `copy` is the time to copy as many bytes as the job's
operands and result have. PyTorch's photographs are a float resize, without Pillow's pixels.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.benchmark import Timer

import tilefold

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


def _jobs(device: str, batch: int) -> Iterator[Job]:
    target = torch.randint(150, (batch, *_SIZE), device=device)
    for dtype in (torch.bfloat16, torch.float32):
        for layout in (torch.contiguous_format, torch.channels_last):
            scores = torch.randn(batch, 150, 128, 128, device=device).to(
                dtype, memory_format=layout
            )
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
    frames = torch.randint(256, (4 * batch, 1080, 1920, 3), dtype=torch.uint8, device=device)
    name = f"{len(frames)} frames of 1080p to 224x224"
    yield Job(name, (frames,), partial(tilefold.preprocess, size=(224, 224)), _photographs)


def _step(function: Callable[..., Tensor], operands: tuple[Tensor, ...]) -> Tensor:
    result = function(*operands)
    return torch.autograd.grad(result, operands[0])[0] if result.requires_grad else result


def _microseconds(call: Callable[[], object], seconds: float) -> float:
    call()
    timer = Timer("call()", globals={"call": call})  # It waits for the GPU.
    return 1e6 * float(timer.blocked_autorange(min_run_time=seconds).median)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=0.2, help="for each side of a job")
    parser.add_argument("--inductor", action="store_true", help="compile PyTorch's side")
    options = parser.parse_args()

    print("job,tilefold_us,", "inductor_us" if options.inductor else "eager_us", ",copy_us", sep="")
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
        times = [f"{_microseconds(call, options.seconds):.1f}" for call in calls]
        print(job.name, *times, sep=",", flush=True)


if __name__ == "__main__":
    main()
