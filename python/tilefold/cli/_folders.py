"""Which files `tilefold resize` reads, and the names of their results."""

import itertools
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tilefold.cli.images import READ_SUFFIXES


class Job(NamedTuple):
    source: Path
    destination: Path
    depth: int = 0  # How many of the folders above the destination stand for those of the source.


class Batch:
    """The jobs for some files and folders. No two have one destination."""

    def __init__(self, inputs: Sequence[Path], output: Path, suffix: str | None) -> None:
        self.passed_over = Counter[str]()  # The suffixes of a folder's other files.
        self.errors: list[OSError] = []
        self._output = output.resolve()
        is_alone = len({os.path.realpath(path) for path in inputs}) == 1
        # Two links to one file are two inputs, but two spellings of one name are not.
        by_name: dict[str, Job] = {}
        for path in inputs:
            if not path.is_dir():
                jobs: Iterator[Job] = iter([Job(path, output / path.name)])
            elif is_alone:
                jobs = self._walk(Job(path, output), ())
            else:
                jobs = self._walk(Job(path, output / Path(os.path.abspath(path)).name, 1), ())
            for job in jobs:
                name = os.path.join(os.path.realpath(job.source.parent), job.source.name)
                by_name.setdefault(name, job)
        self._sources = {*by_name, *(os.path.realpath(n) for n in by_name if os.path.islink(n))}
        wanted = [
            job._replace(destination=job.destination.with_suffix(suffix)) if suffix else job
            for job in by_name.values()
        ]
        self._reserved = {_key(job.destination) for job in wanted}
        self.jobs: list[Job] = []
        taken = set()
        for job in wanted:
            if _key(job.destination) in taken:
                job = job._replace(destination=self.unused_name(job.destination))
            taken.add(_key(job.destination))
            self.jobs.append(job)

    def _walk(self, folder: Job, above: tuple[Path, ...]) -> Iterator[Job]:
        """Leaves out hidden files, the results' folder, and a link back to a folder above."""
        place = folder.source.resolve()
        if any(one.is_relative_to(place) for one in above) or (above and place == self._output):
            return
        try:
            names = sorted(name for name in os.listdir(folder.source) if not name.startswith("."))
        except OSError as error:
            self.errors.append(error)
            return
        for name in names:
            job = Job(folder.source / name, folder.destination / name, folder.depth)
            if os.path.isdir(job.source):
                yield from self._walk(job._replace(depth=job.depth + 1), (*above, place))
            elif job.source.suffix.lower() in READ_SUFFIXES:
                yield job
            else:
                self.passed_over[job.source.suffix.lower() or "no suffix"] += 1

    def unused_name(self, path: Path) -> Path:
        """`path`, or if another result has that name, the first of name-2, name-3 and so on."""
        numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
        free = next(n for n in itertools.chain([path], numbered) if _key(n) not in self._reserved)
        self._reserved.add(_key(free))
        return free

    def is_input(self, path: Path) -> bool:
        return os.path.realpath(path) in self._sources


def _key(path: Path) -> str:
    """Some file systems ignore the case of letters."""
    return str(path).casefold()


def make_folders(job: Job) -> None:
    """A folder that stands for a private one is private too."""
    for level in reversed(range(job.depth)):
        mode = job.source.parents[level].stat().st_mode & 0o777 | 0o700
        job.destination.parents[level].mkdir(mode, exist_ok=True)
