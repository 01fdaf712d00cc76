"""An operator's options as the arguments of a PyTorch operator, from the table in C++.

For a tensor of shape (batch, channels, 6, 8), `avg_pool(x, 3, padding=1)` passes

    kernel_size=[3, 3], stride=[], padding=[1, 1, 1, 1], ceil_mode=False, ...

A list has a value for each spatial axis, or is empty if the option is absent. `padding` has a
(before, after) for each axis, or is None for "same".
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilefold import _core
from tilefold.torch._sizes import Length, Options, per_axis

_TYPES = {
    "flag": "bool",
    "integer": "int",
    "real": "float",
    "choice": "str",
    "dtype": "str",
    "extents": "SymInt[]",
    "output_size": "SymInt[]",
    "factors": "float[]",
    "padding": "int[]?",
}


def parameters(operator: str) -> str:
    """The options' part of a schema."""
    return ", ".join(f"{_TYPES[kind]} {name}" for name, kind in _core.OPTIONS[operator].items())


def write(operator: str, options: Options, lengths: Sequence[Length]) -> list[Any]:
    """`lengths` are those of the forward pass's input on its spatial axes."""

    def written(kind: str, value: Any) -> Any:
        if "[]" not in _TYPES[kind]:
            return value
        if value is None:
            return []
        values = per_axis(value, len(lengths))
        if kind == "padding":
            return None if value == "same" else [n for pad in values for n in per_axis(pad, 2)]
        return [old if new is None else new for old, new in zip(lengths, values, strict=True)]

    return [written(kind, options[name]) for name, kind in _core.OPTIONS[operator].items()]


def read(operator: str, values: Sequence[Any]) -> Options:
    options: Options = {}
    for (name, kind), value in zip(_core.OPTIONS[operator].items(), values, strict=True):
        if kind == "padding":
            value = "same" if value is None else list(zip(value[::2], value[1::2], strict=True))
        options[name] = None if isinstance(value, list | tuple) and not value else value
    return options
