"""Tables and charts, on the terminal and in files."""

import csv
import importlib
import io
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tilefold.cli._writing import check_destination, write_files

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Modules whose package has another name.
_PACKAGES = {"PIL": "pillow", "cv2": "opencv-python-headless", "pillow_heif": "pillow-heif"}


def describe_error(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        module = str(error.name).partition(".")[0]
        subject, package = (
            "HEIC" if module == "pillow_heif" else "this",
            _PACKAGES.get(module, module),
        )
        return f"{subject} needs a package that is missing: pip install {package}"
    if isinstance(error, MemoryError):
        return f"not enough memory: {error}"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__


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


def check_chart(path: Path) -> None:
    check_destination(path)
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"{path}: a chart's name must end in .png, .svg or .pdf")
    importlib.import_module("matplotlib")


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    def as_text(cell: object) -> object:
        # A spreadsheet would run such a cell as a formula.
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@")) else cell

    text = io.StringIO(newline="")
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows({name: as_text(cell) for name, cell in row.items()} for row in rows)
    write_files({path: text.getvalue().encode()})


def new_figure(width: float, height: float) -> "Figure":
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams["text.parse_math"] = False  # Names from case files stay text.
    return Figure(figsize=(width, height), dpi=100, layout="constrained")


def save_figure(figure: "Figure", path: Path) -> None:
    encoded = io.BytesIO()
    figure.savefig(encoded, format=path.suffix[1:] or None)
    write_files({path: encoded.getvalue()})
