"""Writes python/tilefold/_core.pyi from the built module. With --check, fails if it differs."""

import re
import sys
from pathlib import Path

from nanobind.stubgen import StubGen

from tilefold import _core

_STUB = Path(__file__).parent.parent / "python/tilefold/_core.pyi"
_HEADER = """# Written by `make format`, from python/bindings/module.cc.
from typing import Any

"""
# The bindings take and give plain handles, so that they word their own errors.
_TYPES = {
    r"object( \| None)?": "Any",
    r"dict( = \.\.\.)?": "dict[str, Any]",
    "tuple": "tuple[Any, ...]",
    "list": "list[Any]",
}


def stub() -> str:
    generator = StubGen(_core, include_private=False)
    generator.put(_core)
    text = generator.get()
    for found, wanted in _TYPES.items():
        text = re.sub(rf"(: |-> ){found}(?=[,:)\n]| =)", rf"\1{wanted}", text)
    text = re.sub(r"(\*\w+)(?=[,)])", r"\1: Any", text)
    return f"{_HEADER}{text.strip()}\n\n__version__: str\n"


if __name__ == "__main__":
    if sys.argv[1:] != ["--check"]:
        _STUB.write_text(stub())
    elif _STUB.read_text() != stub():
        sys.exit("_core.pyi is out of date; run make format")
