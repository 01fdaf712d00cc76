"""Counts the calls that tilefold took and declined.

Calls that differ only in their sizes share an entry, so that a long run on inputs of ever new
shapes does not fill memory.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from torch import Tensor


@dataclass
class Entry:
    """The calls of one aten operator that met the same fate."""

    operator: str
    dtype: str
    taken: bool
    #: The template that ran the calls, or why PyTorch ran them.
    reason: str
    #: The first argument's shape in one of the calls.
    example_shape: tuple[int, ...]
    calls: int = 0


@dataclass(frozen=True)
class Report:
    """What `report()` returns. It prints as a table."""

    taken: tuple[Entry, ...]
    declined: tuple[Entry, ...]

    def __str__(self) -> str:
        lines = []
        for title, entries in (("Taken", self.taken), ("Declined", self.declined)):
            lines.append(f"{title}: {sum(entry.calls for entry in entries)}")
            for entry in entries:
                example = f"{entry.dtype} {'x'.join(map(str, entry.example_shape))}"
                lines.append(f"{entry.calls:7}  {entry.operator:34}  {example:24}  {entry.reason}")
        return "\n".join(lines)


_entries: dict[tuple[str, str, bool, str], Entry] = {}


def entry_for(operator: str, x: Tensor, *, taken: bool, reason: str) -> Entry:
    key = (operator, str(x.dtype).removeprefix("torch."), taken, reason)
    return _entries.setdefault(key, Entry(*key, tuple(x.shape)))


def report(*, reset: bool = False) -> Report:
    """The calls that tilefold took and declined, with reasons; `reset` starts the counts anew."""
    entries = list(_entries.values())
    seen = [replace(entry) for entry in entries if entry.calls]
    if reset:
        for entry in entries:
            entry.calls = 0
    return Report(
        taken=tuple(entry for entry in seen if entry.taken),
        declined=tuple(entry for entry in seen if not entry.taken),
    )
