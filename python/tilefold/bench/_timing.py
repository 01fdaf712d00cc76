"""Timing several implementations of one call against each other.

The sides take turns, so that a slow spell of the machine meets them all. A turn is a warm-up call
and then as many timed calls as fit, and counts as their median. A side's time is its best turn:
the median ignores single interruptions, and whatever disturbs a whole turn can only add time.
"""

import gc
import math
import statistics
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

_MOST_TURNS = 5
_FEWEST_TURNS = 3  # However far they go over the budget.
_LONGEST_SPIN_SECONDS = 0.2


@dataclass(frozen=True)
class Side:
    call: Callable[[], object]  # Its result is dropped at once, so freeing it is timed too.
    pool: str = "openmp"  # Whose threads it runs on. Beside PyTorch, tilefold's are OpenMP's too.
    around: Callable[[], AbstractContextManager[None]] = nullcontext  # Entered for each turn.


def wait_for_idle_threads() -> None:
    """A pool's threads spin for a while after their work, on cores that the next pool needs."""

    def is_running(task: Path) -> bool:
        with suppress(OSError):  # The thread has ended.
            return (task / "stat").read_text().rpartition(")")[2].split()[0] == "R"
        return False

    own = str(threading.get_native_id())
    others = [task for task in Path("/proc/self/task").glob("*") if task.name != own]
    deadline = time.perf_counter() + _LONGEST_SPIN_SECONDS
    while any(map(is_running, others)) and time.perf_counter() < deadline:
        time.sleep(0.001)


def _turn(call: Callable[[], object], seconds: float) -> float:
    end = time.perf_counter() + seconds
    times: list[float] = []
    while True:
        start = time.perf_counter()
        call()
        now = time.perf_counter()
        times.append(now - start)
        # The first call wakes the threads and fills the caches. That matters little to a call
        # that is longer than two whole turns, which is spared the second.
        if now >= end and (len(times) > 1 or times[0] > max(2 * seconds, 0.05)):
            return statistics.median_low(times[1:] or times)


def time_sides(sides: Mapping[str, Side], budget_seconds: float) -> dict[str, float]:
    """Seconds a call, for each side."""
    order = sorted(sides, key=lambda name: sides[name].pool)
    turn_seconds = budget_seconds / (_MOST_TURNS * len(sides))
    best = dict.fromkeys(sides, math.inf)
    spent = 0.0
    pool = None
    gc.disable()
    try:
        for turn in range(_MOST_TURNS):
            if turn >= _FEWEST_TURNS and spent > 1.5 * budget_seconds:
                break
            # Every other round runs backward, so no side always follows the same one.
            for name in order if turn % 2 == 0 else reversed(order):
                if pool != sides[name].pool:
                    wait_for_idle_threads()
                pool = sides[name].pool
                start = time.perf_counter()
                with sides[name].around():
                    best[name] = min(best[name], _turn(sides[name].call, turn_seconds))
                spent += time.perf_counter() - start
    finally:
        gc.enable()
    return best
