"""Counts the calls that tilefold took and declined, and lists the rewrites of graphs.

Calls that differ only in their sizes share an entry, so that a long run on inputs of ever new
shapes does not fill memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tilefold.torch._sizes import example_of

#: A rewrite's operator, its place, and a number that tells apart the rewrites at one place.
Site = tuple[str, str, int]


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
class Rewrite:
    """One resize that was joined with its reader, or that had to stay."""

    #: The function of tilefold that does both, or "interpolate" if the reader is not known.
    operator: str
    #: The reader: a module's name within the model, or else a file and line.
    place: str
    #: The shape of the resize's input in one of the calls.
    example_shape: tuple[int, ...]
    #: Why it was refused, or else the template that runs it.
    reason: str


@dataclass(frozen=True)
class Report:
    """What `report()` returns. It prints as a table."""

    taken: tuple[Entry, ...]
    declined: tuple[Entry, ...]
    rewritten: tuple[Rewrite, ...] = ()
    refused: tuple[Rewrite, ...] = ()

    def __str__(self) -> str:
        lines = []
        for title, entries in (("Taken", self.taken), ("Declined", self.declined)):
            lines.append(f"{title}: {sum(entry.calls for entry in entries)}")
            for entry in entries:
                example = f"{entry.dtype} {'x'.join(map(str, entry.example_shape))}"
                lines.append(f"{entry.calls:7}  {entry.operator:34}  {example:24}  {entry.reason}")
        if self.rewritten or self.refused:
            for title, rewrites in (("Rewritten", self.rewritten), ("Refused", self.refused)):
                lines.append(f"{title}: {len(rewrites)}")
                for one in rewrites:
                    example = "x".join(map(str, one.example_shape))
                    lines.append(
                        f"{'':7}  {one.place:34}  {example:24}  {one.operator}: {one.reason}"
                    )
        return "\n".join(lines)


_entries: dict[tuple[str, torch.dtype, bool, str], Entry] = {}
_rewrites: dict[tuple[Site, bool], Rewrite] = {}


def entry_for(operator: str, x: Tensor, *, taken: bool, reason: str) -> Entry:
    key = (operator, x.dtype, taken, reason)
    if (entry := _entries.get(key)) is not None:
        return entry
    dtype = str(x.dtype).removeprefix("torch.")
    return _entries.setdefault(key, Entry(operator, dtype, taken, reason, ()))


def count(entry: Entry, shape: Sequence[int]) -> None:
    if not entry.calls:
        entry.example_shape = tuple(shape)
    entry.calls += 1


def note_rewrite(site: Site, x: Tensor, made: bool, reason: str) -> None:
    """`x` is the resize's input."""
    if (site, made) not in _rewrites:
        _rewrites[site, made] = Rewrite(*site[:2], example_of(x.shape), reason)


def report(*, reset: bool = False) -> Report:
    """The calls that tilefold took and declined, and the rewrites that it made and refused.

    Each has its reason. `reset` starts the counts and lists anew.
    """
    entries, rewrites = list(_entries.values()), list(_rewrites.items())
    seen = [replace(entry) for entry in entries if entry.calls]
    if reset:
        _rewrites.clear()
        for entry in entries:
            entry.calls = 0
    return Report(
        taken=tuple(entry for entry in seen if entry.taken),
        declined=tuple(entry for entry in seen if not entry.taken),
        rewritten=tuple(rewrite for (*_, made), rewrite in rewrites if made),
        refused=tuple(rewrite for (*_, made), rewrite in rewrites if not made),
    )
