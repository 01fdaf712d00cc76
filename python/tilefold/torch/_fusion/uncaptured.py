"""Tells the report where a fused call ran a resize that no graph could join with its reader.

Dynamo's cause is kept with the code that it could not capture whole. When a resize runs, the
innermost such code on the stack explains it.
"""

from __future__ import annotations

import inspect
import itertools
import os
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from traceback import FrameSummary
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor

from tilefold.torch._report import Site, note_rewrite

OPERATOR = "interpolate"
_RESUMED = "torch_dynamo_resume_in"
#: How the names begin of the only frames of this package that are captured.
CAPTURED_NAMES = ("fused_", _RESUMED)

_OURS = f"{Path(__file__).parents[2]}{os.sep}"
_PYTORCH = f"{Path(torch.__file__).parent}{os.sep}"
#: By the code's `id`. Dynamo's code may hold a constant that has no hash.
_causes: dict[int, str] = {}


def is_ours(code: CodeType) -> bool:
    return code.co_filename.startswith(_OURS)


def is_library(code: CodeType) -> bool:
    """Whether it is ours or PyTorch's."""
    return code.co_filename.startswith((_OURS, _PYTORCH))


def cause_of(message: str, stack: Sequence[FrameSummary]) -> str:
    """The model's line at which Dynamo stopped, and the first line of its message."""
    words = message.strip().partition("\n")[0]
    if re.search("generic_jump|Data-dependent (branching|jump)", message):
        words = "a branch depends on a tensor's values"
    lines = [one for one in stack if not one.filename.startswith((_OURS, _PYTORCH))]
    where = f" at {Path(lines[-1].filename).name}:{lines[-1].lineno}" if lines else ""
    return f"Dynamo stops{where}: {words}"


def _keep(code: CodeType, cause: str) -> None:
    if id(code) not in _causes:
        weakref.finalize(code, _causes.pop, id(code), None)
    _causes[id(code)] = cause


def note_break(code: CodeType, gap: Any) -> None:
    _keep(code, cause_of(gap.reason, gap.user_stack))


def note_failure(code: CodeType, error: BaseException) -> None:
    # In a loop, the first error is the one that says what could not be followed.
    while hasattr(error.__cause__, "real_stack"):
        error = error.__cause__  # type: ignore[assignment]
    start = FrameSummary(code.co_filename, code.co_firstlineno, code.co_name)
    _keep(code, cause_of(str(error) or repr(error), getattr(error, "real_stack", None) or [start]))


def as_graph(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Marks the stack while a captured graph runs."""

    def captured_graph(*arguments: Any) -> Any:
        return forward(*arguments)

    return captured_graph


def _frames() -> Iterator[FrameType]:
    """From the innermost to the start of the fused call."""
    frame = inspect.currentframe()
    while frame and not (is_ours(frame.f_code) and frame.f_code.co_name == "__call__"):
        yield frame
        frame = frame.f_back


def note_resize(x: Tensor, obstacle: str | None) -> None:
    """Of any resize inside a fused call. `obstacle` is why the call runs no graph at all."""
    place, cause = None, obstacle
    for frame in _frames():
        code = frame.f_code
        if code.co_name == "captured_graph":
            return
        if place is None and not is_library(code):
            place = f"{Path(code.co_filename).name}:{frame.f_lineno}"
        cause = cause or _causes.get(id(code))
    reason = f"not captured. {cause or 'Dynamo is turned off here, or skips this code'}"
    note_rewrite((OPERATOR, place or "the model", 0), x, False, reason)


def note_returned(site: Site, x: Tensor) -> None:
    """Of a resize whose graph returns it. That is a loss if the caller is not captured with it."""
    frames = [frame.f_code for frame in _frames()]
    for callee, code in itertools.pairwise(frames):
        # A function goes on after a break by calling the rest of itself.
        if not callee.co_name.startswith(_RESUMED) and not is_ours(code) and id(code) in _causes:
            reason = f"the resized tensor leaves the graph. {_causes[id(code)]}"
            note_rewrite(site, x, False, reason)
            return
