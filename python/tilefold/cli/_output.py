"""Tables, and files that appear whole or not at all."""

import csv
import importlib
import os
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def printable(text: str) -> str:
    """Keeps a name from a file from sending commands to the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _width(text: str) -> int:
    """On a terminal, where East Asian letters take two columns and combining accents none."""
    return sum(
        0 if unicodedata.combining(letter) else 1 + (unicodedata.east_asian_width(letter) in "WF")
        for letter in text
    )


def format_table(rows: Sequence[Mapping[str, str]]) -> str:
    """Aligns the columns, numbers to the right, and leaves out those that are empty."""
    columns = []
    for name in dict.fromkeys(name for row in rows for name in row):
        cells = [printable(row.get(name, "")) for row in rows]
        if any(cells):
            numeric = all(cell[0].isdigit() for cell in cells if cell)
            width = max(map(_width, [name, *cells]))
            padded = [(cell, " " * (width - _width(cell))) for cell in [name, *cells]]
            columns.append([gap + cell if numeric else cell + gap for cell, gap in padded])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def format_seconds(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def check_destination(path: Path) -> None:
    """Lets a command refuse before its work, and not after."""
    if path.is_dir():
        raise ValueError(f"{path}: is a directory; name a file")
    if not path.parent.is_dir():
        raise ValueError(f"{path}: there is no directory {path.parent}")


def check_chart(path: Path) -> None:
    check_destination(path)
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"{path}: a chart's name must end in .png, .svg or .pdf")
    importlib.import_module("matplotlib")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path with the same suffix, which replaces `path` if the block succeeds."""
    check_destination(path)
    if path.exists() and not path.is_file():  # A pipe or a device is written to, never replaced.
        yield path
        return
    target = path.resolve()
    partial = target.with_name(f".{target.stem[:100]}.{os.getpid()}{path.suffix}")
    try:
        yield partial
        partial.replace(target)
    except OSError as error:
        raise OSError(f"{path}: cannot be written: {error.strerror or error}") from None
    finally:
        partial.unlink(missing_ok=True)


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    def as_text(cell: object) -> object:
        # A spreadsheet would run such a cell as a formula.
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@")) else cell

    with replacing(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows({name: as_text(cell) for name, cell in row.items()} for row in rows)


def new_figure(width: float, height: float) -> "Figure":
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams["text.parse_math"] = False  # Names from case files stay text.
    return Figure(figsize=(width, height), dpi=100, layout="constrained")


def save_figure(figure: "Figure", path: Path) -> None:
    with replacing(path) as partial:
        figure.savefig(partial)
