"""One row of a benchmark: check every side's result, then time them all in turn."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import tilefold
from tilefold import _core
from tilefold._notation import IMAGE_OPERATORS, WARP_OPERATORS, Call
from tilefold.bench import _decisions, _floor
from tilefold.bench._onednn import OneDnnRunner
from tilefold.bench._peers import PEERS, torch_runner
from tilefold.bench._timing import Side, time_sides
from tilefold.bench._workload import Array, Memory, Runner, Workload, disagreement, to_tensor

# Besides the peers, a row times these.
OURS = "tilefold"
OURS_INTO_OUT = "tilefold_into_out"
OURS_SMALL_PAGES = "tilefold_small_pages"
FLOOR = "floor"

_HUGE_PAGE_BYTES = 2 << 20
_WIDE = ("float32", "float64")

Seconds = dict[str, float]  # For each side.


@dataclass
class Row:
    call: Call
    template: str = ""
    seconds: Seconds = field(default_factory=dict)  # Empty if the row was not timed.
    floor_bytes: int = 0
    multiply_adds: int = 0
    wrong: bool = False
    notes: list[str] = field(default_factory=list)
    onednn_kernel: str = ""

    def ratio(self, side: str, over: str = OURS) -> float | None:
        if side not in self.seconds or over not in self.seconds:
            return None
        return self.seconds[side] / self.seconds[over]


def installed_peers() -> list[str]:
    return [name for name, peer in PEERS.items() if peer.is_installed()]


@contextmanager
def limited_threads(threads: int, *, with_torch: bool) -> Iterator[None]:
    from threadpoolctl import threadpool_limits

    if with_torch:
        import torch

        before = torch.get_num_threads()
        torch.set_num_threads(threads)
    try:
        with threadpool_limits(threads):
            yield
    finally:
        if with_torch:
            torch.set_num_threads(before)


@contextmanager
def _without_huge_pages() -> Iterator[None]:
    _core.set_huge_pages(False)
    try:
        yield
    finally:
        _core.set_huge_pages(os.environ.get("TILEFOLD_HUGE_PAGES") != "0")


def _has_exact_coordinates(workload: Workload) -> bool:
    """On long axes, and in a grid made from a matrix, PyTorch's float32 coordinates stray."""
    call = workload.call
    if call.operator != "interpolate":
        return "matrix" in workload.coordinates
    nearest = call.arguments.get("mode", "nearest").startswith("nearest")
    other = workload.output if workload.gradient is None else workload.gradient
    sizes = (*call.shape[-call.spatial_axes :], *other.shape[-call.spatial_axes :])
    return max(sizes) > (2**23 if nearest else 2**16)


def _difference(call: Call, result: Any, expected: Any, memory: Memory) -> str | None:
    if call.operator in _decisions.DECISIONS:
        return _decisions.disagreement(
            memory.comparable(result), memory.comparable(expected), call.dtype
        )
    return disagreement(result, expected, call.dtype, memory.comparable)


@dataclass(frozen=True)
class Bench:
    """How rows are measured on the CPU. The caller limits the threads, with `limited_threads`."""

    platform: tilefold.Platform
    threads: int
    budget_seconds: float
    peers: Sequence[str] = ()
    template: str | None = None
    held_to_avx2: bool = False

    @property
    def with_torch(self) -> bool:
        return any("torch" in PEERS[name].modules for name in self.peers)

    @cached_property
    def sgemm_rate(self) -> float:
        return _floor.sgemm_rate(with_numpy=not self.held_to_avx2)

    def hardware(self) -> str:
        name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        threads = f"{self.threads} thread{'s' * (self.threads > 1)}"
        return f"{name[1] if name else os.uname().machine}, {threads}"

    def measure(self, call: Call) -> Row:
        try:
            plan = call.plan(self.platform, self.template)
        except (ValueError, TypeError) as refusal:
            return Row(call, notes=[str(refusal)])
        if 0 in (*plan.input_shape, *plan.output_shape):
            return Row(call, notes=["the call is empty"])
        row = Row(call, plan.template)
        memory = self._memory()
        workload = Workload.draw(call, memory)
        sides = self._checked_sides(row, workload, workload.runner(plan, self._convert), memory)
        if row.wrong:
            return row

        sides[OURS_INTO_OUT] = Side(workload.runner(plan, self._convert, out=True))
        row.seconds, row.floor_bytes = self._time(sides, workload)
        row.multiply_adds = _floor.multiply_adds(call)
        if row.multiply_adds:
            row.seconds[FLOOR] = max(row.seconds[FLOOR], row.multiply_adds / self.sgemm_rate)
        return row

    def _memory(self) -> Memory:
        return Memory()

    def _convert(self, array: Array) -> Any:
        # With tensors, our result comes from the same allocator as PyTorch's.
        return to_tensor(array) if self.with_torch else array

    def _widen(self, array: Array) -> Any:
        """PyTorch sums some 16-bit floats in 16 bits, and has few operators for integers."""
        return self._convert(array if array.dtype.name in _WIDE else array.astype(np.float32))

    def _peer_runner(self, name: str, workload: Workload) -> Runner | None:
        is_job = workload.call.operator.startswith(
            ("interpolate_", *IMAGE_OPERATORS, *WARP_OPERATORS)
        )
        if (is_job or workload.other_gradients) and name != "pytorch":
            return None  # The runtimes are timed on whole networks instead.
        return PEERS[name].runner(workload, self.threads)

    def _time(self, sides: dict[str, Side], workload: Workload) -> tuple[Seconds, int]:
        """Adds the floor and our side without huge pages; also returns the floor's bytes."""
        reads, writes = _floor.traffic(workload)
        # NumPy gives that advice itself, so it can be withheld from tensors only.
        if self.with_torch and max(buffer.size for buffer in writes) >= _HUGE_PAGE_BYTES:
            sides[OURS_SMALL_PAGES] = replace(sides[OURS], around=_without_huge_pages)
        floors = _floor.memory_sides(reads, writes, self.threads)
        seconds = time_sides(sides | floors, self.budget_seconds)
        seconds[FLOOR] = min(seconds.pop(name) for name in floors)
        if self.with_torch:
            seconds.setdefault(OURS_SMALL_PAGES, seconds[OURS])
        return seconds, sum(buffer.size for buffer in (*reads, *writes))

    def _checked_sides(
        self, row: Row, workload: Workload, ours: Runner, memory: Memory
    ) -> dict[str, Side]:
        call = workload.call
        runners = {name: self._peer_runner(name, workload) for name in self.peers}
        reference = runners.get("pytorch")
        is_image = call.operator in IMAGE_OPERATORS
        if self.with_torch and not is_image and (reference is None or call.dtype not in _WIDE):
            reference = torch_runner(workload, self._widen)
        if self.with_torch and _has_exact_coordinates(workload):
            reference = None
        plainest = _plainest_template(call, memory.platform)
        judge = "PyTorch" if reference else f"the {plainest} template"
        if self.with_torch and reference is None:
            row.notes.append(f"checked against {judge}")
        expected = (
            reference or workload.runner(call.plan(memory.platform, plainest), self._convert)
        )()

        if difference := _difference(call, ours(), expected, memory):
            row.wrong = True
            row.notes.append(f"WRONG against {judge}: {difference}")
            return {}
        sides = {OURS: Side(ours)}
        for name, runner in runners.items():
            if runner is None:
                continue
            if name != "pytorch" and disagreement(runner(), expected, call.dtype):
                row.notes.append(f"{PEERS[name].title} gives another result")
            else:
                sides[name] = Side(runner, PEERS[name].pool)
                if isinstance(runner, OneDnnRunner):
                    row.onednn_kernel = runner.kernel
        return sides


def _plainest_template(call: Call, platform: tilefold.Platform) -> str:
    plan = call.plan(platform).to_dict()
    return "general" if "general" in (plan["template"], *plan["refusals"]) else "simt"


def time_templates(
    call: Call, templates: Sequence[str], platform: tilefold.Platform, budget_seconds: float
) -> Seconds:
    """Seconds for each of `templates` that admits the call, once all give the same result."""
    workload = Workload.draw(call)
    sides: dict[str, Side] = {}
    expected = None
    for name in templates:
        try:
            plan = call.plan(platform, name)
        except ValueError:
            continue
        result = workload.runner(plan)()
        expected = result if expected is None else expected
        if difference := _difference(call, result, expected, Memory()):
            raise RuntimeError(f"{call}: {name} and {next(iter(sides))} disagree: {difference}")
        sides[name] = Side(workload.runner(plan, out=True))
    return time_sides(sides, budget_seconds) if sides else {}
