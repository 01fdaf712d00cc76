"""Benchmark rows on a GPU, against PyTorch and the device's copy rate."""

from functools import cached_property
from typing import Any, ClassVar

import torch

from tilefold.cli._measure import FLOOR, Bench, Seconds
from tilefold.cli._peers import Runner, torch_runner
from tilefold.cli._timing import Side, time_sides
from tilefold.cli._workload import Array, Workload, to_tensor

# Calls queued before each wait, so that launching one hides behind running another.
_QUEUED_CALLS = 10


class CudaBench(Bench):
    device: ClassVar[str] = "cuda"
    sgemm_side: ClassVar[int] = 8192

    @cached_property
    def sgemm_rate(self) -> float:
        a, b, c = torch.ones(3, self.sgemm_side, self.sgemm_side, device=self.device)
        seconds = self._time_queued({"sgemm": Side(lambda: torch.mm(a, b, out=c))})
        return self.sgemm_side**3 / seconds["sgemm"]

    def hardware(self) -> str:
        if not torch.cuda.is_available():
            raise RuntimeError("--platform cuda needs a GPU, and PyTorch finds none")
        return torch.cuda.get_device_name()

    def _convert(self, array: Array) -> Any:
        return to_tensor(array).to(self.device)

    def _peer_runner(self, name: str, workload: Workload) -> Runner | None:
        # TF32, which cuDNN takes by default, keeps 10 bits and would fail the check.
        torch.backends.cudnn.allow_tf32 = False
        return torch_runner(workload, self._convert)

    def _time(self, sides: dict[str, Side], reads: list[Array], writes: list[Array]) -> Seconds:
        # A copy reads and writes, so one of half the bytes moves as many.
        half = sum(buffer.size for buffer in (*reads, *writes)) // 2
        source, target = (
            torch.zeros(half, dtype=torch.uint8, device=self.device) for _ in range(2)
        )
        return self._time_queued(sides | {FLOOR: Side(lambda: target.copy_(source))})

    def _time_queued(self, sides: dict[str, Side]) -> Seconds:
        synchronize = torch.get_device_module(self.device).synchronize

        def queued(side: Side) -> Side:
            def run() -> None:
                for _ in range(_QUEUED_CALLS):
                    side.call()
                synchronize()

            return Side(run)

        synchronize()
        seconds = time_sides({name: queued(sides[name]) for name in sides}, self.budget_seconds)
        return {name: time / _QUEUED_CALLS for name, time in seconds.items()}
