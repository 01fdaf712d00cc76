"""Benchmark rows on a GPU, against PyTorch and the device's copy rate.

The data is drawn and compared on the device: on the host that takes far longer than the timing.
"""

import math
import time
from functools import cached_property
from typing import Any, ClassVar

import torch

import tilefold
from tilefold._notation import Shape
from tilefold.bench import _floor
from tilefold.bench._measure import FLOOR, Bench, Seconds
from tilefold.bench._peers import torch_runner
from tilefold.bench._timing import Side, time_sides
from tilefold.bench._workload import Memory, Runner, Workload

# Calls are queued for about this long before each wait, so that launching one hides behind running
# another.
_QUEUE_SECONDS = 2e-3


def _widened(tensor: Any) -> Any:
    return tensor.detach() if tensor.dtype == torch.float64 else tensor.detach().float()


class _DeviceMemory(Memory):
    def __init__(self, device: str) -> None:
        self.platform = tilefold.Platform(device)
        self._device = device
        self._random = torch.Generator(device).manual_seed(0)

    def empty(self, shape: Shape, dtype: str, channel_axis: int | None) -> Any:
        axes = sorted(range(len(shape)), key=lambda axis: axis == channel_axis)
        return torch.empty_permuted(shape, axes, dtype=getattr(torch, dtype), device=self._device)

    def fill(self, array: Any, least: float, span: float) -> Any:
        values = torch.rand(array.shape, generator=self._random, device=self._device)
        return array.copy_(values * span + least)

    def comparable(self, result: Any) -> Any:
        return result if result.dtype == torch.int64 else _widened(result)


class CudaBench(Bench):
    device: ClassVar[str] = "cuda"
    sgemm_side: ClassVar[int] = 8192

    @cached_property
    def sgemm_rate(self) -> float:
        a, b, c = torch.rand(3, self.sgemm_side, self.sgemm_side, device=self.device)
        seconds = self._time_queued({"sgemm": Side(lambda: torch.mm(a, b, out=c))})
        return self.sgemm_side**3 / seconds["sgemm"]

    def hardware(self) -> str:
        if not torch.cuda.is_available():
            raise RuntimeError("--platform cuda needs a GPU, and PyTorch finds none")
        return torch.cuda.get_device_name()

    def _memory(self) -> Memory:
        return _DeviceMemory(self.device)

    def _convert(self, array: Any) -> Any:
        # PyTorch's backward runner makes its input need a gradient, which ours must not.
        return array.detach()

    def _widen(self, array: Any) -> Any:
        return _widened(array)

    def _peer_runner(self, name: str, workload: Workload) -> Runner | None:
        # TF32, which cuDNN takes by default, keeps 10 bits and would fail the check.
        torch.backends.cudnn.allow_tf32 = False
        return torch_runner(workload, self._convert)

    def _time(self, sides: dict[str, Side], workload: Workload) -> tuple[Seconds, int]:
        sizes = [array.nbytes for array in (*workload.operands, *workload.results)]
        if not workload.call.backward:
            sizes[0] = _floor.needed_input_bytes(workload.call)
        # A copy reads and writes, so one of half the bytes moves as many.
        source = torch.randint(256, (sum(sizes) // 2,), dtype=torch.uint8, device=self.device)
        target = torch.empty_like(source)
        return self._time_queued(sides | {FLOOR: Side(lambda: target.copy_(source))}), sum(sizes)

    def _time_queued(self, sides: dict[str, Side]) -> Seconds:
        synchronize = torch.get_device_module(self.device).synchronize

        def queue(side: Side, calls: int) -> Side:
            def run() -> None:
                for _ in range(calls):
                    side.call()
                synchronize()

            return Side(run)

        def calls_to_queue(side: Side) -> int:
            queue(side, 1).call()
            start = time.perf_counter()
            queue(side, 1).call()
            return math.ceil(_QUEUE_SECONDS / (time.perf_counter() - start))

        calls = {name: calls_to_queue(side) for name, side in sides.items()}
        queues = {name: queue(sides[name], calls[name]) for name in sides}
        seconds = time_sides(queues, self.budget_seconds)
        return {name: seconds[name] / calls[name] for name in sides}
