"""Case files: a call on each row, in CSV as a spreadsheet saves it.

The columns `op`, `input` and `args` hold the words of the call notation, and `model` a name.
`dtype`, `layout` and `direction` may fix those for a row. Other columns are ignored.
"""

import csv
import io
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tilefold._notation import Call, parse_arguments, parse_operator, parse_shape

_REQUIRED = {"op", "input", "args"}

# What a call can be run as, besides its operator, shape and arguments.
VARIANTS = {
    "dtype": (
        *("float32", "float16", "bfloat16", "float64", "int8", "uint8", "int16", "uint16"),
        *("int32", "uint32", "int64", "uint64", "bool", "complex64"),
    ),
    "layout": ("channels_first", "channels_last"),
    "direction": ("forward", "backward"),
}


@dataclass(frozen=True)
class Case:
    call: Call
    fixed: dict[str, str]  # Those of `VARIANTS` that the row gives.


def parse_variant(name: str, text: str) -> str:
    value = text.strip().lower().replace("-", "_")
    if value not in VARIANTS[name]:
        raise ValueError(f"{name} is {text!r}, but must be one of {', '.join(VARIANTS[name])}")
    return value


def _names(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _find_header(lines: list[str]) -> tuple[int, str]:
    """The header's index and delimiter. A title may stand above it."""
    for index, line in enumerate(lines):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if _REQUIRED.issubset(_names(cells)):
                return index, delimiter
    raise ValueError("no line is a header with the columns op, input and args")


def _parse_row(header: list[str], cells: list[str]) -> Case:
    if extra := [
        cell for name, cell in zip(header, cells, strict=False) if not name and "=" in cell
    ]:
        raise ValueError(f"{extra[0]!r} is in a column without a name; keep args in one cell")
    if any(cells[len(header) :]):
        raise ValueError(f"there are {len(cells)} cells for {len(header)} columns; quote args")
    row = dict(zip(header, cells, strict=False))
    if missing := sorted(_REQUIRED - row.keys()):
        raise ValueError(f"the row ends before its {' and '.join(missing)}")
    operator = parse_operator(row["op"])
    call = Call(operator, parse_shape(row["input"]), parse_arguments(operator, [row["args"]]))
    fixed = {name: parse_variant(name, row[name]) for name in VARIANTS if row.get(name)}
    # Arguments that make no call are a fault of the file. A refused variant is only one of its row.
    call.plan()
    variants: dict[str, Any] = fixed
    return Case(replace(call, model=" ".join(row.get("model", "").split()), **variants), fixed)


def read_cases(path: Path) -> list[Case]:
    try:
        lines = io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
        start, delimiter = _find_header(lines)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f'{path}, line {line}: not UTF-8 text; save it as "CSV UTF-8"') from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None

    rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    cases = []
    try:
        header = _names(next(rows))
        for name in (*_REQUIRED, "model", *VARIANTS):
            if header.count(name) > 1:
                raise ValueError(f"the column {name} appears twice")
        for row in rows:
            cells = [cell.strip() for cell in row]
            if any(cells) and not cells[0].startswith("#") and _names(cells) != header:
                cases.append(_parse_row(header, cells))
    except (ValueError, TypeError, csv.Error) as error:
        raise ValueError(f"{path}, line {start + rows.line_num}: {error}") from None
    if not cases:
        raise ValueError(f"{path}: there are no calls below the header")
    return cases
